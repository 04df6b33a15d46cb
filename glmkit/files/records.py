"""Delimited text as records: decoding, separator detection, and an index of record and cell offsets."""

import re
from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise

import numpy as np
lazy from clevercsv import Detector

from glmkit._typing import Bools, Ints
from glmkit.errors import GlmkitError

INCOMPLETE_COPY_REMEDY = "If a copy or a download was interrupted, repeat it"
_SNIFFED_CHARACTER_COUNT = 30_000
_BLOCK_BYTES = 2**18  # A block's masks stay in cache.


def decode_text(data: bytes, source: str, encoding: str | None) -> bytes:
    """Return `data` as UTF-8 without a byte-order mark."""
    remedy = (
        "Give its encoding with --encoding (Excel's CSV is often cp1252, and its Unicode Text is utf-16), "
        "or save it as CSV UTF-8."
    )
    try:
        if encoding or not data.isascii():
            data = data.decode(encoding or "utf-8").removeprefix("\ufeff").encode()
    except LookupError as error:
        raise GlmkitError(f"No encoding is named {encoding!r}. Try --encoding cp1252 or utf-16.") from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise GlmkitError(f"Line {line} of {source} is not {encoding or 'UTF-8'} text. {remedy}") from error
    if (offset := data.find(b"\0")) >= 0:  # pandas would silently truncate the cell there.
        line = data.count(b"\n", 0, offset) + 1
        if data.endswith(bytes(4)):  # Longer than the NUL bytes of a UTF-16 or UTF-32 character.
            raise GlmkitError(f"{source} is zero-filled from line {line}. {INCOMPLETE_COPY_REMEDY}.")
        raise GlmkitError(f"Line {line} of {source} has a NUL character, so it is not plain text. {remedy}")
    return data


def detect_separator(lines: Iterable[str]) -> str:
    """Return the cell separator of the first `lines` of a file."""
    sample = "".join(lines)
    if not sample.strip() or not set(sample) & set(";\t|"):  # Avoids the slow import of CleverCSV.
        return ","
    # The standard library's Sniffer is misled by titles and decimal commas.
    dialect = Detector().detect(sample[:_SNIFFED_CHARACTER_COUNT], delimiters=[",", ";", "\t", "|"])
    return (dialect and dialect.delimiter) or ","


