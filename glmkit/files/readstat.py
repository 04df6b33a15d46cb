"""Readers for Stata, SPSS and SAS files, with the completeness checks that ReadStat lacks."""

import io
import struct
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from glmkit._extras import require
from glmkit._typing import Bools
from glmkit.errors import GlmkitError, warn
from glmkit.files.options import ReadOptions
from glmkit.files.records import INCOMPLETE_COPY_REMEDY
from glmkit.files.typed_formats import TypedReader

_STATA_NUMBER_SIZES = {251: 1, 252: 2, 253: 4, 254: 4, 255: 8}  # Any other type code is a string's size.
_XPORT_RECORD_SIZE = 80
_XPORT_TABLE_HEADER = b"HEADER RECORD*******MEMB"
_XPORT_ROWS_HEADER = b"HEADER RECORD*******OBS"
# Trailing rows of zeros are refused below this estimated probability that they are data.
_MIN_ZERO_ROW_PROBABILITY = 1e-4


class ReadStatReader(TypedReader):
    """A Stata, SPSS or SAS file, which the pyreadstat function `function_name` reads."""

    unsupported_options = ("sheet", "header_line", "first_line")

    def __init__(self, content: Path | bytes, source: str, options: ReadOptions, function_name: str) -> None:
        super().__init__(content, source, options)
        self.library, self.function_name = require("pyreadstat", "files"), function_name
        _, metadata = self._call_library(metadataonly=True)
        self.names, self.variable_labels = metadata.column_names, metadata.column_names_to_labels
        self.value_labels = metadata.variable_value_labels
        self.row_count: int = metadata.number_rows or 0
        self.row_size: int = sum(metadata.variable_storage_width.values())
        if not self.names or not all(self.names):
            raise ValueError("its header lacks column names")
        with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
            self._check_structure(file)
            # A compressed SPSS file encodes zeros as other bytes, and can end in a few NUL bytes of padding.
            if not options.last_line and not any(_read_tail(file, self.row_size)):
                self._check_zero_fill()

    def _read_columns(self, names: list[str], keeps_integers: bool = False) -> pd.DataFrame:
        frame, _ = self._call_library(
            usecols=names, row_limit=self.options.last_line or 0, dates_as_pandas_datetime=not keeps_integers
        )
        return frame.convert_dtypes() if keeps_integers else frame

    def _call_library(self, **keywords: object) -> tuple[pd.DataFrame, Any]:
        read_file = getattr(self.library, self.function_name)
        try:
            frame, metadata = read_file(self._open_content(), encoding=self.options.encoding, **keywords)
        # pyreadstat raises TypeError or IndexError for a corrupt header.
        except (self.library.ReadstatError, self.library.PyreadstatError, TypeError, IndexError) as error:
            raise ValueError(error) from error
        return frame, metadata

    def _check_structure(self, file: BinaryIO) -> None:
        """Raise `ValueError` if `file` is incomplete in a way that ReadStat accepts."""

    def _check_zero_fill(self) -> None:
        """Refuse a zero-filled tail. In a format with no closing tag, its bytes are valid rows of zeros."""

        def read_stored_values(row_offset: int) -> pd.DataFrame:
            return self._call_library(row_offset=row_offset, disable_datetime_conversion=True)[0]

        if not _mask_zero_cells(read_stored_values(max(self.row_count - 1, 0)))[-1:].all():
            return
        frame = read_stored_values(0)
        if (start := _find_zero_fill(frame)) is None:
            return
        message = (
            f"Every cell is zero or empty from {self.describe_row(start)} to its end, as in a zero-filled "
            f"file. {INCOMPLETE_COPY_REMEDY}. If these rows are data, give --last-line {len(frame)}."
        )
        if not _has_descending_column(frame[:start][:-1]):
            raise GlmkitError(message)
        warn(message)


