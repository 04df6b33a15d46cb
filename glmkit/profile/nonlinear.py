"""Profile-likelihood bounds and tests of smooth functions of the parameters, such as an average risk.

A function ψ becomes one more parameter t, which an `AugmentedLagrangian` ties to it. t is a linear contrast,
so `trace_profiles` applies. The multiplier is updated until t = ψ. In a large sample the start already
meets the tolerances, and the trace only verifies it from cached derivatives.

A separated fit has no finite point to start from. It is the limit of fits under a proximal penalty, whose
weight decreases with each update.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from glmkit import tolerances
from glmkit._typing import Bools, Floats, Ints
from glmkit.design.blocks import split_row_range
from glmkit.design.threads import configure_numerics
from glmkit.objectives.objective import Evaluation, Objective, ProximalObjective
from glmkit.objectives.penalties import build_objective
from glmkit.profile.lagrangian import (
    AugmentedLagrangian,
    CachedEvaluator,
    Constraints,
    Functions,
    QuadraticModel,
    Stage,
)
from glmkit.profile.refit import build_alternative_starts, get_batch_size
from glmkit.profile.solver import ProfileSolver, keep_better
from glmkit.profile.tracing import ProfileEndpoints, ProfilePaths, ProfileProblem, trace_profiles
from glmkit.progress import Progress
from glmkit.solver.convergence import NewtonDecrementCriterion, PredictorChangeCriterion
from glmkit.solver.estimate import Estimate
from glmkit.solver.newton import minimize
from glmkit.solver.step_solvers import Direction


class NonlinearProfiler:
    """Profiles some functions of an estimate's working parameters."""

    def __init__(self, estimate: Estimate, functions: Functions, dispersion: float = 1.0) -> None:
        self.estimate, self.functions, self.dispersion = estimate, functions, dispersion

    def compute_bounds(self, indices: Ints, sides: Floats, critical: float) -> Floats:
        """Find each function's lower (side −1) or upper (+1) bound; NaN where the profile fails."""
        return sides * self._solve(indices, sides, np.full(len(indices), np.nan), critical**2 / 2).value

    def compute_statistics(self, indices: Ints, targets: Floats) -> Floats:
        """Compute the likelihood-ratio statistic for each function being at its target."""
        return 2 * np.maximum(self._solve(indices, np.ones(len(indices)), targets, 0.0).increase, 0)

    @cached_property
    def objective(self) -> Objective:
        """The objective of all rows, separated ones included."""
        estimate = self.estimate
        return build_objective(estimate.likelihood, estimate.penalty, estimate.penalty_dispersion)

    @cached_property
    def stages(self) -> list[Stage]:
        estimate, metric, center = self.estimate, self.objective.metric, self.estimate.null_coef
        if not estimate.limiting_model:
            return [Stage(np.zeros_like(metric), center, estimate.coef, estimate.value)]
        scale = self.dispersion / (estimate.likelihood.total_weight * estimate.predictor_scale**2)
        stages, coef = [], center
        for weight in tolerances.PROFILE_PROXIMAL_WEIGHTS:
            objective = ProximalObjective(self.objective, weight * scale * metric, center)
            solution = minimize(objective, coef[None], NewtonDecrementCriterion(tolerances.TEST_DECREMENT))
            [coef] = solution.coef
            stages.append(Stage(objective.proximal_matrix, center, coef, float(solution.value[0])))
            if solution.value[0] - estimate.value <= tolerances.PROFILE_CONSTRAINT_ERROR * self.dispersion:
                break
        return stages

    def _solve(self, indices: Ints, signs: Floats, targets: Floats, threshold: float) -> ProfileEndpoints:
        count = len(indices)
        endpoints = ProfileEndpoints.allocate(np.zeros((count, len(self.estimate.coef))))
        if not self.dispersion > 0:  # an exact fit
            return endpoints
        with configure_numerics(), Progress("Profile likelihood", count) as progress:
            for batch in split_row_range(count, get_batch_size(self.estimate)) if count else ():
                evaluator = CachedEvaluator(self.objective, self.functions, indices[batch], signs[batch])
                solved = _BatchSolver(self, evaluator, targets[batch], threshold).solve(progress)
                endpoints.assign(np.arange(count)[batch], solved)
                progress.advance(len(solved.value))
        return endpoints


