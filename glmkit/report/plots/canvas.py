"""Styles and helpers shared by all plots. User text is never parsed as mathtext."""

import textwrap
from collections.abc import Sequence
from typing import Any

lazy from matplotlib.artist import Artist
lazy from matplotlib.axes import Axes

from glmkit._extras import require
from glmkit.errors import GlmkitError
from glmkit.report.render.layout import sanitize_text

TEXT_COLOR, GUIDE_COLOR = "#1c2430", "#8a929e"
# Based on Okabe and Ito's colorblind-safe palette.
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8a929e")
# Keyword arguments for matplotlib.
LEGEND_ABOVE: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1)}
LEGEND_BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def get_color(index: int) -> str:
    return _COLORS[index % len(_COLORS)]


def get_line_style(index: int) -> str:
    """Return a line style that distinguishes series `index` in grayscale."""
    return ("-", "--", "-.")[index % 3]


def get_marker(index: int) -> str:
    return "osD^v"[index % 5]


def create_axes(size: tuple[float, float], panel_count: int = 1) -> list[Axes]:
    figure = require("matplotlib.pyplot", "plot").figure(figsize=size, layout="constrained")
    return list(figure.subplots(1, panel_count, squeeze=False)[0])


def prepare_axes(ax: Axes | None, size: tuple[float, float] = (5.2, 3.6)) -> Axes:
    """Validate and style `ax`. If it is None, create a figure of `size` inches."""
    if ax is None:
        [ax] = create_axes(size)
    elif not isinstance(ax, require("matplotlib.axes", "plot").Axes):
        raise GlmkitError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def truncate_label(text: object, max_length: int = 48) -> str:
    """Sanitize `text` and elide its middle to fit `max_length`, since names often differ only in a suffix."""
    line = sanitize_text(text)
    return line if len(line) <= max_length else f"{line[: max_length // 2 - 1]}…{line[-(max_length // 2) :]}"


def set_axis_labels(ax: Axes, x: str, y: str) -> None:
    """Set the labels, wrapped to fit a small panel: a file's variable label can be a whole question."""
    ax.set_xlabel(textwrap.fill(truncate_label(x, 100), 52, break_on_hyphens=False), **LITERAL_TEXT)
    ax.set_ylabel(textwrap.fill(truncate_label(y, 100), 34, break_on_hyphens=False), **LITERAL_TEXT)


def add_legend(
    ax: Axes, handles: Sequence[Artist], names: Sequence[object], title: str = "", **options: Any
) -> None:
    # Names are set afterwards, because matplotlib hides those that start with an underscore.
    legend = ax.legend(
        handles, ["-"] * len(handles), frameon=False, fontsize="small", title_fontsize="small", **options
    )
    for text, name in zip(legend.get_texts(), names):
        text.update({"text": truncate_label(name), **LITERAL_TEXT})
    legend.set_title(truncate_label(title))
    legend.get_title().update(LITERAL_TEXT)
