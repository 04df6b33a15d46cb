"""Ingest a model matrix that is a Dask array or table."""

from functools import partial

import numpy as np
import pandas as pd

from glmkit._typing import Floats
from glmkit.dask.dataset import DesignPartition
from glmkit.dask.encoding import PartitionEncoder, PartitionSummary, summarize_partition
from glmkit.dask.observations import collect_observations
from glmkit.dask.partitions import report_partition_index
from glmkit.dask.scheduler import load_partitions
from glmkit.dask.sources import (
    DaskCollection,
    find_resident_arrays,
    is_dask_table,
    merge_column_chunks,
    zip_partitions,
)
from glmkit.design.blocks import DenseBlock
from glmkit.design.matrix import ModelMatrix
from glmkit.errors import GlmkitError
from glmkit.observations.arrays import find_column_constants, generate_column_names, read_input_matrix
from glmkit.observations.encoding import DesignNames
from glmkit.observations.ingestion import (
    ArraySelection,
    RowCounts,
    build_array_encoder,
    check_array_rows,
    find_intercept,
    select_array_rows,
)
from glmkit.observations.observations import ExcludedRows, Observations
from glmkit.options import Options


def ingest_dask_arrays(X: DaskCollection, y: DaskCollection, options: Options) -> Observations:
    """Apply the steps of `ingest_arrays` to each partition of ``X``."""
    X, row_columns = merge_column_chunks(X), options.row_columns
    row_encoder = build_array_encoder(y._meta if is_dask_table(y) else y, options)
    family, name = row_encoder.family, row_encoder.response_name
    sources = zip_partitions(X, {"y": y, **row_columns})
    selections = load_partitions(sources, partial(_select_rows, name), find_resident_arrays(X))

    def summarize_selection(selection: ArraySelection, _: int) -> tuple[RowCounts, PartitionSummary, int]:
        rows = selection.rows
        summary = summarize_partition(
            family, is_survey, name, rows.response, rows.input_options, rows.mask, partition_count
        )
        return selection.counts, summary, rows.matrix.coding.column_count

    partition_count, is_survey = len(sources), bool(options.survey)
    counts, summaries, column_counts = zip(*selections.map(summarize_selection))
    incomplete = check_array_rows(counts, options.missing)
    encoder = PartitionEncoder.from_summaries(
        row_encoder,
        options.survey,
        summaries,
        selections,
        lambda part: (part.rows.input_options, part.rows.mask),
    )
    input_offsets = np.cumsum([0, *(count.input_count for count in counts)]).tolist()
    partitions = selections.transform(partial(_encode_selection, encoder, input_offsets), consume=True)
    constants = [] if row_encoder.adds_intercept else partitions.flat_map(_find_constants)
    column_names = tuple(map(str, X.columns)) if is_dask_table(X) else generate_column_names(column_counts[0])
    names = DesignNames(
        name, column_names, find_intercept(constants) if constants else None, None, is_dask_table(X)
    )
    excluded = ExcludedRows.from_counts(count[:4] for count in counts)
    return collect_observations(partitions, names, options, incomplete, excluded, X)


def _select_rows(response_name: str, source: tuple[object, dict[str, object]]) -> ArraySelection:
    X, values = source
    columns, row_columns = read_input_matrix(X), {key: value for key, value in values.items() if key != "y"}
    selection = select_array_rows(
        columns, columns.compute_checksum(), values["y"], response_name, row_columns
    )
    block = selection.rows.matrix.block
    # The block may be a view of the caller's array, which could be modified before a later pass.
    if (
        block is columns.block
        and isinstance(block, DenseBlock)
        and not block.values.flags.owndata
        and columns.is_borrowed
    ):
        matrix = ModelMatrix.from_block(DenseBlock(block.values.copy(order="K")))
        return selection._replace(rows=selection.rows._replace(matrix=matrix))
    return selection


@report_partition_index()
def _encode_selection(
    encoder: PartitionEncoder, input_offsets: list[int], selection: ArraySelection, index: int
) -> DesignPartition:
    positions = pd.RangeIndex(input_offsets[index], input_offsets[index + 1])
    if selection.counts.input_count != len(positions):
        raise GlmkitError("The row count changed when the data was read again. Seed random samples.")
    if not selection.counts.selected_count:
        return DesignPartition()
    return encoder.encode_partition(
        selection.rows, positions if selection.labels is None else selection.labels
    )


def _find_constants(partition: DesignPartition, _: int) -> list[Floats]:
    return [] if partition.rows is None else [find_column_constants(partition.rows.X)]
