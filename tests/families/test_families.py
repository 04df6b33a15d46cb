"""One suite of properties, run over every family and link."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special, stats
from simulated import FORMULA, MODELS, design, flat, simulate

import glmkit as gk
from glmkit.design import blocks, matrix
from glmkit.objectives.penalties import Firth, PenalizedObjective
from glmkit.solver.iteration import iterate

every_model = pytest.mark.parametrize(("family", "link"), MODELS)
every_penalty = pytest.mark.parametrize("penalty", [None, "firth"])


def assert_same_fit(a, b, rtol=1e-8):
    assert_allclose(flat(a.params), flat(b.params), rtol, 1e-10)
    assert_allclose(flat(a.bse), flat(b.bse), rtol)
    for name in ("llf", "deviance", "null_deviance", "aic", "bic", "df_resid", "nobs", "dispersion"):
        assert_allclose(getattr(a, name), getattr(b, name), rtol, err_msg=name)


def differentiate(function, at, h=1e-6):
    steps = h * np.eye(len(at))
    return (function(at + steps) - function(at - steps)) / (2 * h)


@every_model
def test_derivatives_match_finite_differences(family, link):
    estimate = gk.glm(FORMULA, simulate(family, link), family, link=link, weights="w").estimate
    at = 0.97 * estimate.coef
    for objective in (estimate.likelihood, PenalizedObjective(estimate.likelihood, Firth())):
        expected = differentiate(lambda coef, f=objective: f.evaluate(coef).value, at)
        assert_allclose(objective.evaluate(at[None]).gradient[0], expected, 1e-6, 1e-6)
    if estimate.family.is_canonical:
        expected = differentiate(lambda coef: estimate.likelihood.evaluate(coef).gradient, at)
        assert_allclose(estimate.likelihood.evaluate(at[None]).hessian[0], expected, 1e-6, 1e-6)


@pytest.mark.parametrize(("family", "link"), [model for model in MODELS if model[0] != "categorical"])
def test_moments_are_the_cumulant_functions_derivatives(family, link):
    family_object = gk.glm(FORMULA, simulate(family, link), family, link=link).family
    mean = np.array([0.2, 0.45, 0.7])
    theta, chain = (
        family_object.natural(mean),
        [family_object.cumulant, family_object.mean, family_object.variance, family_object.third_cumulant],
    )
    assert_allclose(family_object.mean(theta), mean)
    for function, derivative in pairwise(chain):
        assert_allclose((function(theta + 1e-6) - function(theta - 1e-6)) / 2e-6, derivative(theta), 1e-6)


@every_model
@every_penalty
def test_row_counts_equal_repeated_rows(family, link, penalty):
    data = simulate(family, link, seed=1)
    counted = gk.glm(FORMULA, data, family, link=link, penalty=penalty, freq_weights="count")
    repeated = gk.glm(FORMULA, data.loc[data.index.repeat(data["count"])], family, link=link, penalty=penalty)
    assert_same_fit(counted, repeated)
    assert_allclose(counted.conf_int(method="profile"), repeated.conf_int(method="profile"), 1e-7, 1e-8)


@every_model
@every_penalty
def test_block_size_and_storage_change_nothing(family, link, penalty, monkeypatch):
    data, options = simulate(family, link, seed=2), {"link": link, "penalty": penalty}
    expected, X = gk.glm(FORMULA, data, family, **options), design(data)
    for stored in (X, np.asfortranarray(X), sparse.csc_array(X)):
        assert_same_fit(gk.glm_arrays(stored, data.y, family, **options), expected)
    monkeypatch.setattr(matrix, "_DENSE_WORK", 0)
    for kind in (blocks.DenseBlock, blocks.StackedBlock):
        monkeypatch.setattr(kind, "preferred_row_count", 64)
    coded = gk.glm(FORMULA, data, family, **options)
    assert isinstance(coded.estimate.dataset.chunks[0].X, blocks.StackedBlock)
    assert len(coded.estimate.dataset.chunks) > 1
    assert_same_fit(coded, expected)
    assert_same_fit(gk.glm_arrays(X, data.y, family, **options), expected)


@every_model
def test_profile_bound_is_where_the_refit_loses_the_critical_amount(family, link):
    data = simulate(family, link, seed=3)
    fit = gk.glm(FORMULA, data, family, link=link)
    if family == "categorical":  # an offset cannot hold one class's slope, so two classes must do
        data = data.assign(y=data.y > 0)
        fit = gk.glm(FORMULA, data, family)
    is_held_out = type(fit.family)(link, fit.theta) if fit.theta else fit.family
    critical = (stats.t(fit.df_resid) if fit.family.estimates_dispersion else stats.norm).ppf(0.975)
    for bound in fit.conf_int(method="profile").iloc[1]:
        refit = gk.glm("y ~ z + g", data, is_held_out, offset=bound * data.x)
        assert_allclose((refit.deviance - fit.deviance) / fit.dispersion, critical**2, 1e-7)


@every_penalty
def test_two_classes_are_a_bernoulli(penalty):
    data = simulate("bernoulli", "logit")
    two, one = (gk.glm(FORMULA, data, family, penalty=penalty) for family in ("categorical", "bernoulli"))
    assert_same_fit(two, one)
    assert_allclose(two.conf_int(), one.conf_int(), 1e-7)
    assert_allclose(two.predict()[1], one.predict())


@every_penalty
def test_reference_class_changes_no_prediction(penalty):
    data = simulate("categorical", "logit")
    first, last = (gk.glm(FORMULA, data, "categorical", reference=r, penalty=penalty) for r in (0, 2))
    assert list(last.params.columns) == [0, 1]
    assert_allclose(last.predict()[[0, 1, 2]], first.predict())


class Exponential(gk.Family):
    name, support, links = "exponential", (0, np.inf), ("log", "canonical")

    def cumulant(self, theta):
        return -np.log(-theta)

    def mean(self, theta):
        return -1 / theta

    def variance(self, theta):
        return theta**-2

    def third_cumulant(self, theta):
        return -2 * theta**-3

    def natural(self, mean):
        return -1 / mean

    def log_constant(self, y, weights, dispersion):
        return 0.0


@pytest.mark.parametrize(("link", "gamma_link", "sign"), [("log", "log", 1), ("canonical", "inverse", -1)])
def test_family_of_ones_own(link, gamma_link, sign):
    data = simulate("gamma", gamma_link)
    own, gamma = gk.glm(FORMULA, data, Exponential(link)), gk.glm(FORMULA, data, "gamma", link=gamma_link)
    assert_allclose(own.params, sign * gamma.params, 1e-8)
    assert_allclose(own.bse * np.sqrt(gamma.dispersion), gamma.bse, 1e-7)
    assert_allclose(own.llf, stats.expon(scale=own.predict()).logpdf(data.y).sum())


def test_theta_is_infinite_without_overdispersion():
    data = {"y": [3, 4, 3, 5, 4, 4, 6, 5], "x": np.arange(8)}
    with pytest.warns(gk.GlmkitWarning, match="boundary"):
        fit = gk.glm("y ~ x", data, "negative_binomial")
    poisson = gk.glm("y ~ x", data, "poisson")
    assert fit.theta == np.inf
    assert_allclose([*fit.params, fit.llf], [*poisson.params, poisson.llf])


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("family", "link"), [("bernoulli", "log"), ("poisson", "identity")])
def test_estimate_on_the_boundary_is_the_constrained_maximum(family, link, seed):
    from scipy.optimize import minimize

    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(60), np.linspace(0, 1, 60), rng.random(60)])
    if family == "bernoulli":
        y, sign, start = 1.0 * (rng.random(60) < np.exp(4 * X[:, 1] - 2.8)), -1, [-1, 0, 0]
        density = lambda eta: stats.bernoulli.logpmf(y, np.exp(np.minimum(eta, -1e-13)))  # noqa: E731
    else:
        y, sign, start = rng.poisson(np.maximum(12 * X[:, 1] - 4, 0)), 1, [3, 0, 0]
        density = lambda eta: stats.poisson.logpmf(y, np.maximum(eta, 1e-13))  # noqa: E731
    with pytest.warns(gk.GlmkitWarning, match="boundary of its range"):
        fit = gk.glm_arrays(X, y, family, link=link)
    inside = {"type": "ineq", "fun": lambda b: sign * X @ b}
    best = minimize(lambda b: -density(X @ b).sum(), start, jac="3-point", constraints=inside, tol=1e-14)
    assert (sign * X @ fit.params >= 0).all()
    assert fit.llf > -best.fun - 1e-7
    assert_allclose(fit.params, best.x, atol=1e-4)
    assert fit.converged and fit.bse.isna().all()


@pytest.mark.parametrize("link", ["probit", "cloglog"])
@pytest.mark.parametrize("far", [-1e9, -50, 50, 1e9])
def test_high_leverage_row_that_fits_changes_nothing_under_any_binary_link(link, far):
    data = simulate("bernoulli", link, n=80)
    extended = {"x": [*data.x, far], "y": [*data.y, far > 0]}
    near, wide = (gk.glm("y ~ x", table, "bernoulli", link=link) for table in (data, extended))
    assert_allclose(wide.params, near.params, 1e-6)


def test_theta_needs_few_refits_on_many_rows(monkeypatch):
    rng, refit_thetas = np.random.default_rng(0), []
    x = rng.normal(size=20_000)
    y = rng.poisson(np.exp(x / 2) * rng.gamma(0.5, 2, len(x)))

    def record_refit(estimate, solver):
        refit_thetas.append(estimate.family.theta)
        return iterate(estimate, solver)

    monkeypatch.setattr("glmkit.solver.driver.iterate", record_refit)
    fit = gk.glm("y ~ x", {"x": x, "y": y}, "negative_binomial")
    assert np.isfinite(refit_thetas).sum() <= 3
    theta, mean = fit.theta, np.exp(fit.params["Intercept"] + fit.params["x"] * x)
    digamma_terms = special.digamma(y + theta) - special.digamma(theta)
    assert abs(np.mean(digamma_terms - np.log1p(mean / theta) + (mean - y) / (theta + mean))) < 1e-9


def test_theta_is_the_higher_of_two_maxima():
    x = [-0.2, -1.3, 0.8, 0.2, -1.7, -0.7, 0.5, 2.5, -0.7, -0.6]
    fit = gk.glm("k ~ x", {"x": x, "k": [0, 0, 0, 7, 0, 0, 0, 94, 2, 0]}, "negative_binomial")
    assert_allclose(
        [fit.theta, fit.llf, fit.params["x"]], [0.2707176, -16.150198, 1.627296], 1e-6
    )  # R's glm.nb


def test_whole_group_on_the_boundary():
    with pytest.warns(gk.GlmkitWarning, match="boundary of its range"):
        fit = gk.glm("k ~ g", {"k": [0, 0, 3, 4], "g": list("aabb")}, "poisson", link="identity")
    assert_allclose(fit.params, [0, 3.5], atol=1e-7)


def test_null_model_with_no_valid_mean_has_no_deviance():
    fit = gk.glm("y ~ 0 + g", simulate("gamma", "inverse"), "gamma")
    assert np.isnan(fit.null_deviance) and "gamma" in str(fit).lower()


def test_firth_weighs_its_penalty_against_a_small_dispersion():
    x = np.linspace(1, 3, 25)
    y = 30 * (1 + x) ** -0.5 * (1 + 0.03 * np.sin(9 * x))
    firth, baseline = (
        gk.glm("y ~ x", {"x": x, "y": y}, "inverse_gaussian", penalty=p) for p in ("firth", None)
    )
    assert firth.converged and (np.abs(firth.params - baseline.params) < 0.05 * baseline.bse).all()
