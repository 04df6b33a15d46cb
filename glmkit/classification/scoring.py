"""Predictions paired with observed outcomes: in-sample, cross-validated, or on new rows."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from glmkit._typing import Bools, Floats, Ints
from glmkit.classification.folds import Folds, get_cluster_codes, select_fractions
from glmkit.classification.responses import encode_outcomes, include_reference_class
from glmkit.classification.sampling import Outcomes, Sample
from glmkit.design.dataset import Chunk, Dataset
from glmkit.design.matrix import Coding, ModelMatrix
from glmkit.design.threads import configure_numerics
from glmkit.effects.prediction_rows import read_prediction_rows
from glmkit.effects.row_predictions import predict_rows
from glmkit.errors import ConvergenceWarning, GlmkitError, warn
from glmkit.families import Family
from glmkit.formula.rows import as_numbers
from glmkit.model.base_fit import BaseFit
from glmkit.model.model import Model
from glmkit.model.option_columns import get_option_columns
from glmkit.observations.encoding import get_class_names
from glmkit.observations.ingestion import get_matrix_class_names, read_response_column
from glmkit.observations.observations import is_distributed
from glmkit.progress import Progress
from glmkit.solver.driver import fit_model
from glmkit.tables import Column, as_labels, open_table, read_row_option
from glmkit.tables.columns import Level
from glmkit.tables.row_options import flatten_row_options
from glmkit.validation import check_count

type RowValues = str | ArrayLike | None  # a column name, a Series or an array

IN_SAMPLE = "in-sample"


class ScoredRows(NamedTuple):
    """Rows are the last axis of every array."""

    predicted: Floats  # (classes, rows) probabilities, or (1, rows) expected counts
    observed: Floats  # proportions of the classes, or counts
    log_losses: Floats
    weights: Floats  # prior weights × `repeat_counts`
    repeat_counts: Floats  # frequency weights × trials
    clusters: Ints  # (dimensions, rows)
    source: str = IN_SAMPLE
    incomplete_count: int = 0
    aliased_count: int = 0  # held-out rows that need a column which is aliased in their training fold
    is_survey: bool = False  # if so, even whole-number weights are sampling weights

    def build_sample(self) -> Sample:
        has_rates = len(self.observed) == 1 and bool((self.observed % 1).any())
        return Sample.from_rows(self.weights, self.repeat_counts, self.clusters, has_rates or self.is_survey)

    def split_by_class(self) -> tuple[list[Outcomes], Ints]:
        """Split each row by observed class. Return each class's one-versus-rest outcomes, and the classes."""
        classes, rows = np.nonzero(self.observed)
        sample = self.build_sample().take(rows, self.observed[classes, rows])
        return [
            Outcomes((classes == index).astype(float), probabilities[rows], sample, is_binary=True)
            for index, probabilities in enumerate(self.predicted)
        ], classes


def score_rows(
    fit: BaseFit,
    data: Any,
    y: RowValues,
    *,
    weights: RowValues,
    offset: RowValues,
    cv: int | None,
    seed: int,
    repeats: int = 1,
    cluster: RowValues = None,
) -> list[ScoredRows]:
    """Score the rows that the arguments of `evaluate` select, once per repetition of cross-validation."""
    check_count("repeats", repeats)
    if repeats > 1 and cv is None:
        raise GlmkitError(f"repeats={repeats} repeats cross-validation. Pass cv= too.")
    if data is not None:
        if cv is not None:
            raise GlmkitError("cv= cross-validates the training rows. Pass either cv= or data, not both.")
        return [_score_new_rows(fit, data, y, weights, offset, cluster)]
    if any(value is not None for value in (y, weights, offset, cluster)):
        raise GlmkitError(
            "y=, weights=, offset= and cluster= describe new rows. Pass data too, or omit them."
        )
    if cv is None:
        return [_concatenate(_score_dataset(fit.model, fit.family, fit.observations.dataset), IN_SAMPLE)]
    check_count("cv", cv, least=2)
    check_count("seed", seed, least=0)
    source = f"{cv}-fold cross-validation" + (f", {repeats} repeats" if repeats > 1 else "")
    with Progress("Cross-validation", cv * repeats) as progress:
        return [_concatenate(_score_folds(fit, cv, seed + i, progress), source) for i in range(repeats)]


def _score_dataset(model: Model, family: Family, dataset: Dataset) -> list[ScoredRows]:
    with configure_numerics():
        return dataset.map_chunks(partial(_score_chunk, model, family, dataset.coding))


