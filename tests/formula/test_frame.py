"""A model frame selects complete rows and reports invalid input."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from formula.helpers import DATA, X, Z, build_matrix, read_frame
from numpy.testing import assert_array_equal

from glmkit.errors import GlmkitError, GlmkitWarning
from glmkit.formula import read_formula


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, pd.DataFrame.convert_dtypes, dict])
def test_table_libraries_give_the_same_matrix(convert):
    data = DATA.assign(x=np.where(X == 4, np.nan, X))
    assert_array_equal(
        build_matrix(read_frame("y ~ x*g + h", convert(data))), build_matrix(read_frame("y ~ x*g + h", data))
    )


def test_missing_mask_covers_variables_and_options():
    data = DATA.assign(x=np.where(X == 1, np.nan, X), w=np.where(X == 2, np.nan, DATA.g != "c"))
    frame = read_frame("y ~ I(x > 7) + g + offset(z) + offset(-x)", data, weights="w")
    assert (frame.input_row_count, frame.incomplete_count, frame.row_count) == (10, 2, 5)
    assert frame.spec.variables == {"x": None, "g": ("a", "b")}
    assert_array_equal(frame.offset, (Z - X)[frame.used])
    with pytest.raises(GlmkitError, match="x is missing"):
        read_formula("y ~ x", data, options={}, scope=None, missing="raise")


def test_is_na_retains_missing_rows():
    frame = read_frame("y ~ ifelse(is.na(x), 0, x)", DATA.assign(x=np.where(X == 1, np.nan, X)))
    assert_array_equal(build_matrix(frame)[:, 1], [0, *X[1:]])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + (x|g)", "random effect"),
        ("y ~ X", "mean 'x'"),
        ("y ~ . - zz", "mean 'z'"),
        ("y ~ lg(x)", "mean 'log'"),
        ("y ~ log(x - 2)", "nan in row 0, where x = 1"),
        ("y ~ I(1 / (x - 4))", "inf in row 2"),
        ("y ~ log(g)", "needs numbers"),
        ("y ~ 2*x", r"I\(2 \* x\)"),
        ("y ~ x z", "expected an operator"),
        ("y ~ d$x", "name alone"),
        ("y + x", "needs a '~'"),
        ("y ~ poly(z, 3)", "distinct values"),
        ("y ~ relevel(g, 'q')", "not one of the levels"),
        ("y ~ np.cumsum(x)", "no function"),
        ("y ~ print(x)", "no function"),
        ("y ~ x.to_csv()", "not available"),
        ("y ~ cut(x, 1:1e9)", "number of values"),
        ("y ~ " + "I(" * 500 + "x" + ")" * 500, "nested too deeply"),
    ],
)
def test_invalid_formula_is_rejected(formula, message):
    with pytest.raises(GlmkitError, match=message):
        read_frame(formula)


@pytest.mark.parametrize(
    ("formula", "message"),
    [("y ~ x + x^2", r"I\("), ("y ~ I(x > 0)", "one level"), ("y ~ cut(x, c(1, 9, 30))", "x = 1")],
)
def test_warnings_are_emitted_on_every_call(formula, message):
    for _ in range(2):
        with pytest.warns(GlmkitWarning, match=message):
            read_frame(formula)


def test_frame_is_independent_of_its_source_table():
    data = DATA.copy()
    frame = read_frame("cbind(z, 5 - z) ~ center(x)*C(g, Sum)", data)
    expected = build_matrix(frame)
    data.loc[:, "x"] = 0.0
    for other in (frame, copy.deepcopy(frame), pickle.loads(pickle.dumps(frame))):
        assert_array_equal(build_matrix(other.spec.evaluate(other.table)), expected)
        assert_array_equal(other.spec.evaluate_response(other.table), np.c_[Z, 5 - Z])


INCOMPLETE_DATA = pd.DataFrame(
    {
        "y": [0, 1, 0, 1, 1],
        "takes": [0, 1, 1, 0, None],
        "dose": [None, 2, None, 5, 3],
        "g": ["a", None, "b", "a", "b"],
    }
)


@pytest.mark.parametrize(
    ("term", "retained_rows", "values"),
    [
        ("ifelse(takes == 1, dose, 0)", [0, 1, 3], [0, 2, 0]),
        ("I(takes == 0 | dose > 2)", [0, 1, 3, 4], [1, 0, 1, 1]),
        ("I(takes & dose > 1)", [0, 1, 3], [0, 1, 0]),
        ("pmax(takes, dose, na.rm=TRUE)", [0, 1, 2, 3, 4], [0, 2, 1, 5, 3]),
        ("pmin(takes, dose)", [1, 3], [1, 0]),
        ("I(g %in% c('a', NA))", [0, 1, 2, 3, 4], [1, 1, 0, 1, 0]),
        ("I(g %in% 'a')", [0, 2, 3, 4], [1, 0, 1, 0]),
        ("addNA(g)", [0, 1, 2, 3, 4], [0, 1, 0, 0, 0]),
        ("I(large(dose))", [1, 3, 4], [0, 1, 1]),
    ],
)
def test_row_is_retained_if_its_term_is_not_missing(term, retained_rows, values):
    frame = read_frame(f"y ~ {term}", INCOMPLETE_DATA, {"large": lambda x: x > 2})
    for rows, used in ((frame, frame.used), (new := frame.spec.evaluate(INCOMPLETE_DATA), new.complete)):
        assert INCOMPLETE_DATA.index[slice(None) if used is None else used].tolist() == retained_rows
        assert_array_equal(build_matrix(rows)[:, -1], values)


@pytest.mark.parametrize(("last", "message"), [("0.5", "text, so"), ("n.a.", "but for 'n.a.'")])
def test_numeric_text_emits_a_warning(last, message):
    data = pd.DataFrame({"y": 1.0, "x": [*map(str, range(20)), last]})
    with pytest.warns(GlmkitWarning, match=message):
        read_frame("y ~ x", data)
    assert len(read_frame("y ~ factor(x)", data).spec.column_names) == 21
    assert len(read_frame("y ~ x", data[:-1]).spec.column_names) == 20
