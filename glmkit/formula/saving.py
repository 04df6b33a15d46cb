"""Serialize a fitted formula to strict JSON, and validate it on loading. A saved formula is never code."""

import math
from typing import Any

from glmkit.errors import GlmkitError
from glmkit.formula.coding import RECURRENCE, FactorInfo, build_layout, describe_levels
from glmkit.formula.contrasts import CONTRASTS
from glmkit.formula.expression import (
    ARGUMENT_ERRORS,
    FUNCTIONS,
    Call,
    Constant,
    Expression,
    Variable,
    list_variables,
)
from glmkit.formula.grouping import Grouping
from glmkit.formula.spec import FormulaSpec
from glmkit.formula.syntax import MAX_DEPTH, parse
from glmkit.tables.columns import Level


def encode_spec(spec: FormulaSpec) -> dict[str, object]:
    """Return the redacted `spec` as JSON values. Ordered entries are lists, and format 1 fixes the keys."""
    spec = spec.redact()
    optional = {
        "variable_labels": [list(item) for item in spec.variable_labels.items()],
        "offset_variables": [[name, _encode_value(levels)] for name, levels in spec.offset_variables.items()],
        "grouping": spec.grouping and _encode_grouping(spec.grouping),
    }
    return {
        "formula": spec.formula,
        "response": [spec.response_name, _encode_expression(spec.response)],
        "factors": [
            [name, _encode_expression(factor.expression), _encode_value(factor.levels), factor.width]
            + ([RECURRENCE] if factor.contrast[0] == RECURRENCE else [])
            for name, factor in spec.factors.items()
        ],
        "terms": [list(term) for term in spec.term_factors],
        "offsets": [[name, _encode_expression(expression)] for name, expression in spec.offsets.items()],
        "variables": [[name, _encode_value(levels)] for name, levels in spec.variables.items()],
        "columns": spec.column_names,
    } | {key: entries for key, entries in optional.items() if entries}


def _encode_grouping(grouping: Grouping) -> list[object]:
    members = [[name, _encode_expression(member)] for name, member in grouping.expressions.items()]
    return [grouping.kind, grouping.name, members]


def _encode_expression(expression: Expression) -> dict[str, object]:
    if isinstance(expression, Variable):
        return {"column": expression.name}
    if isinstance(expression, Constant):
        return {"value": _encode_value(expression.value)}
    if not isinstance(expression.function, str):
        raise _build_unsavable_error(
            f"calls {getattr(expression.function, '__name__', 'a function')}(), your own code"
        )
    keywords = [[key, _encode_expression(arg)] for key, arg in expression.keywords.items()]
    return {
        "call": expression.function,
        "args": list(map(_encode_expression, expression.args)),
        "keywords": keywords,
    }


def _encode_value(value: object) -> object:
    if isinstance(value, tuple):
        return list(map(_encode_value, value))
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is not None and not isinstance(value, str | int | float):
        raise _build_unsavable_error(f"uses an object of type {type(value).__name__}")
    return value


def _build_unsavable_error(reason: str) -> GlmkitError:
    return GlmkitError(
        f"The formula {reason}, which a saved model cannot contain. "
        "Compute that term as a column of the data and refit, or use pickle."
    )


