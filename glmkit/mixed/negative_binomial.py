"""The likelihood of a negative binomial's coefficients and group standard deviation, maximized over θ."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from glmkit._typing import Floats
from glmkit.design.dataset import Chunk
from glmkit.families import Hessian
from glmkit.objectives.objective import Evaluation, Objective, WrappedObjective
from glmkit.solver import nuisance
from glmkit.solver.estimate import Estimate


class ThetaProfileObjective(WrappedObjective):
    """An objective with θ estimated again at each point.

    θ and σ compete for the same overdispersion, so a profile of σ at a fixed θ would be too narrow.
    """

    def __init__(self, estimate: Estimate, build_objective: Callable[[Estimate], Objective]) -> None:
        super().__init__(build_objective(estimate))
        self.estimate = nuisance.replace_family(estimate, nuisance.reset_nuisance_parameters(estimate.family))
        self.build_objective = build_objective

    def evaluate(self, coef: Floats, hessian: Hessian = Hessian.OBSERVED) -> Evaluation:
        values, gradients, hessians = map(np.concatenate, zip(*map(self._evaluate_point, coef)))
        return Evaluation(coef, values, gradients, hessians)

    def _evaluate_point(self, coef: Floats) -> tuple[Floats, Floats, Floats]:
        start = replace(self.estimate, coef=self.estimate.embed(coef))
        estimate = nuisance.estimate_nuisance_parameters(start, lambda unchanged: unchanged)
        evaluation, family = self.build_objective(estimate).evaluate(coef[None]), estimate.family

        def sum_constants(chunk: Chunk) -> tuple[Floats]:
            return (chunk.compute_weighted_sum(np.asarray(family.log_constant(chunk.y, 1.0, 1.0))),)

        [constant] = estimate.dataset.sum_chunks(sum_constants)
        return evaluation.value - constant, evaluation.gradient, evaluation.get_hessian()
