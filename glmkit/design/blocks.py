"""Row blocks of a model matrix X: one interface of matrix products over every storage format.

The products take a batch of k arguments, and rows are always the last axis.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from glmkit._typing import Floats, Ints
from glmkit.design.threads import get_thread_count
from glmkit.design.workspace import WORKSPACE_CELLS, get_workspace

TILE_CELLS = 2**17  # temporaries of this many doubles fit in a core's cache
_MIN_SPARSE_PRODUCT_COLUMNS = 1000
_PANEL_WIDTH = 32  # columns; narrower panels save multiplications, but BLAS runs them more slowly
_MAX_CACHED_CELLS = 2**21  # row-wise outer products up to this size are cached


class Block(ABC):
    """A subset of the rows of a model matrix."""

    shape: tuple[int, int]

    @abstractmethod
    def multiply_coefficients(self, coef: Floats) -> Floats:
        """Xβ: (k, columns) to (k, rows)."""

    @abstractmethod
    def multiply_transpose(self, values: Floats) -> Floats:
        """X'r: (k, rows) to (k, columns)."""

    @abstractmethod
    def compute_gram(self, weights: Floats) -> Floats:
        """X'WX: (k, rows) to (k, columns, columns)."""

    @abstractmethod
    def compute_gram_diagonal(self, weights: Floats) -> Floats:
        """The diagonal of X'WX, without forming the matrix: (rows,) to (columns,)."""

    @abstractmethod
    def compute_quadratic_diagonal(self, matrices: Floats) -> Floats:
        """diag(XVX') for symmetric V: (k, columns, columns) to (k, rows)."""

    @abstractmethod
    def __getitem__(self, rows: slice | Ints) -> Self: ...

    @abstractmethod
    def __abs__(self) -> Self: ...

    @abstractmethod
    def take_columns(self, columns: Ints) -> Block:
        """Copy the columns at these ascending indices."""

    @abstractmethod
    def concatenate_rows(self, others: Sequence[Self]) -> Self:
        """Return one block with these rows followed by those of ``others``."""

    @property
    @abstractmethod
    def preferred_row_count(self) -> int:
        """The number of rows at which the products run fastest."""

    @property
    @abstractmethod
    def gram_cost(self) -> float:
        """The approximate time of one X'WX, in passes of Xβ and X'r."""


