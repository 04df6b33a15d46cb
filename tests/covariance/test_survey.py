import json
import pickle
from contextlib import nullcontext

import dask.array as da
import dask.dataframe as dd
import docx
import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import glmkit as gk
from glmkit.cli import main

FORMULA = "y ~ x + g"
SURVEY = gk.Survey(weights="w", strata="stratum", psu="unit")


@pytest.fixture(scope="module")
def data():
    """Six strata of four PSUs, which are numbered within their strata."""
    rng, row_count = np.random.default_rng(0), 720
    psu = rng.permutation(row_count) % 24
    x, g = rng.normal(size=row_count), rng.choice(list("abc"), row_count)
    eta = 0.7 * x + 0.5 * (g == "b") + rng.normal(0, 0.5, 24)[psu]
    return pd.DataFrame(
        {
            "y": (rng.logistic(size=row_count) < eta) * 1,
            "count": rng.negative_binomial(3, 3 / (3 + np.exp(eta / 2))),
            "score": np.exp(eta / 3 + rng.normal(0, 0.3, row_count)),
            "grade": np.digitize(eta + rng.logistic(size=row_count), [-0.5, 0.8]),
            "x": x,
            "g": g,
            "w": rng.integers(100, 900, row_count) * 1.0,
            "stratum": [f"region-{code // 4}" for code in psu],
            "unit": [f"school-{code % 4}" for code in psu],
            "psu_code": psu,
            "population": 5.0 + psu // 4,
        }
    )


def compute_linearized_covariance(data, fit, is_domain, unit="unit", fractions=0.0, single_factor=0.0):
    """Binder's estimator for a logistic fit of FORMULA, with zero scores outside the domain."""
    X = np.column_stack([np.ones(len(data)), data.x.fillna(0), data.g == "b", data.g == "c"])
    mean, weights = special.expit(X @ fit.params), np.where(is_domain, data.w, 0)
    scores = pd.DataFrame(X * (weights * (data.y - mean).to_numpy())[:, None], data.index)
    meat, fractions = 0, pd.Series(fractions, data.index)
    for _, rows in data.groupby("stratum"):
        totals = scores.loc[rows.index].groupby(rows[unit] if unit else rows.index).sum().to_numpy()
        squares = len(totals) * np.cov(totals.T) if len(totals) > 1 else single_factor * totals.T @ totals
        meat = meat + (1 - fractions[rows.index[0]]) * squares
    bread = np.linalg.inv(X.T * (weights * mean * (1 - mean)) @ X)
    return bread @ meat @ bread


