"""Matched sets in batches of nearly equal size, so that every sum within sets is one array operation.

A chunk's rows are a (members, sets) array in row-major order. A member is a row's cases or its controls, and
its weight is their number; smaller sets are padded with members of weight 0. Predictors and offsets are
differences from the set's first member, a case. That leaves the likelihood unchanged, and makes a column
that is constant within sets exactly zero, so the working basis finds it aliased.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from glmkit._typing import Bools, Floats, Ints
from glmkit.design.blocks import DenseBlock
from glmkit.design.dataset import Chunk, Dataset, InMemoryDataset, concatenate_chunks
from glmkit.design.groups import argsort_codes
from glmkit.design.matrix import Coding
from glmkit.design.threads import map_in_threads
from glmkit.errors import GlmkitError

_MAX_BATCH_MEMBERS = 2**14
_MIN_BATCH_MEMBERS = 2**10  # below it, padding costs less than another batch
_MIN_SIZE_RATIO = 0.75  # of the smallest set in a larger batch to the largest
_MIN_BATCH_SETS = 16  # fewer large sets are faster one at a time, because sets are the innermost axis
_ROUNDING = 1e-14  # a column is constant in a set where its relative differences are this small


class SetBatch(NamedTuple):
    """How one chunk's members map to the rows of the source dataset."""

    rows: Ints  # (members, sets); padding repeats the set's first member
    is_flipped: Bools  # by set: cases and controls are exchanged and X is negated, so cases are the fewer
    has_one_case: bool  # in every set, after flipping
    is_varying: Bools  # (columns, sets)

    def reshape(self, values: Floats) -> Floats:
        """Split the last axis, the chunk's rows, into (members, sets)."""
        return values.reshape(*values.shape[:-1], *self.rows.shape)


class MatchedDataset(InMemoryDataset):
    """The sets that have both cases and controls."""

    def __init__(self, chunks: Sequence[Chunk], coding: Coding, batches: dict[int, SetBatch]) -> None:
        super().__init__(chunks, coding)
        self.batches = batches  # by `Chunk.start`

    def transform_chunks(
        self, function: Callable[[Chunk], Chunk], coding: Coding | None = None
    ) -> MatchedDataset:
        """Transform the chunks by a ``function`` that neither removes nor reorders rows."""
        return MatchedDataset(self.map_chunks(function), coding or self.coding, self.batches)

    def split_among_threads(self) -> MatchedDataset:
        return self


class Members(NamedTuple):
    """The cases of each row, followed by the controls of each row."""

    rows: Ints
    sets: Ints
    counts: Floats
    is_case: Bools

    @classmethod
    def from_chunk(cls, chunk: Chunk) -> Members:
        assert chunk.groups is not None
        totals = chunk.get_weights()
        counts = np.concatenate([totals * chunk.y, totals * (1 - chunk.y)])
        if (np.abs(counts - (rounded := np.rint(counts))) > 1e-6).any():
            raise GlmkitError(
                "The conditional likelihood needs whole numbers of cases and controls in each row. Check "
                "the response and weights=."
            )
        indices = np.flatnonzero(rounded)
        is_case = indices < len(totals)
        rows = indices - len(totals) * ~is_case
        return cls(rows, chunk.groups[rows], rounded[indices], is_case)

    def count_outcomes(self) -> tuple[Floats, Floats]:
        """Return each set's numbers of cases and of controls."""
        cases = np.bincount(self.sets, self.counts * self.is_case)
        return cases, np.bincount(self.sets, self.counts) - cases


def gather_outcomes(dataset: Dataset) -> Chunk:
    """Return the rows of an in-memory dataset as one chunk without predictors."""
    return concatenate_chunks(
        dataset.map_chunks(lambda chunk: chunk), DenseBlock(np.empty((dataset.row_count, 0)))
    )


def build_matched_dataset(dataset: Dataset) -> MatchedDataset:
    """Copy the sets of ``dataset`` that have both cases and controls into batches."""
    whole = gather_outcomes(dataset)
    [columns] = dataset.gather_chunks(lambda chunk: (dataset.coding.expand_columns(chunk.X),))
    members = Members.from_chunk(whole)
    cases, controls = members.count_outcomes()
    minority, is_flipped = np.minimum(cases, controls), cases > controls
    if not minority.any():
        raise GlmkitError(
            f"None of the {np.count_nonzero(cases + controls):,} sets has both a case and a control, so the "
            "conditional likelihood has no information. Check that strata() names the matched set, and not "
            "the subject or the outcome."
        )
    is_case = members.is_case != is_flipped[members.sets]
    order = argsort_codes(2 * members.sets + ~is_case)
    sizes = np.bincount(members.sets)
    starts = np.cumsum(sizes) - sizes
    groups = [
        sets
        for is_selected in (minority == 1, minority > 1)
        for sets in _split_by_size(np.flatnonzero(is_selected), sizes)
    ]
    chunk_starts = np.cumsum([0, *(sizes[sets[0]] * len(sets) for sets in groups)]).tolist()

    def build_batch(index: int) -> tuple[Chunk, SetBatch]:
        sets = groups[index]
        positions = np.arange(sizes[sets[0]])[:, None]
        is_member = positions < sizes[sets]
        indices = order[starts[sets] + positions * is_member]
        rows, signs = members.rows[indices], 1.0 - 2 * is_flipped[sets]
        x = columns.take(rows, axis=1)
        threshold = _ROUNDING * np.abs(x[:, 0])
        differences = _subtract_first_member(x, signs)
        is_varying = np.maximum(x.max(axis=1), -x.min(axis=1)) > threshold
        if not is_varying.all():
            x *= is_varying[:, None]
        chunk = Chunk(
            DenseBlock(differences.T),
            (is_case[indices] & is_member).ravel().astype(float),
            (members.counts[indices] * is_member).ravel(),
            None if whole.offset is None else _subtract_first_member(whole.offset[rows], signs),
            clusters=None if whole.clusters is None else whole.clusters[..., rows.ravel()],
            groups=np.tile(sets, len(positions)),
            start=chunk_starts[index],
        )
        return chunk, SetBatch(rows, is_flipped[sets], bool(minority[sets[0]] == 1), is_varying)

    chunks, batches = zip(*map_in_threads(build_batch, range(len(groups))))
    return MatchedDataset(chunks, Coding(len(columns)), dict(zip(chunk_starts, batches)))


def _subtract_first_member(values: Floats, signs: Floats) -> Floats:
    """Convert (..., members, sets) in place to signed differences, and return them as (..., rows)."""
    values -= values[..., :1, :].copy()
    if signs.min() < 0:
        values *= signs
    return values.reshape(*values.shape[:-2], values.shape[-2] * len(signs))


def _split_by_size(sets: Ints, sizes: Ints) -> Iterator[Ints]:
    """Yield batches of ``sets``, each with its largest set first."""
    sets = sets[np.argsort(-sizes[sets], kind="stable")]
    negated_sizes, start = -sizes[sets], 0
    while start < len(sets):
        size = -int(negated_sizes[start])
        similar_count = int(np.searchsorted(negated_sizes, -_MIN_SIZE_RATIO * size, "right")) - start
        batch_count = -(-similar_count * size // _MAX_BATCH_MEMBERS)
        count = max(-(-similar_count // batch_count), _MIN_BATCH_MEMBERS // size)
        count = 1 if count < _MIN_BATCH_SETS and size * _MIN_BATCH_SETS > 4 * _MIN_BATCH_MEMBERS else count
        yield sets[start : start + count]
        start += count
