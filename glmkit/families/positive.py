"""Families for positive measurements whose variance grows with their mean."""

from typing import Any

import numpy as np
from scipy import special

from glmkit._typing import Floats
from glmkit.errors import GlmkitError
from glmkit.families.base import Family, Hessian, Response, RowDerivatives
from glmkit.tables import Column


class _PositiveFamily(Family):
    support = (0.0, np.inf)
    estimates_dispersion = weights_repeat = True

    def _compute_boundary_predictors(self) -> Floats:
        return np.zeros(0)  # no response lies at an end of the support

    def read_response(
        self, column: Column, name: str, weights: Floats | None = None, level: Any = None
    ) -> Response:
        response = super().read_response(column, name)
        if not response.y.all():
            raise GlmkitError(
                f"The response {name!r} holds 0, but the {self.name} family needs positive values. For "
                "amounts that can be zero, use family='tweedie' or 'quasipoisson'."
            )
        return response


class Gamma(_PositiveFamily):
    """A constant coefficient of variation."""

    name = "gamma"
    links = ("inverse", "log", "identity", "sqrt")
    convex_links = ("inverse", "log")

    def cumulant(self, theta: Floats) -> Floats:
        return -np.log(-theta)

    def mean(self, theta: Floats) -> Floats:
        return -1 / theta

    def variance(self, theta: Floats) -> Floats:
        return 1 / (theta * theta)

    def third_cumulant(self, theta: Floats) -> Floats:
        return -2 / (theta * theta * theta)

    def natural(self, mean: Floats) -> Floats:
        return -1 / mean

    def compute_row_derivatives(self, y: Floats, eta: Floats, hessian: Hessian) -> RowDerivatives:
        if self.link_name != "log":
            return super().compute_row_derivatives(y, eta, hessian)
        ratio = y * np.exp(-eta)
        return RowDerivatives(
            eta + ratio, ratio - 1, ratio if hessian is Hessian.OBSERVED else np.ones_like(eta)
        )

    def log_constant(self, y: Floats, weights: Floats | float, dispersion: float) -> Floats:
        shape = weights / dispersion
        return shape * np.log(shape) + (shape - 1) * np.log(y) - special.gammaln(shape)


class InverseGaussian(_PositiveFamily):
    """A variance that grows with the cube of the mean."""

    name = "inverse_gaussian"
    links = ("inverse_square", "inverse", "log", "identity", "sqrt")
    convex_links = ("inverse_square", "inverse")
    bounded_links = ("inverse",)

    def cumulant(self, theta: Floats) -> Floats:
        return -np.sqrt(-2 * theta)

    def mean(self, theta: Floats) -> Floats:
        return 1 / np.sqrt(-2 * theta)

    def variance(self, theta: Floats) -> Floats:
        return self.mean(theta) / (-2 * theta)

    def third_cumulant(self, theta: Floats) -> Floats:
        return 3 * self.variance(theta) / (-2 * theta)

    def natural(self, mean: Floats) -> Floats:
        return np.where(mean > 0, -0.5 / mean**2, np.nan)

    def compute_row_derivatives(self, y: Floats, eta: Floats, hessian: Hessian) -> RowDerivatives:
        if self.link_name != "log":
            return super().compute_row_derivatives(y, eta, hessian)
        weight = np.exp(-eta)  # 1/μ; the natural parameter would underflow where η is large
        ratio = y * weight
        second_derivative = np.maximum(2 * ratio - 1, 1e-6) if hessian is Hessian.OBSERVED else 1.0
        return RowDerivatives(weight * (ratio / 2 - 1), weight * (ratio - 1), weight * second_derivative)

    def log_constant(self, y: Floats, weights: Floats | float, dispersion: float) -> Floats:
        precision = weights / dispersion
        return (np.log(precision / (2 * np.pi * y**3)) - precision / y) / 2
