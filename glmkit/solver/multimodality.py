"""A screen for data on which Firth's penalized likelihood can have several maxima.

The penalty rewards fits that leave a high-leverage row uncertain, and the likelihood rewards fits that
predict it, so there can be a maximum of each kind. Ordinary data passes the screen, and skips the search.
"""

import numpy as np
from scipy.linalg import lapack

from glmkit._typing import Floats
from glmkit.design.dataset import Chunk
from glmkit.design.packing import (
    compute_predictor_variances,
    flatten_batch_axes,
    pack_covariance,
    unpack_information,
)
from glmkit.families import Hessian
from glmkit.linalg import invert_symmetric
from glmkit.objectives.likelihood import SeparationConstraints
from glmkit.solver.estimate import Estimate
from glmkit.tolerances import CORESET_ROW_COUNT, HIGH_PREDICTOR_VARIANCE

_SATURATED_PREDICTOR = 4.0  # an |η| at which a row has little weight left


def may_have_several_optima(estimate: Estimate) -> bool:
    """Return whether some row's η is all but unknown, or high-variance rows dominate some direction.

    Rows that are alone in their direction, as a rare level's are, have no others to dominate.
    """
    if not estimate.family.can_separate:
        return False
    dataset, family, layout = rows = estimate.likelihood.build_leverage_rows()
    covariance, m = estimate.covariance, layout.predictor_count
    if estimate.family.has_thresholds:
        covariance = _compute_slope_covariance(estimate)
    # Without a canonical link, weights change faster with η, and small samples show no signs.
    if not (family.is_canonical and estimate.family.is_canonical):
        threshold_count = estimate.family.outcome_count - 1 if estimate.family.has_thresholds else 1
        if dataset.row_count * threshold_count <= CORESET_ROW_COUNT:
            return True
        covariance = 4 * covariance
    stored_coef, blocks = (
        _expand(rows, estimate.coef[None]),
        pack_covariance(covariance[None], dataset.coding, m),
    )

    standard_errors = np.sqrt(np.abs(blocks[0].diagonal(axis1=1, axis2=2)).max(axis=0, keepdims=True))

    def screen_chunk(chunk: Chunk) -> tuple[int, int, Floats]:
        # On many rows, a bound that assumes perfect correlations already clears nearly all of them.
        bound = abs(chunk.X).multiply_coefficients(standard_errors)[0] ** 2
        chunk = chunk.take(np.flatnonzero(~(bound < HIGH_PREDICTOR_VARIANCE)))
        variance = compute_predictor_variances(chunk.X, blocks)[0].max(axis=0)
        uncertain = chunk.take(np.flatnonzero(variance > HIGH_PREDICTOR_VARIANCE))
        if not len(uncertain.y):
            return 0, 0, np.zeros(blocks.shape[1:])
        eta = uncertain.compute_predictor(stored_coef)
        weight = uncertain.apply_weights(family.evaluate_rows(uncertain.y, eta).weight)
        unknown_count = int(np.count_nonzero(variance > 9 * HIGH_PREDICTOR_VARIANCE))
        saturated_count = int(np.count_nonzero(np.abs(eta) > _SATURATED_PREDICTOR))
        return unknown_count, saturated_count, uncertain.X.compute_gram(flatten_batch_axes(weight))

    unknown_count, saturated_count, grams = dataset.sum_chunks(screen_chunk)
    if unknown_count or not grams.any() or dataset.row_count <= 6 * len(estimate.coef):
        return bool(unknown_count or grams.any())
    [information] = unpack_information(dataset.coding.reduce_matrices(grams), m)
    fractions, directions, _ = lapack.dsygv(information, estimate.information)
    is_exclusive = fractions > 1 - 1e-6  # the information dates from before the last step
    if (fractions[~is_exclusive] > 0.7).any():
        return True
    if np.count_nonzero(is_exclusive) <= (0 if saturated_count else 1):
        return False
    return not _are_factor_levels(rows, stored_coef, directions.T[is_exclusive])


def _compute_slope_covariance(estimate: Estimate) -> Floats:
    """Remove the thresholds' variance at fixed slopes, which reflects rare classes and not leverage."""
    layout, covariance = estimate.likelihood.layout, estimate.covariance.copy()
    indices = np.r_[0, layout.coefficient_count : layout.parameter_count]
    block = np.ix_(indices, indices)
    covariance[block] -= invert_symmetric(estimate.information[block][None])[0][0]
    return covariance


def _are_factor_levels(rows: SeparationConstraints, stored_coef: Floats, directions: Floats) -> bool:
    """Return whether rows meet these k directions along only k lines, as levels do and slopes do not.

    Nor may a line have scores of both signs, of which one comes from saturated rows alone: its coefficient
    could then rest at either side.
    """
    family, count = rows.family, len(directions)
    projections = _expand(rows, np.random.default_rng(0).standard_normal((2, count)) @ directions)

    def find_lines(chunk: Chunk) -> tuple[Floats, ...]:
        """Return the angles of lines with negative and positive scores: of all rows, then unsaturated."""
        projected = chunk.compute_predictor(projections, offset=False).reshape(2, -1, len(chunk.y))
        indices = np.flatnonzero((np.abs(projected) > 1e-5).any(axis=(0, 1)))
        chunk, (a, b) = chunk.take(indices), projected[..., indices].reshape(2, -1)
        eta, is_met = chunk.compute_predictor(stored_coef), np.hypot(a, b) > 1e-4
        angle = np.arctan(a[is_met] / b[is_met]).round(6)
        has_weight = np.abs(eta.ravel()[is_met]) < _SATURATED_PREDICTOR
        is_positive = family.evaluate_rows(chunk.y, eta, Hessian.NONE).score.ravel()[is_met] > 0
        masks = ~is_positive, is_positive, ~is_positive & has_weight, is_positive & has_weight
        return tuple(np.unique(angle[mask])[: count + 1] for mask in masks)

    negative, positive, weighted_negative, weighted_positive = (
        set(np.concatenate(parts)) for parts in zip(*rows.dataset.map_chunks(find_lines))
    )
    return len(negative | positive) <= count and negative & positive <= weighted_negative & weighted_positive


def _expand(rows: SeparationConstraints, coef: Floats) -> Floats:
    return rows.dataset.coding.expand_coefficients(rows.layout.get_coefficients(coef))
