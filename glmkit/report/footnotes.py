"""The footnotes of a publication table: abbreviations, data, method and special cell values."""

from collections.abc import Iterator, Sequence

import numpy as np

from glmkit.inference.exact import EXACT_METHODS
from glmkit.model.base_fit import BaseFit
from glmkit.model.random_intercept import StrataDegreesOfFreedom
from glmkit.report.covariance import build_weight_note, describe_standard_errors
from glmkit.report.diagnostics import collect_diagnostics, format_missing_counts
from glmkit.report.effects import Effects, get_count_heading, has_events
from glmkit.report.format import format_count
from glmkit.report.labels import Labeler
from glmkit.report.random_intercepts import DEGREES_OF_FREEDOM_NOTE

_ABBREVIATIONS = {
    "odds ratio": "OR",
    "risk ratio": "RR",
    "hazard ratio": "HR",
    "rate ratio": "IRR",
    "relative-risk ratio": "RRR",
}
_TEST_NAMES = {
    "LR chi-square": "likelihood-ratio",
    "penalized LR chi-square": "penalized likelihood-ratio",
    "Wald chi-square": "Wald",
    "pooled Wald F": "pooled Wald",
    "pooled penalized LR F": "pooled penalized likelihood-ratio",
}


def get_estimate_heading(fit: BaseFit) -> str:
    if ratio := fit.family.ratio:
        return _ABBREVIATIONS.get(ratio, ratio.capitalize())
    return "Difference" if fit.family.link_name == "identity" else "Coefficient"


def build_abbreviation_note(fits: Sequence[BaseFit], ratio_name: str | None) -> str:
    """Define the abbreviations in the header. A custom `ratio_name` replaces the ratio's abbreviation."""
    ratios = dict.fromkeys(fit.family.ratio or "" for fit in fits if ratio_name is None)
    definitions = [f"{_ABBREVIATIONS[ratio]}, {ratio}" for ratio in ratios if ratio in _ABBREVIATIONS]
    return "; ".join([*definitions, "CI, confidence interval."])


def build_data_note(fit: BaseFit, labeler: Labeler) -> str:
    """Describe the response, the offset and the numbers of used and dropped rows."""
    note = f"Outcome: {describe_outcome(fit, labeler)}."
    if offsets := describe_offsets(fit, labeler):
        note += f" Offset: {offsets}."
    dropped = "no rows dropped"
    if count := fit.model.metadata.incomplete_count:
        dropped = f"{count:,} row{'s' * (count != 1)} dropped for {describe_missing_values(fit, labeler)}"
    return f"{note} {describe_sample(fit)}; {dropped}. {build_weight_note(fit)}".strip()


def describe_outcome(fit: BaseFit, labeler: Labeler) -> str:
    metadata = fit.model.metadata
    levels = [labeler.get_level_label(metadata.response_name, level) for level in metadata.levels or ()]
    outcome = labeler.get_variable_label(metadata.response_name)
    if fit.family.has_thresholds:
        outcome += f", {format_order(levels)}" + "; odds are those of a higher level" * bool(fit.family.ratio)
    elif metadata.has_classes:
        outcome += f", against the reference class {levels[0]}"
    elif levels:
        outcome += f" = {levels[1]} (against {levels[0]})"
    return outcome


def describe_offsets(fit: BaseFit, labeler: Labeler) -> str:
    """Return the sum of the offsets as text; empty if there are none."""
    metadata = fit.model.metadata
    offsets = [name[len("offset(") : -1] for name in metadata.spec.offsets] if metadata.spec else []
    if metadata.offset:
        offsets.append("given values" if metadata.offset is True else metadata.offset)
    return " + ".join(map(labeler.get_variable_label, offsets))


def describe_sample(fit: BaseFit, event_separator: str = ", ") -> str:
    """Count the observations, the events and any matched sets."""
    metadata, (_, events, total_weight) = fit.model.metadata, fit.reported_totals
    levels, is_weighted = metadata.levels, total_weight != fit.nobs
    sample_size = f"{fit.nobs:,} observations"
    if has_events(fit) and not metadata.has_classes:
        sample_size += f"{event_separator}{format_count(events[0])} events"
        if is_weighted:
            total = format_count(total_weight)
            sample_size += f" in a total weight of {total}" if levels else f" in {total} trials"
    if get_count_heading(fit).startswith("Count/"):
        sample_size += f", with a {'weighted ' * is_weighted}total count of {format_count(events[0])}"
    if levels and is_weighted:
        sample_size += " (counts are weighted)"
    if fit.model.pooling:
        sample_size += " (counts are means over imputations)"
    if fit.model.has_sampling_weights:
        sample_size += " (counts are unweighted)"
    if fit.matched_sets:
        sample_size += f"; {fit.matched_sets.format_counts()}"
    return sample_size


def describe_missing_values(fit: BaseFit, labeler: Labeler) -> str:
    return f"missing values{format_missing_counts(fit.model.metadata, labeler.get_variable_label)}"


def format_order(levels: Sequence[object]) -> str:
    """List an ordinal response's levels in order, with only the extremes of many."""
    return " < ".join(map(str, levels if len(levels) <= 8 else [*levels[:3], "...", *levels[-2:]]))


def get_likelihood_name(fit: BaseFit) -> str:
    return "likelihood" if fit.family.has_likelihood else "quasi-likelihood"


