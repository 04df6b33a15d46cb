import numpy as np
import pytest

import glmkit as gk
from glmkit.design.threads import configure_numerics
from glmkit.objectives.whitened_firth import LinearLeverageModel, WhitenedFirthObjective
from glmkit.profile import solver
from glmkit.profile.whitened import should_whiten


def fit_firth(family, row_count, is_weighted, column_count=24):
    """Fit columns with large origins and unequal units, and one rare level."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, column_count))
    eta = X @ rng.normal(size=column_count) / 8
    y = {
        "bernoulli": 1.0 * (eta + rng.logistic(size=row_count) > 1),
        "poisson": rng.poisson(np.exp(eta)),
        "quasipoisson": rng.gamma(5, 3 * np.exp(eta)),
    }[family]
    X = (X + rng.uniform(0, 30, column_count)) * 10.0 ** rng.integers(-20, 20, column_count)
    X[:, 0], X[:, 1] = 1, np.arange(row_count) < 9
    options = {"freq_weights": rng.integers(1, 4, row_count)} if is_weighted else {}
    if is_weighted:
        options["offset"] = rng.normal(size=row_count) / 4
    return gk.glm_arrays(X, y, family, penalty="firth", **options)


@pytest.mark.parametrize(
    ("family", "row_count", "is_weighted"),
    [
        ("bernoulli", 2500, False),
        ("bernoulli", 25_000, True),
        ("poisson", 2500, True),
        ("quasipoisson", 2500, False),
    ],
)
def test_whitened_profiles_equal_those_of_the_objective(family, row_count, is_weighted, monkeypatch):
    fit = fit_firth(family, row_count, is_weighted)
    assert should_whiten(fit.get_training().estimate, 24)
    bounds, p_values = fit.conf_int(method="profile"), fit.pvalues
    monkeypatch.setattr(solver, "should_whiten", lambda *_: False)
    expected = fit_firth(family, row_count, is_weighted)
    errors = (bounds - expected.conf_int(method="profile")).div(fit.bse, axis=0)
    np.testing.assert_allclose(errors, 0, atol=2e-7)
    np.testing.assert_allclose(p_values, expected.pvalues, rtol=1e-6)


def test_two_classes_have_the_bernoulli_profiles():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2500, 24)), rng.integers(2, size=2500)
    fits = (gk.glm_arrays(X, y, family, penalty="firth") for family in ("categorical", "bernoulli"))
    np.testing.assert_allclose(*(fit.conf_int() for fit in fits), rtol=0, atol=1e-7)


@pytest.mark.parametrize("column_count", [24, 80])
def test_the_objective_is_exact_at_any_distance_and_the_model_to_second_order(column_count):
    estimate = fit_firth("bernoulli", 2500, True, column_count).get_training().estimate
    direction = np.random.default_rng(1).normal(size=column_count) / column_count**0.5
    coef = np.outer([0.1, 0.2, 2, 20, 300], direction)
    with configure_numerics():
        whitened = WhitenedFirthObjective(estimate.likelihood, 1.0, estimate.coef, 8)
        actual, model = whitened.evaluate(coef), LinearLeverageModel(whitened).evaluate(coef)
        expected = estimate.objective.evaluate(whitened.restore_coefficients(coef))
    np.testing.assert_allclose(actual.value, expected.value, rtol=0, atol=1e-8)
    np.testing.assert_allclose(actual.gradient, expected.gradient @ whitened.root, rtol=0, atol=1e-5)
    np.testing.assert_allclose(model.value[:2], expected.value[:2], rtol=0, atol=1e-6)
    np.testing.assert_allclose(model.gradient[:2], actual.gradient[:2], rtol=0, atol=1e-5)
