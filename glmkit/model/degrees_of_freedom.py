"""Degrees of freedom that differ between contrasts, because their variance has two estimated components."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from glmkit._typing import Floats


@dataclass(frozen=True, eq=False)
class ContrastDegreesOfFreedom(ABC):
    """A function of the fraction of a contrast's variance that the first of two components contributes."""

    components: Floats  # covariance matrices of the working parameters; the first two are the total's parts

    @abstractmethod
    def compute_from_variances(self, variances: Floats) -> Floats:
        """Compute the degrees of freedom from each component's variances, as (components, contrasts)."""

    @staticmethod
    def compute_fractions(variances: Floats) -> Floats:
        """Compute the first component's fraction of each total variance."""
        with np.errstate(all="ignore"):
            return np.clip(np.nan_to_num(variances[0] / variances[:2].sum(axis=0), nan=1.0), 0.0, 1.0)

    def compute_for_contrasts(self, contrasts: Floats) -> Floats:
        return self.compute_from_variances(np.vecdot(contrasts @ self.components, contrasts))

    def compute_for_test(self, contrasts: Floats, assumed: Floats) -> float:
        """Compute F's denominator degrees of freedom for ``contrasts``, given the ``assumed`` among them.

        The statistic is a mean of independent squared t's, and F has the same mean (Fai and Cornelius 1996).
        """
        covariance = self.components[:2].sum(axis=0)
        if len(contrasts) <= len(assumed) or not np.isfinite(covariance).all():
            return np.nan
        contrasts = _whiten_contrasts(contrasts, covariance)
        if len(assumed) and len(contrasts):
            contrasts = (
                linalg.null_space(_whiten_contrasts(assumed, covariance) @ covariance @ contrasts.T).T
                @ contrasts
            )
        rotation = np.linalg.eigh(contrasts @ self.components[0] @ contrasts.T).eigenvectors
        df = self.compute_for_contrasts(rotation.T @ contrasts)
        if not len(df):
            return np.nan
        with np.errstate(divide="ignore"):
            return float(2 + 1 / np.mean(1 / (df - 2)) if df.min() > 2 else df.min())


def _whiten_contrasts(contrasts: Floats, covariance: Floats) -> Floats:
    """Return uncorrelated contrasts of unit variance with the same span, less any that have no variance."""
    variances = np.vecdot(contrasts @ covariance, contrasts)
    scaled = contrasts[variances > 0] / np.sqrt(variances[variances > 0])[:, None]
    values, vectors = np.linalg.eigh(scaled @ covariance @ scaled.T)
    is_positive = values > 1e-13
    return np.asarray((vectors[:, is_positive] / np.sqrt(values[is_positive])).T @ scaled)
