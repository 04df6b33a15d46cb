"""The table of standardized risks, and the attributable fraction."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import glmkit as gk

BIRTHS = gk.datasets.birthwt()


def get_fraction(fit, **options):
    return fit.risk_table("smoke", attributable_fraction=True, **options).to_frame().iloc[-1]


def test_the_table_shows_the_standardized_risks():
    fit = gk.glm("low ~ smoke + age", BIRTHS, family="bernoulli")
    table = fit.risk_table("smoke", labels={"smoke": "Smoking"}, levels={"smoke": {0: "No", 1: "Yes"}})
    expected = fit.standardized_risks("smoke")
    pd.testing.assert_frame_equal(table.to_frame(), expected.reset_index())
    assert table.rows[1].cells[:2] == ("No", "29/115")
    assert table.rows[1].cells[3:5] == ("Reference", "Reference")
    for cell, value in zip(table.rows[2].cells[2:5], expected.estimate.iloc[1:] * [100, 100, 1], strict=True):
        assert float(cell.split()[0]) == pytest.approx(value, abs=0.05)


def test_classes_and_subgroups_head_sections():
    fit = gk.glm("race ~ smoke + age", BIRTHS, family="categorical")
    table = fit.risk_table("smoke", by="ui", labels={"ui": "Irritable"}, levels={"ui": {0: "No", 1: "Yes"}})
    sections = [row.cells[0] for row in table.rows if row.style == "section"]
    assert sections == [f"race = {race}; Irritable = {ui}" for race in (1, 2, 3) for ui in ("No", "Yes")]


def test_small_risks_keep_significant_digits():
    data = {"x": [0, 1], "cases": [12, 31], "others": [99_988, 99_969]}
    table = gk.glm("cbind(cases, others) ~ x", data, family="binomial").risk_table("x")
    assert table.rows[1].cells[2].startswith("0.012 ")


def test_the_fraction_has_the_closed_form_of_a_contingency_table():
    fit = gk.glm("low ~ smoke", BIRTHS, family="bernoulli")
    unexposed, exposed, overall, prevalence = 29 / 115, 30 / 74, 59 / 189, 74 / 189
    variances = unexposed * (1 - unexposed) / 115, exposed * (1 - exposed) / 74
    error = np.sqrt(np.square([1 / unexposed - (1 - prevalence) / overall, prevalence / overall]) @ variances)
    expected = 1 - unexposed / overall * np.exp(np.array([0, 1, -1]) * stats.norm.ppf(0.975) * error)
    assert_allclose(
        get_fraction(fit)[["estimate", "conf_low", "conf_high"]].astype(float), expected, rtol=1e-6
    )
    assert get_fraction(fit, by="smoke").estimate == pytest.approx(1 - unexposed / exposed)


def test_profile_bounds_of_the_fraction_have_the_critical_likelihood_ratio():
    fit = gk.glm("low ~ smoke", BIRTHS, family="bernoulli")

    def compute_deviance(unexposed, fraction):
        exposed = unexposed * (189 / (1 - fraction) - 115) / 74
        log_likelihood = special.xlogy([29, 86, 30, 44], [unexposed, 1 - unexposed, exposed, 1 - exposed])
        return 2 * (fit.llf - log_likelihood.sum())

    for bound in get_fraction(fit, method="profile")[["conf_low", "conf_high"]]:
        result = optimize.minimize_scalar(compute_deviance, bounds=(0.1, 0.36), args=(bound,))
        assert result.fun == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-3)


def test_the_adjusted_fraction_compares_predictions():
    fit = gk.glm("low ~ smoke * age + lwt", BIRTHS, family="bernoulli")
    expected = 1 - fit.predict(BIRTHS.assign(smoke=0)).mean() / BIRTHS.low.mean()
    assert get_fraction(fit).estimate == pytest.approx(expected)


def test_undefined_measures_are_refused():
    with pytest.raises(gk.GlmkitError, match="non-negative amount"):
        get_fraction(gk.glm("bwt ~ smoke", BIRTHS, family="gaussian"))
    with pytest.raises(gk.GlmkitError, match="absolute risks"):
        gk.glm("low ~ smoke + strata(race)", BIRTHS, family="bernoulli").risk_table("smoke")
