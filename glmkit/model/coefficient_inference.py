"""Tests and intervals for the coefficients, by Wald or profile likelihood."""

from typing import Any

import numpy as np
import pandas as pd

from glmkit._typing import Bools, Floats
from glmkit.errors import GlmkitError
from glmkit.model.fit_state import FitState
from glmkit.model.frames import as_index
from glmkit.profile.combination import ContrastProfiles, combine_bounds, combine_roots
from glmkit.profile.intervals import compute_profile_bounds, compute_profile_statistics

type ByCoefficient = Any  # a Series, or a DataFrame with one column per non-reference class


class CoefficientInference(FitState):
    """The coefficients of a fit, with their tests and intervals."""

    @property
    def params(self) -> ByCoefficient:
        """The coefficients: a Series, or a DataFrame with one column per non-reference class."""
        return self.label_coefficients(self.model.coefficients[0])

    @property
    def bse(self) -> ByCoefficient:
        """The coefficients' standard errors."""
        return self.label_coefficients(self.model.coefficients[1])

    @property
    def pvalues(self) -> ByCoefficient:
        """Two-sided p-values, by the same method as `conf_int`."""
        model = self.model
        return self.label_coefficients(
            model.compute_p_values(self.compute_test_statistics(), model.coefficient_df)
        )

    @property
    def fmi(self) -> ByCoefficient:
        """Each coefficient's fraction of missing information, in a fit that is pooled over imputations."""
        model = self.model
        if not model.pooling:
            raise GlmkitError("The fraction of missing information needs a fit from gk.pool.")
        fractions = model.pooling.compute_missing_information(
            model.to_working_contrasts(np.eye(len(model.aliased)))
        )
        return self.label_coefficients(np.where(model.aliased, np.nan, fractions))

    @property
    def has_likelihood_tests(self) -> bool:
        """Whether the objective that was minimized supports likelihood-ratio tests."""
        model = self.model
        return model.has_standard_errors and model.method.has_likelihood_tests and not model.pooling

    @property
    def interval_method(self) -> str:
        """How `pvalues` and `conf_int` are computed by default: ``"wald"`` or ``"profile"``."""
        model = self.model
        is_sparse = model.method.has_penalized_profiles or model.recession is not None
        return "profile" if is_sparse and model.supports_profiles else "wald"

    def conf_int(self, alpha: float = 0.05, method: str | None = None) -> pd.DataFrame:
        """Confidence intervals for the coefficients.

        Parameters
        ----------
        alpha : float
            One minus the coverage.
        method : {"wald", "profile"}, optional
            By default, profile likelihood for Firth and log-F fits and separated data, and Wald's otherwise.

        Returns
        -------
        DataFrame
            The columns ``lower`` and ``upper``; one row per coefficient, or per class and coefficient.
        """
        return pd.DataFrame(
            self.compute_bounds(alpha, method)[self.model.metadata.reported],
            self.build_coefficient_index(),
            ["lower", "upper"],
        )

    def cov_params(self) -> pd.DataFrame:
        """The coefficients' covariance matrix; NaN for those that are aliased or not finite."""
        index, reported = self.build_coefficient_index(), self.model.metadata.reported
        return pd.DataFrame(self.model.compute_coefficient_covariance()[reported, reported], index, index)

    def compute_bounds(self, alpha: float = 0.05, method: str | None = None) -> Floats:
        """Compute `conf_int` as an array, with a row for any coefficient that is not reported."""
        model = self.model
        critical = model.compute_critical_values(check_alpha(alpha), model.coefficient_df)
        if self.resolve_interval_method(method) == "wald":
            values, errors = model.coefficients
            return values[:, None] + (critical * errors)[:, None] * [-1.0, 1.0]

        def profile_coefficients() -> Floats:
            bounds = np.full((len(model.aliased), 2), np.nan)
            bounds[self._profiled_mask] = self.compute_contrast_bounds(self._build_contrasts(), alpha)
            return bounds

        return self.results.get_or_compute(("profile_bounds", alpha), profile_coefficients).copy()

    def compute_test_statistics(self, method: str | None = None) -> Floats:
        """Compute each z or t: Wald's, or the signed root of the likelihood-ratio statistic."""
        model = self.model
        values, errors = model.coefficients
        if self.resolve_interval_method(method) == "wald":
            with np.errstate(all="ignore"):
                return values / errors

        def profile_coefficients() -> Floats:
            squares = np.full(len(values), np.nan)
            squares[self._profiled_mask] = self.compute_contrast_statistics(self._build_contrasts())
            return squares

        squares = self.results.get_or_compute("profile_statistics", profile_coefficients)
        return np.copysign(np.sqrt(squares), np.where(values < 0, -1.0, 1.0))

    def compute_contrast_bounds(self, contrasts: Floats, alpha: float) -> Floats:
        """Compute the profile-likelihood intervals of working contrasts."""
        if self.imputations:
            return combine_bounds(self._build_imputation_profiles(contrasts), alpha)
        critical = self.model.compute_critical_values(alpha, self.model.compute_df(contrasts))
        return compute_profile_bounds(self.profiled_estimate, contrasts, critical, self.dispersion)

    def compute_contrast_statistics(self, contrasts: Floats, values: Floats | float = 0.0) -> Floats:
        """Compute each working contrast's LR statistic; if pooled, the t² of the same p-value."""
        if self.imputations:
            profiles, df = self._build_imputation_profiles(contrasts), self.model.compute_df(contrasts)
            return combine_roots(profiles, np.arange(len(df)), np.zeros(len(df)) + values, df) ** 2
        return compute_profile_statistics(self.profiled_estimate, contrasts, values, self.dispersion)

    def _build_imputation_profiles(self, contrasts: Floats) -> list[ContrastProfiles]:
        return [
            ContrastProfiles(
                fit.profiled_estimate, fit_contrasts, fit.dispersion, fit.model.compute_df(fit_contrasts)
            )
            for fit in self.imputations
            for fit_contrasts in [contrasts @ fit.model.build_basis_change(self.model).T]
        ]

    def resolve_interval_method(self, method: str | None) -> str:
        if method not in (None, "wald", "profile"):
            raise GlmkitError(
                f"method is 'wald' or 'profile', not {method!r}. Only odds_ratios(), pairwise(), table() and "
                "plot_forest() also take 'exact' and 'mid-p'."
            )
        if method == "profile" and self.model.pooling and not self.model.supports_profiles:
            raise GlmkitError(
                "Profiles are pooled only for Firth and log-F fits with cov='model'. Use method='wald'."
            )
        if method == "profile" and not self.model.supports_profiles:
            self.model.check_likelihood("profile-likelihood intervals")
            raise GlmkitError(
                "Profile likelihood needs a converged maximum-likelihood, Firth or log-F fit with "
                "cov='model'. Use method='wald', or fit again."
            )
        return method or self.interval_method

    @property
    def _profiled_mask(self) -> Bools:
        """Which coefficients are reported and not aliased."""
        return ~self.model.aliased & (
            np.arange(len(self.model.aliased)) >= self.model.metadata.reported.start
        )

    def _build_contrasts(self) -> Floats:
        """Build the working contrast of each coefficient that is profiled."""
        return self.model.to_working_contrasts(np.eye(len(self.model.aliased))[self._profiled_mask])

    def label_coefficients(self, values: Floats) -> ByCoefficient:
        """Label one value per coefficient like `params`."""
        metadata = self.model.metadata
        index = as_index(metadata.reported_names)
        if metadata.has_classes and metadata.levels:
            return pd.DataFrame(values.reshape(self.model.shape).T, index, list(metadata.levels[1:]))
        return pd.Series(values[metadata.reported], index)

    def build_coefficient_index(self) -> pd.Index[Any]:
        """Build the labels of the coefficients, in their flattened order."""
        metadata = self.model.metadata
        if metadata.has_classes and metadata.levels:
            return pd.MultiIndex.from_product(
                [metadata.levels[1:], metadata.column_names], names=["class", "term"]
            )
        return as_index(metadata.reported_names)


def check_alpha(alpha: float) -> float:
    if not 0 < alpha < 1:
        raise GlmkitError(f"alpha is {alpha!r}, but must lie between 0 and 1: 0.05 gives 95% intervals.")
    return alpha
