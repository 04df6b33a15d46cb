"""The options of a fit, as the user passed them."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from glmkit.errors import GlmkitError
from glmkit.families import Bernoulli, Categorical, Family, get_family
from glmkit.tables.row_options import ROW_OPTIONS, flatten_row_options, get_option_name
from glmkit.tables.survey import SurveySettings, check_survey


class Options(NamedTuple):
    """The arguments of a fit, other than its data."""

    family: str | Family
    link: str | None = None
    penalty: object = None
    event: Hashable = None
    reference: Hashable = None
    cov: str | None = None
    correlation: str | None = None
    solver: object = "irls"
    label_smoothing: float = 0.0
    missing: str = "drop"
    per_row: Mapping[str, object] = {}  # the entries of `ROW_OPTIONS` that were passed
    survey: SurveySettings | None = None  # its columns are in `per_row`

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Options:
        """Select the options from the arguments of `glm` or `glm_arrays`."""
        per_row = {name: arguments[name] for name in ROW_OPTIONS if arguments.get(name) is not None}
        values = {name: arguments[name] for name in cls._fields if name in arguments}
        survey = values.pop("survey", None)
        return cls(**values, per_row=per_row).with_survey(survey)

    def with_survey(self, survey: object) -> Options:
        """Add the columns and the settings of ``survey``, a `Survey` or None."""
        if survey is None:
            return self
        survey = check_survey(survey)
        if conflicts := sorted(self.per_row.keys() - {"subset", "offset"}) + [
            name for name in ("cov", "correlation") if getattr(self, name)
        ]:
            raise GlmkitError(
                f"survey= determines the weights and the standard errors, so it cannot be combined with "
                f"{conflicts[0]}=. Give sampling weights and clusters as gk.Survey(weights=, psu=), and "
                "binomial trials as cbind(successes, failures)."
            )
        return self._replace(per_row={**self.per_row, **survey.row_options}, survey=survey.build_settings())

    @property
    def row_columns(self) -> dict[str, object]:
        """The per-row options, with one entry per column."""
        return flatten_row_options(self.per_row)

    @property
    def has_robust_covariance(self) -> bool:
        """Whether the options specify a covariance that does not rely on the family's variance."""
        return bool(self.survey) or "cluster" in self.per_row or str(self.cov or "model").lower() != "model"

    @property
    def response_level(self) -> Hashable:
        """The event of a binary response, or the reference class of a categorical one."""
        return self.reference if self.event is None else self.event

    def resolve_family(self) -> Family:
        """Return the family object, after checking that ``event`` and ``reference`` apply to it."""
        family = get_family(self.family, self.link)
        if self.event is not None and not isinstance(family, Bernoulli):
            raise GlmkitError("event= is for a binary response. For a categorical one, use reference=.")
        if self.reference is not None and not isinstance(family, Categorical):
            raise GlmkitError("reference= is for a categorical response. For a binary one, use event=.")
        return family

    def __reduce__(self) -> tuple[Callable[..., Options], tuple[object, ...]]:
        """Replace per-row values with None: they are user data, and a Dask Series refers to its table."""
        unnamed = {get_option_name(k) for k, value in self.row_columns.items() if not isinstance(value, str)}
        per_row = {name: None if name in unnamed else value for name, value in self.per_row.items()}
        return Options, tuple(self._replace(per_row=per_row))
