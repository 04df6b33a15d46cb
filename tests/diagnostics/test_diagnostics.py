"""Residuals, influence and measures of fit, against statsmodels, R and their definitions."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import glmkit as gk
from glmkit.diagnostics.goodness_of_fit import build_overdispersion_note

BIRTHS, WARP = gk.datasets.birthwt(), gk.datasets.warpbreaks()
X = sm.add_constant(BIRTHS[["age", "lwt", "smoke"]])
FAMILIES = [
    ("low", "bernoulli", None, sm.families.Binomial()),
    ("low", "bernoulli", "probit", sm.families.Binomial(sm.families.links.Probit())),
    ("ftv", "poisson", None, sm.families.Poisson()),
    ("bwt", "gaussian", None, sm.families.Gaussian()),
    ("bwt", "gamma", None, sm.families.Gamma()),
]


@pytest.mark.filterwarnings("ignore:The InversePower")
@pytest.mark.parametrize("response, family, link, reference_family", FAMILIES)
def test_residuals_and_influence_agree_with_statsmodels(response, family, link, reference_family):
    weights = 1.0 + BIRTHS.ui
    fit = gk.glm_arrays(X, BIRTHS[response], family, link=link, weights=weights)
    reference = sm.GLM(BIRTHS[response], X, reference_family, var_weights=weights).fit(tol=1e-13)
    for kind in ("response", "pearson", "deviance"):
        assert_allclose(fit.residuals(kind), getattr(reference, f"resid_{kind}"), 1e-5, 1e-7)
    expected, table = reference.get_influence(observed=False), fit.influence()
    assert_allclose(table["hat"], expected.hat_matrix_diag, 1e-5)
    assert_allclose(table["cooks_distance"], expected.cooks_distance[0], 1e-5, 1e-10)
    assert_allclose(table["std_pearson"], expected.resid_studentized, 1e-5, 1e-7)
    if family != "gamma":  # statsmodels has the sign wrong under a decreasing link
        assert_allclose(fit.dfbetas(scaled=False), expected.d_params, 1e-4, 1e-9)


def test_dfbetas_under_a_decreasing_link_approximate_deletion():
    fit, refit = (gk.glm("bwt ~ age + lwt", data, "gamma") for data in (BIRTHS, BIRTHS.drop(5)))
    assert_allclose(fit.dfbetas(scaled=False).loc[5], fit.params - refit.params, 0.02)


def test_standardized_deviance_residuals_are_those_of_r():
    fit = gk.glm("low ~ age + factor(race)*smoke + lwt", BIRTHS, "bernoulli")
    assert_allclose(fit.influence()["std_deviance"][:2], [-0.7475493867, -0.7405771990], 1e-6)


def test_dfbetas_of_least_squares_are_exact():
    expected = sm.OLS(BIRTHS.bwt, X).fit().get_influence().dfbetas
    assert_allclose(gk.glm_arrays(X, BIRTHS.bwt, "gaussian").dfbetas(), expected, 1e-6, 1e-10)


def test_categorical_influence_is_near_that_of_deletion():
    fit = gk.glm("race ~ age + smoke", BIRTHS, "categorical")
    refit = gk.glm("race ~ age + smoke", BIRTHS.drop(5), "categorical")
    change, step = (fit.params - refit.params).T.stack(), fit.dfbetas(scaled=False).loc[5]
    assert_allclose(step, change, 0.05, 1e-4)
    table = fit.influence()
    assert table["hat"].sum() == pytest.approx(6)
    assert table.loc[5, "cooks_distance"] == pytest.approx(step @ np.linalg.solve(fit.cov_params(), step) / 6)
    observed = pd.get_dummies(BIRTHS.race).to_numpy()
    assert_allclose(fit.residuals("response"), observed - fit.predict())
    assert_allclose(fit.residuals("pearson"), (observed - fit.predict()) / fit.predict() ** 0.5)
    assert (fit.residuals() ** 2).sum() == pytest.approx(fit.deviance)


@pytest.mark.parametrize(
    "response, family", [("low", "bernoulli"), ("bwt", "gaussian"), ("race", "categorical")]
)
def test_counts_equal_repeated_rows(response, family):
    counts, formula = 1 + BIRTHS.ftv, f"{response} ~ age + smoke"
    counted = gk.glm(formula, BIRTHS, family, freq_weights=counts)
    repeated = gk.glm(formula, BIRTHS.loc[BIRTHS.index.repeat(counts)], family)
    for analysis in ("residuals", "influence", "dfbetas"):
        expected = getattr(repeated, analysis)().groupby(level=0).first()
        assert_allclose(getattr(counted, analysis)(), expected, 1e-5, 1e-9)
    assert_allclose(counted.r_squared(), repeated.r_squared())
    assert_allclose(counted.vif(), repeated.vif())


def test_rows_keep_their_labels():
    data = BIRTHS.assign(age=BIRTHS.age.mask(BIRTHS.ui == 1)).rename(index="row {}".format)
    fit = gk.glm("low ~ age", data, "bernoulli")
    for result in (fit.residuals(), fit.influence(), fit.dfbetas()):
        assert result.index.equals(data.dropna().index)


def test_separated_fits_describe_the_limiting_model():
    data = BIRTHS.assign(tiny=1 * (BIRTHS.bwt < 1600))
    with pytest.warns(gk.SeparationWarning):
        fit = gk.glm("low ~ age + tiny", data, "bernoulli")
    rest, is_separated = gk.glm("low ~ age", data[data.tiny == 0], "bernoulli"), data.tiny == 1
    assert_allclose(fit.influence()[~is_separated], rest.influence(), 1e-6)
    assert_allclose(fit.dfbetas()[~is_separated], rest.dfbetas().assign(tiny=np.nan), 1e-5)
    for kind in ("response", "pearson", "deviance"):
        assert not fit.residuals(kind)[is_separated].any()
    assert np.isfinite(fit.residuals("quantile")).all()
    with pytest.raises(gk.GlmkitError, match="firth"):
        fit.vif()


def test_a_row_of_leverage_one_has_no_distance():
    table = gk.glm("y ~ g", {"y": [5, 1, 2, 4], "g": list("abbb")}, "poisson").influence()
    assert_allclose(table["hat"], [1, 1 / 3, 1 / 3, 1 / 3])
    assert list(table["cooks_distance"].isna()) == [True, False, False, False]


@pytest.mark.parametrize(
    "family",
    ["bernoulli", "binomial", "poisson", "negative_binomial", "gaussian", "gamma", "inverse_gaussian"],
)
def test_quantile_residuals_are_normal_under_the_model(family):
    rng, n = np.random.default_rng(3), 4000
    x, w = rng.normal(size=n), rng.integers(1, 5, n)
    mean = np.exp(x / 2)
    y = {
        "bernoulli": rng.binomial(1, mean / (1 + mean)),
        "binomial": rng.binomial(w, mean / (1 + mean)) / w,
        "poisson": rng.poisson(w * mean) / w,
        "negative_binomial": rng.negative_binomial(2, 2 / (2 + mean)),
        "gaussian": rng.normal(mean, w**-0.5),
        "gamma": rng.gamma(2 * w, mean / (2 * w)),
        "inverse_gaussian": rng.wald(mean, 3 * w),
    }[family]
    link = "logit" if family in ("bernoulli", "binomial") else "log"
    weights = None if family in ("bernoulli", "negative_binomial") else w
    fit = gk.glm("y ~ x", {"x": x, "y": y}, family, link=link, weights=weights)
    scores = fit.residuals("quantile")
    assert stats.kstest(scores, "norm").pvalue > 0.01
    assert np.corrcoef(scores, fit.residuals())[0, 1] > 0.7
    assert scores.equals(fit.residuals("quantile"))


def test_quantile_residuals_are_accurate_in_extreme_tails():
    fit = gk.glm("y ~ 1", {"y": [2] * 99 + [60]}, "poisson")
    low, high = stats.norm.isf(stats.poisson.sf([59, 60], 2.58))
    assert 15 < low < fit.residuals("quantile", seed=None).iloc[-1] < high


def test_undefined_residuals_are_refused():
    with pytest.raises(gk.GlmkitError, match="known distribution"):
        gk.glm("breaks ~ wool", WARP, "quasipoisson").residuals("quantile")
    with pytest.raises(gk.GlmkitError, match="whole counts"):
        gk.glm("low ~ age", BIRTHS, "bernoulli", weights=BIRTHS.lwt / 100, cov="model").residuals("quantile")
    weighted = gk.glm("low ~ age", BIRTHS, "bernoulli", weights=BIRTHS.lwt / 100)  # sampling weights
    assert weighted.residuals("quantile").std() == pytest.approx(1, abs=0.15)
    with pytest.raises(gk.GlmkitError, match="Choose from"):
        gk.glm("low ~ age", BIRTHS, "bernoulli").residuals("partial")


@pytest.mark.parametrize("cov", ["model", "HC3"])
def test_vif_is_that_of_car(cov):
    data = BIRTHS.assign(age=BIRTHS.age + 1e7)
    table = gk.glm("low ~ age + factor(race) + smoke + lwt", data, "bernoulli", cov=cov).vif()
    assert_allclose(table["vif"], [1.051052711, 1.461976592, 1.301875754, 1.128238520], 1e-6)
    assert table.loc["factor(race)", "se_factor"] == pytest.approx(1.099600946)


def test_vif_of_aliased_terms_is_infinite():
    with pytest.warns(gk.GlmkitWarning, match="Aliased"):
        table = gk.glm("bwt ~ age + lwt + I(1 - age)", BIRTHS, "gaussian").vif()
    assert_allclose(table["vif"], [np.inf, 1 / (1 - BIRTHS.age.corr(BIRTHS.lwt) ** 2), np.inf])
    assert gk.glm("bwt ~ 1", BIRTHS, "gaussian").vif().empty


def test_r_squared():
    reference = sm.Logit(BIRTHS.low, X).fit(disp=0)
    actual = gk.glm_arrays(X, BIRTHS.low, "bernoulli").r_squared()
    cox_snell = 1 - np.exp(-reference.llr / 189)
    tjur = pd.Series(reference.predict()).groupby(BIRTHS.low).mean().diff()[1]
    expected = [reference.prsquared, cox_snell / (1 - np.exp(2 * reference.llnull / 189)), tjur]
    assert_allclose(actual[["mcfadden", "nagelkerke", "tjur"]], expected, 1e-6)
    reference = sm.OLS(BIRTHS.bwt, X).fit()
    assert_allclose(
        gk.glm_arrays(X, BIRTHS.bwt, "gaussian").r_squared(), [reference.rsquared, reference.rsquared_adj]
    )
    actual = gk.glm_arrays(X, BIRTHS.ftv, "poisson").r_squared()
    assert actual["mcfadden"] == pytest.approx(sm.Poisson(BIRTHS.ftv, X).fit(disp=0).prsquared, 1e-5)


def test_r_squared_is_invariant_to_grouping_rows():
    groups = BIRTHS.groupby(["race", "smoke"]).low.agg(s="sum", n="size").reset_index()
    grouped = gk.glm("cbind(s, n - s) ~ race + smoke", groups, "binomial").r_squared()
    assert_allclose(grouped[1:], gk.glm("low ~ race + smoke", BIRTHS, "bernoulli").r_squared()[1:])


def test_significant_overdispersion_is_reported():
    fit = gk.glm("breaks ~ wool*tension", WARP, "poisson")
    assert "3.8 times" in build_overdispersion_note(fit) and "negative_binomial" in str(fit)
    assert "quasibinomial" in build_overdispersion_note(
        gk.glm("cbind(breaks, 80 - breaks) ~ wool", WARP, "binomial")
    )
    assert not build_overdispersion_note(gk.glm("breaks ~ wool", WARP, "quasipoisson"))
    assert not build_overdispersion_note(gk.glm("breaks ~ wool", WARP, "poisson", cov="HC0"))
    assert not build_overdispersion_note(gk.glm("low ~ age", BIRTHS, "bernoulli", weights=np.full(189, 9)))


def test_overdispersion_note_has_few_false_positives():
    rng, false_positive_count = np.random.default_rng(4), 0
    for scale in np.tile([-3.0, 2.0], 50):  # small counts give Pearson's statistic a high variance
        x = 2 * rng.normal(size=200)
        fit = gk.glm("y ~ x", {"x": x, "y": rng.poisson(np.exp(scale + x))}, "poisson")
        false_positive_count += bool(build_overdispersion_note(fit))
    assert false_positive_count <= 1


def test_a_ridge_fit_has_residuals_but_no_tests():
    fit = gk.glm("low ~ age + lwt", BIRTHS, "bernoulli", penalty=gk.Ridge(5.0))
    assert_allclose(fit.residuals("response"), BIRTHS.low - fit.predict())
    assert 0 < fit.r_squared()["tjur"] < 1
    for analysis in (fit.anova, fit.hypothesis, fit.influence, fit.dfbetas, fit.vif):
        with pytest.raises(gk.GlmkitError, match="standard errors"):
            analysis()


@pytest.mark.parametrize("family", ["bernoulli", "gaussian", "categorical"])
def test_residuals_detect_a_modified_input_array(family):
    rng, n = np.random.default_rng(0), 60_000
    X = np.column_stack([np.ones(n), rng.normal(size=(n, 9))])
    y = rng.integers(2 + (family != "bernoulli"), size=n)
    options = {"weights": rng.integers(1, 3, n), "freq_weights": rng.integers(1, 4, n)}
    fit = gk.glm_arrays(X, y, family, **options)
    table = pd.DataFrame(X[:, 1:]).add_prefix("x").assign(y=y)
    assert_allclose(fit.residuals(), gk.glm("y ~ .", table, family, **options).residuals(), atol=1e-7)
    X[7, 3] += 0.1
    with pytest.raises(gk.GlmkitError, match="was modified after fitting"):
        fit.residuals()
