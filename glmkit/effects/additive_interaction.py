"""The relative excess risk due to interaction (RERI), and the proportion attributable to interaction."""

import numpy as np

from glmkit._typing import Floats, Ints
from glmkit.model.base_fit import BaseFit
from glmkit.profile.combination import combine_bounds, combine_roots
from glmkit.profile.intervals import warn_of_failures
from glmkit.profile.nonlinear import NonlinearProfiler

# Both measures are 1 + Σ sign × exp(weights · b), where b holds the log ratios of the first exposure alone,
# of the second alone, and of both: R11 − R10 − R01 + 1, and that divided by R11.
_SIGNS = np.array([-1.0, -1.0, 1.0])
_WEIGHTS = np.array([np.eye(3), [[1, 0, -1], [0, 1, -1], [0, 0, -1]]])
_INDICES = np.arange(len(_WEIGHTS))


def estimate_additive_interaction(fit: BaseFit, contrasts: Floats, alpha: float, method: str) -> Floats:
    """Return the estimate, bounds and p-value of the RERI and of the attributable proportion, as (2, 4).

    ``contrasts`` are the three finite log ratios, as contrasts of the coefficients.
    """
    model = fit.model
    working = model.to_working_contrasts(contrasts)
    values, gradients = _evaluate_measures(working, _INDICES, np.tile(model.coef, (len(_INDICES), 1)))
    df = model.compute_df(gradients)
    if method == "wald":
        errors = model.compute_standard_errors(np.vecdot(gradients @ model.covariance, gradients))
        half_widths = model.compute_critical_values(alpha, df) * errors
        bounds, statistics = values[:, None] + half_widths[:, None] * [-1.0, 1.0], values / errors
    else:
        profiles = [
            _InteractionProfiles(each, working @ each.model.build_basis_change(model).T)
            for each in fit.imputations
        ] or [_InteractionProfiles(fit, working)]
        bounds = combine_bounds(profiles, alpha)
        # Both measures are zero under the same constraint.
        statistics = np.repeat(combine_roots(profiles, _INDICES[:1], np.zeros(1), df[:1]), len(_INDICES))
    return np.column_stack([values, bounds, model.compute_p_values(statistics, df)])


def _evaluate_measures(working: Floats, indices: Ints, coef: Floats) -> tuple[Floats, Floats]:
    """Compute each measure in ``indices``, and its gradient, at its own row of ``coef``."""
    exponents = _WEIGHTS[indices] @ working
    with np.errstate(over="ignore", invalid="ignore"):
        summands = _SIGNS * np.exp(np.matvec(exponents, coef))
        return 1 + summands.sum(axis=1), np.vecmat(summands, exponents)


class _InteractionProfiles:
    """The `Profiles` of both measures in one fit."""

    def __init__(self, fit: BaseFit, working: Floats) -> None:
        def evaluate(indices: Ints, coef: Floats) -> tuple[Floats, Floats]:
            return _evaluate_measures(working, indices, coef)

        self._estimates, gradients = evaluate(_INDICES, np.tile(fit.model.coef, (len(_INDICES), 1)))
        self.df = fit.model.compute_df(gradients)
        self._profiler = NonlinearProfiler(fit.profiled_estimate, evaluate, fit.dispersion)

    def compute_bounds(self, critical: Floats) -> Floats:
        sides = np.array([-1.0, 1.0])
        bounds = np.array(
            [
                self._profiler.compute_bounds(np.full(2, i), sides, value)
                for i, value in enumerate(critical.tolist())
            ]
        )
        warn_of_failures(np.isnan(bounds).ravel(), "bounds")
        return bounds

    def compute_roots(self, indices: Ints, targets: Floats) -> Floats:
        statistics = self._profiler.compute_statistics(indices, targets)
        warn_of_failures(np.isnan(statistics), "tests")
        return np.copysign(np.sqrt(statistics), self._estimates[indices] - targets)
