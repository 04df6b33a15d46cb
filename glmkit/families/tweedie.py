"""The Tweedie family with a power between 1 and 2: a Poisson number of gamma amounts, summed."""

from collections.abc import Iterator
from copy import copy
from numbers import Real
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from glmkit._typing import Floats, Ints
from glmkit.errors import GlmkitError
from glmkit.families.base import NO_WEIGHT, Family, Hessian, RowDerivatives
from glmkit.families.tabulation import evaluate_at_counts

INITIAL_POWER = 1.5
_BLOCK_ROW_COUNT = 2048  # rows whose series are summed at once
_ASYMPTOTIC_COUNT = 1e6  # of gamma amounts; beyond it the saddlepoint density errs less than their moments


class TweedieScores[Values: (Floats, float)](NamedTuple):
    """The log-likelihood's derivatives in s = log(dispersion) and in the power."""

    dispersion_score: Values
    dispersion_information: Values  # minus the second derivative in s, less `dispersion_score`
    power_score: Values
    cross_derivative: Values


class Tweedie(Family):
    """Amounts that can be exactly zero, with a variance of the dispersion times μ^power.

    Parameters
    ----------
    link : {"log"}
    power : float, optional
        Between 1 and 2. Held fixed if given, and otherwise estimated by maximum likelihood.
    estimates_power : bool, optional
        Whether ``power`` is an estimate, which AIC counts.
    """

    name = "tweedie"
    support = (0.0, np.inf)
    estimates_dispersion = True
    links = convex_links = ("log",)
    # Where the power was estimated. Near a power of 1, the likelihood has other maxima in the dispersion.
    log_dispersion: float | None = None

    def __init__(
        self, link: str | None = None, power: float | None = None, estimates_power: bool | None = None
    ) -> None:
        super().__init__(link)
        if power is not None and not (isinstance(power, Real) and 1 < float(power) < 2):
            raise GlmkitError(
                f"power is {power!r}, but must lie strictly between 1 and 2. Leave it out to estimate it. "
                "The powers 0, 1, 2 and 3 are the families 'gaussian', 'quasipoisson', 'gamma' and "
                "'inverse_gaussian'."
            )
        self.power = INITIAL_POWER if power is None else float(power)
        self.estimates_power = power is None if estimates_power is None else estimates_power

    def with_power(self, power: float, log_dispersion: float | None = None) -> Self:
        """Return a copy, of the same class, at another power."""
        family = copy(self)
        family.power, family.log_dispersion = float(power), log_dispersion
        return family

    def fix_parameters(self) -> Self:
        family = copy(self)
        family.estimates_power = False
        return family

    def __repr__(self) -> str:
        return f"{type(self).__name__}(link={self.link_name!r}, power={self.power!r})"

    @property
    def extra_parameter_count(self) -> int:
        return 1 + self.estimates_power

    def cumulant(self, theta: Floats) -> Floats:
        return self.mean(theta) ** (2 - self.power) / (2 - self.power)

    def mean(self, theta: Floats) -> Floats:
        return ((1 - self.power) * theta) ** (1 / (1 - self.power))

    def variance(self, theta: Floats) -> Floats:
        return self.mean(theta) ** self.power

    def third_cumulant(self, theta: Floats) -> Floats:
        return self.power * self.mean(theta) ** (2 * self.power - 1)

    def natural(self, mean: Floats) -> Floats:
        return mean ** (1 - self.power) / (1 - self.power)

    def compute_row_derivatives(self, y: Floats, eta: Floats, hessian: Hessian) -> RowDerivatives:
        low, high = self.power - 1, 2 - self.power
        expected, observed = np.exp(high * eta), y * np.exp(-low * eta * (y > 0))
        weight = NO_WEIGHT if hessian is Hessian.NONE else expected
        if hessian is Hessian.OBSERVED:
            weight = high * expected + low * observed
        return RowDerivatives(expected / high + observed / low, observed - expected, weight)

    def differentiate_weight(self, eta: Floats, variances: Floats) -> Floats:
        return variances * (2 - self.power) * np.exp((2 - self.power) * eta)

    def compute_saturated_loss(self, y: Floats) -> Floats:
        return y ** (2 - self.power) / ((2 - self.power) * (self.power - 1))

    def log_constant(self, y: Floats, weights: Floats | float, dispersion: float) -> Floats:
        constants = np.zeros(len(y))
        modes = self._compute_poisson_mean(y, weights / dispersion)
        for rows, _, terms, log_scales in self._generate_series(modes):
            constants[rows] = log_scales + np.log(terms.sum(axis=0)) - np.log(y[rows])
        return constants

    def compute_scores(self, y: Floats, eta: Floats, precision: Floats) -> TweedieScores[Floats]:
        """Differentiate each row's log-likelihood. ``precision`` is the weight over the dispersion.

        The series' derivatives are moments of the number of gamma amounts given y.
        """
        low, high, shape = self.power - 1, 2 - self.power, self._gamma_shape
        expected = precision * np.exp(high * eta) / high
        observed = precision * y * np.exp(-low * eta * (y > 0)) / low
        cross = expected * (1 / high - eta) - observed * (eta + 1 / low)
        scores = TweedieScores(expected + observed, np.zeros(len(y)), -cross, cross)
        modes = self._compute_poisson_mean(y, precision)
        rows = np.flatnonzero(modes > 0)
        log_y, mode = np.log(y[rows]), modes[rows]
        mean, variance, digamma_mean, covariance = self._compute_count_moments(mode)
        # A log term's derivative in the power is (count × `factor` + its digamma term) / low².
        factor = low * (1 / high - log_y) - np.log(mode * shape) - 1
        series = (
            -mean / low,
            (mean - variance / low) / low,
            (factor * mean + digamma_mean) / low**2,
            (mean - (factor * variance + covariance) / low) / low**2,
        )
        saturated = mode / low * (1 / high - log_y - 1 / low)
        saddlepoint: list[Floats | float] = [-mode / low - 0.5, 0.5, saturated - log_y / 2, -saturated]
        for values, exact, asymptotic in zip(scores, series, saddlepoint):
            values[rows] += np.where(mode < _ASYMPTOTIC_COUNT, exact, asymptotic)
        return scores

    def compute_tails(self, y: Floats, mean: Floats, precision: Floats) -> tuple[Floats, Floats]:
        """Compute P(Y ≤ y) and P(Y > y). ``precision`` is the weight over the dispersion."""
        rate, shape = self._compute_poisson_mean(mean, precision), self._gamma_shape
        scaled, is_lower = y / mean * rate * shape, y <= mean
        # The series gives the tail that does not contain the mean, whose terms peak where the density's do.
        tail = np.exp(-rate) * is_lower
        for compute_gamma_tail, mask in ((special.gammainc, is_lower), (special.gammaincc, ~is_lower)):
            modes = self._compute_poisson_mean(y * mask, precision)
            for rows, counts, stride in self._generate_series_nodes(modes, is_density=False):
                log_poisson = counts * np.log(rate[rows]) - rate[rows] - special.gammaln(counts + 1)
                terms = np.exp(log_poisson) * compute_gamma_tail(counts * shape, scaled[rows])
                tail[rows] += stride * terms.sum(axis=0)
        complement = np.where(y == 0, -np.expm1(-rate), np.maximum(1 - tail, 0.0))
        return np.where(is_lower, tail, complement), np.where(is_lower, complement, tail)

    @property
    def _gamma_shape(self) -> float:
        return (2 - self.power) / (self.power - 1)

    def _compute_poisson_mean(self, mean: Floats, precision: Floats | float) -> Floats:
        return precision * mean ** (2 - self.power) / (2 - self.power)

    def _compute_count_moments(self, modes: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Compute the count's mean and variance given y, its digamma term's mean, and their covariance."""
        shape, sums = self._gamma_shape, np.empty((5, len(modes)))
        for rows, counts, terms, _ in self._generate_series(modes):
            digamma_terms = evaluate_at_counts(lambda k: k * special.digamma(k * shape), counts)
            values = np.array([counts**0, counts, counts**2, digamma_terms, counts * digamma_terms])
            is_shared = counts.shape[1] == 1
            sums[:, rows] = values[..., 0] @ terms if is_shared else np.einsum("mkn,kn->mn", values, terms)
        mean, square, digamma_mean, product = sums[1:] / sums[0]
        return mean, square - mean**2, digamma_mean, product - mean * digamma_mean

    def _generate_series(self, modes: Floats) -> Iterator[tuple[Ints, Floats, Floats, Floats]]:
        """Yield rows, their counts, the density's terms over the largest, and the log of their sum's factor.

        The series is that of Dunn and Smyth (2005).
        """
        shape = self._gamma_shape
        for rows, counts, stride in self._generate_series_nodes(modes, is_density=True):
            terms = counts * ((1 + shape) * np.log(modes[rows]) + shape * np.log(shape))
            terms -= evaluate_at_counts(lambda k: special.gammaln(k + 1) + special.gammaln(k * shape), counts)
            terms -= (peak := terms.max(axis=0))
            yield rows, counts, np.exp(terms, out=terms), peak + np.log(stride)

    def _generate_series_nodes(
        self, modes: Floats, is_density: bool
    ) -> Iterator[tuple[Ints, Floats, Floats]]:
        """Yield rows of positive ``modes``, the (nodes, rows) Poisson counts that matter, and their stride.

        A wide bell-shaped series equals, to rounding, the sum of every h-th term times h, if h is at most
        half of its standard deviation. So the number of nodes does not grow with y. Rows of similar modes
        form a block, so that most blocks share one column of counts.
        """
        positive = np.flatnonzero(modes > 0)
        positive = positive[np.argsort(np.minimum(modes[positive], 255).astype(np.uint8), stable=True)]
        for start in range(0, len(positive), _BLOCK_ROW_COUNT):
            centers = modes[rows := positive[start : start + _BLOCK_ROW_COUNT]]
            deviation = np.sqrt(centers * (self.power - 1))
            stride = np.maximum(np.floor(deviation / 2), 1)
            radius = 8 * (deviation if is_density else centers**0.5) + 10
            first = np.maximum(np.floor(centers - radius), 1)
            node_count = np.ceil((centers + radius - first) / stride).max() + 1
            if first.max() == stride.max() == 1:
                first, stride = first[:1], stride[:1]
            yield rows, first + stride * np.arange(node_count)[:, None], stride
