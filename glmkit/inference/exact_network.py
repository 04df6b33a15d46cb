"""The exact distribution of a linear statistic of counts, given linear constraints on the counts.

This is a network algorithm (Hirji, Mehta and Patel 1987). Each cell is a stage, a node holds the partial sums
of the constraints that have begun and not ended, and an arc is one count of the cell. Runs of cells that
share no constraint are independent, and their distributions are convolved. All weights are logarithms.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from glmkit._typing import Floats, Ints
from glmkit.errors import GlmkitError

MAX_ARC_COUNT = 100_000_000  # of one call
MAX_STAGE_ARC_COUNT = 4_000_000  # bounds the memory
_MAX_KEY = 2**62


class CountCells(NamedTuple):
    """Independent binomial or Poisson counts, with every coefficient of the model at zero."""

    counts: Ints
    limits: Ints  # the trials, or an upper bound on a Poisson count
    log_rates: Floats  # the log odds of one trial, or the log of the Poisson mean
    is_binomial: bool

    def take(self, indices: slice | Ints) -> CountCells:
        return CountCells(
            self.counts[indices], self.limits[indices], self.log_rates[indices], self.is_binomial
        )

    def compute_log_weights(self, index: int, counts: Ints) -> Floats:
        """Compute one cell's log probabilities of ``counts``, up to a constant."""
        weights = (counts - self.counts[index]) * self.log_rates[index] - special.gammaln(counts + 1)
        return weights - special.gammaln(self.limits[index] - counts + 1) if self.is_binomial else weights


class Distribution(NamedTuple):
    """The support of a statistic, ascending and less its observed value, with unnormalized log weights."""

    support: Ints
    log_weights: Floats


@dataclass
class ArcBudget:
    """The number of arcs that a call may still evaluate."""

    remaining: int = MAX_ARC_COUNT

    def check_size(self, stage_arc_count: int, total_arc_count: int) -> None:
        if stage_arc_count > MAX_STAGE_ARC_COUNT or total_arc_count > self.remaining:
            raise build_size_error(f"{MAX_ARC_COUNT:,} partial sums, or {MAX_STAGE_ARC_COUNT:,} at a time")


def build_size_error(limit: str) -> GlmkitError:
    return GlmkitError(
        f"Exact inference for this model exceeds its limit of {limit}. Use Firth's method "
        "(penalty='firth'), adjust for fewer or coarser covariates, or select the exposure with variables=."
    )


def compute_distribution(
    cells: CountCells, constraints: sparse.csr_array, scores: Ints, budget: ArcBudget
) -> Distribution:
    """Enumerate ``scores @ counts`` over the counts that give ``constraints @ counts`` its observed value."""
    starts, ends = (
        constraints.indices[positions] for positions in (constraints.indptr[:-1], constraints.indptr[1:] - 1)
    )
    opened, closed = (np.bincount(indices, minlength=len(scores)) for indices in (starts, ends))
    boundaries = np.append(0, np.flatnonzero(np.cumsum(opened - closed) == 0) + 1)
    stages = _build_stages(cells, constraints)
    cache: dict[bytes, Distribution] = {}
    parts = []
    for start, stop in pairwise(boundaries):
        if not scores[start:stop].any():
            continue
        block, block_stages = cells.take(slice(start, stop)), stages.take(start, stop)
        arrays = block.counts, block.limits, block.log_rates, *block_stages, scores[start:stop]
        key = b"".join(values.tobytes() for values in arrays)
        if key not in cache:  # matched sets repeat a few patterns
            cache[key] = _traverse_network(block, block_stages, scores[start:stop], budget)
        parts.append(cache[key])
    return _convolve(parts, budget)


def estimate_log_size(cells: CountCells, constraints: sparse.csr_array, scores: Ints) -> float:
    """Estimate the logarithm of the largest stage's node count, by which orders of the cells are compared."""
    stages = _build_stages(cells, constraints)
    ranges, log_size = np.diff(stages.count_bounds)[:, 0], np.zeros(len(scores))
    for row in abs(constraints).toarray():
        reached = np.cumsum(row * ranges)
        log_size += np.log1p(np.minimum(reached, reached[-1] - reached))
    log_size += np.log1p(np.cumsum(np.abs(scores) * ranges))
    return float(np.minimum(log_size, np.cumsum(np.log1p(ranges))).max())


class _Stages(NamedTuple):
    """The bounds at each cell. Counts and partial sums are differences from the observed ones."""

    count_bounds: Ints  # (cells, 2)
    pointers: Ints  # cell i has the entries pointers[i]:pointers[i + 1], one for each of its constraints
    constraint_indices: Ints
    coefficients: Ints
    sum_bounds: Ints  # (entries, 2): the partial sums from which the later cells can return to zero

    def take(self, start: int, stop: int) -> _Stages:
        entries = slice(self.pointers[start], self.pointers[stop])
        indices = self.constraint_indices[entries]
        return _Stages(
            self.count_bounds[start:stop],
            self.pointers[start : stop + 1] - self.pointers[start],
            indices - indices[:1].sum(),
            self.coefficients[entries],
            self.sum_bounds[entries],
        )


