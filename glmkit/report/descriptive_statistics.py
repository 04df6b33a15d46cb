"""Descriptive statistics of one variable in one group, and standardized differences between groups."""

from collections.abc import Callable, Sequence
from itertools import combinations
from math import inf, nan, sqrt
from typing import NamedTuple

import numpy as np

from glmkit._typing import Floats, Ints
from glmkit.tables import Labels

_QUARTILE_PROBABILITIES = (0.5, 0.25, 0.75)


class ContinuousSummary(NamedTuple):
    """The counts are unweighted. A statistic that the group has too few values for is NaN."""

    n: int
    missing: int
    mean: float = nan
    sd: float = nan
    median: float = nan
    q1: float = nan
    q3: float = nan


class CategoricalSummary(NamedTuple):
    """The counts are unweighted. The proportions are weighted, and exclude missing values."""

    level_counts: Ints
    missing: int
    proportions: Floats


def summarize_continuous(values: Floats, weights: Floats | None) -> ContinuousSummary:
    """Summarize `values`, in which NaN is missing. The result does not depend on the scale of `weights`."""
    is_observed = ~np.isnan(values)
    observed_count = int(is_observed.sum())
    missing_count = len(values) - observed_count
    if observed_count == 0:
        return ContinuousSummary(0, missing_count)
    values, weights = values[is_observed], None if weights is None else weights[is_observed]
    # Shifting by one of the values makes the variance of a constant exactly zero.
    mean = values[0] + np.average(values - values[0], weights=weights)
    bias_correction = observed_count / (observed_count - 1) if observed_count > 1 else nan
    variance = bias_correction * np.average((values - mean) ** 2, weights=weights)
    if weights is None:
        quartiles = np.quantile(values, _QUARTILE_PROBABILITIES)
    else:
        quartiles = np.quantile(values, _QUARTILE_PROBABILITIES, weights=weights, method="inverted_cdf")
    return ContinuousSummary(observed_count, missing_count, float(mean), sqrt(variance), *quartiles.tolist())


def summarize_categorical(column: Labels, weights: Floats | None) -> CategoricalSummary:
    bins, bin_count = column.codes.astype(np.intp) + 1, len(column.levels) + 1  # bin 0 is missing
    bin_sizes = np.bincount(bins, minlength=bin_count)
    totals = np.bincount(bins, weights, bin_count)[1:]
    return CategoricalSummary(bin_sizes[1:], int(bin_sizes[0]), totals / (totals.sum() or nan))


def compute_continuous_smd(first: ContinuousSummary, second: ContinuousSummary) -> float:
    """Return the absolute difference in means, divided by the root of the mean variance."""
    return _standardize(abs(first.mean - second.mean), sqrt((first.sd**2 + second.sd**2) / 2))


def compute_categorical_smd(first: CategoricalSummary, second: CategoricalSummary) -> float:
    """Return the Mahalanobis distance between the groups' proportions (Yang and Dalton 2012).

    With difference d = p − q and mean m = (p + q)/2, the groups' mean covariance is that of m minus dd'/4.
    The Sherman-Morrison formula then gives the squared distance as Σ(d²/m) / Σ(pq/m).
    """
    p, q = first.proportions, second.proportions
    if not (first.level_counts.any() and second.level_counts.any()):
        return nan
    total = np.where(p + q > 0, p + q, 1.0)
    return _standardize(sqrt(((p - q) ** 2 / total).sum()), sqrt((p * q / total).sum()))


def average_pairwise[Summary](
    compute_smd: Callable[[Summary, Summary], float], groups: Sequence[Summary]
) -> float:
    """Return the mean of `compute_smd` over all pairs of `groups`, or NaN if there is no pair."""
    differences = [compute_smd(*pair) for pair in combinations(groups, 2)]
    return sum(differences) / len(differences) if differences else nan


def _standardize(difference: float, scale: float) -> float:
    if scale == 0:
        return inf if difference else 0.0
    return difference / scale
