"""The `StepSolver` protocol: a quadratic model's Hessian, which gives steps and learns from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from glmkit._typing import Bools, Floats
from glmkit.linalg import are_positive_definite, factorize_cholesky, solve_cholesky, solve_symmetric
from glmkit.objectives.objective import Evaluation, Objective
from glmkit.tolerances import MIN_SHIFTED_PIVOT

_BFGS_MEMORY = 12


class Direction(NamedTuple):
    """The minimizer of a quadratic model, for each problem of a batch."""

    step: Floats
    decrement: Floats  # the squared Newton decrement: twice the decrease that the model predicts
    constraint_sensitivity: Floats  # H⁻¹C', along which the minimizer moves with the constraints' values


class StepSolver(Protocol):
    """An approximation H to the Hessian of each problem of a batch. It is immutable."""

    def solve(self, rhs: Floats, constraints: Floats | None = None) -> Floats:
        """Multiply (batch, k, parameters) vectors by H⁻¹. H may be changed across the ``constraints``."""

    def update_hessian(self, objective: Objective, previous: Evaluation, current: Evaluation) -> StepSolver:
        """Return the solver for the next iteration, after a step from ``previous`` to ``current``."""

    def shrink_trust_region(self, objective: Objective, direction: Direction, fraction: Floats) -> StepSolver:
        """Return a solver whose step is about this ``fraction`` as long as ``direction``."""

    def take(self, mask: Bools) -> StepSolver:
        """Return the solver of part of the batch."""

    def solve_step(self, gradient: Floats, constraints: Floats | None = None) -> Direction:
        """Compute the step that leaves each of the (batch, k, parameters) ``constraints`` unchanged."""
        descent = -gradient[:, None]
        rhs = descent if constraints is None else np.concatenate([descent, constraints], axis=1)
        solved = self.solve(rhs, constraints)
        step, sensitivity = solved[:, :1], solved[:, 1:]
        if constraints is not None:
            products = solved @ constraints.mT
            multipliers = _solve_small(products[:, 1:], products[:, :1])
            # The gradient across the constraints can be huge, and must not meet the step's rounding error.
            step, descent = step - multipliers @ sensitivity, descent - multipliers @ constraints
            step = step - _compute_least_change(constraints, step @ constraints.mT)
        return Direction(step[:, 0], np.vecdot(descent, step)[:, 0], sensitivity)


@dataclass(frozen=True)
class CholeskySolver(StepSolver):
    """Newton's method with a dense matrix for each problem."""

    hessian: Floats
    inverse: Floats | None = None
    pivot_shift: Floats | None = None  # as in `Evaluation`

    @classmethod
    def from_evaluation(cls, evaluation: Evaluation) -> CholeskySolver:
        return cls(evaluation.get_hessian(), evaluation.inverse_hessian, evaluation.pivot_shift)

    def solve_step(self, gradient: Floats, constraints: Floats | None = None) -> Direction:
        """Remove as much of `pivot_shift` as the constraints or a penalty make unnecessary."""
        direction = super().solve_step(gradient, constraints)
        if self.pivot_shift is None or not self.pivot_shift.any():
            return direction
        last_axis = np.zeros_like(gradient)
        last_axis[:, -1] = 1.0
        column, variance, _ = super().solve_step(-last_axis, constraints)
        # Sherman and Morrison's update, to the absolute value of the unshifted pivot under the constraints.
        pivot_ratio = np.maximum(np.abs(1 - self.pivot_shift * variance), MIN_SHIFTED_PIVOT)
        change = np.where(variance > 0, (1 / pivot_ratio - 1) / variance, 0.0) * direction.step[:, -1]
        return direction._replace(
            step=direction.step + change[:, None] * column,
            decrement=direction.decrement + change * direction.step[:, -1],
        )

    def solve(self, rhs: Floats, constraints: Floats | None = None) -> Floats:
        if self.inverse is not None:
            return rhs @ self.inverse
        return solve_symmetric(
            self.hessian if constraints is None else _augment_hessian(self.hessian, constraints), rhs
        )

    def update_hessian(self, objective: Objective, previous: Evaluation, current: Evaluation) -> StepSolver:
        if current.hessian is None:
            return QuasiNewtonSolver.from_hessian(self.hessian[0]).update_hessian(
                objective, previous, current
            )
        # A secant over more than a standard error says little about the Hessian at its end.
        is_short = np.vecdot(previous.gradient, previous.coef - current.coef) <= 1
        if objective.has_exact_hessian or not is_short.any():
            return CholeskySolver.from_evaluation(current)
        corrected = _apply_sr1_update(self.hessian, previous, current)
        return CholeskySolver(np.where(is_short[:, None, None], corrected, current.hessian))

    def shrink_trust_region(self, objective: Objective, direction: Direction, fraction: Floats) -> StepSolver:
        """Add the multiple of the metric that would scale the step if the problem had one dimension.

        This is Levenberg and Marquardt's damping. Unlike a line search, it shortens most the directions of
        least information, such as that of a rare level whose IRLS weights are near zero.
        """
        metric, size = objective.metric, np.abs(direction.step).max(axis=1)  # a step's square can overflow
        scaled_step = direction.step / size[:, None]
        second_derivative = (
            direction.decrement / size / (size * fraction) / np.vecdot(scaled_step @ metric, scaled_step)
        )
        return CholeskySolver(
            self.hessian + (np.abs(second_derivative) * (1 - fraction))[:, None, None] * metric,
            pivot_shift=self.pivot_shift,
        )

    def take(self, mask: Bools) -> StepSolver:
        inverse, shift = (
            None if field is None else field[mask] for field in (self.inverse, self.pivot_shift)
        )
        return CholeskySolver(self.hessian[mask], inverse, shift)


