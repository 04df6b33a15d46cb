"""The sufficient statistics of a contrast and of its nuisance parameters, as integer combinations of counts.

They depend only on the space that the columns span, and so not on any origin, unit or coding of a factor.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmkit._typing import Floats, Ints
from glmkit.errors import GlmkitError

_ZERO_TOLERANCE = 1e-9  # relative to a column's largest value
_MAX_SCORE = 10_000  # the largest integer that stands for a value of a discrete variable


class SufficientStatistics(NamedTuple):
    constraints: sparse.csr_array  # (constraints, cells): the statistics that are conditioned on
    scores: Ints
    score_unit: float  # the change in η, per unit of the contrast, that a score of 1 stands for
    fixes_total: bool  # whether the constraints fix the sum of all counts


def build_statistics(design: Floats, groups: Ints | None, contrast: Floats) -> SufficientStatistics:
    """Split a (columns, cells) ``design`` by ``contrast``. The total of each run of ``groups`` is fixed."""
    cell_count = design.shape[1]
    group_starts = np.zeros(0, int) if groups is None else np.flatnonzero(np.diff(groups, prepend=-1))
    scales = np.abs(design).max(axis=1)
    scales[scales == 0] = 1.0
    design, contrast = design / scales[:, None], contrast / scales
    if groups is not None:
        design = design - design[:, np.searchsorted(groups, groups)]
    pivot = int(np.abs(contrast).argmax())
    nuisance = np.delete(design - np.outer(contrast / contrast[pivot], design[pivot]), pivot, axis=0)

    echelon, pivots = _reduce_rows(nuisance)
    scores = _round_to_zero(design[pivot] - design[pivot, pivots] @ echelon)
    fixes_total = groups is not None or not _round_to_zero(echelon.sum(axis=0) - 1).any()
    integer_scores, unit = _convert_to_integers(scores)
    rows = [_convert_to_integers(row)[0] for row in _minimize_spans(echelon)]
    constraints = sparse.csr_array(np.array(rows, np.int64).reshape(len(rows), cell_count))
    if groups is not None:
        totals = np.ones(cell_count, np.int64), np.arange(cell_count), np.append(group_starts, cell_count)
        constraints = sparse.vstack([constraints, sparse.csr_array(totals)], "csr")
    return SufficientStatistics(constraints, integer_scores, unit / contrast[pivot], fixes_total)


def _round_to_zero(values: Floats) -> Floats:
    return np.where(np.abs(values) > _ZERO_TOLERANCE, values, 0.0)


def _reduce_rows(matrix: Floats) -> tuple[Floats, Ints]:
    """Return the reduced row echelon form without its zero rows, and the column of each pivot."""
    matrix = _round_to_zero(matrix)
    leads = np.where(matrix.any(axis=1), (matrix != 0).argmax(axis=1), matrix.shape[1])
    pivot_rows, pivots = [], []
    while (column := leads.min(initial=matrix.shape[1])) < matrix.shape[1]:
        row = int(np.where(leads == column, np.abs(matrix[:, column]), 0.0).argmax())
        matrix[row] /= matrix[row, column]
        others = np.setdiff1d(np.flatnonzero(matrix[:, column]), [row])
        matrix[others] = _round_to_zero(matrix[others] - np.outer(matrix[others, column], matrix[row]))
        leads[row] = matrix.shape[1]
        changed = np.flatnonzero(leads == column)
        is_nonzero = matrix[changed] != 0
        leads[changed] = np.where(is_nonzero.any(axis=1), is_nonzero.argmax(axis=1), matrix.shape[1])
        pivot_rows.append(row)
        pivots.append(column)
    return matrix[pivot_rows], np.array(pivots, int)


def _minimize_spans(echelon: Floats) -> Floats:
    """Make the rows end in distinct columns too, so that the fewest of them are open at any cell."""
    matrix = echelon.copy()
    for row in reversed(range(len(matrix))):
        end = np.flatnonzero(matrix[row])[-1]
        earlier = np.flatnonzero(matrix[:row, end])
        multiples = matrix[earlier, end] / matrix[row, end]
        matrix[earlier] = _round_to_zero(matrix[earlier] - np.outer(multiples, matrix[row]))
    return matrix


def _convert_to_integers(values: Floats) -> tuple[Ints, float]:
    """Return coprime integers and their unit, whose product is ``values``."""
    largest, denominator = float(np.abs(values).max()) or 1.0, 1
    ratios = values / largest
    while len(fractional := ratios[np.abs(ratios * denominator - np.rint(ratios * denominator)) > 1e-7]):
        extended = math.lcm(denominator, Fraction(fractional[0]).limit_denominator(_MAX_SCORE).denominator)
        if not denominator < extended <= _MAX_SCORE:
            raise GlmkitError(
                "Exact inference needs discrete variables (factors, binary variables or small integer "
                "scores), and this model has a continuous one. Use Firth's method (penalty='firth'), or "
                "group the variable's values."
            )
        denominator = extended
    return np.rint(ratios * denominator).astype(np.int64), largest / denominator
