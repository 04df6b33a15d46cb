"""The display width of text, in terminal columns."""

lazy from wcwidth import wcswidth

from glmkit.report.render.layout import Align, Layout, Row

INDENT = "  "


def measure_width(text: str) -> int:
    """Wide East Asian characters count twice, and combining marks not at all."""
    return len(text) if text.isascii() else wcswidth(text)  # ASCII avoids the slow import


def pad_text(text: str, total_width: int, align: Align) -> str:
    """Pad `text` with spaces to `total_width` columns."""
    padding = max(total_width - measure_width(text), 0)
    before = {"left": 0, "center": padding // 2, "right": padding}[align]
    return " " * before + text + " " * (padding - before)


def indent_cells(row: Row, indent: str = INDENT) -> list[str]:
    """Return the row's cells, with `indent` before the first if the style is "indented"."""
    return [indent * (row.style == "indented") + row.cells[0], *row.cells[1:]]


def compute_column_widths(table: Layout, gap: int) -> list[int]:
    """Return the minimum widths that fit every cell and span, with ``gap`` between neighbouring columns."""
    grid = [table.header, *(indent_cells(row) for row in table.rows if row.style != "section")]
    widths = [max(map(measure_width, column)) for column in zip(*grid)]
    for span in table.spans:
        deficit = measure_width(span.label) - sum(widths[span.start : span.stop]) - gap * (span.size - 1)
        for index in range(deficit):
            widths[span.start + index % span.size] += 1
    return widths