def build_jackknife(data):
    """The stratified delete-one-PSU jackknife, as (rows, replicates)."""
    codes, deleted = data.psu_code.to_numpy()[:, None], np.arange(24)
    return data[["w"]].to_numpy() * np.where(
        codes == deleted, 0, np.where(codes // 4 == deleted // 4, 4 / 3, 1)
    )


def test_linearized_covariance_and_degrees_of_freedom(data):
    fit = gk.glm(FORMULA, data, "bernoulli", survey=SURVEY)
    assert_allclose(fit.params, gk.glm(FORMULA, data, "bernoulli", weights="w").params, 1e-8)
    assert_allclose(fit.cov_params(), compute_linearized_covariance(data, fit, True), 1e-6)
    assert_allclose(fit.pvalues, 2 * stats.t.sf(np.abs(fit.params / fit.bse), 18))
    assert "24 PSUs in 6 strata, 18 df" in " ".join(str(fit).split())


@pytest.mark.parametrize("cause", ["subset", "missing value", "zero weight", "missing weight"])
@pytest.mark.parametrize("unit", ["unit", None])
def test_domain_keeps_psus_without_fitted_rows(data, cause, unit):
    is_domain = (data.psu_code > 5) & (data.x > -1)
    changed = {
        "missing value": data.assign(x=data.x.where(is_domain)),
        "zero weight": data.assign(w=data.w * is_domain),
        "missing weight": data.assign(w=data.w.where(is_domain)),
    }.get(cause, data)
    survey = gk.Survey(weights="w", strata="stratum", psu=unit)
    fit = gk.glm(
        FORMULA, changed, "bernoulli", survey=survey, subset=is_domain if cause == "subset" else None
    )
    assert_allclose(fit.cov_params(), compute_linearized_covariance(data, fit, is_domain, unit), 1e-6)
    assert fit.model.df_test == (18 if unit else is_domain.sum()) - 5


def test_fpc_is_a_population_size_or_a_fraction(data):
    for fpc in ("population", 4 / data.population):
        survey = gk.Survey(weights="w", strata="stratum", psu="unit", fpc=fpc)
        fit = gk.glm(FORMULA, data, "bernoulli", survey=survey)
        expected = compute_linearized_covariance(data, fit, True, fractions=4 / data.population)
        assert_allclose(fit.cov_params(), expected, 1e-6)


@pytest.mark.parametrize(
    ("method", "single_factor", "scale"), [("certainty", 0, 1), ("adjust", 1, 1), ("average", 0, 6 / 5)]
)
def test_single_psu(data, method, single_factor, scale):
    data = data[data.psu_code > 2]
    with pytest.raises(
        gk.GlmkitError, match=r"stratum 'region-0'.*subset=.*'adjust'.*'average'.*'certainty'"
    ):
        gk.glm(FORMULA, data, "bernoulli", survey=SURVEY)
    survey = gk.Survey(weights="w", strata="stratum", psu="unit", single_psu=method)
    fit = gk.glm(FORMULA, data, "bernoulli", survey=survey)
    expected = scale * compute_linearized_covariance(data, fit, True, single_factor=single_factor)
    assert_allclose(fit.cov_params(), expected, 1e-6)


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        (FORMULA, "bernoulli", {}),
        (FORMULA, "bernoulli", {"link": "probit", "subset": "x > -1"}),
        (FORMULA, "bernoulli", {"penalty": "firth"}),
        ("cbind(count, y + 1) ~ x", "binomial", {}),
        ("score ~ I(x + 1e5) + g", "gaussian", {}),
        ("score ~ x", "gamma", {"link": "log"}),
        ("count ~ x + offset(log(score))", "poisson", {}),
        ("count ~ x", "negative_binomial", {}),
        ("g ~ x", "categorical", {}),
        ("grade ~ x", "ordinal", {}),
        ("I(score * y) ~ x", gk.families.Tweedie(power=1.5), {}),
    ],
)
def test_replicates_equal_separate_fits(data, formula, family, options):
    replicates = build_jackknife(data)
    fit = gk.glm(
        formula, data, family, survey=gk.Survey(weights="w", replicates=replicates, scale=0.75), **options
    )
    mean_weight = data.query(options.get("subset", "w > 0")).w.mean()
    refits = [gk.glm(formula, data, family, weights=w / mean_weight, **options) for w in replicates.T]
    deviations = np.array([refit.params - fit.params for refit in refits])
    assert_allclose(fit.bse, np.sqrt(0.75 * (deviations**2).sum(axis=0)), 1e-6)
    assert fit.model.df_test == 18
    assert_allclose(fit.bse, gk.glm(formula, data, family, survey=SURVEY, **options).bse, 0.1)


@pytest.mark.parametrize("cause", ["aliased", "separated"])
def test_replicate_without_a_finite_estimate_takes_one_step(data, cause):
    is_rare = (data.psu_code == 2) | ((data.psu_code == 9) & (data.y == 1) & (cause == "separated"))
    data = data.assign(rare=is_rare * 1)
    survey = gk.Survey(weights="w", replicates=build_jackknife(data), scale=[0.75] * 24)
    with pytest.warns(gk.GlmkitWarning, match=r"1 of the 24 replicates \(numbered 3\)"):
        fit = gk.glm("y ~ x + rare", data, "bernoulli", survey=survey)
    with pytest.warns(gk.GlmkitWarning, match="single PSU") if cause == "aliased" else nullcontext():
        expected = gk.glm("y ~ x + rare", data, "bernoulli", survey=SURVEY)
    assert_allclose(fit.bse, expected.bse, 0.15)


