"""Quantile residuals: the probability integral transform of the response, on the normal scale."""

from collections.abc import Callable

import numpy as np
from scipy import special

from glmkit._typing import Floats
from glmkit.design.dataset import Chunk
from glmkit.errors import GlmkitError
from glmkit.families import Family, Tweedie
from glmkit.families.negative_binomial import NegativeBinomial

# Lower and upper tail probabilities. Both are computed, because 1 - p cancels for extreme responses.
type Tails = tuple[Floats, Floats]


def compute_normal_scores(
    family: Family, chunk: Chunk, mean: Floats, dispersion: float, uniform_draws: Floats
) -> Floats:
    """Treat a row of weight w as the mean of w observations. `uniform_draws` randomize discrete responses."""
    y, size = chunk.y, chunk.get_prior_weights() if chunk.trials is None else chunk.trials
    name = family.name if family.has_likelihood else None
    if name == "gaussian":
        return (y - mean) * np.sqrt(np.divide(size, dispersion))
    if name in _CONTINUOUS_TAILS:
        lower_tail, upper_tail = _CONTINUOUS_TAILS[name](y, mean, np.divide(size, dispersion))
    elif isinstance(family, Tweedie):
        lower_tail, upper_tail = family.compute_tails(y, mean, np.divide(size, dispersion))
        excluded = np.where(y == 0, lower_tail * (1 - uniform_draws), 0.0)  # zero is the only atom
        lower_tail, upper_tail = lower_tail - excluded, upper_tail + excluded
    elif name in _DISCRETE_TAILS:
        count = _round_counts(y * size, family)
        size = _round_counts(size, family) if name == "bernoulli" else size
        before, after = (
            _compute_discrete_tails(_DISCRETE_TAILS[name], family, k, size, mean) for k in (count, count + 1)
        )
        lower_tail, upper_tail = (a + uniform_draws * (b - a) for a, b in zip(before, after))
    else:
        raise GlmkitError(
            f"Quantile residuals need an ordered response with a known distribution, which the {family.name} "
            "family does not give. Use kind='pearson' or 'deviance'."
        )
    return np.copysign(special.ndtri(np.minimum(lower_tail, upper_tail)), lower_tail - upper_tail)


def _round_counts(values: Floats | float, family: Family) -> Floats:
    rounded = np.rint(values)
    if np.any(np.abs(values - rounded) > 1e-3):
        raise GlmkitError(
            f"Quantile residuals of the {family.name} family need whole counts, but the response times its "
            "weights is not an integer. Use kind='pearson' or 'deviance'."
        )
    return np.asarray(rounded)


def _compute_discrete_tails(
    compute_tails: Callable[..., Tails], family: Family, k: Floats, size: Floats | float, mean: Floats
) -> Tails:
    """Return P(count < k) and P(count ≥ k)."""
    lower_tail, upper_tail = compute_tails(family, k, size, mean)
    is_outside_support = (k <= 0) | (k > size * family.support[1])
    return np.where(is_outside_support, k > 0, lower_tail), np.where(is_outside_support, k <= 0, upper_tail)


def _compute_binomial_tails(family: Family, k: Floats, trials: Floats, mean: Floats) -> Tails:
    return special.betainc(trials - k + 1, k, 1 - mean), special.betainc(k, trials - k + 1, mean)


def _compute_poisson_tails(family: Family, k: Floats, size: Floats, mean: Floats) -> Tails:
    return special.gammaincc(k, size * mean), special.gammainc(k, size * mean)


def _compute_negative_binomial_tails(family: Family, k: Floats, size: Floats, mean: Floats) -> Tails:
    assert isinstance(family, NegativeBinomial)
    if np.isinf(theta := family.theta):
        return _compute_poisson_tails(family, k, size, mean)
    shape, total = size * theta, theta + mean
    return special.betainc(shape, k, theta / total), special.betainc(k, shape, mean / total)


def _compute_gamma_tails(y: Floats, mean: Floats, shape: Floats) -> Tails:
    return special.gammainc(shape, shape * y / mean), special.gammaincc(shape, shape * y / mean)


def _compute_inverse_gaussian_tails(y: Floats, mean: Floats, shape: Floats) -> Tails:
    root = np.sqrt(shape / y)
    standardized = root * (y / mean - 1)
    reflected_term = np.exp(2 * shape / mean + special.log_ndtr(-root * (y / mean + 1)))
    return special.ndtr(standardized) + reflected_term, np.maximum(
        special.ndtr(-standardized) - reflected_term, 0.0
    )


_DISCRETE_TAILS = {
    "bernoulli": _compute_binomial_tails,
    "poisson": _compute_poisson_tails,
    "negative_binomial": _compute_negative_binomial_tails,
}
_CONTINUOUS_TAILS = {"gamma": _compute_gamma_tails, "inverse_gaussian": _compute_inverse_gaussian_tails}
