"""Convert the columns of new rows to the types and levels that they had in the fit."""

from collections.abc import Mapping

import numpy as np

from glmkit._typing import Bools
from glmkit.errors import GlmkitError
from glmkit.formula.arguments import as_factor
from glmkit.formula.categories import NUMERIC_CASTS, find_unknown_levels, format_levels, is_numeric_text
from glmkit.formula.coding import FactorInfo
from glmkit.formula.expression import (
    Call,
    Expression,
    Variable,
    build_evaluation_error,
    walk_expression,
)
from glmkit.formula.rows import as_numbers
from glmkit.tables import Column, Labels, as_labels, take
from glmkit.tables.columns import (
    Level,
    find_level_indices,
    normalize_number,
    recode,
)


def restore_numeric_type(name: str, column: Labels, factors: Mapping[str, FactorInfo]) -> Column:
    """Convert the labels of a column that was numeric in the fit to numbers."""
    column = as_labels(column)
    texts = [level for level in column.levels if isinstance(level, str)]
    if all(factor.levels is not None for factor in factors.values() if name in factor.variables):
        # In factor(race), "2" is the level 2, but "02" or "2.10" may be a different code.
        texts = [
            text for text in texts if not is_numeric_text(text) or str(normalize_number(float(text))) != text
        ]
    if texts:
        raise GlmkitError(
            f"{name!r} was numeric in the fit, but now contains labels such as {texts[0]!r}. "
            "Convert it to numbers."
        )
    return np.array([*column.levels, np.nan], dtype=float).take(column.codes)


def restore_categorical_type(
    name: str, column: Column, training_levels: tuple[Level, ...], readers: list[Expression]
) -> Labels:
    """Convert a column that was categorical in the fit. Raise if ``g == '01'`` would become false."""
    try:
        column = as_factor(column)
    except GlmkitError as error:
        raise build_evaluation_error(name, error) from None
    was_text, is_text = (
        any(isinstance(level, str) for level in levels) for levels in (training_levels, column.levels)
    )
    if was_text == is_text or not training_levels:
        return column
    column = as_labels(column)
    positions = find_level_indices(column.levels, training_levels)
    unseen_levels = find_unknown_levels(column.levels, training_levels)
    if is_text:
        if unseen_levels:
            raise _build_unseen_level_error(name, unseen_levels, training_levels)
        return recode(column.codes, positions, training_levels)
    text_by_number = {float(text): text for text in training_levels if is_numeric_text(text)}
    ambiguous = [level for level in unseen_levels if level in text_by_number]
    if ambiguous and not _is_cast(name, readers):
        raise GlmkitError(
            f"{name!r} contained text such as {text_by_number[ambiguous[0]]!r} in the fit, but now contains "
            f"the number {ambiguous[0]!r}. Read it as text."
        )
    return column


def _is_cast(name: str, readers: list[Expression]) -> bool:
    """Return whether one of `readers` converts the text of the column `name` to numbers."""
    casts = [Call(function, (Variable(name),), {}) for function in NUMERIC_CASTS]
    return any(node in casts for expression in readers for node in walk_expression(expression))


def _build_unseen_level_error(
    name: str, unseen_levels: list[Level], training_levels: tuple[Level, ...]
) -> GlmkitError:
    return GlmkitError(
        f"{name} has a level that the fit never saw: {format_levels(unseen_levels)}. "
        f"Its training levels are {format_levels(training_levels)}. Recode or drop those rows."
    )


def conform_to_factor(
    name: str, factor: FactorInfo, value: Column, missing: Bools | None, allow_unseen: bool
) -> Column:
    """Recode `value` to the levels of `factor`, or check its number of columns."""
    if factor.levels is None:
        value = as_numbers(name, value) if isinstance(value, Labels) else value
        if value.shape[1:] != (factor.width,) and (value.ndim, factor.width) != (1, 1):
            raise GlmkitError(
                f"{name} had {factor.width} columns in the fit, but now has shape {value.shape}."
            )
        return value
    labels = value if isinstance(value, Labels) else as_labels(as_numbers(name, value))
    if labels.levels == factor.levels:
        return labels
    positions = find_level_indices(labels.levels, factor.levels)
    if -1 in positions and not allow_unseen:
        present = as_labels(take(labels, None if missing is None else ~missing)).levels
        if unseen_levels := find_unknown_levels(present, factor.levels):
            raise _build_unseen_level_error(name, unseen_levels, factor.levels)
    return recode(labels.codes, positions, factor.levels)
