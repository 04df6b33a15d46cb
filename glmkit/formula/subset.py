"""The ``subset`` option: a boolean mask, a column name or a condition in the formula language."""

from collections.abc import Mapping

import numpy as np

from glmkit._typing import Bools, Floats
from glmkit.errors import GlmkitError
from glmkit.formula.rows import as_numbers, find_missing_rows
from glmkit.formula.stateful_transforms import TransformFitter, find_referenced_columns
from glmkit.formula.syntax import Node, parse_expression, quote_name
from glmkit.tables import Column, Source, read_row_option
from glmkit.tables.columns import get_value


def read_subset(
    subset: object, source: Source, counts: Floats | None, scope: Mapping[str, object] | None
) -> Bools:
    """Return the mask of the rows of `source` that are in `subset`.

    `counts` are the frequency weights for summaries such as ``median(age)``; `scope` is as in `read_formula`.
    """
    if not isinstance(subset, str):
        return convert_subset_mask(read_row_option(subset, "subset", source, source.index, source.row_count))
    node = parse_subset(subset, source.names)
    table = source.read(find_referenced_columns(node, set(source.names)))
    name = f"subset={subset!r}"
    expression, values = TransformFitter(
        table.columns, source.names, counts, scope, table.metadata
    ).fit_variable(name, node)
    missing = find_missing_rows(name, expression, values, table, quiet=True)
    mask = convert_subset_mask(values)
    return mask if missing is None else mask & ~missing


def parse_subset(text: str, column_names: tuple[str, ...]) -> Node:
    """Parse a condition. A column name needs no backticks if it is the whole `text`."""
    try:
        return parse_expression(quote_name(text) if text in column_names else text)
    except GlmkitError as error:
        raise GlmkitError(f"subset must be a condition such as \"age >= 18 & sex == 'F'\". {error}") from None


def convert_subset_mask(values: Column) -> Bools:
    """Convert a boolean or 0/1 column to a mask that is False in missing rows."""
    requirement = "subset must be True or False in each row, such as subset='age >= 18'"
    try:
        indicator = as_numbers("subset", values)
    except GlmkitError:
        raise GlmkitError(f"{requirement}, but it is not one boolean column.") from None
    mask: Bools = indicator == 1
    if (invalid := ~mask & (indicator != 0) & ~np.isnan(indicator)).any():
        raise GlmkitError(f"{requirement}, but it contains {get_value(indicator, int(invalid.argmax()))!r}.")
    return mask
