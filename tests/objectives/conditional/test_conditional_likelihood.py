from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, special, stats
from statsmodels.discrete.conditional_models import ConditionalLogit

import glmkit as gk
from glmkit.design.threads import configure_numerics

FORMULA = "y ~ a + b + c + strata(set)"


def simulate_sets(sizes, seed=0):
    rng = np.random.default_rng(seed)
    sets = np.repeat(np.arange(len(sizes)), sizes)
    data = pd.DataFrame(
        {"a": rng.normal(size=len(sets)), "b": rng.integers(0, 2, len(sets)), "c": rng.normal(size=len(sets))}
    )
    eta = 0.8 * data.a - 0.5 * data.b + rng.normal(size=len(sizes))[sets]
    data = data.assign(y=1 * (rng.random(len(sets)) < special.expit(eta)), set=sets)
    return data.sample(frac=1, random_state=seed)


def enumerate_derivatives(data, coef):
    """Return the loss, its gradient and its Hessian by listing every choice of cases."""
    loss, gradient, hessian = 0, 0, 0
    for _, rows in data.groupby("set"):
        x, y = rows[["a", "b", "c"]].to_numpy(float), rows.y.to_numpy()
        totals = (
            np.array([x[list(each)].sum(axis=0) for each in combinations(range(len(y)), y.sum())]) - y @ x
        )
        probabilities = special.softmax(totals @ coef)
        mean = probabilities @ totals
        loss, gradient = loss + special.logsumexp(totals @ coef), gradient + mean
        hessian = hessian + (totals - mean).T * probabilities @ (totals - mean)
    return loss, gradient, hessian


@pytest.mark.parametrize("scale", [0, 1, 8, 300])
def test_derivatives_equal_enumeration(scale):
    data = simulate_sets([1, 2, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11] * 2)
    likelihood = gk.glm(FORMULA, data, "bernoulli").estimate.likelihood
    coef = scale * np.array([[1, -0.5, 0.1], [-0.3, 1, 0.7]])
    with configure_numerics():
        actual = likelihood.evaluate(coef)
    for index, point in enumerate(coef):
        for values, expected in zip(actual[1:], enumerate_derivatives(data, point)):
            assert values[index] == approx(expected, rel=1e-10, abs=1e-10)


@pytest.mark.parametrize("sizes", [[2, 3, 4] * 10, [5, 9, 12] * 4, [400, 90]])
def test_log_determinant_gradient_equals_finite_differences(sizes):
    likelihood = gk.glm(FORMULA, simulate_sets(sizes), "bernoulli").estimate.likelihood
    coef, steps = np.array([[1.2, -0.7, 0.4]]), 1e-5 * np.eye(3)
    upper, lower = (np.linalg.slogdet(likelihood.evaluate(coef + s).hessian)[1] for s in (steps, -steps))
    actual = likelihood.differentiate_log_determinant(coef, np.linalg.inv(likelihood.evaluate(coef).hessian))
    assert actual[0] == approx((upper - lower) / 2e-5, abs=1e-7)


def test_agrees_with_statsmodels():
    data = simulate_sets(np.random.default_rng(1).integers(2, 40, 25))
    data = data[data.groupby("set").y.transform("nunique") == 2].assign(shift=lambda d: d.a * d.c / 3)
    fit = gk.glm(FORMULA, data, "bernoulli", offset="shift")
    model = ConditionalLogit(data.y, data[["a", "b", "c"]], groups=data.set, offset=data["shift"].to_numpy())
    coef = fit.params.to_numpy()
    assert model.score(coef) == approx(0, abs=1e-8)
    assert fit.llf == approx(model.loglike(coef), rel=1e-12)
    assert fit.cov_params().to_numpy() == approx(np.linalg.inv(-model.hessian(coef)), rel=1e-5, abs=1e-8)


