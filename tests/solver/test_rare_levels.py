"""Levels of a few rows beside a strong predictor, where Newton's steps overshoot or crawl."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import glmkit as gk


def simulate_sample(n_trials, slope, rare):
    """Many ordinary rows, and then the (level, x, y) of the rare ones."""
    rng = np.random.default_rng(2)
    x = rng.normal(size=1000)
    y = rng.binomial(n_trials, special.expit(slope * x - 3))
    level, rare_x, rare_y = np.array(rare, float).T
    level = np.append(np.zeros(1000), level)
    dummies = level[:, None] == np.unique(level)[1:]
    return np.column_stack([np.ones(len(level)), np.append(x, rare_x), dummies]), np.append(y, rare_y)


def compute_categorical_firth_llf(X, y, coef):
    log_probabilities = special.log_softmax(np.vstack([np.zeros(len(y)), coef.reshape(2, -1) @ X.T]), axis=0)
    p = np.exp(log_probabilities[1:])
    information = np.block([[(X.T * p[a] * ((a == b) - p[b])) @ X for b in range(2)] for a in range(2)])
    return log_probabilities[y.astype(int), np.arange(len(y))].sum() + np.linalg.slogdet(information)[1] / 2


def compute_probit_firth_llf(X, y, coef):
    eta = X @ coef
    weight = np.exp(2 * stats.norm.logpdf(eta) - special.log_ndtr(eta) - special.log_ndtr(-eta))
    return special.log_ndtr((2 * y - 1) * eta).sum() + np.linalg.slogdet((X.T * weight) @ X)[1] / 2


@pytest.mark.parametrize(
    ("family", "link", "objective", "rare"),
    [
        ("categorical", None, compute_categorical_firth_llf, [(1, 0.5, 1), (1, 0.7, 1), (2, 0, 2)]),
        ("categorical", None, compute_categorical_firth_llf, [(1, -3, 1), (1, 3.3, 2), (2, 2.1, 0)]),
        ("bernoulli", "probit", compute_probit_firth_llf, [(1, 3.9, 0), (1, -0.7, 1), (2, 0.1, 1)]),
    ],
)
def test_firth_reaches_a_maximum(family, link, objective, rare):
    X, y = simulate_sample(1, 8, rare) if link else simulate_sample(2, 3, rare)
    fit = gk.glm_arrays(X, y, family, link=link, penalty="firth")
    coef = np.ravel(fit.params.to_numpy().T)
    assert fit.converged
    assert fit.n_iter < 100
    assert fit.penalized_llf == pytest.approx(objective(X, y, coef), abs=1e-8)
    assert_allclose(optimize.approx_fprime(coef, lambda b: objective(X, y, b), 1e-7), 0, atol=1e-4)


def test_flat_coefficient_leaves_the_others_exact():
    X, y = simulate_sample(1, 2, [(1, -50, 0), (1, 15, 1)])
    with pytest.warns(gk.GlmkitWarning, match="all but separated"):
        fit = gk.glm_arrays(X, y, "bernoulli", link="probit")
    rest = gk.glm_arrays(X[:1000, :2], y[:1000], "bernoulli", link="probit")
    assert_allclose([fit.params[:2], fit.bse[:2]], [rest.params, rest.bse], rtol=1e-8)
    assert fit.bse["x2"] > 1e10
    low, high = fit.conf_int(method="profile").loc["x2"]
    assert low < fit.params["x2"] < high < 100
