"""Formulas with the same column space have the same table, term tests and margins."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

# Each entry lists equivalent parameterizations. Different entries use different variables.
EQUIVALENT_TERMS = [
    [
        "g * x",
        "g / x",
        "C(g, Sum) * x",
        "C(g, Helmert) + g:I(3 * x - 1)",
        "g + x + I(g == 'b'):x + I(g == 'c'):x",
    ],
    [
        "s * z",
        "s + s:z + I(1 - s):z",
        "s + s:z + not_s:z",
        "s + s:z + I((1 - s) * z)",
        "factor(s) / z",
        "s + z + I(s * z)",
    ],
    [
        "poly(w, 2)",
        "w + I(w^2)",
        "poly(w, 2, raw=TRUE)",
        "I((w - 1)^2) + I((w + 1)^2)",
        "bs(w, degree=2, df=2)",
    ],
    [
        "I(age > 30) + I(age > 50)",
        "I(age > 30 & age <= 50) + ifelse(age > 50, 7, 0)",
        "as.numeric(age > 30) + I((age > 30) + (age > 50))",
    ],
    ["a * b", "a / b", "b / a", "C(a, Sum) * C(b, Poly)", "a:b"],
    ["t * ns(v, 2)", "t + t:ns(v, 2) + I(1 - t):ns(v, 2)", "factor(t) / ns(v, 2)"],
]


def simulate_data(rng, row_count=400):
    data = pd.DataFrame({name: rng.normal(rng.normal(), 1, row_count) for name in "xzwv"})
    for name, levels in {
        "g": list("abc"),
        "a": list("pq"),
        "b": list("klm"),
        "s": [0, 1],
        "t": [0, 1],
    }.items():
        data[name] = rng.choice(levels, row_count)
    data["age"], data["not_s"] = rng.integers(18, 70, row_count), 1 - data.s
    eta = 0.3 * (data.x * (data.g == "b") - data.s * data.z + (data.age > 50))
    data["bernoulli"] = (rng.logistic(size=row_count) < eta).astype(int)
    return data.assign(poisson=rng.poisson(np.exp(eta)), gaussian=rng.normal(eta))


def summarize_fit(fit):
    """Return the table's rows and the margins, each indexed by its labels."""
    variables = [
        name
        for name in ["g", "x", "s", "z", "w", "age", "a", "b", "t", "v"]
        if name in fit.model.metadata.spec.variables
    ]
    between = {name: (-0.5, 0.5) for name in variables if name in "xzwv"}
    table = fit.table(variables=variables, between=between).to_frame()
    table["variable"] = [":".join(sorted(name.split(":"))) for name in table.variable]
    # Only a spline has a test of non-linearity, and only v is a spline in all of its parameterizations.
    table["p_nonlinear"] = np.where(table.variable == "v", table.get("p_nonlinear", np.nan), np.nan)
    table = table.set_index(["model", "variable", "contrast", "at", "status"]).sort_index()
    return table, fit.marginal_effects().set_index("contrast", append=True).sort_index()


