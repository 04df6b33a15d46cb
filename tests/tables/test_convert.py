"""Every supported dtype converts to a numeric or categorical column."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from glmkit.errors import GlmkitError
from glmkit.tables import as_column, open_table


def read_array_and_table(values):
    """Convert `values` as an array, and as a column of a table of the same library."""
    library = {"polars": pl.DataFrame, "pyarrow": pa.table, "pandas": pd.DataFrame}
    table = library.get(type(values).__module__.split(".")[0], dict)({"v": values})
    return as_column(values, "v"), open_table(table).read(["v"])["v"]


def build_series(values, dtypes):
    return [pd.Series(values, dtype=dtype) for dtype in dtypes]


NUMBERS = [3, None, 1]
TEXT = ["b", None, "a"]
BOOLEANS = [True, None, False]


@pytest.mark.parametrize(
    "values",
    [
        NUMBERS,
        [Decimal(3), pd.NA, 1.0],
        np.ma.array([3, 9, 1], mask=[0, 1, 0]),
        *build_series(NUMBERS, [float, "float32", object, "Int8", "UInt64", "Float32", "int16[pyarrow]"]),
        pd.Series([3, np.nan, 1], dtype="Sparse[float]"),
        pd.Series([Decimal(3), None, Decimal(1)], dtype=pd.ArrowDtype(pa.decimal128(5, 2))),
        *(pl.Series(NUMBERS).cast(dtype) for dtype in (pl.Int8, pl.Float32, pl.Decimal(5, 2))),
        pa.array(NUMBERS),
        pa.chunked_array([[3], [None, 1]]),
    ],
)
def test_numeric_dtypes_convert_to_float64(values):
    for column in read_array_and_table(values):
        assert type(column) is np.ndarray and column.dtype == np.float64
        assert_array_equal(column, [3, np.nan, 1])


@pytest.mark.parametrize(
    ("values", "levels"),
    [
        *(
            (v, ("a", "b"))
            for v in build_series(TEXT, [None, object, "string", "category", "string[pyarrow]"])
        ),
        (pd.Series(TEXT, dtype=pd.ArrowDtype(pa.string())), ("a", "b")),
        (["b", np.nan, "a"], ("a", "b")),
        *((pl.Series(TEXT, dtype=dtype), ("a", "b")) for dtype in (pl.String, pl.Categorical)),
        (pa.array(TEXT), ("a", "b")),
        (pd.Categorical(["a", None, "b"], ["b", "a"]), ("b", "a")),
        (pl.Series(["a", None, "b"], dtype=pl.Enum(["b", "a"])), ("b", "a")),
        (pa.DictionaryArray.from_arrays([1, None, 0], ["b", "a"], ordered=True), ("b", "a")),
        (
            pd.arrays.ArrowExtensionArray(
                pa.DictionaryArray.from_arrays([1, None, 0], ["b", "a"], ordered=True)
            ),
            ("b", "a"),
        ),
        (pd.Categorical(NUMBERS), (1, 3)),
        (pd.cut([3, np.nan, 1], [0, 2, 4]), ("(0, 2]", "(2, 4]")),
        *((v, (False, True)) for v in build_series(BOOLEANS, [object, "boolean", "bool[pyarrow]"])),
        *((v, (False, True)) for v in (BOOLEANS, pl.Series(BOOLEANS), pa.array(BOOLEANS))),
    ],
)
def test_categorical_dtypes_convert_to_labels(values, levels):
    for column in read_array_and_table(values):
        assert column.codes.tolist() == [1, -1, 0] and column.codes.itemsize == 1
        assert repr(column.levels) == repr(levels)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (pd.Series(pd.date_range("2020", periods=2)), "dt.days"),
        (pd.Series(pd.date_range("2020", periods=2, tz="UTC")), "dt.days"),
        (pd.Series(pd.period_range("2020", periods=2, freq="M")), "dt.days"),
        (pd.date_range("2020", periods=2).date, "dt.days"),
        (pl.Series([1, 2]).cast(pl.Date), "dt.days"),
        ([1, "n/a"], "mixes numbers"),
        (np.array([1j, 2]), "complex"),
        ([10**400, 1], "above 1e308"),
        (np.ones((2, 2)), "shape"),
        (pd.Series([[1], [2]]), "lists"),
    ],
)
def test_unsupported_values_are_rejected(values, message):
    with pytest.raises(GlmkitError, match=message):
        as_column(values, "v")


def test_columns_are_copies():
    array, categorical = np.arange(3.0), pd.Categorical(["a", "b"])
    assert not np.shares_memory(as_column(array, "v"), array)
    assert not np.shares_memory(as_column(categorical, "v").codes, categorical.codes)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_sliced_polars_column_has_only_its_own_levels(dtype):
    values = pl.Series(["gone", *["z", None, "a"] * 1000], dtype=dtype)[1:]
    codes, levels = as_column(values, "v")
    assert levels == ("a", "z") and codes.tolist() == [1, -1, 0] * 1000
    assert set(as_column(values.filter(values.is_null()), "v").codes) == {-1}


def test_polars_128_bit_integers():
    values = pl.Series([2**100, None, 2**100 + 1], dtype=pl.Int128)
    assert_array_equal(as_column(values, "v"), [2.0**100, np.nan, 2.0**100])
    assert as_column(values, "v", labels=True).codes.tolist() == [0, -1, 1]


@pytest.mark.parametrize("repeats", [1, 500])
def test_polars_text_levels_are_sorted_by_code_point(repeats):
    column = as_column(pl.Series(["b", None, "é", "B"] * repeats), "v")
    assert column.levels == ("B", "b", "é") and column.codes.tolist() == [1, -1, 2, 0] * repeats


@pytest.mark.parametrize(
    "build_array",
    [
        lambda cells: pd.Series(cells, dtype="string[pyarrow]"),
        lambda cells: pl.Series(cells, dtype=pl.String),
        lambda cells: pl.Series(cells, dtype=pl.Categorical),
    ],
)
@pytest.mark.parametrize("repeats", [1, 500])
def test_text_columns_agree_across_libraries(build_array, repeats):
    codes, levels = as_column(build_array(["é", None, "B", "a", ""] * repeats), "v")
    assert levels == ("B", "a", "é") and codes.tolist() == [2, -1, 0, 1, -1] * repeats


@pytest.mark.parametrize("wrap", [lambda v: v, pd.arrays.ArrowExtensionArray])
def test_null_in_arrow_dictionary_is_missing(wrap):
    codes, levels = as_column(wrap(pa.array(["b", None, "a"]).dictionary_encode("encode")), "v")
    assert (codes.tolist(), levels) == ([1, -1, 0], ("a", "b"))


@pytest.mark.parametrize("wrap", [lambda values: values, pd.arrays.ArrowExtensionArray])
@pytest.mark.parametrize("chunks", [[["yes", "no"]], [["no", "yes"]], [["yes"], ["no", "yes"]]])
def test_unordered_dictionary_levels_are_independent_of_row_order(wrap, chunks):
    values = pa.chunked_array([pa.array(chunk).dictionary_encode() for chunk in chunks])
    codes, levels = as_column(wrap(values), "v")
    assert levels == ("no", "yes")
    assert [levels[code] for code in codes] == values.to_pylist()


@pytest.mark.parametrize(
    "build_array",
    [list, pd.Series, pd.Categorical, pl.Series, pa.array, lambda cells: pa.array(cells).dictionary_encode()],
)
@pytest.mark.parametrize("labels", [False, True])
def test_blank_strings_are_missing(build_array, labels):
    codes, levels = as_column(build_array(["", "b", " \t", "a", "\xa0"]), "v", labels=labels)
    assert (codes.tolist(), levels) == ([-1, 1, -1, 0, -1], ("a", "b"))


def test_blank_strings_among_numbers_are_missing():
    assert_array_equal(as_column([1.5, "", 2], "v"), [1.5, np.nan, 2])
