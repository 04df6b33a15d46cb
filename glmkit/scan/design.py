"""What the problems of a scan share, and the columns in which they differ."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg

from glmkit._typing import Bools, Floats, Ints
from glmkit.design.blocks import TILE_CELLS, compute_outer_products, split_row_range
from glmkit.design.dataset import Chunk
from glmkit.design.threads import map_in_threads
from glmkit.design.workspace import get_workspace
from glmkit.families import Family
from glmkit.solver.estimate import Estimate

_TILE_ROW_COUNT = 2048
_MAX_TILE_PRODUCT_CELLS = 2**20
_MAX_CACHED_PRODUCT_CELLS = 2**25


class Problems(NamedTuple):
    """The columns of a batch, each as (batch, rows), or as (1, rows) if all problems share it."""

    exposure: Floats  # finite, also where it is not observed; float32 if that holds it exactly
    y: Floats
    is_observed: Bools | None  # None if no value is missing

    @property
    def size(self) -> int:
        return max(len(self.exposure), len(self.y))

    def take(self, selection: Bools | Ints) -> Problems:
        """Select at least one problem."""
        exposure, y, is_observed = self
        return Problems(
            take_problems(exposure, selection),
            take_problems(y, selection),
            None if is_observed is None else take_problems(is_observed, selection),
        )

    def take_rows(self, rows: Ints) -> Problems:
        is_observed = None if self.is_observed is None else self.is_observed[:, rows]
        return Problems(self.exposure[:, rows], self.y[:, rows], is_observed)


def take_problems[Scalar: np.generic](
    values: np.typing.NDArray[Scalar], selection: Bools | Ints
) -> np.typing.NDArray[Scalar]:
    """Index the batch axis, unless it is broadcast."""
    return values if len(values) == 1 else values[selection]


class Tile(NamedTuple):
    """Consecutive rows of the covariates."""

    rows: slice
    columns: Floats  # (covariates + 1, rows); the offset is the last
    cached_products: Floats | None

    def compute_products(self) -> Floats:
        """Return each row's packed outer product of the covariates. It can be the thread's workspace."""
        if self.cached_products is not None:
            return self.cached_products
        count, row_count = self.columns[:-1].shape
        output = get_workspace(count * (count + 1) // 2, row_count, dtype=self.columns.dtype)
        return compute_outer_products(self.columns[:-1], output)


class TiledCovariates:
    """The covariates in one precision. With their row-wise products, a batch's X'WX is one matrix product."""

    def __init__(self, covariates: Floats, offset: Floats, dtype: np.typing.DTypeLike) -> None:
        self.dtype, (count, row_count) = dtype, covariates.shape
        product_count = count * (count + 1) // 2
        should_cache = product_count * row_count <= _MAX_CACHED_PRODUCT_CELLS

        def build_tile(rows: slice) -> Tile:
            columns = np.empty((count + 1, rows.stop - rows.start), dtype)
            columns[:-1], columns[-1] = covariates[:, rows], offset[rows]
            tile = Tile(rows, columns, None)
            return tile._replace(cached_products=tile.compute_products().copy()) if should_cache else tile

        length = min(_TILE_ROW_COUNT, _MAX_TILE_PRODUCT_CELLS // product_count)
        self.tiles = map_in_threads(build_tile, list(split_row_range(row_count, length)))

    def __iter__(self) -> Iterator[Tile]:
        return iter(self.tiles)


class SharedDesign:
    """The covariates, orthonormal under the null fit's mean information, with its η as the offset.

    Parameters are changes from the null fit. The exposure's is the last. If the covariates alone separate
    some rows, they do so beside any exposure, and only the other rows are kept.
    """

    def __init__(self, null_estimate: Estimate, family: Family, has_shared_response: bool) -> None:
        self.family = family
        chunk = null_estimate.dataset.concatenate_rows()
        self.retained_rows = None if chunk.separated is None else np.flatnonzero(~chunk.separated[0])
        self.chunk: Chunk = chunk if self.retained_rows is None else chunk.take(self.retained_rows)
        chunk, expand = self.chunk, null_estimate.likelihood.expand_coefficients
        directions = null_estimate.embed(np.eye(len(null_estimate.free_coef)))
        weight, coef = chunk.get_weights(), null_estimate.coef * has_shared_response
        self.offset = chunk.compute_predictor(expand(coef[None]))[0, 0]
        if has_shared_response:
            weight = weight * family.variance(self.offset)
        self.covariates, self.max_magnitudes, self.max_norm = _orthonormalize_columns(
            chunk, expand(directions), weight / weight.sum()
        )
        self.covariate_count, self.row_count = self.covariates.shape
        self.constant_coef: Floats = self.covariates @ weight / weight.sum()  # the projection of η = 1
        self.spans_constant = null_estimate.likelihood.layout.intercept is not None
        self.double, self.single = (
            TiledCovariates(self.covariates, self.offset, dtype) for dtype in (np.float64, np.float32)
        )

    def bound_predictor_change(self, step: Floats) -> Floats:
        """Bound the change in any row's η under steps in the covariates' parameters."""
        return np.minimum(np.abs(step) @ self.max_magnitudes, np.linalg.norm(step, axis=1) * self.max_norm)


def _orthonormalize_columns(chunk: Chunk, coef: Floats, weights: Floats) -> tuple[Floats, Floats, float]:
    """Orthonormalize the linear predictors of ``coef`` under ``weights``, in row ranges that fit in cache.

    Return them as (columns, rows), with each column's largest magnitude and the largest norm of a row.
    """
    matrix = np.empty((len(weights), len(coef)))  # row-major, since `SparseLikelihood` gathers rows
    row_ranges = list(split_row_range(len(weights), max(TILE_CELLS // len(coef), _TILE_ROW_COUNT)))

    def fill_rows(rows: slice) -> Floats:
        columns = chunk.take(rows).compute_predictor(coef, offset=False)[:, 0]
        matrix[rows] = columns.T
        return np.dot(columns * weights[rows], columns.T)

    factor = np.linalg.cholesky(sum(map_in_threads(fill_rows, row_ranges)))
    inverse = linalg.solve_triangular(factor, np.eye(len(coef)), lower=True)

    def transform_rows(rows: slice) -> tuple[Floats, float]:
        columns = inverse @ matrix[rows].T
        matrix[rows] = columns.T
        return np.abs(columns).max(axis=1), np.einsum("pn,pn->n", columns, columns).max()

    magnitudes, squared_norms = zip(*map_in_threads(transform_rows, row_ranges))
    return matrix.T, np.max(magnitudes, axis=0), float(np.sqrt(max(squared_norms)))
