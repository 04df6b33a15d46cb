"""Case-deletion diagnostics, by the one-step Newton approximation (Pregibon 1981)."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from glmkit._typing import Floats
from glmkit.covariance.leverage import (
    Leverage,
    compute_leverages,
    compute_product_traces,
)
from glmkit.design.blocks import compute_outer_products
from glmkit.design.dataset import Chunk
from glmkit.diagnostics.ordinal import compute_bound_leverages, multiply_cut_point_scores
from glmkit.diagnostics.residuals import (
    compute_deviance_residuals,
    compute_pearson_residuals,
    gather_row_values,
)
from glmkit.errors import GlmkitError
from glmkit.model.base_fit import BaseFit
from glmkit.solver.estimate import Estimate


def influence(fit: BaseFit) -> pd.DataFrame:
    """Leverage and influence of each row that was fitted; with ``freq_weights``, of each of its repeats.

    All use the model's own covariance, whatever ``cov`` was. On separated data they describe the limiting
    model, on which the separated rows have no influence.

    Returns
    -------
    DataFrame
        ``hat`` and ``cooks_distance`` and, unless the response is categorical or ordinal, the standardized
        residuals ``std_pearson`` and ``std_deviance``. A row of leverage 1 has NaN in all but ``hat``.
    """
    estimate = _require_standard_errors(fit)
    dispersion = fit.dispersion
    has_classes = fit.model.metadata.predicts_classes
    family = estimate.family
    compute_leverage = _select_leverages(estimate)
    parameter_count = max(len(estimate.free_coef), 1)

    def evaluate_chunk(chunk: Chunk) -> Floats:
        row_leverage = compute_leverage(chunk)
        hat, (score, has_unit_leverage) = row_leverage.hat, row_leverage.inflate_scores(1.0)
        columns = [
            hat,
            compute_product_traces(compute_outer_products(score), row_leverage.variance, len(score))
            / (dispersion * parameter_count),
        ]
        if not has_classes:
            standard_error = np.sqrt(dispersion * (1 - hat))
            columns += [
                compute_residuals(family, chunk, row_leverage.scores) / standard_error
                for compute_residuals in _RESIDUAL_FUNCTIONS
            ]
        values = np.array(columns)
        values[1:, has_unit_leverage] = np.nan
        return values

    values = gather_row_values(estimate, evaluate_chunk)
    names = ["hat", "cooks_distance", "std_pearson", "std_deviance"]
    return pd.DataFrame(values.T, fit.row_labels, names[: len(values)], copy=False)


def dfbetas(fit: BaseFit, *, scaled: bool = True) -> pd.DataFrame:
    """Each observation's influence on each coefficient: the estimate minus the leave-one-out estimate.

    This is exact for a linear model, and a one-step approximation otherwise.

    Parameters
    ----------
    scaled : bool
        Whether to divide by the model-based standard error. A dispersion in it is estimated without the
        observation.

    Returns
    -------
    DataFrame
        One row for each row that was fitted, and a column for each coefficient. Rows of leverage 1 are NaN,
        as are coefficients that are aliased or not finite.
    """
    estimate, model = _require_standard_errors(fit), fit.model
    predictor_count, df_resid, dispersion = model.shape[0], model.df_resid, model.dispersion
    family, compute_leverage = estimate.family, _select_leverages(estimate)
    sensitivity = model.basis.to_model(estimate.covariance, predictor_count).T  # to the working score
    errors = np.sqrt(np.abs(model.basis.to_model(sensitivity, predictor_count).diagonal())) if scaled else 1.0
    is_finite = np.pad(np.isfinite(model.coefficients[0]), (0, model.auxiliary_count))
    sensitivity = (sensitivity / np.where(is_finite, errors, np.nan)[:, None])[: len(model.aliased)][
        model.metadata.reported
    ]
    expanded_coefficients = estimate.likelihood.expand_coefficients(sensitivity)
    auxiliary = estimate.likelihood.layout.get_auxiliary(sensitivity)

    def evaluate_chunk(chunk: Chunk) -> Floats:
        row_leverage = compute_leverage(chunk)
        score, has_unit_leverage = row_leverage.inflate_scores(1.0)
        if scaled and family.estimates_dispersion:
            pearson = compute_pearson_residuals(family, chunk, row_leverage.scores)
            deleted_pearson = pearson**2 / (1 - row_leverage.hat)
            score /= np.sqrt((df_resid * dispersion - deleted_pearson) / (df_resid - 1))
        score[:, has_unit_leverage] = np.nan
        changes = np.einsum("kmn,mn->kn", chunk.compute_predictor(expanded_coefficients, offset=False), score)
        return (
            changes + multiply_cut_point_scores(chunk, auxiliary, score) if family.has_thresholds else changes
        )

    values = gather_row_values(estimate, evaluate_chunk)
    return pd.DataFrame(values.T, fit.row_labels, fit.build_coefficient_index(), copy=False)


_RESIDUAL_FUNCTIONS = compute_pearson_residuals, compute_deviance_residuals


def _select_leverages(estimate: Estimate) -> Callable[[Chunk], Leverage]:
    return (compute_bound_leverages if estimate.family.has_thresholds else compute_leverages)(estimate)


def _require_standard_errors(fit: BaseFit) -> Estimate:
    if fit.model.random_intercept:
        raise GlmkitError(
            "Influence measures are not available with a random intercept, whose rows are not independent. "
            "Look at residuals() and group_effects(), or fit again without a group."
        )
    if not (estimate := fit.estimate).has_standard_errors:
        raise GlmkitError(
            f"Influence measures need a fit with standard errors, which this {estimate.method.name} fit "
            "lacks. Use a converged maximum-likelihood or Firth fit."
        )
    return estimate
