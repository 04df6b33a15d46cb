"""Ridge fits with too many coefficients to hold a Hessian: the Newton loop with preconditioned L-BFGS."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from glmkit import tolerances
from glmkit._typing import Floats
from glmkit.design.blocks import DenseBlock
from glmkit.design.dataset import Chunk, Dataset
from glmkit.design.matrix import Coding
from glmkit.families import Family
from glmkit.objectives.layout import ParameterLayout
from glmkit.objectives.likelihood import Likelihood, compute_irls_weights
from glmkit.objectives.objective import Evaluation
from glmkit.objectives.penalties import (
    PenalizedObjective,
    Ridge,
    build_class_coupling,
    build_penalized_mask,
    multiply_ridge_matrix,
)
from glmkit.solver import initialization
from glmkit.solver.conditioning import check_overflow
from glmkit.solver.estimate import Estimate, Status
from glmkit.solver.initialization import NullModel, Start
from glmkit.solver.iteration import iterate
from glmkit.solver.newton import Iteration, Solution, minimize
from glmkit.solver.preconditioning import (
    ColumnMoments,
    Preconditioner,
    RowSpectrum,
    StandardizingPreconditioner,
)
from glmkit.solver.step_solvers import Direction, QuasiNewtonSolver

_MAX_SPECTRUM_ROWS, _MAX_SPECTRUM_CELLS = 1000, 2e7


def is_required(coefficient_count: int, ridge_strength: float) -> bool:
    return ridge_strength > 0 and coefficient_count > tolerances.MAX_DENSE_COEFFICIENTS


def find_start(
    dataset: Dataset,
    family: Family,
    likelihood_type: type[Likelihood],
    intercept: int | None,
    ridge_strength: float,
) -> Start:
    """Start from the intercept alone, in a basis that centers the columns that are far from their origin."""
    dataset = dataset.split_among_threads()
    moments, null_model, size = (
        ColumnMoments.compute(dataset),
        NullModel.fit(dataset, family),
        dataset.column_count,
    )
    check_overflow(moments.squares)
    basis, coef = moments.build_centering_basis(intercept), np.zeros((family.predictor_count, size))
    if intercept is not None:
        null_model.check_intercept(family)
        [offset] = dataset.sum_chunks(
            lambda chunk: (0.0 if chunk.offset is None else chunk.compute_weighted_sum(chunk.offset),)
        )
        coef[:, intercept] = (null_model.predictor - offset / moments.total_weight) / moments.means[intercept]
    layout = ParameterLayout(basis, dataset.coding, family.predictor_count, intercept)
    likelihood = likelihood_type(basis.transform_dataset(dataset), family, layout)
    predictor_scale = 1.0 if family.link.unitless else float(np.abs(null_model.predictor).max()) or 1.0
    return Start(likelihood, likelihood.build_start(coef.reshape(1, -1)), predictor_scale)


def optimize(estimate: Estimate) -> Estimate:
    """Minimize to full accuracy, from the estimate's own coefficients."""
    history, likelihood = list(estimate.history), estimate.likelihood
    accuracy = Accuracy(1e-6, 1e-4, compute_loss_scale(estimate, estimate.null_coef))
    solution = MatrixFreeSolver(likelihood).minimize(
        likelihood, estimate.ridge_strength, estimate.coef, accuracy, history
    )
    status = Status.CONVERGED if solution.converged[0] else Status.NOT_CONVERGED
    return replace(
        estimate, coef=solution.coef[0], value=float(solution.value[0]), status=status, history=tuple(history)
    )


def count_parameters(estimate: Estimate) -> float:
    """Compute the trace of the hat matrix from the rows' spectrum; NaN for many rows or classes."""
    likelihood, intercept = estimate.likelihood, estimate.likelihood.layout.intercept
    if not _has_few_rows(likelihood.dataset) or likelihood.layout.predictor_count > 1:
        return np.nan
    weights = partial(
        compute_irls_weights, estimate.family, likelihood.expand_coefficients(estimate.coef[None])
    )
    values = RowSpectrum.compute(likelihood.dataset, intercept, weights).values
    return float((values / (values + estimate.ridge_strength)).sum()) + (intercept is not None)


def compute_loss_scale(estimate: Estimate, coef: Floats) -> float:
    """Approximate the score's variance over the Hessian at ``coef``, which frees tolerances of y's unit."""
    likelihood, dataset = estimate.likelihood, estimate.dataset
    if not estimate.family.estimates_dispersion:
        return min(likelihood.total_weight / dataset.row_count, 1.0)
    pearson = replace(estimate, coef=coef, loss=np.nan).compute_pearson_statistic()
    [count] = dataset.sum_chunks(lambda chunk: (chunk.observation_count,))
    rounding = (
        1e-20 * estimate.predictor_scale**2 * NullModel.fit(dataset, estimate.family).row_information.max()
    )
    return max(pearson / count, rounding)


