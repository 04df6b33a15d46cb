"""What solvers that use gradients alone share, and gradient descent on all rows."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from glmkit._typing import Floats
from glmkit.errors import ConvergenceWarning, GlmkitError, SeparationWarning
from glmkit.families import Hessian
from glmkit.linalg import invert_symmetric
from glmkit.objectives.objective import Evaluation
from glmkit.solver import matrix_free
from glmkit.solver.convergence import PredictorChangeCriterion
from glmkit.solver.estimate import Diagnostic, Estimate, Method, Status
from glmkit.solver.iteration import iterate
from glmkit.solver.newton import Iteration
from glmkit.solver.preconditioning import IdentityPreconditioner, Preconditioner, WhiteningPreconditioner
from glmkit.solver.specification import FirstOrderSolver
from glmkit.solver.step_solvers import Direction, QuasiNewtonSolver
from glmkit.solver.trust_region import take_step
from glmkit.tolerances import FIRST_ORDER_DISTANCE, FIRST_ORDER_TEST_DISTANCE
from glmkit.validation import check_amount, check_count

_SEPARATED = Diagnostic(
    "separation",
    "The data are separated, so the estimate is not finite: these coefficients only grow with the number of "
    "steps. See fit.separation, and use penalty='firth' or gk.Ridge(alpha).",
    SeparationWarning,
)


class DescentSetup(NamedTuple):
    """Where a run starts, and the coordinates and the scale in which it sees the objective."""

    start: Evaluation
    preconditioner: Preconditioner
    scale: float

    def transform_gradient(self, gradient: Floats) -> Floats:
        return self.preconditioner.transform_gradient(gradient[0]) / self.scale


@dataclass(frozen=True)
class DescentSolver(FirstOrderSolver):
    """What gradient descent and SGD share: their start, and the check of their distance to the optimum."""

    learning_rate: float | None = None
    max_iter: int = 10_000
    tol: float = 1e-8

    name: ClassVar[str]

    def __post_init__(self) -> None:
        if self.learning_rate is not None:
            check_amount("learning_rate", self.learning_rate, positive=True)
        check_count("max_iter", self.max_iter)
        check_amount("tol", self.tol)

    @abstractmethod
    def descend(
        self, estimate: Estimate, setup: DescentSetup, history: list[Iteration]
    ) -> tuple[Floats, bool]:
        """Return the last coefficients, and whether the solver's own tolerance was met."""

    def get_weight_decay(self) -> float:
        return 0.0

    def run(self, estimate: Estimate) -> Estimate:
        is_matrix_free = matrix_free.is_required(len(estimate.coef), estimate.ridge_strength)
        if (setup := self._set_up(estimate, is_matrix_free)) is None:
            return replace(estimate, value=np.nan)
        history: list[Iteration] = []
        coef, converged = self.descend(estimate, setup, history)
        final = estimate.objective.evaluate(coef[None], Hessian.NONE if is_matrix_free else Hessian.EXPECTED)
        if self.learning_rate and final.value[0] > setup.start.value[0] + 0.01 * setup.scale:
            raise self._build_divergence_error()
        estimate = replace(
            estimate, coef=coef, value=float(final.value[0]), history=tuple(history), diagnostics=()
        )
        distance, detail = np.inf, ""
        if final.hessian is not None:
            estimate, [covariance] = (
                replace(estimate, information=final.hessian[0]),
                invert_symmetric(final.hessian)[0],
            )
            step = covariance @ final.gradient[0]
            errors = np.sqrt(covariance.diagonal() * matrix_free.compute_loss_scale(estimate, coef))
            converged = (distance := np.abs(step / errors).max(initial=0.0)) <= FIRST_ORDER_DISTANCE
            detail = (
                f", about {distance:.2g} standard errors from the optimum" if np.isfinite(distance) else ""
            )
            if _is_separated(estimate, final, step):
                converged, detail = False, " with no optimum to reach, as the data are separated"
                estimate = estimate.add_diagnostic(_SEPARATED)
        if not converged:
            message = (
                f"{self.name.capitalize()} stopped after {len(history):,} iterations{detail}. These are not "
                "the estimates, and they have no standard errors. Raise max_iter, lower tol, leave "
                "learning_rate to its default, or use solver='irls'."
            )
            estimate = estimate.add_diagnostic(Diagnostic("not converged", message, ConvergenceWarning))
        is_exact = converged and distance < FIRST_ORDER_TEST_DISTANCE
        method = Method() if is_exact else Method(self.name, has_likelihood_tests=False)
        return replace(
            estimate, method=method, status=Status.CONVERGED if converged else Status.NOT_CONVERGED
        )

    def _set_up(self, estimate: Estimate, is_matrix_free: bool) -> DescentSetup | None:
        """Start from the null model, or for the textbook method from zero; None if no start is valid."""
        objective, null_coef = estimate.objective, estimate.null_coef
        starts = [0 * null_coef] * bool(self.learning_rate) + [null_coef, estimate.coef]
        evaluations = (objective.evaluate(coef[None], Hessian.NONE) for coef in starts)
        if (
            start := next(
                (each for each in evaluations if np.isfinite(each.value[0] + each.gradient.sum())), None
            )
        ) is None:
            return None
        if self.learning_rate:
            return DescentSetup(start, IdentityPreconditioner(), estimate.likelihood.total_weight)
        scale = compute_mean_loss_scale(estimate, start.coef[0])
        if is_matrix_free:
            solver = matrix_free.MatrixFreeSolver(estimate.likelihood)
            return DescentSetup(start, solver.build_preconditioner(estimate.ridge_strength, scale), scale)
        [hessian] = objective.evaluate(start.coef, Hessian.EXPECTED).get_hessian()
        return DescentSetup(start, WhiteningPreconditioner(hessian / scale), scale)

    def _build_divergence_error(self) -> GlmkitError:
        return GlmkitError(
            f"{self.name.capitalize()} diverged at learning_rate={self.learning_rate:g}: the loss rose. "
            "Lower the learning rate, standardize the predictors, or leave learning_rate to its default."
        )


