"""Firth's objective near its estimate, for the many evaluations that profiles need.

The parameters are γ = R⁻¹(β − β̂), where R whitens the information at the estimate β̂. The information is then
I + Z'UZ, with inverse V, where Z has orthonormal columns and U holds each row's relative change in weight, u.
Its log determinant is Σhu for the leverages h, plus a small remainder. Only the remainder needs products of
order rows × columns², and single precision is enough for them.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy import linalg

from glmkit._typing import Floats
from glmkit.design.blocks import DenseBlock, split_among_threads
from glmkit.design.dataset import Chunk, sum_tuples
from glmkit.design.threads import map_in_threads
from glmkit.families import Hessian
from glmkit.linalg import factorize_cholesky, invert_symmetric
from glmkit.objectives.likelihood import Likelihood
from glmkit.objectives.objective import Evaluation, Objective
from glmkit.objectives.penalties import Firth, PenalizedObjective
from glmkit.tolerances import SINGLE_PRECISION_PENALTY_ERROR

_SINGLE: DTypeLike = np.float32
_DIFFERENCE_STEP = 1e-4  # in standard errors of η


class _WhitenedRows(NamedTuple):
    """One chunk at the estimate. Each row of Z, times ``predictor_scale``, is the gradient of η in γ."""

    Z: DenseBlock  # in single precision
    leverage: Floats
    inverse_weight: Floats  # without the prior weight, which cancels in u
    predictor_scale: Floats

    def convert_derivative(self, weight_derivative: Floats) -> Floats:
        """Convert the weight's derivative in η to the multiple of each row of Z that is u's gradient."""
        return (weight_derivative * (self.inverse_weight * self.predictor_scale)).astype(_SINGLE)


class _RowChanges(NamedTuple):
    """One chunk at a batch of points."""

    loss: Floats  # summed over the rows...
    score: Floats  # ...as is this, by stored column
    trace: Floats  # Σhu
    change: Floats  # u, in single precision
    change_derivative: Floats


class WhitenedFirthObjective(Objective):
    """Firth's objective of γ, for canonical rows in memory with one predictor.

    It stores the gradient in γ of diag(ZVZ'), which costs up to one evaluation for each parameter. That gives
    the penalty's Hessian at the estimate, and `LinearLeverageModel`.
    """

    has_exact_hessian, hessian_cost = False, 0.0

    def __init__(self, likelihood: Likelihood, dispersion: float, center: Floats, batch_size: int) -> None:
        self.likelihood, self.dispersion, self.center = likelihood, dispersion, center
        self.identity = np.eye(len(center))
        factor = factorize_cholesky(likelihood.evaluate(center[None]).get_hessian()[0])
        self.root = linalg.solve_triangular(factor, self.identity, lower=True, check_finite=False).T  # R
        self.log_determinant = 2 * float(np.log(factor.diagonal()).sum())
        starts, rows, derivatives, weight_terms = zip(*likelihood.dataset.map_chunks(self._whiten_chunk))
        gradients = _differentiate_leverages([each.Z for each in rows], derivatives, batch_size)
        self.rows: dict[int, _WhitenedRows] = dict(zip(starts, rows))  # by each chunk's first row
        self.leverage_gradients: dict[int, Floats] = dict(zip(starts, gradients))
        products = -sum_tuples(
            (((gradient * derivative) @ each.Z.values).astype(float),)
            for each, derivative, gradient in zip(rows, derivatives, gradients)
        )[0]
        self.trace_products = (products + products.T) / 2  # the Hessian of ½ tr (Z'UZ)²
        self.penalty_hessian = dispersion * (self.trace_products - sum(weight_terms)) / 2

    def _whiten_chunk(self, chunk: Chunk) -> tuple[int, _WhitenedRows, Floats, Floats]:
        """Return the chunk's start and rows, the derivatives of u, and its part of the Hessian of Σhu."""
        family, coding = self.likelihood.family, self.likelihood.dataset.coding
        eta = chunk.compute_predictor(self.likelihood.expand_coefficients(self.center[None]))[0, 0]
        _, _, weight, derivative = family.compute_canonical_derivatives(chunk.y, eta, False, True)
        root_weight = np.sqrt(chunk.apply_weights(weight))
        columns = chunk.X.multiply_coefficients(coding.expand_coefficients(self.root.T))
        columns *= root_weight
        Z = DenseBlock(columns.astype(_SINGLE).T, is_slice=len(chunk.y) < self.likelihood.dataset.row_count)
        rows = _WhitenedRows(Z, np.einsum("pn,pn->n", columns, columns), 1 / weight, 1 / root_weight)
        step = _DIFFERENCE_STEP * np.sqrt(rows.leverage) / root_weight + 1e-300
        second_derivative = (family.third_cumulant(eta + step) - derivative) / step
        row_weights = rows.convert_derivative(second_derivative * rows.leverage / root_weight)
        weight_term = Z.compute_gram(row_weights[None])[0].astype(float)
        return chunk.start, rows, rows.convert_derivative(derivative), weight_term

    @property
    def metric(self) -> Floats:
        return self.root.T @ self.likelihood.metric @ self.root

    def restore_coefficients(self, coef: Floats) -> Floats:
        """Convert γ to β."""
        return self.center + coef @ self.root.T

    def evaluate(self, coef: Floats, hessian: Hessian = Hessian.OBSERVED) -> Evaluation:
        compute_changes, derivatives = self.build_change_function(coef), {}

        def sum_information(chunk: Chunk) -> tuple[Floats, ...]:
            rows, (*sums, change, derivatives[chunk.start]) = self.rows[chunk.start], compute_changes(chunk)
            squares = np.square(change) @ rows.leverage.astype(_SINGLE)
            return *sums, rows.Z.compute_gram(change).astype(float), squares

        def sum_gradient(chunk: Chunk) -> tuple[Floats]:
            rows = self.rows[chunk.start]
            terms = rows.Z.compute_quadratic_diagonal(inverse_change)
            terms += rows.leverage.astype(_SINGLE)
            terms *= derivatives[chunk.start]
            return (np.dot(terms, rows.Z.values).astype(float),)

        loss, score, trace, information, squares = self.likelihood.dataset.sum_chunks(sum_information)
        remainder = -np.trace(information, axis1=1, axis2=2)
        information += self.identity
        inverse, half_log_determinant = invert_symmetric(information)
        remainder += 2 * half_log_determinant
        inverse_change = np.subtract(inverse, self.identity, out=inverse).astype(_SINGLE)
        [gradient] = self.likelihood.dataset.sum_chunks(sum_gradient)
        value, gradient = self.add_penalty(loss, score, trace + remainder, gradient)
        information += self.penalty_hessian

        # Rounding errors in Z'UZ reach the remainder only through V − I.
        error = np.finfo(np.float32).eps * np.sqrt(squares * np.einsum("kij,kij->k", inverse, inverse))
        if (is_coarse := ~(error <= SINGLE_PRECISION_PENALTY_ERROR) | ~np.isfinite(value)).any():
            objective = PenalizedObjective(self.likelihood, Firth(), self.dispersion)
            exact = objective.evaluate(self.restore_coefficients(coef[is_coarse]))
            value[is_coarse], gradient[is_coarse] = exact.value, exact.gradient @ self.root
            information[is_coarse] = self.root.T @ exact.get_hessian() @ self.root
        return Evaluation(coef, value, gradient, information)

    def build_change_function(self, coef: Floats) -> Callable[[Chunk], _RowChanges]:
        stored_coef = self.likelihood.expand_coefficients(self.restore_coefficients(coef))

        def compute_changes(chunk: Chunk) -> _RowChanges:
            rows, eta = self.rows[chunk.start], chunk.compute_predictor(stored_coef)[:, 0]
            loss, score, weight, derivative = self.likelihood.family.compute_canonical_derivatives(
                chunk.y, eta, True, True, may_sum_loss=chunk.weights is None
            )
            change = weight * rows.inverse_weight
            change -= 1
            return _RowChanges(
                chunk.compute_weighted_sum(loss),
                chunk.X.multiply_transpose(chunk.apply_weights(score)),
                np.dot(change, rows.leverage),
                change.astype(_SINGLE),
                rows.convert_derivative(derivative),
            )

        return compute_changes

    def add_penalty(
        self, loss: Floats, score: Floats, change: Floats, gradient: Floats
    ) -> tuple[Floats, Floats]:
        """Return the value and gradient, given the log determinant's ``change`` and ``gradient``."""
        score = self.likelihood.dataset.coding.reduce_column_sums(score) @ self.root
        return loss - self.dispersion * (
            self.log_determinant + change
        ) / 2, -score - self.dispersion * gradient / 2


def _differentiate_leverages(
    blocks: Sequence[DenseBlock], derivatives: Sequence[Floats], batch_size: int
) -> list[Floats]:
    """Compute the gradient of each block's diag(ZVZ'), as (parameters, rows).

    Row i's is −Σⱼ (zᵢ'zⱼ)² ∇uⱼ. That costs rows × columns³ through Z'UZ, and directly 2 rows² × columns.
    """
    row_counts, column_count = [block.shape[0] for block in blocks], blocks[0].shape[1]
    if 2 * sum(row_counts) < column_count**2:
        Z = np.vstack([block.values for block in blocks])
        change_gradients = Z * -np.concatenate(derivatives)[:, None]
        tiles = split_among_threads(len(Z), 256)
        gradients = np.vstack(map_in_threads(lambda rows: np.square(Z[rows] @ Z.T) @ change_gradients, tiles))
        return np.split(gradients.T, np.cumsum(row_counts[:-1], dtype=int), axis=1)

    def differentiate_batch(batch: slice) -> list[Floats]:
        grams = sum(Z.compute_gram(Z.values.T[batch] * -each) for Z, each in zip(blocks, derivatives))
        return [Z.compute_quadratic_diagonal(np.asarray(grams)) for Z in blocks]

    parts = map_in_threads(differentiate_batch, split_among_threads(column_count, batch_size))
    return [np.vstack(rows) for rows in zip(*parts)]


class LinearLeverageModel(Objective):
    """An approximation in which diag(ZVZ') is linear in γ, so that an evaluation is only a gradient pass.

    It is exact to second order, and its Hessian is that at the estimate.
    """

    has_exact_hessian, hessian_cost = False, 0.0

    def __init__(self, exact: WhitenedFirthObjective) -> None:
        self.exact, self.hessian = exact, (exact.identity + exact.penalty_hessian)[None]
        self.inverse_hessian = invert_symmetric(self.hessian)[0]

    @property
    def metric(self) -> Floats:
        return self.exact.metric

    def evaluate(self, coef: Floats, hessian: Hessian = Hessian.OBSERVED) -> Evaluation:
        exact, compute_changes = self.exact, self.exact.build_change_function(coef)

        def sum_chunk(chunk: Chunk) -> tuple[Floats, ...]:
            rows, gradients = exact.rows[chunk.start], exact.leverage_gradients[chunk.start]
            *sums, change, derivative = compute_changes(chunk)
            terms = coef.astype(_SINGLE) @ gradients
            terms += rows.leverage.astype(_SINGLE)
            terms *= derivative
            return (
                *sums,
                np.dot(change, gradients.T).astype(float),
                np.dot(terms, rows.Z.values).astype(float),
            )

        loss, score, trace, trace_gradient, gradient = exact.likelihood.dataset.sum_chunks(sum_chunk)
        correction = coef @ exact.trace_products  # Σ diag(ZVZ') u counts the second-order term twice
        change = trace + np.vecdot(trace_gradient + correction / 2, coef)
        value, gradient = exact.add_penalty(loss, score, change, gradient + trace_gradient + correction)
        shape = (len(coef), *exact.identity.shape)
        matrices = (np.broadcast_to(matrix, shape) for matrix in (self.hessian, self.inverse_hessian))
        return Evaluation(coef, value, gradient, *matrices)
