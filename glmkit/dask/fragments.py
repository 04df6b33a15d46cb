"""The files of a directory or a glob, split into fragments that are each read as one partition."""

import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from glmkit.errors import GlmkitError, warn
from glmkit.files.atomic import StrPath
from glmkit.files.delimited import NoRowsError
from glmkit.files.formats import open_reader
from glmkit.files.header import list_other_columns
from glmkit.files.options import ReadOptions
from glmkit.files.read import read_rows
from glmkit.files.typed_formats import ParquetReader

if TYPE_CHECKING:
    import pyarrow as pa

_PARQUET_SUFFIXES = (".parquet", ".pq")
_TEXT_SUFFIXES = tuple(
    kind + compression for kind in (".csv", ".tsv") for compression in ("", ".gz", ".bz2", ".xz", ".zip")
)
_MAX_PARTITION_ROW_COUNT = 2**18  # Consecutive row groups share a partition up to this row count.


def list_files(pattern: StrPath) -> list[Path]:
    """Return the data files under a directory, or that match a glob, sorted by name."""
    root = Path(os.path.expanduser(pattern)).absolute()
    matches = [root] if root.exists() else map(Path, glob.glob(str(root), recursive=True))
    candidates = sorted({file for match in matches for file in _walk_files(match)})
    files = [file for file in candidates if file.name.lower().endswith(_PARQUET_SUFFIXES + _TEXT_SUFFIXES)]
    if not files:
        raise GlmkitError(
            f"There are no Parquet or CSV files in {pattern}. Check the directory or the pattern."
        )
    if skipped_files := sorted(set(candidates) - set(files)):
        remainder = f" and {len(skipped_files) - 1} more files" if len(skipped_files) > 1 else ""
        warn(f"Left out, for not ending in .parquet, .csv or .tsv: {skipped_files[0]}{remainder}.")
    if len({file.suffix.lower() in _PARQUET_SUFFIXES for file in files}) > 1:
        raise GlmkitError(f"{pattern} holds both Parquet and CSV files. Choose one kind, as in '*.parquet'.")
    return files


def _walk_files(path: Path, is_explicit: bool = True) -> Iterator[Path]:
    if path.name.startswith((".", "_")) and not (is_explicit and (path.is_dir() or path.suffix)):
        return  # Metadata files, such as _SUCCESS.
    if not path.is_dir():
        yield path
        return
    with _translate_read_errors(path):
        children = list(path.iterdir())
    for child in children:
        yield from _walk_files(child, is_explicit=False)


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except GlmkitError:
        raise
    except (OSError, ValueError) as error:
        raise GlmkitError(
            f"Cannot read {path}: {' '.join(str(error).split()).rstrip('.')}. Check that it is complete and "
            "readable, and on a cluster that every worker has it under this name."
        ) from error


class FileFragment(NamedTuple):
    """A text file, or consecutive row groups of a Parquet file."""

    path: Path
    row_groups: range | None = None
    first_row: int = 0

    def read_names(self, options: ReadOptions) -> list[str]:
        with _translate_read_errors(self.path), open_reader(self.path, (), options) as reader:
            return list_other_columns(reader.names, ())

    def read_values(self, columns: Sequence[str], options: ReadOptions) -> pd.DataFrame:
        if self.row_groups is not None:
            with _translate_read_errors(self.path):
                return self._open_parquet(options).read_values(columns)
        try:
            with open_reader(self.path, columns, options) as reader:
                return reader.read_values(columns).reset_index(drop=True)
        except NoRowsError:  # One file of many may be empty.
            return pd.DataFrame(columns=list(columns))

    def read_rows(
        self, columns: Sequence[str], options: ReadOptions
    ) -> tuple[pd.DataFrame | pa.Table, pd.DataFrame]:
        """Return all columns unchanged, as text or as an Arrow table, and the values of `columns`."""
        if self.row_groups is not None:
            with _translate_read_errors(self.path):
                return self._open_parquet(options).read_arrow(), self.read_values(columns, options)
        try:
            return read_rows(self.path, columns, **vars(options))
        except NoRowsError:
            return pd.DataFrame(columns=self.read_names(options)), pd.DataFrame()

    def _open_parquet(self, options: ReadOptions) -> ParquetReader:
        return ParquetReader(self.path, str(self.path), options, self.row_groups, self.first_row)


def split_into_fragments(files: Sequence[Path]) -> Iterator[FileFragment]:
    for path in files:
        if path.suffix.lower() not in _PARQUET_SUFFIXES:
            yield FileFragment(path)
            continue
        with _translate_read_errors(path):
            metadata = ParquetReader(path, str(path), ReadOptions()).file.metadata
        start = first_row = row_count = 0
        for group in range(metadata.num_row_groups):
            group_row_count = metadata.row_group(group).num_rows
            if row_count and row_count + group_row_count > _MAX_PARTITION_ROW_COUNT:
                yield FileFragment(path, range(start, group), first_row)
                start, first_row, row_count = group, first_row + row_count, 0
            row_count += group_row_count
        yield FileFragment(path, range(start, metadata.num_row_groups), first_row)
