"""Step control: a trust region on the change in η, which shrinks until the objective falls.

Each iteration first tries the full step, which keeps Newton's quadratic convergence.
"""

import numpy as np

from glmkit._typing import Bools, Floats
from glmkit.families import Hessian
from glmkit.objectives.objective import Evaluation, Objective
from glmkit.solver.step_solvers import Direction, StepSolver
from glmkit.tolerances import MAX_STEP_REDUCTIONS, MIN_BOUNDARY_PROGRESS, SUFFICIENT_DECREASE, VALUE_ROUNDING


def take_step(
    objective: Objective,
    current: Evaluation,
    solver: StepSolver,
    direction: Direction,
    hessian: Hessian,
    constraints: Floats | None = None,
) -> tuple[Evaluation, Bools]:
    """Return the evaluation after an acceptable step, and which problems can make no further progress."""
    result = objective.evaluate(current.coef + direction.step, hessian)
    is_rejected = ~_is_acceptable(objective, current, result, direction)
    if not is_rejected.any():
        return result, is_rejected

    # A costly Hessian waits until the step is known.
    trial_hessian = Hessian.NONE if objective.hessian_cost else hessian
    start, trial, remaining = current, result, is_rejected.copy()
    # Against the domain's boundary, ever shorter steps give ever less of the predicted decrease.
    min_decrease = np.where(
        np.isnan(result.value), MIN_BOUNDARY_PROGRESS * np.fmin(direction.decrement, 1), -np.inf
    )
    for _ in range(MAX_STEP_REDUCTIONS):
        start, solver, value = start.take(remaining), solver.take(remaining), trial.value[remaining]
        direction = Direction._make(field[remaining] for field in direction)
        constraints = None if constraints is None else constraints[remaining]
        solver = solver.shrink_trust_region(objective, direction, _choose_fraction(start, value, direction))
        direction = solver.solve_step(start.gradient, constraints)
        trial = objective.select_problems(is_rejected).evaluate(start.coef + direction.step, trial_hessian)
        result = _replace_problems(result, is_rejected, trial)
        # A step that rounds to nothing, or is NaN, cannot be improved by a smaller region.
        remaining = ~_is_acceptable(objective, start, trial, direction) & (
            np.abs(trial.coef - start.coef) > 0
        ).any(axis=1)
        is_rejected[is_rejected] = remaining
        if not remaining.any():
            break
    has_failed = is_rejected | ~(np.abs(result.coef - current.coef) > 0).any(axis=1)
    if has_failed.any() or (hessian is not Hessian.NONE and result.hessian is None):
        result = objective.evaluate(np.where(has_failed[:, None], current.coef, result.coef), hessian)
    return result, has_failed | (current.value - result.value < min_decrease)


def _is_acceptable(
    objective: Objective, current: Evaluation, trial: Evaluation, direction: Direction
) -> Bools:
    change = trial.value - current.value
    has_decreased = change < -SUFFICIENT_DECREASE * direction.decrement
    if has_decreased.all():
        return has_decreased
    # Where rounding hides the change in value, the directional derivative still shows the progress.
    is_within_rounding = change <= VALUE_ROUNDING * (np.abs(current.value) + 1)
    if not objective.requires_descent:  # an adjusted score's norm has local minima that are not roots
        is_within_rounding = np.isfinite(change)
    has_progressed = np.vecdot(trial.gradient, direction.step) < 0.9 * direction.decrement
    return has_decreased | (is_within_rounding & has_progressed)


def _choose_fraction(current: Evaluation, rejected_value: Floats, direction: Direction) -> Floats:
    """Choose the next step's relative length, by the minimum of the interpolating quadratic."""
    decrement = np.abs(direction.decrement)
    fraction = np.fmin(np.fmax(decrement / (2 * (rejected_value - current.value + decrement)), 0.1), 0.5)
    # Near-zero IRLS weights make the Hessian nearly singular. The predicted decrease is then capped at the
    # objective's own size.
    return np.fmin(fraction, (np.abs(current.value) + 1) / decrement)


def _replace_problems(evaluation: Evaluation, mask: Bools, replacement: Evaluation) -> Evaluation:
    """Overwrite part of a batch in place. A Hessian that the replacement lacks is dropped."""
    for field, values in zip(evaluation, replacement):
        if field is not None and values is not None and field.flags.writeable:  # if not, it is a constant
            field[mask] = values
    return evaluation._replace(hessian=None) if replacement.hessian is None else evaluation
