"""The numeric and categorical column types, and vectorized operations on them."""

from collections.abc import Sequence
from typing import NamedTuple, overload

import numpy as np
import pandas as pd

from glmkit._typing import Bools, Floats, Ints

_LEVEL_SAMPLE_SIZE = 4096
_MAX_BINCOUNT_RANGE = 2**20

type Level = str | int | float  # bool included
type RowSelection = Ints | Bools | slice | None  # None selects all rows


class Labels(NamedTuple):
    """A categorical column: row i is ``levels[codes[i]]``, or is missing if its code is -1."""

    codes: Ints
    levels: tuple[Level, ...]


# A numeric column is float64, with NaN for a missing value.
type Column = Floats | Labels


def select_code_dtype(level_count: int) -> type[np.int8 | np.int16 | np.int32]:
    """Return the smallest integer type for the codes of `level_count` levels."""
    return np.int8 if level_count < 2**7 else np.int16 if level_count < 2**15 else np.int32


def recode(codes: Ints, positions: Sequence[int] | Ints, levels: Sequence[Level]) -> Labels:
    """Replace each code i by ``positions[i]``, an index into `levels`. Missing rows stay missing."""
    lookup = np.full(len(positions) + 1, -1, select_code_dtype(len(levels)))
    lookup[:-1] = positions
    return Labels(lookup.take(codes), tuple(levels))


def select_levels(labels: Labels, mask: Sequence[bool] | Bools) -> Labels:
    """Keep the levels for which `mask` is true. Rows with another level become missing."""
    selected = np.asarray(mask, dtype=bool)
    if selected.all():
        return labels
    levels = [labels.levels[index] for index in np.flatnonzero(selected).tolist()]
    return recode(labels.codes, selected.cumsum() * selected - 1, levels)


def sort_levels(labels: Labels) -> Labels:
    """Sort the levels: numbers first, then strings by code point."""
    levels = labels.levels
    order = sorted(range(len(levels)), key=lambda index: (isinstance(levels[index], str), levels[index]))
    return recode(labels.codes, np.argsort(order), [levels[index] for index in order])


def is_blank(value: object) -> bool:
    """Return whether `value` is an empty or whitespace-only string."""
    return isinstance(value, str | bytes) and not value.strip()


def find_level_indices(values: Sequence[object], levels: Sequence[object]) -> list[int]:
    """Return the index in `levels` of each value, or -1. As in R, a value also matches its string."""
    indices: dict[object, int] = {level: index for index, level in enumerate(levels)}
    if all(value in indices for value in values):
        return [indices[value] for value in values]
    text_indices = {text: index for index, level in enumerate(levels) for text in _list_strings(level)}
    return [
        indices[value] if value in indices else max(text_indices.get(s, -1) for s in _list_strings(value))
        for value in values
    ]


def _list_strings(value: object) -> tuple[str, ...]:
    if isinstance(value, bool):
        return str(value), str(value).upper()
    return (str(value), str(round_level(value))) if isinstance(value, float) else (str(value),)


def round_level(value: float) -> float | int:
    """Round `value` to 15 significant digits, as R does for a level, so that 0.1 + 0.2 is the level 0.3.

    Integers are exact. A value that was widened from float32 becomes its shortest float32 decimal.
    """
    if value.is_integer() or float(f"{value:.12g}") == value or value != value:
        return normalize_number(value)
    narrowed = np.float32(value)
    return normalize_number(float(str(narrowed) if float(narrowed) == value else f"{value:.15g}"))


def encode_booleans(values: Bools, missing: Bools | None = None) -> Labels:
    """Convert a boolean array to `Labels` with the levels (False, True)."""
    codes = values.astype(np.int8)
    if missing is not None:
        codes[missing] = -1
    return Labels(codes, (False, True))


def is_boolean(levels: Sequence[object]) -> bool:
    """Return whether all `levels` are booleans."""
    return all(isinstance(level, bool) for level in levels)


def map_level_values(labels: Labels, values: Sequence[object] | Floats) -> Floats:
    """Map each row to its level's number in `values`, and a missing row to NaN."""
    return np.array([*values, np.nan], dtype=np.float64).take(labels.codes)


def normalize_number(value: float) -> float | int:
    """Convert an integral float to an int, so that it prints without a decimal point."""
    return int(value) if value.is_integer() and abs(value) <= 2**53 else value


def encode_small_integers(values: Floats | Ints) -> tuple[Ints, Ints] | None:
    """Return the codes and sorted distinct values of integers in a small range, or None for other values.

    `np.bincount` is much faster than hashing.
    """
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
    if not (low > -(2**31) and high < 2**31 and high - low < min(_MAX_BINCOUNT_RANGE, 4 * len(values))):
        return None
    integers = values.astype(np.intp)
    if values.dtype.kind == "f" and np.count_nonzero(integers != values):
        return None
    integers -= int(low)
    distinct = np.flatnonzero(counts := np.bincount(integers))
    lookup = np.empty(len(counts), select_code_dtype(len(distinct)))
    lookup[distinct] = np.arange(len(distinct))
    return lookup.take(integers), distinct + int(low)


def as_labels(column: Column) -> Labels:
    """Convert a column to a categorical one.

    Parameters
    ----------
    column : Column
        Numbers, whose distinct values become sorted levels, or labels.

    Returns
    -------
    Labels
        Without unused levels. Integral numbers become ints.
    """
    if isinstance(column, Labels):
        return _drop_unused_levels(column)
    if counted := encode_small_integers(column):
        return Labels(counted[0], tuple(counted[1].tolist()))
    codes, values = pd.factorize(column, sort=True)
    return Labels(codes.astype(select_code_dtype(len(values))), tuple(map(normalize_number, values.tolist())))


def _drop_unused_levels(labels: Labels) -> Labels:
    # A strided sample nearly always contains every level, which saves a pass over all rows.
    for stride in (len(labels.codes) // _LEVEL_SAMPLE_SIZE + 1, 1):
        is_used = np.zeros(len(labels.levels) + 1, dtype=bool)
        is_used[labels.codes[::stride].astype(np.intp)] = True
        if is_used[:-1].all():
            break
    return select_levels(labels, is_used[:-1])


def find_missing_mask(column: Column) -> Bools | None:
    """Return the mask of missing rows, or None if there are none."""
    if isinstance(column, Labels):
        missing = column.codes < 0
    else:
        missing = np.isnan(column) if column.ndim == 1 else np.isnan(column).sum(axis=1) > 0
    return missing if np.count_nonzero(missing) else None


@overload
def take(column: Labels, rows: RowSelection) -> Labels: ...
@overload
def take(column: Column, rows: RowSelection) -> Column: ...
def take(column: Column, rows: RowSelection) -> Column:
    """Return the selected `rows` of `column`."""
    if rows is None:
        return column
    return Labels(column.codes[rows], column.levels) if isinstance(column, Labels) else column[rows]


def get_row_count(column: Column) -> int:
    """Return the number of rows."""
    return len(column.codes if isinstance(column, Labels) else column)


def get_value(column: Column, row: int) -> Level | None:
    """Return the value in one row, for messages."""
    if isinstance(column, Labels):
        return column.levels[column.codes[row]] if column.codes[row] >= 0 else None
    return normalize_number(float(column[row]))
