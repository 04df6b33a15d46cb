"""Elementwise operators and functions. Missing values propagate unless the result is independent of them."""

import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from glmkit._typing import Floats, Ints
from glmkit.errors import GlmkitError
from glmkit.formula.arguments import (
    MAX_VALUES,
    Value,
    as_numeric_column,
    check_integer,
    convert_to_constant,
    convert_to_floats,
    convert_to_tuple,
    is_column,
    round_to_precision,
)
from glmkit.tables.columns import (
    Labels,
    Level,
    as_labels,
    encode_booleans,
    find_level_indices,
    is_boolean,
    recode,
)

COMPARISON_OPERATORS: dict[str, Callable[[Value, Value], Value]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def _wrap_array_function(function: Callable[..., Value], arity: int | None = None) -> Callable[..., Value]:
    """Adapt a function of `arity` float arrays to take and return formula values."""

    def apply(*values: Value) -> Value:
        if arity is not None and len(values) != arity:
            raise GlmkitError(f"it takes {arity} argument{'s' * (arity > 1)}, not {len(values)}.")
        has_column = _check_columns(*values)
        arrays = [convert_to_floats(value) for value in values]
        if any(array.ndim > 1 for array in arrays):
            raise GlmkitError("it cannot compute with a term of several columns.")
        result = np.asarray(function(*arrays))
        if not has_column:
            return convert_to_constant(result)
        if result.dtype == bool:
            return encode_booleans(result, reduce(operator.or_, map(np.isnan, arrays)))
        return result.astype(float, copy=False)

    return apply


def _check_columns(*values: Value) -> bool:
    """Return whether any of `values` is a column. Raise if another is a tuple, which R would recycle."""
    has_column = any(map(is_column, values))
    if has_column and any(isinstance(value, tuple) and not is_column(value) for value in values):
        raise GlmkitError("it combines a column with a list of values. Add those to the data as a column.")
    return has_column


def _has_text(value: Value) -> bool:
    return isinstance(value, str) or (isinstance(value, Labels) and not is_boolean(value.levels))


def _unify_levels(*values: Value) -> tuple[list[Ints], tuple[Level, ...]]:
    """Encode columns and constants as codes into one sorted tuple of levels."""
    factors = [
        as_labels(value) if is_column(value) else Labels(np.array(0 if value == value else -1), (value,))
        for value in values
    ]
    levels: list[Level] = []
    for factor in factors:
        indices = find_level_indices(factor.levels, levels)
        levels += [level for level, index in zip(factor.levels, indices) if index < 0 and level == level]
    levels.sort(key=lambda level: (isinstance(level, str), level))
    codes = [
        recode(factor.codes, find_level_indices(factor.levels, levels), levels).codes for factor in factors
    ]
    return codes, tuple(levels)


def _build_comparison(comparison: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    def compare(left: Value, right: Value, *, precision: str | None = None) -> Value:
        if not (_has_text(left) or _has_text(right)):
            operands = (round_to_precision(operand, precision) for operand in (left, right))
            return _wrap_array_function(comparison)(*operands)
        if not _check_columns(left, right):
            return comparison(left, right)
        (left, right), levels = _unify_levels(left, right)
        if comparison not in (operator.eq, operator.ne) and any(isinstance(level, str) for level in levels):
            raise GlmkitError(
                "labels have no order to compare by. List the levels with %in% c(...), or order them with "
                "ordered(x, levels=c(...)) or an ordered Categorical."
            )
        return encode_booleans(comparison(left, right), (left < 0) | (right < 0))

    return compare


def _is_in(x: Value, table: Value, *, precision: str | None = None) -> Labels:
    if not is_column(x):
        raise GlmkitError("the left side of %in% must be a column of the data.")
    labels = as_labels(round_to_precision(x, precision))
    table = round_to_precision(convert_to_tuple(table, "The right side of %in%"), precision)
    result = recode(
        labels.codes, [index >= 0 for index in find_level_indices(labels.levels, table)], (False, True)
    )
    contains_na = any(value != value for value in table)
    return encode_booleans(result.codes != 0) if contains_na else result


def _is_missing(x: Value) -> Labels:
    return encode_booleans(x.codes < 0 if isinstance(x, Labels) else np.isnan(as_numeric_column(x)))


def _build_logical_operator(absorbing_value: bool) -> Callable[[Value, Value], Value]:
    """Return ``|`` or ``&``. An operand with `absorbing_value` decides a row even if the other is NA."""

    def combine(left: Value, right: Value) -> Value:
        has_column = _check_columns(left, right)
        left, right = convert_to_floats(left), convert_to_floats(right)
        is_decided = (abs(left) > 0) | (abs(right) > 0) if absorbing_value else (left == 0) | (right == 0)
        result = is_decided == absorbing_value
        if not has_column:
            return convert_to_constant(result)
        return encode_booleans(result, (np.isnan(left) | np.isnan(right)) & ~is_decided)

    return combine


def _select_branch(test: Value, yes: Value, no: Value) -> Value:
    if not is_column(test):
        return yes if test else no
    _check_columns(test, yes, no)
    test = convert_to_floats(test)
    if test.ndim > 1 or any(isinstance(value, np.ndarray) and value.ndim > 1 for value in (yes, no)):
        raise GlmkitError("it cannot compute with a term of several columns.")
    if _has_text(yes) or _has_text(no) or all(isinstance(value, bool | Labels) for value in (yes, no)):
        (yes, no), levels = _unify_levels(yes, no)
        return Labels(np.where(np.isnan(test), -1, np.where(test != 0, yes, no)), levels)
    return np.where(
        np.isnan(test), np.nan, np.where(test != 0, convert_to_floats(yes), convert_to_floats(no))
    )


def _compute_log(x: Value, base: Value = None) -> Value:
    return _UFUNCS["log"](x) if base is None else _wrap_array_function(_compute_log_in_base)(x, base)


def _compute_log_in_base(x: Floats, base: Floats) -> Floats:
    """Exact at integer powers of `base`, where the quotient of logarithms can fall below the integer."""
    logarithm = np.log10(x) / np.log10(base)
    exponent = np.round(logarithm)
    return np.where(base**exponent == x, exponent, logarithm)


def _round_values(x: Value, digits: int = 0) -> Value:
    return _wrap_array_function(lambda x: np.round(x, check_integer(digits, "digits", -300, 300)))(x)


def _clip_values(x: Value, lower: Value = None, upper: Value = None) -> Value:
    bounds = -np.inf if lower is None else lower, np.inf if upper is None else upper
    return _wrap_array_function(np.clip)(x, *bounds)


def _build_extremum(propagate_nan: np.ufunc, skip_nan: np.ufunc) -> Callable[..., Value]:
    def compute_extremum(*values: Value, na_rm: bool = False) -> Value:
        ufunc = skip_nan if na_rm else propagate_nan
        return _wrap_array_function(lambda *arrays: reduce(ufunc, arrays))(*values)

    return compute_extremum


def _concatenate_constants(*values: Value) -> tuple[Value, ...]:
    items = tuple(item for value in values for item in convert_to_tuple(value, "Its arguments"))
    check_integer(len(items), "The number of values", 0, MAX_VALUES)
    return items


def _build_list(*values: Value) -> tuple[Value, ...]:
    _concatenate_constants(*values)  # validates the items
    return values


def _build_sequence(from_: float, to: float, by: float | None = None, length_out: int | None = None) -> Value:
    start, stop = float(from_), float(to)
    if length_out is not None:
        count = check_integer(length_out, "length.out", 1, MAX_VALUES)
        return convert_to_constant(np.linspace(start, stop, count))
    step = float(by) if by is not None else 1.0 if stop >= start else -1.0
    step_count = float(np.floor((stop - start) / step + 1e-10))
    values = start + step * np.arange(check_integer(step_count + 1, "The number of values", 1, MAX_VALUES))
    if start.is_integer() and step.is_integer():
        return tuple(map(int, values))
    return convert_to_constant(values.clip(min(start, stop), max(start, stop)))  # never past `to`


def _bind_columns(*columns: Value, **named_columns: Value) -> Floats:
    values = (*columns, *named_columns.values())
    arrays = [convert_to_floats(value) for value in values]
    if not _check_columns(*values) or any(array.ndim > 1 for array in arrays):
        raise GlmkitError("it needs single columns of the data.")
    return np.stack(np.broadcast_arrays(*arrays), axis=1)


_UFUNCS = {
    name: _wrap_array_function(function, function.nin)
    for name, function in vars(np).items()
    if isinstance(function, np.ufunc) and function.signature is None and function.nout == 1
}
_R_UFUNC_NAMES = "abs sqrt exp expm1 log2 log10 log1p floor trunc sign sin cos tan sinh cosh tanh"
_R_UFUNC_NAMES += " asin acos atan asinh acosh atanh"

# These names, and the functions' parameter names, appear in saved models and must not change.
FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{f"np.{name}": function for name, function in _UFUNCS.items()},
    **{name: _UFUNCS[name] for name in _R_UFUNC_NAMES.split()},
    **{symbol: _build_comparison(comparison) for symbol, comparison in COMPARISON_OPERATORS.items()},
    **dict.fromkeys(["^", "**"], _wrap_array_function(operator.pow)),
    **dict.fromkeys(["%%", "%"], _UFUNCS["mod"]),
    **dict.fromkeys(["%/%", "//"], _UFUNCS["floor_divide"]),
    **dict.fromkeys(["&", "&&"], _build_logical_operator(False)),
    **dict.fromkeys(["|", "||"], _build_logical_operator(True)),
    **dict.fromkeys(["!", "~"], _wrap_array_function(lambda x: x == 0)),
    **dict.fromkeys(["%in%", "np.isin"], _is_in),
    **dict.fromkeys(["is.na", "np.isnan"], _is_missing),
    **dict.fromkeys(["ifelse", "np.where"], _select_branch),
    **dict.fromkeys(["round", "np.round"], _round_values),
    **dict.fromkeys(["seq", ":"], _build_sequence),
    **dict.fromkeys(["I", "offset"], lambda x: x),
    "+": _wrap_array_function(lambda *terms: reduce(operator.add, terms)),
    "-": _UFUNCS["negative"],
    "*": _UFUNCS["multiply"],
    "/": _UFUNCS["divide"],
    "[]": _build_list,
    "c": _concatenate_constants,
    "cbind": _bind_columns,
    "log": _compute_log,
    "ceiling": _UFUNCS["ceil"],
    "pmin": _build_extremum(np.minimum, np.fmin),
    "pmax": _build_extremum(np.maximum, np.fmax),
    "plogis": _wrap_array_function(lambda x: 1 / (1 + np.exp(-x)), 1),
    "qlogis": _wrap_array_function(lambda p: np.log(p) - np.log1p(-p), 1),
    "as.logical": _wrap_array_function(lambda x: x != 0, 1),
    "np.clip": _clip_values,
}
