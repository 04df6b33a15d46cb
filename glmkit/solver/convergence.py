"""When to stop iterating."""

from typing import NamedTuple, Protocol

import numpy as np

from glmkit._typing import Floats
from glmkit.design.dataset import Chunk
from glmkit.objectives.likelihood import Likelihood
from glmkit.objectives.objective import Evaluation, SubspaceObjective
from glmkit.solver.step_solvers import Direction
from glmkit.tolerances import PREDICTOR_TOLERANCE, STALLED_DECREMENT

_MIN_PROBED_ROW_COUNT = 8192


class ConvergenceCriterion(Protocol):
    """A size for each problem's next step. A problem has converged once that is within the tolerance."""

    @property
    def tolerance(self) -> float: ...

    @property
    def requires_hessian(self) -> bool:
        """Whether the last step must come from an evaluated Hessian, and not from a quasi-Newton one."""

    def measure_step(self, current: Evaluation, direction: Direction) -> Floats: ...


class NewtonDecrementCriterion(NamedTuple):
    """The step's length in standard errors, which is enough where only the objective's value matters."""

    tolerance: float
    requires_hessian: bool = True

    def measure_step(self, current: Evaluation, direction: Direction) -> Floats:
        return np.sqrt(np.abs(direction.decrement))


class PredictorChangeCriterion:
    """The largest change in any row's η, which bounds the change in every weight and standard error.

    A small change in deviance would not do: one high-leverage row can hide a slope, and separated rows
    never converge. A small step in η also proves that the estimate exists. It leaves residuals that keep
    their signs and are orthogonal to X, which by Stiemke's lemma rules out separation.
    """

    requires_hessian = True

    def __init__(
        self,
        likelihood: Likelihood,
        predictor_scale: float,
        subspace: SubspaceObjective | None = None,
        tolerance: float = PREDICTOR_TOLERANCE,
    ) -> None:
        self.likelihood, self.predictor_scale = likelihood, predictor_scale
        self.subspace, self.tolerance = subspace, tolerance
        dataset = likelihood.dataset
        self.probe = dataset.get_probe_chunk() if dataset.row_count > _MIN_PROBED_ROW_COUNT else None

    def measure_step(self, current: Evaluation, direction: Direction) -> Floats:
        likelihood, scale, tolerance = self.likelihood, self.predictor_scale, self.tolerance
        step, coef = direction.step, current.coef
        if self.subspace:
            step, coef = self.subspace.embed(step), self.subspace.embed(coef)
        stored_step = likelihood.expand_coefficients(step)
        # A huge η has its own rounding error, which matters once the value has stopped falling.
        is_stalled = np.abs(direction.decrement) < STALLED_DECREMENT * (np.abs(current.value) + 1)
        stored_coef = likelihood.expand_coefficients(coef * is_stalled[:, None]) if is_stalled.any() else None

        def measure_chunk(chunk: Chunk) -> Floats:
            change = chunk.compute_predictor(stored_step, offset=False)
            size = np.abs(change, out=change).max(axis=(1, 2), initial=0.0) / scale
            if stored_coef is None or (size <= tolerance).all():
                return size
            magnitude = np.abs(chunk.compute_predictor(stored_coef, offset=False)) / 32 + scale
            return (change / magnitude).max(axis=(1, 2), initial=0.0)

        size = None if self.probe is None else 1.3 * measure_chunk(self.probe)
        # Only a step that may be the last needs all rows. A quadratic's minimum is one step away in any case.
        may_be_last = current.hessian is not None and not likelihood.is_quadratic
        if size is None or (may_be_last and (size <= tolerance).any()):
            size = np.max(likelihood.dataset.map_chunks(measure_chunk), axis=0)
        return np.maximum(size, np.abs(likelihood.layout.get_auxiliary(step)).max(axis=1, initial=0.0))
