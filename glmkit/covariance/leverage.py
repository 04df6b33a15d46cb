"""The influence of one observation on a fit. A row with a count stands for that many such observations."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glmkit._typing import Bools, Floats
from glmkit.design.blocks import get_triangle_indices
from glmkit.design.dataset import Chunk
from glmkit.design.packing import compute_predictor_variances, pack_covariance
from glmkit.errors import GlmkitError
from glmkit.objectives.likelihood import UnitScores
from glmkit.solver.estimate import Estimate
from glmkit.tolerances import UNIT_LEVERAGE_TOLERANCE


class Leverage(NamedTuple):
    """The diagonal of the hat matrix; with m linear predictors, its m-by-m diagonal blocks."""

    scores: UnitScores
    variance: Floats  # of η at unit dispersion, packed
    tolerance: float  # how near to 1 a leverage of exactly 1 is computed

    @property
    def hat(self) -> Floats:
        return compute_product_traces(self.scores.weight, self.variance, len(self.scores.score))

    def inflate_scores(self, power: float) -> tuple[Floats, Bools]:
        """Compute (1 − h)^−power × the score, and which rows have a leverage of 1. Their result is zero."""
        return inflate_scores(self.scores.score, self.scores.weight, self.variance, power, self.tolerance)


def inflate_scores(
    score: Floats, weight: Floats, variance: Floats, power: float, tolerance: float
) -> tuple[Floats, Bools]:
    """Compute `Leverage.inflate_scores` from each row's packed ``weight`` and ``variance`` of η."""
    m = len(score)
    if m == 1:
        complement = 1 - weight[0] * variance[0]
        is_exact = complement < tolerance
        return np.where(is_exact, 0.0, score / complement**power), is_exact
    indices = get_triangle_indices(m)[2]
    complement = np.eye(m) - weight.T[:, indices] @ variance.T[:, indices]
    is_exact = np.linalg.det(complement) < tolerance
    is_exact[is_exact] = np.abs(np.linalg.eigvals(complement[is_exact])).min(axis=1) < tolerance
    complement[is_exact] = np.eye(m)
    if power == 1:
        result = np.linalg.solve(complement, score.T[:, :, None])
    else:
        values, vectors = np.linalg.eig(complement)
        result = vectors @ (np.linalg.solve(vectors, score.T[:, :, None]) / values[:, :, None] ** power)
    return np.where(is_exact, 0.0, result[:, :, 0].real.T), is_exact


def get_leverage_tolerance(estimate: Estimate) -> float:
    """Unless X'WX is constant, it dates from before the last step, and so leverages have fewer digits."""
    return 1e-10 if estimate.likelihood.is_quadratic else UNIT_LEVERAGE_TOLERANCE


def compute_unit_scores(estimate: Estimate) -> Callable[[Chunk], UnitScores]:
    """Return a function of the chunks of ``estimate.dataset``."""
    return estimate.limiting_likelihood.compute_unit_scores(estimate.coef)


def compute_leverages(estimate: Estimate) -> Callable[[Chunk], Leverage]:
    """Like `compute_unit_scores`. On separated data, these are the leverages of the limiting model."""
    if not estimate.likelihood.has_value:
        raise GlmkitError(
            f"Leverages and influence are those of independent rows, and do not apply to a fit by "
            f"{estimate.method.name}. Examine the fit without correlation=."
        )
    score_chunk = compute_unit_scores(estimate)
    blocks = pack_covariance(
        estimate.covariance[None], estimate.dataset.coding, estimate.family.predictor_count
    )
    tolerance = get_leverage_tolerance(estimate)
    return lambda chunk: Leverage(
        score_chunk(chunk), compute_predictor_variances(chunk.X, blocks)[0], tolerance
    )


def compute_product_traces(left: Floats, right: Floats, m: int) -> Floats:
    """Compute the trace of each row's product of two packed symmetric matrices."""
    first, second, _ = get_triangle_indices(m)
    return left[0] * right[0] if m == 1 else (2.0 - (first == second)) @ (left * right)
