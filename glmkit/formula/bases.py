"""Centering, polynomial and spline transforms.

Each is a pair: a function that takes R's arguments and fits a state to the training column, and a row-wise
function of that state. The state's keys are keyword names in saved models, and must not change.
"""

from collections.abc import Sequence
from functools import partial
from math import comb

import numpy as np
lazy from scipy.interpolate import BSpline

from glmkit._typing import Floats
from glmkit.errors import GlmkitError, warn
from glmkit.formula.arguments import (
    MAX_VALUES,
    Value,
    as_numeric_column,
    check_integer,
    convert_to_constant,
    convert_to_floats,
    convert_to_tuple,
)
from glmkit.formula.summaries import Sample, TrainingColumn, Transform, TransformState, require_nonempty
from glmkit.tables import Column

MAX_DEGREE = 30
MAX_KNOTS = 200


def _fit_scale(
    training: TrainingColumn, x: Column, center: bool | float = True, scale: bool | float = True
) -> TransformState:
    sample = training.get_sample()
    center = sample.mean() if center is True else float(center)
    if scale is True:
        low, high = sample.range()
        if low == high and np.isclose(low, center, atol=0):
            raise GlmkitError("the column is constant, so it cannot be scaled. Leave it out.")
        scale = sample.variance(center=center) ** 0.5
    return {"center": center, "scale": 1.0 if scale is False else float(scale)}


def _fit_center(training: TrainingColumn, x: Column) -> TransformState:
    return _fit_scale(training, x, scale=False)


def _fit_standardize(
    training: TrainingColumn, x: Column, center: bool = True, rescale: bool = True, ddof: int = 0
) -> TransformState:
    standard_deviation = training.get_sample().compute_standard_deviation(ddof)
    return _fit_scale(training, x, bool(center), standard_deviation if rescale else False)


def _apply_scale(x: Column, center: float, scale: float) -> Floats:
    return (as_numeric_column(x) - float(center)) / float(scale)


def _fit_poly(training: TrainingColumn, x: Column, degree: int = 1, *, raw: bool = False) -> TransformState:
    """Fit the three-term recurrence of the polynomials that are orthonormal over the training rows."""
    degree = check_integer(degree, "degree", 1, MAX_DEGREE)
    if raw:
        return {"degree": degree}
    sample = training.get_sample()
    if len(sample.list_distinct(degree + 1)) <= degree:
        raise GlmkitError(f"degree {degree} needs more than {degree} distinct values. Lower the degree.")
    origin = sample.mean()
    shifts: list[float] = []
    norms: list[float] = []
    for _ in range(degree + 1):
        square, moment = sample.compute_sum(
            partial(_compute_next_moments, origin, tuple(shifts), tuple(norms))
        ).tolist()
        norms.append(square**0.5)
        shifts.append(moment / square)
    return {"degree": degree, "recurrence": (origin, tuple(shifts[:-1]), tuple(norms))}


def _compute_next_moments(
    origin: float, shifts: tuple[float, ...], norms: tuple[float, ...], x: Floats
) -> Floats:
    """Return the square of the next unnormalized polynomial, and that square times the centered x."""
    centered, previous, following = x - origin, np.zeros(len(x)), np.ones(len(x))
    for shift, norm in zip(shifts, norms):
        current = following / norm
        previous, following = current, (centered - shift) * current - norm * previous
    return np.array([following**2, centered * following**2])


def _apply_poly(
    x: Column, degree: int, recurrence: tuple[float, Sequence[float], Sequence[float]] | None = None
) -> Floats:
    x = as_numeric_column(x)
    columns = np.empty((check_integer(degree, "degree", 1, MAX_DEGREE), len(x)))
    if recurrence is None:
        for k in range(len(columns)):
            columns[k] = x ** (k + 1)
        return columns.T
    origin, shifts, norms = recurrence
    centered, previous, current = x - origin, np.zeros(1), np.full(1, 1 / norms[0])
    for k in range(len(columns)):
        columns[k] = ((centered - shifts[k]) * current - norms[k] * previous) / norms[k + 1]
        previous, current = current, columns[k]
    return columns.T


def multiply_polynomials(*bases: Floats) -> Floats:
    """Return the products of `bases` up to their common degree in total. The first varies fastest."""
    degree = bases[0].shape[1]
    check_integer(comb(len(bases) + degree, degree) - 1, "The number of columns", 1, MAX_VALUES)
    products = [(0, np.ones(len(bases[0])))]
    for basis in bases:
        products += [
            (total + k, column * basis[:, k - 1])
            for k in range(1, degree + 1)
            for total, column in products
            if total + k <= degree
        ]
    return np.array([column for _, column in products[1:]]).T


