"""A fitted model without its data: enough to predict, and to give Wald tests of any contrast."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, special

from glmkit._typing import Bools, Floats
from glmkit.design.basis import Basis
from glmkit.errors import GlmkitError
from glmkit.model.degrees_of_freedom import ContrastDegreesOfFreedom
from glmkit.model.pooling import Pooling
from glmkit.model.random_intercept import RandomIntercept, describe_random_intercept
from glmkit.observations.metadata import ModelMetadata
from glmkit.separation.recession import RecessionCone
from glmkit.solver.estimate import Diagnostic, Estimate, Method
from glmkit.solver.specification import Covariance, CovarianceEstimator, ModelCovariance


@dataclass(frozen=True, eq=False)
class Model:
    """Parameters and their covariance in the working basis, where they lose no digits.

    A contrast on the model's coefficients has one weight for each column of each linear predictor.
    Weights on the auxiliary parameters may follow. `to_working_contrasts` turns it into one on the working
    parameters, which the other methods take.
    """

    metadata: ModelMetadata
    basis: Basis
    coef: Floats  # laid out as by `ParameterLayout`
    covariance: Floats  # NaN where the fit has no standard errors
    recession: RecessionCone | None
    method: Method
    cov_type: str
    converged: bool
    diagnostics: tuple[Diagnostic, ...]
    parameter_count: float
    dispersion: float
    df_test: float  # the covariance's degrees of freedom; infinite for z and χ² tests
    cov_description: str = ""  # this and the next two are as in `Covariance`
    cluster_counts: tuple[int, ...] = ()
    has_sampling_weights: bool = False
    # If set, each contrast has its own degrees of freedom, and `df_test` is the least of them.
    contrast_df: ContrastDegreesOfFreedom | None = None
    random_intercept: RandomIntercept | None = None

    @classmethod
    def from_estimate(
        cls, estimate: Estimate, metadata: ModelMetadata, estimator: CovarianceEstimator | None = None
    ) -> Model:
        """Keep what outlives the rows, with the covariance of ``estimator``; by default, the model's own."""
        estimator, dispersion, df = estimator or ModelCovariance(), 1.0, np.inf
        if estimate.family.estimates_dispersion:
            df = metadata.nobs - estimate.parameter_count
            dispersion = estimate.compute_pearson_statistic() / df if df > 0 else np.nan
        if estimate.has_standard_errors:
            covariance = estimator.compute_covariance(estimate, dispersion, df)
        else:
            covariance = Covariance(np.broadcast_to(np.nan, (len(estimate.coef),) * 2), df)
        model = cls(
            metadata=replace(
                metadata, family=estimate.family
            ),  # with any parameter of its own, now estimated
            basis=estimate.basis,
            coef=estimate.coef,
            covariance=covariance.matrix,
            recession=estimate.limiting_model.recession if estimate.limiting_model else None,
            method=estimate.method,
            cov_type=estimator.name,
            converged=estimate.converged,
            diagnostics=estimate.diagnostics + covariance.diagnostics,
            parameter_count=estimate.parameter_count,
            dispersion=dispersion,
            df_test=covariance.degrees_of_freedom,
            cov_description=covariance.description,
            cluster_counts=covariance.cluster_counts,
            has_sampling_weights=covariance.has_sampling_weights or metadata.is_survey,
        )
        return model._add_random_intercept(estimate) if estimate.likelihood.has_random_intercept else model

    def _add_random_intercept(self, estimate: Estimate) -> Model:
        random_intercept, contrast_df = describe_random_intercept(estimate, self.dispersion)
        is_restricted = estimate.likelihood.restricted_log_likelihood is not None
        return replace(
            self,
            random_intercept=random_intercept,
            contrast_df=contrast_df,
            df_test=contrast_df.between_df,
            method=Method("restricted maximum likelihood (REML)") if is_restricted else self.method,
            parameter_count=self.coefficient_count + 1,
        )

    @property
    def shape(self) -> tuple[int, int]:
        """Linear predictors by columns."""
        return self.metadata.family.predictor_count, self.basis.column_count

    @property
    def coefficient_count(self) -> int:
        """How many of the working parameters belong to columns."""
        return self.shape[0] * self.basis.rank

    @property
    def auxiliary_count(self) -> int:
        """How many parameters follow the coefficients."""
        return len(self.coef) - self.coefficient_count

    @property
    def auxiliary_contrasts(self) -> Floats:
        """The working contrast of each auxiliary parameter, for `estimate_contrasts` and profiles."""
        return np.eye(self.auxiliary_count, len(self.coef), self.coefficient_count)

    @property
    def pooling(self) -> Pooling | None:
        """How the model was pooled over imputations, if it was."""
        return self.contrast_df if isinstance(self.contrast_df, Pooling) else None

    @property
    def has_standard_errors(self) -> bool:
        """False without convergence, on a boundary, or under ridge."""
        return self.converged and not np.isnan(self.covariance[:1, :1]).any()

    @property
    def has_model_covariance(self) -> bool:
        return self.cov_type == ModelCovariance.name

    @property
    def supports_profiles(self) -> bool:
        """Whether likelihood-ratio tests and profile intervals are valid."""
        has_objective = self.method.has_likelihood_tests or self.method.has_derived_profiles
        has_objective &= not self.pooling or self.method.has_penalized_profiles
        return self.has_standard_errors and has_objective and self.has_model_covariance

    @property
    def warning_message(self) -> str:
        """All that a reader must know before trusting the coefficients."""
        return " ".join(diagnostic.message for diagnostic in self.diagnostics)

    @property
    def separation_remedy(self) -> str:
        """The ``penalty`` that gives finite estimates on separated data."""
        return "gk.LogF(2)" if self.random_intercept else "'firth'"

    @property
    def df_resid(self) -> float:
        return self.metadata.nobs - self.parameter_count

    def compute_df(self, contrasts: Floats) -> Floats:
        """Compute the degrees of freedom of each working contrast's test and interval."""
        if self.contrast_df is None:
            return np.full(len(contrasts), float(self.df_test))
        return self.contrast_df.compute_for_contrasts(contrasts)

    def compute_test_df(self, contrasts: Floats, assumed: Floats | None = None) -> float:
        """Compute the denominator degrees of freedom of a joint test, given the ``assumed`` contrasts."""
        if self.contrast_df is None:
            return self.df_test
        return self.contrast_df.compute_for_test(contrasts, contrasts[:0] if assumed is None else assumed)

    @cached_property
    def coefficient_df(self) -> Floats:
        """The degrees of freedom of each of the model's coefficients."""
        if self.contrast_df is None:
            return np.full(len(self.aliased), float(self.df_test))
        return self.compute_df(self.to_working_contrasts(np.eye(len(self.aliased))))

    def has_result(self, name: str) -> bool:
        """Return False for an attribute of a fit that `check_likelihood` refuses."""
        return not (self.metadata.is_survey and name in ("llf", "llnull", "penalized_llf", "aic", "bic"))

    def check_likelihood(self, result_name: str) -> None:
        """Refuse a result that takes the objective for the likelihood of the data."""
        if self.metadata.is_survey:
            raise GlmkitError(
                f"A survey fit has no {result_name}: its weighted likelihood is not that of the sample. Use "
                "the design-based Wald tests of anova(), hypothesis() and gk.compare(), and Wald intervals."
            )

    def compute_critical_value(self, alpha: float, df: float | None = None) -> float:
        """Compute the two-sided critical value of z or t; by default on `df_test` degrees of freedom."""
        return float(self.compute_critical_values(alpha, df))

    def compute_critical_values(self, alpha: float, df: Floats | float | None) -> Floats:
        """Compute `compute_critical_value` for each of ``df``."""
        df = self.df_test if df is None else df
        return -np.where(df == np.inf, special.ndtri(alpha / 2), special.stdtrit(df, alpha / 2))

    def compute_p_values(self, statistics: Floats, df: Floats | float | None = None) -> Floats:
        """Compute the two-sided p-values of z or t statistics; by default on `df_test` degrees of freedom."""
        df, tail = self.df_test if df is None else df, -np.abs(statistics)
        return 2 * np.where(df == np.inf, special.ndtr(tail), special.stdtr(df, tail))

    def to_working_contrasts(self, contrasts: Floats) -> Floats:
        """Convert contrasts on the model's coefficients. Omitted auxiliary weights are zero."""
        count, (contrasts, auxiliary) = len(contrasts), np.hsplit(contrasts, [len(self.aliased)])
        if not self.basis.is_identity:
            working = self.basis.transform.reduce_column_sums(contrasts.reshape(count, *self.shape))
            contrasts = working.reshape(count, self.coefficient_count)
        if not self.auxiliary_count:
            return contrasts
        return np.hstack(
            [contrasts, auxiliary if auxiliary.size else np.zeros((count, self.auxiliary_count))]
        )

    def build_basis_change(self, target: Model) -> Floats:
        """Build the matrix that converts a row of working parameters to ``target``'s basis."""
        change = target.basis.from_model(self.basis.to_model(np.eye(self.basis.rank), 1))
        return np.asarray(linalg.block_diag(*[change] * self.shape[0], np.eye(self.auxiliary_count)))

    def is_estimable(self, contrasts: Floats) -> Bools:
        """Return which contrasts on the model's coefficients do not depend on the aliased ones' values."""
        if not len(self.basis.aliased):
            return np.ones(len(contrasts), bool)
        shaped = contrasts[:, : len(self.aliased)].reshape(len(contrasts), *self.shape)
        aliases = self.basis.aliases.T
        return (np.abs(shaped @ aliases) <= 1e-8 * (np.abs(shaped) @ np.abs(aliases))).all(axis=(1, 2))

    def compute_standard_errors(self, variances: Floats) -> Floats:
        """Take roots. A negative variance is rounding error, except with two-way clusters: it gives NaN."""
        errors = np.sqrt(np.abs(variances))
        return np.where(variances < 0, np.nan, errors) if len(self.cluster_counts) > 1 else errors

    def estimate_contrasts(self, contrasts: Floats) -> tuple[Floats, Floats]:
        """Return working contrasts' values (±inf or NaN where they are not finite) and standard errors."""
        variances = np.vecdot(contrasts @ self.covariance, contrasts)
        signs = self.recession.compute_signs(contrasts) if self.recession else np.zeros(len(contrasts))
        return _apply_limits(contrasts @ self.coef, self.compute_standard_errors(variances), signs)

    @cached_property
    def aliased(self) -> Bools:
        """Which of the model's coefficients are aliased, flattened like all the results below."""
        aliased = np.zeros(self.shape, bool)
        aliased[:, self.basis.aliased] = True
        return aliased.ravel()

    @cached_property
    def signs(self) -> Floats:
        """Each coefficient's limit: 0 if finite or aliased, ±1 if infinite, NaN if undetermined."""
        size = len(self.aliased)
        return (
            self.recession.compute_signs(self.to_working_contrasts(np.eye(size)))
            if self.recession
            else np.zeros(size)
        )

    @cached_property
    def coefficients(self) -> tuple[Floats, Floats]:
        """The model's coefficients and their standard errors."""
        size, signs = len(self.aliased), np.where(self.aliased, np.nan, self.signs)
        # A ridge fit's covariance is one broadcast NaN, which may be too large to transform.
        variances = (
            self._transform_covariance().diagonal() if self.has_standard_errors else np.full(size, np.nan)
        )
        return _apply_limits(
            self.basis.to_model(self.coef, self.shape[0])[:size],
            self.compute_standard_errors(variances),
            signs,
        )

    def compute_coefficient_covariance(self) -> Floats:
        is_finite = np.isfinite(self.coefficients[0])
        return np.where(is_finite & is_finite[:, None], self._transform_covariance(), np.nan)

    def _transform_covariance(self) -> Floats:
        m, size = self.shape[0], len(self.aliased)
        return self.basis.to_model(self.basis.to_model(self.covariance, m).T, m)[:size, :size]


def _apply_limits(values: Floats, errors: Floats, signs: Floats) -> tuple[Floats, Floats]:
    is_finite = signs == 0
    limits = np.where(is_finite, 1.0, signs) * np.inf
    return np.where(is_finite, values, limits), np.where(is_finite, errors, np.nan)
