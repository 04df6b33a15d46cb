"""The evaluation report, against brute force and scikit-learn."""

import os

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import special
from sklearn import metrics

import glmkit as gk


@pytest.mark.skipif("ISLR_DEFAULT_CSV" not in os.environ, reason="ISLR's Default data cannot be shipped")
def test_known_answers_on_the_default_data():
    fit = gk.glm(
        "default ~ balance + income + student", pd.read_csv(os.environ["ISLR_DEFAULT_CSV"]), "bernoulli"
    )
    assert fit.evaluate().metrics[["auc", "auc_low", "auc_high"]].round(3).tolist() == [0.950, 0.940, 0.959]
    assert round(fit.choose_threshold(false_positive_cost=1, false_negative_cost=10), 3) == 0.091


def test_measures_match_brute_force(fit, data):
    new = data.iloc[::2]
    report, p, y = fit.evaluate(new, threshold=0.3), fit.predict(new).to_numpy(), new.low.to_numpy()
    concordance = (np.sign(p[y == 1, None] - p[y == 0]) + 1) / 2
    error = np.sqrt(sum(concordance.mean(axis=a).var(ddof=1) / concordance.shape[1 - a] for a in (0, 1)))
    recalibrated = {"y": y, "odds": special.logit(p)}
    expected = {
        "accuracy": np.mean((p >= 0.3) == y),
        "precision": y[p >= 0.3].mean(),
        "recall": (p >= 0.3)[y == 1].mean(),
        "specificity": (p < 0.3)[y == 0].mean(),
        "f1": metrics.f1_score(y, p >= 0.3),
        "log_loss": metrics.log_loss(y, p),
        "brier": np.mean((p - y) ** 2),
        "auc": concordance.mean(),
        "auc_low": concordance.mean() - special.ndtri(0.975) * error,
        "auc_high": concordance.mean() + special.ndtri(0.975) * error,
        "calibration_intercept": gk.glm("y ~ offset(odds)", recalibrated, "bernoulli").params.iloc[0],
        "calibration_slope": gk.glm("y ~ odds", recalibrated, "bernoulli").params["odds"],
    }
    assert report.metrics.to_dict() == pytest.approx(expected)
    assert report.confusion.loc["low", "normal"] == np.sum((y == 1) & (p < 0.3))


@pytest.mark.parametrize("seed", range(6))
def test_ties_and_weights_with_miscalibrated_predictions(seed):
    rng = np.random.default_rng(seed)
    train = {"x": np.arange(-4, 4), "y": [0, 0, 0, 1, 0, 1, 1, 1]}
    fit, x = gk.glm("y ~ x", train, "bernoulli"), rng.normal(-5, 6, 150).round(seed % 3)
    new = pd.DataFrame({"x": x, "y": (rng.logistic(size=150) < (x + 5) / (seed - 2.5)) * 1})
    new["w"], new["odds"] = rng.integers(1, 4, 150), fit.predict(new, scale="link")
    actual, p = fit.evaluate(new, weights="w").metrics, fit.predict(new)
    assert actual["auc"] == pytest.approx(metrics.roc_auc_score(new.y, p, sample_weight=new.w))
    assert actual["brier"] == pytest.approx(metrics.brier_score_loss(new.y, p, sample_weight=new.w))
    for name, terms in {"calibration_intercept": "offset(odds)", "calibration_slope": "odds"}.items():
        expected = gk.glm(f"y ~ {terms}", new, "bernoulli", freq_weights="w").params.iloc[-1]
        assert actual[name] == pytest.approx(expected)
    pd.testing.assert_series_equal(actual, fit.evaluate(new.loc[new.index.repeat(new.w)]).metrics)


def test_report_states_the_source_of_the_rows(fit, data):
    assert fit.evaluate().in_sample and fit.evaluate(data.iloc[::-1]).in_sample
    assert "flatter" in str(fit.evaluate()) and "flatter" not in str(fit.evaluate(data.head(100)))
    assert "5-fold" in fit.evaluate(cv=5)._repr_html_()


@pytest.mark.parametrize("options", [{}, {"penalty": "firth"}, {"penalty": gk.Ridge(5)}])
def test_cross_validation_refits_by_the_same_method(data, options):
    subsample = data.iloc[::6].reset_index(drop=True)
    fit = gk.glm("low ~ lwt", subsample, "bernoulli", **options)
    p = [
        gk.glm("low ~ lwt", subsample.drop(i), "bernoulli", **options).predict(subsample)[i]
        for i in subsample.index
    ]
    assert fit.evaluate(cv=len(subsample)).metrics["log_loss"] == pytest.approx(
        metrics.log_loss(subsample.low, p)
    )


