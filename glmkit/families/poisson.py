"""The Poisson family."""

from typing import Any, ClassVar

import numpy as np
from scipy import special

from glmkit._typing import Floats
from glmkit.errors import VarianceWarning, warn
from glmkit.families.base import Family, Hessian, Response, RowDerivatives
from glmkit.tables import Column


class Poisson(Family):
    """Counts, or rates with an offset."""

    name = "poisson"
    support = (0.0, np.inf)
    canonical: ClassVar[str | None] = "log"
    links = ("log", "identity", "sqrt")
    convex_links: ClassVar[tuple[str, ...]] = links
    ratios: ClassVar = {"log": "rate ratio"}
    predicts_counts = True

    def cumulant(self, theta: Floats) -> Floats:
        return np.exp(theta)

    mean = variance = third_cumulant = cumulant

    def natural(self, mean: Floats) -> Floats:
        return np.log(mean)

    def compute_moments(self, y: Floats, theta: Floats, hessian: Hessian) -> RowDerivatives:
        mean = np.exp(theta)
        loss = y * theta
        return RowDerivatives(np.subtract(mean, loss, out=loss), y - mean, mean)

    def log_constant(self, y: Floats, weights: Floats | float, dispersion: float) -> Floats:
        return -weights * special.gammaln(y + 1)

    def read_response(
        self, column: Column, name: str, weights: Floats | None = None, level: Any = None
    ) -> Response:
        response = super().read_response(column, name)
        if not self.estimates_dispersion and (value := find_non_count(response.y, weights)) is not None:
            warn(
                f"The response {name!r} holds {value:g}, which is not a count, so Poisson standard errors do "
                "not apply. Model the counts with offset(log(exposure)), or use family='quasipoisson' or "
                "cov='HC1'.",
                VarianceWarning,
            )
        return response


def find_non_count(y: Floats, weights: Floats | None) -> float | None:
    """Return a response that is not a whole count, either as it stands or times its weight."""
    if (y == np.rint(y)).all():
        return None
    counts = y if weights is None else y * weights
    fractional = np.abs(counts - np.rint(counts)) > 1e-3
    return float(y[fractional.argmax()]) if fractional.any() else None
