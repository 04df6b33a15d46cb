"""Build a `FormulaSpec` from the values of a formula's variables in the training rows."""

from collections.abc import Iterable, Mapping

import numpy as np

from glmkit._typing import Floats
from glmkit.errors import warn
from glmkit.formula.categories import format_levels, is_numeric_text
from glmkit.formula.coding import build_layout, describe_factor
from glmkit.formula.expression import Expression, Variable, list_variables
from glmkit.formula.factor_semantics import has_declared_order
from glmkit.formula.grouping import Grouping
from glmkit.formula.rows import as_numbers
from glmkit.formula.spec import FormulaSpec, VariableLevels
from glmkit.formula.terms import ExpandedFormula
from glmkit.tables import Column, Labels, Table, as_labels, take
from glmkit.tables.columns import Level, RowSelection, get_row_count

_MAX_NUMERIC_TEXT_LEVELS = 10  # up to this count, levels such as "0.5" may be the doses of a trial


def count_observations(response: Column, options: Mapping[str, Column]) -> float:
    """Return the number of observations in the rows used. A row counts its frequency and binomial trials."""
    row_count = get_row_count(response)
    counts: Floats = np.broadcast_to(1.0, row_count)
    if not isinstance(response, Labels):
        if response.ndim == 2:
            counts = response.sum(axis=1)
        elif "weights" in options and response.min() >= 0 and response.max() <= 1 and (response % 1).any():
            counts = as_numbers("weights", options["weights"])
    if "freq_weights" in options:
        counts = counts * as_numbers("freq_weights", options["freq_weights"])
    return max(float(counts.sum()), row_count)


def build_spec(
    formula: str,
    plan: ExpandedFormula,
    expressions: dict[str, Expression],
    values: dict[str, Column],
    table: Table,
    used: RowSelection,
    max_columns: int | None,
    observation_count: float | None = None,
) -> FormulaSpec:
    """Build the spec from each expression's `values` in the `used` rows of `table`.

    A model with no `max_columns` is penalized, and can also have more columns than `observation_count`.
    """
    factors = {name: describe_factor(name, expressions[name], values[name]) for name in plan.factors}
    layout = build_layout(
        plan.terms, factors, max_columns, None if max_columns is None else observation_count
    )
    if plan.grouping and plan.grouping.kind == "strata":
        layout = layout.drop_intercept()
    for message in plan.warnings:
        warn(message)
    for name, factor in factors.items():
        if factor.levels is not None and len(factor.levels) == 1:
            warn(
                f"{name} has only one level in the rows used ({factor.levels[0]!r}), "
                "so its effect cannot be estimated. Leave it out of the formula."
            )
        if (
            factor.levels
            and len(factor.levels) > _MAX_NUMERIC_TEXT_LEVELS
            and isinstance(factor.expression, Variable)
        ):
            _warn_numeric_text(name, factor.levels)
    offsets = {name: expressions[name] for name in plan.offsets}
    term_columns = {name: None for factor in factors.values() for name in factor.variables}
    offset_columns = [
        n for offset in offsets.values() for n in list_variables(offset) if n not in term_columns
    ]
    variable_labels = {
        name: label
        for expression in expressions.values()
        for name in list_variables(expression)
        if name in table.metadata and (label := table.metadata[name].variable_label)
    }
    members = {name: expressions[name] for name in plan.group_members}
    return FormulaSpec(
        formula=formula,
        response_name=plan.response_name,
        response=expressions[plan.response_name],
        factors=factors,
        term_factors=plan.terms,
        offsets=offsets,
        variables=list_variable_levels(term_columns, table, used),
        layout=layout,
        variable_labels=variable_labels,
        is_response_ordered=has_declared_order(expressions[plan.response_name], table.metadata),
        offset_variables=list_variable_levels(offset_columns, table, used),
        grouping=plan.grouping and Grouping(plan.grouping.kind, plan.grouping.name, members),
    )


def list_variable_levels(names: Iterable[str], table: Table, used: RowSelection) -> VariableLevels:
    """Return the levels that each of the columns `names` has in the `used` rows."""
    return {
        name: as_labels(take(table[name], used)).levels if isinstance(table[name], Labels) else None
        for name in names
    }


def _warn_numeric_text(name: str, levels: tuple[Level, ...]) -> None:
    """Warn if `levels` look like measurements that were read as text. Integers alone may be codes."""
    words = [level for level in levels if not is_numeric_text(level)]
    if 4 * len(words) < len(levels) and (words or any("." in str(level) for level in levels)):
        cause = f" (but for {format_levels(words)})" if words else ""
        warn(
            f"{name} contains numbers as text{cause}, so it is fitted as a factor of {len(levels):,} levels. "
            "Convert it to numbers, or put it in factor() if that is intended."
        )
