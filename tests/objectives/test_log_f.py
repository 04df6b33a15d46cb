"""The log-F penalty, against maximum likelihood with pseudo-rows."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, special

import glmkit as gk


def load_births():
    data = gk.datasets.birthwt()
    return data.assign(rare=1 * (data["ptl"] == 3))


@pytest.mark.parametrize(("m", "shift"), [(1, 0), (2, 0), (5, 1e5)])
def test_matches_pseudo_rows(m, shift):
    data = load_births()
    X = np.column_stack([np.ones(len(data)), data["rare"], data["age"] + shift, data["smoke"]])
    fit = gk.glm_arrays(X, data["low"], "bernoulli", penalty=gk.LogF(m))
    rows, y = np.vstack([X, np.eye(4)[1:]]), np.append(data["low"], [0.5] * 3)
    expected = gk.glm_arrays(
        rows, np.column_stack([y, 1 - y]) * np.append(np.ones(len(data)), [m] * 3)[:, None], "quasibinomial"
    )
    assert fit.params.to_numpy() == approx(expected.params.to_numpy())
    assert fit.bse.to_numpy() == approx(expected.bse.to_numpy() / expected.dispersion**0.5)
    slopes = fit.params.to_numpy()[1:]
    assert fit.penalized_llf == approx(fit.llf + m * (slopes / 2 - np.logaddexp(0, slopes)).sum())


def test_intervals_are_profiles_of_the_augmented_likelihood():
    data = load_births()
    X = np.column_stack([np.ones(len(data)), data[["rare", "age", "smoke"]]])
    y, weights = np.append(data["low"], [0.5] * 3), np.append(np.ones(len(data)), [2] * 3)
    expected = gk.glm_arrays(np.vstack([X, np.eye(4)[1:]]), y, "binomial", weights=weights)
    fit = gk.glm("low ~ rare + age + smoke", data, "bernoulli", penalty=gk.LogF(2))
    assert fit.conf_int().to_numpy() == approx(expected.conf_int(method="profile").to_numpy(), rel=1e-6)
    assert "log-F(2, 2) penalized likelihood" in str(fit)


def test_categorical_penalizes_every_class():
    x, y = np.repeat([0, 1], [7, 4]), np.array([0, 0, 0, 1, 1, 2, 2, 0, 1, 1, 1])

    def compute_loss(values):
        eta = np.column_stack([0 * x, values[:2] + x[:, None] * values[2:]])
        return (
            np.log(np.cosh(values[2:] / 2)).sum() - special.log_softmax(eta, axis=1)[np.arange(11), y].sum()
        )

    fit = gk.glm("y ~ x", {"x": x, "y": y}, "categorical", penalty=gk.LogF())
    assert fit.params.to_numpy().ravel() == approx(optimize.minimize(compute_loss, np.zeros(4)).x, abs=1e-4)


def test_dispersion_weights_the_prior():
    data = gk.datasets.warpbreaks()
    fit = gk.glm("breaks ~ tension", data, "quasipoisson", penalty=gk.LogF(4))
    expected = gk.glm("breaks ~ tension", data, "poisson", penalty=gk.LogF(4 * fit.dispersion))
    assert fit.params.to_numpy() == approx(expected.params.to_numpy())


def test_invalid_models_are_refused():
    data = {"x": [0, 1, 2, 3], "y": [0, 0, 0, 0]}
    with pytest.raises(gk.GlmkitError, match="identity link"):
        gk.glm("x ~ y", data, "gaussian", penalty=gk.LogF())
    with pytest.raises(gk.GlmkitError, match="same in every row"):
        gk.glm("y ~ x", data, "bernoulli", penalty=gk.LogF())
    with pytest.raises(gk.GlmkitError, match="LogF's m"):
        gk.LogF(0)
