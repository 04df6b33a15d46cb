"""Fits with a lasso term: proximal Newton on a working set of columns, which grows until none is missing."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from glmkit import tolerances
from glmkit._typing import Floats, Ints
from glmkit.design.basis import Basis
from glmkit.design.dependence import NO_DEPENDENCE
from glmkit.families import Hessian
from glmkit.linalg import solve_symmetric
from glmkit.objectives.layout import ParameterLayout
from glmkit.objectives.likelihood import Likelihood
from glmkit.objectives.objective import Evaluation, WrappedObjective
from glmkit.objectives.penalties import build_penalized_mask
from glmkit.solver import matrix_free
from glmkit.solver.active_set import ActiveSetSolver, apply_bfgs_update
from glmkit.solver.convergence import NewtonDecrementCriterion
from glmkit.solver.estimate import Estimate, Status
from glmkit.solver.newton import Iteration, minimize

_MAX_UNSCREENED_PARAMETERS = 256  # with no more, and more rows than that, the working set is every column
_MIN_ADDED_COLUMNS = 50
_MAX_STALE_ITERATIONS = 4  # a Hessian that needed more is evaluated again


def optimize(estimate: Estimate) -> Estimate:
    """Minimize to full accuracy, through a few stronger penalties that keep the working set small."""
    assert estimate.penalty
    solver, strength = LassoSolver(estimate.likelihood, estimate.coef), estimate.penalty.lasso_strength
    if not np.isfinite(solver.value):
        return replace(estimate, value=np.nan)
    ratio, stage = estimate.ridge_strength / strength, solver.get_max_threshold()
    while (stage := stage / 2) > strength and solver.is_screened:
        solver.solve(stage, ratio * stage, matrix_free.compute_loss_scale(estimate, solver.coef) ** 0.5)
    for tolerance in (tolerances.PATH_DECREMENT, tolerances.LASSO_DECREMENT):  # the scale falls with the loss
        converged = solver.solve(
            strength,
            ratio * strength,
            tolerance * matrix_free.compute_loss_scale(estimate, solver.coef) ** 0.5,
        )
    return replace(
        estimate,
        coef=solver.coef,
        value=solver.value,
        status=Status.CONVERGED if converged else Status.NOT_CONVERGED,
        history=(*estimate.history, *solver.history),
        parameter_count=solver.count_parameters(),
    )


def _build_jacobian(class_map: Floats, layout: ParameterLayout) -> Floats:
    """Build the matrix from every class's own coefficients to the likelihood's parameters."""
    return linalg.block_diag(np.kron(class_map, np.eye(layout.basis.rank)), np.eye(layout.auxiliary_count))


class _ClassLoss(WrappedObjective):
    """A likelihood as a function of every class's own coefficients. It caches its latest evaluation."""

    def __init__(self, likelihood: Likelihood, class_map: Floats) -> None:
        super().__init__(likelihood)
        self.jacobian = _build_jacobian(class_map, likelihood.layout) if class_map.size > 1 else None
        self.latest: Evaluation | None = None

    def evaluate(self, coef: Floats, hessian: Hessian = Hessian.OBSERVED) -> Evaluation:
        latest, matrix = self.latest, self.jacobian
        if latest and hessian is Hessian.NONE and np.array_equal(coef, latest.coef):
            return latest
        _, value, gradient, matrices, *_ = self.inner.evaluate(
            coef if matrix is None else coef @ matrix.T, hessian
        )
        if matrix is not None:
            gradient, matrices = gradient @ matrix, None if matrices is None else matrix.T @ matrices @ matrix
        self.latest = Evaluation(coef.copy(), value, gradient, matrices)
        return self.latest


class _ElasticNetObjective(WrappedObjective):
    """A loss plus both penalties."""

    def __init__(self, loss: _ClassLoss, thresholds: Floats, ridge_weights: Floats) -> None:
        super().__init__(loss)
        self.thresholds, self.ridge_weights = thresholds, ridge_weights

    def evaluate(self, coef: Floats, hessian: Hessian = Hessian.OBSERVED) -> Evaluation:
        loss = self.inner.evaluate(coef, hessian)
        return Evaluation(
            coef,
            loss.value + np.abs(coef) @ self.thresholds + coef**2 @ self.ridge_weights / 2,
            loss.gradient + self.thresholds * np.sign(coef) + self.ridge_weights * coef,
            None if hessian is Hessian.NONE else loss.get_hessian() + np.diag(self.ridge_weights),
        )