def _build_stages(cells: CountCells, constraints: sparse.csr_array) -> _Stages:
    columns, coefficients, pointers = constraints.indices, constraints.data[:, None], constraints.indptr
    rows = np.repeat(np.arange(len(pointers) - 1), np.diff(pointers))
    bounds = np.column_stack([-cells.counts, cells.limits - cells.counts])

    def accumulate_terms() -> tuple[Ints, Ints]:
        """Return the bounds of each constraint's sum over the cells before, and after, each entry."""
        terms = np.sort(coefficients * bounds[columns], axis=1)
        sums = np.cumulative_sum(terms, axis=0, include_initial=True)
        return sums[:-1] - sums[pointers[rows]], sums[pointers[rows + 1]] - sums[1:]

    for _ in range(3):  # a count is bounded by what the other cells of its constraints can compensate
        before, after = accumulate_terms()
        largest, smallest = -(before + after).T
        low, high = _divide_bounds(smallest, largest, coefficients[:, 0])
        np.maximum.at(bounds[:, 0], columns, low)
        np.minimum.at(bounds[:, 1], columns, high)
    order = np.argsort(columns, kind="stable")
    cell_pointers = np.searchsorted(columns[order], np.arange(len(bounds) + 1))
    sum_bounds = -accumulate_terms()[1][order, ::-1]
    return _Stages(bounds, cell_pointers, rows[order], constraints.data[order], sum_bounds)


def _divide_bounds(low: Ints, high: Ints, divisors: Ints) -> tuple[Ints, Ints]:
    """Return the least and greatest integer k for which ``low <= k * divisors <= high``."""
    low, high = np.where(divisors > 0, low, high), np.where(divisors > 0, high, low)
    return -(-low // divisors), high // divisors


def _traverse_network(cells: CountCells, stages: _Stages, scores: Ints, budget: ArcBudget) -> Distribution:
    sums: dict[int | None, Ints] = {None: np.zeros(1, np.int64)}  # by constraint; None is the statistic
    log_weights = np.zeros(1)
    for index, (least, greatest) in enumerate(stages.count_bounds):
        low, high = np.full(len(log_weights), least), np.full(len(log_weights), greatest)
        increments: dict[int | None, int] = {None: scores[index]}
        for entry in range(stages.pointers[index], stages.pointers[index + 1]):
            constraint, coefficient = stages.constraint_indices[entry], stages.coefficients[entry]
            lower_sum, upper_sum = stages.sum_bounds[entry]
            partial_sums = sums.setdefault(constraint, np.zeros(len(log_weights), np.int64))
            lower, upper = _divide_bounds(lower_sum - partial_sums, upper_sum - partial_sums, coefficient)
            low, high = np.maximum(low, lower), np.minimum(high, upper)
            increments[constraint] = coefficient
            if lower_sum == upper_sum:  # the constraint is met in every node that remains
                del sums[constraint]

        arc_counts = np.maximum(high - low + 1, 0)
        arc_count = int(arc_counts.sum())
        budget.check_size(arc_count, arc_count * (len(scores) - index))  # projected, so as to refuse early
        budget.remaining -= arc_count
        parents = np.repeat(np.arange(len(low)), arc_counts)
        changes = np.arange(len(parents)) + (low + arc_counts - np.cumsum(arc_counts))[parents]
        counts = np.arange(changes.min(), changes.max() + 1) + cells.counts[index]
        log_weights = log_weights[parents] + cells.compute_log_weights(index, counts)[changes - changes.min()]

        keys: Ints = np.zeros(len(parents), np.int64)
        for constraint, values in sums.items():
            keys = _extend_keys(keys, values[parents] + increments.get(constraint, 0) * changes)
        order = np.argsort(keys, kind="stable")
        node_starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        log_weights = np.logaddexp.reduceat(log_weights[order], node_starts)
        parents, changes = parents[order[node_starts]], changes[order[node_starts]]
        sums = {key: values[parents] + increments.get(key, 0) * changes for key, values in sums.items()}
    return Distribution(sums[None], log_weights - log_weights.max())


def _extend_keys(keys: Ints, values: Ints) -> Ints:
    """Append ``values`` to mixed-radix ``keys`` as their least significant digit."""
    values = values - values.min()
    radix = int(values.max()) + 1
    if (int(keys.max()) + 1) * radix > _MAX_KEY:
        keys = np.unique_inverse(keys).inverse_indices
    return keys * radix + values


def _convolve(parts: list[Distribution], budget: ArcBudget) -> Distribution:
    """Compute the distribution of a sum of independent statistics."""
    parts = sorted((part for part in parts if len(part.support) > 1), key=lambda part: -len(part.support))
    if len(parts) < 2:
        return parts[0] if parts else Distribution(np.zeros(1, np.int64), np.zeros(1))
    lengths = 1 + np.cumsum([np.ptp(part.support) for part in parts])
    arc_count = int(lengths[:-1] @ [len(part.support) for part in parts[1:]])
    budget.check_size(int(lengths[-1]), arc_count)
    budget.remaining -= arc_count

    total = np.full(lengths[0], -np.inf)
    total[parts[0].support - parts[0].support[0]] = parts[0].log_weights
    for (support, log_weights), length in zip(parts[1:], lengths[1:]):
        previous, total = total, np.full(length, -np.inf)
        for shift, log_weight in zip(support - support[0], log_weights):
            window = total[shift : shift + len(previous)]
            np.logaddexp(window, previous + log_weight, out=window)
    indices = np.flatnonzero(total > -np.inf)
    return Distribution(indices + sum(part.support[0] for part in parts), total[indices])
