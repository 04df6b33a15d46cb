"""The content of a publication table: each variable's comparisons, with counts and tests, unrounded."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glmkit._typing import Floats
from glmkit.design.dataset import Chunk
from glmkit.effects.contrasts import Comparison, EffectQuery, build_contrasts, evaluate_contrasts
from glmkit.effects.crude import fit_crude_model
from glmkit.effects.observed_values import ObservedValues
from glmkit.effects.settings import Value
from glmkit.effects.splines import Spline, compute_nonlinearity_p_values, find_splines
from glmkit.effects.term_groups import TermComponents
from glmkit.effects.variables import Predictors
from glmkit.inference.exact import EXACT_METHODS
from glmkit.model.base_fit import BaseFit
from glmkit.report.format import format_count

Names = tuple[str, ...]  # the variables of a term


class Effect(NamedTuple):
    """A comparison in one class. The values are exponentiated if the link defines a ratio."""

    outcome: Value  # the class; None if the response has none
    comparison: Comparison
    estimate: float
    conf_low: float
    conf_high: float
    p_value: float
    status: (
        str  # "finite", "reference", "infinite", "undetermined", "degenerate", "aliased" or "not converged"
    )


class Effects(NamedTuple):
    """One model's results in a table."""

    effects: list[Effect]
    tests: dict[Names, float]  # each group of terms' p-value
    test_names: set[str]
    fits: list[BaseFit]
    splines: dict[Spline, float]  # each spline's p-value for non-linearity; NaN if it was not tested
    term_factors: dict[Names, Names]  # each test's variables, or its expression, such as ``I(a / b)``


def compute_adjusted_effects(
    fit: BaseFit,
    query: EffectQuery,
    comparisons: list[Comparison],
    alpha: float,
    method: str | None,
    tests: bool,
) -> Effects:
    """Evaluate ``comparisons`` in ``fit`` and, if ``tests`` is true, test their variables' terms."""
    model = fit.model
    predictors = Predictors(model.metadata, query.named, query.predictors.dependencies)
    results = evaluate_contrasts(fit, build_contrasts(predictors, comparisons), alpha, method)
    is_reference = np.array([c.new == c.old for c in comparisons] * model.shape[0], bool)
    status = np.select(
        [is_reference, ~results.estimable, np.isnan(results.estimate), np.isinf(results.estimate)],
        ["reference", "aliased", "degenerate" if method in EXACT_METHODS else "undetermined", "infinite"],
        "finite" if model.converged else "not converged",
    )
    with np.errstate(over="ignore"):
        values_by_column = np.vstack(
            [np.exp(results[:3]) if fit.family.ratio else results[:3], results.p_value]
        )
    values_by_column[1:, is_reference] = np.nan
    keys = [(outcome, c) for outcome in get_outcomes(fit) for c in comparisons]
    effects = [
        Effect._make((*key, *row, s))
        for key, row, s in zip(keys, values_by_column.T.tolist(), status.tolist())
    ]
    shown = {c.variable.name for c in comparisons}
    splines = dict.fromkeys(find_splines(predictors, shown), np.nan)
    untested = Effects(effects, {}, set(), [fit], splines, {})
    if not tests:
        return untested
    terms = TermComponents(ObservedValues(query.observed.fit, predictors), fit)
    groups = {
        names: names if len(term) >= len(names) else term
        for names, [term, *_] in terms.find_groups().items()
        if not shown.isdisjoint(names)
    }
    p_values, name = terms.compute_p_values([[names] for names in groups], method)
    if not name:
        return untested
    splines = dict(
        zip(splines, compute_nonlinearity_p_values(fit, predictors, list(splines), method).tolist())
    )
    return Effects(effects, dict(zip(groups, p_values.tolist())), {name}, [fit], splines, groups)


