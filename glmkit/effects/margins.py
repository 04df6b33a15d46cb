"""Effects on the response scale, averaged over the fitted rows, with their tests and intervals.

Rows are weighted by their weights, trials and counts, and keep their offsets unless an offset column is set.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import product
from math import log

import numpy as np
import pandas as pd

from glmkit._typing import Bools, Floats
from glmkit.effects.averages import Averages, Scenario
from glmkit.effects.contrasts import validate_pair
from glmkit.effects.delta_method import (
    find_estimable,
)
from glmkit.effects.dependencies import find_dependencies
from glmkit.effects.measures import (
    MeasureEstimates,
    build_difference,
    infer_effects,
    infer_means,
    infer_ratios,
)
from glmkit.effects.observed_values import GridOption, ObservedValues
from glmkit.effects.offsets import Offsets
from glmkit.effects.profiles import Measure
from glmkit.effects.response_scale import get_logarithm_base, is_amount
from glmkit.effects.settings import (
    Setting,
    Value,
    Variable,
    format_contrast,
    format_value,
    to_label,
    to_list,
    validate_mapping,
)
from glmkit.effects.subgroups import Subgroups
from glmkit.effects.variables import Predictors
from glmkit.errors import GlmkitError
from glmkit.formula.expression import has_derivative
from glmkit.model.base_fit import BaseFit
from glmkit.model.frames import stack_outcome_frames
from glmkit.model.model import Model


def marginal_effects(
    fit: BaseFit,
    variables: str | Iterable[str] | None = None,
    *,
    between: Mapping[str, object] | None = None,
    at: Setting | None = None,
    by: str | Iterable[str] | None = None,
    alpha: float = 0.05,
    method: str | None = None,
) -> pd.DataFrame:
    """Compute average marginal effects: the change in the predicted mean with each variable.

    For a numeric variable this is the derivative, through every term that uses it. For a factor, a 0/1
    variable or a variable that enters only in steps, it is each level's difference from the reference level.
    Where a term such as ``ifelse(is.na(x), 0, x)`` keeps rows that lack x, the slope excludes those rows.

    Parameters
    ----------
    variables : str or list of str, optional
        By default, all.
    between : dict, optional
        ``{"age": (20, 30)}`` gives the change from the first value to the second, in place of the slope.
    at : dict, optional
        Values to give other variables, or the offset's, in every row. By default each row keeps its own.
    by : str or list of str, optional
        Average within the subgroups that these columns define, by their observed values. With a table in
        memory, an expression such as ``"age >= 65"`` can replace a column.
    alpha : float
        One minus the intervals' coverage.
    method : {"wald", "profile"}, optional
        For both tests and intervals. By default, the fit's own. Standard errors are by the delta method.

    Returns
    -------
    DataFrame
        Indexed by variable, after any class and subgroup: ``contrast``, ``estimate``, ``std_error``,
        ``statistic``, ``p_value``, ``conf_low`` and ``conf_high``.
    """
    fit.model.metadata.check_unconditional("marginal_effects()")
    between = validate_mapping(between, "between", "{'age': (20, 30)}")
    observed, fixed = prepare_variables(fit, [*to_list(variables), *between], at)
    model, predictors, method = fit.model, observed.predictors, fit.resolve_interval_method(method)
    selected, pairs = (
        predictors.select_variables(variables),
        {predictors[k].name: pair for k, pair in between.items()},
    )
    compared = {v.name: choose_compared_values(observed, v, pairs.get(v.name)) for v in selected}
    slopes = [v for v in selected if not compared[v.name]]
    scenarios, result_count = [Scenario(fixed, slopes)], 1 + len(slopes)
    rows: list[tuple[Variable, str, int, int]] = []  # with the indices of a result and its baseline, or -1
    for v in selected:
        if levels := compared[v.name]:
            scenarios += [Scenario({**fixed, v.name: level}) for level in levels]
            rows += [
                (v, format_contrast(x, levels[0]), result_count + i, result_count)
                for i, x in enumerate(levels)
                if i
            ]
            result_count += len(levels)
        else:
            rows.append((v, "slope", 1 + slopes.index(v), -1))
    if not rows:
        raise GlmkitError("The model has no variable whose effect could be given.")

    targets, contrasts, new, old = map(list, zip(*rows))
    is_difference = np.array(old) >= 0

    def derive_effects(model: Model, averages: Averages) -> tuple[Averages, Bools]:
        values, gradients, at_limit = averages.values[new], averages.gradients[new], averages.at_limit[new]
        baselines = np.array(old)[is_difference]
        values[is_difference] -= averages.values[baselines]
        gradients[is_difference] -= averages.gradients[baselines]
        at_limit[is_difference] |= averages.at_limit[baselines]
        # Check estimability before subtraction, which leaves rounding error in the unaffected columns.
        is_estimable = find_estimable(model, averages)
        is_estimable = is_estimable[new] & (is_estimable[old] | ~is_difference[:, None, None])
        if model.recession:
            diverges = np.array([_has_infinite_coefficient(model, predictors, [v.name]) for v in targets])
            values[diverges & ~is_difference] = np.nan  # dη/dx is infinite and dμ/dη is zero
            at_limit &= diverges[:, None] | _has_infinite_coefficient(model, predictors, fixed)
        return Averages(values, gradients, at_limit), is_estimable

    effects = MeasureEstimates(fit, predictors, scenarios, by, derive_effects)
    measures = [Measure(i) if j < 0 else build_difference(model, i, j) for i, j in zip(new, old)]
    columns = {
        "estimate": effects.values,
        "std_error": effects.errors,
        **infer_effects(model, effects, slice(None), measures, alpha, method),
    }
    return build_frame(
        model, effects.subgroups, [("variable", [v.name for v in targets])], columns, contrasts
    )


def adjusted_predictions(
    fit: BaseFit,
    variables: GridOption = None,
    *,
    at: Setting | None = None,
    by: str | Iterable[str] | None = None,
    alpha: float = 0.05,
    method: str | None = None,
) -> pd.DataFrame:
    """Compute the average prediction with some variables set to the same value in every row.

    Parameters
    ----------
    variables : str, list of str or dict, optional
        Factors are set to each level and numbers to their quartiles, unless a dict gives the values,
        as in ``{"age": [20, 30], "race": None}``. With none, the result is the overall average.
    at, by, alpha, method
        As in `marginal_effects`.

    Returns
    -------
    DataFrame
        One row for each class, subgroup and combination of values: ``estimate``, ``std_error``,
        ``conf_low`` and ``conf_high``. Intervals stay within the response's range.
    """
    fit.model.metadata.check_unconditional("adjusted_predictions()")
    observed, fixed = prepare_variables(fit, to_list(variables), at)
    model, grid, method = fit.model, observed.build_grid(variables), fit.resolve_interval_method(method)
    scenarios = [Scenario({**fixed, **dict(zip(grid, values))}) for values in product(*grid.values())]
    derive = partial(derive_means, observed.predictors, [*fixed, *grid])
    means = MeasureEstimates(fit, observed.predictors, scenarios, by, derive)
    columns = {
        "estimate": means.values,
        "std_error": means.errors,
        **infer_means(model, means, len(scenarios), alpha, method),
    }
    subgroups = means.subgroups
    labels = [
        (name, list(map(to_label, values))) for name, values in zip(grid, zip(*product(*grid.values())))
    ]
    return build_frame(
        model, subgroups, labels if labels or subgroups.labels else [("rows", ["all"])], columns
    )


def standardized_risks(
    fit: BaseFit,
    variable: str,
    *,
    between: Sequence[Value] | None = None,
    at: Setting | None = None,
    by: str | Iterable[str] | None = None,
    alpha: float = 0.05,
    method: str | None = None,
) -> pd.DataFrame:
    """Compute the average risk at each level of a variable, with risk differences and risk ratios.

    For a response that is not a proportion, these are means, and are labelled "mean". For a response
    ``log(y)`` the ratio is that of the geometric means of y. Other nonlinear transformations have no ratio.

    Parameters
    ----------
    variable : str
        The exposure. Its levels are compared with the reference level.
    between : pair, optional
        The two values to compare, the baseline first. A continuous variable needs them.
    at, by, alpha, method
        As in `marginal_effects`. With ``by=variable``, the exposed subgroup has the effect on the treated.

    Returns
    -------
    DataFrame
        Indexed by ``measure`` ("risk" or "mean", "difference", "ratio") and ``contrast``, after any class and
        subgroup: ``estimate``, ``std_error``, ``p_value``, ``conf_low`` and ``conf_high``. A ratio's Wald
        interval and test are computed on the log scale.
    """
    fit.model.metadata.check_unconditional("standardized_risks()")
    observed, fixed = prepare_variables(fit, [variable], at)
    model, exposure, method = fit.model, observed.predictors[variable], fit.resolve_interval_method(method)
    if between is None and not observed.get_levels(exposure) and observed.has_rows:
        raise GlmkitError(f"{variable} is numeric, so name the two values to compare: between=(from, to).")
    levels = choose_compared_values(observed, exposure, between) or [0.0, 1.0]
    is_risk = model.metadata.has_classes or fit.family.support == (0, 1)
    response = None if is_risk or model.metadata.spec is None else model.metadata.spec.response
    base, count = get_logarithm_base(response), len(levels)
    has_ratio = bool(base) or is_amount(response)
    difference, ratio = slice(count, 2 * count - 1), slice(2 * count - 1, None)

    def derive_measures(model: Model, averages: Averages) -> tuple[Averages, Bools]:
        averages, is_estimable = derive_means(observed.predictors, [*fixed, exposure.name], model, averages)
        means, gradients, at_limit = averages
        differences = Averages(means[1:] - means[0], gradients[1:] - gradients[0], at_limit[1:] | at_limit[0])
        blocks = [averages, differences]
        if base:  # a ratio's gradient is that of its logarithm
            blocks.append(
                Averages(base**differences.values, log(base) * differences.gradients, differences.at_limit)
            )
        elif has_ratio:
            blocks.append(averages.divide_by_first())
        is_estimable = np.concatenate(
            [is_estimable, *[is_estimable[1:] & is_estimable[0]] * (len(blocks) - 1)]
        )
        return Averages._make(map(np.concatenate, zip(*blocks))), is_estimable

    scenarios = [Scenario({**fixed, exposure.name: level}) for level in levels]
    results = MeasureEstimates(fit, observed.predictors, scenarios, by, derive_measures, ratio)
    estimates, errors, sides = results.values, results.errors.copy(), ("conf_low", "conf_high")
    measures = [build_difference(model, i, 0) for i in range(1, count)]
    differences = infer_effects(model, results, difference, measures, alpha, method)
    blocks = [
        {"p_value": estimates[:count] * np.nan, **infer_means(model, results, count, alpha, method)},
        differences,
    ]
    with np.errstate(all="ignore"):
        # A ratio of 1 is a difference of 0, so their likelihood-ratio tests are the same.
        if base:
            bounds = np.sort([base ** differences[side] for side in sides], axis=0)
            blocks.append(differences | dict(zip(sides, bounds)))
        elif has_ratio:
            blocks.append(differences | infer_ratios(model, results, ratio, alpha, method))
        errors[ratio] *= np.abs(estimates[ratio])
    columns = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
    contrasts = [format_contrast(level, levels[0]) for level in levels[1:]]
    names = ["risk" if is_risk else "mean"] * count + ["difference"] * (count - 1)
    labels = [
        ("measure", names + ["ratio"] * (count - 1) * has_ratio),
        ("contrast", [*map(format_value, levels), *contrasts * (1 + has_ratio)]),
    ]
    return build_frame(
        model, results.subgroups, labels, {"estimate": estimates, "std_error": errors, **columns}
    )


def prepare_variables(
    fit: BaseFit, requested: Sequence[str], at: Setting | None
) -> tuple[ObservedValues, Setting]:
    """Return the fit's variables in their raw units, and the validated option ``at``."""
    dependencies = find_dependencies(fit, requested, validate_mapping(at, "at", "{'age': 30}"))
    predictors = Predictors(fit.model.metadata, None, dependencies)
    return ObservedValues(fit, predictors), Offsets(predictors).validate_setting(at)


