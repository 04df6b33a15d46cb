"""The methods paragraph of a paper, assembled from the descriptions that footnotes use."""

import platform
from collections.abc import Iterator, Mapping, Sequence

from glmkit._version import __version__
from glmkit.effects.splines import find_splines
from glmkit.effects.variables import Predictors
from glmkit.inference.joint import choose_term_test
from glmkit.model.base_fit import BaseFit
from glmkit.model.coefficient_inference import check_alpha
from glmkit.model.option_columns import get_option_columns
from glmkit.report.covariance import build_weight_note, describe_working_correlation
from glmkit.report.diagnostics import collect_diagnostics, get_separation_diagnosis
from glmkit.report.footnotes import (
    describe_covariance,
    describe_missing_values,
    describe_offsets,
    describe_outcome,
    describe_sample,
    get_interval_name,
    get_method_name,
    get_model_name,
)
from glmkit.report.format import format_number
from glmkit.report.labels import Labeler, LevelLabels
from glmkit.report.random_intercepts import describe_groups, describe_quadrature

_MAX_LISTED_TERMS = 30


def write_methods(
    fit: BaseFit,
    *,
    labels: Mapping[str, str] | None = None,
    levels: LevelLabels | None = None,
    alpha: float = 0.05,
    method: str | None = None,
) -> str:
    """Write a methods paragraph: the model, the rows, any separation, the intervals and the software.

    Parameters
    ----------
    labels, levels, alpha
        As in `Fit.table`.
    method : {"wald", "profile"}, optional
        That of the intervals which the paper reports. By default, the fit's own.

    Returns
    -------
    str
        One line of plain text.
    """
    labeler = Labeler([fit], labels, levels)
    sentences = [
        *_describe_model(fit, labeler),
        *_describe_rows(fit, labeler),
        *_describe_diagnostics(fit),
        *_describe_inference(fit, check_alpha(alpha), method),
        f"The analysis used glmkit {__version__} with Python {platform.python_version()}.",
    ]
    return " ".join(filter(None, sentences))


def _describe_model(fit: BaseFit, labeler: Labeler) -> Iterator[str]:
    metadata, predictors = fit.model.metadata, Predictors(fit.model.metadata)
    yield f"{get_model_name(fit)} was fitted by {get_method_name(fit)}."
    yield f"The outcome was {describe_outcome(fit, labeler)}."
    splines = list(find_splines(predictors, predictors.variables))
    names = {spline.factor: spline.variable for spline in splines if not spline.is_transformed}
    names |= {v.factors[0]: v.name for v in predictors.variables.values() if v.is_factor}
    terms = metadata.spec.term_factors if metadata.spec else [(name,) for name in predictors.variables]
    texts = [" × ".join(labeler.get_variable_label(names.get(name, name)) for name in term) for term in terms]
    if len(texts := list(dict.fromkeys(filter(None, texts)))) > _MAX_LISTED_TERMS:
        yield f"The model had {len(texts):,} terms."
    elif texts:
        yield f"The model had {'terms' if texts[1:] else 'a term'} for {_join_items(texts)}."
    else:
        yield "The model had no predictors."
    for spline in splines:
        label = labeler.get_variable_label(spline.variable)
        yield f"The term for {label} was a {spline.kind} with {spline.format_knots()}."
    if offsets := describe_offsets(fit, labeler):
        yield f"The offset was {offsets}."
    if fit.model.random_intercept:
        yield f"There was a random intercept for {describe_groups(fit)}{describe_quadrature(fit)}."
    for _, text in describe_working_correlation(fit, with_qic=False):
        yield f"The fit had {text}."
    if fit.theta is not None:
        source = "estimated" if fit.family.extra_parameter_count else "fixed"
        yield f"The dispersion parameter θ was {source} at {format_number(fit.theta)}."


def _describe_rows(fit: BaseFit, labeler: Labeler) -> Iterator[str]:
    yield f"The analysis included {describe_sample(fit, ' with ')}."
    counts = {f"with {describe_missing_values(fit, labeler)}": fit.model.metadata.incomplete_count}
    training = (fit.imputations or [fit])[0].training
    if excluded := training and training.observations.excluded_rows:
        counts |= {
            "outside the analysed subset": excluded.outside_subset,
            "with zero weight": excluded.zero_weight,
        }
    exclusions = [f"{n:,} row{'s' * (n != 1)} {reason}" for reason, n in counts.items() if n]
    yield (
        f"It excluded {_join_items(exclusions)}."
        if exclusions
        else "No rows were dropped for missing values."
    )
    if not fit.model.metadata.is_survey:
        kinds = {
            "weights": "sampling" if fit.model.has_sampling_weights else "prior",
            "freq_weights": "frequency",
        }
        if names := [kind for option, kind in kinds.items() if option in get_option_columns(fit)]:
            yield f"The rows had {_join_items(names)} weights."
    yield build_weight_note(fit)


def _describe_diagnostics(fit: BaseFit) -> Iterator[str]:
    for diagnostic in collect_diagnostics(fit, describes_estimates=False):
        # The first sentence is the finding; the rest is advice to the analyst.
        yield f"{diagnostic.message.partition('. ')[0].removesuffix('.')}."
    if get_separation_diagnosis(fit):
        yield (
            "Estimates that do not exist are reported as their limits, or as undetermined."
            if fit.model.recession
            else "The estimation method gives finite estimates under separation."
        )


def _describe_inference(fit: BaseFit, alpha: float, method: str | None) -> Iterator[str]:
    model, interval_method = fit.model, fit.resolve_interval_method(method)
    if not model.has_standard_errors:
        yield "No confidence intervals or tests were computed."
        return
    yield (
        f"Coefficients have {100 * (1 - alpha):g}% {get_interval_name(fit, interval_method)} confidence "
        f"intervals and two-sided tests{describe_covariance(fit)}."
    )
    is_wald = choose_term_test(fit, method) == "wald"
    name = "Wald" if is_wald else "penalized " * model.method.has_penalized_profiles + "likelihood-ratio"
    statistic = " F" * (fit.family.estimates_dispersion and not is_wald)
    yield f"Whole terms have Type II {'pooled ' * bool(model.pooling)}{name}{statistic} tests."


def _join_items(items: Sequence[str]) -> str:
    """Join ``items`` as an English list, with semicolons if an item contains a comma."""
    if not any("," in item for item in items) and len(items) > 1:
        return f"{', '.join(items[:-1])} and {items[-1]}"
    return "; ".join([*items[:-1], f"and {items[-1]}"] if len(items) > 1 else items)
