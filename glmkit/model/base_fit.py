"""The core of a fit: its coefficients, its measures of fit and its separation diagnosis."""

from dataclasses import replace

from glmkit.design.term_factors import MAX_COEFFICIENTS
from glmkit.errors import GlmkitError
from glmkit.model.coefficient_inference import CoefficientInference
from glmkit.model.fit_measures import FitMeasures
from glmkit.model.model import Model
from glmkit.model.thresholds import build_threshold_index, estimate_thresholds
from glmkit.separation.diagnosis import Separation, diagnose_separation
from glmkit.separation.ordinal import diagnose_ordinal_separation
from glmkit.solver.driver import fit_model


class BaseFit(CoefficientInference, FitMeasures):
    """What every analysis starts from."""

    imputations: tuple[BaseFit, ...]  # type: ignore[assignment]  # mypy does not bind a field's Self

    @property
    def separation(self) -> Separation:
        """Whether the unpenalized estimate exists, whichever method this fit used."""
        return self.results.get_or_compute("separation", self._diagnose_separation)

    def _diagnose_separation(self) -> Separation:
        if self.imputations:
            return next((fit.separation for fit in self.imputations if fit.separation), Separation())
        (specification, observations, estimate), model = self.get_training(), self.model
        if not model.method.is_maximum_likelihood and self.family.can_separate:
            if len(model.coef) > MAX_COEFFICIENTS:
                raise GlmkitError(
                    f"Separation can be diagnosed for at most {MAX_COEFFICIENTS:,} coefficients."
                )
            unpenalized = replace(specification.with_penalty(None), family=self.family.fix_parameters())
            estimate = fit_model(unpenalized, self.observations.dataset, model.metadata.intercept)
            model = Model.from_estimate(estimate, model.metadata)
        if not estimate.limiting_model:
            return Separation()
        signs = model.signs.reshape(model.shape)
        if self.family.has_thresholds:
            thresholds = dict(zip(build_threshold_index(model), estimate_thresholds(model)[0].tolist()))
            return diagnose_ordinal_separation(observations, estimate.limiting_model, signs[0], thresholds)
        return diagnose_separation(observations, estimate.limiting_model, signs)
