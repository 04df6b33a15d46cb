"""The log-F(m, m) penalty of Greenland and Mansournia (2015)."""

from dataclasses import dataclass

import numpy as np

from glmkit.errors import GlmkitError
from glmkit.families import Family
from glmkit.objectives.likelihood import Likelihood
from glmkit.objectives.objective import Evaluation
from glmkit.objectives.penalties import Penalty, build_penalized_mask
from glmkit.validation import check_amount

_LOG_SCALE_LINKS = ("logit", "log", "cloglog")


@dataclass(frozen=True)
class LogF(Penalty):
    """An independent log-F(m, m) prior on each coefficient but the intercept.

    It adds mβ/2 − m log(1 + exp β) to the log-likelihood for each coefficient β, as would one pseudo-row
    with m/2 events in m trials. Columns are penalized in their own units, so rescale a continuous
    variable until one unit is a meaningful contrast. Thresholds and variances are not penalized.

    Parameters
    ----------
    m : float
        The prior's degrees of freedom. Its central 95% interval for a ratio is 1/648 to 648 at ``m=1``,
        1/39 to 39 at ``m=2``, and 1/7.1 to 7.1 at ``m=5``.
    """

    m: float = 1.0

    scales_with_dispersion = True
    has_free_intercept = True

    def __post_init__(self) -> None:
        check_amount("LogF's m", self.m, positive=True)

    @property
    def name(self) -> str:
        return f"log-F({self.m:g}, {self.m:g})"

    def check_model(self, family: Family, likelihood_type: type[Likelihood]) -> None:
        if family.ratio is None and family.link_name not in _LOG_SCALE_LINKS:
            raise GlmkitError(
                f"The log-F penalty is a prior on log ratios, which the coefficients of the {family.name} "
                f"family with the {family.link_name} link are not. Use a logit, log or cloglog link, or "
                "penalty='firth'."
            )

    def adjust_derivatives(
        self, likelihood: Likelihood, evaluation: Evaluation, dispersion: float
    ) -> Evaluation:
        coef, layout, hessian = evaluation.coef, likelihood.layout, evaluation.hessian
        transform, rank = layout.basis.transform, layout.basis.rank
        weights = dispersion * self.m * build_penalized_mask(layout)
        weights[layout.basis.aliased] = 0.0
        half = transform.expand_coefficients(layout.get_coefficients(coef)) / 2
        value = evaluation.value + (np.logaddexp(half, -half) @ weights).sum(axis=1)
        gradient = evaluation.gradient.copy()
        gradient[:, : layout.coefficient_count] += transform.reduce_column_sums(
            weights * np.tanh(half) / 2
        ).reshape(len(coef), -1)
        if hessian is not None:
            second_derivative, hessian = weights / (2 * np.cosh(half)) ** 2, hessian.copy()
            for index in range(layout.predictor_count):
                block = slice(index * rank, (index + 1) * rank)
                diagonal = second_derivative[:, index, :, None] * np.eye(len(weights))
                hessian[:, block, block] += transform.reduce_matrices(diagonal)
        return Evaluation(coef, value, gradient, hessian, pivot_shift=evaluation.pivot_shift)
