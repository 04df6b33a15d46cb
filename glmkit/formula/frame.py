"""Apply a formula to its training table: select the rows, fit the transforms and build the term factors."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from glmkit._typing import Bools, Floats, Ints
from glmkit.design.term_factors import MAX_COEFFICIENTS, TermFactors
from glmkit.errors import GlmkitError
from glmkit.formula.expression import Expression
from glmkit.formula.grouping import Groups, encode_groups
from glmkit.formula.rows import (
    as_numbers,
    check_finite,
    sum_offsets,
    warn_unassigned_rows,
)
from glmkit.formula.selection import (
    check_rows,
    compute_row_frequencies,
    name_option_sources,
    select_formula_rows,
)
from glmkit.formula.spec import FormulaSpec
from glmkit.formula.spec_builder import build_spec, count_observations, list_variable_levels
from glmkit.formula.stateful_transforms import TransformFitter, find_referenced_columns, list_referenced_names
from glmkit.formula.subset import read_subset
from glmkit.formula.syntax import Node, get_column_name
from glmkit.formula.terms import ExpandedFormula, expand_formula
from glmkit.tables import (
    Column,
    Labels,
    Table,
    as_labels,
    open_table,
    read_row_option,
    take,
)
from glmkit.tables.row_options import is_categorical_option


@dataclass(frozen=True, eq=False)
class ModelFrame:
    """A formula applied to its table. `table` and the masks cover all rows; other fields, the used rows."""

    spec: FormulaSpec
    term_factors: list[TermFactors]
    response: Column
    offset: Floats | None
    options: dict[str, Column]
    used: Bools | None  # None if all rows are used
    row_count: int
    incomplete_count: int
    table: Table
    input_offset: Floats | None = None  # the `offset` option in every input row
    subset: Bools | None = None  # the input rows inside the `subset` option; None without that option
    groups: Groups | None = None  # of the formula's grouping term
    missing_counts: tuple[tuple[str, int], ...] = ()
    input_options: dict[str, Column] = field(default_factory=dict)  # `options` in every input row
    borrowed_columns: frozenset[str] = frozenset()  # of `table`: they can be views of the caller's memory

    def __setstate__(self, state: dict[str, object]) -> None:
        """Restore the levels that the pickled spec omits: this frame has the rows that they come from."""
        vars(self).update(state)
        for variables in (self.spec.variables, self.spec.offset_variables):
            variables.update(list_variable_levels(variables, self.table, self.used))

    @property
    def input_row_count(self) -> int:
        return len(self.table)

    @property
    def index(self) -> pd.Index[Any]:
        return self.table.index


def read_formula(
    formula: str,
    data: object,
    *,
    options: Mapping[str, object],
    scope: Mapping[str, object] | None,
    missing: str = "drop",
    max_columns: int | None = MAX_COEFFICIENTS,
) -> ModelFrame:
    """Fit a formula's transforms to a table, and evaluate its terms.

    Parameters
    ----------
    formula : str
        In R's syntax or patsy's.
    data : table
        A pandas, Polars or Arrow table, a dict of columns, or a `Table`.
    options : mapping
        Those given among ``weights``, ``freq_weights``, ``offset``, ``cluster`` and ``subset``.
        ``subset`` is a boolean mask, a column name or a condition such as ``"age >= 18"``.
    scope : mapping or None
        The caller's constants and functions. With None, only built-in functions can be called.
    missing : {"drop", "raise"}
        Whether incomplete rows are dropped or raise an error.
    max_columns : int or None
        The maximum number of model matrix columns; None for a penalized model.

    Returns
    -------
    ModelFrame
        Without the rows that are outside the subset, are incomplete or have weight zero.
    """
    check_arguments(formula, missing)
    source = open_table(data)
    reserved_columns = tuple([value for value in options.values() if isinstance(value, str)])
    plan, nodes, column_names = prepare_formula(formula, source.names, reserved_columns)
    borrowed_columns = _find_borrowable_columns(plan)
    table = source.read(column_names, labels=_find_identifiers(plan), borrowed=borrowed_columns)
    if not source.row_count:
        raise GlmkitError("The data has no rows.")
    row_options = {
        name: read_row_option(value, name, source, source.index, source.row_count)
        for name, value in options.items()
        if name != "subset"
    }
    row_options = {
        name: column if is_categorical_option(name) else as_numbers(name, column)
        for name, column in row_options.items()
    }

    counts = compute_row_frequencies(row_options.get("freq_weights"))
    counts = counts if counts is not None and counts.any() else None
    subset = None if options.get("subset") is None else read_subset(options["subset"], source, counts, scope)
    if subset is not None and not subset.any():
        raise GlmkitError(f"subset selects none of the {len(subset):,} rows. Check its condition.")
    fitter = TransformFitter(table.columns, source.names, counts, scope, table.metadata)
    expressions: dict[str, Expression] = {}
    values: dict[str, Column] = {}
    for name, node in nodes.items():
        expressions[name], values[name] = fitter.fit_variable(name, node)

    selection = select_formula_rows(
        expressions, values, table, row_options, name_option_sources(options), subset, counts
    )
    for name, rows in selection.unassigned_rows.items():
        warn_unassigned_rows(name, rows)
    used, row_count, incomplete_count = selection.mask, selection.selected_count, selection.incomplete_count
    check_rows(selection.missing_rows, missing, selection.subset_count, incomplete_count, row_count)
    indices = None if used is None else np.flatnonzero(used)  # faster to apply than a mask
    for name, expression in expressions.items():
        values[name] = _select_used_rows(name, expression, values[name], table, indices)
    input_offset = as_numbers("offset", row_options["offset"]) if "offset" in row_options else None
    input_options = row_options
    row_options = {
        name: _select_used_rows(name, None, column, table, indices) for name, column in row_options.items()
    }

    response = values[plan.response_name]
    observation_count = count_observations(response, row_options)
    spec = build_spec(formula, plan, expressions, values, table, indices, max_columns, observation_count)
    term_factors, offset = spec.layout.build_term_factors(values), sum_offsets(plan.offsets, values)
    return ModelFrame(
        spec,
        term_factors,
        response,
        offset,
        row_options,
        used,
        row_count,
        incomplete_count,
        table,
        input_offset,
        subset,
        encode_groups({name: values[name] for name in plan.group_members}) if plan.grouping else None,
        missing_counts=tuple((name, rows.row_count) for name, rows in selection.missing_rows.items()),
        input_options=input_options,
        borrowed_columns=borrowed_columns,
    )


@lru_cache(maxsize=128)
def prepare_formula(
    formula: str, columns: tuple[str, ...], reserved_columns: tuple[str, ...]
) -> tuple[ExpandedFormula, dict[str, Node], tuple[str, ...]]:
    """Return the expanded formula, its variables' syntax by name, and the columns that they read."""
    plan, column_set = expand_formula(formula, columns, reserved_columns), set(columns)
    nodes = plan.nodes
    return (
        plan,
        nodes,
        tuple({name: None for node in nodes.values() for name in find_referenced_columns(node, column_set)}),
    )


