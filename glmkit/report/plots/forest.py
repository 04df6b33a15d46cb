"""The forest plot: the adjusted columns of a publication table, with the intervals drawn."""

import textwrap
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
lazy from matplotlib.axes import Axes

from glmkit._extras import require
from glmkit._typing import Bools, Floats
from glmkit.effects.contrasts import EffectQuery
from glmkit.effects.settings import Setting
from glmkit.errors import GlmkitError
from glmkit.model.base_fit import BaseFit
from glmkit.model.coefficient_inference import check_alpha
from glmkit.report.arrangement import Arrangement, ColumnGroup
from glmkit.report.display_options import DisplayOptions, Footnotes, select_footnotes
from glmkit.report.effects import Effect, compute_adjusted_effects
from glmkit.report.footnotes import build_method_note, get_estimate_heading
from glmkit.report.labels import Labeler, LevelLabels
from glmkit.report.plots.canvas import (
    GUIDE_COLOR,
    LITERAL_TEXT,
    TEXT_COLOR,
    get_color,
    prepare_axes,
    truncate_label,
)
from glmkit.report.plots.ratio_axis import compute_limits, set_ratio_ticks
from glmkit.report.publication_table import is_by_term, require_comparisons
from glmkit.report.render.layout import Row, sanitize_text

_MAX_ROWS, _MAX_LABEL_LENGTH = 400, 80
_FONT_SIZE, _NOTE_FONT_SIZE, _INDENT, _COLUMN_GAP, _HEADER_HEIGHT = 9, 7.5, 10, 14, 15  # points


class Forest(NamedTuple):
    """The content of a forest plot. The intervals are drawn between the counts and the other columns."""

    header: Sequence[str]
    rows: Sequence[Row]
    effects: Sequence[Effect | None]  # one for each row
    count_column_count: int
    axis_label: str
    as_ratios: bool
    notes: Sequence[str]
    count_heading: str = ""  # over all count columns
    overall_estimate: float = np.nan  # marked by a vertical line


