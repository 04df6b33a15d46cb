"""The AUC, Brier score and calibration coefficients of many sets of predictions at once."""

from typing import NamedTuple

import numpy as np
from scipy import special

from glmkit._typing import Bools, Floats
from glmkit.classification.metrics import compute_placements
from glmkit.families import Bernoulli, Hessian
from glmkit.objectives.objective import Evaluation, Objective
from glmkit.solver.newton import minimize
from glmkit.solver.step_solvers import Direction
from glmkit.tolerances import MAX_INNER_ITERATIONS, MIN_RELATIVE_PIVOT

METRIC_NAMES = ("auc", "brier", "calibration_intercept", "calibration_slope")


def compute_metrics(observed: Floats, predicted: Floats, weights: Floats, tolerance: float) -> Floats:
    """Score (models, rows) predictions of 0/1 outcomes under each of the (sets, models, rows) ``weights``.

    Return (sets, models, `METRIC_NAMES`), with NaN for an undefined score. ``tolerance`` bounds the last
    Newton step of the calibration coefficients.
    """
    metrics = np.empty((*weights.shape[:2], len(METRIC_NAMES)))
    for index, row in enumerate(predicted):
        values, ranks = np.unique(row, return_inverse=True)
        cells = 2 * ranks + observed.astype(np.intp)
        for set_index, row_weights in enumerate(weights[:, index]):
            non_events, events = np.bincount(cells, row_weights, 2 * len(values)).reshape(-1, 2).T
            metrics[set_index, index, 0] = compute_placements(non_events) @ events / events.sum()
    metrics[..., 1] = np.vecdot(weights, (observed - predicted) ** 2) / weights.sum(axis=-1)

    logits = special.logit(predicted)
    is_boundary = ~np.isfinite(logits)
    for set_index in range(len(weights)):
        set_weights: Floats = weights[set_index]
        is_defined = np.ones(len(predicted), bool)
        # As in `Calibration`: a correct prediction of 0 or 1 is ignored, and a wrong one has no calibration.
        if is_boundary.any():
            is_defined = ~(is_boundary & (observed != predicted) & (set_weights > 0)).any(axis=1)
            logits[is_boundary], set_weights = 0.0, set_weights * ~is_boundary
        for parameter_count in (1, 2):
            objective = _CalibrationObjective(observed, logits, set_weights, parameter_count)
            metrics[set_index, :, 1 + parameter_count] = np.where(
                is_defined, _fit_last_coefficient(objective, tolerance), np.nan
            )
    metrics[:, np.isnan(predicted).any(axis=1)] = np.nan
    return metrics


class _CalibrationObjective(Objective):
    """Logistic regressions on each model's logits: of an intercept with the slope fixed at 1, or of both."""

    has_exact_hessian, hessian_cost = True, 0.0

    def __init__(self, observed: Floats, logits: Floats, weights: Floats, parameter_count: int) -> None:
        self.observed, self.logits, self.weights = observed, logits, weights
        self.parameter_count = parameter_count

    @property
    def metric(self) -> Floats:
        return np.eye(self.parameter_count)

    def select_problems(self, mask: Bools) -> Objective:
        return _CalibrationObjective(
            self.observed, self.logits[mask], self.weights[mask], self.parameter_count
        )

    def evaluate(self, coef: Floats, hessian: Hessian = Hessian.OBSERVED) -> Evaluation:
        logits, weights = self.logits, self.weights
        eta = coef[:, :1] + (logits if self.parameter_count == 1 else coef[:, 1:] * logits)
        loss, residual, variance = Bernoulli().compute_moments(self.observed, eta, Hessian.OBSERVED)
        columns = [weights] if self.parameter_count == 1 else [weights, weights * logits]
        gradient = -np.stack([np.vecdot(residual, column) for column in columns], axis=1)
        moments = [np.vecdot(variance, column) for column in columns]
        if self.parameter_count == 2:
            moments += [moments[1], np.vecdot(variance * logits, columns[1])]
        matrices = np.stack(moments, axis=1).reshape(len(coef), self.parameter_count, -1)
        return Evaluation(coef, np.vecdot(loss, weights), gradient, matrices)


class _StepCriterion(NamedTuple):
    """The largest change in a coefficient, which does not vanish on separated data."""

    tolerance: float
    requires_hessian: bool = True

    def measure_step(self, current: Evaluation, direction: Direction) -> Floats:
        return np.abs(direction.step).max(axis=1)


def _fit_last_coefficient(objective: _CalibrationObjective, tolerance: float) -> Floats:
    start = np.tile([0.0, 1.0][: objective.parameter_count], (len(objective.logits), 1))
    solution = minimize(objective, start, _StepCriterion(tolerance), max_iter=3 * MAX_INNER_ITERATIONS)
    diagonal_product = solution.hessian.diagonal(axis1=1, axis2=2).prod(axis=1)
    is_identified = np.linalg.det(solution.hessian) > MIN_RELATIVE_PIVOT * diagonal_product
    return np.where(solution.converged & is_identified, solution.coef[:, -1], np.nan)
