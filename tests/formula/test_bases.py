"""Polynomial and spline bases match R's."""

import numpy as np
import pytest
from formula.helpers import DATA, X, Z, build_matrix, read_frame, reload_spec
from numpy.testing import assert_allclose, assert_array_equal

from glmkit.errors import GlmkitError

# From R: predict(basis, c(-2, 9, 35)), row by row, for the basis of X. Two of the points lie outside X.
R_BASES = {
    "poly(x, 3)": """
        -0.4887156384 0.7721916348 -1.368749358
        -0.09343093087 -0.2189885463 0.3409958402
        0.8408783778 1.303854322 2.399418437""",
    "ns(x, 3)": """
        0.1379039417 -0.3493566523 0.2114527106
        -0.03375841626 0.5967228633 -0.3600301999
        -0.5732484076 0.4522292994 1.121019108""",
    "bs(x, 4)": """
        -1.602687718 0.1299737913 -0.003777016157 0
        0.5368774585 0.3912955824 0.0716234175 0
        -0.007250369769 0.1509137942 -1.068345307 1.924681882""",
    "ns(x, knots=10, Boundary.knots=c(3, 20))": """
        -0.4862081416 0.3061310521
        0.4938945548 -0.2437437549
        -0.4406247615 2.944097072""",
}


@pytest.mark.parametrize("term", R_BASES)
def test_bases_match_r(term):
    actual = build_matrix(read_frame(f"y ~ 0 + {term}").spec.evaluate({"x": [-2, 9, 35]}))
    assert_allclose(actual.ravel(), np.array(R_BASES[term].split(), dtype=float), rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize("function", ["poly", "polym"])
def test_multivariate_polynomials(function):
    raw = read_frame(f"y ~ 0 + {function}(x, z, degree=2, raw=TRUE)")
    assert_allclose(build_matrix(raw), np.c_[X, X**2, Z, X * Z, Z**2])
    frame = read_frame(f"y ~ 0 + {function}(x, z, degree=2)")
    x1, x2, z1, z2 = build_matrix(read_frame("y ~ 0 + poly(x, 2) + poly(z, 2)")).T
    assert_allclose(build_matrix(frame), np.c_[x1, x2, z1, x1 * z1, z2])
    assert_array_equal(build_matrix(reload_spec(frame.spec).evaluate(DATA[:2])), build_matrix(frame)[:2])
    with pytest.raises(GlmkitError, match="degree=2"):
        read_frame(f"y ~ {function}(x, z, 2)")


SQUARES = np.arange(1, 201) ** 2 / 100


@pytest.mark.filterwarnings("ignore::glmkit.errors.GlmkitWarning")
@pytest.mark.parametrize(
    ("x", "knot_count", "expected"),  # from Hmisc's rcspline.eval
    [
        (SQUARES, 3, [4.369, 101.005, 324.361]),
        (SQUARES, 5, [1.1995, 31.05475, 101.005, 211.05025, 361.1905]),
        (SQUARES, 7, [0.35725, 14.0525, 47.5985833333, 101.005, 174.262083333, 267.3795, 380.34775]),
        (SQUARES[:40], 4, [0.25, 2.1485, 6.9455, 12.96]),
        (np.r_[[0] * 60, SQUARES], 5, [0.01, 1.417, 50.839, 170.827, 361.381]),
        (np.r_[[0] * 60, SQUARES], 3, [0.01, 102.01, 324.722]),
        (np.r_[[0] * 60, SQUARES, [500] * 30], 4, [0.01, 101.005, 357.7785, 400]),
        (np.r_[[0] * 60, SQUARES, [500] * 30], 3, [0.01, 101.005, 400]),
        (np.r_[[0] * 60, SQUARES, [50] * 30], 4, [0, 17.7675, 97.7145, 344.2905]),
        (np.r_[[0] * 10, SQUARES[:60]], 4, [0.01, 0.241, 9.61, 31.36]),
        (np.r_[[0] * 150, SQUARES[:30], [5] * 40], 4, [0, 0.0767857142857, 5]),
        (np.tile(np.arange(1, 7), 20), 5, [2, 3, 4, 5]),
    ],
)
def test_rcs_default_knots_match_rms(x, knot_count, expected):
    values, counts = np.unique(x, return_counts=True)
    term = "rcs(x)" if knot_count == 5 else f"rms::rcs(x, {knot_count})"
    for column, options in [(x, {}), (values, {"freq_weights": counts})]:
        spec = read_frame(f"y ~ {term}", {"y": column, "x": column}, **options).spec
        assert_allclose(spec.factors[term].expression.keywords["knots"].value, expected)


def test_rcs_basis_matches_rms():
    spec = reload_spec(read_frame("y ~ 0 + rcs(x, c(2, 7, 15, 22))").spec)
    expected = [[-2, 0, 0], [9, 0.8575, 0.02], [35, 42.9, 18.3]]
    assert_allclose(build_matrix(spec.evaluate({"x": [-2, 9, 35]})), expected)


@pytest.mark.parametrize("term", ["rcs(z, 3)", "rcs(x, 2)", "rcs(x, c(1, 5, 5))"])
def test_rcs_requires_three_knots(term):
    with pytest.raises(GlmkitError, match="knots"):
        read_frame(f"y ~ {term}")