def test_counts_and_trials_equal_repeated_rows(data):
    counted = data.groupby(["smoke", "ui", "low"]).size().reset_index(name="n")
    binomial_counts = (
        counted.pivot_table("n", ["smoke", "ui"], "low").set_axis(["f", "s"], axis=1).reset_index()
    )
    expected = gk.glm("low ~ smoke + ui", data, "bernoulli").evaluate().metrics
    for fit, rows in [
        (gk.glm("low ~ smoke + ui", counted, "bernoulli", freq_weights="n"), counted),
        (gk.glm("cbind(s, f) ~ smoke + ui", binomial_counts, "binomial"), binomial_counts),
    ]:
        for report in (fit.evaluate(), fit.evaluate(rows)):
            pd.testing.assert_series_equal(report.metrics, expected, atol=1e-7)
    by_count = gk.glm("low ~ smoke + ui", counted, "bernoulli", freq_weights="n")
    assert by_count.evaluate(cv=5).confusion.to_numpy().sum() == 189


def test_multiclass_metrics_match_scikit_learn(data):
    fit = gk.glm("group ~ age + lwt + smoke", data, "categorical")
    report, p = fit.evaluate(), fit.predict()
    assert fit.classify().tolist() == p.idxmax(axis=1).tolist()
    costs = np.array([[0, 1, 1], [9, 0, 9], [1, 1, 0]])
    assert fit.classify(costs=costs).tolist() == p.columns[(p.to_numpy() @ costs).argmin(axis=1)].tolist()
    assert report.metrics["auc"] == pytest.approx(metrics.roc_auc_score(data.group, p, multi_class="ovr"))
    assert report.metrics["f1"] == pytest.approx(
        metrics.f1_score(data.group, fit.classify(), average="macro")
    )
    assert report.metrics["brier"] == pytest.approx(
        ((p - pd.get_dummies(data.group)) ** 2).sum(axis=1).mean()
    )
    assert len(report.plot_roc(Figure().subplots()).get_legend().get_texts()) == 3


def test_array_and_loaded_fits(fit, data, tmp_path):
    X, new = np.c_[np.ones(189), data[["age", "lwt", "smoke"]]], data.head(150)
    expected = fit.evaluate(new).metrics
    fit.save(tmp_path / "model.json")
    pd.testing.assert_series_equal(gk.load(tmp_path / "model.json").evaluate(new).metrics, expected)
    from_arrays = gk.glm_arrays(X, data.low, "bernoulli").evaluate(X[:150], new.low)
    pd.testing.assert_series_equal(from_arrays.metrics, expected)


def test_undefined_measures_are_nan(fit, data):
    assert fit.evaluate(data[data.low == 0]).metrics[["auc", "recall", "calibration_slope"]].isna().all()
    with pytest.warns(gk.SeparationWarning):
        separated = gk.glm("y ~ x", {"x": [1, 2, 3, 4], "y": [0, 0, 1, 1]}, "bernoulli")
    report = separated.evaluate()
    assert report.metrics[["auc", "log_loss"]].tolist() == [1, 0] and "undefined" in str(report)


def test_plots_draw_the_curves(fit):
    report = fit.evaluate()
    x, y = report.plot_roc(Figure().subplots()).lines[0].get_data()
    assert np.trapezoid(y, x) == pytest.approx(report.metrics["auc"])
    assert report.plot_precision_recall(Figure().subplots()).lines[0].get_ydata()[0] == pytest.approx(
        59 / 189
    )
    curve = report.calibration_curve(5)
    assert curve["observed"] @ curve["count"] == pytest.approx(59)
    assert len(report.plot_calibration(5, Figure().subplots()).lines[0].get_xdata()) == 5


def test_invalid_arguments_are_rejected(fit, data):
    for call, message in [
        (lambda: fit.classify(threshold=2), "threshold"),
        (lambda: fit.classify(costs=[[0, 1]]), "2-by-2"),
        (lambda: fit.choose_threshold(), "one aim"),
        (lambda: fit.choose_threshold(recall=0.5, precision=0.5), "one aim"),
        (lambda: fit.evaluate(data, cv=5), "cv="),
        (lambda: fit.evaluate(data.assign(weight="heavy")), "heavy"),
        (lambda: gk.glm("bwt ~ age", data, "gaussian").evaluate(), "classes"),
    ]:
        with pytest.raises(gk.GlmkitError, match=message):
            call()


