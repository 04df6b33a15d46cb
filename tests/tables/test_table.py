"""Tables of every library are read by column name."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

from glmkit.errors import GlmkitError
from glmkit.tables import open_table


def test_assign_and_take_return_new_tables():
    table = open_table(pd.DataFrame({"x": [1, 2, 3], "g": list("aba")}, index=[7, 8, 9])).read(["x", "g"])
    changed = pickle.loads(pickle.dumps(table.assign({"g": "b"}, x=table["x"] + 1).take(np.array([2, 0]))))
    assert changed.to_pandas().to_dict("index") == {9: {"x": 4, "g": "b"}, 7: {"x": 2, "g": "b"}}
    assert changed["g"].levels == ("a", "b") and table["x"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"x": [1, 2], "z": [1]}, "differ in length"),
        ({"x": pd.Series([1]), "z": pd.Series([1], index=[5])}, "indexes"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), "several columns"),
        (pl.LazyFrame({"x": [1]}), "collect"),
        ([1, 2], "not list"),
    ],
)
def test_invalid_tables_are_rejected(data, message):
    with pytest.raises(GlmkitError, match=message):
        open_table(data).read(["x"])
