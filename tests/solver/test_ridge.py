"""Ridge fits and paths, against scikit-learn, closed forms and refits."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse, special
from sklearn import linear_model

import glmkit as gk
from glmkit import tolerances
from glmkit.classification.folds import Folds


def simulate_sample(n=200, p=4, classes=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    return X, (X @ rng.normal(size=(p, classes)) + rng.gumbel(size=(n, classes))).argmax(axis=1)


def add_intercept(X):
    return sparse.hstack([np.ones((X.shape[0], 1)), X]) if sparse.issparse(X) else np.c_[np.ones(len(X)), X]


def fit_ridge(X, y, family, alpha=1.0, **options):
    return gk.glm_arrays(add_intercept(X), y, family, penalty=gk.Ridge(alpha), **options)


def fit_reference(X, y, alpha, weights=None):
    return linear_model.LogisticRegression(alpha=alpha, solver="newton-cg", tol=1e-12).fit(X, y, weights)


def predict_probabilities(fit):
    predicted = fit.predict().to_numpy()
    return predicted if predicted.ndim == 2 else np.c_[1 - predicted, predicted]


@pytest.mark.parametrize(("n", "p"), [(200, 4), (30, 80), (20_000, 6)])
@pytest.mark.parametrize("classes", [2, 4])
def test_probabilities_equal_scikit_learns(n, p, classes):
    X, y = simulate_sample(n, p, classes)
    weights = np.random.default_rng(1).uniform(0.5, 2, n)
    fit = fit_ridge(X, y, "bernoulli" if classes == 2 else "categorical", 2.5, weights=weights)
    np.testing.assert_allclose(
        predict_probabilities(fit), fit_reference(X, y, 2.5, weights).predict_proba(X), atol=1e-7, rtol=0
    )


def test_reference_class_does_not_matter():
    X, y = simulate_sample(classes=3)
    first, last = (fit_ridge(X, y, "categorical", 30, reference=level) for level in (0, 2))
    pd.testing.assert_frame_equal(first.predict(), last.predict()[[0, 1, 2]], atol=1e-10)
    assert first.df_resid == pytest.approx(last.df_resid)


def test_gaussian_closed_form_and_degrees_of_freedom():
    X, _ = simulate_sample()
    y, Z = X.sum(axis=1) + np.sin(np.arange(200)), add_intercept(X)
    solved = np.linalg.solve(Z.T @ Z + np.diag([0, 40, 40, 40, 40]), Z.T)
    fit = fit_ridge(X, y, "gaussian", 40)
    np.testing.assert_allclose(fit.params, solved @ y)
    assert fit.df_resid == pytest.approx(200 - np.trace(Z @ solved))
    assert fit.deviance == pytest.approx(((y - Z @ solved @ y) ** 2).sum())


@pytest.mark.parametrize(
    ("family", "link"),
    [
        ("poisson", "log"),
        ("poisson", "identity"),
        ("gamma", "inverse"),
        ("inverse_gaussian", None),
        ("gaussian", "log"),
        ("negative_binomial", None),
    ],
)
def test_every_family_balances_score_and_penalty(family, link):
    data = gk.datasets.warpbreaks()
    fit = gk.glm("breaks ~ wool + tension", data, family, link=link, penalty=gk.Ridge(3))
    X = add_intercept(np.c_[data.wool == "B", data.tension == "M", data.tension == "H"])
    coef = fit.params[["Intercept", "wool[T.B]", "tension[T.M]", "tension[T.H]"]].to_numpy()
    score = fit.family.evaluate_rows(data.breaks.to_numpy(float), (X @ coef)[None, None]).score[0, 0]
    np.testing.assert_allclose(score @ X, 3 * coef * [0, 1, 1, 1], atol=1e-8 * np.abs(score).sum())


def test_separated_data_is_finite_and_has_no_p_values():
    fit = gk.glm("y ~ x", {"x": [1, 2, 3, 4], "y": [0, 0, 1, 1]}, "bernoulli", penalty=gk.Ridge(0.1))
    assert np.isfinite(fit.params).all() and fit.bse.isna().all() and fit.pvalues.isna().all()
    assert "ridge (alpha=0.1)" in str(fit) and fit.separation.kind == "complete"
    assert fit.penalized_llf == pytest.approx(fit.llf - 0.05 * fit.params["x"] ** 2)


@pytest.mark.parametrize("limit", [2000, 2])
@pytest.mark.parametrize("n", [200, 20_000])
def test_far_origin_changes_no_slope(monkeypatch, limit, n):
    monkeypatch.setattr(tolerances, "MAX_DENSE_COEFFICIENTS", limit)
    X, y = simulate_sample(n)
    X = np.round(X * 64) / 64  # so that the shift is exact
    near, far = fit_ridge(X, y, "bernoulli"), fit_ridge(X + np.array([1e10, 0, 1e5, 0]), y, "bernoulli")
    np.testing.assert_allclose(far.params[1:], near.params[1:], rtol=1e-5)


def test_copies_of_a_large_column_share_its_coefficient():
    X, y = simulate_sample()
    x = X[:, :1] * 1e7
    twice, once = fit_ridge(np.c_[x, x, 0 * x], y, "bernoulli", 1), fit_ridge(x, y, "bernoulli", 0.5)
    np.testing.assert_allclose(twice.params[1:3], once.params.iloc[1] / 2, rtol=1e-6)
    assert twice.params.iloc[3] == 0


def project_to_row_span(X):
    """The centred rows in their own span, where ridge's slopes lie, and its axes."""
    axes = np.linalg.svd(X - X.mean(axis=0), full_matrices=False).Vh[:-1]
    return (X - X.mean(axis=0)) @ axes.T, axes


