"""The evaluation of count models, against SciPy, scikit-learn and statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import metrics

import glmkit as gk

FORMULA = "y ~ x + offset(log(time))"


@pytest.fixture(scope="module")
def counts():
    rng = np.random.default_rng(0)
    x, time = rng.normal(size=200), rng.uniform(1, 3, 200)
    return pd.DataFrame({"x": x, "time": time, "y": rng.poisson(time * np.exp(x / 2) * rng.gamma(1, 1, 200))})


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
@pytest.mark.parametrize("family", ["poisson", "quasipoisson", "negative_binomial"])
def test_metrics_on_new_rows(counts, family):
    fit, rows = gk.glm(FORMULA, counts[:100], family), counts[100:]
    y, means, theta = rows.y, fit.predict(rows), fit.theta
    distribution = stats.nbinom(theta, theta / (theta + means)) if theta else stats.poisson(means)
    recalibrated = sm.GLM(y, sm.add_constant(np.log(means)), sm.families.Poisson()).fit(cov_type="HC0")
    expected = {
        "poisson_deviance": metrics.mean_poisson_deviance(y, means),
        "log_loss": np.nan if family == "quasipoisson" else -distribution.logpmf(y).mean(),
        "mae": metrics.mean_absolute_error(y, means),
        "rmse": metrics.root_mean_squared_error(y, means),
        "observed_expected_ratio": y.sum() / means.sum(),
        "calibration_intercept": np.log(y.sum() / means.sum()),
        "calibration_slope": recalibrated.params.iloc[1],
    }
    report = fit.evaluate(rows)
    assert report.metrics.to_dict() == pytest.approx(expected, nan_ok=True)
    assert_allclose(report.intervals.iloc[1, 2:], recalibrated.conf_int().iloc[1], 1e-5)
    assert "100 observations, new data" in str(report)


def test_cross_validation_reestimates_theta(counts):
    rows, expected = counts[:25], []
    for index in rows.index:
        fit = gk.glm(FORMULA, rows.drop(index), "negative_binomial")
        expected.append(
            -stats.nbinom.logpmf(rows.y[index], fit.theta, fit.theta / (fit.theta + fit.predict(rows)[index]))
        )
    report = gk.glm(FORMULA, rows, "negative_binomial").evaluate(cv=25)
    assert report.metrics["log_loss"] == pytest.approx(np.mean(expected))


def test_invalid_arguments_are_rejected(counts):
    fit = gk.glm(FORMULA, counts, "negative_binomial")
    with pytest.raises(gk.GlmkitError, match="threshold="):
        fit.evaluate(threshold=0.5)
    with pytest.raises(gk.GlmkitError, match="non-negative"):
        fit.evaluate(counts.assign(y=-1))
