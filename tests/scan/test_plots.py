import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import glmkit as gk


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture
def results():
    columns = {
        "estimate": [0.5, np.inf, -1.0, np.nan],
        "neg_log10_p": [0.3, 400.0, 1.0, np.nan],
        "q_value": [0.5, 0.0, 0.15, np.nan],
        "chromosome": ["10", "2", "2", "X"],
        "position": [5, 900, 100, 1],
    }
    return pd.DataFrame(columns, ["a", r"$\b$", "c", "d"])


def get_points(ax, marker="o"):
    return np.vstack([line.get_xydata() for line in ax.lines if line.get_marker() == marker])


def test_the_volcano_plot_puts_infinite_estimates_at_the_edge(results, ax):
    gk.plot_volcano(results, ax=ax).figure.draw_without_rendering()
    assert_allclose(get_points(ax), [[0.5, 0.3], [-1, 1]])
    assert_allclose(get_points(ax, ">"), [[1.1, 400]])
    assert [text.get_text() for text in ax.texts] == [r"$\b$"]


def test_the_manhattan_plot_orders_groups_by_number_and_rows_by_position(results, ax):
    gk.plot_manhattan(results, ax=ax).figure.draw_without_rendering()
    points = get_points(ax)
    assert_allclose(points[points[:, 0].argsort(), 1], [1, 400, 0.3, np.nan])
    assert [label.get_text() for label in ax.get_xticklabels()] == ["2", "10", "X"]
    assert_allclose(ax.lines[-1].get_ydata(), -np.log10(0.05 / 3))


def test_uniform_p_values_lie_on_the_diagonal(ax):
    gk.plot_qq(pd.DataFrame({"neg_log10_p": -np.log10(np.arange(1, 100) / 100)}), ax=ax)
    assert_allclose(*get_points(ax).T)
    assert ax.get_legend().get_texts()[0].get_text() == "λ = 1.00"


@pytest.mark.parametrize("plot", [gk.plot_volcano, gk.plot_manhattan, gk.plot_qq])
def test_a_table_without_p_values_is_refused(plot, results, ax):
    with pytest.raises(gk.GlmkitError, match="has a p-value"):
        plot(results.tail(1), ax=ax)
    with pytest.raises(gk.GlmkitError, match="no column 'neg_log10_p'"):
        plot(results[["estimate"]], ax=ax)
