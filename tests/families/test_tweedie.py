"""The Tweedie family, against its definition as a Poisson mixture of gamma distributions."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy import optimize, special, stats

import glmkit as gk
from glmkit.families import Tweedie


def simulate_amounts(row_count=120, power=1.4, dispersion=2.0):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=row_count), rng.uniform(0.5, 2, row_count)
    rate, shape, scale = convert_parameters(np.exp(0.5 + 0.5 * x), dispersion / weights, power)
    return pd.DataFrame({"y": rng.gamma(rng.poisson(rate) * shape, scale), "x": x, "w": weights})


def convert_parameters(mean, dispersion, power):
    rate, shape = mean ** (2 - power) / (dispersion * (2 - power)), (2 - power) / (power - 1)
    return rate, shape, mean / (rate * shape)


def compute_log_density(y, mean, dispersion, power, term_count=150):
    rate, shape, scale = convert_parameters(mean, dispersion, power)
    counts = np.arange(1, term_count)[:, None]
    terms = stats.poisson.logpmf(counts, rate) + stats.gamma.logpdf(
        np.where(y > 0, y, 1), counts * shape, scale=scale
    )
    return np.where(y > 0, special.logsumexp(terms, axis=0), -rate)


@pytest.mark.parametrize("power", [1.01, 1.2, 1.5, 1.9, 1.99])
@pytest.mark.parametrize("dispersion", [0.05, 1.0, 30.0])
def test_density_and_tails_match_the_mixture(power, dispersion):
    family, y, mean = Tweedie(power=power), np.array([0, 0.01, 0.7, 2.0, 2.1, 9.0]), np.full(6, 2.0)
    loss = family.evaluate_rows(y, np.log(mean)).loss
    expected = compute_log_density(y, mean, dispersion, power, 4000)
    assert family.log_constant(y, 1.0, dispersion) - loss / dispersion == approx(expected, abs=1e-9)

    rate, shape, scale = convert_parameters(2.0, dispersion, power)
    counts = np.arange(1, 4000)[:, None]
    weights, amounts = stats.poisson.pmf(counts, rate), stats.gamma(counts * shape, scale=scale)
    lower, upper = family.compute_tails(y, mean, np.full(6, 1 / dispersion))
    assert lower == approx(np.exp(-rate) + (weights * amounts.cdf(y)).sum(axis=0), rel=1e-8, abs=1e-300)
    assert upper == approx((weights * amounts.sf(y)).sum(axis=0), rel=1e-8, abs=1e-300)


@pytest.mark.parametrize("power", [1.05, 1.5, 1.95])
@pytest.mark.parametrize("dispersion", [0.1, 3.0])
def test_scores_match_differences_of_the_mixture(power, dispersion):
    y, mean, step = np.array([0, 0.01, 0.7, 2.1, 9.0]), np.full(5, 2.0), 1e-5

    def differentiate(function, log_change, power_change):
        lower, upper = (
            np.array(function(dispersion * np.exp(h * log_change), power + h * power_change))
            for h in (-step, step)
        )
        return approx((upper - lower) / (2 * step), rel=1e-5, abs=1e-5)

    def compute_density(dispersion, power):
        return compute_log_density(y, mean, dispersion, power, 4000)

    def compute_scores(dispersion, power):
        return Tweedie(power=power).compute_scores(y, np.log(mean), np.full(5, 1 / dispersion))

    scores = compute_scores(dispersion, power)
    assert scores.dispersion_score == differentiate(compute_density, 1, 0)
    assert scores.power_score == differentiate(compute_density, 0, 1)
    assert np.array([-scores.dispersion_information - scores.dispersion_score, scores.cross_derivative]) == (
        differentiate(lambda *point: compute_scores(*point)[::2], 1, 0)
    )


def test_fixed_power_matches_statsmodels():
    data = simulate_amounts()
    fit = gk.glm("y ~ x", data, Tweedie(power=1.3), weights="w")
    family = sm.families.Tweedie(var_power=1.3)
    expected = sm.GLM(data["y"], sm.add_constant(data["x"]), family, var_weights=data["w"]).fit(tol=1e-13)
    assert [*fit.params, *fit.bse, fit.deviance] == approx(
        [*expected.params, *expected.bse, expected.deviance]
    )
    assert (fit.power, fit.aic) == (1.3, approx(6 - 2 * fit.llf))


def test_estimated_power_maximizes_the_likelihood():
    data = simulate_amounts()
    y, x, weights = data.to_numpy().T
    fit = gk.glm("y ~ x", data, "tweedie", weights="w")

    def compute_loss(values):
        return -compute_log_density(
            y, np.exp(values[0] + values[1] * x), values[2] / weights, values[3], 50
        ).sum()

    bounds = [(-2, 2), (-2, 2), (1, 4), (1.2, 1.7)]
    expected = optimize.minimize(compute_loss, [0.5, 0.5, 2, 1.4], bounds=bounds, tol=1e-13)
    assert [*fit.params, fit.power] == approx(expected.x[[0, 1, 3]], abs=1e-5)
    assert fit.aic == approx(2 * expected.fun + 8)


def test_likelihood_is_the_maximum_that_gave_the_power():
    """Amounts near whole numbers give the dispersion a local maximum near each of 1, 1/2, 1/3..."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=60)
    y = rng.gamma(50 * rng.poisson(np.exp(1 + x / 2)), 0.02)
    fit = gk.glm("y ~ x", {"x": x, "y": y}, "tweedie")
    mean, dispersions = fit.predict().to_numpy(), np.geomspace(0.2, 3, 300)
    best = max(compute_log_density(y, mean, dispersion, fit.power).sum() for dispersion in dispersions)
    assert best <= fit.llf < best + 0.5


