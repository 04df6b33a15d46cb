"""Tables as CSV and as Excel workbooks, in which no cell is ever a formula."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Literal

lazy from openpyxl import Workbook
lazy from openpyxl.styles import Alignment, Border, Font, Side
lazy from openpyxl.utils import get_column_letter

from glmkit._extras import require
from glmkit.report.render.layout import Layout
from glmkit.report.render.measure import compute_column_widths, measure_width

_NUMBER = r"[-+−]?(?:[\d.]+(?:e[-+]?\d+)?|inf|∞)%?"
# A signed estimate or interval starts like a formula, but needs no escaping.
_NUMERIC_CELL = re.compile(rf"[-+]|{_NUMBER}(?:(?:, | to | \(){_NUMBER}\)?)*")
_POINTS_PER_LINE = 14


def render_csv(table: Layout) -> str:
    text = io.StringIO()
    grid = [table.flat_header, *(row.cells for row in table.rows)]
    csv.writer(text, lineterminator="\n").writerows(map(escape_spreadsheet_formula, cells) for cells in grid)
    return text.getvalue()


def escape_spreadsheet_formula(cell: str) -> str:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) and not _NUMERIC_CELL.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def render_excel(table: Layout) -> bytes:
    sheet = _SheetWriter(table)
    if table.title:
        sheet.add_paragraph(table.title, bold=True)
    top = sheet.row_number + 1
    if table.spans:
        sheet.add_spans()
    sheet.add_cells(table.header, bold_count=len(table.header))
    sheet.add_border(top, "top", "medium")
    sheet.add_border(sheet.row_number, "bottom", "thin")
    for row in table.rows:
        if row.style == "section":
            sheet.add_paragraph(row.cells[0], bold=True, italic=True)
            sheet.add_border(sheet.row_number, "top", "thin")
        else:
            sheet.add_cells(
                row.cells, bold_count=int(row.style == "group"), indent=int(row.style == "indented")
            )
    sheet.add_border(sheet.row_number, "bottom", "medium")
    for note in table.footnotes:
        sheet.add_paragraph(note, size=9)
    data = io.BytesIO()
    sheet.workbook.save(data)
    return data.getvalue()


class _SheetWriter:
    """A worksheet that is filled from the top. `row_number` is the last row written, counted from 1."""

    def __init__(self, table: Layout) -> None:
        require("openpyxl", "office")
        self.workbook = Workbook()
        self.sheet, self.table, self.row_number = self.workbook.active, table, 0
        self.sheet.title = "Table"
        self.sheet.sheet_view.showGridLines = False
        self.sheet.sheet_properties.pageSetUpPr.fitToPage = True
        self.sheet.page_setup.fitToHeight = 0
        self.widths = [width + 3 for width in compute_column_widths(table, gap=3)]
        for column, width in enumerate(self.widths, 1):
            self.sheet.column_dimensions[get_column_letter(column)].width = width

    def add_cells(self, cells: Sequence[str], bold_count: int, indent: int = 0) -> None:
        self.row_number += 1
        for index, (text, align) in enumerate(zip(cells, self.table.align)):
            self._write_cell(
                text,
                index,
                index + 1,
                {"horizontal": align, "indent": 0 if index else indent},
                bold=index < bold_count,
            )

    def add_spans(self) -> None:
        self.row_number += 1
        for span in self.table.spans:
            self._write_cell(span.label, span.start, span.stop, {"horizontal": "center"}, bold=True)
            self.add_border(self.row_number, "bottom", "thin", range(span.start, span.stop))

    def add_paragraph(self, text: str, **font: bool | int) -> None:
        self.row_number += 1
        self._write_cell(text, 0, len(self.widths), {"wrap_text": True, "vertical": "center"}, **font)
        # Excel does not fit a row's height to merged cells.
        lines = measure_width(text) // sum(self.widths) + 1
        self.sheet.row_dimensions[self.row_number].height = _POINTS_PER_LINE * lines + 4

    def add_border(
        self, row: int, edge: Literal["top", "bottom"], weight: str, columns: range | None = None
    ) -> None:
        for index in columns or range(len(self.widths)):
            cell = self.sheet.cell(row, index + 1)
            sides = {"top": cell.border.top, "bottom": cell.border.bottom, edge: Side(weight)}
            cell.border = Border(**sides)

    def _write_cell(
        self, text: str, start: int, stop: int, alignment: dict[str, str | int], **font: bool | int
    ) -> None:
        cell = self.sheet.cell(self.row_number, start + 1, text or None)
        # openpyxl stores "=..." as a formula, and so would Excel once the cell is edited.
        cell.data_type, cell.number_format = "s", "@"
        cell.font = Font(**{"name": "Calibri", "size": 11, **font})
        cell.alignment = Alignment(**alignment)
        if stop - start > 1:
            self.sheet.merge_cells(None, self.row_number, start + 1, self.row_number, stop)
