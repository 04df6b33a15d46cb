"""Conversions between full matrices and packed ones, with one block for each pair of linear predictors."""

from math import prod

from glmkit._typing import Floats
from glmkit.design.blocks import Block, get_triangle_indices
from glmkit.design.matrix import Coding


def flatten_batch_axes(values: Floats) -> Floats:
    return values.reshape(prod(values.shape[:-1]), values.shape[-1])  # a chunk can have no rows


def unpack_information(grams: Floats, m: int) -> Floats:
    """Assemble full information matrices from one X'WX for each pair of linear predictors."""
    if m == 1:
        return grams
    p, packed_index = grams.shape[-1], get_triangle_indices(m)[2]
    batch_size = len(grams) // (m * (m + 1) // 2)
    blocks = grams.reshape(batch_size, len(grams) // batch_size, p, p)[:, packed_index]
    return blocks.swapaxes(2, 3).reshape(batch_size, m * p, m * p)


def pack_covariance(covariances: Floats, coding: Coding, m: int) -> Floats:
    """Pack covariances for `compute_predictor_variances`: a symmetric block per pair of predictors."""
    if m == 1:
        return coding.expand_matrices(covariances[:, None])
    a, b, _ = get_triangle_indices(m)
    p = coding.column_count
    blocks = covariances.reshape(len(covariances), m, p, m, p).swapaxes(2, 3)[:, a, b]
    return coding.expand_matrices((blocks + blocks.swapaxes(2, 3)) / 2)


def compute_predictor_variances(X: Block, blocks: Floats) -> Floats:
    """Compute the packed covariance of each row's η, as (batch, pairs, rows)."""
    batch_size, pair_count, column_count, _ = blocks.shape
    variances = X.compute_quadratic_diagonal(
        blocks.reshape(batch_size * pair_count, column_count, column_count)
    )
    return variances.reshape(batch_size, pair_count, X.shape[0])
