"""What a fit holds, and its parameters other than the coefficients."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from glmkit.errors import GlmkitError
from glmkit.families import Family, NegativeBinomial, Tweedie
from glmkit.model.cache import ResultCache
from glmkit.model.model import Model
from glmkit.model.statistics import (
    compute_theta_error,
)
from glmkit.model.thresholds import build_threshold_index, estimate_thresholds
from glmkit.observations.observations import Observations
from glmkit.observations.pooled import PooledObservations
from glmkit.solver.driver import fit_model
from glmkit.solver.estimate import Estimate
from glmkit.solver.specification import FitSpecification


class Training(NamedTuple):
    """How a fit was made, and from which rows."""

    specification: FitSpecification
    observations: Observations
    estimate: Estimate


@dataclass(frozen=True, eq=False, repr=False)
class FitState:
    """A model, its rows and its cached results. A loaded fit has `results`, but no `training`."""

    model: Model
    training: Training | None = None
    results: ResultCache = field(default_factory=ResultCache)
    imputations: tuple[Self, ...] = field(default=(), kw_only=True)  # only in a pooled fit

    @classmethod
    def from_observations(cls, specification: FitSpecification, observations: Observations) -> Self:
        """Fit a model. This issues no warnings: they are the model's `diagnostics`."""
        estimate = fit_model(specification, observations.dataset, observations.metadata.intercept)
        return cls.from_training(Training(specification, observations, estimate))

    @classmethod
    def from_training(cls, training: Training) -> Self:
        specification, observations, estimate = training
        model = Model.from_estimate(estimate, observations.metadata, specification.covariance)
        return cls(model, training._replace(observations=replace(observations, metadata=model.metadata)))

    def get_training(self) -> Training:
        """Return `training`, for uses that read no predictors, and so need no check of them."""
        if self.imputations and self.training is None:
            raise GlmkitError(
                "This needs one table of training rows, which a pooled fit does not hold. Apply it to each "
                "fit in fit.imputations, or pass new rows as data= where it takes them."
            )
        if self.training is None:
            raise GlmkitError(
                "This needs the training rows, which a saved model does not hold. Fit it again."
            )
        return self.training

    @property
    def has_rows(self) -> bool:
        """Whether the fit holds its rows, or those of its imputations."""
        return self.training is not None or bool(self.imputations)

    def attach_pooled_rows(self) -> Self:
        """Return a fit whose `observations` describe all imputations. Only descriptions may use it."""
        if self.training or not self.imputations:
            return self
        observations = PooledObservations.from_parts([fit.observations for fit in self.imputations])
        return replace(self, training=self.imputations[0].get_training()._replace(observations=observations))

    @property
    def specification(self) -> FitSpecification:
        return self.get_training().specification

    @property
    def observations(self) -> Observations:
        """The rows that were fitted."""
        return self._verify_training().observations

    @property
    def estimate(self) -> Estimate:
        """The estimate with its rows, for analyses that pass over them again."""
        return self._verify_training().estimate

    @property
    def profiled_estimate(self) -> Estimate:
        """The estimate whose objective gives profile intervals and likelihood-ratio tests."""
        estimate = self.estimate
        return estimate.profiled or estimate

    def _verify_training(self) -> Training:
        observations = (training := self.get_training()).observations
        if not observations.is_unchanged():
            shape = observations.dataset.row_count, self.model.shape[1]
            raise GlmkitError(
                f"X (shape={shape}) was modified after fitting. Large arrays are stored by reference. Refit "
                "with X.copy()."
            )
        return training

    @property
    def row_labels(self) -> pd.Index[Any]:
        """The labels of the rows that were fitted."""
        return self.get_training().observations.index

    @property
    def family(self) -> Family:
        """The family, with its link."""
        return self.model.metadata.family

    @property
    def converged(self) -> bool:
        """Whether the solver reached the estimate. If not, there are no standard errors."""
        return self.model.converged

    @property
    def nobs(self) -> int:
        """The number of observations used."""
        return self.model.metadata.nobs

    @property
    def df_resid(self) -> float:
        """Observations less coefficients."""
        return self.model.df_resid

    @property
    def dispersion(self) -> float:
        """Pearson's estimate of the dispersion, or 1 where the family fixes it."""
        return self.model.dispersion

    @property
    def theta(self) -> float | None:
        """The negative binomial's θ, in Var = μ + μ²/θ; None for other families."""
        return self.family.theta if isinstance(self.family, NegativeBinomial) else None

    @property
    def theta_se(self) -> float | None:
        """θ's model-based standard error. NaN if θ is fixed or infinite, or the covariance is robust."""

        def compute_error() -> float:
            model, is_estimated = self.model, self.theta != np.inf and self.family.extra_parameter_count
            is_valid = is_estimated and model.has_standard_errors and model.has_model_covariance
            is_valid = (
                is_valid and self.training is not None and self.estimate.likelihood.has_independent_rows
            )
            return compute_theta_error(self.estimate) if is_valid else np.nan

        return None if self.theta is None else self.results.get_or_compute("theta_se", compute_error)

    @property
    def thresholds(self) -> pd.Series[float] | None:
        """An ordinal fit's thresholds, keyed ``"a|b"`` by the levels beside them; None for other families."""
        if not self.family.has_thresholds:
            return None
        return pd.Series(estimate_thresholds(self.model)[0], build_threshold_index(self.model))

    @property
    def group_sd(self) -> float | None:
        """A random intercept's standard deviation, on the link scale; None for models without one."""
        return None if (random_intercept := self.model.random_intercept) is None else random_intercept.sd

    @property
    def power(self) -> float | None:
        """The Tweedie power p, in Var = dispersion × μ^p; None for other families."""
        return self.family.power if isinstance(self.family, Tweedie) else None
