"""Near-linear dependence among columns, and the residuals that replace the dependent ones.

X'WX squares X's condition number, so its Cholesky factor is trusted only for columns with a large relative
pivot. Each other column is replaced by its residual on those before it, computed from the rows. That is as
accurate as a QR factorization, costs nothing on ordinary data, and leaves factors as codes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from glmkit._typing import Bools, Floats, Ints
from glmkit.design.dataset import Chunk, Dataset
from glmkit.tolerances import ALIASED_RESIDUAL, RESIDUALIZE_PIVOT

type RowMetric = Callable[[Chunk], Floats]  # C as (c, m, rows): a row's squared norm is |Cη|²
# From combinations of columns to their inner products with every column, and with each other.
type _InnerProducts = Callable[[Floats], tuple[Floats, Floats]]


class Dependence(NamedTuple):
    """The columns that depend on others, and the residual of each as a combination of columns."""

    columns: Ints
    residuals: Floats  # (columns, all columns), with a 1 at the column itself
    is_aliased: Bools  # whether the residual is zero in every row
    error_amplification: Floats  # the norm of the terms that cancel in a residual, over its own norm


NO_DEPENDENCE = Dependence(np.zeros(0, int), np.zeros((0, 0)), np.zeros(0, bool), np.zeros(0))


def is_well_conditioned(gram: Floats, min_pivot: float = RESIDUALIZE_PIVOT) -> bool:
    """Return whether every relative pivot of the Cholesky factorization exceeds ``min_pivot``."""
    factor, failed = lapack.dpotrf(gram, lower=True)
    return not failed and bool((factor.diagonal() ** 2 > min_pivot * gram.diagonal()).all())


def find_pivot_order(gram: Floats) -> Ints:
    """Order the columns by a Cholesky factorization with complete pivoting, whatever their units."""
    if not len(gram):
        return np.zeros(0, int)
    scale = np.where(gram.diagonal() > 0, gram.diagonal(), np.inf) ** -0.5
    correlations = gram * scale * scale[:, None]
    # Ties go to the earlier column, as they do without pivoting.
    np.fill_diagonal(correlations, (scale > 0) * (1 + np.linspace(1e-10, 0, len(gram))))
    return lapack.dpstrf(correlations, tol=1e-9, lower=True)[1] - 1


def find_dependence(
    dataset: Dataset, gram: Floats, metric: RowMetric, order: Ints | None = None
) -> Dependence:
    """Find the coefficients that the rows determine poorly or not at all.

    ``gram`` is the sum of (C⊗x)'(C⊗x) over rows. Each column is regressed on those before it in ``order``,
    which is also the order of the result.
    """
    order = np.arange(len(gram)) if order is None else order
    gram, inverse_order = gram[np.ix_(order, order)], np.argsort(order)
    if is_well_conditioned(gram):
        return NO_DEPENDENCE

    def compute_inner_products(combinations: Floats) -> tuple[Floats, Floats]:
        cross, square = _compute_inner_products(dataset, combinations.take(inverse_order, axis=1), metric)
        return cross.take(order, axis=1), square

    excluded = np.zeros(len(gram), bool)
    while True:
        columns, residuals, is_aliased, amplification = _residualize_columns(
            gram, compute_inner_products, excluded
        )
        # A column can seem independent while one that it depends on is being replaced, as `year - 2000` does
        # of `year`. Others must not be regressed on it, or it would take part of their coefficients.
        aliased = columns[is_aliased]
        if excluded[aliased].all() or np.count_nonzero(residuals[:, aliased]) == len(aliased):
            return Dependence(
                order[columns], residuals.take(inverse_order, axis=1), is_aliased, amplification
            )
        excluded[aliased] = True


def _residualize_columns(gram: Floats, compute_inner_products: _InnerProducts, excluded: Bools) -> Dependence:
    """Replace dependent columns by their residuals, repeatedly. Nothing is regressed on the ``excluded``."""
    size, norms = len(gram), np.sqrt(np.maximum(gram.diagonal(), 0))
    columns, residuals = np.zeros(0, int), np.zeros((0, size))
    is_zero, current, is_dependent = np.zeros(size, bool), gram, ~_select_independent(gram, ~excluded)
    for _ in range(8):
        added = np.flatnonzero(is_dependent & (np.bincount(columns, minlength=size) == 0))
        columns = np.concatenate([columns, added])
        residuals = np.vstack([residuals, (added[:, None] == np.arange(size)).astype(float)])
        residuals = _regress(current, ~is_dependent & ~is_zero, columns, residuals, is_dependent[columns])

        cross, square = compute_inner_products(residuals)
        residual_norms, cancelled = np.sqrt(square.diagonal()), np.abs(residuals) @ norms
        is_zero[columns] = residual_norms <= ALIASED_RESIDUAL * cancelled
        current = gram.copy()
        current[columns], current[:, columns] = cross, cross.T
        current[np.ix_(columns, columns)] = square
        is_dependent = ~is_zero & ~_select_independent(current, ~is_zero & ~excluded)
        if not is_dependent.any():
            break

    is_aliased = is_zero[columns]
    if cancelled[is_aliased].any():  # otherwise they are empty columns
        # An exact dependence should name only the columns that take part in it, and no rounding errors.
        independent = ~is_dependent & ~is_zero
        residuals = _regress(current, independent, columns, residuals, is_aliased)
        errors = 1e-14 * cancelled[:, None] * _compute_sensitivities(current, independent, columns, residuals)
        is_spurious = is_aliased[:, None] & (np.abs(residuals) < errors)
        needs_refit = np.abs(residuals * is_spurious) @ norms > 1e-15 * cancelled
        residuals[is_spurious] = 0
        if needs_refit.any():
            cross = compute_inner_products(residuals[needs_refit])[0]
            residuals[needs_refit] = _refit_aliases(gram, columns[needs_refit], residuals[needs_refit], cross)
    # Nor should the other residuals have negligible terms, which would turn their exact zeros into noise.
    is_negligible = np.abs(residuals) * norms < 1e-5 * residual_norms[:, None]
    residuals[is_negligible & ~is_aliased[:, None] & (np.arange(size) != columns[:, None])] = 0
    order, amplification = np.argsort(columns), cancelled / np.where(is_aliased, np.inf, residual_norms)
    return Dependence(columns[order], residuals[order], is_aliased[order], amplification[order])


def _select_independent(gram: Floats, candidates: Bools) -> Bools:
    """Select the candidates that have a large pivot after the selected ones before them."""
    selected = candidates & (gram.diagonal() > 0)
    min_pivots = RESIDUALIZE_PIVOT * gram.diagonal()[selected]
    selected[selected] = _factorize_skipping(gram[selected][:, selected], min_pivots)[0]
    return selected


def _factorize_skipping(gram: Floats, min_pivots: Floats) -> tuple[Bools, Floats]:
    """Compute a Cholesky factor that skips small pivots; recursively by halves, to stay inside BLAS."""
    factor, failed = lapack.dpotrf(gram, lower=True)
    if not failed and (factor.diagonal() ** 2 > min_pivots).all():
        return np.ones(len(gram), bool), factor
    if len(gram) == 1:
        return np.zeros(1, bool), np.zeros((0, 0))
    half = len(gram) // 2
    first, top = _factorize_skipping(gram[:half, :half], min_pivots[:half])
    side = blas.dtrsm(1.0, top, gram[:half, half:][first], lower=True).T
    second, bottom = _factorize_skipping(gram[half:, half:] - side @ side.T, min_pivots[half:])
    k, factor = len(top), np.zeros((len(top) + len(bottom),) * 2)
    factor[:k, :k], factor[k:, :k], factor[k:, k:] = top, side[second], bottom
    return np.concatenate([first, second]), factor


def _regress(gram: Floats, independent: Bools, columns: Ints, residuals: Floats, selected: Bools) -> Floats:
    """Subtract from the ``selected`` residuals their least-squares fit on earlier ``independent`` columns.

    In ``gram``, the residuals take the place of their columns.
    """
    targets = columns[selected]
    factor = np.linalg.cholesky(gram[independent][:, independent])
    half_solution = blas.dtrsm(1.0, factor, gram[:, targets][independent], lower=True)
    half_solution[np.flatnonzero(independent)[:, None] > targets] = 0
    slopes = np.zeros(residuals.shape)
    slopes[np.ix_(selected, independent)] = blas.dtrsm(1.0, factor.T, half_solution).T
    return residuals - _substitute_residuals(slopes, columns, residuals)


def _substitute_residuals(weights: Floats, columns: Ints, residuals: Floats) -> Floats:
    """Express combinations of columns and residuals in the original columns alone."""
    original = weights.copy()
    original[:, columns] = 0
    return original + weights[:, columns] @ residuals


def _compute_sensitivities(gram: Floats, independent: Bools, columns: Ints, residuals: Floats) -> Floats:
    """Compute how far each column's slope can change when the regressand changes by a norm of 1."""
    factor = np.linalg.cholesky(gram[independent][:, independent])
    root = np.zeros((len(factor), len(gram)))
    root[:, independent] = lapack.dtrtri(factor, lower=True)[0]
    return np.linalg.norm(_substitute_residuals(root, columns, residuals), axis=0)


