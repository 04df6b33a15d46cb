"""The one-step change in an estimate when one cluster is deleted.

In coordinates where the information is the identity, the change d solves (I − A)d = s for the cluster's
information A and score s. With A = Z'Z, Woodbury's identity gives d from I − ZZ', the smaller system if the
cluster has fewer rows than there are parameters. Clusters of equal size are solved as one batch. Where
A is small, as it is for most clusters of a large dataset, a few terms of the power series in A give d.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg

from glmkit._typing import Bools, Floats, Ints
from glmkit.covariance.clusters import ClusterParts, Products
from glmkit.covariance.scores import GroupSums, reduce_scores, renumber_groups
from glmkit.design.blocks import TILE_CELLS, DenseBlock, split_row_range
from glmkit.design.groups import GroupBoundaries, argsort_codes
from glmkit.design.matrix import Coding
from glmkit.design.packing import unpack_information
from glmkit.design.sparse import densify
from glmkit.objectives.linearization import Linearization, LinearizedRows
from glmkit.solver.estimate import Estimate
from glmkit.tolerances import JACKKNIFE_SERIES_ERROR, MAX_SERIES_LEVERAGE, UNIT_LEVERAGE_TOLERANCE

_MIN_GRAM_ROW_COUNT = 256  # a part with this many rows, and more than parameters, is stored as its X'WX
_MAX_DENSE_CLUSTER_CELLS = 2**15  # up to this mean size, dense rows cost less than a sparse matrix for each
_MAX_DENSE_COLUMN_COUNT = 32


class Changes(NamedTuple):
    clusters: Ints
    values: Floats  # (clusters, coordinates)
    is_singular: Bools


def compute_covariance_root(estimate: Estimate) -> Floats:
    """Compute R, as (free parameters, parameters), for which R'R is ``estimate.covariance``."""
    factor = linalg.cholesky(estimate.information, lower=True)
    return estimate.embed(linalg.solve_triangular(factor, np.eye(len(factor)), lower=True))


