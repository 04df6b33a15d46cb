"""Remove the training values that prediction does not need from a formula that is saved or pickled."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from glmkit.formula.arguments import Value
from glmkit.formula.categories import FACTOR_FUNCTIONS
from glmkit.formula.coding import FactorInfo
from glmkit.formula.expression import (
    Call,
    Constant,
    Expression,
    Variable,
    is_call_to,
    list_variables,
    walk_expression,
)
from glmkit.tables.columns import Level, find_level_indices, is_blank, is_boolean

# Replaces the removed values of a text column, and so records that the column is text.
PLACEHOLDER_LEVEL = "(other)"


def redact_variables(
    variables: Mapping[str, tuple[Level, ...] | None],
    factors: Iterable[FactorInfo],
    offsets: Iterable[Expression],
) -> dict[str, tuple[Level, ...] | None]:
    """Keep only the levels that the coefficients or the redacted expressions name."""
    named_values: defaultdict[str, list[Value]] = defaultdict(list)
    factor_columns: set[str] = set()
    for factor in factors:
        if factor.levels is not None:
            factor_columns.update(_find_factor_columns(factor.expression))
        for name in factor.variables:
            named_values[name] += [*(factor.levels or ()), *_list_constants(factor.expression)]
    for expression in offsets:
        for name in list_variables(expression):
            named_values[name] += _list_constants(expression)
    return {
        name: levels if name in factor_columns else _redact_levels(levels, named_values[name])
        for name, levels in variables.items()
    }


def redact_expression(expression: Expression) -> Expression:
    """Empty the `orders` of each ``interaction``: prediction matches its levels by name, not by position."""
    if not isinstance(expression, Call):
        return expression
    call = expression.map_operands(redact_expression)
    if call.function != "interaction":
        return call
    return replace(call, keywords=call.keywords | {"orders": Constant(((),) * len(call.args))})


def _find_factor_columns(expression: Expression) -> Iterator[str]:
    """Yield the columns whose own levels are those of the categorical factor `expression`."""
    if isinstance(expression, Variable):
        yield expression.name
    elif isinstance(expression, Call) and is_call_to(expression, *FACTOR_FUNCTIONS, "as.character", "I"):
        for arg in expression.args:
            yield from _find_factor_columns(arg)


def _list_constants(expression: Expression) -> list[Value]:
    constants = [node.value for node in walk_expression(expression) if isinstance(node, Constant)]
    return [item for value in constants for item in (value if isinstance(value, tuple) else (value,))]


def _redact_levels(levels: tuple[Level, ...] | None, named_values: list[Value]) -> tuple[Level, ...] | None:
    if levels is None or is_boolean(levels):
        return levels
    indices = find_level_indices(
        levels, [value for value in named_values if isinstance(value, str | int | float)]
    )
    # A blank level, which only older saved models have, records that blank strings are not missing.
    retained = [level for level, index in zip(levels, indices) if index >= 0 or is_blank(level)]
    has_removed_text = any(isinstance(level, str) for level in set(levels).difference(retained))
    return tuple(dict.fromkeys([*retained, *[PLACEHOLDER_LEVEL] * has_removed_text]))
