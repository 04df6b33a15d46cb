"""Average effects, against statsmodels and against averages of `predict` differentiated numerically."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import glmkit as gk


def apply_delta_method(fit, quantity):
    """Return `quantity(fit)` and its delta-method standard error, from finite differences."""
    model = fit.model
    root = np.linalg.cholesky(model.covariance).T * 1e-3

    def evaluate(coef):
        return np.atleast_1d(quantity(gk.Fit(replace(model, coef=coef), None, None)))

    slopes = [(evaluate(model.coef + step) - evaluate(model.coef - step)) / 2e-3 for step in root]
    return np.column_stack([evaluate(model.coef), np.linalg.norm(slopes, axis=0)])


def average_predictions(fit, data, **setting):
    return np.average(fit.predict(data.assign(**setting)), axis=0, weights=data.get("w"))


def get_estimates(frame):
    return frame[["estimate", "std_error"]].to_numpy(float)


@pytest.mark.parametrize(("family", "reference_model"), [("bernoulli", smf.logit), ("poisson", smf.poisson)])
def test_marginal_effects_match_statsmodels(births, family, reference_model):
    formula = "low ~ age + lwt + smoke"
    expected = reference_model(formula, births).fit(disp=0, tol=1e-12).get_margeff(dummy=True)
    effects = gk.glm(formula, births, family).marginal_effects()
    assert list(effects["contrast"]) == ["slope", "slope", "1 vs 0"]
    assert_allclose(get_estimates(effects), np.column_stack([expected.margeff, expected.margeff_se]), 1e-7)
    assert_allclose(effects[["conf_low", "conf_high"]], expected.conf_int(), 1e-6)


@pytest.mark.parametrize(
    ("response", "family", "options"),
    [
        ("low", "bernoulli", {"penalty": "firth"}),
        ("low", "bernoulli", {"link": "probit", "cov": "HC0"}),
        ("ftv", "poisson", {"offset": "exposure", "weights": "w"}),
        ("bwt", "gamma", {}),
        ("visits", "categorical", {"freq_weights": "w"}),
    ],
)
def test_marginal_effects_match_finite_differences(births, response, family, options):
    data = births.assign(exposure=np.log(births.bwt / 3000), visits=births.ftv.clip(upper=2))
    if "w" in options.values():
        data["w"] = 1 + np.arange(len(data)) % 3
    fit = gk.glm(f"{response} ~ ns(age, 2) + log(lwt) * factor(race) + age:lwt + ui", data, family, **options)
    effects = fit.marginal_effects(at={"ui": 1})
    data["ui"] = 1

    def compute_slope(name):
        x, h = data[name], 1e-3
        return lambda f: (
            (average_predictions(f, data, **{name: x + h}) - average_predictions(f, data, **{name: x - h}))
            / (2 * h)
        )

    def rows(variable, contrast):
        names = effects.index.get_level_values("variable")
        return get_estimates(effects[(names == variable) & (effects["contrast"] == contrast)])

    for name in ("age", "lwt"):
        assert_allclose(rows(name, "slope"), apply_delta_method(fit, compute_slope(name)), 1e-5)
    change = apply_delta_method(
        fit, lambda f: average_predictions(f, data, race=3) - average_predictions(f, data, race=1)
    )
    assert_allclose(rows("race", "3 vs 1"), change, 1e-5)


def test_categorical_slopes_match_statsmodels(births):
    expected = smf.mnlogit("race ~ age + lwt", births).fit(disp=0, tol=1e-12).get_margeff()
    effects = gk.glm("race ~ age + lwt", births, "categorical").marginal_effects()
    assert_allclose(effects["estimate"], expected.margeff.T.ravel(), 1e-7)
    assert_allclose(effects["std_error"], expected.margeff_se.T.ravel(), 1e-5)


def test_many_chunks_with_coded_factors_and_missing_rows():
    rng, n = np.random.default_rng(0), 70_000
    data = pd.DataFrame({"x": rng.normal(size=n), "g": rng.choice(list("abcdefghijkl"), n)})
    data["y"] = rng.random(n) < 1 / (1 + np.exp(-data.x * (data.g > "f")))
    data.loc[::7, "x"] = np.nan
    fit, complete = gk.glm("y ~ x * g", data, "bernoulli"), data.dropna()
    effects = fit.marginal_effects()["estimate"]
    compute_slope = (
        average_predictions(fit, complete, x=complete.x + 1e-4)
        - average_predictions(fit, complete, x=complete.x - 1e-4)
    ) / 2e-4
    change = average_predictions(fit, complete, g="l") - average_predictions(fit, complete, g="a")
    assert_allclose(effects.iloc[[0, -1]], [compute_slope, change], 1e-6)


def test_slopes_over_many_orders_of_magnitude_and_at_jumps():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": np.exp(rng.normal(0, 2.5, 300)), "k": rng.integers(0, 40, 300)})
    data["y"] = np.log(data.x) + data.k + rng.normal(size=300)
    fit = gk.glm("y ~ log(x) + k + floor(k / 10)", data, "gaussian")
    expected = [fit.params["log(x)"] * (1 / data.x).mean(), fit.params["k"]]
    assert_allclose(fit.marginal_effects()["estimate"], expected, 1e-6)


def test_marginal_effects_are_translation_invariant(births):
    near, far = (
        gk.glm("low ~ age * smoke", births.assign(age=births.age + c), "bernoulli") for c in (0, 1e7)
    )
    assert_allclose(get_estimates(far.marginal_effects()), get_estimates(near.marginal_effects()), 1e-6)


def test_grouped_counted_and_single_rows_agree(births):
    groups = births.groupby(["race", "smoke", "ftv"]).low.agg(["sum", "count"]).reset_index()
    cells = births.groupby(["race", "smoke", "ftv", "low"]).size().reset_index(name="n")
    right = "factor(race) * smoke + ftv"
    expected = get_estimates(gk.glm(f"low ~ {right}", births, "bernoulli").marginal_effects())
    for fit in (
        gk.glm(f"cbind(sum, count - sum) ~ {right}", groups, "binomial"),
        gk.glm(f"low ~ {right}", cells, "bernoulli", freq_weights="n"),
    ):
        assert_allclose(get_estimates(fit.marginal_effects()), expected, 1e-7)


def test_array_fit_matches_formula_fit(births):
    X = births[["age", "lwt"]].assign(one=1.0)
    fit, expected = gk.glm_arrays(X, births.low, "bernoulli"), gk.glm("low ~ age + lwt", births, "bernoulli")
    for options in ({}, {"between": {"age": (20, 30)}, "at": {"lwt": 100}}):
        pd.testing.assert_frame_equal(fit.marginal_effects(**options), expected.marginal_effects(**options))


def test_standardized_risks_of_a_two_by_two_table(births):
    risks = gk.glm("low ~ smoke", births, "bernoulli").standardized_risks("smoke")
    p, n = np.array([29 / 115, 30 / 74]), np.array([115, 74])
    variances = p * (1 - p) / n
    assert_allclose(get_estimates(risks.loc["risk"]), np.column_stack([p, variances**0.5]))
    assert_allclose(get_estimates(risks.loc["difference"]), [[p[1] - p[0], variances.sum() ** 0.5]])
    katz = p[1] / p[0] * np.exp(np.array([0, -1, 1]) * 1.959963984540054 * (variances / p**2).sum() ** 0.5)
    assert_allclose(risks.loc["ratio"][["estimate", "conf_low", "conf_high"]], [katz])


def test_adjusted_predictions(births):
    fit = gk.glm("low ~ age + lwt + factor(race)", births, "bernoulli")
    actual = fit.adjusted_predictions({"race": None, "age": [20, 30]})
    assert list(actual.index) == [(race, age) for race in (1, 2, 3) for age in (20, 30)]
    assert_allclose(
        get_estimates(actual)[3:4],
        apply_delta_method(fit, lambda f: average_predictions(f, births, race=2, age=30)),
        1e-6,
    )
    assert_allclose(fit.adjusted_predictions()["estimate"], births.low.mean())
    one = {"age": 45, "lwt": 250, "race": 1}
    assert_allclose(fit.adjusted_predictions(at=one), fit.predict(one, interval="confidence"))


def test_separated_data_give_limits(births):
    data = births.assign(rare=(births.low == 1) & (births.age > 27))
    with pytest.warns(gk.SeparationWarning):
        fit = gk.glm("low ~ lwt + rare", data, "bernoulli")
    rest = gk.glm("low ~ lwt", data[~data.rare], "bernoulli")
    assert_allclose(
        get_estimates(fit.marginal_effects("lwt")),
        get_estimates(rest.marginal_effects()) * (~data.rare).mean(),
    )
    with pytest.warns(gk.SeparationWarning, match="firth"):
        risks = fit.adjusted_predictions("rare")
    assert_allclose(
        get_estimates(risks),
        [apply_delta_method(rest, lambda f: average_predictions(f, data))[0], [1, np.nan]],
        1e-6,
    )


def test_effects_of_aliased_variables_are_nan(births):
    with pytest.warns(gk.GlmkitWarning, match="Aliased"):
        fit = gk.glm("low ~ age + lwt + kg + smoke", births.assign(kg=births.lwt * 0.45), "bernoulli")
    with pytest.warns(gk.GlmkitWarning, match="aliased"):
        effects = fit.marginal_effects()
    expected = gk.glm("low ~ age + lwt + smoke", births, "bernoulli").marginal_effects(["age", "smoke"])
    assert effects.loc[["lwt", "kg"], "estimate"].isna().all()
    assert_allclose(get_estimates(effects.loc[["age", "smoke"]]), get_estimates(expected))


def test_ridge_has_estimates_and_no_errors(births):
    fit = gk.glm("low ~ age + factor(race)", births, "bernoulli", penalty=gk.Ridge(1.0))
    actual = fit.adjusted_predictions("race")
    assert_allclose(actual["estimate"], [average_predictions(fit, births, race=race) for race in (1, 2, 3)])
    assert actual[["std_error", "conf_low"]].isna().all(axis=None)


def test_invalid_arguments_are_rejected(births, tmp_path):
    fit = gk.glm("low ~ age + smoke", births, "bernoulli")
    fit.save(tmp_path / "fit.json")
    for call, message in [
        (lambda: fit.marginal_effects("agee"), "Did you mean 'age'"),
        (lambda: fit.standardized_risks("age"), "between="),
        (lambda: fit.adjusted_predictions({"age": []}), "at least one"),
        (lambda: gk.glm("low ~ 1", births, "bernoulli").marginal_effects(), "no variable"),
        (lambda: gk.load(tmp_path / "fit.json").marginal_effects(), "training rows"),
    ]:
        with pytest.raises(gk.GlmkitError, match=message):
            call()


@pytest.mark.parametrize(
    "terms, offset",
    [
        ("offset(log(lwt))", None),
        ("lwt + offset(log(lwt))", None),
        ("offset(log(lwt / age))", None),
        ("offset(log(lwt))", "ui"),
    ],
)
def test_setting_an_offset_column_updates_the_offset(births, terms, offset):
    fit = gk.glm(f"ftv ~ smoke + {terms}", births, "poisson", offset=offset)
    for at in [{"lwt": 100}, *[{"ui": 1}, {"ui": 0, "lwt": 90}] * bool(offset)]:
        actual = fit.adjusted_predictions("smoke", at=at)[["estimate", "std_error"]]
        rows = [births.assign(smoke=smoke, **at) for smoke in (0, 1)]
        assert_allclose(
            actual, apply_delta_method(fit, lambda f, r=rows: [f.predict(x).mean() for x in r]), 1e-6
        )
    with pytest.raises(gk.GlmkitError, match="offset is not finite"):
        fit.adjusted_predictions("smoke", at={"lwt": 0})
    assert fit.standardized_risks("smoke", at={"lwt": 100}).index[0] == ("mean", "0")


def test_slope_includes_the_offsets(births):
    fit = gk.glm("ftv ~ lwt + offset(log(lwt))", births, "poisson")

    def compute_slope(f):
        up, down = (f.predict(births.assign(lwt=births.lwt + h)).mean() for h in (0.01, -0.01))
        return (up - down) / 0.02

    assert_allclose(
        fit.marginal_effects()[["estimate", "std_error"]], apply_delta_method(fit, compute_slope), 1e-5
    )


def test_array_offset_is_unaffected_by_settings(births):
    fit = gk.glm("ftv ~ smoke + offset(log(lwt))", births, "poisson", offset=births.ui)
    expected = fit.predict(births.assign(lwt=100), offset=births.ui).mean()
    assert fit.adjusted_predictions(at={"lwt": 100})["estimate"].item() == pytest.approx(expected)


@pytest.mark.parametrize(
    "imputed_term", ["ifelse(is.na(lwt), 0, lwt)", "poly(ifelse(is.na(lwt), 120, lwt), 2)"]
)
def test_slope_is_averaged_over_the_rows_that_have_the_variable(births, imputed_term):
    data = births.assign(lwt=births.lwt.mask(births.index % 4 == 0), w=1 + births.index % 3)
    fit = gk.glm(f"low ~ {imputed_term} * smoke + is.na(lwt) + age", data, "bernoulli", freq_weights="w")

    def compute_slope(fit, rows, name):
        above, below = (average_predictions(fit, rows, **{name: rows[name] + h}) for h in (1e-3, -1e-3))
        return (above - below) / 2e-3

    expected = apply_delta_method(
        fit, lambda f: [compute_slope(f, data.dropna(), "lwt"), compute_slope(f, data, "age")]
    )
    assert_allclose(get_estimates(fit.marginal_effects(["lwt", "age"])), expected, rtol=1e-5)


def test_setting_that_needs_a_missing_value_names_it(births):
    data = births.assign(dose=births.lwt.where(births.smoke == 1))
    fit = gk.glm("bwt ~ smoke + ifelse(smoke == 1, dose, 0)", data, "gaussian")
    with pytest.raises(gk.GlmkitError, match="rows that lack dose"):
        fit.marginal_effects()
    assert fit.marginal_effects("dose").estimate.item() == pytest.approx(fit.params.iloc[2])
    actual = fit.marginal_effects("smoke", at={"dose": 100}).estimate.item()
    assert actual == pytest.approx(fit.params @ [0, 1, 100])


@pytest.mark.parametrize(
    "term", ["ifelse(age > 22, 1, 0)", "as.numeric(age > 22)", "np.heaviside(age - 22, 0)"]
)
def test_step_variable_effect_is_the_difference_between_steps(births, term):
    fit = gk.glm(f"low ~ {term} + lwt", births, "bernoulli")
    actual = fit.marginal_effects("age")
    assert actual.contrast.item() == "23 to 45 vs 14 to 22"
    expected = apply_delta_method(
        fit, lambda f: average_predictions(f, births, age=26) - average_predictions(f, births, age=19)
    )
    assert_allclose(get_estimates(actual), expected, rtol=1e-5)


@pytest.mark.parametrize(
    "term",
    [
        "factor(race, labels=c(10, 20, 30))",
        "factor(race, labels=c(2, 3, 1))",
        "factor(race, labels=c('white', 'black', 'other'))",
    ],
)
def test_relabelled_level_sets_the_offset_to_its_data_value(births, term):
    fit = gk.glm(f"ftv ~ {term} + offset(log(race))", births, "poisson")
    assert_allclose(fit.adjusted_predictions("race")["estimate"], births.groupby("race").ftv.mean())


def test_numbered_interval_does_not_change_the_offset(births):
    formula = "ftv ~ cut(lwt, c(0, 120, 300){}) + offset(log(lwt))"
    baseline, numbered = (
        gk.glm(formula.format(extra_arguments), births, "poisson")
        for extra_arguments in ("", ", labels=c(1, 2)")
    )
    assert_allclose(numbered.adjusted_predictions("lwt"), baseline.adjusted_predictions("lwt"))


@pytest.mark.parametrize(
    ("term", "levels"),
    [
        ("ordered(race)", [1, 2, 3]),
        ("factor(race, labels=c('white', 'black', 'other'))", [1, 2, 3]),
        ("relevel(factor(race), '2')", [2, 1, 3]),
        ("C(race, Treatment(3))", [3, 1, 2]),
    ],
)
def test_coded_factor_keeps_its_levels_when_another_term_reads_it(births, term, levels):
    fit = gk.glm(f"low ~ {term} + age + race:age", births, "bernoulli")
    actual, (first, *others) = fit.marginal_effects("race"), levels

    def compute_differences(f):
        return [
            average_predictions(f, births, race=race) - average_predictions(f, births, race=first)
            for race in others
        ]

    assert actual["contrast"].tolist() == [f"{race} vs {first}" for race in others]
    assert_allclose(get_estimates(actual), apply_delta_method(fit, compute_differences), 1e-5)


@pytest.mark.filterwarnings("ignore::glmkit.SeparationWarning")
def test_effect_within_a_separated_level_has_no_standard_error(births):
    fit = gk.glm("low ~ lwt + smoke + factor(ptl)", births, "bernoulli")
    with pytest.warns(gk.SeparationWarning, match="standard errors are NaN"):
        actual = fit.marginal_effects(["lwt", "smoke"], at={"ptl": 3})
    assert (actual["estimate"] == 0).all() and actual["std_error"].isna().all()
    assert (actual["conf_low"] < -1e-3).all() and actual.loc["smoke", "conf_high"] > 0.2
    assert (fit.marginal_effects(["lwt", "smoke"], at={"ptl": 0})["std_error"] > 0).all()


@pytest.mark.parametrize("response", ["log(bwt)", "log10(bwt)", "np.log2(bwt / 1000)", "I(log(bwt, 3))"])
def test_ratio_for_log_response_is_the_ratio_of_geometric_means(births, response):
    actual = gk.glm(f"{response} ~ smoke + age", births, "gaussian").standardized_risks("smoke").loc["ratio"]
    expected = gk.glm("log(bwt) ~ smoke + age", births, "gaussian").tidy().loc["smoke"]
    columns = ["estimate", "conf_low", "conf_high"]
    assert_allclose(actual[columns].iloc[0], np.exp(expected[columns].astype(float)))
    assert actual.p_value.item() == pytest.approx(expected.p_value)


@pytest.mark.parametrize(
    ("response", "has_ratio"),
    [
        ("sqrt(bwt)", False),
        ("log1p(bwt)", False),
        ("scale(bwt)", False),
        ("I(2 * log(bwt))", False),
        ("I(bwt / 10)", True),
    ],
)
def test_ratio_is_absent_for_other_nonlinear_responses(births, response, has_ratio):
    risks = gk.glm(f"{response} ~ smoke", births, "gaussian").standardized_risks("smoke")
    assert ("ratio" in risks.index) == has_ratio


@pytest.mark.parametrize("value", [0.3, 2.3, 1e-17])
def test_slope_at_a_constant_value(births, value):
    data = births.assign(x=(births.age - 23) / 10, group=births.index < 70)
    data.loc[data.group, "x"] = 0.1
    fit = gk.glm("bwt ~ x + I(exp(x))", data, "gaussian")
    _, linear, exponential = fit.params
    assert fit.marginal_effects(at={"x": value}).estimate.item() == pytest.approx(
        linear + exponential * np.exp(value)
    )
    by_group = fit.marginal_effects(by="group").estimate
    assert by_group[True].item() == pytest.approx(linear + exponential * np.exp(0.1))


def test_slope_of_a_logarithm_over_many_orders_of_magnitude(births):
    data = births.assign(x=np.geomspace(1e-8, 1e6, len(births)))
    fit = gk.glm("bwt ~ log(x)", data, "gaussian")
    assert fit.marginal_effects().estimate.item() == pytest.approx((fit.params["log(x)"] / data.x).mean())


def test_number_stands_for_its_interval(births):
    fit = gk.glm("low ~ cut(age, c(0, 20, 30, 50)) * lwt", births, "bernoulli")
    by_number, by_level = (fit.marginal_effects("lwt", at={"age": age}) for age in (25, "(20,30]"))
    pd.testing.assert_frame_equal(by_number, by_level)
    assert fit.odds_ratios(variables="age", between={"age": (18, 40)}).contrast.item() == "(30,50] vs (0,20]"
    with pytest.raises(gk.GlmkitError, match="age has no level 60"):
        fit.adjusted_predictions({"age": [60]})
    with pytest.raises(gk.GlmkitError, match="age has no level 25"):  # an interval would not set the offset
        fit.update(". ~ . + offset(log(age))").adjusted_predictions({"age": [25]})
