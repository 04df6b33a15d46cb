"""Read columns of a Dask table into persisted partitions."""

from collections.abc import Mapping

import pandas as pd

from glmkit.dask.levels import (
    ColumnSummary,
    check_level_count,
    merge_summaries,
    summarize_column,
)
from glmkit.dask.scheduler import load_partitions
from glmkit.dask.sources import DaskCollection, select_columns, split_partitions
from glmkit.dask.stateful_transforms import PartitionedTable, TablePartition
from glmkit.errors import GlmkitError
from glmkit.observations.ingestion import read_row_options
from glmkit.tables import open_table
from glmkit.tables.metadata import ColumnMetadata


def read_partitioned_table(
    data: DaskCollection, names: tuple[str, ...], row_columns: Mapping[str, object]
) -> PartitionedTable:
    """Persist the columns ``names`` and the per-row options, and merge the columns' levels."""
    selection, option_columns = select_columns(data, names, row_columns)

    def convert_frame(frame: pd.DataFrame) -> TablePartition:
        source = open_table(frame)
        options, subset = read_row_options(option_columns, source, source.index, source.row_count)
        return TablePartition(source.read(names), options, subset, frame.attrs.get("letter_case", "keep"))

    def summarize_columns(
        partition: TablePartition, _: int
    ) -> tuple[Mapping[str, ColumnMetadata] | None, str, list[ColumnSummary | None]]:
        table = partition.table
        summaries = [
            check_level_count(name, summarize_column(table[name]), partition_count) for name in names
        ]
        return table.metadata if len(table) else None, partition.letter_case, summaries

    partitions = load_partitions(split_partitions(selection), convert_frame)
    partition_count = partitions.partition_count
    metadata, letter_cases, summaries = zip(*partitions.map(summarize_columns))
    if (first_metadata := next((entry for entry in metadata if entry is not None), None)) is None:
        raise GlmkitError("The data has no rows.")
    encoders = {
        name: merge_summaries(name, column_summaries, drop_unused=False, letter_case=letter_cases[0])
        for name, column_summaries in zip(names, zip(*summaries))
    }
    return PartitionedTable(partitions, encoders, first_metadata)