def _refit_aliases(gram: Floats, columns: Ints, residuals: Floats, cross_products: Floats) -> Floats:
    """Refit each dependence on the columns left in it, whose errors the removed terms had offset."""
    for column, residual, cross in zip(columns, residuals, cross_products):
        support = np.setdiff1d(np.flatnonzero(residual), column)
        scale = gram.diagonal()[support] ** -0.5
        scaled = gram[np.ix_(support, support)] * scale * scale[:, None]
        residual[support] -= scale * np.linalg.lstsq(scaled, scale * cross[support], rcond=1e-14)[0]
    return residuals


def _compute_inner_products(
    dataset: Dataset, combinations: Floats, metric: RowMetric
) -> tuple[Floats, Floats]:
    count = len(combinations)
    stored_coef = dataset.coding.expand_coefficients(combinations.reshape(count, -1, dataset.column_count))

    def compute_on_chunk(chunk: Chunk) -> tuple[Floats, Floats]:
        root = metric(chunk)
        values = np.einsum("cmn,kmn->kcn", root, chunk.compute_predictor(stored_coef, offset=False))
        weighted = np.einsum("cmn,kcn->kmn", root, values)
        flattened = values.reshape(count, -1)
        return chunk.X.multiply_transpose(weighted.reshape(-1, weighted.shape[-1])), flattened @ flattened.T

    cross, square = dataset.sum_chunks(compute_on_chunk)
    return dataset.coding.reduce_column_sums(cross).reshape(count, -1), square
