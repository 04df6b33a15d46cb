"""Restricted cubic splines (Harrell, Regression Modeling Strategies, section 2.4), as ``rcs`` in rms."""

import numpy as np

from glmkit._typing import Floats
from glmkit.errors import GlmkitError, warn
from glmkit.formula.arguments import (
    Value,
    as_numeric_column,
    check_integer,
    convert_to_constant,
    convert_to_floats,
    convert_to_tuple,
)
from glmkit.formula.bases import MAX_KNOTS
from glmkit.formula.summaries import Sample, TrainingColumn, Transform, TransformState
from glmkit.tables import Column

_MIN_TIED_FRACTION = 0.05  # of the rows, for a value to count as a point mass
_SMALL_SAMPLE_SIZE = 100  # below this, the outer knots are the fifth smallest and fifth largest values


def _fit_spline(
    training: TrainingColumn, x: Column, parms: Value = 5, *, knots: Value = None
) -> TransformState:
    """`parms`, or its alias `knots`, is the number of knots or their locations."""
    values = convert_to_floats(convert_to_tuple(parms if knots is None else knots, "The knots"))
    if len(values) == 1:
        knot_count = check_integer(float(values[0]), "The number of knots", 3, MAX_KNOTS)
        values = _select_knots(training.get_sample(), knot_count)
    values = np.unique(values)
    if len(values) < 3 or not np.isfinite(values).all():
        raise GlmkitError(
            f"it needs at least 3 distinct finite knots, but has {values.tolist()}. List them, as in "
            "rcs(x, c(30, 45, 60)), or use factor() for a column with few distinct values."
        )
    return {"knots": convert_to_constant(values)}


def _select_knots(sample: Sample, knot_count: int) -> Floats:
    """Return knots at equally spaced quantiles, with rms's rules for ties and small samples."""
    if sample.size < 6:
        raise GlmkitError("default knots need at least 6 values. List the knots, as in rcs(x, c(1, 2, 3)).")
    if len(distinct := sample.list_distinct(knot_count + 3)) < knot_count + 3:
        if 3 <= len(distinct) - 2 < knot_count:
            warn(
                f"rcs() has {len(distinct) - 2} knots, not {knot_count}, because of too few distinct values."
            )
        return distinct[1:-1]
    # The value next to a point mass at either end is a knot, and the quantiles are of the remaining values.
    low, high = sample.range()
    is_low_tied, is_high_tied = _find_tied_ends(sample)
    interior_low, interior_high = sample.select_between(
        np.nextafter(low, high), np.nextafter(high, low)
    ).range()
    remainder = sample.select_between(
        np.nextafter(interior_low, high) if is_low_tied else low,
        np.nextafter(interior_high, low) if is_high_tied else high,
    )
    quantile_count = knot_count - is_low_tied - is_high_tied
    tail = 0.1 if knot_count == 3 else 0.05 if knot_count <= 6 else 0.025
    knots = remainder.quantile(np.linspace(tail if quantile_count > 2 else 0.5, 1 - tail, quantile_count))
    if len(np.unique(knots)) < min(quantile_count, 3):
        warn("Ties leave rcs() too few distinct default knots, so it uses twice as many quantiles.")
        knots = remainder.quantile(np.linspace(tail, 1 - tail, 2 * quantile_count))
    if quantile_count > 1 and 5 <= remainder.size < _SMALL_SAMPLE_SIZE:
        outer_knots = remainder.get_order_statistics(np.array([4, remainder.size - 5]))
        ends = [0, quantile_count - 1]
        knots[ends] = np.where([is_low_tied, is_high_tied], knots[ends], outer_knots)
    return np.concatenate([[interior_low] * is_low_tied, knots, [interior_high] * is_high_tied])


def _find_tied_ends(sample: Sample) -> tuple[bool, bool]:
    """Return whether the minimum and the maximum are point masses, provided that no other value is."""

    def is_point_mass(value: float) -> bool:
        return sample.select_between(value, value).size / sample.size >= _MIN_TIED_FRACTION

    low, high = sample.range()
    tied_ends = is_point_mass(low), is_point_mass(high)
    if any(tied_ends):
        # Every point mass contains one of these order statistics.
        ranks = np.floor(np.linspace(0, sample.size - 1, round(2 / _MIN_TIED_FRACTION) + 1))
        if any(is_point_mass(value) for value in np.unique(sample.get_order_statistics(ranks))[1:-1]):
            return False, False
    return tied_ends


def _evaluate_spline(x: Column, knots: tuple[float, ...]) -> Floats:
    """Return x and the truncated cubics that are linear beyond the outer knots, in the units of x."""
    values, locations = as_numeric_column(x), convert_to_floats(knots)[:, None]
    cubes = np.maximum(values - locations, 0) ** 3 / (knots[-1] - knots[0]) ** 2
    weights = (knots[-1] - locations[:-2]) / (knots[-1] - knots[-2])
    return np.vstack([values, cubes[:-2] - weights * cubes[-2] + (weights - 1) * cubes[-1]]).T


TRANSFORMS: dict[str, Transform] = {"rcs": (_fit_spline, _evaluate_spline)}
