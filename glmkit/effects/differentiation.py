"""Numerical derivatives of formula expressions."""

from collections.abc import Mapping

import numpy as np

from glmkit._typing import Floats, Ints
from glmkit.formula.expression import Expression, evaluate
from glmkit.tables import Column, find_missing_mask, take

_RELATIVE_STEPS = (1e-5, 1e-8, 1e-11)  # times the variable's standard deviation
_MIN_RELATIVE_SPREAD = 1e-9  # a smaller standard deviation, over the magnitude, is rounding error
_SMOOTHNESS_TOLERANCE = 1e-3  # on the relative difference between the one-sided derivatives


def differentiate(
    expression: Expression, columns: Mapping[str, Column], name: str, observed: Column
) -> Floats:
    """Differentiate ``expression`` with respect to the column ``name``, as (rows, outputs).

    Central differences are refined in rows of high curvature. At a kink or a discontinuity the result is the
    one-sided derivative of smaller magnitude. Rows in which ``name`` is missing get zero. The step is
    relative to the spread of ``observed``, the column's values before any setting made them constant.
    """
    x = np.asarray(columns[name])
    is_missing = find_missing_mask(x)
    rows = np.arange(len(x)) if is_missing is None else np.flatnonzero(~is_missing)
    if not len(rows):
        return np.zeros(evaluate(expression, columns).shape).reshape(len(x), -1)

    def evaluate_rows(indices: Ints, values: Floats) -> Floats:
        others = {key: take(column, indices) for key, column in columns.items() if key != name}
        return np.reshape(evaluate(expression, {**others, name: values}), (len(values), -1))

    scale, derivatives = _choose_scale(np.asarray(observed)), None
    for relative_step in _RELATIVE_STEPS:
        values = x[rows]
        step = np.full(len(rows), relative_step * scale)
        if relative_step == _RELATIVE_STEPS[-1]:  # a logarithm's curvature grows without limit near zero
            step = np.minimum(step, _RELATIVE_STEPS[0] * np.abs(values), out=step, where=values != 0)
        step = (values + np.maximum(step, 4 * np.abs(np.spacing(values)))) - values  # exact
        center = evaluate_rows(rows, values)
        left = (center - evaluate_rows(rows, values - step)) / step[:, None]
        right = (evaluate_rows(rows, values + step) - center) / step[:, None]
        central = (left + right) / 2
        is_smooth = np.abs(right - left).max(axis=1) <= _SMOOTHNESS_TOLERANCE * np.abs(central).max(axis=1)
        if derivatives is None:
            derivatives = np.zeros((len(x), center.shape[1]))
            derivatives[rows] = np.where(np.abs(left) < np.abs(right), left, right) + 0 * central  # keeps NaN
        derivatives[rows[is_smooth]], rows = central[is_smooth], rows[~is_smooth]
        if not len(rows):
            break
    assert derivatives is not None
    return derivatives


def _choose_scale(values: Floats) -> float:
    """Return the standard deviation of ``values`` or, if they are constant, their magnitude."""
    if not len(values := values[np.isfinite(values)]):
        return 1.0
    spread, magnitude = float(values.std()), float(np.abs(values).max())
    return spread if spread > _MIN_RELATIVE_SPREAD * magnitude else magnitude or 1.0