@pytest.mark.parametrize("seed", range(24))
def test_equivalent_parameterizations_agree(seed):
    rng = np.random.default_rng(seed)
    data, family = simulate_data(rng), str(rng.choice(["bernoulli", "poisson", "gaussian"]))
    options = {"cov": "HC1"} if rng.random() < 0.3 else {}
    groups = [EQUIVALENT_TERMS[i] for i in rng.choice(len(EQUIVALENT_TERMS), 3, replace=False)]
    formulas = [group[0] for group in groups], [rng.choice(group[1:]) for group in groups]
    expected, actual = (
        gk.glm(f"{family} ~ {' + '.join(terms)}", data, family, **options) for terms in formulas
    )
    assert actual.deviance == pytest.approx(expected.deviance)
    for actual_frame, expected_frame in zip(summarize_fit(actual), summarize_fit(expected)):
        pd.testing.assert_frame_equal(actual_frame, expected_frame, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize(
    "terms",
    [
        "male + male:lwt + female:lwt",
        "0 + male + female + male:lwt + female:lwt",
        "male + lwt + female:lwt",
        "male + sex:lwt",
    ],
)
def test_dependent_column_follows_its_source(births, terms):
    data = births.assign(male=births.smoke, female=1 - births.smoke, sex=births.smoke.map({0: "f", 1: "m"}))
    actual, expected = (gk.glm(f"low ~ {each}", data, "bernoulli") for each in (terms, "male * lwt"))
    for compute in (
        lambda fit: fit.table(crude=False).to_frame(),
        lambda fit: fit.marginal_effects(),
        lambda fit: fit.standardized_risks("male"),
        lambda fit: fit.odds_ratios(by="male"),
    ):
        pd.testing.assert_frame_equal(compute(actual), compute(expected), rtol=1e-6)


def test_requested_variable_is_the_source_of_its_complement(births):
    data = births.assign(male=births.smoke, female=1 - births.smoke)
    fit = gk.glm("low ~ male + male:lwt + female:lwt", data, "bernoulli")
    assert_allclose(fit.marginal_effects("female").estimate, -fit.marginal_effects("male").estimate)
    with pytest.raises(gk.GlmkitError, match="female is a function of male"):
        fit.marginal_effects(["male", "female"])


def test_table_omits_impossible_strata(births):
    data = births.assign(black=(births.race == 2) * 1, other=(births.race == 3) * 1)
    frame = gk.glm("low ~ (black + other) * lwt", data, "bernoulli").table(crude=False).to_frame()
    expected = gk.glm("low ~ factor(race) * lwt", data, "bernoulli").table(crude=False).to_frame()
    actual, expected = (each.query("variable == 'lwt'").sort_values("n") for each in (frame, expected))
    assert_allclose(actual[["n", "estimate", "p_term"]], expected[["n", "estimate", "p_term"]], 1e-6)


def test_table_omits_contrasts_that_the_model_fixes_at_zero(births):
    fit = gk.glm("low ~ smoke + smoke:lwt", births, "bernoulli")
    assert list(fit.odds_ratios(variables="lwt")["at"]) == ["smoke = 1"]


@pytest.mark.parametrize("race", ["factor(race)", "factor(race, labels=c(2, 3, 1))"])
def test_coarser_column_follows_its_source(births, race):
    data = births.assign(black=births.race == 2)
    actual, expected = (
        gk.glm(f"low ~ {race} + lwt + {black}:lwt", data, "bernoulli") for black in ("black", "I(race == 2)")
    )
    for compute in (lambda fit: fit.marginal_effects("race"), lambda fit: fit.odds_ratios(variables="race")):
        assert_allclose(
            compute(actual)[["conf_low", "conf_high"]], compute(expected)[["conf_low", "conf_high"]], 1e-6
        )
    assert list(actual.odds_ratios(variables="lwt")["at"]) == ["black = False", "black = True"]


def test_difference_in_differences_keeps_its_treatment_effect():
    data = pd.DataFrame([(unit, year) for unit in range(6) for year in range(4)], columns=["unit", "year"])
    data = data.assign(
        treated=data.unit // 3, post=data.year // 2, y=np.random.default_rng(0).normal(size=24)
    )
    fit = gk.glm("y ~ factor(unit) + factor(year) + treated:post", data, "gaussian")
    assert fit.marginal_effects("treated", at={"post": 1}).estimate.item() == pytest.approx(
        fit.params.iloc[-1]
    )
    rows = fit.table(crude=False).to_frame().query("variable == 'treated' and status == 'finite'")
    assert rows["at"].item() == "post = 1" and rows.estimate.item() == pytest.approx(fit.params.iloc[-1])


@pytest.mark.parametrize(
    ("terms", "hierarchical_terms"),
    [
        ("black + other + (black + other + white):lwt", "(black + other) * lwt"),
        ("0 + black + other + white + lwt", "black + other + lwt"),
        ("share + (share + rest):age", "share * age"),
    ],
)
def test_affine_function_follows_its_sources(births, terms, hierarchical_terms):
    dummies = {name: (births.race == code) * 1 for code, name in enumerate(["white", "black", "other"], 1)}
    data = births.assign(**dummies, share=births.lwt / 300, rest=1 - births.lwt / 300)
    actual, expected = (gk.glm(f"low ~ {each}", data, "bernoulli") for each in (terms, hierarchical_terms))
    pd.testing.assert_frame_equal(actual.marginal_effects(), expected.marginal_effects(), rtol=1e-5)
    options = {"between": {"share": (0.3, 0.5)}} if "share" in terms else {}
    actual, expected = (
        fit.table(**options).to_frame().query("model == 'Adjusted'") for fit in (actual, expected)
    )
    for column in ("estimate", "conf_low", "p_term"):
        assert_allclose(np.sort(actual[column]), np.sort(expected[column]), 1e-6)


@pytest.mark.parametrize(
    ("terms", "additive_terms"),
    [
        ("smoke + smoke:heavy", "smoke + heavy"),
        ("smoke + I(smoke * heavy)", "smoke + heavy"),
        ("smoke + I(smoke * (kind == 'heavy'))", "smoke + kind"),
        ("smoke + smoke:dose", "smoke + dose"),
        ("smoke + smoke:coded_dose", "smoke + coded_dose"),
        ("smoke + smoke:poly(dose, 2, raw=TRUE)", "smoke + poly(dose, 2)"),
        ("smoke + lwt + smoke:heavy + smoke:heavy:lwt", "smoke + heavy * lwt"),
    ],
)
def test_nested_variable_is_tested_as_a_main_effect(births, terms, additive_terms):
    dose = births.smoke * births.age
    data = births.assign(heavy=1 * (dose > 22), dose=dose, coded_dose=dose.replace(0, 99))
    data["kind"] = np.where(data.heavy, "heavy", "other")

    def get_term_tests(terms):
        frame = gk.glm(f"low ~ {terms}", data, "bernoulli").table(crude=False).to_frame()
        return dict(zip((frozenset(name.split(":")) for name in frame.variable), frame.p_term))

    assert get_term_tests(terms) == pytest.approx(get_term_tests(additive_terms), rel=1e-5)


def test_margin_that_another_factor_spans_is_not_nested(births):
    data = births.assign(race_mean=births.groupby("race").lwt.transform("mean"))
    fit = gk.glm("low ~ factor(race) + age + age:race_mean", data, "bernoulli")
    p_value = fit.table(crude=False).to_frame().query("variable == 'race'").p_term.iloc[0]
    assert p_value == pytest.approx(fit.anova().p_value["factor(race)"])


def test_dask_fit_finds_steps_and_dependencies(births):
    dd = pytest.importorskip("dask.dataframe")
    data = births.assign(female=1 - births.smoke).sort_values("age", ignore_index=True)
    formula = "low ~ smoke + smoke:lwt + female:lwt + I(age < 17) + I(age > 30)"
    actual, expected = (gk.glm(formula, table, "bernoulli") for table in (dd.from_pandas(data, 3), data))
    pd.testing.assert_frame_equal(actual.table().to_frame(), expected.table().to_frame(), rtol=1e-6)
