"""The entry points: responses, options, prediction and bad input."""

import inspect
import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from simulated import FORMULA, design, simulate, ten_rows

import glmkit as gk

DATA = ten_rows()
X = np.column_stack([np.ones(10), DATA.x])


@pytest.mark.parametrize("levels", [(False, True), ("alive", "dead"), (-1, 1), (1, 2)])
def test_binary_response_encodings(levels):
    data, expected = DATA.assign(y=[levels[v] for v in DATA.y]), gk.glm("y ~ x", DATA, "bernoulli").params
    assert_allclose(gk.glm("y ~ x", data, "bernoulli").params, expected)
    assert_allclose(gk.glm_arrays(X, data.y, "bernoulli").params, expected)
    assert_allclose(gk.glm("y ~ x", data, "bernoulli", event=levels[0]).params, -expected)


def test_event_accepts_the_text_of_a_boolean():
    fit = gk.glm("y ~ x", DATA.astype({"y": bool}), "bernoulli", event="FALSE")
    assert_allclose(fit.params, -gk.glm("y ~ x", DATA, "bernoulli").params)


@pytest.mark.parametrize(
    ("formula", "changes", "family", "options", "message"),
    [
        ("g ~ x", {}, "bernoulli", {}, "'g' has 3 values.*categorical"),
        ("y ~ x", {"y": DATA.x / 10}, "bernoulli", {}, "0.1.*weights="),
        ("y ~ x", {"y": "no"}, "bernoulli", {}, "event="),
        ("y ~ x", {}, "bernoulli", {"event": 2}, "event=2"),
        ("cbind(k, 3 - k) ~ x", {}, "binomial", {}, "holds -6"),
        ("cbind(k, y) ~ x", {}, "poisson", {}, "binomial"),
        ("k ~ x", {"k": DATA.k - 2}, "poisson", {}, "'k' holds -2"),
        ("k ~ x", {}, "gamma", {}, "'k' holds 0"),
        ("g ~ x", {}, "gaussian", {}, "'u'.*categorical"),
        ("g ~ x", {}, "categorical", {"offset": "x"}, "offset"),
        ("g ~ x", {}, "categorical", {"event": "u"}, "reference="),
        ("y ~ x", {"x": [np.inf, *range(9)]}, "bernoulli", {}, "x.*inf"),
        ("y ~ X", {}, "bernoulli", {}, "Did you mean 'x'"),
        ("y ~ x", {"x": np.nan}, "bernoulli", {}, "no complete rows"),
        ("y ~ x", {"w": -1}, "bernoulli", {"weights": "w"}, "weights holds -1"),
        ("y ~ x", {"w": 1.5}, "bernoulli", {"freq_weights": "w"}, "1.5.*whole"),
        ("y ~ x", {}, "bernoulli", {"weights": [1, 2]}, "2 values.*10 rows"),
        ("y ~ x", {}, "bernouli", {}, "Did you mean 'bernoulli'"),
        ("y ~ x", {}, "bernoulli", {"link": "sqrt"}, "'probit'"),
        ("y ~ x", {}, "bernoulli", {"penalty": "lasso"}, "firth"),
    ],
)
def test_invalid_input_error_names_the_cause(formula, changes, family, options, message):
    with pytest.raises(gk.GlmkitError, match=message):
        gk.glm(formula, DATA.assign(**changes), family, **options)


@pytest.mark.parametrize(
    ("matrix", "y", "message"),
    [
        (X, DATA.y[:9].to_numpy(), "9 values.*10 rows"),
        (X[:, 1], DATA.y, "reshape"),
        (np.where(X == 3, np.inf, X), DATA.y, "'x1'.*inf in row 2"),
        (sparse.csr_array(np.where(X == 3, -np.inf, X)), DATA.y, "'x1'.*-inf in row 2"),
        (DATA[["x", "g"]], DATA.y, "'g'.*gk.glm"),
        (X * np.nan, DATA.y, "no complete rows"),
        (X * 1e200, DATA.y, "Rescale"),
        (sparse.eye_array(10, 20_000), DATA.y, "10,000"),
    ],
)
def test_invalid_array_error_names_the_cause(matrix, y, message):
    with pytest.raises(gk.GlmkitError, match=message):
        gk.glm_arrays(matrix, y, "bernoulli")


