"""Diagnostics accompany the numbers in every output, and survive saving."""

import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import glmkit as gk
from glmkit.cli import main
from glmkit.report.diagnostics import collect_diagnostics

SEPARATED_FORMULA = "low ~ smoke + factor(ptl)"


def normalize_whitespace(value):
    return " ".join(str(value).split())


@pytest.mark.parametrize(
    ("dataset", "formula", "family", "penalty", "kind", "expected"),
    [
        ("warpbreaks", "breaks ~ wool + tension", "poisson", None, "overdispersion", "Overdispersed"),
        ("birthwt", SEPARATED_FORMULA, "bernoulli", "firth", "separation", "separation by factor(ptl)"),
    ],
)
def test_diagnostic_appears_in_every_output(tmp_path, dataset, formula, family, penalty, kind, expected):
    data = getattr(gk.datasets, dataset)()
    fit = gk.glm(formula, data, family, penalty=penalty)
    fit.save(tmp_path / "model.json")
    loaded, table = gk.load(tmp_path / "model.json"), fit.table()
    outputs = [fit, loaded, loaded.table(), gk.side_by_side([fit, loaded])]
    for output in [*outputs, table.to_text(), table.to_html(), table.to_latex(), table.to_markdown()]:
        assert expected in normalize_whitespace(output)
    data.to_csv(tmp_path / "data.csv", index=False)
    arguments = ["fit", str(tmp_path / "data.csv"), formula, "--family", family, *["--firth"] * bool(penalty)]
    main([*arguments, "--output", str(tmp_path / "fit.json")])
    [record] = json.loads((tmp_path / "fit.json").read_text())["diagnostics"]
    assert record["kind"] == kind and expected in record["message"]


def test_corrected_firth_fits_report_separation():
    firth = gk.glm(SEPARATED_FORMULA, gk.datasets.birthwt(), "bernoulli", penalty="firth")
    for fit in firth.flic(), firth.flac():
        assert "separation" in [diagnostic.kind for diagnostic in collect_diagnostics(fit)]


@pytest.mark.parametrize(
    ("dispersion", "row_count", "expected"), [(1.3, 3000, True), (1.1, 20000, False), (1.3, 12, False)]
)
def test_overdispersion_needs_size_and_significance(dispersion, row_count, expected):
    y = np.random.default_rng(1).negative_binomial(5 / (dispersion - 1), 1 / dispersion, row_count)
    assert bool(collect_diagnostics(gk.glm("y ~ 1", {"y": y}, "poisson"))) is expected


def test_dropped_rows_name_their_variables(tmp_path):
    data = gk.datasets.birthwt().astype({"age": float, "lwt": float})
    data.loc[data.index[:2], "age"] = data.loc[data.index[1:4], "lwt"] = np.nan
    fit = gk.glm("low ~ age + lwt + smoke", data, "bernoulli")
    fit.save(tmp_path / "model.json")
    for output in fit, fit.table(), gk.load(tmp_path / "model.json"):
        assert "dropped for missing values (lwt: 3, age: 2)" in normalize_whitespace(output)
    X = data[["age", "lwt"]]
    assert "(lwt: 3, age: 2)" in normalize_whitespace(gk.glm_arrays(X, data.low, "bernoulli"))
    assert "(X: 4)" in normalize_whitespace(gk.glm_arrays(X.to_numpy(), data.low, "bernoulli"))


def test_theta_has_a_standard_error_and_its_own_null_model(tmp_path):
    data = gk.datasets.warpbreaks()
    fit, null = (gk.glm(f"breaks ~ {terms}", data, "negative_binomial") for terms in ("wool + tension", "1"))
    mean, thetas = fit.predict().to_numpy(), fit.theta + np.array([[-0.01], [0], [0.01]])
    log_likelihoods = stats.nbinom.logpmf(data.breaks, thetas, thetas / (thetas + mean)).sum(axis=1)
    fit.save(tmp_path / "model.json")
    for each in fit, gk.load(tmp_path / "model.json"):
        assert each.theta_se == approx(0.01 / np.sqrt(-np.diff(log_likelihoods, 2).item()), rel=1e-4)
        assert each.llnull == approx(null.llf)
        assert each.r_squared()["mcfadden"] == approx(1 - fit.llf / null.llf)
        assert "standard error 2.56" in normalize_whitespace(each)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma"])
def test_llnull_is_the_null_models_log_likelihood(family):
    fit, null = (gk.glm(f"breaks ~ {terms}", gk.datasets.warpbreaks(), family) for terms in ("wool", "1"))
    assert fit.llnull == approx(null.llf)


def test_cross_validation_counts_rows_whose_level_is_missing_from_the_fold():
    data = pd.DataFrame({"y": [0, 1] * 20 + [1], "group": ["a", "a", "b", "b"] * 10 + ["c"]})
    evaluation = gk.glm("y ~ group", data, "bernoulli", penalty="firth").evaluate(cv=4)
    assert "in their training fold: 1." in normalize_whitespace(evaluation)
    assert np.isfinite(evaluation.metrics["log_loss"])
