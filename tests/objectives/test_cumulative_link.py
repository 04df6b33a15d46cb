import numpy as np
import pandas as pd
import pytest
from cumulative import (
    DISTRIBUTIONS,
    build_design,
    compute_covariance,
    compute_hessian,
    compute_log_likelihoods,
    compute_probabilities,
    differentiate,
    get_parameters,
    simulate_ordinal,
)
from numpy.testing import assert_allclose
from scipy import optimize, sparse, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import glmkit as gk

FORMULA = "y ~ x + z + g"


@pytest.mark.parametrize("link", DISTRIBUTIONS)
@pytest.mark.parametrize("level_count", [4, 15])
def test_agrees_with_statsmodels(link, level_count):
    data = simulate_ordinal(link, level_count=level_count)
    fit = gk.glm(FORMULA, data, "ordinal", link=link, offset="w")
    model = OrderedModel(data.y, build_design(data), data.w.to_numpy(), DISTRIBUTIONS[link])
    start = np.r_[fit.params, fit.thresholds.iloc[0], np.log(np.diff(fit.thresholds))]
    expected = model.fit(start + 0.01, method="newton", disp=False, tol=1e-7)
    assert list(fit.params.index) == ["x", "z", "g[T.b]", "g[T.c]"]
    assert_allclose(fit.params, expected.params[:4], atol=1e-5)
    assert_allclose(fit.bse, expected.bse[:4], 1e-4)
    assert_allclose(
        fit.thresholds, model.transform_threshold_params(expected.params.to_numpy())[1:-1], atol=1e-5
    )
    assert_allclose([fit.llf, fit.aic, fit.bic], [expected.llf, expected.aic, expected.bic], 1e-9)


@pytest.mark.parametrize("penalty", [None, "firth", gk.Ridge(2.0), gk.LogF(2)])
def test_two_levels_equal_bernoulli(penalty):
    data = simulate_ordinal(row_count=60, level_count=2)
    fit, expected = (gk.glm(FORMULA, data, family, penalty=penalty) for family in ("ordinal", "bernoulli"))
    pd.testing.assert_frame_equal(fit.tidy(), expected.tidy().iloc[1:], rtol=1e-5)
    assert_allclose(fit.thresholds, -expected.params["Intercept"], 1e-6)
    assert_allclose(fit.predict()[1], expected.predict(), 1e-6)
    assert_allclose([fit.aic, fit.null_deviance], [expected.aic, expected.null_deviance], 1e-7)


def test_two_level_diagnostics_equal_bernoulli():
    data = simulate_ordinal(level_count=2)
    fit, expected = (gk.glm(FORMULA, data, family, cov="HC3") for family in ("ordinal", "bernoulli"))
    assert_allclose(fit.bse, expected.bse[1:], 1e-6)
    assert_allclose(fit.influence(), expected.influence().iloc[:, :2], 1e-5)
    assert_allclose(fit.dfbetas(), expected.dfbetas().iloc[:, 1:], 1e-5, 1e-8)
    for kind in ("deviance", "quantile"):
        assert_allclose(fit.residuals(kind), expected.residuals(kind), 1e-6)


def test_dfbetas_approximate_deletion():
    data = simulate_ordinal()
    fit = gk.glm(FORMULA, data, "ordinal")
    for row in range(4):
        change = fit.params - gk.glm(FORMULA, data.drop(row), "ordinal").params
        assert_allclose(fit.dfbetas(scaled=False).loc[row], change, atol=0.02 * change.abs().max())
    assert fit.influence()["hat"].sum() == pytest.approx(7)


def test_threshold_errors_and_null_model():
    data = simulate_ordinal("probit")
    fit = gk.glm(FORMULA, data, "ordinal", link="probit")
    covariance = compute_covariance(fit, build_design(data), data.y, "probit")
    assert list(fit.thresholds.index) == ["0|1", "1|2", "2|3"]
    assert_allclose(fit.tidy_thresholds()["std_error"], np.sqrt(covariance.diagonal()[4:]), 1e-5)
    assert_allclose(fit.cov_params(), covariance[:4, :4], 1e-4, 1e-8)
    null = gk.glm("y ~ 1", data, "ordinal", link="probit")
    assert_allclose(null.thresholds, stats.norm.ppf([0.25, 0.5, 0.75]), atol=1e-9)
    assert_allclose([null.deviance, fit.null_deviance], 2 * 240 * np.log(4))
    assert null.params.empty and "1|2" in str(null)


@pytest.mark.parametrize("options", [{}, {"penalty": "firth"}, {"cov": "HC3"}, {"cluster": "site"}])
def test_frequency_weights_equal_repeated_rows(options):
    data = simulate_ordinal(row_count=60)
    fit = gk.glm(FORMULA, data, "ordinal", freq_weights="count", **options)
    expected = gk.glm(FORMULA, data.loc[data.index.repeat(data["count"])], "ordinal", **options)
    pd.testing.assert_frame_equal(fit.tidy(), expected.tidy(), rtol=1e-5)
    assert_allclose([fit.llf, fit.bic], [expected.llf, expected.bic])