def test_separated_fit_has_errors_for_its_finite_coefficients(data):
    data = data.assign(rare=((data.x > 1.5) & (data.y == 1)) * 1)
    for survey in (SURVEY, gk.Survey(weights="w", replicates=build_jackknife(data), scale=0.75)):
        with pytest.warns(gk.SeparationWarning):
            fit = gk.glm("y ~ x + rare", data, "bernoulli", survey=survey)
        expected = gk.glm("y ~ x", data, "bernoulli", survey=survey, subset="rare == 0")
        assert fit.params["rare"] == np.inf
        assert_allclose(fit.bse[:2], expected.bse, 1e-6)


def test_results_do_not_depend_on_the_scale_of_the_weights(data):
    first, second = (
        gk.glm(
            "score ~ x", data.assign(w=data.w * scale), "gamma", link="log", penalty="firth", survey=SURVEY
        )
        for scale in (1, 1e-7)
    )
    assert_allclose(
        [*first.params, *first.bse, first.dispersion], [*second.params, *second.bse, second.dispersion]
    )


def test_terms_have_adjusted_wald_tests(data):
    fit = gk.glm(FORMULA, data, "bernoulli", survey=SURVEY)
    values, covariance = fit.params.to_numpy()[2:], fit.cov_params().to_numpy()[2:, 2:]
    expected = stats.f.sf(values @ np.linalg.solve(covariance, values) * 17 / 18 / 2, 2, 17)
    assert_allclose(fit.anova()["p_value"], [fit.pvalues["x"], expected])
    comparison = gk.compare(fit.update(". ~ . - g"), fit)
    assert comparison["p_value"].iloc[1] == pytest.approx(expected)
    assert comparison["aic"].isna().all()
    assert fit.table().to_frame()["p_term"].iloc[-1] == pytest.approx(expected)


def test_likelihood_based_results_are_refused(data):
    fit = gk.glm(FORMULA, data, "bernoulli", survey=SURVEY)
    for name in ("llf", "llnull", "penalized_llf", "aic", "bic"):
        with pytest.raises(gk.GlmkitError, match="survey fit has no log-likelihood"):
            getattr(fit, name)
    with pytest.raises(gk.GlmkitError, match="survey fit has no likelihood-ratio"):
        fit.anova(test="lr")
    with pytest.raises(gk.GlmkitError, match="survey fit has no profile"):
        fit.conf_int(method="profile")
    assert "AIC" not in str(fit)


def test_table_has_unweighted_counts_and_weighted_percentages(data):
    fit, rows = gk.glm(FORMULA, data, "bernoulli", survey=SURVEY), data[data.g == "b"]
    table = fit.table()
    assert table.header[1] == "Events/N (weighted %)"
    assert (
        table.rows[3].cells[1]
        == f"{rows.y.sum()}/{len(rows)} ({100 * np.average(rows.y, weights=rows.w):.1f})"
    )
    assert "24 PSUs in 6 strata" in " ".join(table.footnotes)
    crude = table.to_frame().query("model == 'Crude' and variable == 'x'")
    expected = gk.glm("y ~ x", data, "bernoulli", survey=SURVEY).conf_int().loc["x", "lower"]
    assert crude["conf_low"].item() == pytest.approx(np.exp(expected))
    table = gk.glm("score ~ x + g", data, "gaussian", survey=SURVEY).table()
    assert table.rows[3].cells[1] == f"{len(rows)} ({100 * rows.w.sum() / data.w.sum():.1f})"


def test_diagnostics_do_not_take_weights_for_counts(data):
    fit = gk.glm("count ~ x", data, "negative_binomial", survey=SURVEY)
    assert fit.residuals("quantile").std() == pytest.approx(1, abs=0.07)
    assert fit.r_squared().index.tolist() == ["deviance"]


