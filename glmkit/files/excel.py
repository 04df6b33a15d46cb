"""Excel workbooks. A worksheet is copied to CSV, so that one reader handles titles, typos and empty rows."""

import csv
import dataclasses
import io
import posixpath
import re
import zipfile
from collections.abc import Collection, Sequence
from functools import reduce
from itertools import chain, product
lazy from xml.etree import ElementTree

from glmkit._extras import require
from glmkit.errors import GlmkitError
from glmkit.files.delimited import SAMPLE_ROW_COUNT, DelimitedReader, WorksheetInfo
from glmkit.files.header import count_matches
from glmkit.files.numbers import infer_decimal_mark
from glmkit.files.options import ReadOptions

# calamine allocates the bounding box of the non-empty cells, so a sparse box is refused above this size.
_MAX_SPARSE_CELL_COUNT = 10**7
_CELL_TAG = rb'<(?:\w+:)?c (?=[^>]*?\br="([A-Z]+)(\d+)")'
_FILLED_CELL = re.compile(_CELL_TAG + rb"[^>]*+(?<!/)>\s*<(?!/)")
_FORMULA_CELL = re.compile(
    _CELL_TAG + rb"([^>]*+)>\s*<(?:\w+:)?f\b(?:[^>]*/>|[^<]*+</[^>]*>)\s*(<(?:\w+:)?v\b[^>]*>([^<]*))?"
)
_UNCACHED_FORMULA = (
    "is a formula with no cached value. Recalculate and save the workbook in a spreadsheet program."
)
_MERGED_COLUMNS = (
    "is merged with the cell to its left. Unmerge the cells, and give each column its own value."
)


class _Workbook:
    """Cell values from calamine, and the worksheets' XML for the formulas that calamine does not expose."""

    def __init__(self, data: bytes, source: str) -> None:
        self.calamine, self.source = require("python_calamine", "files"), source
        self.archive = zipfile.ZipFile(io.BytesIO(data))
        workbook_xml = self.archive.read("xl/workbook.xml")
        self.book = self.calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
        self.is_visible = {
            sheet.name: sheet.visible == self.calamine.SheetVisibleEnum.Visible
            for sheet in self.book.sheets_metadata
            if sheet.typ == self.calamine.SheetTypeEnum.WorkSheet
        }
        relationships = ElementTree.fromstring(self.archive.read("xl/_rels/workbook.xml.rels"))
        targets = {item.attrib["Id"]: item.attrib["Target"] for item in relationships}
        self.paths = {
            sheet.attrib["name"]: posixpath.join("xl", targets[value]).lstrip("/")
            for sheet in ElementTree.fromstring(workbook_xml).iterfind(".//{*}sheet")
            for key, value in sheet.items()
            if key.endswith("}id")
        }
        # Libraries that cannot calculate set this flag, and some store 0 as each formula's value.
        self.needs_calculation = bool(re.search(rb'fullCalcOnLoad="(1|true)"', workbook_xml))

    def select_sheet(self, sheet: str | int | None, requested_columns: Collection[str]) -> str:
        """Return the name of `sheet`, or for None, of the only sheet that has the requested columns."""
        names = list(self.is_visible)
        if sheet is not None:
            choices = {str(number): name for number, name in enumerate(names, 1)} | dict(zip(names, names))
            if str(sheet) not in choices:
                raise GlmkitError(
                    f"{self.source} has no sheet {sheet!r}. Give --sheet one of {_join_names(names)}."
                )
            return choices[str(sheet)]

        def score_sheet(name: str) -> tuple[int, bool]:
            rows = [
                [str(cell) for cell in row if cell is not None]
                for row in self.read_sheet(name, SAMPLE_ROW_COUNT)[0]
            ]
            return max(
                (count_matches(row, requested_columns) for row in rows if row), default=-1
            ), self.is_visible[name]

        if len(names) > 1:
            scores = list(map(score_sheet, names))
            names = [name for name, score in zip(names, scores) if score == max(scores)]
        if len(names) != 1:
            raise GlmkitError(
                f"The table in {self.source} may be on any of {_join_names(names)}. Name one with --sheet."
            )
        return names[0]

    def read_sheet(
        self, name: str, row_limit: int | None = None
    ) -> tuple[list[list[object]], list[tuple[tuple[int, int], tuple[int, int]]]]:
        """Return the rows from cell A1, with error values as text, and the merged ranges."""
        if references := _FILLED_CELL.findall(self.archive.read(self.paths[name])):
            letters = max({letters for letters, _ in references}, key=_parse_column_letters)
            row_count = int(references[-1][1])
            if row_count * (_parse_column_letters(letters) + 1) > max(
                _MAX_SPARSE_CELL_COUNT, 20 * len(references)
            ):
                raise GlmkitError(
                    f"Sheet {name!r} in {self.source} is almost empty, but has values as far as column "
                    f"{letters.decode()} and row {row_count}. Clear the cells outside the table."
                )
        sheet = self.book.get_sheet_by_name(name, load_merged_cells=True)
        rows = sheet.to_python(
            skip_empty_area=False, nrows=row_limit, preserve_errors=True, empty_as_none=True
        )
        error_type = self.calamine.CellError
        rows = [[cell.value if isinstance(cell, error_type) else cell for cell in row] for row in rows]
        return rows, sheet.merged_cell_ranges

    def find_uncached_formulas(self, name: str) -> list[tuple[int, int]]:
        return [
            (int(row) - 1, _parse_column_letters(letters))
            for letters, row, attributes, value_tag, value in _FORMULA_CELL.findall(
                self.archive.read(self.paths[name])
            )
            if not (value or (value_tag and b't="str"' in attributes))
            or (self.needs_calculation and value == b"0")
        ]


