"""Numeric casts and comparisons of factors.

`Labels` do not record whether they are text, a factor, an ordered factor or labelled codes. The argument's
expression and its column's metadata do, so these calls are resolved once, when the formula is fitted.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from glmkit.errors import GlmkitError
from glmkit.formula.arguments import Value, convert_to_tuple, is_column
from glmkit.formula.categories import (
    FACTOR_FUNCTIONS,
    LEVEL_DROPPING_FUNCTIONS,
    format_levels,
    is_numeric_text,
)
from glmkit.formula.contrasts import POLYNOMIAL
from glmkit.formula.expression import (
    Call,
    Constant,
    Expression,
    FittedExpression,
    Variable,
    apply_function,
    build_call,
    build_constant,
    evaluate,
)
from glmkit.formula.summaries import TrainingColumn
from glmkit.tables.columns import Column, Labels, Level, find_level_indices, is_blank, is_boolean
from glmkit.tables.metadata import ColumnMetadata

_ORDER_COMPARISONS = ("<", "<=", ">", ">=")
_ORDER_PRESERVING_FUNCTIONS = ("factor", "as.factor", "droplevels", "addNA", "I")


@dataclass(frozen=True)
class FactorSemantics:
    """Resolves calls on the `columns` of one table. `get_training_column` gives access to all its rows."""

    columns: Mapping[str, Column]
    metadata: Mapping[str, ColumnMetadata]
    get_training_column: Callable[[FittedExpression], TrainingColumn]

    def cast_to_numeric(
        self, function: str, operand: FittedExpression, *, by_value: bool = False
    ) -> FittedExpression:
        """Resolve ``as.numeric`` or its variant `function`. `by_value` is for pandas' ``astype``.

        Labelled values give their codes and numeric text its numbers. Other factors give the positions of
        their levels, as in R, unless `by_value` is true.
        """
        expression = operand[0]
        source_function = expression.function if isinstance(expression, Call) else None
        state: dict[str, Value] = {}
        if (levels := self.get_training_column(operand).get_declared_levels()) is None:
            pass
        elif codes := self._get_value_codes(operand):
            state = {"levels": tuple(codes), "codes": tuple(map(float, codes.values()))}
        elif source_function in FACTOR_FUNCTIONS and not by_value:
            state = {"levels": self._list_declared_levels(expression)}
        elif not is_boolean(levels):
            candidates = [level for level in levels if isinstance(level, str) or not by_value]
            words = [level for level in candidates if not is_numeric_text(level)]
            if words and (len(words) < len(levels) or by_value or source_function == "as.character"):
                raise GlmkitError(
                    f"{format_levels(words)} cannot be read as a number. Correct it or make it missing, or "
                    "write as.numeric(factor(...)) for the positions of the levels."
                )
            state = {"levels": levels} if words else {}
        return build_call(function, [operand], {key: build_constant(value) for key, value in state.items()})

    def convert_operands(
        self, operator: str, left: FittedExpression, right: FittedExpression
    ) -> list[FittedExpression]:
        """Convert the operands of a comparison or ``%in%`` to a scale on which they can be compared."""
        left, right = self._match_value_labels(left, right)
        right, left = self._match_value_labels(right, left)
        if operator in _ORDER_COMPARISONS:
            ordered = [expression for expression, _ in (left, right) if self._is_ordered(expression)]
            orders = [self._list_declared_levels(expression) for expression in ordered]
            if len(set(orders)) > 1:
                raise GlmkitError(
                    f"the two ordered factors have different levels: {format_levels(orders[0])} and "
                    f"{format_levels(orders[1])}. Give both the same levels."
                )
            if orders and not _is_increasing(orders[0]):
                return [_convert_to_rank(operand, orders[0]) for operand in (left, right)]
        return [left, right]

    def _match_value_labels(
        self, column: FittedExpression, constant: FittedExpression
    ) -> tuple[FittedExpression, FittedExpression]:
        """Compare a labelled column by code if `constant` has codes, and by label if it has labels."""
        if not is_column(column[1]) or is_column(constant[1]):
            return column, constant
        values = convert_to_tuple(constant[1], "The operand")
        if any(map(is_blank, values)):
            raise GlmkitError("a blank string is a missing value, so no row equals it. Use is.na(x).")
        codes = self._get_value_codes(column)
        is_numeric = all(isinstance(value, int | float) for value in values)
        if codes and is_numeric and max(find_level_indices(values, list(codes)), default=-1) < 0:
            return self.cast_to_numeric("as.numeric", column), constant
        labels = self._get_metadata(column[0]).value_labels
        if labels and not isinstance(column[1], Labels):
            matches = [
                [float(c) for c, label in labels.items() if label == value] or [value] for value in values
            ]
            translated = tuple(code for match in matches for code in match)
            if len(translated) > 1 and not isinstance(constant[1], tuple):
                raise GlmkitError(
                    f"{values[0]!r} labels the codes {format_levels(translated)}. Use %in% c(...)."
                )
            return column, build_constant(translated if isinstance(constant[1], tuple) else translated[0])
        return column, constant

    def _get_metadata(self, expression: Expression) -> ColumnMetadata:
        if isinstance(expression, Variable) and expression.name in self.metadata:
            return self.metadata[expression.name]
        return ColumnMetadata()

    def _get_value_codes(self, operand: FittedExpression) -> Mapping[Level, float] | None:
        """Return the operand's value codes, unless its column was since replaced by other values."""
        codes, column = self._get_metadata(operand[0]).value_codes, operand[1]
        return codes if codes and isinstance(column, Labels) and codes.keys() & column.levels else None

    def _is_ordered(self, expression: Expression) -> bool:
        if not isinstance(expression, Call):
            return self._get_metadata(expression).is_ordered
        if expression.function in FACTOR_FUNCTIONS and expression.keywords.get("contrast") == Constant(
            POLYNOMIAL
        ):
            return True
        return expression.function in _ORDER_PRESERVING_FUNCTIONS and any(
            map(self._is_ordered, expression.args)
        )

    def _list_declared_levels(self, factor: Expression) -> tuple[Level, ...]:
        """Return the levels that R's factor would have: only some functions drop the unused ones."""
        training = self.get_training_column((factor, evaluate(factor, self.columns)))
        if not isinstance(factor, Call):
            return training.get_declared_levels() or training.get_levels()
        function = factor.function
        state = {key: arg.value for key, arg in factor.keywords.items() if isinstance(arg, Constant)}
        if function == "cut" or state.get("levels") is not None:
            return tuple(training.column.levels)
        if function in LEVEL_DROPPING_FUNCTIONS or function not in FACTOR_FUNCTIONS or state.get("drop"):
            return training.get_levels()
        argument_levels = tuple(map(self._list_declared_levels, factor.args))
        if function == "interaction":
            state["orders"] = argument_levels
        empty_columns = [Labels(np.zeros(0, np.intp), levels) for levels in argument_levels]
        return tuple(apply_function(function, empty_columns, state).levels)


