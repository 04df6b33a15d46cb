"""What the solver assumes of every `Penalty`. To cover a new one, add it to `PENALTIES`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from simulated import FORMULA, simulate

import glmkit as gk
from glmkit.families import Hessian
from glmkit.objectives.penalties import Firth, PenalizedObjective
from glmkit.solver.driver import fit_model

PENALTIES = [Firth(), gk.LogF(2.0), gk.Ridge(3.0), gk.ElasticNet(3.0, 0, standardize=False)]

pytestmark = pytest.mark.parametrize("penalty", PENALTIES, ids=lambda penalty: penalty.name)


def fit_logit(penalty, origin=0):
    data = simulate("bernoulli", "logit")
    return gk.glm(FORMULA, data.assign(x=data.x + origin), "bernoulli", penalty=penalty)


def test_gradient_is_the_derivative_of_the_value(penalty):
    estimate = fit_logit(None).estimate
    objective, steps = PenalizedObjective(estimate.likelihood, penalty), 1e-5 * np.eye(len(estimate.coef))
    above, below = objective.evaluate(estimate.coef + steps), objective.evaluate(estimate.coef - steps)
    evaluation = objective.evaluate(estimate.coef[None])
    assert_allclose(evaluation.gradient[0], (above.value - below.value) / 2e-5, 1e-6, 1e-7)
    if objective.has_exact_hessian:
        assert_allclose(evaluation.hessian[0], (above.gradient - below.gradient) / 2e-5, 1e-6, 1e-6)


def test_estimate_is_stationary(penalty):
    estimate = fit_logit(penalty).estimate
    assert estimate.method.is_penalized
    assert_allclose(estimate.objective.evaluate(estimate.coef[None], Hessian.NONE).gradient, 0, atol=1e-7)


def test_slopes_do_not_depend_on_the_working_basis(penalty):
    near, far = fit_logit(penalty), fit_logit(penalty, origin=1e6)
    assert not far.model.basis.is_identity
    assert_allclose(far.params[1:], near.params[1:], 1e-6)


def test_separated_data_give_finite_estimates(penalty):
    fit = gk.glm("y ~ x", {"x": [1, 2, 3, 4], "y": [0, 0, 1, 1]}, "bernoulli", penalty=penalty)
    assert fit.converged and np.isfinite(fit.params).all()
    assert fit.separation.kind == "complete"


def test_specification_reproduces_the_fit(penalty):
    fit = fit_logit(penalty)
    assert_allclose(fit_model(fit.specification, fit.observations.dataset, 0).coef, fit.estimate.coef, 1e-12)
