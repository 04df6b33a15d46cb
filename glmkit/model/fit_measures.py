"""Measures of fit, each computed on first use."""

from dataclasses import replace

import numpy as np
import pandas as pd

from glmkit.design.dataset import Chunk
from glmkit.families import Tweedie
from glmkit.model.fit_state import FitState, Training
from glmkit.model.matched_sets import MatchedSets, count_matched_sets
from glmkit.model.statistics import (
    Totals,
    compute_log_likelihood,
    compute_null_loss,
    compute_totals,
    fit_null_model,
)
from glmkit.solver.tweedie_dispersion import maximize_dispersion


class FitMeasures(FitState):
    """The counts, deviances, likelihoods and iteration history of a fit."""

    @property
    def totals(self) -> Totals:
        """Sums of the response."""
        return self.results.get_or_compute(
            "totals", lambda: compute_totals(self.get_training().observations.dataset, self.family)
        )

    @property
    def reported_totals(self) -> Totals:
        """`totals` as reports show them: without sampling weights."""

        def compute_unweighted_totals() -> Totals:
            dataset = self.get_training().observations.dataset
            return compute_totals(dataset.transform_chunks(Chunk.drop_prior_weights), self.family)

        if not self.model.has_sampling_weights:
            return self.totals
        return self.results.get_or_compute("unweighted_totals", compute_unweighted_totals)

    @property
    def matched_sets(self) -> MatchedSets | None:
        """The counts of a conditional fit's sets; None without ``strata()``."""
        if not self.model.metadata.is_conditional:
            return None
        return self.results.get_or_compute(
            "matched_sets", lambda: count_matched_sets(*self.get_training()[1:])
        )

    @property
    def deviance(self) -> float:
        """The residual deviance; its limit on separated data."""
        return self.results.get_or_compute(
            "deviance", lambda: self._to_deviance(self.get_training().estimate.loss)
        )

    @property
    def null_deviance(self) -> float:
        """The deviance with only the offset, and the intercept if the model has one."""

        def compute_deviance() -> float:
            specification, _, estimate = self.get_training()
            return self._to_deviance(compute_null_loss(specification, estimate, self.totals))

        return self.results.get_or_compute("null_deviance", compute_deviance)

    @property
    def saturated_loss(self) -> float:
        """The loss at a deviance of 0. In a conditional fit, that predicts every subject's outcome."""
        return 0.0 if self.model.metadata.is_conditional else self.totals.saturated_loss

    def _to_deviance(self, loss: float) -> float:
        return max(2 * (loss - self.saturated_loss), 0.0)

    @property
    def llf(self) -> float:
        """The log-likelihood, never penalized. Quasi families have none."""
        self.model.check_likelihood("log-likelihood, AIC or BIC")
        return self.results.get_or_compute("llf", self._compute_llf)

    def _compute_llf(self) -> float:
        estimate, family, dispersion = self.get_training().estimate, self.family, 1.0
        if not (family.has_likelihood and estimate.likelihood.has_value):
            return np.nan
        if (restricted := estimate.likelihood.restricted_log_likelihood) is not None:
            return restricted
        if isinstance(family, Tweedie):  # zeros make the mean deviance a poor estimate of the dispersion
            dispersion = maximize_dispersion(estimate)
        elif family.estimates_dispersion:
            dispersion = self.deviance / (self.totals.weight if family.weights_repeat else self.nobs)
        return compute_log_likelihood(estimate.source, family, estimate.loss, dispersion)

    @property
    def llnull(self) -> float:
        """The log-likelihood of the null model. Unlike `null_deviance`, it estimates θ again."""
        self.model.check_likelihood("log-likelihood")
        return self.results.get_or_compute("llnull", self._compute_llnull)

    def _compute_llnull(self) -> float:
        family = self.family
        if np.isnan(self.llf):  # as in a GEE, whose null model would be the independence fit
            return np.nan
        if self.model.random_intercept and family.is_quadratic:
            return np.nan  # restricted likelihoods of different fixed effects are not comparable
        if not family.estimates_dispersion and not (family.extra_parameter_count and self.training):
            return self.llf - (self.null_deviance - self.deviance) / 2
        specification, observations, estimate = self.get_training()
        null = fit_null_model(specification, estimate.source, self.model.metadata.intercept is not None)
        if null is None:
            return np.nan
        model = replace(self.model, metadata=replace(self.model.metadata, family=null.family))
        return FitMeasures(model, Training(specification, observations, null)).llf

    @property
    def penalized_llf(self) -> float:
        """The log-likelihood with the fit's penalty, if it has one."""

        def add_penalty() -> float:
            estimate = self.get_training().estimate
            return self.llf + (estimate.loss - estimate.value) / estimate.penalty_dispersion

        self.model.check_likelihood("log-likelihood")
        return self.results.get_or_compute("penalized_llf", add_penalty)

    @property
    def aic(self) -> float:
        """Akaike's criterion. An estimated dispersion or θ counts as a parameter."""
        return -2 * self.llf + 2 * (self.model.parameter_count + self.family.extra_parameter_count)

    @property
    def bic(self) -> float:
        """Schwarz's criterion."""
        return -2 * self.llf + float(np.log(self.nobs)) * (
            self.model.parameter_count + self.family.extra_parameter_count
        )

    @property
    def history(self) -> pd.DataFrame:
        """One row per iteration, as it began.

        ``objective`` is the value being minimized and ``loss`` its mean; ``step`` is the largest
        change that the step proposed in any row's η, where that was measured; and ``exact`` is whether
        X'WX was computed.
        """
        iterations = self.get_training().estimate.history
        history = pd.DataFrame(list(iterations), columns=["objective", "step", "decrement", "exact"])
        history["loss"] = history["objective"] / self.totals.weight
        return history[["objective", "step", "loss", "exact"]].rename_axis("iteration")

    @property
    def n_iter(self) -> int:
        """The number of iterations over all rows."""
        return self.results.get_or_compute("n_iter", lambda: len(self.get_training().estimate.history))
