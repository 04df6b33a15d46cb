"""Profiles where weights, offsets or single rows are extreme."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize, special, stats

import glmkit as gk
from glmkit.families import NegativeBinomial

pytestmark = pytest.mark.filterwarnings("ignore::glmkit.SeparationWarning")
CRITICAL = stats.chi2.ppf(0.95, 1)


def minimize_convex(convex):
    """The minimum of a function of one variable, by a search that needs no derivatives."""
    low, high = -1e12, 1e12
    for _ in range(150):
        left, right = (2 * low + high) / 3, (low + 2 * high) / 3
        low, high = (low, right) if convex(left) < convex(right) else (left, high)
    return convex(low)


@pytest.mark.parametrize("weight", [1e-4, 1e-6, 1e-8])
def test_bound_is_found_when_all_weights_are_tiny(weight):
    x, y = np.repeat([0.0, 1.0], [6, 4]), np.array([0, 1, 0, 1, 0, 0, 1, 1, 1, 1])
    fit = gk.glm("y ~ x", {"x": x, "y": y}, "bernoulli", weights=np.full(10, weight), cov="model")
    bound = fit.conf_int().loc["x", "lower"]
    deviance = minimize_convex(lambda a: 2 * weight * np.logaddexp(0, (1 - 2 * y) * (a + bound * x)).sum())
    assert_allclose(deviance - fit.deviance, CRITICAL, rtol=1e-6)


def test_poisson_bounds_are_found_under_light_and_wide_weights():
    rng = np.random.default_rng(1)
    for _ in range(12):
        x, y, offset = rng.normal(size=8), rng.poisson(1.5, 8), 3 * rng.normal(size=8)
        w = 1e-5 * np.exp(3 * rng.normal(size=8))
        fit = gk.glm("y ~ x", {"x": x, "y": y}, "poisson", weights=w, offset=offset, cov="model")

        def loss(slope, x=x, y=y, w=w, offset=offset):  # the intercept has a closed form
            eta = slope * x + offset
            return (w @ y) * special.logsumexp(eta, b=w) - (w * y) @ eta

        rises = [2 * (loss(b) - loss(fit.params["x"])) for b in fit.conf_int(method="profile").loc["x"]]
        assert_allclose(rises, CRITICAL, rtol=1e-6)


def test_high_leverage_categorical_row_has_its_bound():
    x, y = np.append(np.arange(1.0, 11), 1e10), np.array([0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 2])
    fit = gk.glm("y ~ x", {"x": x, "y": y}, "categorical")
    bound = fit.conf_int(method="profile").iloc[3, 0]

    def deviance(free):
        eta = np.array([0 * x, free[0] - np.exp(free[1]) * x, free[2] + bound * x])
        return -2 * special.log_softmax(eta, axis=0)[y, np.arange(11)].sum()

    is_held_out = optimize.minimize(deviance, [0, -2, 0], method="Nelder-Mead", tol=1e-10)
    assert_allclose(is_held_out.fun - fit.deviance, CRITICAL, rtol=1e-6)


def minimize_penalized_deviance(X, y, offset, starts):
    def deviance(coef):
        eta = X[:, : len(coef)] @ coef + offset
        weights = special.expit(eta) * special.expit(-eta)
        return 2 * np.logaddexp(0, (1 - 2 * y) * eta).sum() - np.linalg.slogdet(X.T * weights @ X)[1]

    return min(optimize.minimize(deviance, start).fun for start in starts)


@pytest.mark.parametrize("origin", [0, 2010])
def test_firth_bound_follows_the_highest_maximum_whatever_the_origin(origin):
    y = np.array([1, 1, 1, 0, 1, 1, 1, 0, 0, 0, 0, 1, 0, 0, 0])
    t = np.array([3, -11, 2, -11, -8, 3, 5, 4, -4, -6, -11, 4, 3, -5, 2])
    x = np.array([160, 127, -22, 74, 50, 157, 207, -32, 8, -153, 98, -39, -271, 11, -90]) / 100
    b, c, v = (np.isin(np.arange(15), rows) for rows in ([2, 8], [12], [0, 1, 7, 13]))
    X = np.column_stack([np.ones(15), t, c, x, v, t * b, b])
    moved = np.column_stack([X[:, 0], t + origin, c, x, v, t * b, b])
    fit = gk.glm_arrays(moved, y, "bernoulli", penalty="firth")
    bound = fit.conf_int(alpha=0.02).iloc[-1, 0]
    starts = [[0, 0, 0, 0, 0, 0], [2, 1, 10, 6, 0, 0]]
    rise = minimize_penalized_deviance(X, y, bound * b, starts) - minimize_penalized_deviance(
        X, y, 0, [np.zeros(7)]
    )
    assert_allclose(rise, stats.chi2.isf(0.02, 1), rtol=1e-6)


def test_rare_levels_higher_maximum_is_found_among_many_rows():
    """A level with its own slope shares no coefficient, so its few rows alone give its estimate."""
    rng = np.random.default_rng(2)
    z, rare = np.append(np.linspace(-1, 1, 6), 15), np.array([0, 0, 0, 1, 1, 1, 1])
    small = np.column_stack([np.ones(7), z])
    X = linalg.block_diag(np.column_stack([np.ones(12_000), rng.normal(size=12_000)]), small)
    fit = gk.glm_arrays(X, np.append(rng.integers(2, size=12_000), rare), "bernoulli", penalty="firth")
    best = minimize_penalized_deviance(small, rare, 0, [[0, 0], [0, 3]])
    assert best < minimize_penalized_deviance(small, rare, 0, [[0, 0]]) - 0.005
    assert_allclose(minimize_penalized_deviance(small, rare, 0, [fit.params.to_numpy()[2:]]), best, rtol=1e-9)
    for bound in fit.conf_int().iloc[3]:
        rise = minimize_penalized_deviance(small, rare, bound * z, [[-3], [0], [3]]) - best
        assert_allclose(rise, CRITICAL, rtol=1e-6)


def test_negative_binomial_loss_is_a_line_where_its_mean_overflows():
    family, y, eta = NegativeBinomial("log", 2.0), np.full(3, 5.0), np.array([50.0, 650.0, 5000.0])
    loss, score, _ = family.evaluate_rows(y, eta[None, None])
    assert_allclose(loss.ravel(), 7 * np.logaddexp(0, eta - np.log(2)) - 5 * eta)
    assert_allclose(score.ravel(), -2)


def test_intercept_of_separated_timestamps_has_a_flat_profile():
    seconds = np.array([547, 674, 280, 926, 505, 479, 117, 976, 941, 619])
    data = {"t": 1.7e9 + seconds, "b": [0, 0, 1, 1, 1, 0, 0, 1, 1, 0], "y": 1 * (seconds == 280)}
    bounds = gk.glm("y ~ t + b", data, "bernoulli").conf_int()
    centered = gk.glm("y ~ t + b", data | {"t": seconds}, "bernoulli").conf_int()
    assert bounds.loc["Intercept"].tolist() == [-np.inf, np.inf]
    assert_allclose(bounds.iloc[1:], centered.iloc[1:], 1e-5)


@pytest.mark.parametrize("seed, link", [(59, "probit"), (121, "probit"), (37, "cloglog")])
def test_ordinal_term_is_tested_under_a_large_offset(seed, link):
    rng = np.random.default_rng(seed)
    row_count = rng.integers(15, 80)
    x, z = rng.normal(size=row_count), 1.0 * (rng.random(row_count) < 0.3)
    y = np.digitize(x * rng.choice([1, 4]) + z + rng.normal(size=row_count), [-1, 0, 1])
    offset = rng.choice([3, 10, 30, 100]) * rng.normal(size=row_count)
    full, reduced = (
        gk.glm(formula, {"x": x, "y": y, "z": z}, "ordinal", link=link, offset=offset)
        for formula in ("y ~ x + z", "y ~ z")
    )
    assert_allclose(full.anova().statistic["x"], reduced.deviance - full.deviance, 1e-7)
