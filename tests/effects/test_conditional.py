"""The limits of a separated conditional fit's predictions for new sets."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import glmkit as gk


def fit_separated_sets(case_count):
    """Fit sets in which only cases have ``a`` or ``b``, so that both coefficients are infinite."""
    rng, rows = np.random.default_rng(0), np.arange(200)
    data = pd.DataFrame({"set": rows // 5, "y": 1 * (rows % 5 < case_count), "z": rng.normal(size=200)})
    data = data.assign(
        a=data.y * (rng.random(200) < 0.2), b=data.y * (rng.random(200) < 0.2) * rng.uniform(1, 2, 200)
    )
    with pytest.warns(gk.SeparationWarning):
        return data, gk.glm("y ~ a + b + z + strata(set)", data, "bernoulli")


@pytest.mark.parametrize("case_count", [1, 2, 4])
def test_fitted_sets_have_the_same_limits_as_new_rows(case_count):
    data, fit = fit_separated_sets(case_count)
    assert_allclose(fit.predict(data.sample(frac=1, random_state=0)).sort_index(), fit.predict(), atol=1e-12)


def test_new_sets_have_their_limits_or_are_undetermined(tmp_path):
    fit = fit_separated_sets(1)[1]
    fit.save(tmp_path / "model.json")
    new = pd.DataFrame(
        {
            "set": np.arange(9) // 3,
            "a": [1, 1, 0, 0, 0, 0, 1, 0, 0],
            "b": [0, 0, 0, 1, 3, 0, 0, 1, 0],
            "z": np.arange(9.0),
        }
    )
    expected = [*special.softmax(fit.params["z"] * np.arange(2)), 0, 0, 1, 0, *[np.nan] * 3]
    for each in fit, gk.load(tmp_path / "model.json"):
        with pytest.warns(gk.SeparationWarning, match="3 predictions are NaN"):
            assert_allclose(each.predict(new), expected)
