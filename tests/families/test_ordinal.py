import json
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from cumulative import build_design, get_parameters, simulate_ordinal
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.cli import main
from glmkit.families.latent import LATENT_DISTRIBUTIONS, Intervals, compute_narrowness
from glmkit.files import read_table
from glmkit.sklearn import GLMRegressor

LEVELS = ["none", "mild", "moderate", "severe"]
KEYS = ["none|mild", "mild|moderate", "moderate|severe"]
DECLARED = "levels=c('none', 'mild', 'moderate', 'severe')"


@pytest.fixture(scope="module")
def data():
    data = simulate_ordinal()
    ordered = pd.Categorical.from_codes(data.y, LEVELS, ordered=True)
    return data.assign(text=np.array(LEVELS)[data.y], grade=ordered, unordered=ordered.as_unordered())


@pytest.fixture(scope="module")
def expected(data):
    return get_parameters(gk.glm("y ~ x", data, "ordinal"))


@pytest.mark.parametrize("response", ["grade", f"ordered(text, {DECLARED})", f"factor(text, {DECLARED})"])
@pytest.mark.parametrize("is_distributed", [False, True])
def test_declared_orders(data, expected, response, is_distributed):
    table = dd.from_pandas(data.sort_values("text", ignore_index=True), 3) if is_distributed else data
    fit = gk.glm(f"{response} ~ x", table, "ordinal")
    assert list(fit.thresholds.index) == KEYS
    assert_allclose(get_parameters(fit), expected)


def test_other_sources_of_order(data, expected, tmp_path):
    data[["x", "grade"]].to_stata(tmp_path / "data.dta")
    enum = pl.DataFrame(
        {"x": data.x.to_numpy(), "grade": pl.Series(data.text.tolist(), dtype=pl.Enum(LEVELS))}
    )
    fits = [
        gk.glm("grade ~ x", read_table(tmp_path / "data.dta"), "ordinal"),
        gk.glm("grade ~ x", enum, "ordinal"),
        gk.glm_arrays(data[["x"]], data.grade, "ordinal"),
        gk.glm("cut(y, c(-1, 0, 1, 2, 3)) ~ x", data, "ordinal"),
        gk.glm("I(10 ^ y / 4) ~ x", data, "ordinal"),
        gk.glm("y ~ x", data.assign(y=pd.Categorical(data.y, [2, 0, 3, 1])), "ordinal"),
        gk.glm("grade ~ x", data.assign(grade=data.grade.cat.add_categories("unused")), "ordinal"),
    ]
    for fit in fits:
        assert_allclose(get_parameters(fit), expected)


@pytest.mark.parametrize("response", ["text", "unordered", "factor(text)", "ordered(text)"])
def test_text_without_an_order_is_refused(data, response):
    with pytest.raises(gk.GlmkitError, match=r"no declared order.*levels=c\("):
        gk.glm(f"{response} ~ x", data, "ordinal")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x - 1", {}, "replace the intercept"),
        ("I(0 * y) ~ x", {}, "two levels"),
        ("cbind(y, count) ~ x", {}, "several columns"),
        ("y ~ x", {"link": "log"}, "no link"),
        ("y ~ x", {"penalty": "median"}, "ordinal"),
        ("y ~ x", {"solver": gk.GradientDescent()}, "ordinal"),
        ("y ~ x", {"penalty": gk.ElasticNet(1.0)}, "ordinal"),
        ("y ~ x", {"label_smoothing": 0.1}, "ordinal"),
        ("y ~ x + strata(site)", {}, "ordinal|bernoulli"),
        ("y ~ x + (1 | site)", {}, "site|ordinal"),
    ],
)
def test_refusals(data, formula, options, message):
    with pytest.raises(gk.GlmkitError, match=message):
        gk.glm(formula, data, "ordinal", **options)


def test_regressor_refuses_the_family(data):
    with pytest.raises(gk.GlmkitError, match="predicts a number"):
        GLMRegressor(family="ordinal").fit(data[["x"]], data.y)


