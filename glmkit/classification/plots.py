"""The plots of an evaluation. With three or more classes, each class is drawn against the rest."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from glmkit._extras import require
from glmkit.classification.sampling import Outcomes

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

type _LegendLocation = Literal["best", "upper left", "upper right"]

_HISTOGRAM_HEIGHT = 0.13  # as a fraction of the range of the means


def draw_curves(
    curves: pd.DataFrame,
    axis_labels: dict[str, str],
    title: str,
    ax: Axes | None,
    *,
    diagonal: bool = False,
    drawstyle: str = "default",
) -> Axes:
    """Draw one line per class. ``axis_labels`` maps the x column and the y column to their labels."""
    ax = _get_axes(ax)
    (x, x_label), (y, y_label) = axis_labels.items()
    groups = _split_by_class(curves)
    lines = [ax.plot(curve[x], curve[y], drawstyle=drawstyle)[0] for curve in groups.values()]
    if diagonal:
        _draw_diagonal(ax, 1.0)
    if len(lines) > 1:
        _draw_legend(ax, lines, list(groups))
    ax.set(xlabel=x_label, ylabel=y_label, title=title, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return ax


def draw_calibration(
    binned: pd.DataFrame,
    smooth: pd.DataFrame,
    outcomes: Sequence[Outcomes],
    title: str,
    annotation: str,
    confidence: str,
    ax: Axes | None,
) -> Axes:
    """Draw grouped means, the smooth curve with its band, and below zero a histogram of the predictions."""
    ax, is_binary = _get_axes(ax), outcomes[0].is_binary
    limit = 1.05 * max(smooth[["predicted", "observed"]].max().max(), binned["observed"].max()) or 1.0
    limit = min(limit, 1.0) if is_binary else limit
    edges, baseline = np.linspace(0, limit, 51), -(_HISTOGRAM_HEIGHT + 0.03) * limit
    histograms = np.array([np.histogram(o.predicted, edges, weights=o.sample.weights)[0] for o in outcomes])
    heights = histograms / histograms.max() * _HISTOGRAM_HEIGHT * limit
    curves, lines = _split_by_class(smooth), []
    for points, curve, height in zip(_split_by_class(binned).values(), curves.values(), heights):
        [markers] = ax.plot(
            points["predicted"], points["observed"], "o", markersize=4, zorder=3, clip_on=False
        )
        color = markers.get_color()
        lines += ax.plot(curve["predicted"], curve["observed"], color=color)
        band = ax.fill_between(
            curve["predicted"], curve["conf_low"], curve["conf_high"], color=color, alpha=0.18, linewidth=0
        )
        ax.stairs(baseline + height, edges, baseline=baseline, fill=True, color=color, alpha=0.5)
    diagonal = _draw_diagonal(ax, limit)
    if len(lines) > 1:
        _draw_legend(ax, [*lines, diagonal], [*curves, "Ideal"], "upper left")
    else:
        labels = ["Loess", f"{confidence} interval", "Grouped means", "Ideal"]
        _draw_legend(ax, [*lines, band, markers, diagonal], labels, "upper left")
        ax.text(0.98 * limit, 0.02 * limit, annotation, ha="right", va="bottom", fontsize="small")
    ax.axhline(0, color="0.85", linewidth=0.8, zorder=0)
    ax.set(xlim=(0, limit), ylim=(0, limit), title=title)
    ax.set_yticks([tick for tick in ax.get_yticks() if 0 <= tick <= limit])
    ax.set_ylim(baseline, limit)
    ax.set_xlabel("Predicted probability" if is_binary else "Predicted count")
    ax.set_ylabel("Observed proportion" if is_binary else "Observed mean count")
    return ax


def draw_decision_curves(curves: pd.DataFrame, title: str, ax: Axes | None) -> Axes:
    """Draw the net benefit of the model, of treating all rows and of treating none."""
    ax, groups = _get_axes(ax), _split_by_class(curves)
    lines, labels = [], []
    for label, curve in groups.items():
        lines += ax.plot(curve["threshold"], curve["net_benefit"])
        color = lines[-1].get_color() if len(groups) > 1 else "0.45"
        lines += ax.plot(curve["threshold"], curve["treat_all"], color=color, linestyle="--", linewidth=1)
        labels += [label, f"{label}: treat all"] if len(groups) > 1 else ["Model", "Treat all"]
    _draw_legend(
        ax, [*lines, ax.axhline(0, color="black", linewidth=1)], [*labels, "Treat none"], "upper right"
    )
    limit = max(curves[["net_benefit", "treat_all"]].max().max(), 1e-3)
    ax.margins(x=0)
    ax.set(
        xlabel="Threshold probability", ylabel="Net benefit", title=title, ylim=(-0.2 * limit, 1.1 * limit)
    )
    return ax


def _get_axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    return require("matplotlib.pyplot", "plot").subplots(figsize=(5, 5), layout="constrained")[1]


def _split_by_class(curves: pd.DataFrame) -> dict[str, pd.DataFrame]:
    if "class" not in curves:
        return {"": curves}
    return {str(label): curve for label, curve in curves.groupby("class", sort=False)}


def _draw_diagonal(ax: Axes, limit: float) -> Artist:
    return ax.plot([0, limit], [0, limit], color="0.6", linestyle="--", linewidth=1, zorder=0)[0]


def _draw_legend(
    ax: Axes, handles: Sequence[Artist], labels: Sequence[str], location: _LegendLocation = "best"
) -> None:
    for text in ax.legend(handles, labels, frameon=False, loc=location, fontsize="small").get_texts():
        text.set_parse_math(False)  # dollar signs in a class label are literal
