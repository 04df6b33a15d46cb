"""Newton's method to a local optimum: iterate, and dispatch on the reason wherever that does not converge."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from glmkit._typing import Floats
from glmkit.design.dependence import is_well_conditioned
from glmkit.families import Hessian
from glmkit.linalg import solve_symmetric
from glmkit.separation.detection import LimitingModel, detect_separation
from glmkit.solver.barrier import count_boundary_rows, follow_central_path
from glmkit.solver.conditioning import recondition
from glmkit.solver.convergence import PredictorChangeCriterion
from glmkit.solver.estimate import Diagnostic, Estimate, Status
from glmkit.solver.newton import Iteration, minimize
from glmkit.solver.step_solvers import StepSolver
from glmkit.tolerances import (
    DIVERGENCE_STEP_COUNT,
    FLAT_DECREMENT,
    MAX_EARLY_CHECKS,
    MAX_INNER_ITERATIONS,
    MAX_OUTER_ITERATIONS,
    MAX_RECONDITIONINGS,
    MIN_RELATIVE_PIVOT,
    SINGULAR_PIVOT,
    STALLED_DECREMENT,
    STALLED_PREDICTOR_TOLERANCE,
)

_FLAT_LIKELIHOOD = Diagnostic(
    "flat likelihood",
    "The data are all but separated: some coefficients depend only on rows that are fitted perfectly to "
    "rounding, so their values are arbitrary within a wide range, and their standard errors are huge. "
    "The others are exact. Use conf_int(method='profile') for that range, or penalty='firth'.",
)


def iterate(
    estimate: Estimate, solver: StepSolver | None = None, max_outer_iterations: int | None = None
) -> Estimate:
    """Iterate from ``estimate.coef``. If the objective is not finite there, nor is the result's value."""
    has_boundary = estimate.likelihood.build_domain_constraints() is not None
    allows_boundary = estimate.penalty is None or estimate.penalty.is_convex
    reconditioning_count = 0
    for outer_iteration in range(max_outer_iterations or MAX_OUTER_ITERATIONS):
        may_diverge = _can_separate(estimate) and not has_boundary and outer_iteration < MAX_EARLY_CHECKS
        previous, (estimate, divergence), solver = estimate, _run_newton(estimate, solver, may_diverge), None
        if not np.isfinite(estimate.value):
            return replace(previous, status=Status.NOT_CONVERGED) if outer_iteration else estimate
        if divergence is not None:  # the rows that it keeps moving are candidates long before they saturate
            limiting_model = _detect_separation(estimate, estimate.coef + DIVERGENCE_STEP_COUNT * divergence)
            estimate = replace(estimate, limiting_model=limiting_model or estimate.limiting_model)
            continue
        is_conditioned = is_well_conditioned(estimate.information, MIN_RELATIVE_PIVOT)
        is_on_boundary = has_boundary and estimate.converged and count_boundary_rows(estimate) > 0
        if estimate.converged and is_conditioned and not is_on_boundary:
            return estimate

        # The boundary: a barrier finds the lowest valid point, which may yet be interior.
        barred = (
            follow_central_path(estimate, previous)
            if has_boundary and allows_boundary and not estimate.converged
            else None
        )
        if barred:
            estimate, is_on_boundary = barred, count_boundary_rows(barred) > 0
        # Separation: the iteration goes on with the rows that are left.
        if limiting_model := _detect_separation(estimate, estimate.coef):
            estimate = replace(estimate, limiting_model=limiting_model)
        elif is_on_boundary:
            return replace(estimate, status=Status.BOUNDARY if allows_boundary else Status.NOT_CONVERGED)
        elif barred:
            continue
        elif not is_conditioned and reconditioning_count < MAX_RECONDITIONINGS:
            estimate, reconditioning_count = recondition(estimate), reconditioning_count + 1
        elif (is_accurate := estimate.converged or _is_stalled_by_rounding(estimate)) or _has_not_moved(
            estimate, previous
        ):
            is_valid = is_well_conditioned(estimate.information, SINGULAR_PIVOT) and not count_boundary_rows(
                estimate
            )
            if is_accurate and is_valid:
                return _set_converged(estimate, True)
            break
    return _accept_flat_likelihood(estimate) or _set_converged(estimate, False)


