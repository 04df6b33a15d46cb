"""Working correlations of a GEE: how to estimate each, and how to remove it from a cluster's rows.

Each works on one chunk of whole clusters.
"""

from collections.abc import Iterator
from itertools import accumulate
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
import pandas as pd
from scipy import sparse
lazy from scipy import optimize

from glmkit._typing import Floats, Ints, Sparse
from glmkit.design.dataset import Chunk
from glmkit.design.groups import GroupBoundaries, GroupedDataset
from glmkit.errors import GlmkitError
from glmkit.tables.columns import select_code_dtype
from glmkit.tolerances import MAX_WORKING_CORRELATION, MIN_WORKING_EIGENVALUE

_MAX_ROW_DISTANCE = 32  # the AR(1) estimate uses the pairs of rows that are at most this far apart
_LAG_BITS = 10  # and rounds their lags to this precision, so that few are distinct
_GRID = np.linspace(-1, 1, 41)


class CorrelationEstimate(NamedTuple):
    value: float
    is_bounded: bool = False  # whether the moment estimate was outside the valid range


class InverseCorrelation(NamedTuple):
    """R⁻¹ of a chunk's observations, as diag(`diagonal`) + `sign` × B'B for the sparse `factor` B."""

    diagonal: Floats | None
    sign: float
    factor: Sparse


class WorkingCorrelation(Protocol):
    """A correlation matrix R for each cluster of a dataset, with one parameter."""

    name: ClassVar[str]
    lag: float = np.nan  # the difference in time at which the parameter is the correlation

    def __init__(self, dataset: GroupedDataset) -> None: ...

    def sum_products(self, chunk: Chunk, residuals: Floats) -> Floats:
        """Sum the products of pairs of Pearson residuals within clusters."""

    def estimate_parameter(self, products: Floats) -> CorrelationEstimate:
        """Estimate the parameter from the total of `sum_products`, divided by the residuals' variance."""

    def whiten_rows(self, chunk: Chunk, values: Floats, parameter: float) -> Floats:
        """Multiply (rows, columns) ``values`` by a square root of R⁻¹. They may be overwritten."""

    def invert_matrix(self, chunk: Chunk, parameter: float) -> InverseCorrelation:
        """Return R⁻¹ in a form that keeps sparse columns sparse, which `whiten_rows` does not."""


class Exchangeable(WorkingCorrelation):
    """One correlation for all pairs. R has eigenvalues 1 + (n − 1)α along the mean and 1 − α across it."""

    name = "exchangeable"

    def __init__(self, dataset: GroupedDataset) -> None:
        self.boundaries = dataset.boundaries
        self.sizes = {
            chunk.start: dataset.get_boundaries(chunk).sum_rows(chunk.apply_counts(np.ones(len(chunk.y))))
            for chunk in dataset.chunks
        }
        sizes = np.concatenate(list(self.sizes.values()))
        self.pair_count = float(sizes @ (sizes - 1)) / 2
        self.minimum = (MIN_WORKING_EIGENVALUE - 1) / max(sizes.max() - 1, 1)

    def sum_products(self, chunk: Chunk, residuals: Floats) -> Floats:
        counted = chunk.apply_counts(residuals)
        sums = self.boundaries[chunk.start].sum_rows(counted)
        return np.array([sums @ sums - counted @ residuals]) / 2

    def estimate_parameter(self, products: Floats) -> CorrelationEstimate:
        mean = float(products[0]) / max(self.pair_count, 1)
        value = min(max(mean, self.minimum), MAX_WORKING_CORRELATION) if self.pair_count else 0.0
        return CorrelationEstimate(value, bool(self.pair_count) and value != mean)

    def whiten_rows(self, chunk: Chunk, values: Floats, parameter: float) -> Floats:
        boundaries, sizes = self.boundaries[chunk.start], self.sizes[chunk.start]
        fractions = (1 - np.sqrt((1 - parameter) / (1 + (sizes - 1) * parameter))) / sizes
        summation = boundaries.build_summation(chunk.apply_counts(boundaries.repeat_groups(fractions)))
        values -= (summation @ values).repeat(boundaries.sizes, axis=0)
        values *= np.sqrt(chunk.apply_counts(np.array([1 / (1 - parameter)])))[:, None]
        return values

    def invert_matrix(self, chunk: Chunk, parameter: float) -> InverseCorrelation:
        boundaries, sizes = self.boundaries[chunk.start], self.sizes[chunk.start]
        roots = np.sqrt(abs(parameter) / (1 - parameter) / (1 + (sizes - 1) * parameter))
        return InverseCorrelation(
            chunk.apply_counts(np.array([1 / (1 - parameter)])),
            -float(np.sign(parameter)),
            boundaries.build_summation(chunk.apply_counts(boundaries.repeat_groups(roots))),
        )


