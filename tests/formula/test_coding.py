"""Contrast matrices."""

import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import patsy
import pytest
from formula.helpers import build_matrix, read_frame, reload_spec
from numpy.testing import assert_allclose, assert_array_equal
from patsy.contrasts import Poly

from glmkit.errors import GlmkitError
from glmkit.formula.saving import decode_spec, encode_spec


@pytest.mark.parametrize("level_count", [2, 5, 10, 11, 23, 40])
@pytest.mark.parametrize("intercept", ["1", "0"])
def test_polynomial_contrasts_match_exact_values(level_count, intercept):
    """Gram's polynomials, in rational arithmetic."""
    x = np.array([Fraction(2 * i + 1 - level_count, 2) for i in range(level_count)])
    exact = [x**0, x]
    for k in range(1, level_count - 1):
        exact.append(x * exact[-1] - Fraction(k**2 * (level_count**2 - k**2), 16 * k**2 - 4) * exact[-2])
    expected = np.array(exact, dtype=float).T
    expected[:, 1:] /= np.linalg.norm(expected[:, 1:], axis=0)
    data = {"y": np.ones(level_count), "k": np.arange(level_count)}
    frame = read_frame(f"y ~ {intercept} + ordered(k)", data)
    assert_allclose(build_matrix(frame), expected, rtol=0, atol=1e-13)
    assert_array_equal(build_matrix(frame) == 0, expected == 0)
    assert_array_equal(build_matrix(reload_spec(frame.spec).evaluate(data)), build_matrix(frame))


def test_saved_polynomial_contrast_retains_its_algorithm():
    data = {"y": np.ones(40), "k": np.arange(40)}
    saved = encode_spec(read_frame("y ~ ordered(k)", data).spec)
    del saved["factors"][0][4:]  # as version 0.1.0 wrote it
    expected = Poly().code_without_intercept(range(40)).matrix
    for spec in (decode_spec(saved), reload_spec(decode_spec(saved))):
        assert_allclose(build_matrix(spec.evaluate(data))[:, 1:], expected, rtol=0, atol=1e-12)


def test_invalid_polynomial_contrasts_are_rejected():
    with pytest.raises(GlmkitError, match="at most 200"):
        read_frame("y ~ ordered(k)", {"y": np.ones(201), "k": np.arange(201)})
    with pytest.raises(GlmkitError, match="same score"):
        read_frame("y ~ C(g, Poly(c(1, 2, 2)))")


@pytest.mark.parametrize(
    ("term", "reference"),
    [
        ("C(g, contr.treatment(base='b'))", "b"),
        ("C(g, contr.treatment(3, base=2))", "b"),
        ("C(g, contr.treatment, base=3)", "c"),
        ("C(z + 1, contr.treatment(base=2))", 3),
        ("C(z + 1, contr.treatment(base='4'))", 4),
        ("C(g, contr.SAS)", "c"),
        ("C(z - 2, contr.SAS(3))", 1),
    ],
)
def test_r_treatment_contrasts_select_the_reference(term, reference):
    (factor,) = reload_spec(read_frame(f"y ~ {term}").spec).factors.values()
    assert factor.reference == reference


@pytest.mark.parametrize("base", ["0", "4", "'q'"])
def test_invalid_base_is_rejected(base):
    with pytest.raises(GlmkitError, match=r"position|not among the levels"):
        read_frame(f"y ~ C(g, contr.treatment(base={base}))")


@pytest.mark.parametrize("terms", ["C(g, Treatment('v007'))", "0 + g", "x:g", "g * h"])
def test_sparse_treatment_contrast_equals_patsy(terms):
    rows = np.arange(606)
    data = pd.DataFrame(
        {"y": rows % 7, "x": rows % 5, "g": [f"v{i % 101:03}" for i in rows], "h": rows < 303}
    )
    frame, expected = read_frame(f"y ~ {terms}", data), patsy.dmatrix(terms, data, return_type="dataframe")
    actual = pd.DataFrame(build_matrix(frame), columns=frame.spec.column_names)
    pd.testing.assert_frame_equal(actual, expected, check_like=True)
    assert len(pickle.dumps(frame.spec)) < 40_000
