"""From the user's options to a `FitSpecification`, and from that to a fit and its warnings."""

from dataclasses import replace

from glmkit.covariance.selection import adapt_to_response, resolve_covariance
from glmkit.covariance.survey import apply_survey_design
from glmkit.errors import AliasWarning, GlmkitError, SeparationWarning, warn
from glmkit.families import Family
from glmkit.formula import Grouping
from glmkit.mixed.selection import add_random_intercept
from glmkit.model.matched_sets import describe_constant_columns, describe_set_dummies
from glmkit.model.random_intercept import check_group_variance
from glmkit.model.statistics import compute_totals
from glmkit.objectives.conditional.likelihood import ConditionalLikelihood
from glmkit.objectives.conditional.options import check_conditional_data, check_conditional_options
from glmkit.objectives.cumulative_link import CumulativeLinkLikelihood
from glmkit.objectives.exponential_family import ExponentialFamilyLikelihood
from glmkit.objectives.likelihood import Likelihood
from glmkit.objectives.median_bias import MedianBiasReduction
from glmkit.objectives.penalties import Firth, Penalty
from glmkit.observations.metadata import ModelMetadata
from glmkit.observations.observations import Observations
from glmkit.options import Options
from glmkit.results import Call, Fit
from glmkit.solver.first_order import GradientDescent
from glmkit.solver.gee import add_working_correlation
from glmkit.solver.sgd import SGD
from glmkit.solver.specification import FitSpecification

_NAMED_PENALTIES: dict[str, Penalty] = {"firth": Firth(), "median": MedianBiasReduction()}
_MAX_LISTED_COLUMNS = 10


def build_specification(
    options: Options, family: Family, grouping: Grouping | None = None
) -> FitSpecification:
    """Validate the options that say how to estimate. ``family`` is the one that read the response."""
    solver = options.solver
    if grouping and options.survey:
        raise GlmkitError(
            f"{grouping.name} cannot be combined with survey=, whose weights belong to single rows. Give the "
            "groups as the survey's psu=, and remove the term."
        )
    likelihood: type[Likelihood] = (
        CumulativeLinkLikelihood if family.has_thresholds else ExponentialFamilyLikelihood
    )
    if grouping and grouping.kind == "strata":
        check_conditional_options(options, family, grouping.name)
        likelihood = ConditionalLikelihood
    if not isinstance(solver, GradientDescent | SGD) and not (isinstance(solver, str) and solver == "irls"):
        raise GlmkitError(f"solver is 'irls', gk.GradientDescent() or gk.SGD(), not {solver!r}.")
    if family.has_thresholds and solver != "irls":
        raise GlmkitError(
            "Gradient solvers do not keep thresholds in order, so family='ordinal' needs solver='irls'."
        )
    specification = FitSpecification(
        family,
        _resolve_penalty(options.penalty),
        likelihood,
        solver=solver if isinstance(solver, GradientDescent | SGD) else None,
        label_smoothing=options.label_smoothing,
        covariance=resolve_covariance(options),
    )
    specification = add_working_correlation(specification, options)
    if grouping and grouping.kind == "random_intercept":
        return add_random_intercept(specification, grouping.name)
    return specification


def fit_observations(observations: Observations, options: Options, call: Call | None = None) -> Fit:
    """Fit the observations, and issue the model's diagnostics as warnings."""
    specification = build_specification(options, observations.metadata.family, observations.metadata.grouping)
    if observations.survey_design:
        specification = apply_survey_design(specification, observations.survey_design)
    _check_size(observations.metadata, specification.max_coefficient_count)
    if observations.metadata.is_conditional:
        check_conditional_data(options, observations, specification.max_coefficient_count is None)
    if not specification.penalty and (
        message := describe_set_dummies(
            observations.metadata, lambda: compute_totals(observations.dataset, specification.family).weight
        )
    ):
        warn(message)  # before the fit, which can take minutes
    specification = adapt_to_response(specification, options, observations.dataset)
    fit = replace(Fit.from_observations(specification, observations), call=call or Call(options))

    model = fit.model
    if model.random_intercept:
        check_group_variance(fit.get_training().estimate)
    constant_columns = fit.matched_sets.constant_columns if fit.matched_sets else ()
    if constant_columns:
        warn(describe_constant_columns(model.metadata, constant_columns), AliasWarning)
    aliased = [model.metadata.column_names[index] for index in model.basis.aliased]
    if aliased := [name for name in aliased if name not in constant_columns]:
        names = aliased[:_MAX_LISTED_COLUMNS] + ["..."] * (len(aliased) > _MAX_LISTED_COLUMNS)
        warn(
            f"Aliased, and so NaN: {', '.join(names)}. Each is empty or a combination of the columns before "
            "it. Drop it or merge levels; the other coefficients are those of the model without it.",
            AliasWarning,
        )
    if model.recession:
        warn(
            f"{fit.separation} For finite estimates, use penalty={model.separation_remedy}.",
            SeparationWarning,
        )
    for diagnostic in model.diagnostics:
        warn(diagnostic.message, diagnostic.category)
    return fit


def _resolve_penalty(penalty: object) -> Penalty | None:
    if isinstance(penalty, str) and penalty in _NAMED_PENALTIES:
        return _NAMED_PENALTIES[penalty]
    if isinstance(penalty, Penalty):
        return None if penalty.is_zero else penalty
    if penalty is not None:
        raise GlmkitError(
            "penalty is None, 'firth', 'median', gk.LogF(m), gk.Ridge(alpha) or gk.ElasticNet(alpha), not "
            f"{penalty!r}."
        )
    return None


def _check_size(metadata: ModelMetadata, limit: int | None) -> None:
    m, column_count = metadata.family.predictor_count, len(metadata.column_names)
    if limit is not None and m * column_count > limit:
        classes = f" for each of the {m + 1:,} classes of {metadata.response_name!r} but one" if m > 1 else ""
        raise GlmkitError(
            f"The model has {column_count:,} columns{classes}: more than the limit of {limit:,} "
            "coefficients. Check for an ID column, merge levels, or use penalty=gk.Ridge(alpha)."
        )
