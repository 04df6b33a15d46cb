"""Residuals and leverages of an ordinal model, whose two bounds act as a row's linear predictors."""

from collections.abc import Callable

import numpy as np
from scipy import special

from glmkit._typing import Floats
from glmkit.covariance.leverage import Leverage
from glmkit.design.dataset import Chunk
from glmkit.effects.ordinal import OrdinalPredictor
from glmkit.model.base_fit import BaseFit
from glmkit.objectives.class_bounds import get_class_codes
from glmkit.objectives.cumulative_link import CumulativeLinkLikelihood
from glmkit.objectives.likelihood import UnitScores
from glmkit.solver.estimate import Estimate


def build_probability_function(fit: BaseFit) -> Callable[[Chunk], Floats]:
    """Return a function from a chunk of the estimate's dataset to its (classes, rows) probabilities."""
    predictor = OrdinalPredictor(fit.model, fit.estimate.dataset.coding, "response", errors=False)
    return lambda chunk: predictor.predict_chunk(chunk).values


def compute_ordinal_residuals(
    chunk: Chunk, probabilities: Floats, kind: str, uniform_draws: Floats | None
) -> Floats:
    """Compute response or Pearson residuals for each class, or one quantile residual for each row."""
    offsets = np.arange(len(probabilities))[:, None] - chunk.y
    if uniform_draws is not None:
        below, observed, above = (
            probabilities.sum(axis=0, where=m) for m in (offsets < 0, offsets == 0, offsets > 0)
        )
        lower_tail, upper_tail = below + uniform_draws * observed, above + (1 - uniform_draws) * observed
        return np.copysign(special.ndtri(np.minimum(lower_tail, upper_tail)), lower_tail - upper_tail)
    errors = (offsets == 0) - probabilities
    if kind == "response":
        return errors
    return np.where(probabilities == 0, 0.0, errors * np.sqrt(chunk.get_prior_weights() / probabilities))


def compute_bound_leverages(estimate: Estimate) -> Callable[[Chunk], Leverage]:
    """Like `compute_leverages`, with η less the lower and the upper cut point as the two predictors."""
    likelihood, count = estimate.limiting_likelihood, estimate.likelihood.layout.coefficient_count
    assert isinstance(likelihood, CumulativeLinkLikelihood)
    parameters, coding = likelihood.expand_parameters(estimate.coef[None]), likelihood.dataset.coding
    gram_covariance = coding.expand_matrices(estimate.covariance[None, :count, :count])
    cross_covariance = coding.expand_coefficients(_pad_bounds(estimate.covariance[count:, :count]))
    cut_covariance = _pad_bounds(_pad_bounds(estimate.covariance[count:, count:]).T)

    def evaluate_chunk(chunk: Chunk) -> Leverage:
        rows, weights = parameters.evaluate_rows(chunk), chunk.get_prior_weights()
        coupling, bounds = rows.coupling, get_class_codes(chunk) + np.arange(2)[:, None]
        scores = UnitScores(
            chunk.compute_predictor(parameters.stored_coef)[0],
            rows.loss[0],
            weights * np.vstack([rows.lower_score, -rows.upper_score]),
            weights * np.vstack([rows.lower_weight + coupling, -coupling, rows.upper_weight + coupling]),
        )
        cross = np.hstack(
            [
                np.take_along_axis(
                    part.X.multiply_coefficients(cross_covariance),
                    get_class_codes(part) + np.arange(2)[:, None],
                    0,
                )
                for part in parameters.split_rows(chunk)
            ]
        )
        shared, first, second = (
            chunk.X.compute_quadratic_diagonal(gram_covariance) / 2 - cross,
            [0, 0, 1],
            [0, 1, 1],
        )
        return Leverage(
            scores, cut_covariance[bounds[first], bounds[second]] + shared[first] + shared[second], 1e-6
        )

    return evaluate_chunk


def multiply_cut_point_scores(chunk: Chunk, auxiliary: Floats, score: Floats) -> Floats:
    """Multiply (k, auxiliary) vectors by each row's score in the cut points, given that in the bounds."""
    padded, codes = _pad_bounds(auxiliary.T).T, get_class_codes(chunk)
    return -(padded[:, codes] * score[0] + padded[:, codes + 1] * score[1])


def _pad_bounds(auxiliary: Floats) -> Floats:
    """Add zero rows for −inf, the first cut point and +inf. A class's code then indexes its lower bound."""
    return np.pad(auxiliary, [(2, 1), (0, 0)])
