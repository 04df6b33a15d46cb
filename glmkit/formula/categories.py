"""Transforms that create, rearrange or convert factors.

Each is a pair: a function that fits its state to the training column, and a row-wise function of that state.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import pairwise, product
from math import nan, prod

import numpy as np

from glmkit._typing import Floats
from glmkit.errors import GlmkitError
from glmkit.formula.arguments import (
    MAX_VALUES,
    Value,
    as_factor,
    as_numeric_column,
    check_integer,
    convert_to_constant,
    convert_to_floats,
    convert_to_tuple,
    rename_levels,
    round_to_precision,
)
from glmkit.formula.contrasts import POLYNOMIAL, Contrast, resolve_contrast
from glmkit.formula.summaries import TrainingColumn, Transform, TransformState
from glmkit.tables.columns import (
    Column,
    Labels,
    Level,
    as_labels,
    find_level_indices,
    map_level_values,
    recode,
    select_levels,
)

_MAX_COMBINATIONS = 1_000_000
_MISSING_LEVEL = "NA"
# These drop unused levels, unless levels= lists them.
LEVEL_DROPPING_FUNCTIONS = ("factor", "ordered", "as.ordered", "droplevels")
FACTOR_FUNCTIONS = (*LEVEL_DROPPING_FUNCTIONS, "as.factor", "addNA", "C", "relevel", "cut", "interaction")
NUMERIC_CASTS = ("as.numeric", "as.double", "as.integer")


def format_levels(levels: Sequence[object]) -> str:
    """Format the first ten levels for a message."""
    return ", ".join(map(repr, levels[:10])) + (", ..." if len(levels) > 10 else "")


def find_unknown_levels(levels: Sequence[Level], known: Sequence[Level]) -> list[Level]:
    """Return the `levels` that match none of `known`."""
    return [level for level, index in zip(levels, find_level_indices(levels, known)) if index < 0]


def _fit_factor(
    training: TrainingColumn,
    x: Column,
    levels: Value = None,
    labels: Value = None,
    exclude: Value = nan,
    ordered: bool = False,
) -> TransformState:
    """As in R, missing values form a level unless `exclude` contains NA, or `levels` omits it."""
    exclusions = () if exclude is None else convert_to_tuple(exclude, "exclude")
    excluded_levels = tuple(value for value in exclusions if value == value)
    keep_missing = len(excluded_levels) == len(exclusions)
    if levels is not None:
        levels = convert_to_tuple(levels, "levels")
        keep_missing &= any(level != level for level in levels)
        levels = [
            level if level == level else _MISSING_LEVEL for level in levels if keep_missing or level == level
        ]
        levels = tuple(find_unknown_levels(levels, excluded_levels))
    elif labels is not None:
        levels = tuple(find_unknown_levels(training.get_levels(), excluded_levels))
        if keep_missing and len(convert_to_tuple(labels, "labels")) > len(levels):
            levels += (_MISSING_LEVEL,)
    state: TransformState = {"levels": levels, "labels": labels, "contrast": POLYNOMIAL if ordered else None}
    options = {"exclude": excluded_levels, "keep_missing": keep_missing}
    return state | {key: value for key, value in options.items() if value}


def _fit_contrast(
    training: TrainingColumn,
    x: Column,
    contrast: Value = None,
    levels: Value = None,
    *,
    base: Level | None = None,
) -> TransformState:
    return {"levels": levels, "contrast": resolve_contrast(training, contrast, levels, base)}


def _apply_factor(
    x: Column,
    levels: Value = None,
    labels: Value = None,
    contrast: Contrast | None = None,
    exclude: Sequence[Level] = (),
    keep_missing: bool = False,
) -> Labels:
    """`contrast` is unused here: `describe_levels` reads it from the call's keywords."""
    factor = _add_missing_level(x) if keep_missing else as_factor(x)
    if exclude:
        factor = select_levels(factor, [index < 0 for index in find_level_indices(factor.levels, exclude)])
    if levels is not None:
        levels = convert_to_tuple(levels, "levels")
        if len(set(levels)) < len(levels):
            raise GlmkitError(f"levels has duplicates: {format_levels(levels)}.")
        factor = recode(factor.codes, find_level_indices(factor.levels, levels), levels)
    return factor if labels is None else _relabel_levels(factor, labels)


