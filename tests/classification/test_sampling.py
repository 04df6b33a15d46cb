"""Intervals under repeats, sampling weights and clusters, against direct computation."""

import dask.dataframe as dd
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.metrics import roc_auc_score

import glmkit as gk


def get_auc_half_width(report):
    return report.metrics["auc_high"] - report.metrics["auc"]


@pytest.mark.parametrize("is_weighted", [False, True])
def test_calibration_intervals_match_statsmodels(fit, data, is_weighted):
    rows = data.iloc[::2]
    eta, weights = special.logit(fit.predict(rows)), rows.age / 7 if is_weighted else np.ones(len(rows))
    options, cov_type = (
        {"family": sm.families.Binomial(), "var_weights": weights},
        "HC0" if is_weighted else "nonrobust",
    )
    models = [
        sm.GLM(rows.low, np.ones(len(rows)), offset=eta, **options),
        sm.GLM(rows.low, sm.add_constant(eta), **options),
    ]
    expected = [model.fit(cov_type=cov_type, tol=1e-12).conf_int().iloc[-1] for model in models]
    assert_allclose(fit.evaluate(rows, weights=weights).intervals[["conf_low", "conf_high"]], expected, 1e-5)


@pytest.mark.parametrize("scale", [1e-9, 0.01, 500.5])
def test_results_are_invariant_to_the_scale_of_sampling_weights(fit, data, scale):
    expected, actual = (fit.evaluate(data, weights=data.age / 7 * factor) for factor in (1, scale))
    assert_allclose(actual.metrics, expected.metrics, atol=1e-7)
    assert_allclose(actual.intervals, expected.intervals, atol=1e-7)
    assert_allclose(
        actual.smooth_calibration_curve().iloc[:, 1:],
        expected.smooth_calibration_curve().iloc[:, 1:],
        atol=1e-7,
    )
    assert "189 observations" in str(actual)


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
def test_equal_sampling_weights_give_the_unweighted_auc_interval(data):
    weighted, unweighted = (
        gk.glm("low ~ lwt", data.assign(w=w), "bernoulli", weights="w") for w in (500.5, 1)
    )
    assert_allclose(weighted.evaluate().metrics, unweighted.evaluate().metrics, atol=1e-7)


def test_clusters_of_duplicates_do_not_narrow_the_intervals(data):
    rows = data.assign(subject=range(189))
    duplicated = rows.loc[rows.index.repeat(5)]
    single, fit = (
        gk.glm("low ~ lwt + smoke", table, "bernoulli", cluster="subject") for table in (rows, duplicated)
    )
    delong = get_auc_half_width(gk.glm("low ~ lwt + smoke", rows, "bernoulli").evaluate())
    for report in (fit.evaluate(), fit.evaluate(duplicated)):
        assert get_auc_half_width(report) == pytest.approx(delong, rel=0.02)
        assert_allclose(report.intervals, single.evaluate().intervals, atol=1e-7)
        assert "189 clusters" in str(report)
    with pytest.warns(gk.GlmkitWarning, match="cluster="):
        fit.evaluate(data)


def test_cluster_interval_approximates_the_exact_jackknife(fit, data):
    clusters, p = np.arange(189) % 15, fit.predict()
    aucs = [roc_auc_score(data.low[clusters != g], p[clusters != g]) for g in range(15)]
    expected = stats.t.ppf(0.975, 14) * np.sqrt(14 * np.var(aucs))
    assert get_auc_half_width(fit.evaluate(data, cluster=clusters)) == pytest.approx(expected, rel=0.05)


def test_nested_two_way_clusters_give_the_outer_interval(fit, data):
    rows = data.assign(site=np.arange(189) // 20, ward=np.arange(189) // 5)
    expected, actual = (fit.evaluate(rows, cluster=cluster) for cluster in ("site", ["ward", "site"]))
    assert_allclose(actual.metrics, expected.metrics)
    assert "38 and 10 clusters" in str(actual)


def test_auc_interval_is_undefined_if_one_cluster_has_all_events(fit, data):
    report = fit.evaluate(data, cluster=np.where(data.low == 1, 0, 1 + np.arange(189) % 5))
    assert np.isnan(report.metrics["auc_low"])


def test_dask_fit_has_the_intervals_of_the_in_memory_fit(data):
    rows = data.assign(site=np.arange(189) % 12)
    expected, actual = (
        gk.glm("low ~ lwt + smoke", table, "bernoulli", cluster="site").evaluate()
        for table in (rows, dd.from_pandas(rows, npartitions=3))
    )
    assert_allclose(actual.metrics, expected.metrics, atol=1e-7)
    assert_allclose(actual.intervals, expected.intervals, atol=1e-7)


def test_new_rows_on_dask_are_rejected(fit, data):
    with pytest.raises(gk.GlmkitError, match="compute"):
        fit.evaluate(dd.from_pandas(data, npartitions=2))
