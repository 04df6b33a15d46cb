"""A redundant column changes nothing else, however badly conditioned the columns around it are."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

pytestmark = pytest.mark.filterwarnings("ignore::glmkit.SeparationWarning")


def simulate_cohort(seed, n):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"year": rng.integers(2000, 2021, n), "age": rng.integers(20, 80, n)})
    data["g"] = rng.permutation(np.resize(list("aaabbc"), n))
    data["y"] = rng.random(n) < np.where(data["g"] == "c", 0.1, 0.45)
    return data.assign(since=data["year"] - 2000, born=data["year"] - data["age"])


@pytest.mark.parametrize("n", [30, 500])
@pytest.mark.parametrize(
    ("terms", "redundant"),
    [
        ("year * g + since", "since"),
        ("year + since + I(year^2)", "since"),
        ("year * g + born + age", "age"),
        ("year + I(year^2) + I(since^2) + age + year:age", "I(since^2)"),
    ],
)
def test_aliased_column_does_not_change_other_estimates(terms, redundant, n):
    for seed in range(5):
        data = simulate_cohort(seed, n)
        with pytest.warns(gk.GlmkitWarning, match="Aliased"):
            fit = gk.glm(f"y ~ {terms}", data, "bernoulli")
        lean = gk.glm(f"y ~ {terms} - {redundant}", data, "bernoulli")
        retained = fit.tidy(method="wald").query("status != 'aliased'")
        assert_allclose(retained[["estimate", "std_error"]], np.c_[lean.params, lean.bse], rtol=1e-6)
        assert_allclose(fit.predict(), lean.predict(), atol=1e-8)


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
def test_ordered_factor_aliased_with_its_score_predicts_every_level():
    data = {"score": [-1, 0, 1] * 4, "y": [0, 1, 1, 1, 0, 1, 0, 0, 1, 1, 0, 0]}
    fit = gk.glm("y ~ ordered(score) + score", data, "bernoulli")
    np.testing.assert_allclose(fit.predict(), [0.5, 0.25, 0.75] * 4)