class JackknifeReducer(NamedTuple):
    """The outer products of (I − A)^−power s, in the coordinates of ``root``.

    In a direction that only the deleted cluster identifies, s and I − A are both zero. The estimate then
    falls back to the null model, which errs toward too large a variance (compare Hansen 2022, "Jackknife
    standard errors for clustered regression"), and changes no contrast that the other clusters identify.
    """

    linearization: Linearization
    root: Floats  # of `compute_covariance_root`
    stored_root: Floats  # the same in the stored columns, as (coordinates × predictors, columns)
    null_distance: Floats  # the estimate less the null model
    power: float

    @classmethod
    def from_estimate(
        cls, estimate: Estimate, linearization: Linearization, power: float = 1.0
    ) -> JackknifeReducer:
        root, coding = compute_covariance_root(estimate), linearization.coding
        by_predictor = root.reshape(len(root) * linearization.predictor_count, coding.column_count)
        stored_root = coding.expand_coefficients(by_predictor)
        return cls(linearization, root, stored_root, _compute_null_distance(estimate, root), power)

    @property
    def min_summed_row_count(self) -> int:
        return max(_MIN_GRAM_ROW_COUNT, self.linearization.parameter_count)

    @property
    def sum_cell_count(self) -> int:
        return self.linearization.parameter_count * (self.linearization.parameter_count + 1)

    def prepare_rows(self, rows: LinearizedRows, clusters: Ints) -> LinearizedRows:
        return LinearizedRows(rows.X, rows.apply_counts(rows.score), rows.apply_counts(rows.weight))

    def sum_rows(self, rows: LinearizedRows, clusters: Ints) -> GroupSums:
        """Compute each cluster's score, followed by its flattened information."""
        order, (starts, sizes) = _sort_rows(clusters)
        rows, column_count = rows.take(order), rows.X.shape[1]
        if column_count <= min(_MAX_DENSE_COLUMN_COUNT, _MAX_DENSE_CLUSTER_CELLS / sizes.mean()):
            rows = rows._replace(X=DenseBlock(Coding(column_count).expand_columns(rows.X).T))
        sums = [
            self._sum_cluster(rows.take(slice(start, start + size))) for start, size in zip(starts, sizes)
        ]
        return GroupSums.from_distinct(clusters[order[starts]], np.reshape(sums, (-1, self.sum_cell_count)))

    def reduce_parts(self, parts: ClusterParts) -> Products:
        return self.sum_changes(self.generate_changes(parts))

    def sum_changes(self, batches: Iterator[Changes], counts: Floats | None = None) -> Products:
        """Sum the changes' outer products, each ``counts[cluster]`` times."""
        matrix, singular_count = np.zeros((len(self.root),) * 2), 0
        for clusters, values, is_singular in batches:
            matrix += np.dot(values.T, values if counts is None else values * counts[clusters, None])
            singular_count += int(is_singular.sum())
        return Products(matrix, singular_count)

    def generate_changes(self, parts: ClusterParts) -> Iterator[Changes]:
        """Yield the changes of all clusters, in batches."""
        if not len(self.root):
            return
        rows, clusters = parts.concatenate_rows()
        order, (starts, sizes) = _sort_rows(clusters)
        codes, large = clusters[order[starts]], parts.sums
        is_large = sizes >= self.min_summed_row_count
        if large.parts:
            is_large |= np.isin(codes, np.concatenate([groups for groups, _ in large.parts]))
        if len(large_rows := order[is_large.repeat(sizes)]):
            large += self.sum_rows(rows.take(large_rows), clusters[large_rows])
        if large.parts:
            large_codes, sums = large.combine()
            totals, size = densify(sums), self.linearization.parameter_count
            information = self.root @ totals[:, size:].reshape(-1, size, size) @ self.root.T
            yield Changes(large_codes, *self._solve_systems(totals[:, :size] @ self.root.T, information))

        by_size = np.flatnonzero(~is_large)[argsort_codes(sizes[~is_large])]
        for first, count in zip(*GroupBoundaries.from_codes(sizes[by_size])):
            size = int(sizes[by_size[first]])
            cell_count = len(self.stored_root) * size
            for batch in split_row_range(count, max(2 * TILE_CELLS // cell_count, min(len(self.root), 16))):
                selected = by_size[first : first + count][batch]
                indices = order[(starts[selected] + np.arange(size)[:, None]).ravel()]
                yield Changes(codes[selected], *self._solve_batch(rows.take(indices), len(selected)))

    def _sum_cluster(self, rows: LinearizedRows) -> Floats:
        linearization = self.linearization
        score = reduce_scores(linearization, rows.X.multiply_transpose(rows.score).reshape(1, -1))
        grams = linearization.coding.reduce_matrices(rows.X.compute_gram(rows.weight))
        return np.append(score, unpack_information(grams, linearization.predictor_count))

    def _solve_batch(self, rows: LinearizedRows, count: int) -> tuple[Floats, Bools]:
        """Solve for ``count`` clusters of equal size, whose ``rows`` are in the order (members, clusters)."""
        m, size = self.linearization.predictor_count, len(self.root)
        X = np.ascontiguousarray(rows.X.multiply_coefficients(self.stored_root)).reshape(size, m, -1)
        scores = np.einsum("prg,rg->pg", X.reshape(size, -1, count), rows.score.reshape(-1, count))
        weights = rows.weight
        if m > 1:  # rotate each row's predictors so that its weight matrix is diagonal
            weights, vectors = np.linalg.eigh(self.linearization.unpack_weights(rows.weight))
            is_rounding = np.abs(weights) < 1e-14 * weights[:, -1:]
            weights, X = np.where(is_rounding, 0.0, weights).T, (vectors.mT @ X.T).T
        X, weights = X.reshape(size, -1, count), weights.reshape(-1, count)

        leverages = np.vecdot(np.einsum("prg,prg->rg", X, X), np.abs(weights), axis=0)  # bound A's norm
        is_small = leverages < MAX_SERIES_LEVERAGE
        changes, is_singular = self._sum_series(scores, X, weights * is_small).T, np.zeros(count, bool)
        # Negative weights need the system of the parameters, whatever the cluster's size.
        system_order = size if weights.min() < 0 else min(size, len(weights))
        remaining = np.flatnonzero(~is_small)
        for part in (
            split_row_range(len(remaining), 2 * TILE_CELLS // system_order**2) if len(remaining) else ()
        ):
            indices = remaining[part]
            changes[indices], is_singular[indices] = self._solve_directly(
                scores.T[indices], np.ascontiguousarray(X.T[indices]), weights.T[indices, :, None]
            )
        return changes, is_singular

    def _sum_series(self, scores: Floats, X: Floats, weights: Floats) -> Floats:
        """Sum the binomial series of (I − A)^−power s. The clusters are the last axis."""
        total, term, index = scores.copy(), scores, 0
        tolerance = JACKKNIFE_SERIES_ERROR**2 * np.vdot(scores, scores)
        while np.vdot(term, term) > tolerance:
            products = np.einsum("prg,pg->rg", X, term) * weights
            term = np.einsum("prg,rg->pg", X, products * ((self.power + index) / (index + 1)))
            total += term
            index += 1
        return total

    def _solve_directly(self, scores: Floats, X: Floats, weights: Floats) -> tuple[Floats, Bools]:
        """Solve the smaller system. It overwrites the (clusters, rows, coordinates) ``X``."""
        if X.shape[1] >= X.shape[2] or weights.min() < 0:
            return self._solve_systems(scores, X.mT @ (X * weights))
        X *= np.sqrt(weights)
        return self._solve_systems(scores, X @ X.mT, X)

    def _solve_systems(
        self, scores: Floats, matrices: Floats, Z: Floats | None = None
    ) -> tuple[Floats, Bools]:
        """Solve with ``matrices`` that are each cluster's A, or ZZ' if ``Z`` is given."""
        # The Frobenius norm bounds the eigenvalues, so few clusters need a decomposition.
        is_regular = (np.einsum("gij,gij->g", matrices, matrices) < 0.99) & (self.power == 1)
        rhs = scores if Z is None else np.matvec(Z, scores)
        systems = np.eye(matrices.shape[1]) - matrices * is_regular[:, None, None]
        solution, is_singular = np.linalg.solve(systems, rhs[:, :, None])[:, :, 0], np.zeros(len(rhs), bool)
        if len(rest := np.flatnonzero(~is_regular)):
            leverages, vectors = np.linalg.eigh(matrices[rest])
            is_unit = leverages > 1 - UNIT_LEVERAGE_TOLERANCE
            exponents = -self.power * np.log1p(-np.where(is_unit, 0.0, leverages))
            if Z is None:
                factors, fallback = np.exp(exponents), self.null_distance
            else:
                is_zero = np.abs(leverages) < 1e-12
                factors = np.where(is_zero, self.power, np.expm1(exponents) / np.where(is_zero, 1, leverages))
                fallback = np.matvec(Z[rest], self.null_distance - scores[rest])
            regular = factors * np.vecmat(rhs[rest], vectors)
            solution[rest] = np.matvec(vectors, np.where(is_unit, np.vecmat(fallback, vectors), regular))
            is_singular[rest] = is_unit.any(axis=1)
        return solution if Z is None else scores + np.vecmat(solution, Z), is_singular


def _compute_null_distance(estimate: Estimate, root: Floats) -> Floats:
    """Compute the part of the estimate that its intercepts and auxiliary parameters cannot account for."""
    layout = estimate.likelihood.layout
    # Without a declared intercept, the null model stands in for a constant column.
    intercepts = estimate.null_coef[None, : layout.coefficient_count]
    if layout.intercept is not None:
        constant = layout.basis.from_model(np.eye(1, layout.basis.column_count, layout.intercept))
        intercepts = np.kron(np.eye(layout.predictor_count), constant)
    vectors = np.vstack([estimate.coef, linalg.block_diag(intercepts, np.eye(layout.auxiliary_count))])
    coordinates = root @ estimate.embed(estimate.reduce(vectors) @ estimate.information).T
    coef, null_space = coordinates[:, 0], coordinates[:, 1:]
    return coef - null_space @ np.linalg.lstsq(null_space, coef)[0]


def _sort_rows(clusters: Ints) -> tuple[Ints, GroupBoundaries]:
    """Return an order of the rows in which each cluster is consecutive, and the clusters in that order."""
    is_hashed = int(clusters.max(initial=0)) >= 2**31  # renumbering is faster than sorting such codes
    order = argsort_codes(renumber_groups(clusters)[0] if is_hashed else clusters)
    return order, GroupBoundaries.from_codes(clusters[order])