def test_table_one_takes_a_survey_and_a_domain(data):
    columns = data[["x", "g", "y", "w", "stratum", "unit"]]
    table = gk.table_one(columns, by="y", survey=SURVEY, subset="x > 0")
    expected = gk.table_one(data.query("x > 0"), ["x", "g"], by="y", weights="w")
    pd.testing.assert_frame_equal(table.to_frame(), expected.to_frame())


def test_evaluation_has_sampling_weights_and_psus(data):
    fit = gk.glm(FORMULA, data, "bernoulli", survey=SURVEY)
    clustered = gk.glm(FORMULA, data.assign(w=data.w / 7), "bernoulli", weights="w", cluster="psu_code")
    for report in (fit.evaluate(), fit.evaluate(data)):
        assert_allclose(report.metrics, clustered.evaluate().metrics, 1e-6, 1e-8)
        assert "720 observations" in str(report)
    assert "24 clusters" in str(fit.evaluate(cv=4))


def test_saved_and_pickled_fits_hold_no_identifiers(data, tmp_path):
    for survey in (SURVEY, gk.Survey(weights=data.w, strata=data.stratum, psu=data.unit.to_numpy())):
        fit = gk.glm("count ~ x + g", data, "negative_binomial", survey=survey)
        fit.save(path := tmp_path / "model.json")
        for content in (path.read_bytes(), pickle.dumps(fit)):
            assert b"region-" not in content and b"school-" not in content
        assert str(gk.load(path)) == str(fit)
        assert gk.load(path).anova().equals(fit.anova())
        assert str(pickle.loads(pickle.dumps(fit)).table()) == str(fit.table())


@pytest.mark.parametrize("design", ["psus", "rows", "replicates"])
def test_dask_and_arrays_agree_with_a_table_in_memory(data, design):
    names = [f"r{index}" for index in range(24)]
    data = data.sort_values("psu_code", ignore_index=True)
    data = data.join(pd.DataFrame(build_jackknife(data), columns=names))
    columns = {
        "psus": {"strata": "stratum", "psu": "unit", "fpc": "population"},
        "rows": {"strata": "stratum"},
        "replicates": {"replicates": names},
    }[design] | {"weights": "w"}
    scale = 0.75 if design == "replicates" else None
    options = {"survey": gk.Survey(**columns, scale=scale), "subset": "psu_code > 5"}
    expected = gk.glm("y ~ x", data, "bernoulli", **options)
    fits = [gk.glm("y ~ x", dd.from_pandas(data, 7), "bernoulli", **options)]
    assert b"region-" not in pickle.dumps(fits[0].specification)
    arrays = {key: data[name].to_numpy() for key, name in columns.items()}
    options = {"survey": gk.Survey(**arrays, scale=scale), "subset": (data.psu_code > 5).to_numpy()}
    X = np.column_stack([np.ones(len(data)), data.x])
    fits += [
        gk.glm_arrays(each, data.y.to_numpy(), "bernoulli", **options)
        for each in (X, da.from_array(X, (100, 2)))
    ]
    for fit in fits:
        assert_allclose(fit.conf_int(), expected.conf_int(), 1e-7)


@pytest.mark.parametrize(("response", "family"), [("count", "negative_binomial"), ("grade", "ordinal")])
def test_replicate_can_empty_a_partition(data, response, family):
    data = data.query("psu_code < 4").sort_values("psu_code", ignore_index=True)
    replicates = pd.DataFrame(build_jackknife(data)[:, :4]).add_prefix("r")
    data, survey = data.join(replicates), gk.Survey(weights="w", replicates=replicates.columns, scale=0.75)
    first, second = (
        gk.glm(f"{response} ~ x", table, family, survey=survey) for table in (data, dd.from_pandas(data, 4))
    )
    assert_allclose(first.bse, second.bse, 1e-6)