class StataReader(ReadStatReader):
    """A Stata file. Its value labels come last, and ReadStat ignores those that are incomplete."""

    def __init__(self, content: Path | bytes, source: str, options: ReadOptions) -> None:
        super().__init__(content, source, options, "read_dta")

    def _check_structure(self, file: BinaryIO) -> None:
        header = file.read(109)
        if header.startswith(b"<stata_dta>") and b"</stata_dta>" not in _read_tail(file, 1024):
            raise ValueError("it is truncated or zero-filled, since it lacks the closing tag")
        if header[0] not in (113, 114, 115):  # The formats of Stata 8 to 12, which have no tags.
            return
        byte_order = ">" if header[1] == 1 else "<"
        row_size = sum(_STATA_NUMBER_SIZES.get(code, code) for code in file.read(len(self.names)))
        # Each column has a name, a sort key, a display format, a label set's name and a label.
        descriptor_size = 33 + 2 + (12 if header[0] == 113 else 49) + 33 + 81
        file.seek(descriptor_size * len(self.names) + 2, io.SEEK_CUR)
        while expansion_size := struct.unpack(f"{byte_order}xI", file.read(5))[0]:
            file.seek(expansion_size, io.SEEK_CUR)
        file.seek(self.row_count * row_size, io.SEEK_CUR)
        while label_header := file.read(40):
            table_size = int.from_bytes(label_header[:4], "big" if byte_order == ">" else "little")
            table = file.read(table_size)
            # A table has two 4-byte counts. If it has labels, one NUL terminates each.
            if len(table) < max(table_size, 8) or (table_size > 8 and table.endswith(bytes(3))):
                raise ValueError("its value labels are truncated or zero-filled")


class XportReader(ReadStatReader):
    """A SAS transport file. It stores no row count, so its length and blank padding must be consistent."""

    def __init__(self, content: Path | bytes, source: str, options: ReadOptions) -> None:
        super().__init__(content, source, options, "read_xport")

    def _check_structure(self, file: BinaryIO) -> None:
        data = file.read()
        # ReadStat would read the other tables as rows of the first.
        if (table_count := data.count(_XPORT_TABLE_HEADER)) > 1:
            raise GlmkitError(
                f"{self.source} holds {table_count} tables, not one. Export each to its own file."
            )
        start = data.find(_XPORT_ROWS_HEADER) + _XPORT_RECORD_SIZE
        self.row_count, padding_size = divmod(len(data) - start, max(self.row_size, 1))
        if len(data) % _XPORT_RECORD_SIZE or data[len(data) - padding_size :].strip(b" "):
            raise ValueError(
                "it is truncated or zero-filled, since its last record is not padded with blanks"
            )


def _read_tail(file: BinaryIO, size: int) -> bytes:
    file.seek(max(file.seek(0, io.SEEK_END) - size, 0))
    return file.read()


def _mask_zero_cells(frame: pd.DataFrame) -> Bools:
    return frame.isin([0, ""]).to_numpy()


def _has_descending_column(frame: pd.DataFrame) -> bool:
    """Return whether the rows are sorted by a column's decreasing magnitude, which puts zeros last."""
    changes = np.diff(np.abs(frame.select_dtypes("number").to_numpy(float)), axis=0)
    return bool(((changes <= 0).all(axis=0) & changes.any(axis=0)).any())


def _find_zero_fill(frame: pd.DataFrame) -> int | None:
    """Return the first of the trailing rows of zeros, if the preceding rows make them implausible as data."""
    is_zero = _mask_zero_cells(frame)
    is_zero_row = is_zero.all(axis=1)
    start = int(np.flatnonzero(~is_zero_row).max(initial=-1)) + 1
    hashes = pd.util.hash_pandas_object(frame[:start], index=False).to_numpy()
    is_repeat = hashes[1:] == hashes[:-1]
    # In a sorted table of few distinct rows, such as an expanded 2 by 2 table, any run is plausible.
    if len(pd.unique(hashes)) == start - np.count_nonzero(is_repeat) < start / 2:
        return None
    repeat_count = np.count_nonzero(is_repeat | is_zero_row[:start][1:])
    # Each column with no earlier zero is further evidence. The fill may begin within row `start - 1`.
    exponent = (len(frame) - start) * max(int(np.count_nonzero(~is_zero[:start][:-1].any(axis=0))), 1)
    return start if ((repeat_count + 1) / (start + 2)) ** exponent < _MIN_ZERO_ROW_PROBABILITY else None