class LassoSolver:
    """Solves at one strength after another, each from the last solution, its working set and its Hessian.

    With K > 2 classes the parameters are all K classes' coefficients, so that no class is special. The
    likelihood sees their differences from the reference class's.
    """

    def __init__(self, likelihood: Likelihood, coef: Floats) -> None:
        layout, m = likelihood.layout, likelihood.layout.predictor_count
        self.likelihood, self.is_penalized = likelihood, build_penalized_mask(layout) > 0
        self.class_map = np.eye(1) if m == 1 else np.column_stack([-np.ones(m), np.eye(m)])
        [class_coef], self.auxiliary = layout.get_coefficients(coef[None]), layout.get_auxiliary(coef)
        self.class_coef = (
            class_coef.copy() if m == 1 else np.vstack([np.zeros(class_coef.shape[1]), class_coef])
        )
        self.is_screened = not self.class_coef.size <= min(
            _MAX_UNSCREENED_PARAMETERS, likelihood.dataset.row_count
        )
        self.history: list[Iteration] = []
        self.columns, self.loss = np.arange(class_coef.shape[1]), _ClassLoss(likelihood, self.class_map)
        self.hessian: Floats | None = None  # of the likelihood in the working set
        self.ridge_weights = np.zeros(0)
        self.value = self._update_scores()

    @property
    def coef(self) -> Floats:
        return np.append(self.class_map @ self.class_coef, self.auxiliary)

    def get_max_threshold(self) -> float:
        """Return the least lasso strength at which the current zeros are optimal."""
        return float(self.scores[self.is_penalized & ~self.class_coef.any(axis=0)].max(initial=0.0))

    def solve(self, lasso_strength: float, ridge_strength: float, tolerance: float) -> bool:
        """Minimize to this Newton decrement, and return whether that succeeded."""
        # The sequential strong rule (Tibshirani et al. 2012) predicts which columns will enter.
        screening_threshold = max(
            2 * lasso_strength - max(self.get_max_threshold(), lasso_strength), 0.8 * lasso_strength
        )
        is_selected = ~self.is_penalized | self.class_coef.any(axis=0)
        while True:
            if self.is_screened:
                candidates = np.flatnonzero(~is_selected & (self.scores > screening_threshold))
                limit = max(np.count_nonzero(is_selected) // 2, _MIN_ADDED_COLUMNS)
                is_selected[candidates[np.argsort(-self.scores[candidates])[:limit]]] = True
                self._select_columns(np.flatnonzero(is_selected))
            converged = self._minimize(lasso_strength, ridge_strength, tolerance)
            if not self.is_screened or not converged:
                return converged
            self._update_scores()
            screening_threshold = lasso_strength * (1 + tolerances.KKT_TOLERANCE)
            if not (self.scores[~is_selected] > screening_threshold).any():
                return True

    def count_parameters(self) -> float:
        """Compute the trace of the non-zero coefficients' hat matrix (Zou, Hastie and Tibshirani 2007)."""
        active = self._find_active()
        if self.class_map.size == 1 and not self.ridge_weights.any():  # the hat matrix is a projection
            return min(len(active), self.likelihood.dataset.row_count)
        hessian, penalized = self._compute_hessians(active)
        return float(np.trace(solve_symmetric(penalized[None], hessian[None])[0]))

    def compute_covariance(self) -> Floats:
        """Compute the non-zero coefficients' inverse penalized Hessian, in the likelihood's parameters."""
        active, layout = self._find_active(), self.likelihood.layout
        jacobian = _build_jacobian(self.class_map, layout)[:, self._get_parameter_indices()[active]]
        return solve_symmetric(self._compute_hessians(active)[1][None], jacobian[None])[0] @ jacobian.T

    def _find_active(self) -> Ints:
        """Return the working set's parameters that are non-zero or unpenalized."""
        return np.flatnonzero((self._get_parameters() != 0) | (self._build_weights() == 0))

    def _compute_hessians(self, active: Ints) -> tuple[Floats, Floats]:
        """Compute the Hessian of the ``active`` parameters, without and with the ridge term."""
        evaluation = self.loss.evaluate(self._get_parameters()[None])
        hessian = evaluation.get_hessian()[0][np.ix_(active, active)]
        diagonal = self.ridge_weights[active] + tolerances.ACTIVE_SET_DAMPING * hessian.diagonal()
        return hessian, hessian + np.diag(diagonal)

    def _update_scores(self) -> float:
        """Record each column's largest absolute score in any class, and return the loss."""
        layout, evaluation = self.likelihood.layout, self.likelihood.evaluate(self.coef[None], Hessian.NONE)
        self.scores = np.abs(self.class_map.T @ layout.get_coefficients(evaluation.gradient)[0]).max(axis=0)
        return float(evaluation.value[0])

    def _select_columns(self, columns: Ints) -> None:
        if not np.array_equal(columns, self.columns):
            likelihood, dataset = self.likelihood, self.likelihood.dataset.extract_columns(columns)
            layout = replace(
                likelihood.layout,
                basis=Basis(len(columns), NO_DEPENDENCE),
                source_coding=dataset.coding,
                intercept=None,
            )
            self.loss = _ClassLoss(type(likelihood)(dataset, likelihood.family, layout), self.class_map)
            self.columns, self.hessian = columns, None

    def _get_parameter_indices(self) -> Ints:
        indices = np.arange(self.class_coef.size + len(self.auxiliary))
        return np.append(
            indices[: self.class_coef.size].reshape(self.class_coef.shape)[:, self.columns],
            indices[self.class_coef.size :],
        )

    def _get_parameters(self) -> Floats:
        return np.append(self.class_coef[:, self.columns], self.auxiliary)

    def _build_weights(self) -> Floats:
        """Return 1 for each penalized parameter of the working set, and 0 for the others."""
        return np.append(
            np.tile(self.is_penalized[self.columns], len(self.class_coef)), np.zeros(len(self.auxiliary))
        )

    def _minimize(self, lasso_strength: float, ridge_strength: float, tolerance: float) -> bool:
        weights = self._build_weights()
        thresholds, self.ridge_weights = lasso_strength * weights, ridge_strength * weights
        if not len(weights):
            return True
        objective = _ElasticNetObjective(self.loss, thresholds, self.ridge_weights)
        criterion = NewtonDecrementCriterion(tolerance, requires_hessian=False)
        for _ in range(tolerances.MAX_OUTER_ITERATIONS):
            if self.hessian is None:
                self.hessian = self.loss.evaluate(self._get_parameters()[None]).get_hessian()[0]
            # From the latest evaluation, the first step needs no pass over the rows.
            start, history = self.loss.latest, list[Iteration]()
            assert start
            solver = ActiveSetSolver(self.hessian + np.diag(self.ridge_weights), start.coef[0], thresholds)
            solution = minimize(
                objective,
                start.coef,
                criterion,
                solver=solver,
                max_iter=tolerances.MAX_INNER_ITERATIONS,
                history=history,
            )
            self.history += history
            if not np.isfinite(solution.value[0]):
                return False
            class_coef, self.auxiliary = np.split(
                solution.coef[0], [len(self.class_coef) * len(self.columns)]
            )
            self.class_coef[:, self.columns] = class_coef.reshape(len(self.class_coef), -1)
            self.value = float(solution.value[0])
            if len(history) > _MAX_STALE_ITERATIONS or not solution.converged[0]:
                self.hessian = None
            else:  # the next strength moves the coefficients in much the same direction
                end = self.loss.evaluate(solution.evaluated_coef, Hessian.NONE)
                self.hessian = apply_bfgs_update(
                    self.hessian, (end.coef - start.coef)[0], (end.gradient - start.gradient)[0]
                )
            if solution.converged[0]:
                return True
        return False
