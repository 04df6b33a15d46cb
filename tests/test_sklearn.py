"""The scikit-learn estimators."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import sparse, special
from sklearn import linear_model
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import glmkit as gk
from glmkit.sklearn import GLMRegressor, LogisticRegression

X, CODES = load_iris(return_X_y=True)
NAMES = np.array(["setosa", "versicolor", "virginica"])[CODES]


@parametrize_with_checks([LogisticRegression(), GLMRegressor(), GLMRegressor("quasipoisson")])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("y", [CODES == 0, NAMES])  # the first is separated
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("options", [{}, {"alpha": 10, "class_weight": "balanced"}, {"fit_intercept": False}])
def test_equals_scikit_learn(y, storage, options):
    weights = np.arange(150) % 4
    actual = LogisticRegression(**options).fit(storage(X), y, weights)
    expected = linear_model.LogisticRegression(solver="newton-cg", tol=1e-12, **options).fit(X, y, weights)
    np.testing.assert_allclose(actual.predict_proba(storage(X)), expected.predict_proba(X), atol=1e-6, rtol=0)
    np.testing.assert_allclose(actual.coef_, expected.coef_, atol=1e-6)
    np.testing.assert_allclose(actual.decision_function(X), expected.decision_function(X), atol=1e-5)
    assert (actual.predict(X) == expected.predict(X)).all()


def test_regressor_equals_scikit_learn():
    actual = GLMRegressor("poisson", C=1 / 15).fit(X, CODES)
    expected = linear_model.PoissonRegressor(alpha=0.1, solver="newton-cholesky", tol=1e-12).fit(X, CODES)
    np.testing.assert_allclose(actual.predict(X), expected.predict(X), rtol=1e-7)


def test_firth_threshold_and_the_full_fit():
    model = LogisticRegression("firth", threshold=0.9).fit(X, CODES == 2)
    expected = gk.glm_arrays(np.c_[np.ones(150), X], CODES == 2, "bernoulli", penalty="firth")
    np.testing.assert_allclose(model.fit_.pvalues, expected.pvalues, rtol=1e-5)
    assert (model.predict(X) == (expected.predict() >= 0.9)).all()


def test_without_a_penalty_separation_is_reported():
    with pytest.warns(gk.SeparationWarning):
        model = LogisticRegression(None).fit(X[:, 2:3], CODES == 0)
    assert model.coef_[0, 0] == -np.inf and model.score(X[:, 2:3], CODES == 0) == 1


def test_pipeline_and_search():
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    search = GridSearchCV(pipeline, {"logisticregression__C": [1e-4, 10]}, scoring="neg_log_loss").fit(
        X, NAMES
    )
    assert search.best_params_ == {"logisticregression__C": 10}


def test_x_is_neither_copied_nor_pickled():
    rng = np.random.default_rng(0)
    features, y = rng.normal(size=(100_000, 60)), rng.integers(0, 2, 100_000)
    gk.set_threads(1)  # each thread allocates its own workspace
    tracemalloc.start()
    try:
        model = LogisticRegression().fit(features, y)
        assert tracemalloc.get_traced_memory()[1] < features.nbytes / 3
    finally:
        tracemalloc.stop()
        gk.set_threads(None)
    pickled = pickle.dumps(model)
    assert len(pickled) < 100_000 and str(pickle.loads(pickled).fit_) == str(model.fit_)


def test_a_hundred_thousand_sparse_columns():
    rng = np.random.default_rng(0)
    features, y = (
        sparse.random_array((5000, 100_000), density=2e-4, rng=rng, format="csr"),
        rng.integers(0, 2, 5000),
    )
    model = LogisticRegression().fit(features, y)
    residuals = y - model.predict_proba(features)[:, 1]
    np.testing.assert_allclose(features.T @ residuals, model.coef_[0], atol=1e-5)
    assert abs(residuals.sum()) < 1e-4


def test_invalid_parameters_are_named():
    for options in ({"penalty": "l1"}, {"C": 0}, {"alpha": -1}, {"alpha": 2, "C": 2}):
        with pytest.raises(gk.GlmkitError, match=next(iter(options))):
            LogisticRegression(**options).fit(X, NAMES)


@pytest.mark.parametrize("estimator_type", [LogisticRegression, GLMRegressor])
@pytest.mark.parametrize("alpha, C", [(4.0, 0.25), (0, np.inf)])
def test_alpha_is_the_reciprocal_of_c(estimator_type, alpha, C):
    actual, expected = (estimator_type(**each).fit(X, CODES == 1) for each in ({"alpha": alpha}, {"C": C}))
    np.testing.assert_array_equal(actual.coef_, expected.coef_)


@pytest.mark.filterwarnings("ignore::glmkit.SeparationWarning")
@pytest.mark.parametrize("features, y", [(np.arange(6.0)[:, None], [0, 0, 1, 1, 2, 2]), (X, CODES)])
def test_decision_function_agrees_with_predict_on_separated_classes(features, y):
    model = LogisticRegression(None).fit(features, y)
    scores = model.decision_function(features)
    np.testing.assert_array_equal(scores.argmax(axis=1), model.predict(features))
    np.testing.assert_allclose(special.softmax(scores, axis=1), model.predict_proba(features), atol=1e-12)


@pytest.mark.filterwarnings("ignore::glmkit.SeparationWarning")
def test_pickle_of_a_separated_estimator_has_faces_only_on_request():
    features = np.random.default_rng(0).normal(size=(30, 6))
    y = features.sum(axis=1) > 0
    model = LogisticRegression(None).fit(features, y)
    content = pickle.dumps(model)
    assert not any(value.tobytes() in content for value in features.ravel())
    restored = pickle.loads(content)
    directions, cone = restored.fit_.model.recession
    assert set(np.abs(np.vstack([directions.vectors, cone.faces])).ravel()) == {0, 1}
    np.testing.assert_array_equal(restored.coef_, model.coef_)
    with pytest.raises(gk.GlmkitError, match="include_separation_faces"):
        restored.predict(features)
    assert copy.copy(model).score(features, y) == copy.deepcopy(model).score(features, y) == 1
    model.set_params(include_separation_faces=True)
    assert pickle.loads(pickle.dumps(model)).score(features, y) == 1


@pytest.mark.parametrize("feature_count", [300, 4000])
def test_ridge_pickle_size_is_linear_in_the_feature_count(feature_count):
    features = sparse.random_array((200, feature_count), density=0.01, rng=0)
    model = LogisticRegression().fit(features, np.arange(200) % 2)
    restored = pickle.loads(pickle.dumps(model))
    assert max(len(pickle.dumps(each)) for each in (model, restored)) < 100 * feature_count
    np.testing.assert_array_equal(restored.predict_proba(features), model.predict_proba(features))
