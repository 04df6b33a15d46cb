"""A start very near Firth's estimate, where each exact evaluation is two costly passes over many rows.

The penalty is nearly linear in most rows, and nonlinear only through a few of high leverage, such as a rare
level's. So one exact evaluation gives a surrogate that can be minimized without any further pass.
"""

from dataclasses import replace

import numpy as np

from glmkit._typing import Floats
from glmkit.design.dataset import Chunk, InMemoryDataset, concatenate_chunks
from glmkit.design.packing import compute_predictor_variances, flatten_batch_axes, pack_covariance
from glmkit.families import Hessian
from glmkit.linalg import invert_symmetric
from glmkit.objectives.exponential_family import ExponentialFamilyLikelihood
from glmkit.objectives.likelihood import Likelihood
from glmkit.objectives.objective import Evaluation
from glmkit.objectives.penalties import Firth, PenalizedObjective
from glmkit.solver.convergence import NewtonDecrementCriterion
from glmkit.solver.estimate import Estimate
from glmkit.solver.newton import Iteration, minimize
from glmkit.solver.step_solvers import StepSolver

_HIGH_VARIANCE_RATIO = 10  # of a row's η, to the average; so at most a tenth of the rows are exact
_MAX_GATHERED_ROW_COUNT = 200  # from each chunk of a dataset that is not in memory


def improve_firth_start(estimate: Estimate, solver: StepSolver | None) -> Estimate:
    """Return the estimate at a better start, or unchanged where passes cost too little for that to pay."""
    likelihood, coef, row_count = estimate.likelihood, estimate.coef[None], estimate.dataset.row_count
    is_large = likelihood.hessian_cost and row_count * coef.size > 5e5 and row_count > 4 * coef.size**2
    if not (estimate.has_canonical_firth_objective and is_large) or estimate.family.estimates_dispersion:
        return estimate
    if solver:
        criterion = NewtonDecrementCriterion(0.5, requires_hessian=False)
        coef = minimize(likelihood, coef, criterion, solver=solver, max_iter=5).coef
    history: list[Iteration] = []
    for _ in range(3):
        surrogate = _SurrogateLikelihood(likelihood, coef)
        solution = minimize(
            PenalizedObjective(surrogate, Firth()), coef, NewtonDecrementCriterion(1e-8), max_iter=20
        )
        if not solution.converged[0] or (history and surrogate.penalized_value > history[-1].value):
            return estimate
        [step], coef = solution.coef - coef, solution.coef
        history.append(Iteration(surrogate.penalized_value, np.nan, step @ solution.hessian[0] @ step, True))
        if history[-1].decrement < 1e-6:
            break
    return replace(estimate, coef=coef[0], history=tuple(history))


class _SurrogateLikelihood(ExponentialFamilyLikelihood):
    """The high-leverage rows, plus a quadratic for the others that includes their part of the penalty."""

    def __init__(self, likelihood: Likelihood, center: Floats) -> None:
        dataset, family, full = likelihood.dataset, likelihood.family, likelihood.evaluate(center)
        covariance, half_log_determinant = invert_symmetric(full.get_hessian())
        stored_coef = likelihood.expand_coefficients(center)
        blocks = pack_covariance(covariance, dataset.coding, family.predictor_count)
        max_row_count = None if dataset.is_in_memory else _MAX_GATHERED_ROW_COUNT

        def split_chunk(chunk: Chunk) -> tuple[Floats, Chunk]:
            variances = compute_predictor_variances(chunk.X, blocks)
            size = variances[0].max(axis=0)
            is_exact = size > _HIGH_VARIANCE_RATIO * size.mean()
            is_exact[size.argmax()] = True
            rows = np.flatnonzero(is_exact)[:max_row_count]
            variances[..., rows] = 0
            derivatives = chunk.apply_weights(
                family.differentiate_weight(chunk.compute_predictor(stored_coef), variances)
            )
            return chunk.X.multiply_transpose(flatten_batch_axes(derivatives)), chunk.take(rows)

        gradients, chunks = zip(*dataset.map_chunks(split_chunk))
        super().__init__(
            InMemoryDataset([concatenate_chunks(chunks)], dataset.coding), family, likelihood.layout
        )
        exact = super().evaluate(center)
        penalty_gradient = (
            dataset.coding.reduce_column_sums(np.sum(gradients, axis=0)).reshape(center.shape) / 2
        )
        self.center, self.penalized_value = center, float(full.value[0] - half_log_determinant[0])
        self.gradient = full.gradient - exact.gradient - penalty_gradient
        [self.hessian] = full.get_hessian() - exact.get_hessian()

    def evaluate(self, coef: Floats, hessian: Hessian = Hessian.OBSERVED) -> Evaluation:
        exact, step = super().evaluate(coef), coef - self.center
        change = step @ self.hessian
        value = exact.value + np.vecdot(self.gradient + change / 2, step)
        return Evaluation(
            coef, value, exact.gradient + self.gradient + change, exact.get_hessian() + self.hessian
        )
