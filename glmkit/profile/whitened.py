"""Firth's profiles with about one computation of the leverages for each bound or test."""

from collections.abc import Callable

import numpy as np

from glmkit._typing import Bools
from glmkit.objectives.whitened_firth import LinearLeverageModel, WhitenedFirthObjective
from glmkit.profile.refit import get_batch_size
from glmkit.profile.tracing import ProfileEndpoints, ProfilePaths, ProfileProblem, trace_profiles
from glmkit.solver.estimate import Estimate

_MAX_INFORMATION_CHANGE = 0.5  # the squared norm of Z'UZ, beyond which the model misleads


def should_whiten(estimate: Estimate, path_count: int) -> bool:
    """Return whether `WhitenedTracer` applies, and there are enough paths to repay its construction."""
    dataset, likelihood, parameter_count = estimate.dataset, estimate.likelihood, len(estimate.coef)
    return (
        estimate.has_canonical_firth_objective
        and estimate.local_optima is None
        and not estimate.family.has_class_codes
        and dataset.is_in_memory
        and likelihood.hessian_cost > 1
        and dataset.gram_cost > parameter_count / 50  # factors of many levels have cheaper products than Z
        and 2 * path_count >= parameter_count
    )


class WhitenedTracer:
    """Takes two steps on a model of the penalty, and then corrects and verifies them on the objective."""

    def __init__(self, estimate: Estimate) -> None:
        # Large batches share the row-wise outer products.
        self.batch_size = get_batch_size(estimate, size_factor=4)
        self.objective = WhitenedFirthObjective(
            estimate.likelihood, estimate.penalty_dispersion, estimate.coef, self.batch_size
        )
        self.model = LinearLeverageModel(self.objective)

    def find_near_paths(self, paths: ProfilePaths) -> Bools:
        """Return which paths change the information little, unlike that of a rare level."""
        start = self._whiten(paths)
        step = start.tangent * start.trial[:, None]
        return np.vecdot(step @ self.objective.trace_products, step) < _MAX_INFORMATION_CHANGE

    def __call__(
        self, problem: ProfileProblem, paths: ProfilePaths, report_progress: Callable[[int], None]
    ) -> ProfileEndpoints:
        problem = problem._replace(objective=self.objective, approximations=(self.model, self.model))
        value, increase, coef = trace_profiles(problem, self._whiten(paths), report_progress)
        origin = paths.contrast @ self.objective.center
        return ProfileEndpoints(origin + value, increase, self.objective.restore_coefficients(coef))

    def _whiten(self, paths: ProfilePaths) -> ProfilePaths:
        """Convert paths that start at the estimate, where γ is zero."""
        contrast, origin = paths.contrast @ self.objective.root, paths.contrast @ self.objective.center
        tangent = contrast / np.vecdot(contrast, contrast)[:, None]
        values = (paths.target - origin, paths.trial - origin, paths.lower - origin)
        return ProfilePaths(contrast, np.zeros_like(contrast), tangent, *values, paths.step_scale)
