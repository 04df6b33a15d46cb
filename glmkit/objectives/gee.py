"""Generalized estimating equations (Liang and Zeger 1986), as a likelihood with no value of its own.

With Z = √W X and Pearson residuals r, the equations are Z'R⁻¹r = 0 and their information is Z'R⁻¹Z. After
both are multiplied by a square root of R⁻¹, these are the score and the information of independent rows.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from glmkit._typing import Floats
from glmkit.design.blocks import TILE_CELLS, DenseBlock
from glmkit.design.dataset import Chunk, Dataset, InMemoryDataset, sum_tuples
from glmkit.design.groups import GroupedDataset, sort_by_group
from glmkit.design.matrix import Coding
from glmkit.design.sparse import premultiply_to_block
from glmkit.errors import GlmkitError
from glmkit.families import Family, Hessian
from glmkit.linalg import solve_symmetric
from glmkit.objectives.exponential_family import ExponentialFamilyLikelihood
from glmkit.objectives.layout import ParameterLayout
from glmkit.objectives.linearization import Linearization, LinearizedRows
from glmkit.objectives.objective import Evaluation
from glmkit.objectives.working_correlation import (
    Autoregressive,
    CorrelationEstimate,
    Exchangeable,
    WorkingCorrelation,
)


class _Residuals(NamedTuple):
    """The state of all rows at one vector of coefficients."""

    rows: Mapping[int, tuple[Floats, Floats]]  # by `Chunk.start`: √W and the Pearson residuals
    loss: float  # as if the rows were independent
    correlation: CorrelationEstimate


class GeeLikelihood(ExponentialFamilyLikelihood):
    """Estimating equations, with the correlation at its moment estimate for each vector of coefficients.

    `dataset` keeps the rows' order, for residuals and predictions. The equations use a sorted copy.
    """

    correlation_type: ClassVar[type[WorkingCorrelation]]
    has_independent_rows = has_value = sums_family_losses = False

    def __init__(
        self,
        dataset: Dataset,
        family: Family,
        layout: ParameterLayout,
        fixed_correlation: float | None = None,
    ) -> None:
        super().__init__(dataset, family, layout)
        self.fixed_correlation = fixed_correlation  # in place of the moment estimate
        self.is_convex = self.is_quadratic = self.has_exact_hessian = False
        self.reports_observed_information, self.hessian_cost = True, 0.0
        self._last_residuals: tuple[Floats, _Residuals] | None = None

    def with_dataset(self, dataset: Dataset, layout: ParameterLayout | None = None) -> Self:
        return type(self)(dataset, self.family, layout or self.layout, self.fixed_correlation)

    @cached_property
    def linearized_dataset(self) -> GroupedDataset:
        """The rows by cluster and time. Those that are separated or have no weight belong to no cluster."""
        whole = self.dataset.concatenate_rows()
        is_used = whole.get_weights() > 0
        if whole.separated is not None:
            is_used &= ~whole.separated[0]
        if not is_used.all():
            whole = whole.take(np.flatnonzero(is_used))._replace(separated=None)
        assert whole.clusters is not None
        max_row_count = max(2 * TILE_CELLS // (self.layout.parameter_count + 1), 8192)
        dataset = InMemoryDataset([whole], self.dataset.coding)
        return sort_by_group(dataset, whole.clusters, whole.times, max_row_count)

    @cached_property
    def correlation(self) -> WorkingCorrelation:
        return self.correlation_type(self.linearized_dataset)

    def compute_residuals(self, coef: Floats) -> _Residuals:
        """Evaluate the rows and estimate the correlation. The last result is cached."""
        if self._last_residuals and np.array_equal(self._last_residuals[0], coef):
            return self._last_residuals[1]
        family, stored_coef, correlation = self.family, self.expand_coefficients(coef[None]), self.correlation

        def evaluate_chunk(chunk: Chunk) -> tuple[tuple[Floats, Floats], tuple[Floats | float, ...]]:
            evaluate_rows = family.evaluate_rows_summed if chunk.weights is None else family.evaluate_rows
            eta = chunk.compute_predictor(stored_coef)
            loss, score, weight = (values[0, 0] for values in evaluate_rows(chunk.y, eta, Hessian.EXPECTED))
            if chunk.weights is not None:
                score, weight = score * chunk.get_prior_weights(), weight * chunk.get_prior_weights()
            root = np.sqrt(weight)
            residuals = np.divide(score, root, out=np.zeros_like(root), where=score != 0)
            products, squares = correlation.sum_products(chunk, residuals), chunk.apply_counts(residuals**2)
            return (root, residuals), (
                chunk.compute_weighted_sum(loss),
                products,
                squares.sum(),
                chunk.observation_count,
            )

        dataset = self.linearized_dataset
        rows, sums = zip(*dataset.map_chunks(evaluate_chunk))
        loss, products, squares, count = sum_tuples(sums)
        estimate = CorrelationEstimate(self.fixed_correlation or 0.0)
        if self.fixed_correlation is None and np.isfinite(loss + squares) and squares > 0:
            estimate = correlation.estimate_parameter(products * (count / squares))
        result = _Residuals(dict(zip(dataset.boundaries, rows)), float(loss), estimate)
        self._last_residuals = coef.copy(), result
        return result

    def _sum_equations(self, coef: Floats) -> tuple[Floats, Floats]:
        """Return the score and the information; NaN outside the link's domain."""
        residuals, coding = self.compute_residuals(coef), self.dataset.coding

        def sum_chunk(chunk: Chunk) -> tuple[Floats, Floats]:
            root, pearson = residuals.rows[chunk.start]
            diagonal, sign, factor = self.correlation.invert_matrix(chunk, residuals.correlation.value)
            solved = sign * ((factor @ pearson) @ factor)
            factor.data *= root[factor.indices]
            gram = sign * premultiply_to_block(factor, chunk.X).compute_gram(np.ones((1, factor.shape[0])))
            if diagonal is not None:
                solved += diagonal * pearson
                gram += chunk.X.compute_gram((diagonal * root**2)[None])
            return chunk.X.multiply_transpose((root * solved)[None]), gram

        score, gram = self.linearized_dataset.sum_chunks(sum_chunk)
        return coding.reduce_column_sums(score)[0] + 0 * residuals.loss, coding.reduce_matrices(gram)[0]

    def evaluate(self, coef: Floats, hessian: Hessian = Hessian.OBSERVED) -> Evaluation:
        score, information = map(np.array, zip(*map(self._sum_equations, coef)))
        value = np.vecdot(solve_symmetric(information, score[:, None])[:, 0], score) / 2
        return Evaluation(coef, value, -score, information)

    def linearize(self, coef: Floats) -> Linearization:
        """Linearize in the whitened rows, which add up to each cluster's score and information."""
        residuals = self.compute_residuals(coef)

        def linearize_chunk(chunk: Chunk) -> LinearizedRows:
            root, pearson = residuals.rows[chunk.start]
            columns = np.multiply(self.dataset.coding.expand_columns(chunk.X).T, root[:, None], order="C")
            X, score = (
                self.correlation.whiten_rows(chunk, values, residuals.correlation.value)
                for values in (columns, pearson[:, None].copy())
            )
            return LinearizedRows(DenseBlock(X, is_slice=True), score.T, np.ones((1, len(root))))

        return Linearization(linearize_chunk, Coding(self.layout.parameter_count))

    def differentiate_log_determinant(self, coef: Floats, covariance: Floats) -> Floats:
        raise GlmkitError("A GEE has no likelihood to penalize. Remove either penalty= or correlation=.")

    def build_domain_constraints(self) -> None:
        """Return None: a barrier needs a value to which it can be added."""


class ExchangeableGee(GeeLikelihood):
    correlation_type = Exchangeable


class AutoregressiveGee(GeeLikelihood):
    correlation_type = Autoregressive
