"""Tables for a terminal."""

import textwrap
from collections.abc import Sequence

from glmkit.report.render.layout import Layout
from glmkit.report.render.measure import compute_column_widths, indent_cells, pad_text

_GAP = "  "
_MIN_PARAGRAPH_WIDTH = 60


def render(table: Layout) -> str:
    widths = compute_column_widths(table, len(_GAP))

    def measure_span(start: int, stop: int) -> int:
        return sum(widths[start:stop]) + len(_GAP) * (stop - start - 1)

    def format_line(cells: Sequence[str]) -> str:
        return _GAP.join(map(pad_text, cells, widths, table.align))

    def wrap_paragraph(text: str) -> list[str]:
        return textwrap.wrap(text, max(len(rule), _MIN_PARAGRAPH_WIDTH), break_on_hyphens=False)

    rule = "─" * measure_span(0, len(widths))
    lines = [*wrap_paragraph(table.title), rule]
    if table.spans:
        span_widths = [(span.label, measure_span(span.start, span.stop)) for span in table.header_spans]
        lines.append(_GAP.join(pad_text(label, width, "center") for label, width in span_widths))
        lines.append(_GAP.join(("─" if label else " ") * width for label, width in span_widths))
    lines += [format_line(table.header), rule]
    for index, row in enumerate(table.rows):
        if row.style == "section":
            lines += [*[rule] * (index > 0), *wrap_paragraph(row.cells[0]), "╌" * len(rule)]
        else:
            lines.append(format_line(indent_cells(row)))
    lines.append(rule)
    for note in table.footnotes:
        lines += wrap_paragraph(note)
    return "\n".join(map(str.rstrip, lines))
