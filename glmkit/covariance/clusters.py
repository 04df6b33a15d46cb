"""Sums over clusters whose rows may be in any chunks, in bounded memory.

A chunk reduces the clusters whose codes lie outside every other chunk's range. The parts of the others are
hashed into buckets, and `Dataset.shuffle_chunks` reduces each bucket where it is assembled, so that no
per-cluster result reaches the caller. A large part is shuffled as its sums. A small part is shuffled as its
rows, which are summed only once, in their bucket.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from math import ceil
from typing import NamedTuple, Protocol

import numpy as np

from glmkit._typing import Bools, Floats, Ints
from glmkit.covariance.scores import (
    GroupSums,
    assign_groups,
    reduce_scores,
    renumber_groups,
    sum_scores,
)
from glmkit.design.dataset import Chunk, Dataset, sum_tuples
from glmkit.design.sparse import densify
from glmkit.objectives.linearization import Linearization, LinearizedRows

_MAX_PASS_CELLS = 2**25  # of the parts that one pass combines...
_MAX_PASS_COUNT = 32  # ...unless that takes more passes than this, whose time would be quadratic
_MAX_BUCKET_CELLS = 2**21
_MAX_BUCKET_COUNT = 32  # in one pass; each is a task for every partition on Dask
_MIN_SUMMED_SCORE_COUNT = 4
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio


class Products(NamedTuple):
    """The sum of one outer product for each cluster."""

    matrix: Floats
    singular_count: int = 0  # clusters without which some parameter is not identified


@dataclass(frozen=True)
class ClusterParts:
    """Some parts of clusters as rows with their clusters, and the others as sums."""

    rows: tuple[tuple[LinearizedRows, Ints], ...]  # the results of `ClusterReducer.prepare_rows`
    sums: GroupSums = field(default_factory=GroupSums)  # the results of `ClusterReducer.sum_rows`

    def __add__(self, other: ClusterParts) -> ClusterParts:
        return ClusterParts(self.rows + other.rows, self.sums + other.sums)

    def concatenate_rows(self) -> tuple[LinearizedRows, Ints]:
        if len(self.rows) == 1:
            return self.rows[0]
        rows, clusters = zip(*self.rows)
        X = rows[0].X.concatenate_rows([each.X for each in rows[1:]])
        score, weight = np.hstack([each.score for each in rows]), np.hstack([each.weight for each in rows])
        return LinearizedRows(X, score, weight), np.concatenate(clusters)


class ClusterReducer(Protocol):
    @property
    def min_summed_row_count(self) -> int:
        """The size from which a cluster's part in one chunk is shuffled as its sums."""

    @property
    def sum_cell_count(self) -> int:
        """The size of one cluster's sums."""

    def prepare_rows(self, rows: LinearizedRows, clusters: Ints) -> LinearizedRows:
        """Return what the other methods need of ``rows``, with their counts applied."""

    def sum_rows(self, rows: LinearizedRows, clusters: Ints) -> GroupSums:
        """Sum each cluster's prepared ``rows``."""

    def reduce_parts(self, parts: ClusterParts) -> Products:
        """Reduce clusters whose ``parts`` are complete."""


class ScoreReducer(NamedTuple):
    """The outer products of the clusters' summed scores."""

    linearization: Linearization
    scales: Floats | None = None  # of each cluster's score, by its code modulo their count

    @property
    def min_summed_row_count(self) -> int:
        return _MIN_SUMMED_SCORE_COUNT

    @property
    def sum_cell_count(self) -> int:
        return self.linearization.parameter_count

    def prepare_rows(self, rows: LinearizedRows, clusters: Ints) -> LinearizedRows:
        score = rows.score if self.scales is None else rows.score * self.scales[clusters % len(self.scales)]
        return LinearizedRows(rows.X, rows.apply_counts(score), rows.weight[:0])

    def sum_rows(self, rows: LinearizedRows, clusters: Ints) -> GroupSums:
        return sum_scores(rows.X, rows.score, clusters)

    def reduce_parts(self, parts: ClusterParts) -> Products:
        return self.sum_products(self.sum_rows(*parts.concatenate_rows()) + parts.sums)

    def sum_products(self, totals: GroupSums) -> Products:
        sums, linearization = totals.combine()[1], self.linearization
        return Products(reduce_scores(linearization, reduce_scores(linearization, densify(sums.T @ sums)).T))


@dataclass(frozen=True)
class _Bucket:
    """The parts of some clusters, and the totals of clusters that are already reduced."""

    parts: ClusterParts
    codes: tuple[Ints, ...]  # of the clusters in `parts`, with repeats
    totals: tuple[Floats | float, int, int] = (0.0, 0, 0)  # `Products`, and the cluster count

    def __add__(self, other: _Bucket) -> _Bucket:
        totals = sum_tuples([self.totals, other.totals])
        return _Bucket(self.parts + other.parts, self.codes + other.codes, totals)