def test_an_id_column_is_refused_by_name():
    data = pd.DataFrame({"y": np.arange(50_000) % 2, "patient": np.arange(50_000).astype(str)})
    with pytest.raises(gk.GlmkitError, match="patient"):
        gk.glm("y ~ patient", data, "bernoulli")


def test_arrays_drop_incomplete_rows_as_formulas_do():
    data = DATA.assign(x=DATA.x.where(DATA.x != 3), t=[np.nan, *np.ones(9)], w=[1] * 9 + [0], one=1.0)
    by_formula = gk.glm("k ~ x", data, "poisson", offset="t", weights="w")
    by_arrays = gk.glm_arrays(data[["one", "x"]], data.k[::-1], "poisson", offset=data.t, weights=data.w)
    for fit in (by_formula, by_arrays):
        assert (fit.nobs, fit.model.metadata.incomplete_count) == (7, 2)
    assert_allclose(
        [*by_arrays.params, by_arrays.null_deviance], [*by_formula.params, by_formula.null_deviance]
    )
    assert_allclose(by_arrays.predict(data[["x", "one"]], offset=data.t), by_formula.predict(data))


def test_rows_with_no_trials_are_not_observations():
    data = DATA.assign(k=DATA.k * (DATA.x != 2), f=3 * (DATA.x != 2))
    fit, rest = (gk.glm("cbind(k, f) ~ x", table, "binomial") for table in (data, data[data.x != 2]))
    assert_allclose([*fit.params, fit.nobs, fit.aic], [*rest.params, 9, rest.aic])


def test_a_model_with_no_columns():
    fit = gk.glm("k ~ 0 + offset(log(x))", DATA, "poisson")
    assert_allclose(fit.predict(), DATA.x)
    assert fit.deviance == fit.null_deviance and fit.params.empty


def test_prediction_requires_the_offset():
    fit = gk.glm("k ~ x", DATA, "poisson", offset=np.log(DATA.x.to_numpy()))
    with pytest.raises(gk.GlmkitError, match="offset="):
        fit.predict(DATA)
    with pytest.raises(gk.GlmkitError, match="describes new rows"):
        fit.predict(offset=np.zeros(10))
    assert_allclose(fit.predict(DATA, offset=np.zeros(10)) * DATA.x, fit.predict())


def test_class_probabilities_have_delta_method_errors_and_stay_in_range():
    data = simulate("categorical", "logit")
    fit, row = gk.glm(FORMULA, data, "categorical"), design(data)[0]

    def compute_probabilities(coef):
        odds = np.exp(np.append(0, coef.reshape(2, -1) @ row))
        return odds / odds.sum()

    coef = fit.params.to_numpy().ravel(order="F")
    jacobian = np.array(
        [
            (compute_probabilities(coef + h) - compute_probabilities(coef - h)) / 2e-6
            for h in 1e-6 * np.eye(len(coef))
        ]
    )
    result = fit.predict(data[:1], interval="confidence").iloc[0]
    assert_allclose(
        result["std_error"], np.sqrt(np.diag(jacobian.T @ fit.cov_params().to_numpy() @ jacobian)), 1e-6
    )
    assert (result["conf_low"] > 0).all() and (result["conf_low"] < result["estimate"]).all()
    assert (result["estimate"] < result["conf_high"]).all() and (result["conf_high"] < 1).all()


def test_input_is_not_modified_and_later_modification_is_detected():
    data, small, large = DATA.copy(), X.copy(), np.tile(X, (30_000, 1))
    fits = gk.glm("y ~ x", data, "bernoulli"), gk.glm_arrays(small, DATA.y, "bernoulli")
    borrowed = gk.glm_arrays(large, np.tile(DATA.y, 30_000), "bernoulli")
    pd.testing.assert_frame_equal(data, DATA)
    data.loc[:, "x"], small[:], large[12345, 1] = 0.0, 0, 7.5
    for fit in fits:
        assert_allclose(
            fit.conf_int(method="profile"), gk.glm("y ~ x", DATA, "bernoulli").conf_int(method="profile")
        )
    with pytest.raises(gk.GlmkitError, match=r"X.*(has changed|was modified)"):
        borrowed.conf_int(method="profile")