def test_each_class_matches_scikit_learn_with_weights_and_ties(data):
    fit = gk.glm("group ~ smoke + ui", data, "categorical")
    actual = fit.evaluate(data, weights="age").by_class
    predicted_classes, p, weighted = fit.classify(), fit.predict(), {"sample_weight": data.age}
    for name, row in actual.iterrows():
        truth = data.group == name
        precision, recall, f1, _ = metrics.precision_recall_fscore_support(
            truth,
            predicted_classes == name,
            average=None,
            labels=[True, False],
            zero_division=np.nan,
            **weighted,
        )
        expected = {
            "precision": precision[0],
            "recall": recall[0],
            "specificity": recall[1],
            "f1": f1[0],
            "brier": metrics.brier_score_loss(truth, p[name], **weighted),
            "auc": metrics.roc_auc_score(truth, p[name], **weighted),
        }
        assert row[list(expected)].to_dict() == pytest.approx(expected, nan_ok=True)


def test_repeated_cross_validation_averages_single_runs(fit):
    report, runs = fit.evaluate(cv=3, repeats=2, seed=4), [fit.evaluate(cv=3, seed=seed) for seed in (4, 5)]
    assert report.by_repeat["auc"].tolist() == [run.metrics["auc"] for run in runs]
    for name in ("metrics", "intervals", "confusion"):
        np.testing.assert_allclose(getattr(report, name), sum(getattr(run, name) for run in runs) / 2)
    assert report.calibration_curve()["count"].sum() == pytest.approx(189)
    with pytest.raises(gk.GlmkitError, match="cv="):
        fit.evaluate(repeats=2)


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
def test_rows_without_a_prediction_are_rejected(data):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(40, 8))
    y = (X[:, :3].sum(axis=1) + 0.7 * rng.logistic(size=40) > 0).astype(int)
    with pytest.raises(gk.GlmkitError, match=r"of 40 rows.*Ridge"):
        gk.glm_arrays(X, y, "bernoulli").evaluate(cv=5)
    assert gk.glm_arrays(X, y, "bernoulli", penalty=gk.Ridge(1)).evaluate(cv=5).confusion.sum().sum() == 40
    aliased = gk.glm("low ~ smoke * ui", data[data.smoke + data.ui < 2], "bernoulli")
    with pytest.raises(gk.GlmkitError, match=r"of 189 rows \(new data"):
        aliased.evaluate(data)


def test_report_counts_rows_with_missing_values(fit, data):
    incomplete = data.assign(age=data.age.mask(data.index < 3), weight=data.weight.mask(data.index == 7))
    report = fit.evaluate(incomplete)
    assert report.confusion.sum().sum() == 185 and "missing values: 4" in str(report)


def test_decision_curve_matches_its_definition(fit, data):
    report, p, y = fit.evaluate(), fit.predict(), data.low
    for row in report.decision_curve([0, 0.2, p.iloc[0], 0.95]).itertuples():
        gains = y - (1 - y) * row.threshold / (1 - row.threshold)
        assert (row.net_benefit, row.treat_all) == pytest.approx(
            ((gains * (p >= row.threshold)).mean(), gains.mean())
        )
    line = report.plot_decision_curve(ax=Figure().subplots()).lines[0]
    np.testing.assert_allclose(line.get_ydata(), report.decision_curve()["net_benefit"])
    with pytest.raises(gk.GlmkitError, match="thresholds"):
        report.decision_curve([1])


@pytest.mark.parametrize(
    ("family", "column_count", "is_named"),
    [("binomial", 2, False), ("categorical", 3, True), ("categorical", 12, False)],
)
def test_count_matrix_of_new_rows_is_scored_like_the_training_rows(family, column_count, is_named):
    rng = np.random.default_rng(0)
    X, y = np.column_stack([np.ones(40), rng.normal(size=40)]), rng.integers(0, 5, (40, column_count))
    y = pd.DataFrame(y, columns=list("cab")) if is_named else y
    fit = gk.glm_arrays(X, y, family, reference="b" if is_named else None)
    pd.testing.assert_series_equal(
        fit.evaluate(X, y[list("abc")] if is_named else y).metrics, fit.evaluate().metrics
    )


def test_boolean_outcomes_of_a_poisson_model_are_scored(data):
    data = data.assign(is_low=data.low == 1)
    fit = gk.glm("is_low ~ age + smoke", data, "poisson", cov="HC0")
    pd.testing.assert_series_equal(fit.evaluate(data).metrics, fit.evaluate().metrics)
