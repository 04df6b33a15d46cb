"""Warm-started fits at decreasing strengths, of all rows and of each training fold."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from glmkit._typing import Floats
from glmkit.design.dataset import Dataset
from glmkit.families import Hessian
from glmkit.linalg import invert_symmetric
from glmkit.objectives.likelihood import Likelihood
from glmkit.objectives.objective import Evaluation
from glmkit.objectives.penalties import PenalizedObjective, Ridge, build_ridge_matrix, multiply_ridge_matrix
from glmkit.solver import matrix_free
from glmkit.solver.convergence import ConvergenceCriterion, NewtonDecrementCriterion, PredictorChangeCriterion
from glmkit.solver.estimate import Estimate
from glmkit.solver.lasso import LassoSolver
from glmkit.solver.newton import Solution, minimize
from glmkit.solver.step_solvers import QuasiNewtonSolver
from glmkit.tolerances import PATH_DECREMENT, PATH_RELATIVE_ERROR

_MIN_ROWS_PER_COEFFICIENT = 50  # with fewer, a fold can determine what the other rows leave open


class PathPoint(NamedTuple):
    alpha: float
    coef: Floats
    fold_coef: Floats  # (folds, parameters)
    df: float
    compute_covariance: Callable[[], Floats]  # the inverse penalized Hessian; valid until the next point
    converged: bool


class RegularizationPath(Protocol):
    """Fits at decreasing strengths, in the basis of an initial estimate that suits the weakest penalty."""

    estimate: Estimate
    has_few_rows: bool = False  # whether a fold can determine what the other rows leave open

    def trace(self, alphas: Floats, training_sets: Sequence[Dataset]) -> Iterator[PathPoint]: ...


class LassoPath(RegularizationPath):
    """Each fit starts from the last, with its gradient and its Hessian."""

    def __init__(self, estimate: Estimate, l1_ratio: float) -> None:
        self.estimate, self.l1_ratio = estimate, l1_ratio

    def trace(self, alphas: Floats, training_sets: Sequence[Dataset]) -> Iterator[PathPoint]:
        likelihood, coef = self.estimate.likelihood, self.estimate.null_coef
        solvers = [
            LassoSolver(each, coef) for each in (likelihood, *map(likelihood.with_dataset, training_sets))
        ]
        loss_scale = matrix_free.compute_loss_scale(self.estimate, coef)
        for alpha in alphas.tolist():
            converged, tolerance = True, _choose_tolerance(likelihood, loss_scale)
            for solver in solvers:
                converged &= solver.solve(alpha * self.l1_ratio, alpha * (1 - self.l1_ratio), tolerance)
            full = solvers[0]
            fold_coef = np.array([solver.coef for solver in solvers])[1:]
            yield PathPoint(
                alpha, full.coef, fold_coef, full.count_parameters(), full.compute_covariance, converged
            )
            if self.estimate.family.estimates_dispersion:
                loss_scale = matrix_free.compute_loss_scale(self.estimate, full.coef)


class _CachedRidgeObjective(PenalizedObjective):
    """A ridge objective that caches its likelihood's last evaluation, which holds at every strength."""

    def __init__(self, likelihood: Likelihood, caches_hessian: bool) -> None:
        super().__init__(likelihood, Ridge())
        self.caches_hessian = caches_hessian
        self.cached: Evaluation | None = None

    def evaluate(self, coef: Floats, hessian: Hessian = Hessian.OBSERVED) -> Evaluation:
        evaluation = self.cached
        if (
            evaluation is None
            or not np.array_equal(evaluation.coef, coef)
            or (evaluation.hessian is None and hessian is not Hessian.NONE)
        ):
            evaluation = self.likelihood.evaluate(coef, hessian)
            matrix = evaluation.hessian if self.caches_hessian else None
            self.cached = evaluation._replace(coef=coef.copy(), hessian=matrix)
        return self.penalty.adjust_derivatives(
            self.likelihood, evaluation._replace(coef=coef), self.dispersion
        )


