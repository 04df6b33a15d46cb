"""A model matrix: stored columns, and the linear map from those to the model's columns.

A factor is stored with one column for each level, whatever its contrasts. Contrasts, column order and
dropped columns are all part of the map, which is applied to sums over rows and never to the rows.
"""

from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmkit._typing import Floats, Ints, Sparse
from glmkit.design.blocks import Block, DenseBlock, StackedBlock
from glmkit.design.sparse import OneHotBlock
from glmkit.design.term_factors import Factor, TermFactors, expand_term

_DENSE_WORK = 2e7  # rows × columns² below which dense products are faster than products on codes
_MAX_DENSE_ORDER = 64  # up to this many columns, a dense map is faster than a sparse one


class Coding:
    """The map M with X = (stored columns) M. Without a matrix it is the identity."""

    def __init__(self, column_count: int, matrix: Sparse | Floats | None = None) -> None:
        self.column_count, self.matrix = column_count, matrix

    def expand_coefficients(self, coef: Floats) -> Floats:
        """Map coefficients of the model's columns to the stored columns, along the last axis."""
        return coef if self.matrix is None else _multiply_last_axis(self.matrix, coef)

    def reduce_column_sums(self, sums: Floats) -> Floats:
        """Map sums over the stored columns to the model's columns, along the last axis."""
        return sums if self.matrix is None else _multiply_last_axis(self.matrix.T, sums)

    def expand_columns(self, X: Block) -> Floats:
        """Return the model's columns as a dense (columns, rows) array, which can be a view of ``X``."""
        if isinstance(X, DenseBlock) and self.matrix is None:
            return X.x.T
        return X.multiply_coefficients(self.expand_coefficients(np.eye(self.column_count)))

    def expand_matrices(self, matrices: Floats) -> Floats:
        """Compute MVM' for symmetric matrices V."""
        if self.matrix is None:
            return matrices
        return self.expand_coefficients(self.expand_coefficients(matrices).mT)

    def reduce_matrices(self, grams: Floats) -> Floats:
        """Compute M'GM for symmetric matrices G."""
        if self.matrix is None:
            return grams
        return self.reduce_column_sums(self.reduce_column_sums(grams).mT)

    def prepend_identity(self, count: int) -> Coding:
        """Return the coding of the block with ``count`` dense columns prepended."""
        return Coding(
            self.column_count + count, _build_block_diagonal([_build_identity(count), self._get_matrix()])
        )

    def append_identity(self, count: int) -> Coding:
        """Return the coding of the block with ``count`` columns appended."""
        return Coding(
            self.column_count + count, _build_block_diagonal([self._get_matrix(), _build_identity(count)])
        )

    def prepend_combinations(self, combinations: Floats) -> Coding:
        """Prepend one model column for each row of ``combinations``, a combination of stored columns."""
        matrix, new_columns = self._get_matrix(), combinations.reshape(-1, self.column_count).T
        if isinstance(matrix, np.ndarray):
            return Coding(self.column_count + len(combinations), np.hstack([new_columns, matrix]))
        return Coding(
            self.column_count + len(combinations),
            sparse.hstack([sparse.csc_array(new_columns), matrix], "csc"),
        )

    def select_columns(self, columns: Ints) -> Coding:
        return Coding(len(columns), self._get_matrix()[:, columns])

    def scale_columns(self, factors: Floats) -> Coding:
        matrix = self._get_matrix() * factors
        return Coding(
            self.column_count, matrix if isinstance(matrix, np.ndarray) else sparse.csc_array(matrix)
        )

    def split_selection(self, columns: Ints) -> tuple[Ints, Coding]:
        """Return the stored columns that these model columns use, and the map from those alone."""
        if self.matrix is None:
            return columns, Coding(len(columns))
        matrix = self.matrix[:, columns]
        stored = np.flatnonzero(abs(matrix).sum(axis=1))
        return stored, Coding(len(columns), matrix[stored])

    def _get_matrix(self) -> Sparse | Floats:
        return _build_identity(self.column_count) if self.matrix is None else self.matrix

    def __neg__(self) -> Coding:
        return Coding(self.column_count, -self._get_matrix())

    def __abs__(self) -> Coding:
        return self if self.matrix is None else Coding(self.column_count, abs(self.matrix))


def _build_identity(order: int) -> Sparse | Floats:
    return np.eye(order) if order <= _MAX_DENSE_ORDER else sparse.eye_array(order, format="csc")


