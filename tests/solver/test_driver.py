"""The Newton loop and its shortcuts, on data that is large, awkward or both."""

import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special
from simulated import FORMULA, design, simulate, ten_rows
from threadpoolctl import threadpool_info

import glmkit as gk
from glmkit.solver import iteration


def run_textbook_newton(X, y, start):
    for _ in range(3):
        mean = special.expit(X @ start)
        covariance = np.linalg.inv(X.T @ (X * (mean * (1 - mean))[:, None]))
        start = start + covariance @ (X.T @ (y - mean))
    return start, np.sqrt(covariance.diagonal())


@pytest.mark.parametrize(
    "kind", ["plain", "sorted", "alternating", "rare events", "rare level", "high leverage"]
)
def test_pilot_and_quasi_newton_steps_do_not_change_the_estimate(kind):
    rng, n = np.random.default_rng(0), 200_000
    X = np.column_stack([np.ones(n), rng.standard_normal((n, 5))])
    y = 1.0 * (rng.random(n) < special.expit(X @ [-9 if kind == "rare events" else 0, 0.5, -0.3, 0, 0.1, 0]))
    if kind == "sorted":
        X, y = (values[np.lexsort([X[:, 1], y])] for values in (X, y))
    elif kind == "alternating":
        order = np.column_stack([np.flatnonzero(y == value)[:90_000] for value in (0, 1)]).ravel()
        X, y = X[order], y[order]
    elif kind == "rare level":
        X[:, 5], X[100:103, 5], y[100:103] = 0, 1, [1, 0, 1]
    elif kind == "high leverage":
        X[7, 1], y[7] = 1e6, 0
    fit = gk.glm_arrays(X, y, "bernoulli")
    params, bse = run_textbook_newton(X, y, fit.params.to_numpy())
    assert_allclose(fit.params, params, 1e-8, 1e-12)
    assert_allclose(fit.bse, bse, 1e-8)


def test_least_squares_takes_one_step():
    assert gk.glm(FORMULA, simulate("gaussian", "identity"), "gaussian").n_iter == 1


@pytest.mark.parametrize(
    ("family", "link"), [("bernoulli", "logit"), ("poisson", "log"), ("categorical", "logit")]
)
def test_convergence_is_quadratic_and_the_objective_falls(family, link):
    history = gk.glm(FORMULA, simulate(family, link), family).history
    steps = history.step.to_numpy()
    assert len(steps) <= 7 and (steps[1:] < 3 * steps[:-1] ** 2 + 1e-14).all()
    assert (np.diff(history.objective) < 1e-10).all()


@pytest.mark.parametrize("penalty", [None, "firth"])
@pytest.mark.parametrize(("unit", "origin"), [(1e-12, 0), (1e12, 0), (1, 1e11), (1000, 1.7e12)])
def test_columns_unit_and_origin_do_not_matter(unit, origin, penalty):
    data = ten_rows()
    fits = [
        gk.glm("y ~ x", d, "bernoulli", penalty=penalty)
        for d in (data, data.assign(x=data.x * unit + origin))
    ]
    baseline, moved = (
        fit.tidy().loc["x", ["estimate", "std_error", "conf_low", "conf_high"]] for fit in fits
    )
    assert_allclose(moved.astype(float) * unit, baseline.astype(float), 1e-7)
    assert_allclose(*(fit.predict(interval="confidence") for fit in fits), 1e-7)


@pytest.mark.parametrize("origin", [0, 1e6, 1e9])
@pytest.mark.parametrize("far", [1e5, 1e13])
def test_high_leverage_row_hides_no_slope_whatever_the_origin(origin, far):
    data = ten_rows()
    wide = gk.glm("y ~ x", {"x": np.append(data.x, far) + origin, "y": [*data.y, 1]}, "bernoulli")
    near = gk.glm("y ~ x", data, "bernoulli")
    assert_allclose([wide.params["x"], wide.bse["x"]], [near.params["x"], near.bse["x"]], 1e-7)


