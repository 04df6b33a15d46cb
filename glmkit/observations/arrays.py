"""A model matrix supplied by the caller: an array, a DataFrame or a sparse matrix."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit._typing import Bools, Floats, Ints
from glmkit.design.blocks import Block, DenseBlock, split_row_range
from glmkit.design.sparse import SparseBlock
from glmkit.design.threads import map_in_threads
from glmkit.errors import GlmkitError
from glmkit.formula.rows import combine_masks
from glmkit.tables import Labels, open_table
from glmkit.tables.columns import is_boolean, map_level_values

MAX_COPIED_CELLS = 2**19  # larger arrays are stored by reference, and verified by checksum before each use
_SCREENING_ROW_COUNT = 16  # the rows that select the candidates for a constant column
_COMPARISON_ROW_COUNT = 2**17


class InputMatrix(NamedTuple):
    """The caller's X, with its column names and row labels if it has any."""

    block: Block
    names: tuple[str, ...] | None
    labels: pd.Index[Any] | None
    is_borrowed: bool  # whether the block refers to the caller's memory

    @property
    def column_names(self) -> tuple[str, ...]:
        return self.names or generate_column_names(self.block.shape[1])

    def compute_checksum(self) -> Floats:
        """Compute randomly weighted column sums for each row block, in one threaded read of X.

        The sums reveal both modifications and non-finite values.
        """
        block, row_count = self.block, self.block.shape[0]
        block_row_count = max(min(block.preferred_row_count, row_count), 1)
        # The weights sum to less than 1, so finite values cannot overflow.
        weights = np.random.default_rng(0).uniform(1, 2, (1, block_row_count)) / (2 * block_row_count)

        def sum_rows(rows: slice) -> Floats:
            with np.errstate(all="ignore"):
                return block[rows].multiply_transpose(weights[:, : rows.stop - rows.start])[0]

        return np.array(map_in_threads(sum_rows, list(split_row_range(row_count, block_row_count))))

    def find_missing_rows(self, checksum: Floats) -> Bools | None:
        """Return the mask of rows with a missing value, or None. Raise for an infinity."""
        return combine_masks(mask for _, mask in self.generate_missing_masks(checksum))

    def generate_missing_masks(
        self, checksum: Floats, subset: Bools | None = None
    ) -> Iterator[tuple[str, Bools]]:
        """Yield the name and missing rows of each incomplete column. Raise for an infinity in ``subset``."""
        names = self.column_names
        for index in np.flatnonzero(~np.isfinite(checksum).all(axis=0)).tolist():
            values = _extract_column(self.block, index)
            if len(rows := np.flatnonzero(np.isinf(values) & (True if subset is None else subset))):
                label = rows[0] if self.labels is None else self.labels[int(rows[0])]
                raise GlmkitError(
                    f"Column {names[index]!r} of X holds {values[rows[0]]} in row {label}. "
                    "Correct the value, or make it NaN to drop the row."
                )
            yield names[index], np.isnan(values)


def generate_column_names(column_count: int) -> tuple[str, ...]:
    return tuple(f"x{index}" for index in range(column_count))


def find_column_constants(block: Block, rows: Ints | None = None) -> Floats:
    """Return the value of each column that is a nonzero constant in ``rows``, and NaN for the others."""
    first_count = min(block.shape[0], _SCREENING_ROW_COUNT)
    first_rows = block[:first_count] if rows is None else block[rows[:first_count]]
    values = first_rows.multiply_transpose(np.eye(first_rows.shape[0]))
    constants = np.full(block.shape[1], np.nan)
    for index in np.flatnonzero((values == values[0]).all(axis=0) & (values[0] != 0)).tolist():
        if _is_constant(_extract_column(block, index)[slice(None) if rows is None else rows]):
            constants[index] = values[0, index]
    return constants


def _is_constant(values: Floats) -> bool:
    row_ranges = list(split_row_range(len(values), _COMPARISON_ROW_COUNT))
    return all(map_in_threads(lambda rows: (values[rows] == values[0]).all(), row_ranges))


def _extract_column(block: Block, index: int) -> Floats:
    if isinstance(block, SparseBlock):
        return block.matrix[:, [index]].toarray()[:, 0]
    assert isinstance(block, DenseBlock)
    return block.values[:, index]


def read_input_matrix(
    X: Any, requested_names: tuple[str, ...] | None = None, *, is_retained: bool = True
) -> InputMatrix:
    """Wrap ``X``, copying it if it is small and ``is_retained`` is set. A table is read by column name."""
    if sparse.issparse(X):
        matrix = sparse.csr_array(X, dtype=float, copy=True)
        matrix.sum_duplicates()
        return InputMatrix(SparseBlock(matrix), None, None, False)
    if isinstance(X, pd.Series):
        X = X.to_frame()
    if not isinstance(X, np.ndarray | list | tuple):
        return _read_table_columns(X, requested_names, is_retained)
    try:
        values = np.ma.filled(X.astype(float), np.nan) if isinstance(X, np.ma.MaskedArray) else np.asarray(X)
        values = values if values.dtype.kind in "fiubc" else values.astype(float)
    except (TypeError, ValueError) as error:
        raise GlmkitError(f"X must be a matrix of numbers ({error}). For labels, use gk.glm.") from None
    if values.ndim != 2 or values.dtype.kind == "c":
        raise GlmkitError(
            f"X must be a real matrix with one row per observation, but it is {values.dtype} with shape "
            f"{values.shape}. For a single predictor, pass X.reshape(-1, 1)."
        )
    is_borrowed = values.size > MAX_COPIED_CELLS or not is_retained
    return InputMatrix(
        DenseBlock(values if is_borrowed else values.astype(float, order="F")), None, None, is_borrowed
    )


def _read_table_columns(X: object, requested_names: tuple[str, ...] | None, is_retained: bool) -> InputMatrix:
    source = open_table(X)
    names = requested_names or source.names
    if isinstance(X, pd.DataFrame) and names == source.names and len(set(names)) == len(names):
        dtypes = set(X.dtypes)
        if len(dtypes) == 1 and isinstance(dtype := dtypes.pop(), np.dtype) and dtype.kind == "f":
            return read_input_matrix(X.to_numpy(), is_retained=is_retained)._replace(
                names=names, labels=source.index
            )
    values = np.empty((len(names), source.row_count))
    for destination, name in zip(values, names):
        column = source.read([name])[name]
        if isinstance(column, Labels) and not is_boolean(column.levels):
            raise GlmkitError(f"Column {name!r} of X holds labels. Use gk.glm, which encodes them.")
        destination[:] = map_level_values(column, column.levels) if isinstance(column, Labels) else column
    return InputMatrix(DenseBlock(values.T), names, source.index, False)
