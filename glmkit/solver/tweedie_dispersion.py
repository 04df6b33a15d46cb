"""The maximum-likelihood dispersion of a Tweedie fit, and the power's score at that dispersion."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from glmkit._typing import Floats
from glmkit.design.dataset import Chunk
from glmkit.design.threads import configure_numerics
from glmkit.families import Hessian, Tweedie
from glmkit.families.tweedie import TweedieScores
from glmkit.objectives.objective import Evaluation, Objective
from glmkit.solver.convergence import NewtonDecrementCriterion
from glmkit.solver.estimate import Estimate
from glmkit.solver.newton import minimize
from glmkit.tolerances import LOG_DISPERSION_STEP, MIN_RELATIVE_DISPERSION

_MIN_TANGENT_POWER = 1.2  # below it, a tangent can lead to another local maximum in the dispersion
PROBED_POWER = 1.02  # the density has a mode for each small count of gamma amounts
_PROBED_DISPERSION_RATIOS = np.geomspace(0.5, 2, 100)  # to Pearson's dispersion
_PROBED_ROW_COUNT = 100
_MIN_LOG_LIKELIHOOD_GAIN = 1e-3  # exceeds the rounding error of the sums


class DispersionProfile(NamedTuple):
    """The maximum over the dispersion at one power."""

    log_dispersion: float
    power_score: float
    derivative: float  # of `log_dispersion` in the power


class _DispersionEquation(Objective):
    """The score equation of log(dispersion) at a fit's means, scaled so that its Jacobian is 1."""

    has_exact_hessian, hessian_cost, requires_descent = True, 0.0, False

    def __init__(self, estimate: Estimate) -> None:
        self.estimate = estimate
        self.sum_scores = cache(self._sum_scores)

    def _sum_scores(self, log_dispersion: float) -> TweedieScores[float]:
        estimate, family = self.estimate, _get_family(self.estimate)
        stored_coef = estimate.likelihood.expand_coefficients(estimate.coef[None])

        def sum_chunk(chunk: Chunk) -> tuple[float, ...]:
            eta, weights = chunk.compute_predictor(stored_coef)[0, 0], chunk.get_prior_weights()
            if chunk.separated is not None:
                eta, weights = eta * ~chunk.separated[0], weights * ~chunk.separated[0]
            scores = family.compute_scores(chunk.y, eta, weights / np.exp(log_dispersion))
            return tuple(float(chunk.apply_counts(values).sum()) for values in scores)

        return TweedieScores(*estimate.dataset.sum_chunks(sum_chunk))

    def evaluate(self, coef: Floats, hessian: Hessian = Hessian.OBSERVED) -> Evaluation:
        """Take Newton's step on the score times the dispersion, which is nearly linear in the dispersion."""
        score, information, *_ = self.sum_scores(coef.item())
        # Near a power of 1 the likelihood has several maxima, and a long step would pass the nearest.
        max_step = 4 * (_get_family(self.estimate).power - 1)
        step = np.log1p(np.clip(score / np.abs(information), np.expm1(-max_step), np.expm1(max_step)))
        return Evaluation(coef, np.array([step**2 / 2]), np.full((1, 1), -step, float), np.ones((1, 1, 1)))

    @property
    def metric(self) -> Floats:
        return np.eye(1)


def is_exact_fit(estimate: Estimate) -> bool:
    """Return whether the residuals are so small that rounding hides the dispersion's score."""
    power = _get_family(estimate).power
    [loss] = estimate.limiting_likelihood.evaluate(estimate.coef[None], Hessian.NONE).value
    return not estimate.compute_pearson_statistic() > MIN_RELATIVE_DISPERSION * loss * (power - 1) * (
        2 - power
    )


def maximize_dispersion(estimate: Estimate) -> float:
    """Find the maximum-likelihood dispersion; 0 if the fit is exact."""
    with configure_numerics():
        if is_exact_fit(estimate):
            return 0.0
        return float(
            np.exp(profile_dispersion(estimate, _get_family(estimate).log_dispersion).log_dispersion)
        )


