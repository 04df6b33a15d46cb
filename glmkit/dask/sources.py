"""Convert Dask collections to delayed partitions, and match per-row values to their rows."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from operator import attrgetter
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, TypeIs

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from glmkit._extras import require
from glmkit.errors import GlmkitError
from glmkit.observations.observations import is_distributed
from glmkit.tables.options import align_series, unwrap_single_column
from glmkit.tables.table import build_missing_column_error

if TYPE_CHECKING:
    from dask.delayed import Delayed

type DaskCollection = Any  # a Dask array, DataFrame or Series; Dask's methods are mostly unannotated


def is_dask_table(data: object) -> bool:
    """Check whether ``data`` is a Dask DataFrame or Series."""
    return is_distributed(data) and not isinstance(data, require("dask.array", "dask").Array)


def get_column_names(data: DaskCollection) -> tuple[str, ...]:
    if not is_dask_table(data) or data.ndim != 2:
        raise GlmkitError(
            f"data must be a table, not a Dask {type(data).__name__}. For arrays, use glm_arrays."
        )
    return tuple(map(str, data.columns))


def split_partitions(data: DaskCollection) -> list[Delayed]:
    try:
        # Dask must not fuse partitions: errors report their indices, and per-row values must match them.
        with require("dask", "dask").config.set({"optimization.tune.active": False}):
            return data.to_delayed() if is_dask_table(data) else list(data.to_delayed().ravel())
    except GlmkitError:
        raise
    except (OSError, ValueError) as error:  # the optimizer reads the files' metadata
        raise GlmkitError(f"Cannot read the data: {error}. Repair that file, or leave it out.") from error


def find_parquet_file(source: Delayed) -> str | None:
    """Return the name of the one file that `dask.dataframe.read_parquet` reads for ``source``, or None."""
    task_type = require("dask.task_spec", "dask").Task
    pending, paths = list(source.dask.cull({source.key}).values()), set()
    while pending:  # fused tasks are nested, and a read task's argument is {"piece": (path, ...)}
        node = pending.pop()
        if isinstance(node, task_type):
            pending.extend(node.args)
        elif isinstance(node, dict) and isinstance(node.get("piece"), tuple):
            paths.add(node["piece"][0])
        elif isinstance(node, dict):
            pending.extend(node.values())
    return PurePath(paths.pop()).name if len(paths) == 1 else None


def find_resident_arrays(data: DaskCollection) -> list[NDArray[Any]]:
    """Return the NumPy arrays in the graph of a Dask array, such as the blocks of a persisted one."""
    if is_dask_table(data):
        return []
    layers = [layer for layer in data.dask.layers.values() if layer.is_materialized()]
    return [value for layer in layers for value in layer.values() if isinstance(value, np.ndarray)]


def merge_column_chunks(X: DaskCollection) -> DaskCollection:
    """Return ``X`` as a matrix whose every partition has all columns."""
    if is_dask_table(X):
        return X.to_frame() if X.ndim == 1 else X
    if X.ndim != 2:
        raise GlmkitError(
            f"X must be a matrix with one row per observation, but its shape is {X.shape}. For a single "
            "predictor, pass X.reshape(-1, 1)."
        )
    return X if X.numblocks[1] == 1 else X.rechunk({1: -1})


def select_columns(
    data: DaskCollection, names: Collection[str], options: Mapping[str, object]
) -> tuple[DaskCollection, dict[str, str]]:
    """Return a table of the columns ``names`` and the options' values, and each option's column name."""
    available, option_columns = get_column_names(data), {}
    for key, value in options.items():
        if isinstance(value, str) and value not in available:
            raise GlmkitError(f"{key}={value!r}: {build_missing_column_error(value, available)}")
        option_columns[key] = value if isinstance(value, str) else f"({key})"
    for name in names:
        if name not in available:
            raise build_missing_column_error(name, available)
    requested = {*names, *option_columns.values()}
    table = data[list({column: None for column in data.columns if str(column) in requested})]
    arrays = {}
    for key, value in options.items():
        if is_dask_table(value):
            _check_same_partitions(key, value, data)
            table = table.assign(**{option_columns[key]: value})
        elif not isinstance(value, str):
            arrays[key] = unwrap_single_column(value)
    return _assign_arrays(table, arrays, option_columns) if arrays else table, option_columns


def _check_same_partitions(key: str, series: DaskCollection, data: DaskCollection) -> None:
    are_co_aligned = require("dask.dataframe.dask_expr._expr", "dask").are_co_aligned
    has_same_divisions = data.known_divisions and data.divisions == series.divisions
    if series.ndim != 1 or not (has_same_divisions or are_co_aligned(data.expr, series.expr)):
        raise GlmkitError(
            f"{key} must be a Dask Series with the same partitions as the data. Make it a column of the "
            "data, and pass that column's name."
        )


def _assign_arrays(
    table: DaskCollection, arrays: Mapping[str, object], column_names: Mapping[str, str]
) -> DaskCollection:
    dask, dd = require("dask", "dask"), require("dask.dataframe", "dask")
    splitter = _RowSplitter(table)
    partitions = splitter.partitions
    for key, value in arrays.items():
        parts = zip(partitions, splitter.split_values(key, value))
        partitions = [dask.delayed(_assign_column)(frame, column_names[key], part) for frame, part in parts]
    meta = table._meta.assign(**{column_names[key]: np.nan for key in arrays})
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(partitions, meta, divisions=table.divisions, verify_meta=False)


def _assign_column(frame: pd.DataFrame, name: str, values: Any) -> pd.DataFrame:
    return frame.assign(**{name: values.array if isinstance(values, pd.Series) else values})


def zip_partitions(X: DaskCollection, values: Mapping[str, Any]) -> list[Delayed]:
    """Pair each partition of ``X`` with a dict of the same rows of each of ``values``."""
    splitter, y = _RowSplitter(X), values.get("y")
    parts = {}
    for key, value in values.items():
        if isinstance(value, str):
            raise GlmkitError(f"{key}={value!r} names a column, but there is no table. Pass the values.")
        if not is_dask_table(X) and _is_pandas(y) and _is_pandas(value) and not value.index.equals(y.index):
            value = align_series(
                unwrap_single_column(value), key, y.index
            )  # as in memory, y supplies the row labels
        parts[key] = splitter.split_values(key, value)
    zip_partition = require("dask", "dask").delayed(_zip_partition)
    return [
        zip_partition(X_part, list(parts), *others)
        for X_part, *others in zip(splitter.partitions, *parts.values())
    ]


def _zip_partition(X: object, keys: list[str], *values: object) -> tuple[object, dict[str, object]]:
    return X, dict(zip(keys, values))


def _is_pandas(value: object) -> TypeIs[pd.Series[Any] | pd.DataFrame]:
    return isinstance(value, pd.Series | pd.DataFrame)


class _RowSplitter:
    """Splits per-row values at the partition boundaries of a collection."""

    def __init__(self, data: DaskCollection) -> None:
        self.data, self.partitions = data, split_partitions(data)

    @cached_property
    def _indexes(self) -> Sequence[pd.Index[Any]]:
        dask = require("dask", "dask")
        return dask.compute(*map(dask.delayed(attrgetter("index")), self.partitions))

    @cached_property
    def _row_counts(self) -> Sequence[int]:
        if not is_dask_table(self.data) and not np.isnan(self.data.shape[0]):
            return self.data.chunks[0]
        dask = require("dask", "dask")
        return dask.compute(*map(dask.delayed(len), self.partitions))

    def split_values(self, key: str, value: Any) -> list[Delayed]:
        """Split ``value``: by index if both it and the collection have one, and otherwise by position."""
        if np.isscalar(value):
            raise GlmkitError(
                f"{key} needs one value per row, not {value!r}. Pass a column name or an array."
            )
        if is_dask_table(self.data) and is_dask_table(value):
            return self._match_partitions(key, value)
        if is_dask_table(self.data) and _is_pandas(value):
            return _slice_rows(self._align_labels(key, value).iloc, list(map(len, self._indexes)))
        if is_distributed(value):
            value = value.to_dask_array(lengths=True) if is_dask_table(value) else value
            value = value.copy().compute_chunk_sizes() if np.isnan(value.shape).any() else value
        elif not isinstance(value, pd.Categorical | pd.Series | pd.DataFrame):
            value = np.asanyarray(value)
        if len(value) != sum(self._row_counts):
            raise GlmkitError(
                f"{key} has {len(value)} values, but the data has {sum(self._row_counts)} rows."
            )
        if is_distributed(value):
            return split_partitions(value.rechunk((tuple(self._row_counts), *value.shape[1:])))
        return _slice_rows(value.iloc if _is_pandas(value) else value, self._row_counts)

    def _match_partitions(self, key: str, value: DaskCollection) -> list[Delayed]:
        if value.npartitions != len(self.partitions):
            raise GlmkitError(
                f"{key} has {value.npartitions} partitions, but X has {len(self.partitions)}. Select both "
                "from one Dask table."
            )
        check_index = require("dask", "dask").delayed(_check_partition_index)
        is_global = self.data.known_divisions and self.data.divisions == value.divisions
        parts = split_partitions(value)
        return parts if is_global else [check_index(key, *pair) for pair in zip(parts, self.partitions)]

    def _align_labels(self, key: str, value: Any) -> Any:
        """Reorder ``value`` to the collection's rows, provided that the collection's labels identify rows."""
        index = self._indexes[0].append(list(self._indexes[1:]))
        check_alignment(key, value.index, self.data, index)
        return value if value.index.equals(index) else align_series(value, key, index)


def check_alignment(key: str, labels: pd.Index[Any], data: DaskCollection, index: pd.Index[Any]) -> None:
    """Check that values with ``labels`` can be matched to the rows of ``data``, whose index is ``index``."""
    # Without known divisions the labels may be positions within each partition, as from `read_csv`.
    is_permutation = len(index) == len(labels) and index.is_unique
    if not (data.known_divisions or data.npartitions == 1 or is_permutation or labels.equals(index)):
        raise GlmkitError(
            f"{key} cannot be aligned by index: the Dask table has unknown divisions, and its index may "
            "restart in each partition. Make it a column of the table, or pass .to_numpy() to match rows "
            "by position."
        )


def _check_partition_index(key: str, values: pd.Series[Any], frame: pd.DataFrame) -> pd.Series[Any]:
    if not values.index.equals(frame.index):
        raise GlmkitError(
            f"{key} and X have different indexes in a partition. Select both from one Dask table."
        )
    return values


def _slice_rows(values: Any, row_counts: Sequence[int]) -> list[Delayed]:
    delayed = require("dask", "dask").delayed
    return [
        delayed(values[start:stop], traverse=False) for start, stop in pairwise(np.cumsum([0, *row_counts]))
    ]
