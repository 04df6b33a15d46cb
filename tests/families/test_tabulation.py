"""The lookup table gives the function's own values."""

import numpy as np
import pytest
from scipy import special

from glmkit.families.tabulation import evaluate_at_counts


@pytest.mark.parametrize("counts", [[], [0, 1, 1, 0], [2, 3, 2, 2, 3, 3], [1, 0.5, 1, 1], [1, 1e300]])
def test_table_matches_direct_evaluation(counts):
    counts = np.array(counts, float)
    np.testing.assert_array_equal(evaluate_at_counts(special.gammaln, counts), special.gammaln(counts))