def has_declared_order(expression: Expression, metadata: Mapping[str, ColumnMetadata]) -> bool:
    """Return whether the data or the formula declare the order of a factor's levels."""
    if isinstance(expression, Variable):
        column = metadata.get(expression.name, ColumnMetadata())
        return column.is_ordered or bool(column.value_codes)
    if not isinstance(expression, Call):
        return False
    has_levels = expression.keywords.get("levels", Constant(None)) != Constant(None)
    if expression.function == "cut" or (expression.function in FACTOR_FUNCTIONS and has_levels):
        return True
    is_order_preserving = expression.function in (*_ORDER_PRESERVING_FUNCTIONS, *LEVEL_DROPPING_FUNCTIONS)
    return is_order_preserving and any(has_declared_order(argument, metadata) for argument in expression.args)


def _is_increasing(levels: tuple[Level, ...]) -> bool:
    """Return whether `levels` are numbers in increasing order, which compare correctly by value."""
    return not any(isinstance(level, str) for level in levels) and list(levels) == sorted(levels)


def _convert_to_rank(operand: FittedExpression, levels: tuple[Level, ...]) -> FittedExpression:
    if is_column(operand[1]):
        return build_call("level.rank", [operand], {"levels": build_constant(levels)})
    if (index := find_level_indices([operand[1]], levels)[0]) < 0:
        raise GlmkitError(f"{operand[1]!r} is not one of the levels: {format_levels(levels)}.")
    return build_constant(index)
