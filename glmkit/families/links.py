"""Links: how the linear predictor η maps to the mean μ."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from glmkit._typing import Floats

type Derivatives = tuple[Floats, Floats, Floats]  # a function's value and first two derivatives


class Link(NamedTuple):
    """A monotone map between the mean and the linear predictor."""

    name: str
    predictor: Callable[[Floats], Floats]
    mean: Callable[[Floats], Floats]
    derivatives: Callable[[Floats], tuple[Floats, Floats]]  # dμ/dη and d²μ/dη², of η
    unitless: bool = True  # whether a change of 1 in η means the same whatever the response's unit
    # A link for probabilities gives the log-odds itself, since 1 − μ rounds to zero far too early.
    log_odds: Callable[[Floats], Derivatives] | None = None

    def __reduce__(self) -> tuple[Callable[[str], Link], tuple[str]]:
        return _get_link, (self.name,)


def _get_link(name: str) -> Link:
    return LINKS[name]


def _expit(eta: Floats) -> Floats:
    with np.errstate(over="ignore"):  # NumPy's exponential is vectorized, and SciPy's expit is not
        return 1 / (1 + np.exp(-eta))


def _differentiate_logit(eta: Floats) -> tuple[Floats, Floats]:
    odds = np.exp(-np.abs(eta))  # one exponential is several times as fast as cosh and tanh
    total = 1 + odds
    first_derivative = odds / (total * total)
    return first_derivative, np.copysign(first_derivative * (1 - odds) / total, -eta)


def _differentiate_probit(eta: Floats) -> tuple[Floats, Floats]:
    density = np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)
    return density, -eta * density


def _compute_probit_log_odds(eta: Floats) -> Derivatives:
    size, half_square = np.abs(eta), eta * eta / 2
    tail = special.ndtr(-size)
    scaled_tail, complement = tail * np.exp(np.minimum(half_square, 700)), 1 - tail
    if np.count_nonzero(
        is_in_tail := size > 6
    ):  # erfcx neither underflows nor loses digits, but is much slower
        scaled_tail[is_in_tail] = special.erfcx(size[is_in_tail] / 2**0.5) / 2
    first_derivative = (2 * np.pi) ** -0.5 / (scaled_tail * complement)
    log_odds = np.log(complement / scaled_tail) + half_square
    return (
        np.copysign(log_odds, eta),
        first_derivative,
        first_derivative * (first_derivative * np.copysign(complement - tail, eta) - eta),
    )


def _differentiate_cloglog(eta: Floats) -> tuple[Floats, Floats]:
    hazard = np.exp(np.minimum(eta, 200))
    first_derivative = hazard * np.exp(-hazard)
    return first_derivative, first_derivative * (1 - hazard)


def _compute_cloglog_log_odds(eta: Floats) -> Derivatives:
    eta = np.minimum(eta, 200)  # μ is 1 long before, and the derivative's cube must stay finite
    hazard = np.exp(eta)
    first_derivative = 1 / special.exprel(-hazard)
    return (
        hazard + eta - np.log(first_derivative),
        first_derivative,
        first_derivative * (1 - first_derivative * np.exp(-hazard)),
    )


def _build_power_link(name: str, power: float) -> Link:
    """Build the link η = μ^power. Only the identity and the inverse reach negative η."""
    k = 1 / power

    def mean(eta: Floats) -> Floats:
        return eta**k if abs(k) == 1 else np.where(eta < 0, np.nan, eta) ** k

    def derivatives(eta: Floats) -> tuple[Floats, Floats]:
        return k * eta ** (k - 1), np.zeros_like(eta) if k == 1 else k * (k - 1) * eta ** (k - 2)

    return Link(name, lambda mu: mu**power, mean, derivatives, unitless=False)


LINKS = {
    link.name: link
    for link in (
        Link("logit", special.logit, _expit, _differentiate_logit),
        Link("probit", special.ndtri, special.ndtr, _differentiate_probit, log_odds=_compute_probit_log_odds),
        Link(
            "cloglog",
            lambda mu: np.log(-np.log1p(-mu)),
            lambda eta: -np.expm1(-np.exp(eta)),
            _differentiate_cloglog,
            log_odds=_compute_cloglog_log_odds,
        ),
        Link("log", np.log, np.exp, lambda eta: (np.exp(eta),) * 2),
        _build_power_link("identity", 1),
        _build_power_link("sqrt", 0.5),
        _build_power_link("inverse", -1),
        _build_power_link("inverse_square", -2),
    )
}
