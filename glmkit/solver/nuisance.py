"""Parameters that are estimated around a fit: θ, the Tweedie power, and the weight of a penalty.

Each is the root of a profile score. Every evaluation of that continues from the previous fit.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import islice

import numpy as np
from scipy import special
lazy from scipy import optimize

from glmkit._typing import Floats
from glmkit.design.dataset import Chunk
from glmkit.families import Family, Hessian, NegativeBinomial, Tweedie
from glmkit.families.tweedie import INITIAL_POWER
from glmkit.solver.estimate import Diagnostic, Estimate, Status
from glmkit.solver.tweedie_dispersion import (
    PROBED_POWER,
    DispersionProfile,
    has_higher_maximum,
    is_exact_fit,
    predict_log_dispersion,
    profile_dispersion,
)
from glmkit.tolerances import (
    LOG_NUISANCE_TOLERANCE,
    MAX_THETA,
    MIN_POWER_DISTANCE,
)

type Optimizer = Callable[[Estimate], Estimate]

_PROBED_LOG_DISPERSIONS = np.log([0.03, 0.2, 1.0])  # of 1/θ
_DIFFERENCE_STEP = 1e-5  # for the slope of a score
_MAX_SECANT_DISTANCE = 1.5  # from the start; further out, the score can have several roots
_INFINITE_THETA = Diagnostic(
    "boundary",
    "The counts are not overdispersed: theta is infinite, on the boundary of its range, and this is the "
    "Poisson fit.",
)
_UNIDENTIFIED_POWER = Diagnostic(
    "boundary",
    f"The fit is exact, so the data do not determine the power, which stays at {INITIAL_POWER:g}.",
)
_LOCAL_POWER = Diagnostic(
    "local optimum",
    f"The estimated power is a local maximum: the likelihood is higher at a power of {PROBED_POWER:g}, where "
    "responses lie near multiples of one amount. If they are counts, consider family='negative_binomial' or "
    "'quasipoisson'. Otherwise, compare fits with a fixed Tweedie(power=).",
)


def reset_nuisance_parameters(family: Family) -> Family:
    """Return the family that the first fit uses, whatever an earlier fit estimated."""
    if isinstance(family, Tweedie) and family.estimates_power:
        return family.with_power(INITIAL_POWER)
    return (
        family.with_theta(np.inf)
        if isinstance(family, NegativeBinomial) and family.estimates_theta
        else family
    )


def needs_dispersion(estimate: Estimate) -> bool:
    """Return whether the objective itself depends on the dispersion."""
    family, penalty = estimate.family, estimate.penalty
    return bool(
        penalty and penalty.scales_with_dispersion and family.estimates_dispersion and not family.is_quadratic
    )


def estimate_nuisance_parameters(estimate: Estimate, optimize_from: Optimizer) -> Estimate:
    """Return the fit at the estimate of any nuisance parameter, and otherwise ``estimate`` itself."""
    family = estimate.family

    def reweight_penalty(current: Estimate) -> Estimate:
        return _estimate_dispersion(current, optimize_from) if needs_dispersion(current) else current

    if isinstance(family, NegativeBinomial) and family.estimates_theta:
        return _estimate_theta(estimate, optimize_from)
    if isinstance(family, Tweedie) and family.estimates_power:
        return _estimate_power(estimate, lambda start: reweight_penalty(optimize_from(start)))
    return reweight_penalty(estimate)


class _Profile:
    """The fit and the score as cached functions of a family's parameter t. Each fit starts from the last."""

    def __init__(
        self,
        initial: Estimate,
        optimize_from: Optimizer,
        build_family: Callable[[float], Family],
        compute_score: Callable[[Estimate], float],
    ) -> None:
        latest = initial

        @cache
        def fit_at(t: float) -> Estimate:
            nonlocal latest
            latest = optimize_from(replace_family(latest, build_family(t)))
            return latest

        self.fit_at, self.compute_score = fit_at, cache(lambda t: compute_score(fit_at(t)))
        self.build_family, self.compute_fit_score = build_family, compute_score

    def compute_partial_score(self, estimate: Estimate, t: float) -> float:
        """Compute the score at the coefficients of ``estimate``, without a refit."""
        return self.compute_fit_score(replace_family(estimate, self.build_family(t)))

    def find_root(self, start: float, limit: float = np.inf) -> float:
        """Find the score's falling root. Beyond ±``limit``, the score counts as constant."""
        # The parameter is orthogonal to the coefficients, so the slope with those fixed is nearly the
        # profile's.
        score = self.compute_score(start)
        change = self.compute_partial_score(self.fit_at(start), start + _DIFFERENCE_STEP) - score
        root = _refine_root(self.compute_score, start, change / _DIFFERENCE_STEP)
        if root is not None and abs(root) < limit:
            return root
        return _find_falling_root(lambda t: self.compute_score(np.clip(t, -limit, limit)), start)


