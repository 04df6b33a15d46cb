"""FLIC and FLAC, against logistf's figures and their definitions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

BIRTHS = gk.datasets.birthwt().assign(tiny=lambda d: 1 * (d.bwt < 1600))
FIRTH = gk.glm("low ~ age + factor(race) + smoke", BIRTHS, "bernoulli", penalty="firth")
both = pytest.mark.parametrize("correct", [gk.Fit.flic, gk.Fit.flac])


def firth(formula, data=BIRTHS, **options):
    return gk.glm(formula, data, "bernoulli", penalty="firth", **options)


def test_flic_changes_only_the_intercept():
    fit = FIRTH.flic()
    assert_allclose(fit.params, [-1.00898473351, *FIRTH.params[1:]], 1e-6)
    assert_allclose(fit.bse[1:], FIRTH.bse[1:])
    assert fit.bse.iloc[0] == pytest.approx(FIRTH.bse.iloc[0], 0.01)


def test_flac_is_that_of_logistf():
    fit = FIRTH.flac()
    assert_allclose(
        fit.params, [-0.9938619182, -0.0335397808, 0.9662098376, 1.0147040034, 1.0558431283], 1e-6
    )
    assert_allclose(fit.bse, [0.84159409447, 0.03257502336, 0.48148652927, 0.39711732268, 0.3631084733], 1e-5)


@both
def test_predictions_average_to_the_event_rate(correct):
    fit = correct(firth("low ~ age + tiny + offset(ui)", weights=1 + BIRTHS.ftv))
    assert np.isfinite(fit.params).all()
    assert np.average(fit.predict() - BIRTHS.low, weights=1 + BIRTHS.ftv) == pytest.approx(0, abs=1e-10)


@both
def test_the_result_is_a_whole_fit(correct, tmp_path):
    fit = correct(firth("low ~ age + tiny"))
    assert type(fit) is gk.Fit and correct.__name__.upper() in str(fit)
    assert ("Wald" in str(fit)) == (correct.__name__ == "flac")
    mean = fit.predict()
    assert fit.llf == pytest.approx(np.log(mean.where(BIRTHS.low == 1, 1 - mean)).sum())
    assert_allclose(fit.anova()["p_value"], fit.pvalues[1:])
    fit.save(tmp_path / "fit.json")
    loaded = gk.load(tmp_path / "fit.json")
    assert str(loaded) == str(fit)
    assert_allclose(loaded.predict(BIRTHS), mean)


@both
def test_counts_and_groups_equal_repeated_rows(correct):
    expected = correct(firth("low ~ smoke + tiny"))
    cells = BIRTHS.groupby(["low", "smoke", "tiny"]).size().reset_index(name="n")
    groups = BIRTHS.groupby(["smoke", "tiny"]).low.agg(s="sum", n="size").reset_index()
    counted = firth("low ~ smoke + tiny", cells, freq_weights="n")
    for fit in (counted, firth("cbind(s, n - s) ~ smoke + tiny", groups)):
        assert_allclose(correct(fit).params, expected.params, 1e-6)
        assert_allclose(correct(fit).bse, expected.bse, 1e-6)


@both
def test_origin_aliases_and_the_constant_column_change_nothing(correct):
    expected = correct(firth("low ~ age + tiny"))
    X = np.column_stack([BIRTHS.age + 1e7, np.full(189, 3.0), BIRTHS.tiny, 2 * BIRTHS.tiny])
    with pytest.warns(gk.GlmkitWarning, match="Aliased"):
        fit = correct(gk.glm_arrays(X, BIRTHS.low, "bernoulli", penalty="firth"))
    assert_allclose(fit.predict(interval="confidence"), expected.predict(interval="confidence"), 1e-6)


@both
def test_coded_factors_in_many_chunks(correct):
    rng, n = np.random.default_rng(0), 40_000
    data = pd.DataFrame({"g": rng.integers(30, size=n), "low": rng.random(n) < 0.001})
    assert correct(firth("low ~ factor(g)", data)).predict().mean() == pytest.approx(data.low.mean())


@both
def test_other_fits_are_refused(correct):
    for fit, message in [
        (gk.glm("low ~ age", BIRTHS, "bernoulli"), "penalty='firth'"),
        (firth("low ~ age", link="probit"), "logit"),
        (firth("low ~ 0 + age"), "intercept"),
        (firth("low ~ age", cov="HC0"), "robust"),
        (firth("low ~ age", BIRTHS[BIRTHS.low == 0]), "same outcome"),
    ]:
        with pytest.raises(gk.GlmkitError, match=message):
            correct(fit)


def test_flic_slopes_keep_firths_profile_intervals_and_tests():
    firth = gk.glm("low ~ age + smoke + factor(ptl)", gk.datasets.birthwt(), "bernoulli", penalty="firth")
    corrected = firth.flic()
    shifts = (corrected.params - firth.params).to_numpy()
    np.testing.assert_allclose(corrected.conf_int(), firth.conf_int() + shifts[:, None], rtol=1e-6)
    np.testing.assert_allclose(corrected.pvalues.iloc[1:], firth.pvalues.iloc[1:], rtol=1e-6)
    np.testing.assert_allclose(corrected.anova()["p_value"], firth.anova()["p_value"], rtol=1e-6)