def get_method_name(fit: BaseFit) -> str:
    """Return the display name of the estimation method."""
    if not (pooling := fit.model.pooling):
        return _get_estimator_name(fit)
    rule = "Rubin's rules with Barnard-Rubin degrees of freedom"
    rule += ", and combined profiles (CLIP)" * fit.model.supports_profiles
    return f"{_get_estimator_name(fit)}, pooled over {pooling.imputation_count} imputations by {rule}"


def _get_estimator_name(fit: BaseFit) -> str:
    method, likelihood = fit.model.method, get_likelihood_name(fit)
    if fit.model.metadata.is_survey:
        return f"survey-weighted {method.name}" + " penalized likelihood" * (
            method.is_penalized and method.has_likelihood_tests
        )
    if method.is_penalized and method.has_likelihood_tests:
        return f"{method.name} penalized {likelihood}".replace("Firth", "Firth's")
    return likelihood if method.is_maximum_likelihood and not fit.family.has_likelihood else method.name


def get_interval_name(fit: BaseFit, method: str) -> str:
    """Return the display name of the interval method ``"wald"`` or ``"profile"``."""
    penalized = "penalized " * fit.model.method.has_penalized_profiles
    return "Wald" if method == "wald" else f"profile {penalized}{get_likelihood_name(fit)}"


def get_test_name(statistic_name: str) -> str:
    return _TEST_NAMES.get(statistic_name, statistic_name)


def describe_covariance(fit: BaseFit) -> str:
    """Return the clause on robust standard errors and special degrees of freedom; empty without either."""
    model = fit.model
    clause = "" if model.has_model_covariance else f", with {describe_standard_errors(model)}"
    return clause + f", with {DEGREES_OF_FREEDOM_NOTE}" * isinstance(
        model.contrast_df, StrataDegreesOfFreedom
    )


def build_method_note(
    fit: BaseFit, results: Sequence[Effects], method: str | None, has_row_tests: bool
) -> str:
    """Describe how the estimates, intervals and p-values were computed."""
    model = fit.model
    if method in EXACT_METHODS:
        return (
            f"{get_model_name(fit)} by exact conditional inference; conditional maximum-likelihood "
            f"estimates, median unbiased where an interval is unbounded; {method} intervals, and p-values of "
            "twice the smaller tail."
        )
    note = f"{get_model_name(fit)} by {get_method_name(fit)}"
    if not model.has_standard_errors:
        return f"{note}, without intervals or tests."
    main_method = method or fit.interval_method
    note += f"; {get_interval_name(fit, main_method)} intervals" + " and tests" * has_row_tests
    all_methods = {method or refit.interval_method for result in results for refit in result.fits}
    for other_method in all_methods - {main_method}:
        condition = "separated" if main_method == "wald" else "not separated"
        note += f" ({get_interval_name(fit, other_method)} in crude models that are {condition})"
    note += describe_covariance(fit)
    if test_names := sorted({get_test_name(name) for result in results for name in result.test_names}):
        note += f"; {' or '.join(test_names)} tests of whole terms"
        note += " (Type II)" * any(len(names) > 1 for result in results for names in result.tests)
    return f"{note}."


def build_diagnostic_note(fit: BaseFit, results: Sequence[Effects], describes_estimates: bool = True) -> str:
    """Give the fit's diagnostics, then those of any other kind that the solver gave for its crude models."""
    diagnostics = collect_diagnostics(fit, describes_estimates)
    kinds = {diagnostic.kind for diagnostic in diagnostics}
    crude_messages = {
        diagnostic.kind: f"In a crude model: {diagnostic.message}"
        for result in results
        for refit in result.fits
        for diagnostic in refit.model.diagnostics
        if diagnostic.kind not in kinds
    }
    return " ".join([*(diagnostic.message for diagnostic in diagnostics), *crude_messages.values()])


def generate_status_notes(results: Sequence[Effects]) -> Iterator[str]:
    """Explain each kind of cell that is not a finite estimate."""
    effects = [effect for result in results for effect in result.effects]
    statuses = {effect.status for effect in effects}
    if "infinite" in statuses:
        has_zero = any(effect.status == "infinite" and np.isfinite(effect.estimate) for effect in effects)
        yield f"{'0 or ' * has_zero}∞: the data are separated, and the estimate is this limit."
    if "undetermined" in statuses:
        yield "Undetermined: the data are separated, and fit equally well with any value."
    if "degenerate" in statuses:
        yield "Degenerate: given the other terms, the exact distribution has only one possible outcome."
    if "aliased" in statuses:
        is_conditional = any(fit.matched_sets for result in results for fit in result.fits)
        cause = "constant within matched sets or " * is_conditional + "collinear with others"
        yield f"Not estimable: the levels never occur together, or the variable is {cause}."
    if "not converged" in statuses:
        yield "Not converged: the solver stopped before convergence."


def get_model_name(fit: BaseFit) -> str:
    family = fit.family
    if fit.matched_sets:
        return "Conditional logistic regression"
    name = {"bernoulli": "binomial", "categorical": "multinomial"}.get(family.name, family.name)
    if name == "binomial" and family.link_name == "logit":
        return "Logistic regression"
    if family.has_thresholds and family.link_name == "logit":
        return "Ordinal logistic (proportional odds) regression"
    if fit.power is not None:
        return f"Tweedie regression ({family.link_name} link, power {fit.power:.4g})"
    return f"{name[0].upper()}{name[1:].replace('_', ' ')} regression ({family.link_name} link)"
