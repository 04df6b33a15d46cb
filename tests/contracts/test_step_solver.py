"""What the Newton loop assumes of every `StepSolver`, on a quadratic objective."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from glmkit.families import Hessian
from glmkit.objectives.objective import Evaluation, Objective
from glmkit.solver.active_set import ActiveSetSolver
from glmkit.solver.convergence import NewtonDecrementCriterion
from glmkit.solver.newton import minimize
from glmkit.solver.step_solvers import CholeskySolver, QuasiNewtonSolver

GENERATOR = np.random.default_rng(0)
ROOT = GENERATOR.normal(size=(12, 5))
HESSIAN, STARTS, CONSTRAINTS = ROOT.T @ ROOT, GENERATOR.normal(size=(3, 5)), GENERATOR.normal(size=(3, 2, 5))


class Quadratic(Objective):
    has_exact_hessian, hessian_cost, metric = True, 1.0, np.eye(5)

    def evaluate(self, coef, hessian=Hessian.OBSERVED):
        matrices = None if hessian is Hessian.NONE else np.tile(HESSIAN, (len(coef), 1, 1))
        return Evaluation(coef, np.vecdot(coef @ HESSIAN, coef) / 2, coef @ HESSIAN, matrices)


@pytest.fixture(params=["cholesky", "quasi-newton"])
def solver(request):
    if request.param == "cholesky":
        return CholeskySolver.from_evaluation(Quadratic().evaluate(STARTS))
    return QuasiNewtonSolver.from_hessian(HESSIAN)


def test_step_minimizes_the_quadratic_model(solver):
    step, decrement, _ = solver.solve_step(STARTS @ HESSIAN)
    assert_allclose(step, -STARTS)
    assert_allclose(decrement, 2 * Quadratic().evaluate(STARTS).value)


def test_constrained_step_satisfies_the_optimality_conditions(solver):
    step = solver.solve_step(STARTS @ HESSIAN, CONSTRAINTS).step
    assert_allclose(np.matvec(CONSTRAINTS, step), 0, atol=1e-12)
    for constraints, gradient in zip(CONSTRAINTS, (STARTS + step) @ HESSIAN):
        assert_allclose(np.linalg.svd(constraints).Vh[2:] @ gradient, 0, atol=1e-10)


def test_smaller_trust_region_gives_a_shorter_descent_step(solver):
    gradient = STARTS @ HESSIAN
    full = solver.solve_step(gradient)
    short = solver.shrink_trust_region(Quadratic(), full, np.full(3, 0.1)).solve_step(gradient)
    assert (np.linalg.norm(short.step, axis=1) < 0.3 * np.linalg.norm(full.step, axis=1)).all()
    assert (np.vecdot(gradient, short.step) < 0).all()


def test_part_of_a_batch_takes_the_same_steps(solver):
    mask, gradient = np.array([True, False, True]), STARTS @ HESSIAN
    assert_allclose(solver.take(mask).solve_step(gradient[mask]).step, solver.solve_step(gradient).step[mask])


def test_update_satisfies_the_secant_equation(solver):
    previous, current = Quadratic().evaluate(STARTS), Quadratic().evaluate(STARTS[::-1] / 2)
    updated = solver.update_hessian(Quadratic(), previous, current)
    assert_allclose(
        updated.solve((current.gradient - previous.gradient)[:, None])[:, 0], current.coef - STARTS
    )


def test_active_set_step_minimizes_the_model_with_its_lasso_term():
    thresholds, coef = np.array([0, 3, 3, 3, 3.0]), STARTS[0]
    smooth_gradient = coef @ HESSIAN - [4, 9, 1, -1, -8]
    solver = ActiveSetSolver(HESSIAN, coef, thresholds)
    [step] = solver.solve_step((smooth_gradient + thresholds * np.sign(coef))[None]).step
    gradient, is_zero = smooth_gradient + HESSIAN @ step, coef + step == 0
    assert is_zero.any() and (np.abs(gradient) <= thresholds)[is_zero].all()
    assert_allclose((gradient + thresholds * np.sign(coef + step))[~is_zero], 0, atol=1e-7)


def test_quasi_newton_converges_from_a_poor_hessian():
    criterion = NewtonDecrementCriterion(1e-8, requires_hessian=False)
    solution = minimize(
        Quadratic(), STARTS, criterion, solver=QuasiNewtonSolver.from_hessian(np.eye(5) / 100)
    )
    assert solution.converged.all()
    assert_allclose(solution.coef, 0, atol=1e-7)