@pytest.mark.parametrize(("family", "classes"), [("bernoulli", 2), ("poisson", 2), ("categorical", 3)])
def test_weak_penalty_on_thousands_of_columns(family, classes):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(50, 2100)) * rng.lognormal(3, 1, 2100), rng.integers(0, classes, 50)
    narrow, axes = project_to_row_span(X)
    expected = axes.T @ fit_ridge(narrow, y, family, 0.01).params.to_numpy()[1:]
    actual = fit_ridge(X, y, family, 0.01).params[1:]
    np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max(), rtol=0)
    wide, exact = (gk.ridge_path(add_intercept(Z), y, family, alphas=[1e4, 0.01], cv=3) for Z in (X, narrow))
    np.testing.assert_allclose(wide.table["deviance"], exact.table["deviance"], rtol=5e-3)


def simulate_wide_sample(seed, n=15, p=40):
    rng = np.random.default_rng(seed)
    return rng, (rng.normal(size=(n, p)) + 100 * rng.normal(size=p)) * 10 ** rng.uniform(-3, 5, p)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "bernoulli"])
@pytest.mark.parametrize("seed", range(8))
def test_weak_penalty_on_more_columns_than_rows(family, seed):
    rng, X = simulate_wide_sample(seed)
    y = np.arange(15) % 2 * (1 if family == "bernoulli" else rng.poisson(3000, 15))
    fit = fit_ridge(X, y, family, 1e-4)
    narrow, axes = project_to_row_span(X)
    expected = fit_ridge(narrow, y, family, 1e-4).params.to_numpy()[1:] @ axes
    assert fit.converged
    np.testing.assert_allclose(fit.params[1:], expected, atol=1e-7 * np.abs(expected).max(), rtol=0)


@pytest.mark.parametrize("family", ["gamma", "inverse_gaussian"])
@pytest.mark.parametrize("seed", range(3))
def test_first_step_that_overshoots(family, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(15, 40)), rng.gamma(2, 1000, 15)
    fit = gk.glm_arrays(X, y, family, link="log", penalty=gk.Ridge(1e-4))
    mean = fit.predict().to_numpy()
    score = (y - mean) / mean ** (1 if family == "gamma" else 2)
    np.testing.assert_allclose(score @ X, 1e-4 * fit.params, atol=1e-9)


def test_counts_equal_repeated_rows():
    counted = gk.datasets.titanic()
    *predictors, response, count = counted.columns
    formula, repeated = (
        f"{response} ~ {' + '.join(predictors)}",
        counted.loc[counted.index.repeat(counted[count])],
    )
    a = gk.ridge_path(formula, counted, "bernoulli", freq_weights=count, cv="loo", alphas=[1, 100])
    b = gk.ridge_path(formula, repeated, "bernoulli", cv="loo", alphas=[1, 100])
    pd.testing.assert_frame_equal(a.table, b.table)
    pd.testing.assert_series_equal(a.fit.params, b.fit.params)


@pytest.mark.parametrize("classes", [2, 3])
def test_wide_sparse_problems_form_no_matrix(classes):
    rng = np.random.default_rng(0)
    X, y = (
        sparse.random_array((400, 11_000), density=0.003, rng=rng, format="csr"),
        rng.integers(0, classes, 400),
    )
    fit = fit_ridge(X, y, "bernoulli" if classes == 2 else "categorical", 0.5)
    assert fit.estimate.information.size == 0
    np.testing.assert_allclose(
        predict_probabilities(fit), fit_reference(X, y, 0.5).predict_proba(X), atol=1e-6, rtol=0
    )


