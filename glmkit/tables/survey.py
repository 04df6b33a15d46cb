"""`Survey`: the user's description of a sampling design."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np

from glmkit.errors import GlmkitError
from glmkit.tables.row_options import flatten_row_options
from glmkit.validation import check_amount

SINGLE_PSU_METHODS = ("error", "adjust", "average", "certainty")


class SurveySettings(NamedTuple):
    """The part of a `Survey` that is not per-row data."""

    replicate_scales: tuple[float, ...] = ()
    single_psu: str = "error"
    df: float | None = None


@dataclass(frozen=True, eq=False)
class Survey:
    """A complex sampling design, for ``survey=``.

    Give ``strata``, ``psu`` and ``fpc`` for linearized standard errors, or ``replicates`` and ``scale`` for
    replicate ones. Each column is a name, a Series (aligned by index) or an array.

    Parameters
    ----------
    weights : str, Series or array, optional
        Sampling weights, on any scale. By default they are equal.
    strata : str, Series or array, optional
        Each row's sampling stratum.
    psu : str, Series or array, optional
        Each row's primary sampling unit, numbered within its stratum or across strata. By default each row
        is one.
    fpc : str, Series or array, optional
        The finite-population correction: the number of PSUs in the population of the row's stratum or, if
        no value exceeds 1, the fraction of them that was sampled.
    replicates : list of str, DataFrame or (rows, replicates) array, optional
        Replicate weights, which include the sampling weights.
    scale : float or sequence of float, optional
        The factor of the replicates' squared deviations, or one factor for each replicate.
    single_psu : {"error", "adjust", "average", "certainty"}
        The variance of a stratum with one PSU: an error, its squared deviation from the overall mean, the
        average of the other strata, or zero.
    df : float, optional
        The degrees of freedom, where the survey's documentation prescribes them.
    """

    _: KW_ONLY
    weights: object = None
    strata: object = None
    psu: object = None
    fpc: object = None
    replicates: object = None
    scale: float | Sequence[float] | None = None
    single_psu: str = "error"
    df: float | None = None

    def __post_init__(self) -> None:
        if not self.row_options:
            raise GlmkitError("The survey design is empty. Give at least one of weights, strata and psu.")
        if self.single_psu not in SINGLE_PSU_METHODS:
            raise GlmkitError(
                f"single_psu is one of {', '.join(map(repr, SINGLE_PSU_METHODS))}, not {self.single_psu!r}."
            )
        if self.df is not None:
            check_amount("df", self.df, positive=True)
        if self.replicates is None:
            if self.scale is not None:
                raise GlmkitError("scale applies to replicate weights. Give replicates too, or omit it.")
        elif self.weights is None or self.row_options.keys() != {"weights", "replicates"}:
            raise GlmkitError(
                "replicates need the full sample's weights, and replace strata, psu and fpc. Give weights, "
                "replicates and scale only."
            )
        self.build_settings()

    @property
    def row_options(self) -> dict[str, object]:
        """The columns that were given, keyed as in `ROW_OPTIONS`."""
        names = ("weights", "survey_strata", "psu", "fpc", "replicates")
        columns = (self.weights, self.strata, self.psu, self.fpc, self.replicates)
        return {name: column for name, column in zip(names, columns) if column is not None}

    def build_settings(self) -> SurveySettings:
        if self.replicates is None:
            return SurveySettings((), self.single_psu, self.df)
        if (count := len(flatten_row_options({"replicates": self.replicates}))) < 2:
            raise GlmkitError("replicates must be a list of two or more columns, or a table of them.")
        if self.scale is None:
            raise GlmkitError(
                "replicates need the scale from the survey's documentation. With R replicates it is "
                "(R - 1)/R for a jackknife, 1/R for balanced repeated replication or a bootstrap, and 4/R "
                "for successive differences or Fay's method with a coefficient of 0.5."
            )
        scales = np.ravel(self.scale).tolist()
        if len(scales) not in (1, count):
            raise GlmkitError(
                f"scale has {len(scales)} values. Give one, or one for each of {count} replicates."
            )
        for scale in scales:
            check_amount("scale", scale, positive=not any(scales))
        return SurveySettings(tuple(scales * (count // len(scales))), self.single_psu, self.df)


def check_survey(survey: object) -> Survey:
    if not isinstance(survey, Survey):
        raise GlmkitError(
            f"survey must be a gk.Survey(weights=, strata=, psu=), not {type(survey).__name__}."
        )
    return survey
