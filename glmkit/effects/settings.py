"""Variables, the values that they can be set to, and the labels of those values."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import isfinite
from numbers import Real
from typing import NamedTuple, SupportsFloat, cast, overload

import numpy as np

from glmkit._typing import Ints
from glmkit.errors import GlmkitError
from glmkit.formula.categories import format_levels
from glmkit.formula.expression import Expression, evaluate
from glmkit.tables.columns import Labels, Level, as_labels, find_level_indices, normalize_number

type Value = Hashable  # a level, a number or a `Step`
type Setting = Mapping[str, Value]  # by variable name


@dataclass(frozen=True)
class Step:
    """The observed values of a numeric variable that share one value of every step function of it."""

    representative: float = field(compare=False)  # NaN for the missing values
    label: str

    def __float__(self) -> float:
        return self.representative

    def __str__(self) -> str:
        return self.label


@dataclass(frozen=True)
class Binning:
    """The expression that gives a numeric column's level, such as ``cut(age, 3)``."""

    column: str
    expression: Expression = field(compare=False)

    def find_level(self, value: float) -> Value:
        """Return the level of ``value``; None if it has none."""
        [code], levels = as_labels(evaluate(self.expression, {self.column: np.array([value], float)}))
        return None if code < 0 else levels[code]


class Variable(NamedTuple):
    """A predictor that can be set while the others are fixed: ``age``, or ``race`` in ``factor(race)``."""

    name: str
    factors: tuple[str, ...]  # the factors that depend on it
    is_factor: bool  # whether a setting replaces its only factor, and not a column of the data
    levels: tuple[Value, ...] | None = None
    reference: Value = None
    binning: Binning | None = None  # if set, a number that is not a level stands for its interval

    @property
    def is_linear(self) -> bool:
        """Whether η is linear in the variable."""
        return self.is_factor and self.levels is None

    def validate_value(self, value: object) -> Value:
        """Convert a user's value to one of the levels, or to a finite number."""
        if isinstance(value, Step):
            return value
        if self.levels is None:
            if not isinstance(value, Real) or not isfinite(value):
                raise GlmkitError(f"{self.name} is numeric, so give a finite number, not {value!r}.")
            return normalize_number(float(value))
        if not np.isscalar(value) and not any(value is level or value == level for level in self.levels):
            raise GlmkitError(f"Give one level of {self.name} here, not {value!r}.")
        [position] = find_level_indices([value], self.levels)
        if position < 0 and self.binning and isinstance(value, Real):
            [position] = find_level_indices([self.binning.find_level(float(value))], self.levels)
        if position < 0:
            raise GlmkitError(
                f"{self.name} has no level {value!r}. Its levels are {format_levels(self.levels)}."
            )
        return self.levels[position]


def to_float(value: Value) -> float:
    """Convert a numeric variable's value or step to a float."""
    return float(cast(SupportsFloat, value))


def build_labels(codes: Ints, levels: Sequence[Value]) -> Labels:
    """Build a categorical column whose levels may be steps."""
    return Labels(codes, cast(tuple[Level, ...], tuple(levels)))


def to_label(value: Value) -> Value:
    """Convert a value to a DataFrame entry: a step becomes its label."""
    return value.label if isinstance(value, Step) else value


def format_value(value: object) -> str:
    """Format a level, a step or a number."""
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def format_setting(setting: Setting) -> str:
    """Format a setting as ``a = 1, b = 2``."""
    return ", ".join(f"{name} = {format_value(value)}" for name, value in setting.items())


def format_contrast(new: Value, old: Value) -> str:
    return f"{format_value(new)} vs {format_value(old)}"


@overload
def to_list(items: str | Iterable[str] | None) -> Sequence[str]: ...
@overload
def to_list(items: object) -> Sequence[object]: ...
def to_list(items: object) -> Sequence[object]:
    """Convert None, one item or several items to a list."""
    if items is None:
        return []
    is_collection = np.iterable(items) and not isinstance(items, str)
    return list(cast(Iterable[object], items)) if is_collection else [items]


def validate_mapping[Key, Item](
    value: Mapping[Key, Item] | None, option: str, example: str
) -> Mapping[Key, Item]:
    """Validate that the value of ``option`` is a mapping or None."""
    if value is not None and not isinstance(value, Mapping):
        raise GlmkitError(f"{option} is a dict by variable, such as {option}={example}, not {value!r}.")
    return value or {}
