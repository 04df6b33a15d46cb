"""Odds ratios and other ratios: by coefficient, by variable, and between all pairs of levels."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from glmkit._typing import Floats
from glmkit.effects.contrasts import (
    Comparison,
    ContrastResults,
    EffectQuery,
    build_contrasts,
    evaluate_contrasts,
    scale_bounds,
    validate_increment,
)
from glmkit.effects.multiplicity import ADJUSTMENTS, adjust_p_values, compute_comparison_alpha
from glmkit.effects.observed_values import GridOption
from glmkit.effects.settings import Setting, Value, format_setting, to_label, validate_mapping
from glmkit.effects.term_groups import TermComponents
from glmkit.effects.variables import Predictors, find_basis_columns
from glmkit.errors import GlmkitError, warn
from glmkit.formula import normalize_term
from glmkit.inference.exact import EXACT_METHODS, evaluate_exact_contrasts
from glmkit.model.base_fit import BaseFit
from glmkit.model.coefficient_inference import check_alpha
from glmkit.model.frames import as_frame, as_index
from glmkit.model.model import Model

_COLUMNS = ("odds_ratio", "conf_low", "conf_high", "p_value")


def odds_ratios(
    fit: BaseFit,
    per: Mapping[str, float] | None = None,
    by: GridOption = None,
    between: Mapping[str, object] | None = None,
    at: Setting | None = None,
    alpha: float = 0.05,
    *,
    variables: str | Iterable[str] | None = None,
    method: str | None = None,
) -> pd.DataFrame:
    """Compute odds ratios, or the family's own kind of ratio, by coefficient, or by variable.

    There is one row per coefficient, as in `tidy`, unless ``by``, ``between``, ``at`` or ``variables`` is
    given, or ``per`` names a variable that is transformed or interacts. Then each row compares two values
    of a variable, through every term that uses it, and says which values. The coefficients of a spline or
    polynomial basis are not effects, so their ratios are NaN.

    Parameters
    ----------
    per : dict, optional
        ``{"lwt": 10}`` gives the ratio for 10 units more. Along a curve, the step starts from the
        variable's value in ``at``, or else from its mean.
    by : str, list of str or dict, optional
        Give effects within each level of these variables; for a number, at its quartiles or at the values
        in a dict, such as ``{"age": [20, 30]}``.
    between : dict, optional
        ``{"age": (20, 30)}`` compares the second value with the first. A curve's default is its quartiles.
    at : dict, optional
        Where to hold the variables that an effect depends on. By default, a factor is taken at each of its
        levels and a number at its mean.
    alpha : float
        One minus the intervals' coverage.
    variables : str or list of str, optional
        Whose effects to give. By default, all but those in ``by``.
    method : {"wald", "profile", "exact", "mid-p"}, optional
        For both tests and intervals. By default, the fit's own. ``"exact"`` conditions on all other terms
        of a logistic or Poisson model with discrete variables. It gives the conditional estimate (median
        unbiased where that is infinite), the interval that inverts two one-sided tests, and twice the
        smaller tail as p; the intercept's row is NaN, and there is no ``p_interaction``. ``"mid-p"`` counts
        half of the observed outcome's probability in each tail.

    Returns
    -------
    DataFrame
        ``odds_ratio``, ``conf_low``, ``conf_high`` and ``p_value``; ``attrs["ratio"]`` is the ratio's proper
        name. By variable, these follow ``contrast``, a column for each variable in ``by``, and ``at``. Where
        there are interactions, ``p_interaction`` tests whether the effect varies with ``by``, or without
        ``by``, with anything. On separated data a ratio can be 0, infinite, or NaN if undetermined.
    """
    if fit.family.ratio is None:
        raise GlmkitError(
            f"exp(coefficient) is not a ratio under the {fit.family.link_name} link. Use tidy() for the "
            "coefficients, or marginal_effects() for effects on the response's scale."
        )
    per = validate_mapping(per, "per", "{'age': 10}")
    by_variable = any(option is not None for option in (by, between, at, variables))
    if not by_variable and (increments := _get_increments(fit.model, per)) is not None:
        result = _tabulate_coefficients(fit, increments, alpha, method)
        result.attrs.update({"per": dict(per)} if per else {})
        return result
    query = EffectQuery(fit, variables, per, between, by, at)
    selected = [v for v in query.variables if variables is not None or v.name not in query.by]
    comparisons = [c for v in selected for c in query.build_comparisons(v) if c.new != c.old]
    results, terms = (
        _evaluate_comparisons(fit, query, comparisons, alpha, method),
        TermComponents(query.observed),
    )
    groups = [terms.find_interactions(v, query.by or query.predictors.variables) for v in selected]
    if not any(groups) or method in EXACT_METHODS:
        return _tabulate_comparisons(fit, query, comparisons, results)
    p_values, test = terms.compute_p_values(groups, method)
    by_name = dict(zip((v.name for v in selected), p_values))
    p_values = np.tile([by_name[c.variable.name] for c in comparisons], fit.model.shape[0])
    result = _tabulate_comparisons(fit, query, comparisons, results, p_interaction=p_values)
    result.attrs["interaction_test"] = test
    return result


def pairwise(
    fit: BaseFit,
    variable: str,
    *,
    by: GridOption = None,
    at: Setting | None = None,
    adjust: str | None = "tukey",
    alpha: float = 0.05,
    method: str | None = None,
) -> pd.DataFrame:
    """Compare every pair of a factor's levels.

    Parameters
    ----------
    variable : str
    by, at, alpha, method
        As in `odds_ratios`.
    adjust : {"tukey", "holm", "bonferroni", None}
        How tests and intervals allow for the number of pairs, within each stratum and class. Holm's
        tests come with Bonferroni's intervals.

    Returns
    -------
    DataFrame
        As from `odds_ratios` by variable. Where the link gives no ratio, ``estimate`` is the difference
        on the link's scale, in place of ``odds_ratio``.
    """
    if adjust not in ADJUSTMENTS:
        raise GlmkitError(f"adjust is one of {ADJUSTMENTS}, not {adjust!r}.")
    query = EffectQuery(fit, [variable], by=by, at=at)
    [factor], model = query.variables, fit.model
    level_count = len(query.observed.get_levels(factor) or ())
    if level_count < 2:
        raise GlmkitError(
            f"{variable} is not a factor of the model. Write factor({variable}) in the formula, or compare "
            f"two values with odds_ratios(between={{{variable!r}: (from, to)}})."
        )
    if method in EXACT_METHODS and adjust == "tukey" and level_count > 2:
        raise GlmkitError(
            f"Tukey's adjustment assumes normal estimates. With method={method!r}, use adjust='holm', "
            "'bonferroni' or None."
        )
    comparisons, adjustment = (
        query.build_comparisons(factor, all_pairs=True),
        adjust if level_count > 2 else None,
    )
    contrasts = np.kron(np.eye(model.shape[0]), build_contrasts(query.predictors, comparisons))
    # Tukey's distribution takes one value for the whole family of comparisons.
    df = float(model.compute_df(model.to_working_contrasts(contrasts)).min(initial=np.inf))
    results = _evaluate_comparisons(
        fit,
        query,
        comparisons,
        compute_comparison_alpha(df, check_alpha(alpha), level_count, adjustment),
        method,
    )
    results = results._replace(p_value=adjust_p_values(df, results.p_value, level_count, adjustment))
    result = _tabulate_comparisons(fit, query, comparisons, results)
    result.attrs["adjust"] = adjust
    return result


def _get_increments(model: Model, per: Mapping[str, float]) -> Floats | None:
    """Return each coefficient's multiplier, or None if ``per`` involves more than single coefficients."""
    increments, names = np.ones(model.shape), model.metadata.column_names
    predictors = Predictors(model.metadata, per)
    for key, increment in per.items():
        if (name := key if key in names else normalize_term(str(key))) not in names:
            return None
        if name in predictors.variables:
            variable = predictors[name]
            if not variable.is_linear or predictors.get_moderators(variable):
                return None
        increments[:, names.index(name)] = validate_increment(name, increment)
    return increments.ravel()


