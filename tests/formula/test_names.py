"""Term and coefficient names are recognized under any spacing."""

import pytest

from glmkit.formula import normalize_term, read_formula


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I(age^2)", "I(age ^ 2)"),
        (" x : log( z,base = 2 ) ", "x:log(z, base=2)"),
        ("poly(x,2) [1] : C(g,Sum)[S.a:b]", "poly(x, 2)[1]:C(g, Sum)[S.a:b]"),
        ("cut(x,c(0,1,2))[T.(1,2]]:z", "cut(x, c(0, 1, 2))[T.(1,2]]:z"),
        ("C(k,levels=[2,1])[T.1]", "C(k, levels=[2, 1])[T.1]"),
        ("I(g=='a: (b')[T.True]", "I(g == 'a: (b')[T.True]"),
        ("`Life Exp` : x", "Life Exp:x"),
        ("splines::ns(x,df=2)", "splines::ns(x, df=2)"),
        ("(x>3)", "x > 3"),
        *((text, text) for text in ("", "log(x", "Life Exp", "a-b", "visit #", "Intercept", "g[T.a b]")),
    ],
)
def test_normalize_term(text, expected):
    assert normalize_term(text) == expected


def test_names_of_a_model_are_canonical():
    data = {"y": [1, 2, 3, 4], "x": [1, 2, 3, 5], "a-b": [3, 1, 2, 2], "g h": ["it's", "a]", "b:c", "(d"]}
    formula = "y ~ (poly(x,2) + cut(x,2) + `a-b` + (x>2)) * `g h`"
    spec = read_formula(formula, data, options={}, scope=None).spec
    names = [*spec.column_names, *(term.name for term in spec.terms)]
    assert [normalize_term(name) for name in names] == names