@pytest.mark.parametrize(
    "options", [{}, {"penalty": "firth"}, {"penalty": gk.Ridge(2)}, {"penalty": gk.LogF(2)}, {"cov": "HC0"}]
)
def test_pairs_equal_logistic_regression_on_differences(options):
    data = simulate_sets([2] * 120).sort_values(["set", "y"])
    data = data[data.groupby("set").y.transform("sum") == 1]
    differences = data.groupby("set").diff().dropna()
    fit = gk.glm(FORMULA, data, "bernoulli", **options)
    expected = gk.glm("y ~ 0 + a + b + c", differences, "bernoulli", **options)
    assert fit.params.to_dict() == approx(expected.params.to_dict(), rel=1e-7)
    assert fit.conf_int().to_numpy() == approx(expected.conf_int().to_numpy(), rel=1e-6, nan_ok=True)
    assert (fit.llf, fit.null_deviance) == approx((expected.llf, expected.null_deviance))


@pytest.mark.parametrize("table", [(3, 9, 7, 2), (1500, 900, 700, 2100), (40, 2_000_000, 25, 3_000_000)])
def test_one_table_has_the_noncentral_hypergeometric_likelihood(table):
    a, b, c, d = table
    data = {"cases": [a, c], "controls": [b, d], "x": [1, 0], "set": [1, 1]}
    fit = gk.glm("cbind(cases, controls) ~ x + strata(set)", data, "binomial")
    support = np.arange(max(0, a - d), min(a + b, a + c) + 1)
    log_weights = stats.hypergeom.logpmf(support, sum(table), a + b, a + c) + fit.params["x"] * (support - a)
    probabilities = special.softmax(log_weights)
    assert probabilities @ support == approx(a, rel=1e-8)
    assert fit.bse["x"] ** -2 == approx(probabilities @ (support - a) ** 2, rel=1e-7)
    assert fit.llf == approx(np.log(probabilities[support == a][0]), rel=1e-7)


def test_sets_of_thousands_agree_with_a_recursion():
    data = simulate_sets([3000, 1200])
    fit = gk.glm(FORMULA, data, "bernoulli")
    expected = 0
    for _, rows in data.groupby("set"):
        eta, sums = rows[["a", "b", "c"]] @ fit.params, np.append(0, np.full(rows.y.sum(), -np.inf))
        for value in eta:
            sums[1:] = np.logaddexp(sums[1:], sums[:-1] + value)
        expected += eta @ rows.y - sums[-1]
    assert fit.llf == approx(expected, rel=1e-12)


@pytest.mark.parametrize("penalty", [None, "firth"])
def test_counts_equal_repeated_rows(penalty):
    data = simulate_sets([2, 3, 5] * 6).assign(
        n=lambda d: 1 + np.arange(len(d)) % 3, a=lambda d: d.a > 0, c=0
    )
    repeated = data.loc[data.index.repeat(data.n)]
    grouped = repeated.groupby(["set", "a", "b"], as_index=False).y.agg(["sum", "size", "mean"])
    terms = "~ a + b + strata(set)"
    expected = gk.glm(f"y {terms}", repeated, "bernoulli", penalty=penalty)
    for fit in (
        gk.glm(f"y {terms}", data, "bernoulli", penalty=penalty, freq_weights="n"),
        gk.glm(f"cbind(sum, size - sum) {terms}", grouped, "binomial", penalty=penalty),
        gk.glm(f"mean {terms}", grouped, "binomial", penalty=penalty, weights="size"),
    ):
        assert fit.conf_int().to_numpy() == approx(expected.conf_int().to_numpy(), rel=1e-6)
        assert (fit.deviance, fit.null_deviance) == approx((expected.deviance, expected.null_deviance))
        assert fit.r_squared().to_dict() == approx(expected.r_squared().to_dict())
        assert fit.matched_sets[:4] == expected.matched_sets[:4]


def test_result_is_independent_of_row_order_origin_and_coding():
    data = simulate_sets([3, 8, 20] * 8)
    expected = gk.glm(FORMULA, data, "bernoulli")
    changed = data[::-1].assign(a=data.a + 1e4 * data.set, y=1 - data.y, set=data.set.astype(str))
    fit = gk.glm("y ~ 0 + factor(b) + a + c + strata(set)", changed, "bernoulli")
    assert fit.params[["a", "factor(b)[T.1]", "c"]].to_numpy() == approx(-expected.params.to_numpy())


