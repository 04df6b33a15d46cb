"""The search for the lowest minimum of an objective that is not convex, from many starts at once.

Firth's penalty is not convex. Nor is a likelihood such as the gamma's under the identity link, where a row
can be so badly predicted that its score vanishes, and each local optimum gives up on different rows.
"""

from typing import NamedTuple

import numpy as np

from glmkit._typing import Floats, Ints
from glmkit.design.blocks import get_triangle_indices
from glmkit.design.dataset import Chunk, InMemoryDataset, concatenate_chunks
from glmkit.design.packing import compute_predictor_variances, pack_covariance
from glmkit.families import Hessian
from glmkit.linalg import factorize_cholesky, invert_symmetric, solve_symmetric
from glmkit.objectives.likelihood import Likelihood
from glmkit.objectives.objective import Objective, TiltedObjective
from glmkit.objectives.penalties import build_objective
from glmkit.solver.convergence import NewtonDecrementCriterion
from glmkit.solver.estimate import Estimate
from glmkit.solver.multimodality import may_have_several_optima
from glmkit.solver.newton import minimize
from glmkit.tolerances import (
    CORESET_ROW_COUNT,
    CORESET_ROWS_PER_COEFFICIENT,
    HIGH_PREDICTOR_VARIANCE,
    SEARCH_DECREMENT,
)

_HIGH_LEVERAGE_ROW_COUNT = 6
_MAX_WIDE_SEARCH_ROW_COUNT = 60
_MAX_BASIN_SEARCH_ROW_COUNT = 100
_DISTANT_START_SCALE = 5.0  # of all parameters, towards an optimum at which they grow without bound
_MIN_BASIN_DECREASE = 1e-3  # exceeds the error of quadrature, so the two optima are distinct
_MAX_REFINED_OPTIMA = 8  # of a coreset's, on all rows


class Search(NamedTuple):
    optima: Floats  # distinct and converged, the lowest first
    best_coef: Floats  # the lowest point that was reached
    best_value: float


class Coreset(NamedTuple):
    """A weighted sample of the rows, and an objective on it that has the estimate as a stationary point."""

    likelihood: Likelihood
    objective: Objective


def find_local_optima(estimate: Estimate) -> Search | None:
    """Search from many starts; None if the objective is known to have one optimum."""
    likelihood, penalty = estimate.likelihood, estimate.penalty
    if estimate.limiting_model or not estimate.information.size or (penalty and not penalty.has_objective):
        return None
    search_penalty = penalty is not None and not penalty.is_convex and may_have_several_optima(estimate)
    search_likelihood = not likelihood.is_convex and estimate.converged
    if not (search_penalty or search_likelihood):
        return _search_distant_basin(estimate)

    scale = _estimate_dispersion(estimate)
    coreset = build_coreset(estimate)
    likelihood, objective = coreset or (likelihood, estimate.objective)
    starts = [estimate.coef[None]]
    if search_penalty:
        starts.append(_build_penalty_starts(estimate, likelihood))
    if search_likelihood:
        starts.append(_shrink_until_valid(likelihood, _fit_random_subsets(likelihood), estimate.null_coef))
    # A penalty that is not convex can fall without bound towards the end of the domain.
    accepts_unconverged = penalty is None or penalty.is_convex
    search = _optimize_starts(objective, np.vstack(starts), scale, accepts_unconverged)
    for _ in range(3 if search_penalty else 0):
        moves = (build_leverage_starts(likelihood, optimum) for optimum in search.optima[:2])
        previous, search = (
            search,
            _optimize_starts(objective, np.vstack([search.optima, *moves]), scale, False),
        )
        if len(search.optima) == len(previous.optima):
            break
    if coreset is None:
        return search
    candidates = search.optima[:_MAX_REFINED_OPTIMA]
    if not (candidates == search.best_coef).all(axis=1).any():
        candidates = np.vstack([candidates, search.best_coef])
    # The coreset's own optimum at the estimate needs no second start.
    differences = candidates - estimate.coef
    candidates = candidates[np.vecdot(differences @ estimate.information, differences) > 1e-4 * scale]
    if not len(candidates):
        return Search(estimate.coef[None], estimate.coef, estimate.value)
    candidates = _shrink_until_valid(estimate.likelihood, candidates, estimate.coef)
    return _optimize_starts(
        estimate.objective, np.vstack([estimate.coef, candidates]), scale, accepts_unconverged
    )


def _search_distant_basin(estimate: Estimate) -> Search | None:
    """Minimize from the likelihood's other basin in a small sample; None unless that ends lower."""
    likelihood = estimate.likelihood
    starts = likelihood.build_distant_starts(estimate.coef[None]) if estimate.converged else None
    if starts is None or likelihood.dataset.row_count > _MAX_BASIN_SEARCH_ROW_COUNT:
        return None
    starts = np.vstack([starts, _DISTANT_START_SCALE * estimate.coef])
    search = _optimize_starts(estimate.objective, starts, 1.0, False)
    return search if search.best_value < estimate.value - _MIN_BASIN_DECREASE else None


