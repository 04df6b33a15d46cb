"""The observations of a model, in chunks. Every pass over the data goes through a `Dataset`."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from glmkit._typing import Bools, Floats, Ints
from glmkit.design.blocks import Block, split_row_range
from glmkit.design.matrix import Coding
from glmkit.design.threads import get_thread_count, map_in_threads

_PROBE_ROW_COUNT = 2048


class Chunk(NamedTuple):
    """Consecutive observations. Rows are the last axis of every array, and None is the neutral value."""

    X: Block
    y: Floats
    weights: Floats | None = None  # prior weights × trials × counts; all positive
    offset: Floats | None = None
    counts: Floats | None = None  # how many observations each row stands for
    trials: Floats | None = None
    clusters: Ints | None = None
    groups: Ints | None = None  # the codes of the formula's grouping term
    times: Floats | None = None  # within clusters
    survey_strata: Ints | None = None  # in a survey without PSUs; with them, `clusters` holds the PSUs
    replicate_weights: Floats | None = None  # (replicates, rows), as the user gave them
    separated: Bools | None = None  # (constraints, rows): the separation constraints that are at infinity
    start: int = 0  # the index of the first row; no two rows of a dataset share an index

    def take(self, rows: slice | Ints) -> Chunk:
        """Select rows by slice or by index."""
        arrays: list[Any] = [None if values is None else values[..., rows] for values in self[1:-1]]
        start = self.start + (rows.start if isinstance(rows, slice) else 0)
        return Chunk._make([self.X[rows], *arrays, start])

    @property
    def total_weight(self) -> float:
        return len(self.y) if self.weights is None else self.weights.sum()

    @property
    def observation_count(self) -> float:
        return len(self.y) if self.counts is None else self.counts.sum()

    def get_weights(self) -> Floats:
        """Return `weights`, with ones in place of None."""
        return np.ones(len(self.y)) if self.weights is None else self.weights

    def get_prior_weights(self) -> Floats:
        """Return the weight of one of the observations that each row stands for, its trials included."""
        return self.get_weights() if self.counts is None else self.get_weights() / self.counts

    def drop_prior_weights(self) -> Chunk:
        """Return the chunk weighted only by its counts and trials."""
        return self._replace(weights=self.counts if self.trials is None else self.apply_counts(self.trials))

    def apply_counts(self, values: Floats) -> Floats:
        """Sum single observations' values over each row's repeats."""
        return values if self.counts is None else values * self.counts

    def compute_weighted_sum(self, values: Floats) -> Floats:
        return values.sum(axis=-1) if self.weights is None else np.dot(values, self.weights)

    def apply_weights(self, values: Floats) -> Floats:
        return values if self.weights is None else values * self.weights

    def compute_predictor(self, coef: Floats, offset: bool = True) -> Floats:
        """Compute η from coefficients of the stored columns: (batch, m, columns) to (batch, m, rows)."""
        batch_size, m, column_count = coef.shape
        eta = self.X.multiply_coefficients(coef.reshape(batch_size * m, column_count))
        eta = eta.reshape(batch_size, m, len(self.y))
        if offset and self.offset is not None:
            eta += self.offset
        return eta


def concatenate_chunks(chunks: Sequence[Chunk], X: Block | None = None) -> Chunk:
    """Join ``chunks`` into one, with ``X`` in place of their own predictors if it is given."""
    X = X or chunks[0].X.concatenate_rows([chunk.X for chunk in chunks[1:]])
    fields = zip(*(chunk[1:-1] for chunk in chunks))
    return Chunk._make([X, *(None if f[0] is None else np.concatenate(f, axis=-1) for f in fields), 0])


def sum_tuples(results: Iterable[Any]) -> Any:
    """Sum tuples elementwise, in order, so that rounding does not depend on thread timing."""
    total = None
    for result in results:
        total = result if total is None else tuple(a + b for a, b in zip(total, result))
    return total


class Dataset(Protocol):
    """Chunks of observations, wherever they are stored.

    The functions that the methods take see one chunk at a time, and refer to nothing larger than
    coefficients, so that they can be sent to threads or to other machines.
    """

    coding: Coding  # from the chunks' stored columns to the model's columns
    row_count: int
    chunk_row_count: int  # of a typical chunk
    gram_cost: float  # the time of one X'WX, in passes of Xβ and X'r
    batch_cells: int = 2**17  # the most values of η that one chunk should hold, over a batch of refits
    is_in_memory: bool = False  # if so, functions may return or retain rows

    def map_chunks[Result](self, function: Callable[[Chunk], Result]) -> list[Result]:
        """Return the function's result for each chunk, in row order."""

    def sum_chunks[Sums: tuple[Any, ...]](self, function: Callable[[Chunk], Sums]) -> Sums:
        """Sum each of the function's results over the chunks."""

    def transform_chunks(self, function: Callable[[Chunk], Chunk], coding: Coding | None = None) -> Dataset:
        """Return the dataset of the function's results, with a new ``coding`` if the columns change."""

    def get_probe_chunk(self) -> Chunk:
        """Return a few representative rows without a pass, for approximations that are verified later."""

    def sample_rows(self, size: int, predictor_count: int = 1) -> Dataset:
        """Draw about ``size`` rows from all over the data into memory; the same rows on every call."""
        fraction = size / self.row_count
        parts = self.map_chunks(lambda chunk: chunk.take(_draw_stratified_indices(len(chunk.y), fraction)))
        return InMemoryDataset.split(concatenate_chunks(parts), self.coding, predictor_count)

    def shuffle_chunks[Part, Sums: tuple[Any, ...]](
        self, split: Callable[[Chunk], tuple[Part, ...]], reduce: Callable[[Part], Sums]
    ) -> Sums:
        """Split each chunk into buckets, sum each bucket over the chunks, and sum ``reduce`` of each."""
        return sum_tuples(map_in_threads(reduce, self.sum_chunks(split)))

    def gather_chunks(self, function: Callable[[Chunk], Sequence[Any]]) -> Sequence[Any]:
        """Concatenate each of the function's arrays along its last axis, the rows. None stays None."""
        fields = zip(*self.map_chunks(function))
        return [None if parts[0] is None else np.concatenate(parts, axis=-1) for parts in fields]

    @property
    def column_count(self) -> int:
        return self.coding.column_count

    def compute_gram(self, weights: Callable[[Chunk], Floats] | None = None) -> Floats:
        """Compute X'WX in the model's columns. Without ``weights`` it is X'X, whatever the rows' own."""

        def compute_on_chunk(chunk: Chunk) -> tuple[Floats]:
            row_weights = np.ones(len(chunk.y)) if weights is None else weights(chunk)
            return (chunk.X.compute_gram(row_weights[None]),)

        return self.coding.reduce_matrices(self.sum_chunks(compute_on_chunk)[0])[0]

    def concatenate_rows(self, X: Block | None = None) -> Chunk:
        """Return all rows as one chunk, with ``X`` as their predictors if given. It need not be a copy."""
        chunks = self.map_chunks(lambda chunk: chunk)
        return chunks[0] if len(chunks) == 1 and X is None else concatenate_chunks(chunks, X)

    def split_among_threads(self) -> Dataset:
        """Return the same rows, with a chunk for each thread if they can be split again."""
        return self

    def count_batch_problems(self, cells_per_row: int, size_factor: int = 1) -> int:
        """Return how many problems can share a pass, within ``size_factor`` times `batch_cells`."""
        return max(size_factor * self.batch_cells // (self.chunk_row_count * cells_per_row), 1)

    def with_coding(self, coding: Coding) -> Dataset:
        """Return the same chunks under another map from the stored columns to the model's."""
        return self.transform_chunks(lambda chunk: chunk, coding)

    def select_columns(self, columns: Ints) -> Dataset:
        return self.with_coding(self.coding.select_columns(columns))

    def extract_columns(self, columns: Ints) -> Dataset:
        """Like `select_columns`, but copy what is needed, so that later passes do not read the rest."""
        stored, coding = self.coding.split_selection(columns)
        return self.transform_chunks(lambda chunk: chunk._replace(X=chunk.X.take_columns(stored)), coding)


class InMemoryDataset(Dataset):
    """Chunks that are held in memory and processed by threads."""

    is_in_memory = True

    def __init__(self, chunks: Sequence[Chunk], coding: Coding) -> None:
        self.chunks, self.coding = chunks, coding
        self.row_count = sum(len(chunk.y) for chunk in chunks)
        self.chunk_row_count = len(chunks[0].y)
        self.gram_cost = chunks[0].X.gram_cost

    @classmethod
    def split(cls, whole: Chunk, coding: Coding, predictor_count: int = 1) -> InMemoryDataset:
        """Cut the observations into chunks whose temporaries fit in cache."""
        row_count, chunk_row_count = len(whole.y), whole.X.preferred_row_count
        if predictor_count > 1:
            chunk_row_count = min(max(chunk_row_count // predictor_count, 2048), chunk_row_count)
        if row_count <= chunk_row_count:
            return cls([whole], coding)
        return cls([whole.take(rows) for rows in split_row_range(row_count, chunk_row_count)], coding)

    def split_among_threads(self) -> InMemoryDataset:
        """Give each thread a chunk. Very wide rows come as one, since each chunk's X'WX would be so large."""
        if len(self.chunks) > 1:
            return self
        parts = split_row_range(
            self.row_count, max(-(-self.row_count // get_thread_count()), _PROBE_ROW_COUNT)
        )
        return InMemoryDataset([self.chunks[0].take(rows) for rows in parts], self.coding)

    def map_chunks[Result](self, function: Callable[[Chunk], Result]) -> list[Result]:
        return map_in_threads(function, self.chunks)

    def sum_chunks[Sums: tuple[Any, ...]](self, function: Callable[[Chunk], Sums]) -> Sums:
        chunks = self.chunks
        if len(chunks) == 1:
            return self.map_chunks(function)[0]
        # Summing within groups bounds the number of partial sums that are held at once.
        groups = list(split_row_range(len(chunks), -(-len(chunks) // max(64, 4 * get_thread_count()))))
        return sum_tuples(map_in_threads(lambda group: sum_tuples(map(function, chunks[group])), groups))

    def gather_chunks(self, function: Callable[[Chunk], Sequence[Any]]) -> Sequence[Any]:
        if len(self.chunks) == 1:
            return self.map_chunks(function)[0]
        templates = function(self.chunks[0].take(slice(0, 1)))
        outputs = [
            None if t is None else np.empty((*t.shape[:-1], self.row_count), t.dtype) for t in templates
        ]
        stops = np.cumsum([len(chunk.y) for chunk in self.chunks])

        def write_chunk(index: int) -> None:  # while its results are still in cache
            for output, part in zip(outputs, function(self.chunks[index])):
                if output is not None:
                    output[..., stops[index] - part.shape[-1] : stops[index]] = part

        map_in_threads(write_chunk, range(len(stops)))
        return outputs

    def transform_chunks(self, function: Callable[[Chunk], Chunk], coding: Coding | None = None) -> Dataset:
        return InMemoryDataset(self.map_chunks(function), coding or self.coding)

    def get_probe_chunk(self) -> Chunk:
        return self.chunks[len(self.chunks) // 2].take(slice(0, _PROBE_ROW_COUNT))


@lru_cache(maxsize=4)
def _draw_stratified_indices(row_count: int, fraction: float) -> Ints:
    """Draw one row from each run of consecutive rows, so that sorted or periodic data cause no bias."""
    count = min(max(round(row_count * fraction), 1), row_count)
    jitter = np.random.default_rng(0).random(count)
    return ((np.arange(count) + jitter) * (row_count / max(count, 1))).astype(np.intp)
