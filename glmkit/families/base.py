"""The exponential family: what one row contributes to a likelihood.

A row with natural parameter θ has the loss b(θ) − yθ, where b is the cumulant function; its mean,
variance and third cumulant are b's derivatives. Linear predictors arrive as (batch, m, rows), where m
is 1 for every family but the categorical, and symmetric m-by-m matrices are packed along the same axis.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from enum import Enum, auto
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from glmkit._typing import Bools, Floats
from glmkit.errors import GlmkitError
from glmkit.families.links import LINKS, Derivatives, Link
from glmkit.tables import Column, Labels


class Hessian(Enum):
    """Which second derivative an evaluation computes."""

    NONE = auto()
    OBSERVED = auto()  # of the loss itself, and never negative: for Newton steps
    EXPECTED = auto()  # Fisher's information: for standard errors and Firth's penalty


class RowDerivatives(NamedTuple):
    """Each row's loss, with its negative first derivative and its second derivative in η."""

    loss: Floats  # (batch, 1, rows)
    score: Floats
    weight: Floats  # `NO_WEIGHT` may stand in for it under `Hessian.NONE`


NO_WEIGHT = np.zeros(0)


class CanonicalDerivatives(NamedTuple):
    """`RowDerivatives` under the canonical link. `NO_WEIGHT` may stand in for a field that is not needed."""

    loss: Floats
    score: Floats
    weight: Floats
    weight_derivative: Floats


# Below this η, a probability near 1 leaves its complement nine digits, so it can be computed directly.
MAX_DIRECT_PREDICTOR = 15.0


def sum_logs(values: Floats) -> Floats:
    """Sum logs over the last axis, which stays. One logarithm serves the product of eight values."""
    length = values.shape[-1] // 8
    products = values[..., : 8 * length].reshape(*values.shape[:-1], 8, length).prod(axis=-2)
    return (np.log(products).sum(axis=-1) + np.log(values[..., 8 * length :]).sum(axis=-1))[..., None]


class Response(NamedTuple):
    """A response column as a family has read it."""

    family: Family
    y: Floats
    trials: Floats | None = None
    levels: tuple[Any, ...] | None = None  # the labels of y = 0, 1, ...


