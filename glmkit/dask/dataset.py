"""The `Dataset` whose passes run on persisted partitions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmkit._typing import Floats, Ints
from glmkit.dask.partitions import Partitions, Task
from glmkit.design.blocks import Block, DenseBlock
from glmkit.design.dataset import Chunk, Dataset, InMemoryDataset, concatenate_chunks, sum_tuples
from glmkit.design.matrix import Coding
from glmkit.errors import GlmkitError
from glmkit.observations.encoding import EncodingSummary
from glmkit.tables import Column

# cloudpickle evaluates the annotations of closures, and `pd.Index` is not subscriptable at run time.
type RowLabels = pd.Index[Any]

_REFITS_PER_PASS = 128
_PROBE_ROW_COUNT = 32
_PROBE_SOURCE_ROW_COUNT = 2048
_MAX_GATHERED_CELLS = 2**20  # of a sample that is moved out of its partitions
_MAX_THREADED_PARTITIONS = 8  # with more, the partitions alone occupy the threads


class PartitionShape(NamedTuple):
    row_count: int = 0
    chunk_row_count: int = 0
    gram_cost: float = 0.0
    preferred_row_count: int = 0
    block_type: type[Block] | None = None  # a Dask array can mix dense and sparse blocks


def can_concatenate(shapes: Sequence[PartitionShape]) -> bool:
    return len({shape.block_type for shape in shapes if shape.row_count}) == 1


@dataclass(frozen=True, eq=False)
class DesignPartition:
    """One partition's observations. They are stored as one chunk, and split where they are used."""

    rows: Chunk | None = None  # None if no row is fitted
    predictor_count: int = 1
    summary: EncodingSummary | None = None
    labels: RowLabels | None = None  # of the input rows
    input_indices: Ints | None = None  # as in `EncodedRows`
    variables: Mapping[str, Column] = field(default_factory=dict)  # those that are not design columns
    offset: Floats | None = None  # the values of the `offset` option in the fitted rows

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "chunks"}

    @cached_property
    def chunks(self) -> Sequence[Chunk]:
        if self.rows is None:
            return []
        # A sliced block caches no products, which would exceed the memory budget.
        rows = self.rows.take(slice(0, None))
        return InMemoryDataset.split(rows, Coding(rows.X.shape[1]), self.predictor_count).chunks

    @property
    def shape(self) -> PartitionShape:
        if self.rows is None:
            return PartitionShape()
        X = self.rows.X
        return PartitionShape(
            len(self.rows.y), len(self.chunks[0].y), X.gram_cost, X.preferred_row_count, type(X)
        )


class _ChunkReader(NamedTuple):
    """Converts a stored partition to the chunks that a pass receives."""

    row_offsets: Ints  # the index of each partition's first row, followed by the row count
    transforms: tuple[Callable[[Chunk], Chunk], ...] = ()

    def read_chunks(self, partition: DesignPartition, index: int) -> Sequence[Chunk]:
        start, stop = self.row_offsets[index : index + 2].tolist()
        if partition.shape.row_count != stop - start:  # a cluster recomputes lost partitions
            raise GlmkitError(
                f"Partition {index} had {stop - start:,} rows to fit, but has {partition.shape.row_count:,} "
                "after being read again. Keep the data unchanged during a fit, and seed random samples."
            )
        return [chunk._replace(start=chunk.start + start) for chunk in partition.chunks]

    def compose_transforms[Result](self, function: Callable[[Chunk], Result]) -> Callable[[Chunk], Result]:
        def run_on_chunk(chunk: Chunk) -> Result:
            for transform in self.transforms:
                chunk = transform(chunk)
            return function(chunk)

        return run_on_chunk


