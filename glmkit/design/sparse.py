"""Sparse blocks: CSR matrices, and factors stored as integer codes."""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import combinations
from typing import Self

import numpy as np
from scipy import sparse

from glmkit._typing import Floats, Ints, Sparse
from glmkit.design.blocks import TILE_CELLS, Block, DenseBlock, StackedBlock, split_row_range

_MAX_DENSE_COLUMN_COUNT = 32  # the sums of a narrower sparse block are cheaper to stack and add when dense


class _CompressedBlock(Block):
    matrix: Sparse

    def multiply_coefficients(self, coef: Floats) -> Floats:
        return (self.matrix @ coef.T).T

    def multiply_transpose(self, values: Floats) -> Floats:
        return (self._transposed @ values.T).T

    def compute_gram_diagonal(self, weights: Floats) -> Floats:
        return weights @ self._squares

    @property
    def _squares(self) -> Sparse:
        return self.matrix.power(2, dtype=float)

    def take_columns(self, columns: Ints) -> Block:
        return SparseBlock(self.matrix[:, columns])

    @cached_property
    def _transposed(self) -> Sparse:
        return self.matrix.T

    @property
    def preferred_row_count(self) -> int:
        # Each block yields a dense X'WX, which should cost less than the block's own rows.
        return max(32768, self.shape[1] ** 2 // 16)


class SparseBlock(_CompressedBlock):
    """A SciPy CSR array."""

    def __init__(self, matrix: Sparse) -> None:
        self.matrix = matrix
        self.shape = matrix.shape

    def compute_gram(self, weights: Floats) -> Floats:
        x, columns = self.matrix, self._transposed.tocsr()
        result = np.empty((len(weights), self.shape[1], self.shape[1]))
        for gram, w in zip(result, weights):
            scaled = sparse.csr_array((x.data * w.repeat(np.diff(x.indptr)), x.indices, x.indptr), x.shape)
            (columns @ scaled).toarray(out=gram)
        return result

    def compute_quadratic_diagonal(self, matrices: Floats) -> Floats:
        n, p = self.shape
        result = np.empty((len(matrices), n))
        for rows in split_row_range(n, max(4 * TILE_CELLS // p, 64)):
            x = self.matrix[rows]
            for diagonal, matrix in zip(result, matrices):
                diagonal[rows] = x.multiply(x @ matrix).sum(axis=1)
        return result

    def __getitem__(self, rows: slice | Ints) -> Self:
        return type(self)(self.matrix[rows])

    def __abs__(self) -> Self:
        return type(self)(abs(self.matrix))

    def concatenate_rows(self, others: Sequence[Self]) -> Self:
        return type(self)(sparse.vstack([block.matrix for block in (self, *others)], format="csr"))

    @property
    def gram_cost(self) -> float:
        return 4 + self.matrix.nnz / max(self.shape[0], 1)


class OneHotBlock(_CompressedBlock):
    """Groups of one-hot columns. Group g is nonzero in column ``codes[g]``, with ``values[g]`` or 1."""

    def __init__(self, codes: Sequence[Ints], values: Sequence[Floats | None], sizes: Sequence[int]) -> None:
        self.codes, self.values, self.sizes = codes, values, sizes
        self.starts = [0, *np.cumsum(sizes).tolist()]
        self.shape = (len(codes[0]), self.starts[-1])

    @cached_property
    def matrix(self) -> Sparse:
        n, group_count = self.shape[0], len(self.codes)
        columns = np.empty((n, group_count), dtype=np.int32)
        for g, codes in enumerate(self.codes):
            np.add(codes, self.starts[g], out=columns[:, g], dtype=np.int32, casting="unsafe")
        data, pointers = _build_unit_pattern(n, group_count)
        if any(values is not None for values in self.values):
            data = np.column_stack([data[:n] if values is None else values for values in self.values]).ravel()
        return sparse.csr_array((data, columns.ravel(), pointers), self.shape)

    def _iterate_group_pairs(self) -> Iterator[tuple[slice, slice, Ints, Floats | None]]:
        """Yield each pair of groups' submatrix of X'X, with each row's flat index and product in it."""
        codes = [group.astype(np.intp) for group in self.codes]
        spans = [slice(start, stop) for start, stop in zip(self.starts, self.starts[1:])]
        for a, b in combinations(range(len(codes)), 2):
            u, v = self.values[a], self.values[b]
            product = v if u is None else u if v is None else u * v
            yield spans[a], spans[b], codes[a] * self.sizes[b] + codes[b], product

    @property
    def _squares(self) -> Sparse:
        return self.matrix if all(values is None for values in self.values) else self.matrix.power(2)

    def compute_gram(self, weights: Floats) -> Floats:
        p = self.shape[1]
        result = np.zeros((len(weights), p, p))
        result.reshape(len(weights), -1)[:, :: p + 1] = weights @ self._squares
        for a, b, cells, product in self._iterate_group_pairs():
            for gram, w in zip(result, weights if product is None else weights * product):
                submatrix = gram[a, b]
                submatrix[:] = np.bincount(cells, w, submatrix.size).reshape(submatrix.shape)
                gram[b, a] = submatrix.T
        return result

    def compute_quadratic_diagonal(self, matrices: Floats) -> Floats:
        result = (self._squares @ matrices.diagonal(axis1=1, axis2=2).T).T
        for a, b, cells, product in self._iterate_group_pairs():
            entries = (2 * matrices[:, a, b]).reshape(len(matrices), -1).take(cells, axis=1)
            result += entries if product is None else entries * product
        return result

    def __getitem__(self, rows: slice | Ints) -> Self:
        values = [None if values is None else values[rows] for values in self.values]
        return type(self)([codes[rows] for codes in self.codes], values, self.sizes)

    def __abs__(self) -> Self:
        return type(self)(self.codes, [None if v is None else np.abs(v) for v in self.values], self.sizes)

    def concatenate_rows(self, others: Sequence[Self]) -> Self:
        codes = [np.concatenate(group) for group in zip(self.codes, *(block.codes for block in others))]
        groups = zip(self.values, *(block.values for block in others))
        return type(self)(codes, [None if g[0] is None else np.concatenate(g) for g in groups], self.sizes)

    @property
    def gram_cost(self) -> float:
        return 1 + len(self.codes) / 3


def append_columns(X: Block, columns: SparseBlock) -> Block:
    """Return the block with sparse ``columns`` after those of ``X``."""
    if not columns.shape[1]:
        return X
    if isinstance(X, DenseBlock):
        return StackedBlock(X, columns)
    if isinstance(X, StackedBlock):
        return StackedBlock(X.left, append_columns(X.right, columns))
    assert isinstance(X, _CompressedBlock)
    return SparseBlock(sparse.hstack([X.matrix, columns.matrix], format="csr"))


def premultiply_block(matrix: Sparse, X: Block) -> Floats:
    """Compute `Block.multiply_transpose` for a sparse (k, rows) ``matrix``."""
    return densify(premultiply_sparsely(matrix, X))


def premultiply_sparsely(matrix: Sparse, X: Block) -> Floats | Sparse:
    """Like `premultiply_block`, but the product with a wide sparse block stays sparse."""
    if isinstance(X, StackedBlock):
        return stack_columns([premultiply_sparsely(matrix, X.left), premultiply_sparsely(matrix, X.right)])
    assert isinstance(X, DenseBlock | _CompressedBlock)
    product = matrix @ (X.x if isinstance(X, DenseBlock) else X.matrix)
    return densify(product) if X.shape[1] <= _MAX_DENSE_COLUMN_COUNT else product


def premultiply_to_block(matrix: Sparse, X: Block) -> Block:
    """Like `premultiply_sparsely`, but the result is a block, in which dense columns stay dense."""
    if isinstance(X, StackedBlock):
        return StackedBlock(DenseBlock(matrix @ X.left.x), premultiply_to_block(matrix, X.right))
    product = premultiply_sparsely(matrix, X)
    return DenseBlock(product) if isinstance(product, np.ndarray) else SparseBlock(product)


def stack_columns(parts: Sequence[Floats | Sparse]) -> Floats | Sparse:
    if len(parts) == 1:
        return parts[0]
    if any(map(sparse.issparse, parts)):
        return sparse.hstack([sparse.csr_array(part) for part in parts], format="csr")
    return np.hstack(parts)


def densify(matrix: Floats | Sparse) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


@lru_cache(maxsize=2)  # the blocks of one design have at most two row counts, and share these arrays
def _build_unit_pattern(row_count: int, group_count: int) -> tuple[Floats, Ints]:
    return np.ones(row_count * group_count), np.arange(
        0, row_count * group_count + 1, group_count, dtype=np.int32
    )