class Accuracy(NamedTuple):
    standard_errors: float  # the length of a further step
    relative_error: float  # of the coefficients
    loss_scale: float  # the squared decrement of a step of one standard error


class _RidgeCriterion(NamedTuple):
    """Stop once both parts of an `Accuracy` are met.

    L-BFGS misses directions that the penalty alone determines, and understates the step in those. The
    gradient's norm over that of the penalty's gradient bounds the relative error in all directions.
    """

    layout: ParameterLayout
    ridge_strength: float
    accuracy: Accuracy
    tolerance: float = 1.0
    requires_hessian: bool = False

    def measure_step(self, current: Evaluation, direction: Direction) -> Floats:
        length = np.sqrt(np.abs(direction.decrement) / self.accuracy.loss_scale)
        if not 1e-10 < length[0] <= self.accuracy.standard_errors:  # a shorter step is rounding
            return length / self.accuracy.standard_errors
        penalty_gradient = self.ridge_strength * multiply_ridge_matrix(self.layout, current.coef)
        error = np.linalg.norm(current.gradient) / max(np.linalg.norm(penalty_gradient), 1e-300)
        return np.array([error / self.accuracy.relative_error])


class MatrixFreeSolver:
    """What the ridge fits to one design share, whatever their strength or fold."""

    def __init__(self, likelihood: Likelihood) -> None:
        dataset, self.layout = likelihood.dataset, likelihood.layout
        self.moments = ColumnMoments.compute(dataset)
        self.row_information = NullModel.fit(dataset, likelihood.family).row_information
        self.spectrum = None
        if _has_few_rows(dataset):
            self.spectrum = RowSpectrum.compute(dataset, self.layout.intercept, Chunk.get_weights)

    def build_preconditioner(self, ridge_strength: float, scale: float = 1.0) -> Preconditioner:
        """Precondition the objective divided by ``scale``."""
        penalty = build_class_coupling(self.layout.predictor_count) * ridge_strength / scale
        return StandardizingPreconditioner(
            self.moments, self.spectrum, self.layout.intercept, self.row_information / scale, penalty
        )

    def minimize(
        self,
        likelihood: Likelihood,
        ridge_strength: float,
        start: Floats,
        accuracy: Accuracy,
        history: list[Iteration] | None = None,
    ) -> Solution:
        """Run L-BFGS. Where it is slow and the rows are few, Newton's method in their span restarts it."""
        objective, criterion = (
            PenalizedObjective(likelihood, Ridge(ridge_strength)),
            _RidgeCriterion(self.layout, ridge_strength, accuracy),
        )
        solver = QuasiNewtonSolver(self.build_preconditioner(ridge_strength).solve, rescales=True)
        run = partial(minimize, objective, criterion=criterion, solver=solver, history=history)
        if self.spectrum and not is_required(
            self.layout.predictor_count * (len(self.spectrum.values) + 1), ridge_strength
        ):
            solution = run(start[None], max_iter=100)
            if solution.converged[0] or not np.isfinite(solution.value[0]):
                return solution
            start = _solve_in_row_span(likelihood, ridge_strength, self.spectrum.vectors)
        solution = run(start[None], max_iter=5000)
        # Where only rounding is left, the relative error cannot be shown, and the step's length decides.
        return solution._replace(
            converged=np.abs(solution.decrement) <= accuracy.standard_errors**2 * accuracy.loss_scale
        )


def _has_few_rows(dataset: Dataset) -> bool:
    return dataset.row_count <= min(
        _MAX_SPECTRUM_ROWS, _MAX_SPECTRUM_CELLS / dataset.column_count, dataset.column_count
    )


def _solve_in_row_span(likelihood: Likelihood, ridge_strength: float, vectors: Floats) -> Floats:
    """Solve for a combination of the intercept and of the ``vectors`` that the rows span."""
    dataset, layout = likelihood.dataset, likelihood.layout
    axes, intercept = np.linalg.qr(vectors.T).Q.T, None if layout.intercept is None else 0
    if intercept is not None:
        axes = np.vstack([1 - build_penalized_mask(layout), axes * build_penalized_mask(layout)])
    stored_axes = dataset.coding.expand_coefficients(axes)
    projected = dataset.transform_chunks(
        lambda chunk: chunk._replace(X=DenseBlock(chunk.X.multiply_coefficients(stored_axes).T)),
        Coding(len(axes)),
    )
    start = initialization.find_start(
        projected, likelihood.family, type(likelihood), intercept, ridge_strength
    )
    coef, null_coef = start.candidates[0], start.candidates[-1]
    estimate = iterate(
        Estimate(projected, start.likelihood, Ridge(ridge_strength), coef, null_coef, start.predictor_scale)
    )
    m = layout.predictor_count
    return (estimate.basis.to_model(estimate.coef, m).reshape(m, -1) @ axes).ravel()