def _build_block_diagonal(blocks: Sequence[Sparse | Floats]) -> Sparse | Floats:
    corners = np.cumsum([(0, 0), *(block.shape for block in blocks)], axis=0)
    if corners.max() > _MAX_DENSE_ORDER:
        return sparse.block_diag([sparse.coo_array(block) for block in blocks], format="csc")
    matrix = np.zeros(corners[-1])
    for block, (top, left), (bottom, right) in zip(blocks, corners, corners[1:]):
        matrix[top:bottom, left:right] = block
    return matrix


def _multiply_last_axis(matrix: Sparse | Floats, values: Floats) -> Floats:
    flat = values.reshape(prod(values.shape[:-1]), values.shape[-1])
    return (matrix @ flat.T).T.reshape(*values.shape[:-1], matrix.shape[0])


class ModelMatrix(NamedTuple):
    """All rows of a model matrix."""

    block: Block
    coding: Coding

    @classmethod
    def from_block(cls, block: Block) -> ModelMatrix:
        return cls(block, Coding(block.shape[1]))

    def prepend_intercept(self) -> ModelMatrix:
        ones = DenseBlock(np.ones((self.block.shape[0], 1)))
        return ModelMatrix(StackedBlock(ones, self.block), self.coding.prepend_identity(1))


def assemble_model_matrix(
    terms: Sequence[TermFactors], row_count: int, *, layout_rows: int | None = None
) -> ModelMatrix:
    """Store the terms' columns: as integer codes for large factors, and densely otherwise.

    ``layout_rows`` replaces ``row_count`` in that choice, so that all partitions of a table agree.
    """
    column_counts = [prod(map(_count_columns, term)) for term in terms]
    p = sum(column_counts)
    is_small = (row_count if layout_rows is None else layout_rows) * p * p <= _DENSE_WORK
    coded = [not is_small and _count_factor_columns(term) > 2 for term in terms]
    dense = np.empty((sum(w for w, is_coded in zip(column_counts, coded) if not is_coded), row_count))
    start = 0
    for term, column_count, is_coded in zip(terms, column_counts, coded):
        if not is_coded:
            dense[start : start + column_count] = expand_term(term, row_count)
            start += column_count
    if not any(coded):
        return ModelMatrix.from_block(DenseBlock(dense.T))

    column_indices = np.split(np.arange(p), np.cumsum(column_counts)[:-1])
    order: list[Ints] = [indices for indices, is_coded in zip(column_indices, coded) if not is_coded]
    maps = [_build_identity(len(dense))]
    codes, values, sizes = [], [], []
    for term, indices in (
        (term, indices) for term, indices, is_coded in zip(terms, column_indices, coded) if is_coded
    ):
        cells, contrast = _cross_factors([member for member in term if isinstance(member, Factor)])
        numeric = [member for member in term if not isinstance(member, Factor)]
        for column in expand_term(numeric, row_count) if numeric else [None]:
            codes.append(cells)
            values.append(column)
            sizes.append(contrast.shape[0])
            maps.append(contrast)
        order.append(_sort_factors_first(term, indices))
    matrix = _build_block_diagonal(maps)[:, np.argsort(np.concatenate(order))]
    return ModelMatrix(
        StackedBlock(DenseBlock(dense.T), OneHotBlock(codes, values, sizes)), Coding(p, matrix)
    )


def _count_columns(member: Factor | Floats) -> int:
    if isinstance(member, Factor):
        return member.contrast.shape[1]
    return member.shape[1] if member.ndim == 2 else 1


def _count_factor_columns(term: TermFactors) -> int:
    return prod(member.contrast.shape[1] for member in term if isinstance(member, Factor))


def _cross_factors(factors: Sequence[Factor]) -> tuple[Ints, Sparse | Floats]:
    """Return each row's cell in the factors' cross table, and the contrast matrix of the cells."""
    if len(factors) == 1:
        return factors[0]
    shape = [factor.contrast.shape[0] for factor in factors]
    is_dense = prod(shape) <= _MAX_DENSE_ORDER
    contrast = reduce(
        lambda a, b: np.kron(b, a) if is_dense else _compute_sparse_kron(b, a),
        [factor.contrast for factor in factors],
    )
    return np.ravel_multi_index([f.codes for f in factors], shape, order="F").astype(np.int32), contrast


def _compute_sparse_kron(left: Sparse | Floats, right: Sparse | Floats) -> Sparse:
    return sparse.kron(sparse.coo_array(left), sparse.coo_array(right))


def _sort_factors_first(term: TermFactors, column_indices: Ints) -> Ints:
    """Return a term's column indices in stored order, where factors vary faster than numeric members."""
    grid = column_indices.reshape([_count_columns(member) for member in term], order="F")
    axes = sorted(range(len(term)), key=lambda axis: not isinstance(term[axis], Factor))
    return grid.transpose(axes).ravel(order="F")