def _score_chunk(model: Model, family: Family, coding: Coding, chunk: Chunk) -> ScoredRows:
    matrix = ModelMatrix(chunk.X, coding)
    rows = predict_rows(model, matrix, chunk.offset, "response", errors=False, mask_aliased=False)
    predicted, aliased_count = rows.values, round(chunk.apply_counts(1.0 * rows.is_aliased).sum())
    observed = family.compute_sufficient_statistic(chunk.y)
    if not family.predicts_counts:
        predicted = include_reference_class(predicted)
        observed = np.concatenate([1 - observed.sum(axis=0, keepdims=True), observed])
    log_losses = _compute_log_losses(family, observed, predicted)
    return ScoredRows(
        predicted,
        observed,
        log_losses,
        chunk.get_weights(),
        count_repeats(chunk),
        get_cluster_codes(chunk),
        aliased_count=aliased_count,
        is_survey=model.metadata.is_survey,
    )


def count_repeats(chunk: Chunk) -> Floats:
    """Return the number of observations in each row: its frequency weight times its trials."""
    return chunk.apply_counts(np.ones(len(chunk.y)) if chunk.trials is None else chunk.trials)


def _compute_log_losses(family: Family, observed: Floats, predicted: Floats) -> Floats:
    """Compute each observation's negative log-probability, which is infinite for an impossible outcome."""
    if not family.predicts_counts:
        return 0.0 - (observed * np.log(np.where(observed > 0, predicted, 1.0))).sum(axis=0)
    [y], [means] = observed, predicted
    theta = family.natural(means)
    losses = family.cumulant(theta) - np.where(y > 0, y * theta, 0.0) - family.log_constant(y, 1.0, 1.0)
    return np.where(family.has_likelihood & (y % 1 == 0), losses, np.nan)


def _select_fold(folds: Folds, fold: int, is_training: bool, chunk: Chunk) -> Chunk:
    fractions = folds.compute_fold_fractions(chunk, fold)
    return select_fractions(chunk, 1 - fractions if is_training else fractions)


def _score_folds(fit: BaseFit, fold_count: int, seed: int, progress: Progress) -> list[ScoredRows]:
    dataset, metadata, parts = fit.observations.dataset, fit.model.metadata, []
    folds = Folds.from_dataset(dataset, fold_count, seed, fit.nobs)
    for fold in range(fold_count):
        training = dataset.transform_chunks(partial(_select_fold, folds, fold, True))
        validation = dataset.transform_chunks(partial(_select_fold, folds, fold, False))
        model = Model.from_estimate(fit_model(fit.specification, training, metadata.intercept), metadata)
        if not model.converged:
            warn(f"Without fold {fold + 1}: {model.warning_message}", ConvergenceWarning)
        parts += _score_dataset(model, model.metadata.family, validation)  # it has the fold's own θ
        progress.advance()
    return parts


def _concatenate(parts: Sequence[ScoredRows], source: str) -> ScoredRows:
    arrays = (np.concatenate(field, axis=-1) for field in zip(*(part[:-4] for part in parts)))
    aliased_count = sum(part.aliased_count for part in parts)
    return _check_predictions(ScoredRows._make([*arrays, source, 0, aliased_count, parts[0].is_survey]))


def _check_predictions(scored: ScoredRows) -> ScoredRows:
    """Reject rows without a valid prediction. They are the hardest, so omitting them biases every score."""
    predicted = scored.predicted
    prefix = f"of {predicted.shape[1]} rows ({scored.source})"
    if count := np.count_nonzero(~np.isfinite(predicted).all(axis=0)):
        raise GlmkitError(
            f"{count} {prefix} have no finite prediction: their training data are separated, or lack their "
            "level or combination of levels. Scores without them would be biased. Merge rare levels, or fit "
            "with penalty=gk.Ridge(alpha), which predicts every row. penalty='firth' resolves separation."
        )
    if count := np.count_nonzero((predicted < 0).any(axis=0)):
        raise GlmkitError(
            f"{count} {prefix} have a predicted mean outside the response's range, and cannot be scored. "
            "Fit with the family's default link."
        )
    return scored


def _get_cluster_names(fit: BaseFit) -> list[str]:
    """Return the columns that identify the clusters of ``fit``; for a survey, its strata and PSUs."""
    columns = get_option_columns(fit)
    if "psu" not in columns:
        return columns.get("cluster", [])
    names = [columns[option] for option in ("survey_strata", "psu") if option in columns]
    return [name for [name] in names] if all(names) else []


def _get_weight_names(fit: BaseFit, option: str, table: object) -> list[str]:
    """Return the column that ``option`` named. For a loaded fit it is optional in ``table``."""
    names = get_option_columns(fit).get(option, [])
    if fit.has_rows or not names:
        return names
    return [name for name in names if name in open_table(table).names]