def profile_dispersion(estimate: Estimate, start: float | None = None) -> DispersionProfile:
    """Maximize over log(dispersion), from ``start`` or Pearson's."""
    if start is None:
        [count] = estimate.dataset.sum_chunks(lambda chunk: (chunk.observation_count,))
        start = float(np.log(estimate.compute_pearson_statistic() / count))
    equation, criterion = _DispersionEquation(estimate), NewtonDecrementCriterion(LOG_DISPERSION_STEP)
    solution = minimize(equation, np.array([[start]]), criterion)
    root, evaluated = solution.coef.item(), solution.evaluated_coef.item()
    scores = equation.sum_scores(evaluated)
    power_score = float(scores.power_score + scores.cross_derivative * (root - evaluated))
    return DispersionProfile(
        root, power_score, np.divide(scores.cross_derivative, scores.dispersion_information)
    )


def predict_log_dispersion(profiles: Mapping[float, DispersionProfile], power: float) -> float | None:
    """Predict the maximizer at ``power`` from the ``profiles`` of other powers; None if there are none."""
    known = sorted(
        (key, *profile) for key, profile in profiles.items() if np.isfinite(profile.log_dispersion)
    )
    if not known:
        return None
    powers, log_dispersions, _, derivatives = np.transpose(known)
    distances = special.logit(powers - 1) - special.logit(power - 1)
    nearest = np.abs(distances).argmin()
    if min(power, powers[nearest]) > _MIN_TANGENT_POWER and np.isfinite(derivatives[nearest]):
        return float(log_dispersions[nearest] + derivatives[nearest] * (power - powers[nearest]))
    return float(np.interp(0.0, distances, log_dispersions))


def has_higher_maximum(estimate: Estimate) -> bool:
    """Return whether some dispersion at `PROBED_POWER` gives a higher likelihood, with the same means.

    Near a power of 1 the maxima are too narrow for a local search. A sample of rows selects one from a
    grid, and all rows confirm it.
    """
    family, dataset = _get_family(estimate), estimate.limiting_likelihood.dataset
    assert family.log_dispersion is not None
    probed, fitted_dispersion = family.with_power(PROBED_POWER), np.exp([family.log_dispersion])
    stored_coef = estimate.likelihood.expand_coefficients(estimate.coef[None])

    def read_rows(chunk: Chunk, stride: int = 1) -> Floats:
        """Return the responses, predictors, weights and counts of the rows that are not separated."""
        indices = np.arange(-chunk.start % stride, len(chunk.y), stride)
        chunk = chunk.take(indices if chunk.separated is None else indices[~chunk.separated[0, indices]])
        eta, ones = chunk.compute_predictor(stored_coef)[0, 0], np.ones(len(chunk.y))
        return np.array([chunk.y, eta, ones * chunk.get_prior_weights(), chunk.apply_counts(ones)])

    def compute_gains(rows: Floats, dispersions: Floats) -> Floats:
        baseline = _sum_log_densities(family, rows, fitted_dispersion)
        return _sum_log_densities(probed, rows, dispersions) - baseline

    stride = max(dataset.row_count // _PROBED_ROW_COUNT, 1)
    sample = np.hstack(list(dataset.map_chunks(lambda chunk: read_rows(chunk, stride))))
    y, eta, weights, counts = sample
    pearson = (weights * (y - np.exp(eta)) ** 2 / np.exp(PROBED_POWER * eta)) @ counts / counts.sum()
    if not 0 < pearson < np.inf:
        return False
    dispersions = pearson * _PROBED_DISPERSION_RATIOS
    if not (gains := compute_gains(sample, dispersions)).max() > 0:
        return False
    best = dispersions[[gains.argmax()]]
    [gain] = dataset.sum_chunks(lambda chunk: (compute_gains(read_rows(chunk), best).item(),))
    return bool(gain > _MIN_LOG_LIKELIHOOD_GAIN)


def _sum_log_densities(family: Tweedie, rows: Floats, dispersions: Floats) -> Floats:
    """Compute the log-likelihood of the ``rows`` at each of the ``dispersions``."""
    y, eta, weights, counts = rows
    precision = weights / dispersions[:, None]
    constants = family.log_constant(np.tile(y, len(dispersions)), precision.ravel(), 1.0)
    loss = family.evaluate_rows(y, eta, Hessian.NONE).loss
    return (constants.reshape(precision.shape) - precision * loss) @ counts


def _get_family(estimate: Estimate) -> Tweedie:
    assert isinstance(estimate.family, Tweedie)
    return estimate.family
