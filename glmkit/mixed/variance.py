"""The standard deviation σ of a random intercept as a parameter, and its profile likelihood.

A likelihood is an even function of σ, which is its last parameter. A variance of zero is therefore an
ordinary minimum, and needs no constraint. Where it is not a minimum, it is a saddle point.
"""

from typing import NamedTuple

import numpy as np

from glmkit._typing import Floats
from glmkit.linalg import solve_symmetric
from glmkit.objectives.objective import Objective
from glmkit.profile.refit import refit_constrained
from glmkit.profile.tracing import ProfilePaths, ProfileProblem, trace_profiles
from glmkit.tolerances import MIN_SHIFTED_PIVOT, TEST_DECREMENT, ZERO_GROUP_SD


def convexify_hessian(hessian: Floats, scale: float) -> tuple[Floats, float]:
    """Make the last pivot of ``hessian`` positive, in place. Return it with its `Evaluation.pivot_shift`.

    ``scale`` is the pivot's typical size.
    """
    cross = hessian[-1, :-1]
    pivot = hessian[-1, -1] - cross @ solve_symmetric(hessian[None, :-1, :-1], cross[None, None])[0, 0]
    hessian[-1, -1] += max(abs(pivot), MIN_SHIFTED_PIVOT * scale) - pivot
    return hessian, max(-2 * pivot, 0.0)


def escape_saddle(
    sd: float, derivative: float, second_derivative: float, squared_information: float
) -> float:
    """Return a derivative in σ whose Newton step leaves a saddle point at zero, where the true one vanishes.

    The step is the moment estimate of σ. ``squared_information`` sums the squares of the groups' information.
    """
    is_descending = sd * derivative <= 0 or abs(sd) < ZERO_GROUP_SD  # at zero, both signs are rounding errors
    if not (second_derivative < 0 < squared_information and is_descending):
        return derivative
    return -np.copysign(
        max(abs(derivative), -second_derivative * np.sqrt(-second_derivative / squared_information)), sd
    )


class VarianceProblem(NamedTuple):
    """A negative log-likelihood of σ ≥ 0 and any other parameters, with its minimum."""

    objective: Objective
    coef: Floats
    scale: float  # a short distance in σ
    max_sd: float = np.inf  # a larger bound counts as infinite

    def compute_zero_statistic(self) -> float:
        """Compute twice the increase in the objective when σ is fixed at zero."""
        start = np.append(self.coef[:-1], 0.0)[None]
        refit = refit_constrained(self.objective, start, self._build_contrast(), np.zeros(1), TEST_DECREMENT)
        increase = float(refit.value[0] - self.objective.evaluate(self.coef[None]).value[0])
        return max(2 * increase, 0.0) if refit.converged[0] else np.nan

    def compute_bounds(self, critical: float, zero_statistic: float) -> Floats:
        """Find the lower and the upper bound of σ, where the statistic is ``critical``²."""
        sides = np.array([1.0] if zero_statistic <= critical**2 else [-1.0, 1.0])
        sd, minimum = self.coef[-1], self.objective.evaluate(self.coef[None])
        [[sensitivity]] = solve_symmetric(minimum.get_hessian(), self._build_contrast()[None])
        distance = np.minimum(
            critical * np.sqrt(sensitivity[-1]), np.where(sides < 0, sd / 2, sd + self.scale)
        )
        paths = ProfilePaths(
            contrast=sides[:, None] * self._build_contrast(),
            coef=np.tile(self.coef, (len(sides), 1)),
            tangent=sides[:, None] * sensitivity / sensitivity[-1],
            target=np.full(len(sides), np.nan),
            trial=sides * sd + distance,
            lower=sides * sd,
            step_scale=distance / critical,
        )
        problem = ProfileProblem(self.objective, float(minimum.value[0]), critical**2 / 2, 1.0)
        bounds = np.append(0.0, sides * trace_profiles(problem, paths, lambda _: None).value)[-2:]
        return np.where(bounds > self.max_sd, np.inf, bounds)

    def _build_contrast(self) -> Floats:
        return np.eye(1, len(self.coef), len(self.coef) - 1)
