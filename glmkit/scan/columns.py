"""Reads the scanned columns a block at a time, from a table, an array, a sparse matrix or a memory map."""

import mmap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from glmkit.design.blocks import split_row_range
from glmkit.errors import GlmkitError
from glmkit.tables import Column, Source, as_column, open_table
from glmkit.tables.options import align_series
from glmkit.tables.table import build_missing_column_error

_MAX_BLOCK_BYTES = 2**27
_MAX_MAPPED_BYTES = 2**26  # of a memory map that are resident at once

# A column that cannot be read is replaced by its error.
type ColumnBlock = Sequence[Column | NDArray[Any] | GlmkitError] | NDArray[Any]


class ColumnSource(NamedTuple):
    """Columns with one value for each row of the data."""

    names: pd.Index[Any]
    row_count: int
    read_block: Callable[[slice], ColumnBlock]  # an array has the shape (columns, rows)
    item_size: int = 8  # in a block

    def split_columns(self, max_count: int | None = None) -> Iterator[slice]:
        """Divide the columns into blocks of bounded size."""
        count = _MAX_BLOCK_BYTES // max(self.row_count * self.item_size, 1)
        return split_row_range(len(self.names), min(count, max_count or count))


def get_column_names(columns: Any) -> list[str] | None:
    """Return ``columns`` as a list if it names columns of the data, and None if it holds values."""
    if isinstance(columns, str):
        return [columns]
    is_list = isinstance(columns, list | tuple | pd.Index) or (
        isinstance(columns, np.ndarray) and columns.ndim == 1 and columns.dtype.kind in "OUT"
    )
    return list(map(str, columns)) if is_list and all(isinstance(name, str) for name in columns) else None


def open_columns(columns: object, option: str, data: Source) -> ColumnSource:
    """Open the value of the option ``exposures`` or ``outcomes``, without reading it."""
    if (names := get_column_names(columns)) is not None:
        source = _open_table_columns(_select_columns(data, names), pd.Index(names))
    else:
        source = open_values(columns, option, data.index)
    check_shape(source.row_count, len(source.names), option, data.row_count)
    return source


def check_shape(row_count: int, column_count: int, option: str, data_row_count: int) -> None:
    if not column_count:
        raise GlmkitError(f"{option} has no columns. Pass at least one.")
    if row_count != data_row_count:
        raise GlmkitError(
            f"{option} has {row_count:,} rows, but the data has {data_row_count:,}. Give it one row for each "
            "row of the data, and one column for each model."
        )


def open_values(values: Any, option: str, index: pd.Index[Any] | None) -> ColumnSource:
    """Open columns that are not part of the data. Those of pandas are aligned with ``index``."""
    if isinstance(values, ColumnSource):
        return values
    if sparse.issparse(values):
        matrix = sparse.csc_array(values.reshape(-1, 1) if values.ndim == 1 else values)
        _check_dtype(matrix.dtype, option)
        names = pd.RangeIndex(matrix.shape[1])
        return ColumnSource(
            names, matrix.shape[0], lambda part: matrix[:, part].T.toarray(), matrix.dtype.itemsize
        )
    if isinstance(values, pd.Series):
        values = values.to_frame()
    if isinstance(values, pd.DataFrame):
        return _open_frame(values, option, index)
    if isinstance(values, list | tuple | np.ndarray) or np.isscalar(values):
        return _open_array(values, option)
    try:
        table = open_table(values)
    except GlmkitError as error:
        raise GlmkitError(
            f"{option} must be column names, an array, a sparse matrix or a table: {error}"
        ) from None
    if table.index is not None:
        return _open_frame(pd.DataFrame(values), option, index)
    return _open_table_columns(table, pd.Index(table.names))


def _open_frame(frame: pd.DataFrame, option: str, index: pd.Index[Any] | None) -> ColumnSource:
    table = open_table(frame)
    if index is not None and not frame.index.equals(index):
        rows = align_series(pd.Series(np.arange(len(frame)), frame.index), option, index).to_numpy()
        table = replace(table, row_count=len(rows), values=lambda position: frame.iloc[rows, position])
    return _open_table_columns(table, frame.columns)


def _select_columns(table: Source, names: Sequence[str]) -> Source:
    positions = {name: position for position, name in enumerate(table.names)}
    has_duplicates = len(positions) < len(table.names)
    for name in names:
        if name not in positions:
            raise build_missing_column_error(name, table.names)
        if has_duplicates and table.names.count(name) > 1:
            raise GlmkitError(f"The data has several columns called {name!r}. Rename or drop the others.")
    return replace(table, names=tuple(names), values=lambda index: table.values(positions[names[index]]))


def convert_column(values: object, name: object) -> Column | GlmkitError:
    """Return the column, or the error that says why it cannot be one."""
    try:
        return as_column(values, str(name))
    except GlmkitError as error:
        return error


def _open_table_columns(table: Source, names: pd.Index[Any]) -> ColumnSource:
    def read_block(part: slice) -> ColumnBlock:
        return [convert_column(table.values(index), table.names[index]) for index in range(len(names))[part]]

    return ColumnSource(names, table.row_count, read_block)


def _open_array(values: object, option: str) -> ColumnSource:
    try:
        array = values if np.ma.isMaskedArray(values) else np.asarray(values)
    except ValueError:
        raise GlmkitError(f"{option} has rows of different lengths. Pass a rectangular array.") from None
    if array.ndim not in (1, 2):
        raise GlmkitError(f"{option} has the shape {array.shape}. Pass an array of rows by columns.")
    _check_dtype(array.dtype, option)
    array = array[:, None] if array.ndim == 1 else array
    item_size = 8 if np.ma.isMaskedArray(array) else array.itemsize
    return ColumnSource(pd.RangeIndex(array.shape[1]), len(array), partial(_read_array, array), item_size)


def _check_dtype(dtype: np.dtype[Any], option: str) -> None:
    if dtype.kind not in "fiub":
        raise GlmkitError(f"{option} has the dtype {dtype}. Pass real numbers, or a DataFrame.")


def _read_array(array: NDArray[Any], part: slice) -> NDArray[Any]:
    block = array[:, part]
    if np.ma.isMaskedArray(block):
        return np.ma.filled(block.astype(float), np.nan).T
    if (mapping := _find_releasable_mapping(array)) is None:
        return block.T
    # The pages of a mapped file count as the process's memory until they are released.
    result = np.empty_like(block)
    for rows in split_row_range(len(block), _MAX_MAPPED_BYTES // max(abs(block.strides[0]), 1)):
        result[rows] = block[rows]
        mapping.madvise(mmap.MADV_DONTNEED)
    return result.T


def _find_releasable_mapping(array: NDArray[Any]) -> mmap.mmap | None:
    """Return the shared mapping behind ``array``. Releasing a copy-on-write one would discard its changes."""
    owner: Any = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    is_shared = isinstance(owner, np.memmap) and owner.mode != "c" and isinstance(owner.base, mmap.mmap)
    return owner.base if is_shared and hasattr(mmap, "MADV_DONTNEED") else None
