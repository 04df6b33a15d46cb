"""Median bias reduction, against closed forms and the adjusted score's definition."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special

import glmkit as gk


@pytest.mark.parametrize("link", ["log", "identity", "sqrt"])
def test_poisson_mean_is_equivariant(link):
    fit = gk.glm("y ~ 1", {"y": [0, 2, 1, 0]}, "poisson", link=link, penalty="median")
    assert fit.predict().iloc[0] == approx((3 + 1 / 6) / 4)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_proportion_is_equivariant(link):
    fit = gk.glm("y ~ 1", {"y": [0] * 10}, "bernoulli", link=link, penalty="median")
    assert fit.predict().iloc[0] == approx((1 / 6) / (10 + 1 / 3))


@pytest.mark.parametrize("seed", range(10))
def test_adjusted_score_is_zero_on_separated_data(seed):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(25), rng.normal(size=(25, 3))])
    y = 1.0 * (X @ rng.normal(size=4) > 0)
    mean = special.expit(X @ gk.glm_arrays(X, y, "bernoulli", penalty="median").params.to_numpy())
    information = X.T * mean * (1 - mean) @ X
    covariance, cumulant = np.linalg.inv(information), mean * (1 - mean) * (1 - 2 * mean)
    shift = cumulant @ (X @ covariance) ** 3 / (3 * covariance.diagonal())
    score = X.T @ (y - mean + cumulant * np.vecdot(X @ covariance, X) / 2) - information @ shift
    assert score == approx(0, abs=1e-7)


@pytest.mark.filterwarnings("ignore:Aliased")
def test_estimates_do_not_depend_on_units_or_aliased_columns():
    data = gk.datasets.birthwt()
    expected = gk.glm("low ~ smoke + lwt + I(ptl == 3)", data, "bernoulli", penalty="median").params
    aliased = gk.glm(
        "low ~ smoke + I(2 * smoke) + I(1e6 * lwt) + I(ptl == 3)", data, "bernoulli", penalty="median"
    ).params
    assert aliased.dropna().to_numpy() == approx(expected.to_numpy() * [1, 1, 1e-6, 1])


def test_categorical_adjusted_score_is_zero():
    counts = np.array([[3, 2, 2], [1, 3, 0]])
    rows = pd.DataFrame({"x": np.repeat([0, 1], 3), "y": [0, 1, 2] * 2, "n": counts.ravel()})
    fit = gk.glm("y ~ 1", rows, "categorical", freq_weights="n", penalty="median")
    mean, design = fit.predict().iloc[0].to_numpy(), np.eye(3)[:, 1:]
    centered = design - mean[1:]
    information = 11 * centered.T * mean @ centered
    covariance = np.linalg.inv(information)
    shift = 11 * mean @ (centered @ covariance) ** 3 / (3 * covariance.diagonal())
    adjustment = 11 * (mean * np.vecdot(centered @ covariance, centered)) @ centered / 2 - information @ shift
    assert counts.sum(axis=0) @ centered + adjustment == approx(0, abs=1e-7)


def test_matched_pairs_equal_regression_on_differences():
    X = np.random.default_rng(0).normal(size=(24, 2)) + np.tile([[2, 0], [0, 0]], (12, 1))
    data = {"a": X[:, 0], "b": X[:, 1], "y": [1, 0] * 12, "s": np.arange(24) // 2}
    fit = gk.glm("y ~ a + b + strata(s)", data, "bernoulli", penalty="median")
    expected = gk.glm_arrays(X[::2] - X[1::2], np.ones(12), "bernoulli", penalty="median")
    assert [*fit.params, *fit.bse] == approx([*expected.params, *expected.bse])


def test_inference_is_wald_only(tmp_path):
    fit = gk.glm("low ~ smoke + lwt + I(ptl == 3)", gk.datasets.birthwt(), "bernoulli", penalty="median")
    assert fit.anova()["p_value"].to_numpy() == approx(fit.pvalues.to_numpy()[1:])
    assert "by median bias reduction; Wald intervals" in " ".join(fit.table().footnotes)
    assert "Quasi-complete separation" in str(fit)
    fit.save(tmp_path / "model.json")
    assert str(gk.load(tmp_path / "model.json")) == str(fit)
    with pytest.raises(gk.GlmkitError, match="Profile likelihood needs"):
        fit.conf_int(method="profile")


def test_quasi_families_are_refused():
    with pytest.raises(gk.GlmkitError, match=r"third cumulant.*quasipoisson"):
        gk.glm("breaks ~ wool", gk.datasets.warpbreaks(), "quasipoisson", penalty="median")


def test_ordinal_models_are_refused():
    with pytest.raises(gk.GlmkitError, match="not for ordinal"):
        gk.glm("ftv ~ smoke", gk.datasets.birthwt(), "ordinal", penalty="median")
