"""Label smoothing, against fits to rows that are split among the classes."""

import numpy as np
import pandas as pd
import pytest

import glmkit as gk


@pytest.mark.parametrize("penalty", [None, gk.Ridge(2)])
@pytest.mark.parametrize(
    ("response", "family", "link"),
    [("low", "bernoulli", None), ("low", "bernoulli", "probit"), ("race", "categorical", None)],
)
def test_equals_the_fit_to_split_rows(response, family, link, penalty):
    data, formula = gk.datasets.birthwt(), f"{response} ~ age + lwt"
    classes = data[response].unique()
    split = pd.concat(
        [data.assign(w=0.8 * (data[response] == c) + 0.2 / len(classes), **{response: c}) for c in classes],
        ignore_index=True,
    )
    fit = gk.glm(formula, data, family, link=link, penalty=penalty, label_smoothing=0.2)
    expected = gk.glm(formula, split, family, link=link, penalty=penalty, weights="w")
    np.testing.assert_allclose(fit.params, expected.params, rtol=1e-6)
    assert np.isnan(fit.pvalues.to_numpy()).all() and "label smoothing (0.2)" in str(fit)
    assert fit.llf == pytest.approx(-189 * fit.evaluate().metrics["log_loss"])


@pytest.mark.parametrize("solver", ["irls", gk.GradientDescent()])
@pytest.mark.parametrize(("labels", "family"), [("aabb", "bernoulli"), ("aabbcc", "categorical")])
def test_separated_data_is_finite(labels, family, solver):
    data = {"g": list(labels), "y": list(labels)}
    fit = gk.glm("y ~ g", data, family, label_smoothing=0.1, solver=solver)
    assert fit.predict().to_numpy().max() == pytest.approx(0.9 + 0.1 / len(set(labels)), rel=1e-5)
    assert fit.separation.kind == "complete"


@pytest.mark.parametrize(("family", "fraction"), [("poisson", 0.1), ("bernoulli", 1), ("bernoulli", -0.1)])
def test_bad_settings_are_named(family, fraction):
    with pytest.raises(gk.GlmkitError, match="label_smoothing"):
        gk.glm("low ~ age", gk.datasets.birthwt(), family, label_smoothing=fraction)


@pytest.mark.parametrize(("family", "class_count"), [("bernoulli", 2), ("categorical", 3)])
def test_many_rows_are_smoothed_like_few(family, class_count):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(100), rng.normal(size=100)])
    y = np.digitize(2 * X[:, 1] + rng.logistic(size=100), np.arange(class_count - 1))
    few, many = (
        gk.glm_arrays(X.repeat(count, axis=0), y.repeat(count), family, label_smoothing=0.2)
        for count in (1, 20)
    )
    np.testing.assert_allclose(many.params, few.params, rtol=1e-7)
