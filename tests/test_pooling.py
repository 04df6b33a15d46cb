"""Pooling over imputations, against Rubin's rules applied by hand to the separate fits."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special, stats

import glmkit as gk
from glmkit.cli import main
from glmkit.inference.pooled import combine_likelihood_ratios

FORMULA, COUNT = "low ~ lwt + smoke + factor(race)", 4


@pytest.fixture(scope="module")
def tables():
    """Random draws stand in for imputations of three variables."""
    data, rng = gk.datasets.birthwt(), np.random.default_rng(0)
    masks = dict(zip(["lwt", "smoke", "race"], rng.random((3, len(data))) < 0.25))
    return [
        data.assign(
            **{
                name: np.where(mask, rng.choice(data[name], len(data)), data[name])
                for name, mask in masks.items()
            }
        )
        for _ in range(COUNT)
    ]


def fit_tables(tables, formula=FORMULA, family="bernoulli", **options):
    return [gk.glm(formula, table, family, **options) for table in tables]


def apply_rubins_rules(values, errors, complete_df):
    values, errors = np.array(values), np.array(errors)
    between = (1 + 1 / COUNT) * values.var(axis=0, ddof=1)
    total = between + (errors**2).mean(axis=0)
    fraction = between / total
    observed_df = (complete_df + 1) / (complete_df + 3) * complete_df * (1 - fraction)
    df = 1 / (fraction**2 / (COUNT - 1) + 1 / observed_df)
    return {
        "estimate": values.mean(axis=0),
        "std_error": total**0.5,
        "conf_high": values.mean(axis=0) + stats.t.ppf(0.975, df) * total**0.5,
        "p_value": 2 * stats.t.sf(np.abs(values.mean(axis=0)) / total**0.5, df),
        "df": df,
        "fmi": fraction + (1 - fraction) * 2 / (df + 3),
    }


def check_pooled(fits, analyze, complete_df):
    frames, actual = list(map(analyze, fits)), analyze(gk.pool(fits))
    expected = apply_rubins_rules(
        [f["estimate"] for f in frames], [f["std_error"] for f in frames], complete_df
    )
    for name in actual.columns.intersection(list(expected)):
        assert actual[name].to_numpy() == approx(expected[name], rel=1e-7), name


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        (FORMULA, "bernoulli", {}),
        (FORMULA, "bernoulli", {"cluster": "age"}),
        (FORMULA, "bernoulli", {"penalty": "median"}),
        ("bwt ~ I(lwt + 1e6) * smoke", "gaussian", {"cov": "HC3"}),
        ("ftv ~ lwt + smoke", "negative_binomial", {}),
        ("race ~ lwt + smoke", "categorical", {}),
        ("race ~ lwt + smoke", "ordinal", {}),
        ("low ~ lwt + smoke", "bernoulli", {"cluster": "age", "correlation": "exchangeable"}),
        ("low ~ lwt + smoke", "bernoulli", {"survey": gk.Survey(weights="bwt", psu="age")}),
        ("low ~ lwt + smoke + strata(ui, ht)", "bernoulli", {}),
        ("ftv ~ lwt + smoke", "tweedie", {}),
    ],
)
def test_coefficients_follow_rubins_rules(tables, tmp_path, formula, family, options):
    fits = fit_tables(tables, formula, family, **options)
    check_pooled(fits, gk.Fit.tidy, min(fits[0].df_resid, *(fit.model.df_test for fit in fits)))
    pooled = gk.pool(fits)
    pooled.save(tmp_path / "model.json")
    for output in pooled, pooled.table(), gk.load(tmp_path / "model.json"):
        assert "pooled over 4 imputations" in " ".join(str(output).split())


@pytest.mark.parametrize(
    "analyze",
    [
        gk.Fit.marginal_effects,
        lambda fit: fit.marginal_effects("lwt", by="smoke"),
        lambda fit: fit.standardized_risks("smoke").loc[["difference"]],
        lambda fit: fit.hypothesis("smoke = 100 * lwt", test="wald"),
        lambda fit: fit.predict(gk.datasets.birthwt().head(), scale="link", interval="confidence"),
    ],
)
def test_contrasts_margins_and_predictions_follow_rubins_rules(tables, analyze):
    check_pooled(fit_tables(tables), lambda fit: analyze(fit).drop(columns="df", errors="ignore"), 184)


@pytest.mark.parametrize("family", ["categorical", "ordinal"])
def test_each_class_prediction_has_its_own_degrees_of_freedom(tables, family):
    fits, row = fit_tables(tables, "race ~ lwt + smoke", family), {"lwt": [100], "smoke": [1]}
    pooled = gk.pool(fits)

    def predict_classes(fit, scale):
        predicted = fit.predict(row, scale=scale, interval="confidence")
        return {name: np.ravel(predicted[name]) for name in ("estimate", "std_error", "conf_high")}

    def recover_critical_values(result):
        p = result["estimate"]
        return (special.logit(result["conf_high"]) - special.logit(p)) * p * (1 - p) / result["std_error"]

    for scale, tolerance in ("link", 1e-7), ("response", 0.02):
        parts, actual = [predict_classes(fit, scale) for fit in fits], predict_classes(pooled, scale)
        expected = apply_rubins_rules(
            [part["estimate"] for part in parts], [part["std_error"] for part in parts], fits[0].df_resid
        )
        if scale == "link":
            assert actual["conf_high"] == approx(expected["conf_high"], rel=tolerance)
        else:  # the delta method agrees with pooled probabilities to first order
            assert recover_critical_values(actual) == approx(
                stats.t.ppf(0.975, expected["df"]), rel=tolerance
            )


def test_risk_ratio_is_pooled_on_the_log_scale(tables):
    fits = fit_tables(tables)
    ratios, errors = np.array([f.standardized_risks("smoke").iloc[-1, :2] for f in fits]).T
    expected = apply_rubins_rules(np.log(ratios), errors / ratios, 184)
    actual = gk.pool(fits).standardized_risks("smoke").iloc[-1]
    assert np.log(actual[["estimate", "conf_high"]]).tolist() == approx(
        [expected["estimate"], expected["conf_high"]]
    )


def test_term_tests(tables):
    fits = fit_tables(tables)
    pooled = gk.pool(fits)
    tests, names = pooled.anova(), pooled.params.filter(like="race").index
    assert tests.loc["lwt", "p_value"] == approx(pooled.pvalues["lwt"])
    values = np.array([fit.params[names] for fit in fits])
    precision = np.linalg.inv(np.mean([fit.cov_params().loc[names, names] for fit in fits], axis=0))
    increase = (1 + 1 / COUNT) * np.trace(np.cov(values.T) @ precision) / 2
    expected = values.mean(axis=0) @ precision @ values.mean(axis=0) / (2 * (1 + increase))
    assert tests.loc["factor(race)", "statistic"] == approx(expected)
    assert 4 < tests.loc["factor(race)", "denominator_df"] < 4 + 2 * (1 + 2 / 3 / increase) ** 2


def test_term_tests_match_mice(tables):
    """The expected values are those of D1 and D2 in mice 3.19.0."""
    columns, fits = ["statistic", "denominator_df"], fit_tables(tables)
    logistic, linear = gk.pool(fits), gk.pool(fit_tables(tables, FORMULA.replace("low", "bwt"), "gaussian"))
    assert list(logistic.anova().loc["factor(race)", columns]) == approx([1.271456, 15.38296], rel=1e-5)
    assert list(logistic.hypothesis()[columns].iloc[0]) == approx([1.757117, 60.14216], rel=1e-5)
    assert list(linear.anova().loc["factor(race)", columns]) == approx([3.29700823116, 13.9621900493])
    statistics = np.array([[fit.anova().statistic["factor(race)"]] for fit in fits])
    chi_square, denominator_df = combine_likelihood_ratios(statistics, np.array([2]))
    assert [*chi_square / 2, *denominator_df] == approx([0.853826364251, 16.8801341452])


@pytest.mark.parametrize(("response", "family"), [("low", "bernoulli"), ("bwt", "gaussian")])
def test_mixed_fits_keep_the_degrees_of_freedom_of_each_contrast(tables, tmp_path, response, family):
    fits = fit_tables(tables, f"{response} ~ lwt + age + (1 | age)", family)
    pooled, frames = gk.pool(fits), [fit.tidy() for fit in fits]
    complete_df = np.minimum(1 / np.mean([1 / frame.df for frame in frames], axis=0), fits[0].df_resid)
    expected = apply_rubins_rules([f.estimate for f in frames], [f.std_error for f in frames], complete_df)
    assert complete_df[1] > 4 * complete_df[2]
    assert pooled.bse.to_numpy() == approx(expected["std_error"])
    assert pooled.tidy().df.to_numpy() == approx(expected["df"], rel=0.1)
    assert pooled.anova().p_value.to_numpy() == approx(pooled.pvalues[1:].to_numpy())
    pooled.save(tmp_path / "model.json")
    pd.testing.assert_frame_equal(gk.load(tmp_path / "model.json").tidy(), pooled.tidy())


def test_crude_columns_and_counts_are_pooled(tables):
    frame = gk.pool(fit_tables(tables)).table(variables="smoke").to_frame()
    crude = gk.pool(fit_tables(tables, "low ~ smoke")).odds_ratios().loc["smoke"]
    numbers = frame.select_dtypes("number").to_numpy(float)
    for expected in *crude.iloc[:3], np.mean([table.smoke.sum() for table in tables]):
        assert np.isclose(numbers, expected).any()


@pytest.mark.parametrize("term", ["scale(lwt)", "poly(lwt, 2)", "ns(lwt, 3)", "I(lwt - mean(lwt))"])
def test_fitted_transforms_are_shared(tables, term):
    fits = fit_tables(tables, f"low ~ {term} + smoke")
    pooled = gk.pool(fits)
    predictions = [fit.predict(tables[0], scale="link") for fit in pooled.imputations]
    assert pooled.predict(tables[0], scale="link").to_numpy() == approx(np.mean(predictions, axis=0))
    if not term.startswith("ns"):  # these span the same columns whatever their constants
        assert predictions[-1].to_numpy() == approx(fits[-1].predict(tables[0], scale="link").to_numpy())


def test_firth_profiles_are_combined(tables):
    """With one binary variable, Firth's penalized likelihood adds one half to each cell."""
    small = [table.iloc[::8] for table in tables]
    pooled, cells = gk.pool(fit_tables(small, "low ~ smoke", penalty="firth")), []
    for table in small:
        counts = pd.crosstab(table.smoke, table.low).to_numpy() + 0.5
        cells.append({"x": [0, 1], "p": counts[:, 1] / counts.sum(axis=1), "n": counts.sum(axis=1)})

    def compute_probability(value):
        roots = []
        for data in cells:
            options = {"family": "quasibinomial", "weights": "n"}
            null = gk.glm("p ~ 1", data, offset=[0, value], **options)
            log_odds = np.log(data["p"] / (1 - data["p"]))
            roots.append(np.copysign(null.deviance**0.5, value - np.diff(log_odds).item()))
        return stats.norm.cdf(roots).mean()

    assert list(map(compute_probability, pooled.conf_int().loc["smoke"])) == approx([0.025, 0.975], abs=1e-6)
    p_value = 1 - abs(2 * compute_probability(0.0) - 1)
    risks = pooled.standardized_risks("smoke")
    assert [pooled.pvalues["smoke"], pooled.anova()["p_value"].item(), risks["p_value"].iloc[-1]] == approx(
        [p_value] * 3
    )
    bounds = risks.iloc[0][["conf_low", "conf_high"]].to_numpy(float)
    assert np.log(bounds / (1 - bounds)) == approx(pooled.conf_int().loc["Intercept"].to_numpy(), abs=1e-4)


