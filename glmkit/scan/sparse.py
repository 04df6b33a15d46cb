"""An approximation to the likelihood of rare exposures, whose cost depends only on the exposed rows.

It is the Taylor expansion of the null model's likelihood in the covariates' parameters, which a rare exposure
barely moves, plus the exact difference that the exposed and the missing rows make. It only supplies a start.
"""

from copy import copy
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from glmkit._typing import Bools, Floats
from glmkit.design.blocks import get_triangle_indices, split_among_threads
from glmkit.design.threads import map_in_threads
from glmkit.objectives.objective import Evaluation
from glmkit.scan.design import Problems, SharedDesign, Tile
from glmkit.scan.objective import BatchLikelihood, append_border


class NullExpansion(NamedTuple):
    """The first three derivatives of the null model's negative log-likelihood, at its estimate."""

    gradient: Floats
    hessian: Floats
    third_derivative: Floats  # (covariates, covariates²)

    @classmethod
    def from_design(cls, design: SharedDesign) -> NullExpansion:
        chunk, p = design.chunk, design.covariate_count
        derivatives = design.family.compute_canonical_derivatives(chunk.y, design.offset, False, True)
        score, weight, weight_derivative = map(chunk.apply_weights, derivatives[1:])

        def sum_tile(tile: Tile) -> Floats:
            factors = np.vstack([weight[tile.rows], tile.columns[:p] * weight_derivative[tile.rows]])
            return factors @ tile.compute_products().T

        tiles = design.double.tiles
        parts = split_among_threads(len(tiles), len(tiles))
        sums = map_in_threads(lambda part: reduce(np.add, map(sum_tile, tiles[part])), parts)
        matrices = np.sum(sums, axis=0)[:, get_triangle_indices(p)[2]]
        return cls(-(design.covariates @ score), matrices[0], matrices[1:].reshape(p, -1))


class SparseLikelihood(BatchLikelihood):
    """``is_affected`` marks each problem's exposed and missing rows. They are padded to one length."""

    def __init__(
        self, design: SharedDesign, expansion: NullExpansion, problems: Problems, is_affected: Bools
    ) -> None:
        self.design, self.expansion = design, expansion
        owners, affected_rows = np.divmod(np.flatnonzero(is_affected), design.row_count)
        counts = np.bincount(owners, minlength=len(is_affected))
        is_used = np.arange(counts.max()) < counts[:, None]
        rows = np.zeros(is_used.shape, np.intp)
        rows[is_used] = affected_rows
        self.covariates = design.covariates.T[rows]
        self.offset, self.y = design.offset[rows], design.chunk.y[rows]
        self.exposure = np.take_along_axis(problems.exposure, rows, axis=1) * is_used
        weights = design.chunk.get_weights()[rows] * is_used
        is_observed = (
            True if problems.is_observed is None else np.take_along_axis(problems.is_observed, rows, 1)
        )
        self.weights = np.stack([-weights, weights * is_observed])  # of each row as unexposed, and as it is

    def select_problems(self, mask: Bools) -> Self:
        selected = copy(self)
        selected.covariates, selected.offset = self.covariates[mask], self.offset[mask]
        selected.y, selected.exposure, selected.weights = (
            self.y[mask],
            self.exposure[mask],
            self.weights[:, mask],
        )
        return selected

    def evaluate(self, coef: Floats, needs_loss: bool, is_penalized: bool) -> Evaluation:
        change, exposure, covariates = coef[:, :-1], self.exposure, self.covariates
        null_gradient, null_hessian, third_derivative = self.expansion
        hessian_change = (change @ third_derivative).reshape(len(coef), *null_hessian.shape)
        value = np.vecdot(change, null_gradient + np.matvec(null_hessian / 2 + hessian_change / 6, change))
        gradient = null_gradient + np.matvec(null_hessian + hessian_change / 2, change)

        eta = self.offset + np.matvec(covariates, change)
        loss, score, weight, self._weight_derivative = self.design.family.compute_canonical_derivatives(
            self.y, np.stack([eta, eta + coef[:, -1:] * exposure]), True, is_penalized
        )
        score, weight = score * self.weights, weight * self.weights
        gram = covariates.mT @ (covariates * weight.sum(axis=0)[:, :, None])
        return Evaluation(
            coef,
            value + np.vecdot(loss, self.weights).sum(axis=0),
            np.pad(gradient, [(0, 0), (0, 1)]) - self._multiply_transpose(score.sum(axis=0), score[1]),
            append_border(
                null_hessian + hessian_change + gram, self._multiply_transpose(*[weight[1] * exposure] * 2)
            ),
        )

    def differentiate_log_determinant(self, coef: Floats, covariance: Floats) -> Floats:
        covariates, exposure, shared = self.covariates, self.exposure, covariance[:, :-1, :-1]
        variance = np.einsum("bkp,bkp->bk", covariates @ shared, covariates)
        added = exposure * (
            2 * np.matvec(covariates, covariance[:, -1, :-1]) + covariance[:, -1, -1:] * exposure
        )
        terms = self._weight_derivative * self.weights * np.stack([variance, variance + added])
        gradient = self._multiply_transpose(terms.sum(axis=0), terms[1])
        gradient[:, :-1] += shared.reshape(len(coef), -1) @ self.expansion.third_derivative.T
        return gradient

    def _multiply_transpose(self, for_covariates: Floats, for_exposure: Floats) -> Floats:
        return np.column_stack(
            [np.vecmat(for_covariates, self.covariates), np.vecdot(for_exposure, self.exposure)]
        )
