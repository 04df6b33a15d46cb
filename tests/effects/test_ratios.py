"""Odds ratios. Each contrast is checked against a refit in which it is a coefficient."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import glmkit as gk
from glmkit.effects.multiplicity import compute_range_survival

RATIO_COLUMNS = ["odds_ratio", "conf_low", "conf_high", "p_value"]


def fit_logit(formula, data, **options):
    return gk.glm(formula, data, "bernoulli", **options)


def assert_ratios_equal(got, expected, rtol=1e-6):
    assert_allclose(got[RATIO_COLUMNS].to_numpy(float), expected[RATIO_COLUMNS].to_numpy(float), rtol)


@pytest.mark.parametrize("family", ["bernoulli", "poisson", "categorical"])
def test_coefficient_ratios_equal_exponentiated_tidy(births, family):
    fit = gk.glm(f"{'low' if family == 'bernoulli' else 'race'} ~ age + smoke", births, family)
    ratios, tidy = fit.odds_ratios(alpha=0.1), fit.tidy(alpha=0.1)
    assert ratios.index.equals(tidy.index) and list(ratios) == RATIO_COLUMNS
    assert_allclose(ratios[RATIO_COLUMNS[:3]], np.exp(tidy[["estimate", "conf_low", "conf_high"]]))
    assert_allclose(ratios["p_value"], tidy["p_value"])
    assert ratios.attrs["ratio"] == fit.family.ratio


@pytest.mark.parametrize("penalty", [None, "firth"])
@pytest.mark.parametrize("step", [10, -5])
def test_per_equals_a_rescaled_column(births, penalty, step):
    fit = fit_logit("low ~ lwt + smoke", births, penalty=penalty)
    rescaled = fit_logit("low ~ lwt + smoke", births.assign(lwt=births.lwt / step), penalty=penalty)
    assert_ratios_equal(fit.odds_ratios(per={"lwt": step}), rescaled.odds_ratios())


def test_array_fit_variables_are_columns(births):
    fit = gk.glm_arrays(births[["lwt", "smoke"]].assign(one=1.0), births.low, "bernoulli")
    expected = fit_logit("low ~ lwt + smoke", births).odds_ratios(per={"lwt": 10}).loc[["lwt", "smoke"]]
    assert_ratios_equal(fit.odds_ratios(per={"lwt": 10}).iloc[:2], expected)
    assert_ratios_equal(fit.odds_ratios(between={"lwt": (100, 110)}), expected)


@pytest.mark.parametrize("options", [{}, {"penalty": "firth"}, {"cov": "HC1"}])
def test_stratum_ratios_match_nested_parameterization(births, options):
    fit = fit_logit("low ~ lwt + factor(race) * smoke", births, **options)
    nested = fit_logit("low ~ lwt + factor(race) + factor(race):smoke", births, **options)
    ratios = fit.odds_ratios(per={"lwt": 10}, by="race")
    assert list(ratios.index) == ["lwt", "smoke", "smoke", "smoke"]
    assert list(ratios["race"]) == [None, 1, 2, 3]
    assert_ratios_equal(ratios.loc["smoke"], nested.odds_ratios().iloc[-3:], 1e-5)
    assert_ratios_equal(ratios.loc["lwt"], fit.odds_ratios(per={"lwt": 10}).loc["lwt"])
    assert_allclose(ratios.loc["smoke", "p_interaction"], fit.anova().loc["factor(race):smoke", "p_value"])
    assert np.isnan(ratios.loc["lwt", "p_interaction"])


@pytest.mark.parametrize("penalty", [None, "firth"])
def test_between_two_points_of_a_curve(births, penalty):
    fit = fit_logit("low ~ poly(age, 2) + smoke", births, penalty=penalty)
    # The second term is zero at both ages, which leaves the contrast to the first.
    direct = fit_logit("low ~ I(age / 10) + I((age - 20) * (age - 30)) + smoke", births, penalty=penalty)
    ratios = fit.odds_ratios(between={"age": (20, 30)})
    assert_ratios_equal(ratios.loc["age"], direct.odds_ratios().iloc[1], 1e-5)
    assert_ratios_equal(fit.odds_ratios(per={"age": 10}, at={"age": 20}), ratios)
    assert ratios.loc["age", "contrast"] == "30 vs 20"


def test_default_values_are_reported_and_used(births):
    fit = fit_logit("low ~ ns(age, 3) + lwt * smoke", births)
    ratios = fit.odds_ratios(variables=["age", "smoke"])
    assert list(ratios["contrast"]) == ["26 vs 19", "1 vs 0"] and list(ratios["at"]) == ["", "lwt = 129.8"]
    eta = fit.predict({"age": [19, 26, 19], "lwt": [129.8] * 3, "smoke": [0, 0, 1]}, scale="link")
    assert_allclose(ratios["odds_ratio"], np.exp(eta[1:] - eta[0]))
    assert list(fit.odds_ratios(per={"lwt": 10}).loc["lwt", "at"]) == ["smoke = 0", "smoke = 1"]
    assert list(fit.odds_ratios(by="lwt").loc["smoke", "lwt"]) == [110, 121, 140]


def test_interaction_test_covers_every_term_of_a_curve(births):
    fit = fit_logit("low ~ (age + I(age^2)) * smoke", births)
    deviance_change = fit_logit("low ~ age + I(age^2) + smoke", births).deviance - fit.deviance
    assert_allclose(fit.odds_ratios(by="smoke")["p_interaction"], stats.chi2.sf(deviance_change, 2), 1e-6)


@pytest.mark.parametrize("options", [{}, {"penalty": "firth"}, {"cov": "HC0"}])
@pytest.mark.parametrize(
    ("terms", "hierarchical_terms"),
    [
        ("smoke + smoke:lwt + I(1 - smoke):lwt", "smoke * lwt"),
        ("smoke + smoke:lwt + I((1 - smoke) * lwt)", "smoke * lwt"),
        ("smoke + smoke:lwt + I(3 - 3 * smoke^2):lwt", "smoke * lwt"),
        ("smoke + (smoke + I(1 - smoke)):ns(lwt, 2)", "smoke * ns(lwt, 2)"),
        ("0 + smoke + I(1 - smoke) + (smoke + I(1 - smoke)):lwt", "smoke * lwt"),
        ("0 + ns(lwt, 3, intercept=TRUE) + smoke:ns(lwt, 3, intercept=TRUE)", "smoke * ns(lwt, 2)"),
    ],
)
def test_tests_include_implicit_lower_order_terms(births, terms, hierarchical_terms, options):
    fit, full = (fit_logit(f"low ~ {rhs}", births, **options) for rhs in (terms, hierarchical_terms))
    actual, expected = (each.odds_ratios(by="smoke")["p_interaction"] for each in (fit, full))
    assert_allclose(actual, expected, 1e-6)
    actual, expected = (each.table(crude=False).to_frame()["p_term"] for each in (fit, full))
    assert_allclose(np.unique(actual), np.unique(expected), 1e-6)


def test_ambiguous_interaction_of_loaded_fit_has_no_test(births, tmp_path):
    fit_logit("low ~ smoke + smoke:lwt + I(1 - smoke):lwt", births).save(tmp_path / "model.json")
    loaded = gk.load(tmp_path / "model.json").odds_ratios(by={"smoke": [0, 1]}, per={"lwt": 10})
    assert loaded["p_interaction"].isna().all()


def test_coding_does_not_change_a_comparison(births):
    expected = fit_logit("low ~ factor(race) * smoke", births).pairwise("race")
    for formula in ["low ~ C(race, Sum) * smoke", "low ~ 0 + factor(race) + C(race):smoke"]:
        assert_ratios_equal(fit_logit(formula, births).pairwise("race"), expected)


def test_counts_equal_repeated_rows(births):
    births["n"] = np.arange(len(births)) % 3
    counted = fit_logit("low ~ poly(age, 2) + lwt * smoke", births, freq_weights="n")
    repeated = fit_logit("low ~ poly(age, 2) + lwt * smoke", births.loc[births.index.repeat(births.n)])
    pd.testing.assert_frame_equal(counted.odds_ratios(at={}), repeated.odds_ratios(at={}), rtol=1e-6)


def test_separated_and_empty_cells():
    with pytest.warns(gk.GlmkitWarning):
        fit = fit_logit("Survived ~ Class * Age", gk.datasets.titanic(), freq_weights="Freq")
    assert list(fit.odds_ratios()["odds_ratio"].iloc[[0, 2]]) == [np.inf, 0]
    with pytest.warns(gk.GlmkitWarning, match="aliased"):
        ratios = fit.odds_ratios(by="Class")
    assert_allclose(ratios["odds_ratio"], [0, 0, (151 / 476) / (27 / 52), np.nan], 1e-7)
    assert (ratios["conf_low"].iloc[:2] == 0).all() and ratios["conf_high"].iloc[:2].between(0.01, 1).all()


def test_each_class_has_its_comparisons(births):
    fit = gk.glm("race ~ age * smoke", births, "categorical")
    smokers = gk.glm("race ~ age", births[births.smoke == 1], "categorical").odds_ratios(per={"age": 5})
    ratios = fit.odds_ratios(per={"age": 5}, by="smoke")
    assert_ratios_equal(ratios[ratios["smoke"] == 1], smokers.xs("age", level="term"))


def test_loaded_fit_matches_original(births, tmp_path):
    fit = fit_logit("low ~ lwt + ns(age, 2) + factor(race)", births, penalty="firth")
    fit.save(tmp_path / "fit.json")
    loaded = gk.load(tmp_path / "fit.json")
    assert_ratios_equal(loaded.odds_ratios(per={"lwt": 10}), fit.odds_ratios(per={"lwt": 10}))
    options = {"between": {"age": (20, 30)}, "method": "wald"}
    assert_ratios_equal(loaded.odds_ratios(**options), fit.odds_ratios(**options))
    with pytest.raises(gk.GlmkitError, match="between="):
        loaded.odds_ratios(variables="age")


def test_pairs_match_tukeys_test():
    warpbreaks = gk.datasets.warpbreaks()
    pairs = gk.glm("breaks ~ tension", warpbreaks, "gaussian").pairwise("tension")
    tukey = stats.tukey_hsd(*(warpbreaks.breaks[warpbreaks.tension == level] for level in "LMH"))
    at = [1, 2, 2], [0, 0, 1]
    assert list(pairs["contrast"]) == ["M vs L", "H vs L", "H vs M"]
    assert_allclose(pairs["estimate"], tukey.statistic[at])
    assert_allclose(pairs["p_value"], tukey.pvalue[at], 1e-6)
    assert_allclose(pairs["conf_low"], tukey.confidence_interval().low[at], 1e-6)


@pytest.mark.parametrize(
    ("k", "df"), [(3, 1), (3, 4), (5, 9), (4, 300), (50, 20), (10, np.inf), (200, np.inf)]
)
def test_studentized_range_matches_scipy(k, df):
    q = np.array([0.5, 3.0, 5.0, 7.0])
    assert_allclose(compute_range_survival(q, k, df), stats.studentized_range.sf(q, k, df), 1e-5, 1e-10)


@pytest.mark.parametrize("adjust", ["holm", "bonferroni"])
def test_adjustments_stay_within_a_stratum(births, adjust):
    from statsmodels.stats.multitest import multipletests

    fit = fit_logit("low ~ factor(race) * smoke", births)
    raw, adjusted = fit.pairwise("race", adjust=None, alpha=0.05 / 3), fit.pairwise("race", adjust=adjust)
    expected = [multipletests(p, method=adjust)[1] for p in raw["p_value"].to_numpy().reshape(2, 3)]
    assert_allclose(adjusted["p_value"], np.ravel(expected))
    assert_allclose(adjusted["conf_high"], raw["conf_high"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"per": {"lwtt": 10}}, "Did you mean 'lwt'"),
        ({"per": 10}, "dict by variable"),
        ({"per": {"age": 0}}, "other than zero"),
        ({"per": {"race": 2}}, "categorical"),
        ({"per": {"age": 2}, "between": {"age": (1, 2)}}, "both"),
        ({"between": {"age": 20}}, "two different values"),
        ({"between": {"lwt": (-1, 100)}}, "lwt = -1"),
        ({"between": {"race": (1, 4)}}, "no level 4"),
        ({"at": {"age": "old"}}, "finite number"),
        ({"by": "race"}, "Nothing in the model interacts"),
        ({"alpha": 95}, "between 0 and 1"),
    ],
)
def test_invalid_options_are_rejected(births, options, message):
    with pytest.raises(gk.GlmkitError, match=message):
        fit_logit("low ~ age + log(lwt) + factor(race)", births).odds_ratios(**options)


def test_identity_link_and_numeric_pairwise_are_rejected(births):
    fit = gk.glm("bwt ~ age", births, "gaussian")
    with pytest.raises(gk.GlmkitError, match="not a ratio"):
        fit.odds_ratios()
    with pytest.raises(gk.GlmkitError, match="not a factor"):
        fit.pairwise("age")


@pytest.mark.filterwarnings("ignore::glmkit.SeparationWarning")
@pytest.mark.parametrize("term", ["ordered(dose)", "poly(dose, 2)"])
def test_separated_middle_level_leaves_the_outer_two_comparable(term):
    table = {"dose": [1, 2, 3], "ill": [5, 0, 12], "well": [15, 20, 8]}
    actual, baseline = (
        fit_logit(f"cbind(ill, well) ~ {each}", table).odds_ratios(between={"dose": (1, 3)})
        for each in (term, "factor(dose)")
    )
    assert actual["odds_ratio"].item() == pytest.approx((12 / 8) / (5 / 15))
    assert_ratios_equal(actual, baseline)


def test_basis_columns_have_no_ratios(births):
    fit = fit_logit("low ~ ns(age, 2) * smoke + poly(lwt, 2) + ui", births)
    ratios = fit.odds_ratios()
    assert list(ratios.dropna().index) == ["Intercept", "smoke", "ui"]
    assert_allclose(ratios["p_value"], fit.pvalues)


@pytest.mark.parametrize("spelling", ["I(lwt/10)", "I( lwt / 10 )"])
def test_terms_are_accepted_under_any_spacing(births, spelling):
    fit = fit_logit("low ~ I(lwt / 10) + C(race, Sum) * smoke", births)
    assert_ratios_equal(fit.odds_ratios(per={spelling: 2}), fit.odds_ratios(per={"I(lwt / 10)": 2}))
    assert_ratios_equal(fit.odds_ratios(variables=spelling), fit.odds_ratios().loc[["I(lwt / 10)"]])
    assert_ratios_equal(fit.pairwise("C(race,Sum)"), fit.pairwise("race"))
    assert fit.marginal_effects("C( race,Sum )").equals(fit.marginal_effects("race"))


@pytest.mark.parametrize("options", [{"offset": "log_lwt"}, {"offset": "log_lwt", "freq_weights": "race"}])
def test_rate_table_divides_by_exposure(births, options):
    fit = gk.glm("ftv ~ smoke", births.assign(log_lwt=np.log(births.lwt)), "poisson", **options)
    frame = fit.table().to_frame()
    rates = frame.events / frame.n
    assert_allclose(rates, np.exp(fit.params.cumsum()))


def test_table_of_loaded_fit_has_no_counts_by_level(births, tmp_path):
    fit_logit("low ~ factor(race)", births).save(tmp_path / "fit.json")
    assert gk.load(tmp_path / "fit.json").table().to_frame().n.isna().all()
