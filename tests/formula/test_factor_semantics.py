"""Numeric casts and comparisons of factors."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from formula.helpers import DATA, X, Z, assert_term_values, build_matrix, read_frame
from numpy.testing import assert_array_equal

from glmkit.errors import GlmkitError


def test_as_numeric_distinguishes_positions_from_values():
    data = {"y": [0, 1, 0], "t": ["10", "2", "7"], "messy": ["10", "2", "n/a"], "g": list("bca")}
    for term, values in {
        "t": [10, 2, 7],
        "factor(t)": [1, 2, 3],
        "factor(messy)": [1, 2, 3],
        "g": [2, 3, 1],
    }.items():
        assert_array_equal(build_matrix(read_frame(f"y ~ as.numeric({term})", data))[:, 1], values)
    assert_array_equal(build_matrix(read_frame("y ~ as.numeric(factor(y > 0))", data))[:, 1], [1, 2, 1])
    for term in ("as.numeric(messy)", "as.integer(messy)", "as.numeric(as.character(g))"):
        with pytest.raises(GlmkitError, match="cannot be read as a number"):
            read_frame(f"y ~ {term}", data)


@pytest.mark.parametrize(
    ("term", "positions"),
    [
        ("c", [1, 3, 4]),
        ("as.factor(c)", [1, 3, 4]),
        ("relevel(c, 'v')", [2, 4, 1]),
        ("factor(c)", [1, 2, 3]),
        ("droplevels(c)", [1, 2, 3]),
        ("addNA(ordered(c))", [1, 2, 3]),
        ("factor(c, levels=c('v', 'none', 'u', 'w'))", [4, 3, 1]),
        ("factor(ifelse(c == 'u', 'x', h))", [1, 3, 2]),
        ("factor(cut(y, c(0, 1, 1.5, 2, 3)))", [1, 2, 3]),
        ("cut(y, c(0, 1, 1.5, 2, 3))", [1, 3, 4]),
        ("interaction(c, h)", [1, 7, 12]),
        ("interaction(factor(c), h)", [1, 5, 9]),
        ("interaction(c, h, drop=TRUE)", [1, 2, 3]),
    ],
)
def test_as_numeric_counts_the_levels_that_r_retains(term, positions):
    data = {"y": [1, 2, 3], "c": pd.Categorical(list("wuv"), ["w", "none", "u", "v"]), "h": list("abc")}
    assert_array_equal(build_matrix(read_frame(f"y ~ as.numeric({term})", data))[:, 1], positions)


def test_as_numeric_skips_a_level_with_zero_frequency():
    frame = read_frame("y ~ as.numeric(factor(z))", freq_weights=Z != 2)
    assert_array_equal(build_matrix(frame)[:, 1], np.minimum(Z[Z != 2], 2))


@pytest.mark.parametrize("term", ["dose.astype(float)", "dose.astype('int64')", "factor(dose).astype(int)"])
def test_astype_gives_the_values_of_a_categorical(term):
    assert_term_values(term, {"y": [1, 2, 3], "dose": pd.Categorical([80, 10, 20])}, [80, 10, 20])


def test_astype_rejects_words():
    with pytest.raises(GlmkitError, match="cannot be read as a number"):
        read_frame("y ~ g.astype(float)")


GRADES, GRADE_ORDER = ["high", "low", "mid"], ["low", "mid", "high"]


@pytest.mark.parametrize(
    "grade",
    [
        pd.Categorical(GRADES, GRADE_ORDER, ordered=True),
        pl.Series(GRADES, dtype=pl.Enum(GRADE_ORDER)),
        pa.DictionaryArray.from_arrays([2, 0, 1], GRADE_ORDER, ordered=True),
    ],
)
@pytest.mark.parametrize("term", ["I(grade >= 'mid')", "I('low' < grade)", "I(factor(grade) > 'low')"])
def test_ordered_factor_is_compared_by_level_order(grade, term):
    assert_term_values(term, {"y": [1, 2, 3], "grade": grade}, [1, 0, 1], {"grade": GRADES})


def test_order_can_be_declared_in_the_formula():
    assert_term_values("I(ordered(g, levels=c('c', 'a', 'b')) < 'b')", DATA, DATA.g != "b")
    assert_term_values("I(ordered(z, levels=3:1) < 2)", DATA, Z == 3)


def test_invalid_order_comparisons_are_rejected():
    data = DATA.assign(g=pd.Categorical(DATA.g, ordered=True), h=pd.Categorical(DATA.h))
    for term, message in [
        ("g > 'q'", "not one of"),
        ("h > 'u'", "no order"),
        ("g > ordered(h)", "different"),
    ]:
        with pytest.raises(GlmkitError, match=message):
            read_frame(f"y ~ I({term})", data)
    with pytest.raises(GlmkitError, match="'q' is not among"):
        read_frame("y ~ I(g > 'a')", data).spec.evaluate({"g": ["q"]})


@pytest.mark.parametrize(
    ("term", "expected"),
    [("as.numeric(packs)", [5, 0, 1]), ("I(packs >= 1)", [1, 0, 1]), ("I(packs %in% c(0, 5))", [1, 1, 0])],
)
@pytest.mark.parametrize("new_values", [["Five", "None", "One"], [5, 0, 1]])
def test_value_codes_apply_to_tables_without_attrs(term, expected, new_values):
    data = pd.DataFrame({"y": [1, 2, 3], "packs": pd.Categorical(["Five", "None", "One"])})
    data.attrs["value_codes"] = {"packs": {"None": 0, "One": 1, "Five": 5}}
    assert_term_values(term, data, expected, {"packs": new_values})


def test_partly_labelled_column_is_compared_by_label():
    data = DATA.copy()
    data.attrs["value_labels"] = {"x": {30: "30 or more"}}
    assert_term_values("I(x == '30 or more')", data, X == 30, DATA)
