"""The probability that a latent variable lies in an interval, with its derivatives in both bounds.

Nothing is computed as a difference of two probabilities near 1, so both tails keep their digits. An infinite
bound has zero derivatives.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from glmkit._typing import Floats
from glmkit.families.base import NO_WEIGHT

_MAX_LOG_HAZARD = 30.0  # a row beyond it has a loss of 1e13, so no estimate has one
_NORMAL_TAIL_BOUND = -30.0  # below it, the logarithms of a density and a probability cancel
_MAX_NORMAL_BOUND = 1e100  # stands in for infinity, whose product with a zero density is NaN


class Intervals(NamedTuple):
    """Bounds on the latent variable. The arrays broadcast against one another."""

    lower: Floats
    upper: Floats
    narrowness: Floats  # of `compute_narrowness`, which need not be evaluated for each row


class IntervalDerivatives(NamedTuple):
    """The loss −log p, whose gradient in (lower, upper) is (``lower_score``, −``upper_score``).

    Its Hessian is diag(``lower_weight``, ``upper_weight``), plus `coupling` times [[1, −1], [−1, 1]].
    """

    loss: Floats
    lower_score: Floats  # the density at the bound, over p
    upper_score: Floats
    lower_weight: Floats = NO_WEIGHT
    upper_weight: Floats = NO_WEIGHT

    @property
    def coupling(self) -> Floats:
        return self.lower_score * self.upper_score


class ClassProbabilities(NamedTuple):
    """The (..., classes, rows) probabilities, with the scores of `IntervalDerivatives`."""

    probability: Floats
    lower_score: Floats
    upper_score: Floats


class LatentDistribution(NamedTuple):
    evaluate_intervals: Callable[[Intervals, bool], IntervalDerivatives]  # with the weights, if true
    differentiate_log_density: Callable[[Floats], Floats]  # finite for any bound
    # Of the (..., thresholds, rows) bounds, and the narrowness of the intervals between them.
    evaluate_classes: Callable[[Floats, Floats], ClassProbabilities]
    # From a larger lower bound, one row's loss so dominates that Newton's steps collapse the thresholds.
    max_initial_bound: float = np.inf

    @classmethod
    def from_intervals(
        cls,
        evaluate_intervals: Callable[[Intervals, bool], IntervalDerivatives],
        differentiate_log_density: Callable[[Floats], Floats],
    ) -> LatentDistribution:
        return cls(
            evaluate_intervals, differentiate_log_density, partial(_evaluate_classes, evaluate_intervals)
        )


def _pad_classes(values: Floats, before: Sequence[float] = (), after: Sequence[float] = ()) -> Floats:
    """Insert constants before and after ``values``, along the second last axis."""
    shape = (*values.shape[:-2], 1, values.shape[-1])
    return np.concatenate(
        [*(np.full(shape, x) for x in before), values, *(np.full(shape, x) for x in after)], axis=-2
    )


def _evaluate_classes(
    evaluate_intervals: Callable[[Intervals, bool], IntervalDerivatives], bounds: Floats, narrowness: Floats
) -> ClassProbabilities:
    padded = _pad_classes(bounds, [-np.inf], [np.inf])
    intervals = Intervals(padded[..., :-1, :], padded[..., 1:, :], _pad_classes(narrowness, [0.0], [0.0]))
    loss, lower_score, upper_score, *_ = evaluate_intervals(intervals, False)
    return ClassProbabilities(np.exp(-loss), lower_score, upper_score)


def _evaluate_logistic_classes(bounds: Floats, narrowness: Floats) -> ClassProbabilities:
    """Use the formula of `_evaluate_logistic`, with one exponential for each bound that two classes share."""
    odds = np.exp(-np.abs(bounds))
    total, narrowness = 1 + odds, _pad_classes(narrowness, [0.0], [0.0])
    below = _pad_classes(np.maximum(odds, bounds > 0) / total, [0.0], [1.0])
    above = _pad_classes(np.maximum(odds, bounds < 0) / total, [1.0], [0.0])
    return ClassProbabilities(
        below[..., 1:, :] * above[..., :-1, :] / (1 + narrowness),
        below[..., :-1, :] + narrowness,
        above[..., 1:, :] + narrowness,
    )


def compute_narrowness(widths: Floats) -> Floats:
    """Compute 1/(exp(width) − 1): zero for an unbounded interval, and NaN for an empty one."""
    return 1 / np.expm1(np.where(widths > 0, widths, np.nan))


def _evaluate_logistic(intervals: Intervals, has_weights: bool) -> IntervalDerivatives:
    """Use p = F(upper) (1 − F(lower)) / (1 + narrowness)."""
    lower, upper, narrowness = intervals
    loss: Floats | float = 0.0
    ratio, scores, weights = 1 + narrowness, [], []
    for bound in (lower, -upper):
        odds = np.exp(-np.abs(bound))
        total = 1 + odds
        ratio, loss = ratio * total, loss + np.maximum(bound, 0.0)
        scores.append(np.maximum(odds, bound > 0) / total + narrowness)
        weights.append(odds / (total * total) if has_weights else NO_WEIGHT)
    return IntervalDerivatives(loss + np.log(ratio), *scores, *weights)


def _evaluate_normal(intervals: Intervals, has_weights: bool) -> IntervalDerivatives:
    lower, upper = (np.clip(bound, -_MAX_NORMAL_BOUND, _MAX_NORMAL_BOUND) for bound in intervals[:2])
    # By symmetry, the interval is reflected into the lower tail.
    near, far = np.minimum(upper, -lower), np.minimum(lower, -upper)
    log_near = special.log_ndtr(near)
    fraction = -np.expm1(special.log_ndtr(far) - log_near)  # p / F(near)
    loss = 0 * intervals.narrowness - log_near - np.log(fraction)
    lower_score, upper_score = (np.exp(loss - z * z / 2) / np.sqrt(2 * np.pi) for z in (lower, upper))
    if (is_in_tail := near < _NORMAL_TAIL_BOUND).any():
        near = near[is_in_tail]
        near_score = np.sqrt(2 / np.pi) / special.erfcx(-near / np.sqrt(2)) / fraction[is_in_tail]
        for score, z in ((lower_score, lower[is_in_tail]), (upper_score, upper[is_in_tail])):
            score[is_in_tail] = near_score * np.exp((near - z) * (near + z) / 2)
    if not has_weights:
        return IntervalDerivatives(loss, lower_score, upper_score)
    mean = lower_score - upper_score
    return IntervalDerivatives(
        loss, lower_score, upper_score, lower_score * (mean - lower), upper_score * (upper - mean)
    )


def _evaluate_gumbel(intervals: Intervals, has_weights: bool) -> IntervalDerivatives:
    """Use p = exp(−H) (1 − exp(−D)), for the cumulative hazards H below the interval and D within it.

    A Newton step lowers log H by only 1, so beyond `_MAX_LOG_HAZARD` H continues as a quadratic.
    """
    lower, upper, narrowness = intervals
    hazard = np.exp(np.minimum(lower, _MAX_LOG_HAZARD))
    excess = np.clip(lower - _MAX_LOG_HAZARD, 0.0, 1e50)  # the score's cube must stay finite
    log_increment = np.minimum(upper - np.log1p(narrowness), _MAX_LOG_HAZARD)
    increment = np.exp(log_increment)
    relative = special.exprel(-increment)  # (1 − exp(−D)) / D
    log_fraction = np.where(increment < 1, log_increment + np.log(relative), np.log1p(-np.exp(-increment)))
    loss = hazard * (1 + excess * (1 + excess / 2)) - log_fraction
    elasticity = np.exp(-increment) / relative
    lower_score, upper_score = hazard * (1 + excess) + elasticity * narrowness, elasticity * (1 + narrowness)
    if not has_weights:
        return IntervalDerivatives(loss, lower_score, upper_score)
    # A series for 1 − elasticity, whose rounding error would make the Hessian indefinite in the lower tail.
    complement = np.where(increment < 1e-4, increment * (1 / 2 - increment / 12), 1 - elasticity)
    weights = (hazard + elasticity * narrowness) * complement, upper_score * (increment - complement)
    return IntervalDerivatives(loss, lower_score, upper_score, *weights)


LATENT_DISTRIBUTIONS = {
    "logit": LatentDistribution(_evaluate_logistic, lambda z: -np.tanh(z / 2), _evaluate_logistic_classes),
    "probit": LatentDistribution.from_intervals(
        _evaluate_normal, lambda z: -np.clip(z, -_MAX_NORMAL_BOUND, _MAX_NORMAL_BOUND)
    ),
    "cloglog": LatentDistribution.from_intervals(
        _evaluate_gumbel, lambda z: -np.expm1(np.minimum(z, _MAX_LOG_HAZARD))
    )._replace(max_initial_bound=5.0),
}
