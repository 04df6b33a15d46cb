import numpy as np
import pytest
from cumulative import (
    DISTRIBUTIONS,
    build_design,
    compute_covariance,
    compute_probabilities,
    differentiate,
    get_parameters,
    simulate_ordinal,
)
from numpy.testing import assert_allclose
from scipy import special

import glmkit as gk


@pytest.fixture(scope="module", params=DISTRIBUTIONS)
def case(request):
    """A fit, its data, and a function that gives a statistic with its delta-method standard error."""
    data = simulate_ordinal(request.param)
    fit = gk.glm("y ~ x + z + g", data, "ordinal", link=request.param)
    covariance = compute_covariance(fit, build_design(data), data.y, request.param)

    def estimate(function):
        gradient = differentiate(function, get_parameters(fit), 1e-4)
        return function(get_parameters(fit)), np.sqrt(np.vecdot(gradient @ covariance, gradient))

    return fit, data, estimate


def test_class_probabilities_and_intervals(case):
    fit, data, estimate = case
    rows = data[data.x.abs() + data.z.abs() < 1]
    values, errors = estimate(lambda p: compute_probabilities(p, build_design(rows), fit.family.link_name))
    predicted = fit.predict(rows, interval="confidence")
    assert_allclose(predicted["estimate"], values, 1e-8)
    assert_allclose(predicted["std_error"], errors, 1e-4)
    lower = special.expit(special.logit(values) - special.ndtri(0.975) * errors / (values * (1 - values)))
    assert_allclose(predicted["conf_low"], lower, 1e-3)


def test_link_scale_excludes_the_thresholds(case):
    fit, data, estimate = case
    expected = estimate(lambda p: build_design(data) @ p[:4])
    assert_allclose(fit.predict(scale="link", interval="confidence").iloc[:, :2].T, expected, 1e-5)


def test_margins(case):
    fit, data, estimate = case

    def average(parameters, **values):
        X = build_design(data.assign(**values))
        return compute_probabilities(parameters, X, fit.family.link_name).mean(axis=0)

    effects = fit.marginal_effects().reset_index().set_index(["variable", "contrast"])
    slope = estimate(lambda p: (average(p, x=data.x + 1e-4) - average(p, x=data.x - 1e-4)) / 2e-4)
    difference = estimate(lambda p: average(p, g="b") - average(p, g="a"))
    columns = ["estimate", "std_error"]
    assert_allclose(effects.query("variable == 'x'")[columns].T, slope, 1e-4)
    assert_allclose(effects.query("variable == 'g'")[columns][::2].T, difference, 1e-4)
    assert_allclose(
        fit.adjusted_predictions({"z": [1]})[columns].T, estimate(lambda p: average(p, z=1)), 1e-4
    )


def test_slope_through_a_transformed_term(case):
    fit, data, _ = case
    scaled = gk.glm("y ~ I(2 * x + 5) + z + g", data, "ordinal", link=fit.family.link_name)
    assert_allclose(
        scaled.marginal_effects("x").iloc[:, 1:], fit.marginal_effects("x").iloc[:, 1:], 1e-5, 1e-12
    )


@pytest.mark.parametrize("penalty", [None, "firth"])
def test_two_level_margins_equal_bernoulli(penalty):
    data = simulate_ordinal(row_count=60, level_count=2)
    fit, expected = (
        gk.glm("y ~ x + g", data, family, penalty=penalty) for family in ("ordinal", "bernoulli")
    )
    assert_allclose(fit.marginal_effects().loc[1].iloc[:, 1:], expected.marginal_effects().iloc[:, 1:], 1e-4)