def _estimate_power(initial: Estimate, optimize_from: Optimizer) -> Estimate:
    """Maximize the profile likelihood of t = logit(power − 1), locally from the initial power."""
    family, limit = initial.family, -special.logit(MIN_POWER_DISTANCE)
    assert isinstance(family, Tweedie)
    if not np.isfinite(initial.value) or is_exact_fit(initial):
        return initial.add_diagnostic(_UNIDENTIFIED_POWER)
    with_power, profiles = family.with_power, dict[float, DispersionProfile]()

    def build_family(t: float) -> Tweedie:
        return with_power(1 + special.expit(t))

    def compute_score(estimate: Estimate) -> float:
        """Compute the partial derivative, which is the profile's where the other parameters are optimal."""
        assert isinstance(estimate.family, Tweedie)
        power = estimate.family.power
        profiles[power] = profile_dispersion(estimate, predict_log_dispersion(profiles, power))
        return profiles[power].power_score

    profile = _Profile(initial, optimize_from, build_family, compute_score)
    root = profile.find_root(special.logit(family.power - 1), limit)
    if np.isnan(root):
        return replace(initial, status=Status.NOT_CONVERGED)
    root = float(np.clip(root, -limit, limit))
    fitted, power = profile.fit_at(root), build_family(root).power
    estimate = replace(
        replace_family(fitted, with_power(power, profiles[power].log_dispersion)),
        diagnostics=fitted.diagnostics,
    )
    if abs(root) < limit:
        return estimate.add_diagnostic(_LOCAL_POWER) if has_higher_maximum(estimate) else estimate
    message = (
        f"The estimated power is {power:g}, on the boundary of its "
        f"range. Consider family={'gamma' if root > 0 else 'quasipoisson'!r}, or fix the power."
    )
    return estimate.add_diagnostic(Diagnostic("boundary", message))


def _estimate_theta(initial: Estimate, optimize_from: Optimizer) -> Estimate:
    """Maximize the profile likelihood of t = log(1/θ): locally from a finite θ, and otherwise globally."""
    family = initial.family
    assert isinstance(family, NegativeBinomial)
    profile = _Profile(
        initial,
        optimize_from,
        lambda t: family.with_theta(np.exp(-t)),
        lambda fit: _compute_theta_score(fit)[0],
    )
    if family.theta < np.inf:
        root = profile.find_root(-np.log(family.theta))
        return profile.fit_at(root) if _is_interior(root) else initial

    roots, (score, information) = [], _compute_theta_score(initial)
    if score > information / MAX_THETA:
        # The root at the Poisson coefficients needs no refit, and is within O(1/rows) of the profile's.
        moment_estimate = np.log(score / information)
        start = _find_falling_root(cache(partial(profile.compute_partial_score, initial)), moment_estimate)
        roots.append(profile.find_root(start if _is_interior(start) else moment_estimate))
    # One extreme count can make a lesser maximum at or near the Poisson fit.
    largest = max(roots, default=-np.inf)
    ascent_points = (t for t in _PROBED_LOG_DISPERSIONS if t > largest and profile.compute_score(t) > 0)
    roots += [profile.find_root(t) for t in islice(ascent_points, 1)]
    candidates = [profile.fit_at(root) for root in roots if _is_interior(root)]
    if score <= 0 or not candidates:  # otherwise the likelihood rises away from the Poisson fit
        candidates.append(initial.add_diagnostic(_INFINITE_THETA))
    return max(candidates, key=_compute_log_likelihood) if len(candidates) > 1 else candidates[0]


