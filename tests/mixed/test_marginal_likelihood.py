"""The adaptive quadrature, against integration on a dense grid with SciPy's distributions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import glmkit as gk
from glmkit.mixed.marginal_likelihood import MarginalLikelihood

FORMULA = "y ~ x + arm + (1 | site)"
GRID = np.linspace(-9, 9, 721)
INVERSE_LINKS = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
    "log": np.exp,
}


def integrate_log_likelihood(data, link, coef, sd, theta=None):
    eta = coef[0] + coef[1] * data["x"].to_numpy() + coef[2] * data["arm"].to_numpy()
    mean, y = INVERSE_LINKS[link](eta[:, None] + sd * GRID), data["y"].to_numpy()[:, None]
    with np.errstate(all="ignore"):
        if link != "log":
            rows = np.log(np.where(y, mean, 1 - mean))
        elif theta is None:
            rows = stats.poisson.logpmf(y, mean)
        else:
            rows = stats.nbinom.logpmf(y, theta, theta / (theta + mean))
    groups = pd.DataFrame(np.maximum(rows, -1e6)).groupby(data["site"].to_numpy()).sum().to_numpy()
    return special.logsumexp(groups + stats.norm.logpdf(GRID), b=GRID[1] - GRID[0], axis=1).sum()


def differentiate(function, point, step):
    return np.array(
        [(function(point + d) - function(point - d)) / (2 * step) for d in step * np.eye(len(point))]
    )


@pytest.mark.parametrize(
    ("family", "link", "size", "sd"),
    [
        ("bernoulli", "logit", 5, 1.0),
        ("bernoulli", "logit", 2, 4.0),
        ("bernoulli", "probit", 4, 1.5),
        ("bernoulli", "cloglog", 4, 1.5),
        ("poisson", "log", 3, 1.0),
        ("negative_binomial", "log", 4, 0.7),
    ],
)
def test_estimates_and_errors_match_brute_force(simulate, family, link, size, sd):
    data = simulate(family, 40, size, sd)
    fit = gk.glm(FORMULA, data, family, link=link)
    point = np.append(fit.params, fit.group_sd)

    def compute_llf(values, theta=fit.theta):
        return integrate_log_likelihood(data, link, values[:3], values[3], theta)

    assert fit.converged and fit.group_sd > 0.3
    assert_allclose(fit.llf, compute_llf(point), atol=2e-5)
    covariance = np.linalg.inv(-differentiate(lambda p: differentiate(compute_llf, p, 1e-3), point, 1e-3))
    assert_allclose(covariance @ differentiate(compute_llf, point, 1e-4), 0, atol=2e-5)
    assert_allclose(fit.bse, np.sqrt(covariance.diagonal()[:3]), 1e-4)
    if fit.theta:
        assert_allclose(
            compute_llf(point, fit.theta * 1.001), compute_llf(point, fit.theta / 1.001), atol=1e-6
        )


def test_more_nodes_change_nothing(simulate, monkeypatch):
    data = simulate("bernoulli", 100, 2, 3.0)
    fit = gk.glm(FORMULA, data, "bernoulli")
    monkeypatch.setattr(MarginalLikelihood, "quadrature_error", 1e-11)
    finer = gk.glm(FORMULA, data, "bernoulli")
    assert_allclose([*fit.params, *fit.bse, fit.group_sd], [*finer.params, *finer.bse, finer.group_sd], 2e-5)


@pytest.mark.parametrize("family", ["bernoulli", "negative_binomial"])
def test_sd_bounds_are_where_the_profile_falls(simulate, family):
    data = (
        simulate(family, 25, 6, 1.5, seed=3)
        if family == "bernoulli"
        else simulate(family, 25, 3, 0.7, seed=3)
    )
    fit = gk.glm(FORMULA, data, family)
    link, start = fit.family.link_name, np.append(fit.params, [np.log(fit.theta)] if fit.theta else [])

    def compute_loss(values, sd):
        return -integrate_log_likelihood(data, link, values, sd, np.exp(values[3]) if fit.theta else None)

    for bound in fit.group_variation().loc["sd", ["conf_low", "conf_high"]]:
        loss = optimize.minimize(compute_loss, start, (bound,), tol=1e-3).fun
        assert_allclose(2 * (fit.llf + loss), stats.chi2.ppf(0.95, 1), 1e-3)


def test_a_profile_that_never_falls_has_an_infinite_bound(simulate):
    variation = gk.glm(FORMULA, simulate("bernoulli", 40, 2, 4.0), "bernoulli").group_variation()
    assert variation["conf_high"].tolist() == [np.inf, 1, np.inf]


@pytest.mark.parametrize("sd", [8.0, 29.0])
def test_a_large_sd_is_integrated_accurately(simulate, sd):
    data, coef = simulate("bernoulli", 12, 3), np.array([0.2, 0.9, -0.5]) * sd
    grid, spacing = np.linspace(-9, 9, 3601, retstep=True)
    eta = (coef[0] + data[["x", "arm"]].to_numpy() @ coef[1:])[:, None] + sd * grid
    rows = pd.DataFrame(special.log_expit((2 * data[["y"]].to_numpy() - 1) * eta))
    groups = rows.groupby(data["site"]).sum().to_numpy() + stats.norm.logpdf(grid)
    likelihood = gk.glm(FORMULA, data, "bernoulli").estimate.likelihood
    point = np.append(likelihood.layout.basis.from_model(coef[None]), sd)
    expected = -special.logsumexp(groups, b=spacing, axis=1).sum()
    assert_allclose(likelihood.evaluate(point[None]).value, expected, atol=1e-6)


def test_a_bound_at_which_the_sd_diverges_is_infinite():
    # x orders the outcomes within every group, so σ and its coefficient can grow together.
    data = pd.DataFrame(
        {"y": [0, 1] * 5 + [1, 1, 0, 0], "x": [0, 1] * 5 + [0, 1, 0, 1], "site": np.repeat(range(7), 2)}
    )
    fit = gk.glm("y ~ x + (1 | site)", data, "bernoulli", penalty=gk.LogF(1e-2))
    lower, upper = fit.conf_int(method="profile").loc["x"]
    assert np.isfinite(lower) and upper == np.inf


def test_a_null_model_whose_sd_diverges_is_tested_at_its_limit():
    site = np.repeat(range(12), 2)
    data = pd.DataFrame({"y": site % 2, "arm": site % 2, "site": site})
    with pytest.warns(gk.SeparationWarning):
        fit = gk.glm("y ~ arm + (1 | site)", data, "bernoulli")
    # In the limit each group is one fair coin, against a likelihood of 1.
    assert_allclose(fit.tidy().loc["arm", "statistic"] ** 2, 24 * np.log(2), 0.05)
    assert fit.conf_int().loc["arm", "upper"] == np.inf and np.isfinite(fit.conf_int().loc["arm", "lower"])


def test_separation_within_groups_is_refused():
    data = pd.DataFrame({"y": [0, 0, 0, 1, 1, 1] * 4, "x": [0, 1] * 12, "site": np.repeat(range(12), 2)})
    formula = "y ~ x + (1 | site)"
    with pytest.raises(gk.GlmkitError, match=r"no finite estimate.*LogF"):
        gk.glm(formula, data, "bernoulli")
    assert gk.glm(formula, data, "bernoulli", penalty=gk.LogF(2)).converged


def test_the_sign_of_the_sd_does_not_depend_on_the_start(simulate, monkeypatch):
    data = simulate("bernoulli")
    expected = gk.glm(FORMULA, data, "bernoulli").model
    monkeypatch.setattr(MarginalLikelihood, "_estimate_initial_sd", lambda *_: -1.0)
    model = gk.glm(FORMULA, data, "bernoulli").model
    assert_allclose([model.coef, *model.covariance], [expected.coef, *expected.covariance], 1e-5)


def test_binomial_counts_frequencies_and_rows_agree(simulate):
    rows = simulate("bernoulli", 20, 20).assign(x=lambda data: 1 * (data["x"] > 0))
    counts = rows.groupby(["site", "arm", "x"])["y"].agg(events="sum", n="size").reset_index()
    frequencies = rows.value_counts().reset_index()
    expected = gk.glm(FORMULA, rows, "bernoulli")
    for fit in (
        gk.glm("cbind(events, n - events) ~ x + arm + (1 | site)", counts, "binomial"),
        gk.glm(FORMULA, frequencies, "bernoulli", freq_weights="count"),
    ):
        assert_allclose(fit.conf_int(), expected.conf_int(), 1e-7)
        assert_allclose(fit.group_variation(), expected.group_variation(), 1e-6)


def test_many_chunks_and_shifted_columns_change_nothing(simulate, monkeypatch):
    data = simulate("poisson")
    expected = gk.glm(FORMULA, data, "poisson")
    monkeypatch.setattr("glmkit.mixed.likelihood._CHUNK_ROW_COUNT", 25)
    fit = gk.glm(FORMULA, data.assign(x=data["x"] + 1e6).iloc[::-1], "poisson")
    assert_allclose(fit.conf_int()[1:], expected.conf_int()[1:], 1e-5)
    assert_allclose(fit.group_effects(), expected.group_effects(), atol=1e-5)


def test_huge_counts_approach_the_normal_model_of_log_rates():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.poisson(1e8 * rng.lognormal(0, 0.5, 40)), "site": range(40)})
    fit, logs = gk.glm("y ~ (1 | site)", data, "poisson"), np.log(data["y"])
    expected = [logs.mean(), logs.std(ddof=0), logs.std(ddof=0) / 40**0.5]
    assert_allclose([*fit.params, fit.group_sd, *fit.bse], expected, 1e-4)


def test_zero_variance_is_the_ordinary_fit():
    data = pd.DataFrame({"y": [0, 1, 1, 1, 0, 0] * 10, "x": [0, 1] * 30, "site": np.repeat(range(10), 6)})
    fit, expected = gk.glm("y ~ x + (1 | site)", data, "bernoulli"), gk.glm("y ~ x", data, "bernoulli")
    assert fit.converged and fit.group_sd == 0 and not fit.model.diagnostics
    assert_allclose([*fit.params, *fit.bse, fit.llf], [*expected.params, *expected.bse, expected.llf], 1e-7)
    assert fit.group_test()["p_value"].item() == 1
    _, low, high = fit.group_variation().loc["sd"]
    assert low == 0 < high < 2
    assert not fit.group_effects().to_numpy().any()
    assert "estimated at zero" in str(fit)


def test_constrained_refits_leave_a_zero_variance():
    site = np.repeat(range(10), 6)
    data = pd.DataFrame({"y": np.tile([1, 2, 3], 20) * (1 + 3 * (site % 2)), "arm": site % 2, "site": site})
    large, small = (gk.glm(f"y ~ {terms} + (1 | site)", data, "poisson") for terms in ("arm", "1"))
    assert large.group_sd == 0 < small.group_sd
    expected = 2 * (large.llf - small.llf)
    assert_allclose(large.anova()["statistic"], expected, 1e-6)
    assert_allclose(large.tidy(method="profile").loc["arm", "statistic"] ** 2, expected, 1e-6)


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_separation_is_diagnosed_and_log_f_is_finite(simulate, family, tmp_path):
    data = simulate(family)
    data["rare"] = 1 * ((data["y"] == 0) & (data.index % 9 == 0))
    formula = "y ~ x + arm + rare + (1 | site)"
    with pytest.warns(gk.SeparationWarning, match="LogF"):
        fit = gk.glm(formula, data, family)
    remaining = gk.glm(FORMULA, data[data["rare"] == 0], family)
    assert fit.separation.kind == "quasi-complete" and fit.params["rare"] == -np.inf
    assert fit.separation.rows.equals(data.index[data["rare"] == 1])
    assert_allclose([*fit.params[:3], *fit.bse[:3]], [*remaining.params, *remaining.bse], 1e-5)
    assert_allclose(fit.group_variation().loc["sd"], remaining.group_variation().loc["sd"], 1e-5)
    assert np.isfinite(fit.conf_int().loc["rare", "upper"])
    assert not fit.predict()[data["rare"] == 1].any()
    assert np.isfinite(fit.marginal_effects("x")["std_error"]).all()
    fit.save(tmp_path / "model.json")
    assert str(gk.load(tmp_path / "model.json")) == str(fit)

    penalized = gk.glm(formula, data, family, penalty=gk.LogF(2))
    assert np.isfinite(penalized.conf_int()).all(axis=None) and np.isfinite(penalized.group_variation()).all(
        axis=None
    )
    assert penalized.separation.terms == ("rare",)


@pytest.mark.parametrize("response", ["x > 0", "arm"])
def test_complete_separation_leaves_the_variance_undetermined(simulate, response):
    data = simulate("bernoulli")
    with pytest.warns(gk.SeparationWarning):
        fit = gk.glm(FORMULA, data.assign(y=data.eval(response)), "bernoulli")
    assert fit.separation.kind == "complete" and np.isnan(fit.group_sd)
    assert fit.group_variation().isna().all(axis=None)


def test_a_profile_follows_the_higher_of_two_maxima_in_the_sd():
    data = pd.DataFrame({
        "y": [1, 1, 1, 1, 1, 1, 0, 1, 1, 1, 1, 0, 1, 1, 0, 1],
        "x": np.array([44, -102, 44, -239, -146, -145, -176, 46, -146, 53, 36, 96, 105, -178, 144, 41]) / 100,
        "site": [0, 0, 0, 0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 5], "arm": 0,
    })  # fmt: skip
    fit = gk.glm("y ~ x + (1 | site)", data, "bernoulli")
    lower = fit.conf_int(method="profile").loc["x", "lower"]

    def compute_loss(values):
        return -integrate_log_likelihood(data, "logit", [values[0], lower, 0], values[1])

    loss = min(optimize.minimize(compute_loss, [2, sd], tol=1e-4).fun for sd in (0.1, 3))
    assert_allclose(2 * (fit.llf + loss), stats.t.ppf(0.975, fit.tidy().loc["x", "df"]) ** 2, 1e-3)


def test_a_factor_stored_as_codes_equals_its_indicator_columns(simulate):
    data = simulate("poisson", 1500, 9, 0.3).assign(level=lambda data: data.index % 45)
    indicators = pd.get_dummies(data["level"], prefix="level", drop_first=True, dtype=float)
    fit = gk.glm("y ~ x + factor(level) + (1 | site)", data, "poisson")
    expected = gk.glm(f"y ~ x + {' + '.join(indicators)} + (1 | site)", data.join(indicators), "poisson")
    assert_allclose([fit.params, fit.bse], [expected.params, expected.bse], 1e-6)


def test_counts_that_are_all_zero_warn_only_of_separation(simulate):
    with pytest.warns(gk.SeparationWarning):
        fit = gk.glm(FORMULA, simulate("poisson", 6).assign(y=0), "poisson")
    assert np.isnan(fit.group_sd) and "separation" in str(fit)


@pytest.mark.parametrize("seed", [91, 241, 563])
def test_a_local_maximum_does_not_hide_an_unbounded_sd(seed):
    # In each sample, direct integration gives a higher likelihood at σ = 30 than at the local maximum.
    rng = np.random.default_rng(seed)
    group_count, group_size = rng.integers(3, 9), rng.integers(2, 5)
    group = np.repeat(range(group_count), group_size)
    x = rng.normal(size=len(group))
    y = 1.5 * x + 1.5 * rng.normal(size=group_count)[group] + rng.logistic(size=len(group)) > 0
    with pytest.raises(gk.GlmkitError, match="no finite estimate"):
        gk.glm("y ~ x + (1 | group)", {"y": y, "x": x, "group": group}, "bernoulli")
