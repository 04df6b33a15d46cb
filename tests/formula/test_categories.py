"""Factor transforms have R's levels."""

import json

import numpy as np
import pytest
from formula.helpers import DATA, X, Z, assert_term_values, build_matrix, read_frame, reload_spec
from numpy.testing import assert_array_equal

from glmkit.errors import GlmkitError
from glmkit.formula.saving import decode_spec, encode_spec


@pytest.mark.parametrize(
    ("term", "levels"),
    [
        ("cut(x, 3)", ("(0.971,10.7]", "(10.7,20.3]", "(20.3,30]")),
        ("cut(x * 100, c(0, 1000, 1001, Inf))", ("(0,1000]", "(1001,Inf]")),
        ("cut(x, c(-Inf, 8, Inf))", ("(-Inf,8]", "(8, Inf]")),
        ("cut(x, c(1, 8, 30), include.lowest=TRUE, right=F)", ("[1,8)", "[8,30]")),
        ("cut(x, c(0, 8, 30), c('lo', 'hi'))", ("lo", "hi")),
        ("relevel(factor(z * 2), ref=2)", (4, 2, 6)),
        ("relevel(factor(z * 2), ref='6')", (6, 2, 4)),
        ("factor(z, levels=3:1, labels=c('c', 'b', 'b'))", ("c", "b")),
    ],
)
def test_factor_levels(term, levels):
    (factor,) = read_frame(f"y ~ {term}").spec.factors.values()
    assert (factor.levels, factor.reference) == (levels, levels[0])


def test_interaction_levels_match_r():
    def levels(term, data=DATA):
        return next(iter(read_frame(f"y ~ {term}", data).spec.factors.values())).levels

    assert levels("interaction(h, z)") == ("u.1", "v.1", "u.2", "v.2", "u.3", "v.3")
    assert levels("interaction(h, x > 2, sep='_', lex.order=TRUE)") == ("u_FALSE", "u_TRUE", "v_TRUE")
    frame = read_frame("y ~ interaction(h, z)", DATA.assign(z=DATA.z.mask(DATA.index == 0)))
    spec = decode_spec(json.loads(json.dumps(encode_spec(frame.spec))))
    assert frame.incomplete_count == 1
    assert_array_equal(build_matrix(spec.evaluate(DATA[7:])), build_matrix(frame)[6:])
    with pytest.raises(GlmkitError, match=r"never saw: 'u\.4'"):
        spec.evaluate({"h": ["u"], "z": [4]})
    with pytest.raises(GlmkitError, match="another sep"):
        levels("interaction(a, b)", {"y": [0, 1], "a": ["p.q", "p"], "b": ["r", "q.r"]})


def test_codes_above_float_precision_are_rejected():
    with pytest.raises(GlmkitError, match="Convert the column to text"):
        read_frame("y ~ factor(id)", DATA.assign(id=2**60 + Z))


@pytest.mark.parametrize(
    "term", ["I(b == 'FALSE')", "factor(b, levels=c('TRUE', 'FALSE'))", "I(t == FALSE)", "relevel(b, 'TRUE')"]
)
def test_booleans_match_their_r_strings(term):
    data = DATA.assign(b=X > 5, t=np.where(X > 5, "TRUE", "FALSE"))
    assert_array_equal(build_matrix(read_frame(f"y ~ {term}", data))[:, 1], X <= 5)


def test_factor_merges_doubles_that_agree_to_15_digits():
    data = {"y": [1, 2, 3], "dose": [0.3, 0.1 + 0.2, 0.5]}
    assert read_frame("y ~ factor(dose)", data).spec.column_names == ["Intercept", "factor(dose)[T.0.5]"]
    assert_term_values("factor(dose, levels=seq(0.5, 0.1, -0.1))", data, [1, 1, 0])
    assert_term_values("factor(dose, levels=seq(0.1, 0.5, 0.1))", data, [0, 0, 1])


@pytest.mark.filterwarnings("ignore:.*has no level for")
@pytest.mark.parametrize(
    ("arguments", "levels", "row_count"),
    [
        ("exclude=NULL", ("a", "b", "c", "NA"), 4),
        ("exclude=NA", ("a", "b", "c"), 3),
        ("exclude='a'", ("b", "c", "NA"), 3),
        ("exclude=c('a', NA)", ("b", "c"), 2),
        ("levels=c('b', 'a'), exclude=NULL", ("b", "a"), 2),
        ("levels=c(NA, 'b', 'a'), exclude='a'", ("NA", "b"), 2),
        ("labels=c('B', 'C', 'unknown'), exclude='a'", ("B", "C", "unknown"), 3),
    ],
)
def test_factor_exclude_matches_r(arguments, levels, row_count):
    data = {"y": [1, 2, 3, 4], "g": ["a", "b", None, "c"]}
    frame = read_frame(f"y ~ factor(g, {arguments})", data)
    (factor,) = frame.spec.factors.values()
    assert (factor.levels, frame.row_count) == (levels, row_count)
    assert_array_equal(build_matrix(reload_spec(frame.spec).evaluate(data)), build_matrix(frame))