class _RowPairs(NamedTuple):
    """The pairs of a chunk's rows that are in one cluster and at most `_MAX_ROW_DISTANCE` rows apart.

    Rows with more successors come first, so that the pairs at each distance start at a prefix of ``rows``.
    """

    rows: Ints
    counts: Ints  # of the pairs at each distance, from 1

    @classmethod
    def from_boundaries(cls, boundaries: GroupBoundaries) -> _RowPairs:
        last_rows = (boundaries.starts + boundaries.sizes - 1).repeat(boundaries.sizes)
        successor_counts = np.minimum(last_rows - np.arange(len(last_rows)), _MAX_ROW_DISTANCE)
        rows = np.argsort(-successor_counts.astype(np.int8), kind="stable")
        return cls(rows, len(rows) - np.bincount(successor_counts).cumsum()[:-1])

    def generate_successors(self, values: Floats) -> Iterator[Floats]:
        """Yield, for each distance, the ``values`` of the pairs' second rows."""
        for distance, count in enumerate(self.counts, 1):
            yield values[distance:].take(self.rows[:count])

    def encode_lags(self, steps: Floats) -> tuple[Ints, Floats]:
        """Return each pair's code, in order of distance, and the distinct rounded lags."""
        lags = accumulate(self.generate_successors(steps), lambda total, step: total[: len(step)] + step)
        mantissas, exponents = np.frexp(np.concatenate([np.empty(0), *lags]))
        codes, distinct = pd.factorize(np.ldexp(np.rint(mantissas * 2**_LAG_BITS), exponents - _LAG_BITS))
        return codes.astype(select_code_dtype(len(distinct))), distinct

    def compute_products(self, values: Floats) -> Floats:
        """Multiply the ``values`` of each pair, in order of distance."""
        first, products = values[self.rows], np.empty(self.counts.sum())
        for stop, second in zip(self.counts.cumsum(), self.generate_successors(values)):
            np.multiply(first[: len(second)], second, out=products[stop - len(second) : stop])
        return products


