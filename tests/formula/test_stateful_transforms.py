"""Transforms are fitted once, from the training rows and the caller's scope."""

import numpy as np
import pandas as pd
import pytest
from formula.helpers import DATA, X, build_matrix, read_frame, reload_spec
from numpy.testing import assert_allclose, assert_array_equal

from glmkit.errors import GlmkitError
from glmkit.formula.saving import encode_spec


def test_frequency_weights_equal_repeated_rows():
    counts = np.array([0, 3, 1, 5, 2, 1, 1, 4, 2, 0])
    formula = "y ~ scale(x) + poly(x, 3) + ns(x, 3) + bs(x, 5) + cut(x, 2) + I(x - median(x)) + I(x / top(x))"
    scope = {"top": lambda x: x.quantile(0.8)}
    weighted_frame = read_frame(formula, scope=scope, freq_weights=counts)
    repeated_frame = read_frame(formula, DATA.loc[DATA.index.repeat(counts)], scope)
    assert_allclose(
        build_matrix(weighted_frame).repeat(counts[counts > 0], axis=0),
        build_matrix(repeated_frame),
        atol=1e-12,
    )


def test_scope_constants_and_functions():
    scope = {"k": 2, "x": -X, "dose": X, "knots": np.array([5.0, 9]), "root": np.sqrt, "f": lambda v: v + 1}
    frame = read_frame("y ~ I(root(x)^k) + ns(x, knots=knots)", scope=scope)
    scope["knots"] += 1
    assert_allclose(build_matrix(frame)[:, 1], X)
    assert_array_equal(build_matrix(reload_spec(frame.spec).evaluate(DATA)), build_matrix(frame))
    for term in ("dose", "log(dose)", "I(x * dose)"):
        with pytest.raises(GlmkitError, match="dose"):
            read_frame(f"y ~ {term}", scope=scope)
    with pytest.raises(GlmkitError, match="your own code"):
        encode_spec(read_frame("y ~ f(x)", scope=scope).spec)


@pytest.mark.parametrize("function", [np.cumsum, lambda x: x - x.mean(), lambda x: x.rank(), pd.Series.shift])
def test_function_that_is_not_row_wise_is_rejected(function):
    with pytest.raises(GlmkitError, match="center"):
        read_frame("y ~ f(x)", scope={"f": function})


@pytest.mark.parametrize(
    ("term", "suffix"),
    [
        ("if_else(x > 1, 1, 0)", "Did you mean 'ifelse'?"),
        ("paste(g, h)", "as a column of the data."),
        ("pspline(x, 3)", "as a column of the data."),
        ("I(x - mean(x, trim=0.1))", "as a column of the data."),
    ],
)
def test_unknown_function_error_names_a_remedy(term, suffix):
    with pytest.raises(GlmkitError) as caught:
        read_frame(f"y ~ {term}")
    assert str(caught.value).endswith(suffix)


def test_internal_function_cannot_be_called():
    with pytest.raises(GlmkitError, match=r"no function 'level\.rank'"):
        read_frame("y ~ level.rank(z, x)")
