"""Goodness of fit: collinearity, explained variation and overdispersion."""

import numpy as np
import pandas as pd
from scipy import linalg

from glmkit._typing import Floats, FloatSeries
from glmkit.covariance.leverage import compute_unit_scores
from glmkit.design.dataset import Chunk
from glmkit.design.threads import configure_numerics
from glmkit.diagnostics.residuals import compute_means
from glmkit.errors import GlmkitError
from glmkit.families import Bernoulli
from glmkit.inference.anova import get_predictor_terms
from glmkit.inference.group_variance import compute_explained_variances
from glmkit.model.base_fit import BaseFit

_MIN_DISPERSION_RATIO, _MIN_Z_STATISTIC = 1.2, 2.326  # both must be reached; one-sided p < 0.01


@configure_numerics()
def vif(fit: BaseFit) -> pd.DataFrame:
    """Generalized variance inflation factors (Fox and Monette 1992), from the model's own covariance.

    Returns
    -------
    DataFrame
        By term: ``vif``, which does not depend on how a factor is coded; ``df``; and ``se_factor``, which is
        vif^(1/(2 df)), the growth in standard errors, and can be compared between terms. Terms that are
        aliased with one another have an infinite factor.
    """
    model, (predictor_count, column_count) = fit.model, fit.model.shape
    if model.recession or not model.has_standard_errors:
        raise GlmkitError(
            "Variance inflation needs finite estimates with standard errors. Use a converged "
            "maximum-likelihood fit or, on separated data, penalty='firth'."
        )
    terms = get_predictor_terms(model.metadata)
    term_indices = np.full(column_count, -1)
    for term_index, columns in enumerate(terms.values()):
        term_indices[columns] = term_index
    is_slope = (np.tile(term_indices, predictor_count) >= 0) & ~model.aliased
    has_model_covariance = model.has_model_covariance and model.dispersion > 0
    cholesky_factor = np.linalg.cholesky(
        model.covariance if has_model_covariance else fit.estimate.covariance
    )
    # Triangular factors of the covariance and its inverse avoid squaring the condition number.
    covariance_factor = _compute_triangular_factor(
        model.basis.to_model(cholesky_factor.T, predictor_count)[:, np.flatnonzero(is_slope)]
    )
    precision_factor = linalg.solve_triangular(
        covariance_factor, np.eye(len(covariance_factor)), trans="T", check_finite=False
    )
    term_masks = np.tile(term_indices, predictor_count)[is_slope] == np.arange(len(terms))[:, None]
    factors = np.exp(
        [
            _compute_log_gram_determinant(covariance_factor[:, mask])
            + _compute_log_gram_determinant(precision_factor[:, mask])
            for mask in term_masks
        ]
    )
    df = term_masks.sum(axis=1)
    factors[df == 0] = np.inf
    for alias in model.basis.aliases:
        if len(involved := np.setdiff1d(term_indices[alias != 0], -1)) > 1:
            factors[involved] = np.inf
    table = {"vif": factors, "df": df, "se_factor": factors ** (0.5 / np.maximum(df, 1))}
    return pd.DataFrame(table, pd.Index(list(terms), name="term"))


def _compute_log_gram_determinant(columns: Floats) -> float:
    """Return the log determinant of the Gram matrix of `columns`."""
    return 2 * np.log(np.abs(_compute_triangular_factor(columns).diagonal())).sum()


def _compute_triangular_factor(columns: Floats) -> Floats:
    return np.asarray(np.linalg.qr(columns, mode="r"))


