import json
import pickle
import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special

import glmkit as gk
from glmkit.cli import main

FORMULA = "y ~ x + g + strata(set)"


@pytest.fixture
def data():
    """Return 40 sets of one case and two controls, in random order."""
    rng = np.random.default_rng(0)
    y, sets = np.tile([1, 0, 0], 40), np.repeat(np.arange(40), 3)
    columns = {"y": y, "x": rng.normal(size=120) + y, "g": rng.choice(list("uvw"), 120), "age": 20.0 + sets}
    return pd.DataFrame(columns | {"set": [f"id-{index}" for index in sets]}).sample(frac=1, random_state=0)


@pytest.fixture
def fit(data):
    return gk.glm(FORMULA, data, "bernoulli")


def test_uninformative_sets_are_counted_and_change_nothing(data, fit):
    extra = {"y": [0, 0, 1, 0, 1, 0], "x": [1, 2, 3, 4, 4, np.nan], "g": "u", "set": list("aabccb")}
    larger = gk.glm(FORMULA, pd.concat([data, pd.DataFrame(extra)], ignore_index=True), "bernoulli")
    assert larger.params.to_dict() == approx(fit.params.to_dict())
    assert list(larger.params.index) == ["x", "g[T.v]", "g[T.w]"]
    assert (*larger.matched_sets[:4], larger.matched_sets.n_informative) == (43, 1, 1, 1, 40)
    expected = "43 matched sets, 40 informative (1 without a case, 1 without a control, 1 with identical"
    for text in (str(larger), larger.table().to_text()):
        assert expected in " ".join(text.split()) and "Conditional logistic regression" in text
    assert larger.predict().tail(6).tolist() == approx([0, 0, 1, 0.5, 0.5, np.nan], nan_ok=True)


def test_variable_that_is_constant_within_sets_is_named(data):
    with pytest.warns(
        gk.GlmkitWarning, match=r"constant within every informative set: poly\(age, 2\)\."
    ) as caught:
        fit = gk.glm("y ~ x + poly(age, 2) + x:age + strata(set)", data, "bernoulli")
    assert len(caught) == 1
    assert fit.params.isna().tolist() == [False, True, True, False]
    assert "constant within" in str(fit)
    assert fit.predict(data).to_numpy() == approx(fit.predict().to_numpy())
    assert fit.predict(scale="link", interval="confidence").notna().all(axis=None)
    changed = data.assign(age=data.age + data.y * (data.age < 25))
    for scale in ("response", "link"):
        with pytest.warns(gk.GlmkitWarning, match="NaN in 5 sets"):
            assert fit.predict(changed, scale=scale).isna().equals(data.age < 25)


def test_crude_estimates_and_tests_keep_the_matching(data, fit):
    crude = gk.glm("y ~ x + strata(set)", data, "bernoulli")
    assert f"{np.exp(crude.params['x']):.2f} (" in fit.table(crude=True).to_text()
    assert fit.update(". ~ . - g").params.to_dict() == approx(crude.params.to_dict())
    assert fit.anova().statistic["g"] == approx(gk.compare(crude, fit).statistic.iloc[1])
    assert fit.null_deviance == approx(2 * 40 * np.log(3))
    for other in ("y ~ x + g", "y ~ x + g + strata(age > 40)"):
        with pytest.raises(gk.GlmkitError, match="same strata"):
            gk.compare(fit, gk.glm(other, data, "bernoulli"))