def compute_crude_effects(
    fit: BaseFit,
    query: EffectQuery,
    comparisons: list[Comparison],
    alpha: float,
    method: str | None,
    tests: bool,
) -> Effects:
    """Evaluate each comparison in a model of only its variable and that variable's moderators."""
    predictors = query.predictors
    batches: dict[frozenset[str], list[Comparison]] = {}
    for c in comparisons:
        affected = [variable.name for variable in predictors.get_affected_variables(c.variable)]
        batches.setdefault(frozenset([*affected, *c.at]), []).append(c)
    combined = Effects([], {}, set(), [], {}, {})
    # A term's test comes from the smallest model that has the term.
    for names, batch in sorted(batches.items(), key=lambda item: -len(item[0])):
        part = compute_adjusted_effects(
            fit_crude_model(fit, predictors, names), query, batch, alpha, method, tests
        )
        combined.effects.extend(part.effects)
        combined.tests.update(part.tests)
        combined.test_names.update(part.test_names)
        combined.term_factors.update(part.term_factors)
        combined.splines.update(part.splines)
        combined.fits.extend(part.fits)
    return combined


def get_outcomes(fit: BaseFit) -> Sequence[Value]:
    """Return the non-reference classes, or [None] for a response without classes."""
    metadata = fit.model.metadata
    return metadata.levels[1:] if metadata.has_classes and metadata.levels else [None]


def has_events(fit: BaseFit) -> bool:
    """Return whether the response is a probability."""
    return (fit.family.support == (0, 1) and not fit.family.has_thresholds) or fit.family.models_risk


def _has_exposure(fit: BaseFit) -> bool:
    """Return whether a count model's rates are per unit of exposure: exp(offset) times the prior weight."""
    metadata = fit.model.metadata
    has_offset = bool(metadata.offset or (metadata.spec and metadata.spec.offsets))
    return fit.family.predicts_counts and fit.family.link_name == "log" and has_offset


def get_count_heading(fit: BaseFit) -> str:
    """Return the heading of the column of counts."""
    if _has_exposure(fit):
        return "Count/Exposure"
    return "Events/N" if has_events(fit) else "Count/N" if fit.family.predicts_counts else "N"


def format_event_counts(fit: BaseFit, event_count: float, total: float) -> str:
    """Format a cell under `get_count_heading`; empty if ``total`` is NaN."""
    if np.isnan(total):
        return ""
    return (
        format_count(total)
        if get_count_heading(fit) == "N"
        else "/".join(map(format_count, (event_count, total)))
    )


def count_events(query: EffectQuery, comparisons: Sequence[Comparison], use_weights: bool = False) -> Floats:
    """Return the events of each class, then their denominator, in each comparison's level and stratum.

    Sampling weights are applied only with ``use_weights``.
    """
    observed, first = query.observed, comparisons[0]
    fit, variables = observed.fit, [query.predictors[name] for name in first.at]
    values = [dict(c.at) for c in comparisons]
    if first.kind == "level":
        variables.append(first.variable)
        values = [{**at, first.variable.name: c.new} for at, c in zip(values, comparisons)]
    crossed, cell_indices, stride = [], np.zeros(len(comparisons), np.intp), 1
    for variable in variables:
        levels = observed.get_levels(variable)
        if levels and all(at[variable.name] in levels for at in values):
            if not observed.has_variables:
                return np.full((len(comparisons), fit.model.shape[0] + 1), np.nan)
            crossed.append(variable)
            position = {level: i for i, level in enumerate(levels)}
            cell_indices += [position[at[variable.name]] * stride for at in values]
            stride *= len(levels)
    family, is_weighted, has_exposure = fit.family, get_count_heading(fit) != "N", _has_exposure(fit)
    has_sampling_weights = fit.model.has_sampling_weights and not use_weights

    def get_columns(chunk: Chunk) -> list[Floats | None]:
        chunk = chunk.drop_prior_weights() if has_sampling_weights else chunk
        denominator = chunk.weights if is_weighted or use_weights else chunk.counts
        if has_exposure and chunk.offset is not None:
            denominator = chunk.apply_weights(np.exp(chunk.offset))
        # An ordinal response has no event, and its column shows only the denominator.
        events = chunk.y[None] if family.has_thresholds else family.compute_sufficient_statistic(chunk.y)
        return [*chunk.apply_weights(events), denominator]

    return observed.sum_by_cell(crossed, get_columns)[cell_indices]