def choose_compared_values(observed: ObservedValues, variable: Variable, between: object) -> list[Value]:
    """Return the values to compare, the baseline first; an empty list if the effect is a slope."""
    if between is not None:
        return list(validate_pair(variable, between))
    if levels := observed.get_levels(variable):
        reference = observed.get_reference(variable)
        return [reference, *(level for level in levels if level != reference)]
    factors = [observed.predictors.factors[name] for name in variable.factors]
    if all(factor.levels or not has_derivative(factor.expression, variable.name) for factor in factors):
        # The steps are too many to list, or depend on other variables.
        quartiles = observed.compute_quartiles(variable, f"between={{{variable.name!r}: (from, to)}}")
        return [quartiles[0], quartiles[-1]]
    return []


def derive_means(
    predictors: Predictors, names: Iterable[str], model: Model, averages: Averages
) -> tuple[Averages, Bools]:
    """Return the means of scenarios that set the variables ``names``, and which are estimable."""
    if model.recession and not _has_infinite_coefficient(model, predictors, names):
        averages = averages._replace(at_limit=averages.at_limit & ~averages.gradients.any(axis=(2, 3)))
    return averages, find_estimable(model, averages)


def _has_infinite_coefficient(model: Model, predictors: Predictors, names: Iterable[str]) -> bool:
    """Return whether any coefficient of the named variables is infinite or undetermined."""
    affected = [
        v for name in names if name in predictors for v in predictors.get_affected_variables(predictors[name])
    ]
    subterms = predictors.get_subterms(affected)
    return bool((model.signs.reshape(model.shape)[:, [j for s in subterms for j in s.columns]] != 0).any())


def build_frame(
    model: Model,
    subgroups: Subgroups,
    labels: Iterable[tuple[str, Sequence[Value]]],
    columns: Mapping[str, Floats],
    contrasts: list[str] | None = None,
) -> pd.DataFrame:
    """Tabulate ``columns`` of shape (results, subgroups, outcomes)."""
    flattened = [(name, np.concatenate(values.swapaxes(0, 1))) for name, values in columns.items()]
    return stack_outcome_frames(
        model, subgroups.cross_labels(labels), flattened, contrasts and contrasts * subgroups.size
    )