def test_predictions_are_probabilities_within_sets(data, fit):
    log_odds = fit.predict(data.drop(columns=["y", "set"]), scale="link")
    assert log_odds.to_numpy() == approx(np.c_[data.x, data.g == "v", data.g == "w"] @ fit.params.to_numpy())
    expected = log_odds.groupby(data.set).transform(special.softmax).to_numpy()
    for rows in (None, data, data.drop(columns="y")):
        assert fit.predict(rows).to_numpy() == approx(expected)
    assert fit.residuals("response").to_numpy() == approx(data.y - expected)
    pearson = (data.y - expected) / np.sqrt(expected * (1 - expected))
    assert fit.residuals("pearson").to_numpy() == approx(pearson)
    merged = data.assign(set=data.age // 4)
    assert fit.predict(merged).groupby(merged.set).sum().tolist() == approx([4] * 10)
    with pytest.raises(gk.GlmkitError, match="need the column 'set'"):
        fit.predict(data.drop(columns="set"))
    with pytest.raises(gk.GlmkitError, match="need the response 'y'"):
        gk.glm(FORMULA, merged, "bernoulli").predict(merged.drop(columns="y"))


def test_predictions_for_counts_sum_to_the_cases(data):
    counts = data.assign(cases=3 * data.y + (data.g == "u"), controls=np.arange(120) % 3)
    fit = gk.glm("cbind(cases, controls) ~ x + strata(set)", counts, "binomial")
    assert fit.predict(counts).to_numpy() == approx(fit.predict().to_numpy(), nan_ok=True)
    residuals = counts.cases - fit.predict() * (counts.cases + counts.controls)
    assert residuals.groupby(counts.set).sum().to_numpy() == approx(0, abs=1e-9)
    assert (residuals * counts.x).sum() == approx(0, abs=1e-6)


def test_separated_rows_have_limiting_predictions(data):
    data["z"] = data.y * (data.age < 23)
    with pytest.warns(gk.SeparationWarning):
        fit = gk.glm("y ~ x + z + strata(set)", data, "bernoulli")
    assert fit.predict()[data.age < 23].tolist() == data.y[data.age < 23].tolist()
    assert fit.predict(data).to_numpy() == approx(fit.predict().to_numpy())


def test_saved_and_pickled_fits(data, fit, tmp_path):
    fit.save(path := tmp_path / "model.json")
    assert "id-" not in path.read_text()
    for copy in (gk.load(path), pickle.loads(pickle.dumps(fit))):
        assert str(copy) == str(fit) and copy.matched_sets == fit.matched_sets
        assert copy.predict(data).to_numpy() == approx(fit.predict().to_numpy())


def test_command_line(data, fit, tmp_path, capsys):
    source, model, report, output = (str(tmp_path / name) for name in ("d.csv", "m.json", "r.html", "p.csv"))
    data.to_csv(source, index=False)
    main(
        [
            "fit",
            source,
            FORMULA,
            "--family",
            "bernoulli",
            "--format",
            "json",
            "--save",
            model,
            "--report",
            report,
        ]
    )
    captured = capsys.readouterr()
    assert "lacks" not in captured.err
    record = json.loads(captured.out)
    assert record["params"] == approx(fit.params.to_dict())
    assert record["matched_sets"]["n_informative"] == 40
    for rows in (data.assign(y=1 - data.y), data.drop(columns="y")):
        rows.to_csv(source, index=False)
        main(["predict", model, source, "--output", output])
        assert pd.read_csv(output).iloc[:, -1].to_numpy() == approx(fit.predict(rows).to_numpy(), rel=1e-5)


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        *(
            (name, ())
            for name in ("marginal_effects", "evaluate", "validate", "classify", "choose_threshold")
        ),
        *((name, ()) for name in ("flic", "flac", "influence", "dfbetas", "plot_diagnostics")),
        ("residuals", ("deviance",)),
        *((name, ("g",)) for name in ("adjusted_predictions", "standardized_risks", "plot_effect")),
    ],
)
def test_analyses_of_absolute_risks_are_refused(fit, method, arguments):
    with pytest.raises(gk.GlmkitError, match=r"strata\(\)"):
        getattr(fit, method)(*arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "poisson"}, "needs family='bernoulli'"),
        ({"family": "quasibinomial"}, "needs family='bernoulli'"),
        ({"link": "probit"}, "logit link"),
        ({"weights": "age"}, "use freq_weights="),
        ({"label_smoothing": 0.1}, "label_smoothing"),
        ({"solver": gk.SGD()}, "gradient solver"),
        ({"cluster": "g"}, "different clusters"),
        ({"subset": "y == 1"}, "both a case and a control"),
    ],
)
def test_unsupported_options_are_refused(data, options, message):
    with pytest.raises(gk.GlmkitError, match=re.escape(message)):
        gk.glm(FORMULA, data, **{"family": "bernoulli"} | options)


def test_dask_and_ridge_path_are_refused(data, fit):
    table = dd.from_pandas(data, 2)
    for call in (gk.glm, gk.ridge_path):
        with pytest.raises(gk.GlmkitError, match=r"strata\("):
            call(FORMULA, table if call is gk.glm else data, "bernoulli")
    with pytest.raises(gk.GlmkitError, match="whole sets"):
        fit.predict(table)


def test_dummies_for_many_small_sets_point_to_strata(data):
    with pytest.warns(gk.GlmkitWarning, match=r"40 levels with 3 observations.*strata\(set\)"):
        fit = gk.glm("y ~ x + factor(set)", data, "bernoulli")
    assert "strata(set)" in str(fit)
    pairs = {"y": np.tile([0, 1], 21_000), "x": np.arange(42_000.0), "set": np.arange(42_000) // 2}
    with pytest.raises(gk.GlmkitError, match=r"strata\(set\)"):
        gk.glm("y ~ x + factor(set)", pairs, "bernoulli")


def test_pooled_fit_keeps_the_sets(data, fit, tmp_path):
    other = gk.glm(FORMULA, data.assign(x=data.x.round()), "bernoulli")
    pooled = gk.pool([fit, other])
    assert pooled.params.to_dict() == approx(((fit.params + other.params) / 2).to_dict())
    assert "40 matched sets" in str(pooled) and "Conditional logistic" in pooled.table().to_text()
    pooled.save(path := tmp_path / "model.json")
    assert gk.load(path).predict(data).groupby(data.set).sum().to_numpy() == approx(1)
