"""Additive interaction, against direct computations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import glmkit as gk

BIRTHS = gk.datasets.birthwt()
COLUMNS = ["estimate", "conf_low", "conf_high"]


def compute_measures(fit, **options):
    return fit.additive_interaction("smoke", "ui", **options).to_frame().set_index("measure")


@pytest.mark.parametrize("options", [{}, {"cov": "HC3"}, {"link": "log"}])
def test_wald_intervals_are_those_of_the_delta_method(options):
    fit = gk.glm("low ~ smoke * ui + ht", BIRTHS, family="bernoulli", **options)
    names = ["smoke", "ui", "smoke:ui"]
    coef, covariance = fit.params[names].to_numpy(), fit.cov_params().loc[names, names].to_numpy()

    def compute_reri(b):
        return np.exp(b.sum()) - np.exp(b[0]) - np.exp(b[1]) + 1

    frame = compute_measures(fit)
    functions = {"reri": compute_reri, "attributable proportion": lambda b: compute_reri(b) / np.exp(b.sum())}
    for measure, function in functions.items():
        gradient = optimize.approx_fprime(coef, function)
        half_width = stats.norm.ppf(0.975) * np.sqrt(gradient @ covariance @ gradient)
        expected = function(coef) + np.array([0, -1, 1]) * half_width
        assert_allclose(frame.loc[measure, COLUMNS].astype(float), expected, rtol=1e-5)
    assert frame.estimate["ratio of ratios"] == pytest.approx(np.exp(coef[2]))
    assert list(frame.n["ratio"]) == list(BIRTHS.groupby(["ui", "smoke"]).size())


def test_profile_bounds_and_test_have_their_likelihood_ratios():
    fit = gk.glm("low ~ smoke * ui", BIRTHS, family="bernoulli")
    cells = BIRTHS.groupby(["ui", "smoke"]).low.agg(["sum", "size"]).to_numpy().T

    def compute_deviance(b, reri):
        joint = max(reri + np.exp(b[1]) + np.exp(b[2]) - 1, 1e-9)
        risks = special.expit(b[0] + np.array([0, b[1], b[2], np.log(joint)]))
        return 2 * (fit.llf - cells[0] @ np.log(risks) - (cells[1] - cells[0]) @ np.log1p(-risks))

    def profile_deviance(reri):
        return optimize.minimize(compute_deviance, [-1, 1, 2.5], (reri,), method="Nelder-Mead", tol=1e-9).fun

    row = compute_measures(fit, method="profile").loc["reri"]
    assert_allclose([profile_deviance(row.conf_low), profile_deviance(row.conf_high)], 3.8415, atol=2e-3)
    assert row.p_value == pytest.approx(stats.chi2.sf(profile_deviance(0), 1), rel=1e-3)


def test_the_measures_do_not_depend_on_the_parameterization():
    first, second = (
        compute_measures(gk.glm(formula, BIRTHS, family="bernoulli", penalty="firth"))
        for formula in ("low ~ smoke * ui", "low ~ 0 + factor(smoke):factor(ui)")
    )
    assert_allclose(first[COLUMNS], second[COLUMNS], rtol=1e-3)


def test_a_continuous_exposure_takes_two_values():
    fit = gk.glm("low ~ smoke * age", BIRTHS, family="bernoulli")
    frame = fit.additive_interaction("smoke", "age", between={"age": (30, 20)}).to_frame()
    odds = np.exp(special.logit(fit.predict({"smoke": [0, 1, 0, 1], "age": [30, 30, 20, 20]}))).to_numpy()
    assert frame.estimate[4] == pytest.approx(odds @ [1, -1, -1, 1] / odds[0])


@pytest.mark.parametrize(
    ("formula", "family", "second", "message"),
    [
        ("low ~ smoke + ui", "bernoulli", "ui", "no interaction"),
        ("low ~ smoke * age", "bernoulli", "age", "between="),
        ("low ~ smoke * (ui + age)", "bernoulli", "ui", "depends on age"),
        ("bwt ~ smoke * ui", "gaussian", "ui", "identity link"),
    ],
)
def test_undefined_measures_are_refused(formula, family, second, message):
    with pytest.raises(gk.GlmkitError, match=message):
        gk.glm(formula, BIRTHS, family=family).additive_interaction("smoke", second)


def test_infinite_ratios_are_refused_with_a_remedy():
    with pytest.warns(gk.SeparationWarning):
        fit = gk.glm(
            "low ~ smoke * ui", BIRTHS.assign(low=BIRTHS.low | BIRTHS.smoke * BIRTHS.ui), "bernoulli"
        )
    with pytest.raises(gk.GlmkitError, match=r"separated\. Use penalty='firth'"):
        compute_measures(fit)
