"""Estimates against the end of a link's range, and rows so far out that a mean overflows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import glmkit as gk
from glmkit.families import Family, Hessian, NegativeBinomial

BOUNDED_LINK_LOSSES = {
    ("inverse_gaussian", "inverse"): lambda y, eta: (y * eta - 1) ** 2 / y,
    ("gaussian", "sqrt"): lambda y, eta: (y - eta**2) ** 2,
}


@pytest.mark.parametrize("alpha", [0, 0.1])
@pytest.mark.parametrize(("family", "link"), BOUNDED_LINK_LOSSES)
def test_estimate_against_the_end_of_the_link_is_reported_as_such(family, link, alpha):
    rng = np.random.default_rng(4)
    x = rng.normal(size=300)
    y = rng.wald(np.exp(0.8 * np.tanh(x)), 6)
    x[0] = 30 if link == "inverse" else -9
    X = np.column_stack([np.ones(300), x])
    with pytest.warns(gk.GlmkitWarning, match="on the boundary"):
        fit = gk.glm_arrays(X, y, family, link=link, penalty=gk.Ridge(alpha) if alpha else None)

    def loss(slope):  # with the first row's η held at zero
        return BOUNDED_LINK_LOSSES[family, link](y, slope * (x - x[0])).sum() + alpha * slope**2

    slope = optimize.minimize_scalar(loss, bracket=(0, -1e-3 * x[0]), tol=1e-12).x
    assert_allclose(fit.params, [-slope * x[0], slope], rtol=1e-6)
    assert (fit.predict() > 0).all()
    assert fit.bse.isna().all()


def test_large_counts_reach_the_boundary():
    rng = np.random.default_rng(0)
    x, others = rng.lognormal(size=5000), rng.integers(2, size=(5000, 4))
    X = np.column_stack([np.ones(5000), x, others])
    y = rng.poisson(10 * x**2 * np.exp(others.sum(axis=1) - 2))
    with pytest.warns(gk.GlmkitWarning, match="on the boundary"):
        mean = gk.glm_arrays(X, y, "poisson", link="identity").predict().to_numpy()
    # At a constrained maximum, only rows on the boundary hold the score back.
    is_on_boundary = mean < 1e-5
    assert optimize.nnls(X[is_on_boundary].T, X.T @ (1 - y / mean))[1] < 1e-3


def simulate_rates(seed):
    rng = np.random.default_rng(seed)
    x, years = rng.uniform(0, 3, 30), rng.uniform(0.3, 2, 30)
    return np.column_stack([np.ones(30), x]), rng.poisson(years * (0.3 + x)), years


@pytest.mark.parametrize("size", [1e6, 1e9])
@pytest.mark.parametrize("family", ["quasipoisson", "binomial"])
def test_rare_rates_are_not_taken_for_the_boundary(family, size):
    X, events, years = simulate_rates(0)
    fit = gk.glm_arrays(X, events / years / size, family, link="identity", weights=years * size)
    mean = X @ fit.params.to_numpy() * size
    assert_allclose(X.T @ (events / mean), X.T @ years, rtol=1e-6)  # the score is zero
    errors = np.sqrt(np.linalg.inv(X.T * (years / mean) @ X).diagonal() * fit.dispersion)
    assert_allclose(fit.bse * size, errors, rtol=1e-5)


@pytest.mark.parametrize("size", [1, 1e6, 1e9])
def test_rare_rates_reach_the_boundary(size):
    X, events, years = simulate_rates(0)
    dose = X[:, 1] - X[:, 1].min()
    events = events * (dose > 1)
    with pytest.warns(gk.GlmkitWarning, match="on the boundary"):
        fit = gk.glm_arrays(X, events / years / size, "quasipoisson", link="identity", weights=years * size)
    assert_allclose(fit.predict() * size, dose * events.sum() / (dose @ years), atol=1e-7)


@pytest.mark.parametrize("weight", [1e-8, 1e9])
@pytest.mark.parametrize(("family", "link"), [*BOUNDED_LINK_LOSSES, ("quasipoisson", "identity")])
def test_estimate_on_the_boundary_does_not_depend_on_the_scale_of_the_weights(family, link, weight):
    rng = np.random.default_rng(4)
    x = rng.normal(size=300)
    y = rng.wald(np.exp(0.8 * np.tanh(x)), 6)
    x[0], y[0] = 30 if link == "inverse" else -9, 0 if link == "identity" else y[0]
    X = np.column_stack([np.ones(300), x])
    with pytest.warns(gk.GlmkitWarning, match="on the boundary"):
        baseline, scaled = (
            gk.glm_arrays(X, y, family, link=link, weights=np.full(300, w)) for w in (1, weight)
        )
    assert_allclose(scaled.params, baseline.params, rtol=1e-7)


@pytest.mark.parametrize("seed", [16, 88])
def test_last_step_past_the_boundary_is_not_taken_for_an_ordinary_estimate(seed):
    rng = np.random.default_rng(seed)
    x, years, is_rare = rng.uniform(0, 3, 30), rng.uniform(0.3, 2, 30), np.arange(30) < 3
    X, events = np.column_stack([np.ones(30), x, is_rare]), rng.poisson(years * (1 + x)) * ~is_rare
    with pytest.warns(gk.GlmkitWarning, match="did not converge"):
        gk.glm_arrays(
            X, events / years / 1e7, "quasipoisson", link="sqrt", weights=years * 1e7, penalty="firth"
        )


def test_risk_in_proportion_to_a_skewed_dose_finds_a_valid_start():
    dose = np.append(np.linspace(0.1, 1, 59), 4.0)
    y = np.arange(60) % 4 < 3
    [slope] = gk.glm_arrays(dose[:, None], y, "bernoulli", link="identity").params
    root = optimize.brentq(lambda b: y.sum() / b - (dose / (1 - b * dose))[~y].sum(), 0.01, 0.25 - 1e-9)
    assert_allclose(slope, root, rtol=1e-7)


def test_inverse_gaussian_mean_may_overflow():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1200)
    y = rng.wald(np.exp(0.5 * x), 6)
    fit = gk.glm("y ~ x", {"x": np.append(x, 1e4), "y": np.append(y, 1e3)}, "inverse_gaussian", link="log")
    rest = gk.glm("y ~ x", {"x": x, "y": y}, "inverse_gaussian", link="log")
    assert_allclose(fit.params, rest.params, rtol=1e-7)
    assert_allclose(fit.deviance, rest.deviance + 1e-3)


@pytest.mark.parametrize("unit", [1e6, 1e12])
def test_inverse_gaussian_estimate_does_not_depend_on_the_unit(unit):
    rng = np.random.default_rng(3)
    for _ in range(15):
        X = np.column_stack([np.ones(120), rng.normal(size=120)])
        y = rng.gamma(2, np.exp(X[:, 1] / 2))
        expected, scaled = (gk.glm_arrays(X, y * factor, "inverse_gaussian") for factor in (1, unit))
        assert_allclose(scaled.params * unit**2, expected.params, rtol=1e-8)


@pytest.mark.parametrize("link", ["identity", "sqrt"])
@pytest.mark.parametrize("theta", [0.7, np.inf])
@pytest.mark.parametrize("hessian", [Hessian.OBSERVED, Hessian.EXPECTED])
def test_negative_binomial_derivatives_equal_those_through_the_natural_parameter(link, theta, hessian):
    family, y, eta = NegativeBinomial(link, theta), np.array([0.0, 1, 4, 0]), np.array([0.5, 2, 1.5, -3])
    with np.errstate(invalid="ignore"):
        actual, expected = (
            family.evaluate_rows(y, eta, hessian),
            Family.compute_row_derivatives(family, y, eta, hessian),
        )
    assert_allclose(np.array(actual)[:, :3], np.array(expected)[:, :3], atol=1e-12)
    assert np.isnan(actual.loss[3])


def test_negative_binomial_weight_keeps_its_slope_far_above_theta():
    eta = np.array([-5.0, 0.0, 20.0, 60.0])
    log_ratio = eta - np.log(2)
    actual = NegativeBinomial("log", 2.0).differentiate_weight(eta, np.ones(4))
    assert_allclose(actual, 2 * special.expit(log_ratio) * special.expit(-log_ratio), rtol=1e-12)
