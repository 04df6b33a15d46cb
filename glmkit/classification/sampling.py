"""How scored rows were sampled, and the variances of statistics under that design."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from glmkit._typing import Floats, Ints

_MIN_RELATIVE_INFORMATION = 1e-10  # with less left after deleting a cluster, the jackknife is undefined


class Sample(NamedTuple):
    """Row i stands for ``repeat_counts[i]`` observations, whose total weight is ``weights[i]``."""

    weights: Floats
    repeat_counts: Floats
    groupings: Ints  # (0, 1 or 3, rows): codes of the clusters, and of two dimensions' intersections
    has_sampling_weights: bool

    @classmethod
    def from_rows(
        cls, weights: Floats, repeat_counts: Floats, clusters: Ints, has_sampling_weights: bool
    ) -> Sample:
        """Treat whole-number prior weights as repeats, unless they are known not to be."""
        groupings = [pd.factorize(codes)[0] for codes in clusters]
        if len(groupings) == 2:
            groupings.append(pd.factorize(groupings[0] * len(weights) + groupings[1])[0])
        prior_weights = weights / repeat_counts
        are_repeats = not has_sampling_weights and np.allclose(
            prior_weights, np.rint(prior_weights), 1e-12, 0
        )
        codes = np.array(groupings, np.intp).reshape(-1, len(weights))
        return cls(weights, weights if are_repeats else repeat_counts, codes, not are_repeats)

    def take(self, rows: Ints | slice, fractions: Floats | float = 1.0) -> Sample:
        """Select ``fractions`` of the observations in ``rows``."""
        weights, repeat_counts = self.weights[rows] * fractions, self.repeat_counts[rows] * fractions
        return Sample(weights, repeat_counts, self.groupings[:, rows], self.has_sampling_weights)

    @property
    def cluster_counts(self) -> list[int]:
        return [int(np.count_nonzero(np.bincount(codes))) for codes in self.groupings[:2]]

    @property
    def is_simple(self) -> bool:
        """Whether the observations are independent and equally weighted."""
        return not self.has_sampling_weights and not len(self.groupings)

    def compute_mean(self, values: Floats) -> float:
        return float(values @ self.weights / self.weights.sum())

    def compute_critical_value(self, alpha: float) -> float:
        """The two-sided critical value: of t on G - 1 degrees of freedom with G clusters, or of z."""
        if counts := self.cluster_counts:
            return -float(special.stdtrit(min(counts) - 1, alpha / 2))
        return -float(special.ndtri(alpha / 2))

    def compute_stratified_variance(self, influence: Floats, strata: Ints) -> float:
        """The variance of a statistic of the strata's means, from its derivative in each row's weight.

        For the AUC of independent observations this is the estimator of DeLong et al. (1988).
        """
        weights, stratum_weights = self.weights, np.bincount(strata, self.weights)
        occupied = np.flatnonzero(stratum_weights)
        if not len(self.groupings):
            sizes = np.bincount(strata, self.repeat_counts)[occupied]
            centered = influence - np.bincount(strata, weights * influence)[strata] / stratum_weights[strata]
            squares = np.bincount(strata, (weights * centered) ** 2 / self.repeat_counts)[occupied]
            return float(squares @ (sizes / (sizes - 1))) if sizes.min() > 1 else np.nan

        def compute_deviations(codes: Ints) -> Floats:
            deviations = np.zeros(codes.max() + 1)
            for stratum in occupied:
                selected_weights = weights * (strata == stratum)
                remainder = 1 - np.bincount(codes, selected_weights) / stratum_weights[stratum]
                remainder[remainder < _MIN_RELATIVE_INFORMATION] = np.nan
                deviations += np.bincount(codes, selected_weights * influence) / remainder
            return deviations

        return self._compute_jackknife_variance(compute_deviations)

    def compute_sandwich_variance(self, columns: Floats, residuals: Floats, variances: Floats) -> float:
        """The robust variance of the last coefficient of a regression on ``columns``, as (k, rows).

        It is HC0 for independent observations, and the one-step jackknife (CR3) for clusters.
        """
        scores, weighted = columns * (self.weights * residuals), columns * (self.weights * variances)
        information = weighted @ columns.T
        if not len(self.groupings):
            return float(((np.linalg.pinv(information)[-1] @ scores) ** 2 / self.repeat_counts).sum())

        def compute_deviations(codes: Ints) -> Floats:
            cluster_scores = np.array([np.bincount(codes, score) for score in scores])
            remainder = (
                information - np.array([[np.bincount(codes, a * b) for a in weighted] for b in columns]).T
            )
            if np.linalg.det(remainder).min() <= _MIN_RELATIVE_INFORMATION * information.diagonal().prod():
                return np.array([np.nan])
            return np.linalg.solve(remainder, cluster_scores.T[:, :, None])[:, -1, 0]

        return self._compute_jackknife_variance(compute_deviations)

    def _compute_jackknife_variance(self, compute_deviations: Callable[[Ints], Floats]) -> float:
        """Combine the changes of a statistic when each cluster is deleted."""
        variances = [
            (1 - 1 / np.count_nonzero(np.bincount(codes))) * np.sum(compute_deviations(codes) ** 2)
            for codes in self.groupings
        ]
        if len(variances) == 3:  # inclusion-exclusion, bounded below by each one-way variance
            variances[2] = variances[0] + variances[1] - variances[2]
        return float(np.max(variances))


class Outcomes(NamedTuple):
    """One outcome and its predicted mean: the indicator of a class, or a count."""

    observed: Floats
    predicted: Floats
    sample: Sample
    is_binary: bool
