"""Exact conditional inference, against brute-force enumeration and SciPy's 2×2 tables."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, special, stats

import glmkit as gk

pytestmark = pytest.mark.filterwarnings("ignore::glmkit.SeparationWarning")

COLUMNS = ["odds_ratio", "conf_low", "conf_high", "p_value"]


def fit_two_by_two(a, b, c, d, **options):
    data = pd.DataFrame({"x": [1, 0], "events": [a, c], "others": [b, d]})
    return gk.glm("cbind(events, others) ~ x", data, "binomial", **options)


def compute_exact_row(fit, name="x", method="exact", **options):
    return fit.odds_ratios(method=method, **options).loc[name, COLUMNS].tolist()


def enumerate_outcomes(counts, limits, exposure, nuisance, compute_log_weights, observed_weight=1.0):
    """Return the exact results from a list of every possible vector of counts."""
    outcomes = np.array(list(product(*(range(limit + 1) for limit in limits))))
    outcomes = outcomes[np.isclose((outcomes - counts) @ nuisance, 0).all(axis=1)]
    statistic, log_weights = (outcomes - counts) @ exposure, compute_log_weights(outcomes).sum(axis=1)
    if not statistic.any():
        return [np.nan, 0, np.inf, 1]

    def compute_mean(values, beta):
        return special.softmax(log_weights + beta * statistic) @ values

    def solve_mean(values, target):
        return np.exp(optimize.brentq(lambda beta: compute_mean(values, beta) - target, -40, 40, xtol=1e-13))

    is_observed, is_minimum, is_maximum = statistic == 0, statistic.min() == 0, statistic.max() == 0
    upper, lower = ((sign * statistic > 0) + observed_weight * is_observed for sign in (1, -1))
    return [
        solve_mean(is_observed, 0.5) if is_minimum or is_maximum else solve_mean(statistic, 0),
        0 if is_minimum else solve_mean(upper, 0.025),
        np.inf if is_maximum else solve_mean(lower, 0.025),
        min(1, 2 * compute_mean(upper, 0), 2 * compute_mean(lower, 0)),
    ]


def simulate_cells(seed, cell_count=9):
    rng = np.random.default_rng(seed)
    grid = np.array(list(product(range(3), range(2), range(3))))
    data = pd.DataFrame(grid[rng.choice(len(grid), cell_count, replace=False)], columns=["x", "a", "b"])
    data["n"] = rng.integers(1, 4, cell_count)
    return data.assign(y=rng.binomial(data["n"], 0.5), shift=rng.normal(size=cell_count))


@pytest.mark.parametrize("cells", [(9, 3, 4, 12), (1, 30, 8, 21), (400, 9600, 300, 9700)])
def test_two_by_two_matches_scipy(cells):
    table = np.reshape(cells, (2, 2))
    expected = stats.contingency.odds_ratio(table)
    p_value = 2 * min(stats.fisher_exact(table, side).pvalue for side in ("less", "greater"))
    assert compute_exact_row(fit_two_by_two(*cells)) == approx(
        [expected.statistic, *expected.confidence_interval(), p_value], rel=1e-7
    )


def test_zero_cell_gives_median_unbiased_estimate():
    estimate, low, high, p_value = compute_exact_row(fit_two_by_two(3, 47, 0, 50))
    assert stats.nchypergeom_fisher.pmf(3, 100, 50, 3, estimate) == approx(0.5)
    assert stats.nchypergeom_fisher.pmf(3, 100, 50, 3, low) == approx(0.025)
    assert (high, p_value) == (np.inf, approx(8 / 33))
    assert compute_exact_row(fit_two_by_two(0, 50, 3, 47)) == approx([1 / estimate, 0, 1 / low, p_value])


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(("method", "observed_weight"), [("exact", 1.0), ("mid-p", 0.5)])
def test_non_saturated_adjustment_matches_enumeration(seed, method, observed_weight):
    data = simulate_cells(seed)
    terms = "factor(b)" if seed % 2 else "b"
    fit = gk.glm(f"cbind(y, n - y) ~ x + a + {terms} + offset(shift)", data, "binomial")
    covariate = pd.get_dummies(data["b"]) if seed % 2 else data["b"]
    expected = enumerate_outcomes(
        data["y"].to_numpy(),
        data["n"],
        data["x"].to_numpy(),
        np.column_stack([np.ones(len(data)), data["a"], covariate]),
        lambda y: np.log(special.comb(data["n"].to_numpy(), y)) + y * data["shift"].to_numpy(),
        observed_weight,
    )
    assert compute_exact_row(fit, method=method) == approx(expected, rel=1e-8, nan_ok=True)


@pytest.mark.parametrize("coding", ["factor(x)", "C(x, Sum)", "C(x, Poly)", "0 + factor(x)"])
def test_factor_levels_do_not_depend_on_coding(coding):
    data = pd.DataFrame(list(product(range(3), range(2))), columns=["x", "a"]).assign(y=[1, 2, 2, 1, 3, 2])
    fit = gk.glm(f"cbind(y, 4 - y) ~ {coding} + I(2020 + a / 3)", data, "binomial")
    actual = fit.odds_ratios(method="exact", variables="x")[COLUMNS].to_numpy()
    for row, (level, other) in zip(actual, [(1, 2), (2, 1)], strict=True):
        nuisance = np.column_stack([np.ones(6), data["a"], data["x"] == other])
        expected = enumerate_outcomes(
            data["y"].to_numpy(),
            [4] * 6,
            (data["x"] == level).to_numpy(int),
            nuisance,
            lambda y: np.log(special.comb(4, y)),
        )
        assert row == approx(expected, rel=1e-8)


def test_poisson_matches_enumeration():
    data = pd.DataFrame(
        {"x": [0, 1, 2, 0, 2], "a": [0, 0, 0, 1, 1], "y": [1, 0, 3, 1, 2], "t": [3, 1, 2, 5, 1]}
    )
    expected = enumerate_outcomes(
        data["y"].to_numpy(),
        [7] * 5,
        data["x"].to_numpy(),
        np.column_stack([np.ones(5), data["a"]]),
        lambda y: stats.poisson.logpmf(y, data["t"].to_numpy()),
    )
    assert compute_exact_row(gk.glm("y ~ x + a + offset(log(t))", data, "poisson")) == approx(expected)


def test_rows_counts_and_penalty_give_the_same_results():
    expected = compute_exact_row(fit_two_by_two(9, 3, 4, 12))
    counts = pd.DataFrame({"x": [1, 1, 0, 0], "y": [1, 0, 1, 0], "n": [9, 3, 4, 12]})
    rows = counts.loc[counts.index.repeat(counts["n"])].sample(frac=1, random_state=0)
    assert compute_exact_row(gk.glm("y ~ x", counts, "bernoulli", freq_weights="n")) == approx(expected)
    fit = gk.glm("y ~ x", rows, "bernoulli", penalty="firth")
    assert compute_exact_row(fit) == approx(expected)
    estimate, low, high, p_value = expected
    assert compute_exact_row(fit, per={"x": -2}) == approx([estimate**-2, high**-2, low**-2, p_value])


@pytest.mark.filterwarnings("ignore:factor.s. has 25 levels")
def test_strata_match_indicator_columns():
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.integers(0, 2, (100, 3)), columns=["x", "a", "y"]).assign(s=np.arange(100) % 25)
    expected = compute_exact_row(gk.glm("y ~ x + a + factor(s)", data, "bernoulli"), variables="x")
    assert compute_exact_row(gk.glm("y ~ x + a + strata(s)", data, "bernoulli")) == approx(expected)


def test_matched_pairs_give_the_exact_mcnemar_test():
    exposures = np.repeat([[1, 0], [0, 1], [1, 1], [0, 0]], [700, 600, 300, 400], axis=0)
    data = pd.DataFrame({"x": exposures.ravel(), "y": [1, 0] * 2000, "s": np.arange(4000) // 2})
    test = stats.binomtest(700, 1300)
    bounds = [p / (1 - p) for p in test.proportion_ci()]
    actual = compute_exact_row(gk.glm("y ~ x + strata(s)", data, "bernoulli"))
    assert actual == approx([7 / 6, *bounds, test.pvalue])


def test_degenerate_distribution_is_reported():
    data = pd.DataFrame({"x": [0, 1, 0, 1], "a": [0, 0, 1, 1], "y": [0, 0, 1, 1]})
    with pytest.warns(gk.GlmkitWarning, match="no other outcome"):
        table = gk.glm("y ~ x + a", data, "bernoulli").table(method="exact", variables="x", crude=False)
    assert "Degenerate: " in str(table)


def test_table_names_the_method():
    fit = gk.glm("low ~ smoke + factor(race) + ht + ui", gk.datasets.birthwt(), "bernoulli")
    table = fit.table(method="exact")
    frame = table.to_frame().query("variable == 'smoke' and status == 'finite'").set_index("model")
    numbers = frame[["estimate", *COLUMNS[1:]]]
    assert numbers.loc["Adjusted"].tolist() == approx(compute_exact_row(fit, "smoke"))
    assert numbers.loc["Crude"].tolist() == approx(compute_exact_row(fit_two_by_two(30, 44, 29, 86)))
    assert "exact conditional inference" in " ".join(table.footnotes)
    assert any("mid-p" in text.get_text() for text in fit.plot_forest(method="mid-p").texts)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("low ~ smoke + log(lwt)", {}, "discrete variables.*Firth"),
        ("low ~ smoke + age + lwt + factor(race)", {}, "exceeds its limit.*Firth"),
        ("low ~ smoke", {"link": "probit"}, "probit link"),
        ("low ~ smoke", {"cov": "HC0"}, "independent observations"),
        ("low ~ smoke", {"penalty": gk.Ridge()}, "ridge"),
        ("low ~ smoke", {"weights": np.linspace(1, 2, 189), "cov": "model"}, "whole numbers"),
    ],
)
@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
def test_unsupported_models_are_refused(formula, options, message):
    fit = gk.glm(formula, gk.datasets.birthwt(), "bernoulli", **options)
    with pytest.raises(gk.GlmkitError, match=message):
        fit.odds_ratios(method="exact")