class Autoregressive(WorkingCorrelation):
    """The correlation α^(|s − t|/lag) between times s and t. Given its predecessor, a row is independent.

    α is the least-squares fit of that function to the residuals' products (Prentice 1988).
    """

    name = "AR(1)"

    def __init__(self, dataset: GroupedDataset) -> None:
        gaps = {chunk.start: _compute_gaps(chunk, dataset.get_boundaries(chunk)) for chunk in dataset.chunks}
        finite = np.concatenate([each[np.isfinite(each)] for each in gaps.values()])
        self.lag = float(finite.min()) if len(finite) else 1.0
        # Only whole powers of a negative correlation are real.
        self.is_regular = np.allclose(finite / self.lag, np.rint(finite / self.lag), 0, 1e-6)
        if not self.is_regular:
            self.lag = float(np.median(finite))
        self.steps = {start: self._count_steps(each) for start, each in gaps.items()}

        def list_pairs(chunk: Chunk) -> tuple[_RowPairs, Ints, Floats]:
            pairs = _RowPairs.from_boundaries(dataset.get_boundaries(chunk))
            return pairs, *pairs.encode_lags(self.steps[chunk.start])

        results = dict(zip(gaps, dataset.map_chunks(list_pairs)))
        self.lags = np.unique(np.concatenate([lags for _, _, lags in results.values()]))
        # By `Chunk.start`: the pairs, their codes, and each code's index in `lags`.
        self.pairs = {
            start: (pairs, codes, self.lags.searchsorted(lags))
            for start, (pairs, codes, lags) in results.items()
        }
        [self.pair_counts] = dataset.sum_chunks(lambda chunk: (self._sum_by_lag(chunk, None),))

    def _count_steps(self, gaps: Floats) -> Floats:
        return np.rint(gaps / self.lag) if self.is_regular else gaps / self.lag

    def sum_products(self, chunk: Chunk, residuals: Floats) -> Floats:
        return self._sum_by_lag(chunk, self.pairs[chunk.start][0].compute_products(residuals))

    def _sum_by_lag(self, chunk: Chunk, values: Floats | None) -> Floats:
        """Sum the pairs' ``values`` at each of `lags`. Without ``values``, count the pairs."""
        (_, codes, lag_indices), sums = self.pairs[chunk.start], np.zeros(len(self.lags))
        sums[lag_indices] = np.bincount(codes, values)
        return sums

    def estimate_parameter(self, products: Floats) -> CorrelationEstimate:
        lags, counts = self.lags, self.pair_counts
        if not len(lags):
            return CorrelationEstimate(0.0)

        def compute_derivative(value: float) -> float:
            return float((lags * value ** (lags - 1)) @ (counts * value**lags - products))

        # The grid is dense near ±1, where the correlations at long lags change fastest.
        grid = np.tanh(_GRID * np.arctanh(MAX_WORKING_CORRELATION))
        grid = grid if self.is_regular else np.r_[1e-12, np.geomspace(1e-6, 0.1, 6), grid[grid > 0.1]]
        fitted = grid[:, None] ** lags
        best = int(np.argmin(fitted**2 @ counts - 2 * fitted @ products))
        neighbor = best + (1 if compute_derivative(grid[best]) < 0 else -1)
        if not 0 <= neighbor < len(grid):
            return CorrelationEstimate(float(grid[best]), bool(abs(grid[best]) > 0.5))
        low, high = sorted(grid[[best, neighbor]])
        if compute_derivative(low) * compute_derivative(high) > 0:
            return CorrelationEstimate(float(grid[best]))
        return CorrelationEstimate(optimize.brentq(compute_derivative, low, high, xtol=1e-15))

    def whiten_rows(self, chunk: Chunk, values: Floats, parameter: float) -> Floats:
        return np.asarray(self.invert_matrix(chunk, parameter).factor @ values)

    def invert_matrix(self, chunk: Chunk, parameter: float) -> InverseCorrelation:
        correlations, indices = parameter ** self.steps[chunk.start], np.arange(len(chunk.y))
        scales = 1 / np.sqrt(1 - correlations**2)
        values, columns = (
            np.column_stack([-correlations * scales, scales]),
            np.column_stack([np.maximum(indices - 1, 0), indices]),
        )
        factor = sparse.csr_array(
            (values.ravel(), columns.ravel(), 2 * np.append(indices, len(indices))), (len(indices),) * 2
        )
        return InverseCorrelation(None, 1.0, factor)


def _compute_gaps(chunk: Chunk, boundaries: GroupBoundaries) -> Floats:
    """Compute each row's time since its predecessor; infinite in a cluster's first row."""
    assert chunk.times is not None
    gaps = np.diff(chunk.times.astype(float), prepend=0.0)
    gaps[boundaries.starts] = np.inf
    is_repeated = gaps == 0 if chunk.counts is None else (gaps == 0) | (chunk.counts > 1)
    if is_repeated.any():
        raise GlmkitError(
            f"A cluster has several observations at time {chunk.times[is_repeated.argmax()]:g}, which "
            "correlation='ar1' would take as perfectly correlated. Give each row its own time, with no "
            "freq_weights above 1, or use correlation='exchangeable'."
        )
    return gaps