def split_row_range(row_count: int, max_length: int) -> Iterator[slice]:
    """Return slices of nearly equal length, none longer than ``max_length``."""
    count = max(-(-row_count // max(max_length, 1)), 1)
    return (slice(row_count * i // count, row_count * (i + 1) // count) for i in range(count))


def split_among_threads(count: int, max_length: int) -> list[slice]:
    """Like `split_row_range`, but with about the same number of slices for each thread."""
    thread_count = get_thread_count()
    slice_count = thread_count * max(-(-count // (thread_count * max(max_length, 1))), 1)
    return list(split_row_range(count, -(-count // slice_count)))


@cache
def get_triangle_indices(size: int) -> tuple[Ints, Ints, Ints]:
    """Return the row and column of each entry of a packed symmetric matrix, and each cell's packed index."""
    rows, columns = np.triu_indices(size)
    packed_index = np.empty((size, size), dtype=np.intp)
    packed_index[rows, columns] = packed_index[columns, rows] = np.arange(len(rows))
    return rows, columns, packed_index


class DenseBlock(Block):
    """A (rows, columns) array of any layout and numeric type.

    Sums over rows avoid ``@``, which holds the GIL when its result is small. BLAS multiplies a few
    vectors faster one at a time than as a matrix. X'WX and diag(XVX') are computed in single precision if
    the block and the argument both have it.
    """

    def __init__(self, values: Floats, is_slice: bool = False) -> None:
        self.values = values
        self.shape = values.shape
        self._is_slice = is_slice  # slices cache nothing, or memory would grow with their number
        self._outer_products: Floats | None = None

    @property
    def x(self) -> Floats:
        return self.values.astype(float, copy=False)

    def multiply_coefficients(self, coef: Floats) -> Floats:
        if (
            self.shape[1] > _MIN_SPARSE_PRODUCT_COLUMNS
            and len(used := np.flatnonzero(coef.any(axis=0))) * 16 < self.shape[1]
        ):
            return coef[:, used] @ self.values[:, used].T  # a lasso's coefficients are mostly zero
        if 1 < len(coef) < 4:
            return (coef[:, None] @ self.x.T)[:, 0]
        return coef @ self.x.T

    def multiply_transpose(self, values: Floats) -> Floats:
        x = self.x
        if not 0 < len(values) <= 4:
            return values @ x
        if x.flags.forc:
            return np.array([np.dot(vector, x) for vector in values])
        if not self._is_column_major:
            return np.einsum("kn,np->kp", values, x)
        # np.dot would copy this slice. Sums over segments make a result large enough to release the GIL.
        (n, p), count = x.shape, 512 // max(x.shape[1], 1) + 1
        stop, shape = n - n % count, (count, n // count)
        sums = np.vecdot(x.T[:, :stop].reshape(p, *shape), values[:, :stop].reshape(len(values), 1, *shape))
        return sums.sum(axis=2) + values[:, stop:] @ x[stop:]

    def compute_gram(self, weights: Floats) -> Floats:
        p, dtype = self.shape[1], self._choose_precision(weights)
        if self._should_use_outer_products(len(weights)):
            packed = np.zeros((len(weights), p * (p + 1) // 2), dtype)
            for rows, products in self._iterate_outer_products(dtype):
                packed += weights[:, rows] @ products.T
            return np.take(packed, get_triangle_indices(p)[2], axis=1)
        grams = np.zeros((len(weights), p, p), dtype)
        for gram, row_weights in zip(grams, weights):
            self._accumulate_gram(gram, row_weights)
        return grams

    def _accumulate_gram(self, gram: Floats, weights: Floats) -> None:
        """With weights of one sign, Z'Z for Z = X√|w| uses BLAS's syrk, at half the cost of gemm."""
        n, p = self.shape
        sign = 1.0 if weights.min(initial=0) >= 0 else -1.0 if weights.max() <= 0 else 0.0
        scale = np.sqrt(weights if sign > 0 else -weights) if sign else weights
        is_unweighted = self.values.dtype == gram.dtype and (weights == 1).all()
        for rows in split_row_range(n, max(TILE_CELLS // max(p, 1), 2048)):
            x = self.values[rows]
            if is_unweighted and x.flags.forc:
                scaled = x
            elif self._is_column_major:
                scaled = np.multiply(x.T, scale[rows], out=get_workspace(p, len(x), dtype=gram.dtype)).T
            else:
                scaled = np.multiply(x, scale[rows, None], out=get_workspace(len(x), p, dtype=gram.dtype))
            gram += np.dot(scaled.T, scaled if sign else x)
        gram *= sign or 1.0

    def compute_gram_diagonal(self, weights: Floats) -> Floats:
        x = self.x
        return np.einsum("n,np,np->p", weights, x, x)

    def compute_quadratic_diagonal(self, matrices: Floats) -> Floats:
        (n, p), k, dtype = self.shape, len(matrices), self._choose_precision(matrices)
        result = np.empty((k, n), dtype)
        if self._should_use_outer_products(k):
            i, j, _ = get_triangle_indices(p)
            packed = matrices.reshape(k, -1).take(i * p + j, axis=1) * (2 - (i == j)).astype(dtype)
            for rows, products in self._iterate_outer_products(dtype):
                np.matmul(packed, products, out=result[:, rows])
            return result
        # By symmetry, x'Vx needs only V's blocks on and above the diagonal: about half the multiplications.
        panels = list(split_row_range(p, _PANEL_WIDTH))
        for variances, matrix in zip(result, matrices):
            upper = 2 * matrix
            for panel in panels:
                upper[panel, panel] = matrix[panel, panel]
            for rows in split_row_range(n, max(TILE_CELLS // max(p, 1), 256)):
                x = self.values[rows].astype(dtype, copy=False)
                # Both operands of einsum have the same layout.
                product = get_workspace(x.size, dtype=dtype).reshape(
                    x.shape, order="F" if self._is_column_major else "C"
                )
                for panel in panels:
                    np.matmul(x[:, : panel.stop], upper[: panel.stop, panel], out=product[:, panel])
                np.einsum("np,np->n", product, x, out=variances[rows])
        return result

    @property
    def _is_column_major(self) -> bool:
        return self.values.strides[0] <= self.values.strides[1]

    def _should_use_outer_products(self, batch_size: int) -> bool:
        """Whether one product with the row-wise outer products is faster than ``batch_size`` products."""
        return batch_size >= 3 and self.shape[1] <= max(min(4 * batch_size, 64), min(2 * batch_size, 256))

    def _choose_precision(self, argument: Floats) -> DTypeLike:
        return np.float32 if self.values.dtype == argument.dtype == np.float32 else float

    def _iterate_outer_products(self, dtype: DTypeLike) -> Iterator[tuple[slice, Floats]]:
        """Yield row ranges and their packed outer products. Each is valid until the next iteration."""
        n, p = self.shape
        pair_count = p * (p + 1) // 2
        if not self._is_slice and n * pair_count <= _MAX_CACHED_CELLS:
            if self._outer_products is None or self._outer_products.dtype != dtype:
                self._outer_products = compute_outer_products(self.values.T, np.empty((pair_count, n), dtype))
            yield slice(None), self._outer_products
            return
        cell_count = min(max(TILE_CELLS, 1024 * pair_count), WORKSPACE_CELLS)
        for rows in split_row_range(n, cell_count // max(pair_count, 1)):
            x = self.values[rows]
            yield rows, compute_outer_products(x.T, get_workspace(pair_count, len(x), dtype=dtype))

    def __getitem__(self, rows: slice | Ints) -> Self:
        if isinstance(rows, np.ndarray) and rows.dtype != bool and self.values.flags.c_contiguous:
            return type(self)(self.values.take(rows, axis=0), is_slice=True)  # twice as fast as indexing
        return type(self)(self.values[rows], is_slice=True)

    def __abs__(self) -> Self:
        return type(self)(np.abs(self.x))

    def take_columns(self, columns: Ints) -> DenseBlock:
        return DenseBlock(self.values[:, columns])

    def concatenate_rows(self, others: Sequence[Self]) -> Self:
        return type(self)(np.concatenate([block.values for block in (self, *others)]))

    @property
    def preferred_row_count(self) -> int:
        p = max(self.shape[1], 1)
        return max(min(4 * TILE_CELLS // p, 65536), 4 * p)

    @property
    def gram_cost(self) -> float:
        return 1 + self.shape[1] / 28


def compute_outer_products(columns: Floats, out: Floats | None = None) -> Floats:
    """Compute the packed upper triangle of each row's outer product: (columns, rows) to (pairs, rows)."""
    if out is None:
        out = np.empty((len(columns) * (len(columns) + 1) // 2, columns.shape[1]))
    columns, start = np.ascontiguousarray(columns, dtype=out.dtype), 0
    for j, column in enumerate(columns):
        stop = start + len(columns) - j
        np.multiply(column, columns[j:], out=out[start:stop])
        start = stop
    return out


class StackedBlock(Block):
    """The horizontal concatenation of a dense block and a block of any type."""

    def __init__(self, left: DenseBlock, right: Block) -> None:
        self.left, self.right = left, right
        self._split_index = left.shape[1]
        self.shape = (left.shape[0], self._split_index + right.shape[1])

    def multiply_coefficients(self, coef: Floats) -> Floats:
        result = self.left.multiply_coefficients(coef[:, : self._split_index])
        result += self.right.multiply_coefficients(coef[:, self._split_index :])
        return result

    def multiply_transpose(self, values: Floats) -> Floats:
        return np.hstack([self.left.multiply_transpose(values), self.right.multiply_transpose(values)])

    def compute_gram(self, weights: Floats) -> Floats:
        d, p = self._split_index, self.shape[1]
        result = np.empty((len(weights), p, p))
        result[:, :d, :d] = self.left.compute_gram(weights)
        result[:, d:, d:] = self.right.compute_gram(weights)
        for gram, row_weights in zip(result, weights):
            # A sparse product would otherwise copy its argument into this order.
            gram[:d, d:] = self.right.multiply_transpose(np.multiply(self.left.x.T, row_weights, order="F"))
            gram[d:, :d] = gram[:d, d:].T
        return result

    def compute_gram_diagonal(self, weights: Floats) -> Floats:
        return np.concatenate([block.compute_gram_diagonal(weights) for block in (self.left, self.right)])

    def compute_quadratic_diagonal(self, matrices: Floats) -> Floats:
        d = self._split_index
        result = self.left.compute_quadratic_diagonal(matrices[:, :d, :d])
        result += self.right.compute_quadratic_diagonal(matrices[:, d:, d:])
        for diagonal, matrix in zip(result, matrices):
            diagonal += 2 * np.einsum(
                "dn,nd->n", self.right.multiply_coefficients(matrix[:d, d:]), self.left.x
            )
        return result

    def __getitem__(self, rows: slice | Ints) -> Self:
        return type(self)(self.left[rows], self.right[rows])

    def __abs__(self) -> Self:
        return type(self)(abs(self.left), abs(self.right))

    def take_columns(self, columns: Ints) -> Block:
        left, right = np.split(columns, [columns.searchsorted(self._split_index)])
        return StackedBlock(self.left.take_columns(left), self.right.take_columns(right - self._split_index))

    def concatenate_rows(self, others: Sequence[Self]) -> Self:
        left = self.left.concatenate_rows([block.left for block in others])
        return type(self)(left, self.right.concatenate_rows([block.right for block in others]))

    @property
    def preferred_row_count(self) -> int:
        return self.right.preferred_row_count

    @property
    def gram_cost(self) -> float:
        return self.left.gram_cost + self.right.gram_cost
