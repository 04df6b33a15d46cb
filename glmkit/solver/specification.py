"""What to fit and how: everything about a fit but its data."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from glmkit._typing import Floats
from glmkit.design.term_factors import MAX_COEFFICIENTS
from glmkit.errors import GlmkitError
from glmkit.families import Family
from glmkit.objectives.exponential_family import ExponentialFamilyLikelihood
from glmkit.objectives.likelihood import Likelihood
from glmkit.objectives.penalties import Penalty
from glmkit.solver.estimate import Diagnostic, Estimate
from glmkit.validation import check_amount


class Covariance(NamedTuple):
    """The covariance of an estimate's working parameters."""

    matrix: Floats
    degrees_of_freedom: float  # of Student's t and of F's denominator; infinite for z and χ²
    diagnostics: tuple[Diagnostic, ...] = ()
    description: str = ""  # what reports add to the estimator's name, such as "17 clusters"
    cluster_counts: tuple[int, ...] = ()  # in each dimension of clustering
    has_sampling_weights: bool = False  # if so, reports show unweighted counts


class CovarianceEstimator(Protocol):
    @property
    def name(self) -> str:
        """The value of the ``cov`` option."""

    @property
    def is_model_based(self) -> bool:
        """Whether the model's own variance is assumed, and not estimated from the residuals."""
        return False

    def compute_covariance(
        self, estimate: Estimate, dispersion: float, degrees_of_freedom: float
    ) -> Covariance:
        """Compute the covariance, given the model's own dispersion and degrees of freedom."""


@dataclass(frozen=True)
class ModelCovariance(CovarianceEstimator):
    """The inverse information, times the dispersion."""

    name: str = "model"

    @property
    def is_model_based(self) -> bool:
        return True

    def compute_covariance(
        self, estimate: Estimate, dispersion: float, degrees_of_freedom: float
    ) -> Covariance:
        matrix = (
            estimate.covariance if estimate.corrected_covariance is None else estimate.corrected_covariance
        )
        return Covariance(matrix * dispersion, degrees_of_freedom)


class FirstOrderSolver(Protocol):
    """An alternative to Newton's method, which uses gradients alone."""

    def get_weight_decay(self) -> float:
        """Return the ridge strength that the solver adds for each observation."""

    def run(self, estimate: Estimate) -> Estimate: ...


class Correction(Protocol):
    """A change to a finished estimate, such as FLIC."""

    @property
    def belongs_to_penalty(self) -> bool:
        """Whether it adjusts a penalized estimate. If not, it is part of the model, and takes no penalty."""
        return True

    def apply(self, estimate: Estimate) -> Estimate: ...


@dataclass(frozen=True)
class FitSpecification:
    """Every fit and refit is `fit_model` of a specification and a dataset."""

    family: Family
    penalty: Penalty | None = None
    likelihood: type[Likelihood] = ExponentialFamilyLikelihood
    solver: FirstOrderSolver | None = None  # None is Newton's method
    label_smoothing: float = 0.0
    covariance: CovarianceEstimator = ModelCovariance()
    correction: Correction | None = None

    def __post_init__(self) -> None:
        check_amount("label_smoothing", self.label_smoothing, below=1)
        if penalty := self.penalty:
            penalty.check_model(self.family, self.likelihood)
            is_prior = (
                penalty.has_objective and penalty.supports_inference and not penalty.depends_on_information
            )
            if self.likelihood.has_random_intercept and not is_prior:
                raise GlmkitError(
                    f"A random intercept cannot be combined with the {penalty.name} penalty. For finite "
                    "estimates on separated data, use penalty=gk.LogF(m)."
                )
        if self.penalty and self.penalty.supports_inference and (self.solver or self.label_smoothing):
            raise GlmkitError(
                f"The {self.penalty.name} penalty goes with neither a gradient "
                "solver nor label smoothing: like penalty='firth', it needs X'WX, and keeps estimates "
                "finite by itself. Leave them out, or use penalty=gk.Ridge(alpha)."
            )
        if self.penalty and self.penalty.lasso_strength and self.solver:
            raise GlmkitError(
                "A lasso term has no gradient at zero, so a gradient solver cannot fit it. Use "
                "solver='irls', or l1_ratio=0."
            )
        if self.penalty and self.penalty.lasso_strength and not self.allows_matrix_free:
            raise GlmkitError(
                f"The lasso is not available for the {self.family.name} family. Use gk.Ridge(alpha)."
            )

    @property
    def allows_matrix_free(self) -> bool:
        """Whether a fit can do without a Hessian. The solvers that do so have no auxiliary parameters."""
        return not self.family.has_thresholds

    @property
    def max_coefficient_count(self) -> int | None:
        """The limit on a model's size. Ridge and the lasso have none, as they need no matrix of all."""
        if not self.allows_matrix_free:
            return MAX_COEFFICIENTS
        shrinks = self.penalty and (self.penalty.ridge_strength or self.penalty.lasso_strength)
        return None if shrinks or (self.solver and self.solver.get_weight_decay()) else MAX_COEFFICIENTS

    def with_penalty(self, penalty: Penalty | None) -> FitSpecification:
        """Return the same model under another penalty, solved exactly."""
        correction = None if self.correction and self.correction.belongs_to_penalty else self.correction
        if penalty and correction:
            raise GlmkitError(f"A GEE has no likelihood for the {penalty.name} penalty. Remove correlation=.")
        return replace(self, penalty=penalty, solver=None, label_smoothing=0.0, correction=correction)