def build_coreset(estimate: Estimate) -> Coreset | None:
    """Sample rows in proportion to their influence and leverage; None unless that saves most of them."""
    likelihood, layout = estimate.likelihood, estimate.likelihood.layout
    dataset, m, count = likelihood.dataset, layout.predictor_count, layout.coefficient_count
    row_count, dispersion = dataset.row_count, _estimate_dispersion(estimate)
    if (
        not likelihood.has_independent_rows
        or row_count < 2 * CORESET_ROW_COUNT + 4 * CORESET_ROWS_PER_COEFFICIENT * count
    ):
        return None
    blocks = pack_covariance(estimate.covariance[None, :count, :count], dataset.coding, m)
    unweighted_blocks = pack_covariance(invert_symmetric(dataset.compute_gram()[None])[0], dataset.coding, 1)
    score_chunk, diagonal = (
        likelihood.compute_unit_scores(estimate.coef),
        get_triangle_indices(m)[2].diagonal(),
    )

    def sample_chunk(chunk: Chunk) -> Chunk:
        variance, (_, _, score, weight) = (
            compute_predictor_variances(chunk.X, blocks)[0, diagonal],
            score_chunk(chunk),
        )
        squared_score = score**2 / (dispersion * chunk.get_prior_weights())
        influence = chunk.apply_counts((variance * (weight[diagonal] + squared_score)).sum(axis=0))
        influence += np.nan_to_num(compute_predictor_variances(chunk.X, unweighted_blocks)[0, 0])
        probability = np.fmin(
            CORESET_ROWS_PER_COEFFICIENT * influence + CORESET_ROW_COUNT / 2 / row_count, 1.0
        )
        probability[_find_largest(variance.max(axis=0))] = 1.0
        drawn = np.flatnonzero(np.random.default_rng(chunk.start).random(len(probability)) < probability)
        return chunk._replace(weights=chunk.apply_weights(1 / probability)).take(drawn)

    sample = InMemoryDataset.split(concatenate_chunks(dataset.map_chunks(sample_chunk)), dataset.coding, m)
    likelihood = likelihood.with_dataset(sample)
    objective = build_objective(likelihood, estimate.penalty, estimate.penalty_dispersion)
    [sample_gradient], [gradient] = (
        each.evaluate(estimate.coef[None], Hessian.NONE).gradient for each in (objective, estimate.objective)
    )
    return Coreset(likelihood, TiltedObjective(objective, gradient - sample_gradient))


def build_constrained_starts(estimate: Estimate, coef: Floats, constraints: Floats) -> Floats:
    """Build starts around a constrained optimum, whose high-leverage rows need not be the estimate's."""
    covariance = estimate.penalty_dispersion * estimate.covariance
    leverage_starts = build_leverage_starts(estimate.likelihood, coef, constraints)
    # With very few rows to a coefficient, optima are many and each start is cheap.
    has_few_rows = estimate.dataset.row_count <= min(4 * len(coef), _MAX_WIDE_SEARCH_ROW_COUNT)
    moves = _draw_perturbations(covariance, 8 if has_few_rows else 2)
    if len(leverage_starts) or has_few_rows:
        pair_count = 24 if has_few_rows else _count_perturbations(estimate) // 2
        moves = np.vstack([moves, 2 * _draw_perturbations(covariance, pair_count)])
    return np.vstack([coef / 2, coef + moves, leverage_starts])


def build_leverage_starts(likelihood: Likelihood, coef: Floats, constraints: Floats | None = None) -> Floats:
    """Build starts that each move one high-leverage row: first to η = 0, and then to three times its η.

    They leave any ``constraints`` unchanged, and then move only rows whose η is still poorly determined.
    """
    dataset, _, layout = likelihood.build_leverage_rows()
    m, covariance = (
        layout.predictor_count,
        invert_symmetric(likelihood.evaluate(coef[None], Hessian.EXPECTED).get_hessian())[0],
    )
    if constraints is not None:
        sensitivity = constraints @ covariance
        covariance = (
            covariance - sensitivity.mT @ solve_symmetric(sensitivity @ constraints.T, sensitivity.mT).mT
        )
    stored_coef = dataset.coding.expand_coefficients(layout.get_coefficients(coef[None]))
    blocks, diagonal = pack_covariance(covariance, dataset.coding, m), get_triangle_indices(m)[2].diagonal()

    def select_rows(chunk: Chunk) -> tuple[Floats, Floats, Floats]:
        variance = compute_predictor_variances(chunk.X, blocks)[0, diagonal]
        rows = _find_largest(variance.max(axis=0))
        selected = chunk.take(rows)
        eta = selected.compute_predictor(stored_coef)[0]
        return variance[:, rows].T, eta.T, selected.X.multiply_transpose(np.eye(len(rows)))

    variance, eta, x = map(np.concatenate, zip(*dataset.map_chunks(select_rows)))
    rows, predictors = np.unravel_index(_find_largest(variance.ravel()), variance.shape)
    contrasts = np.eye(m)[predictors, :, None] * dataset.coding.reduce_column_sums(x[rows])[:, None]
    moves = contrasts.reshape(len(rows), -1) @ covariance[0] * (eta / variance)[rows, predictors, None]
    if constraints is not None:
        moves = moves[variance[rows, predictors] > HIGH_PREDICTOR_VARIANCE]
    return np.vstack([coef - moves, coef + 2 * moves])


