"""Predictions for new rows, with standard errors and intervals."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmkit._typing import Bools, Floats
from glmkit.effects import conditional
from glmkit.effects.prediction_rows import Offset, PredictionRows, read_prediction_rows, read_training_rows
from glmkit.effects.random_intercepts import (
    RowIntercepts,
    check_random_effects,
    find_row_intercepts,
)
from glmkit.effects.row_predictions import RowPredictions, compute_prediction_intervals, predict_rows
from glmkit.errors import GlmkitError, SeparationWarning, warn
from glmkit.model.base_fit import BaseFit
from glmkit.model.coefficient_inference import check_alpha
from glmkit.model.model import Model
from glmkit.observations.observations import is_distributed
from glmkit.tables import open_table
lazy from glmkit.dask.prediction import predict_lazily


class PredictionOptions(NamedTuple):
    """The options of `predict`."""

    scale: str
    interval: str | None
    alpha: float

    @classmethod
    def from_options(cls, model: Model, scale: str, interval: str | None, alpha: float) -> PredictionOptions:
        if scale not in ("response", "link") or interval not in (None, "confidence", "prediction"):
            raise GlmkitError(
                f"Got scale={scale!r} and interval={interval!r}. "
                "scale is 'response' or 'link', and interval is None, 'confidence' or 'prediction'."
            )
        if interval == "prediction" and not model.metadata.family.is_quadratic:
            raise GlmkitError("Prediction intervals need a Gaussian model. Use interval='confidence'.")
        return cls(scale, interval, check_alpha(alpha) if interval else alpha)


def predict(
    fit: BaseFit,
    data: Any = None,
    *,
    scale: str = "response",
    interval: str | None = None,
    alpha: float = 0.05,
    offset: Offset = None,
    random_effects: str = "marginal",
) -> Any:
    """Predict one row for each input row.

    Parameters
    ----------
    data : table or array, optional
        New rows, in the form that the fit was given. By default, the rows that it was given.
    scale : {"response", "link"}
        Means or class probabilities, or linear predictors. That of an ordinal fit excludes the thresholds.
        With ``strata()``, the probability that the row is a case, given the number of cases in its set; or
        its log odds, up to a constant for its set.
    interval : {"confidence", "prediction"}, optional
        Add standard errors and Wald intervals: for the mean or, in a Gaussian model, for a new
        observation of weight 1.
    alpha : float
        One minus the intervals' coverage.
    offset : str, Series or array, optional
        The new rows' offset, if the fit had the ``offset`` option and it did not name a column.
    random_effects : {"marginal", "conditional", "zero"}
        For a model with ``(1 | group)``: average over the population of groups; use each row's own group's
        effect, and the average for a new or missing group; or predict for a group whose effect is zero.

    Returns
    -------
    Series or DataFrame
        A Series, or one column per class. With ``interval``, the columns ``estimate``, ``std_error``,
        ``conf_low`` and ``conf_high``, each over the classes if there are any. Incomplete rows are NaN,
        as are rows whose prediction the data do not determine. For a Dask table the result is a lazy
        Dask Series or table, and for a Dask array a lazy array with the same columns.
    """
    model, request = fit.model, PredictionOptions.from_options(fit.model, scale, interval, alpha)
    check_random_effects(model, random_effects, data)
    if data is None and offset is not None:
        raise GlmkitError("offset= describes new rows. Pass them as data= too, or leave it out.")
    if model.metadata.is_conditional and scale == "response":
        return _predict_within_sets(fit, data, interval, offset)
    lazy_input = (
        fit.get_training().observations.get_lazy_input()
        if data is None
        else (data, offset)
        if is_distributed(data)
        else None
    )
    if lazy_input is not None:
        collection, lazy_offset = lazy_input
        return predict_lazily(
            model, collection, lazy_offset, request, unseen="missing" if data is None else "raise"
        )
    rows = read_training_rows(fit) if data is None else read_prediction_rows(model, data, offset)
    intercepts = find_row_intercepts(
        fit, data, random_effects, rows.complete, rows.matrix.block.shape[0], interval is not None
    )
    predictions = predict_table(model, rows, request, intercepts)
    if model.metadata.is_conditional and len(model.basis.aliased):
        frame = fit.observations.frame if data is None else None
        source = open_table(frame.table if frame else data)
        predictions.loc[conditional.find_incomparable_rows(model, source, rows.matrix, rows.complete)] = (
            np.nan
        )
    return predictions


def _predict_within_sets(
    fit: BaseFit, data: Any, interval: str | None, offset: Offset
) -> pd.Series[float] | pd.DataFrame:
    if interval or is_distributed(data):
        cause = "have no intervals" if interval else "need whole sets, which Dask's partitions can split"
        raise GlmkitError(f"The probabilities of a strata() model {cause}. {conditional.LINK_REMEDY}")
    if data is None:
        labels = fit.observations.labels
        assert labels is not None
        values = conditional.predict_fitted_rows(fit, len(labels))
    else:
        matrix, offsets, complete, labels, _ = read_prediction_rows(fit.model, data, offset)
        values = conditional.predict_new_sets(fit, open_table(data), matrix, offsets, complete)
    return _label_predictions(fit.model, {"estimate": values[None]}, None, labels, "response")


def predict_table(
    model: Model, rows: PredictionRows, request: PredictionOptions, intercepts: RowIntercepts | None = None
) -> pd.Series[float] | pd.DataFrame:
    scale, interval, alpha = request
    with np.errstate(all="ignore"):
        predicted = predict_rows(
            model, rows.matrix, rows.offset, scale, errors=interval is not None, intercepts=intercepts
        )
        if interval == "prediction" and model.random_intercept:
            predicted = _add_group_variance(model, predicted, intercepts)
        if rows.validate and not predicted.is_finite.all():
            return predict_table(model, rows.validate(), request)
        results = {"estimate": predicted.values}
        if interval:
            results |= compute_prediction_intervals(model, predicted, scale, interval, alpha)
    _warn_about_nan_predictions(model, predicted)
    return _label_predictions(model, results, rows.complete, rows.labels, scale)


def _add_group_variance(
    model: Model, predicted: RowPredictions, intercepts: RowIntercepts | None
) -> RowPredictions:
    """Add the variance of a new group's intercept, for the prediction interval of an observation in it."""
    assert model.random_intercept and predicted.covariance is not None
    is_new = True if intercepts is None else intercepts.indices < 0
    return predicted._replace(
        covariance=predicted.covariance + is_new * model.random_intercept.sd**2,
        df=None if predicted.df is None else np.where(is_new, model.df_test, predicted.df),
    )


