"""Volcano, Manhattan and quantile-quantile plots of a scan's table."""

import re
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
lazy from matplotlib.axes import Axes

from glmkit._typing import Floats
from glmkit.errors import GlmkitError
from glmkit.model.coefficient_inference import check_alpha
from glmkit.report.plots.canvas import (
    GUIDE_COLOR,
    LEGEND_ABOVE,
    LITERAL_TEXT,
    add_legend,
    get_color,
    prepare_axes,
    set_axis_labels,
    truncate_label,
)
from glmkit.tables.options import align_series, read_row_option
from glmkit.tables.table import build_missing_column_error

_Y_LABEL = "−log₁₀ p"
_MAX_VECTOR_POINTS = 5000  # more are rasterized, which keeps PDF and SVG files small
_MAX_GROUP_TICKS = 40


def plot_volcano(
    results: pd.DataFrame, *, fdr: float = 0.05, label_count: int = 5, ax: Axes | None = None
) -> Axes:
    """Draw each estimate against its -log10 p. Infinite estimates are triangles at the edges.

    Parameters
    ----------
    results : DataFrame
        The result of `scan`, or some of its rows.
    fdr : float
        Rows whose q-value is at most this are highlighted.
    label_count : int
        How many of the highlighted rows to name, the smallest p-values first.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    heights = _read_heights(results)
    estimates, is_discovery = _read_numbers(results, "estimate"), _read_numbers(results, "q_value") <= fdr
    limit = 1.1 * (np.abs(estimates[np.isfinite(estimates)]).max(initial=0.0) or 1.0)
    x, ax = np.clip(estimates, -limit, limit), prepare_axes(ax)
    ax.axvline(0, color=GUIDE_COLOR, lw=0.8)
    handles = []
    for is_selected, color in ((is_discovery, get_color(1)), (~is_discovery, GUIDE_COLOR)):
        for marker, mask in (
            ("<", estimates == -np.inf),
            (">", estimates == np.inf),
            ("o", np.isfinite(estimates)),
        ):
            points = _draw_points(ax, x[is_selected & mask], heights[is_selected & mask], color, marker)
        handles.append(points)
    _label_points(ax, results, x, np.where(is_discovery, heights, np.nan), label_count)
    add_legend(ax, handles, [f"q ≤ {fdr:g}", f"q > {fdr:g}"], ncols=2, **LEGEND_ABOVE)
    set_axis_labels(ax, "Estimate", _Y_LABEL)
    return ax


def plot_manhattan(
    results: pd.DataFrame,
    *,
    group: object = None,
    position: object = None,
    threshold: float | None = None,
    label_count: int = 5,
    ax: Axes | None = None,
) -> Axes:
    """Draw each -log10 p by its position within its group, such as a chromosome or a class of diagnoses.

    Parameters
    ----------
    results : DataFrame
        The result of `scan`, or some of its rows.
    group, position : str, Series or array, optional
        A column of ``results``, or one value for each of its rows. By default, the columns ``chromosome``
        and ``position`` if they exist; otherwise one group, in row order.
    threshold : float, optional
        The p-value at which to draw a line. By default Bonferroni's: 0.05 over the number of tests.
    label_count : int
        How many of the rows above the line to name, the smallest p-values first.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    heights = _read_heights(results)
    threshold = 0.05 / np.count_nonzero(~np.isnan(heights)) if threshold is None else threshold
    if not 0 < threshold <= 1:
        raise GlmkitError(f"threshold is {threshold!r}, but must be a p-value above 0, such as 5e-8.")
    group = "chromosome" if group is None and "chromosome" in results else group
    position = "position" if position is None and "position" in results else position
    codes, names = _read_groups(results, group)
    x: Floats
    if position is None:
        x = np.asarray(pd.Series(codes).groupby(codes).cumcount(), np.float64)
    elif isinstance(
        column := read_row_option(position, "position", results, results.index, len(codes)), np.ndarray
    ):
        x = column.astype(float)
    else:
        raise GlmkitError("position holds labels. Pass numbers, and pass labels as group=.")
    centers = np.zeros(0)
    if group is not None:
        limits = pd.Series(x).groupby(codes).agg(["min", "max"]).fillna(0.0).to_numpy()
        widths = limits[:, 1] - limits[:, 0]
        padded = widths + (0.2 * widths.mean() or 1.0)
        starts = np.cumsum(padded) - padded
        x, centers = x + (starts - limits[:, 0])[codes], starts + widths / 2

    ax = prepare_axes(ax, (8.0, 3.6))
    for parity, color in enumerate((get_color(0), get_color(5))):
        _draw_points(ax, x[codes % 2 == parity], heights[codes % 2 == parity], color)
    ax.axhline(line := -np.log10(threshold), color=get_color(1), lw=0.8, ls="--")
    _label_points(ax, results, x, np.where(heights >= line, heights, np.nan), label_count)
    if group is not None:
        stride = -(-len(names) // _MAX_GROUP_TICKS)
        ticks = [truncate_label(name, 20) for name in names[::stride]]
        rotation = 90 if max(map(len, ticks)) > 2 else 0
        ax.set_xticks(centers[::stride], ticks, rotation=rotation, fontsize="small", **LITERAL_TEXT)
    x_label = group if isinstance(group, str) else "Position" if group is None else ""
    set_axis_labels(ax, x_label, _Y_LABEL)
    ax.set_ylim(bottom=0)
    return ax


def plot_qq(results: pd.DataFrame, *, alpha: float = 0.05, ax: Axes | None = None) -> Axes:
    """Draw the sorted -log10 p against the values that uniform p-values would have.

    The legend gives the inflation factor λ: the median χ² statistic over its value under the null.

    Parameters
    ----------
    results : DataFrame
        The result of `scan`, or some of its rows.
    alpha : float
        One minus the coverage of the pointwise band, which assumes independent tests.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    heights, tail = _read_heights(results), check_alpha(alpha) / 2
    observed = np.sort(heights[~np.isnan(heights)])[::-1]
    count, ax = len(observed), prepare_axes(ax, (4.2, 4.0))
    expected = -np.log10(np.arange(1, count + 1) / (count + 1))
    ranks = np.unique(np.geomspace(1, count, 200).round().astype(int))
    band = (-np.log10(special.betaincinv(ranks, count + 1 - ranks, level)) for level in (tail, 1 - tail))
    area = ax.fill_between(expected[ranks - 1], *band, color=GUIDE_COLOR, alpha=0.25, lw=0)
    ax.plot([0, expected[0]], [0, expected[0]], color=GUIDE_COLOR, lw=0.8)
    points = _draw_points(ax, expected, observed, get_color(0))
    inflation = (special.ndtri_exp(-np.median(observed) * np.log(10) - np.log(2)) / special.ndtri(0.25)) ** 2
    add_legend(ax, [points, area], [f"λ = {inflation:.2f}", f"{100 * (1 - alpha):g}% band"], loc="upper left")
    set_axis_labels(ax, f"Expected {_Y_LABEL}", f"Observed {_Y_LABEL}")
    return ax


def _read_numbers(results: pd.DataFrame, name: str) -> Floats:
    if not isinstance(results, pd.DataFrame):
        raise GlmkitError(
            f"results must be the DataFrame that gk.scan returns, not {type(results).__name__}."
        )
    if name not in results:
        raise build_missing_column_error(name, map(str, results.columns))
    return results[name].to_numpy(float)


def _read_heights(results: pd.DataFrame) -> Floats:
    if np.isnan(heights := _read_numbers(results, "neg_log10_p")).all():
        raise GlmkitError("No row of results has a p-value to plot. See its column 'status'.")
    return heights


def _read_groups(results: pd.DataFrame, group: Any) -> tuple[np.typing.NDArray[np.intp], list[str]]:
    """Return each row's group and the groups' names: in a Categorical's order, or else with 2 before 10."""
    if isinstance(group, str):
        if group not in results:
            raise build_missing_column_error(group, map(str, results.columns))
        group = results[group]
    if isinstance(group, pd.Series) and not group.index.equals(results.index):
        group = align_series(group, "group", results.index)
    values = pd.Series(np.zeros(len(results)) if group is None else group)
    if len(values) != len(results):
        raise GlmkitError(f"group has {len(values):,} values, but results has {len(results):,} rows.")
    codes, levels = pd.factorize(
        values, sort=isinstance(values.dtype, pd.CategoricalDtype), use_na_sentinel=False
    )
    names = list(map(str, levels))
    if isinstance(values.dtype, pd.CategoricalDtype):
        return codes, names
    order = sorted(
        range(len(names)), key=lambda index: re.sub(r"\d+", lambda m: m[0].zfill(20), names[index])
    )
    return np.argsort(order)[codes], [names[index] for index in order]


def _draw_points(ax: Axes, x: Floats, y: Floats, color: str, marker: str = "o") -> Any:
    size, is_large = 3 if marker == "o" else 5, len(x) > _MAX_VECTOR_POINTS
    return ax.plot(x, y, ls="none", marker=marker, ms=size, mew=0, color=color, rasterized=is_large)[0]


def _label_points(ax: Axes, results: pd.DataFrame, x: Floats, heights: Floats, count: int) -> None:
    for index in np.argsort(-heights)[: max(count, 0)]:
        if np.isfinite(x[index] + heights[index]):
            name, point = truncate_label(results.index[index], 24), (x[index], heights[index])
            ax.annotate(name, point, (3, 2), textcoords="offset points", fontsize="x-small", **LITERAL_TEXT)
