"""The one sequence of every fit: initialize, iterate, search for better optima, and describe the result."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from glmkit.design.dataset import Dataset
from glmkit.design.threads import configure_numerics
from glmkit.errors import GlmkitError
from glmkit.families import Family, Hessian
from glmkit.objectives.penalties import Penalty, Ridge
from glmkit.objectives.smoothing import smooth_labels
from glmkit.solver import lasso, matrix_free, nuisance
from glmkit.solver.barrier import find_feasible_point
from glmkit.solver.completion import LOCAL_OPTIMUM, complete_estimate
from glmkit.solver.estimate import Estimate
from glmkit.solver.firth_start import improve_firth_start
from glmkit.solver.initialization import NullModel, find_start
from glmkit.solver.iteration import iterate
from glmkit.solver.multistart import find_local_optima
from glmkit.solver.specification import FitSpecification
from glmkit.solver.standardization import restore_units, standardize_columns
from glmkit.solver.step_solvers import StepSolver
from glmkit.tolerances import VALUE_ROUNDING


def fit_model(specification: FitSpecification, dataset: Dataset, intercept: int | None = None) -> Estimate:
    """Estimate the model of ``specification`` from ``dataset``, whose constant column is ``intercept``."""
    with configure_numerics():
        optimize_from, scaled, scales = partial(_optimize, specification), dataset, None
        if specification.penalty and specification.penalty.scales_columns:
            scaled, scales = standardize_columns(dataset, intercept)
        estimate = _search_local_optima(_optimize_from_start(specification, scaled, intercept), specification)
        for _ in range(2):  # a better optimum has nuisance parameters of its own
            profiled = nuisance.estimate_nuisance_parameters(estimate, optimize_from)
            if profiled is estimate:
                break
            estimate = _search_local_optima(profiled, specification)
            if not estimate.value < profiled.value:
                break
        estimate = complete_estimate(estimate, specification, scaled)
        if scales is not None:
            estimate = restore_units(estimate, dataset, scales)
        return specification.correction.apply(estimate) if specification.correction else estimate


def initialize_estimate(specification: FitSpecification, dataset: Dataset, intercept: int | None) -> Estimate:
    """Return the null model, or failing that any valid point, in a basis that suits the specification."""
    for estimate, _ in _generate_starts(specification, dataset, intercept):
        for coef in (estimate.null_coef, estimate.coef):
            if np.isfinite(estimate.likelihood.evaluate(coef[None], Hessian.NONE).value[0]):
                return replace(estimate, coef=coef, null_coef=coef)
    raise _build_infeasibility_error(specification.family)


def _optimize_from_start(
    specification: FitSpecification, dataset: Dataset, intercept: int | None
) -> Estimate:
    """Optimize from the first start at which the objective is finite."""
    for estimate, solver in _generate_starts(specification, dataset, intercept):
        if nuisance.needs_dispersion(estimate):  # the unpenalized fit gives the penalty's first weight
            dispersion = (
                iterate(replace(estimate, penalty=None), solver).compute_pearson_statistic()
                / dataset.row_count
            )
            estimate = replace(estimate, penalty_dispersion=dispersion or 1.0)
        estimate = improve_firth_start(estimate, solver)
        if np.isfinite((estimate := _optimize(specification, estimate, solver)).value):
            return estimate
    raise _build_infeasibility_error(specification.family)


def _generate_starts(
    specification: FitSpecification, dataset: Dataset, intercept: int | None
) -> Iterator[tuple[Estimate, StepSolver | None]]:
    """Yield starts, the best first, each with an approximate Hessian if it has one."""
    family = nuisance.reset_nuisance_parameters(specification.family)
    dataset, family = smooth_labels(dataset, family, specification.label_smoothing)
    penalty = _add_weight_decay(specification, dataset)
    ridge_strength = penalty.ridge_strength if penalty else 0.0
    if penalty and penalty.has_free_intercept and intercept is not None and family.constraint_count == 1:
        NullModel.fit(dataset, family).check_intercept(family)
    is_matrix_free = specification.allows_matrix_free and matrix_free.is_required(
        family.predictor_count * dataset.column_count, ridge_strength
    )
    has_lasso = penalty is not None and penalty.lasso_strength > 0
    start = (matrix_free.find_start if is_matrix_free or has_lasso else find_start)(
        specification.likelihood.prepare_dataset(dataset),
        family,
        specification.likelihood,
        intercept,
        ridge_strength,
    )
    start.likelihood.check_rows()
    estimate = Estimate(
        dataset, start.likelihood, penalty, start.candidates[0], start.candidates[-1], start.predictor_scale
    )
    yield estimate, start.solver
    for coef in start.candidates[1:]:
        yield replace(estimate, coef=coef), None
    if (feasible := find_feasible_point(start.likelihood, estimate.null_coef)) is not None:
        yield replace(estimate, coef=feasible, null_coef=feasible), None


def _optimize(
    specification: FitSpecification, estimate: Estimate, solver: StepSolver | None = None
) -> Estimate:
    """Find a local optimum by the method that the specification and the model's size call for."""
    if specification.solver:
        return specification.solver.run(estimate)
    if estimate.penalty and estimate.penalty.lasso_strength:
        return lasso.optimize(estimate)
    if specification.allows_matrix_free and matrix_free.is_required(
        len(estimate.coef), estimate.ridge_strength
    ):
        return matrix_free.optimize(estimate)
    return iterate(estimate, solver)


def _search_local_optima(estimate: Estimate, specification: FitSpecification) -> Estimate:
    """Continue from the lowest point of a multistart search, if the objective is not convex."""
    if specification.solver or (search := find_local_optima(estimate)) is None:
        return estimate
    # Profiles are checked against other optima only where those are known or likely.
    is_multimodal = len(search.optima) > 1 or (
        estimate.penalty is not None and not estimate.penalty.is_convex
    )
    estimate = replace(estimate, local_optima=search.optima if is_multimodal else None)
    if estimate.converged and not search.best_value < estimate.value - 100 * VALUE_ROUNDING * abs(
        estimate.value
    ):
        return estimate
    improved = iterate(replace(estimate, coef=search.best_coef, diagnostics=()))
    return (
        improved if improved.converged or not estimate.converged else estimate.add_diagnostic(LOCAL_OPTIMUM)
    )


def _add_weight_decay(specification: FitSpecification, dataset: Dataset) -> Penalty | None:
    """Return the penalty, with a first-order solver's weight decay as part of the ridge."""
    penalty, decay = (
        specification.penalty,
        specification.solver.get_weight_decay() if specification.solver else 0,
    )
    if not decay:
        return penalty
    [total_weight] = dataset.sum_chunks(lambda chunk: (chunk.total_weight,))
    return Ridge((penalty.ridge_strength if penalty else 0.0) + decay * total_weight)


def _build_infeasibility_error(family: Family) -> GlmkitError:
    return GlmkitError(
        f"No coefficients were found that give every row a valid mean under the {family.link_name} link. "
        f"Add an intercept, check the offset's scale, or use the {family.links[0]} link."
    )
