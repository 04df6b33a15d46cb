"""Subgroup rows equal the interaction fits that define them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk


@pytest.fixture
def trial():
    rng, n = np.random.default_rng(3), 480
    data = pd.DataFrame(
        {
            "arm": rng.choice(["Control", "Drug"], n),
            "age": rng.normal(60, 10, n),
            "sex": rng.choice(["F", "M"], n),
            "stage": rng.integers(1, 4, n),
            "site": np.arange(n) // 12,
            "weight": rng.uniform(1, 3, n),
        }
    )
    eta = 0.7 * (data.arm == "Drug") + 0.03 * (data.age - 60) + rng.normal(0, 0.7, 40)[data.site]
    latent = eta + rng.logistic(size=n)
    return data.assign(
        y=1 * (latent > 0.5), grade=np.digitize(latent, [-0.5, 1]), count=rng.poisson(np.exp(eta))
    )


def assert_rows_equal(frame, variable, interaction_fit):
    expected = interaction_fit.odds_ratios(variables="arm", by=variable)
    columns = ["conf_low", "conf_high", "p_value", "p_interaction"]
    actual = frame[frame.variable == variable]
    assert list(actual.level) == list(expected[variable])
    assert_allclose(actual[["estimate", *columns]], expected[["odds_ratio", *columns]], rtol=1e-5)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ arm + age", {}),
        ("y ~ arm + age", {"penalty": "firth"}),
        ("y ~ arm + age", {"cluster": "site"}),
        ("y ~ arm + age", {"cluster": "site", "correlation": "exchangeable"}),
        ("y ~ arm + age", {"survey": gk.Survey(weights="weight", psu="site"), "subset": "age > 50"}),
        ("y ~ arm + age + strata(site)", {}),
        ("y ~ arm + age + (1 | site)", {}),
        ("grade ~ arm + age", {"family": "ordinal"}),
        ("grade ~ arm + age", {"family": "categorical"}),
        ("count ~ arm + offset(log(weight))", {"family": "negative_binomial"}),
    ],
)
def test_rows_equal_the_interaction_fits(trial, formula, options):
    options = {"family": "bernoulli", **options}
    trial.loc[:9, "sex"] = None
    table = gk.glm(formula, trial, **options).subgroups("arm", by=["sex", "stage"])
    for variable, factor in (("sex", "sex"), ("stage", "factor(stage)")):
        assert_rows_equal(table.to_frame(), variable, gk.glm(f"{formula} + arm * {factor}", trial, **options))
    assert "sex: missing in" in str(table)


def test_unadjusted_rows_equal_the_contingency_tables(trial):
    fit = gk.glm("y ~ arm", trial, family="bernoulli")
    frame = fit.subgroups("arm", "sex").to_frame()
    for row, rows in zip(
        frame.itertuples(), [trial, trial[trial.sex == "F"], trial[trial.sex == "M"]], strict=True
    ):
        (d, c), (b, a) = pd.crosstab(rows.arm, rows.y).to_numpy()
        assert (row.events, row.n, row.reference_events, row.reference_n) == (a, a + b, c, c + d)
        assert row.estimate == pytest.approx(a * d / (b * c))
    anova = fit.update(". ~ . * sex").anova()
    assert frame.p_interaction[1] == pytest.approx(anova.p_value["arm:sex"])


def test_pooled_rows_equal_the_pooled_interaction_fit(trial):
    rng = np.random.default_rng(0)
    tables = [trial.assign(age=trial.age + rng.normal(size=len(trial))) for _ in range(3)]

    def fit_pooled(formula):
        return gk.pool([gk.glm(formula, table, family="bernoulli") for table in tables])

    frame = fit_pooled("y ~ arm + ns(age, 2)").subgroups("arm", "sex").to_frame()
    assert_rows_equal(frame, "sex", fit_pooled("y ~ arm * sex + ns(age, 2)"))


def test_separated_and_single_arm_subgroups_are_labelled(trial):
    trial.loc[(trial.stage == 1) & (trial.arm == "Drug"), "y"] = 0
    trial.loc[trial.stage == 3, "arm"] = "Control"
    with pytest.warns(gk.GlmkitWarning):
        table = gk.glm("y ~ arm", trial, family="bernoulli").subgroups("arm", "stage")
    frame = table.to_frame()
    assert list(frame.status) == ["finite", "infinite", "finite", "aliased"]
    assert frame.estimate[1] == 0 < frame.conf_high[1] < 1
    assert frame.n[3] == 0
    assert "stage: profile likelihood intervals." in table.footnotes


def test_a_numeric_covariate_becomes_a_factor(trial):
    frame = gk.glm("y ~ arm + stage", trial, family="bernoulli").subgroups("arm", "stage").to_frame()
    assert_rows_equal(frame, "stage", gk.glm("y ~ arm * factor(stage)", trial, family="bernoulli"))


def test_refits_use_the_constants_of_the_original_call(trial):
    fits = [gk.glm("y ~ arm + ns(age, knot_df)", trial, family="bernoulli") for knot_df in (2, 4)]
    frame = fits[0].subgroups("arm", "sex").to_frame()
    assert_rows_equal(frame, "sex", gk.glm("y ~ arm * sex + ns(age, 2)", trial, family="bernoulli"))


def test_continuous_and_multilevel_exposures(trial):
    fit = gk.glm("y ~ age + factor(stage)", trial, family="bernoulli")
    frame = fit.subgroups("age", "sex", per={"age": 10}).to_frame()
    expected = fit.update(". ~ . + age * sex").odds_ratios(per={"age": 10}, variables="age", by="sex")
    assert_allclose(frame.estimate[1:], expected.odds_ratio)
    assert list(frame.n) == [len(trial), *trial.groupby("sex").size()]
    labels = [row.cells[0] for row in fit.subgroups("stage", "sex").rows]
    assert labels == [
        "Overall",
        "2 vs 1",
        "3 vs 1",
        "sex",
        "F: 2 vs 1",
        "F: 3 vs 1",
        "M: 2 vs 1",
        "M: 3 vs 1",
    ]


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("age", "2 to 30 distinct"),
        ("arm", "is the exposure"),
        ("y", "is the response"),
        ("sx", "sx"),
        ([], "by must"),
    ],
)
def test_invalid_variables_are_refused(trial, by, message):
    with pytest.raises(gk.GlmkitError, match=message):
        gk.glm("y ~ arm + age", trial, family="bernoulli").subgroups("arm", by)


def test_a_fit_without_its_original_table_is_refused(trial):
    fit = gk.glm("y ~ arm + age", trial, family="bernoulli")
    with pytest.raises(gk.GlmkitError, match="refits the model"):
        pickle.loads(pickle.dumps(fit)).subgroups("arm", "sex")
    trial["age"] = trial.age[::-1].to_numpy()
    with pytest.raises(gk.GlmkitError, match="'age' changed"):
        fit.subgroups("arm", "sex")


def test_the_plot_shows_whole_labels_inside_the_figure(trial):
    plt = pytest.importorskip("matplotlib.pyplot")
    label = "Sex as recorded at the baseline visit, " * 3 + "$x$"
    ax = gk.glm("y ~ arm", trial, family="bernoulli").subgroups("arm", "sex", labels={"sex": label}).plot()
    ax.figure.canvas.draw()
    assert label in [text.get_text() for text in ax.texts]
    for text in ax.texts:
        if text.get_text():
            assert all(ax.figure.bbox.contains(*corner) for corner in text.get_window_extent().corners())
    plt.close(ax.figure)


@pytest.mark.parametrize("exposure", ["log(age)", "I(age > 60)", "ns(age, 2)"])
def test_transformed_exposures(trial, exposure):
    name = "age" if exposure.startswith("ns") else exposure
    frame = gk.glm(f"y ~ {exposure} + arm", trial, family="bernoulli").subgroups(name, "arm").to_frame()
    interaction_fit = gk.glm(f"y ~ {exposure} * arm", trial, family="bernoulli")
    expected = interaction_fit.odds_ratios(variables=name, by="arm")
    assert_allclose(frame[["estimate", "p_interaction"]][1:], expected[["odds_ratio", "p_interaction"]])


@pytest.mark.parametrize("formula", ["y ~ arm + age", "y ~ arm + I(age>=65)"])
def test_expression_equals_its_column(trial, formula):
    data = trial.assign(sex=trial.sex.mask(trial.index < 9), older=trial.age >= 65)
    data["female"] = (data.sex == "F").astype("boolean").mask(data.sex.isna())
    fit = gk.glm(formula, data, "bernoulli", weights=data.stage)
    reference = gk.glm(formula.replace("I(age>=65)", "older"), data, "bernoulli", weights="stage")
    actual = fit.subgroups("arm", by=["age >= 65", "sex == 'F'"]).to_frame()
    expected = reference.subgroups("arm", by=["older", "female"]).to_frame()
    pd.testing.assert_frame_equal(actual.drop(columns="variable"), expected.drop(columns="variable"))
    assert_allclose(*(fit.standardized_risks("arm", by=by) for by in ("age >= 65", "older")))
    actual, expected = (gk.table_one(data, "weight", by).to_frame() for by in ("sex == 'F'", "female"))
    pd.testing.assert_frame_equal(actual, expected)


def test_summary_in_an_expression_counts_repeated_rows(trial):
    counts = np.where(trial.age >= 65, 5, 1)
    weighted = gk.glm("y ~ arm", trial, "bernoulli", freq_weights=counts)
    repeated = gk.glm("y ~ arm", trial.loc[trial.index.repeat(counts)].reset_index(), "bernoulli")
    actual, expected = (fit.subgroups("arm", by="age > mean(age)").to_frame() for fit in (weighted, repeated))
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False)


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("agee > 65", "no column 'agee'"),
        ("age >", "As an expression"),
        ("y == 1", "uses the response"),
        ("poly(age, 2)", "several columns"),
    ],
)
def test_invalid_expression_is_refused(trial, by, message):
    with pytest.raises(gk.GlmkitError, match=message):
        gk.glm("y ~ arm", trial, "bernoulli").subgroups("arm", by=by)


def test_a_modifier_that_the_model_spans_gives_no_warning():
    births = gk.datasets.birthwt()
    fit = gk.glm("low ~ smoke + factor(race)", births, "bernoulli")
    nested = gk.glm(
        "low ~ factor(race) + I(smoke * (race != 1)) + I(smoke * (race == 1))", births, "bernoulli"
    )
    assert_allclose(
        fit.subgroups("smoke", by="race == 1").to_frame()["estimate"][1:], np.exp(nested.params[3:])
    )
