"""The likelihood of a generalized linear model."""

from collections.abc import Callable

from glmkit._typing import Floats
from glmkit.design.dataset import Chunk, Dataset
from glmkit.design.packing import (
    compute_predictor_variances,
    flatten_batch_axes,
    pack_covariance,
    unpack_information,
)
from glmkit.families import Family, Hessian
from glmkit.objectives.layout import ParameterLayout
from glmkit.objectives.likelihood import Likelihood, UnitScores
from glmkit.objectives.objective import Evaluation

_MIN_SUMMED_ROW_COUNT = 1000  # small samples keep the digits of losses near zero, at no cost that matters
_OVERHEAD_CELLS = 16_000  # rows × coefficients that take about as long as Python's overhead in a pass


class ExponentialFamilyLikelihood(Likelihood):
    """Independent rows, each with the loss that a `Family` gives its linear predictors."""

    sums_family_losses = True

    def __init__(self, dataset: Dataset, family: Family, layout: ParameterLayout) -> None:
        self.dataset, self.family, self.layout = dataset, family, layout
        self.is_convex = self.has_exact_hessian = family.is_convex
        self.is_quadratic, self.reports_observed_information = family.is_quadratic, family.is_canonical
        cell_count, self.hessian_cost = dataset.row_count * layout.parameter_count, 0.0
        if not family.is_quadratic and cell_count >= _OVERHEAD_CELLS:
            arithmetic_fraction = cell_count / (cell_count + 3 * _OVERHEAD_CELLS)
            self.hessian_cost = arithmetic_fraction * dataset.gram_cost * (family.predictor_count + 1) / 2

    def evaluate(self, coef: Floats, hessian: Hessian = Hessian.OBSERVED) -> Evaluation:
        family, coding, stored_coef = self.family, self.dataset.coding, self.expand_coefficients(coef)
        row_hessian = Hessian.NONE if self.is_quadratic else hessian

        def evaluate_chunk(chunk: Chunk) -> tuple[Floats, ...]:
            eta = chunk.compute_predictor(stored_coef)
            may_sum_loss = chunk.weights is None and len(chunk.y) > _MIN_SUMMED_ROW_COUNT
            evaluate_rows = family.evaluate_rows_summed if may_sum_loss else family.evaluate_rows
            loss, score, weight = evaluate_rows(chunk.y, eta, row_hessian, chunk.separated)
            value = chunk.compute_weighted_sum(loss[:, 0])
            score = chunk.X.multiply_transpose(flatten_batch_axes(chunk.apply_weights(score)))
            if row_hessian is Hessian.NONE:
                return value, score
            return value, score, chunk.X.compute_gram(flatten_batch_axes(chunk.apply_weights(weight)))

        value, score, *grams = self.dataset.sum_chunks(evaluate_chunk)
        matrices = None
        if grams:
            matrices = unpack_information(coding.reduce_matrices(grams[0]), family.predictor_count)
        elif hessian is not Hessian.NONE:
            matrices = self.gram[None].repeat(len(coef), axis=0)
        return Evaluation(coef, value, -coding.reduce_column_sums(score).reshape(coef.shape), matrices)

    def differentiate_log_determinant(self, coef: Floats, covariance: Floats) -> Floats:
        family, coding, stored_coef = self.family, self.dataset.coding, self.expand_coefficients(coef)
        blocks = pack_covariance(covariance, coding, family.predictor_count)

        def differentiate_chunk(chunk: Chunk) -> tuple[Floats]:
            variances = compute_predictor_variances(chunk.X, blocks)
            derivatives = family.differentiate_weight(chunk.compute_predictor(stored_coef), variances)
            return (chunk.X.multiply_transpose(flatten_batch_axes(chunk.apply_weights(derivatives))),)

        return coding.reduce_column_sums(self.dataset.sum_chunks(differentiate_chunk)[0]).reshape(coef.shape)

    def compute_unit_scores(self, coef: Floats) -> Callable[[Chunk], UnitScores]:
        family, stored_coef = self.family, self.expand_coefficients(coef[None])

        def score_chunk(chunk: Chunk) -> UnitScores:
            eta = chunk.compute_predictor(stored_coef)
            loss, score, weight = family.evaluate_rows(chunk.y, eta, separated=chunk.separated)
            if chunk.weights is not None:
                prior_weights = chunk.get_prior_weights()
                score, weight = score * prior_weights, weight * prior_weights
            return UnitScores(eta[0], loss[0, 0], score[0], weight[0])

        return score_chunk