def decode_spec(saved: Any) -> FormulaSpec:
    """Invert `encode_spec`. For any unvalidated JSON, the result can call only built-in functions."""
    try:
        return FormulaSpec(**_decode_fields(saved))
    except (*ARGUMENT_ERRORS, RecursionError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise GlmkitError(f"The saved formula is damaged: {reason}. Save the model again.") from None


def _decode_fields(saved: Any) -> dict[str, Any]:
    if parse(_check_type(saved["formula"], str))[0] is None:
        raise ValueError("it has no response")
    response_name, response = saved["response"]
    factors = {
        _check_type(name, str): _decode_factor(name, *rest)
        for name, *rest in _check_type(saved["factors"], list)
    }
    terms = tuple(tuple(_check_type(term, list)) for term in _check_type(saved["terms"], list))
    offsets = {
        _check_type(name, str): _decode_expression(expression, 0)
        for name, expression in _check_type(saved["offsets"], list)
    }
    variables = {
        _check_type(name, str): _decode_levels(levels)
        for name, levels in _check_type(saved["variables"], list)
    }
    # The saved column list bounds the memory that the saved terms can allocate.
    layout = build_layout(terms, factors, len(_check_type(saved["columns"], list)) + 1)
    if terms[:1] == ((),) and saved["columns"][:1] != ["Intercept"]:
        layout = layout.drop_intercept()
    if (
        list(layout.column_names) != saved["columns"]
        or set(variables) != {variable for factor in factors.values() for variable in factor.variables}
        or not offsets.keys().isdisjoint(factors)
    ):
        raise ValueError("its terms and its columns disagree")
    return {
        "formula": saved["formula"],
        "response_name": _check_type(response_name, str),
        "response": _decode_expression(response, 0),
        "factors": factors,
        "term_factors": terms,
        "offsets": offsets,
        "variables": variables,
        "layout": layout,
        "grouping": _decode_grouping(*saved["grouping"]) if "grouping" in saved else None,
        "offset_variables": {
            _check_type(name, str): _decode_levels(levels)
            for name, levels in saved.get("offset_variables", [])
        },
        "variable_labels": {
            _check_type(name, str): _check_type(label, str)
            for name, label in saved.get("variable_labels", [])
        },
    }


def _check_type[T](value: object, expected_type: type[T]) -> T:
    if type(value) is not expected_type:
        raise TypeError(f"expected {expected_type.__name__}, found {type(value).__name__}")
    return value


def _decode_grouping(kind: Any, name: object, members: Any) -> Grouping:
    expressions = {_check_type(key, str): _decode_expression(member, 0) for key, member in members}
    if kind not in ("strata", "random_intercept") or not expressions:
        raise ValueError("its grouping term is not valid")
    return Grouping(kind, _check_type(name, str), expressions)


def _decode_factor(
    name: str, saved: Any, saved_levels: object, width: int, method: object = None
) -> FactorInfo:
    expression, levels = _decode_expression(saved, 0), _decode_levels(saved_levels)
    if _check_type(width, int) < 1 or levels == ():
        raise ValueError(f"{name} has no columns")
    if levels is None:
        return FactorInfo(expression, list_variables(expression), None, width)
    factor = describe_levels(name, expression, levels)
    if factor.contrast[0] == RECURRENCE and method != RECURRENCE:  # as version 0.1.0 fitted it
        return factor._replace(contrast=("Poly", factor.contrast[1]))
    if factor.contrast[0] not in (*CONTRASTS, RECURRENCE, "custom"):
        raise ValueError(f"{factor.contrast[0]!r} is not a contrast")
    return factor


def _decode_levels(saved: object) -> tuple[Level, ...] | None:
    if saved is None:
        return None
    levels = _decode_value(_check_type(saved, list))
    if len(set(levels)) < len(levels) or not all(isinstance(level, str | int | float) for level in levels):
        raise ValueError("levels must be distinct labels")
    return levels


def _decode_expression(saved: Any, depth: int) -> Expression:
    if "column" in _check_type(saved, dict):
        return Variable(_check_type(saved["column"], str))
    if "value" in saved:
        return Constant(_decode_value(saved["value"]))
    if saved["call"] not in FUNCTIONS:
        raise ValueError(f"{saved['call']!r} is not a built-in function")
    if depth > 2 * MAX_DEPTH:
        raise ValueError("it is nested too deeply")
    args = tuple(_decode_expression(arg, depth + 1) for arg in _check_type(saved["args"], list))
    keywords = {
        _check_type(key, str): _decode_expression(arg, depth + 1)
        for key, arg in _check_type(saved["keywords"], list)
    }
    return Call(saved["call"], args, keywords)


def _decode_value(saved: Any) -> Any:
    if isinstance(saved, list):
        return tuple(map(_decode_value, saved))
    if isinstance(saved, dict):
        return float(saved["float"])
    return saved if saved is None or isinstance(saved, str | int) else _check_type(saved, float)
