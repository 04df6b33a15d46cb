"""The negative binomial family, which is an exponential family once its θ is fixed."""

from copy import copy
from typing import Self

import numpy as np
from scipy import special

from glmkit._typing import Floats
from glmkit.errors import GlmkitError
from glmkit.families.base import NO_WEIGHT, Family, Hessian, RowDerivatives
from glmkit.families.poisson import Poisson
from glmkit.families.tabulation import evaluate_at_counts


class NegativeBinomial(Poisson):
    """Counts with the variance μ + μ²/θ. Its natural parameter is log(μ / (1 + μ/θ)).

    Parameters
    ----------
    link : {"log", "identity", "sqrt"}
    theta : float, optional
        Held fixed if given, and otherwise estimated by maximum likelihood. Infinity gives the Poisson.
    estimates_theta : bool, optional
        Whether ``theta`` is an estimate, which AIC counts.
    """

    name = "negative_binomial"
    canonical = None
    convex_links = ("log",)

    def __init__(
        self, link: str | None = None, theta: float | None = None, estimates_theta: bool | None = None
    ) -> None:
        super().__init__(link)
        if theta is not None and not theta > 0:
            raise GlmkitError(f"theta is {theta!r}, but must be positive. Leave it out to estimate it.")
        self.theta = np.inf if theta is None else float(theta)
        self.estimates_theta = theta is None if estimates_theta is None else estimates_theta
        self.is_convex |= self.theta == np.inf

    def with_theta(self, theta: float) -> Self:
        """Return a copy, of the same class, at another θ."""
        family = copy(self)
        family.theta = float(theta)
        family.is_convex = self.link_name in self.convex_links or theta == np.inf
        return family

    def fix_parameters(self) -> Self:
        family = copy(self)
        family.estimates_theta = False
        return family

    def __repr__(self) -> str:
        return f"{type(self).__name__}(link={self.link_name!r}, theta={self.theta!r})"

    @property
    def extra_parameter_count(self) -> int:
        return int(self.estimates_theta)

    def cumulant(self, theta: Floats) -> Floats:
        return self._compute_cumulant_of_mean(self.mean(theta))

    def mean(self, theta: Floats) -> Floats:
        return 1 / (np.exp(-theta) - 1 / self.theta)

    def variance(self, theta: Floats) -> Floats:
        mean = self.mean(theta)
        return mean * (1 + mean / self.theta)

    def third_cumulant(self, theta: Floats) -> Floats:
        return self.variance(theta) * (1 + 2 * self.mean(theta) / self.theta)

    def natural(self, mean: Floats) -> Floats:
        return np.log(mean) - np.log1p(mean / self.theta)

    def _compute_cumulant_of_mean(self, mean: Floats) -> Floats:
        return mean if self.theta == np.inf else self.theta * np.log1p(mean / self.theta)

    def compute_moments(self, y: Floats, theta: Floats, hessian: Hessian) -> RowDerivatives:
        return Family.compute_moments(self, y, theta, hessian)

    def compute_saturated_loss(self, y: Floats) -> Floats:
        return self._compute_cumulant_of_mean(y) - special.xlogy(y, y / (1 + y / self.theta))

    def compute_row_derivatives(self, y: Floats, eta: Floats, hessian: Hessian) -> RowDerivatives:
        if self.link_name != "log":
            return self._differentiate_through_mean(y, eta, hessian)
        if self.theta == np.inf:
            return super().compute_moments(y, eta, hessian)
        if eta.max(initial=0.0) > 600:  # μ overflows, where the loss is linear in η
            loss, score, weight = self.compute_row_derivatives(y, capped := np.minimum(eta, 600), hessian)
            return RowDerivatives(loss + self.theta * (eta - capped), score, weight)
        mean = np.exp(eta)  # the natural parameter would lose its digits where μ is far above θ
        ratio = mean / self.theta
        log_divisor, divisor = np.log1p(ratio), np.add(ratio, 1, out=ratio)
        loss = log_divisor - eta
        loss *= y
        loss += np.multiply(log_divisor, self.theta, out=log_divisor)
        score = y - mean
        score /= divisor
        if hessian is Hessian.NONE:
            return RowDerivatives(loss, score, NO_WEIGHT)
        weight = np.divide(mean, divisor, out=mean)
        if hessian is Hessian.OBSERVED:
            weight = weight * ((1 + y / self.theta) / divisor)
        return RowDerivatives(loss, score, weight)

    def _differentiate_through_mean(self, y: Floats, eta: Floats, hessian: Hessian) -> RowDerivatives:
        """Apply the chain rule from μ, which saves converting to the natural parameter and back."""
        mean, (first, second) = self.link.mean(eta), self.link.derivatives(eta)
        ratio = mean / self.theta
        inverse_variance = 1 / (mean * (1 + ratio))
        loss = self._compute_cumulant_of_mean(mean) - y * np.log(mean / np.abs(1 + ratio))
        mean_score = (y - mean) * inverse_variance
        weight = NO_WEIGHT if hessian is Hessian.NONE else first * first * inverse_variance
        if hessian is Hessian.OBSERVED:
            observed = weight * (1 + mean_score * (1 + 2 * ratio)) - mean_score * second
            weight = np.maximum(observed, 1e-6 * np.minimum(weight, 1))
        return RowDerivatives(loss, mean_score * first, weight)

    def differentiate_weight(self, eta: Floats, variances: Floats) -> Floats:
        if self.link_name != "log":
            return super().differentiate_weight(eta, variances)
        mean = np.exp(np.minimum(eta, 300))
        return variances * mean / (1 + mean / self.theta) ** 2

    def log_constant(self, y: Floats, weights: Floats | float, dispersion: float) -> Floats:
        if self.theta == np.inf:
            return super().log_constant(y, weights, dispersion)
        return -weights * (
            special.betaln(y + 1, self.theta) + np.log(y + self.theta) + y * np.log(self.theta)
        )

    def compute_theta_score(self, y: Floats, mean: Floats) -> Floats:
        """Compute the derivative of each row's log-likelihood in 1/θ."""
        theta = self.theta
        if theta == np.inf:
            return ((y - mean) ** 2 - y) / 2
        digamma_terms = evaluate_at_counts(lambda k: special.digamma(k + theta) - special.digamma(theta), y)
        log_terms = digamma_terms - np.log1p(mean / theta)
        return -(theta**2) * (log_terms + (mean - y) / (theta + mean))
