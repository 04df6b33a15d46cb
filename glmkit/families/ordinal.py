"""The ordinal family: P(Y ≤ k) = F(threshold k − Xβ), for the distribution function F of the link.

The model matrix keeps its intercept column, and the first threshold is minus the intercept. The *cut points*
are the thresholds less the first, so that P(Y ≤ k) = F(cut point k − η). All but the first, which is zero,
are auxiliary parameters.
"""

from typing import Any, ClassVar, NoReturn, cast

import numpy as np

from glmkit._typing import Floats
from glmkit.errors import GlmkitError
from glmkit.families.base import Family, Response
from glmkit.families.categorical import list_levels
from glmkit.families.latent import (
    LATENT_DISTRIBUTIONS,
    ClassProbabilities,
    Intervals,
    LatentDistribution,
    compute_narrowness,
)
from glmkit.tables import Column, Labels, as_labels
from glmkit.tables.columns import sort_levels

MAX_ORDINAL_LEVELS = 2000


class Ordinal(Family):
    """Ordered classes, under a cumulative link. Responses are codes, with 0 for the lowest class."""

    name = "ordinal"
    support = (0.0, 1.0)
    links = convex_links = ("logit", "probit", "cloglog")
    ratios: ClassVar = {"logit": "odds ratio"}
    has_thresholds = predicts_labels = has_class_codes = True

    def __init__(self, link: str | None = None, n_classes: int = 2) -> None:
        super().__init__(link)
        self.n_classes = n_classes

    def _refuse_exponential_form(self, *_: object, **__: object) -> NoReturn:
        raise GlmkitError(
            "This analysis needs an exponential family, and is not available for family='ordinal'. Use "
            "family='categorical', or 'bernoulli' on a dichotomized response."
        )

    cumulant = mean = variance = third_cumulant = natural = _refuse_exponential_form
    evaluate_rows = predict = _refuse_exponential_form

    @property
    def outcome_count(self) -> int:
        return self.n_classes

    @property
    def latent(self) -> LatentDistribution:
        return LATENT_DISTRIBUTIONS[self.link_name]

    def log_constant(self, y: Floats, weights: Floats | float, dispersion: float) -> float:
        return 0.0

    def compute_saturated_loss(self, y: Floats) -> Floats:
        return np.zeros(len(y))

    def compute_sufficient_statistic(self, y: Floats) -> Floats:
        return (y == np.arange(1, self.n_classes)[:, None]).astype(float)

    def sum_sufficient_statistic(self, y: Floats, weights: Floats | None) -> Floats:
        return self.sum_class_weights(y, weights)[1:]

    def sum_class_weights(self, y: Floats, weights: Floats | None) -> Floats:
        return np.bincount(y.astype(np.intp, copy=False), weights, self.n_classes).astype(float)

    def compute_null_thresholds(self, average: Floats) -> Floats:
        """Compute the thresholds that give the classes above the lowest these ``average`` proportions."""
        proportions = np.append(1 - average.sum(), average)
        is_present = proportions > 1e-12  # a sample may lack a class
        cumulative = np.where(is_present, proportions, proportions[is_present].min() / 2).cumsum()
        return self.link.predictor(cumulative[:-1] / cumulative[-1])

    def compute_null_predictor(self, average: Floats) -> Floats:
        return -self.compute_null_thresholds(average)[:1]

    def compute_null_weight(self, average: Floats) -> Floats:
        probabilities, scores = self._score_null_classes(average)
        return np.array([probabilities @ scores**2])

    def compute_working_response(self, y: Floats, average: Floats) -> Floats:
        """Take one scoring step from the null model."""
        steps = self._score_null_classes(average)[1] / self.compute_null_weight(average)
        return (self.compute_null_predictor(average) + steps)[y.astype(np.intp, copy=False)]

    def _score_null_classes(self, average: Floats) -> tuple[Floats, Floats]:
        """Return each class's probability and score in η, under the null model."""
        intervals = Intervals._make(
            bounds[:, 0] for bounds in build_class_intervals(self.compute_null_thresholds(average)[:, None])
        )
        derivatives = self.latent.evaluate_intervals(intervals, False)
        return np.exp(-derivatives.loss), derivatives.lower_score - derivatives.upper_score

    def compute_probabilities(self, bounds: Floats) -> Floats:
        """Compute class probabilities from the (thresholds, rows) arguments of F, which may be ±inf."""
        narrowness = compute_narrowness(np.diff(bounds, axis=-2))
        probabilities = self.latent.evaluate_classes(bounds, narrowness).probability
        probabilities[..., :-1, :][bounds == -np.inf] = probabilities[..., 1:, :][bounds == np.inf] = 0.0
        return probabilities

    def evaluate_classes(self, cut_points: Floats, bounds: Floats) -> ClassProbabilities:
        """Evaluate every class at finite ``bounds``, which are the ``cut_points`` less each row's η."""
        return self.latent.evaluate_classes(bounds, compute_narrowness(np.diff(cut_points))[..., None])

    def read_response(
        self, column: Column, name: str, weights: Floats | None = None, level: Any = None
    ) -> Response:
        if not isinstance(column, Labels) and column.ndim != 1:
            raise GlmkitError(
                f"The response {name!r} has several columns. Give one column of ordered levels, and their "
                "counts as freq_weights=."
            )
        codes, levels = as_labels(column)
        if len(levels) < 2:
            raise GlmkitError(f"The response {name!r} is {levels[0]!r} in every row. It needs two levels.")
        if len(levels) > MAX_ORDINAL_LEVELS:
            raise GlmkitError(
                f"The response {name!r} has {len(levels):,} distinct values, and an ordinal model allows "
                f"{MAX_ORDINAL_LEVELS:,}. Round it, group it with cut(), or use family='gaussian'."
            )
        y = cast("Floats", codes.astype(np.intp))  # integers, since every pass indexes by them
        return Response(type(self)(self.link_name, len(levels)), y, levels=levels)


def sort_numeric_levels(column: Labels, name: str) -> Labels:
    """Order a response whose levels have no declared order by value, and refuse text."""
    if any(isinstance(level, str) for level in column.levels):
        raise GlmkitError(
            f"The response {name!r} holds text with no declared order, and family='ordinal' needs one. List "
            f"its levels ({list_levels(column.levels)}) from lowest to highest: in the formula as "
            f"ordered({name}, levels=c(...)), or in the data as pd.Categorical(values, categories=[...], "
            "ordered=True)."
        )
    return sort_levels(column)


def build_cut_points(auxiliary: Floats) -> Floats:
    """Prepend the first cut point to the auxiliary parameters, along the last axis."""
    return np.concatenate([np.zeros((*auxiliary.shape[:-1], 1)), auxiliary], axis=-1)


def build_class_intervals(bounds: Floats) -> Intervals:
    """Convert (..., thresholds, rows) arguments of F to the (..., classes, rows) intervals between them."""
    infinity = np.full_like(bounds[..., :1, :], np.inf)
    padded = np.concatenate([-infinity, bounds, infinity], axis=-2)
    return Intervals(padded[..., :-1, :], padded[..., 1:, :], compute_narrowness(np.diff(padded, axis=-2)))
