"""Combination of the profile likelihoods of several imputations (CLIP: Heinze, Ploner and Beyea 2013).

Each imputation's signed likelihood root gives an approximate posterior distribution function. The pooled
distribution function is their mean. A single profile is returned unchanged.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from scipy import special
lazy from scipy.optimize import elementwise

from glmkit._typing import Floats, Ints
from glmkit.profile.intervals import compute_profile_bounds, compute_profile_statistics
from glmkit.solver.estimate import Estimate
from glmkit.tolerances import POOLED_PROFILE_TOLERANCE


class Profiles(Protocol):
    """The profile likelihoods of some quantities in one fit."""

    @property
    def df(self) -> Floats:
        """The degrees of freedom of each quantity's signed root."""

    def compute_bounds(self, critical: Floats) -> Floats:
        """Find where each quantity's signed root reaches ±``critical``, as (quantities, 2)."""

    def compute_roots(self, indices: Ints, targets: Floats) -> Floats:
        """Compute the signed likelihood roots, which are positive for a target below the estimate."""


class ContrastProfiles(NamedTuple):
    """The `Profiles` of finite working contrasts."""

    estimate: Estimate
    contrasts: Floats
    dispersion: float
    df: Floats

    def compute_bounds(self, critical: Floats) -> Floats:
        return compute_profile_bounds(self.estimate, self.contrasts, critical, self.dispersion)

    def compute_roots(self, indices: Ints, targets: Floats) -> Floats:
        contrasts = self.contrasts[indices]
        statistics = compute_profile_statistics(self.estimate, contrasts, targets, self.dispersion)
        return np.copysign(np.sqrt(statistics), contrasts @ self.estimate.coef - targets)


def combine_roots(profiles: Sequence[Profiles], indices: Ints, targets: Floats, df: Floats | float) -> Floats:
    """Return the quantile of t on ``df`` degrees of freedom that has the pooled tail probability."""
    roots = np.array([profile.compute_roots(indices, targets) for profile in profiles])
    if len(profiles) == 1:
        return np.asarray(roots[0])
    imputation_df = np.array([profile.df[indices] for profile in profiles])
    lower, upper = (special.stdtr(imputation_df, side * roots).mean(axis=0) for side in (1, -1))
    tail = np.maximum(np.minimum(lower, upper), 1e-300)
    return np.asarray(np.copysign(special.stdtrit(df, tail), lower - upper))


def combine_bounds(profiles: Sequence[Profiles], alpha: float) -> Floats:
    """Find the pooled distribution's α/2 and 1 − α/2 quantiles, which lie between the imputations' own."""
    imputation_bounds = np.array(
        [each.compute_bounds(-special.stdtrit(each.df, alpha / 2)) for each in profiles]
    )
    low, high, bounds = (
        imputation_bounds.min(axis=0),
        imputation_bounds.max(axis=0),
        imputation_bounds.mean(axis=0),
    )
    with np.errstate(invalid="ignore"):
        width = np.diff(bounds, axis=1)
        width = np.where(np.isfinite(width), width, high - low)  # the opposite bound may not be finite
        indices, sides = np.nonzero(np.isfinite(bounds) & (high - low > POOLED_PROFILE_TOLERANCE * width))
    if not len(indices):
        return np.asarray(bounds)

    def compute_excess(targets: Floats, indices: Ints, quantiles: Floats) -> Floats:
        return combine_roots(profiles, indices.astype(np.intp), targets, np.inf) - quantiles

    margin = 1e-3 * width[indices, sides]  # keeps the bracket valid despite the bounds' own error
    result = elementwise.find_root(
        compute_excess,
        (low[indices, sides] - margin, high[indices, sides] + margin),
        args=(indices, special.ndtri(alpha / 2) * (2 * sides - 1)),
        tolerances={"fatol": POOLED_PROFILE_TOLERANCE},
        maxiter=30,
    )
    bounds[indices, sides] = np.where(result.success, result.x, np.nan)
    return np.asarray(bounds)
