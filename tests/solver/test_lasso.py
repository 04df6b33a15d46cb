"""The lasso and the elastic net, against their optimality conditions and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special
from simulated import FORMULA, MODELS, design, simulate
from sklearn import linear_model

import glmkit as gk
from glmkit.sklearn import LogisticRegression

BIRTHS = gk.datasets.birthwt()


def simulate_sample(row_count, column_count, class_count=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, column_count)) + 0.5 * rng.normal(size=(row_count, 1))
    y = (X[:, :4] @ rng.normal(size=(4, class_count)) + rng.gumbel(size=(row_count, class_count))).argmax(
        axis=1
    )
    return np.column_stack([np.ones(row_count), X]), y


def assert_optimal(score, slopes, alpha, l1_ratio):
    """``score`` is the log-likelihood's gradient in the slopes."""
    residual, is_zero = score - alpha * (1 - l1_ratio) * slopes, slopes == 0
    assert_allclose(residual[~is_zero], alpha * l1_ratio * np.sign(slopes[~is_zero]), rtol=1e-5)
    assert (np.abs(residual[is_zero]) <= alpha * l1_ratio * (1 + 1e-6)).all()


@pytest.mark.parametrize("l1_ratio", [1, 0.4])
@pytest.mark.parametrize(("family", "link"), [model for model in MODELS if model[0] != "categorical"])
def test_every_family_satisfies_the_optimality_conditions(family, link, l1_ratio):
    data = simulate(family, link)
    fit = gk.glm(FORMULA, data, family, link=link, freq_weights="count", penalty=gk.ElasticNet(8, l1_ratio))
    X, coef, counts = design(data), fit.params.to_numpy(), data["count"].to_numpy()
    scales = np.sqrt(np.cov(X[:, 1:].T, fweights=counts, ddof=0).diagonal())
    score = (
        counts * fit.family.evaluate_rows(data.y.to_numpy(float), (X @ coef)[None, None]).score.ravel() @ X
    )
    assert score[0] == pytest.approx(0, abs=1e-4)
    assert_optimal(score[1:] / scales, coef[1:] * scales, 8, l1_ratio)
    assert fit.bse.isna().all() and fit.pvalues.isna().all()


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("row_count", "column_count", "alpha"), [(60, 1500, 1.0), (60, 100, 0.01), (3000, 300, 20)]
)
def test_wide_and_sparse_designs(convert, row_count, column_count, alpha):
    X, y = simulate_sample(row_count, column_count)
    fit = gk.glm_arrays(convert(X), y, "bernoulli", penalty=gk.ElasticNet(alpha, standardize=False))
    coef = fit.params.to_numpy()
    assert_optimal(((y - special.expit(X @ coef)) @ X)[1:], coef[1:], alpha, 1)
    assert fit.nobs - fit.df_resid == pytest.approx(np.count_nonzero(coef), abs=1e-3)


