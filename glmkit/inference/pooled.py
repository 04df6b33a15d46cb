"""Tests of several constraints in a fit that is pooled over imputations.

Wald tests are D1 (Li, Raghunathan and Rubin 1991), with Reiter's (2007) degrees of freedom. Penalized
likelihood-ratio statistics are combined by D2 (Li, Meng, Raghunathan and Rubin 1991).
"""

from collections.abc import Sequence

import numpy as np

from glmkit._typing import Floats, Ints
from glmkit.linalg import solve_symmetric
from glmkit.model.pooling import Pooling, compute_pooled_df
from glmkit.profile.restriction import Restriction


def combine_wald_statistics(
    pooling: Pooling, restrictions: Sequence[Restriction], statistics: Floats, larger: Ints, smaller: Ints
) -> tuple[Floats, Floats]:
    """Return k × D1 and its denominator df. ``statistics`` use the covariance within imputations."""
    traces = np.array([_compute_variance_increase(pooling, each) for each in restrictions])
    counts = np.array([each.df for each in restrictions], float)
    k, chi_square, trace = (values[smaller] - values[larger] for values in (counts, statistics, traces))
    increase, t = np.maximum(trace / k, 0.0), k * (pooling.imputation_count - 1)
    complete_df = np.array(
        [
            pooling.compute_complete_test_df(restrictions[i].contrasts, restrictions[j].contrasts)
            for i, j in zip(smaller, larger)
        ]
    )
    # Reiter's expansion needs more than four degrees of freedom both between and within imputations.
    a, v = increase * t / (t - 2), complete_df * (1 - 2 / (complete_df + 3))
    c1, c2 = v - 2 * (1 + a), v - 4 * (1 + a)
    ratio = 1 + 2 * (1 + a) / c2  # c1 / c2
    correction = (
        ratio / (1 + a) ** 2 + (8 * ratio + 4) / ((1 + a) * c2) + 4 / (c1 * c2) + (16 * ratio + 8) / c2**2
    )
    small_df = compute_pooled_df(increase / (1 + increase), t * (1 + 1 / k) / 2, complete_df)
    df = np.where((k > 1) & (t > 4) & (c2 > 0), 4 + 1 / (1 / c2 + a**2 * correction / (t - 4)), small_df)
    return chi_square / (1 + increase), df


def combine_likelihood_ratios(statistics: Floats, k: Ints) -> tuple[Floats, Floats]:
    """Return k × D2 and its denominator df, from (imputations, tests) χ² statistics on ``k`` df."""
    m, statistics = len(statistics), np.maximum(statistics, 0.0)
    increase = (1 + 1 / m) * np.sqrt(statistics).var(axis=0, ddof=1)
    chi_square = (statistics.mean(axis=0) - k * (m + 1) / (m - 1) * increase) / (1 + increase)
    return chi_square, k ** (-3 / m) * (m - 1) * (1 + 1 / increase) ** 2


def _compute_variance_increase(pooling: Pooling, restriction: Restriction) -> float:
    """Compute the sum of the relative increases in variance of uncorrelated contrasts that span these."""
    if not restriction.df:
        return 0.0
    contrasts = restriction.condition_contrasts(pooling.components[1].diagonal()).contrasts
    between, within = contrasts @ pooling.components[:2] @ contrasts.T
    return float(np.trace(solve_symmetric(within[None], between[None])[0]))
