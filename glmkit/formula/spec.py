"""A formula with its fitted state, which can be evaluated on any table."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmkit._typing import Bools, Floats
from glmkit.design.term_factors import TermFactors
from glmkit.errors import GlmkitError
from glmkit.formula.arguments import is_column
from glmkit.formula.categories import format_levels
from glmkit.formula.coding import FactorInfo, Layout, Term
from glmkit.formula.conformance import conform_to_factor, restore_categorical_type, restore_numeric_type
from glmkit.formula.expression import (
    ARGUMENT_ERRORS,
    Call,
    Expression,
    Variable,
    build_evaluation_error,
    evaluate,
    list_variables,
    match_precision,
)
from glmkit.formula.grouping import Grouping, Groups, encode_groups
from glmkit.formula.redaction import redact_expression, redact_variables
from glmkit.formula.rows import check_finite, combine_masks, find_missing_rows, sum_offsets
from glmkit.tables import Column, Labels, Table, find_missing_mask, open_table, take
from glmkit.tables.columns import (
    Level,
    find_level_indices,
    get_row_count,
    is_blank,
    is_boolean,
    select_code_dtype,
)

type VariableLevels = dict[str, tuple[Level, ...] | None]  # by column name; None for a numeric column


class EvaluatedRows(NamedTuple):
    """A fitted formula evaluated on a table. The term factors and the offset cover only its complete rows."""

    term_factors: list[TermFactors]
    offset: Floats | None
    complete: Bools | None  # None if all rows are complete
    index: pd.Index[Any]  # type: ignore[assignment]
    row_count: int
    input_row_count: int


@dataclass(frozen=True, eq=False, repr=False)
class FormulaSpec:
    """A formula with its levels, knots and centers fixed. It contains no rows.

    Attributes
    ----------
    formula : str
        The text that the user passed.
    factors : dict
        The factors of the terms, by name.
    variables : dict
        The columns that the terms read, each with its levels, or None if it is numeric. In a saved or
        pickled spec, a column that is not a factor has only the levels that the formula names.
    offset_variables : dict
        The same for the columns that only ``offset()`` terms read.
    variable_labels : dict
        The labels of the model's columns, from ``data.attrs["variable_labels"]``.
    grouping : Grouping or None
        The ``strata()`` or ``(1 | group)`` term.
    is_response_ordered : bool
        Whether the data or the formula declare the order of the response's levels. It is not saved.
    """

    formula: str
    response_name: str
    response: Expression
    factors: dict[str, FactorInfo]
    term_factors: tuple[tuple[str, ...], ...]
    offsets: dict[str, Expression]
    variables: VariableLevels
    layout: Layout
    variable_labels: dict[str, str] = field(default_factory=dict)
    offset_variables: VariableLevels = field(default_factory=dict)
    grouping: Grouping | None = None
    is_response_ordered: bool = False

    def __repr__(self) -> str:
        return f"FormulaSpec({self.formula!r})"

    def redact(self) -> FormulaSpec:
        """Return a copy without the training values that prediction does not need."""
        factors = {
            name: factor._replace(expression=redact_expression(factor.expression))
            for name, factor in self.factors.items()
        }
        offsets = {name: redact_expression(expression) for name, expression in self.offsets.items()}
        if grouping := self.grouping:
            members = {name: redact_expression(member) for name, member in grouping.expressions.items()}
            grouping = grouping._replace(expressions=members)
        return replace(
            self,
            grouping=grouping,
            response=redact_expression(self.response),
            factors=factors,
            offsets=offsets,
            variables=redact_variables(self.variables, factors.values(), offsets.values()),
            offset_variables=redact_variables(self.offset_variables, factors.values(), offsets.values()),
        )

    def __getstate__(self) -> dict[str, object]:
        return vars(self.redact())

    def __deepcopy__(self, memo: dict[int, object]) -> FormulaSpec:
        return self  # immutable, and `__getstate__` would redact the copy

    @property
    def text_columns(self) -> list[str]:
        """The columns that contained text in the fit, which a file reader must not convert to numbers."""
        variables = self.variables | self.offset_variables
        return [
            name
            for name, levels in variables.items()
            if any(isinstance(level, str) for level in levels or ())
        ]

    @property
    def column_names(self) -> list[str]:
        """patsy's names for the columns, in R's order of terms."""
        return list(self.layout.column_names)

    @property
    def terms(self) -> tuple[Term, ...]:
        """The terms that have columns, the intercept included."""
        return self.layout.terms

    @property
    def has_intercept(self) -> bool:
        """Whether the first column is the intercept."""
        return self.layout.stored_subterms[:1] == ((),)

    @property
    def absorbs_intercept(self) -> bool:
        """Whether the terms are coded as with an intercept, whose column the likelihood makes redundant."""
        return self.term_factors[:1] == ((),) and not self.has_intercept

    @property
    def main_effect_columns(self) -> dict[str, int]:
        """The numeric table columns that the model matrix contains unchanged, each with its column index."""
        return {
            factor.expression.name: term.columns.start
            for term in self.terms
            if len(term.factors) == 1
            and (factor := self.factors[term.factors[0]]).levels is None
            and isinstance(factor.expression, Variable)
        }

    def evaluate(
        self,
        data: object,
        *,
        offset: bool = True,
        unseen: str = "raise",
        force: Mapping[str, Level] | None = None,
    ) -> EvaluatedRows:
        """Evaluate the terms on the rows of `data`.

        Parameters
        ----------
        data : table
            Needs only the columns that the predictors read.
        offset : bool
            Whether to compute the formula's ``offset()`` terms.
        unseen : {"raise", "missing"}
            Whether a level that is not in the training rows is an error, or makes its row incomplete.
        force : mapping, optional
            Categorical factors, by name, each with the level that every row is to have.

        Returns
        -------
        EvaluatedRows
        """
        if unseen not in ("raise", "missing"):
            raise GlmkitError(f"unseen must be 'raise' or 'missing', not {unseen!r}.")
        force, offsets = force or {}, self.offsets if offset else {}
        expressions = {
            name: factor.expression for name, factor in self.factors.items() if name not in force
        } | offsets
        table = self._read_table(data, expressions, borrowed=self.main_effect_columns)
        values = {
            name: evaluate_on_table(name, expression, table) for name, expression in expressions.items()
        }
        allow_unseen = unseen == "missing"
        missing = combine_masks(
            find_missing_rows(name, expression, values[name], table, quiet=allow_unseen)
            for name, expression in expressions.items()
        )
        for name in expressions:
            if name in self.factors:
                values[name] = conform_to_factor(
                    name, self.factors[name], values[name], missing, allow_unseen
                )
        if allow_unseen:
            missing = combine_masks(
                [
                    missing,
                    *(find_missing_mask(value) for value in values.values() if isinstance(value, Labels)),
                ]
            )
        complete = None if missing is None or not missing.any() else ~missing
        indices = None if complete is None else np.flatnonzero(complete)  # faster to apply than a mask
        row_count = len(table if indices is None else indices)
        for name, expression in expressions.items():
            values[name] = take(values[name], indices)
            check_finite(name, expression, values[name], table, indices)
        values |= {name: self._fill_level(name, level, row_count) for name, level in force.items()}
        term_factors = self.layout.build_term_factors(values)
        return EvaluatedRows(
            term_factors, sum_offsets(offsets, values), complete, table.index, row_count, len(table)
        )

    def evaluate_response(self, data: object) -> Column:
        """Return the response in every row of `data`, including missing values, with that table's levels."""
        table = self._read_table(data, {self.response_name: self.response})
        return evaluate_on_table(self.response_name, self.response, table)

    def evaluate_groups(self, data: object) -> Groups:
        """Return the group of every row of `data`, numbered within that table. A missing group is -1."""
        assert self.grouping is not None
        expressions = self.grouping.expressions
        table = self._read_table(data, expressions)
        values = {name: evaluate_on_table(name, member, table) for name, member in expressions.items()}
        missing = combine_masks(map(find_missing_mask, values.values()))
        complete = slice(None) if missing is None else ~missing
        groups = encode_groups({name: take(value, complete) for name, value in values.items()})
        codes = np.full(len(table), -1)
        codes[complete] = groups.codes
        return groups._replace(codes=codes)

    def _read_table(
        self, data: object, expressions: Mapping[str, Expression], borrowed: Container[str] = ()
    ) -> Table:
        """Read the columns of `expressions` from `data`, with the types that they had in the fit."""
        source = open_table(data)
        for name, expression in expressions.items():
            if name in self.offsets and (
                missing_columns := set(list_variables(expression)) - set(source.names)
            ):
                raise GlmkitError(
                    f"The model has {name}, so the new rows need a column {min(missing_columns)!r}."
                )
        variables = self.variables | self.offset_variables
        names = {name: None for expression in expressions.values() for name in list_variables(expression)}
        # A model that version 0.2.0 saved can have a blank level.
        keep_blank = [name for name in names if any(map(is_blank, variables.get(name) or ()))]
        members = self.grouping.expressions.values() if self.grouping else ()
        identifiers = {member.name for member in members if isinstance(member, Variable)}
        calls = [member for member in members if isinstance(member, Call)]
        identifiers.difference_update(variables, *map(list_variables, [self.response, *calls]))
        table = source.read(names, labels=identifiers, keep_blank=keep_blank, borrowed=borrowed)
        readers = [*(factor.expression for factor in self.factors.values()), *self.offsets.values()]
        for name, column in table.columns.items():
            if name not in variables:
                continue
            levels = variables[name]
            if levels is None and isinstance(column, Labels):
                table.columns[name] = restore_numeric_type(name, column, self.factors)
            elif levels is not None and (isinstance(column, Labels) or not is_boolean(levels)):
                table.columns[name] = restore_categorical_type(name, column, levels, readers)
        return table

    def _fill_level(self, name: str, level: Level, row_count: int) -> Labels:
        levels = self.factors[name].levels if name in self.factors else None
        if levels is None:
            raise GlmkitError(f"{name!r} is not a categorical factor of the model.")
        if (position := find_level_indices([level], levels)[0]) < 0:
            raise GlmkitError(f"{name} has no level {level!r}. Its levels are {format_levels(levels)}.")
        return Labels(np.full(row_count, position, select_code_dtype(len(levels))), levels)


def evaluate_on_table(name: str, expression: Expression, table: Table) -> Column:
    """Evaluate `expression` on `table`. `name` is the term's name in errors."""
    try:
        value = evaluate(match_precision(expression, table.metadata), table.columns)
    except ARGUMENT_ERRORS as error:
        raise build_evaluation_error(name, error) from error.__cause__
    if (
        not is_column(value)
        or (value.codes if isinstance(value, Labels) else value).ndim == 0
        or get_row_count(value) != len(table)
    ):
        raise GlmkitError(f"{name} does not give one value per row.")
    return value