@dataclass(frozen=True)
class GradientDescent(DescentSolver):
    """Full-batch gradient descent on the mean loss.

    Parameters
    ----------
    learning_rate : float, optional
        With a rate, this is the textbook method: fixed steps from zero, on the columns as they are.
        By default the columns are centred, scaled and decorrelated, and each step finds its own length.
    max_iter : int
        The most steps to take.
    tol : float
        Stop when the gradient's norm is below this, or a step changes the loss by less than a millionth
        of it. With 0, every step is taken.
    """

    name: ClassVar[str] = "gradient descent"

    def descend(
        self, estimate: Estimate, setup: DescentSetup, history: list[Iteration]
    ) -> tuple[Floats, bool]:
        objective, current, rate = estimate.objective, setup.start, self.learning_rate or 1.0
        gradient = setup.transform_gradient(current.gradient)
        for _ in range(self.max_iter):
            previous, previous_gradient, square = current, gradient, float(gradient @ gradient)
            history.append(Iteration(current.value[0], np.nan, rate * square * setup.scale, False))
            if math.sqrt(square) < self.tol:
                return current.coef[0], True
            solver = QuasiNewtonSolver(setup.preconditioner.solve, step_scale=rate / setup.scale)
            direction = solver.solve_step(current.gradient)
            if self.learning_rate:
                current = objective.evaluate(current.coef + direction.step, Hessian.NONE)
                if not np.isfinite(current.value[0]):
                    raise self._build_divergence_error()
            else:
                current, [has_failed] = take_step(objective, current, solver, direction, Hessian.NONE)
                if has_failed:
                    return current.coef[0], True
                rate *= np.vdot(previous.gradient, previous.coef - current.coef) / direction.decrement[0]
            if abs(current.value[0] - previous.value[0]) < 1e-6 * self.tol * setup.scale:
                return current.coef[0], True
            gradient = setup.transform_gradient(current.gradient)
            if not self.learning_rate and (second_derivative := square - gradient @ previous_gradient) > 0:
                rate *= min(square / second_derivative, 1e3)  # Barzilai and Borwein's step
        return current.coef[0], False


def compute_mean_loss_scale(estimate: Estimate, coef: Floats) -> float:
    """Compute what turns the objective into a mean loss that is free of the response's unit."""
    dispersion = (
        matrix_free.compute_loss_scale(estimate, coef) if estimate.family.estimates_dispersion else 1.0
    )
    return estimate.likelihood.total_weight * dispersion


def _is_separated(estimate: Estimate, final: Evaluation, step: Floats) -> bool:
    """A short Newton step proves that the estimate exists. Without that proof, Newton's method decides."""
    if estimate.penalty or not estimate.family.can_separate:
        return False
    criterion = PredictorChangeCriterion(
        estimate.likelihood, 1.0, tolerance=0.25 if estimate.family.is_canonical else 0.01
    )
    if (
        criterion.measure_step(final, Direction(step[None], final.gradient @ step, step[None, :0]))[0]
        < criterion.tolerance
    ):
        return False
    return iterate(replace(estimate, coef=estimate.null_coef)).limiting_model is not None
