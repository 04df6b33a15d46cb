from typing import NamedTuple

import numpy as np
from pytest import approx
from scipy import stats

from glmkit.profile.combination import combine_bounds


class NormalProfileWithoutUpperBound(NamedTuple):
    center: float
    df = np.array([np.inf])

    def compute_bounds(self, critical):
        return np.array([[self.center - critical[0], np.inf]])

    def compute_roots(self, indices, targets):
        return self.center - targets


def test_a_bound_is_pooled_when_the_opposite_one_is_infinite():
    [[lower, upper]] = combine_bounds([NormalProfileWithoutUpperBound(center) for center in (0.0, 3.0)], 0.05)
    assert stats.norm.cdf(lower - np.array([0, 3])).mean() == approx(0.025, abs=1e-5)
    assert upper == np.inf
