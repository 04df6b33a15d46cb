"""Measures of a whole fit. They need the response alone, and not the predictors."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from glmkit._typing import Floats
from glmkit.design.blocks import DenseBlock
from glmkit.design.dataset import Chunk, Dataset
from glmkit.design.matrix import Coding
from glmkit.design.threads import configure_numerics
from glmkit.errors import GlmkitError
from glmkit.families import Family, Hessian, NegativeBinomial
from glmkit.solver.driver import fit_model
from glmkit.solver.estimate import Estimate
from glmkit.solver.specification import FitSpecification


class Totals(NamedTuple):
    saturated_loss: float
    statistic: Floats  # the weighted sum of the response: the events, or each non-reference class's count
    weight: float


def compute_totals(dataset: Dataset, family: Family) -> Totals:
    def sum_chunk(chunk: Chunk) -> tuple[Floats, Floats, float]:
        loss = chunk.compute_weighted_sum(family.compute_saturated_loss(chunk.y))
        return loss, family.sum_sufficient_statistic(chunk.y, chunk.weights), chunk.total_weight

    with configure_numerics():
        loss, statistic, weight = dataset.sum_chunks(sum_chunk)
    return Totals(float(loss), statistic, float(weight))


def compute_log_likelihood(dataset: Dataset, family: Family, loss: float, dispersion: float) -> float:
    """Add to minus the ``loss`` the terms that do not depend on the coefficients."""

    def sum_constants(chunk: Chunk) -> tuple[float]:
        weights: Floats | float = 1.0
        repeats: Floats | float = 1.0
        if chunk.weights is not None:
            if chunk.trials is not None:
                weights = chunk.trials
            elif not family.weights_repeat:
                weights = chunk.get_prior_weights()
            repeats = chunk.weights / weights
        constants = family.log_constant(chunk.y, weights, dispersion) * repeats
        return (float(np.broadcast_to(constants, chunk.y.shape).sum()),)

    if dispersion == 0:  # an exact fit
        return np.inf
    with configure_numerics():
        return dataset.sum_chunks(sum_constants)[0] - loss / dispersion


def fit_null_model(specification: FitSpecification, dataset: Dataset, has_intercept: bool) -> Estimate | None:
    """Fit only the offset and any intercept, unpenalized; None if that gives no valid mean."""
    column_count = int(has_intercept)
    constant = dataset.transform_chunks(
        lambda chunk: chunk._replace(X=DenseBlock(np.ones((len(chunk.y), column_count)))),
        Coding(column_count),
    )
    # A GEE's deviance is that of independent rows, so its baseline is the independence fit.
    null_specification = replace(specification.with_penalty(None), correction=None)
    try:
        return fit_model(null_specification, constant, 0 if has_intercept else None)
    except GlmkitError:
        return None


def compute_theta_error(estimate: Estimate) -> float:
    """Compute θ's standard error from its observed information. θ is orthogonal to the coefficients."""
    family, stored_coef = estimate.family, estimate.likelihood.expand_coefficients(estimate.coef[None])
    assert isinstance(family, NegativeBinomial)
    theta = family.theta

    def sum_information(chunk: Chunk) -> tuple[float]:
        mean = family.link.mean(chunk.compute_predictor(stored_coef)[0, 0])
        mean = mean if chunk.separated is None else np.where(chunk.separated[0], 0.0, mean)
        information = special.polygamma(1, theta) - special.polygamma(1, theta + chunk.y)
        information -= (mean**2 + theta * chunk.y) / (theta * (theta + mean) ** 2)
        return (float(chunk.compute_weighted_sum(information)),)

    with configure_numerics():
        [information] = estimate.dataset.sum_chunks(sum_information)
    return float(information**-0.5) if information > 0 else np.nan


def compute_null_loss(specification: FitSpecification, estimate: Estimate, totals: Totals) -> float:
    """Compute the loss of `fit_null_model`, with the family's own parameters fixed at the estimate's."""
    dataset, family, likelihood = estimate.source, estimate.family.fix_parameters(), estimate.likelihood
    has_intercept, average = likelihood.layout.intercept is not None, totals.statistic / totals.weight

    def sum_loss(chunk: Chunk) -> tuple[float]:
        if chunk.offset is not None:
            return (np.nan,)
        eta = predictor.repeat(len(chunk.y), axis=1)[None]
        return (chunk.compute_weighted_sum(family.evaluate_rows(chunk.y, eta, Hessian.NONE).loss).item(),)

    # With an intercept and no offset, every independent row's mean is the average.
    if (
        has_intercept
        and likelihood.has_independent_rows
        and not (likelihood.layout.auxiliary_count or family.has_thresholds)
    ):
        with configure_numerics():
            predictor = family.compute_null_predictor(average)[:, None]
            is_reached = np.allclose(family.predict(predictor)[-len(average) :, 0], average, 1e-13, 0)
            if is_reached and np.isfinite(loss := dataset.sum_chunks(sum_loss)[0]):
                return loss
    null_model = fit_null_model(replace(specification, family=family), dataset, has_intercept)
    return null_model.loss if null_model else np.nan
