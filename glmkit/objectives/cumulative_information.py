"""The information matrix of an ordinal model.

An observation involves only the two cut points around its class, so the cut points' block is tridiagonal, and
a pass for the observed information takes the same time for any number of classes.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmkit._typing import Floats, Ints
from glmkit.design.dataset import Chunk
from glmkit.design.matrix import Coding
from glmkit.design.packing import flatten_batch_axes
from glmkit.design.sparse import premultiply_block
from glmkit.families.latent import IntervalDerivatives
from glmkit.objectives.class_bounds import CumulativeParameters, get_class_codes

_MAX_DENSE_CLASSES = 12  # with more, sums within classes are sparse products


class InformationSums(NamedTuple):
    """The parts of a batch of information matrices."""

    gram: Floats  # (batch, stored columns, stored columns)
    cross_products: Floats  # (batch, auxiliary, stored columns), with the opposite sign
    diagonal: Floats  # (batch, auxiliary), without the coupling
    coupling: Floats  # (batch, classes)

    def assemble(self, coding: Coding) -> Floats:
        """Build the (batch, parameters, parameters) matrices."""
        count, size = coding.column_count, coding.column_count + self.diagonal.shape[1]
        matrices, indices = np.zeros((len(self.gram), size, size)), np.arange(count, size)
        matrices[:, :count, :count] = coding.reduce_matrices(self.gram)
        matrices[:, count:, :count] = -coding.reduce_column_sums(self.cross_products)
        matrices[:, :count, count:] = matrices[:, count:, :count].mT
        matrices[:, indices, indices] = self.diagonal + self.coupling[:, 1:-1] + self.coupling[:, 2:]
        off_diagonal = -self.coupling[:, 2:-1]
        matrices[:, indices[1:], indices[:-1]] = matrices[:, indices[:-1], indices[1:]] = off_diagonal
        return matrices


def _sum_by_class(values: Floats, codes: Ints, class_count: int) -> Floats:
    """Sum (batch, rows) values to (batch, classes)."""
    indices = codes + class_count * np.arange(len(values))[:, None]
    return np.bincount(indices.ravel(), values.ravel(), len(values) * class_count).reshape(len(values), -1)


def sum_by_auxiliary(at_lower: Floats, at_upper: Floats, codes: Ints, class_count: int) -> Floats:
    """Sum the values at the rows' bounds for each cut point but the first."""
    return (
        _sum_by_class(at_lower, codes, class_count)[:, 2:]
        + _sum_by_class(at_upper, codes, class_count)[:, 1:-1]
    )


def compute_predictor_weights(chunk: Chunk, rows: IntervalDerivatives) -> Floats:
    """Compute each row's information in η. The densities are log-concave, so only rounding is negative."""
    return chunk.apply_weights(np.maximum(rows.lower_weight + rows.upper_weight, 0.0))


def sum_observed_information(chunk: Chunk, rows: IntervalDerivatives, class_count: int) -> InformationSums:
    codes, row_count = get_class_codes(chunk), len(chunk.y)
    lower, upper = chunk.apply_weights(rows.lower_weight), chunk.apply_weights(rows.upper_weight)
    gram = chunk.X.compute_gram(compute_predictor_weights(chunk, rows))
    coupling = _sum_by_class(chunk.apply_weights(rows.coupling), codes, class_count)
    if class_count <= _MAX_DENSE_CLASSES:
        by_bound, cells = (
            np.zeros((len(lower), (class_count + 1) * row_count)),
            codes * row_count + np.arange(row_count),
        )
        by_bound[:, cells], by_bound[:, cells + row_count] = lower, upper
        return _sum_threshold_weights(
            chunk, gram, by_bound.reshape(len(lower), class_count + 1, row_count)[:, 2:-1], coupling
        )
    pattern = np.column_stack([codes, codes + 1]).ravel(), np.arange(0, 2 * row_count + 1, 2)
    cross_products = [
        premultiply_block(sparse.csc_array((pairs.ravel(), *pattern), (class_count + 1, row_count)), chunk.X)[
            2:-1
        ]
        for pairs in np.stack([lower, upper], axis=-1)
    ]
    return InformationSums(
        gram, np.array(cross_products), sum_by_auxiliary(lower, upper, codes, class_count), coupling
    )


def sum_expected_information(parameters: CumulativeParameters, chunk: Chunk) -> InformationSums:
    classes = parameters.family.evaluate_classes(parameters.cut_points, parameters.compute_bounds(chunk))
    probabilities, scores = (
        chunk.apply_weights(classes.probability),
        classes.lower_score - classes.upper_score,
    )
    densities = (probabilities * classes.upper_score)[:, :-1]
    gram = chunk.X.compute_gram((probabilities * scores * scores).sum(axis=1))
    coupling = (probabilities * classes.lower_score * classes.upper_score).sum(axis=2)
    return _sum_threshold_weights(chunk, gram, (densities * np.diff(scores, axis=1))[:, 1:], coupling)


def _sum_threshold_weights(chunk: Chunk, gram: Floats, weights: Floats, coupling: Floats) -> InformationSums:
    """Complete the sums from each row's (batch, auxiliary, rows) ``weights`` at the cut points."""
    products = chunk.X.multiply_transpose(flatten_batch_axes(weights))
    return InformationSums(
        gram, products.reshape(*weights.shape[:2], chunk.X.shape[1]), weights.sum(axis=2), coupling
    )
