"""Tables for Word, with the three horizontal borders that journals require."""

import io
import re
from collections.abc import Sequence
from typing import Literal

lazy from docx.enum.section import WD_ORIENT
lazy from docx.enum.text import WD_ALIGN_PARAGRAPH
lazy from docx.oxml import OxmlElement
lazy from docx.oxml.ns import qn
lazy from docx.oxml.xmlchemy import BaseOxmlElement
lazy from docx.shared import Pt
lazy from docx.table import Table, _Cell
lazy from docx.text.run import Run

from glmkit._extras import require
from glmkit.report.render.layout import Align, Layout, Row
from glmkit.report.render.measure import compute_column_widths, measure_width

# Lengths are in points, and border widths in eighths of a point.
_FONT_NAME, _FONT_SIZE, _PAGE_MARGIN, _INDENT = "Times New Roman", 10, 72, 10
_CHARACTER_WIDTH, _CELL_PADDING = 4.9, 13
_MIN_LABEL_WIDTH = 110
_THIN_BORDER, _THICK_BORDER = 4, 10
# Spaces at which an interaction's label can break: before "(Race = Black", "Age = 30)" or "× Smoking".
_LABEL_BREAK = re.compile(r" (?=× |\((?:[^()]|\([^()]*\))* = )|(?<=;) (?=[^;]* = )")


def render(table: Layout) -> bytes:
    writer = _DocumentWriter(table)
    if table.title:
        writer.add_title(table.title)
    writer.add_table()
    for note in table.footnotes:
        writer.add_footnote(note)
    buffer = io.BytesIO()
    writer.document.save(buffer)
    return buffer.getvalue()


class _DocumentWriter:
    def __init__(self, table: Layout) -> None:
        self.table, self.document = table, require("docx", "office").Document()
        properties = self.document.core_properties
        properties.author = properties.comments = ""  # The template names python-docx in both.
        style = self.document.styles["Normal"]
        style.font.name, style.font.size = _FONT_NAME, Pt(_FONT_SIZE)
        style.paragraph_format.line_spacing = 1
        style.paragraph_format.space_before = style.paragraph_format.space_after = Pt(2)
        self.widths = self._fit_to_page()

    def add_title(self, text: str) -> None:
        paragraph = self.document.add_paragraph()
        run = paragraph.add_run(text)
        run.bold, run.font.size = True, Pt(_FONT_SIZE + 1)
        paragraph.paragraph_format.space_after = Pt(6)
        paragraph.paragraph_format.keep_with_next = True

    def add_footnote(self, text: str) -> None:
        self.document.add_paragraph().add_run(text).font.size = Pt(_FONT_SIZE - 1)

    def add_table(self) -> None:
        grid = self.document.add_table(0, len(self.widths))
        grid.autofit = False
        for column, width in zip(grid.columns, self.widths):
            column.width = Pt(width)
        if self.table.spans:
            cells = _add_row(grid, is_header=True)
            _add_border(cells, "top", _THICK_BORDER)
            for span in self.table.spans:
                cell = cells[span.start].merge(cells[span.stop - 1])
                _write_cell(cell, span.label, "center", bold=True)
                _underline_cell(cell)
        cells = _add_row(grid, is_header=True)
        for cell, text, align in zip(cells, self.table.header, self.table.align):
            _write_cell(cell, text, align, bold=True)
        if not self.table.spans:
            _add_border(cells, "top", _THICK_BORDER)
        _add_border(cells, "bottom", _THIN_BORDER)
        for index, row in enumerate(self.table.rows):
            cells = self._add_body_row(grid, row)
            cells[0].paragraphs[0].paragraph_format.keep_with_next = self.table.is_heading_of_next_row(index)
        if self.table.rows:
            _add_border(cells, "bottom", _THICK_BORDER)

    def _fit_to_page(self) -> list[float]:
        """Return column widths that fill the page. Switch to landscape if the labels would be cramped."""
        widths = [
            _CHARACTER_WIDTH * width + _CELL_PADDING for width in compute_column_widths(self.table, gap=2)
        ]
        section = self.document.sections[0]
        section.left_margin = section.right_margin = Pt(_PAGE_MARGIN)
        # Only the first column, which holds the labels, may wrap.
        part_widths = [
            _estimate_width(part) + 2 * _INDENT
            for row in self.table.rows
            if _LABEL_BREAK.search(row.cells[0])
            for part in _LABEL_BREAK.split(row.cells[0])
        ]
        min_label_width, other_width = min(widths[0], max([_MIN_LABEL_WIDTH, *part_widths])), sum(widths[1:])
        if min_label_width + other_width > section.page_width.pt - 2 * _PAGE_MARGIN:
            section.orientation = WD_ORIENT.LANDSCAPE
            section.page_width, section.page_height = section.page_height, section.page_width
        text_width = section.page_width.pt - 2 * _PAGE_MARGIN
        # On an overfull page, labels shrink first, because a wrapped number is harder to read.
        widths[0] = min(widths[0], max(text_width - other_width, _MIN_LABEL_WIDTH))
        # Then cells wrap at their spaces, so that no number breaks in the middle.
        grid = [self.table.header, *(row.cells for row in self.table.rows if row.style != "section")]
        floors = [
            min(width, max(map(_estimate_width, " ".join(column).split(" "))))
            for width, column in zip(widths, zip(*grid))
        ]
        if sum(floors) > text_width:
            section.left_margin = section.right_margin = Pt(_PAGE_MARGIN / 2)
            text_width += _PAGE_MARGIN
        if sum(floors) < text_width < sum(widths):
            fraction = (text_width - sum(floors)) / (sum(widths) - sum(floors))
            return [floor + fraction * (width - floor) for floor, width in zip(floors, widths)]
        return [width * text_width / sum(widths) for width in widths]

    def _add_body_row(self, grid: Table, row: Row) -> Sequence[_Cell]:
        cells = _add_row(grid)
        if row.style == "section":
            cells = [cells[0].merge(cells[-1])]
            _write_cell(cells[0], row.cells[0], "left", bold=True).italic = True
            _add_border(cells, "top", _THIN_BORDER)
            return cells
        indent = _INDENT * (row.style == "indented")
        label = row.cells[0]
        if _estimate_width(label) + indent > self.widths[0] + _CHARACTER_WIDTH:
            label = _LABEL_BREAK.sub("\n", label)
        for index, (cell, text, align) in enumerate(zip(cells, [label, *row.cells[1:]], self.table.align)):
            _write_cell(cell, text, align, bold=index == 0 and row.style == "group")
        # A hanging indent distinguishes a continuation line from the next row.
        label_format = cells[0].paragraphs[0].paragraph_format
        label_format.left_indent, label_format.first_line_indent = Pt(indent + _INDENT), Pt(-_INDENT)
        return cells


