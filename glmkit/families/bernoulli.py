"""The Bernoulli family, which is also the binomial."""

from typing import Any, ClassVar

import numpy as np
from scipy import special

from glmkit._typing import Bools, Floats
from glmkit.errors import GlmkitError, warn
from glmkit.families.base import (
    MAX_DIRECT_PREDICTOR,
    NO_WEIGHT,
    CanonicalDerivatives,
    Family,
    Hessian,
    Response,
    RowDerivatives,
    sum_logs,
)
from glmkit.families.categorical import find_level, list_levels
from glmkit.families.links import Derivatives
from glmkit.families.poisson import find_non_count
from glmkit.tables import Column, Labels, as_labels


class Bernoulli(Family):
    """Binary outcomes, and successes out of a number of trials."""

    name = "bernoulli"
    support = (0.0, 1.0)
    canonical = "logit"
    links = convex_links = ("logit", "probit", "cloglog", "log", "identity")
    ratios: ClassVar = {"logit": "odds ratio", "log": "risk ratio", "cloglog": "hazard ratio"}
    predicts_labels = True

    def cumulant(self, theta: Floats) -> Floats:
        return np.logaddexp(0, theta)

    def mean(self, theta: Floats) -> Floats:
        return special.expit(theta)

    def variance(self, theta: Floats) -> Floats:
        return 0.25 / np.cosh(theta / 2) ** 2

    def third_cumulant(self, theta: Floats) -> Floats:
        odds = np.exp(-np.abs(theta))  # of the less likely outcome
        total = 1 + odds
        return np.copysign(odds * (1 - odds) / (total * total * total), -theta)

    def natural(self, mean: Floats) -> Floats:
        return special.logit(mean)

    def differentiate_natural(self, eta: Floats) -> Derivatives:
        return (self.link.log_odds or super().differentiate_natural)(eta)

    def compute_moments(self, y: Floats, theta: Floats, hessian: Hessian) -> RowDerivatives:
        # All is measured from the likelier outcome, so that nothing rounds to 1 and nothing is clipped.
        odds = np.abs(theta)
        np.exp(np.negative(odds, out=odds), out=odds)
        residual, total = y - ~np.signbit(theta), odds + 1.0
        loss = np.log(total) - ((total - 1) - odds) - residual * theta  # log1p, at half its cost
        tail = np.divide(odds, total, out=odds)
        variance = np.divide(tail, total, out=total) if hessian is not Hessian.NONE else NO_WEIGHT
        residual += np.copysign(tail, theta, out=tail)
        return RowDerivatives(loss, residual, variance)

    def evaluate_rows_summed(
        self, y: Floats, eta: Floats, hessian: Hessian, separated: Bools | None = None
    ) -> RowDerivatives:
        if (
            self.is_canonical and separated is not None
        ):  # a non-event whose odds underflow contributes nothing
            y, eta = y * ~separated[0], np.where(separated, -1000.0, eta)
        if not (self.is_canonical and eta.max() < MAX_DIRECT_PREDICTOR):
            return self.evaluate_rows(y, eta, hessian, separated)
        loss, mean, total = _compute_mean_directly(y, eta, needs_loss=True, may_sum_loss=True)
        variance = NO_WEIGHT if hessian is Hessian.NONE else np.divide(mean, total, out=total)
        return RowDerivatives(loss, np.subtract(y, mean, out=mean), variance)

    def compute_canonical_derivatives(
        self,
        y: Floats,
        theta: Floats,
        needs_loss: bool,
        needs_weight_derivative: bool,
        may_sum_loss: bool = False,
    ) -> CanonicalDerivatives:
        loss, mean, total = _compute_mean_directly(y, theta, needs_loss, may_sum_loss)
        variance, weight_derivative = np.divide(mean, total, out=total), NO_WEIGHT
        if needs_weight_derivative:
            weight_derivative = mean * -2
            weight_derivative += 1
            weight_derivative *= variance
        return CanonicalDerivatives(loss, y - mean, variance, weight_derivative)

    def compute_saturated_loss(self, y: Floats) -> Floats:
        is_binary = not (y * (1 - y)).sum()
        return np.zeros(len(y)) if is_binary else special.entr(y) + special.entr(1 - y)

    def log_constant(self, y: Floats, weights: Floats | float, dispersion: float) -> Floats | float:
        if isinstance(weights, float):
            return 0.0
        log_binomial_coefficient = -np.log1p(weights) - special.betaln(weights * y + 1, weights * (1 - y) + 1)
        return np.where((y > 0) & (y < 1), log_binomial_coefficient, 0.0)

    def read_response(
        self, column: Column, name: str, weights: Floats | None = None, level: Any = None
    ) -> Response:
        if not isinstance(column, Labels):
            if column.ndim == 1 and not np.count_nonzero((column != 0) & (column != 1)):
                return self._select_event(column, (0, 1), name, level)
            if column.ndim == 2 or (column.min() >= 0 and column.max() <= 1):
                if level is not None:
                    raise GlmkitError(f"The response {name!r} has no levels to choose from. Remove event=.")
                return (
                    self._read_counts(column, name)
                    if column.ndim == 2
                    else self._read_proportions(column, name, weights)
                )
            column = as_labels(column)
        return self._read_labels(column, name, level)

    def _read_labels(self, column: Labels, name: str, event: Any) -> Response:
        levels = column.levels
        if len(levels) > 2:
            raise GlmkitError(
                f"The response {name!r} has {len(levels)} values ({list_levels(levels)}), but the "
                f"{self.name} family needs two. Correct them, use family='categorical' for classes, or "
                "write cbind(successes, failures) for counts."
            )
        if len(levels) == 2:
            if event is None and levels in ((1, 0), (1, -1)):  # True and 1 are the event in any order
                event = levels[0]
            return self._select_event(column.codes.astype(float), levels, name, event)
        [only] = levels
        if only in (0, 1, -1):  # False and True among them
            pair = (False, True) if isinstance(only, bool) else (min(only, 0), 1)
            return self._select_event(np.full(len(column.codes), float(only == 1)), pair, name, event)
        if event is None:
            raise GlmkitError(
                f"The response {name!r} is {only!r} in every row, so it is not clear whether that is the "
                "event. Name the event with event=."
            )
        levels = (f"not {only}", only) if only == event else (only, event)
        return Response(self, np.full(len(column.codes), float(only == event)), levels=levels)

    def _select_event(self, y: Floats, levels: tuple[Any, ...], name: str, event: Any) -> Response:
        if event is None or find_level(levels, event, name, "event") == 1:
            return Response(self, y, levels=levels)
        return Response(self, 1 - y, levels=levels[::-1])

    def _read_proportions(self, y: Floats, name: str, weights: Floats | None) -> Response:
        if not self.estimates_dispersion and (value := find_non_count(y, weights)) is not None:
            if weights is None:
                raise GlmkitError(
                    f"The response {name!r} holds the proportion {value:g}, but not out of how many. Give "
                    "the trials as weights=, write cbind(successes, failures), or use family='quasibinomial'."
                )
            warn(
                f"The proportion {value:g} in {name!r} times its weight is not a whole number of successes. "
                "The weights should be the numbers of trials; otherwise use family='quasibinomial'."
            )
        return Response(self, y)

    def _read_counts(self, counts: Floats, name: str) -> Response:
        if counts.shape[1] != 2 or counts.min() < 0:
            description = (
                f"holds {counts.min():g}" if counts.shape[1] == 2 else f"has {counts.shape[1]} columns"
            )
            raise GlmkitError(
                f"The response {name!r} {description}. Give two counts, the successes and the failures."
            )
        if not self.estimates_dispersion and (value := find_non_count(counts.ravel(), None)) is not None:
            warn(f"The response {name!r} holds {value:g}, which is not a count. Use family='quasibinomial'.")
        trials = counts.sum(axis=1)
        return Response(self, counts[:, 0] / np.where(trials > 0, trials, 1), trials)


def _compute_mean_directly(
    y: Floats, theta: Floats, needs_loss: bool, may_sum_loss: bool
) -> tuple[Floats, Floats, Floats]:
    """Return the loss, the mean and 1 + exp θ, in fewer operations than `Bernoulli.compute_moments`."""
    odds = np.exp(theta)
    total, loss = odds + 1, NO_WEIGHT
    if needs_loss and may_sum_loss:
        loss = sum_logs(total) - np.vecdot(y, theta)[..., None]
    elif needs_loss:
        loss = np.log(total)
        loss -= y * theta
    return loss, np.divide(odds, total, out=odds), total
