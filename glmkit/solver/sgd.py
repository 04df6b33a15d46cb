"""Stochastic gradient descent: steps on small batches of shuffled rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from glmkit._typing import Floats
from glmkit.design.blocks import split_row_range
from glmkit.design.dataset import InMemoryDataset
from glmkit.errors import GlmkitError
from glmkit.families import Hessian
from glmkit.objectives.penalties import Ridge, build_objective
from glmkit.solver.estimate import Estimate
from glmkit.solver.first_order import DescentSetup, DescentSolver, compute_mean_loss_scale
from glmkit.solver.newton import Iteration
from glmkit.validation import check_amount, check_count

_MOVING_AVERAGE_EPOCHS = 5
_SCHEDULES: dict[str, Callable[[int, int], float]] = {
    "adaptive": lambda epoch, epochs: 1.0,
    "constant": lambda epoch, epochs: 1.0,
    "inverse": lambda epoch, epochs: 1 / (1 + epoch),
    "inverse_sqrt": lambda epoch, epochs: 1 / math.sqrt(1 + epoch),
    "cosine": lambda epoch, epochs: (1 + math.cos(math.pi * epoch / epochs)) / 2,
}


@dataclass(frozen=True)
class SGD(DescentSolver):
    """Stochastic gradient descent on the mean loss, in shuffled mini-batches.

    Parameters
    ----------
    learning_rate : float, optional
        With a rate, this is the textbook method, from zero on the columns as they are. By default the
        columns are centred, scaled and decorrelated, the rate is chosen to suit, and each batch's gradient
        is corrected by its error at the start of the epoch (Johnson and Zhang 2013).
    max_iter : int
        The most epochs.
    tol : float
        Stop when the loss, averaged over five epochs, is within this of the five before.
    batch_size : int, optional
        By default a tenth of the rows, within 50 to 8,192.
    momentum : float
        The fraction of each step that carries over to the next; with ``adam``, its first decay rate.
    adam : bool
        Whether to scale each coordinate's step by its recent gradients (Kingma and Ba 2015).
    schedule : {"adaptive", "constant", "inverse", "inverse_sqrt", "cosine"} or callable
        How the rate changes. ``"adaptive"`` halves it after an epoch that did not lower the loss. A
        function takes the epoch, from 0, and gives the multiple of the rate to use.
    weight_decay : float
        Adds half this times the squared norm to the mean loss: `Ridge`, with ``alpha`` per observation.
    seed : int or None
        For the shuffles. None gives different ones on each run.
    """

    learning_rate: float | None = None
    max_iter: int = 1000
    tol: float = 1e-8
    batch_size: int | None = None
    momentum: float = 0.5
    adam: bool = False
    schedule: str | Callable[[int], float] = "adaptive"
    weight_decay: float = 0.0
    seed: int | None = 0

    name: ClassVar[str] = "stochastic gradient descent"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("batch_size", 1 if self.batch_size is None else self.batch_size)
        check_count("seed", self.seed or 0, least=0)
        check_amount("momentum", self.momentum, below=1)
        check_amount("weight_decay", self.weight_decay)
        if not callable(self.schedule) and self.schedule not in _SCHEDULES:
            names = ", ".join(map(repr, _SCHEDULES))
            raise GlmkitError(
                f"There is no schedule {self.schedule!r}. Choose one of {names}, or a function."
            )

    def get_weight_decay(self) -> float:
        return float(self.weight_decay)

    def descend(
        self, estimate: Estimate, setup: DescentSetup, history: list[Iteration]
    ) -> tuple[Floats, bool]:
        likelihood, dataset, objective, current = (
            estimate.likelihood,
            estimate.dataset,
            estimate.objective,
            setup.start,
        )
        if not dataset.is_in_memory:
            raise GlmkitError("SGD shuffles rows in memory. For Dask data, use 'irls' or gk.GradientDescent.")
        whole = dataset.concatenate_rows()
        row_count, generator = dataset.row_count, np.random.default_rng(self.seed)
        batch_size = min(self.batch_size or max(min(row_count // 10, 8192), 50), row_count)
        # Each row of a batch adds curvature in one direction, so a small batch needs short steps.
        rate = self.learning_rate or (0.05 if self.adam else 0.5 / (1 + len(estimate.coef) / batch_size))
        batches, transform_step = (
            list(split_row_range(row_count, batch_size)),
            setup.preconditioner.transform_step,
        )
        penalty = Ridge(estimate.ridge_strength / len(batches)) if estimate.penalty else None
        coef, momentum, best = current.coef[0], _MomentumState(self), current
        for epoch in range(self.max_iter):
            history.append(Iteration(current.value[0], np.nan, np.nan, False))
            epoch_rate, order = rate * self._evaluate_schedule(epoch), generator.permutation(row_count)
            for batch in batches:
                batch_dataset = InMemoryDataset([whole.take(order[batch])], dataset.coding)
                batch_objective = build_objective(likelihood.with_dataset(batch_dataset), penalty)
                if self.learning_rate:
                    gradient = batch_objective.evaluate(coef[None], Hessian.NONE).gradient * len(batches)
                else:  # the batch's error at the start of the epoch is a control variate
                    now, before = batch_objective.evaluate(
                        np.array([coef, current.coef[0]]), Hessian.NONE
                    ).gradient
                    gradient = current.gradient + (now - before) * len(batches)
                coef = coef - epoch_rate * transform_step(
                    momentum.compute_step(setup.transform_gradient(gradient))
                )
            # The batches' errors cancel over an epoch, once the remaining momentum has been applied.
            current = objective.evaluate(
                (coef - epoch_rate * transform_step(momentum.remaining))[None], Hessian.NONE
            )
            if self.learning_rate and not np.isfinite(current.value[0]):
                raise self._build_divergence_error()
            if not self.learning_rate and not current.value[0] <= setup.start.value[0]:
                current, coef, momentum, rate = best, best.coef[0], _MomentumState(self), rate / 4
                continue
            if self.schedule == "adaptive":
                has_decreased = current.value[0] < history[-1].value
                rate *= 0.5 if not has_decreased else 1.0 if self.learning_rate else 1.1
            best = current if current.value[0] < best.value[0] else best
            # The scale shrinks as the residuals do, and takes a pass to measure.
            change = _compute_average_change(history)
            if change < self.tol * setup.scale and change < self.tol * compute_mean_loss_scale(
                estimate, current.coef[0]
            ):
                return current.coef[0], True
        return current.coef[0], False

    def _evaluate_schedule(self, epoch: int) -> float:
        if callable(self.schedule):
            check_amount(f"The schedule's value at epoch {epoch}", multiple := self.schedule(epoch))
            return multiple
        return _SCHEDULES[self.schedule](epoch, self.max_iter)


class _MomentumState:
    """Turns each batch's gradient into a step of unit rate: with momentum, or as Adam does."""

    def __init__(self, solver: SGD) -> None:
        self.solver, self.step_count = solver, 0
        self.velocity = self.squares = self.step = np.zeros(1)

    def compute_step(self, gradient: Floats) -> Floats:
        momentum, self.step_count = self.solver.momentum, self.step_count + 1
        self.velocity = momentum * self.velocity + gradient
        if self.solver.adam:
            self.squares = 0.999 * self.squares + 0.001 * gradient**2
            mean = self.velocity * (1 - momentum) / (1 - momentum**self.step_count)
            self.step = mean / (np.sqrt(self.squares / (1 - 0.999**self.step_count)) + 1e-8)
        else:
            self.step = self.velocity if self.solver.learning_rate else (1 - momentum) * self.velocity
        return self.step

    @property
    def remaining(self) -> Floats:
        """The sum of the steps that momentum alone would go on to take."""
        return self.step * (self.solver.momentum / (1 - self.solver.momentum))


def _compute_average_change(history: list[Iteration]) -> float:
    """Compute the change in the moving average of the objective."""
    if len(history) < 2 * _MOVING_AVERAGE_EPOCHS:
        return math.inf
    earlier, later = np.reshape(
        [each.value for each in history[-2 * _MOVING_AVERAGE_EPOCHS :]], (2, -1)
    ).mean(axis=1)
    return abs(later - earlier)
