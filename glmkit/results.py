"""The fit that users hold: a thin front, whose every analysis is a function in its own module."""

import sys
from collections import ChainMap
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from glmkit import saving
from glmkit.classification import decisions, evaluation, validation
from glmkit.diagnostics import goodness_of_fit, influence, residuals
from glmkit.diagnostics.influence import dfbetas
from glmkit.effects import margins, prediction, ratios
from glmkit.errors import GlmkitError, collect_warnings
from glmkit.files.atomic import StrPath
from glmkit.inference import anova, group_effects, group_variance, hypothesis, proportional_odds
from glmkit.model import firth_corrections, gee
from glmkit.model.base_fit import BaseFit
from glmkit.model.cache import ResultCache
from glmkit.observations.updating import update_fit
from glmkit.options import Options
from glmkit.report import (
    interaction_table,
    plots,
    publication_table,
    sensitivity,
    subgroup_table,
    summary,
    tidy,
)
from glmkit.report.methods import write_methods
from glmkit.report.risk_table import risk_table
from glmkit.report.tidy import tidy_thresholds
from glmkit.saving.redaction import redact_model
from glmkit.separation.diagnosis import Separation


class Call(NamedTuple):
    """The arguments that made a fit."""

    options: Options
    table: object = None
    fit_formula: Callable[[str, object, Options, Mapping[str, object] | None], Fit] | None = None
    scope: Mapping[str, object] | None = None  # the caller's names that the formula and the subset use

    def __reduce__(self) -> tuple[type[Call], tuple[object, ...]]:
        """Leave the table out: a pickle must not carry columns that the model ignores."""
        return Call, tuple(self._replace(table=None, scope=None))


@dataclass(frozen=True, eq=False, repr=False)
class Fit(BaseFit):
    """A fitted model, as `glm` and `glm_arrays` return it. Printing it gives the summary."""

    call: Call | None = None

    predict = prediction.predict
    summary = summary.summarize
    tidy = tidy.tidy
    tidy_thresholds = tidy_thresholds
    save = saving.save

    anova = anova.anova
    hypothesis = hypothesis.hypothesis
    test_proportional_odds = proportional_odds.test_proportional_odds
    odds_ratios = ratios.odds_ratios
    pairwise = ratios.pairwise
    marginal_effects = margins.marginal_effects
    adjusted_predictions = margins.adjusted_predictions
    standardized_risks = margins.standardized_risks
    group_variation = group_variance.group_variation
    group_test = group_variance.group_test
    group_effects = group_effects.group_effects
    flic = firth_corrections.flic
    flac = firth_corrections.flac

    working_correlation = property(gee.get_working_correlation)
    correlation_lag = property(gee.get_correlation_lag)
    qic = property(gee.get_qic)

    residuals = residuals.residuals
    influence = influence.influence
    dfbetas = dfbetas
    vif = goodness_of_fit.vif
    r_squared = goodness_of_fit.r_squared

    classify = decisions.classify
    choose_threshold = decisions.choose_threshold
    evaluate = evaluation.evaluate
    validate = validation.validate

    table = publication_table.table
    sensitivity_table = sensitivity.sensitivity_table
    risk_table = risk_table
    additive_interaction = interaction_table.additive_interaction
    methods = write_methods
    subgroups = subgroup_table.subgroups
    plot_forest = plots.plot_forest
    plot_effect = plots.plot_effect
    plot_ratio = plots.plot_ratio
    plot_profile = plots.plot_profile
    plot_diagnostics = plots.plot_diagnostics
    plot_history = plots.plot_history

    def update(self, change: str, data: object = None) -> Fit:
        """Fit again with a changed formula and the same options.

        Parameters
        ----------
        change : str
            A formula in which ``.`` stands for the same side of this fit's, such as ``". ~ . + z"``.
        data : table, optional
            By default, the table that this fit was given, as it is now.

        Returns
        -------
        Fit
        """
        if self.model.pooling:
            raise GlmkitError(
                "A pooled fit cannot be updated. Update each of fit.imputations, and pool those."
            )
        caller, observations = sys._getframe(1), self.training.observations if self.training else None
        refit = update_fit(self.call, observations, change, data, ChainMap(caller.f_locals, caller.f_globals))
        return firth_corrections.repeat_correction(self, refit)

    def __getstate__(self) -> dict[str, object]:
        """If the pickle will lack the rows, first compute the results that printing needs from them."""
        trainings = [fit.training for fit in self.imputations or [self] if fit.training]
        if all(training.observations.is_pickled_with_rows for training in trainings):
            return vars(self)
        with collect_warnings(), suppress(GlmkitError):  # for example, the cluster is already closed
            self.summary()
        results = ResultCache(self.results)
        if isinstance(separation := results.get("separation"), Separation):
            results["separation"] = replace(separation, rows=Separation().rows)
        state = vars(self) | {"results": results}
        if self.model.recession:  # rows can be recovered from its cone, which the estimate also holds
            state |= {"model": redact_model(self.model), "training": None}
        return state

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def load(path: StrPath) -> Fit:
    """Read a model that `Fit.save` wrote. Nothing in the file is run as code.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    Fit
        It predicts and prints as the original did. Analyses that need the training rows say so.
    """
    return saving.load(path, Fit)