def plot_forest(
    fit: BaseFit,
    *,
    variables: str | Iterable[str] | None = None,
    per: Mapping[str, float] | None = None,
    between: Mapping[str, Sequence[Hashable]] | None = None,
    at: Setting | None = None,
    labels: Mapping[str, str] | None = None,
    levels: LevelLabels | None = None,
    p_values: str | None = None,
    alpha: float = 0.05,
    method: str | None = None,
    digits: int | None = None,
    p_digits: int = 3,
    percentages: bool | None = None,
    single_row: bool | str | Iterable[str] = False,
    ratio_name: str | None = None,
    footnotes: Footnotes = True,
    show_counts: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw the adjusted ratios of `table` on a log axis, with counts, numbers and a note on the method.

    An arrow marks an interval that is unbounded or exceeds the axis limits. If the family has no
    ratio, differences on the link scale are drawn on a linear axis.

    Parameters
    ----------
    variables, per, between, at, labels, levels, p_values, alpha, method
        As in `Fit.table`.
    digits, p_digits, percentages, single_row, ratio_name, footnotes
        As in `Fit.table`.
    show_counts : bool
        Whether to show the table's Events/N column. A loaded fit has none.
    ax : matplotlib.axes.Axes, optional
        The text is outside the axes, so create their figure with ``layout="constrained"``.

    Returns
    -------
    matplotlib.axes.Axes
    """
    options = DisplayOptions(digits, p_digits, percentages, single_row, ratio_name)
    labeler, query = Labeler([fit], labels, levels), EffectQuery(fit, variables, per, between, None, at)
    comparisons, ratio = require_comparisons(query), fit.family.ratio
    if (row_count := len(comparisons) * fit.model.shape[0]) > _MAX_ROWS:
        raise GlmkitError(f"{row_count:,} rows are too many for a forest plot. Choose some with variables=.")
    results = compute_adjusted_effects(
        fit, query, comparisons, check_alpha(alpha), method, is_by_term(p_values, fit, method)
    )
    table = Arrangement([ColumnGroup("", query, comparisons, results)], labeler, alpha, options)
    header, rows = table.build_header()[0], table.build_rows()
    count_column_count = int(bool(table.shared_counts) and show_counts)
    if table.shared_counts and not show_counts:
        header, rows = [header[0], *header[2:]], [Row([r.cells[0], *r.cells[2:]], r.style) for r in rows]
    notes = [build_method_note(fit, [results], method, table.has_row_tests)]
    notes += [table.build_single_row_note()] * count_column_count
    forest = Forest(
        [truncate_label(text, _MAX_LABEL_LENGTH) for text in header],
        [Row([truncate_label(text, _MAX_LABEL_LENGTH) for text in row.cells], row.style) for row in rows],
        [table.effects[0].get(row.key or ()) for row in table.generate_row_specs()],
        count_column_count,
        get_axis_label(fit, ratio_name),
        bool(ratio),
        select_footnotes(notes, footnotes),
    )
    return draw_forest(forest, ax)


def get_axis_label(fit: BaseFit, ratio_name: str | None) -> str:
    ratio = fit.family.ratio
    label = ratio_name or (ratio.capitalize() if ratio else get_estimate_heading(fit))
    return truncate_label(label) + " (log scale)" * bool(ratio)


def draw_forest(forest: Forest, ax: Axes | None) -> Axes:
    """Draw `forest`. A new figure is as wide as its text requires."""
    rows, header = forest.rows, list(map(sanitize_text, forest.header))
    if len(rows) > 2 * _MAX_ROWS:
        raise GlmkitError(f"{len(rows):,} rows are too many for a forest plot. Plot fewer variables.")
    columns = list(zip(header, *([*row.cells, *[""] * len(header)] for row in rows)))
    row_labels, split_index = columns[0][1:], 1 + forest.count_column_count
    left_columns, right_columns = columns[1:split_index], columns[split_index:]

    # Horizontal positions, in points from the left and right edges of the axes.
    has_sections = rows[0].style == "section"
    indents = [
        _INDENT * ((row.style == "indented") + (has_sections and row.style != "section")) for row in rows
    ]
    label_width = max(_measure_text(label) + indent for label, indent in zip(row_labels, indents))
    left_widths = list(map(_measure_column, left_columns))
    left_width = label_width + _COLUMN_GAP + sum(left_widths)
    left_offsets = np.cumsum(left_widths) - sum(left_widths) - _COLUMN_GAP
    right_offsets = np.cumsum(list(map(_measure_column, right_columns)))
    figure_width = (left_width + right_offsets[-1]) / 72 + 3.1

    line_length = int(72 * figure_width / (0.58 * _NOTE_FONT_SIZE))
    note_lines = [line for note in forest.notes for line in textwrap.wrap(sanitize_text(note), line_length)]
    row_count = len(rows) + bool(forest.count_heading)
    ax = prepare_axes(ax, (figure_width, 0.95 + 0.235 * row_count + 0.13 * len(note_lines)))
    _draw_intervals(ax, forest.effects, forest.as_ratios)
    if ax.get_xlim()[0] < forest.overall_estimate < ax.get_xlim()[1]:
        ax.axvline(forest.overall_estimate, color=get_color(0), lw=0.8, ls=":", zorder=1)
    ax.set_xlabel(forest.axis_label, fontsize=_FONT_SIZE, **LITERAL_TEXT)
    for index, (label, row, indent) in enumerate(zip(row_labels, rows, indents)):
        _draw_cell(ax, label, index, indent - left_width, "left", bold=row.style != "indented")
    for column, offset in [*zip(left_columns, left_offsets), *zip(right_columns, right_offsets)]:
        for index, text in enumerate(column, -1):
            _draw_cell(ax, text, index, offset, "right", bold=index < 0)
    if forest.count_heading:
        _draw_cell(ax, forest.count_heading, -2, -(sum(left_widths) + _COLUMN_GAP) / 2, "center", bold=True)
    if note_lines:
        style: dict[str, Any] = LITERAL_TEXT | {"va": "top", "fontsize": _NOTE_FONT_SIZE, "color": TEXT_COLOR}
        ax.annotate(
            "\n".join(note_lines), (0, 0), (-left_width, -38), "axes fraction", "offset points", **style
        )
    return ax


def _draw_cell(ax: Axes, text: str, row_index: int, offset: float, align: str, bold: bool) -> None:
    """Draw `text` at `offset` points from the left edge of `ax` if negative, or else from the right edge."""
    font: dict[str, Any] = LITERAL_TEXT | {
        "fontsize": _FONT_SIZE,
        "weight": "bold" if bold else "normal",
        "color": TEXT_COLOR,
    }
    position: tuple[Any, Any, Any] = (int(offset > 0), row_index), (offset, 0), ax.get_yaxis_transform()
    if row_index < 0:  # a header's position in points does not change as the layout resizes the axes
        position = (int(offset > 0), 1), (offset, -_HEADER_HEIGHT * (row_index + 0.5)), "axes fraction"
    ax.annotate(text, *position, "offset points", ha=align, va="center", annotation_clip=False, **font)


def _measure_column(column: Sequence[str]) -> float:
    return max(map(_measure_text, column)) + _COLUMN_GAP


def _measure_text(text: str) -> float:
    """Return the width of `text` in bold, in points. This bounds its width in either weight."""
    font = require("matplotlib.font_manager", "plot").FontProperties(size=_FONT_SIZE, weight="bold")
    converter = require("matplotlib.textpath", "plot").text_to_path
    return converter.get_text_width_height_descent(text, font, False)[0]


def _draw_intervals(ax: Axes, effects: Sequence[Effect | None], as_ratios: bool) -> None:
    is_reference = np.array([bool(effect and effect.status == "reference") for effect in effects])
    numbers = np.array([(e.estimate, e.conf_low, e.conf_high) if e else [np.nan] * 3 for e in effects])
    numbers[is_reference] = np.nan
    with np.errstate(divide="ignore"):
        link_values = np.log(numbers) if as_ratios else numbers
    limits, row_indices = compute_limits(link_values, as_ratios), np.arange(len(effects))
    values, lower_bounds, upper_bounds = link_values.T

    def convert_to_axis(x: Floats) -> Floats:
        return np.exp(np.clip(x, *limits)) if as_ratios else np.clip(x, *limits)

    def draw_markers(x: Floats, mask: Bools, marker: str, is_hollow: bool = False) -> None:
        color, fill = (GUIDE_COLOR, "white") if is_hollow else (get_color(0), get_color(0))
        points = convert_to_axis(x[mask]), row_indices[mask]
        ax.plot(*points, marker, ms=5.5, color=color, mfc=fill, clip_on=False, in_layout=False)

    if as_ratios:
        ax.set_xscale("log")
        set_ratio_ticks(ax.xaxis, limits)
    ax.set(xlim=convert_to_axis(np.array(limits)), ylim=(len(effects) - 0.4, -0.6), yticks=[])
    ax.spines["left"].set_visible(False)
    ax.tick_params(labelsize=_FONT_SIZE)
    ax.axvline(1.0 if as_ratios else 0.0, color=GUIDE_COLOR, lw=0.8, ls="--", zorder=1)
    ax.hlines(
        row_indices, convert_to_axis(lower_bounds), convert_to_axis(upper_bounds), color=get_color(0), lw=1.4
    )
    draw_markers(values, (values >= limits[0]) & (values <= limits[1]), "s")
    draw_markers(np.zeros(len(effects)), is_reference, "s", is_hollow=True)
    lowest, highest = np.fmin(lower_bounds, values), np.fmax(upper_bounds, values)
    draw_markers(lowest, lowest < limits[0], "<")
    draw_markers(highest, highest > limits[1], ">")
