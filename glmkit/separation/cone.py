"""Polyhedral cones {z : faces @ z ≥ 0}: the directions in which a likelihood is non-decreasing."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from scipy import optimize, sparse

from glmkit._typing import Bools, Floats, Ints

_ZERO_TOLERANCE = 1e-9  # for products of unit vectors
_MIN_TOLERANCE = 1e-13  # the same where their only error is that of the products
_WORKING_SET_INCREMENT = 400  # constraints added to a working set in each iteration
_QUERY_BATCH_SIZE = 2000  # vectors that share certificates in `Cone.is_in_dual_cone`


def normalize_rows(vectors: Floats) -> Floats:
    """Scale each nonzero row to unit length."""
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.where(norms > 0, norms, 1)


def find_unique_rows(vectors: Floats) -> tuple[Floats, Ints]:
    """Return the unique rows of the unit ``vectors``, and each row's index among them."""
    _, first_indices, inverse = np.unique(_hash_rows(vectors), return_index=True, return_inverse=True)
    return vectors[first_indices], inverse


def _hash_rows(vectors: Floats) -> NDArray[np.complex128]:
    """Hash each row as two random projections."""
    weights = np.random.default_rng(0).uniform(1, 2, (2, vectors.shape[1]))
    real, imaginary = (np.einsum("nk,k->n", np.ascontiguousarray(vectors), row) for row in weights)
    return real + 1j * imaginary


def find_separating_direction(
    faces: Floats, initial_direction: Floats, error_bound: float, is_equality: Bools | None = None
) -> tuple[Bools, Floats]:
    """Find the direction that makes the most faces positive and none negative. Return both.

    ``faces`` are unit vectors or zero, to within ``error_bound``. Those marked ``is_equality`` stay zero.
    """
    is_equality = np.zeros(len(faces), bool) if is_equality is None else is_equality.copy()
    while True:
        null_basis = _compute_null_space(faces[is_equality], error_bound)
        reduced = faces @ null_basis.T
        is_equality |= np.linalg.norm(reduced, axis=1) <= error_bound
        if is_equality.all():
            return ~is_equality, np.zeros(faces.shape[1])
        is_implicit, direction = _find_implicit_equalities(
            normalize_rows(reduced[~is_equality]), null_basis @ initial_direction
        )
        if not is_implicit.any():
            return ~is_equality, direction @ null_basis
        # The linear program is solved to a tolerance, so repeat it within the exact null space.
        is_equality[np.flatnonzero(~is_equality)[is_implicit]] = True


def _compute_null_space(vectors: Floats, tolerance: float) -> Floats:
    identity = np.eye(vectors.shape[1])
    if not len(vectors):
        return identity
    in_support = vectors.any(axis=0)  # the other coordinates are not rotated, which keeps faces sparse
    _, singular_values, right_vectors = np.linalg.svd(np.linalg.qr(vectors[:, in_support], mode="r"))
    rank = np.count_nonzero(singular_values > tolerance * singular_values.max(initial=0))
    return np.vstack([right_vectors[rank:] @ identity[in_support], identity[~in_support]])


def _find_implicit_equalities(faces: Floats, initial_direction: Floats) -> tuple[Bools, Floats]:
    """Mark some faces that are zero throughout the cone. If there are none, return an interior direction."""

    def find_violations(direction: Floats) -> Bools:
        return faces @ direction <= 1e-13 * np.linalg.norm(direction)

    if not (is_violated := find_violations(initial_direction)).any():
        return is_violated, initial_direction
    direction = np.linalg.lstsq(faces, np.ones(len(faces)))[0]
    in_working_set = np.zeros(len(faces), bool)
    while (is_violated := find_violations(direction)).any():
        if (is_violated & in_working_set).any():
            return is_violated & in_working_set, direction
        candidates = np.flatnonzero(~in_working_set)
        in_working_set[candidates[np.argsort(faces[candidates] @ direction)[:_WORKING_SET_INCREMENT]]] = True
        is_positive, direction = _maximize_positive_faces(faces[in_working_set])
        if not is_positive.all():
            in_working_set[in_working_set] = ~is_positive
            return in_working_set, direction
    return is_violated, direction


