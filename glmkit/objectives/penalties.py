"""The `Penalty` protocol, Firth's and the ridge penalty, and the objective that adds one to a likelihood."""

from dataclasses import dataclass
from typing import ClassVar, Protocol, runtime_checkable

import numpy as np

from glmkit._typing import Floats
from glmkit.families import Family, Hessian
from glmkit.linalg import invert_symmetric
from glmkit.objectives.layout import ParameterLayout
from glmkit.objectives.likelihood import Likelihood
from glmkit.objectives.objective import Evaluation, Objective, WrappedObjective
from glmkit.validation import check_amount


@runtime_checkable
class Penalty(Protocol):
    """A term that is added to the negative log-likelihood. It keeps estimates finite on separated data."""

    is_convex: ClassVar[bool] = True
    depends_on_information: ClassVar[bool] = False  # if so, secant updates approximate its Hessian
    is_log_determinant: ClassVar[bool] = False  # of the information; fits and profiles have shortcuts for it
    scales_with_dispersion: ClassVar[bool] = False  # if so, its weight is the dispersion
    has_objective: ClassVar[bool] = True  # if not, it adjusts the score, and the value is the score's norm
    has_free_intercept: ClassVar[bool] = False  # if so, a constant response has no finite estimate
    supports_inference: ClassVar[bool] = True  # whether standard errors and penalized tests are valid

    @property
    def name(self) -> str:
        """What the summary calls the estimator."""

    @property
    def ridge_strength(self) -> float:
        """The weight of the penalty's quadratic part. If it is positive, no column is aliased."""
        return 0.0

    @property
    def lasso_strength(self) -> float:
        """The weight of a term ‖β‖₁, which `adjust_derivatives` leaves to a proximal step solver."""
        return 0.0

    @property
    def scales_columns(self) -> bool:
        """Whether the penalty applies to the coefficients of columns with unit variance."""
        return False

    @property
    def is_zero(self) -> bool:
        """Whether the fit is the unpenalized one."""
        return False

    def check_model(self, family: Family, likelihood_type: type[Likelihood]) -> None:
        """Raise a `GlmkitError` for a model on which the penalty is not defined."""
        return

    def adjust_derivatives(
        self, likelihood: Likelihood, evaluation: Evaluation, dispersion: float
    ) -> Evaluation:
        """Add the penalty to an evaluation of the likelihood, which has a Hessian if the penalty needs it."""

    def count_parameters(self, layout: ParameterLayout, covariance: Floats) -> float:
        """Compute the effective number of parameters, given the inverse of the penalized Hessian."""
        return len(covariance)


class PenalizedObjective(WrappedObjective):
    """A likelihood plus a penalty."""

    def __init__(self, likelihood: Likelihood, penalty: Penalty, dispersion: float = 1.0) -> None:
        super().__init__(likelihood)
        self.likelihood, self.penalty, self.dispersion = likelihood, penalty, dispersion
        self.requires_descent = penalty.has_objective
        if penalty.depends_on_information:
            self.has_exact_hessian, self.hessian_cost = False, 0.0

    def evaluate(self, coef: Floats, hessian: Hessian = Hessian.OBSERVED) -> Evaluation:
        if self.penalty.depends_on_information and hessian is Hessian.NONE:
            hessian = Hessian.OBSERVED
        evaluation = self.likelihood.evaluate(coef, hessian)
        return self.penalty.adjust_derivatives(self.likelihood, evaluation, self.dispersion)


def build_objective(likelihood: Likelihood, penalty: Penalty | None, dispersion: float = 1.0) -> Objective:
    return likelihood if penalty is None else PenalizedObjective(likelihood, penalty, dispersion)


