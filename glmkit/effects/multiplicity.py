"""Familywise adjustment of tests and intervals for all pairs of a factor's levels."""

import numpy as np
from scipy import special
lazy from scipy.optimize import brentq

from glmkit._typing import Floats

ADJUSTMENTS = (None, "tukey", "holm", "bonferroni")


def compute_comparison_alpha(df: float, alpha: float, level_count: int, adjust: str | None) -> float:
    """Return the per-comparison level that gives familywise level ``alpha``."""
    if adjust != "tukey":
        return alpha / (level_count * (level_count - 1) // 2) if adjust else alpha
    return float(2 * special.stdtr(df, -_compute_range_quantile(alpha, level_count, df) / np.sqrt(2)))


def adjust_p_values(df: float, p_values: Floats, level_count: int, adjust: str | None) -> Floats:
    """Adjust p-values in consecutive families, each with one p-value per pair of levels."""
    if adjust is None:
        return p_values
    if adjust == "tukey":
        statistics = special.ndtri(p_values / 2) if df == np.inf else special.stdtrit(df, p_values / 2)
        return compute_range_survival(np.sqrt(2) * np.abs(statistics), level_count, df)
    families = p_values.reshape(-1, size := level_count * (level_count - 1) // 2)
    if adjust == "bonferroni":
        return np.minimum(p_values * size, 1.0)
    order = families.argsort(axis=1)  # NaN sorts last, so it affects no other p-value
    step_down = np.maximum.accumulate(np.take_along_axis(families, order, 1) * np.arange(size, 0, -1), axis=1)
    return np.minimum(np.take_along_axis(step_down, order.argsort(axis=1), 1), 1.0).ravel()


def compute_range_survival(q: Floats, level_count: int, df: float) -> Floats:
    """Return the survival function of the studentized range at each ``q``.

    SciPy computes 1 - CDF, which loses small p-values to cancellation. The integrands are smooth and
    vanish at both ends, so the trapezoidal rule converges exponentially.
    """
    scales, quadrature_weights = np.ones(1), np.ones(1)
    if df < np.inf:  # over the logarithm of the estimated standard deviation
        logs = np.linspace(-min(40 / df + 12 / df**0.5, 40), min(7 / df**0.5, 3), 100 if df > 8 else 400)
        scales, quadrature_weights = np.exp(logs), np.exp(df * (logs - np.expm1(2 * logs) / 2))
    offsets, tails = np.arange(-9, 9, 0.15), np.empty(len(q))
    for i, width in enumerate(np.minimum(q, 1e100)[:, None, None] * scales[:, None]):
        maximum = offsets + np.minimum(width / 2, 40)  # nodes for the maximum, centred on the mode
        maximum_cdf = special.ndtr(maximum)
        with np.errstate(divide="ignore"):
            exceedance = -np.expm1((level_count - 1) * np.log1p(-special.ndtr(maximum - width) / maximum_cdf))
        tails[i] = quadrature_weights @ (
            np.exp(-(maximum**2) / 2) * maximum_cdf ** (level_count - 1) * exceedance
        ).sum(axis=1)
    return np.minimum(tails * level_count * 0.15 / np.sqrt(2 * np.pi) / quadrature_weights.sum(), 1.0)


def _compute_range_quantile(alpha: float, level_count: int, df: float) -> float:
    if not df > 0:
        return np.nan
    bonferroni = -np.sqrt(2) * special.stdtrit(min(df, 1e9), alpha / (level_count * (level_count - 1)))
    return brentq(
        lambda q: compute_range_survival(np.array([q]), level_count, df)[0] - alpha, 0.0, 1.01 * bonferroni
    )
