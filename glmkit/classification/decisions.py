"""Decision rules that map probabilities to classes: thresholds and misclassification costs."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from glmkit._typing import Floats, Ints, LabelSeries
from glmkit.classification.metrics import count_by_prediction
from glmkit.classification.responses import get_classes, include_reference_class
from glmkit.classification.scoring import RowValues, score_rows
from glmkit.effects.prediction import predict
from glmkit.errors import GlmkitError
from glmkit.families.categorical import list_levels
from glmkit.model.base_fit import BaseFit
from glmkit.validation import check_amount

type Costs = pd.DataFrame | ArrayLike | None


def classify(
    fit: BaseFit,
    data: Any = None,
    *,
    threshold: float | None = None,
    costs: Costs = None,
    offset: RowValues = None,
) -> LabelSeries:
    """Predict each row's class, in the response's own labels.

    Parameters
    ----------
    data : table or array, optional
        New rows. By default, the rows that the fit was given.
    threshold : float, optional
        With two classes, predict the event where its probability is at least this. By default the
        most probable class is predicted.
    costs : DataFrame or array, optional
        The cost of each decision, with a row for each true class and a column for each predicted one.
        The class with the lowest expected cost is predicted. An array follows the fit's order of classes.
    offset : str, Series or array, optional
        As in `predict`.

    Returns
    -------
    Series
        One label for each input row; missing where the row has no prediction.
    """
    fit.model.metadata.check_unconditional("classify()")
    classes = get_classes(fit)
    predictions = predict(fit, data, offset=offset)
    probabilities = include_reference_class(np.atleast_2d(predictions.to_numpy().T))
    labels = pd.Series(classes, name=fit.model.metadata.response_name)
    labels = labels.take(select_classes(probabilities, classes, threshold, costs)).set_axis(predictions.index)
    has_prediction = np.asarray(~np.isnan(probabilities).any(axis=0))
    return labels if has_prediction.all() else labels.convert_dtypes().where(has_prediction)


def select_classes(
    predicted: Floats, classes: tuple[Hashable, ...], threshold: float | None, costs: Costs
) -> Ints:
    """Return the index of each row's class, from probabilities as (classes, rows)."""
    if threshold is None:
        if costs is not None:
            return (_read_cost_matrix(costs, classes).T @ predicted).argmin(axis=0)
        return predicted.argmax(axis=0) if len(classes) > 2 else (predicted[1] > predicted[0]).astype(np.intp)
    if costs is not None or len(classes) > 2:
        raise GlmkitError("threshold= is for two classes, and costs= for any number. Pass only one of them.")
    _check_probability("threshold", threshold)
    return (predicted[1] >= threshold).astype(np.intp)


def choose_threshold(
    fit: BaseFit,
    data: Any = None,
    y: RowValues = None,
    *,
    false_positive_cost: float | None = None,
    false_negative_cost: float | None = None,
    recall: float | None = None,
    precision: float | None = None,
    cv: int | None = None,
    seed: int = 0,
    weights: RowValues = None,
    offset: RowValues = None,
) -> float:
    """Choose the lowest probability at which to predict the event. Pass costs, a recall or a precision.

    Parameters
    ----------
    data, y, cv, seed, weights, offset
        The rows on which a recall or a precision is measured, as in `evaluate`.
    false_positive_cost, false_negative_cost : float, optional
        The threshold with the lowest expected cost is the first over their sum. Each defaults to 1.
    recall : float, optional
        The highest threshold that detects at least this fraction of the events.
    precision : float, optional
        The lowest threshold at which at least this fraction of the predicted events are true positives.

    Returns
    -------
    float
    """
    fit.model.metadata.check_unconditional("choose_threshold()")
    if len(get_classes(fit)) > 2:
        raise GlmkitError("A threshold needs two classes. For more, pass a matrix to classify(costs=).")
    has_costs = false_positive_cost is not None or false_negative_cost is not None
    if has_costs + (recall is not None) + (precision is not None) != 1:
        raise GlmkitError(
            "Pass exactly one aim: false_positive_cost= and false_negative_cost=, or recall=, or precision=."
        )
    if has_costs:
        positive_cost = 1.0 if false_positive_cost is None else false_positive_cost
        negative_cost = 1.0 if false_negative_cost is None else false_negative_cost
        check_amount("false_positive_cost", positive_cost, positive=True)
        check_amount("false_negative_cost", negative_cost, positive=True)
        return positive_cost / (positive_cost + negative_cost)
    name = "precision" if recall is None else "recall"
    target = _check_probability(name, precision if recall is None else recall)
    [scored] = score_rows(fit, data, y, weights=weights, offset=offset, cv=cv, seed=seed)
    values, non_events, events = (a[::-1] for a in count_by_prediction(scored.split_by_class()[0][1]))
    false_positives, true_positives = non_events.cumsum(), events.cumsum()
    if not true_positives[-1]:
        raise GlmkitError(f"The rows contain no event, so {name} is undefined. Pass rows with events.")
    achieved = true_positives / (true_positives + false_positives if recall is None else true_positives[-1])
    if not len(feasible := np.flatnonzero(achieved >= target - 1e-12)):
        raise GlmkitError(f"No threshold has a {name} of {target:g}. The highest is {achieved.max():.3g}.")
    # Midpoints between predictions, so that rounding cannot change a row's class.
    thresholds = (values + np.append(values[1:], 0.0)) / 2
    return float(thresholds[feasible[-1] if recall is None else feasible[0]])


def _check_probability(name: str, value: object) -> float:
    if not isinstance(value, int | float | np.number) or not 0 <= value <= 1:
        raise GlmkitError(f"{name} is {value!r}, but must be a number from 0 to 1.")
    return float(value)


def _read_cost_matrix(costs: Costs, classes: tuple[Hashable, ...]) -> Floats:
    k = len(classes)
    try:
        if isinstance(costs, pd.DataFrame):
            costs = costs.reindex(index=list(classes), columns=list(classes))
        matrix = np.asarray(costs, dtype=float)
    except TypeError, ValueError:
        matrix = np.zeros(0)
    if matrix.shape != (k, k) or not np.isfinite(matrix).all():
        raise GlmkitError(
            f"costs must be a {k}-by-{k} table of finite numbers, with a row for each true class and a "
            f"column for each predicted one: {list_levels(classes)}."
        )
    return matrix
