"""Estimates on the boundary of the link's domain, such as a log-binomial fit in which some risk is 1.

Newton's steps stall against such a boundary. The estimate is then the limit of fits with a logarithmic
barrier of decreasing weight (Nocedal and Wright 2006, section 19.6).
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
lazy from scipy import optimize

from glmkit._typing import Floats
from glmkit.design.dataset import Chunk
from glmkit.families import Hessian
from glmkit.objectives.likelihood import Likelihood
from glmkit.objectives.objective import Evaluation, Objective, WrappedObjective
from glmkit.objectives.penalties import build_objective
from glmkit.solver.convergence import NewtonDecrementCriterion
from glmkit.solver.estimate import Estimate, Status
from glmkit.solver.initialization import NullModel
from glmkit.solver.newton import minimize
from glmkit.solver.step_solvers import QuasiNewtonSolver
from glmkit.tolerances import (
    ACTIVE_BOUNDARY_DISTANCE,
    FINAL_BARRIER_WEIGHT,
    SUFFICIENT_BARRIER_WEIGHT,
    WARM_BARRIER_WEIGHT,
)

_ROWS_PER_ITERATION = 50  # that each chunk adds to the feasibility program


class BarrierObjective(WrappedObjective):
    """An objective less ``weight`` times the sum of the logs of each row's distances to its bounds on η."""

    def __init__(self, inner: Objective, likelihood: Likelihood, weight: float, start: Floats) -> None:
        super().__init__(inner)
        self.likelihood, self.weight, self.start = likelihood, weight, start
        self.hessian_cost = 0.0

    @cached_property
    def metric(self) -> Floats:
        """The Hessian at the start. Unlike X'X, it restricts most the rows that are nearest to a bound."""
        return self.evaluate(self.start).get_hessian()[0]

    def evaluate(self, coef: Floats, hessian: Hessian = Hessian.OBSERVED) -> Evaluation:
        dataset, stored_coef = self.likelihood.dataset, self.likelihood.expand_coefficients(coef)
        build_bounds = self.likelihood.family.build_domain_constraints

        def evaluate_chunk(chunk: Chunk) -> tuple[Floats, ...]:
            (lower, upper), eta = build_bounds(chunk.y), chunk.compute_predictor(stored_coef)[:, 0]
            below, above = 1 / (eta - lower), 1 / (upper - eta)  # zero where there is no bound
            value = np.log(np.where(below == 0, 1, below)) + np.log(np.where(above == 0, 1, above))
            sums = value.sum(axis=1), chunk.X.multiply_transpose(above - below)
            return sums if hessian is Hessian.NONE else (*sums, chunk.X.compute_gram(below**2 + above**2))

        value, gradient, *grams = dataset.sum_chunks(evaluate_chunk)
        inner = self.inner.evaluate(coef, hessian)
        return Evaluation(
            coef,
            inner.value + self.weight * value,
            inner.gradient + self.weight * dataset.coding.reduce_column_sums(gradient),
            inner.get_hessian() + self.weight * dataset.coding.reduce_matrices(grams[0]) if grams else None,
        )


def count_boundary_rows(estimate: Estimate) -> int:
    """Count the rows whose η is on a bound, or past it by rounding."""
    likelihood = estimate.likelihood
    if (build_bounds := likelihood.build_domain_constraints()) is None:
        return 0
    stored_coef = likelihood.expand_coefficients(estimate.coef[None])
    threshold = ACTIVE_BOUNDARY_DISTANCE * _measure_null_model(likelihood)[0]

    def count_rows(chunk: Chunk) -> tuple[int]:
        (lower, upper), eta = build_bounds(chunk.y), chunk.compute_predictor(stored_coef)[0, 0]
        return (int(np.count_nonzero(np.minimum(eta - lower, upper - eta) < threshold)),)

    return likelihood.dataset.sum_chunks(count_rows)[0]


def follow_central_path(estimate: Estimate, previous: Estimate) -> Estimate | None:
    """Return the estimate at the lowest valid point; None if the barrier problems do not converge.

    If the ``previous`` estimate was on the boundary, as that of a nearby θ is, the path starts near its end.
    """
    if previous.status is Status.BOUNDARY and (
        result := _follow_from(replace(estimate, coef=previous.coef), WARM_BARRIER_WEIGHT)
    ):
        return result
    return _follow_from(estimate, 1.0)


