"""Refit a model under many sets of weights, such as survey replicates and bootstrap resamples."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from glmkit._typing import Bools, Floats, Ints
from glmkit.design.blocks import split_row_range
from glmkit.design.dependence import is_well_conditioned
from glmkit.design.threads import configure_numerics
from glmkit.errors import GlmkitError
from glmkit.objectives.penalties import Penalty
from glmkit.objectives.reweighting import ReweightedObjective, WeightReader, reweight_dataset
from glmkit.solver.convergence import NewtonDecrementCriterion, PredictorChangeCriterion
from glmkit.solver.driver import fit_model
from glmkit.solver.estimate import Estimate, Status
from glmkit.solver.newton import minimize
from glmkit.solver.nuisance import needs_dispersion
from glmkit.solver.specification import FitSpecification
from glmkit.solver.step_solvers import QuasiNewtonSolver
from glmkit.tolerances import MAX_INNER_ITERATIONS, MIN_RELATIVE_PIVOT, RESAMPLE_DECREMENT

_MAX_BATCH_CELLS = 2**22  # of a batch's Hessians, and of its η in one chunk


class Refits(NamedTuple):
    """The result of `refit_with_weights`."""

    coef: Floats  # (problems, parameters) in the original estimate's basis; valid where `is_solved`
    is_solved: Bools  # whether the batch proved the estimate to be finite and unique
    # The index and the ordinary fit of each other problem, computed on demand; None where it has none.
    single_fits: Iterator[tuple[int, Estimate | None]]


def refit_with_weights(
    specification: FitSpecification,
    estimate: Estimate,
    read_weights: WeightReader,
    problem_count: int,
    tolerance: float,
) -> Refits:
    """Fit ``specification`` under each set of weights, starting from its ``estimate`` under the rows' own.

    ``tolerance`` bounds the change in η of the last Newton step, which leaves an error of about its square.
    """
    coef, is_solved = np.tile(estimate.coef, (problem_count, 1)), np.zeros(problem_count, bool)
    if _supports_batch(specification, estimate):
        chunk_cells = estimate.dataset.chunk_row_count * estimate.family.predictor_count
        with configure_numerics():
            for batch in split_row_range(
                problem_count, _MAX_BATCH_CELLS // max(estimate.information.size, chunk_cells)
            ):
                indices = np.arange(problem_count)[batch]
                coef[batch], is_solved[batch] = _solve_batch(estimate, read_weights, indices, tolerance)
    single_fits = (
        (index, _fit_single(specification, estimate, read_weights, index))
        for index in np.flatnonzero(~is_solved).tolist()
    )
    return Refits(coef, is_solved, single_fits)


def _supports_batch(specification: FitSpecification, estimate: Estimate) -> bool:
    """Return whether a stationary point of the objective is all that `fit_model` would compute."""
    family, penalty = estimate.family, estimate.penalty
    return (
        specification.likelihood.sums_family_losses
        and not (specification.solver or specification.label_smoothing or specification.correction)
        and estimate.status is Status.CONVERGED
        and estimate.information.size > 0
        and family.is_convex
        and not (family.has_boundary or needs_dispersion(estimate))
        and family.fix_parameters().extra_parameter_count == family.extra_parameter_count
        and (penalty is None or _is_weight_independent_and_smooth(penalty))
    )


def _is_weight_independent_and_smooth(penalty: Penalty) -> bool:
    depends_on_weights = penalty.depends_on_information or penalty.scales_columns
    return penalty.is_convex and not (depends_on_weights or penalty.lasso_strength)


def _solve_batch(
    estimate: Estimate, read_weights: WeightReader, indices: Ints, tolerance: float
) -> tuple[Floats, Bools]:
    """Approach the optima with the estimate's Hessian, and end with each problem's own.

    Only a Newton step proves that an estimate exists: weights of zero can separate rows or alias columns.
    """
    likelihood, scale = estimate.likelihood, estimate.predictor_scale
    objective = ReweightedObjective(likelihood, estimate.penalty, estimate.covariance, read_weights, indices)
    approximation = minimize(
        objective,
        np.tile(estimate.coef, (len(indices), 1)),
        NewtonDecrementCriterion(RESAMPLE_DECREMENT * scale, requires_hessian=False),
        solver=QuasiNewtonSolver.from_hessian(estimate.information),
        max_iter=MAX_INNER_ITERATIONS // 2,
    )
    criterion = PredictorChangeCriterion(likelihood, scale, tolerance=tolerance)
    solution = minimize(objective, approximation.coef, criterion, max_iter=MAX_INNER_ITERATIONS)
    is_identified = [is_well_conditioned(hessian, MIN_RELATIVE_PIVOT) for hessian in solution.hessian]
    return solution.coef, solution.converged & is_identified


def _fit_single(
    specification: FitSpecification, estimate: Estimate, read_weights: WeightReader, index: int
) -> Estimate | None:
    dataset = reweight_dataset(estimate.source, read_weights, index)
    if not dataset.sum_chunks(lambda chunk: (len(chunk.y),))[0]:
        return None
    try:
        return fit_model(specification, dataset, estimate.likelihood.layout.intercept)
    except GlmkitError:  # such as FLIC on a resample with one outcome
        return None