def build_empty_predictions(model: Model, request: PredictionOptions) -> pd.Series[float] | pd.DataFrame:
    """Build an empty result that has the columns of any prediction for ``request``."""
    family, names = model.metadata.family, ["estimate", "std_error", "conf_low", "conf_high"]
    values = np.zeros((family.outcome_count if request.scale == "response" else family.predictor_count, 0))
    results = dict.fromkeys(names if request.interval else names[:1], values)
    return _label_predictions(model, results, None, pd.RangeIndex(0), request.scale)


def _warn_about_nan_predictions(model: Model, predicted: RowPredictions) -> None:
    if len(model.basis.aliased) and (nan_count := np.count_nonzero(predicted.is_aliased)):
        warn(
            f"{nan_count} predictions are NaN: they need a coefficient that is aliased, such as that of a "
            "combination of levels which the fit never saw. Simplify the model to predict those rows."
        )
    if model.recession:
        is_undetermined = (
            np.isnan(predicted.values).any(axis=0) & predicted.is_divergent & ~predicted.is_aliased
        )
        if nan_count := np.count_nonzero(is_undetermined):
            cause = (
                "the saved coefficients and levels do not determine their limit. Saving the original fit "
                "with include_separation_faces=True can determine more, but reveals training rows"
                if model.recession.cone.is_redacted
                else "do not determine their limit"
            )
            warn(
                f"{nan_count} predictions are NaN: the data are separated, and {cause}. "
                f"penalty={model.separation_remedy} predicts every row.",
                SeparationWarning,
            )


def _label_predictions(
    model: Model, results: dict[str, Floats], complete: Bools | None, labels: pd.Index[Any], scale: str
) -> pd.Series[float] | pd.DataFrame:
    values = np.concatenate(list(results.values())) if len(results) > 1 else results["estimate"]
    metadata = model.metadata
    if complete is not None:
        values, complete_values = np.full((len(values), len(labels)), np.nan), values
        values[:, complete] = complete_values
    columns: Any = list(results)
    if metadata.levels and (metadata.has_classes if scale == "link" else metadata.predicts_classes):
        classes = list(metadata.levels[scale == "link" :])
        columns = classes if len(results) == 1 else pd.MultiIndex.from_product([columns, classes])
    elif len(results) == 1:
        return pd.Series(values[0], labels, name=metadata.response_name, copy=False)
    return pd.DataFrame(values.T, labels, columns, copy=False)
