"""Operations on columns."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from glmkit.tables import Labels, as_labels


@pytest.mark.parametrize("values", [[5, -2, 5], [0.5, np.nan, -2], [1e12, 3, 3], [np.nan], []])
def test_numbers_convert_to_sorted_levels(values):
    codes, levels = as_labels(np.array(values, dtype=float))
    assert repr(levels) == repr(tuple(sorted({v if v % 1 else int(v) for v in values if v == v})))
    assert_array_equal(np.array([*levels, np.nan])[codes], values)


def test_only_unused_levels_are_dropped():
    codes = np.zeros(50_000, np.int8)
    codes[[1, 2]] = 2, -1
    labels = as_labels(Labels(codes, ("a", "b", "c")))
    assert (labels.levels, labels.codes[:3].tolist()) == (("a", "c"), [0, 1, -1])
