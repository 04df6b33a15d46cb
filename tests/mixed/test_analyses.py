"""What a fit with a random intercept gives beyond its estimates."""

import io
import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import glmkit as gk
from glmkit.cli import main
from glmkit.families.links import LINKS
from glmkit.mixed.marginal_means import compute_marginal_means

FORMULA = "y ~ x + arm + (1 | site)"


@pytest.fixture(scope="module")
def data(simulate):
    return simulate("bernoulli", sd=1.5)


@pytest.fixture(scope="module")
def fit(data):
    return gk.glm(FORMULA, data, "bernoulli")


def compute_delta_errors(fit, compute_values):
    model = fit.model
    gradients = [
        np.asarray(compute_values(replace(fit, model=replace(model, coef=model.coef + step))))
        for step in 1e-5 * np.vstack([np.eye(len(model.coef)), -np.eye(len(model.coef))])
    ]
    gradients = np.subtract(*np.split(np.array(gradients), 2)).T / 2e-5
    return np.sqrt(np.vecdot(gradients @ model.covariance, gradients))


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "log"])
@pytest.mark.parametrize("sd", [0.1, 1.0, 4.0])
def test_marginal_means_match_numerical_integration(link, sd):
    def integrate_mean(eta):
        return integrate.quad(
            lambda u: LINKS[link].mean(eta + sd * u) * np.exp(-u * u / 2), -14, 14, epsabs=0
        )[0]

    eta = np.array([-4.0, 0.3, 2.0])
    expected = np.array([integrate_mean(value) for value in eta]) / np.sqrt(2 * np.pi)
    assert_allclose(compute_marginal_means(LINKS[link], eta, sd).mean, expected, 1e-8)


def test_three_kinds_of_prediction(fit, data):
    new = data.head(4).assign(site=["site003", "unseen", None, "site003"], x=[0.0, 1.0, 1.0, np.nan])
    eta = fit.predict(new, scale="link")
    assert_allclose(eta, fit.params["Intercept"] + new[["x", "arm"]] @ fit.params[1:])
    assert_allclose(fit.predict(new, random_effects="zero"), special.expit(eta))
    nodes, weights = special.roots_hermitenorm(100)
    marginal = special.expit(eta.to_numpy()[:, None] + fit.group_sd * nodes) @ weights / weights.sum()
    assert_allclose(fit.predict(new.drop(columns="site")), marginal, 1e-9)
    own = special.expit(eta.iloc[0] + fit.group_effects().loc["site003", "estimate"])
    assert_allclose(fit.predict(new, random_effects="conditional"), [own, *marginal[1:]], 1e-9)
    assert_allclose(fit.residuals("response"), data["y"] - fit.predict(random_effects="conditional"))


def test_prediction_errors_include_the_variance_parameter(fit, data):
    new = data.head(5)
    errors = fit.predict(new, interval="confidence")["std_error"]
    assert_allclose(errors, compute_delta_errors(fit, lambda moved: moved.predict(new)), 1e-6)


def test_conditional_errors_add_the_parameters_uncertainty_to_the_groups(fit, data):
    def predict_conditionally(moved):
        modes = fit.estimate.likelihood.find_conditional_modes(moved.model.coef)
        return moved.predict(data, scale="link") + modes.values[pd.factorize(data["site"], sort=True)[0]]

    own = fit.group_effects().loc[data["site"], "std_error"]
    actual = fit.predict(scale="link", interval="confidence", random_effects="conditional")["std_error"]
    assert_allclose(actual, np.hypot(own, compute_delta_errors(fit, predict_conditionally)), 1e-5)


def test_group_effects_are_posterior_modes(fit, data):
    rows = data[data["site"] == "site001"]
    eta, sign = fit.predict(rows, scale="link"), 2 * rows["y"] - 1
    result = optimize.minimize_scalar(
        lambda b: (b / fit.group_sd) ** 2 / 2 - special.log_expit(sign * (eta + b)).sum()
    )
    assert_allclose(fit.group_effects().loc["site001", "estimate"], result.x, 1e-6)


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_margins_integrate_over_the_intercept(simulate, family):
    data = simulate(family)
    fit = gk.glm("y ~ x + I(x^2) + arm + (1 | site)", data, family)

    def compute_effects(moved):
        slope = (
            moved.predict(data.assign(x=data["x"] + 1e-3)) - moved.predict(data.assign(x=data["x"] - 1e-3))
        ) / 2e-3
        return [slope.mean(), (moved.predict(data.assign(arm=1)) - moved.predict(data.assign(arm=0))).mean()]

    effects = fit.marginal_effects()
    assert_allclose(effects["estimate"], compute_effects(fit), 1e-5)
    assert_allclose(effects["std_error"], compute_delta_errors(fit, compute_effects), 1e-4)
    assert_allclose(fit.adjusted_predictions()["estimate"], fit.predict().mean())


