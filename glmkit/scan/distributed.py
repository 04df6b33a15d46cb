"""Scans on Dask: each block of columns is one task with no side effects, which any worker can repeat."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
lazy from dask.base import compute
lazy from dask.callbacks import Callback
lazy from dask.delayed import delayed
lazy from distributed import as_completed

from glmkit.dask.scheduler import find_active_client
from glmkit.dask.sources import check_alignment, is_dask_table
from glmkit.design.blocks import split_row_range
from glmkit.errors import GlmkitError
from glmkit.progress import Progress
from glmkit.scan.columns import ColumnSource, check_shape, open_values
from glmkit.scan.scanner import Scanner
from glmkit.scan.table import Records
from glmkit.tables import Source

_MAX_TASK_COLUMNS = 512
_MAX_TASK_BYTES = 2**27


def check_row_labels(values: Mapping[str, Any], data: Any, index: pd.Index[Any]) -> None:
    """Check that those ``values`` with row labels can be aligned with the Dask table ``data``."""
    for key, value in values.items():
        if is_dask_table(value):
            check_alignment(key, value.index.compute(), data, index)
        elif isinstance(value, pd.Series | pd.DataFrame):
            check_alignment(key, value.index, data, index)


def split_collection(collection: Any, option: str, data: Source) -> tuple[pd.Index[Any], list[Any]]:
    """Return the column names of a Dask array or table, and lazy blocks of its columns with all rows."""
    if is_dask_table(collection):
        frame = collection.to_frame() if collection.ndim == 1 else collection
        names, count = frame.columns, min(_MAX_TASK_BYTES // (8 * data.row_count), _MAX_TASK_COLUMNS)
        check_shape(data.row_count, len(names), option, data.row_count)
        parts = split_row_range(len(names), count)
        return names, [frame[list(names[part])].repartition(npartitions=1).to_delayed()[0] for part in parts]
    if collection.ndim not in (1, 2):
        raise GlmkitError(f"{option} has the shape {collection.shape}. Pass an array of rows by columns.")
    array = collection[:, None] if collection.ndim == 1 else collection
    array = array.compute_chunk_sizes() if np.isnan(array.shape).any() else array
    check_shape(array.shape[0], array.shape[1], option, data.row_count)
    count = min(_MAX_TASK_BYTES // (array.itemsize * data.row_count), _MAX_TASK_COLUMNS)
    # Chunks are divided but never merged across columns, so that each is read once.
    widths = tuple(
        part.stop - part.start for width in array.chunks[1] if width for part in split_row_range(width, count)
    )
    return pd.RangeIndex(array.shape[1]), list(array.rechunk((-1, widths)).to_delayed().ravel())


def split_source(source: ColumnSource) -> list[Any]:
    """Return lazy blocks of a source that each worker can read for itself, such as a file."""
    shared = delayed(source, traverse=False)
    return [delayed(_select_block)(shared, part) for part in source.split_columns(_MAX_TASK_COLUMNS)]


def scan_blocks(
    scanner: Scanner, blocks: Sequence[Any], option: str, data: Source, progress: Progress
) -> Records:
    """Scan lazy blocks on the current Dask scheduler. The scanner is sent to each worker once."""
    shared = delayed((scanner, option, data.index, data.row_count), traverse=False)
    tasks = [delayed(_scan_block)(shared, block) for block in blocks]
    if (client := find_active_client()) is None:
        _ = scanner.solver  # built once, and not by each thread
        keys = {task.key for task in tasks}

        def count_records(key: object, result: Records, *state: object) -> None:
            if key in keys:
                progress.advance(len(result))

        with Callback(posttask=count_records):
            return np.concatenate(compute(*tasks))
    futures, results = client.compute(tasks), {}
    try:
        for future in as_completed(futures, loop=client.loop):
            results[future.key] = future.result()
            progress.advance(len(results[future.key]))
    finally:
        client.cancel(futures)
    return np.concatenate([results[future.key] for future in futures])


def _select_block(source: ColumnSource, part: slice) -> ColumnSource:
    """Return the source of some columns. They are read by the task that scans them."""
    return source._replace(names=source.names[part], read_block=lambda _: source.read_block(part))


def _scan_block(shared: tuple[Scanner, str, pd.Index[Any] | None, int], block: object) -> Records:
    scanner, option, index, row_count = shared
    source = open_values(block, option, index)
    check_shape(source.row_count, len(source.names), option, row_count)
    return scanner.scan_block(source.read_block(slice(None)), threads=False)  # Dask runs the threads
