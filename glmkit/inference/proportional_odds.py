"""Likelihood-ratio tests of the assumption that a term has the same coefficients at every threshold."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from glmkit._typing import Floats, Ints
from glmkit.design.blocks import DenseBlock
from glmkit.design.dataset import Chunk
from glmkit.design.threads import configure_numerics
from glmkit.errors import ConvergenceWarning, GlmkitError, warn
from glmkit.families import Hessian
from glmkit.families.latent import IntervalDerivatives, Intervals, compute_narrowness
from glmkit.inference.anova import get_predictor_terms
from glmkit.model.base_fit import BaseFit
from glmkit.model.frames import as_frame, as_index
from glmkit.objectives.class_bounds import get_class_codes
from glmkit.objectives.cumulative_link import CumulativeLinkLikelihood
from glmkit.objectives.objective import Evaluation, Objective, SubspaceObjective, WrappedObjective
from glmkit.solver.convergence import NewtonDecrementCriterion
from glmkit.solver.driver import fit_model
from glmkit.solver.newton import Solution, minimize
from glmkit.tolerances import MIN_RELATIVE_PIVOT, TEST_DECREMENT

_MAX_LEVELS, _MAX_ADDED_COEFFICIENTS = 30, 500
_BARRIER_WEIGHTS = 10.0 ** -np.arange(2, 11)  # relative to a row's own weight


def test_proportional_odds(fit: BaseFit) -> pd.DataFrame:
    """Test, for each term of an ordinal fit, whether its coefficients are the same at every threshold.

    Each test compares the model with one in which that term alone has its own coefficients at each threshold
    (Peterson and Harrell 1990). Both are fitted by maximum likelihood, whatever the fit's penalty, with
    the thresholds in order in every row.

    Returns
    -------
    DataFrame
        By term: the likelihood-ratio ``statistic``, ``df`` and ``p_value``. A small p-value is evidence
        against proportional odds or, under another link, against parallel effects.
    """
    _check_fit(fit)
    metadata, estimate = fit.model.metadata, fit.estimate
    if not estimate.method.is_maximum_likelihood:
        estimate = fit_model(fit.specification.with_penalty(None), estimate.source, metadata.intercept)
    likelihood, basis, terms = estimate.likelihood, estimate.basis, get_predictor_terms(metadata)
    assert isinstance(likelihood, CumulativeLinkLikelihood)
    likelihood = likelihood.with_dataset(likelihood.dataset.transform_chunks(_sort_by_class))
    identity, results = np.eye(basis.column_count)[basis.retained_columns], []
    for name, columns in terms.items():
        selected = identity[identity[:, columns].any(axis=1)]
        if (count := len(selected) * fit.model.auxiliary_count) > _MAX_ADDED_COEFFICIENTS:
            raise GlmkitError(
                f"The test of {name} needs {count:,} more coefficients, and the limit is "
                f"{_MAX_ADDED_COEFFICIENTS}. Merge levels of the term, or group the response with cut()."
            )
        with configure_numerics():
            # A separated estimate is far out, and its cut points need not be in order.
            start = estimate.null_coef if estimate.limiting_model else estimate.coef
            value, df = (
                _fit_partial_model(likelihood, basis.from_model(selected), start) if count else (np.nan, 0)
            )
        results.append((max(2 * (estimate.value - value), 0.0) if df and np.isfinite(value) else np.nan, df))
    statistics, df = np.array(results).reshape(-1, 2).T
    if failed := [name for name, is_failed in zip(terms, np.isnan(statistics) & (df > 0)) if is_failed]:
        warn(
            f"The models with a coefficient for each threshold did not converge for {', '.join(failed)}, so "
            "those tests are NaN. Merge rare levels of the response.",
            ConvergenceWarning,
        )
    table = {"statistic": statistics, "df": df.astype(int), "p_value": special.chdtrc(df, statistics)}
    return as_frame(as_index(terms, "term"), table.items())


def _check_fit(fit: BaseFit) -> None:
    if not fit.family.has_thresholds:
        raise GlmkitError(f"A {fit.family.name} fit has no thresholds to compare. Use family='ordinal'.")
    if not fit.model.auxiliary_count:
        raise GlmkitError("A response with two levels has one threshold, so there is nothing to compare.")
    if (level_count := fit.family.outcome_count) > _MAX_LEVELS:
        raise GlmkitError(
            f"The response has {level_count:,} levels, and the test of proportional odds allows "
            f"{_MAX_LEVELS}, since it gives each threshold its own coefficients. Group the response with "
            "cut()."
        )
    if not fit.model.has_model_covariance or not fit.converged:
        raise GlmkitError(
            "The test of proportional odds is a likelihood-ratio test, which needs a converged fit with "
            "cov='model'. Under a robust covariance, compare Bernoulli fits at each threshold."
        )


def _fit_partial_model(
    likelihood: CumulativeLinkLikelihood, columns: Floats, start: Floats
) -> tuple[float, int]:
    """Return the least loss (NaN on failure) with these ``columns`` free, and the parameters that adds."""
    objective = _PartialProportionalOdds(likelihood, columns)
    size = len(objective.metric)
    # A coefficient that no row beside its threshold determines is fixed, and is no degree of freedom.
    free = _find_independent_columns(objective.metric)
    initial = np.pad(start, (0, size - len(start)))[None]

    def solve(inner: Objective, coef: Floats) -> Solution:
        subspace = SubspaceObjective(inner, free, size)
        solution = minimize(subspace, coef[:, free], NewtonDecrementCriterion(10 * TEST_DECREMENT))
        return solution._replace(coef=subspace.embed(solution.coef))

    solution = solve(objective, initial)
    # Crossed cut points give an unobserved class a negative probability, which inflates the likelihood.
    if not (solution.converged[0] and np.isfinite(_OrderBarrier(objective, 1.0).sum_rows(solution.coef)[0])):
        solution = solution._replace(coef=initial)
        for weight in _BARRIER_WEIGHTS:
            solution = solve(_OrderBarrier(objective, weight), solution.coef)
        solution = solution._replace(value=objective.evaluate(solution.coef).value)
    return float(solution.value[0]) if solution.converged[0] else np.nan, len(free) - len(start)


def _find_independent_columns(gram: Floats) -> Ints:
    """Return the columns that are not combinations of those before them, by Cholesky's elimination."""
    factor, is_independent = np.zeros_like(gram), np.zeros(len(gram), bool)
    for index in range(len(gram)):
        residual = gram[index:, index] - factor[index:, :index] @ factor[index, :index]
        is_independent[index] = residual[0] > MIN_RELATIVE_PIVOT / 100 * gram[index, index]
        if is_independent[index]:
            factor[index:, index] = residual / np.sqrt(residual[0])
    return np.flatnonzero(is_independent)