def _relabel_levels(factor: Labels, labels: Value) -> Labels:
    labels = convert_to_tuple(labels, "labels")
    if len(labels) != len(factor.levels):
        raise GlmkitError(f"it has {len(factor.levels)} levels but {len(labels)} labels.")
    return rename_levels(factor, labels)


def _fit_relevel(training: TrainingColumn, x: Column, ref: Level) -> TransformState:
    levels = training.get_levels()
    if isinstance(ref, str | bool):
        if (index := find_level_indices([ref], levels)[0]) < 0:
            raise GlmkitError(f"{ref!r} is not one of the levels: {format_levels(levels)}.")
        return {"ref": levels[index]}
    # As in R, a number is a 1-based position and not a level.
    name = "A numeric ref is a position (quote it to name a level), so it"
    return {"ref": levels[check_integer(ref, name, 1, len(levels)) - 1]}


def _apply_relevel(x: Column, ref: Level) -> Labels:
    factor = as_factor(x)
    return _apply_factor(factor, (ref, *find_unknown_levels(factor.levels, [ref])))


def _fit_cut(
    training: TrainingColumn,
    x: Column,
    breaks: Value,
    labels: Value = None,
    include_lowest: bool = False,
    right: bool = True,
    dig_lab: int = 3,
    ordered_result: bool = False,
) -> TransformState:
    edges = np.sort(convert_to_floats(convert_to_tuple(breaks, "breaks")))
    if len(edges) == 1:
        interval_count = check_integer(float(edges[0]), "The number of intervals", 2, MAX_VALUES)
        low, high = training.get_sample().range()
        edges = np.linspace(low, high, interval_count + 1)
        edges[[0, -1]] += np.array([-1, 1]) * (high - low) / 1000
    if len(edges) < 2 or not (np.diff(edges) > 0).all():
        raise GlmkitError(f"breaks must be distinct numbers, but they are {format_levels(edges.tolist())}.")
    closed, right = bool(include_lowest), bool(right)
    if labels is None:
        labels = _format_intervals(edges, check_integer(dig_lab, "dig.lab", 1, 17), right, closed)
    state = {"breaks": convert_to_constant(edges), "labels": labels, "closed": closed, "right": right}
    return state | ({"contrast": POLYNOMIAL} if ordered_result else {})


def _format_intervals(edges: Floats, min_digits: int, right: bool, closed: bool) -> tuple[str, ...]:
    # R pads "Inf" to the width of "-Inf" only if both are breaks.
    infinities = {-np.inf: "-Inf", np.inf: " Inf" if edges[0] == -np.inf else "Inf"}
    for digits in range(min_digits, 18):
        texts = [infinities.get(edge, f"{edge + 0:.{digits}g}") for edge in edges]
        if len(set(texts)) == len(texts):
            break
    names = [f"({low},{high}]" if right else f"[{low},{high})" for low, high in pairwise(texts)]
    if closed:
        end = 0 if right else -1
        names[end] = f"[{names[end][1:-1]}]"
    return tuple(names)


def _apply_cut(
    x: Column,
    breaks: tuple[float, ...],
    labels: Value,
    closed: bool,
    right: bool,
    contrast: Contrast | None = None,
    precision: str | None = None,
) -> Column:
    values = round_to_precision(as_numeric_column(x), precision)
    edges, interval_count = convert_to_floats(round_to_precision(breaks, precision)), len(breaks) - 1
    bins = edges.searchsorted(values, side="left" if right else "right")
    if closed:
        bins[values == edges[0 if right else -1]] = 1 if right else interval_count
    intervals = recode(bins, [-1, *range(interval_count), -1], range(1, interval_count + 1))
    return (
        map_level_values(intervals, intervals.levels)
        if labels is False
        else _relabel_levels(intervals, labels)
    )


def is_numeric_text(level: Level) -> bool:
    """Return whether `level` is a string such as "2.5"."""
    try:
        float(level)
    except ValueError:
        return False
    return isinstance(level, str)


