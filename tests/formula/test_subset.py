"""Rows outside ``subset`` are not fitted, are not incomplete and contribute no levels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glmkit.errors import GlmkitError
from glmkit.formula import find_required_columns, read_formula

DATA = pd.DataFrame(
    {
        "y": [np.nan, 1, 2, 3, 4, 5],
        "age": [5, 10, 20, 30, 40, np.nan],
        "g": list("aabcba"),
        "is adult": [False, False, True, True, True, None],
    },
    index=list("uvwxyz"),
)
MASK = [False, False, True, True, True, False]


def read_subset_frame(formula, subset, **settings):
    return read_formula(formula, DATA, options={"subset": subset}, scope={"limit": 18}, **settings)


@pytest.mark.parametrize(
    "subset",
    ["age >= 18", "age >= limit", "~(age < 18)", "is adult", MASK, np.int8(MASK), (DATA.age >= 18)[::-1]],
)
def test_subset_selects_rows_and_levels(subset):
    frame = read_subset_frame("y ~ g", subset, missing="raise")
    assert_array_equal(frame.used, MASK)
    assert_array_equal(frame.subset, MASK)
    assert (frame.incomplete_count, frame.options, frame.spec.variables) == (0, {}, {"g": ("b", "c")})


def test_incomplete_rows_inside_the_subset_are_counted():
    frame = read_subset_frame("y ~ age", "age < 35")
    assert (frame.incomplete_count, frame.row_count, frame.subset.sum()) == (1, 3, 4)


@pytest.mark.filterwarnings("error")
def test_transforms_use_all_rows_but_only_the_subset_is_validated():
    frame = read_subset_frame("y ~ 0 + center(age) + log(age - 15) + cut(age, c(18, 25, 50))", "age >= 18")
    assert_allclose(frame.term_factors[0][0], [-1, 9, 19])


@pytest.mark.parametrize(
    ("subset", "message"),
    [
        ("age > 99", "none of the 6 rows"),
        ("age", "contains 5"),
        ("g", "not one boolean column"),
        ("age = 5", "subset must be a condition"),
        ("Age > 5", "mean 'age'"),
        ([True], "1 values"),
    ],
)
def test_invalid_subset_is_rejected(subset, message):
    with pytest.raises(GlmkitError, match=message):
        read_subset_frame("y ~ g", subset)


def test_required_columns_include_those_of_the_subset():
    assert find_required_columns("y ~ g", [], "age > 18 & ok == TRUE").required == ["y", "g", "age", "ok"]
