"""Linear hypotheses, against refits, statsmodels and logistf."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import glmkit as gk

BIRTHS = gk.datasets.birthwt()
FORMULA = "low ~ age + C(race) + smoke + ht + ui"
FIT = gk.glm(FORMULA, BIRTHS, "bernoulli")


def compute_statistic(fit, *equations, **options):
    return fit.hypothesis(*equations, **options)["statistic"].item()


@pytest.mark.parametrize(
    "equations, smaller",
    [
        ("age = 0", "C(race) + smoke + ht + ui"),
        ("C(race)", "age + smoke + ht + ui"),
        ("C(race)[T.2] = C(race)[T.3]", "age + I(race > 1) + smoke + ht + ui"),
        ("smoke = ht = ui", "age + C(race) + I(smoke + ht + ui)"),
        ("smoke = ht, ht == ui, ui - smoke", "age + C(race) + I(smoke + ht + ui)"),
        (["-(smoke - ht*2)/4 = 0", "ui + 1 = 2e0"], "age + C(race) + I(2*smoke + ht) + offset(ui)"),
        (None, "1"),
    ],
)
def test_statistic_is_that_of_the_smaller_model(equations, smaller):
    small, table = gk.glm(f"low ~ {smaller}", BIRTHS, "bernoulli"), FIT.hypothesis(equations)
    assert table["statistic"].item() == pytest.approx(small.deviance - FIT.deviance)
    assert table["df"].item() == small.df_resid - FIT.df_resid


def test_wald_tests_agree_with_statsmodels():
    reference = sm.GLM.from_formula(FORMULA, BIRTHS, family=sm.families.Binomial()).fit(tol=1e-13)
    expected = reference.wald_test("smoke - ht = 0, ui = 1", scalar=True)
    table = FIT.hypothesis(["smoke - ht = 0", "ui = 1"], test="wald")
    assert_allclose(table[["statistic", "p_value"]].iloc[0], [expected.statistic, expected.pvalue], 1e-6)
    single, table = reference.t_test("smoke - ht = 0"), FIT.hypothesis("smoke = ht")
    assert_allclose(table[["estimate", "std_error"]].iloc[0], [single.effect.item(), single.sd.item()], 1e-6)


def test_default_hypothesis_tests_all_slopes():
    reference = sm.OLS.from_formula("bwt ~ age + lwt", BIRTHS).fit()
    table = gk.glm("bwt ~ age + lwt", BIRTHS, "gaussian").hypothesis()
    assert_allclose(table[["statistic", "p_value"]].iloc[0], [reference.fvalue, reference.f_pvalue])
    fit = gk.glm("ftv ~ 0 + age + offset(ui)", BIRTHS, "poisson")
    assert compute_statistic(fit) == pytest.approx(fit.null_deviance - fit.deviance)


def test_firth_tests_are_penalized():
    fit = gk.glm("low ~ age + C(race) + smoke", BIRTHS, "bernoulli", penalty="firth")
    assert compute_statistic(fit, "C(race) = 0") == pytest.approx(8.203151767)
    assert fit.hypothesis("age")["p_value"].item() == pytest.approx(fit.pvalues["age"])


def test_complete_separation():
    with pytest.warns(gk.SeparationWarning):
        fit = gk.glm("low ~ bwt + age", BIRTHS, "bernoulli")
    assert compute_statistic(fit) == pytest.approx(fit.null_deviance)
    assert compute_statistic(fit, "Intercept = bwt = age = 0") == pytest.approx(2 * 189 * np.log(2))
    assert fit.hypothesis("bwt")["estimate"].item() == -np.inf


def test_categorical_names():
    fit = gk.glm("race ~ age + smoke", BIRTHS, "categorical")
    assert compute_statistic(fit, "age") == pytest.approx(fit.anova().loc["age", "statistic"])
    other = gk.glm("race ~ age + smoke", BIRTHS, "categorical", reference=2)
    assert compute_statistic(fit, "2|age = 3|age") == pytest.approx(compute_statistic(other, "3|age = 0"))


def test_names_may_look_like_arithmetic_or_numbers():
    X = BIRTHS[["age", "lwt", "smoke", "ui"]].set_axis(["a", "b", "a - b", "2020"], axis=1)
    fit = gk.glm_arrays(X, BIRTHS.low, "bernoulli")
    assert fit.hypothesis("a - b")["estimate"].item() == pytest.approx(fit.params["a - b"])
    assert fit.hypothesis("`a` - b")["estimate"].item() == pytest.approx(fit.params["a"] - fit.params["b"])
    assert fit.hypothesis("`2020` = 1")["estimate"].item() == pytest.approx(fit.params["2020"] - 1)


@pytest.mark.parametrize("test", ["lr", "wald"])
def test_raw_powers_match_orthogonal_polynomials(test):
    data = BIRTHS.assign(year=BIRTHS.age + 2000.0)
    raw = gk.glm("low ~ year + I(year^2) + I(year^3)", data, "bernoulli")
    orthogonal = gk.glm("low ~ poly(year, 3)", data, "bernoulli")
    assert compute_statistic(raw, test=test) == pytest.approx(compute_statistic(orthogonal, test=test), 1e-5)


def test_only_estimable_equations_are_tested():
    with pytest.warns(gk.GlmkitWarning, match="Aliased"):
        fit = gk.glm("low ~ age + older + ui", BIRTHS.assign(older=2 * BIRTHS.age), "bernoulli")
    baseline = gk.glm("low ~ age + ui", BIRTHS, "bernoulli")
    assert compute_statistic(fit, "age + 2*older = 0.1") == pytest.approx(
        compute_statistic(baseline, "age = 0.1")
    )
    with pytest.warns(gk.GlmkitWarning, match="only 1 of the 2"):
        assert compute_statistic(fit, "age = older = 0") == pytest.approx(compute_statistic(baseline, "age"))
    with pytest.raises(gk.GlmkitError, match="aliased"):
        fit.hypothesis("age = 0")


def test_loaded_fit_has_wald_tests(tmp_path):
    FIT.save(tmp_path / "fit.json")
    loaded = gk.load(tmp_path / "fit.json")
    assert_allclose(loaded.anova(test="wald")["statistic"], FIT.anova(test="wald")["statistic"])
    with pytest.raises(gk.GlmkitError, match="test='wald'"):
        loaded.hypothesis("age")


@pytest.mark.parametrize(
    "equations, message",
    [
        ("smokes = 0", "nearest is 'smoke'"),
        ("age * ui = 0", "not linear"),
        ("1/age = 2", "not linear"),
        ("age > 0", "not expected"),
        ("age/0", "divides by zero"),
        ("(age", "not closed"),
        ("age =", "missing"),
        ("(" * 999, "too deeply"),
        (["age = 0", "2*age = 1"], "contradiction"),
        ("age = age", "nothing to test"),
        ([], "as text"),
        (np.eye(7), "as text"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_hypotheses_are_rejected(equations, message):
    with pytest.raises(gk.GlmkitError, match=message):
        FIT.hypothesis(equations)


@pytest.mark.parametrize(
    ("spelling", "canonical"),
    [
        ("I(age^2) = 0", "I(age ^ 2) = 0"),
        ("2*I( age ^2 )-lwt=0", "2 * I(age ^ 2) - lwt = 0"),
        ("C(race,Sum) : lwt", "C(race, Sum):lwt"),
        ("C(race,Sum)[S.1]:lwt = 0", "C(race, Sum)[S.1]:lwt = 0"),
        ("1 | I(age^2)", "1|I(age ^ 2)"),
    ],
)
def test_names_are_accepted_under_any_spacing(spelling, canonical):
    fit = gk.glm("pmin(ftv, 2) ~ I(age^2) + C(race, Sum) * lwt", BIRTHS, "categorical")
    assert compute_statistic(fit, spelling, test="wald") == compute_statistic(fit, canonical, test="wald")