def test_many_unscaled_columns_and_few_rows():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 2500)) * rng.lognormal(-3, 2, 2500) + 5, rng.normal(size=40)
    fit, values = fit_ridge(X, y, "gaussian", 50), np.linalg.svd(X - X.mean(axis=0), compute_uv=False) ** 2
    np.testing.assert_allclose(fit.params[1:], linear_model.Ridge(50).fit(X, y).coef_, atol=1e-8)
    assert fit.df_resid == pytest.approx(39 - (values / (values + 50)).sum()) and fit.n_iter < 10


def test_formula_may_have_more_columns_than_the_limit():
    cells = np.arange(2 * 101**2) // 2
    data = pd.DataFrame(
        {"a": cells % 101, "b": cells // 101, "y": np.random.default_rng(0).normal(size=len(cells))}
    )
    fit = gk.glm("y ~ 0 + factor(a):factor(b)", data, "gaussian", penalty=gk.Ridge(3))
    np.testing.assert_allclose(fit.params, data.groupby(cells).y.sum() / 5, atol=1e-6)


def test_leave_one_out_is_exact_for_least_squares():
    X, _ = simulate_sample(40, 6)
    y, alphas = X[:, 0] + np.cos(np.arange(40)), [100.0, 10.0, 1.0]
    path = gk.ridge_path(add_intercept(X), y, "gaussian", alphas=alphas, cv="loo")
    errors = linear_model.RidgeCV(alphas, store_cv_results=True).fit(X, y).cv_results_
    np.testing.assert_allclose(path.table["deviance"], errors.mean(axis=0))
    np.testing.assert_allclose(path.table["std_error"], errors.std(axis=0) / np.sqrt(40))


@pytest.mark.parametrize("classes", [2, 3])
def test_path_scores_match_refits(monkeypatch, classes):
    (X, y), family = simulate_sample(90, 4, classes), "bernoulli" if classes == 2 else "categorical"

    def deviance(compute_fold_fractions):
        parts = [
            (fit_ridge(X[~h], y[~h], family, 3).predict(add_intercept(X[h]), scale="link"), y[h])
            for h in compute_fold_fractions
        ]
        logs = [
            special.log_softmax(np.c_[np.zeros(len(t)), eta], axis=1)[range(len(t)), t] for eta, t in parts
        ]
        return -2 * np.concatenate(logs).mean()

    def scored(cv):
        return gk.ridge_path(add_intercept(X), y, family, alphas=[30, 3], cv=cv).table.loc[3.0, "deviance"]

    [chunk] = fit_ridge(X, y, family).observations.dataset.chunks
    in_folds = deviance([Folds(5, 0, None).compute_fold_fractions(chunk, k) > 0 for k in range(5)])
    assert scored(5) == pytest.approx(in_folds, rel=1e-4)
    assert scored("loo") == pytest.approx(deviance(np.eye(90, dtype=bool)), rel=2e-3)
    monkeypatch.setattr(tolerances, "MAX_DENSE_COEFFICIENTS", 2)
    assert scored(5) == pytest.approx(in_folds, rel=1e-3)


@pytest.mark.parametrize(("n", "p", "within"), [(20_000, 20, 1e-5), (60, 50, 5e-3)])  # large; separated
def test_weak_penalties_are_scored_accurately(n, p, within):
    X, y = simulate_sample(n, p)
    path = gk.ridge_path(add_intercept(X), y, "bernoulli", alphas=[100, 1, 1e-2, 1e-4])
    for alpha, deviance in path.table["deviance"].items():
        fit = fit_ridge(X, y, "bernoulli", alpha)
        assert deviance == pytest.approx(2 * fit.evaluate(cv=5).metrics["log_loss"], rel=within)
        np.testing.assert_allclose(path.params.loc[alpha], fit.params, atol=10 * within)


def predict_held_out(X, y, family, alpha, **options):
    """Each row's η from the fit without its fold."""
    [chunk], eta = fit_ridge(X, y, family, **options).observations.dataset.chunks, np.empty(len(y))
    for is_held_out in (Folds(5, 0, None).compute_fold_fractions(chunk, k) > 0 for k in range(5)):
        eta[is_held_out] = (
            add_intercept(X[is_held_out])
            @ fit_ridge(X[~is_held_out], y[~is_held_out], family, alpha, **options).params
        )
    return eta


@pytest.mark.parametrize("link", ["logit", "probit"])
@pytest.mark.parametrize("seed", range(3))
def test_folds_that_are_separated_where_all_rows_are_not(link, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(60, 26)), rng.integers(0, 2, 60)
    path = gk.ridge_path(add_intercept(X), y, "bernoulli", link=link, alphas=[10, 0.1, 1e-3, 1e-5])
    log_probability = special.log_expit if link == "logit" else special.log_ndtr
    for alpha, deviance in path.table["deviance"].items():
        eta = predict_held_out(X, y, "bernoulli", alpha, link=link)
        assert deviance == pytest.approx(-2 * log_probability((2 * y - 1) * eta).mean(), rel=1e-3)


@pytest.mark.parametrize("n", [40, 400])
def test_row_left_out_does_not_constrain_its_fold(n):
    rng = np.random.default_rng(0)
    X = np.r_[[[-3.0]], rng.random((n - 1, 1))]
    y = rng.gamma(20, 1 / 20 / (1 + np.abs(X[:, 0])))
    path = gk.ridge_path(add_intercept(X), y, "gamma", alphas=[1e-3, 100, 1000])
    assert predict_held_out(X, y, "gamma", 1e-3)[0] < 0 and np.isnan(path.table.loc[1e-3, "deviance"])
    ratio = y * predict_held_out(X, y, "gamma", 100)
    assert path.table.loc[100, "deviance"] == pytest.approx(2 * np.mean(ratio - 1 - np.log(ratio)), rel=1e-3)


def test_leave_one_out_takes_one_newton_step_under_any_link():
    rng = np.random.default_rng(0)
    X, weights, offset = add_intercept(rng.normal(size=(40, 3))), rng.uniform(0.5, 2, 40), rng.normal(size=40)
    y = rng.gamma(2, np.exp(offset + X[:, 1]))
    path = gk.ridge_path(X, y, "gamma", link="log", alphas=[2], cv="loo", weights=weights, offset=offset)
    coef, penalty = path.fit.params.to_numpy(), np.diag([0, 2, 2, 2])
    ratio, steps = y / np.exp(X @ coef + offset), []
    for training_weights in weights * (1 - np.eye(40)):
        steps.append(
            np.linalg.solve(
                X.T * training_weights * ratio @ X + penalty,
                training_weights * (ratio - 1) @ X - penalty @ coef,
            )
        )
    ratio /= np.exp(np.vecdot(X, steps))
    expected = 2 * np.average(ratio - 1 - np.log(ratio), weights=weights)
    assert path.table.loc[2, "deviance"] == pytest.approx(expected, rel=1e-3)


def test_default_path_brackets_its_choice():
    X, y = simulate_sample(80, 30)
    path = gk.ridge_path(add_intercept(X), y, "bernoulli")
    assert path.table.index[0] > path.alpha_1se >= path.alpha > path.table.index[-1]
    assert path.table["df"].is_monotonic_increasing and f"{path.alpha:.4g}" in repr(path)
    np.testing.assert_allclose(path.fit.params, fit_ridge(X, y, "bernoulli", path.alpha).params)
    np.testing.assert_allclose(path.params.loc[path.alpha], path.fit.params, atol=1e-3)


def test_bad_settings_are_named():
    X, y = simulate_sample()
    for alpha in (-1, np.nan, np.inf, "1"):
        with pytest.raises(gk.GlmkitError, match="alpha"):
            gk.Ridge(alpha)
    with pytest.raises(gk.GlmkitError, match=r"gk\.Ridge"):
        gk.glm_arrays(X, y, "bernoulli", penalty="l2")
    with pytest.raises(gk.GlmkitError, match="same in every row"):
        fit_ridge(X, 0 * y, "bernoulli")
    for options in ({"cv": 1}, {"cv": "all"}, {"cv": 500}, {"alphas": []}, {"alphas": [0]}):
        with pytest.raises(gk.GlmkitError, match=next(iter(options))):
            gk.ridge_path(X, y, "bernoulli", **options)


@pytest.mark.parametrize(
    ("family", "link"), [("bernoulli", "identity"), ("bernoulli", "log"), ("poisson", "identity")]
)
@pytest.mark.parametrize("n", [15, 300])
def test_estimate_on_the_boundary_is_the_constrained_minimum(family, link, n):
    X = np.random.default_rng(n).normal(size=(n, 2))
    y, design = (X[:, 0] > 0).astype(float), add_intercept(X)
    with pytest.warns(gk.GlmkitWarning, match="on the boundary"):
        fit = fit_ridge(X, y, family, 0.1, link=link)
    coef, mean = fit.params.to_numpy(), fit.predict().to_numpy()
    variance = mean if family == "poisson" else mean * (1 - mean)
    gradient = (y - mean) / variance * (mean if link == "log" else 1) @ design - 0.1 * coef * [0, 1, 1]
    # By Karush, Kuhn and Tucker, all that is left of the slope pushes rows on the boundary outwards.
    outward_normals = (design * (2 * y - 1)[:, None])[np.abs(y - mean) < 1e-5]
    assert fit.converged and mean.min() > 0 and variance.min() > 0
    assert optimize.nnls(outward_normals.T, gradient)[1] < 1e-6