def _run_newton(
    estimate: Estimate, solver: StepSolver | None, may_diverge: bool
) -> tuple[Estimate, Floats | None]:
    """Take a few steps with the observed information, and then compute the expected information.

    With ``may_diverge``, stop once the coefficients appear to diverge, and return their next step too.
    """
    likelihood, objective = estimate.likelihood, estimate.objective
    history: list[Iteration] = []
    subspace = estimate.limiting_model.objective if estimate.limiting_model else None
    criterion = PredictorChangeCriterion(likelihood, estimate.predictor_scale, subspace)
    start = estimate.free_coef[None]
    solution = minimize(
        objective,
        start,
        criterion,
        solver=solver,
        max_iter=MAX_INNER_ITERATIONS,
        history=history,
        should_stop=_is_diverging if may_diverge else None,
    )
    coef, information = solution.coef, solution.hessian
    divergence = None
    if may_diverge and not solution.converged[0] and _is_diverging(history):
        divergence = estimate.embed(-solve_symmetric(information, solution.gradient[None])[0, 0])
    needs_expected = (
        likelihood.reported_hessian is Hessian.EXPECTED and not likelihood.reports_observed_information
    )
    if needs_expected and np.isfinite(solution.value[0]):
        final = objective.evaluate(coef, Hessian.EXPECTED)
        if not np.isfinite(final.value[0]):  # the last step passed the boundary by rounding
            final = objective.evaluate(solution.evaluated_coef, Hessian.EXPECTED)
        coef, information = final.coef, final.get_hessian()
    estimate = replace(
        estimate,
        coef=estimate.embed(coef[0]),
        value=float(solution.value[0]),
        information=information[0],
        history=(*estimate.history, *history),
    )
    return _set_converged(estimate, bool(solution.converged[0])), divergence


def _set_converged(estimate: Estimate, converged: bool) -> Estimate:
    status = Status.SEPARATED if estimate.limiting_model else Status.CONVERGED
    return replace(estimate, status=status if converged else Status.NOT_CONVERGED)


def _can_separate(estimate: Estimate) -> bool:
    return estimate.penalty is None and estimate.family.can_separate


def _is_diverging(history: list[Iteration]) -> bool:
    """Return whether Newton's decrement falls by only about e in each step, as along an exponential tail."""
    if len(history) < 3 or not all(iteration.has_evaluated_hessian for iteration in history[-3:]):
        return False
    return all(0.25 < after.decrement / before.decrement < 0.5 for before, after in pairwise(history[-3:]))


def _detect_separation(estimate: Estimate, coef: Floats) -> LimitingModel | None:
    if not _can_separate(estimate):
        return None
    return detect_separation(estimate.likelihood, coef, estimate.limiting_model)


def _has_not_moved(estimate: Estimate, previous: Estimate) -> bool:
    return np.array_equal(estimate.free_coef, previous.free_coef)


def _is_stalled_by_rounding(estimate: Estimate) -> bool:
    """Return whether rounding alone keeps the steps above the tolerance, as that of Firth's leverages can."""
    *earlier, last = estimate.history[-MAX_INNER_ITERATIONS:]
    # A decrement is in the loss's unit, which can be tiny, so the steps must also have stopped shrinking.
    if last.step_size < min((step.step_size for step in earlier), default=0.0) / 2:
        return False
    return last.step_size < STALLED_PREDICTOR_TOLERANCE and abs(last.decrement) < STALLED_DECREMENT


def _accept_flat_likelihood(estimate: Estimate) -> Estimate | None:
    """Return the converged estimate if the steps follow only a direction in which the loss is constant."""
    family, likelihood = estimate.family, estimate.likelihood
    if estimate.penalty or not (likelihood.is_convex and family.can_separate) or family.has_boundary:
        return None
    information, decrements = estimate.information, np.abs([step.decrement for step in estimate.history])
    if is_well_conditioned(information, MIN_RELATIVE_PIVOT):
        is_flat = decrements[-MAX_INNER_ITERATIONS:].max() < FLAT_DECREMENT
    else:  # no basis can isolate a direction that involves thresholds, so rounding hides its information
        information = information + 10 * SINGULAR_PIVOT * np.diag(information.diagonal())
        is_flat = (decrements[-1] < STALLED_DECREMENT) & (likelihood.layout.auxiliary_count > 0)
    if not (is_flat and is_well_conditioned(information, SINGULAR_PIVOT)):
        return None
    return _set_converged(replace(estimate, information=information), True).add_diagnostic(_FLAT_LIKELIHOOD)
