"""Every refit follows the fit's specification, and no result depends on size, order or threads."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.families import NegativeBinomial
from glmkit.solver.driver import fit_model

BIRTHS = gk.datasets.birthwt()


@pytest.mark.parametrize("correction", ["flic", "flac"])
def test_refit_applies_the_firth_correction(correction):
    def fit_corrected(data):
        return getattr(gk.glm("low ~ age + smoke + ht", data, "bernoulli", penalty="firth"), correction)()

    expected = fit_corrected(BIRTHS[::2])
    actual = fit_model(fit_corrected(BIRTHS).specification, expected.observations.dataset, 0)
    assert_allclose(actual.coef, expected.estimate.coef, 1e-10)


@pytest.mark.parametrize("repeats", [100, 2000])
@pytest.mark.parametrize("penalty", [None, gk.Ridge(1e-9)])
def test_multistart_runs_at_any_size_and_under_ridge(repeats, penalty):
    rng = np.random.default_rng(90)
    data = pd.DataFrame({"x": rng.uniform(0, 5, 12).round(1), "y": rng.lognormal(0, 1.5, 12).round(2) + 0.01})
    fit = gk.glm("y ~ x", data.loc[data.index.repeat(repeats)], "gamma", link="identity", penalty=penalty)
    assert fit.params["x"] == pytest.approx(-1.860, abs=1e-3)  # a single start ends at +0.228


@pytest.mark.parametrize("seed", range(3))
def test_profile_results_do_not_depend_on_the_order_of_calls(seed):
    rng = np.random.default_rng(seed)
    data = {"x": rng.normal(size=14), "z": rng.exponential(size=14), "y": rng.random(14) < 0.4}
    first, second = (
        gk.glm("y ~ x + z", data, "bernoulli", link="cloglog", penalty="firth") for _ in range(2)
    )
    p_values, bounds = first.pvalues, first.conf_int()
    pd.testing.assert_frame_equal(second.conf_int(), bounds, check_exact=True)
    pd.testing.assert_series_equal(second.pvalues, p_values, check_exact=True)


@pytest.mark.filterwarnings("ignore::glmkit.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(4))
def test_inverse_gaussian_firth_fit_converges_or_says_that_it_did_not(seed):
    rng = np.random.default_rng(seed)
    data = {"y": rng.wald(2.5, 10, 14), "x": rng.normal(size=14), "g": np.arange(14) % 3 == 0}
    fit = gk.glm("y ~ x * g", data, "inverse_gaussian", penalty="firth")
    assert fit.bse.notna().all() if fit.converged else "did not converge" in str(fit)


def test_theta_estimation_keeps_a_subclass():
    class Overdispersed(NegativeBinomial):
        pass

    fit = gk.glm("breaks ~ wool + tension", gk.datasets.warpbreaks(), Overdispersed())
    assert type(fit.family) is Overdispersed and fit.theta == pytest.approx(9.944, abs=1e-3)


def test_feasible_start_is_found_where_least_squares_gives_none():
    rng = np.random.default_rng(0)
    x, offset = rng.uniform(0, 1, 200), np.where(np.arange(200) < 3, 0.85, 0.0)
    X = np.column_stack([np.ones(200), x, np.arange(200) < 4])
    y = rng.binomial(20, 0.3 + 0.3 * x)
    fit = gk.glm_arrays(X, np.column_stack([y, 20 - y]), "binomial", link="identity", offset=offset)
    mean = fit.predict().to_numpy()
    assert_allclose(X.T @ ((y / 20 - mean) / (mean * (1 - mean))), 0, atol=1e-6)


def test_tables_in_threads_leave_the_warning_filters_unchanged():
    filters = list(warnings.filters)
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda _: gk.glm("low ~ age + smoke", BIRTHS, "bernoulli").table(), range(12)))
    assert warnings.filters == filters


def test_bounds_are_computed_when_no_coefficient_is_finite():
    data = {"t": 1.7e9 + 3600 * np.arange(8.0), "y": np.arange(8) > 3}
    with pytest.warns(gk.SeparationWarning):
        lower, upper = gk.glm("y ~ t", data, "bernoulli").conf_int().loc["t"]
    assert 0 < lower < upper == np.inf
