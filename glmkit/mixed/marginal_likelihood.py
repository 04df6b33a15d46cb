"""The marginal likelihood of a binomial or count response with a random intercept."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace

import numpy as np

from glmkit._typing import Bools, Floats
from glmkit.design.dataset import Chunk, Dataset
from glmkit.design.sparse import premultiply_to_block
from glmkit.errors import GlmkitError
from glmkit.families import Family, Hessian
from glmkit.mixed.likelihood import RandomInterceptLikelihood
from glmkit.mixed.negative_binomial import ThetaProfileObjective
from glmkit.mixed.variance import VarianceProblem, convexify_hessian, escape_saddle
from glmkit.objectives.exponential_family import ExponentialFamilyLikelihood
from glmkit.objectives.layout import ParameterLayout
from glmkit.objectives.objective import Evaluation, Objective
from glmkit.objectives.penalties import build_objective
from glmkit.solver.convergence import NewtonDecrementCriterion
from glmkit.solver.driver import fit_model
from glmkit.solver.estimate import Estimate
from glmkit.solver.newton import minimize
from glmkit.solver.specification import FitSpecification
from glmkit.tolerances import MAX_GROUP_SD, PILOT_QUADRATURE_ERROR, QUADRATURE_ERROR, ZERO_GROUP_SD

_TYPICAL_SD, _LOGISTIC_SD = 0.7, np.pi / np.sqrt(3)
_MAX_MULTIMODAL_GROUP_COUNT = 25
_SD_PENALTY_SCALE = MAX_GROUP_SD / 3  # the distance beyond `MAX_GROUP_SD` at which the penalty is 1


class MarginalLikelihood(RandomInterceptLikelihood):
    """The integral over each group's intercept, whose standard deviation σ is the auxiliary parameter."""

    quadrature_error = QUADRATURE_ERROR
    is_profiled = False  # whether σ is fixed by a constraint, and must not be negative

    def __init__(self, dataset: Dataset, family: Family, layout: ParameterLayout) -> None:
        super().__init__(dataset, family, replace(layout, auxiliary_count=1))

    def get_relative_sd(self, coef: Floats) -> float:
        return float(coef[-1])

    def is_diverging(self, coef: Floats) -> Bools:
        return np.abs(coef[..., -1]) > MAX_GROUP_SD

    def build_distant_starts(self, coef: Floats) -> Floats | None:
        """With few groups, a small and a large σ can each have a local optimum. Keep the marginal means."""
        if self.grouped.group_count > _MAX_MULTIMODAL_GROUP_COUNT:
            return None
        sd = np.abs(coef[:, -1:])
        new_sd = np.where(sd < 2 * _TYPICAL_SD, 5 * _TYPICAL_SD, _TYPICAL_SD / 5)
        factors = np.hypot(new_sd, _LOGISTIC_SD) / np.hypot(sd, _LOGISTIC_SD)
        return np.hstack([coef[:, :-1] * (factors if self.family.support == (0, 1) else 1.0), new_sd])

    def evaluate(self, coef: Floats, hessian: Hessian = Hessian.OBSERVED) -> Evaluation:
        values, gradients, hessians, shifts = map(np.array, zip(*map(self._evaluate_point, coef)))
        return Evaluation(coef, values, gradients, hessians, pivot_shift=shifts)

    def _evaluate_point(self, coef: Floats) -> tuple[float, Floats, Floats, float]:
        sd = coef[-1]
        if not abs(sd) < 2 * MAX_GROUP_SD or (self.is_profiled and sd < -ZERO_GROUP_SD):
            return np.inf, np.zeros(len(coef)), np.eye(len(coef)), 0.0
        value, gradient, hessian, squared_information, scale = self.grouped.sum_chunks(
            lambda chunk: self._differentiate_chunk(coef, chunk)
        )
        # A smooth penalty beyond `MAX_GROUP_SD` lets a fit converge where the likelihood rises with σ for
        # ever.
        excess = max(abs(sd) - MAX_GROUP_SD, 0.0) / _SD_PENALTY_SCALE
        value += excess**3
        gradient[-1] += np.copysign(3 * excess**2, sd) / _SD_PENALTY_SCALE
        hessian[-1, -1] += 6 * excess / _SD_PENALTY_SCALE**2
        if not self.is_profiled:
            gradient[-1] = escape_saddle(sd, gradient[-1], hessian[-1, -1], squared_information)
        return value, gradient, *convexify_hessian(hessian, scale or 1.0)

    def _differentiate_chunk(self, coef: Floats, chunk: Chunk) -> tuple[float, Floats, Floats, float, float]:
        """Apply Louis's (1982) identity: for the joint loss F, the Hessian is E[F_θθ] − Var(F_θ).

        Both terms grow with a group's information while their difference does not. So u is measured from an
        origin that moves with θ as the posterior does, at the rate −E[F_θu] / E[F_uu].
        """
        integrand = self.build_integrand(coef, chunk)
        posterior, sd, boundaries = (
            integrand.integrate(self.quadrature_error),
            integrand.sd,
            integrand.boundaries,
        )
        u, probabilities, score_sums, row_scores, row_information, loss = posterior

        # E[w], E[wu] and E[wu²] for each row's information w.
        row_probabilities, row_nodes = boundaries.repeat_groups(probabilities), boundaries.repeat_groups(u)
        row_information = row_information * row_probabilities
        weights, cross_weights = (
            row_information.sum(axis=0),
            np.einsum("kn,kn->n", row_information, row_nodes),
        )
        sd_information = np.einsum("kn,kn,kn->", row_information, row_nodes, row_nodes)
        information = boundaries.sum_rows(weights)
        precision = 1 + sd**2 * information

        # The rest is a weighted sum of outer products, of each group's score at each node, its mean score and
        # its rate. `terms` holds these vectors for the coefficients, as weights of the rows, and `sd_terms`
        # for σ.
        terms, sd_terms = np.empty((len(u) + 2, len(weights))), np.empty((len(u) + 2, len(precision)))
        terms[-1] = weights * boundaries.repeat_groups(sd / precision)
        sd_terms[-1] = (
            sd * boundaries.sum_rows(cross_weights) - posterior.compute_mean(score_sums)
        ) / precision
        node_gradients = u - sd * score_sums
        np.multiply(boundaries.repeat_groups(node_gradients), terms[-1], out=terms[:-2])
        terms[:-2] += row_scores
        sd_terms[:-2] = node_gradients * sd_terms[-1] + score_sums * u
        terms[-2] = np.einsum("kn,kn->n", row_probabilities, terms[:-2])
        sd_terms[-2] = posterior.compute_mean(sd_terms[:-2])
        factors = np.vstack([-probabilities, np.ones_like(precision), -precision]).ravel()

        X, coding = chunk.X, self.grouped.coding
        sums, weighted_sd_terms = (
            premultiply_to_block(boundaries.build_summation(terms), X),
            factors * sd_terms.ravel(),
        )
        score, cross = X.multiply_transpose(np.array([terms[-2], cross_weights]))
        cross += sums.multiply_transpose(weighted_sd_terms[None])[0]
        hessian = np.empty((len(coef), len(coef)))
        hessian[:-1, :-1] = coding.reduce_matrices(
            X.compute_gram(weights[None]) + sums.compute_gram(factors[None])
        )[0]
        hessian[-1, :-1] = hessian[:-1, -1] = coding.reduce_column_sums(cross)
        hessian[-1, -1] = sd_information + weighted_sd_terms @ sd_terms.ravel()
        gradient = -np.append(coding.reduce_column_sums(score), sd_terms[-2].sum())
        return loss, gradient, hessian, information @ information, (information / precision).sum()

    def build_start(self, coef: Floats) -> Floats:
        """Start from loose fits: one without the random intercept, and then one on few nodes."""
        self.check_rows()  # the driver checks too, but a diverging pilot would be slow
        criterion, pilot = NewtonDecrementCriterion(1.0), copy(self)
        pilot.quadrature_error = PILOT_QUADRATURE_ERROR
        layout = replace(self.layout, auxiliary_count=0)
        fixed = minimize(
            ExponentialFamilyLikelihood(self.dataset, self.family, layout), coef[:1], criterion, max_iter=8
        )
        start = np.append(fixed.coef, self._estimate_initial_sd(fixed.coef[0]))
        solution = minimize(pilot, start[None], criterion, max_iter=8)
        return np.vstack(
            [solution.coef[solution.converged], np.column_stack([coef, np.full(len(coef), _TYPICAL_SD)])]
        )

    def _estimate_initial_sd(self, fixed_coef: Floats) -> float:
        """Estimate σ from the excess variance of the groups' scores. Zero would be a stationary point."""

        def sum_chunk(chunk: Chunk) -> tuple[float, float]:
            integrand = self.build_integrand(np.append(fixed_coef, 0.0), chunk)
            rows = integrand.evaluate_rows(np.zeros((1, len(integrand.boundaries.starts))))
            [score], [information] = map(integrand.boundaries.sum_rows, rows[1:])
            return score @ score - information.sum(), information @ information

        excess, squared_information = self.grouped.sum_chunks(sum_chunk)
        variance = float(np.fmax(excess / squared_information, 0.01))
        return min(variance, 2.0) ** 0.5

    def check_rows(self) -> None:
        """Refuse a binary response whose likelihood rises with σ for ever, or does not depend on it."""
        super().check_rows()

        def count_groups(chunk: Chunk) -> tuple[int, int, int]:
            sum_rows = self.grouped.get_boundaries(chunk).sum_rows
            has_event, has_failure = sum_rows(chunk.y) > 0, sum_rows(1 - chunk.y) > 0
            return int((has_event & has_failure).sum()), int(has_event.sum()), int(has_failure.sum())

        mixed_count, event_count, failure_count = self.grouped.sum_chunks(count_groups)
        if self.family.support != (0, 1) or mixed_count or not (event_count and failure_count):
            return
        # Complete separation by the fixed effects has its own diagnosis.
        if fit_model(FitSpecification(self.family), self.dataset).loss:
            raise GlmkitError(
                f"The response is constant within each of the {self.grouped.group_count:,} groups, so the "
                "random intercept's variance has no finite estimate. Fit one row for each group, without "
                "the term."
            )

    def sum_row_expectations(
        self, coef: Floats, function: Callable[[Chunk, Floats], tuple[Floats, ...]]
    ) -> tuple[float, ...]:
        def sum_chunk(chunk: Chunk) -> tuple[float, ...]:
            integrand = self.build_integrand(coef, chunk)
            posterior = integrand.integrate(self.quadrature_error)
            weights = chunk.apply_weights(integrand.boundaries.repeat_groups(posterior.probabilities))
            results = function(chunk, integrand.compute_predictor(posterior.nodes))
            return tuple(float(np.sum(weights * values, where=weights > 0)) for values in results)

        return self.grouped.sum_chunks(sum_chunk)

    def build_variance_problem(self, estimate: Estimate) -> VarianceProblem:
        objective, sd = _build_profiled_objective(estimate), abs(estimate.coef[-1])
        if estimate.family.extra_parameter_count:
            objective = ThetaProfileObjective(estimate, _build_profiled_objective)
        coef = np.append(estimate.free_coef[:-1], sd * (sd > ZERO_GROUP_SD))
        return VarianceProblem(objective, coef, _TYPICAL_SD, MAX_GROUP_SD)


def _build_profiled_objective(estimate: Estimate) -> Objective:
    likelihood = copy(estimate.limiting_likelihood)
    assert isinstance(likelihood, MarginalLikelihood)
    likelihood.is_profiled = True
    objective = build_objective(likelihood, estimate.penalty)
    return estimate.limiting_model.restrict(objective) if estimate.limiting_model else objective
