"""Pipe tables, as GitHub, Pandoc and Jupyter read them."""

import html
import re

from glmkit.report.render.layout import Layout, Row
from glmkit.report.render.measure import measure_width, pad_text

_MARKUP = re.compile(r"[\\`*_\[\]|$~^@#]")
_LIST_MARKER = re.compile(r"^(\d*)([-+.)])(?=[\s-]|$)")
_RULE_ENDS = {"left": ":-", "center": "::", "right": "-:"}


def render(table: Layout) -> str:
    grid = [list(map(_escape_text, table.flat_header)), *map(_format_cells, table.rows)]
    widths = [max(3, *map(measure_width, column)) for column in zip(*grid)]
    rules = [("-" * (width - 2)).join(_RULE_ENDS[align]) for width, align in zip(widths, table.align)]
    grid.insert(1, rules)
    body = "\n".join(f"| {' | '.join(map(pad_text, cells, widths, table.align))} |" for cells in grid)
    notes = [_LIST_MARKER.sub(r"\1\\\2", _escape_text(note)) for note in table.footnotes]
    return "\n\n".join(filter(None, [_add_emphasis(_escape_text(table.title), "**"), body, *notes])) + "\n"


def _format_cells(row: Row) -> list[str]:
    first, *others = map(_escape_text, row.cells)
    mark = {"group": "**", "section": "***"}.get(row.style, "")
    return ["&emsp;" * (row.style == "indented") + _add_emphasis(first, mark), *others]


def _add_emphasis(text: str, mark: str) -> str:
    return text and mark + text + mark


def _escape_text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", html.escape(text.strip(), quote=False))
