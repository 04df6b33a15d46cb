"""What the solver assumes of every `Likelihood`. To cover a new one, add a line to `MODELS`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from simulated import FORMULA, simulate

import glmkit as gk
from glmkit.families import Hessian

# By name: the formula, the simulated family and link, and the options of the fit.
MODELS = {
    "logit": (FORMULA, ("bernoulli", "logit"), {"family": "bernoulli"}),
    "probit": (
        FORMULA,
        ("bernoulli", "probit"),
        {"family": "bernoulli", "link": "probit", "weights": "count"},
    ),
    **{
        f"ordinal-{link}": (
            "pmin(y, 5) ~ x + z + g",
            ("poisson", "log"),
            {"family": "ordinal", "link": link, "weights": "w", "offset": "w"},
        )
        for link in ("logit", "probit", "cloglog")
    },
    "conditional": (
        f"{FORMULA} + strata(set)",
        ("bernoulli", "logit"),
        {"family": "bernoulli", "freq_weights": "count", "offset": "w"},
    ),
    "gaussian": (FORMULA, ("gaussian", "identity"), {"family": "gaussian", "weights": "w"}),
    "gamma": (FORMULA, ("gamma", "log"), {"family": "gamma", "link": "log", "offset": "w"}),
    "random intercept": (
        f"{FORMULA} + (1 | set)",
        ("poisson", "log"),
        {"family": "poisson", "offset": np.arange(300) // 5 % 3},
    ),
    "reml": (f"{FORMULA} + (1 | set)", ("gaussian", "identity"), {"family": "gaussian", "weights": "w"}),
    "categorical": (FORMULA, ("categorical", "logit"), {"family": "categorical", "freq_weights": "count"}),
}


@pytest.fixture(scope="module", params=MODELS)
def estimate(request):
    formula, simulation, options = MODELS[request.param]
    data = simulate(*simulation).assign(set=np.arange(300) // 5)
    return gk.glm(formula, data, **options).estimate


def differentiate(function, coef, step=1e-5):
    steps = step * np.eye(len(coef))
    return (function(coef + steps) - function(coef - steps)) / (2 * step)


def test_gradient_and_hessian_are_the_derivatives_of_the_value(estimate):
    likelihood, coef = estimate.likelihood, 0.9 * estimate.coef
    evaluation = likelihood.evaluate(coef[None])
    assert_allclose(
        evaluation.gradient[0], differentiate(lambda c: likelihood.evaluate(c).value, coef), 1e-6, 1e-6
    )
    if likelihood.has_exact_hessian:
        expected = differentiate(lambda c: likelihood.evaluate(c).gradient, coef)
        assert_allclose(evaluation.hessian[0], expected, 1e-6, 1e-5)


def test_batch_equals_single_evaluations(estimate):
    batch = np.outer([1.0, 0.9, 0.8], estimate.coef)
    together = estimate.likelihood.evaluate(batch)
    for index, coef in enumerate(batch):
        single = estimate.likelihood.evaluate(coef[None])
        for actual, expected in zip(together[1:4], single[1:4]):
            assert_allclose(actual[index], expected[0], 1e-9, 1e-9)


def test_value_does_not_depend_on_the_requested_hessian(estimate):
    values = [estimate.likelihood.evaluate(0.9 * estimate.coef[None], hessian).value for hessian in Hessian]
    assert_allclose(values, np.broadcast_to(values[0], (len(values), 1)), 1e-12)


def test_information_and_metric_are_positive_definite(estimate):
    [information] = estimate.likelihood.evaluate(
        estimate.coef[None], estimate.likelihood.reported_hessian
    ).hessian
    assert_allclose(information, estimate.information, 1e-6, 1e-6)
    for matrix in (information, estimate.likelihood.metric):
        assert matrix.shape == (estimate.likelihood.layout.parameter_count,) * 2
        assert np.linalg.eigvalsh(matrix).min() > 0


def test_log_determinant_gradient(estimate):
    likelihood, coef = estimate.likelihood, 0.9 * estimate.coef
    if likelihood.has_random_intercept:
        pytest.skip("Firth's penalty is refused with a random intercept.")

    def compute_information(batch):
        return likelihood.evaluate(batch, Hessian.EXPECTED).hessian

    [actual] = likelihood.differentiate_log_determinant(
        coef[None], np.linalg.inv(compute_information(coef[None]))
    )
    assert_allclose(
        actual, differentiate(lambda c: np.linalg.slogdet(compute_information(c))[1], coef), 1e-6, 1e-7
    )


def test_separation_constraints_have_the_likelihoods_parameters(estimate):
    dataset, family, layout = estimate.likelihood.build_separation_constraints()
    assert family.predictor_count * dataset.column_count == layout.coefficient_count
    assert layout.parameter_count == len(estimate.coef)
