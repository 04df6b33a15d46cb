"""Discrimination, net benefit and calibration coefficients of weighted predictions."""

import numpy as np
from scipy import special

from glmkit._typing import Floats, Ints
from glmkit.classification.sampling import Outcomes
from glmkit.design.blocks import DenseBlock
from glmkit.design.dataset import Chunk, InMemoryDataset
from glmkit.design.matrix import Coding
from glmkit.design.threads import configure_numerics
from glmkit.families import Bernoulli, Poisson
from glmkit.solver.driver import fit_model
from glmkit.solver.estimate import Status
from glmkit.solver.specification import FitSpecification


def count_by_prediction(outcomes: Outcomes) -> tuple[Floats, Floats, Floats]:
    """Return the distinct predictions in increasing order, and the weights of non-events and events."""
    values, indices = np.unique(outcomes.predicted, return_inverse=True)
    return values, *_sum_by_outcome(outcomes, indices)


def _sum_by_outcome(outcomes: Outcomes, indices: Ints) -> tuple[Floats, Floats]:
    weights, observed = outcomes.sample.weights, outcomes.observed
    return np.bincount(indices, weights * (1 - observed)), np.bincount(indices, weights * observed)


def compute_placements(weights: Floats) -> Floats:
    """Compute the fraction of a class's ``weights`` below each distinct prediction, with ties as halves."""
    return (weights.cumsum() - weights / 2) / weights.sum()


def compute_auc(outcomes: Outcomes) -> tuple[float, Floats]:
    """Return the AUC and its derivative in each row's weight. Both are NaN without both outcomes."""
    indices = np.unique(outcomes.predicted, return_inverse=True)[1]
    non_events, events = _sum_by_outcome(outcomes, indices)
    if not events.any() or not non_events.any():
        return np.nan, np.full(len(indices), np.nan)
    event_placements, non_event_placements = compute_placements(non_events), 1 - compute_placements(events)
    auc = float(np.average(event_placements, weights=events))
    return auc, np.where(
        outcomes.observed,
        (event_placements - auc)[indices] / events.sum(),
        (non_event_placements - auc)[indices] / non_events.sum(),
    )


def compute_net_benefit(outcomes: Outcomes, thresholds: Floats) -> dict[str, Floats]:
    """Compute the net benefit (Vickers and Elkin 2006) of the model and of the two default strategies."""
    values, *weights = count_by_prediction(outcomes)
    tail_sums = np.cumulative_sum(np.array(weights)[:, ::-1], axis=1, include_initial=True)[:, ::-1]
    false_positives, true_positives = tail_sums / outcomes.sample.weights.sum()
    indices, odds = np.searchsorted(values, thresholds), thresholds / (1 - thresholds)
    return {
        "threshold": thresholds,
        "net_benefit": true_positives[indices] - odds * false_positives[indices],
        "treat_all": true_positives[0] - odds * false_positives[0],
        "treat_none": np.zeros(len(thresholds)),
    }


class Calibration:
    """The regression of outcomes on the logit of predicted risks, or on the log of predicted counts.

    ``intercept`` is estimated with the slope fixed at 1, and ``slope`` with a free intercept.
    """

    def __init__(self, outcomes: Outcomes) -> None:
        observed, predicted, sample, is_binary = outcomes
        self._family = Bernoulli() if is_binary else Poisson()
        self._is_model_based = is_binary and sample.is_simple  # counts can be overdispersed
        with np.errstate(divide="ignore"):
            eta = special.logit(predicted) if is_binary else np.log(predicted)
        # A correct prediction on the boundary is unchanged by recalibration. A wrong one makes it undefined.
        is_finite = np.isfinite(eta)
        rows = slice(None) if is_finite.all() else np.flatnonzero(is_finite)
        self._eta, self._observed, self._sample = eta[rows], observed[rows], sample.take(rows)
        self._columns = np.stack([np.ones(len(self._eta)), self._eta])
        self.intercept = self.slope = np.nan
        if is_finite.any() and (observed == predicted)[~is_finite].all():
            self.intercept, self.slope = self._fit_intercept(1.0), self._fit_last_coefficient(2, None)

    def compute_variances(self) -> tuple[float, float]:
        """Compute the variances of `intercept` and `slope`."""
        free_intercept = self._fit_intercept(self.slope) if np.isfinite(self.slope) else np.nan
        return (
            self._compute_variance(self._columns[:1], self.intercept + self._eta),
            self._compute_variance(self._columns, free_intercept + self.slope * self._eta),
        )

    def _fit_intercept(self, slope: float) -> float:
        return self._fit_last_coefficient(1, slope * self._eta)

    def _fit_last_coefficient(self, column_count: int, offset: Floats | None) -> float:
        """Fit the first columns. Return the last coefficient, or NaN if it is not finite."""
        weights = self._sample.weights / self._sample.weights.mean()
        chunk = Chunk(DenseBlock(self._columns[:column_count].T), self._observed, weights, offset)
        estimate = fit_model(
            FitSpecification(self._family), InMemoryDataset.split(chunk, Coding(column_count))
        )
        if estimate.status is not Status.CONVERGED or len(estimate.basis.aliased):
            return np.nan
        return float(estimate.basis.to_model(estimate.coef, 1)[-1])

    def _compute_variance(self, columns: Floats, eta: Floats) -> float:
        if not len(eta) or np.isnan(eta).any():
            return np.nan
        with configure_numerics():
            means, variances = self._family.mean(eta), self._family.variance(eta)
            if self._is_model_based:
                return float(np.linalg.inv(columns * (self._sample.weights * variances) @ columns.T)[-1, -1])
            return self._sample.compute_sandwich_variance(columns, self._observed - means, variances)
