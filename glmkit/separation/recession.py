"""The directions in which coefficients go to infinity as a likelihood rises to its supremum."""

from typing import NamedTuple

import numpy as np

from glmkit._typing import Floats
from glmkit.design.basis import Basis
from glmkit.design.blocks import Block
from glmkit.design.matrix import Coding
from glmkit.separation.cone import Cone, normalize_rows


class Directions(NamedTuple):
    """Directions in coefficient space, with a bound on the rounding error of each entry's products."""

    vectors: Floats  # (k, parameters)
    rounding_error_bound: Floats

    def project_contrasts(self, contrasts: Floats) -> Floats:
        """Compute each contrast's change along each direction, with rounding noise set to zero."""
        values = contrasts @ self.vectors.T
        return np.where(np.abs(values) > np.abs(contrasts) @ self.rounding_error_bound.T, values, 0.0)

    def project_rows(
        self, X: Block, coding: Coding, row_contrasts: Floats, shift: Floats | None = None
    ) -> Floats:
        """Do the same for each row's own contrast of η, given as (m, rows). Returns (rows, k).

        ``shift`` is a contrast of all parameters, auxiliary ones included, that is added to every row's.
        """
        shape = len(self.vectors), len(row_contrasts), X.shape[0]
        coefficient_count = len(row_contrasts) * coding.column_count

        def multiply(X: Block, coding: Coding, vectors: Floats, row_contrasts: Floats) -> Floats:
            eta = X.multiply_coefficients(
                coding.expand_coefficients(vectors[:, :coefficient_count].reshape(-1, coding.column_count))
            )
            return (eta.reshape(shape) * row_contrasts).sum(axis=1).T

        values = multiply(X, coding, self.vectors, row_contrasts)
        errors = multiply(abs(X), abs(coding), self.rounding_error_bound, np.abs(row_contrasts))
        if shift is not None:
            values, errors = values + self.vectors @ shift, errors + self.rounding_error_bound @ np.abs(shift)
        return np.where(np.abs(values) > errors, values, 0.0)

    def divide(self, scale: Floats) -> Directions:
        return Directions(self.vectors / scale[:, None], self.rounding_error_bound / scale[:, None])


class RecessionCone(NamedTuple):
    """The combinations of ``directions`` that lie in ``cone`` (Albert and Anderson 1984; Geyer 2009)."""

    directions: Directions
    cone: Cone

    @classmethod
    def from_faces(
        cls, directions: Directions, faces: Floats, interior_point: Floats, basis: Basis, predictor_count: int
    ) -> RecessionCone:
        """Build the cone of rows in ``basis``, whose large rounding errors are in its residual columns."""
        amplification = np.tile(basis.error_amplification, predictor_count)
        columns = np.flatnonzero(amplification > 1)
        error_axes = 1e-14 * amplification[columns, None] * normalize_rows(directions.vectors[:, columns].T)
        return cls(directions, Cone(faces, interior_point, basis.rounding_error_bound, error_axes=error_axes))

    def compute_signs(self, contrasts: Floats) -> Floats:
        """Compute each contrast's limit: 0 if finite, ±1 if infinite, NaN if it is undetermined."""
        return self.cone.compute_signs(self.directions.project_contrasts(contrasts))