def test_one_command_from_a_transport_file_to_word(data, tmp_path, capsys):
    columns = data[["y", "x", "g"]].assign(
        WTMEC2YR=data.w * (data.x < 2), SDMVSTRA=data.psu_code // 4, SDMVPSU=data.psu_code % 4
    )
    pyreadstat.write_xport(columns, str(path := tmp_path / "exam.xpt"), file_format_version=5)
    arguments = [
        "--family",
        "bernoulli",
        "--survey-weights",
        "WTMEC2YR",
        "--strata",
        "SDMVSTRA",
        "--psu",
        "SDMVPSU",
    ]
    arguments = ["fit", str(path), FORMULA, *arguments, "--subset", "x > -1"]
    fit = gk.glm(FORMULA, data, "bernoulli", survey=SURVEY, subset="x > -1 & x < 2")
    output = tmp_path / "table.docx"
    assert not main([*arguments, "-o", str(output)])
    cells = {cell.text for row in docx.Document(str(output)).tables[0].rows for cell in row.cells}
    assert set(fit.table().rows[3].cells) - {""} <= cells
    assert not main([*arguments, "--format", "json", "--report", str(tmp_path / "report.html")])
    record = json.loads(capsys.readouterr().out)
    assert record["bse"] == pytest.approx(fit.bse.to_dict()) and record["aic"] is None


@pytest.mark.parametrize(
    ("design", "options", "message"),
    [
        ({}, {}, "is empty"),
        ({"weights": "w", "single_psu": "drop"}, {}, "single_psu is one of"),
        ({"weights": "w", "scale": 1}, {}, "Give replicates"),
        ({"weights": "w", "replicates": ["w", "score"]}, {}, "need the scale"),
        ({"weights": "w", "replicates": "w", "scale": 1}, {}, "two or more"),
        ({"weights": "w", "replicates": ["w", "score"], "scale": [1, 1, 1]}, {}, "3 values"),
        ({"weights": "w", "replicates": ["w", "score"], "scale": -1}, {}, "scale is -1"),
        ({"weights": "w", "replicates": ["w", "score"], "scale": 1, "psu": "unit"}, {}, "replace strata"),
        ({"weights": "w", "replicates": ["w", "x"], "scale": 1}, {}, "negative replicate"),
        ({"weights": "w", "replicates": ["w", "w"], "scale": 1}, {}, "no degrees of freedom"),
        ({"weights": "x"}, {}, "zero or more"),
        ({"strata": "stratum", "fpc": "w"}, {}, "fpc varies within strata"),
        ({"strata": "stratum", "fpc": "population"}, {}, "fpc is less than"),
        ({"psu": "unit"}, {"subset": "unit == 'school-1'"}, "no degrees of freedom"),
        ({"psu": "unit"}, {"weights": "w"}, "cannot be combined with weights="),
        ({"weights": "w"}, {"cluster": "unit"}, "cannot be combined with cluster="),
        ({"psu": "unit"}, {"correlation": "exchangeable"}, "cannot be combined with correlation="),
        ({"weights": "w"}, {"cov": "HC1"}, "cannot be combined with cov="),
    ],
)
def test_invalid_designs(data, design, options, message):
    with pytest.raises(gk.GlmkitError, match=message):
        gk.glm(FORMULA, data, "bernoulli", survey=gk.Survey(**design), **options)


@pytest.mark.parametrize("term", ["strata(psu_code)", "(1 | psu_code)"])
def test_grouping_terms_are_refused(data, term):
    with pytest.raises(gk.GlmkitError, match="cannot be combined with survey="):
        gk.glm(f"y ~ x + {term}", data, "bernoulli", survey=SURVEY)


def test_replicate_factors_in_place_of_weights_warn(data):
    survey = gk.Survey(weights="w", replicates=build_jackknife(data) / data[["w"]].to_numpy(), scale=0.75)
    with pytest.warns(gk.GlmkitWarning, match="multiply such factors"):
        gk.glm(FORMULA, data, "bernoulli", survey=survey)
