"""Term expansion, column names and formula updates."""

import numpy as np
import pandas as pd
import pytest
from formula.helpers import DATA, read_frame

from glmkit.formula import find_required_columns, update_formula


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        ("x:z + g + x", "Intercept g x x:z"),
        (". - z", "Intercept x g h"),
        ("(x + z + g)^2 - z:x - 1", "x z g x:g z:g"),
        ("0 + g/x", "g g:x"),
        ("(g + h)/x", "Intercept g h g:h:x"),
        ("-1 + g + x %in% g + 1", "Intercept g x:g"),
        ("x + offset(z) # a comment\n + g", "Intercept x g"),
    ],
)
def test_term_expansion(right, terms):
    assert [term.name for term in read_frame(f"y ~ {right}").spec.terms] == terms.split()


def test_non_syntactic_column_names():
    data = DATA.set_axis(["class", "Sepal.Length", "Life Exp", "C", "आयु"], axis=1)
    names = read_frame("class ~ . - C + C(C) + log(`Life Exp`)", data).spec.column_names
    assert names[1:] == ["Sepal.Length", "Life Exp", "आयु[T.v]", "C(C)[T.b]", "C(C)[T.c]", "log(`Life Exp`)"]


def test_formula_with_thousands_of_columns():
    data = pd.DataFrame(np.ones((2, 3001))).add_prefix("v")
    for right in (".", " + ".join(data.columns[1:])):
        assert len(read_frame(f"v0 ~ {right}", data).term_factors) == 3001


@pytest.mark.parametrize(
    ("old", "change", "new"),
    [
        ("y ~ x*g", ". ~ . - x:g + z", "y ~ x + g + z"),
        ("y ~ . - 1", "~ . - h", "y ~ 0 + x + z + g"),
        ("y + 1 ~ x + offset(z)", "log(2 * .) ~ . * g", "log(2 * (y + 1)) ~ x + g + x:g + offset(z)"),
        ("y ~ (x > 3) + g", ". ~ . - g", "y ~ (x > 3)"),
        ("y ~ log(x)", ". ~ . - log( x )", "y ~ 1"),
    ],
)
def test_update_formula(old, change, new):
    assert update_formula(read_frame(old).spec, change) == new


def test_required_columns_are_known_without_a_table():
    needs = find_required_columns("y ~ . - id + I(x - x.mean() + pi) + np.log(z)", ["w"])
    assert needs == (["y", "id", "x", "z", "w"], ["id"], {"pi"}, True)
