import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

FORMULA = "low ~ age + lwt + smoke"
METRICS = ["auc", "brier", "calibration_intercept", "calibration_slope"]


@pytest.fixture(scope="module")
def data():
    return gk.datasets.birthwt().assign(clinic=lambda table: np.arange(len(table)) % 21)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"link": "probit"},
        {"penalty": gk.Ridge(5)},
        {"penalty": gk.LogF(2)},
        {"penalty": "firth"},
        {"penalty": gk.ElasticNet(2, standardize=False)},
        {"penalty": gk.ElasticNet(20, l1_ratio=0)},
        {"penalty": gk.ElasticNet(3)},
        {"flic": True},
        {"cluster": "clinic"},
    ],
    ids=str,
)
def test_optimism_equals_a_loop_of_fits(data, options):
    def fit_rows(rows):
        if "flic" in options:
            return gk.glm(FORMULA, rows, "bernoulli", penalty="firth").flic()
        return gk.glm(FORMULA, rows, "bernoulli", **options)

    rng, optimism = np.random.default_rng(3), []
    units = data.clinic.to_numpy() if "cluster" in options else np.arange(len(data))
    for _ in range(6):
        draws = np.bincount(rng.integers(units.max() + 1, size=units.max() + 1), minlength=units.max() + 1)
        refit = fit_rows(data.loc[data.index.repeat(draws[units])])
        optimism.append(refit.evaluate().metrics[METRICS] - refit.evaluate(data).metrics[METRICS])
    fit = fit_rows(data)
    result, apparent = fit.validate(6, seed=3), fit.evaluate().metrics[METRICS]
    assert_allclose(result.to_frame()["apparent"], apparent, atol=1e-7)
    assert_allclose(result.metrics, apparent - np.mean(optimism, axis=0), atol=1e-4)
    assert result.shrinkage == result.metrics["calibration_slope"]


def test_counts_and_trials_are_resampled_as_observations(data):
    cells = data.groupby(["race", "smoke"]).low.agg(events="sum", total="size").reset_index()
    counts = data.value_counts(["race", "smoke", "low"]).reset_index()
    expected = gk.glm("low ~ race + smoke", data, "bernoulli").validate(400).to_frame()
    for fit in (
        gk.glm("cbind(events, total - events) ~ race + smoke", cells, "binomial"),
        gk.glm("low ~ race + smoke", counts, "bernoulli", freq_weights="count"),
    ):
        result = fit.validate(400)
        assert "189 observations" in " ".join(result.footnotes)
        assert_allclose(result.to_frame()["apparent"], expected["apparent"], atol=1e-7)
        assert_allclose(result.metrics[:2], expected["corrected"][:2], atol=0.008)


def test_survey_resamples_psus(data):
    weights = np.arange(len(data)) % 5 + 1
    fit = gk.glm(FORMULA, data, "bernoulli", survey=gk.Survey(weights=weights, psu="clinic"))
    expected = gk.glm(FORMULA, data, "bernoulli", weights=weights / 7, cluster="clinic").validate(10)
    assert_allclose(fit.validate(10).metrics, expected.metrics, atol=1e-4)
    assert "21 PSUs" in " ".join(fit.validate(10).footnotes)


def test_separated_and_aliased_resamples_are_identified(data):
    rows = [data.low.argmin(), data.low.argmax()]
    data = data.assign(rare=np.isin(np.arange(len(data)), rows) * 1)
    with pytest.warns(gk.SeparationWarning, match="Separated resamples"):
        result = gk.glm("low ~ lwt + rare", data, "bernoulli").validate(30)
    rng = np.random.default_rng(0)
    drawn_counts = [np.isin(rows, rng.integers(len(data), size=len(data))).sum() for _ in range(30)]
    assert (
        result.by_resample["status"].tolist()
        == np.take(["aliased", "separated", "finite"], drawn_counts).tolist()
    )
    separated_count = drawn_counts.count(1)
    assert result.to_frame()["resamples"].tolist() == [30, 30, 30 - separated_count, 30 - separated_count]
    assert f"Separated resamples: {separated_count}." in " ".join(result.footnotes)


def test_constant_predictions_have_no_slope(data):
    result = gk.glm("low ~ 1", data, "bernoulli").validate(5)
    assert result.metrics["auc"] == pytest.approx(0.5) and np.isnan(result.shrinkage)


def test_table_prints_and_saves(data, tmp_path):
    result = gk.glm(FORMULA, data, "bernoulli").validate(5)
    assert f"Uniform shrinkage factor: {result.shrinkage:.3f}" in str(result)
    result.save(tmp_path / "validation.csv")
    assert_allclose(pd.read_csv(tmp_path / "validation.csv")["Corrected"], result.metrics, atol=5e-4)


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
def test_unsupported_fits_are_refused(data, tmp_path):
    gk.glm(FORMULA, data, "bernoulli").save(tmp_path / "model.json")
    replicates = np.random.default_rng(0).uniform(0.5, 1.5, (len(data), 8))
    survey = gk.Survey(weights=np.ones(len(data)), replicates=replicates, scale=1)
    for fit, message in [
        (gk.glm("ftv ~ age", data, "poisson"), "binary response"),
        (gk.glm("low ~ bwt", data, "bernoulli"), "finite estimates"),
        (gk.glm(FORMULA, data, "bernoulli", cluster=["clinic", "race"]), "linked by shared clusters"),
        (gk.glm(FORMULA, data, "bernoulli", survey=survey), "replicate weights"),
        (gk.glm(FORMULA, dd.from_pandas(data, 2), "bernoulli"), "Dask"),
        (gk.glm(f"{FORMULA} + (1 | clinic)", data, "bernoulli"), "random intercept"),
        (gk.glm(f"{FORMULA} + strata(clinic)", data, "bernoulli"), "strata"),
        (
            gk.glm(FORMULA, data, "bernoulli", cluster="clinic", correlation="exchangeable"),
            "working correlation",
        ),
        (gk.load(tmp_path / "model.json"), "training rows"),
    ]:
        with pytest.raises(gk.GlmkitError, match=message):
            fit.validate()
