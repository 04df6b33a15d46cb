import numpy as np
import pytest
from cumulative import DISTRIBUTIONS, build_design, get_parameters, simulate_ordinal
from numpy.testing import assert_allclose
from scipy import optimize

import glmkit as gk


@pytest.mark.parametrize("link", DISTRIBUTIONS)
def test_statistic_equals_a_direct_fit(link):
    data = simulate_ordinal(link)
    fit = gk.glm("y ~ x + z + g", data, "ordinal", link=link, offset="w", freq_weights="count")
    X, rows, y = build_design(data), np.arange(len(data)), data.y.to_numpy()

    def compute_loss(parameters):
        bounds = parameters[4:7] - (X @ parameters[:4] + data.w.to_numpy())[:, None]
        bounds[:, 1:] += parameters[7:] * X[:, 1:2]
        probabilities = np.diff(DISTRIBUTIONS[link].cdf(bounds), prepend=0, append=1)[rows, y]
        return -data["count"].to_numpy() @ np.log(np.maximum(probabilities, 1e-100))

    loss = optimize.minimize(compute_loss, np.append(get_parameters(fit), [0, 0])).fun
    table = fit.test_proportional_odds()
    assert table["df"].to_dict() == {"x": 2, "z": 2, "g": 4}
    assert table.loc["z", "statistic"] == pytest.approx(-2 * (loss + fit.llf), abs=1e-5)


@pytest.mark.parametrize("penalty", [None, "firth"])
def test_free_factor_is_the_categorical_model(penalty):
    data = simulate_ordinal()
    expected = 2 * (gk.glm("y ~ g", data, "categorical").llf - gk.glm("y ~ g", data, "ordinal").llf)
    assert_allclose(
        gk.glm("y ~ g", data, "ordinal", penalty=penalty).test_proportional_odds()["statistic"], expected
    )


def test_origin_of_a_column_changes_nothing():
    data = simulate_ordinal()
    first, second = (gk.glm("y ~ x + g", table, "ordinal") for table in (data, data.assign(x=data.x + 1e7)))
    assert_allclose(first.test_proportional_odds(), second.test_proportional_odds(), 1e-5)


@pytest.mark.filterwarnings("ignore::glmkit.SeparationWarning")
@pytest.mark.parametrize("level", [0, 1, 3])
def test_empty_cell_gives_the_supremum(level):
    data = simulate_ordinal().query(f"g != 'c' or y != {level}")
    expected = 2 * (gk.glm("y ~ g", data, "categorical").llf - gk.glm("y ~ g", data, "ordinal").llf)
    assert_allclose(gk.glm("y ~ g", data, "ordinal").test_proportional_odds()["statistic"], expected, 1e-6)


@pytest.mark.parametrize(
    ("formula", "family", "options", "message"),
    [
        ("y ~ x", "poisson", {}, "no thresholds"),
        ("I(y > 1) ~ x", "ordinal", {}, "one threshold"),
        ("w ~ x", "ordinal", {}, "240 levels"),
        ("y ~ x", "ordinal", {"cluster": "site"}, "cov='model'"),
    ],
)
def test_refusals(formula, family, options, message):
    with pytest.raises(gk.GlmkitError, match=message):
        gk.glm(formula, simulate_ordinal(), family, **options).test_proportional_odds()
