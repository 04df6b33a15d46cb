"""Likelihoods that are not concave, on samples where the usual start leads to a lesser maximum."""

import itertools

import numpy as np
import pytest
from scipy import optimize, stats

import glmkit as gk
from glmkit.families import NegativeBinomial, get_family

MEANS = {"identity": lambda eta: eta, "log": np.exp}
PREDICTORS = {"identity": lambda mean: mean, "log": np.log}
DEVIANCES = {
    "gaussian": lambda y, mu: (y - mu) ** 2,
    "gamma": lambda y, mu: 2 * ((y - mu) / mu - np.log(y / mu)),
    "inverse_gaussian": lambda y, mu: (y - mu) ** 2 / (y * mu**2),
}


def find_lowest(function, starts):
    def valid(point):
        with np.errstate(all="ignore"):
            return np.nan_to_num(function(point), nan=1e30, posinf=1e30)

    options = {"xatol": 1e-8, "fatol": 1e-10, "maxfev": 3000}
    best = sorted(starts, key=valid)[:6]
    return min(optimize.minimize(valid, start, method="Nelder-Mead", options=options).fun for start in best)


def fit_row_subsets(X, eta):
    subsets = map(list, itertools.combinations(range(len(X)), X.shape[1]))
    fits, level = (
        [np.linalg.solve(X[rows], eta[rows]) for rows in subsets],
        np.eye(X.shape[1])[0] * eta.mean(),
    )
    return fits + [0.8 * coef + 0.2 * level for coef in fits]


def simulate_sample(seed, level, spread, shapes, max_columns):
    rng = np.random.default_rng(seed)
    size = 12, rng.integers(2, max_columns + 1) - 1
    x = rng.normal(size=size) if seed % 2 else rng.exponential(size=size)
    mean, shape = np.exp(level + x @ rng.normal(0, spread, size[1])), rng.choice(shapes)
    return np.column_stack([np.ones(12), x]), rng.gamma(shape, mean / shape), rng


@pytest.mark.parametrize(
    ("family", "link", "seed"),
    [
        ("gaussian", "log", 45),
        ("gamma", "identity", 53),
        ("inverse_gaussian", "log", 2),
        ("inverse_gaussian", "identity", 12),
    ],
)
def test_highest_maximum_is_found(family, link, seed):
    X, y, _ = simulate_sample(seed, 1, 0.4, [1, 2, 5], 4)

    def deviance(coef):
        mean = MEANS[link](X @ coef)
        return DEVIANCES[family](y, np.where(mean > 0, mean, np.nan)).sum()

    fit = gk.glm_arrays(X, y, family, link=link)
    assert fit.deviance == pytest.approx(deviance(fit.params.to_numpy()), rel=1e-9)
    assert fit.deviance == pytest.approx(
        find_lowest(deviance, fit_row_subsets(X, PREDICTORS[link](y))), rel=1e-7
    )


@pytest.mark.parametrize("seed", [209, 380])
def test_highest_maximum_gets_its_own_theta(seed):
    X, rates, rng = simulate_sample(seed, 2.5, 0.6, [0.5, 1, 3], 3)
    y = rng.poisson(rates) + 1.0

    def loss(point):
        theta = np.exp(point[-1])
        return -stats.nbinom.logpmf(y, theta, theta / (theta + X @ point[:-1])).sum()

    fit = gk.glm_arrays(X, y, "negative_binomial", link="identity")
    assert -fit.llf == pytest.approx(
        find_lowest(loss, [[*coef, 0] for coef in fit_row_subsets(X, y)]), abs=1e-6
    )


@pytest.mark.parametrize(
    "name", ["bernoulli", "poisson", "gamma", "inverse_gaussian", "gaussian", "negative_binomial"]
)
def test_links_that_skip_the_search_have_a_convex_loss(name):
    means = np.linspace(0.02, 0.98, 50) if name == "bernoulli" else np.geomspace(0.02, 50, 50)
    for link in get_family(name, None).links:
        family = NegativeBinomial(link, 2.0) if name == "negative_binomial" else get_family(name, link)
        eta = np.sort(family.link.predictor(means))
        responses = [0.0, 1.0] if name == "bernoulli" else [0.1, 1.0, 20.0]
        scores = [family.evaluate_rows(np.full(50, y), eta[None, None]).score.ravel() for y in responses]
        assert family.is_convex == (np.diff(scores) <= 1e-12).all(), link
