"""Solves and profiles a batch of problems with the ordinary Newton loop.

Cheap approximations bring each problem near its estimate: the sparse likelihood for a rare exposure, and
then all rows in single precision. Convergence is always tested on the exact objective in double precision.
"""

from typing import NamedTuple

import numpy as np

from glmkit._typing import Bools, Floats
from glmkit.linalg import invert_symmetric
from glmkit.objectives.penalties import Penalty
from glmkit.profile.tracing import ProfilePaths, ProfileProblem, trace_profiles
from glmkit.scan.design import Problems, SharedDesign
from glmkit.scan.objective import (
    CancellationCriterion,
    DenseLikelihood,
    PredictorBoundCriterion,
    ScanObjective,
)
from glmkit.scan.sparse import NullExpansion, SparseLikelihood
from glmkit.solver.newton import minimize
from glmkit.tolerances import (
    HIGH_PREDICTOR_VARIANCE,
    SCAN_LEVERAGE_ERROR,
    SCAN_MAX_ITERATIONS,
    SCAN_MAX_VARIANCE_INFLATION,
    SCAN_PREDICTOR_TOLERANCE,
    SCAN_PROFILE_LEVERAGE_ERROR,
    SCAN_START_TOLERANCE,
)

_MAX_SPARSE_FRACTION = 0.05  # of the rows, exposed or missing
# Up to these changes in the unexposed rows' η, the sparse likelihood's estimate needs no further approach.
_MAX_UNPENALIZED_CHANGE, _MAX_FIRTH_CHANGE = 3e-2, 1e-3
_MAX_BOUND_DISTANCE = 100.0  # in standard errors; a single fit verifies a bound that is further away


class BatchSolution(NamedTuple):
    coef: Floats
    value: Floats  # of the objective, if it was requested or the likelihood is quadratic
    information: Floats
    covariance: Floats
    is_solved: Bools  # the others need a single fit