@pytest.mark.parametrize("family", ["bernoulli", "gaussian", "poisson"])
def test_large_array_with_missing_values(family):
    large, y = np.tile(X, (30_000, 1)), np.tile(DATA.y, 30_000)
    large[-10:, 1] = np.nan
    fit = gk.glm_arrays(large, y, family)
    assert fit.nobs == len(y) - 10 and fit.predict().isna().sum() == 10
    assert_allclose(fit.params, gk.glm_arrays(X, DATA.y, family).params, 1e-9)
    large[7, 1] = np.inf
    with pytest.raises(gk.GlmkitError, match="inf in row 7"):
        gk.glm_arrays(large, y, family)


@pytest.mark.parametrize(("noise", "origin"), [(1, 0), (1, 1e9), (0, 3), (1e-9, 0)])
def test_unmodified_large_array_passes_the_checksum(noise, origin):
    large = np.random.default_rng(0).standard_normal((200_000, 4))
    y, large[:, 0] = noise * large[:, 0] + large[:, 1] + origin, 1
    assert_allclose(gk.glm_arrays(large, y, "gaussian").predict(), y, atol=6 * noise + 1e-12)


def test_results_cannot_change_the_fit():
    fit = gk.glm("y ~ x", DATA, "bernoulli")
    params = fit.params
    params.iloc[0], params.index.name = 99, "changed"
    assert fit.params.iloc[0] != 99 and fit.params.index.name is None
    with pytest.raises(AttributeError):
        fit.deviance = 0


def test_update_keeps_the_options():
    updated = gk.glm("k ~ x", DATA, "poisson", penalty="firth").update(". ~ . + g")
    assert_allclose(updated.params, gk.glm("k ~ x + g", DATA, "poisson", penalty="firth").params)


def test_fit_imports_no_optional_library():
    code = (
        "import sys, glmkit as gk; str(gk.glm('low ~ age', gk.datasets.birthwt(), 'bernoulli'));"
        "print(sorted({'statsmodels', 'sklearn', 'matplotlib', 'dask', 'scipy.stats'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "[]"


@pytest.mark.parametrize("row_count", [50, 200_000])
@pytest.mark.parametrize("has_empty_column", [False, True])
def test_array_prediction_detects_nonfinite_values(row_count, has_empty_column):
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(80, 3)), rng.normal(size=(row_count, 3))
    X[:, 2] *= not has_empty_column
    new[:, 2] *= not has_empty_column
    with pytest.warns(gk.GlmkitWarning, match="Aliased") if has_empty_column else nullcontext():
        fit = gk.glm_arrays(X, rng.integers(2, size=80), "bernoulli")
    expected = 1 / (1 + np.exp(-new @ fit.params.fillna(0).to_numpy()))
    np.testing.assert_allclose(fit.predict(new), expected)

    new[-2, 2] = expected[-2] = np.nan
    np.testing.assert_allclose(fit.predict(new), expected)
    new[-2, 2] = np.inf
    with pytest.raises(gk.GlmkitError, match=f"holds inf in row {row_count - 2}"):
        fit.predict(new)


def test_options_are_aligned_with_the_response_index():
    expected = gk.glm_arrays(X, DATA.k, "poisson", weights=DATA.x)
    fit = gk.glm_arrays(X[::-1], DATA[["k"]][::-1], "poisson", weights=DATA.x)
    assert_allclose(fit.params, expected.params)


def test_public_signatures_can_be_inspected():
    fit = gk.glm("y ~ x", DATA, "bernoulli")
    methods = [method for owner in (gk, gk.Fit, type(fit.evaluate())) for method in vars(owner).values()]
    for function in filter(inspect.isfunction, methods):
        if not function.__name__.startswith("_"):
            assert inspect.signature(function).return_annotation is not inspect.Signature.empty
