"""Observed against predicted means: in bins, and by local linear regression."""

import numpy as np

from glmkit._typing import Floats
from glmkit.classification.sampling import Outcomes

_SPAN = 0.75  # the fraction of the total weight in each local regression


def compute_quantiles(outcomes: Outcomes, probabilities: Floats) -> Floats:
    """Compute weighted quantiles of the predictions."""
    return np.quantile(
        outcomes.predicted, probabilities, weights=outcomes.sample.weights, method="inverted_cdf"
    )


def compute_binned_curve(outcomes: Outcomes, bin_count: int) -> dict[str, Floats]:
    """Average predictions and outcomes in bins of about equal weight. Empty bins are omitted."""
    observed, predicted, sample, _ = outcomes
    edges = compute_quantiles(outcomes, np.arange(1, bin_count) / bin_count)
    bins = np.unique(np.searchsorted(edges, predicted), return_inverse=True)[1]
    totals = np.bincount(bins, sample.weights)
    return {
        "predicted": np.bincount(bins, sample.weights * predicted) / totals,
        "observed": np.bincount(bins, sample.weights * observed) / totals,
        "count": totals,
    }


def compute_smooth_curve(outcomes: Outcomes, grid: Floats, alpha: float) -> Floats:
    """Compute loess estimates at ``grid`` and their pointwise bounds, as (3, points).

    The bounds are score intervals (Wilson's for risks) at the effective sample size, so that they stay in
    range and have a positive width where no event was observed.
    """
    order = np.argsort(outcomes.predicted)
    x, y, sample = outcomes.predicted[order], outcomes.observed[order], outcomes.sample.take(order)
    means, robust_variances, inverse_sizes = np.empty((3, len(grid)))
    for index, (center, bandwidth) in enumerate(zip(grid, _find_bandwidths(x, sample.weights, grid))):
        rows = slice(np.searchsorted(x, center - bandwidth), np.searchsorted(x, center + bandwidth, "right"))
        distances, local = (x[rows] - center) / bandwidth, sample.take(rows)
        local = local._replace(weights=local.weights * np.maximum(1 - np.abs(distances) ** 3, 0) ** 3)
        columns = np.stack([distances, np.ones(len(distances))])
        weighted = columns * local.weights
        smoother = np.linalg.pinv(weighted @ columns.T) @ weighted
        coef = smoother @ y[rows]
        means[index], inverse_sizes[index] = coef[1], (smoother[1] ** 2 / local.repeat_counts).sum()
        robust_variances[index] = local.compute_sandwich_variance(
            columns, y[rows] - coef @ columns, columns[1]
        )

    # The variance function is μ - quadratic × μ². Clustering and overdispersion reduce the effective size.
    quadratic, upper_limit = (1.0, 1.0) if outcomes.is_binary else (0.0, np.inf)
    means = np.clip(means, 0, upper_limit)
    variances = np.maximum(means - quadratic * means**2, inverse_sizes)  # at least that of one event
    k = sample.compute_critical_value(alpha) ** 2 * np.fmax(inverse_sizes, robust_variances / variances)
    half_width = np.sqrt(k * (means - quadratic * means**2) + k**2 / 4)
    bounds = (means + k / 2 + np.array([[-1], [1]]) * half_width) / (1 + quadratic * k)
    return np.vstack([means, np.clip(bounds, 0, upper_limit)])


def _find_bandwidths(x: Floats, weights: Floats, grid: Floats) -> Floats:
    """Bisect for the half-width around each grid point that has `_SPAN` of the weight of sorted ``x``."""
    cumulative = np.cumulative_sum(weights, include_initial=True) / weights.sum()
    low, high = np.zeros(len(grid)), np.full(len(grid), np.ptp(np.append(grid, x[[0, -1]])) or 1.0)
    for _ in range(40):
        middle = (low + high) / 2
        fractions = (
            cumulative[np.searchsorted(x, grid + middle, "right")]
            - cumulative[np.searchsorted(x, grid - middle)]
        )
        is_sufficient = fractions >= _SPAN - 1e-9
        low, high = np.where(is_sufficient, low, middle), np.where(is_sufficient, middle, high)
    return 1.001 * high  # tied rows at the boundary keep a positive kernel weight
