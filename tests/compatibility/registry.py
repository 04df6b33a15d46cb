"""The registry of analyses, and the assertions that their checks share."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import glmkit as gk

INTERVAL = ["conf_low", "conf_high"]


class Analysis(NamedTuple):
    run: Callable
    verify: Callable
    names: tuple


ANALYSES = {}


def register_analysis(run, names=None):
    """Register ``verify_<name>(kind, fit, result)`` for the result of ``run(fit, kind)``."""

    def register(verify):
        name = verify.__name__.removeprefix("verify_")
        ANALYSES[name] = Analysis(run, verify, tuple(names or [name]))
        return verify

    return register


def assert_close(actual, expected, tolerance=1e-5):
    assert_allclose(
        np.ravel(actual).astype(float), np.ravel(expected).astype(float), tolerance, tolerance / 10
    )


def assert_same_result(actual, expected):
    if isinstance(expected, gk.Fit):
        assert_same_result(actual.tidy(), expected.tidy())
    elif isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(actual, expected, check_dtype=False, check_index_type=False, atol=1e-7)
    elif isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(actual, expected, check_dtype=False, check_index_type=False, atol=1e-7)
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_same_result(*pair)
    elif isinstance(expected, float | np.ndarray):
        assert_close(actual, expected)
    else:
        assert actual == expected


def assert_wald_interval(frame, df):
    """Check that the intervals, and any p-values, of ``frame`` use Student's t on ``df``."""
    frame = frame[np.isfinite(frame.std_error)]
    assert_close(frame.conf_high - frame.estimate, stats.t.ppf(0.975, df) * frame.std_error)
    if "p_value" in frame:
        assert_close(frame.p_value, 2 * stats.t.sf(abs(frame.estimate / frame.std_error), df))


def select_term(frame, term="x"):
    return frame[frame.index.get_level_values(-1) == term]


def compute_average_prediction(kind, x_shift=0.0, **settings):
    """Average the predictions over the rows, and over any imputations."""
    fits = kind.fit.imputations or [kind.fit]
    tables = (table.assign(x=table.x + x_shift, **settings) for table in kind.tables)
    predictions = [fit.predict(kind.convert_table(table)) for fit, table in zip(fits, tables)]
    return np.average(np.mean(predictions, axis=0), axis=0, weights=kind.weights)


def to_ratio_scale(fit, values):
    return values if fit.family.link_name in ("identity", "probit") else np.exp(values)


def create_axes():
    return Figure().add_subplot()


def get_line_data(ax):
    return [np.asarray(line.get_xydata()) for line in ax.lines]


def has_inference(fit):
    return fit.model.has_standard_errors
