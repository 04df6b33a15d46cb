"""Detection of identical observations and nested column spaces, by random projection.

Both model matrices are multiplied by one random matrix, seeded by row index. The projection preserves linear
dependence and, with probability 1, independence, so no pass needs both datasets at once.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from glmkit._typing import Bools, Floats
from glmkit.design.blocks import TILE_CELLS, split_row_range
from glmkit.design.dataset import Chunk, Dataset, sum_tuples
from glmkit.inference.restrictions import drop_columns
from glmkit.model.base_fit import BaseFit
from glmkit.profile.restriction import Restriction

_RELATIVE_TOLERANCE = 1e-11
_OVERSAMPLING = 3  # projections in excess of the rank


class Sketch(NamedTuple):
    """Random projections of a dataset, along the last axis."""

    columns: Floats
    offset: Floats
    response: Floats  # the response, the weights and the counts

    @classmethod
    def from_dataset(cls, dataset: Dataset, size: int = _OVERSAMPLING) -> Sketch:
        def project_block(block: Chunk) -> tuple[Floats, Floats]:
            row_count = len(block.y)
            projection = np.random.Generator(np.random.PCG64(0).advance(int(block.start) * size)).random(
                (row_count, size)
            )
            projection -= 0.5
            ones = np.ones(row_count) @ projection
            values = (block.offset, 0 * ones), (block.y, ones), (block.weights, ones), (block.counts, ones)
            return block.X.multiply_transpose(projection.T), np.array(
                [default if value is None else value @ projection for value, default in values]
            )

        def project_chunk(chunk: Chunk) -> tuple[Floats, ...]:
            row_count, block_row_count = len(chunk.y), max(TILE_CELLS // size, 1024)
            parts = (
                [chunk]
                if row_count <= block_row_count
                else map(chunk.take, split_row_range(row_count, block_row_count))
            )
            return sum_tuples(map(project_block, parts))

        with np.errstate(all="ignore"):
            columns, vector_projections = dataset.sum_chunks(project_chunk)
        return cls(
            dataset.coding.reduce_column_sums(columns).T, vector_projections[0], vector_projections[1:]
        )


def have_same_rows(fits: tuple[BaseFit, BaseFit], sketches: tuple[Sketch, Sketch]) -> bool:
    """Return whether the fits have equal responses, weights and row labels, in the same order."""
    if fits[0].nobs != fits[1].nobs or not _are_close(sketches[0].response, sketches[1].response).all():
        return False
    first, second = (fit.row_labels for fit in fits)
    # A reset index does not identify rows.
    return first.equals(second) or any(np.array_equal(i, np.arange(len(i))) for i in (first, second))


def have_same_sets(first: BaseFit, second: BaseFit) -> bool:
    """Return whether two fits to the same rows condition on the same sets, or both on none."""
    if not (first.model.metadata.is_conditional and second.model.metadata.is_conditional):
        return first.model.metadata.is_conditional == second.model.metadata.is_conditional
    [left], [right] = (
        fit.observations.dataset.gather_chunks(lambda c: (c.groups,)) for fit in (first, second)
    )
    return np.array_equal(pd.factorize(left)[0], pd.factorize(right)[0])


def find_restriction(small: BaseFit, large: BaseFit, sketches: tuple[Sketch, Sketch]) -> Restriction | None:
    """Express ``small`` as a restriction of ``large``. Return None if they are not nested."""
    inner, outer = sketches
    is_same_column = _are_close(inner.columns[:, None], outer.columns)
    if is_same_column.any(axis=1).all() and _are_close(inner.offset, outer.offset):
        return drop_columns(large.model, np.count_nonzero(is_same_column, axis=0) == 0)

    # Different columns may still lie in the larger column space, as x does in a spline basis.
    rank, predictor_count = large.model.basis.rank, large.family.predictor_count
    inner, outer = (
        Sketch.from_dataset(fit.estimate.likelihood.dataset, 2 * rank + _OVERSAMPLING)
        for fit in (small, large)
    )
    targets = np.vstack([inner.columns, inner.offset - outer.offset]).T
    norms = np.linalg.norm(outer.columns, axis=1)
    basis = outer.columns.T / norms
    weights = np.linalg.lstsq(basis, targets)[0]
    tolerances = 1e-8 * np.linalg.norm(targets, axis=0)
    tolerances[-1] += _RELATIVE_TOLERANCE * np.linalg.norm(outer.offset)
    if (np.linalg.norm(targets - basis @ weights, axis=0) > tolerances).any():
        return None
    normals = np.linalg.qr(weights[:, :-1], mode="complete")[0][:, len(inner.columns) :].T
    normals[np.abs(normals) < _RELATIVE_TOLERANCE] = 0
    contrasts = np.kron(np.eye(predictor_count), normals * norms)
    contrasts = np.pad(contrasts, [(0, 0), (0, large.model.auxiliary_count)])
    values: Floats = normals @ weights[:, -1]
    return Restriction(contrasts, np.tile(values, predictor_count))


def _are_close(left: Floats, right: Floats) -> Bools:
    return np.abs(left - right).max(axis=-1) <= _RELATIVE_TOLERANCE * np.abs(left).max(axis=-1)
