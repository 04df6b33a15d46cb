"""The one iteration loop: Newton's method, which for a canonical link is IRLS, on a batch of problems.

Where the Hessian is costly, quasi-Newton steps stand in for it between evaluations of it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glmkit._typing import Bools, Floats, Ints
from glmkit.families import Hessian
from glmkit.objectives.objective import Objective
from glmkit.solver.convergence import ConvergenceCriterion
from glmkit.solver.step_solvers import CholeskySolver, Direction, StepSolver
from glmkit.solver.trust_region import take_step


class Iteration(NamedTuple):
    """One entry of a fit's history."""

    value: float
    step_size: float  # by the convergence criterion
    decrement: float
    has_evaluated_hessian: bool


class Solution(NamedTuple):
    """Where each problem of a batch ended."""

    coef: Floats
    value: Floats
    converged: Bools
    evaluated_coef: Floats  # the point before the last, negligible step, to which the rest belongs
    gradient: Floats
    hessian: Floats  # empty if it was not evaluated there
    decrement: Floats
    constraint_sensitivity: Floats


def minimize(
    objective: Objective,
    start: Floats,
    criterion: ConvergenceCriterion,
    *,
    constraints: Floats | None = None,
    solver: StepSolver | None = None,
    max_iter: int = 200,
    history: list[Iteration] | None = None,
    should_stop: Callable[[list[Iteration]], bool] | None = None,
) -> Solution:
    """Minimize the objective from each row of ``start``.

    Parameters
    ----------
    constraints : (batch, k, parameters) array, optional
        Linear combinations that keep their initial values.
    solver : StepSolver, optional
        An approximation to the Hessian to start with, in place of evaluating it.
    max_iter : int
        If the criterion requires a Hessian, quasi-Newton iterations do not count.
    history : list, optional
        The first problem's iterations are appended to it.
    should_stop : callable, optional
        Ends the loop early, at an evaluation of the Hessian, if it holds for ``history``.
    """
    current = objective.evaluate(start, Hessian.OBSERVED if solver is None else Hessian.NONE)
    if solver is None or current.hessian is not None:
        solver = CholeskySolver.from_evaluation(current)
    # A single problem can alternate between Newton and quasi-Newton steps. A batch keeps to one of them.
    may_alternate = criterion.requires_hessian and objective.hessian_cost > 0 and len(start) == 1
    pending, has_failed, previous_size = np.arange(len(start)), np.zeros(len(start), bool), math.nan
    finished: list[tuple[Ints, Solution]] = []
    while True:
        direction = solver.solve_step(current.gradient, constraints)
        size, has_hessian = criterion.measure_step(current, direction), current.hessian is not None
        if history is not None:
            history.append(Iteration(current.value[0], size[0], direction.decrement[0], has_hessian))

        is_active = np.isfinite(current.value + size)
        if has_hessian or not criterion.requires_hessian:
            max_iter = 0 if history and should_stop and should_stop(history) else max_iter - 1
            is_active &= (size > criterion.tolerance) & ~has_failed & (max_iter > 0)
        if not is_active.all():
            converged = (size <= criterion.tolerance) & np.isfinite(current.value)
            solution = Solution(
                np.where(converged[:, None], current.coef + direction.step, current.coef),
                np.where(converged, current.value - direction.decrement / 2, current.value),
                converged,
                current.coef,
                current.gradient,
                np.empty((len(size), 0, 0)) if current.hessian is None else current.hessian,
                direction.decrement,
                direction.constraint_sensitivity,
            )
            if not is_active.any() and not finished:
                return solution
            finished.append((pending[~is_active], Solution._make(field[~is_active] for field in solution)))
            if not is_active.any():
                return _restore_order(finished)
            objective, solver = objective.select_problems(is_active), solver.take(is_active)
            current, pending = current.take(is_active), pending[is_active]
            direction = Direction._make(field[is_active] for field in direction)
            constraints = None if constraints is None else constraints[is_active]

        needs_hessian = has_hessian or criterion.requires_hessian
        if may_alternate:
            rate = (
                size[0] / 8 if has_hessian else 0.04 if math.isnan(previous_size) else size[0] / previous_size
            )
            needs_hessian = _is_hessian_due(size[0] / criterion.tolerance, rate, objective.hessian_cost)
            previous_size = size[0]
        hessian = Hessian.OBSERVED if needs_hessian else Hessian.NONE
        previous, (current, has_failed) = (
            current,
            take_step(objective, current, solver, direction, hessian, constraints),
        )
        if has_failed.any() and criterion.requires_hessian and not has_hessian:  # try Newton's own step
            current, has_failed = objective.evaluate(current.coef), np.zeros_like(has_failed)
        solver = solver.update_hessian(objective, previous, current)


def _is_hessian_due(excess: float, rate: float, hessian_cost: float) -> bool:
    """Decide whether the next point may be the last, or quasi-Newton steps would take longer than Newton's.

    ``excess`` is the step's size over the tolerance, and ``rate`` its expected ratio to the last one.
    """
    if not rate < 0.7 or excess * rate <= 1:
        return True
    return -math.log(excess) / math.log(rate) > hessian_cost + min(3.5 * hessian_cost, 4.5)


def _restore_order(finished: list[tuple[Ints, Solution]]) -> Solution:
    indices, solutions = zip(*finished)
    order = np.argsort(np.concatenate(indices))
    return Solution._make(np.concatenate(fields)[order] for fields in zip(*solutions))