def test_cubic_in_years_equals_the_centred_one():
    data = ten_rows()
    years, centred = (
        gk.glm("k ~ x + I(x^2) + I(x^3)", data.assign(x=data.x + c), "poisson") for c in (1990, -5)
    )
    assert_allclose(years.tidy().iloc[3, :6].astype(float), centred.tidy().iloc[3, :6].astype(float), 1e-6)
    assert_allclose(years.predict(interval="confidence"), centred.predict(interval="confidence"), 1e-6)


def test_response_far_from_zero_keeps_its_digits():
    data = simulate("gaussian", "identity").round(3)
    near, far = (gk.glm(FORMULA, data.assign(y=data.y * 1000 + origin), "gaussian") for origin in (0, 1e10))
    assert_allclose([*far.params[1:], *far.bse, far.llf], [*near.params[1:], *near.bse, near.llf], 1e-7)


def test_one_huge_count():
    data = ten_rows().assign(k=lambda d: d.k.where(d.x < 10, 10**10))
    residuals = data.k - gk.glm("k ~ x", data, "poisson").predict()
    assert_allclose([residuals.sum(), residuals @ data.x], 0, atol=5e-3)


@pytest.mark.parametrize("n", [300, 60_000])
def test_later_columns_are_aliased(n):
    data = simulate("poisson", "log", n).assign(
        sum=lambda d: 0.1 * d.x + d.z + 1e4, nested=lambda d: d.g < "c"
    )
    with pytest.warns(gk.GlmkitWarning, match=r"sum, nested\[T.True\]"):
        fit = gk.glm("y ~ x + z + sum + g + nested + w", data, "poisson")
    reduced = gk.glm("y ~ x + z + g + w", data, "poisson")
    assert_allclose(
        [*fit.params.dropna(), *fit.bse.dropna(), fit.aic], [*reduced.params, *reduced.bse, reduced.aic]
    )
    assert_allclose(fit.predict(), reduced.predict())


def test_more_columns_than_rows():
    X = np.random.default_rng(0).standard_normal((4, 7))
    with pytest.warns(gk.GlmkitWarning, match="x4, x5, x6"):
        fit = gk.glm_arrays(X, [1.0, 2, 3, 5], "gaussian")
    assert_allclose(fit.predict(), [1, 2, 3, 5])
    assert fit.bse.isna().all()


def test_fit_that_stopped_short_says_so(monkeypatch):
    monkeypatch.setattr(iteration, "MAX_INNER_ITERATIONS", 2)
    monkeypatch.setattr(iteration, "MAX_OUTER_ITERATIONS", 1)
    with pytest.warns(gk.ConvergenceWarning):
        fit = gk.glm(FORMULA, simulate("poisson", "log"), "poisson")
    assert not fit.converged and "did not converge" in str(fit)
    assert fit.pvalues.isna().all() and set(fit.tidy().status) == {"not converged"}


def test_memory_stays_far_below_the_size_of_X():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300_000, 50))
    y = 1.0 * (rng.random(len(X)) < special.expit(X[:, 0]))
    gk.set_threads(2)
    tracemalloc.start()
    try:
        gk.glm_arrays(X, y, "bernoulli")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        gk.set_threads(None)
    assert peak < X.nbytes / 4


def test_concurrent_fits_agree_and_leave_blas_as_it_was():
    data = simulate("poisson", "log", 100_000)
    X, results = design(data), []
    expected, before = gk.glm_arrays(X, data.y, "poisson").params, threadpool_info()
    threads = [
        threading.Thread(target=lambda: results.append(gk.glm_arrays(X, data.y, "poisson"))) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert threadpool_info() == before and len(results) == 4
    for fit in results:
        pd.testing.assert_series_equal(fit.params, expected, check_exact=True)


def test_start_beyond_a_links_pole_is_not_taken():
    rng = np.random.default_rng(0)
    for _ in range(10):
        x = rng.normal(size=100)
        y = 5 * np.exp(0.4 * x) + rng.normal(size=100)
        fit = gk.glm("y ~ x", {"x": x, "y": y}, "gaussian", link="inverse")
        best = optimize.least_squares(lambda b, x=x, y=y: y - 1 / (b[0] + b[1] * x), [0.2, 0], xtol=1e-14)
        assert fit.deviance == pytest.approx(2 * best.cost)
