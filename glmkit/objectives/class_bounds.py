"""The rows of an ordinal model, each as the lower and upper bound of its class on the latent scale."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmkit._typing import Floats, Ints
from glmkit.design.blocks import TILE_CELLS, Block, split_row_range
from glmkit.design.dataset import Chunk
from glmkit.design.sparse import SparseBlock, append_columns
from glmkit.families import Ordinal
from glmkit.families.latent import IntervalDerivatives, Intervals
from glmkit.families.ordinal import build_class_intervals


class CumulativeParameters(NamedTuple):
    """A batch of parameters, in the form that a chunk's rows take."""

    family: Ordinal
    stored_coef: Floats  # (batch, 1, stored columns)
    cut_points: Floats  # (batch, thresholds)

    def compute_bounds(self, chunk: Chunk) -> Floats:
        """Compute every cut point less η, as (batch, thresholds, rows)."""
        return self.cut_points[:, :, None] - chunk.compute_predictor(self.stored_coef)

    def find_intervals(self, chunk: Chunk) -> Intervals:
        """Return the (batch, rows) intervals of the observed classes. A separated bound is infinite."""
        eta, codes = chunk.compute_predictor(self.stored_coef)[:, 0], get_class_codes(chunk)
        by_class = build_class_intervals(self.cut_points[:, :, None])
        lower, upper, narrowness = (values[:, :, 0].take(codes, axis=1) for values in by_class)
        lower -= eta
        upper -= eta
        if chunk.separated is not None:
            lower[:, chunk.separated[0]], upper[:, chunk.separated[1]] = -np.inf, np.inf
            narrowness[:, chunk.separated.any(axis=0)] = 0.0
        else:  # cut points out of order are invalid, even if no row of a sample lies between them
            narrowness[np.isnan(by_class.narrowness).any(axis=(1, 2))] = np.nan
        return Intervals(lower, upper, narrowness)

    def evaluate_rows(self, chunk: Chunk, has_weights: bool = True) -> IntervalDerivatives:
        return self.family.latent.evaluate_intervals(self.find_intervals(chunk), has_weights)

    def split_rows(self, chunk: Chunk) -> Iterator[Chunk]:
        """Yield parts of a chunk that are small enough for arrays with a value for every class."""
        max_row_count = max(TILE_CELLS // 2 // self.cut_points.size, 32)
        return map(chunk.take, split_row_range(len(chunk.y), max_row_count))


def get_class_codes(chunk: Chunk) -> Ints:
    return chunk.y.astype(np.intp, copy=False)


def stack_bound_rows(chunk: Chunk, auxiliary_count: int) -> Block:
    """Stack the chunk's rows three times: for the lower bounds, for the upper, and for the means of both.

    A column is appended for every auxiliary parameter, with −1 in that of the bound.
    """
    codes = get_class_codes(chunk)
    lower, upper = (encode_cut_points(k, auxiliary_count).matrix for k in (codes - 1, codes))
    indicators = sparse.vstack([lower, upper, (lower + upper) / 2], format="csr")
    return append_columns(chunk.X[np.tile(np.arange(len(codes)), 3)], SparseBlock(-indicators))


def stack_bound_derivatives(rows: IntervalDerivatives, weights: Floats) -> tuple[Floats, Floats]:
    """Return the loss's gradient and a diagonal form of its Hessian, in the rows of `stack_bound_rows`."""
    coupling, weights = rows.coupling, np.tile(weights, 3)
    gradient = np.hstack([rows.lower_score, -rows.upper_score, 0 * coupling])
    weight = np.hstack([rows.lower_weight + 2 * coupling, rows.upper_weight + 2 * coupling, -4 * coupling])
    return weights * gradient, weights * weight


def encode_cut_points(thresholds: Ints, auxiliary_count: int) -> SparseBlock:
    """Indicate each row's auxiliary parameter. The first cut point and infinite bounds have none."""
    rows = np.flatnonzero((thresholds > 0) & (thresholds <= auxiliary_count))
    entries = np.ones(len(rows)), (rows, thresholds[rows] - 1)
    return SparseBlock(sparse.csr_array(entries, (len(thresholds), auxiliary_count)))
