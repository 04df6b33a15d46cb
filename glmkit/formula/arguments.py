"""Validate and convert the arguments of formula functions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from glmkit._typing import Floats
from glmkit.errors import GlmkitError
from glmkit.tables.columns import Labels, Level, as_labels, is_boolean, map_level_values, recode, round_level

MAX_VALUES = 10_000

# The formula language is dynamically typed: a value is a column, a scalar or a nested tuple of scalars.
type Value = Any


def is_column(value: object) -> bool:
    """Return whether `value` has an entry for each row."""
    return isinstance(value, Labels | np.ndarray)


def convert_to_floats(value: Value) -> Floats:
    """Convert `value` to float64, with booleans as 1 and 0."""
    if isinstance(value, Labels):
        if not is_boolean(value.levels):
            raise GlmkitError(
                f"it needs numbers, but got labels such as {value.levels[0]!r}. Convert them to numbers."
            )
        return map_level_values(value, value.levels)
    if isinstance(value, str) or value is None:
        raise GlmkitError(f"it needs numbers, but got {value!r}.")
    return np.asarray(value, dtype=np.float64)


def as_numeric_column(value: Value) -> Floats:
    """Convert `value` to one number per row."""
    if not is_column(value) or (floats := convert_to_floats(value)).ndim != 1:
        raise GlmkitError("it needs a single column of the data as its first argument.")
    return floats


def as_factor(x: Value) -> Labels:
    """Convert a column to labels. Numbers that `round_level` makes equal share a level."""
    if not is_column(x):
        raise GlmkitError("it needs a column of the data as its first argument.")
    if isinstance(x, Labels):
        return x
    labels = as_labels(as_numeric_column(x))
    largest = max((abs(float(level)) for level in labels.levels[:1] + labels.levels[-1:]), default=0)
    if largest == np.inf:
        raise GlmkitError("an infinite value cannot be a level. Replace it, or drop its row.")
    if largest >= 2**53:
        raise GlmkitError(
            f"codes as large as {largest:.3g} lose their last digits as numbers, which can merge levels. "
            "Convert the column to text."
        )
    rounded = tuple(round_level(level) if isinstance(level, float) else level for level in labels.levels)
    return labels if rounded == labels.levels else rename_levels(labels, rounded)


def rename_levels(labels: Labels, names: Sequence[Level]) -> Labels:
    """Replace each level by its entry in `names`. Levels with the same name are merged."""
    indices = {name: index for index, name in enumerate(dict.fromkeys(names))}
    return recode(labels.codes, [indices[name] for name in names], list(indices))


def convert_to_tuple(value: Value, name: str) -> tuple[Value, ...]:
    """Convert one or more constants to a tuple. `name` is the parameter's name in the error."""
    if is_column(value):
        raise GlmkitError(f"{name} must be constants, such as c(1, 2), and not a column.")
    return value if isinstance(value, tuple) else (value,)


def check_integer(value: object, name: str, minimum: int, maximum: int) -> int:
    """Return `value` as an int from `minimum` to `maximum`, or raise an error about `name`."""
    if not isinstance(value, int | float) or not minimum <= value <= maximum or value != int(value):
        actual = "a column" if is_column(value) else repr(value)
        raise GlmkitError(f"{name} must be a whole number from {minimum} to {maximum}, not {actual}.")
    return int(value)


def convert_to_constant(array: object) -> Value:
    """Convert an array or sequence to a Python scalar or nested tuples."""
    value = array.tolist() if hasattr(array, "tolist") else array
    return tuple(map(convert_to_constant, value)) if isinstance(value, list | tuple | range) else value


def round_to_precision(value: Value, precision: str | None) -> Value:
    """Round the numbers in `value` to the float dtype `precision`, if there is one."""
    if precision is None or isinstance(value, Labels | str | bool | None):
        return value
    if isinstance(value, tuple):
        return tuple(round_to_precision(item, precision) for item in value)
    rounded = np.asarray(value, dtype=np.dtype(precision)).astype(np.float64)
    return rounded if is_column(value) else float(rounded)
