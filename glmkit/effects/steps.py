"""Numeric variables that enter a model only through step functions, as in ``I(age < 17) + I(age > 30)``."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from glmkit._typing import Floats, Ints
from glmkit.design.dataset import Chunk
from glmkit.effects.settings import Step, Variable, build_labels
from glmkit.effects.variables import Predictors
from glmkit.formula.expression import Call, Expression, evaluate, list_variables
from glmkit.observations.observations import Observations
from glmkit.tables import Column, Labels, find_missing_mask

_MAX_STEP_COUNT = 30  # a function with more steps, such as round(x, 2), is treated as a curve
_MAX_LABELLED_INTERVALS = 3
_PROBE_COUNT = 257


class Steps(NamedTuple):
    """A partition of a variable's observed values into intervals, each of which belongs to one step."""

    levels: tuple[Step, ...]  # the last is that of the missing values, if any were fitted
    reference: Step
    lower_bounds: Floats  # of the intervals, ascending
    interval_steps: Ints

    def encode(self, values: Floats) -> Labels:
        """Return the step of each observed value."""
        codes = self.interval_steps[self.lower_bounds.searchsorted(values, side="right") - 1]
        return build_labels(np.where(np.isnan(values), len(self.levels) - 1, codes), self.levels)


def find_steps(observations: Observations, predictors: Predictors, variable: Variable) -> Steps | None:
    """Return the steps of a numeric column, or None unless every function of it is piecewise constant."""
    name = variable.name
    functions = [
        f
        for factor in variable.factors
        for f in _extract_functions(predictors.factors[factor].expression, name)
    ]
    if not functions or not all(isinstance(function, Call) for function in functions):
        return None
    low, high = observations.collect_sample([name], lambda _, table: (table[name], None)).range()
    if not all(_is_piecewise_constant(function, name, low, high) for function in functions):
        return None

    def find_chunk_endpoints(known: Floats, _: Chunk, table: Mapping[str, Column]) -> Floats:
        return _find_endpoints(functions, name, np.append(np.asarray(table[name]), known))

    # One chunk's values can split an interval of another, so iterate to a fixed point.
    endpoints, previous = np.array([low, high]), np.zeros(0)
    while not np.array_equal(endpoints, previous):
        by_chunk = observations.map_table([name], partial(find_chunk_endpoints, endpoints))
        endpoints, previous = _find_endpoints(functions, name, np.concatenate(by_chunk)), endpoints

    signatures = _evaluate_functions(functions, name, endpoints)
    starts = np.flatnonzero(np.append(True, (signatures[1:] != signatures[:-1]).any(axis=1)))
    lower, upper = endpoints[starts], endpoints[np.append(starts[1:], len(endpoints)) - 1]
    _, first_intervals, inverse = np.unique(
        signatures[starts], axis=0, return_index=True, return_inverse=True
    )
    has_missing = any(
        observations.map_table([name], lambda _, table: find_missing_mask(table[name]) is not None)
    )
    if not 1 < len(first_intervals) + has_missing <= _MAX_STEP_COUNT:
        return None
    interval_steps, first_intervals = first_intervals.argsort().argsort()[inverse], np.sort(first_intervals)
    digits = next(d for d in range(6, 18) if len({f"{x:.{d}g}" for x in endpoints}) == len(endpoints))
    levels = tuple(
        Step(
            float(lower[first]),
            _format_intervals(lower[interval_steps == i], upper[interval_steps == i], digits),
        )
        for i, first in enumerate(first_intervals)
    )
    # As in treatment coding, the reference is the step at which every indicator is zero, if there is one.
    reference = levels[int((~signatures[starts[first_intervals]].any(axis=1)).argmax())]
    return Steps(levels + (Step(np.nan, "missing"),) * has_missing, reference, lower, interval_steps)


def _extract_functions(expression: Expression, name: str) -> Iterator[Expression]:
    """Yield the maximal subexpressions that read only the column ``name``."""
    if list_variables(expression) == (name,):
        yield expression
    elif isinstance(expression, Call):
        for argument in (*expression.args, *expression.keywords.values()):
            yield from _extract_functions(argument, name)


def _evaluate_functions(functions: list[Expression], name: str, values: Floats) -> Floats:
    """Return one row per value, with codes in place of labels."""
    results = [evaluate(function, {name: values}) for function in functions]
    columns = [result.codes if isinstance(result, Labels) else result for result in results]
    return np.nan_to_num(np.column_stack(columns).astype(float), nan=np.inf)


def _is_piecewise_constant(function: Expression, name: str, low: float, high: float) -> bool:
    """Return whether ``function`` is locally constant at quasi-random points between ``low`` and ``high``."""
    points = low + (high - low) * (np.arange(1, _PROBE_COUNT) * (5**0.5 - 1) / 2 % 1)
    shifted = points + (high - low) * 1e-7
    values, neighbours = np.split(_evaluate_functions([function], name, np.append(points, shifted)), 2)
    return bool((values == neighbours).all())


def _find_endpoints(functions: list[Expression], name: str, values: Floats) -> Floats:
    """Return the endpoints of each run of sorted ``values`` on which ``functions`` are constant."""
    values = np.unique(values[~np.isnan(values)])
    signatures = _evaluate_functions(functions, name, values)
    changes = (signatures[1:] != signatures[:-1]).any(axis=1)
    return values[np.append(True, changes) | np.append(changes, True)]


def _format_intervals(lower: Floats, upper: Floats, digits: int) -> str:
    count = _MAX_LABELLED_INTERVALS
    labels = [
        f"{low:.{digits}g}" if low == high else f"{low:.{digits}g} to {high:.{digits}g}"
        for low, high in zip(lower[:count], upper[:count])
    ]
    return " or ".join(labels) + " or others" * (len(lower) > count)