def _tabulate_coefficients(
    fit: BaseFit, increments: Floats, alpha: float, method: str | None
) -> pd.DataFrame:
    model, index = fit.model, fit.build_coefficient_index()
    if method in EXACT_METHODS:
        is_slope = ~model.aliased & (np.arange(len(increments)) != model.metadata.intercept)
        values = np.full((len(increments), 4), np.nan)
        values[is_slope] = evaluate_exact_contrasts(fit, np.diag(increments)[is_slope], alpha, method).T
    else:
        bounds = scale_bounds(fit.compute_bounds(alpha, method), increments)
        p_values = model.compute_p_values(fit.compute_test_statistics(method), model.coefficient_df)
        values = np.column_stack([model.coefficients[0] * increments, bounds, p_values])
    with np.errstate(over="ignore"):
        values[:, :3] = np.exp(values[:, :3])
    values.reshape(*model.shape, -1)[:, find_basis_columns(model.metadata), :3] = np.nan
    values = values[model.metadata.reported]
    index = index if model.metadata.has_classes else index.rename("term")
    result = pd.DataFrame(values, index, list(_COLUMNS))
    result.attrs["ratio"] = fit.family.ratio
    return result


def _evaluate_comparisons(
    fit: BaseFit, query: EffectQuery, comparisons: list[Comparison], alpha: float, method: str | None
) -> ContrastResults:
    if not comparisons:
        raise GlmkitError("No variable is left to compare. Name one with variables=.")
    results = evaluate_contrasts(fit, build_contrasts(query.predictors, comparisons), alpha, method)
    if count := np.count_nonzero(~results.estimable):
        warn(
            f"{count} comparisons are NaN: they need a coefficient that is aliased, such as that of a "
            "combination of levels which the fit never saw. Simplify the model to estimate them."
        )
    return results


def _tabulate_comparisons(
    fit: BaseFit,
    query: EffectQuery,
    comparisons: list[Comparison],
    results: ContrastResults,
    **extra_columns: Floats,
) -> pd.DataFrame:
    metadata, ratio = fit.model.metadata, fit.family.ratio
    with np.errstate(over="ignore"):
        estimate, low, high = np.exp(results[:3]) if ratio else results[:3]
    repeated = comparisons * fit.model.shape[0]
    labels: list[tuple[str, list[Value]]] = [
        ("contrast", [c.label for c in repeated]),
        *((name, [to_label(c.at.get(name)) for c in repeated]) for name in query.by),
        ("at", [format_setting({k: v for k, v in c.at.items() if k not in query.by}) for c in repeated]),
    ]
    numeric_columns = {"odds_ratio" if ratio else "estimate": estimate, "conf_low": low, "conf_high": high}
    index = as_index([c.variable.name for c in comparisons], "variable")
    if metadata.has_classes and metadata.levels:
        index = pd.MultiIndex.from_product([metadata.levels[1:], index], names=["class", "variable"])
    result = as_frame(
        index, [*labels, *numeric_columns.items(), ("p_value", results.p_value), *extra_columns.items()]
    )
    result.attrs["ratio"] = ratio
    return result
