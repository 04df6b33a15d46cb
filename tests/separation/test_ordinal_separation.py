import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from cumulative import DISTRIBUTIONS, get_parameters, simulate_ordinal
from numpy.testing import assert_allclose
from scipy import optimize, stats

import glmkit as gk

pytestmark = pytest.mark.filterwarnings("ignore::glmkit.SeparationWarning")


def draw_design(seed):
    rng = np.random.default_rng(seed)
    row_count, level_count = rng.integers(7, 14), rng.integers(3, 5)
    X = np.column_stack(
        [rng.permutation(row_count) < 3, rng.integers(-2, 3, row_count), rng.normal(size=row_count)]
    )
    latent = X @ rng.normal(0, 2, 3) + rng.logistic(size=row_count)
    return X, latent.argsort().argsort() * level_count // row_count


def solve_linear_programs(X, y):
    """Return the kind of separation, and the limit of each coefficient and threshold: 0, ±inf or NaN."""
    thresholds = np.eye(y.max())
    upper, lower = y < y.max(), y > 0
    A = np.block([[-X[upper], thresholds[y[upper]]], [X[lower], -thresholds[y[lower] - 1]]])

    def can_increase(contrast):
        return optimize.linprog(-contrast, -A, np.zeros(len(A)), bounds=(-1, 1)).fun < -1e-7

    if not can_increase(A.sum(axis=0)):
        return "none", np.zeros(A.shape[1])
    limits = [
        [[0, -np.inf], [np.inf, np.nan]][can_increase(unit)][can_increase(-unit)]
        for unit in np.eye(A.shape[1])
    ]
    is_complete = optimize.linprog(np.zeros(A.shape[1]), -A, -np.ones(len(A)), bounds=(None, None)).success
    return "complete" if is_complete else "quasi-complete", np.array(limits)


@pytest.mark.parametrize("seed", range(45))
def test_verdict_equals_a_linear_program(seed):
    X, y = draw_design(seed)
    fit = gk.glm_arrays(X, y, "ordinal", link=list(DISTRIBUTIONS)[seed % 3])
    kind, limits = solve_linear_programs(X, y)
    parameters = get_parameters(fit)
    assert fit.converged and fit.separation.kind == kind
    np.testing.assert_array_equal(np.where(np.isfinite(parameters), 0, parameters), limits)
    assert not fit.conf_int().isna().any(axis=None)


@pytest.fixture(scope="module")
def data():
    data = simulate_ordinal()
    return data.assign(g=data.g.mask((data.y == 3) & (data.index % 4 == 0), "top"))


@pytest.mark.parametrize("is_distributed", [False, True])
def test_limit_is_the_fit_to_the_other_rows(data, is_distributed):
    fit = gk.glm("y ~ x + g", dd.from_pandas(data, 3) if is_distributed else data, "ordinal")
    expected = gk.glm("y ~ x + g", data[data.g != "top"], "ordinal")
    assert fit.separation.coefficients == {"g[T.top]": np.inf}
    assert fit.separation.levels == ("y is always 3 where g = top",)
    assert list(fit.separation.rows) == list(data.index[data.g == "top"])
    assert_allclose(fit.tidy_thresholds(), expected.tidy_thresholds(), 1e-6)
    assert_allclose(fit.predict(data[data.g == "top"]).drop_duplicates(), [[0, 0, 0, 1]])


def test_profile_bound_of_an_infinite_coefficient(data):
    fit = gk.glm("y ~ x + top", data.assign(top=1.0 * (data.g == "top")), "ordinal")
    lower, upper = fit.conf_int().loc["top"]
    constrained = gk.glm("y ~ x", data, "ordinal", offset=lower * (data.g == "top"))
    assert upper == np.inf
    assert 2 * (fit.llf - constrained.llf) == pytest.approx(stats.chi2.ppf(0.95, 1), 1e-6)


def test_inner_threshold_separates_two_groups(tmp_path):
    data = pd.DataFrame({"y": [0, 0, 1, 2, 2, 2, 3], "g": list("aaabbbb")})
    fit = gk.glm("y ~ g", data, "ordinal")
    assert_allclose(fit.thresholds, [np.log(2), np.inf, np.inf])
    assert fit.separation.terms == ("g",)
    fit.save(tmp_path / "model.json")
    for model in (fit, gk.load(tmp_path / "model.json")):
        assert str(model) == str(fit)
        assert_allclose(model.predict(data.iloc[[0, 6]]), [[2 / 3, 1 / 3, 0, 0], [0, 0, 3 / 4, 1 / 4]])