def test_local_maximum_in_the_power_warns():
    rng, power = np.random.default_rng(25), 1.015
    x = rng.normal(size=150)
    mean = np.exp(rng.uniform(0, 2.5) + x / 2)
    rate, shape, scale = convert_parameters(mean, 1.0, power)
    y = rng.gamma(rng.poisson(rate) * shape, scale)
    with pytest.warns(gk.GlmkitWarning, match="power is a local maximum"):
        fit = gk.glm("y ~ x", {"x": x, "y": y}, "tweedie")
    assert fit.llf < compute_log_density(y, mean, 1.0, power).sum()


def test_restarted_power_search_stops_at_the_boundary(monkeypatch):
    """A search restarts from the last power after a better optimum. This one's root is just below 1.01."""
    monkeypatch.setattr("glmkit.solver.nuisance.INITIAL_POWER", 1.011)
    y = np.random.default_rng(1).gamma(80 * np.random.default_rng(0).poisson(1.0, 200), 1 / 80)
    with pytest.warns(gk.GlmkitWarning, match="1.01, on the boundary"):
        assert gk.glm("y ~ 1", {"y": y}, "tweedie").power == approx(1.01)


def test_power_is_invariant_to_units_and_row_grouping():
    data = simulate_amounts().assign(n=[1, 2, 3] * 40)
    expected = gk.glm("y ~ x", data.loc[data.index.repeat(data["n"])], "tweedie")
    grouped = gk.glm("y ~ x", data, "tweedie", freq_weights="n")
    assert [grouped.power, grouped.llf] == approx([expected.power, expected.llf])
    assert gk.glm("I(1e6 * y) ~ x", data, "tweedie", freq_weights="n").power == approx(expected.power)


def test_level_of_zeros_is_separated():
    data = simulate_amounts().assign(g=[1] * 8 + [0] * 112)
    data.loc[:7, "y"] = 0.0
    with pytest.warns(gk.SeparationWarning):
        fit = gk.glm("y ~ x + g", data, "tweedie")
    expected = gk.glm("y ~ x", data[8:], "tweedie")
    assert [*fit.params, fit.power, fit.llf] == approx(
        [*expected.params, -np.inf, expected.power, expected.llf]
    )
    for penalty in ("firth", "median", gk.LogF(1)):
        penalized = gk.glm("y ~ x + g", data, "tweedie", penalty=penalty)
        assert penalized.converged and np.isfinite(penalized.conf_int()).all(axis=None)


def test_power_on_the_boundary_warns():
    data = simulate_amounts().assign(y=np.random.default_rng(1).lognormal(size=120))
    with pytest.warns(gk.GlmkitWarning, match="1.99, on the boundary.*gamma"):
        assert gk.glm("y ~ x", data, "tweedie").power == approx(1.99)
    with pytest.warns(gk.GlmkitWarning, match="do not determine the power"):
        gk.glm("I(exp(x)) ~ x", data, "tweedie")


def test_quantile_residuals_are_normal():
    fit = gk.glm("y ~ x", simulate_amounts(2000), Tweedie(power=1.4), weights="w")
    assert stats.kstest(fit.residuals("quantile"), "norm").pvalue > 0.05


def test_saving_and_pickling_keep_the_power(tmp_path):
    fit = gk.glm("y ~ x", simulate_amounts(), "tweedie")
    fit.save(tmp_path / "model.json")
    for restored in (gk.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert (restored.power, restored.aic, str(restored)) == (fit.power, fit.aic, str(fit))


def test_compare_tests_terms_at_one_power():
    data = simulate_amounts()
    small, large = (gk.glm(formula, data, "tweedie") for formula in ("y ~ 1", "y ~ x"))
    assert gk.compare(small, large)["p_value"].iloc[1] == approx(large.anova()["p_value"].iloc[0])
    small, large = gk.glm("y ~ 1", data, Tweedie(power=1.2)), gk.glm("y ~ x", data, Tweedie(power=1.6))
    assert np.isnan(gk.compare(small, large)["p_value"].iloc[1])


@pytest.mark.parametrize("power", [1, 2, 0.5, np.nan, "1.5"])
def test_invalid_power_is_refused(power):
    with pytest.raises(gk.GlmkitError, match="strictly between 1 and 2"):
        Tweedie(power=power)
