"""Averages within subgroups, against averages of `predict`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk


def test_effect_on_the_treated(births):
    fit = gk.glm("low ~ smoke * lwt + age", births, "bernoulli")
    treated = births[births.smoke == 1]
    risks = [fit.predict(treated.assign(smoke=value)).mean() for value in (0, 1)]
    actual = fit.standardized_risks("smoke", by="smoke").loc[1, "estimate"]
    assert_allclose(actual, [*risks, risks[1] - risks[0], risks[1] / risks[0]])
    assert fit.marginal_effects("smoke", by="smoke").loc[(1, "smoke"), "estimate"] == pytest.approx(
        actual.iloc[2]
    )


@pytest.mark.parametrize(("response", "family"), [("low", "bernoulli"), ("ftv", "categorical")])
def test_fully_interacted_model_matches_separate_fits(births, response, family):
    data = births.assign(ftv=births.ftv.clip(upper=2), count=1 + births.index % 3)
    fit = gk.glm(f"{response} ~ smoke * (log(lwt) + age)", data, family, freq_weights="count")
    effects = fit.marginal_effects(["lwt", "age"], by="smoke")
    for level, rows in data.groupby("smoke"):
        expected = gk.glm(
            f"{response} ~ log(lwt) + age", rows, family, freq_weights="count"
        ).marginal_effects()
        pd.testing.assert_frame_equal(
            effects.xs(level, level="smoke"), expected, check_index_type=False, rtol=1e-5
        )


def test_subgroups_across_chunks_and_outside_the_model():
    rng, row_count = np.random.default_rng(0), 150_000
    data = pd.DataFrame({"x": rng.normal(size=row_count), "g": np.sort(rng.choice(list("abc"), row_count))})
    data = data.assign(
        y=rng.poisson(np.exp(data.x / 2)), positive=data.x > 0, x=data.x.mask(data.index % 9 == 0)
    )
    fit = gk.glm("y ~ x + g", data, "poisson")
    expected = fit.predict().groupby([data.g, data.positive]).mean()
    actual = fit.adjusted_predictions(by=["g", "positive"]).estimate
    assert list(actual.index) == list(expected.index)
    assert_allclose(actual, expected)


def test_invalid_subgroups_are_rejected(births):
    fit = gk.glm("low ~ age + smoke", births.assign(site=births.race.where(births.ht == 0)), "bernoulli")
    for by, message in [
        ("bwt", "subgroups"),
        ("site", "missing"),
        ("smokes", "smoke"),
        ({"age": [20]}, "at="),
    ]:
        with pytest.raises(gk.GlmkitError, match=message):
            fit.marginal_effects(by=by)
    with pytest.raises(gk.GlmkitError, match="formula fit"):
        gk.glm_arrays(births[["age", "smoke"]], births.low, "bernoulli").marginal_effects(by="smoke")
