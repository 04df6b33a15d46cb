"""Rubin's rules, with the small-sample degrees of freedom of Barnard and Rubin (1999)."""

from dataclasses import dataclass

import numpy as np

from glmkit._typing import Floats
from glmkit.model.degrees_of_freedom import ContrastDegreesOfFreedom
from glmkit.model.random_intercept import StrataDegreesOfFreedom


@dataclass(frozen=True, eq=False)
class Pooling(ContrastDegreesOfFreedom):
    """Its components are (1 + 1/m) times the covariance between m imputations, and the mean within them.

    With a random intercept, the means of the two components of `StrataDegreesOfFreedom` follow.
    """

    imputation_count: int
    complete_df: float  # of the same analysis without missing values; with `strata_df`, its upper bound
    strata_df: tuple[float, float] | None = None  # between and within the groups of a random intercept

    @property
    def strata(self) -> StrataDegreesOfFreedom | None:
        """The complete-data degrees of freedom, where they differ between contrasts."""
        return StrataDegreesOfFreedom(self.components[2:], *self.strata_df) if self.strata_df else None

    def compute_from_variances(self, variances: Floats) -> Floats:
        strata_df = self.strata.compute_from_variances(variances[2:]) if self.strata else np.inf
        return self._reduce_df(variances, strata_df)

    def compute_complete_test_df(self, contrasts: Floats, assumed: Floats) -> float:
        """Compute a joint test's denominator degrees of freedom without missing values."""
        strata_df = self.strata.compute_for_test(contrasts, assumed) if self.strata else np.inf
        return float(np.fmin(strata_df, self.complete_df))

    def compute_missing_information(self, contrasts: Floats) -> Floats:
        """Compute the fraction of missing information of each working contrast."""
        variances = np.vecdot(contrasts @ self.components, contrasts)
        between, within = variances[:2]
        with np.errstate(all="ignore"):
            return np.asarray(
                (between + within * 2 / (self.compute_from_variances(variances) + 3)) / (between + within)
            )

    def pool_estimates(self, values: Floats, errors: Floats, df: Floats) -> tuple[Floats, Floats, Floats]:
        """Pool over the first axis. Return the estimates, standard errors and degrees of freedom."""
        with np.errstate(all="ignore"):
            between = (1 + 1 / len(values)) * values.var(axis=0, ddof=1)
            variances = np.array([between, (errors**2).mean(axis=0)])
            pooled_df = self._reduce_df(variances, 1 / np.mean(1 / df, axis=0))
            return values.mean(axis=0), np.sqrt(variances.sum(axis=0)), pooled_df

    def _reduce_df(self, variances: Floats, contrast_df: Floats | float) -> Floats:
        """Reduce each quantity's complete-data degrees of freedom for its missing information."""
        complete_df = np.fmin(contrast_df, self.complete_df)
        return compute_pooled_df(self.compute_fractions(variances), self.imputation_count - 1, complete_df)


def compute_pooled_df(fractions: Floats, between_df: Floats | float, complete_df: Floats | float) -> Floats:
    """Compute Barnard and Rubin's degrees of freedom from the variances' fractions between imputations."""
    with np.errstate(all="ignore"):
        observed_df = complete_df * (1 - 2 / (complete_df + 3)) * (1 - fractions)
        return np.asarray(
            1 / (fractions**2 / between_df + np.where(complete_df < np.inf, 1 / observed_df, 0))
        )
