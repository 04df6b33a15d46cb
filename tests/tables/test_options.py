"""Per-row options are aligned with the table."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from glmkit.errors import GlmkitError
from glmkit.tables import read_row_option


def test_per_row_options_are_aligned():
    data = pd.DataFrame({"w": [1, 2, 3]}, index=[7, 8, 9])
    for value in ("w", data.w[::-1], data[["w"]][::-1], [1, 2, 3]):
        assert_array_equal(read_row_option(value, "weights", data, data.index, 3), [1, 2, 3])
    for value, message in [("W", "mean 'w'"), (data.w[:2], "index 9"), ([1], "1 values"), (2, "per row")]:
        with pytest.raises(GlmkitError, match=message):
            read_row_option(value, "weights", data, data.index, 3)


@pytest.mark.parametrize("values", [2**60 + np.arange(3), pd.date_range("2020", periods=3), [1, "a", 2.5]])
def test_clusters_accept_any_label_type(values):
    assert len(read_row_option(values, "cluster", None, None, 3).levels) == 3


def test_index_with_extra_levels_is_rejected():
    three_level_index = pd.MultiIndex.from_arrays([[1, 2]] * 3)
    with pytest.raises(GlmkitError, match="has 3 levels"):
        read_row_option(
            pd.Series([1, 2], three_level_index), "weights", None, three_level_index.droplevel(0), 2
        )


@pytest.mark.parametrize("build_array", [pl.Series, pa.array, lambda v: pa.chunked_array([v]), pd.array])
def test_large_cluster_ids_stay_distinct_with_missing_values(build_array):
    codes, levels = read_row_option(build_array([2**60 + 1, None, 2**60]), "cluster", None, None, 3)
    assert (codes.tolist(), levels) == ([1, -1, 0], (2**60, 2**60 + 1))