class PartitionedDataset(Dataset):
    """Chunks that stay in their partitions. Rows are indexed consecutively, as in memory."""

    def __init__(
        self,
        partitions: Partitions[DesignPartition],
        shapes: Sequence[PartitionShape],
        coding: Coding,
        predictor_count: int,
        transforms: tuple[Callable[[Chunk], Chunk], ...] = (),
    ) -> None:
        self.partitions, self.coding = partitions, coding
        self._shapes, self._predictor_count = shapes, predictor_count
        self._largest_index = max(range(len(shapes)), key=lambda index: shapes[index].row_count)
        self.row_offsets = np.cumsum([0, *(shape.row_count for shape in shapes)])
        self._reader = _ChunkReader(self.row_offsets, transforms)
        self._probe_chunk: Chunk | None = None
        self.row_count = int(self.row_offsets[-1])
        self.chunk_row_count = max(shape.chunk_row_count for shape in shapes)
        self.gram_cost = shapes[self._largest_index].gram_cost
        self.batch_cells = max(_REFITS_PER_PASS * self.chunk_row_count * predictor_count, Dataset.batch_cells)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Omit the transforms, which are closures, and the probe chunk, which derives from the rows."""
        return PartitionedDataset, (self.partitions, self._shapes, self.coding, self._predictor_count)

    def map_chunks[Result](self, function: Callable[[Chunk], Result]) -> list[Result]:
        reader, executor = self._reader, self._executor

        def map_partition(partition: DesignPartition, index: int) -> list[Result]:
            chunks = reader.read_chunks(partition, index)
            return (
                executor(chunks, Coding(0)).map_chunks(reader.compose_transforms(function)) if chunks else []
            )

        return self.partitions.flat_map(map_partition)

    def sum_chunks[Sums: tuple[Any, ...]](self, function: Callable[[Chunk], Sums]) -> Sums:
        return self.partitions.sum(self._build_sum_task(function))

    def shuffle_chunks[Part, Sums: tuple[Any, ...]](
        self, split: Callable[[Chunk], tuple[Part, ...]], reduce: Callable[[Part], Sums]
    ) -> Sums:
        return self.partitions.shuffle(self._build_sum_task(split), reduce)

    def _build_sum_task[Sums: tuple[Any, ...]](
        self, function: Callable[[Chunk], Sums]
    ) -> Task[DesignPartition, Sums | None]:
        reader, executor = self._reader, self._executor

        def sum_partition(partition: DesignPartition, index: int) -> Sums | None:
            chunks = reader.read_chunks(partition, index)
            return (
                executor(chunks, Coding(0)).sum_chunks(reader.compose_transforms(function))
                if chunks
                else None
            )

        return sum_partition

    def with_partitions(self, partitions: Partitions[DesignPartition]) -> PartitionedDataset:
        """Return the dataset of ``partitions`` that have the same rows and design."""
        return PartitionedDataset(
            partitions, self._shapes, self.coding, self._predictor_count, self._reader.transforms
        )

    def transform_chunks(self, function: Callable[[Chunk], Chunk], coding: Coding | None = None) -> Dataset:
        """Apply ``function`` lazily within each later pass."""
        transforms = (*self._reader.transforms, function)
        return PartitionedDataset(
            self.partitions, self._shapes, coding or self.coding, self._predictor_count, transforms
        )

    def get_probe_chunk(self) -> Chunk:
        """Return random linear combinations of rows, which have the rows' mean and covariance.

        The weights sum to 1, so a constant column keeps its value. The response is a placeholder.
        """
        reader = self._reader

        def combine_rows(chunk: Chunk) -> Chunk:
            row_count = min(len(chunk.y), _PROBE_SOURCE_ROW_COUNT)
            weights = np.random.default_rng(0).normal(0, row_count**-0.5, (_PROBE_ROW_COUNT, row_count))
            weights += 1 / row_count - weights.mean(axis=1, keepdims=True)
            y = np.full(_PROBE_ROW_COUNT, chunk.y.mean(), chunk.y.dtype)
            # Callers test the probe for the presence of clusters.
            clusters = None if chunk.clusters is None else np.zeros((*chunk.clusters.shape[:-1], len(y)), int)
            return Chunk(DenseBlock(chunk.X[:row_count].multiply_transpose(weights)), y, clusters=clusters)

        def probe_partition(partition: DesignPartition, index: int) -> Chunk:
            chunks = reader.read_chunks(partition, index)
            return reader.compose_transforms(combine_rows)(chunks[len(chunks) // 2])

        if self._probe_chunk is None:
            [self._probe_chunk] = self.partitions.map(probe_partition, [self._largest_index])
        return self._probe_chunk

    def sample_rows(self, size: int, predictor_count: int = 1) -> Dataset:
        """Draw about ``size`` rows. Only a small sample of local partitions is gathered into memory."""
        if (
            self.partitions.is_local
            and can_concatenate(self._shapes)
            and size * self.coding.column_count <= _MAX_GATHERED_CELLS
        ):
            return super().sample_rows(size, predictor_count)
        reader, fraction = self._reader, size / self.row_count

        def sample_chunk(chunk: Chunk) -> Chunk:
            """Draw a stratified sample, so that sorted or periodic data cause no bias."""
            row_count = len(chunk.y)
            sample_size = min(max(round(row_count * fraction), 1), row_count)
            jitter = np.random.default_rng(chunk.start).random(sample_size)
            return chunk.take(((np.arange(sample_size) + jitter) * (row_count / sample_size)).astype(np.intp))

        def sample_partition(partition: DesignPartition, index: int) -> DesignPartition:
            samples = list(map(reader.compose_transforms(sample_chunk), reader.read_chunks(partition, index)))
            return DesignPartition(concatenate_chunks(samples) if samples else None, predictor_count)

        partitions = self.partitions.transform(sample_partition)
        shapes = partitions.map(lambda partition, _: partition.shape)
        return PartitionedDataset(partitions, shapes, self.coding, predictor_count)

    @property
    def _executor(self) -> type[InMemoryDataset]:
        """The dataset class that processes the chunks of one partition."""
        has_idle_threads = self.partitions.is_local and len(self._shapes) <= _MAX_THREADED_PARTITIONS
        return InMemoryDataset if has_idle_threads else _SerialDataset


class _SerialDataset(InMemoryDataset):
    def map_chunks[Result](self, function: Callable[[Chunk], Result]) -> list[Result]:
        return [function(chunk) for chunk in self.chunks]

    def sum_chunks[Sums: tuple[Any, ...]](self, function: Callable[[Chunk], Sums]) -> Sums:
        return sum_tuples(map(function, self.chunks))