class _BatchSolver:
    """Traces each problem of ``evaluator`` to its target or, where that is NaN, to its upper bound."""

    def __init__(
        self, profiler: NonlinearProfiler, evaluator: CachedEvaluator, targets: Floats, threshold: float
    ) -> None:
        self.estimate, self.dispersion, self.stages = profiler.estimate, profiler.dispersion, profiler.stages
        self.evaluator, self.targets, self.threshold = evaluator, targets, threshold

    def solve(self, progress: Progress) -> ProfileEndpoints:
        estimate, stages, count = self.estimate, self.stages, len(self.targets)
        endpoints = ProfileEndpoints.allocate(np.zeros((count, len(estimate.coef))))
        is_local = np.ones(count, bool)
        for stage in (stages[0], stages[-1]) if len(stages) > 1 else ():
            is_local[is_local] = self._have_short_steps(stage, np.flatnonzero(is_local))
        # A profile that returns no separated row from infinity needs only the last stage.
        for is_selected, own_stages in (~is_local, stages), (is_local, stages[-1:]):
            if len(problems := np.flatnonzero(is_selected)):
                starts = self._find_starts(own_stages[0], problems)
                endpoints.assign(problems, self._enforce_constraints(own_stages, problems, starts))
        if estimate.local_optima is not None:
            self._check_other_optima(endpoints, progress)
        if estimate.limiting_model:  # a product of a coefficient and a vanishing derivative stalls at zero
            stalled = np.flatnonzero(endpoints.increase < self.threshold - 1e-3)
            self._restart(endpoints, stalled, np.tile(estimate.null_coef, (len(stalled), 1)))
        return endpoints

    def _build_model(self, stage: Stage, problems: Ints, coef: Floats) -> QuadraticModel:
        coef = np.broadcast_to(coef, (len(problems), coef.shape[-1]))
        return QuadraticModel.from_derivatives(stage.add_penalty(self.evaluator.evaluate(problems, coef)))

    def _compute_direction(self, stage: Stage, problems: Ints, model: QuadraticModel) -> Direction:
        step = model.compute_steps(self.targets[problems], stage.minimum + self.threshold * self.dispersion)
        return Direction(step, np.vecdot(np.matvec(model.point.hessian, step), step), model.sensitivity)

    def _have_short_steps(self, stage: Stage, problems: Ints) -> Bools:
        """Return which problems' first steps change every row's η by little."""
        if not len(problems):
            return np.zeros(0, bool)
        model, limit = (
            self._build_model(stage, problems, stage.coef),
            tolerances.PROFILE_LOCAL_PREDICTOR_CHANGE,
        )
        criterion = PredictorChangeCriterion(
            self.estimate.likelihood, self.estimate.predictor_scale, None, limit
        )
        direction = self._compute_direction(stage, problems, model)
        return criterion.measure_step(Evaluation(*model.point[:4]), direction) <= limit

    def _find_starts(self, stage: Stage, problems: Ints) -> Floats:
        """Move from the minimum to successive quadratic models' solutions, while their distances contract."""
        starts, pending = np.tile(stage.coef, (len(problems), 1)), np.arange(len(problems))
        coef, previous = starts.copy(), np.full(len(problems), np.inf)
        while len(pending):
            model = self._build_model(stage, problems[pending], coef)
            direction = self._compute_direction(stage, problems[pending], model)
            distance = np.sqrt(direction.decrement / self.dispersion)
            has_contracted = distance < tolerances.PROFILE_START_CONTRACTION * previous
            starts[pending[has_contracted]] = coef[has_contracted]
            is_active = has_contracted & (distance > tolerances.PROFILE_TARGET_TOLERANCE)
            pending, previous = pending[is_active], distance[is_active]
            coef = (coef + direction.step)[is_active]
        return starts

    def _enforce_constraints(
        self, stages: Sequence[Stage], problems: Ints, coef: Floats, is_restart: bool = False
    ) -> ProfileEndpoints:
        """Trace from ``coef``, and update the multipliers and advance through ``stages`` until t = ψ."""
        dispersion, threshold, targets, count = (
            self.dispersion,
            self.threshold,
            self.targets[problems],
            len(problems),
        )
        endpoints, model = ProfileEndpoints.allocate(coef), self._build_model(stages[0], problems, coef)
        values, variance = model.point.function_value, model.variance
        step_scale, is_bound = np.sqrt(variance * dispersion), np.isnan(targets)
        # The first trial and multiplier are those of the quadratic approximation.
        is_at_minimum = (coef == stages[0].coef).all(axis=1)
        trial = np.where(is_bound, values + is_at_minimum * step_scale * np.sqrt(2 * threshold), targets)
        # A restart's constraint is tighter, so that it stays in its own basin.
        weight = tolerances.PROFILE_CONSTRAINT_WEIGHT ** (3 if is_restart else 1) / variance
        paths = ProfilePaths(
            np.eye(1, coef.shape[1] + 1, coef.shape[1]).repeat(count, axis=0),
            np.column_stack([coef, np.where(is_at_minimum | is_restart, values, trial)]),
            np.column_stack([model.sensitivity / variance[:, None], np.ones(count)]),
            targets,
            trial,
            np.full(count, -np.inf),
            step_scale,
        )
        # Such as an effect that the formula excludes.
        is_constant = is_bound & ~model.point.function_gradient.any(axis=1)
        endpoints.value[is_constant], endpoints.increase[is_constant] = values[is_constant], threshold
        pending = np.flatnonzero(variance > 0)
        constraints = Constraints(problems, model.compute_multipliers(trial), weight).take(pending)
        paths, previous = paths.take(pending), np.full(len(pending), np.inf)
        for update in range(len(stages) + tolerances.MAX_MULTIPLIER_UPDATES):
            if not len(pending):
                break
            stage = stages[min(update, len(stages) - 1)]
            objective = AugmentedLagrangian(self.evaluator, stage, constraints)
            traced = _trace_with_retry(ProfileProblem(objective, stage.minimum, threshold, dispersion), paths)
            residual = self._verify_endpoints(objective, paths, traced.coef)
            # The objective at t is too low by about half of this.
            error = constraints.weight * residual**2 / dispersion
            is_done = error <= tolerances.PROFILE_CONSTRAINT_ERROR * np.maximum(traced.increase, 1)
            # ψ has stopped following t: it is at a supremum that the likelihood does not limit.
            is_stalled = (error > 1e-2) & (
                np.abs(residual) <= tolerances.PROFILE_STALLED_RESIDUAL * paths.step_scale
            )
            is_done = (is_done | is_stalled) & (stage is stages[-1])
            is_limit = is_stalled & np.isnan(paths.target)
            traced.value[is_limit] -= residual[is_limit]
            traced.increase[is_limit] -= error[is_limit] / 2
            for field, solved in zip(endpoints, traced._replace(coef=traced.coef[:, :-1])):
                field[pending[is_done]] = solved[is_done]
            is_active = ~is_done & np.isfinite(traced.value + residual)
            is_slow = (np.abs(residual) > previous / 10) & (error > 1e-4)
            constraints = constraints._replace(
                multiplier=constraints.multiplier + constraints.weight * residual,
                weight=constraints.weight * np.where(is_slow, 10, 1),
            ).take(is_active)
            paths = paths._replace(coef=traced.coef, trial=traced.coef[:, -1]).take(is_active)
            pending, previous = pending[is_active], np.abs(residual[is_active])
        return endpoints

    def _verify_endpoints(self, objective: AugmentedLagrangian, paths: ProfilePaths, coef: Floats) -> Floats:
        """Return t − ψ at ``coef``. Along a flat direction a refit's last step is long, so refit in place."""
        cache, problems, likelihood = (
            self.evaluator.cache,
            objective.constraints.problem,
            self.estimate.likelihood,
        )
        step = coef[:, :-1] - cache.coef[problems]
        residual = (
            coef[:, -1] - cache.function_value[problems] - np.vecdot(cache.function_gradient[problems], step)
        )
        mean_weight = likelihood.total_weight / likelihood.dataset.row_count
        norm = np.sqrt(np.vecdot(step @ objective.metric[:-1, :-1], step) / mean_weight)
        if (is_long := ~(norm <= tolerances.PROFILE_LINEAR_STEP * self.estimate.predictor_scale)).any():
            criterion = NewtonDecrementCriterion(tolerances.PROFILE_DECREMENT * self.dispersion**0.5)
            contrasts, (_, multiplier, weight) = (
                paths.contrast[is_long, None],
                objective.constraints.take(is_long),
            )
            refit = minimize(
                objective.select_problems(is_long),
                coef[is_long],
                criterion,
                constraints=contrasts,
                max_iter=50,
            )
            coef[is_long], residual[is_long] = (
                refit.evaluated_coef,
                (refit.gradient[:, -1] - multiplier) / weight,
            )
        return residual

    def _check_other_optima(self, endpoints: ProfileEndpoints, progress: Progress) -> None:
        """Search each endpoint's tangent plane for a higher likelihood, and continue from there, in place."""
        solver = ProfileSolver(self.estimate, None, self.threshold, self.dispersion, progress)
        starts, problems = build_alternative_starts(self.estimate), np.flatnonzero(~np.isnan(endpoints.value))
        if not len(problems):
            return
        current = ProfileEndpoints._make(field[problems] for field in endpoints)
        gradients = self.evaluator.evaluate(problems, current.coef).function_gradient
        increase, coef = solver.find_lowest(gradients, np.vecdot(gradients, current.coef), starts, current)
        is_lower = increase < current.increase - 1e-3
        self._restart(endpoints, problems[is_lower], coef[is_lower])

    def _restart(self, endpoints: ProfileEndpoints, problems: Ints, starts: Floats) -> None:
        """Solve ``problems`` again from ``starts``, and keep the better endpoints, in place."""
        if len(problems):
            other = self._enforce_constraints(self.stages, problems, starts, is_restart=True)
            keep_better(endpoints, problems, other, np.isnan(self.targets))


def _trace_with_retry(problem: ProfileProblem, paths: ProfilePaths) -> ProfileEndpoints:
    """Trace the paths, and repeat in short steps those that fail."""
    endpoints = trace_profiles(problem, paths, lambda _: None)
    if (has_failed := np.isnan(endpoints.value)).any():
        objective = problem.objective.select_problems(has_failed)
        problem = problem._replace(objective=objective, continuation_tolerance=1.0)
        endpoints.assign(has_failed, trace_profiles(problem, paths.take(has_failed), lambda _: None))
    return endpoints