def test_gaussian_lasso_equals_scikit_learns():
    X, _ = simulate_sample(50, 80)
    y = 1e4 * (X[:, 1] - X[:, 2] + np.sin(np.arange(50)))
    expected = linear_model.Lasso(2e4 / 50, tol=1e-13, max_iter=100_000).fit(X[:, 1:], y).coef_
    actual = gk.glm_arrays(X, y, "gaussian", penalty=gk.ElasticNet(2e4, standardize=False)).params[1:]
    assert_allclose(actual, expected, rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
@pytest.mark.parametrize("class_count", [2, 3, 4])
def test_estimator_equals_scikit_learns(class_count, l1_ratio):
    X, y = simulate_sample(150, 8, class_count)
    options = {"alpha": 4.0, "l1_ratio": l1_ratio}
    expected = linear_model.LogisticRegression(**options, solver="saga", tol=1e-10, max_iter=20_000).fit(
        X[:, 1:], y
    )
    actual = LogisticRegression(**options).fit(X[:, 1:], y)
    assert_allclose(actual.predict_proba(X[:, 1:]), expected.predict_proba(X[:, 1:]), atol=1e-6)


def test_reference_class_does_not_change_predictions():
    X, y = simulate_sample(100, 120, 3)
    first, last = (
        gk.glm_arrays(X, y, "categorical", penalty=gk.ElasticNet(5), reference=level) for level in (0, 2)
    )
    pd.testing.assert_frame_equal(first.predict(), last.predict()[[0, 1, 2]], atol=1e-6)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_standardized_fit_does_not_depend_on_units_or_origins(l1_ratio):
    data, penalty = BIRTHS.assign(constant=7.0), gk.ElasticNet(3, l1_ratio)
    formula = "low ~ age + lwt + factor(race) + smoke + constant"
    near, far = (
        gk.glm(formula, d, "bernoulli", penalty=penalty)
        for d in (data, data.assign(lwt=1e3 * data.lwt + 1e12))
    )
    assert far.params["lwt"] * 1e3 == pytest.approx(near.params["lwt"], rel=1e-6)
    assert_allclose(far.predict(), near.predict(), atol=1e-7)
    assert_allclose([far.deviance, far.df_resid], [near.deviance, near.df_resid], rtol=1e-7)
    assert near.params["constant"] == pytest.approx(0, abs=1e-9)


def test_factors_with_many_levels():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": rng.integers(300, size=3000), "x": rng.normal(size=3000)})
    data["y"] = rng.poisson(np.exp(0.3 * data.x + (data.g < 10)))
    fit = gk.glm("y ~ x + factor(g)", data, "poisson", penalty=gk.ElasticNet(6, standardize=False))
    residuals = data.y - fit.predict()
    assert_optimal(
        np.append(residuals @ data.x, residuals.groupby(data.g).sum()[1:]), fit.params.to_numpy()[1:], 6, 1
    )


@pytest.mark.parametrize(("row_count", "column_count"), [(400, 10), (60, 400)])
def test_path_equals_single_fits_and_refits_of_its_folds(row_count, column_count):
    X, y = simulate_sample(row_count, column_count)
    path = gk.elastic_net_path(X, y, "bernoulli", alphas=np.geomspace(20, 2, 12), standardize=False)
    for alpha in path.table.index[[3, -1]]:
        fit = gk.glm_arrays(X, y, "bernoulli", penalty=gk.ElasticNet(alpha, standardize=False))
        assert_allclose(path.params.loc[alpha], fit.params, atol=1e-3)
        assert path.table.loc[alpha, "deviance"] == pytest.approx(
            2 * fit.evaluate(cv=5).metrics["log_loss"], rel=1e-3
        )


@pytest.mark.parametrize("cv", [5, "loo", None])
def test_default_path_starts_at_the_null_model(cv):
    path = gk.elastic_net_path("low ~ age + lwt + factor(race) + smoke + ht", BIRTHS, "bernoulli", cv=cv)
    assert (
        np.count_nonzero(path.params.iloc[:2], axis=1).tolist()[0]
        == 1
        < np.count_nonzero(path.params.iloc[1])
    )
    assert_allclose(path.fit.params, path.params.loc[path.alpha], atol=1e-3)
    assert path.table["deviance"].isna().all() == (cv is None)
    assert len(path.plot().lines) == 6 + 2 * (cv is not None)


def test_leave_one_out_is_close_to_refits():
    X, y = simulate_sample(80, 6)
    penalty, losses = gk.ElasticNet(1.0, standardize=False), []
    for row in range(80):
        coef = gk.glm_arrays(np.delete(X, row, 0), np.delete(y, row), "bernoulli", penalty=penalty).params
        losses.append(-2 * special.log_expit((2 * y[row] - 1) * (X[row] @ coef)))
    path = gk.elastic_net_path(X, y, "bernoulli", alphas=[1.0], standardize=False, cv="loo")
    assert path.table["deviance"].item() == pytest.approx(np.mean(losses), rel=0.02)


def test_standardized_ridge_path_equals_ridge_on_scaled_columns():
    X, y = simulate_sample(100, 5)
    X[:, 1:] *= [1, 10, 100, 0.1, 1]
    scales = np.append(1, X[:, 1:].std(axis=0))
    actual = gk.ridge_path(X, y, "bernoulli", alphas=[30, 3], standardize=True)
    expected = gk.ridge_path(X / scales, y, "bernoulli", alphas=[30, 3])
    assert_allclose(actual.params * scales, expected.params, rtol=1e-6)
    assert_allclose(actual.fit.params * scales, expected.fit.params, rtol=1e-6)


def test_saved_fit_predicts_the_same(tmp_path):
    fit = gk.glm("low ~ age + lwt + smoke", BIRTHS, "bernoulli", penalty=gk.ElasticNet(12))
    fit.save(tmp_path / "model.json")
    assert str(gk.load(tmp_path / "model.json")) == str(fit) and "lasso (alpha=12, standardized)" in str(fit)
    assert_allclose(gk.load(tmp_path / "model.json").predict(BIRTHS), fit.predict())


def test_bad_settings_are_named():
    for ratio in (-0.1, 1.1, "1"):
        with pytest.raises(gk.GlmkitError, match="l1_ratio"):
            gk.ElasticNet(1, ratio)
    with pytest.raises(gk.GlmkitError, match="gradient solver"):
        gk.glm("low ~ age", BIRTHS, "bernoulli", penalty=gk.ElasticNet(1), solver=gk.SGD())
