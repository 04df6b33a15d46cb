"""A Gaussian response with a random intercept: REML for the variances, and then generalized least squares.

The restricted likelihood does not depend on the coefficients, so it is an objective of its own. No test of
the coefficients can then compare restricted likelihoods.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from glmkit._typing import Floats
from glmkit.design.dataset import Chunk
from glmkit.errors import GlmkitError
from glmkit.families import Hessian
from glmkit.linalg import invert_symmetric, solve_symmetric
from glmkit.mixed.likelihood import GroupMoments, RandomInterceptLikelihood
from glmkit.mixed.variance import VarianceProblem, convexify_hessian, escape_saddle
from glmkit.objectives.objective import Evaluation, Objective, WrappedObjective
from glmkit.solver.convergence import NewtonDecrementCriterion
from glmkit.solver.estimate import Estimate
from glmkit.solver.newton import minimize
from glmkit.tolerances import ALIASED_RESIDUAL, VARIANCE_DECREMENT, ZERO_GROUP_SD


@dataclass(eq=False)
class VarianceObjective(Objective):
    """The negative log-likelihood of log τ and σ, the residuals' and the intercepts' standard deviations."""

    moments: GroupMoments  # of the columns, and last the response
    within_count: float  # observations less groups
    scale: float  # a typical σ
    is_restricted: bool = True  # if not, the coefficients are maximized over, and not integrated out
    is_profiled: bool = False  # whether σ is fixed by a constraint, and must not be negative
    has_exact_hessian: bool = True
    hessian_cost: float = 0.0

    def evaluate(self, coef: Floats, hessian: Hessian = Hessian.OBSERVED) -> Evaluation:
        values, gradients, hessians = map(np.array, zip(*map(self._evaluate_point, coef)))
        return Evaluation(coef, values, gradients, hessians)

    def _evaluate_point(self, coef: Floats) -> tuple[float, Floats, Floats]:
        (log_residual_sd, sd), moments = coef, self.moments
        if self.is_profiled and sd < -ZERO_GROUP_SD * self.scale:
            return np.inf, np.zeros(2), np.eye(2)
        # The variance of each group's mean, and its first and second derivatives.
        residual_part = np.exp(2 * log_residual_sd) / moments.weights
        variances, ones = sd**2 + residual_part, np.ones_like(residual_part)
        first = np.array([2 * residual_part, 2 * sd * ones]) / variances
        second = np.eye(2)[:, :, None] * np.array([4 * residual_part, 2 * ones]) / variances
        products = first[:, None] * first

        # A = [X y]'V⁻¹[X y], and its derivatives.
        within = moments.within * np.exp(-2 * log_residual_sd)
        matrix = within + moments.compute_between(1 / variances)
        derivatives = np.array([moments.compute_between(-values / variances) for values in first])
        derivatives[0] -= 2 * within
        [inverse], [half_log_determinant] = invert_symmetric(matrix[None, :-1, :-1])
        residual = np.append(-inverse @ matrix[-1, :-1], 1.0)
        # The differential of the quadratic form and of log det X'V⁻¹X is tr(dual dA).
        dual = np.outer(residual, residual) + self.is_restricted * np.pad(inverse, (0, 1))
        leverages = np.einsum("pg,pg->g", dual @ moments.means, moments.means) / variances

        value = (
            residual @ matrix @ residual + np.log(variances).sum() + 2 * self.within_count * log_residual_sd
        )
        gradient = np.tensordot(derivatives, dual) + first.sum(axis=1) + [2 * self.within_count, 0.0]
        hessian = (2 * products - second) @ leverages + (second - products).sum(axis=2)
        hessian[0, 0] += 4 * np.vdot(dual, within)
        shifts, ratios = (derivatives @ residual)[:, :-1], inverse @ derivatives[:, :-1, :-1]
        hessian -= 2 * shifts @ inverse @ shifts.T + self.is_restricted * np.einsum(
            "iab,jba->ij", ratios, ratios
        )
        gradient, hessian = gradient / 2, hessian / 2
        if not self.is_profiled:
            gradient[1] = escape_saddle(sd, gradient[1], hessian[1, 1], (variances**-2).sum())
        hessian[0, 0] = abs(hessian[0, 0])
        value = value / 2 + self.is_restricted * half_log_determinant
        return value, gradient, convexify_hessian(hessian, (1 / variances).sum())[0]

    @property
    def metric(self) -> Floats:
        return np.diag([self.within_count, len(self.moments.weights) / self.scale**2])

    def find_minimum(self, start: Floats) -> tuple[Floats, float]:
        solution = minimize(self, start[None], NewtonDecrementCriterion(VARIANCE_DECREMENT))
        if not solution.converged[0] and not solution.decrement[0] < VARIANCE_DECREMENT:
            raise GlmkitError(
                "The variances within and between groups did not converge. Check the response for extreme "
                "values, or enter the groups as a fixed effect."
            )
        [(log_residual_sd, sd)] = solution.coef
        is_positive = abs(sd) > ZERO_GROUP_SD * self.scale
        return np.array([log_residual_sd, abs(sd) * is_positive]), float(solution.value[0])


class GaussianLikelihood(RandomInterceptLikelihood):
    """Half the generalized sum of squares, with the ratio of the two variances at its REML estimate."""

    is_quadratic = True

    @cached_property
    def _origin(self) -> Floats:
        """The ordinary least-squares coefficients. Moments of their residuals keep their digits."""

        def multiply_response(chunk: Chunk) -> tuple[Floats]:
            response = chunk.y if chunk.offset is None else chunk.y - chunk.offset
            return (chunk.X.multiply_transpose(chunk.apply_weights(response)[None]),)

        products = self.dataset.coding.reduce_column_sums(self.dataset.sum_chunks(multiply_response)[0])
        return solve_symmetric(self.gram[None], products[None])[0]

    @cached_property
    def _moments(self) -> GroupMoments:
        [origin], grouped = self._origin, self.grouped

        def compute_in_chunk(chunk: Chunk) -> GroupMoments:
            columns = np.vstack(
                [self.build_columns(chunk), chunk.y - self.compute_fixed_predictor(origin, chunk)]
            )
            return GroupMoments.from_rows(columns, chunk.get_weights(), grouped.get_boundaries(chunk))

        return GroupMoments.concatenate(grouped.map_chunks(compute_in_chunk))

    @cached_property
    def _restricted_fit(self) -> tuple[VarianceObjective, Floats, float]:
        """The restricted likelihood, its minimizer and its minimum."""
        moments, group_count = self._moments, self.grouped.group_count
        within, within_count = moments.within, self.observation_count - group_count
        # The start is the analysis of variance. The ridge fixes the columns that are constant within groups.
        slopes = solve_symmetric((within[:-1, :-1] + 1e-13 * self.gram)[None], within[None, -1:, :-1])
        residual = np.append(-slopes, 1.0)
        [response_squares] = self.dataset.sum_chunks(lambda chunk: (chunk.compute_weighted_sum(chunk.y**2),))
        squares = residual @ within @ residual
        if not squares > ALIASED_RESIDUAL * (within[-1, -1] + ALIASED_RESIDUAL * response_squares):
            cause = "Every group has one row" if within_count < 1 else "The model fits exactly within groups"
            raise GlmkitError(
                f"{cause}, so the residual variance cannot be estimated apart from the random intercept's. "
                "Fit one row for each group, without the term."
            )
        variance = squares / within_count
        sd = np.sqrt(np.mean(moments.means[-1] ** 2) + variance / moments.weights.mean())
        objective = VarianceObjective(moments, within_count, sd)
        return objective, *objective.find_minimum(np.array([np.log(variance) / 2, sd / 2]))

    def get_relative_sd(self, coef: Floats) -> float:
        log_residual_sd, sd = self._restricted_fit[1]
        return float(sd * np.exp(-log_residual_sd))

    def evaluate(self, coef: Floats, hessian: Hessian = Hessian.OBSERVED) -> Evaluation:
        matrix = self._moments.split_information(self.get_relative_sd(coef)).sum(axis=0)
        residuals = np.column_stack([coef - self._origin, -np.ones(len(coef))])
        gradients = residuals @ matrix
        hessians = matrix[None, :-1, :-1].repeat(len(coef), axis=0)
        return Evaluation(coef, np.vecdot(gradients, residuals) / 2, gradients[:, :-1], hessians)

    def build_variance_problem(self, estimate: Estimate) -> VarianceProblem:
        objective, coef, _ = self._restricted_fit
        return VarianceProblem(replace(objective, is_profiled=True), coef, objective.scale)

    @property
    def restricted_log_likelihood(self) -> float:
        return self.compute_log_likelihood(is_restricted=True)

    def compute_log_likelihood(self, *, is_restricted: bool) -> float:
        """Compute the maximum of the restricted or of the ordinary log-likelihood."""
        objective, coef, loss = self._restricted_fit
        if not is_restricted:
            _, loss = replace(objective, is_restricted=False).find_minimum(coef)
        [log_weights] = self.dataset.sum_chunks(
            lambda chunk: (chunk.apply_counts(np.log(chunk.get_prior_weights())).sum(),)
        )
        dimension = self.observation_count - is_restricted * self.layout.basis.rank
        return (
            float(log_weights - np.log(self._moments.weights).sum() - dimension * np.log(2 * np.pi)) / 2
            - loss
        )


class _RatioObjective(WrappedObjective):
    """A `VarianceObjective` in log τ and σ/τ."""

    def evaluate(self, coef: Floats, hessian: Hessian = Hessian.OBSERVED) -> Evaluation:
        residual_sd = np.exp(coef[:, 0])
        sd = coef[:, 1] * residual_sd
        inner, jacobian = self.inner.evaluate(np.column_stack([coef[:, 0], sd])), np.zeros((len(coef), 2, 2))
        jacobian[:, 0, 0], jacobian[:, 1, 0], jacobian[:, 1, 1] = 1.0, sd, residual_sd
        gradient = np.vecmat(inner.gradient, jacobian)
        return Evaluation(coef, inner.value, gradient, jacobian.mT @ inner.get_hessian() @ jacobian)


def build_ratio_problem(problem: VarianceProblem) -> VarianceProblem:
    """Return the problem whose profile gives the interval of σ/τ, and so of the intraclass correlation."""
    objective, (log_residual_sd, sd), scale, _ = problem
    factor = np.exp(-log_residual_sd)
    return VarianceProblem(
        _RatioObjective(objective), np.array([log_residual_sd, sd * factor]), scale * factor
    )
