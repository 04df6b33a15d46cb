"""Predictions and their intervals for the rows of a model matrix, as arrays."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmkit._typing import Bools, Floats
from glmkit.design.blocks import Block, get_triangle_indices
from glmkit.design.dataset import Chunk, InMemoryDataset
from glmkit.design.matrix import Coding, ModelMatrix
from glmkit.design.packing import compute_predictor_variances, pack_covariance
from glmkit.effects.ordinal import (
    OrdinalPredictor,
    compute_class_intervals,
    compute_log_probability_variances,
)
from glmkit.effects.random_intercepts import (
    InterceptPredictor,
    RowIntercepts,
)
from glmkit.families import Ordinal
from glmkit.model.model import Model
from glmkit.separation.recession import Directions


class RowPredictions(NamedTuple):
    """Predictions for the complete rows, which are the last axis of each array."""

    values: Floats  # (outcomes or linear predictors, rows)
    is_finite: Bools  # whether η is finite
    eta: Floats | None  # only for intervals, and for separated fits, where it is the finite component
    covariance: Floats | None  # of η, packed
    is_divergent: Bools  # whether η diverges
    is_aliased: Bools  # whether the row depends on an aliased coefficient
    df: Floats | None  # only for intervals, and where each prediction has its own degrees of freedom


def predict_rows(
    model: Model,
    matrix: ModelMatrix,
    offset: Floats | None,
    scale: str,
    errors: bool,
    *,
    mask_aliased: bool = True,
    intercepts: RowIntercepts | None = None,
) -> RowPredictions:
    """Predict the rows of ``matrix``. Without ``mask_aliased``, aliased coefficients count as zero."""
    family, basis, predictor_count = model.metadata.family, model.basis, model.shape[0]
    if scale == "response":
        model.metadata.check_unconditional("Predicting each row apart from its set")
    coding = basis.transform_coding(matrix.coding)
    count = model.coefficient_count
    expanded_coef = coding.expand_coefficients(model.coef[:count].reshape(1, predictor_count, basis.rank))
    packed_covariance = (
        pack_covariance(model.covariance[None, :count, :count], coding, predictor_count) if errors else None
    )

    contrast_df = model.contrast_df if errors else None
    if contrast_df:
        components = pack_covariance(contrast_df.components[:, :count, :count], coding, predictor_count)
    ordinal = OrdinalPredictor(model, coding, scale, errors) if family.has_thresholds else None
    ordinal_components = [
        OrdinalPredictor(replace(model, covariance=component), coding, scale, errors)
        for component in (contrast_df.components if ordinal and contrast_df else ())
    ]

    def predict_chunk(chunk: Chunk) -> RowPredictions:
        X, row_count = basis.transform_block(chunk.X, matrix.coding), len(chunk.y)
        [eta] = chunk._replace(X=X).compute_predictor(expanded_coef)
        is_finite, covariance = np.isfinite(eta[0]), None
        if ordinal:
            values, eta, covariance, is_divergent = ordinal.predict_chunk(chunk._replace(X=X))
        elif model.recession:
            values, is_divergent = _predict_limit(model, X, coding, eta, scale)
        else:
            values, is_divergent = (
                family.predict(eta) if scale == "response" else eta,
                np.zeros(row_count, bool),
            )
        is_aliased = np.zeros(row_count, bool)
        # In a conditional model, aliased combinations belong to each set's constant.
        if len(basis.aliased) and not model.metadata.is_conditional:
            aliases = Directions(basis.aliases, 1e-8 * np.abs(basis.aliases))
            is_aliased[:] = aliases.project_rows(chunk.X, matrix.coding, np.ones((1, 1))).any(axis=1)
            values = np.where(is_aliased & mask_aliased, np.nan, values)
        retained_eta = eta if errors or model.recession else None
        if packed_covariance is not None and not ordinal:
            covariance = compute_predictor_variances(X, packed_covariance)[0]
        df = None
        if contrast_df:
            parts = (
                [each.compute_covariance(X) for each in ordinal_components]
                if ordinal
                else compute_predictor_variances(X, components)
            )
            variances = np.array([_compute_variances(model, eta, part, scale) for part in parts])
            df = contrast_df.compute_from_variances(variances)
        return RowPredictions(values, is_finite, retained_eta, covariance, is_divergent, is_aliased, df)

    def integrate_chunk(chunk: Chunk) -> RowPredictions:
        fixed, X = predict_chunk(chunk), basis.transform_block(chunk.X, matrix.coding)
        predictor = InterceptPredictor(model, coding, scale, intercepts.effects if intercepts else None)
        [eta] = chunk._replace(X=X).compute_predictor(expanded_coef)
        values, eta, covariance = predictor.adjust_chunk(X, chunk.groups, eta, fixed.covariance)
        values = np.where(fixed.is_divergent | (fixed.is_aliased & mask_aliased), fixed.values, values)
        return fixed._replace(values=values, eta=eta if errors else fixed.eta, covariance=covariance)

    all_rows = Chunk(
        matrix.block,
        np.broadcast_to(0.0, matrix.block.shape[0]),
        offset=offset,
        groups=intercepts.indices if intercepts else None,
    )
    return RowPredictions._make(
        InMemoryDataset.split(all_rows, coding, max(family.outcome_count - 1, 1)).gather_chunks(
            integrate_chunk if model.random_intercept else predict_chunk
        )
    )


def _predict_limit(model: Model, X: Block, coding: Coding, eta: Floats, scale: str) -> tuple[Floats, Bools]:
    assert model.recession
    (directions, cone), is_divergent = model.recession, np.zeros(X.shape[0], bool)

    def compute_limit_signs(contrast: Floats) -> Floats:
        signs = cone.compute_signs(directions.project_rows(X, coding, contrast[:, None]))
        is_divergent[signs != 0] = True
        return signs

    if scale == "response":
        return model.metadata.family.predict_limit(eta, compute_limit_signs), is_divergent
    signs = np.array([compute_limit_signs(unit) for unit in np.eye(len(eta))])
    return np.where(signs == 0, eta, signs * np.inf), is_divergent


def _compute_variances(model: Model, eta: Floats, packed: Floats, scale: str) -> Floats:
    """Compute the variance of each quantity that has a Wald interval, from the covariance of ``eta``."""
    family, packed_indices = model.metadata.family, get_triangle_indices(model.shape[0])[2]
    if scale == "response" and isinstance(family, Ordinal):
        return compute_log_probability_variances(family, eta, packed)
    if scale != "response" or not model.metadata.has_classes:
        return np.asarray(packed[packed_indices.diagonal()])
    probabilities = family.predict(eta)  # the quantity is each class's log-odds against all the others
    variance, classes = np.empty_like(probabilities), np.arange(1, len(probabilities))[:, None]
    for class_index, complement in enumerate(_sum_other_classes(probabilities)):
        gradient = np.where(classes == class_index, 1.0, -probabilities[1:] / complement)
        variance[class_index] = sum(
            component * (packed[indices] * gradient).sum(axis=0)
            for component, indices in zip(gradient, packed_indices)
        )
    return variance


def _sum_other_classes(probabilities: Floats) -> Floats:
    """Compute each 1 − p without cancellation."""
    return np.array(
        [np.delete(probabilities, index, axis=0).sum(axis=0) for index in range(len(probabilities))]
    )


def compute_prediction_intervals(
    model: Model, predicted: RowPredictions, scale: str, interval: str, alpha: float
) -> dict[str, Floats]:
    """Compute intervals on the link scale, then transform them, so that they stay within the support."""
    family, eta, critical = (
        model.metadata.family,
        predicted.eta,
        model.compute_critical_values(alpha, predicted.df),
    )
    assert eta is not None and predicted.covariance is not None
    packed = np.where(predicted.is_divergent | predicted.is_aliased, np.nan, predicted.covariance)
    if scale == "response" and isinstance(family, Ordinal):
        return compute_class_intervals(model, eta, packed, critical)
    variance = _compute_variances(model, eta, packed, scale) + (
        model.dispersion if interval == "prediction" else 0
    )
    if scale == "response" and model.metadata.has_classes:
        probabilities = family.predict(eta)
        eta = np.log(probabilities / _sum_other_classes(probabilities))
    standard_error = model.compute_standard_errors(variance)
    half_width = critical * standard_error
    lower, upper = eta - half_width, eta + half_width
    if scale == "response":
        link = family.link
        standard_error = standard_error * np.abs(link.derivatives(eta)[0])
        if not link.unitless and link.name != "identity":  # the mean's range ends at η = 0
            lower, upper = (
                np.where(eta > 0, np.maximum(lower, 0.0), lower),
                np.where(eta < 0, np.minimum(upper, -0.0), upper),
            )
        endpoints = link.mean(lower), link.mean(upper)
        lower, upper = (np.clip(select(*endpoints), *family.support) for select in (np.minimum, np.maximum))
    return {"std_error": standard_error, "conf_low": lower, "conf_high": upper}