def test_variation_measures_and_boundary_test(fit, data):
    variation, sd = fit.group_variation(), fit.group_variation().loc["sd"]
    assert_allclose(variation.loc["icc"], sd**2 / (sd**2 + np.pi**2 / 3))
    assert_allclose(variation.loc["median_odds_ratio"], np.exp(0.9538726 * sd), 1e-6)
    ordinary = gk.glm("y ~ x + arm", data, "bernoulli")
    expected = stats.chi2.sf(2 * (fit.llf - ordinary.llf), 1) / 2
    assert_allclose(
        [fit.group_test()["p_value"].item(), gk.compare(ordinary, fit)["p_value"].iloc[1]], expected
    )
    other = gk.glm("y ~ x + (1 | row)", data.assign(row=data.index // 4), "bernoulli")
    assert gk.compare(other, fit)["test"].iloc[1] == "none: different random intercepts"
    assert ordinary.group_sd is None


def test_between_group_effects_use_t_everywhere(fit):
    arm = fit.tidy().loc["arm"]
    assert 2 * 30 / (2.2 + 2) < arm["df"] < 2 * 30 / (2 + 2)  # x also varies a little between groups
    assert fit.tidy().loc["x", "df"] > 500
    assert_allclose(arm["p_value"], 2 * stats.t.sf(abs(arm["statistic"]), arm["df"]))
    assert_allclose(arm["conf_high"], arm["estimate"] + stats.t.ppf(0.975, arm["df"]) * arm["std_error"])
    for method, test in [("wald", "wald"), ("profile", "lr")]:
        row = fit.tidy(method=method).loc["arm"]
        ratio = fit.odds_ratios(variables="arm", method=method).iloc[-1]
        assert_allclose([ratio["p_value"], fit.anova(test=test).loc["arm", "p_value"]], row["p_value"], 1e-5)
        assert_allclose(np.log(ratio["conf_low"]), row["conf_low"])
    bound = fit.conf_int(method="profile").loc["arm", "lower"]
    assert_allclose(fit.hypothesis(f"arm = {bound}")["p_value"], 0.05, 1e-4)


def test_crude_columns_keep_the_random_intercept(fit, data):
    crude = gk.glm("y ~ x + (1 | site)", data, "bernoulli")
    text = " ".join(fit.table(digits=4).to_text().split())
    assert f"{np.exp(crude.params['x']):.4f}" in text
    assert "Random intercept for site (30 groups)" in text


def test_only_overdispersion_within_groups_is_noted(simulate):
    assert "Overdispersed" not in str(gk.glm(FORMULA, simulate("poisson", sd=1.5), "poisson"))
    assert "Overdispersed" in str(gk.glm(FORMULA, simulate("negative_binomial"), "poisson"))


def test_cross_validation_holds_out_whole_groups(fit):
    with pytest.raises(gk.GlmkitError, match="exceeds the 30 clusters"):
        fit.evaluate(cv=31)
    assert fit.evaluate(cv=3).metrics["brier"] > fit.evaluate().metrics["brier"]


@pytest.mark.parametrize("term", ["site", "site:arm"])
def test_saved_models_hold_identifiers_only_on_request(data, tmp_path, term):
    fit, path = gk.glm(f"y ~ x + arm + (1 | {term})", data, "bernoulli"), tmp_path / "model.json"
    fit.save(path)
    loaded = gk.load(path)
    assert "site0" not in path.read_text()
    assert str(loaded) == str(fit) == str(pickle.loads(pickle.dumps(fit)))
    assert loaded.predict(data, interval="confidence").equals(fit.predict(interval="confidence"))
    with pytest.raises(gk.GlmkitError, match="include_groups=True"):
        loaded.predict(data, random_effects="conditional")

    fit.save(path, include_groups=True)
    loaded = gk.load(path)
    assert loaded.group_effects().equals(fit.group_effects())
    assert loaded.predict(data, random_effects="conditional").equals(
        fit.predict(random_effects="conditional")
    )


@pytest.mark.parametrize("prefix", ["site", "0", "1"])
def test_command_line(data, fit, tmp_path, capsys, prefix):
    source, model = str(tmp_path / "data.csv"), str(tmp_path / "model.json")
    data.assign(site=prefix + data["site"].str[4:]).to_csv(source, index=False)
    main(
        [
            "fit",
            source,
            FORMULA,
            "--family",
            "bernoulli",
            "--format",
            "json",
            "--save",
            model,
            "--include-groups",
        ]
    )
    record = json.loads(capsys.readouterr().out)
    assert_allclose([record["group_sd"], record["random_intercept"]["sd"]["estimate"]], fit.group_sd)
    for kind in ("marginal", "conditional"):
        main(["predict", model, source, "--random-effects", kind])
        predicted = pd.read_csv(io.StringIO(capsys.readouterr().out))["predicted"]
        assert_allclose(predicted, fit.predict(random_effects=kind), 1e-5)
