"""Tests of terms and of nested fits. The figures are from R's anova, car::Anova, MASS and logistf."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

BIRTHS, WARP = gk.datasets.birthwt(), gk.datasets.warpbreaks()
FORMULA = "low ~ age + factor(race)*smoke + lwt"


def fit_logit(formula, data=BIRTHS, **options):
    return gk.glm(formula, data, "bernoulli", **options)


def test_type_two():
    table = fit_logit(FORMULA).anova()
    assert list(table.index) == ["age", "factor(race)", "smoke", "lwt", "factor(race):smoke"]
    assert list(table["df"]) == [1, 2, 1, 1, 2]
    assert_allclose(table["statistic"], [0.3170549632, 8.3021184414, 8.0834029211, 3.7368808578, 2.282871027])
    assert table.loc["smoke", "p_value"] == pytest.approx(0.004467248202)


def test_sequential():
    expected = [2.760037732, 3.784452641, 9.265308426, 4.284962861, 2.282871027]
    assert_allclose(fit_logit(FORMULA).anova(sequential=True)["statistic"], expected)


def test_robust_covariance_gives_wald_tests():
    fit = fit_logit(FORMULA, cov="HC3")
    expected = [0.2909542821, 5.8724079605, 5.8902405566, 3.3330060792, 1.9964085571]
    assert_allclose(fit.anova()["statistic"], expected, 1e-6)
    with pytest.raises(gk.GlmkitError, match="test='wald'"):
        fit.anova(test="lr")


def test_estimated_dispersion_gives_f_tests():
    table = gk.glm("breaks ~ wool*tension", WARP, "quasipoisson").anova()
    assert_allclose(table["statistic"], [4.261226944, 9.423991394, 3.731089668], 1e-6)
    assert_allclose(table["p_value"], [0.0444186297173, 0.0003529151821, 0.0311790844487], 1e-6)


def test_least_squares_agrees_with_statsmodels():
    import statsmodels.api as sm

    expected = sm.stats.anova_lm(sm.OLS.from_formula("bwt ~ C(race)*smoke + age", BIRTHS).fit(), typ=2)
    table = gk.glm("bwt ~ C(race)*smoke + age", BIRTHS, "gaussian").anova()
    assert_allclose(table[["statistic", "p_value"]], expected.loc[table.index, ["F", "PR(>F)"]], 1e-8)


def test_categorical():
    table = gk.glm("race ~ age + smoke*lwt", BIRTHS, "categorical").anova()
    assert_allclose(table["statistic"], [9.563444671, 27.772747004, 19.263945205, 4.499063937], 1e-6)
    assert set(table["df"]) == {2}


def test_firth_tests_use_the_full_model_penalty():
    table = fit_logit("low ~ age + factor(race) + smoke", penalty="firth").anova()
    assert_allclose(table["statistic"], [1.045268434, 8.203151767, 8.961975509], 1e-6)


@pytest.mark.filterwarnings("ignore:Aliased")
def test_aliased_columns():
    table = gk.glm("breaks ~ wool*tension", WARP.query("wool == 'A' or tension != 'H'"), "poisson").anova()
    assert_allclose(table["statistic"], [9.585240254, 47.815598283, 27.586245722])
    assert list(table["df"]) == [1, 2, 1]
    # Race spans the indicator, so that neither keeps all its degrees of freedom beside the other.
    table = fit_logit("low ~ I(1e9*(race == 2)) + factor(race)").anova()
    assert list(table["df"]) == [0, 1] and np.isnan(table["p_value"].iloc[0])
    deviance_change = fit_logit("low ~ I(race == 2)").deviance - fit_logit("low ~ factor(race)").deviance
    assert table["statistic"].iloc[1] == pytest.approx(deviance_change)


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
def test_separated_and_aliased_terms_are_tested_by_limits():
    def fit(terms):
        return fit_logit(f"Survived ~ {terms}", gk.datasets.titanic(), freq_weights="Freq")

    full, additive = fit("Class*Age + Sex"), fit("Class + Age + Sex").deviance
    expected = [fit("Age + Sex").deviance - additive, fit("Class + Sex").deviance - additive]
    expected += [fit("Class*Age").deviance - full.deviance, additive - full.deviance]
    assert_allclose(full.anova()["statistic"], expected)
    assert list(full.anova()["df"]) == [3, 1, 1, 2]
    assert np.isnan(full.anova(test="wald").loc["Class:Age", "statistic"])


@pytest.mark.parametrize(
    "family, link", [("bernoulli", "logit"), ("bernoulli", "cloglog"), ("poisson", "log")]
)
@pytest.mark.parametrize("n", [300, 70_000])
def test_strong_effects_equal_separate_refits(family, link, n):
    rng = np.random.default_rng(1)
    X = np.column_stack([np.ones(n), rng.normal(size=(n, 8))])
    X[:, 2] += 2 * X[:, 1] + 1000
    mean, offset = np.exp(2 * X[:, 1] + X[:, 3] / 3), rng.normal(size=n) / 5
    y = rng.poisson(mean) if family == "poisson" else rng.random(n) < mean / (1 + mean)
    fit = gk.glm_arrays(X, y, family, link=link, offset=offset)
    refits = [gk.glm_arrays(np.delete(X, j, 1), y, family, link=link, offset=offset) for j in (1, 2, 3)]
    assert_allclose(fit.anova()["statistic"][:3], [r.deviance - fit.deviance for r in refits], 1e-7, 1e-6)


def test_no_terms_give_an_empty_table():
    assert fit_logit("low ~ 1").anova().empty


def test_compare_tests_each_fit_against_the_one_before():
    fits = [gk.glm(f"breaks ~ {terms}", WARP, "gamma") for terms in ("1", "wool", "wool*tension")]
    table = gk.compare(*fits)
    assert_allclose(table["statistic"], [np.nan, 4.469955888, 6.508011774], 1e-6)
    assert_allclose(table["p_value"], [np.nan, 0.039716576416, 0.000287507623], 1e-6)
    assert_allclose(table["delta_aic"], [fit.aic - fits[2].aic for fit in fits])
    assert_allclose(gk.compare(*fits[::-1])["statistic"][1:], table["statistic"][:0:-1])


def test_compare_estimates_theta_per_fit():
    fits = [gk.glm(f"breaks ~ {terms}", WARP, "negative_binomial") for terms in ("wool", "wool*tension")]
    assert gk.compare(*fits)["statistic"].iloc[1] == pytest.approx(22.84991878)


@pytest.mark.parametrize("options", [{}, {"penalty": "firth"}, {"cov": "HC1"}])
def test_compare_finds_nesting_in_the_columns(options):
    large = fit_logit("low ~ age + I(age^2) + lwt", **options)
    expected = large.hypothesis(large.params.index[2])["statistic"].item()
    for formula in ("low ~ age + I(age^2) + lwt", "low ~ lwt + poly(age, 2)"):
        table = gk.compare(fit_logit("low ~ age + lwt", **options), fit_logit(formula, **options))
        assert table["statistic"].iloc[1] == pytest.approx(expected) and table["df"].iloc[1] == 1
    table = gk.compare(fit_logit("low ~ age + I(age^2) + offset(-lwt/100)", **options), large)
    assert table["statistic"].iloc[1] == pytest.approx(large.hypothesis("lwt = -0.01")["statistic"].item())


def test_compare_reports_why_no_test_applies():
    small = fit_logit("low ~ age")
    for other, reason in [
        (fit_logit("low ~ lwt + smoke"), "not nested"),
        (fit_logit("low ~ age + smoke", BIRTHS.assign(age=np.log(BIRTHS.age))), "not nested"),
        (fit_logit("low ~ age + smoke + offset(ui)"), "not nested"),
        (fit_logit("low ~ age + smoke", link="probit"), "links"),
        (fit_logit("low ~ age + smoke", penalty="firth"), "Firth"),
    ]:
        row = gk.compare(small, other).iloc[1]
        assert reason in row["test"] and np.isnan(row["p_value"]) and row["aic"] == other.aic


def test_compare_refuses_different_rows():
    incomplete = BIRTHS.assign(age=BIRTHS.age.mask(BIRTHS.index == 3), lwt=BIRTHS.lwt.mask(BIRTHS.index == 4))
    small = fit_logit("low ~ age", incomplete)
    others = [
        fit_logit("low ~ lwt", incomplete),
        fit_logit("low ~ age + lwt", incomplete),
        fit_logit("smoke ~ age", incomplete),
    ]
    for other in (*others, fit_logit("low ~ age", incomplete, weights=1 + incomplete.ui)):
        with pytest.raises(gk.GlmkitError, match="different rows"):
            gk.compare(small, other)
    renumbered = fit_logit("low ~ age + ui", incomplete.drop(3).reset_index())
    assert gk.compare(small, renumbered)["df"].iloc[1] == 1
    with pytest.raises(gk.GlmkitError, match="two or more"):
        gk.compare([small, small])


def test_compare_names_the_columns_with_missing_values():
    incomplete = BIRTHS.assign(age=BIRTHS.age.mask(BIRTHS.index == 3), lwt=BIRTHS.lwt.mask(BIRTHS.index == 4))
    with pytest.raises(gk.GlmkitError, match=r"dropna\(subset=\['age', 'lwt'\]\).*anova\(\)"):
        gk.compare(
            fit_logit("low ~ age + ui", incomplete), fit_logit("low ~ age + ui + log(lwt)", incomplete)
        )


def test_compare_tests_poisson_against_negative_binomial_on_the_boundary():
    from scipy.stats import chi2

    poisson, negative_binomial = (
        gk.glm("breaks ~ wool + tension", WARP, f) for f in ("poisson", "negative_binomial")
    )
    for pair in ((poisson, negative_binomial), (negative_binomial, poisson)):
        row = gk.compare(*pair).iloc[1]
        assert_allclose(
            [row["statistic"], row["df"], row["p_value"]], [86.29215864, 1, 7.761139583e-21], 1e-6
        )
    table = gk.compare(poisson, negative_binomial)
    assert_allclose(table["aic"], 2 * table["n_parameters"] - 2 * table["llf"])
    row = gk.compare(gk.glm("breaks ~ wool", WARP, "poisson"), negative_binomial).iloc[1]
    assert_allclose([row["df"], row["p_value"]], [3, chi2.sf(row["statistic"], [2, 3]).mean()])
    assert (
        "not nested"
        in gk.compare(gk.glm("breaks ~ wool*tension", WARP, "poisson"), negative_binomial)["test"].iloc[1]
    )
    underdispersed = {"y": [3, 4, 3, 4, 5]}
    with pytest.warns(gk.GlmkitWarning, match="not overdispersed"):
        at_bound = gk.glm("y ~ 1", underdispersed, "negative_binomial")
    assert gk.compare(gk.glm("y ~ 1", underdispersed, "poisson"), at_bound)["p_value"].iloc[1] == 1


def test_compare_across_different_chunk_sizes():
    rng, n = np.random.default_rng(2), 70_000
    data = pd.DataFrame(rng.normal(size=(n, 25))).add_prefix("x").assign(y=rng.poisson(2, n))
    small, large = gk.glm("y ~ I(x0 + x1)", data, "poisson"), gk.glm("y ~ .", data, "poisson")
    row = gk.compare(small, large).iloc[1]
    assert row["df"] == 24 and row["statistic"] == pytest.approx(small.deviance - large.deviance)


@pytest.mark.parametrize(
    "template",
    [
        "{race} * {smoke} * {older}",
        "{race} * {smoke} * lwt",
        "{smoke} / {race} + ns(lwt, 2) * {older}",
        "0 + {race} * {smoke}",
    ],
)
@pytest.mark.parametrize("coding", ["Treatment", "Helmert", "Sum"])
def test_type_three_equals_dropping_sum_coded_columns(template, coding):
    import statsmodels.api as sm

    data, names = BIRTHS.assign(older=BIRTHS.age > 22), ("race", "smoke", "older")
    fit, sum_coded = (
        gk.glm("bwt ~ " + template.format(**{name: f"C({name}, {each})" for name in names}), data, "gaussian")
        for each in (coding, "Sum")
    )
    table = fit.anova(type=3)
    expected = pd.concat([sum_coded.hypothesis(term) for term in sum_coded.anova().index])
    assert_allclose(table[["statistic", "df", "p_value"]], expected[["statistic", "df", "p_value"]], 1e-7)
    if template == "{race} * {smoke} * {older}":
        reference = sm.OLS.from_formula("bwt ~ C(race, Sum) * C(smoke, Sum) * C(older, Sum)", data).fit()
        assert_allclose(
            np.sort(table["statistic"]), np.sort(sm.stats.anova_lm(reference, typ=3)["F"].iloc[1:-1])
        )


def test_type_option_is_validated():
    fit = fit_logit(FORMULA)
    assert fit.anova(type=1).equals(fit.anova(sequential=True)) and fit.anova(type=2).equals(fit.anova())
    for options in ({"type": 4}, {"type": True}, {"type": 3, "sequential": True}):
        with pytest.raises(gk.GlmkitError, match="type"):
            fit.anova(**options)
