"""Firth fits against closed forms and brute force."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import glmkit as gk
from glmkit.solver import driver


def compute_penalized_llf(X, y, coef):
    """The penalized log-likelihood of a logistic model, for coefficients along the last axis."""
    eta = coef @ X.T
    information = np.einsum("...n,ni,nj->...ij", special.expit(eta) * special.expit(-eta), X, X)
    return (y * eta - np.logaddexp(0, eta)).sum(axis=-1) + np.linalg.slogdet(information)[1] / 2


def compute_slope_profile(X, y, slope):
    """The best value over all intercepts: a fine grid over the range that matters, then a polish."""
    grid = (np.linspace(-9, 9, 73) - slope * X[:, 1:]).ravel()
    best = grid[compute_penalized_llf(X, y, np.column_stack([grid, np.full(len(grid), slope)])).argmax()]
    polished = optimize.minimize_scalar(
        lambda a: -compute_penalized_llf(X, y, np.array([a, slope])),
        bounds=(best - 0.3, best + 0.3),
        options={"xatol": 1e-9},
    )
    return -polished.fun


def test_saturated_models_add_a_half_to_each_cell():
    table = {"g": list("aaabbb"), "y": list("xyzxyz"), "n": [3, 0, 2, 0, 4, 1]}
    counts = np.reshape(table["n"], (2, 3)) + 0.5
    classes = gk.glm("y ~ g", table, "categorical", penalty="firth", freq_weights="n")
    assert_allclose(classes.predict({"g": ["a", "b"]}), counts / counts.sum(axis=1, keepdims=True))
    rates = gk.glm("n ~ g * y", table, "poisson", penalty="firth")
    assert_allclose(rates.predict(), counts.ravel())
    for fit in (classes, rates):
        assert np.isfinite(fit.conf_int()).all(axis=None)


def test_aliased_columns_go_before_the_penalty():
    titanic = gk.datasets.titanic()
    with pytest.warns(gk.GlmkitWarning, match="Aliased"):
        fit = gk.glm("Survived ~ Class * Age", titanic, "bernoulli", penalty="firth", freq_weights="Freq")
    assert_allclose(fit.predict({"Class": ["1st", "2nd"], "Age": ["Child"] * 2}), [6.5 / 7, 24.5 / 25])
    assert list(fit.tidy().status).count("aliased") == 1
    assert np.isfinite(fit.compute_bounds()).sum() == 14


@pytest.mark.parametrize("count", [1, 10**4, 10**9])
def test_no_events_at_all(count):
    fit = gk.glm("y ~ 1", {"y": [0] * 8, "n": [count] * 8}, "bernoulli", penalty="firth", freq_weights="n")
    assert_allclose(fit.params, np.log(0.5 / (8 * count + 0.5)))


def test_least_squares_is_left_as_it_is():
    data = {"x": np.arange(8), "y": [1.0, 3, 2, 5, 4, 7, 9, 8]}
    firth, baseline = gk.glm("y ~ x", data, "gaussian", penalty="firth"), gk.glm("y ~ x", data, "gaussian")
    assert_allclose(firth.tidy().iloc[:, :6], baseline.tidy().iloc[:, :6], 1e-7)


@pytest.mark.parametrize("seed", range(30))
def test_high_leverage_rows_hide_neither_the_maximum_nor_part_of_the_interval(seed):
    rng = np.random.default_rng(seed)
    n, n_far = rng.integers(8, 25), rng.integers(1, 4)
    x = np.append(rng.standard_normal(n), rng.choice([8, 30, 300]) * (1 + 0.05 * rng.random(n_far)))
    X, y = (
        np.column_stack([np.ones(len(x)), x]),
        1.0 * (rng.random(len(x)) < special.expit(rng.uniform(0.5, 4) * x)),
    )
    fit = gk.glm_arrays(X, y, "bernoulli", penalty="firth")
    top, (low, high) = compute_penalized_llf(X, y, fit.params.to_numpy()), fit.conf_int().iloc[1]
    assert_allclose(fit.penalized_llf, top)
    slopes = np.sinh(np.linspace(-7, 10, 60)) / 300
    falls = np.array([2 * (top - compute_slope_profile(X, y, slope)) for slope in [*slopes, low, high, 0]])
    critical = stats.chi2.ppf(0.95, 1)
    assert falls.min() > -1e-8
    assert (falls[:-3][(slopes < low) | (slopes > high)] > critical).all()
    assert_allclose(falls[-3:], [critical, critical, stats.chi2.isf(fit.pvalues.iloc[1], 1)], atol=1e-6)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_small_separated_samples_converge_with_finite_intervals(link):
    rng = np.random.default_rng(11)
    for _ in range(12):
        X = np.column_stack([np.ones(15), rng.standard_normal((15, 3))])
        fit = gk.glm_arrays(X, X @ rng.standard_normal(4) > 0, "bernoulli", link=link, penalty="firth")
        low, high = fit.conf_int().to_numpy().T
        assert fit.converged and np.isfinite([low, high]).all()
        assert ((low < fit.params) & (fit.params < high)).all()
        np.testing.assert_array_equal(fit.pvalues[(low > 0) | (high < 0)] < 0.05, True)


def test_bound_on_another_branch_of_the_profile():
    table = {
        "x": [2, -3, 1, 2, 2, -2, -2, 2, 0, -3, 0, 1, 3, 1, 0, -2],
        "g": list("cabcbbabbbaccabc"),
        "h": list("vuvuuvvvvuuuvuvu"),
        "y": [0, 0, 2, 1, 2, 1, 0, 2, 1, 0, 1, 0, 2, 1, 2, 0],
    }
    counts = [1, 1, 1, 1, 2, 3, 1, 3, 1, 2, 1, 2, 3, 1, 2, 1]
    repeated = {name: np.repeat(column, counts) for name, column in table.items()}
    first, second = (
        gk.glm("y ~ x + g * h", data, "categorical", penalty="firth", freq_weights=weights).conf_int()
        for data, weights in ((table, counts), (repeated, None))
    )
    assert_allclose(first, second, 1e-6)
    assert_allclose(first.iloc[0, 0], -1.454118, 1e-6)  # by a brute-force search


@pytest.mark.parametrize(
    ("family", "far"), [("bernoulli", 0), ("bernoulli", 3000), ("poisson", 0), ("categorical", 0)]
)
def test_surrogate_start_on_many_rows_changes_nothing(family, far, monkeypatch):
    rng, n = np.random.default_rng(0), 70_000
    data = {"x": rng.normal(size=n), "g": rng.integers(6, size=n), "w": rng.integers(1, 4, n)}
    data["y"] = rng.binomial(1 if family == "bernoulli" else 2, special.expit(data["x"] - 1))
    data["g"][np.flatnonzero(data["y"] == 0)[:5]] = 6
    data["x"][-1], data["y"][-1] = far, 1

    def fit():
        return gk.glm("y ~ x + factor(g)", data, family, penalty="firth", weights="w")

    improved = fit()
    monkeypatch.setattr(driver, "improve_firth_start", lambda estimate, solver: estimate)
    exact = fit()
    assert np.isnan(improved.history["step"][0]) and not np.isnan(exact.history["step"][0])
    assert_allclose(improved.params, exact.params, rtol=1e-8, atol=1e-8)
    assert_allclose(improved.bse, exact.bse, rtol=3e-8)
    assert (improved.estimate.local_optima is None) == (exact.estimate.local_optima is None)


def test_rare_levels_interval_spans_both_ends_of_its_gap():
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(0, 2, 500), [-10, 10])
    data = {"x": x, "rare": np.arange(502) >= 500, "y": x > np.append(rng.logistic(size=500), [0, 0])}
    fit = gk.glm("y ~ x + rare", data, "bernoulli", penalty="firth")
    lower, upper = fit.conf_int().iloc[-1]
    assert lower < -10 and upper == pytest.approx(-lower, rel=0.1)


@pytest.mark.parametrize("seed", [168, 263])
def test_refit_from_a_far_start_keeps_to_its_hypothesis(seed):
    rng = np.random.default_rng(seed)
    g, h, x = rng.choice(list("abc"), 40), rng.choice(list("uv"), 40), rng.uniform(0.5, 3, 40)
    data = {"g": g, "h": h, "x": x, "y": (rng.random(40) < 0.5) & (g != "b"), "w": rng.integers(1, 12, 40)}
    baseline, summed = (
        gk.glm(f"y ~ {term} * h * x", data, "bernoulli", penalty="firth", weights="w").anova()["statistic"]
        for term in ("g", "C(g, Sum)")
    )
    np.testing.assert_allclose(summed, baseline, atol=1e-6)
