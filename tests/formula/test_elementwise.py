"""Operators and elementwise functions have R's meaning."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from formula.helpers import DATA, X, Z, assert_term_values, build_matrix, read_frame, reload_spec
from numpy.testing import assert_allclose, assert_array_equal

from glmkit.errors import GlmkitError


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(-x^2)", -(X**2)),
        ("I(2^z^2)", 2.0 ** (Z**2)),
        ("I((2^z)^2)", 4.0**Z),
        ("I(2^-z*3)", 3 / 2.0**Z),
        ("I(x %% 4 * 2 - z - 1)", X % 4 * 2 - Z - 1),
        ("I(x > 3 & z < 3 | !x > 1)", (X > 3) & (Z < 3) | (X <= 1)),
        ("I(~(x > 3) & (z < 3))", (X <= 3) & (Z < 3)),
        ("I((x > 3) + (z > 1))", 1 * (X > 3) + (Z > 1)),
        ("I(g %in% c('a', 'c'))", DATA.g != "b"),
        ("I(z %in% 1:2)", Z < 3),
        ("ifelse(g == 'a', x, 0)", X * (DATA.g == "a")),
        ("ifelse(x > 5, 'hi', 'lo')", X <= 5),
        ("log(x, base=2)", np.log2(X)),
        ("np.maximum(Q('x'), 5)", np.maximum(X, 5)),
        ("(x > 5).astype(int)", X > 5),
        ("as.numeric(factor(z * 10))", Z),
        ("scale(x)", (X - X.mean()) / X.std(ddof=1)),
        ("I((x - x.mean()) / np.std(x))", (X - X.mean()) / X.std()),
        ("I(x > median(x, na.rm=TRUE))", X > 9.5),
    ],
)
def test_expression_values(term, expected):
    frame = read_frame(f"y ~ {term}")
    assert_allclose(build_matrix(frame)[:, 1], np.array(expected, dtype=float))
    assert_array_equal(build_matrix(reload_spec(frame.spec).evaluate(DATA.tail(2))), build_matrix(frame)[-2:])


@pytest.mark.parametrize("condition", ["2 < x < 9", "2 <= x <= 9", "x == z == 1"])
def test_chained_comparison_is_rejected(condition):
    with pytest.raises(GlmkitError, match=r"cannot be chained. Write .+ & "):
        read_frame(f"y ~ I({condition})")


def test_parenthesized_comparison_can_be_compared():
    assert_term_values("I((x > 5) == (z > 1))", DATA, (X > 5) == (Z > 1))


@pytest.mark.parametrize("base", [2, 3, 10])
def test_log_is_exact_at_powers_of_the_base(base):
    exponents = np.arange(16)
    assert_term_values(f"log(x, {base})", {"y": exponents, "x": base**exponents}, exponents)


@pytest.mark.parametrize("bounds", ["0, 0.7, 0.1", "0.7, 0, -0.1"])
def test_seq_stays_within_its_bounds(bounds):
    assert_term_values(f"I(x + max(seq({bounds})))", {"y": [1], "x": [0]}, [0.7])
    assert_term_values(f"I(x + min(seq({bounds})))", {"y": [1], "x": [0]}, [0])


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(x <= 0.1)", [1, 0, 0]),
        ("I(0.7 <= x)", [0, 1, 1]),
        ("I(x == 0.1)", [1, 0, 0]),
        ("I(x %in% c(0.1, 0.9))", [1, 0, 1]),
        ("cut(x, c(0, 0.1, 1))", [0, 1, 1]),
        ("cut(x, c(0, 0.7, 1), right=FALSE)", [0, 1, 1]),
        ("factor(x)", [0, 0, 1]),
    ],
)
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.table, dict])
def test_float32_column_is_compared_in_its_own_precision(term, expected, convert):
    double = {"y": [1, 2, 3], "x": np.array([0.1, 0.7, 0.9])}
    single = convert(double | {"x": np.float32(double["x"])})
    for data, new_data in [(single, single), (single, double), (double, single)]:
        assert_term_values(term, data, expected, new_data)


def test_float64_column_is_compared_exactly():
    assert_term_values("I(x <= 0.1)", {"y": [1, 2], "x": [0.1, float(np.float32(0.1))]}, [1, 0])


def test_comparison_with_a_blank_string_is_rejected():
    with pytest.raises(GlmkitError, match=r"is\.na"):
        read_frame("y ~ I(g != '')")