def _find_borrowable_columns(plan: ExpandedFormula) -> frozenset[str]:
    """Return the columns whose only use is one main effect, so that the model matrix is their only copy."""
    crossed = {name for term in plan.terms if len(term) > 1 for name in term}
    members = plan.group_members
    main_effects = {
        name: column
        for name, node in plan.factors.items()
        if name not in crossed and name not in members and (column := get_column_name(node))
    }
    others = [node for name, node in plan.nodes.items() if name not in main_effects]
    return frozenset(main_effects.values()).difference(*map(list_referenced_names, others))


def _find_identifiers(plan: ExpandedFormula) -> set[str]:
    """Return the columns that only identify groups, and so can be dates or integers that floats merge."""
    members = plan.group_members.values()
    others = [plan.response, *plan.factors.values(), *plan.offsets.values(), *(m for m in members if m.args)]
    names = {name for member in members if (name := get_column_name(member)) is not None}
    return names and names.difference(*map(list_referenced_names, others))


def check_arguments(formula: object, missing: str) -> None:
    """Validate the `formula` and `missing` arguments of `read_formula`."""
    if not isinstance(formula, str):
        raise GlmkitError(f"The formula must be text such as 'y ~ x + z', not {type(formula).__name__}.")
    if missing not in ("drop", "raise"):
        raise GlmkitError(f"missing must be 'drop' or 'raise', not {missing!r}.")


def _select_used_rows(
    name: str, expression: Expression | None, value: Column, table: Table, used: Ints | None
) -> Column:
    """Return the `used` rows of `value`, without unused levels. Raise for a non-finite number."""
    value = take(value, used)
    if isinstance(value, Labels):
        return as_labels(value)
    check_finite(name, expression, value, table, used)
    return value
