"""Datasets that are sorted by group, in chunks that hold whole groups."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from glmkit._typing import Floats, Ints, Sparse
from glmkit.design.dataset import Chunk, Dataset, InMemoryDataset
from glmkit.design.matrix import Coding
from glmkit.design.threads import map_in_threads


class GroupBoundaries(NamedTuple):
    """The runs of consecutive rows that form a chunk's groups. Rows and groups are the last axis."""

    starts: Ints  # each group's first row within the chunk, for `np.add.reduceat`
    sizes: Ints

    @classmethod
    def from_codes(cls, codes: Ints) -> GroupBoundaries:
        """Find the runs of equal values in ``codes``."""
        starts = np.flatnonzero(np.r_[len(codes) > 0, codes[1:] != codes[:-1]])
        return cls(starts, np.diff(starts, append=len(codes)))

    def sum_rows(self, values: Floats) -> Floats:
        """Sum within each group: (..., rows) to (..., groups)."""
        return np.add.reduceat(values, self.starts, axis=-1)

    def build_summation(self, values: Floats) -> Sparse:
        """Build the (k × groups, rows) matrix that sums within groups under each of (k, rows) ``values``."""
        count, row_count = np.atleast_2d(values).shape
        pointers = np.append(np.arange(count)[:, None] * row_count + self.starts, values.size)
        indices = np.tile(np.arange(row_count, dtype=np.int32), count)
        return sparse.csr_array(
            (values.ravel(), indices, pointers.astype(np.int32)), (len(pointers) - 1, row_count)
        )

    def repeat_groups(self, values: Floats) -> Floats:
        """Give each row its group's value: (..., groups) to (..., rows)."""
        return values.repeat(self.sizes, axis=-1)


def argsort_codes(codes: Ints) -> Ints:
    """Return the stable order of non-negative ``codes``. Sorting keys that end in the index is faster."""
    if (codes[1:] >= codes[:-1]).all():
        return np.arange(len(codes))
    index_bits = len(codes).bit_length()
    if int(codes.max(initial=0)).bit_length() + index_bits > 63:
        return np.argsort(codes, kind="stable")
    return np.sort(codes.astype(np.int64) << index_bits | np.arange(len(codes))) & (2**index_bits - 1)


class GroupedDataset(InMemoryDataset):
    """Rows sorted by group. No group spans two chunks, and `Chunk.start` counts the sorted rows."""

    def __init__(
        self, chunks: Sequence[Chunk], coding: Coding, boundaries: dict[int, GroupBoundaries]
    ) -> None:
        super().__init__(chunks, coding)
        self.boundaries = boundaries  # by `Chunk.start`
        self.group_count = sum(len(each.starts) for each in boundaries.values())

    def get_boundaries(self, chunk: Chunk) -> GroupBoundaries:
        """Return the groups of one of this dataset's chunks."""
        return self.boundaries[chunk.start]

    def transform_chunks(
        self, function: Callable[[Chunk], Chunk], coding: Coding | None = None
    ) -> GroupedDataset:
        """Transform the chunks by a ``function`` that neither removes nor reorders rows."""
        return GroupedDataset(self.map_chunks(function), coding or self.coding, self.boundaries)

    def split_among_threads(self) -> GroupedDataset:
        return self


def sort_by_group(
    dataset: Dataset, codes: Ints, secondary_key: NDArray[Any] | None = None, max_row_count: int | None = None
) -> GroupedDataset:
    """Copy an in-memory ``dataset`` into chunks of whole groups, in ascending order of ``codes``.

    Rows of one group are sorted by ``secondary_key``, and otherwise keep their order. A chunk has about
    ``max_row_count`` rows, and more only by part of its last group.
    """
    whole = dataset.concatenate_rows()
    if secondary_key is None:
        order = argsort_codes(codes)
    else:
        order = np.argsort(secondary_key, kind="stable")
        order = order[argsort_codes(codes[order])]
    starts, sizes = GroupBoundaries.from_codes(codes[order])
    row_count = len(order)
    chunk_count = -(-row_count // (max_row_count or whole.X.preferred_row_count))
    # The index of each chunk's first group, and then the group count.
    cuts = np.unique(np.searchsorted(starts, np.arange(chunk_count + 1) * row_count // chunk_count))
    group_spans = [slice(first, stop) for first, stop in pairwise(cuts)]

    def build_chunk(span: slice) -> Chunk:
        start = int(starts[span.start])
        return whole.take(order[start : start + sizes[span].sum()])._replace(start=start)

    boundaries = {
        int(starts[span.start]): GroupBoundaries(starts[span] - starts[span.start], sizes[span])
        for span in group_spans
    }
    return GroupedDataset(map_in_threads(build_chunk, group_spans), dataset.coding, boundaries)
