"""The directions that change only some separation constraints, and those constraints as faces of a cone.

Directions are found among the model's own columns, whose zeros are exact, and then converted to the
working basis with a bound on their rounding error. They are in echelon form: each has a 1 at its own pivot.
"""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from glmkit._typing import Bools, Floats, Ints
from glmkit.design.basis import Basis
from glmkit.design.blocks import get_triangle_indices
from glmkit.design.dataset import Chunk, Dataset
from glmkit.design.dependence import find_dependence, find_pivot_order
from glmkit.design.packing import flatten_batch_axes, unpack_information
from glmkit.objectives.likelihood import ConstraintIndices, SeparationConstraints
from glmkit.separation.cone import find_unique_rows, normalize_rows
from glmkit.separation.recession import Directions

_solve_unit_lower = partial(linalg.solve_triangular, lower=True, unit_diagonal=True)


class NullSpace(NamedTuple):
    directions: Directions
    pivots: Ints  # the parameter at which each direction is 1, and every other is 0


class Faces(NamedTuple):
    """Some constraints as distinct unit vectors, in coordinates that have no unit."""

    constraints: ConstraintIndices
    vectors: Floats
    vector_index: Ints  # of each constraint
    null_space: NullSpace  # one direction for each coordinate

    def compute_coordinates(self, coef: Floats) -> Floats:
        """Compute the coordinates of the direction that agrees with ``coef`` at the pivots."""
        directions, pivots = self.null_space
        return linalg.solve_triangular(directions.vectors[:, pivots].T, coef[pivots])


class ConstraintSystem:
    """Linear algebra on a likelihood's separation constraints.

    A ``marked`` dataset is `dataset` with a mask of some constraints in each chunk's `separated`.
    """

    def __init__(self, constraints: SeparationConstraints) -> None:
        self.dataset, self.family, self.layout = constraints
        self.basis = self.layout.basis
        self.untransformed_coding = self.basis.build_untransformed_coding(self.layout.source_coding)

    def mark_constraints(self, constraints: ConstraintIndices) -> Dataset:
        return self.dataset.transform_chunks(
            partial(constraints.mark_separated, self.family.constraint_count)
        )

    def find_null_space(self, marked: Dataset) -> NullSpace:
        """Find the directions that change none but the marked constraints."""
        family, basis, m = self.family, self.basis, self.layout.predictor_count
        first, second, _ = get_triangle_indices(m)

        def build_metric(chunk: Chunk) -> Floats:
            return family.build_separation_constraints(chunk.y)[0] * ~get_marks(chunk)[:, None]

        def compute_gram(chunk: Chunk) -> tuple[Floats]:
            metric = build_metric(chunk)
            weights = np.einsum("can,cbn->abn", metric, metric)[first, second]
            return (chunk.X.compute_gram(flatten_batch_axes(weights)),)

        untransformed = marked.with_coding(self.untransformed_coding)
        grams = untransformed.coding.reduce_matrices(marked.sum_chunks(compute_gram)[0])
        [gram] = unpack_information(grams, m)
        dependence = find_dependence(untransformed, gram, build_metric, self._order_columns(gram))
        vectors = dependence.residuals[dependence.is_aliased].reshape(-1, len(gram))
        pivots, errors = dependence.columns[dependence.is_aliased], np.zeros_like(vectors)
        if len(pivots) and basis.error_amplification.max() > 1:
            vectors, errors = _convert_to_working_basis(vectors, pivots, basis, np.sqrt(gram.diagonal()))
        errors += np.abs(vectors) * (1e-10 + 1e-15 * np.tile(basis.error_amplification, m))
        return NullSpace(self._add_auxiliary(Directions(vectors, errors)), pivots)

    def _add_auxiliary(self, directions: Directions) -> Directions:
        """Append the parameters that no constraint involves."""
        return Directions._make(
            np.pad(part, [(0, 0), (0, self.layout.auxiliary_count)]) for part in directions
        )

    def build_faces(self, null_space: NullSpace, marked: Dataset) -> Faces:
        """Express the marked constraints in the coordinates of the null space."""
        family, coding, directions = self.family, self.dataset.coding, self._remove_weighting(null_space)

        def project_chunk(chunk: Chunk) -> tuple[Ints, Ints, Floats]:
            rows, offsets = np.nonzero(get_marks(chunk).T)
            row_contrasts = family.build_separation_constraints(chunk.y)[0][offsets, :, rows].T
            return rows + chunk.start, offsets, directions.project_rows(chunk.X[rows], coding, row_contrasts)

        rows, offsets, values = map(np.concatenate, zip(*marked.map_chunks(project_chunk)))
        # A geometric mean, so that one high-leverage row does not flatten the others.
        log_sizes = np.log(np.abs(values), where=values != 0, out=np.zeros_like(values)).sum(axis=0)
        scale = np.exp(log_sizes / np.maximum(np.count_nonzero(values, axis=0), 1))
        vectors, vector_index = find_unique_rows(normalize_rows(values / scale))
        scaled = NullSpace(directions.divide(scale), null_space.pivots)
        return Faces(ConstraintIndices(rows, offsets), vectors, vector_index, scaled)

    def _order_columns(self, gram: Floats) -> Ints:
        """Pivot, so that the columns that stay in the limiting model are far from dependent.

        In their own order they need not be: low-degree polynomial contrasts are nearly dependent on a run of
        levels. Columns that a basis replaces come last, which keeps each change of basis triangular.
        """
        is_replaced = np.isin(self.basis.retained_columns, self.basis.residual_columns)
        if self._unweighted_basis:
            is_replaced[self._unweighted_basis.residual_columns] = True
        is_replaced = np.tile(is_replaced, self.layout.predictor_count)
        others = np.flatnonzero(~is_replaced)
        return np.append(others[find_pivot_order(gram[np.ix_(others, others)])], np.flatnonzero(is_replaced))

    @cached_property
    def _unweighted_basis(self) -> Basis | None:
        """The basis that equally weighted rows would have had; None if the working basis is untransformed."""
        if self.basis.error_amplification.max(initial=1) == 1:
            return None
        dataset = self.dataset.with_coding(self.untransformed_coding)
        dependence = find_dependence(dataset, dataset.compute_gram(), lambda c: np.ones((1, 1, len(c.y))))
        return Basis(self.basis.rank, dependence._replace(is_aliased=np.zeros_like(dependence.is_aliased)))

    def _remove_weighting(self, null_space: NullSpace) -> Directions:
        """Return the directions of the same span that `_unweighted_basis` would have given.

        Working columns can all but vanish in heavily weighted rows, which would make the cone degenerate.
        """
        basis, unweighted, (directions, pivots) = self.basis, self._unweighted_basis, null_space
        if unweighted is None:
            return directions
        directions = Directions._make(part[:, : self.layout.coefficient_count] for part in directions)
        predictors, columns = np.divmod(pivots, basis.rank)
        on_model = np.zeros((len(pivots), basis.column_count))
        on_model[:, basis.retained_columns] = unweighted.from_model(np.eye(basis.rank)).T[columns]
        on_working = basis.transform.reduce_column_sums(on_model)
        on_working[np.abs(on_working) < 1e-13 * abs(basis.transform).reduce_column_sums(np.abs(on_model))] = 0
        contrasts = np.zeros(directions.vectors.shape)
        contrasts.reshape(len(pivots), -1, basis.rank)[np.arange(len(pivots)), predictors] = on_working
        mixing = directions.project_contrasts(contrasts).T
        errors = _solve_unit_lower(-np.abs(mixing), directions.rounding_error_bound)
        return self._add_auxiliary(Directions(_solve_unit_lower(mixing, directions.vectors), errors))


