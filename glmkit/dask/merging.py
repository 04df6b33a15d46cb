"""Merge partitions that are smaller than a chunk, whose passes would be mostly Python's overhead."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from glmkit.dask.dataset import DesignPartition, PartitionShape, RowLabels
from glmkit.design.dataset import concatenate_chunks
from glmkit.observations.encoding import concatenate_columns
from glmkit.tables import Table


def group_small_partitions(shapes: Sequence[PartitionShape]) -> list[list[int]]:
    """Group consecutive partitions into at most one chunk. Those without rows are omitted."""
    groups: list[list[int]] = []
    row_count = 0
    for index, shape in enumerate(shapes):
        if not shape.row_count:
            continue
        if not groups or row_count + shape.row_count > shape.preferred_row_count:
            groups.append([])
            row_count = 0
        groups[-1].append(index)
        row_count += shape.row_count
    return groups


def concatenate_designs(parts: list[DesignPartition]) -> DesignPartition:
    """Concatenate partitions that all have rows. The summary stays that of the first."""
    first, labels = parts[0], [part.labels for part in parts if part.labels is not None]
    starts = np.cumsum([0, *map(len, labels)])
    input_indices = [
        np.arange(start, stop) if part.input_indices is None else start + part.input_indices
        for part, start, stop in zip(parts, starts, starts[1:])
    ]
    offsets = [part.offset for part in parts if part.offset is not None]
    return replace(
        first,
        rows=concatenate_chunks([part.rows for part in parts if part.rows is not None]),
        labels=concatenate_labels(labels),
        input_indices=np.concatenate(input_indices),
        variables={name: concatenate_columns([p.variables[name] for p in parts]) for name in first.variables},
        offset=np.concatenate(offsets) if offsets else None,
    )


def concatenate_tables(tables: list[Table]) -> Table:
    """Concatenate tables whose columns have the same levels."""
    columns = {name: concatenate_columns([table[name] for table in tables]) for name in tables[0].columns}
    return Table(columns, concatenate_labels([table.index for table in tables]))


def concatenate_labels(indexes: Sequence[RowLabels]) -> RowLabels:
    return indexes[0].append(list(indexes[1:])) if indexes else pd.RangeIndex(0)