def open_worksheet(
    data: bytes, source: str, requested_columns: Collection[str], options: ReadOptions
) -> DelimitedReader:
    """Return a reader for the worksheet that `options.sheet` or `requested_columns` identifies."""
    try:
        workbook = _Workbook(data, source)
        name = workbook.select_sheet(options.sheet, requested_columns)
        rows, merged_ranges = workbook.read_sheet(name)
    except require("python_calamine", "files").CalamineError as error:
        raise ValueError(error) from error
    defects = dict.fromkeys(workbook.find_uncached_formulas(name), _UNCACHED_FORMULA)
    column_count = max(map(len, rows), default=0)
    for row, column in defects:  # The placeholder keeps a row of formulas from being skipped as empty.
        rows += [[None] * column_count for _ in range(row + 1 - len(rows))]
        if column < column_count:
            rows[row][column] = "#N/A"
    merged_row_ends: dict[int, int] = {}
    for (top, left), (bottom, right) in merged_ranges:
        if top < len(rows) and left < column_count and rows[top][left] is not None:
            merged_rows = range(top, min(bottom + 1, len(rows)))
            for row in merged_rows:
                rows[row][left] = rows[top][left]
            other_columns = range(left + 1, min(right + 1, column_count))
            defects |= dict.fromkeys(product(merged_rows, other_columns), _MERGED_COLUMNS)
            merged_row_ends[top] = max(merged_row_ends.get(top, top), merged_rows[-1])
    # Numbers are written with the decimal mark of the numbers stored as text, so that one rule parses both.
    text_cells = (cell for cell in chain(*rows[:SAMPLE_ROW_COUNT]) if isinstance(cell, str))
    decimal = options.decimal or infer_decimal_mark(text_cells)
    text = io.StringIO()
    csv.writer(text).writerows([_format_cell(cell, decimal or ".") for cell in row] for row in rows)
    return DelimitedReader(
        text.getvalue().encode(),
        f"sheet {name!r} in {source}",
        requested_columns,
        dataclasses.replace(options, sep=",", quotes=None),
        WorksheetInfo(decimal, merged_row_ends, defects),
    )


def _format_cell(cell: object, decimal: str) -> object:
    return repr(cell).removesuffix(".0").replace(".", decimal) if isinstance(cell, float) else cell


def _parse_column_letters(letters: bytes) -> int:
    """Return the index of a column from 0, so that AA is 26."""
    return reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, letters, 0) - 1


def _join_names(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names))
