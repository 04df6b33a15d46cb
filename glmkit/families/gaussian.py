"""The Gaussian family."""

import numpy as np

from glmkit._typing import Floats
from glmkit.families.base import NO_WEIGHT, Family, Hessian, RowDerivatives


class Gaussian(Family):
    """Measurements with a constant variance: least squares."""

    name = "gaussian"
    estimates_dispersion = True
    canonical = "identity"
    links = ("identity", "log", "inverse", "sqrt")
    bounded_links = ("sqrt",)

    def __init__(self, link: str | None = None) -> None:
        super().__init__(link)
        self.is_quadratic = self.is_canonical

    def cumulant(self, theta: Floats) -> Floats:
        return theta**2 / 2

    def mean(self, theta: Floats) -> Floats:
        return theta

    def variance(self, theta: Floats) -> Floats:
        return np.ones_like(theta)

    def third_cumulant(self, theta: Floats) -> Floats:
        return np.zeros_like(theta)

    def natural(self, mean: Floats) -> Floats:
        return mean

    def compute_moments(self, y: Floats, theta: Floats, hessian: Hessian) -> RowDerivatives:
        residual = y - theta  # the loss includes y²/2, or it would cancel where y is far from zero
        return RowDerivatives(
            self.cumulant(residual),
            residual,
            self.variance(theta) if hessian is not Hessian.NONE else NO_WEIGHT,
        )

    def compute_working_response(self, y: Floats, average: Floats) -> Floats:
        return y if self.is_canonical else super().compute_working_response(y, average)

    def log_constant(self, y: Floats, weights: Floats | float, dispersion: float) -> Floats | float:
        return -np.log(2 * np.pi * np.divide(dispersion, weights)) / 2