def _select_knots(
    sample: Sample, df: int | None, knots: Value, boundary: Value, df_without_knots: int
) -> TransformState:
    low, high = (
        sorted(map(float, convert_to_tuple(boundary, "Boundary.knots"))) if boundary else sample.range()
    )
    if not low < high:
        raise GlmkitError("a spline needs more than one distinct value. Leave the term out.")
    if knots is not None:
        interior_knots = np.sort(convert_to_floats(convert_to_tuple(knots, "knots")))
        if not ((interior_knots >= low) & (interior_knots <= high)).all():
            raise GlmkitError(
                f"knots must lie between {low:g} and {high:g}. Move them or set Boundary.knots."
            )
    else:
        knot_count = (
            0 if df is None else check_integer(df, "df", df_without_knots, MAX_KNOTS) - df_without_knots
        )
        interior = require_nonempty(sample.select_between(low, high))
        interior_knots = _move_boundary_knots(
            interior.quantile(np.arange(1, knot_count + 1) / (knot_count + 1)), low, high
        )
    return {"knots": convert_to_constant(interior_knots), "boundary": (low, high)}


def _move_boundary_knots(knots: Floats, low: float, high: float) -> Floats:
    """Move a knot that ties put on the boundary an eighth of the way to the next knot, as R does."""
    for bound in (low, high):
        tied = knots == bound
        if tied.any():
            if tied.all():
                raise GlmkitError(f"most values equal {bound:g}, so every knot falls there. Give knots=.")
            nearest = knots[~tied][abs(knots[~tied] - bound).argmin()]
            knots = np.where(tied, bound + (nearest - bound) / 8, knots)
            warn(f"Many values equal {bound:g}, so a spline's knot was moved inward from that boundary.")
    return knots


def _fit_bs(
    training: TrainingColumn,
    x: Column,
    df: int | None = None,
    knots: Value = None,
    degree: int = 3,
    intercept: bool = False,
    boundary_knots: Value = None,
    *,  # patsy's names for the last two
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> TransformState:
    sample, intercept = training.get_sample(), bool(intercept or include_intercept)
    degree = check_integer(degree, "degree", 1, MAX_DEGREE)
    bounds = tuple(a if b is None else b for a, b in zip(sample.range(), (lower_bound, upper_bound)))
    state = _select_knots(sample, df, knots, boundary_knots or bounds, degree + intercept)
    return state | {"degree": degree, "intercept": intercept}


def _fit_ns(
    training: TrainingColumn,
    x: Column,
    df: int | None = None,
    knots: Value = None,
    intercept: bool = False,
    boundary_knots: Value = None,
) -> TransformState:
    intercept = bool(intercept)
    return _select_knots(training.get_sample(), df, knots, boundary_knots, 1 + intercept) | {
        "intercept": intercept
    }


def _build_b_splines(
    knots: Sequence[float], boundary: Sequence[float], degree: int, intercept: bool
) -> BSpline:
    order = check_integer(degree, "degree", 1, MAX_DEGREE) + 1
    basis_size = check_integer(len(knots), "The number of knots", 0, MAX_KNOTS) + order
    low, high = boundary
    return BSpline(
        [low] * order + list(knots) + [high] * order, np.eye(basis_size)[:, int(not intercept) :], order - 1
    )


def _apply_bs(
    x: Column, knots: Sequence[float], boundary: Sequence[float], degree: int, intercept: bool
) -> Floats:
    """Evaluate B-splines, extrapolated by their outer polynomials."""
    return _build_b_splines(knots, boundary, degree, intercept)(as_numeric_column(x))


def _apply_ns(x: Column, knots: Sequence[float], boundary: tuple[float, float], intercept: bool) -> Floats:
    """Evaluate cubic splines with zero second derivative at the boundary, extrapolated linearly."""
    x, cubic = as_numeric_column(x), _build_b_splines(knots, boundary, 3, intercept)
    null_space = np.linalg.qr(cubic(boundary, nu=2).T, mode="complete")[0][:, 2:]
    natural = BSpline(cubic.t, cubic.c @ null_space, 3)
    interior = np.clip(x, *boundary)
    columns, is_outside = natural(interior), x != interior
    columns[is_outside] += (x - interior)[is_outside, None] * natural(interior[is_outside], nu=1)
    return columns


TRANSFORMS: dict[str, Transform] = {
    "scale": (_fit_scale, _apply_scale),
    "center": (_fit_center, _apply_scale),
    "standardize": (_fit_standardize, _apply_scale),
    "poly": (_fit_poly, _apply_poly),
    "bs": (_fit_bs, _apply_bs),
    "ns": (_fit_ns, _apply_ns),
}