class _PartialProportionalOdds(Objective):
    """A cumulative link likelihood in which each cut point but the first is linear in some columns.

    ``columns`` are combinations of the working columns. Their slopes follow the likelihood's parameters.
    The rows of each chunk must be sorted by class.
    """

    has_exact_hessian, hessian_cost = True, 0.0

    def __init__(self, likelihood: CumulativeLinkLikelihood, columns: Floats) -> None:
        self.likelihood, gram = likelihood, likelihood.gram
        constant = likelihood.layout.basis.from_model(np.eye(1, likelihood.layout.basis.column_count))
        centered = columns - (columns @ gram @ constant.T) / (constant @ gram @ constant.T) * constant
        self.stored_columns = likelihood.dataset.coding.expand_coefficients(centered)
        self.auxiliary_count = likelihood.layout.auxiliary_count

    def evaluate(self, coef: Floats, hessian: Hessian = Hessian.OBSERVED) -> Evaluation:
        likelihood, stored_columns = self.likelihood, self.stored_columns
        latent, stored_coef = likelihood.family.latent, likelihood.expand_coefficients(coef)
        slopes = coef[0, likelihood.layout.coefficient_count :].reshape(-1, self.auxiliary_count).T
        slopes = np.pad(slopes, [(2, 1), (0, 0)])  # by bound; the index of a class is that of its lower bound
        slopes[[0, -1], 0] = -np.inf, np.inf

        def evaluate_chunk(chunk: Chunk) -> tuple[Floats, ...]:
            values, bounds = _compute_term_values(stored_columns, chunk), np.empty((2, len(chunk.y)))
            for code, span in _generate_class_spans(chunk):
                bounds[:, span] = slopes[code : code + 2] @ values[:, span]
            lower, upper = bounds - chunk.compute_predictor(stored_coef)[0]
            rows = latent.evaluate_intervals(Intervals(lower, upper, compute_narrowness(upper - lower)), True)
            return chunk.compute_weighted_sum(rows.loss), *_sum_derivatives(chunk, values, rows, len(slopes))

        value, *sums = likelihood.dataset.sum_chunks(evaluate_chunk)
        gradient, matrix = self._assemble_derivatives(*sums)
        return Evaluation(coef, np.array([value]), gradient[None], matrix[None])

    @cached_property
    def metric(self) -> Floats:
        """The Gram matrix of the finite bounds."""
        stored_columns, class_count = self.stored_columns, self.likelihood.family.n_classes

        def sum_chunk(chunk: Chunk) -> tuple[Floats, ...]:
            zeros, weights = np.zeros(len(chunk.y)), 1.0 * np.array([chunk.y > 0, chunk.y < class_count - 1])
            rows = IntervalDerivatives(zeros, zeros, zeros, *weights)
            return _sum_derivatives(chunk, _compute_term_values(stored_columns, chunk), rows, class_count + 1)

        return self._assemble_derivatives(*self.likelihood.dataset.sum_chunks(sum_chunk))[1]

    def _assemble_derivatives(self, *sums: Floats) -> tuple[Floats, Floats]:
        """Build the gradient and the Hessian from the totals of `_sum_derivatives`."""
        column_sums, gram, slope_gradient, cross_products, slope_blocks = sums
        coding, size = self.likelihood.dataset.coding, slope_gradient[2:-1].size
        gradient = np.append(coding.reduce_column_sums(column_sums), slope_gradient[2:-1].T)
        cross = -coding.reduce_column_sums(cross_products[2:-1].swapaxes(0, 1).reshape(size, -1))
        corner = slope_blocks[2:-1, 2:-1].transpose(2, 0, 3, 1).reshape(size, size)
        return gradient, np.block([[coding.reduce_matrices(gram)[0], cross.T], [cross, corner]])


