"""The augmented Lagrangian that ties one more parameter t to a function ψ of the others.

See Nocedal and Wright (2006), chapter 17.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from glmkit._typing import Bools, Floats, Ints
from glmkit.families import Hessian
from glmkit.linalg import solve_symmetric
from glmkit.objectives.objective import Evaluation, Objective

# Maps functions' indices, and one parameter vector for each, to their values and gradients.
type Functions = Callable[[Ints, Floats], tuple[Floats, Floats]]


class Derivatives(NamedTuple):
    """The objective and ψ at one point for each problem."""

    coef: Floats
    value: Floats
    gradient: Floats
    hessian: Floats
    function_value: Floats
    function_gradient: Floats


class CachedEvaluator:
    """Evaluates an objective and each problem's signed function, and caches each problem's last point."""

    def __init__(self, objective: Objective, functions: Functions, indices: Ints, signs: Floats) -> None:
        self.objective, self._functions, self._indices, self._signs = objective, functions, indices, signs
        count, size = len(indices), len(objective.metric)
        shapes = (size,), (), (size,), (size, size), (), (size,)
        self.cache = Derivatives._make(np.full((count, *shape), np.nan) for shape in shapes)

    def evaluate(self, problems: Ints, coef: Floats) -> Derivatives:
        if (is_new := (coef != self.cache.coef[problems]).any(axis=1)).any():
            for field, values in zip(self.cache, self._compute_derivatives(problems[is_new], coef[is_new])):
                field[problems[is_new]] = values
        return Derivatives._make(field[problems] for field in self.cache)

    def _compute_derivatives(self, problems: Ints, coef: Floats) -> Derivatives:
        indices, signs, inverse = self._indices[problems], self._signs[problems], np.arange(len(problems))
        if is_shared := (coef == coef[0]).all():  # a common start, with two bounds of each function
            indices, inverse = np.unique(indices, return_inverse=True)
        inner = self.objective.evaluate(coef[:1] if is_shared else coef)
        values, gradients = self._functions(indices, coef[: len(indices)])
        return Derivatives(
            coef,
            inner.value,
            inner.gradient,
            inner.get_hessian(),
            signs * values[inverse],
            signs[:, None] * gradients[inverse],
        )


class Stage(NamedTuple):
    """A penalty ½(β − center)'A(β − center) under which the objective has the finite minimizer ``coef``."""

    proximal_matrix: Floats
    center: Floats
    coef: Floats
    minimum: float

    def add_penalty(self, point: Derivatives) -> Derivatives:
        difference = point.coef - self.center
        gradient = difference @ self.proximal_matrix
        return point._replace(
            value=point.value + np.vecdot(gradient, difference) / 2,
            gradient=point.gradient + gradient,
            hessian=point.hessian + self.proximal_matrix,
        )


class QuadraticModel(NamedTuple):
    """The objective as a quadratic and ψ as a linear function, in which a profile has a closed form."""

    point: Derivatives
    newton_step: Floats
    sensitivity: Floats  # of the minimizer to the multiplier of ψ
    variance: Floats  # of ψ, at unit dispersion

    @classmethod
    def from_derivatives(cls, point: Derivatives) -> QuadraticModel:
        solved = solve_symmetric(point.hessian, np.stack([-point.gradient, point.function_gradient], axis=1))
        return cls(point, solved[:, 0], solved[:, 1], np.vecdot(solved[:, 1], point.function_gradient))

    def compute_multipliers(self, targets: Floats) -> Floats:
        """Compute the multipliers at which ψ reaches ``targets``."""
        unconstrained = self.point.function_value + np.vecdot(self.point.function_gradient, self.newton_step)
        return (targets - unconstrained) / self.variance

    def compute_steps(self, targets: Floats, max_value: float) -> Floats:
        """Compute the step to each target or, where that is NaN, to the largest ψ within ``max_value``."""
        minimum = self.point.value + np.vecdot(self.point.gradient, self.newton_step) / 2
        at_bound = np.sqrt(2 * (max_value - minimum) / self.variance)
        multipliers = np.where(np.isnan(targets), at_bound, self.compute_multipliers(targets))
        return self.newton_step + multipliers[:, None] * self.sensitivity


class Constraints(NamedTuple):
    """For each problem, the terms λr + ρr²/2 in the residual r = t − ψ."""

    problem: Ints
    multiplier: Floats
    weight: Floats

    def take(self, selection: Bools | Ints) -> Constraints:
        return Constraints._make(field[selection] for field in self)


class AugmentedLagrangian(Objective):
    """An objective of the parameters followed by t. Its Hessian omits ψ's, which secant updates supply."""

    has_exact_hessian, hessian_cost = False, 0.0

    def __init__(self, evaluator: CachedEvaluator, stage: Stage, constraints: Constraints) -> None:
        self.evaluator, self.stage, self.constraints = evaluator, stage, constraints

    def evaluate(self, coef: Floats, hessian: Hessian = Hessian.OBSERVED) -> Evaluation:
        problems, multiplier, weight = self.constraints
        point = self.stage.add_penalty(self.evaluator.evaluate(problems, coef[:, :-1]))
        residual = coef[:, -1] - point.function_value
        normal = np.column_stack([-point.function_gradient, np.ones(len(coef))])
        gradient = (multiplier + weight * residual)[:, None] * normal
        matrices = weight[:, None, None] * normal[:, :, None] * normal[:, None]
        gradient[:, :-1] += point.gradient
        matrices[:, :-1, :-1] += point.hessian
        return Evaluation(
            coef, point.value + residual * (multiplier + weight * residual / 2), gradient, matrices
        )

    @cached_property
    def metric(self) -> Floats:
        return np.asarray(linalg.block_diag(self.evaluator.objective.metric, 1.0))

    def select_problems(self, mask: Bools) -> Objective:
        return AugmentedLagrangian(self.evaluator, self.stage, self.constraints.take(mask))
