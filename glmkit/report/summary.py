"""The summary of a fit: model description, coefficients and goodness of fit."""

import math
import re
from collections.abc import Iterator

import numpy as np

from glmkit.families import Bernoulli, NegativeBinomial, Tweedie
from glmkit.model.base_fit import BaseFit
from glmkit.model.matched_sets import describe_constant_columns, describe_set_dummies
from glmkit.model.random_intercept import StrataDegreesOfFreedom
from glmkit.report.coefficients import (
    append_thresholds,
    build_coefficient_table,
    convert_to_ascii,
    get_statistic_name,
)
from glmkit.report.covariance import build_weight_note, describe_standard_errors, describe_working_correlation
from glmkit.report.diagnostics import collect_diagnostics, format_missing_counts
from glmkit.report.footnotes import format_order, get_likelihood_name, get_method_name
from glmkit.report.format import format_count, format_number
from glmkit.report.random_intercepts import DEGREES_OF_FREEDOM_NOTE, describe_groups, describe_statistics
from glmkit.report.summary_view import Summary
from glmkit.report.tidy import tidy, tidy_thresholds

_MAX_ROWS, _PREVIEW_ROW_COUNT = 200, 30  # of a longer table, only the first rows are shown
_MAX_CLASSES = 10


def summarize(
    fit: BaseFit, alpha: float = 0.05, max_rows: int | None = _MAX_ROWS, method: str | None = None
) -> Summary:
    """The summary that printing a fit shows.

    Parameters
    ----------
    alpha : float
        One minus the intervals' coverage.
    max_rows : int or None
        With more coefficients than this, only the first few are shown. None shows all.
    method : {"wald", "profile"}, optional
        For both tests and intervals. By default, the fit's own.

    Returns
    -------
    Summary
        It prints as text, and shows as HTML in a notebook.
    """
    frame, family, method = tidy(fit, alpha, method), fit.family, method or fit.interval_method
    is_truncated = max_rows is not None and len(frame) > max_rows
    displayed_rows = frame.iloc[:max_rows].head(_PREVIEW_ROW_COUNT) if is_truncated else frame
    table = build_coefficient_table(fit, displayed_rows, alpha, method)
    notes = list(_generate_notes(fit, len(frame) - len(displayed_rows)))
    if family.has_thresholds:
        thresholds = tidy_thresholds(fit, alpha)
        if max_rows is not None and len(thresholds) > min(max_rows, _PREVIEW_ROW_COUNT):
            notes.insert(
                0,
                f"{len(thresholds):,} thresholds are not shown. See tidy_thresholds().",
            )
        else:
            table = append_thresholds(table, thresholds)
    name = re.sub(
        r"\b(bernoulli|gaussian|poisson|tweedie)",
        lambda match: match[0].title(),
        family.name.replace("_", " "),
    )
    name = "binomial" if name == "Bernoulli" and not fit.model.metadata.levels else name
    kind = "mixed model" if fit.model.random_intercept else "model"
    title = f"Generalized linear {kind}: {name} family, {family.link_name} link"
    title = "Conditional logistic regression" if fit.matched_sets else title
    return Summary(
        title,
        list(_describe_model(fit, alpha, method)),
        table,
        list(_describe_fit_statistics(fit, alpha)),
        notes,
    )


def _describe_model(fit: BaseFit, alpha: float, method: str) -> Iterator[tuple[str, str]]:
    metadata = fit.model.metadata
    if metadata.spec:
        yield "Formula", metadata.spec.formula
    if metadata.offset:
        yield "Offset", metadata.offset if isinstance(metadata.offset, str) else "given"
    yield "Response", _describe_response(fit)
    dropped = (
        f"{metadata.incomplete_count:,} dropped for missing values{format_missing_counts(metadata)}"
        if metadata.incomplete_count
        else "none dropped"
    )
    yield "Rows", f"{fit.nobs:,} used{_describe_events(fit)}; {dropped}"
    if fit.matched_sets:
        yield "Sets", fit.matched_sets.format_counts()
    if fit.model.random_intercept:
        yield "Groups", describe_groups(fit)
    outcome = "converged in" if fit.converged else "NOT CONVERGED after"
    yield "Method", f"{get_method_name(fit)}; {outcome} {fit.n_iter:,} iteration{'s' * (fit.n_iter != 1)}"
    yield "Inference", _describe_inference(fit, alpha, method)


def _describe_response(fit: BaseFit) -> str:
    metadata = fit.model.metadata
    if not metadata.levels:
        return metadata.response_name
    if fit.family.has_thresholds:
        order = format_order(metadata.levels)
        return f"{metadata.response_name}, {order}; a positive coefficient favors higher levels"
    if metadata.has_classes:
        return f"{metadata.response_name}; each class against the reference class {metadata.levels[0]}"
    return f"{metadata.response_name}; the event is {metadata.levels[1]}, against {metadata.levels[0]}"


def _describe_events(fit: BaseFit) -> str:
    metadata, (_, events, total_weight) = fit.model.metadata, fit.reported_totals
    is_weighted = total_weight != fit.nobs
    if metadata.predicts_classes and metadata.levels:
        class_counts = [
            f"{level}: {format_count(count)}"
            for level, count in zip(metadata.levels, [total_weight - events.sum(), *events])
        ]
        ellipsis = ", ..." if len(class_counts) > _MAX_CLASSES else ""
        return f" ({'weighted, ' * is_weighted}{', '.join(class_counts[:_MAX_CLASSES])}{ellipsis})"
    if isinstance(fit.family, Bernoulli):
        denominator_text = (
            f" in a total weight of {format_count(total_weight)}"
            if metadata.levels
            else f" in {format_count(total_weight)} trials"
        )
        return f", with {format_count(events[0])} events{denominator_text * is_weighted}"
    if fit.family.ratios.get("log") == "rate ratio":
        return f", with {format_count(events[0])} {'weighted ' * is_weighted}events"
    return ""


