"""Smaller models, as linear equations that the working parameters must satisfy."""

from typing import NamedTuple

import numpy as np

from glmkit._typing import Bools, Floats, Ints


class Restriction(NamedTuple):
    """A smaller model: the one in which some independent working contrasts have these values."""

    contrasts: Floats
    values: Floats

    @property
    def df(self) -> int:
        return len(self.values)

    @property
    def may_be_ill_conditioned(self) -> bool:
        return self.df > 1 and int(np.count_nonzero(self.contrasts)) > self.df

    def condition_contrasts(self, variances: Floats) -> Restriction:
        """Return the same model by contrasts that are far from parallel."""
        if not self.may_be_ill_conditioned:
            return self
        errors, table = np.sqrt(np.where(variances > 0, variances, 1.0)), np.column_stack(self)
        for index, row in enumerate(table):
            column = int(np.abs(row[:-1] * errors).argmax())
            _eliminate_column(table, index, column, table[:, column].nonzero()[0], 1e-12)
        return Restriction(table[:, :-1], table[:, -1])

    def remove_null_space(self, null_space_components: Floats) -> Restriction:
        """Return the equations that are left when each contrast can move freely by its (df, k) components."""
        count, table = null_space_components.shape[1], np.column_stack([null_space_components, *self])
        table = table[~eliminate_columns(table, count)]
        return Restriction(table[:, count:-1], table[:, -1])


def eliminate_columns(table: Floats, column_count: int) -> Bools:
    """Eliminate the first columns in place from all rows but the pivots, and return which rows those are.

    Unlike an SVD, this keeps exact zeros and does not depend on the columns' units.
    """
    is_pivot = np.zeros(len(table), bool)
    for column in np.flatnonzero(table[:, :column_count].any(axis=0)).tolist():
        if len(rows := ((table[:, column] != 0) & ~is_pivot).nonzero()[0]):
            pivot = int(rows[np.abs(table[rows, column]).argmax()])
            is_pivot[pivot] = True
            _eliminate_column(table, pivot, column, rows, 1e-8)
    return is_pivot


def _eliminate_column(table: Floats, pivot: int, column: int, rows: Ints, tolerance: float) -> None:
    """Subtract multiples of the pivot row that leave the other ``rows`` zero in this column."""
    if len(rows := rows[rows != pivot]):
        multiples = np.outer(table[rows, column] / table[pivot, column], table[pivot])
        differences = table[rows] - multiples
        table[rows] = np.where(np.abs(differences) > tolerance * np.abs(multiples), differences, 0.0)
