"""A variable that enters only in steps is a factor of its distinct steps."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk


def test_steps_match_an_explicit_factor(births):
    levels = ["17 to 30", "14 to 16", "31 to 45"]
    bands = pd.Categorical.from_codes((births.age < 17) + 2 * (births.age > 30), levels)
    actual = gk.glm("low ~ (I(age < 17) + I(age > 30)) * smoke + lwt", births, "bernoulli", penalty="firth")
    expected = gk.glm("low ~ age * smoke + lwt", births.assign(age=bands), "bernoulli", penalty="firth")
    keys = ["model", "variable", "contrast", "at"]
    for compute in (
        lambda fit: fit.table(method="wald").to_frame().sort_values(keys, ignore_index=True),
        lambda fit: fit.marginal_effects(),
        lambda fit: fit.standardized_risks("age"),
        lambda fit: fit.adjusted_predictions("age").sort_index(),
        lambda fit: fit.marginal_effects("smoke", by="age").sort_values("estimate").reset_index(),
        lambda fit: fit.odds_ratios(by="age", method="wald").sort_values("odds_ratio"),
    ):
        pd.testing.assert_frame_equal(compute(actual), compute(expected), rtol=1e-6)
    assert len(actual.pairwise("age", at={"smoke": 0}, method="wald")) == 3


def test_step_of_several_intervals_across_chunks():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 100, 200_000)
    x = x[np.argsort((x >= 40) & (x < 60), kind="stable")]  # early chunks lack the middle interval
    data = pd.DataFrame({"x": x, "y": rng.normal(size=len(x))})
    fit = gk.glm("y ~ ifelse(x >= 40 & x < 60, 1, 0)", data, "gaussian")
    effects = fit.marginal_effects()
    assert effects.contrast.item() == "40 to 59 vs 0 to 39 or 60 to 99"
    assert effects.estimate.item() == pytest.approx(fit.params.iloc[1])


def test_each_step_of_a_staircase_has_an_effect(births):
    fit = gk.glm("bwt ~ floor(age / 10)", births, "gaussian")
    assert_allclose(fit.marginal_effects().estimate, fit.params.iloc[1] * np.arange(1, 4))


def test_user_function_can_be_a_step(births):
    def is_older(age):
        return (age > 35) * 1.0

    fit = gk.glm("bwt ~ is_older(age)", births, "gaussian")
    assert fit.marginal_effects().estimate.item() == pytest.approx(fit.params.iloc[1])


def test_step_inside_a_function_of_two_variables(births):
    fit = gk.glm("bwt ~ smoke + I(age > 30 & smoke == 1)", births, "gaussian")
    ratios = fit.table(crude=False).to_frame().query("variable == 'age' and status == 'finite'")
    assert ratios["at"].item() == "smoke = 1" and ratios.estimate.item() == pytest.approx(fit.params.iloc[2])


def test_setting_a_step_does_not_change_the_offset(births):
    fit = gk.glm("ftv ~ ifelse(lwt > 120, 1, 0) + offset(log(lwt))", births, "poisson")
    rates = np.exp(fit.params.cumsum())
    assert_allclose(fit.adjusted_predictions("lwt").estimate, rates * births.lwt.mean())


def test_curve_that_is_constant_between_the_quartiles_is_compared_over_its_range(births):
    fit = gk.glm("low ~ pmax(age - 28, 0) + pmin(age - 17, 0)", births, "bernoulli")
    ratios = fit.odds_ratios(variables="age")
    assert ratios.contrast.item() == "45 vs 14"
    assert ratios.odds_ratio.item() == pytest.approx(np.exp(fit.params @ [0, 17, 3]))


def test_fitted_missing_values_are_a_step(births):
    data = births.assign(lwt=births.lwt.mask(births.index % 4 == 0))
    fit = gk.glm("bwt ~ ifelse(is.na(lwt), 0, lwt > 120) + is.na(lwt)", data, "gaussian")
    effects = fit.marginal_effects()
    assert list(effects.contrast) == ["121 to 250 vs 80 to 120", "missing vs 80 to 120"]
    assert_allclose(effects.estimate, fit.params.iloc[1:])
    assert list(fit.table().to_frame().n) == [68, 73, 48]