def _score_new_rows(
    fit: BaseFit, data: Any, y: RowValues, weights: RowValues, offset: RowValues, cluster: RowValues
) -> ScoredRows:
    predicted, is_complete, index = _predict_new_rows(fit.model, data, offset)
    spec, row_count = fit.model.metadata.spec, len(is_complete)
    table = None if spec is None else data
    index = index if spec is not None or hasattr(data, "columns") else None

    def read_column(name: str, value: object) -> Column:
        return read_row_option(value, name, table, index, row_count)

    def read_weights(values: Sequence[object]) -> Floats:
        result = as_numbers("weights", read_column("weights", values[0])) if values else np.ones(row_count)
        if (result < 0).any() or np.isinf(result).any():
            raise GlmkitError("weights must be finite and non-negative.")
        return result

    if y is not None:
        response = (
            read_column("y", y) if isinstance(y, str) else read_response_column(y, "y", index, row_count)
        )
        column_names: Sequence[Level] | None = get_matrix_class_names(y)
    elif spec is not None:
        response, column_names = spec.evaluate_response(data), get_class_names(spec)
    else:
        raise GlmkitError("A fit to arrays needs the new rows' outcomes as well. Pass them as y=.")
    observed, repeat_counts = encode_outcomes(fit, response, column_names)
    if weights is None:
        repeat_counts = repeat_counts * read_weights(_get_weight_names(fit, "freq_weights", table))
    row_weights = repeat_counts * read_weights(
        _get_weight_names(fit, "weights", table) if weights is None else [weights]
    )

    cluster_values: Sequence[object] = []
    is_survey = fit.model.metadata.is_survey
    if cluster is not None:
        cluster_values = list(flatten_row_options({"cluster": cluster}).values())
    elif (names := _get_cluster_names(fit)) and table is not None:
        cluster_values = names if set(names) <= set(open_table(table).names) else []
    codes = [as_labels(read_column("cluster", value)).codes for value in cluster_values]
    if not codes and spec and spec.grouping and set(spec.grouping.variables) <= set(open_table(data).names):
        codes = [spec.evaluate_groups(data).codes]
    clusters = np.array(codes, np.intp).reshape(len(codes), row_count)
    if is_survey and cluster is None and len(clusters) == 2:  # PSUs are nested in their strata
        clusters = np.where(
            clusters.min(axis=0) < 0, -1, clusters[0] * (clusters[1].max() + 1) + clusters[1]
        )[None]

    is_complete &= ~np.isnan(row_weights) & (clusters >= 0).all(axis=0)
    if not len(rows := np.flatnonzero(is_complete & (row_weights > 0))):
        raise GlmkitError("No row of data is complete and has a positive weight. Check for missing values.")
    with configure_numerics():
        log_losses = _compute_log_losses(fit.family, observed, predicted)
    arrays = (a[..., rows] for a in (predicted, observed, log_losses, row_weights, repeat_counts, clusters))
    scored = _check_predictions(
        ScoredRows._make([*arrays, "new data", int(np.count_nonzero(~is_complete)), 0, is_survey])
    )
    return scored._replace(source=IN_SAMPLE) if _matches_training_rows(fit, scored) else scored


def _predict_new_rows(model: Model, data: Any, offset: RowValues) -> tuple[Floats, Bools, Any]:
    """Return the predictions, the mask of rows without missing predictors, and the rows' index."""
    if is_distributed(data):
        raise GlmkitError("New rows are scored in memory, and data is on Dask. Pass data.compute().")
    cases = read_prediction_rows(model, data, offset)
    with configure_numerics():
        values = predict_rows(model, cases.matrix, cases.offset, "response", errors=False).values
    is_complete = np.ones(len(cases.labels), bool) if cases.complete is None else cases.complete.copy()
    values = values if model.metadata.family.predicts_counts else include_reference_class(values)
    predicted = np.full((len(values), len(is_complete)), np.nan)
    predicted[:, is_complete] = values
    if cases.offset is not None:
        is_complete[np.flatnonzero(is_complete)[np.isnan(cases.offset)]] = False
    return predicted, is_complete, cases.labels


def _matches_training_rows(fit: BaseFit, scored: ScoredRows) -> bool:
    """Whether ``scored`` has the predictions and the outcome totals of the training rows, in any order."""
    if fit.training is None or fit.training.observations.dataset.row_count != len(scored.weights):
        return False
    training = _concatenate(_score_dataset(fit.model, fit.family, fit.observations.dataset), IN_SAMPLE)
    return np.allclose(np.sort(training.predicted), np.sort(scored.predicted), 1e-9, 0) and np.allclose(
        training.observed @ training.weights, scored.observed @ scored.weights
    )
