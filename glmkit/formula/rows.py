"""Find incomplete rows, and validate the values of the others."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from glmkit._typing import Bools, Floats
from glmkit.errors import GlmkitError, warn
from glmkit.formula.arguments import convert_to_floats
from glmkit.formula.expression import (
    Call,
    Constant,
    Expression,
    Variable,
    is_call_to,
    list_variables,
    walk_expression,
)
from glmkit.tables import Column, Labels, Table, find_missing_mask
from glmkit.tables.columns import RowSelection, get_value, is_boolean


def combine_masks(masks: Iterable[Bools | None]) -> Bools | None:
    """Return the union of `masks`, where None is an empty mask."""
    union = None
    for mask in masks:
        if mask is not None:
            union = mask if union is None else union | mask
    return union


def find_missing_rows(
    name: str,
    expression: Expression,
    value: Column,
    table: Table,
    counts: Floats | None = None,
    quiet: bool = False,
) -> Bools | None:
    """Return the mask of rows in which `value` is missing. Warn of rows without a level, unless `quiet`."""
    missing, unassigned = classify_missing_rows(expression, value, table, counts)
    if unassigned is not None and not quiet:
        warn_unassigned_rows(name, unassigned)
    return missing


class RowSummary(NamedTuple):
    """The number of rows that meet a condition, and a description of the first."""

    row_count: int
    first: str

    @classmethod
    def from_mask(cls, mask: Bools, expression: Expression | None, table: Table) -> RowSummary:
        return cls(int(np.count_nonzero(mask)), describe_row(expression, table, int(mask.argmax())))


def warn_unassigned_rows(name: str, rows: RowSummary) -> None:
    """Warn that the factor `name` assigns no level to some complete `rows`."""
    warn(
        f"{name} has no level for {rows.row_count} of the rows, which count as incomplete. "
        f"The first is {rows.first}."
    )


def classify_missing_rows(
    expression: Expression, value: Column, table: Table, counts: Floats | None
) -> tuple[Bools | None, RowSummary | None]:
    """Return the mask of missing rows, and a summary of those that have complete inputs but no level."""
    if isinstance(expression, Variable):
        return find_missing_mask(value), None
    nodes = list(walk_expression(expression))
    input_masks = {variable: find_missing_mask(table[variable]) for variable in list_variables(expression)}
    # Built-in functions propagate missing values, but a user-defined one may convert them to False, so its
    # missing inputs make the row incomplete, unless the term handles them with is.na(x).
    tested_columns = {
        name for node in nodes if is_call_to(node, "is.na", "np.isnan") for name in list_variables(node)
    }
    user_calls = [node for node in nodes if isinstance(node, Call) and callable(node.function)]
    missing = combine_masks(
        input_masks[name]
        for node in user_calls
        for name in list_variables(node)
        if name not in tested_columns
    )
    undefined = find_missing_mask(value)
    if undefined is None:
        return missing, None
    if counts is not None:  # rows with a count of zero did not determine the breaks or levels
        undefined &= counts > 0
    if any(isinstance(node, Constant) and _is_nan(node.value) for node in nodes):
        return combine_masks([missing, undefined]), None
    missing_inputs = combine_masks(input_masks.values())
    introduced = undefined if missing_inputs is None else undefined & ~missing_inputs
    if not isinstance(value, Labels) and not any(is_call_to(node, "cut", "factor") for node in nodes):
        return combine_masks([missing, undefined & ~introduced]), None  # check_finite rejects the rest
    unassigned = RowSummary.from_mask(introduced, expression, table) if introduced.any() else None
    return combine_masks([missing, undefined]), unassigned


def _is_nan(value: object) -> bool:
    return isinstance(value, float) and math.isnan(value)


def describe_row(expression: Expression | None, table: Table, row: int) -> str:
    """Format the index label of `row`, and the inputs of `expression` in that row."""
    text = f"row {table.index[row : row + 1].tolist()[0]!r}"
    if isinstance(expression, Call):
        text += ", where " + ", ".join(
            f"{name} = {get_value(table[name], row)!r}" for name in list_variables(expression)
        )
    return text


def check_finite(
    name: str, expression: Expression | None, value: Column, table: Table, used: RowSelection
) -> None:
    """Raise for an infinity, or a NaN computed from complete inputs. `value` has only the `used` rows."""
    if isinstance(value, Labels):
        return
    finite = np.isfinite(value)
    if np.count_nonzero(finite) == finite.size:
        return
    first = np.argwhere(~finite)[0]
    row = int(first[0] if used is None else np.arange(len(table))[used][first[0]])
    remedy = "Change the transform" if isinstance(expression, Call) else "Correct the value"
    raise GlmkitError(
        f"{name} is {value[tuple(first)]} in {describe_row(expression, table, row)}, but it must be finite. "
        f"{remedy}, or drop such rows (setting the value to NaN does that)."
    )


def as_numbers(name: str, value: Column) -> Floats:
    """Convert the numeric or boolean column `name` to one float per row."""
    if isinstance(value, Labels) and not is_boolean(value.levels):
        raise GlmkitError(f"{name} must be numeric, but it contains labels such as {value.levels[0]!r}.")
    floats = convert_to_floats(value)
    if floats.ndim != 1:
        raise GlmkitError(f"{name} must be one column, but it has {floats.shape[1]}.")
    return floats


def sum_offsets(names: Iterable[str], values: Mapping[str, Column]) -> Floats | None:
    """Return the sum of the ``offset()`` terms in `names`, or None if there are none."""
    terms = [as_numbers(name, values[name]) for name in names]
    return sum(terms[1:], terms[0]) if terms else None
