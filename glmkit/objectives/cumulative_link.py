"""The likelihood of an ordinal response (McCullagh 1980), in the parameters of `families.ordinal`."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from glmkit._typing import Floats
from glmkit.design.blocks import TILE_CELLS
from glmkit.design.dataset import Chunk, Dataset, sum_tuples
from glmkit.design.sparse import append_columns
from glmkit.errors import GlmkitError
from glmkit.families import Bernoulli, Family, Hessian, Ordinal
from glmkit.families.ordinal import build_cut_points
from glmkit.objectives.class_bounds import (
    CumulativeParameters,
    encode_cut_points,
    get_class_codes,
    stack_bound_derivatives,
    stack_bound_rows,
)
from glmkit.objectives.cumulative_information import (
    InformationSums,
    compute_predictor_weights,
    sum_by_auxiliary,
    sum_expected_information,
    sum_observed_information,
)
from glmkit.objectives.layout import ParameterLayout
from glmkit.objectives.likelihood import ConstraintIndices, Likelihood, SeparationConstraints, UnitScores
from glmkit.objectives.linearization import Linearization, LinearizedRows
from glmkit.objectives.objective import Evaluation


class CumulativeLinkLikelihood(Likelihood):
    """Independent rows, each the interval between two cut points in which a latent variable lies."""

    family: Ordinal
    has_exact_hessian = True
    reports_observed_information = False
    reported_hessian = Hessian.OBSERVED

    def __init__(self, dataset: Dataset, family: Family, layout: ParameterLayout) -> None:
        assert isinstance(family, Ordinal)
        self.dataset, self.family = dataset, family
        self.layout = replace(layout, auxiliary_count=family.n_classes - 2)
        is_large = dataset.row_count * layout.coefficient_count > TILE_CELLS
        self.hessian_cost = dataset.gram_cost if is_large else 0.0

    def expand_parameters(self, coef: Floats) -> CumulativeParameters:
        cut_points = build_cut_points(self.layout.get_auxiliary(coef))
        return CumulativeParameters(self.family, self.expand_coefficients(coef), cut_points)

    @cached_property
    def class_weights(self) -> Floats:
        family = self.family
        return self.dataset.sum_chunks(lambda chunk: (family.sum_class_weights(chunk.y, chunk.weights),))[0]

    def check_rows(self) -> None:
        if missing_count := np.count_nonzero(self.class_weights == 0):
            raise GlmkitError(
                f"{missing_count} of the response's {self.family.n_classes} levels have no row in a fold or "
                "resample of the data, so their thresholds have no estimate there. Merge rare levels."
            )

    def build_start(self, coef: Floats) -> Floats:
        thresholds = self.family.compute_null_thresholds(self.class_weights[1:] / self.class_weights.sum())
        start = np.hstack([coef, np.tile(thresholds[1:] - thresholds[0], (len(coef), 1))])
        if np.isfinite(limit := self.family.latent.max_initial_bound):  # raise the intercept to meet it
            parameters = self.expand_parameters(start)
            bounds = self.dataset.map_chunks(
                lambda chunk: parameters.find_intervals(chunk).lower.max(axis=1, initial=limit)
            )
            start[:, 0] += np.max(bounds, axis=0) - limit
        return start

    def evaluate(self, coef: Floats, hessian: Hessian = Hessian.OBSERVED) -> Evaluation:
        parameters, class_count = self.expand_parameters(coef), self.family.n_classes

        def evaluate_chunk(chunk: Chunk) -> tuple[Floats, ...]:
            # A limiting model has no distribution over the classes, and so no expected information.
            is_expected = hessian is Hessian.EXPECTED and chunk.separated is None
            rows = parameters.evaluate_rows(chunk, hessian is not Hessian.NONE and not is_expected)
            lower, upper = chunk.apply_weights(rows.lower_score), chunk.apply_weights(rows.upper_score)
            codes = get_class_codes(chunk)
            sums = (
                chunk.compute_weighted_sum(rows.loss),
                chunk.X.multiply_transpose(upper - lower),
                sum_by_auxiliary(lower, -upper, codes, class_count),
            )
            if is_expected:
                parts = map(partial(sum_expected_information, parameters), parameters.split_rows(chunk))
                return *sums, *sum_tuples(parts)
            return (
                sums
                if hessian is Hessian.NONE
                else (*sums, *sum_observed_information(chunk, rows, class_count))
            )

        value, column_sums, auxiliary_sums, *information = self.dataset.sum_chunks(evaluate_chunk)
        gradient = np.hstack([self.dataset.coding.reduce_column_sums(column_sums), auxiliary_sums])
        matrices = InformationSums(*information).assemble(self.dataset.coding) if information else None
        return Evaluation(coef, value, gradient, matrices)

    def differentiate_log_determinant(self, coef: Floats, covariance: Floats) -> Floats:
        """Differentiate the expected information's trace with ``covariance``, class by class."""
        parameters, coding, count = (
            self.expand_parameters(coef),
            self.dataset.coding,
            self.layout.coefficient_count,
        )
        gram_covariance = coding.expand_matrices(covariance[:, :count, :count])
        cross_covariance = coding.expand_coefficients(covariance[:, count:, :count])
        # The index of a bound is its class's if it is the lower one. Those of infinite bounds are padding.
        padded = np.pad(covariance[:, count:, count:], [(0, 0), (2, 1), (2, 1)])
        variances, covariances = (padded.diagonal(k, 1, 2)[:, :, None].copy() for k in (0, 1))

        def differentiate_rows(chunk: Chunk) -> tuple[Floats, Floats]:
            latent = parameters.family.latent
            bounds = parameters.compute_bounds(chunk)
            classes = parameters.family.evaluate_classes(parameters.cut_points, bounds)
            shared = np.zeros((len(coef), len(variances[0]), len(chunk.y)))
            shared[:, 2:-1] -= chunk.compute_predictor(cross_covariance, offset=False)
            shared += chunk.X.compute_quadratic_diagonal(gram_covariance)[:, None] / 2
            variance, between = variances + 2 * shared, covariances + shared[:, :-1] + shared[:, 1:]
            probability, lower, upper = classes
            at_lower, at_upper = (
                lower * variance[:, :-1] - upper * between,
                upper * variance[:, 1:] - lower * between,
            )
            quadratic = lower * at_lower + upper * at_upper
            density_term = 2 * latent.differentiate_log_density(bounds) * (at_upper[:, :-1] + at_lower[:, 1:])
            derivatives = chunk.apply_weights(
                (probability * upper)[:, :-1] * (density_term + np.diff(quadratic, axis=1))
            )
            return -chunk.X.multiply_transpose(derivatives.sum(axis=1)), derivatives[:, 1:].sum(axis=2)

        column_sums, auxiliary_sums = self.dataset.sum_chunks(
            lambda chunk: sum_tuples(map(differentiate_rows, parameters.split_rows(chunk)))
        )
        return np.hstack([coding.reduce_column_sums(column_sums), auxiliary_sums])

    def compute_unit_scores(self, coef: Floats) -> Callable[[Chunk], UnitScores]:
        """Give the score and the observed information in η, with the cut points fixed."""
        parameters = self.expand_parameters(coef[None])

        def score_chunk(chunk: Chunk) -> UnitScores:
            rows, weights = parameters.evaluate_rows(chunk), chunk.get_prior_weights()
            return UnitScores(
                chunk.compute_predictor(parameters.stored_coef)[0],
                rows.loss[0],
                weights * (rows.lower_score - rows.upper_score),
                weights * (rows.lower_weight + rows.upper_weight),
            )

        return score_chunk

    def build_row_weights(self, stored_coef: Floats, auxiliary: Floats) -> Callable[[Chunk], Floats]:
        parameters = CumulativeParameters(self.family, stored_coef, build_cut_points(auxiliary[None]))
        return lambda chunk: compute_predictor_weights(chunk, parameters.evaluate_rows(chunk))[0]

    def linearize(self, coef: Floats) -> Linearization:
        """Give each observation a row for each bound, and one for their mean, which carries the coupling."""
        parameters, auxiliary_count = self.expand_parameters(coef[None]), self.layout.auxiliary_count

        def linearize_chunk(chunk: Chunk) -> LinearizedRows:
            score, weight = stack_bound_derivatives(
                parameters.evaluate_rows(chunk), chunk.get_prior_weights()
            )
            units = np.tile(np.arange(len(chunk.y)), 3)
            X = stack_bound_rows(chunk, auxiliary_count)
            return LinearizedRows(
                X, score, weight, None if chunk.counts is None else chunk.counts[units], units
            )

        return Linearization(linearize_chunk, self.dataset.coding.append_identity(auxiliary_count))

    def build_separation_constraints(self) -> SeparationConstraints:
        """Model the event Y ≤ k at both thresholds k around each class. An extreme class repeats its one."""
        layout, count = self.layout, self.layout.auxiliary_count

        def build_rows(chunk: Chunk) -> Chunk:
            rows = chunk.take(np.arange(2 * len(chunk.y)) // 2)
            codes = get_class_codes(rows)
            thresholds = np.clip(codes - np.tile([1, 0], len(chunk.y)), 0, count)
            return Chunk(
                append_columns(rows.X, encode_cut_points(thresholds, count)),
                (codes <= thresholds).astype(float),
                rows.apply_weights(np.where((codes == 0) | (codes > count), 0.5, 1.0)),
                None if rows.offset is None else -rows.offset,
                start=2 * chunk.start,
            )

        return SeparationConstraints(
            self.dataset.transform_chunks(build_rows, (-self.dataset.coding).append_identity(count)),
            Bernoulli(self.family.link_name),
            ParameterLayout(
                layout.basis.append_columns(count), (-layout.source_coding).append_identity(count)
            ),
        )

    def exclude_constraints(self, separated: ConstraintIndices) -> Self:
        """Mark each row's lower and upper bound if it is infinite. Both are if its class is certain."""
        by_side, last = ConstraintIndices(*np.divmod(separated.rows, 2)), self.family.n_classes - 1

        def mark_bounds(chunk: Chunk) -> Chunk:
            is_finite = np.array([chunk.y > 0, chunk.y < last])
            return chunk._replace(separated=by_side.build_mask(chunk, 2) & is_finite)

        return self.with_dataset(self.dataset.transform_chunks(mark_bounds))
