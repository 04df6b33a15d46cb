"""The gradient solvers: known answers, agreement with IRLS, and honest reports of failure."""

import numpy as np
import pytest

import glmkit as gk

MODELS = [
    ("low ~ age + lwt + I(lwt**2) + factor(race)", "bernoulli", None),
    ("low ~ age + lwt", "bernoulli", "probit"),
    ("race ~ age + lwt", "categorical", None),
    ("bwt ~ age + lwt", "gaussian", None),
    ("bwt ~ age + lwt", "gamma", None),
    ("bwt ~ age + lwt", "inverse_gaussian", None),
    ("ftv ~ age + lwt", "poisson", None),
    ("ftv ~ age + lwt", "negative_binomial", None),
]
TEXTBOOK = gk.GradientDescent(learning_rate=0.5, max_iter=1000, tol=0)


def simulate_balances(discarded):
    rng = np.random.RandomState(42)
    rng.normal(size=discarded)
    x = np.r_[rng.normal(850, 350, 95), rng.normal(1900, 220, 5)]
    return {"x": (x - x.mean()) / x.std(), "y": np.r_[np.zeros(95), np.ones(5)]}


def fit_births(solver="irls", **options):
    return gk.glm(
        "low ~ scale(age) + scale(lwt)", gk.datasets.birthwt(), "bernoulli", solver=solver, **options
    )


def test_known_answer_stops_short_and_says_so():
    data = simulate_balances(100)
    with pytest.warns(gk.ConvergenceWarning, match="1,000 iterations"):
        fit = gk.glm("y ~ x", data, "bernoulli", solver=TEXTBOOK)
    np.testing.assert_allclose(fit.params, [-6.5603, 3.0857], atol=5e-5)
    loss = fit.history["loss"]
    assert loss.iloc[0] == pytest.approx(np.log(2)) and loss.iloc[-1] == pytest.approx(0.0522, abs=5e-5)
    assert (fit.classify() == data["y"]).mean() == 0.97
    assert fit.n_iter == 1000 and not fit.converged and fit.bse.isna().all()
    exact = gk.glm("y ~ x", data, "bernoulli")
    np.testing.assert_allclose(exact.params, [-10.4236, 4.9724], atol=5e-5)
    assert exact.n_iter <= 12


@pytest.mark.filterwarnings("ignore::glmkit.ConvergenceWarning")
@pytest.mark.parametrize("solver", [TEXTBOOK, gk.GradientDescent(), gk.SGD(max_iter=50)])
def test_separation_is_reported(solver):
    with pytest.warns(gk.SeparationWarning):
        fit = gk.glm("y ~ x", simulate_balances(0), "bernoulli", solver=solver)
    assert fit.separation.kind == "complete" and fit.bse.isna().all()
    if solver is TEXTBOOK:
        np.testing.assert_allclose(fit.params, [-7.0000, 3.6222], atol=5e-5)


@pytest.mark.parametrize(("formula", "family", "link"), MODELS)
@pytest.mark.parametrize(
    ("solver", "within"), [(gk.GradientDescent(), 1e-4), (gk.SGD(), 0.01), (gk.SGD(adam=True), 0.01)]
)
def test_defaults_converge_on_unscaled_data(formula, family, link, solver, within):
    data = gk.datasets.birthwt()
    exact, fit = (gk.glm(formula, data, family, link=link, solver=s) for s in ("irls", solver))
    assert fit.converged and np.abs((fit.params - exact.params) / exact.bse).to_numpy().max() < within
    np.testing.assert_allclose(fit.bse, exact.bse, rtol=within)


@pytest.mark.parametrize("adam", [False, True])
def test_sgd_reaches_a_flat_optimum_and_a_sharp_one(adam):
    x = np.linspace(0, 1, 500)
    for data, family in (
        (simulate_balances(100), "bernoulli"),
        ({"x": x, "y": 100 * x + np.sin(x * 999) / 100}, "gaussian"),
    ):
        exact, fit = (gk.glm("y ~ x", data, family, solver=s) for s in ("irls", gk.SGD(adam=adam)))
        assert ((fit.params - exact.params).abs() / exact.bse).max() < 0.02


def test_weights_offsets_and_aliased_columns():
    data = gk.datasets.birthwt()
    options = {"freq_weights": data.ptl + 1, "offset": data.age / 50}
    with pytest.warns(gk.GlmkitWarning, match="Aliased"):
        exact, *fits = (
            gk.glm("low ~ lwt + I(2 * lwt)", data, "bernoulli", solver=solver, **options)
            for solver in ("irls", gk.GradientDescent(), gk.SGD())
        )
    for fit in fits:
        assert np.isnan(fit.params.iloc[2]) and ((fit.params - exact.params).abs() / exact.bse).max() < 0.1


@pytest.mark.parametrize(
    "solver", [gk.GradientDescent(learning_rate=5), gk.SGD(learning_rate=5, schedule="constant")]
)
@pytest.mark.parametrize(("formula", "family"), [("bwt ~ lwt", "gaussian"), ("low ~ lwt", "bernoulli")])
def test_divergence_names_the_rate(solver, formula, family):
    with pytest.raises(gk.GlmkitError, match="learning_rate=5"):
        gk.glm(formula, gk.datasets.birthwt(), family, solver=solver)


@pytest.mark.filterwarnings("ignore::glmkit.ConvergenceWarning")
def test_one_batch_without_momentum_is_gradient_descent():
    batch = gk.SGD(0.3, max_iter=20, tol=0, batch_size=1000, momentum=0, schedule="constant")
    np.testing.assert_allclose(fit_births(batch).params, fit_births(gk.GradientDescent(0.3, 20, 0)).params)


@pytest.mark.filterwarnings("ignore::glmkit.ConvergenceWarning")
@pytest.mark.parametrize("schedule", ["inverse", "inverse_sqrt", "cosine", lambda epoch: 0.95**epoch])
def test_schedules_approach_the_optimum(schedule):
    fit = fit_births(gk.SGD(0.5, max_iter=150, schedule=schedule))
    np.testing.assert_allclose(fit.params, fit_births().params, atol=0.02)


def test_seed_decides_the_run():
    a, b, c = (fit_births(gk.SGD(seed=seed)).params for seed in (1, 1, 2))
    assert a.equals(b) and not a.equals(c)


def test_weight_decay_is_ridge_on_the_mean_loss():
    exact = fit_births(penalty=gk.Ridge(0.2 * 189))
    np.testing.assert_allclose(fit_births(gk.SGD(weight_decay=0.2)).params, exact.params, atol=0.005)
    np.testing.assert_allclose(
        fit_births(gk.GradientDescent(), penalty=gk.Ridge(37.8)).params, exact.params, 1e-5
    )


def test_bad_settings_are_named():
    settings = {
        "learning_rate": 0,
        "max_iter": 1.5,
        "tol": -1,
        "batch_size": 0,
        "momentum": 1,
        "schedule": "x",
    }
    for name, value in settings.items():
        with pytest.raises(gk.GlmkitError, match=name):
            gk.SGD(**{name: value})
    with pytest.raises(gk.GlmkitError, match="solver"):
        fit_births("lbfgs")
    with pytest.raises(gk.GlmkitError, match="firth"):
        fit_births(gk.SGD(), penalty="firth")
