"""Refits under linear constraints, and the likelihood-ratio statistics that they give."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from glmkit._typing import Floats
from glmkit.design.blocks import split_row_range
from glmkit.design.threads import configure_numerics
from glmkit.errors import ConvergenceWarning, warn
from glmkit.families import Hessian
from glmkit.linalg import solve_symmetric
from glmkit.objectives.objective import Objective
from glmkit.profile.restriction import Restriction
from glmkit.progress import Progress
from glmkit.solver.convergence import NewtonDecrementCriterion
from glmkit.solver.estimate import Estimate
from glmkit.solver.multistart import build_constrained_starts, build_leverage_starts
from glmkit.solver.newton import Solution, minimize
from glmkit.solver.step_solvers import QuasiNewtonSolver, StepSolver, project_onto_constraints
from glmkit.tolerances import CONSTRAINT_TOLERANCE, TEST_DECREMENT

_MAX_BATCH_HESSIAN_CELLS = 2**22


def refit_constrained(
    objective: Objective,
    starts: Floats,
    constraints: Floats,
    values: Floats,
    tolerance: float,
    *,
    covariance: Floats | None = None,
    solver: StepSolver | None = None,
    max_iter: int = 200,
) -> Solution:
    """Minimize from each start with its (k, parameters) ``constraints`` at their ``values``.

    Each start first moves there by the least change in its fit: under ``covariance`` if that is given, and
    otherwise under its own Hessian. A refit that rounding has taken off its constraints has the value inf.
    """
    constraints = np.ascontiguousarray(np.broadcast_to(constraints, (len(starts), *constraints.shape[-2:])))
    criterion = NewtonDecrementCriterion(tolerance, requires_hessian=solver is None)
    if not constraints.shape[1]:
        return minimize(objective, starts, criterion, max_iter=max_iter)
    if covariance is None:
        sensitivity = solve_symmetric(objective.evaluate(starts).get_hessian(), constraints)
    else:
        sensitivity = constraints @ covariance
    starts = project_onto_constraints(starts, sensitivity, constraints, values)
    solution = minimize(
        objective, starts, criterion, constraints=constraints, solver=solver, max_iter=max_iter
    )
    violation = np.abs(np.matvec(constraints, solution.coef) - values)
    scale = np.matvec(np.abs(constraints), np.abs(solution.coef)) + np.sqrt(
        np.vecdot(constraints, constraints / objective.metric.diagonal())
    )
    is_feasible = (violation <= CONSTRAINT_TOLERANCE * scale).all(axis=1) & ~np.isnan(solution.value)
    return solution._replace(
        value=np.where(is_feasible, solution.value, np.inf), converged=solution.converged & is_feasible
    )


def compute_likelihood_ratios(
    estimate: Estimate, restrictions: Sequence[Restriction], dispersion: float
) -> Floats:
    """Compute twice the increase in the objective under each restriction, over the dispersion."""
    statistics = np.array([np.nan if restriction.df else 0.0 for restriction in restrictions])
    if not dispersion > 0:  # an exact fit
        return statistics
    with (
        configure_numerics(),
        Progress("Likelihood-ratio tests", int(np.isnan(statistics).sum())) as progress,
    ):
        variances = estimate.covariance.diagonal()
        if estimate.limiting_model and any(each.may_be_ill_conditioned for each in restrictions):
            # Infinite coefficients have no variance, so columns are measured in the null model.
            variances = (
                1
                / estimate.likelihood.evaluate(estimate.null_coef[None], Hessian.EXPECTED)
                .get_hessian()[0]
                .diagonal()
            )
        restrictions = [each.condition_contrasts(variances) for each in restrictions]

        batches = defaultdict(list)
        has_one_basin = estimate.likelihood.build_distant_starts(estimate.coef[None]) is None
        if has_one_basin and estimate.local_optima is None:
            for index in np.flatnonzero(np.isnan(statistics)).tolist():
                if _are_finite(estimate, restrictions[index].contrasts):
                    batches[restrictions[index].df].append(index)
        for indices in batches.values():
            for part in split_row_range(len(indices), get_batch_size(estimate)):
                batch = indices[part]
                statistics[batch] = _refit_batch(
                    estimate, [restrictions[index] for index in batch], dispersion
                )
                progress.advance(int(np.isfinite(statistics[batch]).sum()))
        for index in np.flatnonzero(np.isnan(statistics)).tolist():
            statistics[index] = _refit_from_several_starts(estimate, restrictions[index], dispersion)
            progress.advance()
    return statistics


def get_batch_size(estimate: Estimate, size_factor: int = 1) -> int:
    """Return how many refits, each with its own Hessian, can share a pass over the rows."""
    by_rows = estimate.dataset.count_batch_problems(estimate.family.predictor_count**2, size_factor)
    return max(min(by_rows, _MAX_BATCH_HESSIAN_CELLS // max(len(estimate.coef), 1) ** 2), 1)


def build_finite_starts(estimate: Estimate) -> Floats:
    """Return the estimate, with finite values in place of any infinite ones, and the null model."""
    coef = estimate.coef
    if estimate.limiting_model:
        directions, pivots = estimate.limiting_model.null_space
        coef = coef + (estimate.null_coef - coef)[pivots] @ directions.vectors
    return np.array([coef, estimate.null_coef])


def build_alternative_starts(estimate: Estimate) -> Floats:
    """Return starts in the basins of an estimate's other local optima."""
    assert estimate.local_optima is not None
    moved = build_leverage_starts(estimate.likelihood, estimate.coef)
    return np.vstack(
        [estimate.local_optima[:4], estimate.null_coef, moved[: len(moved) // 2], 2 * estimate.coef]
    )


def select_lowest(objective: Objective, starts: Floats) -> Floats:
    """Return the start with the lowest value, as a batch of one."""
    return starts[[np.argmin(np.nan_to_num(objective.evaluate(starts, Hessian.NONE).value, nan=np.inf))]]


def _are_finite(estimate: Estimate, contrasts: Floats) -> bool:
    """Return whether fixing these contrasts leaves any separated rows as they are."""
    limiting_model = estimate.limiting_model
    return not (limiting_model and limiting_model.null_space.directions.project_contrasts(contrasts).any())


def _refit_batch(estimate: Estimate, restrictions: Sequence[Restriction], dispersion: float) -> Floats:
    """Refit together, from where Wald's quadratic puts each estimate; NaN where that start fails."""
    contrasts, values = map(np.array, zip(*restrictions))
    if estimate.limiting_model:
        contrasts = contrasts[..., estimate.limiting_model.free]
    objective, starts = estimate.objective, np.tile(estimate.free_coef, (len(restrictions), 1))
    solver = QuasiNewtonSolver.from_hessian(estimate.information) if objective.hessian_cost else None
    tolerance = 10 * TEST_DECREMENT * dispersion**0.5
    solution = refit_constrained(
        objective,
        starts,
        contrasts,
        values,
        tolerance,
        covariance=estimate.inverse_information,
        solver=solver,
        max_iter=25,
    )
    return np.where(solution.converged, 2 * (solution.value - estimate.value) / dispersion, np.nan)


def _refit_from_several_starts(estimate: Estimate, restriction: Restriction, dispersion: float) -> float:
    objective, starts, tolerance = (
        estimate.objective,
        build_finite_starts(estimate),
        TEST_DECREMENT * dispersion**0.5,
    )
    if (distant := estimate.likelihood.build_distant_starts(starts[:1])) is not None:
        starts = np.vstack([starts, distant])
    if estimate.local_optima is not None:
        starts = np.vstack([starts, build_alternative_starts(estimate)])
    if estimate.limiting_model:
        limiting_model = estimate.limiting_model.apply_constraints(restriction.contrasts)
        # Combinations that the remaining rows do not determine are satisfied at no cost.
        components = limiting_model.null_space.directions.project_contrasts(restriction.contrasts)
        contrasts, values = restriction.remove_null_space(components)
        restriction = Restriction(contrasts[:, limiting_model.free], values)
        objective, starts = limiting_model.objective, limiting_model.reduce(starts)
    solution = refit_constrained(objective, starts, *restriction, tolerance)
    if not solution.converged.any():
        # A projection under the Hessian can leave the domain, as by reordering thresholds. This one moves
        # only the parameters in the restriction.
        covariance = np.diag(1 / objective.metric.diagonal())
        solution = refit_constrained(objective, starts, *restriction, tolerance, covariance=covariance)
    if estimate.local_optima is not None and solution.converged.any():
        best = solution.coef[np.where(solution.converged, solution.value, np.inf).argmin()]
        starts = np.vstack([best, build_constrained_starts(estimate, best, restriction.contrasts)])
        solution = refit_constrained(objective, starts, *restriction, tolerance)
    if not solution.converged.any():
        warn("The fit under the hypothesis did not converge, so its test is NaN.", ConvergenceWarning)
        return np.nan
    return 2 * max(float(solution.value[solution.converged].min()) - estimate.value, 0.0) / dispersion