def _build_penalty_starts(estimate: Estimate, likelihood: Likelihood) -> Floats:
    """Build multiples and perturbations of the estimate, and points on the way to the unpenalized one."""
    coef = estimate.coef
    moves = _draw_perturbations(
        estimate.penalty_dispersion * estimate.covariance, _count_perturbations(estimate)
    )
    starts, point = [estimate.null_coef, *np.outer([0, 0.3, 2, 4], coef), *(coef + moves)], coef[None]
    for iteration_count in (3, 3, 4, 8):
        point = minimize(likelihood, point, NewtonDecrementCriterion(1e-9), max_iter=iteration_count).coef
        starts.append(point[0])
    return np.array(starts)


def _fit_random_subsets(likelihood: Likelihood) -> Floats:
    """Regress the responses on the link's scale, under random weights that a few rows dominate."""
    dataset, link = likelihood.dataset, likelihood.family.link
    count = min(
        max(60_000 // dataset.row_count, 32), 96
    )  # small samples have the most optima, and cost least
    power, rows_per_column = np.linspace(3, 12, count)[:, None], dataset.row_count / dataset.column_count

    def sum_chunk(chunk: Chunk) -> tuple[Floats, Floats]:
        draws = np.random.default_rng(chunk.start).random((count, len(chunk.y)))
        weights = np.minimum((1.5 * rows_per_column * draws) ** -power, 1.0) + 1e-10
        target = link.predictor(chunk.y)
        weights, target = weights * np.isfinite(target), np.nan_to_num(target, posinf=0, neginf=0)
        target = target if chunk.offset is None else target - chunk.offset
        return chunk.X.compute_gram(weights), chunk.X.multiply_transpose(weights * target)

    grams, cross_products = dataset.sum_chunks(sum_chunk)
    grams, cross_products = (
        dataset.coding.reduce_matrices(grams),
        dataset.coding.reduce_column_sums(cross_products),
    )
    return likelihood.build_start(solve_symmetric(grams, cross_products[:, None])[:, 0])


def _shrink_until_valid(likelihood: Likelihood, starts: Floats, valid_coef: Floats) -> Floats:
    """Move each start towards ``valid_coef``, in place, until it gives every row a valid mean."""
    invalid = np.arange(len(starts))
    for fraction in (0.02, 0.2, 0.5, 0.5, 0.5, 0.5, 0.5):
        invalid = invalid[~np.isfinite(likelihood.evaluate(starts[invalid], Hessian.NONE).value)]
        if not len(invalid):
            break
        starts[invalid] += fraction * (valid_coef - starts[invalid])
    return starts


def _optimize_starts(objective: Objective, starts: Floats, scale: float, accepts_unconverged: bool) -> Search:
    solution = minimize(
        objective, starts, NewtonDecrementCriterion(SEARCH_DECREMENT * scale**0.5), max_iter=60
    )
    is_candidate = solution.converged | (accepts_unconverged & np.isfinite(solution.value))
    values = np.where(is_candidate, solution.value, np.inf)
    optima: list[Floats] = []
    for index in np.argsort(values):
        differences = [solution.coef[index] - optimum for optimum in optima]
        if solution.converged[index] and all(
            d @ solution.hessian[index] @ d > 1e-4 * scale for d in differences
        ):
            optima.append(solution.coef[index])
    return Search(
        np.array(optima) if optima else starts[:1], solution.coef[values.argmin()], float(values.min())
    )


def _estimate_dispersion(estimate: Estimate) -> float:
    """Estimate the change in the objective that one standard error makes."""
    if not estimate.family.estimates_dispersion:
        return 1.0
    return estimate.compute_pearson_statistic() / estimate.dataset.row_count or 1.0


def _draw_perturbations(covariance: Floats, pair_count: int) -> Floats:
    """Draw opposite pairs of random steps of a standard error or two; the same on every call."""
    draws = np.random.default_rng(0).standard_normal((pair_count, len(covariance)))
    # An upper factor gives the same changes in η whatever the columns' origins and units.
    moves = 1.5 * draws @ np.tril(factorize_cholesky(covariance[::-1, ::-1]))[::-1].T
    return np.vstack([moves, -moves])


def _count_perturbations(estimate: Estimate) -> int:
    return 12 if estimate.dataset.row_count <= CORESET_ROW_COUNT else 1


def _find_largest(values: Floats) -> Ints:
    """Return the indices of the few largest distinct values, so that repeated rows count once."""
    return np.unique(-values.astype(np.float32), return_index=True)[1][:_HIGH_LEVERAGE_ROW_COUNT]