@pytest.mark.parametrize("link", DISTRIBUTIONS)
def test_sandwiches_equal_their_definitions(link):
    data = simulate_ordinal(link)
    X, y, w = build_design(data), data.y.to_numpy(), data.w.to_numpy()
    fit = gk.glm(FORMULA, data, "ordinal", link=link, weights="w", cov="HC0")

    def sum_rows(parameters):
        return np.bincount(data.site, w * compute_log_likelihoods(parameters, X, y, link))

    scores = w[:, None] * differentiate(lambda p: compute_log_likelihoods(p, X, y, link), get_parameters(fit))
    assert_allclose(scores.sum(axis=0), 0, atol=1e-6)
    informations = -compute_hessian(sum_rows, get_parameters(fit))
    changes = np.linalg.solve(informations.sum(axis=0), scores.T)
    assert_allclose(fit.bse, np.linalg.norm(changes, axis=1)[:4], 1e-5)
    site_scores = differentiate(sum_rows, get_parameters(fit))
    changes = np.linalg.solve(informations.sum(axis=0) - informations, site_scores[:, :, None])[:, :, 0]
    clustered = gk.glm(FORMULA, data, "ordinal", link=link, weights="w", cluster="site")
    errors = np.append(clustered.bse, clustered.tidy_thresholds()["std_error"])
    assert_allclose(errors, np.sqrt(11 / 12) * np.linalg.norm(changes, axis=0), 1e-5)


@pytest.mark.parametrize("link", DISTRIBUTIONS)
def test_firth_estimate_and_profile_bound(link):
    data = simulate_ordinal(link, row_count=32)
    data["top"] = 1.0 * ((data.y == 3) & (data.index % 2 == 0))
    X, y = data[["x", "top"]].to_numpy(), data.y.to_numpy()

    def compute_objective(parameters):
        probabilities = compute_probabilities(parameters, X, link)
        jacobian = differentiate(lambda p: compute_probabilities(p, X, link), parameters)
        information = np.einsum("nk,nka,nkb->ab", 1 / np.maximum(probabilities, 1e-12), jacobian, jacobian)
        return compute_log_likelihoods(parameters, X, y, link).sum() + np.linalg.slogdet(information)[1] / 2

    fit = gk.glm("y ~ x + top", data, "ordinal", link=link, penalty="firth")
    parameters, bound = get_parameters(fit), fit.conf_int().loc["top", "lower"]
    assert fit.penalized_llf == pytest.approx(compute_objective(parameters))
    assert_allclose(differentiate(compute_objective, parameters, 1e-4), 0, atol=1e-5)
    constrained = optimize.minimize(
        lambda free: -compute_objective(np.insert(free, 1, bound)),
        np.delete(parameters, 1),
        method="SLSQP",
        options={"eps": 1e-6, "ftol": 1e-9},
    )
    assert 2 * (fit.penalized_llf + constrained.fun) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-4)


@pytest.mark.parametrize(("link", "size"), [("logit", 1e3), ("probit", 1e4), ("cloglog", 1e3)])
@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.filterwarnings("ignore:The data are all but separated")
def test_row_with_a_huge_offset(link, size, sign):
    data = simulate_ordinal(link, row_count=60)
    offset = sign * size * (data.index == data.y.eq(1).idxmax())
    fit = gk.glm(FORMULA, data, "ordinal", link=link, offset=offset)
    assert fit.converged and np.isfinite(fit.bse).all()
    for bound in fit.conf_int(method="profile").loc["x"]:
        constrained = gk.glm("y ~ z + g", data, "ordinal", link=link, offset=offset + bound * data.x)
        assert constrained.deviance - fit.deviance == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-5)


@pytest.mark.filterwarnings("ignore:The data are all but separated")
@pytest.mark.parametrize("link", DISTRIBUTIONS)
def test_huge_offsets_in_every_row_give_a_stationary_point(link):
    for seed in range(6):
        data = simulate_ordinal(link, row_count=40, seed=seed)
        offset = np.random.default_rng(seed + 10).normal(0, 100, 40)
        fit = gk.glm(FORMULA, data, "ordinal", link=link, offset=offset)
        assert fit.converged
        for change in (-0.1, 0.1):
            moved = offset + (fit.params["x"] + change) * data.x
            constrained = gk.glm("y ~ z + g", data, "ordinal", link=link, offset=moved)
            assert constrained.deviance > fit.deviance - 1e-8


