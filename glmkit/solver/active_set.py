"""The `StepSolver` of the proximal Newton method, for an objective with a lasso term.

Each step minimizes the quadratic model plus the lasso term exactly, by an active-set method (Lee, Battle,
Raina and Ng 2007; Lee, Sun and Saunders 2014). It works on a single problem.
"""

from dataclasses import dataclass, replace

import numpy as np

from glmkit._typing import Bools, Floats
from glmkit.linalg import factorize_cholesky, solve_cholesky
from glmkit.objectives.objective import Evaluation, Objective
from glmkit.solver.step_solvers import Direction, StepSolver
from glmkit.tolerances import ACTIVE_SET_DAMPING, KKT_TOLERANCE


@dataclass(frozen=True)
class ActiveSetSolver(StepSolver):
    """The objective's gradient must include the lasso term's, which is taken as zero at zero."""

    hessian: Floats  # of the smooth part
    coef: Floats
    thresholds: Floats  # the lasso term's weight on each parameter

    def solve(self, rhs: Floats, constraints: Floats | None = None) -> Floats:
        return solve_cholesky(factorize_cholesky(self.hessian), rhs)

    def solve_step(self, gradient: Floats, constraints: Floats | None = None) -> Direction:
        coef, thresholds = self.coef, self.thresholds
        smooth_gradient = gradient[0] - thresholds * np.sign(coef)
        if not np.isfinite(smooth_gradient).all():
            return Direction(gradient * np.nan, np.full(1, np.nan), gradient[:, None][:, :0])
        target = _minimize_lasso_model(self.hessian, smooth_gradient, coef, thresholds)
        step, signs = target - coef, np.sign(target)
        # The decrease of the linearized objective, arranged so that its large terms cancel exactly.
        decrement = thresholds @ (np.abs(coef) - signs * coef) - (smooth_gradient + thresholds * signs) @ step
        return Direction(step[None], np.array([decrement]), gradient[:, None][:, :0])

    def update_hessian(self, objective: Objective, previous: Evaluation, current: Evaluation) -> StepSolver:
        """Apply a dense BFGS update, unless the Hessian was evaluated."""
        if current.hessian is not None:
            return replace(self, hessian=current.hessian[0], coef=current.coef[0])
        signs = np.sign(current.coef) - np.sign(previous.coef)
        [step], [change] = (
            current.coef - previous.coef,
            current.gradient - previous.gradient - self.thresholds * signs,
        )
        return replace(self, hessian=apply_bfgs_update(self.hessian, step, change), coef=current.coef[0])

    def shrink_trust_region(self, objective: Objective, direction: Direction, fraction: Floats) -> StepSolver:
        """Scale the Hessian: the trust region is in its own norm."""
        return replace(self, hessian=self.hessian / fraction[0])

    def take(self, mask: Bools) -> StepSolver:
        return self


def apply_bfgs_update(hessian: Floats, step: Floats, change: Floats) -> Floats:
    """Make ``hessian`` map ``step`` to the ``change`` in gradient, if it can and stay positive definite."""
    predicted = hessian @ step
    if not min(change @ step, predicted @ step) > 0:
        return hessian
    return (
        hessian
        + np.outer(change, change / (change @ step))
        - np.outer(predicted, predicted / (predicted @ step))
    )


def _minimize_lasso_model(hessian: Floats, gradient: Floats, start: Floats, thresholds: Floats) -> Floats:
    """Minimize g'd + ½d'Hd + Σ thresholds × |start + d|, and return start + d."""
    # Damping makes the minimizer unique where columns are dependent, and changes no fixed point.
    damping = ACTIVE_SET_DAMPING * hessian.diagonal()
    coef, signs, is_free = start.copy(), np.sign(start), thresholds == 0

    def differentiate(point: Floats) -> Floats:
        return gradient + hessian @ (point - start) + damping * (point - start)

    def evaluate(point: Floats) -> float:
        return (gradient + differentiate(point)) @ (point - start) / 2 + thresholds @ np.abs(point)

    derivative, is_optimal_on_support = gradient, False
    for _ in range(10 * len(start) + 10):
        is_violated = (signs == 0) & ~is_free & (np.abs(derivative) > thresholds * (1 + KKT_TOLERANCE))
        if is_optimal_on_support:
            if not is_violated.any():
                break
            signs[is_violated] = -np.sign(derivative[is_violated])
        active = np.flatnonzero((signs != 0) | is_free)
        matrix = hessian[np.ix_(active, active)] + np.diag(damping[active])
        step = np.zeros(len(coef))
        step[active] = -solve_cholesky(factorize_cholesky(matrix), (derivative + thresholds * signs)[active])
        is_crossing = ~is_free & (signs * (coef + step) < 0)
        is_optimal_on_support = not is_crossing.any()
        # Zeroing every crossing coefficient usually lowers the model; stopping at the first always does.
        projected = np.where(is_crossing, 0.0, coef + step)
        if not is_optimal_on_support and not evaluate(projected) < evaluate(coef):
            fractions = np.where(is_crossing, coef / np.where(is_crossing, -step, 1), np.inf)
            is_crossing = fractions == fractions.min()
            projected = np.where(is_crossing, 0.0, coef + fractions.min() * step)
        coef, signs[is_crossing], derivative = projected, 0, differentiate(projected)
    return coef