def replace_family(estimate: Estimate, family: Family) -> Estimate:
    old, limiting_model = estimate.likelihood, estimate.limiting_model
    likelihood = type(old)(old.dataset, family, old.layout)
    if limiting_model:
        limiting_model = limiting_model.with_likelihood(likelihood)
    return replace(estimate, likelihood=likelihood, limiting_model=limiting_model, diagnostics=())


def _is_interior(t: float) -> bool:
    return bool(-np.log(MAX_THETA) < t < np.inf)


def _compute_log_likelihood(estimate: Estimate) -> float:
    family = estimate.family

    def sum_constants(chunk: Chunk) -> tuple[float]:
        constants = family.log_constant(chunk.y, chunk.get_prior_weights(), 1.0)
        return (float(chunk.apply_counts(np.asarray(constants)).sum()),)

    [loss] = estimate.limiting_likelihood.evaluate(estimate.coef[None], Hessian.NONE).value
    return float(estimate.dataset.sum_chunks(sum_constants)[0] - loss)


def _compute_theta_score(estimate: Estimate) -> tuple[float, float]:
    """Compute the log-likelihood's derivative in 1/θ, and its information if the counts were Poisson."""
    family = estimate.family
    assert isinstance(family, NegativeBinomial)

    def differentiate_rows(chunk: Chunk, eta: Floats) -> tuple[Floats, Floats]:
        mean = family.link.mean(eta)
        mean = mean if chunk.separated is None else np.where(chunk.separated[0], 0.0, mean)
        return family.compute_theta_score(chunk.y, mean), mean**2 / 2

    score, information = estimate.limiting_likelihood.sum_row_expectations(estimate.coef, differentiate_rows)
    return score, information


def _estimate_dispersion(initial: Estimate, optimize_from: Optimizer) -> Estimate:
    """Find the dispersion that, as the penalty's weight, gives a fit with that Pearson dispersion."""
    df = initial.dataset.sum_chunks(lambda chunk: (chunk.observation_count,))[0] - len(initial.coef)
    if df <= 0 or not initial.converged or not (pearson := initial.compute_pearson_statistic()) > 0:
        return initial

    @cache
    def fit_at(t: float) -> Estimate:
        return optimize_from(replace(initial, penalty_dispersion=np.exp(t)))

    def compute_excess(t: float) -> float:
        return np.log(fit_at(t).compute_pearson_statistic() / df) - t if fit_at(t).converged else np.nan

    root = _find_falling_root(compute_excess, np.log(pearson / df))
    return fit_at(root) if np.isfinite(root) else replace(initial, status=Status.NOT_CONVERGED)


def _refine_root(function: Callable[[float], float], start: float, slope: float) -> float | None:
    """Take secant steps to a falling root near ``start``; None unless each step halves the function."""
    point, value = start, function(start)
    while slope < 0 and abs(point - value / slope - start) < _MAX_SECANT_DISTANCE:
        if abs(step := -value / slope) < LOG_NUISANCE_TOLERANCE / 2:
            return point
        point, previous_value, value = point + step, value, function(point + step)
        if not abs(value) < abs(previous_value) / 2:
            break
        slope = (value - previous_value) / step
    return None


def _find_falling_root(function: Callable[[float], float], start: float) -> float:
    """Find where a function falls through zero; ±inf if it never does, NaN if it is undefined."""
    near, step = start, 0.3 if function(start) > 0 else -0.3
    while abs(near - start) < 40:
        far = near + step
        if np.isnan(function(far)) and abs(step) > 0.01:  # the root may lie before the undefined region
            step /= 4
        elif not function(far) * step > 0:
            try:
                return optimize.brentq(function, near, far, xtol=LOG_NUISANCE_TOLERANCE)
            except ValueError:  # SciPy refuses NaN
                return np.nan
        else:
            near, step = far, 2 * step
    return np.inf * step