def test_nearly_collinear_columns_keep_their_digits():
    data = simulate_sets([4, 9] * 20)
    expected = gk.glm(FORMULA, data, "bernoulli", penalty="firth")
    fit = gk.glm(FORMULA, data.assign(c=data.a + 1e-6 * data.c), "bernoulli", penalty="firth")
    assert fit.conf_int().loc["b"].tolist() == approx(expected.conf_int().loc["b"].tolist(), rel=1e-6)


def test_sandwich_sums_scores_within_sets():
    data = simulate_sets([2, 4, 7] * 10)
    fit, bread = (
        gk.glm(FORMULA, data, "bernoulli", cov="HC0"),
        gk.glm(FORMULA, data, "bernoulli").cov_params(),
    )
    scores = np.array(
        [enumerate_derivatives(rows, fit.params.to_numpy())[1] for _, rows in data.groupby("set")]
    )
    assert fit.cov_params().to_numpy() == approx(bread.to_numpy() @ scores.T @ scores @ bread.to_numpy())


def find_separated_rows(data):
    """Return the separated rows and the kind of separation, by one linear program over all pairs."""
    pairs = data[data.y == 1].reset_index().merge(data[data.y == 0].reset_index(), on="set")
    differences = pairs[["a_x", "b_x", "c_x"]].to_numpy(float) - pairs[["a_y", "b_y", "c_y"]].to_numpy(float)
    count = len(pairs)
    solution = optimize.linprog(
        np.append(np.zeros(3), -np.ones(count)),
        np.hstack([-differences, np.eye(count)]),
        np.zeros(count),
        bounds=[(None, None)] * 3 + [(0, 1)] * count,
    )
    is_strict, members = solution.x[3:] > 0.5, pairs[["index_x", "index_y"]].to_numpy()
    kind = "complete" if is_strict.all() else "quasi-complete" if is_strict.any() else "none"
    return np.setdiff1d(members, members[~is_strict]), kind


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
@pytest.mark.parametrize("seed", range(40))
def test_separation_agrees_with_a_linear_program(seed):
    rng = np.random.default_rng(seed)
    data = simulate_sets(rng.integers(2, 8, rng.integers(2, 5)), seed)
    data = data.assign(a=data.a.round(), c=data.c if seed % 2 else 1.0 * (data.c > 1))
    data.loc[[0, 1], "y"] = [0, 1]
    fit = gk.glm(FORMULA, data, "bernoulli")
    rows, kind = find_separated_rows(data)
    assert fit.converged
    assert (fit.separation.kind, sorted(fit.separation.rows)) == (kind, rows.tolist())
    remaining = data.drop(rows)
    if (remaining.groupby("set").y.nunique() == 2).any():
        assert fit.llf == approx(gk.glm(FORMULA, remaining, "bernoulli").llf)
    else:
        assert fit.llf == approx(0, abs=1e-12)
    # At a finite bound of a, the best fit of the other coefficients is the critical distance below the limit.
    others = "".join(f"{name} + " for name in fit.params.index[~fit.model.aliased] if name != "a")
    for bound in filter(np.isfinite, fit.conf_int(method="profile").loc["a"]):
        profiled = gk.glm(f"y ~ {others}strata(set)", data, "bernoulli", offset=bound * data.a)
        assert 2 * (fit.llf - profiled.llf) == approx(stats.chi2.ppf(0.95, 1), abs=1e-5)
    firth = gk.glm(FORMULA, data, "bernoulli", penalty="firth")
    assert np.isfinite(firth.conf_int()[~firth.model.aliased]).all(axis=None)


def test_separation_in_sets_of_thousands():
    data = simulate_sets([4000, 3000])
    is_exposed = (data.y == 1) & (data.c > 2.3)
    with pytest.warns(gk.SeparationWarning, match="y is always 1 where b = 1"):
        fit = gk.glm(FORMULA, data.assign(b=1 * is_exposed), "bernoulli")
    assert fit.params["b"] == np.inf and set(fit.separation.rows) == set(data.index[is_exposed])
    expected = gk.glm("y ~ a + c + strata(set)", data[~is_exposed], "bernoulli")
    assert fit.params[["a", "c"]].to_numpy() == approx(expected.params.to_numpy())