def test_identical_firth_fits_keep_their_profiles(tables):
    [fit] = fit_tables(tables[:1], penalty="firth")
    pooled = gk.pool([fit] * 3)
    assert pooled.conf_int().to_numpy() == approx(fit.conf_int().to_numpy())
    assert pooled.anova()["p_value"].to_numpy() == approx(fit.anova()["p_value"].to_numpy(), rel=1e-5)


@pytest.mark.parametrize("penalty", [None, "firth"])
def test_saving_and_pickling(tables, tmp_path, penalty):
    pooled = gk.pool(fit_tables(tables, penalty=penalty))
    pooled.save(tmp_path / "model.json")
    for restored in gk.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(pooled)):
        assert type(restored) is gk.Fit and str(restored) == str(pooled)
        pd.testing.assert_frame_equal(restored.tidy(), pooled.tidy())
        pd.testing.assert_frame_equal(restored.anova(test="wald"), pooled.anova(test="wald"))


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
def test_invalid_inputs_are_refused_by_name(tables):
    first, second = fit_tables(tables[:2])
    for fits, message in [
        ([first], "two or more"),
        (first, "two or more"),
        ([first, gk.pool([first, second])], "pooled fit"),
        ([first, *fit_tables(tables[1:2], "low ~ lwt")], "terms"),
        ([first, *fit_tables(tables[1:2], link="probit")], "link"),
        ([first, *fit_tables(tables[1:2], penalty="firth")], "method"),
        ([first, *fit_tables(tables[1:2], cluster="age")], "covariance"),
        ([first, *fit_tables([tables[1].iloc[1:]])], "number of observations"),
        ([first, *fit_tables([tables[1].replace({"race": {3: 2}})])], r"levels of factor\(race\)"),
        (fit_tables(tables, "low ~ factor(ptl)"), "infinite estimate.*firth"),
        (fit_tables(tables, penalty=gk.Ridge(1)), "standard errors.*ridge"),
        (fit_tables(tables, "scale(lwt) ~ smoke", "gaussian"), "different scale"),
    ]:
        with pytest.raises(gk.GlmkitError, match=message):
            gk.pool(fits)