def _apply_as_numeric(
    x: Column, levels: tuple[Level, ...] | None = None, codes: tuple[float, ...] | None = None
) -> Floats:
    """Map `levels` to `codes`, or to their 1-based positions. Without `levels`, parse the labels."""
    if levels is None:
        return (
            map_level_values(x, convert_to_floats(x.levels))
            if isinstance(x, Labels)
            else as_numeric_column(x)
        )
    factor = as_labels(as_factor(x))
    numbers = dict(enumerate(range(1, len(levels) + 1) if codes is None else codes))
    values = [
        # A table without value labels contains the codes themselves.
        numbers.get(index, level if codes is not None and level in codes else nan)
        for level, index in zip(factor.levels, find_level_indices(factor.levels, levels))
    ]
    return map_level_values(factor, values)


def rank_levels(x: Column, levels: tuple[Level, ...]) -> Floats:
    """Return each row's index in the ordered `levels`."""
    factor = as_labels(as_factor(x))
    if unknown := find_unknown_levels(factor.levels, levels):
        raise GlmkitError(
            f"{format_levels(unknown)} is not among the ordered levels {format_levels(levels)}. Recode it."
        )
    return map_level_values(factor, find_level_indices(factor.levels, levels))


def _apply_as_character(x: Column) -> Labels:
    factor = as_factor(x)
    return _apply_factor(factor, tuple(sorted(map(str, factor.levels))))


def cross_factors(
    *columns: Column,
    orders: Sequence[Sequence[Level]],
    drop: bool = True,
    sep: object = ".",
    lex_order: bool = False,
) -> Labels:
    """R's ``interaction``. `orders` has each column's training levels, which determine the level order.

    `drop` is unused: the unused levels of every factor are dropped later.
    """
    if not columns or not isinstance(sep, str):
        raise GlmkitError("it takes columns of the data, as in interaction(a, b, sep='_').")
    factors = [
        _apply_factor(factor, (*order, *find_unknown_levels(factor.levels, order)))
        for factor, order in zip(map(as_factor, columns), orders, strict=True)
    ]
    if (cell_count := prod(len(factor.levels) for factor in factors)) > _MAX_COMBINATIONS:
        raise GlmkitError(
            f"it has {cell_count:,} combinations. Merge levels, or make it a column of the data."
        )
    step, cells = 1 if lex_order else -1, np.zeros(len(factors[0].codes), np.intp)
    for factor in factors[::step]:
        cells = np.where((cells < 0) | (factor.codes < 0), -1, cells * len(factor.levels) + factor.codes)
    level_names = [
        [str(level).upper() if isinstance(level, bool) else str(level) for level in factor.levels]
        for factor in factors
    ]
    names = [sep.join(cell[::step]) for cell in product(*level_names[::step])]
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise GlmkitError(f"different combinations are named {duplicates[0]!r}. Choose another sep=.")
    return recode(cells, range(cell_count), names)


def _add_missing_level(x: Column) -> Labels:
    factor = as_factor(x)
    if _MISSING_LEVEL in factor.levels:
        if (factor.codes >= 0).all():
            return factor
        raise GlmkitError(
            f"it already has a level {_MISSING_LEVEL!r}. Use ifelse(is.na(x), 'other name', x)."
        )
    codes = np.where(factor.codes < 0, np.intp(len(factor.levels)), factor.codes)
    return recode(codes, range(len(factor.levels) + 1), (*factor.levels, _MISSING_LEVEL))


def _fit_add_na(training: TrainingColumn, x: Column, ifany: bool = False) -> TransformState:
    return {}  # an unused level is dropped later, regardless of `ifany`


def _fit_stateless(training: TrainingColumn, x: Column) -> TransformState:
    return {}


# The keys of each state are keyword names in saved models, and must not change.
TRANSFORMS: dict[str, Transform] = {
    **dict.fromkeys(["factor", "as.factor", "droplevels"], (_fit_factor, _apply_factor)),
    **dict.fromkeys(["ordered", "as.ordered"], (partial(_fit_factor, ordered=True), _apply_factor)),
    # The state of a numeric cast depends on its argument's expression: see `factor_semantics.py`.
    **dict.fromkeys(["as.numeric", "as.double"], (_fit_stateless, _apply_as_numeric)),
    "as.integer": (_fit_stateless, lambda x, **state: np.trunc(_apply_as_numeric(x, **state))),
    "as.character": (_fit_stateless, _apply_as_character),
    "addNA": (_fit_add_na, _add_missing_level),
    "C": (_fit_contrast, _apply_factor),
    "relevel": (_fit_relevel, _apply_relevel),
    "cut": (_fit_cut, _apply_cut),
}
