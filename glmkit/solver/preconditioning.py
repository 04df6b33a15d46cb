"""Coordinates in which an objective's Hessian is near the identity.

Solvers that see only gradients take their steps in these, so that no column's unit or origin slows them.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from scipy import linalg

from glmkit._typing import Floats
from glmkit.design.basis import Basis
from glmkit.design.dataset import Chunk, Dataset
from glmkit.design.dependence import NO_DEPENDENCE, Dependence
from glmkit.design.matrix import Coding
from glmkit.tolerances import MIN_RELATIVE_PIVOT


class Preconditioner(Protocol):
    """A matrix R for which RR' approximates the inverse Hessian. It acts on single vectors."""

    def transform_step(self, step: Floats) -> Floats:
        """Compute Rz: a step in these coordinates as one in the coefficients."""

    def transform_gradient(self, gradient: Floats) -> Floats:
        """Compute R'g: a gradient in the coefficients as one in these coordinates."""

    def solve(self, rhs: Floats) -> Floats:
        """Multiply one vector, of any shape, by RR'."""
        return self.transform_step(self.transform_gradient(rhs.ravel())).reshape(rhs.shape)


class IdentityPreconditioner(Preconditioner):
    def transform_step(self, step: Floats) -> Floats:
        return step

    def transform_gradient(self, gradient: Floats) -> Floats:
        return gradient


class WhiteningPreconditioner(Preconditioner):
    """Coordinates in which a given Hessian is the identity."""

    def __init__(self, hessian: Floats) -> None:
        norms = np.sqrt(hessian.diagonal())
        values, vectors = np.linalg.eigh(hessian / norms / norms[:, None])
        self.root = vectors / norms[:, None] / np.sqrt(np.maximum(values, 1e-14))

    def transform_step(self, step: Floats) -> Floats:
        return self.root @ step

    def transform_gradient(self, gradient: Floats) -> Floats:
        return gradient @ self.root


class ColumnMoments(NamedTuple):
    """Weighted sums over rows, for each column."""

    means: Floats
    squares: Floats  # about zero
    total_weight: float

    @classmethod
    def compute(cls, dataset: Dataset) -> ColumnMoments:
        def sum_chunk(chunk: Chunk) -> tuple[Floats, Floats, float]:
            X, weights = chunk.X, chunk.get_weights()
            return (
                X.multiply_transpose(weights[None])[0],
                X.compute_gram_diagonal(weights),
                chunk.total_weight,
            )

        (sums, squares, weight), coding = dataset.sum_chunks(sum_chunk), dataset.coding
        # A row has one level of each factor, so a contrast's square has no cross terms.
        squared = coding if coding.matrix is None else Coding(coding.column_count, coding.matrix**2)
        return cls(
            coding.reduce_column_sums(sums) / weight, squared.reduce_column_sums(squares), float(weight)
        )

    @property
    def centered_squares(self) -> Floats:
        return np.maximum(self.squares - self.total_weight * self.means**2, 0.0)

    def build_centering_basis(self, intercept: int | None) -> Basis:
        """Center the columns that are far from their origin. Only the intercept's coefficient changes."""
        indices = np.arange(len(self.means))
        columns = np.flatnonzero(
            (self.centered_squares < 10 * MIN_RELATIVE_PIVOT * self.squares) & (indices != intercept)
        )
        if intercept is None or not len(columns):
            return Basis(len(indices), NO_DEPENDENCE)
        residuals = (columns[:, None] == indices).astype(float)
        residuals[:, intercept] = -self.means[columns] / self.means[intercept]
        return Basis(
            len(indices), Dependence(columns, residuals, np.zeros(len(columns), bool), np.ones(len(columns)))
        )


class RowSpectrum(NamedTuple):
    """The non-zero eigenvalues of the centered X'WX and their eigenvectors, from a matrix of rows by rows."""

    values: Floats
    vectors: Floats  # (values, columns)

    @classmethod
    def compute(
        cls, dataset: Dataset, intercept: int | None, weights: Callable[[Chunk], Floats]
    ) -> RowSpectrum:
        parts = dataset.map_chunks(
            lambda chunk: (chunk.X.multiply_transpose(np.eye(len(chunk.y))), weights(chunk))
        )
        X, w = (np.concatenate(arrays) for arrays in zip(*parts))
        X = dataset.coding.reduce_column_sums(X)
        if intercept is not None:
            X -= w @ X / w.sum()
            X[:, intercept] = 0.0
        X *= np.sqrt(w)[:, None]
        values, vectors = np.linalg.eigh(X @ X.T)
        is_nonzero = values > 1e-13 * max(values[-1], 0.0)
        return cls(values[is_nonzero], (vectors[:, is_nonzero] / np.sqrt(values[is_nonzero])).T @ X)


class StandardizingPreconditioner(Preconditioner):
    """Coordinates that center and scale the columns. They need no matrix of columns by columns.

    The Hessian is taken to be ``row_information`` ⊗ X'X + ``penalty`` ⊗ I. X'X is known from its
    ``spectrum`` or, without one, assumed to have no correlations.
    """

    def __init__(
        self,
        moments: ColumnMoments,
        spectrum: RowSpectrum | None,
        intercept: int | None,
        row_information: Floats,
        penalty: Floats,
    ) -> None:
        strengths, self.class_basis = linalg.eigh(penalty, row_information)
        squares = moments.squares if intercept is None else moments.centered_squares
        self.intercept, self.spectrum, strengths = intercept, spectrum, strengths[:, None]
        self.scales = ((squares if spectrum is None else np.zeros_like(squares)) + strengths) ** -0.5
        if spectrum is not None:
            self.corrections = (spectrum.values + strengths) ** -0.5 - strengths**-0.5
        if intercept is not None:
            self.scales[:, intercept] = moments.squares[intercept] ** -0.5
            self.shifts = moments.means / moments.means[intercept]
            self.shifts[intercept] = 0.0

    def transform_step(self, step: Floats) -> Floats:
        coef = np.dot(self.class_basis, self._scale(step.reshape(self.scales.shape)))
        if self.intercept is not None:
            coef[:, self.intercept] -= coef @ self.shifts
        return coef.ravel()

    def transform_gradient(self, gradient: Floats) -> Floats:
        mixed = np.dot(self.class_basis.T, gradient.reshape(self.scales.shape))
        if self.intercept is not None:
            mixed -= mixed[:, self.intercept, None] * self.shifts
        return self._scale(mixed).ravel()

    def _scale(self, values: Floats) -> Floats:
        scaled = values * self.scales
        if self.spectrum is not None:
            scaled += (values @ self.spectrum.vectors.T * self.corrections) @ self.spectrum.vectors
        return scaled