def get_marks(chunk: Chunk) -> Bools:
    """Return the (constraints, rows) mask of a marked dataset's chunk."""
    assert chunk.separated is not None
    return chunk.separated


def _convert_to_working_basis(
    vectors: Floats, pivots: Ints, basis: Basis, norms: Floats
) -> tuple[Floats, Floats]:
    """Return the same span in working coefficients, again in echelon form, and its rounding errors."""
    inverse = basis.from_model(np.eye(basis.column_count)[basis.retained_columns])
    working = (vectors.reshape(-1, basis.rank) @ inverse).reshape(vectors.shape)
    # An entry is as uncertain as the largest terms that cancel beside it.
    cancelled = (np.abs(vectors) @ norms)[:, None] / np.where(norms > 0, norms, np.inf)
    sizes = np.maximum(np.abs(vectors), cancelled * (vectors != 0))
    sizes = (sizes.reshape(-1, basis.rank) @ np.abs(inverse)).reshape(vectors.shape)
    working[np.abs(working) < 1e-14 * sizes] = 0
    errors = _solve_unit_lower(-np.abs(working[:, pivots]), 1e-14 * sizes)
    working = _solve_unit_lower(working[:, pivots], working)
    working[np.abs(working) < errors] = 0
    working[:, pivots], errors[:, pivots] = np.eye(len(pivots)), 0
    # A residual that happens to be zero in some row still has the rounding of the terms that cancelled.
    terms = abs(basis.transform).expand_coefficients(np.abs(working).reshape(-1, basis.rank))
    return working, errors + 4e-15 * terms[:, basis.retained_columns].reshape(working.shape)
