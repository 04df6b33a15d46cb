"""The categorical family: softmax over K classes, with the reference class's η fixed at zero."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any, ClassVar

import numpy as np
from scipy import special

from glmkit._typing import Bools, Floats
from glmkit.errors import GlmkitError
from glmkit.families.base import (
    MAX_DIRECT_PREDICTOR,
    NO_WEIGHT,
    Family,
    Hessian,
    Response,
    RowDerivatives,
    sum_logs,
)
from glmkit.tables import Column, Labels, as_labels

_EXCLUDED_PREDICTOR = -1e300  # the η of a class whose probability has reached zero


class Categorical(Family):
    """One of several unordered classes. Responses are codes, with 0 for the reference class."""

    name = "categorical"
    support = (0.0, 1.0)
    canonical = "logit"
    links = ("logit",)
    ratios: ClassVar = {"logit": "relative-risk ratio"}
    predicts_labels = has_class_codes = True

    def __init__(self, link: str | None = None, n_classes: int = 2) -> None:
        super().__init__(link)
        self.n_classes = self.constraint_count = n_classes
        self.predictor_count = n_classes - 1

    def cumulant(self, theta: Floats) -> Floats:
        return special.logsumexp(_prepend_reference(theta), axis=-2, keepdims=True)

    def mean(self, theta: Floats) -> Floats:
        return self.predict(theta)[..., 1:, :]

    def variance(self, theta: Floats) -> Floats:
        mean = self.mean(theta)
        return _pack_covariances(mean, 1 - mean)

    def third_cumulant(self, theta: Floats) -> Floats:
        raise NotImplementedError("It has three class axes; differentiate_weight gives its one use.")

    def natural(self, mean: Floats) -> Floats:
        return np.log(mean / (1 - mean.sum(axis=0)))

    def log_constant(self, y: Floats, weights: Floats | float, dispersion: float) -> float:
        return 0.0

    def compute_saturated_loss(self, y: Floats) -> Floats:
        return np.zeros(len(y))

    def compute_sufficient_statistic(self, y: Floats) -> Floats:
        return self.build_indicators(y)[1:]

    def build_indicators(self, y: Floats) -> Floats:
        return (y == np.arange(self.n_classes, dtype=y.dtype)[:, None]).astype(float)

    def evaluate_rows(
        self, y: Floats, eta: Floats, hessian: Hessian = Hessian.EXPECTED, separated: Bools | None = None
    ) -> RowDerivatives:
        eta = _prepend_reference(eta)
        if separated is not None:
            eta[:, separated] = _EXCLUDED_PREDICTOR
        eta -= eta.max(axis=1, keepdims=True)
        odds, observed = np.exp(eta), self.build_indicators(y)
        # The other classes are summed apart from the likeliest, so that 1 − μ keeps its digits.
        is_largest = np.floor(odds)
        remainder = (odds - is_largest).sum(axis=1, keepdims=True) + (
            is_largest.sum(axis=1, keepdims=True) - 1
        )
        loss = np.log1p(remainder) - np.einsum("bkn,kn->bn", eta, observed)[:, None]
        normalizer, odds, observed = 1 / (1 + remainder), odds[:, 1:], observed[1:]
        score = (observed - odds + observed * remainder) * normalizer
        return RowDerivatives(
            loss,
            score,
            _pack_covariances(odds * normalizer, (1 - odds + remainder) * normalizer)
            if hessian is not Hessian.NONE
            else NO_WEIGHT,
        )

    def evaluate_rows_summed(
        self, y: Floats, eta: Floats, hessian: Hessian, separated: Bools | None = None
    ) -> RowDerivatives:
        if separated is not None or not eta.max() < MAX_DIRECT_PREDICTOR:
            return self.evaluate_rows(y, eta, hessian, separated)
        mean, observed = np.exp(eta), self.compute_sufficient_statistic(y)
        total = mean.sum(axis=1, keepdims=True, initial=1.0)
        loss = sum_logs(total) - np.vecdot(eta, observed).sum(axis=1)[:, None, None]
        mean *= np.reciprocal(total, out=total)
        weight = NO_WEIGHT if hessian is Hessian.NONE else _pack_covariances(mean, 1 - mean)
        return RowDerivatives(loss, np.subtract(observed, mean, out=mean), weight)

    def differentiate_weight(self, eta: Floats, variances: Floats) -> Floats:
        mean, m = self.mean(eta), self.predictor_count
        adjusted = np.zeros_like(mean)  # diag(variances) − 2 variances μ
        for k, (a, b) in enumerate(zip(*np.triu_indices(m))):
            adjusted[:, a] += variances[:, k] * ((a == b) - 2 * mean[:, b])
            if a != b:
                adjusted[:, b] -= 2 * variances[:, k] * mean[:, a]
        return mean * (adjusted - (mean * adjusted).sum(axis=1, keepdims=True))

    def compute_null_predictor(self, average: Floats) -> Floats:
        probabilities = np.maximum(np.append(1 - average.sum(), average), 1e-9)  # a sample may lack a class
        return np.log(probabilities[1:] / probabilities[0])

    def compute_working_response(self, y: Floats, average: Floats) -> Floats:
        observed = self.build_indicators(y)
        initial_mean = (observed + self.predict(self.compute_null_predictor(average)[:, None])) / 2
        z = np.log(initial_mean) + observed / initial_mean
        return z[1:] - z[0]

    def predict(self, eta: Floats) -> Floats:
        return _softmax(_prepend_reference(eta))

    def build_separation_constraints(self, y: Floats) -> tuple[Floats, Bools]:
        """Return one constraint for each class: the η of the row's own class less that class's."""
        observed = self.build_indicators(y)
        return observed[None, 1:] - np.eye(self.n_classes)[:, 1:, None], observed == 0

    def compute_boundary_distance(self, y: Floats, eta: Floats, separated: Bools | None = None) -> Floats:
        eta = _prepend_reference(eta)
        return _softmax(eta if separated is None else np.where(separated, _EXCLUDED_PREDICTOR, eta))

    def predict_limit(self, eta: Floats, get_limit: Callable[[Floats], Floats]) -> Floats:
        unit = np.eye(self.n_classes)[:, 1:]
        limits = {(a, b): get_limit(unit[a] - unit[b]) for a, b in combinations(range(self.n_classes), 2)}
        is_dominated = np.zeros((self.n_classes, eta.shape[-1]), bool)
        for (a, b), limit in limits.items():
            is_dominated[a] |= limit < 0
            is_dominated[b] |= limit > 0
        is_undetermined = np.any(
            [np.isnan(limit) & ~is_dominated[a] & ~is_dominated[b] for (a, b), limit in limits.items()], 0
        )
        probabilities = _softmax(np.where(is_dominated, _EXCLUDED_PREDICTOR, _prepend_reference(eta)))
        return np.where(is_undetermined & ~is_dominated, np.nan, probabilities)

    def read_response(
        self, column: Column, name: str, weights: Floats | None = None, level: Any = None
    ) -> Response:
        if not isinstance(column, Labels) and column.ndim != 1:
            raise GlmkitError(
                f"The response {name!r} has several columns. Give one column of classes, and their counts "
                "as freq_weights=."
            )
        codes, levels = as_labels(column)
        if len(levels) < 2:
            raise GlmkitError(f"The response {name!r} is {levels[0]!r} in every row. It needs two classes.")
        fraction = next((v for v in levels if isinstance(v, float) and not v.is_integer()), None)
        if fraction and len(levels) > 20:
            raise GlmkitError(
                f"The response {name!r} has {len(levels)} values such as {fraction:g}, which look like "
                "measurements and not classes. Use family='gaussian', or group them with cut()."
            )
        if level is not None:
            first = find_level(levels, level, name, "reference")
            codes = np.where(codes == first, 0, codes + (codes < first))
            levels = (levels[first], *levels[:first], *levels[first + 1 :])
        return Response(type(self)(n_classes=len(levels)), codes.astype(np.int32), levels=levels)


def _prepend_reference(eta: Floats) -> Floats:
    return np.concatenate([np.zeros_like(eta[..., :1, :]), eta], axis=-2)


def _softmax(eta: Floats) -> Floats:
    odds = np.exp(eta - eta.max(axis=-2, keepdims=True))
    return odds / odds.sum(axis=-2, keepdims=True)


def _pack_covariances(mean: Floats, complement: Floats) -> Floats:
    """Compute diag(μ) − μμ', packed by rows of its upper triangle."""
    batch_size, m, n = mean.shape
    packed, start = np.empty((batch_size, m * (m + 1) // 2, n)), 0
    for a in range(m):
        np.multiply(mean[:, a], complement[:, a], out=packed[:, start])
        np.multiply(-mean[:, a, None], mean[:, a + 1 :], out=packed[:, start + 1 : start + m - a])
        start += m - a
    return packed


def list_levels(levels: Sequence[Any]) -> str:
    return ", ".join(map(repr, levels[:6])) + (", ..." if len(levels) > 6 else "")


def find_level(levels: Sequence[Any], level: Any, name: str, option: str) -> int:
    """Return the index of a level, which may be given as its text."""
    for index, candidate in enumerate(levels):
        formatted = (
            str(level).capitalize() if isinstance(candidate, bool) else level
        )  # R and Excel write TRUE
        if candidate == level or str(candidate) == formatted:
            return index
    raise GlmkitError(
        f"{option}={level!r} is not a value of the response {name!r}. Choose from {list_levels(levels)}."
    )