class RidgePath(RegularizationPath):
    """Each fit starts from the last point evaluated, so its first step needs no pass over the rows."""

    def __init__(self, estimate: Estimate, saturated_loss: float, nobs: int) -> None:
        self.estimate, self.saturated_loss, self.nobs = estimate, saturated_loss, nobs
        likelihood, size = estimate.likelihood, len(estimate.coef)
        is_matrix_free = matrix_free.is_required(size, estimate.ridge_strength)
        self.matrix_free_solver = matrix_free.MatrixFreeSolver(likelihood) if is_matrix_free else None
        self.has_few_rows = (
            likelihood.dataset.row_count < _MIN_ROWS_PER_COEFFICIENT * size and not is_matrix_free
        )

    def trace(self, alphas: Floats, training_sets: Sequence[Dataset]) -> Iterator[PathPoint]:
        likelihood, start, information = self.estimate.likelihood, self.estimate.null_coef, None
        objective = _CachedRidgeObjective(likelihood, caches_hessian=True)
        folds = [
            _CachedRidgeObjective(fold, caches_hessian=not fold.hessian_cost)
            for fold in map(likelihood.with_dataset, training_sets)
        ]
        fold_starts = np.tile(start, (len(folds), 1))
        loss_scale = matrix_free.compute_loss_scale(self.estimate, start)
        for alpha in alphas.tolist():
            solution, loss_scale = self._fit_all_rows(objective, alpha, start, information, loss_scale)
            [coef], [start], converged = solution.coef, solution.evaluated_coef, bool(solution.converged[0])
            fold_coef = np.empty_like(fold_starts)
            [covariance], df = invert_symmetric(solution.hessian)[0], np.nan
            if covariance.size:
                information = solution.hessian[0] - alpha * build_ridge_matrix(likelihood.layout)
                df = Ridge(alpha).count_parameters(likelihood.layout, covariance)
            fold_information = None if information is None else information * (1 - 1 / max(len(folds), 2))
            for index, fold in enumerate(folds):
                solution = self._minimize(fold, alpha, fold_starts[index], fold_information, loss_scale)
                fold_starts[index] = solution.evaluated_coef[0]
                fold_coef[index], converged = solution.coef[0], converged and bool(solution.converged[0])
            yield PathPoint(alpha, coef, fold_coef, df, covariance.copy, converged)

    def _fit_all_rows(
        self,
        objective: _CachedRidgeObjective,
        alpha: float,
        coef: Floats,
        information: Floats | None,
        loss_scale: float,
    ) -> tuple[Solution, float]:
        """Return the fit and its loss scale. The closer the fit, the smaller the differences that matter."""
        likelihood = self.estimate.likelihood
        while True:
            solution = self._minimize(objective, alpha, coef, information, loss_scale)
            [coef], [value], previous_scale = solution.coef, solution.value, loss_scale
            penalty = alpha * multiply_ridge_matrix(likelihood.layout, coef[None])[0] @ coef / 2
            if (deviance := 2 * (value - penalty - self.saturated_loss)) > 1e-12 * abs(value):
                loss_scale = min(loss_scale, deviance / self.nobs)
            if not solution.converged[0] or loss_scale >= previous_scale / 10:
                return solution, loss_scale

    def _minimize(
        self,
        objective: _CachedRidgeObjective,
        alpha: float,
        start: Floats,
        information: Floats | None,
        loss_scale: float,
    ) -> Solution:
        likelihood = objective.likelihood
        if self.matrix_free_solver:
            accuracy = matrix_free.Accuracy(PATH_DECREMENT, PATH_RELATIVE_ERROR, loss_scale)
            return self.matrix_free_solver.minimize(likelihood, alpha, start, accuracy)
        objective.penalty, solver = Ridge(alpha), None
        if information is not None and objective.hessian_cost:
            solver = QuasiNewtonSolver.from_hessian(
                information + alpha * build_ridge_matrix(likelihood.layout)
            )
        tolerance = _choose_tolerance(likelihood, loss_scale)
        criterion: ConvergenceCriterion = NewtonDecrementCriterion(
            tolerance, likelihood is self.estimate.likelihood
        )
        if self.has_few_rows:  # a step that hardly changes the loss can move the rows that are left out
            criterion = PredictorChangeCriterion(
                self.estimate.likelihood, self.estimate.predictor_scale, None, PATH_RELATIVE_ERROR / 3
            )
        solution = minimize(objective, start[None], criterion, solver=solver)
        return (
            solution
            if solution.converged[0]
            else minimize(objective, self.estimate.null_coef[None], criterion)
        )


def _choose_tolerance(likelihood: Likelihood, loss_scale: float) -> float:
    """On many rows the last Newton step removes nearly all the error that is left, so it may be longer."""
    has_many_rows = (
        likelihood.dataset.row_count >= _MIN_ROWS_PER_COEFFICIENT * likelihood.layout.parameter_count
    )
    return PATH_DECREMENT * (5 if likelihood.hessian_cost and has_many_rows else 1) * loss_scale**0.5