@pytest.mark.parametrize(
    "name",
    ["residuals", "influence", "evaluate", "predict", "r_squared", "flic", "validate", "plot_diagnostics"],
)
def test_analyses_of_one_table_are_refused(tables, name):
    with pytest.raises(gk.GlmkitError, match="pooled"):
        getattr(gk.pool(fit_tables(tables)), name)()


def test_fits_on_dask_are_pooled(tables):
    dd = pytest.importorskip("dask.dataframe")
    pooled = gk.pool(fit_tables([dd.from_pandas(table, 2) for table in tables[:2]]))
    pd.testing.assert_frame_equal(pooled.tidy(), gk.pool(fit_tables(tables[:2])).tidy())


def test_command_line_pools_a_long_file(tables, tmp_path):
    original = tables[0].assign(lwt=tables[0].lwt.where(tables[0].age > 20))
    pd.concat([original, *tables], keys=range(COUNT + 1), names=["m", "id"]).to_csv(tmp_path / "long.csv")
    arguments = ["fit", str(tmp_path / "long.csv"), FORMULA, "--family", "bernoulli", "--imputation", "m"]
    main([*arguments, "--output", str(tmp_path / "fit.json"), "--report", str(tmp_path / "report.html")])
    record, pooled = json.loads((tmp_path / "fit.json").read_text()), gk.pool(fit_tables(tables))
    assert record["n_imputations"] == COUNT and record["fmi"] == approx(pooled.fmi.to_dict())
    assert "Not available" not in (tmp_path / "report.html").read_text()
