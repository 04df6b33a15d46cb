"""The description of a model's data that results need."""

from dataclasses import dataclass

from glmkit.errors import GlmkitError
from glmkit.families import Family
from glmkit.formula import FormulaSpec, Grouping
from glmkit.tables.columns import Level


@dataclass(frozen=True, eq=False)
class ModelMetadata:
    """The properties of the training data that remain available without its rows."""

    family: Family
    response_name: str
    levels: tuple[Level, ...] | None  # of the response: the non-event or the reference class first
    column_names: tuple[str, ...]
    intercept: int | None  # the index of the intercept column
    spec: FormulaSpec | None
    nobs: int  # the sum of the frequency weights, or else the row count
    incomplete_count: int
    named_columns: bool = False  # whether X came as a table, so that new rows are read by name
    offset: str | bool = False  # whether the offset option was given; its column name if it was one
    missing_counts: tuple[tuple[str, int], ...] = ()  # the dropped rows in which each variable is missing
    is_survey: bool = False  # if so, the likelihood is a weighted pseudo-likelihood

    @property
    def has_classes(self) -> bool:
        """Whether each class but the reference has its own coefficients."""
        return self.family.constraint_count > 1

    @property
    def predicts_classes(self) -> bool:
        """Whether predictions have a column for each class."""
        return self.family.outcome_count > 1

    @property
    def reported(self) -> slice:
        """The flattened coefficients that results list: all, less an intercept that thresholds replace."""
        return slice(int(self.family.has_thresholds), None)

    @property
    def reported_names(self) -> tuple[str, ...]:
        """The names of the reported columns. Without a formula, they are the columns of the caller's X."""
        return self.column_names[self.reported]

    @property
    def grouping(self) -> Grouping | None:
        """The formula's ``strata()`` or ``(1 | group)`` term."""
        return self.spec.grouping if self.spec else None

    @property
    def is_conditional(self) -> bool:
        """Whether the likelihood conditions on each set's cases, so that no row's mean is identified."""
        return self.grouping is not None and self.grouping.kind == "strata"

    def check_unconditional(self, analysis: str) -> None:
        """Refuse an ``analysis`` that needs each row's mean, if the likelihood does not identify that."""
        if self.is_conditional:
            raise GlmkitError(
                f"{analysis} needs absolute risks, which conditional logistic regression (strata()) does not "
                "estimate: matching fixes each set's number of cases. Use odds_ratios() or table()."
            )

    @property
    def terms(self) -> dict[str, slice]:
        """The columns of each term. Without a formula, each column is a term."""
        if self.spec is None:
            return {name: slice(j, j + 1) for j, name in enumerate(self.column_names)}
        return {term.name: term.columns for term in self.spec.terms}
