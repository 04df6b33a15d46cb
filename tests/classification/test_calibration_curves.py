"""The smooth calibration curve and its plot."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.nonparametric.smoothers_lowess import lowess

import glmkit as gk


def test_smooth_curve_matches_lowess(fit, data):
    curve = fit.evaluate().smooth_calibration_curve()
    expected = lowess(data.low, fit.predict(), frac=142 / 189, it=0, xvals=curve.predicted)
    assert_allclose(curve.observed, expected.clip(0, 1), atol=1e-3)  # the bandwidth is 0.1% larger
    assert ((curve.conf_low <= curve.observed) & (curve.observed < curve.conf_high)).all()


@pytest.mark.parametrize("formula", ["low ~ 1", "low ~ smoke"])
def test_discrete_predictions_have_wilson_intervals(data, formula):
    fit = gk.glm(formula, data, "bernoulli")
    groups = data.low.groupby(fit.predict())
    expected = [stats.binomtest(y.sum(), len(y)).proportion_ci(method="wilson") for _, y in groups]
    assert_allclose(fit.evaluate().smooth_calibration_curve()[["conf_low", "conf_high"]], expected, 1e-5)


def test_plot_has_the_curve_the_band_and_the_histogram(fit):
    report = fit.evaluate(cv=3, repeats=2)
    ax, curve = report.plot_calibration(ax=Figure().subplots()), report.smooth_calibration_curve()
    assert_allclose(ax.lines[1].get_ydata(), curve.observed)
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == curve.conf_high.max()
    heights, _, baseline = ax.patches[0].get_data()
    assert (
        np.max(heights) > baseline
        and f"Slope {report.metrics['calibration_slope']:.2f}" in ax.texts[0].get_text()
    )