@dataclass(frozen=True)
class Firth(Penalty):
    """Jeffreys' prior, ½ log det of the information (Firth 1993; Kosmidis and Firth 2021).

    Its own Hessian would cost a pass for each coefficient, so secant updates approximate it.
    """

    is_convex = False
    depends_on_information = is_log_determinant = scales_with_dispersion = True

    @property
    def name(self) -> str:
        return "Firth"

    def adjust_derivatives(
        self, likelihood: Likelihood, evaluation: Evaluation, dispersion: float
    ) -> Evaluation:
        coef, is_observed = evaluation.coef, likelihood.reports_observed_information
        information = (
            evaluation if is_observed else likelihood.evaluate(coef, Hessian.EXPECTED)
        ).get_hessian()
        covariance, half_log_determinant = invert_symmetric(information)
        gradient = likelihood.differentiate_log_determinant(coef, covariance)
        return evaluation._replace(
            value=evaluation.value - dispersion * half_log_determinant,
            gradient=evaluation.gradient - dispersion / 2 * gradient,
            inverse_hessian=covariance if is_observed else None,
        )


@dataclass(frozen=True)
class Ridge(Penalty):
    """A penalty of ``alpha``/2 times the coefficients' squared norm, the intercept excepted.

    It is added to the summed negative log-likelihood, so ``alpha`` is scikit-learn's ``1 / C``. Columns
    are penalized in their own units: standardize those that should be shrunk alike. With three or more
    classes every class is treated alike, so predictions do not depend on the reference class.

    Parameters
    ----------
    alpha : float
        The strength. `ridge_path` chooses it from the data.
    """

    alpha: float = 1.0

    supports_inference = False

    def __post_init__(self) -> None:
        check_amount("Ridge's alpha", self.alpha)

    @property
    def name(self) -> str:
        return f"ridge (alpha={self.alpha:.4g})"

    @property
    def ridge_strength(self) -> float:
        return float(self.alpha)

    @property
    def is_zero(self) -> bool:
        return not self.alpha

    def adjust_derivatives(
        self, likelihood: Likelihood, evaluation: Evaluation, dispersion: float
    ) -> Evaluation:
        coef, layout, hessian = evaluation.coef, likelihood.layout, evaluation.hessian
        gradient = self.ridge_strength * multiply_ridge_matrix(layout, coef)
        hessian = None if hessian is None else hessian + self.ridge_strength * build_ridge_matrix(layout)
        value = evaluation.value + np.vecdot(gradient, coef) / 2
        return Evaluation(coef, value, evaluation.gradient + gradient, hessian)

    def count_parameters(self, layout: ParameterLayout, covariance: Floats) -> float:
        """Compute the trace of the hat matrix."""
        return len(covariance) - self.ridge_strength * float(np.vdot(covariance, build_ridge_matrix(layout)))


def build_class_coupling(predictor_count: int) -> Floats:
    """Build the form that measures K classes' coefficients from their mean; the reference's are zero."""
    return np.eye(predictor_count) - (1 / (predictor_count + 1) if predictor_count > 1 else 0.0)


def build_penalized_mask(layout: ParameterLayout) -> Floats:
    """Return 1 for each of the model's columns but the intercept."""
    return (np.arange(layout.basis.column_count) != layout.intercept).astype(float)


def build_ridge_matrix(layout: ParameterLayout) -> Floats:
    """Build the squared norm of the model's slopes, as a quadratic form in the working parameters."""
    one_predictor = layout.basis.transform.reduce_matrices(np.diag(build_penalized_mask(layout)))
    matrix = np.kron(build_class_coupling(layout.predictor_count), one_predictor)
    return np.pad(matrix, (0, layout.auxiliary_count))


def multiply_ridge_matrix(layout: ParameterLayout, coef: Floats) -> Floats:
    """Multiply a batch of parameters by `build_ridge_matrix`, without forming it."""
    transform, m = layout.basis.transform, layout.predictor_count
    slopes = transform.expand_coefficients(layout.get_coefficients(coef)) * build_penalized_mask(layout)
    product = transform.reduce_column_sums(slopes if m == 1 else build_class_coupling(m) @ slopes)
    return np.hstack([product.reshape(len(coef), -1), 0 * layout.get_auxiliary(coef)])