def _maximize_positive_faces(faces: Floats) -> tuple[Bools, Floats]:
    """Maximize Σt subject to faces @ z ≥ t and 0 ≤ t ≤ 1. At the optimum, every t is 0 or 1."""
    face_count, dimension = faces.shape
    result = optimize.linprog(
        np.concatenate([np.zeros(dimension), -np.ones(face_count)]),
        A_ub=sparse.hstack([sparse.coo_array(-faces), sparse.eye_array(face_count)]),
        b_ub=np.zeros(face_count),
        bounds=[(None, None)] * dimension + [(0, 1)] * face_count,
    )
    if result.x is None:  # no certificate of separation: the caller iterates further, and tests again
        return np.zeros(face_count, bool), np.zeros(dimension)
    return result.x[dimension:] > 0.5, result.x[:dimension]


def _solve_nonnegative_least_squares(faces: Floats, vector: Floats) -> Floats:
    """Return the weights. SciPy's `nnls` can stop early on degenerate faces, so check the KKT conditions."""
    weights, _ = optimize.nnls(faces.T, vector, maxiter=100 * len(faces))
    gradient = faces @ (vector - weights @ faces)
    if np.abs(np.where(weights > 0, gradient, np.maximum(gradient, 0))).max() <= 1e-13 * (1 + weights.sum()):
        return weights
    return optimize.lsq_linear(faces.T, vector, (0, np.inf), method="bvls", tol=1e-14).x


