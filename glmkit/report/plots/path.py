"""A regularization path: each coefficient, and the left-out deviance, against the penalty's strength."""

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from glmkit.errors import GlmkitError
from glmkit.report.plots.canvas import (
    GUIDE_COLOR,
    add_legend,
    get_color,
    get_line_style,
    prepare_axes,
    set_axis_labels,
)

_MAX_LABELLED_COEFFICIENTS = 8


def draw_coefficient_path(slopes: pd.DataFrame, chosen_alphas: tuple[float, ...], ax: Axes | None) -> Axes:
    """Draw each slope that is ever non-zero, and name the largest."""
    sizes = slopes.abs().max().to_numpy()
    order, ax, handles = np.argsort(-sizes)[: np.count_nonzero(sizes)], prepare_axes(ax), []
    labelled, others = order[:_MAX_LABELLED_COEFFICIENTS], order[_MAX_LABELLED_COEFFICIENTS:]
    if len(others):
        ax.plot(slopes.index, slopes.to_numpy()[:, others], color="0.8", lw=0.6)
    for rank, column in enumerate(labelled):
        handles += ax.plot(
            slopes.index, slopes.iloc[:, column], get_line_style(rank), color=get_color(rank), lw=1.6
        )
    names = [
        ": ".join(map(str, name)) if isinstance(name, tuple) else str(name)
        for name in slopes.columns[labelled]
    ]
    add_legend(ax, handles, names, loc="upper left", bbox_to_anchor=(1, 1))
    return _finish_axes(ax, "Coefficient", chosen_alphas)


def draw_validation_curve(table: pd.DataFrame, chosen_alphas: tuple[float, ...], ax: Axes | None) -> Axes:
    if table["deviance"].isna().all():
        raise GlmkitError("This path was not validated. Fit it again with cv=5, or plot its coefficients.")
    ax = prepare_axes(ax)
    ax.errorbar(
        table.index,
        table["deviance"],
        table["std_error"],
        fmt="o-",
        color=get_color(0),
        ms=3,
        lw=1,
        ecolor="0.75",
    )
    return _finish_axes(ax, "Mean left-out deviance", chosen_alphas)


def _finish_axes(ax: Axes, y_label: str, chosen_alphas: tuple[float, ...]) -> Axes:
    for alpha, style in zip(chosen_alphas, ("--", ":")):
        ax.axvline(alpha, color=GUIDE_COLOR, lw=0.8, ls=style)
    ax.set_xscale("log")
    set_axis_labels(ax, "alpha", y_label)
    return ax
