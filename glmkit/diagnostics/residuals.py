"""Residuals of the rows that were fitted."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from glmkit._typing import Floats, FloatSeries
from glmkit.covariance.leverage import compute_unit_scores
from glmkit.design.dataset import Chunk
from glmkit.diagnostics.ordinal import build_probability_function, compute_ordinal_residuals
from glmkit.diagnostics.quantile_residuals import compute_normal_scores
from glmkit.errors import GlmkitError
from glmkit.families import Family
from glmkit.model.base_fit import BaseFit
from glmkit.model.matched_sets import compute_fitted_probabilities
from glmkit.objectives.likelihood import UnitScores
from glmkit.solver.estimate import Estimate

RESIDUAL_KINDS = ("deviance", "pearson", "response", "quantile")


def residuals(fit: BaseFit, kind: str | None = None, *, seed: int | None = 0) -> FloatSeries | pd.DataFrame:
    """One residual for each row that was fitted; with ``freq_weights``, that of each of its repeats.

    Parameters
    ----------
    kind : {"deviance", "pearson", "response", "quantile"}, optional
        The first three are R's, and are zero in separated rows. Quantile residuals (Dunn and Smyth 1996)
        are standard normal if the model is right, and are randomized where the response is discrete.
        The default is ``"deviance"``, or ``"pearson"`` with ``strata()``, which has no deviance residuals.
    seed : int or None
        The seed of that randomization. None uses fresh entropy.

    Returns
    -------
    Series or DataFrame
        A categorical response has a column of response or Pearson residuals for each class; its deviance
        residuals have no sign, and it has no quantile residuals. An ordinal one has the same columns.
    """
    if kind is None:
        kind = "pearson" if fit.model.metadata.is_conditional else "deviance"
    if kind not in RESIDUAL_KINDS:
        raise GlmkitError(
            f"There is no residual of kind {kind!r}. Choose from {', '.join(map(repr, RESIDUAL_KINDS))}."
        )
    if seed is not None and (not isinstance(seed, int | np.integer) or seed < 0):
        raise GlmkitError(f"seed is {seed!r}, but must be a non-negative integer, or None.")
    if fit.model.metadata.is_conditional:
        return pd.Series(_compute_conditional_residuals(fit.estimate, kind), fit.row_labels, name=kind)
    family, metadata, dispersion = fit.family, fit.model.metadata, fit.dispersion
    entropy = np.random.SeedSequence(seed) if kind == "quantile" else None

    compute_derivatives = compute_unit_scores(fit.estimate)
    compute_probabilities = build_probability_function(fit) if family.has_thresholds else None

    def draw_uniforms(chunk: Chunk) -> Floats:
        # Each draw depends only on the row index, so the result is independent of the chunk boundaries.
        return np.random.Generator(np.random.PCG64(entropy).advance(int(chunk.start))).random(len(chunk.y))

    has_sampling_weights = fit.model.has_sampling_weights  # they do not change a row's distribution

    def evaluate_chunk(chunk: Chunk) -> Floats:
        if compute_probabilities and kind != "deviance":
            uniform_draws = draw_uniforms(chunk) if kind == "quantile" else None
            return compute_ordinal_residuals(chunk, compute_probabilities(chunk), kind, uniform_draws)
        derivatives = compute_derivatives(chunk)
        if kind == "deviance":
            return compute_deviance_residuals(family, chunk, derivatives)
        if kind == "pearson":
            return compute_pearson_residuals(family, chunk, derivatives)
        mean = compute_means(family, chunk, derivatives.eta)
        if kind == "response":
            return _encode_response(family, chunk) - mean
        chunk = chunk.drop_prior_weights() if has_sampling_weights else chunk
        return compute_normal_scores(family, chunk, mean, dispersion, draw_uniforms(chunk))

    values = gather_row_values(fit.estimate, evaluate_chunk)
    if values.ndim == 2:
        return pd.DataFrame(values.T, fit.row_labels, list(metadata.levels or ()), copy=False)
    return pd.Series(values, fit.row_labels, name=kind, copy=False)


def _compute_conditional_residuals(estimate: Estimate, kind: str) -> Floats:
    """Compare each outcome with its probability given its set's number of cases."""
    if kind not in ("response", "pearson"):
        raise GlmkitError(
            f"Conditional logistic regression (strata()) has no {kind} residuals, because a set's rows "
            "enter its likelihood only jointly. Use kind='pearson' or kind='response'."
        )
    rows, probabilities = compute_fitted_probabilities(estimate)
    differences = rows.y - probabilities
    if kind == "response":
        return differences
    with np.errstate(all="ignore"):
        precision = rows.get_prior_weights() / (probabilities * (1 - probabilities))
        return np.where(differences == 0, 0.0, differences * np.sqrt(precision))


def gather_row_values(estimate: Estimate, function: Callable[[Chunk], Floats]) -> Floats:
    """Apply `function` to each chunk and concatenate the results along the last (row) axis."""
    with np.errstate(all="ignore"):
        return estimate.dataset.gather_chunks(lambda chunk: (function(chunk),))[0]


def compute_means(family: Family, chunk: Chunk, eta: Floats) -> Floats:
    """Return each row's mean or class probabilities, with the limiting values in separated rows."""
    if family.constraint_count > 1:
        return family.compute_boundary_distance(chunk.y, eta, chunk.separated)
    mean = family.predict(eta)[0]
    return mean if chunk.separated is None else np.where(chunk.separated[0], chunk.y, mean)


def compute_pearson_residuals(family: Family, chunk: Chunk, derivatives: UnitScores) -> Floats:
    if family.constraint_count > 1:
        mean = compute_means(family, chunk, derivatives.eta)
        return np.where(
            mean > 0, (_encode_response(family, chunk) - mean) * np.sqrt(chunk.get_prior_weights() / mean), 0
        )
    score = derivatives.score[0]
    # A separated row has zero score and zero weight.
    magnitudes = np.where(score == 0, 0.0, score / np.sqrt(derivatives.weight[0]))
    return np.copysign(magnitudes, _compute_signs(family, derivatives))


def compute_deviance_residuals(family: Family, chunk: Chunk, derivatives: UnitScores) -> Floats:
    deviances = 2 * chunk.get_prior_weights() * (derivatives.loss - family.compute_saturated_loss(chunk.y))
    magnitudes = np.sqrt(np.abs(deviances))  # rounding can make a zero deviance negative
    return (
        magnitudes
        if family.constraint_count > 1
        else np.copysign(magnitudes, _compute_signs(family, derivatives))
    )


def _compute_signs(family: Family, derivatives: UnitScores) -> Floats:
    """Return values with the sign of y − μ. The score has the opposite sign under a decreasing link."""
    return (
        derivatives.score[0]
        if family.link.unitless
        else derivatives.score[0] * family.link.derivatives(derivatives.eta[0])[0]
    )


def _encode_response(family: Family, chunk: Chunk) -> Floats:
    return (
        chunk.y
        if family.constraint_count == 1
        else 1.0 * (chunk.y == np.arange(family.constraint_count)[:, None])
    )