class Cone(NamedTuple):
    """A cone with a nonempty interior."""

    faces: Floats  # unit normals; queries are fastest if those nearest to `interior_point` come first
    interior_point: Floats
    error_bound: float  # a bound on each face's rounding error
    is_redacted: bool = False  # whether this is a superset of the exact cone, without faces that reveal rows
    error_axes: Floats | None = None  # the vectors that a face's large errors are sums of; None if unknown

    @property
    def _tolerance(self) -> float:
        """The distance from the dual cone, in any direction, that counts as zero.

        An origin M standard deviations from a column's values makes the intercept's contrast equal to that
        column's to within 1/M. The tolerance decreases with M, so that the two keep their own signs.
        """
        if self.error_axes is None:
            return max(self.error_bound, _ZERO_TOLERANCE)
        return max(_ZERO_TOLERANCE * min(1e-10 / self.error_bound, 1), _MIN_TOLERANCE)

    def compute_signs(self, vectors: Floats) -> Floats:
        """Return the sign of each vector's product with the interior: 0, ±1, or NaN where it varies."""
        if self.is_redacted:
            # Its axes have the units of the model's columns, so one large entry could hide the others within
            # the tolerance. Only the sign matters in a coordinate that no face couples with another.
            is_coupled = self.faces[np.count_nonzero(self.faces, axis=1) > 1].any(axis=0)
            vectors = np.where(is_coupled, vectors, np.sign(vectors))
        nonzero_indices = np.flatnonzero(vectors.any(axis=1))
        units, inverse = find_unique_rows(normalize_rows(vectors[nonzero_indices]))
        candidates = np.where(units @ self.interior_point < 0, -1.0, 1.0)
        signs = np.zeros(len(vectors))
        signs[nonzero_indices] = np.where(
            self.is_in_dual_cone(units * candidates[:, None]), candidates, np.nan
        )[inverse]
        return signs

    def is_in_dual_cone(self, vectors: Floats) -> Bools:
        """Test which unit vectors are in the dual cone: by Farkas' lemma, nonnegative sums of faces."""
        is_spanned = np.zeros(len(vectors), bool)
        if len(vectors) > _WORKING_SET_INCREMENT:  # training rows are themselves faces
            is_spanned = np.isin(_hash_rows(vectors), _hash_rows(self.faces))
            is_spanned |= self._test_inner_approximation(vectors)
        cone, unresolved = self._relax_dual_cone(vectors[~is_spanned])
        batches = (
            unresolved[k : k + _QUERY_BATCH_SIZE] for k in range(0, len(unresolved), _QUERY_BATCH_SIZE)
        )
        is_spanned[~is_spanned] = np.concatenate([np.zeros(0, bool), *map(cone._test_membership, batches)])
        return is_spanned

    def _relax_dual_cone(self, vectors: Floats) -> tuple[Cone, Floats]:
        """Add a coordinate, which lets each vector move within the convex hull of ±`error_axes`."""
        if self.error_axes is None or not len(self.error_axes):
            return self, vectors

        def append_column(matrix: Floats, value: float) -> Floats:
            return np.column_stack([matrix, np.full(len(matrix), value)])

        axes = append_column(np.vstack([self.error_axes, -self.error_axes]), self.error_bound)
        faces = np.vstack([normalize_rows(axes), append_column(self.faces, 0.0)])
        return self._replace(faces=faces), append_column(vectors, self.error_bound)

    def _test_membership(self, vectors: Floats) -> Bools:
        is_spanned, pending = np.zeros(len(vectors), bool), np.arange(len(vectors))
        while len(pending):
            batch = vectors[pending]
            support, residual = self.decompose(batch[0])
            # The residual certifies non-membership, and the support membership, for other vectors too.
            if (distance := np.linalg.norm(residual)) > self._tolerance:
                is_resolved = batch @ residual > max(1e-4 * distance, self._tolerance)
            else:
                weights = batch @ np.linalg.pinv(self.faces[support])
                errors = np.maximum(weights, 0) @ self.faces[support] - batch
                is_spanned[pending] = is_resolved = np.vecdot(errors, errors) <= self._tolerance**2
                is_spanned[pending[0]] = True
            pending = pending[1:][~is_resolved[1:]]
        return is_spanned

    def _test_inner_approximation(self, vectors: Floats) -> Bools:
        """Test which vectors are in a cone over a cross-polytope that is inscribed in the dual cone.

        This vectorized sufficient condition saves most least-squares problems when there are many vectors.
        """
        if not 1 < len(self.interior_point) <= len(vectors) // 100:
            return np.zeros(len(vectors), bool)
        axis = self.interior_point / np.linalg.norm(self.interior_point)
        complement = _compute_null_space(axis[None], _ZERO_TOLERANCE)
        min_heights = np.zeros(len(vectors))
        for vertex in (*complement, *-complement):
            heights = (
                height
                for height in 3.0 ** np.arange(-9, 4)
                if self.is_in_dual_cone(normalize_rows((vertex + height * axis)[None]))[0]
            )
            min_heights += next(heights, 1e300) * np.maximum(vectors @ vertex, 0)
        return vectors @ axis > min_heights

    def decompose(self, vector: Floats) -> tuple[Ints, Floats]:
        """Project ``vector`` onto the dual cone. Return the indices of the faces used, and the residual."""
        if len(self.faces) <= 1:
            weights = np.maximum(self.faces @ vector, 0.0)
            return np.flatnonzero(weights), vector - weights @ self.faces
        working_set = np.arange(min(len(self.faces), _WORKING_SET_INCREMENT + len(vector)))
        while True:
            weights = _solve_nonnegative_least_squares(self.faces[working_set], vector)
            residual = vector - weights @ self.faces[working_set]
            distance = np.linalg.norm(residual)
            gradient = self.faces @ residual if distance > self._tolerance else np.zeros(len(self.faces))
            gradient[working_set] = 0
            if not len(violators := np.flatnonzero(gradient > self._tolerance * distance + 1e-15)):
                return working_set[weights > 1e-12], residual
            additions = violators[np.argsort(-gradient[violators])[:_WORKING_SET_INCREMENT]]
            working_set = np.concatenate([working_set, additions])

    def remove_redundant_faces(self) -> Cone:
        """Return the same cone without its redundant faces."""
        retained, pending = self.faces[:0], self.faces
        while len(pending):
            batch_size = max(len(retained), 16)
            retained, pending = np.vstack([retained, pending[:batch_size]]), pending[batch_size:]
            pending = pending[~self._replace(faces=retained).is_in_dual_cone(pending)]
        for index in reversed(range(len(retained))):
            others = np.delete(retained, index, axis=0)
            if len(others) and self._replace(faces=others).is_in_dual_cone(retained[index][None])[0]:
                retained = others
        return self._replace(faces=retained)
