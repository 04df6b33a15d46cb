"""Convert a one-dimensional array of any supported library to a `Column`."""

import datetime
import numbers
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.extensions import ExtensionArray
lazy import polars as pl
lazy import pyarrow as pa

from glmkit._typing import Ints
from glmkit.errors import GlmkitError
from glmkit.tables.columns import (
    Column,
    Labels,
    Level,
    encode_booleans,
    encode_small_integers,
    is_blank,
    map_level_values,
    recode,
    select_code_dtype,
    select_levels,
    sort_levels,
)

type _Array = NDArray[Any] | ExtensionArray

_TIME_TYPES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64, pd.Period)
_LEVEL_TYPES = (str, int, float, bool)


def as_column(
    values: object, name: str, *, labels: bool = False, keep_blank: bool = False, copy: bool = True
) -> Column:
    """Copy values into a column.

    Parameters
    ----------
    values : array-like
        A list, a NumPy array, or a pandas, Polars or Arrow column.
    name : str
        The column's name in error messages.
    labels : bool
        Whether the values only identify groups, which allows dates, mixed types and integers of any size.
    keep_blank : bool
        Whether an empty or whitespace-only string is a level. By default it is a missing value.
    copy : bool
        If false, contiguous float64 values are returned as a view of the caller's memory.

    Returns
    -------
    Column
        float64 for numbers of any dtype; `Labels` for text, booleans and categoricals.
    """
    if isinstance(values, Labels):
        return Labels(values.codes.copy(), values.levels)
    array = _extract_array(values, name, labels)
    if isinstance(array, pd.Categorical):
        array = Labels(array.codes.copy(), _convert_levels(array.categories.tolist(), name))
    if isinstance(array, Labels):
        return array if keep_blank else select_levels(array, [not is_blank(level) for level in array.levels])
    if array.ndim != 1:
        if array.shape[1:] != (1,):
            raise GlmkitError(f"{name!r} must have one value per row, but its shape is {array.shape}.")
        array = np.asarray(array)[:, 0]
    kind = array.dtype.kind
    if labels and type(array) is np.ndarray and kind in "iu" and (counted := encode_small_integers(array)):
        return Labels(counted[0], tuple(counted[1].tolist()))
    if labels or kind not in "fiubmM":
        return _factorize(array, name, labels, keep_blank)
    if kind in "mM":
        raise _build_time_error(name)
    if type(array) is np.ndarray:
        return encode_booleans(array) if kind == "b" else array.astype(np.float64, order="C", copy=copy)
    if isinstance(array, np.ndarray):
        floats = np.ma.filled(array.astype(np.float64), np.nan).view(np.ndarray)
    else:
        floats = np.array(array.to_numpy(dtype=np.float64, na_value=np.nan))
    return encode_booleans(floats == 1, np.isnan(floats)) if kind == "b" else floats


def _extract_array(values: Any, name: str, labels: bool) -> _Array | Labels:
    """Return the data of `values`, which can be of any library, without importing an unused library."""
    library = type(values).__module__.partition(".")[0]
    if library == "polars" and isinstance(values, pl.Series):
        return _convert_polars(values, name, labels)
    if library == "pyarrow" and isinstance(values, pa.Array | pa.ChunkedArray):
        if pa.types.is_dictionary(values.type):
            return _convert_dictionary(values, name)
        values = values.to_pandas(integer_object_nulls=labels)  # float64 would merge long identifiers
    if isinstance(values, pd.Series | pd.Index) and not isinstance(values, pd.MultiIndex):
        values = values.array
    if isinstance(values, pd.arrays.NumpyExtensionArray | pd.arrays.SparseArray):
        return np.asarray(values)
    if isinstance(values, np.ndarray | ExtensionArray):
        if isinstance(values.dtype, pd.ArrowDtype) and pa.types.is_dictionary(values.dtype.pyarrow_dtype):
            return _convert_dictionary(pa.array(values), name)
        return values
    try:
        array = np.asarray(values)
    except ValueError:
        raise GlmkitError(f"{name!r} must have one value per row, but it contains nested lists.") from None
    # NumPy converts the numbers and NaNs of a list to strings if the list also contains a string.
    return np.array(values, dtype=object) if array.dtype.kind in "US" else array


def _convert_dictionary(values: pa.Array | pa.ChunkedArray, name: str) -> Labels:
    """Convert an Arrow dictionary array. An unordered one lists values in row order, so it is sorted."""
    chunks = values.chunks if isinstance(values, pa.ChunkedArray) else [values]
    level_codes: dict[object, int] = {}
    chunk_codes = [np.zeros(0, np.int32)]
    for chunk in chunks:
        lookup = [
            -1 if value is None or value != value else level_codes.setdefault(value, len(level_codes))
            for value in chunk.dictionary.to_pylist()
        ]
        indices = chunk.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        chunk_codes.append(np.array([*lookup, -1], np.int32).take(indices))
    levels = _convert_levels(list(level_codes), name)
    column = Labels(np.concatenate(chunk_codes).astype(select_code_dtype(len(levels))), levels)
    return column if values.type.ordered else sort_levels(column)