def r_squared(fit: BaseFit) -> FloatSeries:
    """The measures of explained variation that suit the family, against the null model.

    Returns
    -------
    Series
        ``deviance``, the explained fraction of the null deviance, which is R² in a linear model. Where
        the dispersion is estimated, the same ``adjusted`` for degrees of freedom; otherwise ``mcfadden``,
        ``cox_snell`` and ``nagelkerke``, and ``tjur`` for a binary response. These four count each trial of
        a binomial response as an observation, so that grouping rows does not change them. Their null
        model has its own estimate of a negative binomial's θ. A model with a random intercept has instead the
        ``marginal`` and ``conditional`` fractions of the variance on the link scale.
    """
    if fit.model.random_intercept:
        return pd.Series(compute_explained_variances(fit), name="r_squared", dtype=float)
    if fit.model.pooling:
        raise GlmkitError("A pooled fit has no likelihood. Use r_squared() of each fit in fit.imputations.")
    family, null_deviance = fit.family, np.float64(fit.null_deviance or np.nan)
    explained_deviance = fit.null_deviance - fit.deviance
    measures = {"deviance": explained_deviance / null_deviance}
    if family.estimates_dispersion:
        df_null = fit.nobs - (fit.model.metadata.intercept is not None)
        measures["adjusted"] = 1 - fit.deviance / null_deviance * df_null / (fit.df_resid or np.nan)
    elif family.has_likelihood and (
        isinstance(family, Bernoulli) or (fit.model.has_result("llf") and not np.isnan(fit.llf))
    ):
        totals, is_binary = fit.totals, isinstance(family, Bernoulli)
        likelihood_ratio = 2 * (fit.llf - fit.llnull) if family.extra_parameter_count else explained_deviance
        null_loss = null_deviance + 2 * fit.saturated_loss if is_binary else np.float64(-2 * fit.llnull)
        cox_snell = -np.expm1(-likelihood_ratio / totals.weight)
        measures |= {"mcfadden": likelihood_ratio / null_loss, "cox_snell": cox_snell}
        measures["nagelkerke"] = cox_snell / -np.expm1(-null_loss / totals.weight)
        if is_binary and not fit.model.metadata.is_conditional:
            measures["tjur"] = _compute_tjur_r_squared(fit)
    return pd.Series(measures, name="r_squared", dtype=float)


def _compute_tjur_r_squared(fit: BaseFit) -> np.float64:
    """Return the mean prediction among events minus the mean prediction among non-events."""
    estimate, events = fit.estimate, fit.totals.statistic[0]
    family = estimate.family
    expanded_coefficients = estimate.likelihood.expand_coefficients(estimate.coef[None])

    def evaluate_chunk(chunk: Chunk) -> tuple[Floats, Floats]:
        mean = compute_means(family, chunk, chunk.compute_predictor(expanded_coefficients)[0])
        return chunk.compute_weighted_sum(mean * chunk.y), chunk.compute_weighted_sum(mean)

    with np.errstate(all="ignore"):
        among_events, overall = estimate.dataset.sum_chunks(evaluate_chunk)
        return np.float64(among_events / events - (overall - among_events) / (fit.totals.weight - events))


def build_overdispersion_note(fit: BaseFit) -> str:
    """Return a note for the summary if the response is significantly overdispersed, otherwise ''."""
    remedy = {
        "poisson": "family='negative_binomial' or 'quasipoisson'",
        "bernoulli": "family='quasibinomial'",
    }.get(fit.family.name)
    if remedy and fit.model.random_intercept:  # which has no quasi families
        remedy = (
            "family='negative_binomial'"
            if fit.family.name == "poisson"
            else "cluster= in place of the random intercept"
        )
    assumes_variance = fit.model.has_model_covariance and not fit.family.estimates_dispersion
    if not (remedy and assumes_variance and fit.has_likelihood_tests) or fit.model.metadata.is_conditional:
        return ""
    if isinstance(fit.family, Bernoulli) and fit.totals.saturated_loss <= 0:
        return ""  # the mean of a 0/1 response determines its variance
    ratio, z = _test_overdispersion(fit)
    if not (ratio >= _MIN_DISPERSION_RATIO and z > _MIN_Z_STATISTIC):
        return ""
    return (
        f"Overdispersed: the variance is {ratio:,.1f} times what the family allows (Pearson's dispersion), "
        f"so standard errors and p-values are too small. Use {remedy}."
    )


def _test_overdispersion(fit: BaseFit) -> tuple[float, float]:
    """Return Pearson's dispersion and a z statistic for its excess over 1."""
    estimate = fit.estimate
    family = estimate.family
    score_chunk = compute_unit_scores(estimate)  # its η includes any group's effect

    def evaluate_chunk(chunk: Chunk) -> tuple[Floats]:
        mean = compute_means(family, chunk, score_chunk(chunk).eta)
        row_weights = chunk.get_prior_weights()
        variance = family.variance(family.natural(mean))
        has_variance = variance > 0
        squared_residual = np.where(has_variance, row_weights * (chunk.y - mean) ** 2 / variance, 0.0)
        # A squared residual has a variance of up to 2 + 1/Var(count), so weight it by the inverse.
        precision = 1 / (2 + 1 / (row_weights * variance))
        return (
            chunk.apply_counts(
                np.array([has_variance, squared_residual, precision, precision * squared_residual])
            ).sum(axis=1),
        )

    with np.errstate(all="ignore"):
        [(nobs, pearson, precision, weighted)] = estimate.dataset.sum_chunks(evaluate_chunk)
    if (df := nobs - len(estimate.free_coef)) <= 0:
        return np.nan, np.nan
    return pearson / df, (weighted - precision * df / nobs) / np.sqrt(precision)
