import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, stats

import glmkit as gk

FORMULA = "y ~ x + arm + (1 | site)"


def fit_dense_model(data, sd, residual_sd):
    """Return the restricted log-likelihood, the coefficients and their errors, from the full covariance."""
    X, site = np.column_stack([np.ones(len(data)), data[["x", "arm"]]]), data["site"].to_numpy()
    weights = data["w"].to_numpy() if "w" in data else np.ones(len(data))
    precision = np.linalg.inv(sd**2 * (site[:, None] == site) + np.diag(residual_sd**2 / weights))
    information = X.T @ precision @ X
    coef = np.linalg.solve(information, X.T @ precision @ data["y"])
    residual = data["y"].to_numpy() - X @ coef
    deviance = (
        np.linalg.slogdet(information)[1] - np.linalg.slogdet(precision)[1] + residual @ precision @ residual
    )
    llf = -(deviance + (len(data) - 3) * np.log(2 * np.pi)) / 2
    return llf, coef, np.sqrt(np.linalg.inv(information).diagonal())


def test_matches_statsmodels(simulate):
    data = simulate("gaussian")
    fit, model = gk.glm(FORMULA, data, "gaussian"), smf.mixedlm("y ~ x + arm", data, groups=data["site"])
    expected = model.fit(gtol=1e-9)
    assert_allclose(fit.params, expected.fe_params, 1e-5)
    assert_allclose(fit.bse, expected.bse_fe, 5e-3)  # its errors include the variances' uncertainty
    assert_allclose([fit.group_sd**2, fit.dispersion], [expected.cov_re.iloc[0, 0], expected.scale], 1e-4)
    assert_allclose(fit.llf, expected.llf, 1e-9)
    effects = fit.group_effects()
    assert_allclose(
        effects["estimate"], [expected.random_effects[g].item() for g in effects.index], atol=1e-5
    )
    assert_allclose(
        effects["std_error"] ** 2, [expected.random_effects_cov[g].iloc[0, 0] for g in effects.index], 1e-4
    )
    assert_allclose(fit.predict(random_effects="conditional"), expected.fittedvalues, atol=1e-5)
    assert_allclose(fit.residuals("response"), expected.resid, atol=1e-5)
    assert_allclose(gk.compare(fit, fit)["llf"], model.fit(reml=False, gtol=1e-9).llf, 1e-9)


def test_weighted_fit_and_profiles_match_the_dense_likelihood(simulate):
    data = simulate("gaussian", 12, 4).assign(w=lambda data: 0.5 + data.index % 3)
    fit = gk.glm(FORMULA, data, "gaussian", weights="w")
    llf, coef, errors = fit_dense_model(data, fit.group_sd, fit.dispersion**0.5)
    assert_allclose([fit.llf, *fit.params, *fit.bse], [llf, *coef, *errors], 1e-9)

    def compute_statistic(get_sd):
        result = optimize.minimize_scalar(lambda t: -fit_dense_model(data, get_sd(t), t)[0], bounds=(0.1, 5))
        return 2 * (llf + result.fun)

    variation, critical = fit.group_variation(), stats.chi2.ppf(0.95, 1)
    for sd, icc, expected in zip(variation.loc["sd"], variation.loc["icc"], [0, critical, critical]):
        assert_allclose(compute_statistic(lambda _, sd=sd: sd), expected, atol=1e-4)
        assert_allclose(
            compute_statistic(lambda t, icc=icc: t * np.sqrt(icc / (1 - icc))), expected, atol=1e-4
        )
    statistic = compute_statistic(lambda _: 0)
    assert_allclose(
        fit.group_test()[["statistic", "p_value"]], [[statistic, stats.chi2.sf(statistic, 1) / 2]], 1e-5
    )


def test_balanced_between_group_tests_are_those_of_the_group_means(simulate):
    data = simulate("gaussian", 9, 4, is_balanced=True)
    data["arm"] = "arm" + (data["site"].str[-1].astype(int) % 3).astype(str)
    data["x"] -= data.groupby("site")["x"].transform("mean")
    fit = gk.glm(FORMULA, data, "gaussian")
    means = gk.glm("y ~ arm", data.groupby(["site", "arm"])["y"].mean().reset_index(), "gaussian")
    within = gk.glm("y ~ x + site", data, "gaussian")
    columns = ["estimate", "p_value", "conf_low", "conf_high"]

    assert_allclose(fit.tidy().loc[means.params.index, columns], means.tidy()[columns], 1e-6)
    assert_allclose(
        fit.tidy().loc["x", columns].astype(float), within.tidy().loc["x", columns].astype(float), 1e-6
    )
    assert_allclose(fit.anova()["denominator_df"], [26, 6])
    assert_allclose(fit.anova()["p_value"], [within.pvalues["x"], means.anova()["p_value"].item()], 1e-6)
    assert_allclose(fit.hypothesis("arm = 0")["p_value"], means.anova()["p_value"], 1e-6)
    assert_allclose(gk.compare(fit.update(". ~ . - arm"), fit)["p_value"][1:], means.anova()["p_value"], 1e-6)
    assert_allclose(fit.marginal_effects("arm")[columns], means.marginal_effects()[columns], 1e-6)
    assert_allclose(fit.adjusted_predictions("arm"), means.adjusted_predictions("arm"), 1e-6)
    new = pd.DataFrame({"arm": ["arm1"], "x": [0.0]})
    assert_allclose(fit.predict(new, interval="confidence"), means.predict(new, interval="confidence"), 1e-6)
    error = fit.predict(new, interval="confidence")["std_error"]
    expected = np.sqrt(error**2 + fit.group_sd**2 + fit.dispersion)
    assert_allclose(fit.predict(new, interval="prediction")["std_error"], expected)


@pytest.mark.parametrize(("shift", "factor"), [(1e7, 1.0), (0.0, 1e-9), (0.0, 1e9)])
def test_results_follow_the_responses_origin_and_unit(simulate, shift, factor):
    data = simulate("gaussian")
    expected, fit = (
        gk.glm(FORMULA, data.assign(y=y), "gaussian") for y in (data["y"], shift + factor * data["y"])
    )
    assert_allclose(fit.bse, factor * expected.bse, 1e-6)
    assert_allclose(fit.group_variation(), expected.group_variation().mul([factor, 1], axis=0), 1e-6)


def test_zero_variance_is_least_squares(simulate):
    data = simulate("gaussian")
    data["y"] -= data.groupby("site")["y"].transform("mean")
    fit, expected = gk.glm("y ~ arm + (1 | site)", data, "gaussian"), gk.glm("y ~ arm", data, "gaussian")
    assert fit.group_sd == 0 < fit.group_variation().loc["sd", "conf_high"]
    assert_allclose([*fit.bse, fit.dispersion], [*expected.bse, expected.dispersion], 1e-8)