def test_too_many_levels_and_folds_without_a_level(data):
    with pytest.raises(gk.GlmkitError, match="3,000 distinct values"):
        gk.glm("y ~ x", simulate_ordinal(row_count=3000, level_count=3000), "ordinal")
    with pytest.raises(gk.GlmkitError, match="no row in a fold"):
        gk.glm("y ~ x", data.assign(y=data.y.mask(data.index == 0, 9)), "ordinal").evaluate(cv=3)


@pytest.mark.parametrize(
    ("link", "lower", "upper", "loss"),
    [
        ("logit", 800, 801, 800 - np.log1p(-np.exp(-1))),
        ("logit", -np.inf, -800, 800),
        ("probit", 40, np.inf, 804.6084420137538),
        ("cloglog", -801, -800, 800 - np.log1p(-np.exp(-1))),
        ("cloglog", 10, np.inf, np.exp(10)),
    ],
)
def test_tails_keep_their_digits(link, lower, upper, loss):
    bounds = np.array([[lower], [upper]], float)
    with np.errstate(all="ignore"):
        intervals = Intervals(*bounds, compute_narrowness(bounds[1] - bounds[0]))
        derivatives = LATENT_DISTRIBUTIONS[link].evaluate_intervals(intervals, True)
    assert np.isfinite(derivatives).all()
    assert_allclose(derivatives.loss, loss, 1e-13)


@pytest.mark.parametrize("options", [{"cluster": "site"}, {"penalty": "firth"}])
def test_dask_equals_memory(data, options):
    data = data.sort_values("y", ignore_index=True)  # no partition has every level
    fit, expected = (
        gk.glm("y ~ x + g", table, "ordinal", **options) for table in (dd.from_pandas(data, 3), data)
    )
    assert_allclose(fit.bse, expected.bse, 1e-6)
    assert_allclose(get_parameters(fit), get_parameters(expected), 1e-6)
    assert_allclose(fit.predict().compute(), expected.predict(), 1e-6)


def test_dask_arrays(data):
    X = da.from_array(build_design(data), (100, 4))
    fit = gk.glm_arrays(X, da.from_array(data.y.to_numpy(), 100), "ordinal")
    assert_allclose(fit.predict(X).compute(), gk.glm("y ~ x + z + g", data, "ordinal").predict(), 1e-7)


def test_reports_and_saving(data, tmp_path):
    fit = gk.glm("grade ~ x + g", data, "ordinal")
    assert "none < mild < moderate < severe" in str(fit) and "Intercept" not in str(fit)
    assert f"{fit.tidy_thresholds().loc['mild|moderate', 'std_error']:.3f}" in str(fit)
    crude = np.exp(gk.glm("grade ~ x", data, "ordinal").params["x"])
    text = " ".join(fit.table(crude=True).to_text().split())
    assert f"{crude:.2f}" in text and "proportional odds" in text and "Events" not in text
    assert_allclose(fit.odds_ratios()["odds_ratio"], np.exp(fit.params))
    assert fit.evaluate().metrics["log_loss"] == pytest.approx(-fit.llf / len(data))
    fit.save(tmp_path / "model.json")
    for copy in (gk.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert str(copy) == str(fit)
        assert copy.predict(data, interval="confidence").equals(fit.predict(data, interval="confidence"))


def test_command_line(data, expected, tmp_path, capsys):
    data.to_csv(source := tmp_path / "data.csv", index=False)
    model = str(tmp_path / "model.json")
    formula = f"ordered(text, {DECLARED}) ~ x"
    main(
        [
            "fit",
            str(source),
            formula,
            "--family",
            "ordinal",
            "--format",
            "json",
            "--save",
            model,
            "--report",
            str(report := tmp_path / "report.html"),
        ]
    )
    record = json.loads(capsys.readouterr().out)
    assert list(record["params"]) == ["x"] and list(record["thresholds"]) == KEYS
    assert_allclose([record["params"]["x"], *record["thresholds"].values()], expected)
    assert "Thresholds" in report.read_text() and "Not available" not in report.read_text()
    main(["predict", model, str(source)])
    header = capsys.readouterr().out.splitlines()[0]
    assert all(level in header for level in LEVELS)