class _OrderBarrier(WrappedObjective):
    """Adds −log(1 − exp(−width)) for every inner class in every row. It vanishes as a width grows."""

    def __init__(self, inner: _PartialProportionalOdds, weight: float) -> None:
        super().__init__(inner)
        self.model, self.weight = inner, weight

    def sum_rows(self, coef: Floats) -> tuple[float, Floats, Floats]:
        """Return the barrier's value, and its gradient and Hessian in the cut points' parameters."""
        model, weight, [parameters] = self.model, self.weight, coef
        count, stored_columns = model.likelihood.layout.coefficient_count, model.stored_columns
        difference = np.eye(model.auxiliary_count) - np.eye(model.auxiliary_count, k=-1)
        slopes = difference @ parameters[count:].reshape(-1, model.auxiliary_count).T

        def sum_chunk(chunk: Chunk) -> tuple[float, Floats, Floats]:
            values = _compute_term_values(stored_columns, chunk)
            narrowness = compute_narrowness(slopes @ values)
            first = weight * chunk.apply_weights(narrowness)
            value = weight * chunk.compute_weighted_sum(np.log1p(narrowness)).sum()
            return value, values @ first.T, DenseBlock(values.T).compute_gram(first * (1 + narrowness))

        value, gradient, grams = model.likelihood.dataset.sum_chunks(sum_chunk)
        blocks = np.einsum("kab,ki,kj->aibj", grams, difference, difference, optimize=True)
        return value, -(gradient @ difference).ravel(), blocks.reshape(gradient.size, gradient.size)

    def evaluate(self, coef: Floats, hessian: Hessian = Hessian.OBSERVED) -> Evaluation:
        (value, gradient, matrix), result = self.sum_rows(coef), self.model.evaluate(coef)
        count = self.model.likelihood.layout.coefficient_count
        result.gradient[0, count:] += gradient
        result.get_hessian()[0, count:, count:] += matrix
        return result._replace(value=result.value + value)


def _compute_term_values(stored_columns: Floats, chunk: Chunk) -> Floats:
    """Return a row of ones, and then the values of each of the term's columns."""
    return np.vstack([np.ones(len(chunk.y)), chunk.X.multiply_coefficients(stored_columns)])


def _sort_by_class(chunk: Chunk) -> Chunk:
    return chunk.take(np.argsort(chunk.y.astype(np.uint8), stable=True))._replace(start=chunk.start)


def _generate_class_spans(chunk: Chunk) -> Iterator[tuple[int, slice]]:
    """Yield the code and the rows of each class that occurs in a sorted chunk."""
    counts = np.bincount(get_class_codes(chunk))
    stops = counts.cumsum()
    for code in np.flatnonzero(counts).tolist():
        yield code, slice(stops[code] - counts[code], stops[code])


def _sum_derivatives(
    chunk: Chunk, values: Floats, rows: IntervalDerivatives, bound_count: int
) -> tuple[Floats, ...]:
    """Sum the derivatives in the stored coefficients, and in each bound's slopes on ``values``."""
    scores = chunk.apply_weights(np.array([rows.lower_score, -rows.upper_score]))
    weights = chunk.apply_weights(np.array([rows.lower_weight, rows.upper_weight, rows.coupling]))
    value_count, column_count = len(values), chunk.X.shape[1]
    gradient = np.zeros((bound_count, value_count))
    cross_products = np.zeros((bound_count, value_count, column_count))
    blocks = np.zeros((bound_count, bound_count, value_count, value_count))
    for code, span in _generate_class_spans(chunk):
        bounds, class_values = slice(code, code + 2), values[:, span]
        weighted = weights[:, None, span] * class_values
        gradient[bounds] += scores[:, span] @ class_values.T
        products = chunk.X[span].multiply_transpose(weighted[:2].reshape(2 * value_count, -1))
        cross_products[bounds] += products.reshape(2, value_count, column_count)
        lower, upper, coupling = weighted @ class_values.T
        blocks[bounds, bounds] += [[lower + coupling, -coupling], [-coupling, upper + coupling]]
    column_sums = -chunk.X.multiply_transpose(scores.sum(axis=0, keepdims=True))
    gram = chunk.X.compute_gram(np.maximum(weights[:1] + weights[1:2], 0.0))  # only rounding is negative
    return column_sums, gram, gradient, cross_products, blocks