class BatchSolver:
    """Problems must have exposures within ±1, as the trust region and the criterion assume."""

    def __init__(self, design: SharedDesign, penalty: Penalty | None, has_shared_response: bool) -> None:
        self.design, self.is_quadratic = design, design.family.is_quadratic
        self.penalty = None if self.is_quadratic else penalty  # Firth's is then constant
        self.expansion = NullExpansion.from_design(design) if has_shared_response else None

    def solve(self, problems: Problems, needs_loss: bool) -> BatchSolution:
        design, start = self.design, self._find_start(problems)
        likelihood = DenseLikelihood(design, design.double, problems, SCAN_LEVERAGE_ERROR)
        solution = minimize(
            ScanObjective(likelihood, self.penalty, needs_loss or self.is_quadratic),
            start,
            CancellationCriterion()
            if self.is_quadratic
            else PredictorBoundCriterion(design, SCAN_PREDICTOR_TOLERANCE, protects_p_values=not needs_loss),
            max_iter=SCAN_MAX_ITERATIONS // 2,
        )
        covariance = invert_symmetric(solution.hessian)[0]
        inflation = (covariance.diagonal(axis1=1, axis2=2) * solution.hessian.diagonal(axis1=1, axis2=2)).max(
            axis=1
        )
        # Variance inflation ignores a column's scale, so it misses one whose IRLS weights are all near zero.
        variance_ratio = covariance.diagonal(axis1=1, axis2=2).max(axis=1) * solution.hessian[:, 0, 0]
        is_solved = solution.converged & (inflation < SCAN_MAX_VARIANCE_INFLATION)
        is_solved &= variance_ratio < SCAN_MAX_VARIANCE_INFLATION * design.row_count
        if self.is_quadratic:  # the residuals of an exact fit are rounding errors
            is_solved &= solution.value > 1e-16 * design.chunk.compute_weighted_sum(problems.y**2)
        return BatchSolution(solution.coef, solution.value, solution.hessian, covariance, is_solved)

    def _find_start(self, problems: Problems) -> Floats:
        """Return a point near each estimate; NaN where the sparse likelihood has none."""
        design = self.design
        start = np.zeros((problems.size, design.covariate_count + 1))
        if self.expansion is None:
            start[:, :-1] = self._compute_intercepts(problems)[:, None] * design.constant_coef
        if self.is_quadratic:
            return start
        criterion, groups = PredictorBoundCriterion(design, SCAN_START_TOLERANCE), [np.ones(len(start), bool)]
        if self.expansion:
            is_affected = problems.exposure != 0
            if problems.is_observed is not None:
                is_affected |= ~problems.is_observed
            is_rare = (
                np.array([np.count_nonzero(row) for row in is_affected])
                <= _MAX_SPARSE_FRACTION * design.row_count
            )
            groups = [~is_rare]
            if is_rare.any():
                sparse = SparseLikelihood(
                    design, self.expansion, problems.take(is_rare), is_affected[is_rare]
                )
                solution = minimize(
                    ScanObjective(sparse, self.penalty, needs_loss=True),
                    start[is_rare],
                    criterion._replace(tolerance=SCAN_PREDICTOR_TOLERANCE * 10),
                    max_iter=SCAN_MAX_ITERATIONS,
                )
                start[is_rare] = np.where(solution.converged[:, None], solution.coef, np.nan)
                change = design.bound_predictor_change(start[:, :-1])
                groups.append(
                    is_rare & (change > (_MAX_FIRTH_CHANGE if self.penalty else _MAX_UNPENALIZED_CHANGE))
                )
        for mask in filter(np.any, groups):
            selected = problems if mask.all() else problems.take(mask)
            # Firth's gradient depends on the whole Hessian.
            likelihood = DenseLikelihood(design, design.single, selected, reuses_null_gram=not self.penalty)
            objective = ScanObjective(likelihood, self.penalty, needs_loss=False)
            start[mask] = minimize(objective, start[mask], criterion, max_iter=SCAN_MAX_ITERATIONS).coef
        return start

    def _compute_intercepts(self, problems: Problems) -> Floats:
        """Compute the constant that, added to the offset, gives about each response's mean."""
        design, family = self.design, self.design.family
        weights = design.chunk.get_weights() * (
            True if problems.is_observed is None else problems.is_observed
        )
        total = weights.sum(axis=-1)
        offset_means = np.vecdot(weights, family.mean(design.offset)) / total
        return family.natural(np.vecdot(weights, problems.y) / total) - family.natural(offset_means)

    def may_have_uncertain_rows(self, covariance: Floats) -> Bools:
        """Return where a bound on the variance of η does not rule out what the multimodality screen seeks."""
        largest = np.linalg.eigvalsh(covariance[:, :-1, :-1])[:, -1]
        deviation = self.design.max_norm * np.sqrt(largest) + np.sqrt(covariance[:, -1, -1])
        return deviation**2 > HIGH_PREDICTOR_VARIANCE

    def profile(self, problems: Problems, solution: BatchSolution, critical: float) -> tuple[Floats, Floats]:
        """Return the exposures' bounds, as (problems, 2), and likelihood-ratio statistics; NaN on failure."""
        design = self.design
        exact, approximation = (
            ScanObjective(
                DenseLikelihood(design, tiles, problems, SCAN_PROFILE_LEVERAGE_ERROR),
                self.penalty,
                needs_loss=True,
            )
            for tiles in (design.double, design.single)
        )
        problem = ProfileProblem(exact, solution.value, critical**2 / 2, 1.0, approximations=(approximation,))
        coef, variance = solution.coef, solution.covariance[:, -1, -1]
        contrast, tangent = np.zeros_like(coef), solution.covariance[:, -1] / variance[:, None]
        contrast[:, -1], std_error, zeros = 1.0, np.sqrt(variance), np.zeros(len(coef))
        bounds = []
        for sign in (-1.0, 1.0):
            position = sign * coef[:, -1]
            paths = ProfilePaths(
                sign * contrast,
                coef,
                sign * tangent,
                zeros + np.nan,
                position + critical * std_error,
                position,
                std_error,
            )
            value = trace_profiles(problem, paths, _ignore_progress).value
            bounds.append(np.where(value - position < _MAX_BOUND_DISTANCE * std_error, sign * value, np.nan))
        # The null fit is the nearer start unless rows are missing, and is cheap to evaluate.
        start = np.zeros_like(coef) if self.expansion and problems.is_observed is None else coef
        paths = ProfilePaths(contrast, start, tangent, zeros, zeros, coef[:, -1], std_error)
        increase = trace_profiles(problem._replace(threshold=0.0), paths, _ignore_progress).increase
        return np.column_stack(bounds), 2 * np.maximum(increase, 0)


def _ignore_progress(count: int) -> None:
    """A scan counts whole problems."""