class Family(ABC):
    """An exponential family with a link.

    To add a family, subclass this and give the cumulant function, its first three derivatives, the
    natural parameter of a mean, and the term of the log-likelihood that holds no θ.

    Parameters
    ----------
    link : str, optional
        The link's name. By default the linear predictor is the natural parameter.

    Attributes
    ----------
    support : tuple of float
        The smallest and the largest valid response.
    estimates_dispersion : bool
        Whether the variance has a free factor. It is 1 otherwise.
    canonical : str or None
        The name of the link for which η is θ, if it has one.
    links : tuple of str
        The links that make sense, the default first.
    convex_links : tuple of str
        The links, besides the canonical one, under which a row's loss is convex in η. Under the rest,
        fits are searched for a higher maximum.
    ratios : dict
        What exp(coefficient) is called, by link.
    """

    name: ClassVar[str]
    support: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    estimates_dispersion: ClassVar[bool] = False
    canonical: ClassVar[str | None] = None
    links: ClassVar[tuple[str, ...]] = ("canonical", "log", "identity", "sqrt", "inverse")
    convex_links: ClassVar[tuple[str, ...]] = ()
    bounded_links: ClassVar[
        tuple[str, ...]
    ] = ()  # their domain ends at η = 0, where any row's loss is finite
    ratios: ClassVar[dict[str, str]] = {"log": "ratio of means"}
    has_likelihood: ClassVar[bool] = True
    weights_repeat: ClassVar[bool] = False  # whether the log-likelihood takes weights as repeated rows
    has_thresholds: ClassVar[bool] = False  # whether thresholds between ordered classes replace the intercept
    predicts_labels: ClassVar[bool] = False  # whether the mean gives the probabilities of two or more classes
    predicts_counts: ClassVar[bool] = False
    has_class_codes: ClassVar[bool] = False  # if so, y indexes a class, and no moment is elementwise in η
    predictor_count = constraint_count = 1
    models_risk = False  # whether the response is 0/1, though the support is wider
    is_quadratic = False  # whether the loss is quadratic in η, so that X'WX is constant

    def __init__(self, link: str | None = None) -> None:
        self.link_name = self.links[0] if link is None else link
        if self.link_name not in self.links:
            choices = ", ".join(map(repr, self.links))
            raise GlmkitError(f"The {self.name} family has no link {link!r}. Choose one of {choices}.")
        self.is_canonical = self.link_name in ("canonical", self.canonical)
        self.is_convex = self.is_canonical or self.link_name in self.convex_links

    def __repr__(self) -> str:
        return f"{type(self).__name__}(link={self.link_name!r})"

    @abstractmethod
    def cumulant(self, theta: Floats) -> Floats:
        """b(θ); NaN or infinite where θ is not a valid parameter."""

    @abstractmethod
    def mean(self, theta: Floats) -> Floats:
        """b′(θ)."""

    @abstractmethod
    def variance(self, theta: Floats) -> Floats:
        """b″(θ)."""

    @abstractmethod
    def third_cumulant(self, theta: Floats) -> Floats:
        """b‴(θ)."""

    @abstractmethod
    def natural(self, mean: Floats) -> Floats:
        """The θ that has this mean: the canonical link."""

    @abstractmethod
    def log_constant(self, y: Floats, weights: Floats | float, dispersion: float) -> Floats | float:
        """A row's log-likelihood plus weight × loss / dispersion, which leaves no θ in it."""

    def compute_moments(self, y: Floats, theta: Floats, hessian: Hessian) -> RowDerivatives:
        """Compute the loss, y − μ and the variance. Override this to share work, or to round less."""
        variance = NO_WEIGHT if hessian is Hessian.NONE else self.variance(theta)
        return RowDerivatives(self.cumulant(theta) - y * theta, y - self.mean(theta), variance)

    def compute_canonical_derivatives(
        self,
        y: Floats,
        theta: Floats,
        needs_loss: bool,
        needs_weight_derivative: bool,
        may_sum_loss: bool = False,
    ) -> CanonicalDerivatives:
        """Compute `compute_moments` and `third_cumulant` together, in the precision of ``theta``.

        An override may trade relative for absolute accuracy in the tails, and give NaN for an extreme θ.
        With ``may_sum_loss``, it may return the loss summed over the last axis, which then has length 1.
        """
        weight_derivative = self.third_cumulant(theta) if needs_weight_derivative else NO_WEIGHT
        return CanonicalDerivatives(*self.compute_moments(y, theta, Hessian.EXPECTED), weight_derivative)

    def read_response(
        self, column: Column, name: str, weights: Floats | None = None, level: Any = None
    ) -> Response:
        """Check a response column and encode it. ``level`` is the chosen event or reference class."""
        if isinstance(column, Labels):
            if not all(isinstance(label, bool) for label in column.levels):
                raise GlmkitError(
                    f"The response {name!r} holds labels such as {column.levels[0]!r}, but the {self.name} "
                    "family needs numbers. Use family='bernoulli' for two labels and 'categorical' for more."
                )
            column = np.array(column.levels, dtype=float)[column.codes]
        if column.ndim != 1:
            raise GlmkitError(f"The response {name!r} has two columns, which needs family='binomial'.")
        low, high = self.support
        if column.min() < low or column.max() > high:
            value = column.min() if column.min() < low else column.max()
            raise GlmkitError(
                f"The response {name!r} holds {value:g}, outside the {self.name} family's range of {low:g} "
                f"to {high:g}. Correct the value, or choose a family that allows it."
            )
        return Response(self, column)

    # The rest follows from the definitions above.

    @property
    def link(self) -> Link:
        return LINKS.get(self.link_name) or Link(
            "canonical", self.natural, self.mean, lambda t: (self.variance(t), self.third_cumulant(t))
        )

    @property
    def ratio(self) -> str | None:
        """What exp(coefficient) is called, where it means something."""
        is_risk_ratio = self.models_risk and self.link_name == "log"
        return "risk ratio" if is_risk_ratio else self.ratios.get(self.link_name)

    def as_risk_model(self) -> Self:
        """Return the same family for a 0/1 response, whose mean reports call a risk."""
        family = copy(self)
        family.models_risk = True
        return family

    @property
    def outcome_count(self) -> int:
        """The number of values in a row's prediction: its mean, or the probability of each class."""
        return self.constraint_count

    @property
    def extra_parameter_count(self) -> int:
        """What AIC counts besides the coefficients."""
        return int(self.estimates_dispersion)

    def fix_parameters(self) -> Self:
        """Return a family in which any parameter of its own keeps its value, and is not estimated again."""
        return self

    def differentiate_natural(self, eta: Floats) -> Derivatives:
        """Compute θ and its first two derivatives in η, for a link that is not canonical."""
        theta = self.natural(self.link.mean(eta))
        mean_first, mean_second = self.link.derivatives(eta)
        variance = self.variance(theta)
        first = mean_first / variance
        return theta, first, (mean_second - self.third_cumulant(theta) * first**2) / variance

    def evaluate_rows(
        self, y: Floats, eta: Floats, hessian: Hessian = Hessian.EXPECTED, separated: Bools | None = None
    ) -> RowDerivatives:
        """Compute each row's derivatives. ``separated`` rows are at their limit, where all are zero."""
        if separated is None:
            return self.compute_row_derivatives(y, eta, hessian)
        valid_eta, is_finite = self.compute_null_predictor(np.mean(y, keepdims=True)), ~separated
        loss, score, weight = self.compute_row_derivatives(y, np.where(is_finite, eta, valid_eta), hessian)
        weight = NO_WEIGHT if hessian is Hessian.NONE else weight * is_finite
        return RowDerivatives(loss * is_finite, score * is_finite, weight)

    def evaluate_rows_summed(
        self, y: Floats, eta: Floats, hessian: Hessian, separated: Bools | None = None
    ) -> RowDerivatives:
        """Like `evaluate_rows`, but only the sum of the losses over the last axis need be right."""
        return self.evaluate_rows(y, eta, hessian, separated)

    def compute_row_derivatives(self, y: Floats, eta: Floats, hessian: Hessian) -> RowDerivatives:
        """Carry `compute_moments` from θ over to η by the chain rule."""
        if self.is_canonical:
            return self.compute_moments(y, eta, hessian)
        theta, first, second = self.differentiate_natural(eta)
        loss, residual, variance = self.compute_moments(y, theta, hessian)
        weight = NO_WEIGHT if hessian is Hessian.NONE else variance * first * first
        if hessian is Hessian.OBSERVED:
            weight = np.maximum(weight - residual * second, 1e-6 * np.minimum(weight, 1))
        return RowDerivatives(loss, residual * first, weight)

    def differentiate_weight(self, eta: Floats, variances: Floats) -> Floats:
        """Compute the gradient in η of tr(variances × weight): the row's term in that of log det X'WX."""
        if self.is_canonical:
            return variances * self.third_cumulant(eta)
        theta, first, second = self.differentiate_natural(eta)
        return variances * first * (self.third_cumulant(theta) * first**2 + 2 * self.variance(theta) * second)

    def compute_saturated_loss(self, y: Floats) -> Floats:
        """Compute each row's loss at μ = y, from which the deviance is measured."""
        theta = self.natural(y)
        return np.where(np.isinf(theta), 0.0, self.compute_moments(y, theta, Hessian.NONE).loss)

    def compute_sufficient_statistic(self, y: Floats) -> Floats:
        """Return the sufficient statistic, as (m, rows)."""
        return y[None]

    def sum_sufficient_statistic(self, y: Floats, weights: Floats | None) -> Floats:
        statistic = self.compute_sufficient_statistic(y)
        return statistic.sum(axis=-1) if weights is None else np.dot(statistic, weights)

    def compute_null_weight(self, average: Floats) -> Floats:
        """Compute a row's packed information in η at `compute_null_predictor`."""
        return self.evaluate_rows(np.ones(1), self.compute_null_predictor(average)[None, :, None]).weight

    def compute_null_predictor(self, average: Floats) -> Floats:
        """Compute the η of an average statistic, or of a nearby mean if the link cannot reach that."""
        eta, (low, high) = self.link.predictor(average), self.support
        if low < average[0] < high and math.isfinite(eta[0]):
            return eta
        return self.link.predictor(np.clip(np.abs(average), max(low, 0) + 0.1, high - 0.1))

    def compute_working_response(self, y: Floats, average: Floats) -> Floats:
        """Compute an initial η for each row: a scoring step from halfway between y and the average."""
        link, null_predictor = self.link, self.compute_null_predictor(average)
        initial_mean = (y + link.mean(null_predictor)) / 2
        eta = link.predictor(initial_mean)
        z = eta + (y - initial_mean) / link.derivatives(eta)[0]
        return np.where(np.isfinite(z), z, null_predictor)

    def predict(self, eta: Floats) -> Floats:
        """Compute means on the response scale, as (outcomes, rows), from η as (m, rows)."""
        return self.link.mean(eta)

    # Separation. A row has separation constraints, linear in η. Its likelihood never falls along a
    # direction that raises its inequality constraints and leaves its equality constraints unchanged.

    @cached_property
    def can_separate(self) -> bool:
        return any(map(math.isinf, self._compute_boundary_predictors()))

    def build_separation_constraints(self, y: Floats) -> tuple[Floats, Bools]:
        """Return the constraints' coefficients on η, (constraints, m, rows), and which are inequalities."""
        signs, is_inequality = np.ones(len(y)), np.zeros(len(y), bool)
        for end, predictor in zip(filter(math.isfinite, self.support), self._compute_boundary_predictors()):
            if math.isinf(predictor):
                is_inequality |= (is_at_end := y == end)
                signs -= is_at_end * (1 - np.sign(predictor))
        return signs[None, None], is_inequality[None]

    def compute_boundary_distance(self, y: Floats, eta: Floats, separated: Bools | None = None) -> Floats:
        """Compute how far the mean is from each separation constraint's limit, as (constraints, rows)."""
        return np.abs(y - self.link.mean(eta))

    # The domain. Under some links a finite η reaches the end of the mean's range.

    @cached_property
    def predictor_domain(self) -> tuple[float, float]:
        """The open interval of η that gives a valid mean."""
        with np.errstate(all="ignore"):
            ends = self.link.predictor(np.array(self.support))
            ends = np.where(np.isnan(ends), self.link.predictor(np.zeros(2)), ends)
        low, high = sorted(ends.tolist())
        return (low, high) if low < high else (-np.inf, np.inf)  # the inverse link has a pole, not an end

    @cached_property
    def has_boundary(self) -> bool:
        """Whether some response has a finite loss at an end of `predictor_domain`."""
        is_bounded = self.link_name in self.bounded_links
        return is_bounded or any(map(math.isfinite, self._compute_boundary_predictors()))

    def build_domain_constraints(self, y: Floats) -> tuple[Floats, Floats]:
        """Return each row's lower and upper bound on η; infinite where its own loss is a barrier."""
        (low, high), exact_predictor = self.predictor_domain, self.link.predictor(y)
        is_bounded = self.link_name in self.bounded_links
        lower = np.where(is_bounded | (exact_predictor == low), low, -np.inf)
        return lower, np.where(is_bounded | (exact_predictor == high), high, np.inf)

    def _compute_boundary_predictors(self) -> Floats:
        """Compute η at those ends of the support that a response can take."""
        with np.errstate(all="ignore"):
            return self.link.predictor(np.array([end for end in self.support if math.isfinite(end)]))

    def predict_limit(self, eta: Floats, get_limit: Callable[[Floats], Floats]) -> Floats:
        """`predict` for a separated fit. ``get_limit`` gives the limit of a contrast of η: 0, ±1 or NaN."""
        sign = get_limit(np.ones(1))
        return self.predict(np.where(sign == 0, eta, sign * np.inf))