class RecordIndex:
    """The byte offsets of the records and cells of `data`, which follow the quoting rules of pandas' parser.

    A record is one line, or several if a quoted cell contains line breaks. Unlike the csv module, the
    index has no limit on the length of a cell.
    """

    def __init__(self, data: bytes, separator: str, has_quoting: bool, skips_spaces: bool) -> None:
        self.data = data = data if data.endswith(b"\n") else data + b"\n"
        self.separator, self.has_quoting, self.skips_spaces = separator, has_quoting, skips_spaces
        self._bytes = np.frombuffer(data, np.uint8)
        line_ends = self._find_byte("\n")
        if b"\r" in data:
            returns = self._find_byte("\r")
            if len(returns := returns[self._bytes[returns + 1] != ord("\n")]):
                line_ends = np.union1d(line_ends, returns)
        bounds = self._find_quote_bounds()
        self.has_unclosed_quote = len(data) in bounds[-1:]
        self._quote_bounds = bounds = np.minimum(bounds, len(data) - 1)
        last_lines = np.flatnonzero(self._mask_unquoted(line_ends))
        # Each of these arrays has one entry per record, and a final entry for the end of `data`.
        self.offsets: Ints = np.append(0, line_ends[last_lines] + 1)
        self.line_numbers: Ints = np.append(1, last_lines + 2)
        counts = self._count_preceding(separator, np.append(self.offsets, bounds))
        counts, bound_counts = np.split(counts, [len(self.offsets)])
        quoted_counts = np.append(0, np.cumsum(bound_counts[1::2] - bound_counts[::2]))
        self._first_separators = counts - quoted_counts[np.searchsorted(bounds[::2], self.offsets)]
        self.cell_counts: Ints = np.diff(self._first_separators) + 1
        self.is_filled = self._mask_filled(self.offsets[:-1], self.offsets[1:])

    def __len__(self) -> int:
        return len(self.cell_counts)

    def get_bytes(self, record: int) -> bytes:
        """Return `record` without its line terminator."""
        return self.data[self.offsets[record] : self.offsets[record + 1]].rstrip(b"\r\n")

    def get_cells(self, record: int) -> list[str]:
        """Return the cells of `record`, unquoted and stripped."""
        start, stop = self.offsets[record : record + 2].tolist()
        text = self.data[start:stop].decode()
        cells = text.split(self.separator)
        if len(cells) > self.cell_counts[record]:  # A quoted cell contains the separator.
            separators = self._find_separators(start, stop).tolist()
            cells = [self.data[i + 1 : j].decode() for i, j in pairwise([start - 1, *separators, stop])]
        cells = list(map(str.strip, cells))
        return list(map(_unquote_cell, cells)) if self.has_quoting and '"' in text else cells

    def find_records(self, pattern: bytes) -> Ints:
        """Return the records that match `pattern`."""
        offsets = np.fromiter(map(re.Match.start, re.finditer(pattern, self.data)), np.int64)
        return np.unique(np.searchsorted(self.offsets, offsets, "right") - 1)

    def mask_quoted_cells(self, records: Ints, column: int) -> Bools:
        """Return whether each of `records`, which must all reach `column`, has a quoted cell there."""
        starts = self._get_cell_offsets(records, column)
        starts = starts + (self.skips_spaces & (self._bytes[starts] == ord(" ")))
        return self.has_quoting & (self._bytes[starts] == ord('"'))

    def find_long_records(self, records: Ints, column_count: int) -> Ints:
        """Return those of `records` that have content after the first `column_count` cells."""
        records = records[self.cell_counts[records] > column_count]
        if not len(records):
            return records
        return records[
            self._mask_filled(self._get_cell_offsets(records, column_count), self.offsets[records + 1])
        ]

    def find_joined_record(self, records: Ints, column_count: int) -> int | None:
        """Return the first of `records` in which a stray quote appears to join several rows."""
        separator, delimiters = self.separator.encode(), re.escape(self.separator).encode()
        cell = rb'(?: *"(?:[^"]|"")*+" *|[^"%b\r\n][^%b\r\n]*+|)' % (delimiters, delimiters)
        well_formed = re.compile(rb"%b(?:%b%b)*" % (cell, delimiters, cell))
        for record in records[np.diff(self.line_numbers)[records] > 1].tolist():
            text, cells = self.get_bytes(record), self.get_cells(record)
            if len(cells) == column_count > 1 and not any(cells[1:]):  # A note below the table.
                continue
            counts = [line.count(separator) + 1 for line in text.splitlines() if line]
            # Joined rows start and end with a complete row, or have text after the closing quote.
            is_tabular = len(counts) > 1 and min(counts[0], counts[-1]) >= column_count
            if is_tabular or counts.count(column_count) > max(len(counts) / 2, 2):
                return int(record)
            if not well_formed.fullmatch(text):
                return int(record)
        return None

    def _get_cell_offsets(self, records: Ints, column: int) -> Ints:
        if column == 0:
            return self.offsets[records]
        return self._separators[self._first_separators[records] + column - 1] + 1

    @cached_property
    def _separators(self) -> Ints:
        return self._find_separators(0, len(self.data))

    def _find_separators(self, start: int, stop: int) -> Ints:
        offsets = start + np.flatnonzero(self._bytes[start:stop] == ord(self.separator))
        return offsets[self._mask_unquoted(offsets)]

    def _mask_unquoted(self, offsets: Ints) -> Bools:
        return np.searchsorted(self._quote_bounds, offsets, "right") & 1 == 0

    def _find_byte(self, character: str) -> Ints:
        return np.concatenate(
            [
                start + np.flatnonzero(self._bytes[start : start + _BLOCK_BYTES] == ord(character))
                for start in range(0, len(self.data), _BLOCK_BYTES)
            ]
        )

    def _count_preceding(self, characters: str, offsets: Ints) -> Ints:
        """Count the bytes in `characters` before each of `offsets`, from a bitmap with one bit per byte."""
        words = np.zeros(len(self.data) // 64 + 1, "<u8")
        for code in filter(self.data.__contains__, characters.encode()):
            for start in range(0, len(self.data), _BLOCK_BYTES):
                bits = np.packbits(self._bytes[start : start + _BLOCK_BYTES] == code, bitorder="little")
                words.view(np.uint8)[start // 8 : start // 8 + len(bits)] |= bits
        indices, shifts = offsets >> 6, (offsets & 63).astype(np.uint64)
        totals: Ints = np.bitwise_count(words).cumsum(dtype=np.int64)
        return totals[indices] - np.bitwise_count(words[indices] >> shifts)

    def _mask_filled(self, starts: Ints, stops: Ints) -> Bools:
        """Return whether each byte range has anything but separators, whitespace and quotes."""
        blank = f"{self.separator} \t\r\n" + '"' * self.has_quoting
        is_filled = ~np.isin(self._bytes[starts], list(blank.encode()))
        if len(undecided := np.flatnonzero(~is_filled)):
            bounds = np.array([starts[undecided], stops[undecided]])
            is_filled[undecided] = np.diff(bounds - self._count_preceding(blank, bounds), axis=0)[0] > 0
        return is_filled

    def _find_quote_bounds(self) -> Ints:
        """Return the start and stop offsets, interleaved, of the quoted cells that contain a delimiter."""
        if not self.has_quoting or b'"' not in self.data:
            return np.empty(0, np.int64)
        delimiters = re.escape(self.separator).encode() + rb"\r\n"
        opening = rb'(?<![^%b])%b"' % (delimiters, b" *+" * self.skips_spaces)
        unquoted = rb'[^" ]++' if self.skips_spaces else rb'[^"]++'
        simple_cell = rb'%b(?:[^"%b]++|"")*+"' % (opening, delimiters)
        # One match skips all other text, so that the Python loop runs only over the cells that it returns.
        pattern = rb'(?s)(?:%b|%b|(?!%b).)*+(%b(?:[^"]++|"")*+"?)?' % (
            unquoted,
            simple_cell,
            opening,
            opening,
        )
        spans = [match.span(1) for match in re.finditer(pattern, self.data) if match.lastindex]
        return np.array(spans, np.int64).ravel()


def _unquote_cell(cell: str) -> str:
    match = re.fullmatch(r'(?s)"((?:[^"]++|"")*+)"(.*)', cell)
    return (match[1].replace('""', '"') + match[2]).strip() if match else cell