def _describe_inference(fit: BaseFit, alpha: float, method: str) -> str:
    model, level = fit.model, f"{100 * (1 - alpha):g}%"
    if not model.has_standard_errors:
        if not fit.converged:
            return "none, because the fit did not converge"
        if math.isnan(fit.dispersion):
            return "none, because no degrees of freedom are left to estimate the dispersion"
        if model.method.has_likelihood_tests:
            return "none, for the reason below"
        return "none: standard errors, tests and intervals do not hold for shrunken or approximate estimates"
    covariance = describe_standard_errors(model)
    if isinstance(model.contrast_df, StrataDegreesOfFreedom):
        covariance += f"; {DEGREES_OF_FREEDOM_NOTE}"
    if method == "profile":
        kind = "penalized " * model.method.has_penalized_profiles
        kind += get_likelihood_name(fit)
        root = "LR root is the signed root of the test's statistic"
        return f"{kind}-ratio tests and {level} profile {kind} intervals; {covariance}; {root}"
    return f"Wald {get_statistic_name(fit)} tests and {level} Wald intervals; {covariance}"


def _describe_fit_statistics(fit: BaseFit, alpha: float) -> Iterator[tuple[str, str]]:
    model, metadata = fit.model, fit.model.metadata

    def format_deviance(value: float, df: float) -> str:
        has_df = df >= 0 and not metadata.predicts_classes and not metadata.is_conditional
        return _format_statistic(value) + (f" on {format_count(df)} degrees of freedom" if has_df else "")

    is_restricted = model.random_intercept is not None and fit.family.is_quadratic
    if model.pooling:
        fractions = fit.fmi.fillna(0.0)
        fractions = fractions.max(axis=1) if metadata.has_classes else fractions
        if len(fractions):
            largest = f"{fractions.max():.2f}, for {fractions.idxmax()}"
            yield "Pooling", f"the largest fraction of missing information is {largest}"
        if model.random_intercept:
            yield (
                "Group SD",
                f"{convert_to_ascii(format_number(model.random_intercept.sd))} (mean over imputations)",
            )
    elif model.random_intercept:
        yield from ((name, convert_to_ascii(text)) for name, text in describe_statistics(fit, alpha))
    elif not model.has_sampling_weights:  # their arbitrary scale multiplies the likelihood
        residual_text = format_deviance(fit.deviance, fit.df_resid if model.has_standard_errors else -1)
        null_text = format_deviance(fit.null_deviance, fit.nobs - (metadata.intercept is not None))
        yield "Deviance", f"{residual_text}; null {null_text}"
    if not model.has_sampling_weights and not math.isnan(fit.llf):
        has_penalty = model.method.is_penalized and model.method.has_likelihood_tests
        penalized = f" (penalized {_format_statistic(fit.penalized_llf)})" if has_penalty else ""
        criteria = (
            ""
            if math.isnan(fit.aic)
            else f"; AIC {_format_statistic(fit.aic)}; BIC {_format_statistic(fit.bic)}"
        )
        yield (
            "Fit",
            f"{'REML ' * is_restricted}log-likelihood {_format_statistic(fit.llf)}{penalized}{criteria}",
        )
    if fit.family.estimates_dispersion and not math.isnan(fit.dispersion):
        origin = "the residual variance" if is_restricted else "Pearson's estimate"
        yield "Dispersion", f"{convert_to_ascii(format_number(fit.dispersion))} ({origin})"
    yield from describe_working_correlation(fit)
    if isinstance(fit.family, NegativeBinomial):
        origin = "estimated" if fit.family.estimates_theta else "fixed"
        theta_text = convert_to_ascii(format_number(fit.family.theta))
        if math.isfinite(error := fit.theta_se or math.nan):
            origin += f", standard error {convert_to_ascii(format_number(error))}"
        yield "Theta", f"{theta_text} ({origin}; the variance is mu + mu^2 / theta)"
    if isinstance(fit.family, Tweedie):
        origin = "estimated" if fit.family.estimates_power else "fixed"
        yield "Power", f"{fit.family.power:.4g} ({origin}; the variance is dispersion * mu^power)"


def _format_statistic(value: float) -> str:
    return f"{value:,.2f}" if 10 <= abs(value) < 1e12 else convert_to_ascii(format_number(value))


def _generate_notes(fit: BaseFit, hidden_count: int) -> Iterator[str]:
    model = fit.model
    if hidden_count:
        yield f"{hidden_count:,} more coefficients are not shown. See tidy() or summary(max_rows=None)."
    yield from (diagnostic.message for diagnostic in collect_diagnostics(fit))
    if note := build_weight_note(fit):
        yield f"{note} If they are sampling weights, use cov='HC1'."
    if np.isnan(model.signs).any():
        yield "An undetermined coefficient can take any value, of either sign, with no loss of fit."
    constant_columns = fit.matched_sets.constant_columns if fit.matched_sets else ()
    if constant_columns:
        yield describe_constant_columns(model.metadata, constant_columns)
    if model.has_standard_errors and (
        note := describe_set_dummies(model.metadata, lambda: fit.totals.weight)
    ):
        yield note
    if model.aliased.sum() > len(constant_columns):
        yield "An aliased column is empty, or a combination of the columns before it. The fit leaves it out."
