"""Batches of symmetric matrices that should be positive definite."""

import math

import numpy as np
from scipy.linalg import lapack

from glmkit._typing import Bools, Floats

_MAX_BATCHED_ORDER = 24  # above it, a loop over LAPACK's Cholesky routines beats NumPy's batched LU


def solve_symmetric(matrices: Floats, rhs: Floats) -> Floats:
    """Solve for (batch, k, order) right-hand sides, regularizing as `factorize_cholesky` does."""
    if len(matrices) > 1 and matrices.shape[1] <= _MAX_BATCHED_ORDER:
        try:
            # LU's pivots, unlike Cholesky's, depend on the columns' units.
            scale = 1 / np.sqrt(matrices.diagonal(axis1=1, axis2=2)[:, None])
            solution = scale * np.linalg.solve(matrices * scale * scale.mT, (rhs * scale).mT).mT
            if (np.vecdot(solution, rhs) >= 0).all():
                return solution
        except np.linalg.LinAlgError:
            pass
    solution = np.empty(rhs.shape)
    for output, matrix, vectors in zip(solution, matrices, rhs):
        output[:] = solve_cholesky(factorize_cholesky(matrix), vectors)
    return solution


def factorize_cholesky(matrix: Floats) -> Floats:
    """Return the lower Cholesky factor, after adding the least multiple of the diagonal that gives one.

    This is the modified factorization of Nocedal and Wright (2006, section 3.4). It is NaN if none does.
    """
    factor, failed = lapack.dpotrf(matrix.T, True, False)
    for multiple in (1e-13, 1e-9, 1e-5, 1.0):
        if not failed:
            break
        diagonal = np.where(matrix.diagonal() > 0, matrix.diagonal(), 1.0)
        factor, failed = lapack.dpotrf(matrix + np.diag(multiple * diagonal), True, False)
    return np.full_like(matrix, np.nan) if failed else factor


def solve_cholesky(factor: Floats, rhs: Floats) -> Floats:
    """Solve along the last axis of ``rhs``, given the result of `factorize_cholesky`."""
    if not rhs.size:
        return rhs
    return lapack.dpotrs(factor, rhs.reshape(-1, len(factor)).T, True)[0].T.reshape(rhs.shape)


def invert_symmetric(matrices: Floats) -> tuple[Floats, Floats]:
    """Return the inverses and half the log determinants; NaN for a matrix that is not positive definite."""
    if not matrices.size or (len(matrices) > 1 and matrices.shape[1] <= _MAX_BATCHED_ORDER // 2):
        try:
            factors = np.linalg.cholesky(matrices).mT  # upper triangles, which LU does not permute
            roots = np.linalg.inv(factors)
            return roots @ roots.mT, np.log(factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
        except np.linalg.LinAlgError:
            pass
    roots = np.empty(matrices.shape)
    for root, matrix in zip(roots, matrices):
        factor, failed = lapack.dpotrf(matrix.T, True)
        root[:] = np.nan if failed else lapack.dtrtri(factor, True, overwrite_c=True)[0]
    return roots.mT @ roots, -np.log(roots.diagonal(axis1=1, axis2=2)).sum(axis=1)


def are_positive_definite(matrices: Floats) -> Bools:
    try:
        return np.isfinite(np.linalg.cholesky(matrices)[:, -1, -1])
    except np.linalg.LinAlgError:
        factors = (lapack.dpotrf(matrix.T, True) for matrix in matrices)
        return np.array([not failed and math.isfinite(factor[-1, -1]) for factor, failed in factors])