def _convert_polars(values: pl.Series, name: str, labels: bool) -> _Array | Labels:
    """Convert with Polars' own kernels, which create no Python object per row."""
    dtype = values.dtype
    if dtype.is_nested():
        raise GlmkitError(f"{name!r} must have one value per row, but its dtype is {dtype}.")
    if dtype == pl.String:  # one pass of hashing, into private categories
        values = values.cast(pl.Categorical(pl.Categories.random()))
    if isinstance(values.dtype, pl.Categorical):  # its categories can be shared with other columns
        distinct = values.unique().drop_nulls().sort()
        indices = distinct.to_physical().to_numpy()
        positions = np.full(indices.max(initial=0) + 1, -1)
        positions[indices] = np.arange(len(indices))
        return recode(_extract_polars_codes(values), positions, distinct.to_list())
    if isinstance(dtype, pl.Enum):
        levels = tuple(dtype.categories.to_list())
        return Labels(_extract_polars_codes(values).astype(select_code_dtype(len(levels))), levels)
    if dtype == pl.Boolean:
        return encode_booleans(values.fill_null(False).to_numpy(), values.is_null().to_numpy())
    if dtype.is_numeric() and not labels:
        return values.cast(pl.Float64).to_numpy()
    if dtype in (pl.Int128, pl.UInt128) or (dtype in (pl.Int64, pl.UInt64) and values.null_count()):
        return np.array(values.to_list(), dtype=object)  # float64 would merge long identifiers
    return values.to_numpy()


def _extract_polars_codes(values: pl.Series) -> Ints:
    return values.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()


def _convert_levels(values: Sequence[Any], name: str) -> tuple[Level, ...]:
    """Convert `values` to JSON scalars. A value of any other type becomes its string."""
    if all(type(value) in _LEVEL_TYPES for value in values):
        return tuple(values)
    levels = tuple(map(_convert_level, values))
    if len(set(levels)) < len(levels):
        raise GlmkitError(f"{name!r} has different values with the same string. Convert it to text first.")
    return levels


def _convert_level(value: object) -> Level:
    if isinstance(value, np.generic) and not isinstance(value, _TIME_TYPES):
        value = value.item()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str | int | float) and type(value) in _LEVEL_TYPES else str(value)


def _factorize(array: _Array, name: str, labels: bool, keep_blank: bool) -> Column:
    """Hash the rows once, then infer the column's type from its distinct values."""
    try:
        codes, uniques = pd.factorize(array) if isinstance(array, np.ndarray) else array.factorize()
    except TypeError, NotImplementedError:
        raise GlmkitError(f"{name!r} must contain numbers or labels, not lists or other objects.") from None
    if uniques.dtype.kind in "iu":  # for example a million cluster identifiers, which NumPy sorts faster
        integers = np.asarray(uniques)
        return recode(codes, integers.argsort().argsort(), np.sort(integers).tolist())
    distinct = list(uniques) if uniques.dtype.kind in "mM" else uniques.tolist()
    column = Labels(codes, tuple(distinct))
    if not keep_blank and uniques.dtype.kind not in "fmM":
        column = select_levels(column, [not is_blank(value) for value in distinct])
    types = set(map(type, column.levels))
    if types and types <= {bool, np.bool_}:
        return recode(column.codes, list(map(int, column.levels)), (False, True))
    if not labels and _check_numeric(column.levels, types, name):
        try:
            return map_level_values(column, column.levels)
        except OverflowError:
            raise GlmkitError(
                f"{name!r} contains a number above 1e308. Rescale it, or convert it to text."
            ) from None
    return sort_levels(Labels(column.codes, _convert_levels(column.levels, name)))


def _check_numeric(values: Sequence[object], types: set[type], name: str) -> bool:
    """Return whether all `values` are numbers. Raise for times, complex numbers and mixed types."""
    if any(issubclass(value_type, _TIME_TYPES) for value_type in types):
        raise _build_time_error(name)
    if any(issubclass(value_type, complex) for value_type in types):
        raise GlmkitError(f"{name!r} contains complex numbers. Use their real parts or their moduli.")
    numeric_types = {kind for kind in types if issubclass(kind, numbers.Real | Decimal | np.bool_)}
    if numeric_types and numeric_types != types:
        number = next(value for value in values if type(value) in numeric_types)
        text = next(value for value in values if type(value) not in numeric_types)
        raise GlmkitError(
            f"{name!r} mixes numbers ({number!r}) with other values ({text!r}). Convert it with "
            "pd.to_numeric(..., errors='coerce') for numbers, or .astype(str) for labels."
        )
    return numeric_types == types


def _build_time_error(name: str) -> GlmkitError:
    return GlmkitError(
        f"{name!r} contains dates or durations, which have no numeric unit. Convert it to a number, "
        "such as days with (dates - dates.min()).dt.days, or to text for one level each."
    )