@pytest.mark.parametrize("link", DISTRIBUTIONS)
def test_flat_direction_that_involves_a_threshold(link):
    """Only the last row bounds the coefficient of top and the second threshold, at a distance of 200."""
    data = pd.DataFrame({"x": [0, 1, 2, 3, 4, 5, 0, 0, 0, 0], "top": [0] * 6 + [1] * 4})
    data["y"] = [0, 1, 0, 0, 1, 1, 1, 2, 2, 1]
    extra_row = pd.DataFrame({"x": [0], "top": [0], "y": [2]})
    with pytest.warns(gk.SeparationWarning):
        expected = gk.glm("y ~ x + top", data, "ordinal", link=link)
    with pytest.warns(gk.GlmkitWarning, match="all but separated"):
        fit = gk.glm(
            "y ~ x + top", pd.concat([data, extra_row]), "ordinal", link=link, offset=[0] * 10 + [200]
        )
    assert_allclose([fit.params["x"], fit.bse["x"]], [expected.params["x"], expected.bse["x"]], 1e-6)


def test_ridge_leaves_thresholds_unpenalized():
    data = simulate_ordinal()
    fit = gk.glm(FORMULA, data, "ordinal", penalty=gk.Ridge(3.0))
    score = differentiate(
        lambda p: compute_log_likelihoods(p, build_design(data), data.y).sum(), get_parameters(fit)
    )
    assert_allclose(score, np.append(3 * fit.params, np.zeros(3)), atol=1e-6)


def test_ridge_path_equals_single_fits():
    data = simulate_ordinal()
    path = gk.ridge_path(FORMULA, data, "ordinal", alphas=[1.0, 10.0], cv=None)
    assert_allclose(
        path.params.loc[10.0], gk.glm(FORMULA, data, "ordinal", penalty=gk.Ridge(10.0)).params, atol=5e-3
    )


def test_wide_ridge_fit_is_stationary():
    X, y = sparse.random_array((90, 2001), density=0.01, rng=0).tocsr(), np.arange(90) % 3
    fit = gk.glm_arrays(X, y, "ordinal", penalty=gk.Ridge(1.0))
    bounds = np.r_[-np.inf, fit.thresholds, np.inf][[y, y + 1]] - X @ fit.params.to_numpy()
    assert_allclose((stats.logistic.cdf(bounds).sum(axis=0) - 1) @ X, fit.params, atol=1e-7)


def test_origin_of_a_column_and_aliasing_change_nothing():
    data = simulate_ordinal()
    expected = gk.glm(FORMULA, data, "ordinal")
    with pytest.warns(gk.GlmkitWarning, match="Aliased"):
        fit = gk.glm(f"{FORMULA} + one", data.assign(x=data.x + 1e6, one=1.0), "ordinal")
    assert_allclose(fit.params, [*expected.params, np.nan], 1e-7)
    assert_allclose(fit.bse[:4], expected.bse, 1e-7)
    assert_allclose(fit.thresholds - 1e6 * fit.params["x"], expected.thresholds, atol=1e-6)
    assert_allclose(fit.predict(interval="confidence"), expected.predict(interval="confidence"), 1e-6)


@pytest.mark.parametrize(("row_count", "level_count"), [(400, 400), (30_000, 5), (6000, 300)])
def test_many_levels_or_rows(row_count, level_count):
    data = simulate_ordinal(row_count=row_count, level_count=level_count)
    fit, X = gk.glm(FORMULA, data, "ordinal"), build_design(data)
    cumulative = stats.logistic.cdf(
        np.r_[-np.inf, fit.thresholds, np.inf][[data.y, data.y + 1]] - X @ fit.params
    )
    assert fit.converged and len(fit.thresholds) == level_count - 1
    assert_allclose((cumulative.sum(axis=0) - 1) @ X, 0, atol=1e-6)  # the score in the coefficients
    assert fit.llf == pytest.approx(np.log(cumulative[1] - cumulative[0]).sum())


@pytest.mark.parametrize("rare_level", [-1, 1.5, 9])
def test_level_that_the_pilot_sample_lacks(rare_level):
    data = simulate_ordinal(row_count=20_000).astype({"y": float})
    data.loc[3, "y"] = rare_level
    fit, codes = gk.glm(FORMULA, data, "ordinal"), pd.factorize(data.y, sort=True)[0]
    score = differentiate(
        lambda p: compute_log_likelihoods(p, build_design(data), codes).sum(), get_parameters(fit), 1e-7
    )
    assert_allclose(score, 0, atol=1e-2)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_arrays_need_no_constant(convert):
    data = simulate_ordinal()
    X, expected = convert(build_design(data)), gk.glm(FORMULA, data, "ordinal", cov="HC0")
    fit = gk.glm_arrays(X, data.y, "ordinal", cov="HC0")
    assert_allclose(get_parameters(fit), get_parameters(expected))
    assert_allclose(fit.bse, expected.bse)
    assert_allclose(fit.predict(X, interval="confidence"), expected.predict(interval="confidence"))
    assert_allclose(fit.predict(), expected.predict())
