"""The deviance of rows that are left out, at each point of a regularization path."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from glmkit import tolerances
from glmkit._typing import Floats
from glmkit.classification.folds import Folds, select_fractions
from glmkit.design.blocks import get_triangle_indices
from glmkit.design.dataset import Chunk, Dataset
from glmkit.design.packing import compute_predictor_variances, pack_covariance
from glmkit.errors import GlmkitError
from glmkit.families import Family, Hessian
from glmkit.solver.regularization_path import PathPoint, RegularizationPath


class PathScore(NamedTuple):
    alpha: float
    df: float
    deviance: float
    std_error: float
    coef: Floats
    converged: bool


class PathScorer:
    """Scores a path by ``folds``, by approximate leave-one-out, or not at all."""

    def __init__(self, path: RegularizationPath, folds: Folds | None, leaves_one_out: bool) -> None:
        if leaves_one_out and len(path.estimate.coef) > tolerances.MAX_DENSE_COEFFICIENTS:
            limit = tolerances.MAX_DENSE_COEFFICIENTS
            raise GlmkitError(f"cv='loo' takes at most {limit:,} coefficients. Give a number of folds.")
        self.path, self.likelihood, self.leaves_one_out = path, path.estimate.likelihood, leaves_one_out
        dataset = self.likelihood.dataset
        # Giving a fold no weight saves a copy of the other rows, but its loss must then stay finite.
        exclude = (
            _drop_fold if path.has_few_rows or not self.likelihood.family.link.unitless else _unweight_fold
        )
        self.training_sets: list[Dataset] = []
        self.validation_sets: list[Dataset] = []
        if folds:
            for fold in range(folds.fold_count):
                self.training_sets.append(dataset.transform_chunks(partial(exclude, folds, fold)))
                self.validation_sets.append(dataset.transform_chunks(partial(_select_fold, folds, fold)))
        [self.squared_weight] = dataset.sum_chunks(
            lambda chunk: (chunk.compute_weighted_sum(chunk.get_prior_weights()),)
        )

    def score(self, alphas: Floats) -> Iterator[PathScore]:
        total_weight = self.likelihood.total_weight
        for point in self.path.trace(alphas, self.training_sets):
            sums = np.full(3, np.nan)
            if self.validation_sets:
                sums = np.sum(list(map(self._sum_validation, self.validation_sets, point.fold_coef)), axis=0)
            elif self.leaves_one_out:
                sums = self._sum_leave_one_out(point, point.compute_covariance()[None])
            mean = sums[0] / total_weight
            variance = np.maximum(sums[1] - 2 * mean * sums[2] + mean**2 * self.squared_weight, 0.0)
            yield PathScore(
                point.alpha, point.df, mean, np.sqrt(variance) / total_weight, point.coef, point.converged
            )

    def _sum_validation(self, validation: Dataset, coef: Floats) -> Floats:
        family, stored_coef = self.likelihood.family, self.likelihood.expand_coefficients(coef[None])
        return validation.sum_chunks(
            lambda chunk: (_sum_deviances(family, chunk, chunk.compute_predictor(stored_coef)),)
        )[0]

    def _sum_leave_one_out(self, point: PathPoint, covariance: Floats) -> Floats:
        """Score each row's η after one Newton step towards the fit without it."""
        dataset, family = self.likelihood.dataset, self.likelihood.family
        stored_coef, m = self.likelihood.expand_coefficients(point.coef[None]), family.predictor_count
        blocks, indices = pack_covariance(covariance, dataset.coding, m), get_triangle_indices(m)[2]

        def sum_chunk(chunk: Chunk) -> tuple[Floats]:
            eta = chunk.compute_predictor(stored_coef)
            _, score, weight = family.evaluate_rows(chunk.y, eta, Hessian.OBSERVED)
            variance = compute_predictor_variances(chunk.X, blocks) * chunk.get_prior_weights()
            if m == 1:
                shift = variance * score / (1 - variance * weight)
            else:
                V, W = variance[0].T[:, indices], weight[0].T[:, indices]
                shift = np.linalg.solve(np.eye(m) - V @ W, V @ score.T).T
            return (_sum_deviances(family, chunk, eta - shift),)

        return dataset.sum_chunks(sum_chunk)[0]


def _drop_fold(folds: Folds, fold: int, chunk: Chunk) -> Chunk:
    return select_fractions(chunk, 1 - folds.compute_fold_fractions(chunk, fold))


def _unweight_fold(folds: Folds, fold: int, chunk: Chunk) -> Chunk:
    return chunk._replace(weights=chunk.apply_weights(1 - folds.compute_fold_fractions(chunk, fold)))


def _select_fold(folds: Folds, fold: int, chunk: Chunk) -> Chunk:
    return select_fractions(chunk, folds.compute_fold_fractions(chunk, fold))


def _sum_deviances(family: Family, chunk: Chunk, eta: Floats) -> Floats:
    """Sum wd, w²d² and w²d over the observations, for deviances d."""
    loss = family.evaluate_rows(chunk.y, eta, Hessian.NONE).loss[0, 0]
    deviances = 2 * (loss - family.compute_saturated_loss(chunk.y))
    weighted = chunk.get_prior_weights() * deviances
    return chunk.compute_weighted_sum(np.array([deviances, weighted * deviances, weighted]))
