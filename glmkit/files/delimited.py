"""The reader for delimited text: the header, the range of data records, and their structural checks."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Mapping
from itertools import chain, compress, islice, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmkit._typing import Ints
from glmkit.design.threads import map_in_threads
from glmkit.errors import GlmkitError, warn
from glmkit.files.cells import NO_VALUE_PATTERN, Cells, convert_column
from glmkit.files.csv_output import CellEscaper
from glmkit.files.header import find_header, get_column, is_numeric_column, locate_columns, resembles_header
from glmkit.files.numbers import infer_decimal_mark
from glmkit.files.options import ReadOptions
from glmkit.files.records import RecordIndex, detect_separator
from glmkit.files.summary_filter import drop_summary_rows

SAMPLE_ROW_COUNT = 100
CHUNK_BYTES = 2**22
_AMBIGUOUS_COMMA = re.compile(r"[-+−]?\d+,\d{3}")


class NoRowsError(GlmkitError):
    """A file has a header and no data rows."""


class WorksheetInfo(NamedTuple):
    """The properties of a worksheet that its copy as delimited text lacks. Indices count from 0."""

    decimal: str | None
    merged_row_ends: Mapping[int, int]
    """The last row of the merged ranges that start in each row."""
    cell_defects: Mapping[tuple[int, int], str]
    """Why the cell at (row, column) has no usable value."""


class DelimitedReader:
    """A table in delimited UTF-8 text. The frames that it returns are indexed by record."""

    def __init__(
        self,
        data: bytes,
        source: str,
        requested_columns: Collection[str],
        options: ReadOptions,
        worksheet: WorksheetInfo | None = None,
    ) -> None:
        self.source, self.options, self.worksheet = source, options, worksheet
        skipped_count = (options.header_line or 1) - 1
        all_lines = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")
        lines = list(islice(all_lines, skipped_count, skipped_count + SAMPLE_ROW_COUNT))
        separator = options.separator or detect_separator(lines)
        skips_spaces = separator == " " or (not worksheet and f'{separator} "' in "".join(lines))
        self.records = RecordIndex(data, separator, options.quotes != "literal", skips_spaces)
        self._line_numbers = np.arange(1, len(self.records) + 2) if worksheet else self.records.line_numbers

        self._header = self._find_header(requested_columns)
        self.names = self.records.get_cells(self._header)
        self._start = max(self._header + 1, self._find_record(options.first_line or 1))
        self._stop = self._find_record(options.last_line + 1) if options.last_line else len(self.records)
        self._start += self._count_survey_header_rows()
        self._rows = self._start + np.flatnonzero(self.records.is_filled[self._start : self._stop])
        self._sample = self._get_rows(self._rows[:SAMPLE_ROW_COUNT])

        # The decimal mark is a point, unless semicolons or a cell such as 1,250 make it ambiguous.
        cells = list(chain(*self._sample))
        is_ambiguous = not worksheet and (separator == ";" or any(map(_AMBIGUOUS_COMMA.fullmatch, cells)))
        self._known_decimal = options.decimal or (
            worksheet.decimal if worksheet else infer_decimal_mark(cells)
        )
        self.decimal = self._known_decimal or (None if is_ambiguous else ".")

    def read_values(self, columns: Collection[str] | None, keeps_all_rows: bool = False) -> pd.DataFrame:
        """Return `columns` converted to their types. `keeps_all_rows` retains records of empty cells."""
        self._check_quotes()
        indices = locate_columns(self.names, columns, self.source)
        if not len(self._rows):
            raise NoRowsError(f"{self.source} has a header but no rows. Check the file, or --header-line.")
        self._check_extra_headers()
        self._check_long_rows()
        text_indices = [
            index
            for name, index in indices.items()
            if self.options.is_text_column(name) or name in self.options.as_codes or not self.decimal
        ]
        missing_tokens = {index: self.options.get_missing_tokens(name) for name, index in indices.items()}
        frame = self._parse_columns(missing_tokens, text_indices)
        if len(frame) > len(rows := self._list_all_rows() if keeps_all_rows else self._rows):
            frame = frame.loc[rows]
        frame = drop_summary_rows(frame, self, keeps_all_rows)
        self._warn_of_short_rows(frame.index.to_numpy())
        for (row, index), defect in self.worksheet.cell_defects.items() if self.worksheet else ():
            if index in frame.columns and row in frame.index:
                raise GlmkitError(f"Column {self.names[index]!r} on {self.describe_row(row)} {defect}")
        values = {}
        for name, index in indices.items():
            column = self._mask_bare_tokens(frame[index], name, index)
            cells = Cells(name, column, self.describe_row, self.decimal, bool(self._known_decimal))
            values[name] = convert_column(cells, self.options)
        return pd.DataFrame(values, frame.index, copy=False)

    def read_all_columns(self) -> pd.DataFrame:
        """Return every column, keyed by index, with plain numbers parsed and no checks."""
        indices = range(len(self.names))
        missing_tokens = dict.fromkeys(indices, self.options.get_missing_tokens())
        return self._parse_columns(missing_tokens, [] if self.decimal else indices)

    def read_text(self, escape_cell: CellEscaper | None = None) -> pd.DataFrame:
        """Return every cell verbatim, or after `escape_cell`."""
        indices = range(len(self.names))
        frame = self._parse_columns({index: [] for index in indices}, indices).fillna("")
        frame = frame.map(escape_cell) if escape_cell else frame
        # Trailing separators create columns with neither a name nor content.
        retained = [index for index in indices if self.names[index] or frame[index].any()]
        return frame[retained].set_axis([self.names[index] for index in retained], axis="columns")

    def get_verbatim_lines(self, separator: str, rows: Ints) -> Iterator[bytes] | None:
        """Return the lines of `rows`, if writing `read_text` with `separator` would reproduce them."""
        records = self.records
        if separator != records.separator or records.skips_spaces or not all(self.names):
            return None
        has_quotes = records.data.find(b'"', records.offsets[self._start]) >= 0
        if has_quotes or (records.cell_counts[rows] != len(self.names)).any():
            return None
        is_selected = np.zeros(self._stop - self._start, bool)
        is_selected[rows - self._start] = True
        lines = chain.from_iterable(records.data[chunk].splitlines() for chunk in self._split_chunks())
        return compress(lines, is_selected.tobytes())

    def describe_row(self, row: int) -> str:
        """Return the location of record `row`, such as "line 7 of trial.csv"."""
        return f"{'row' if self.worksheet else 'line'} {self._line_numbers[row]} of {self.source}"

    def _find_record(self, line_number: int) -> int:
        return int(np.searchsorted(self._line_numbers[:-1], line_number))

    def _get_rows(self, records: Ints) -> list[list[str]]:
        return list(map(self.records.get_cells, records.tolist()))

    def _find_header(self, requested_columns: Collection[str]) -> int:
        first = self._find_record(self.options.header_line or 1)
        if not self.records.is_filled[first:].any():
            remedy = (
                f" from line {self.options.header_line}. Check --header-line" if first else ". Check its name"
            )
            raise GlmkitError(f"{self.source} is empty{remedy}.")
        if self.options.header_line:
            return first
        first = int(self.records.is_filled.argmax())
        rows = self._get_rows(np.arange(first, min(first + SAMPLE_ROW_COUNT, len(self.records))))
        header = first + find_header(rows, requested_columns, self.source)
        return self.worksheet.merged_row_ends.get(header, header) if self.worksheet else header

    def _count_survey_header_rows(self) -> int:
        """Count the rows of question text and import ids that Qualtrics writes below the column names."""
        rows = [] if self.options.first_line else self._get_rows(np.arange(self._start, self._stop)[:2])
        for count, row in enumerate(rows, 1):
            if any(re.match(r"""\{["']ImportId["']""", cell) for cell in row):
                location = self.describe_row(self._start + count - 1)
                warn(
                    f"The survey export's header rows end with the import ids on {location}, and are skipped."
                )
                return count
        return 0

    def _check_quotes(self) -> None:
        remedy = "Correct it, or give --quotes literal to read quotes as ordinary characters"
        if self.records.has_unclosed_quote and self._stop == len(self.records):
            raise GlmkitError(f"On {self.describe_row(self._stop - 1)}, a quote is never closed. {remedy}.")
        if self.worksheet or self.options.quotes:
            return
        row = self.records.find_joined_record(np.append(self._header, self._rows), len(self.names))
        if row is not None:
            raise GlmkitError(
                f"A quote on {self.describe_row(row)} is not closed until line "
                f"{self._line_numbers[row + 1] - 1}, "
                f"which would join these lines into one row. {remedy}, or --quotes standard if it is one row."
            )

    def _check_extra_headers(self) -> None:
        """Refuse a second header row or a second table, whose names would be read as levels."""
        rows, lines = self._rows, self._line_numbers
        if not self.options.first_line and self._is_header(0, self._sample[1:], min_numeric_count=2):
            raise GlmkitError(
                f"The text on {self.describe_row(int(rows[0]))} looks like a second header row, such as "
                f"units or survey questions. Give --first-line {lines[rows[0] + 1]} to skip it, or "
                f"--first-line {lines[rows[0]]} if it is data."
            )
        if self.options.last_line:
            return
        remedy = f"or --last-line {lines[-1] - 1} if every row is data."
        # A second table follows an empty row, and up to two title rows.
        block_starts = np.flatnonzero(np.diff(rows) > 1) + 1
        for start in {*block_starts[:10].tolist(), *block_starts[-10:].tolist()}:
            for index in range(start, min(start + 3, len(rows) - 1)):
                if self._is_header(index, self._sample[:start], min_numeric_count=1):
                    raise GlmkitError(
                        f"A second table starts on {self.describe_row(int(rows[index]))}. Give --last-line "
                        f"{lines[rows[start - 1] + 1] - 1} for the first, --header-line {lines[rows[index]]} "
                        f"for the second, {remedy}"
                    )
        if (row := self._find_repeated_header()) is not None:
            raise GlmkitError(
                f"The header comes again on {self.describe_row(row)}, as in concatenated files or a second "
                f"table. Remove it, or give --last-line {lines[row] - 1} for the first table, {remedy}"
            )

    def _is_header(self, index: int, data_rows: list[list[str]], min_numeric_count: int) -> bool:
        cells = self.records.get_cells(int(self._rows[index]))
        tokens = self.options.get_missing_tokens()
        cells = ["" if cell in tokens or re.fullmatch(NO_VALUE_PATTERN, cell) else cell for cell in cells]
        if not resembles_header(cells, data_rows, [], min_numeric_count):
            return False
        following_rows = self._get_rows(self._rows[index + 1 : index + SAMPLE_ROW_COUNT])
        return resembles_header(cells, data_rows, following_rows, min_numeric_count)

    def _find_repeated_header(self) -> int | None:
        header = self.records.get_bytes(self._header)
        if len(self.names) < 2 or self.records.data.find(header, self.records.offsets[self._start]) < 0:
            return None
        pattern = re.escape(header) + rb"(?=[\r\n])"
        starts_record = rb"(?:(?<=[\r\n])|(?<=\xef\xbb\xbf))"
        repeats = np.intersect1d(self.records.find_records(starts_record + pattern), self._rows)
        if not len(repeats):
            return None
        # In a table of labels, a column's name may also be one of its levels.
        if not any(is_numeric_column(get_column(self._sample, index)) for index in range(len(self.names))):
            other_rows = self.read_all_columns().drop(index=repeats.tolist())
            if any((other_rows[index] == name).any() for index, name in enumerate(self.names)):
                return None
        return int(repeats[0])

    def _check_long_rows(self) -> None:
        if not len(long_rows := self.records.find_long_records(self._rows, len(self.names))):
            return
        remedy = (
            f"Quote any cell that contains {self.records.separator!r}, or give --sep or --header-line. "
            "If a second table starts there, give --last-line."
        )
        if set(map(len, self._sample)) == {len(self.names) + 1}:
            remedy = "Name every column; in R's write.table, give row.names=FALSE."
        raise GlmkitError(
            f"There are more cells on {self.describe_row(int(long_rows[0]))} than the {len(self.names)} "
            f"in the header. {remedy}"
        )

    def _warn_of_short_rows(self, rows: Ints) -> None:
        column_count = max((index + 1 for index, name in enumerate(self.names) if name), default=0)
        short_rows = rows[self.records.is_filled[rows] & (self.records.cell_counts[rows] < column_count)]
        if len(short_rows):
            others = f" and in {len(short_rows) - 1:,} more rows" if len(short_rows) > 1 else ""
            warn(
                f"There are fewer cells on {self.describe_row(int(short_rows[0]))}{others} than the "
                f"{column_count} in the header. The trailing cells are read as missing."
            )

    def _list_all_rows(self) -> Ints:
        """Return the data records, including those whose cells are all empty."""
        rows = np.arange(self._start, self._stop)
        if self.worksheet:  # Formatting alone adds rows below a worksheet's table.
            return rows[rows <= self._rows[-1]]
        if len(self.names) > 1:
            return rows[self.records.is_filled[rows] | (self.records.cell_counts[rows] > 1)]
        stop = np.searchsorted(self.records.offsets, len(self.records.data.rstrip(b"\r\n")))
        return rows[rows < stop]  # With one column, a blank line before the last record is a record.

    def _mask_bare_tokens(self, column: pd.Series, name: str, index: int) -> pd.Series:
        """In an `as_text` column, a quoted token such as "NA" is a label. Mask the unquoted ones."""
        if name not in self.options.as_text:
            return column
        cells = column.dropna().str.strip()
        cells = cells[~cells.isin(self.options.get_missing_tokens(name))]
        is_token = cells.isin(self.options.get_default_missing_tokens(name)).to_numpy()
        is_bare = ~self.records.mask_quoted_cells(cells.index.to_numpy(), index)
        tokens, bare_labels = cells[is_token & is_bare], cells[~is_token & is_bare]
        # Among quoted labels, or codes with digits, the token cannot be one more label of the same kind.
        if len(tokens) and not bare_labels.str.contains(r"\d").all():
            raise GlmkitError(
                f"Column {name!r} has {tokens.iloc[0]!r} on {self.describe_row(tokens.index[0])}. Give "
                f"--na={tokens.iloc[0]!r} if it means missing, "
                f"or --not-na={tokens.iloc[0]!r} if it is a label."
            )
        return column.mask(column.index.isin(tokens.index))

    def _split_chunks(self) -> list[slice]:
        """Split the data records into byte ranges of about `CHUNK_BYTES`, at record boundaries."""
        offsets = self.records.offsets[self._start : self._stop + 1]
        bounds = offsets[np.searchsorted(offsets, np.arange(offsets[0], offsets[-1], CHUNK_BYTES))]
        return [slice(start, stop) for start, stop in pairwise(np.union1d(bounds, offsets[-1:]).tolist())]

    def _parse_columns(
        self, missing_tokens: Mapping[int, list[str]], text_indices: Collection[int]
    ) -> pd.DataFrame:
        """Parse the columns whose indices are the keys of `missing_tokens`."""
        records, index = self.records, pd.RangeIndex(self._start, self._stop)
        if not missing_tokens:
            return pd.DataFrame(index=index)
        header = records.separator.join(f"c{column}" for column in range(len(self.names))).encode()

        def parse_chunk(chunk: slice) -> pd.DataFrame:
            return pd.read_csv(
                io.BytesIO(b"".join([header, b"\n", memoryview(records.data)[chunk]])),
                sep=records.separator,
                decimal=self.decimal or ".",
                usecols=list(missing_tokens),
                index_col=False,
                dtype={f"c{column}": object for column in text_indices},
                na_values={f"c{column}": tokens for column, tokens in missing_tokens.items()},
                keep_default_na=False,
                skip_blank_lines=False,
                skipinitialspace=records.skips_spaces,
                quoting=csv.QUOTE_MINIMAL if records.has_quoting else csv.QUOTE_NONE,
                low_memory=False,
            )

        frame = pd.concat(map_in_threads(parse_chunk, self._split_chunks()), ignore_index=True)
        frame = frame.rename(columns=lambda name: int(name[1:])).set_axis(index)
        # pandas infers a type for each chunk, so a late typo leaves numbers and text in one column.
        mixed = [
            column for column in missing_tokens if column not in text_indices and _is_mixed(frame[column])
        ]
        if mixed:
            frame[mixed] = self._parse_columns({column: missing_tokens[column] for column in mixed}, mixed)
        return frame


def _is_mixed(column: pd.Series) -> bool:
    return column.dtype == object and pd.api.types.infer_dtype(column) != "string"
