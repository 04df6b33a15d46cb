"""Inference for averages: by the delta method or by profile likelihood, in one fit or over imputations."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from glmkit._typing import Bools, Floats
from glmkit.effects.averages import Averages, Scenario, compute_averages
from glmkit.effects.delta_method import (
    compute_average_df,
    compute_bounded_intervals,
    compute_errors,
    compute_wald_columns,
)
from glmkit.effects.observed_values import ObservedValues
from glmkit.effects.profiles import Measure, MeasureProfiles
from glmkit.effects.subgroups import find_subgroups
from glmkit.effects.variables import Predictors
from glmkit.errors import GlmkitError
from glmkit.families.links import LINKS
from glmkit.model.base_fit import BaseFit
from glmkit.model.coefficient_inference import check_alpha
from glmkit.model.model import Model
from glmkit.profile.combination import combine_bounds, combine_roots

# Derives measures from the averages of some scenarios, and says which are estimable.
type Derivation = Callable[[Model, Averages], tuple[Averages, Bools]]


class MeasureEstimates:
    """Measures that are derived from ``scenarios``. Arrays are (measures, subgroups, outcomes).

    The measures in ``ratios`` have the standard errors of their logarithms, and are pooled on that scale.
    """

    def __init__(
        self,
        fit: BaseFit,
        predictors: Predictors,
        scenarios: Sequence[Scenario],
        by: str | Iterable[str] | None,
        derive: Derivation,
        ratios: slice = slice(0),
    ) -> None:
        self._scenarios, by = scenarios, by if by is None or isinstance(by, str | dict) else list(by)
        self._parts = [
            (ObservedValues(each, predictors), find_subgroups(each, by)) for each in fit.imputations or [fit]
        ]
        self.subgroups = self._parts[0][1]
        if any(subgroups.labels != self.subgroups.labels for _, subgroups in self._parts):
            raise GlmkitError(
                f"by={by!r} gives different subgroups in different imputations. Merge rare levels."
            )
        results = []
        for observed, subgroups in self._parts:
            model, averages = observed.fit.model, compute_averages(observed, scenarios, subgroups)
            with np.errstate(all="ignore"):
                averages, is_estimable = derive(model, averages)
            results.append(
                (*compute_errors(model, averages, is_estimable), compute_average_df(model, averages))
            )
        self._part_values, errors, self._part_df = map(np.array, zip(*results))
        self.values, self.errors, self.df = self._part_values[0], errors[0], self._part_df[0]
        if pooling := fit.model.pooling:
            values = self._part_values.copy()
            with np.errstate(all="ignore"):
                values[:, ratios] = np.log(values[:, ratios])
            self.values, self.errors, self.df = pooling.pool_estimates(values, errors, self._part_df)
            self.values[ratios] = np.exp(self.values[ratios])

    def compute_profile_bounds(
        self, rows: slice, measures: Sequence[Measure], alpha: float
    ) -> dict[str, Floats]:
        """Return ``conf_low`` and ``conf_high`` of ``rows``, which are the ``measures``."""
        bounds = combine_bounds(self._build_profiles(rows, measures), check_alpha(alpha))
        with np.errstate(all="ignore"):
            bounds = measures[0].link.mean(bounds.T.reshape(2, *self.values[rows].shape))
        return {"conf_low": bounds.min(axis=0), "conf_high": bounds.max(axis=0)}

    def compute_profile_roots(self, rows: slice, measures: Sequence[Measure]) -> Floats:
        """Return the signed likelihood roots for the ``measures`` being zero."""
        profiles, df = self._build_profiles(rows, measures), self.df[rows]
        return combine_roots(profiles, np.arange(df.size), np.zeros(df.size), df.ravel()).reshape(df.shape)

    def _build_profiles(self, rows: slice, measures: Sequence[Measure]) -> list[MeasureProfiles]:
        with np.errstate(all="ignore"):
            values = measures[0].link.predictor(self._part_values[:, rows])
        return [
            MeasureProfiles(observed, self._scenarios, subgroups, measures, np.asarray(estimates), df[rows])
            for (observed, subgroups), estimates, df in zip(self._parts, values, self._part_df)
        ]


def infer_means(
    model: Model, means: MeasureEstimates, count: int, alpha: float, method: str
) -> dict[str, Floats]:
    """Return the intervals of the first ``count`` measures, which are the scenarios' means."""
    if method == "wald":
        return compute_bounded_intervals(
            model, means.values[:count], means.errors[:count], means.df[:count], alpha
        )
    family = model.metadata.family
    # Profiles do not depend on the scale. On these they are nearly quadratic, and have no boundary.
    name = {(0.0, 1.0): "logit", (0.0, np.inf): "log"}.get(family.support) if family.link.unitless else None
    measures = [
        Measure(i, None, LINKS[name]) if name else Measure(i, limits=family.support) for i in range(count)
    ]
    return means.compute_profile_bounds(slice(count), measures, alpha)


def infer_effects(
    model: Model, effects: MeasureEstimates, rows: slice, measures: list[Measure], alpha: float, method: str
) -> dict[str, Floats]:
    """Return the columns ``statistic``, ``p_value``, ``conf_low`` and ``conf_high`` of ``rows``."""
    if method == "wald":
        return compute_wald_columns(
            model, effects.values[rows], effects.errors[rows], effects.df[rows], alpha
        )
    bounds, roots = (
        effects.compute_profile_bounds(rows, measures, alpha),
        effects.compute_profile_roots(rows, measures),
    )
    return {"statistic": roots, "p_value": model.compute_p_values(roots, effects.df[rows]), **bounds}


def infer_ratios(
    model: Model, ratios: MeasureEstimates, rows: slice, alpha: float, method: str
) -> dict[str, Floats]:
    """Return the intervals, and any Wald tests, of ``rows``: each later scenario's ratio to the first."""
    values = ratios.values[rows]
    if method == "profile":
        measures = [Measure(i + 1, 0, LINKS["log"]) for i in range(len(values))]
        return ratios.compute_profile_bounds(rows, measures, alpha)
    with np.errstate(all="ignore"):
        logs = compute_wald_columns(model, np.log(values), ratios.errors[rows], ratios.df[rows], alpha)
        return logs | {side: np.exp(logs[side]) for side in ("conf_low", "conf_high")}


def build_difference(model: Model, result: int, baseline: int) -> Measure:
    width = float(np.ptp(model.metadata.family.support))
    return Measure(result, baseline, limits=(-width, width))
