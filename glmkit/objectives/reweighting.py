"""A batch of problems that share their rows and differ in the rows' weights."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmkit._typing import Bools, Floats, Ints
from glmkit.design.blocks import TILE_CELLS, split_row_range
from glmkit.design.dataset import Chunk, Dataset, sum_tuples
from glmkit.design.packing import flatten_batch_axes, unpack_information
from glmkit.families import Hessian
from glmkit.objectives.likelihood import Likelihood
from glmkit.objectives.objective import Evaluation, Objective
from glmkit.objectives.penalties import Penalty

# Returns the non-negative (problems, rows) weights that replace a chunk's own, in the indexed problems.
type WeightReader = Callable[[Chunk, Ints], Floats]

_MIN_TILE_ROW_COUNT = 256


@dataclass(eq=False)
class ReweightedObjective(Objective):
    """The score equations of an exponential family under the weights ``indices``, with a penalty of no rows.

    The value is ½ g'Vg for the gradient g, because weighted losses would need a logarithm for each row and
    problem. An evaluation without a Hessian only chooses a step, so its rows are in single precision.
    """

    likelihood: Likelihood
    penalty: Penalty | None
    covariance: Floats  # V: that of the estimate under the rows' own weights
    read_weights: WeightReader
    indices: Ints
    has_exact_hessian: bool = True
    hessian_cost: float = 0.0

    @property
    def metric(self) -> Floats:
        return self.likelihood.metric

    def select_problems(self, mask: Bools) -> Objective:
        return replace(self, indices=self.indices[mask])

    def evaluate(self, coef: Floats, hessian: Hessian = Hessian.OBSERVED) -> Evaluation:
        likelihood, read_weights, indices = self.likelihood, self.read_weights, self.indices
        family, coding = likelihood.family, likelihood.dataset.coding
        # At a common start the problems share their row derivatives, which broadcast.
        stored_coef = likelihood.expand_coefficients(coef[:1] if (coef == coef[0]).all() else coef)
        tile_row_count = max(TILE_CELLS // (2 * len(coef) * family.predictor_count), _MIN_TILE_ROW_COUNT)

        dtype: np.dtype[Any] = np.dtype(np.float32 if hessian is Hessian.NONE else np.float64)

        def evaluate_tile(tile: Chunk) -> tuple[Floats, ...]:
            weights, eta = read_weights(tile, indices)[:, None], tile.compute_predictor(stored_coef)
            y, eta = tile.y.astype(dtype, copy=False), eta.astype(dtype, copy=False)
            if family.is_canonical and not family.has_class_codes:
                loss, score, weight, _ = family.compute_canonical_derivatives(y, eta, False, False)
            else:
                loss, score, weight = family.evaluate_rows(y, eta, hessian)
            # It is NaN outside the link's domain.
            value = np.zeros(len(weights)) + 0 * (loss.sum(axis=(1, 2)) if loss.size else 0)
            score = tile.X.multiply_transpose(flatten_batch_axes(score * weights))
            if hessian is Hessian.NONE:
                return value, score
            return value, score, tile.X.compute_gram(flatten_batch_axes(weight * weights))

        def evaluate_chunk(chunk: Chunk) -> tuple[Floats, ...]:
            return sum_tuples(
                evaluate_tile(chunk.take(rows)) for rows in split_row_range(len(chunk.y), tile_row_count)
            )

        value, score, *grams = likelihood.dataset.sum_chunks(evaluate_chunk)
        matrices = (
            unpack_information(coding.reduce_matrices(grams[0]), family.predictor_count) if grams else None
        )
        evaluation = Evaluation(coef, value, -coding.reduce_column_sums(score).reshape(coef.shape), matrices)
        if self.penalty:
            evaluation = self.penalty.adjust_derivatives(likelihood, evaluation, 1.0)
        gradient = evaluation.gradient
        return evaluation._replace(value=value + np.vecdot(gradient @ self.covariance, gradient) / 2)


def reweight_dataset(dataset: Dataset, read_weights: WeightReader, index: int) -> Dataset:
    """Return the dataset of one problem, without its rows of weight zero."""

    def reweight_chunk(chunk: Chunk) -> Chunk:
        [weights] = read_weights(chunk, np.array([index]))
        chunk = chunk._replace(weights=weights, replicate_weights=None)
        return chunk if weights.all() else chunk.take(np.flatnonzero(weights))

    return dataset.transform_chunks(reweight_chunk)
