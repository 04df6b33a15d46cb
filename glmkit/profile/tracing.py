"""Tracing profile likelihoods: many contrasts at once, each to its bound or to a given value.

Each outer iteration fixes every contrast and refits the rest with the Newton loop, loosely at first. A
safeguarded Halley step on the signed root of the objective's increase then moves the contrasts, so that both
converge together, as in Venzon and Moolgavkar (1988).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glmkit._typing import Bools, Floats, Ints
from glmkit.objectives.objective import Objective
from glmkit.solver.convergence import NewtonDecrementCriterion
from glmkit.solver.newton import minimize
from glmkit.solver.step_solvers import StepSolver
from glmkit.tolerances import PROFILE_DECREMENT, PROFILE_TARGET_TOLERANCE

_MAX_OBJECTIVE_INCREASE = 40.0  # its p-value is below 1e-18


class ProfileProblem(NamedTuple):
    objective: Objective
    minimum: float | Floats  # the objective's value at the estimate; one per path if their problems differ
    threshold: float  # the increase, over the dispersion, that ends an interval
    dispersion: float
    solver: StepSolver | None = None  # shared by all profiles, where evaluating each one's Hessian is costly
    # If set, steps double from `step_scale`, and every refit has this fraction of the usual tolerance.
    continuation_tolerance: float = 0.0
    # Cheaper objectives for the first refits, which end no profile.
    approximations: tuple[Objective, ...] = ()


class ProfilePaths(NamedTuple):
    """Where each profile starts. A bound is always sought upwards: negate the contrast for a lower one."""

    contrast: Floats  # (paths, parameters)
    coef: Floats
    tangent: Floats  # the derivative of the coefficients in the contrast's value
    target: Floats  # the value to reach; NaN to find the bound
    trial: Floats  # the first value to try
    lower: Floats  # a value that is known to lie within the bound, or −inf
    step_scale: Floats  # a short distance in the contrast's value, such as its standard error

    def take(self, selection: Bools | Ints | slice) -> ProfilePaths:
        return ProfilePaths._make(field[selection] for field in self)


class ProfileEndpoints(NamedTuple):
    value: Floats  # of the contrast; NaN where a profile failed
    increase: Floats  # in the objective, over the dispersion
    coef: Floats

    @classmethod
    def allocate(cls, coef: Floats) -> ProfileEndpoints:
        """Return endpoints that are NaN until their paths, which start at ``coef``, finish."""
        return cls(np.full(len(coef), np.nan), np.full(len(coef), np.nan), coef.copy())

    def assign(self, selection: Bools | Ints, endpoints: ProfileEndpoints) -> None:
        for field, values in zip(self, endpoints):
            field[selection] = values


type Tracer = Callable[[ProfileProblem, ProfilePaths, Callable[[int], None]], ProfileEndpoints]


def trace_profiles(
    problem: ProfileProblem, paths: ProfilePaths, report_progress: Callable[[int], None]
) -> ProfileEndpoints:
    contrast, coef, tangent, target, trial, lower, step_scale = paths
    count, dispersion, solver = len(target), problem.dispersion, problem.solver
    endpoints = ProfileEndpoints.allocate(coef)
    position = origin = np.vecdot(contrast, coef)
    upper = max_step = np.full(count, np.inf)
    pending, is_bound = np.arange(count), np.isnan(target)
    previous_increase, previous_decrement = np.zeros(count), np.full(count, 1e-300)
    tolerance, final_tolerance = 1.0, PROFILE_DECREMENT if solver is None else PROFILE_DECREMENT / 4
    if problem.continuation_tolerance:
        tolerance = final_tolerance = problem.continuation_tolerance * PROFILE_DECREMENT
        max_step, trial = step_scale, position
    objective, minimum = problem.objective, np.broadcast_to(problem.minimum, count)
    approximations, previous_rate = iter(problem.approximations), np.ones(count)
    for iteration in range(300 if problem.continuation_tolerance else 120):
        criterion = NewtonDecrementCriterion(tolerance * dispersion**0.5, requires_hessian=solver is None)
        start = coef + tangent * (trial - np.vecdot(contrast, coef))[:, None]
        approximation = next(approximations, None)
        refit = minimize(
            approximation or objective,
            start,
            criterion,
            constraints=contrast[:, None],
            solver=solver,
            max_iter=50,
        )
        tolerance = max(tolerance / 6, final_tolerance)
        is_verified = refit.converged & (approximation is None)

        sensitivity = refit.constraint_sensitivity[:, 0]
        new_tangent = sensitivity / np.vecdot(sensitivity, contrast)[:, None]
        increase, decrement = (refit.value - minimum[pending]) / dispersion, refit.decrement / dispersion
        root = np.sqrt(2 * np.maximum(increase, 0))
        residual = (2 * problem.threshold) ** 0.5 - root
        derivative = np.vecdot(new_tangent, refit.gradient) / (dispersion * root)
        step = residual / derivative
        if solver is None:  # Halley's correction
            second_derivative = np.vecdot(np.matvec(refit.hessian, new_tangent), new_tangent) / dispersion
            step /= np.clip(1 + residual * (second_derivative / derivative**2 - 1) / (2 * root), 0.5, 2.0)

        # The refit's value includes its last step's decrease, which is wrong only by the rate of convergence.
        is_first_step = (refit.evaluated_coef == start).all(axis=1)
        decrement_ratio = np.abs(decrement) / previous_decrement
        rate = np.where(is_first_step, np.sqrt(decrement_ratio).clip(max=1.0), 1.0)
        if iteration == len(problem.approximations):  # the ratio now includes the approximation's own error
            rate = np.minimum(rate, previous_rate)
        target_tolerance = PROFILE_TARGET_TOLERANCE + 1e-14 * np.abs(minimum[pending]) / dispersion
        is_done = np.where(is_bound, np.abs(residual) <= target_tolerance, trial == target)
        # The root of a small increase magnifies its error.
        is_done &= (rate * decrement <= PROFILE_DECREMENT**2 * np.clip(root, 0.01, 1)) & is_verified
        for field, values in zip(endpoints, (np.where(is_bound, trial + step, trial), increase, refit.coef)):
            field[pending[is_done]] = values[is_done]

        step_limit = 2 * np.maximum(step_scale, np.abs(trial - origin))
        step = np.where((derivative > 0) & (root > 0), np.minimum(np.abs(step), step_limit), step_limit)
        proposal = trial + np.copysign(step, residual)
        lower = np.where(is_verified & (increase + decrement < problem.threshold), trial, lower)
        upper = np.where(is_verified & (increase - 2 * decrement > problem.threshold), trial, upper)
        if (is_outside_bracket := is_bound & ((proposal < lower) | (proposal > upper))).any():
            # A bracket that closes on no root came from a poorer local optimum, and is reopened.
            is_closed = upper - lower < 1e-5 * step_scale
            proposal = np.where(is_outside_bracket & ~is_closed, (lower + upper) / 2, proposal)
            lower, upper = np.where(is_closed, -np.inf, lower), np.where(is_closed, np.inf, upper)
        proposal = np.where(is_bound, proposal, target)

        if (has_failed := ~refit.converged).any():  # too long a step: go back, and take a short one
            max_step = np.where(has_failed, np.abs(trial - position) / 8, max_step)
            proposal, trial = np.where(has_failed, trial, proposal), np.where(has_failed, position, trial)
            refit.coef[has_failed], new_tangent[has_failed] = coef[has_failed], tangent[has_failed]
            increase[has_failed] = previous_increase[has_failed]
            # At the domain's boundary no coefficients are valid any more. A value beyond it has no
            # likelihood.
            is_at_boundary = max_step < 1e-5 * step_scale
            is_infeasible = is_at_boundary & ~is_bound & (increase > _MAX_OBJECTIVE_INCREASE)
            endpoints.value[pending[is_infeasible]] = target[is_infeasible]
            endpoints.increase[pending[is_infeasible]] = np.inf
            is_done |= is_at_boundary
        max_step = 2 * max_step
        coef, tangent, position, previous_increase = refit.coef, new_tangent, trial, increase
        previous_rate = np.where(has_failed, 1.0, rate)[~is_done]
        previous_decrement = np.where(has_failed, 0.0, np.abs(decrement)) + 1e-300
        trial = proposal.clip(position - max_step, position + max_step)

        if is_done.any():
            report_progress(int(np.count_nonzero(is_done)))
            if is_done.all():
                break
            objective = objective.select_problems(~is_done)
            contrast, coef, tangent, target, trial, lower, step_scale, upper = (
                field[~is_done]
                for field in (contrast, coef, tangent, target, trial, lower, step_scale, upper)
            )
            position, origin, max_step, is_bound, pending, previous_increase, previous_decrement = (
                field[~is_done]
                for field in (
                    position,
                    origin,
                    max_step,
                    is_bound,
                    pending,
                    previous_increase,
                    previous_decrement,
                )
            )
    return endpoints
