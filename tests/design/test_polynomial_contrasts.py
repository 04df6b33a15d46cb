"""Long polynomial contrasts are nearly dependent on a run of levels. The fit must equal that of `factor`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

pytestmark = pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")


def assert_same_fit(formula, data, family):
    expected, actual = (gk.glm(formula.format(name), data, family) for name in ("factor", "ordered"))
    assert actual.df_resid == expected.df_resid
    assert_allclose(actual.deviance, expected.deviance, rtol=1e-9)
    assert_allclose(
        actual.tidy().loc["x"].iloc[:6].astype(float),
        expected.tidy().loc["x"].iloc[:6].astype(float),
        rtol=1e-6,
    )
    assert_allclose(actual.predict(interval="confidence"), expected.predict(interval="confidence"), atol=1e-7)
    return expected, actual


@pytest.mark.parametrize("level_count", [16, 24, 40, 100])
def test_empty_cells_lose_no_accuracy(level_count):
    rng, k = np.random.default_rng(0), np.arange(20 * level_count) % level_count
    data = {"y": rng.normal(size=len(k)), "x": rng.normal(size=len(k)), "k": k}
    data["h"] = (rng.random(len(k)) < 0.5) & (k < level_count / 2)
    assert_same_fit("y ~ {}(k) * h + x", data, "gaussian")


@pytest.mark.parametrize("origin", [0, 2000])
@pytest.mark.parametrize("level_count", [16, 20, 30])
def test_separated_levels_lose_no_accuracy(level_count, origin):
    rng, g = np.random.default_rng(level_count), np.repeat(np.arange(level_count), 12)
    data = {
        "g": g,
        "x": origin + rng.normal(size=len(g)),
        "y": (rng.random(len(g)) < 0.5) & (g >= level_count / 3),
    }
    expected, actual = assert_same_fit("y ~ {}(g) + x", data, "bernoulli")
    assert actual.separation.rows.equals(expected.separation.rows)
