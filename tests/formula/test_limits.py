"""Oversized models are rejected before they are built."""

import numpy as np
import pandas as pd
import pytest
from formula.helpers import read_frame

from glmkit.errors import GlmkitError
from glmkit.formula import read_formula


def test_identifier_with_too_many_levels_is_rejected():
    with pytest.raises(GlmkitError, match=r"factor\(id\)"):
        read_frame("y ~ factor(id)", {"y": np.ones(100_000), "id": np.arange(100_000)})


IDENTIFIERS = pd.DataFrame({"y": np.arange(1000) % 2, "id": [f"p{index}" for index in range(1000)], "n": 9})


def test_identifier_with_one_row_per_level_is_rejected_unless_penalized():
    with pytest.raises(GlmkitError, match="id has 1,000 levels for 1,000 observations"):
        read_frame("y ~ id", IDENTIFIERS)
    frame = read_formula("y ~ id", IDENTIFIERS, options={}, scope=None, max_columns=None)
    assert len(frame.spec.column_names) == 1000


@pytest.mark.parametrize(
    ("response", "options"),
    [("cbind(y, n)", {}), ("y", {"freq_weights": "n"}), ("I(y / n)", {"weights": "n"})],
)
def test_grouped_rows_count_as_several_observations(response, options):
    assert len(read_frame(f"{response} ~ id", IDENTIFIERS, **options).spec.column_names) == 1000


@pytest.mark.parametrize(("dtype", "variable_count"), [(bool, 12), (float, 12), (bool, 9)])
def test_high_order_crossing_is_rejected(dtype, variable_count):
    names = list("abcdefghijkl"[:variable_count])
    data = pd.DataFrame(np.random.default_rng(0).integers(0, 2, (200, variable_count)), columns=names)
    with pytest.raises(GlmkitError, match=":".join(names)):
        read_frame("y ~ " + "*".join(names), data.astype(dtype).assign(y=1))


def test_penalized_model_has_a_column_limit():
    data = {name: np.arange(200).astype(str) for name in "abcd"} | {"y": np.ones(200)}
    with pytest.raises(GlmkitError, match="a:b:c:d"):
        read_formula("y ~ a:b:c:d", data, options={}, scope=None, max_columns=None)