@dataclass(frozen=True)
class QuasiNewtonSolver(StepSolver):
    """Limited-memory BFGS (Nocedal and Wright 2006, section 7.2), from one matrix that the batch shares."""

    solve_initial: Callable[[Floats], Floats]  # multiplies by the initial inverse, along the last axis
    rescales: bool = False  # whether the initial matrix is known only up to a factor
    pairs: tuple[tuple[Floats, Floats], ...] = ()  # steps and changes in gradient, scaled to a product of 1
    initial_scale: Floats | float = 1.0
    step_scale: Floats | float = 1.0

    @classmethod
    def from_hessian(cls, hessian: Floats) -> QuasiNewtonSolver:
        return cls(partial(solve_cholesky, factorize_cholesky(hessian)))

    def solve(self, rhs: Floats, constraints: Floats | None = None) -> Floats:
        result, coefficients = rhs.copy(), []
        for step, change in reversed(self.pairs):
            coefficients.append(np.vecdot(result, step)[:, :, None])
            result -= coefficients[-1] * change
        result = self.initial_scale * self.solve_initial(result)
        for step, change in self.pairs:
            result += (coefficients.pop() - np.vecdot(result, change)[:, :, None]) * step
        return self.step_scale * result

    def update_hessian(self, objective: Objective, previous: Evaluation, current: Evaluation) -> StepSolver:
        if current.hessian is not None:
            return CholeskySolver.from_evaluation(current)
        step, change = (
            (current.coef - previous.coef)[:, None],
            (current.gradient - previous.gradient)[:, None],
        )
        second_derivative = np.vecdot(step, change)[:, :, None]
        scale, initial_scale = (
            np.where(second_derivative > 0, second_derivative**-0.5, 0.0),
            self.initial_scale,
        )
        if self.rescales:
            expected = np.vecdot(change, self.solve_initial(change))[:, :, None]
            initial_scale = np.where(second_derivative > 0, second_derivative / expected, initial_scale)
        pairs = (*self.pairs, (step * scale, change * scale))[-_BFGS_MEMORY:]
        return replace(self, pairs=pairs, initial_scale=initial_scale)

    def shrink_trust_region(self, objective: Objective, direction: Direction, fraction: Floats) -> StepSolver:
        """Scale the step: with no matrix at hand, the trust region is in the approximation's own norm."""
        return replace(self, step_scale=self.step_scale * fraction[:, None, None])

    def take(self, mask: Bools) -> StepSolver:
        initial_scale, step_scale = (
            scale[mask] if isinstance(scale, np.ndarray) else scale
            for scale in (self.initial_scale, self.step_scale)
        )
        pairs = tuple((step[mask], change[mask]) for step, change in self.pairs)
        return replace(self, pairs=pairs, initial_scale=initial_scale, step_scale=step_scale)


