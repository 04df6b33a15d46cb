"""Where the iteration starts: a working basis, a least-squares fit, and on many rows a pilot fit."""

from typing import NamedTuple

import numpy as np

from glmkit._typing import Floats
from glmkit.design.dataset import Chunk, Dataset
from glmkit.design.packing import compute_predictor_variances, pack_covariance, unpack_information
from glmkit.errors import GlmkitError
from glmkit.families import Family, Hessian
from glmkit.linalg import invert_symmetric, solve_symmetric
from glmkit.objectives.layout import ParameterLayout
from glmkit.objectives.likelihood import Likelihood
from glmkit.objectives.objective import Objective, ProximalObjective
from glmkit.objectives.penalties import Ridge, build_objective, build_penalized_mask, build_ridge_matrix
from glmkit.solver.conditioning import find_basis
from glmkit.solver.convergence import NewtonDecrementCriterion
from glmkit.solver.newton import minimize
from glmkit.solver.step_solvers import QuasiNewtonSolver, StepSolver


class Start(NamedTuple):
    likelihood: Likelihood
    candidates: Floats  # initial parameters, the best first; the last is the null model
    predictor_scale: float
    solver: StepSolver | None = None  # an approximate Hessian, where evaluating one is costly
    gram: Floats | None = None  # the likelihood's, if a pass has computed it


class NullModel(NamedTuple):
    """The model that gives every row the average response."""

    average: Floats  # of the sufficient statistic
    predictor: Floats
    row_information: Floats  # (m, m), at unit weight

    @classmethod
    def fit(cls, dataset: Dataset, family: Family) -> NullModel:
        def sum_chunk(chunk: Chunk) -> tuple[Floats, float]:
            return family.sum_sufficient_statistic(chunk.y, chunk.weights), chunk.total_weight

        total, weight = dataset.sum_chunks(sum_chunk)
        predictor = family.compute_null_predictor(total / weight)
        packed = family.compute_null_weight(total / weight)
        return cls(total / weight, predictor, unpack_information(packed.reshape(-1, 1, 1), len(predictor))[0])

    def check_intercept(self, family: Family) -> None:
        """Refuse a response for which an unpenalized intercept is infinite."""
        is_constant = len(self.average) == 1 and self.average[0] in family.support
        if family.can_separate and is_constant and np.isinf(family.link.predictor(self.average)[0]):
            raise GlmkitError(
                "The response is the same in every row, so the intercept, which is not penalized, is "
                "infinite. Check the response, or use penalty='firth'."
            )