def combine_cluster_codes(first: Ints, second: Ints) -> Ints:
    """Combine codes below 2³⁰ exactly. The multiplier is odd, so that hashed codes lose no bits."""
    return (first * (2**32 + 1) + second) & (2**63 - 1)


def sum_cluster_products(
    dataset: Dataset,
    linearization: Linearization,
    get_clusters: Callable[[Chunk], Ints],
    reducer: ClusterReducer,
) -> tuple[Products, int]:
    """Return the sum of the ``reducer``'s products over all clusters, and the cluster count."""

    def find_code_range(chunk: Chunk) -> tuple[int, int]:
        codes = get_clusters(chunk)
        return int(codes.min()), int(codes.max())

    minimums, maximums = np.sort(dataset.map_chunks(find_code_range), axis=0).T

    def is_shared(codes: Ints) -> Bools:
        return minimums.searchsorted(codes, "right") - maximums.searchsorted(codes, "left") > 1

    def count_shared_cells(chunk: Chunk) -> tuple[int]:
        codes, sizes = np.unique(get_clusters(chunk), return_counts=True)
        row_cells = sizes * (linearization.parameter_count + 3)
        cells = np.where(sizes < reducer.min_summed_row_count, row_cells, reducer.sum_cell_count)
        return (int(cells[is_shared(codes)].sum()),)

    [cell_count] = dataset.sum_chunks(count_shared_cells)
    pass_count = min(ceil(cell_count / _MAX_PASS_CELLS), _MAX_PASS_COUNT) or 1
    bucket_count = min(ceil(cell_count / pass_count / _MAX_BUCKET_CELLS), _MAX_BUCKET_COUNT) or 1

    def assign_buckets(codes: Ints) -> Ints:
        """Return each code's bucket among those of all passes, or -1 if only one chunk can have it."""
        hashes = (codes.astype(np.uint64) * _HASH_MULTIPLIER >> np.uint64(32)).astype(np.int64)
        return np.where(is_shared(codes), hashes % (pass_count * bucket_count), -1)

    def reduce_bucket(bucket: _Bucket) -> tuple[Floats, int, int]:
        cluster_count = len(renumber_groups(np.concatenate(bucket.codes))[1])
        return sum_tuples([bucket.totals, (*reducer.reduce_parts(bucket.parts), cluster_count)])

    def split_chunk(first_bucket: int, chunk: Chunk) -> tuple[_Bucket, ...]:
        rows, chunk_clusters = linearization.linearize_chunk(chunk), get_clusters(chunk)
        inverse, codes = renumber_groups(chunk_clusters)
        sizes = np.bincount(inverse)
        inverse, clusters = assign_groups(rows, inverse), assign_groups(rows, chunk_clusters)
        rows, buckets = reducer.prepare_rows(rows, clusters), assign_buckets(codes)

        def take_rows(indices: Ints) -> tuple[LinearizedRows, Ints]:
            return (
                (rows, clusters) if len(indices) == len(clusters) else (rows.take(indices), clusters[indices])
            )

        # Each cluster's destination: a bucket of this pass, this chunk, or none.
        local, skipped = bucket_count, bucket_count + 1
        destinations = buckets - first_bucket
        destinations[(destinations < 0) | (destinations >= bucket_count)] = skipped
        if first_bucket == 0:
            destinations[buckets < 0] = local
        is_summed = (sizes >= reducer.min_summed_row_count) & (destinations < local)
        code_indices = _partition_indices(destinations, skipped)
        row_indices = _partition_indices(np.where(is_summed, skipped, destinations)[inverse], skipped)
        parts = [ClusterParts((take_rows(indices),)) for indices in row_indices]
        if len(summed_rows := np.flatnonzero(is_summed[inverse])):
            groups, sums = reducer.sum_rows(*take_rows(summed_rows)).combine()
            for index, indices in enumerate(_partition_indices(assign_buckets(groups) - first_bucket, local)):
                if len(indices):
                    parts[index] += ClusterParts((), GroupSums.from_distinct(groups[indices], sums[indices]))
        *shuffled, unshared = (_Bucket(part, (codes[indices],)) for part, indices in zip(parts, code_indices))
        if len(code_indices[local]):
            shuffled[0] = replace(shuffled[0], totals=reduce_bucket(unshared))
        return tuple(shuffled)

    matrix, singular_count, cluster_count = sum_tuples(
        dataset.shuffle_chunks(partial(split_chunk, index * bucket_count), reduce_bucket)
        for index in range(pass_count)
    )
    return Products(matrix, singular_count), cluster_count


def _partition_indices(keys: Ints, key_count: int) -> list[Ints]:
    """Return the ascending indices of each of the ``keys`` below ``key_count``. All keys are below 256."""
    order: Ints = np.argsort(keys.astype(np.uint8), kind="stable")  # a radix sort
    stops = np.bincount(keys, minlength=key_count)[:key_count].cumsum()
    return [order[start:stop] for start, stop in pairwise([0, *stops])]