def _estimate_width(text: str) -> float:
    """Return the width of a cell that holds `text` on one line, in points."""
    return _CHARACTER_WIDTH * measure_width(text) + _CELL_PADDING


def _add_row(grid: Table, is_header: bool = False) -> Sequence[_Cell]:
    row = grid.add_row()  # type: ignore[no-untyped-call]
    for flag in ["cantSplit", "tblHeader"] if is_header else ["cantSplit"]:
        row._tr.get_or_add_trPr().append(_create_element(flag))
    return row.cells


def _write_cell(cell: _Cell, text: str, align: Align, bold: bool) -> Run:
    paragraph = cell.paragraphs[0]
    paragraph.alignment = getattr(WD_ALIGN_PARAGRAPH, align.upper())
    run = paragraph.add_run(text)
    run.bold = bold
    return run


def _add_border(cells: Sequence[_Cell], side: Literal["top", "bottom"], width: int) -> None:
    # python-docx has no API for borders.
    for cell in cells:
        properties = cell._tc.get_or_add_tcPr()
        if (borders := properties.first_child_found_in("w:tcBorders")) is None:
            properties.append(borders := _create_element("tcBorders"))
        borders.append(_create_element(side, val="single", sz=str(width)))


def _underline_cell(cell: _Cell) -> None:
    # A paragraph border, unlike a cell border, leaves a gap between adjacent spans.
    borders = _create_element("pBdr")
    borders.append(_create_element("bottom", val="single", sz=str(_THIN_BORDER), space="3"))
    cell.paragraphs[0]._p.get_or_add_pPr().insert(0, borders)


def _create_element(tag: str, **attributes: str) -> BaseOxmlElement:
    return OxmlElement(f"w:{tag}", {qn(f"w:{name}"): value for name, value in attributes.items()})