def find_start(
    dataset: Dataset,
    family: Family,
    likelihood_type: type[Likelihood],
    intercept: int | None,
    ridge_strength: float,
) -> Start:
    """Find a start. It affects how long the iteration takes, and not where a convex problem ends."""
    sample_size = max(dataset.row_count // 16, 20 * family.predictor_count * dataset.column_count, 4000)
    if family.has_thresholds:  # each needs rows of the classes beside it
        sample_size = max(sample_size, 200 * family.outcome_count)
    if family.is_quadratic or not likelihood_type.has_independent_rows or dataset.row_count < 4 * sample_size:
        return _approximate_hessian(
            _fit_least_squares(dataset, family, likelihood_type, intercept, ridge_strength), ridge_strength
        )

    sample = dataset.sample_rows(sample_size, family.predictor_count)
    fraction = sample.row_count / dataset.row_count
    start = find_start(sample, family, likelihood_type, intercept, ridge_strength * fraction)
    basis = start.likelihood.layout.basis
    if ridge_strength or not (len(basis.aliased) or _has_rare_column(start)):  # all rows have full rank too
        objective = build_objective(
            start.likelihood, Ridge(ridge_strength * fraction) if ridge_strength else None
        )
        start = _fit_pilot(start, objective, fraction)
        return start._replace(
            likelihood=start.likelihood.with_dataset(basis.transform_dataset(dataset)), gram=None
        )

    # The sample says too little of some rare level. A proximal term keeps such directions at all rows' start.
    start = _fit_least_squares(dataset, family, likelihood_type, intercept, 0.0)
    likelihood = start.likelihood
    sample = likelihood.dataset.sample_rows(sample_size, family.predictor_count)
    gram = sample.compute_gram(Chunk.get_weights) + 1e-6 * fraction * likelihood.gram
    pilot = likelihood.with_dataset(_exclude_high_leverage_rows(sample, gram))
    objective = ProximalObjective(pilot, 1e-6 * fraction * likelihood.metric, start.candidates[0])
    return _approximate_hessian(_fit_pilot(start, objective, fraction)._replace(solver=None), 0.0)


def _fit_pilot(start: Start, objective: Objective, fraction: float) -> Start:
    """Minimize a sample's objective to within its own sampling error, for a start and a Hessian."""
    criterion = NewtonDecrementCriterion(start.candidates.shape[1] ** 0.5)
    pilot = minimize(objective, start.candidates[:1], criterion, solver=start.solver, max_iter=8)
    if not pilot.converged[0]:
        return start._replace(solver=None)
    solver = QuasiNewtonSolver.from_hessian(pilot.hessian[0] / fraction)
    return start._replace(candidates=np.vstack([pilot.coef, start.candidates]), solver=solver)


def _approximate_hessian(start: Start, ridge_strength: float) -> Start:
    """Use X'X times the average IRLS weight as the first Hessian, where evaluating one is costly."""
    likelihood = start.likelihood
    if (
        likelihood.hessian_cost < 1
        or likelihood.layout.auxiliary_count
        or not likelihood.has_independent_rows
    ):
        return start
    family, probe = likelihood.family, likelihood.dataset.get_probe_chunk()
    eta = probe.compute_predictor(likelihood.expand_coefficients(start.candidates[:1]))
    packed = family.evaluate_rows(probe.y, eta).weight.mean(axis=-1)
    hessian = np.kron(
        unpack_information(packed.reshape(-1, 1, 1), family.predictor_count)[0], likelihood.gram
    )
    if ridge_strength:
        hessian += ridge_strength * build_ridge_matrix(likelihood.layout)
    return start._replace(solver=QuasiNewtonSolver.from_hessian(hessian))


def _has_rare_column(start: Start) -> bool:
    """Return whether some column is non-zero in only a handful of rows, by the ratio of its two norms."""
    if start.gram is None:  # a smaller sample has passed this test
        return False
    sample = start.likelihood.dataset
    [stored_norms] = sample.sum_chunks(
        lambda chunk: (abs(chunk.X).multiply_transpose(chunk.get_weights()[None]),)
    )
    [norms] = abs(sample.coding).reduce_column_sums(stored_norms)
    average_weight = start.likelihood.total_weight / sample.row_count
    return bool((norms**2 < 4.5 * average_weight * start.gram.diagonal()).any())


def _exclude_high_leverage_rows(sample: Dataset, gram: Floats) -> Dataset:
    """Give no weight to rows that all but determine a direction."""
    blocks = pack_covariance(invert_symmetric(gram[None])[0], sample.coding, 1)

    def exclude_rows(chunk: Chunk) -> Chunk:
        leverage = chunk.apply_weights(compute_predictor_variances(chunk.X, blocks)[0, 0])
        return chunk._replace(weights=chunk.apply_weights(1.0 * (leverage < 0.22)))

    return sample.transform_chunks(exclude_rows)


def _fit_least_squares(
    dataset: Dataset,
    family: Family,
    likelihood_type: type[Likelihood],
    intercept: int | None,
    ridge_strength: float,
) -> Start:
    """Regress the family's working response on the columns, in a basis that is found on the way."""
    null_model, m = NullModel.fit(dataset, family), family.predictor_count
    if ridge_strength and intercept is not None:
        null_model.check_intercept(family)
    relative_strength = ridge_strength and ridge_strength / null_model.row_information.max()
    equations = _NormalEquations.build(dataset, family, null_model.average)
    basis = find_basis(dataset, equations.gram, Chunk.get_weights, intercept, relative_strength)
    layout, dataset = ParameterLayout(basis, dataset.coding, m, intercept), basis.transform_dataset(dataset)
    if not basis.is_identity:
        equations = _NormalEquations.build(dataset, family, null_model.average)
    likelihood = likelihood_type(dataset, family, layout)
    likelihood.gram = matrix = equations.gram
    if ridge_strength:
        matrix = matrix + relative_strength * basis.transform.reduce_matrices(
            np.diag(build_penalized_mask(layout))
        )

    [solution] = solve_symmetric(matrix[None], equations.cross_products[None])
    response, constant, offset = solution[:m], solution[m], solution[m + 1 :].sum(axis=0)
    # The intercept is shifted, because the working response's mean is biased where events are rare.
    fitted = response + (null_model.predictor - equations.response_means)[:, None] * constant
    candidates = np.array([fitted, null_model.predictor[:, None] * constant]) - offset
    candidates = likelihood.build_start(candidates.reshape(2, -1))
    if not family.is_canonical and (family.estimates_dispersion or not family.link.unitless):
        # The loss need not be convex, and a start that is worse than the null model can lie beyond a pole.
        fitted_value, null_value = likelihood.evaluate(candidates, Hessian.NONE).value
        candidates[0] = candidates[int(null_value < fitted_value)]
    predictor_scale = 1.0 if family.link.unitless else equations.response_magnitude or 1.0
    return Start(likelihood, candidates, predictor_scale, gram=equations.gram)


class _NormalEquations(NamedTuple):
    """For regressing the working response, a constant and any offset on the columns."""

    gram: Floats
    cross_products: Floats
    response_means: Floats
    response_magnitude: float

    @classmethod
    def build(cls, dataset: Dataset, family: Family, average: Floats) -> _NormalEquations:
        m = family.predictor_count

        def sum_chunk(chunk: Chunk) -> tuple[Floats, ...]:
            targets = np.empty((m + 1 + (chunk.offset is not None), len(chunk.y)))
            targets[:m], targets[m] = family.compute_working_response(chunk.y, average), 1.0
            if chunk.offset is not None:
                targets[-1] = chunk.offset
            weighted = chunk.apply_weights(targets)
            products = chunk.X.compute_gram(weighted[m : m + 1]), chunk.X.multiply_transpose(weighted)
            return *products, weighted.sum(axis=1), np.vecdot(weighted[0], targets[0])

        grams, cross_products, totals, square = dataset.sum_chunks(sum_chunk)
        coding = dataset.coding
        gram, cross_products = coding.reduce_matrices(grams)[0], coding.reduce_column_sums(cross_products)
        return cls(gram, cross_products, totals[:m] / totals[m], float(square / totals[m]) ** 0.5)