def project_onto_constraints(
    coef: Floats, sensitivity: Floats, constraints: Floats, values: Floats
) -> Floats:
    """Move each point along its (k, parameters) ``sensitivity`` until the constraints have their values."""
    values, coef = values[..., None, :], coef[..., None, :]
    coef = coef + solve_symmetric(sensitivity @ constraints.mT, values - coef @ constraints.mT) @ sensitivity
    return (coef + _compute_least_change(constraints, values - coef @ constraints.mT))[:, 0]


def _solve_small(matrices: Floats, rhs: Floats) -> Floats:
    return rhs / matrices if matrices.shape[1] == 1 else solve_symmetric(matrices, rhs)


def _compute_least_change(constraints: Floats, amounts: Floats) -> Floats:
    """Compute the shortest step that changes the constraints by (batch, 1, k) ``amounts``.

    It removes the violation that rounding leaves where the Hessian is nearly singular.
    """
    return _solve_small(constraints @ constraints.mT, amounts) @ constraints


def _augment_hessian(hessian: Floats, constraints: Floats) -> Floats:
    """Add curvature across the constraints. It changes no step, and helps where only they are singular."""
    diagonal = hessian.diagonal(axis1=1, axis2=2)[:, None] + 1e-300
    return hessian + constraints.mT @ (
        constraints / np.vecdot(constraints, constraints / diagonal)[:, :, None]
    )


def _apply_sr1_update(model: Floats, previous: Evaluation, current: Evaluation) -> Floats:
    """Correct the objective's approximate Hessian by what the steps so far have shown it to lack.

    ``model`` is the previous approximation with its own corrections. What is lacking is usually of low
    rank, which suits the symmetric rank-one update.
    """
    step, evaluated = current.coef - previous.coef, current.get_hessian()
    shift = evaluated - previous.get_hessian()
    model = model + shift
    # The change in gradient shows the Hessian halfway along the step, and the model is for its end.
    residual = current.gradient - previous.gradient - np.matvec(model - shift / 2, step)
    updated = model + _compute_outer(residual, np.vecdot(residual, step))
    is_safe = are_positive_definite(updated - evaluated / 20)
    if not is_safe.all():
        damped = _apply_damped_bfgs_update(model[~is_safe], step[~is_safe], residual[~is_safe])
        updated[~is_safe] = np.where(
            are_positive_definite(damped)[:, None, None], damped, evaluated[~is_safe]
        )
    return updated


def _apply_damped_bfgs_update(model: Floats, step: Floats, residual: Floats) -> Floats:
    """Apply Powell's update, which lengthens the steps where the objective is not convex."""
    predicted = np.matvec(model, step)
    second_derivative, excess = np.vecdot(predicted, step), -np.vecdot(residual, step)
    weight = 0.8 * second_derivative / np.maximum(excess, 0.8 * second_derivative)
    added = _compute_outer(predicted + weight[:, None] * residual, second_derivative - weight * excess)
    return model + added - _compute_outer(predicted, second_derivative)


def _compute_outer(vectors: Floats, divisors: Floats) -> Floats:
    return vectors[:, :, None] * (vectors / divisors[:, None])[:, None]
