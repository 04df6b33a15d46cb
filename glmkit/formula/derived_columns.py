"""Columns that an option such as ``by=`` gives as expressions in the formula language."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from glmkit._typing import Floats
from glmkit.errors import GlmkitError
from glmkit.formula.rows import find_missing_rows
from glmkit.formula.stateful_transforms import TransformFitter, find_referenced_columns, list_referenced_names
from glmkit.formula.syntax import Node, parse_expression
from glmkit.tables import Column, Labels, Source
from glmkit.tables.table import build_missing_column_error


def add_derived_columns(
    source: Source,
    texts: Iterable[str],
    counts: Floats | None = None,
    scope: Mapping[str, object] | None = None,
) -> Source:
    """Append the value of each of ``texts`` that is not a column of ``source``, with the text as its name.

    ``counts`` and ``scope`` are as in `read_subset`.
    """
    added = {text: _evaluate_text(source, text, counts, scope) for text in texts if text not in source.names}
    if not added:
        return source
    columns, column_count = list(added.values()), len(source.names)
    return replace(
        source,
        names=(*source.names, *added),
        values=lambda index: source.values(index) if index < column_count else columns[index - column_count],
        table=None if source.table is None else source.table.assign(added),
    )


def list_source_columns(text: str, column_names: tuple[str, ...]) -> list[str]:
    """List the columns that ``text``, a column name or an expression, reads."""
    if text in column_names:
        return [text]
    node = _parse_text(text, column_names)
    if not (names := list(find_referenced_columns(node, set(column_names)))):
        raise build_missing_column_error(next(iter(list_referenced_names(node)), text), column_names)
    return names


def _parse_text(text: str, column_names: tuple[str, ...]) -> Node:
    try:
        return parse_expression(text)
    except GlmkitError as error:
        raise GlmkitError(
            f"{build_missing_column_error(text, column_names)} As an expression: {error}"
        ) from None


def _evaluate_text(
    source: Source, text: str, counts: Floats | None, scope: Mapping[str, object] | None
) -> Column:
    table = source.read(list_source_columns(text, source.names))
    fitter = TransformFitter(table.columns, source.names, counts, scope, table.metadata)
    expression, values = fitter.fit_variable(text, _parse_text(text, source.names))
    if not isinstance(values, Labels) and values.ndim != 1:
        raise GlmkitError(f"{text!r} has several columns. Give an expression with one value in each row.")
    if (missing := find_missing_rows(text, expression, values, table, quiet=True)) is None:
        return values
    if isinstance(values, Labels):
        return Labels(np.where(missing, -1, values.codes), values.levels)
    return np.where(missing, np.nan, values)