def _follow_from(estimate: Estimate, first_fraction: float) -> Estimate | None:
    """Follow the path from a weight of ``first_fraction`` times an average row's loss."""
    likelihood, limiting_model = estimate.limiting_likelihood, estimate.limiting_model
    # A start that is already against the boundary would take as long to leave it as it took to get there.
    coef = estimate.reduce(estimate.coef + first_fraction / 10 * (estimate.null_coef - estimate.coef))[None]
    if not np.isfinite(estimate.objective.evaluate(coef, Hessian.NONE).value[0]):
        coef = estimate.free_coef[None]
    row_loss, solver = _measure_null_model(likelihood)[1], None
    inner = build_objective(likelihood, estimate.penalty, estimate.penalty_dispersion)
    for fraction in 10.0 ** np.arange(np.log10(first_fraction), np.log10(FINAL_BARRIER_WEIGHT) - 0.1, -0.5):
        weight = fraction * row_loss
        objective: Objective = BarrierObjective(inner, likelihood, weight, estimate.embed(coef))
        objective = limiting_model.restrict(objective) if limiting_model else objective
        solution = minimize(
            objective, coef, NewtonDecrementCriterion(weight**0.5 / 10), solver=solver, max_iter=60
        )
        if not solution.converged[0]:
            if fraction >= SUFFICIENT_BARRIER_WEIGHT:
                return None
            break
        # The previous weight's Hessian makes the next first step follow the path's tangent. Its own would
        # take the rows that are nearest to a bound past it.
        coef, solver = solution.coef, QuasiNewtonSolver.from_hessian(solution.hessian[0])
    value = float(estimate.objective.evaluate(coef, Hessian.NONE).value[0])
    return replace(estimate, coef=estimate.embed(coef[0]), value=value)


def find_feasible_point(likelihood: Likelihood, coef: Floats) -> Floats | None:
    """Find coefficients near ``coef`` that give every row a valid η; None if there are none.

    A linear program maximizes the least distance to the domain's ends. It starts with no rows, and each pass
    adds those that its last solution left nearest to an end.
    """
    dataset, (low, high) = likelihood.dataset, likelihood.family.predictor_domain
    if likelihood.layout.parameter_count != dataset.column_count or not np.isfinite([low, high]).any():
        return None
    max_distance = distance = _measure_null_model(likelihood)[0]
    normals, distances, change = np.zeros((0, len(coef))), np.zeros(0), np.zeros(len(coef))
    while True:
        added_normals, added_distances = _find_violations(likelihood, coef + change, distance / 2)
        if not len(added_distances):
            return coef + change
        normals = np.vstack([normals, added_normals])
        distances = np.append(distances, added_distances - added_normals @ change)
        norms = np.abs(normals).max(axis=0)
        norms[norms == 0] = 1
        # In units of `max_distance`: the change's positive and negative parts, and then the least distance.
        result = optimize.linprog(
            np.append(np.full(2 * len(coef), 1e-6), -1.0),
            A_ub=np.column_stack([-normals / norms, normals / norms, np.ones(len(normals))]),
            b_ub=distances / max_distance,
            bounds=[(0, None)] * (2 * len(coef)) + [(None, 1)],
        )
        if result.x is None or result.x[-1] < ACTIVE_BOUNDARY_DISTANCE:
            return None
        positive, negative = result.x[:-1].reshape(2, -1)
        change, distance = max_distance * (positive - negative) / norms, max_distance * result.x[-1]


def _find_violations(likelihood: Likelihood, coef: Floats, min_distance: float) -> tuple[Floats, Floats]:
    """Return the inward normals and the distances of the rows that are nearest to an end of the domain."""
    dataset, (low, high) = likelihood.dataset, likelihood.family.predictor_domain
    stored_coef = likelihood.expand_coefficients(coef[None])

    def select_rows(chunk: Chunk) -> tuple[Floats, Floats]:
        eta = chunk.compute_predictor(stored_coef)[0, 0]
        distance = np.minimum(eta - low, high - eta)
        rows = np.argsort(distance)[: min(np.count_nonzero(distance < min_distance), _ROWS_PER_ITERATION)]
        signs = np.where(eta[rows] - low < high - eta[rows], 1.0, -1.0)
        return chunk.X[rows].multiply_transpose(np.diag(signs)), distance[rows]

    normals, distances = map(np.concatenate, zip(*dataset.map_chunks(select_rows)))
    return dataset.coding.reduce_column_sums(normals), distances


def _measure_null_model(likelihood: Likelihood) -> tuple[float, float]:
    """Return the null model's distance in η to the boundary, and an average row's loss over that distance."""
    null_model, (low, high) = (
        NullModel.fit(likelihood.dataset, likelihood.family),
        likelihood.family.predictor_domain,
    )
    distance = float(min(null_model.predictor[0] - low, high - null_model.predictor[0]))
    average_weight = likelihood.total_weight / likelihood.dataset.row_count
    return distance, average_weight * float(null_model.row_information[0, 0]) * distance**2
