"""Sandwich covariances, against R's sandwich package, statsmodels and their definitions."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import linalg, sparse

import glmkit as gk

BIRTHS = gk.datasets.birthwt().assign(clinic=lambda d: np.arange(len(d)) % 23)
FORMULA = "low ~ age + factor(race)*smoke + lwt"
ROBUST = [{"cov": "HC0"}, {"cov": "HC1"}, {"cov": "HC2"}, {"cov": "HC3"}, {"cluster": "clinic"}]
ROBUST += [{"cluster": "clinic", "cov": "CR1"}]


@pytest.mark.parametrize(
    "cov, expected",
    [
        ("HC0", [0.03462710599, 0.62456071890]),
        ("HC1", [0.03538407207, 0.63821393265]),
        ("HC2", [0.03568893673, 0.63600795355]),
        ("hc3", [0.03681536065, 0.64772875007]),
    ],
)
def test_logistic_errors_are_those_of_r(cov, expected):
    assert_allclose(gk.glm(FORMULA, BIRTHS, "bernoulli", cov=cov).bse[["age", "smoke"]], expected, 1e-6)


@pytest.mark.parametrize("cov", ["HC0", "HC1", "HC2", "HC3"])
def test_weighted_least_squares_errors_are_those_of_statsmodels(cov):
    X, weights = sm.add_constant(BIRTHS[["age", "lwt"]]), 1.0 + BIRTHS.ftv
    expected = sm.WLS(BIRTHS.bwt, X, weights).fit(cov_type=cov).cov_params()
    fit = gk.glm_arrays(X, BIRTHS.bwt, "gaussian", weights=weights, cov=cov)
    assert_allclose(fit.cov_params(), expected, 1e-8)


@pytest.mark.parametrize("options", ROBUST)
@pytest.mark.parametrize(
    "response, family", [("low", "bernoulli"), ("race", "categorical"), ("bwt", "gamma")]
)
def test_counts_equal_repeated_rows(options, response, family):
    data = BIRTHS.assign(n=1 + BIRTHS.ftv, w=1 + BIRTHS.ui)
    formula, repeated = f"{response} ~ age + smoke", data.loc[data.index.repeat(data.n)].reset_index()
    counted = gk.glm(formula, data, family, weights="w", freq_weights="n", **options)
    expected = gk.glm(formula, repeated, family, weights="w", **options)
    assert_allclose(counted.cov_params(), expected.cov_params(), 1e-6)


@pytest.mark.parametrize("cov, power", [("HC0", 0), ("HC2", 0.5), ("HC3", 1)])
def test_categorical_sandwich_follows_its_definition(cov, power):
    fit = gk.glm("race ~ age + smoke", BIRTHS, "categorical", cov=cov)
    bread = gk.glm("race ~ age + smoke", BIRTHS, "categorical").cov_params().to_numpy()
    scores = []
    for row, mean in zip(BIRTHS.itertuples(), fit.predict().to_numpy()[:, 1:]):
        Z = np.kron(np.eye(2), [1, row.age, row.smoke])
        rest = np.eye(2) - (np.diag(mean) - np.outer(mean, mean)) @ Z @ bread @ Z.T
        scores.append(Z.T @ linalg.fractional_matrix_power(rest, -power) @ ((row.race == np.r_[2, 3]) - mean))
    assert_allclose(fit.cov_params(), bread @ np.transpose(scores) @ scores @ bread, 1e-6)


def test_clusters_take_any_label_and_need_no_cov():
    expected = gk.glm(FORMULA, BIRTHS, "bernoulli", cov="cluster", cluster="clinic").bse
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(BIRTHS.clinic, "D")
    for labels in (
        "c" + BIRTHS.clinic.astype(str),
        BIRTHS.clinic / 7,
        dates,
        BIRTHS.clinic.astype("category"),
    ):
        assert_allclose(gk.glm(FORMULA, BIRTHS, "bernoulli", cluster=labels).bse, expected, 1e-10)


def test_clusters_may_span_chunks_in_every_storage():
    rng, n = np.random.default_rng(0), 70_000
    data = pd.DataFrame(
        {"x": rng.normal(size=n), "g": rng.integers(20, size=n), "id": rng.integers(90, size=n)}
    )
    y = data["y"] = rng.poisson(np.exp(data.x / 3 + data.id / 100))
    X = np.column_stack([np.ones(n), data.x, np.eye(20)[data.g, 1:]])
    baseline = gk.glm_arrays(X, y, "poisson")
    sums = pd.DataFrame(X * (y - baseline.predict().to_numpy())[:, None]).groupby(data.id).sum().to_numpy()
    bread = baseline.cov_params().to_numpy()
    expected = np.sqrt(np.diag(bread @ sums.T @ sums @ bread) * 90 / 89)
    assert_allclose(gk.glm("y ~ x + factor(g)", data, "poisson", cluster="id", cov="CR1").bse, expected, 1e-6)
    for stored in (X, sparse.csr_array(X)):
        assert_allclose(gk.glm_arrays(stored, y, "poisson", cluster=data.id, cov="CR1").bse, expected, 1e-6)


def test_categorical_clusters_of_one_row_give_hc0():
    clustered = gk.glm("race ~ age + smoke", BIRTHS, "categorical", cluster=np.arange(189), cov="CR1")
    baseline = gk.glm("race ~ age + smoke", BIRTHS, "categorical", cov="HC0")
    assert_allclose(clustered.cov_params(), baseline.cov_params() * 189 / 188, 1e-8)


@pytest.mark.parametrize("options", ROBUST)
def test_origin_and_aliased_columns_change_nothing(options):
    expected = gk.glm("low ~ age + lwt", BIRTHS, "bernoulli", **options).bse[["age", "lwt"]]
    with pytest.warns(gk.GlmkitWarning, match="Aliased"):
        moved = BIRTHS.assign(age=BIRTHS.age + 1e8)
        fit = gk.glm("low ~ age + lwt + I(2*lwt)", moved, "bernoulli", **options)
    assert_allclose(fit.bse[["age", "lwt"]], expected, 1e-6)


@pytest.mark.parametrize("options", [{"cov": "HC0"}, {"cov": "HC3"}, {"cluster": "clinic"}])
def test_separated_fits_get_the_sandwich_of_the_limiting_model(options):
    data = BIRTHS.assign(tiny=1 * (BIRTHS.bwt < 1600))
    with pytest.warns(gk.SeparationWarning):
        fit = gk.glm("low ~ age + tiny", data, "bernoulli", **options)
    rest = gk.glm("low ~ age", data[data.tiny == 0], "bernoulli", **options)
    assert_allclose(fit.bse, [*rest.bse, np.nan], 1e-6)
    assert np.isnan(fit.pvalues["tiny"])
    with pytest.warns(gk.SeparationWarning, match="too small"):
        gk.glm("low ~ age + tiny", data, "bernoulli", penalty="firth", **options)


def test_a_row_of_leverage_one_is_reported():
    data = pd.DataFrame({"y": [5.0, 1, 2, 4, 9], "g": list("abbbb")})
    with pytest.warns(gk.GlmkitWarning, match="leverage of 1"):
        fit = gk.glm("y ~ g", data, "gaussian", cov="HC3")
    assert fit.bse["Intercept"] == pytest.approx(fit.dispersion**0.5)
    with pytest.warns(gk.GlmkitWarning, match="fitted exactly"):
        gk.glm("y ~ g", data, "gaussian", cov="HC0")


def test_clusters_that_cannot_carry_the_model_are_reported():
    with pytest.warns(gk.GlmkitWarning, match="3 clusters for 4 coefficients"):
        fit = gk.glm("low ~ age + lwt + smoke", BIRTHS, "bernoulli", cluster="race")
    with pytest.warns(gk.GlmkitWarning, match="singular"):
        assert np.isnan(fit.hypothesis()["p_value"].item())
    with pytest.warns(gk.GlmkitWarning, match="single cluster"):
        gk.glm("bwt ~ age + I(clinic == 3)", BIRTHS, "gaussian", cluster="clinic")


@pytest.mark.parametrize(
    "options, message",
    [
        ({"cov": "HC9"}, "Choose one of"),
        ({"cov": "cluster"}, "cluster="),
        ({"cov": "HC1", "cluster": "clinic"}, "Remove either"),
        ({"cluster": np.ones(189)}, "one cluster"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(gk.GlmkitError, match=message):
        gk.glm("low ~ age", BIRTHS, "bernoulli", **options)


def test_a_saturated_model_has_no_sandwich():
    with pytest.raises(gk.GlmkitError, match="more observations"):
        gk.glm("y ~ g", {"y": [3, 5], "g": ["a", "b"]}, "poisson", cov="HC1")


@pytest.mark.parametrize(
    "options",
    [
        {"cov": "HC0"},
        {"cluster": "clinic", "correlation": "exchangeable"},
        {"survey": gk.Survey(psu="clinic")},
    ],
)
def test_an_exact_fit_is_named_as_the_cause_of_zero_standard_errors(options):
    with pytest.warns(gk.GlmkitWarning, match="all robust standard errors are 0"):
        gk.glm("y ~ age", BIRTHS.assign(y=0.0), "gaussian", **options)
