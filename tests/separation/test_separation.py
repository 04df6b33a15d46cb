"""Separated data: the verdict, the limits, and what follows from them."""

import warnings
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from simulated import flat

import glmkit as gk

quietly = pytest.mark.filterwarnings("ignore::glmkit.SeparationWarning")


def build_constraints(X, y, family):
    """Rows a with a·d ≥ 0, and with a·d = 0, for the directions d in which the likelihood never falls."""
    if family == "bernoulli":
        return X * (2 * y - 1)[:, None], X[:0]
    if family == "poisson":
        return -X[y == 0], X[y > 0]
    unit = np.eye(y.max() + 1)[:, 1:]
    rows = np.array([np.kron(unit[c] - unit[k], x) for x, c in zip(X, y) for k in range(len(unit)) if k != c])
    return rows, rows[:0]


def compute_naive_signs(X, y, family):
    """Two linear programs for each coefficient: can it rise, and can it fall?"""
    rising, level = build_constraints(X, y, family)
    size = rising.shape[1]
    problem = {"A_ub": -rising, "b_ub": np.zeros(len(rising)), "A_eq": level, "b_eq": np.zeros(len(level))}
    if optimize.linprog(-rising.sum(axis=0), bounds=(-1, 1), **problem).fun > -1e-7:
        return np.zeros(size)
    can = [
        [optimize.linprog(-s * e, bounds=(-1, 1), **problem).fun < -1e-7 for s in (1, -1)]
        for e in np.eye(size)
    ]
    return np.array([np.nan if up and down else 1.0 * up - down for up, down in can])


def is_nonnegative_sum(rows, target):
    """Phase 1 of the simplex method, with Bland's rule, in rational arithmetic."""
    system = np.column_stack([rows.T, target]) * np.where(target < 0, -1, 1)[:, None]
    tableau = np.vectorize(Fraction, otypes=[object])(system)
    tableau, basis = np.vstack([tableau, tableau.sum(axis=0)]), list(range(-len(target), 0))
    while len(candidates := np.flatnonzero(tableau[-1, :-1] > 0)):
        j = candidates[0]
        i = min(np.flatnonzero(tableau[:-1, j] > 0), key=lambda i: (tableau[i, -1] / tableau[i, j], basis[i]))
        pivot_row, basis[i] = tableau[i] / tableau[i, j], j
        tableau -= np.outer(tableau[:, j], pivot_row)
        tableau[i] = pivot_row
    return tableau[-1, -1] == 0


def compute_exact_signs(X, y, family):
    """By Farkas' lemma, a coefficient cannot fall if its axis is a nonnegative sum of the constraints."""
    inequalities, equalities = build_constraints(X, y, family)
    rows = np.vstack([inequalities, equalities, -equalities])
    is_free = [
        [not is_nonnegative_sum(rows, sign * axis) for sign in (-1, 1)] for axis in np.eye(len(rows.T))
    ]
    return np.array([np.nan if up and down else 1.0 * up - down for up, down in is_free])


def simulate_small_design(rng, family):
    while True:
        n, p = rng.integers(5, 16), rng.integers(2, 4 if family == "categorical" else 6)
        X = np.column_stack([np.ones(n), rng.integers(-1, rng.integers(1, 4), (n, p - 1))])
        eta = X @ rng.normal(0, 1.2, (p, 3))
        y = {
            "bernoulli": 1 * (rng.random(n) < special.expit(eta[:, 0])),
            "poisson": rng.poisson(np.exp(np.minimum(eta[:, 0] - 1, 2))),
            "categorical": (eta + rng.gumbel(size=(n, 3))).argmax(axis=1),
        }[family]
        if np.linalg.matrix_rank(X) == p and (family != "categorical" or len(set(y)) == 3):
            return X, y


@quietly
@pytest.mark.parametrize(("family", "count"), [("bernoulli", 200), ("poisson", 120), ("categorical", 80)])
def test_verdicts_and_signs_match_a_naive_linear_program(family, count):
    rng, separated = np.random.default_rng(5), 0
    for _ in range(count):
        X, y = simulate_small_design(rng, family)
        fit = gk.glm_arrays(X * 10.0 ** rng.integers(-8, 9, X.shape[1]), y, family)
        params, expected = flat(fit.params), compute_naive_signs(X, y, family)
        np.testing.assert_array_equal(np.where(np.isfinite(params), 0, np.sign(params)), expected)
        assert fit.converged and bool(fit.separation) == bool(np.any(expected != 0))
        separated += bool(fit.separation)
    assert count / 5 < separated < count


@quietly
@pytest.mark.parametrize("family", ["bernoulli", "poisson", "categorical"])
def test_signs_match_an_exact_linear_program_at_any_origin_and_unit(family):
    rng = np.random.default_rng(9)
    for _ in range(40):
        X, y = simulate_small_design(rng, family)
        X = X.astype(float)
        X[:, rng.integers(1, X.shape[1])] += rng.choice([1.7e7, -1.7e8, 1.7e9])
        X *= 2.0 ** rng.integers(-30, 31, X.shape[1])
        signs = gk.glm_arrays(X, y, family).model.signs
        np.testing.assert_array_equal(signs, compute_exact_signs(X, y, family))


@quietly
@pytest.mark.parametrize("include_faces", [False, True])
def test_intercept_is_undetermined_where_a_timestamps_slope_can_be_zero(include_faces, tmp_path):
    # Rows 0 and 1 differ only in t, and the hyperplane z = 1 through them separates the others.
    data = {"t": 1.7e9 + np.array([280, 941, 505, 547]), "z": [1, 1, 0, 2], "y": [1, 0, 0, 1]}
    fit = gk.glm("y ~ t + z", data, "bernoulli")
    fit.save(tmp_path / "model.json", include_separation_faces=include_faces)
    for params in (fit.params, gk.load(tmp_path / "model.json").params):
        np.testing.assert_array_equal(params[:2], [np.nan, -np.inf])
    np.testing.assert_array_equal(fit.conf_int().iloc[0], [-np.inf, np.inf])


@quietly
@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_finite_bounds_and_tests_match_refits_with_an_offset(family):
    rng = np.random.default_rng(6)
    for _ in range(40):
        X, y = simulate_small_design(rng, family)
        fit = gk.glm_arrays(X, y, family)
        bounds, statistics = fit.conf_int(method="profile").to_numpy(), fit.compute_test_statistics("profile")
        assert not np.isnan(bounds).any()
        for j, (low, high) in enumerate(bounds):
            critical = stats.chi2.ppf(0.95, 1)
            for value, rise in ((low, critical), (high, critical), (0.0, statistics[j] ** 2)):
                if np.isfinite(value):
                    is_held_out = gk.glm_arrays(np.delete(X, j, 1), y, family, offset=value * X[:, j])
                    assert_allclose(is_held_out.deviance - fit.deviance, rise, atol=1e-6)


@quietly
def test_infinite_coefficients_do_not_depend_on_the_counts():
    a, b = np.eye(3)[[0, 0, 2, 2, 1, 1], 1:], np.array([0, 1, 0, 1, 0, 1])
    X, y = np.column_stack([np.ones(6), a, b, a * b[:, None]]), np.array([2, 1, 2, 0, 2, 2])
    expected, rng = compute_naive_signs(X, y, "categorical"), np.random.default_rng(0)
    for _ in range(25):
        counts = np.ceil(np.array([1e5, 450, 4, 6e4, 7e5, 1e6]) * 10 ** rng.uniform(-1, 1, 6))
        params = flat(gk.glm_arrays(X, y, "categorical", freq_weights=counts).params)
        np.testing.assert_array_equal(np.sign(params), expected)


def test_titanic_children():
    with pytest.warns(gk.GlmkitWarning) as caught:
        fit = gk.glm("Survived ~ Class * Age", gk.datasets.titanic(), "bernoulli", freq_weights="Freq")
    [message] = [str(w.message) for w in caught if w.category is gk.SeparationWarning]
    for words in ("Class:Age", "30 of 2,201 rows", "Class = 1st and Age = ", "penalty='firth'"):
        assert words in message
    assert fit.separation.kind == "quasi-complete"
    assert set(gk.datasets.titanic().loc[fit.separation.rows, "Age"]) == {"Child"}
    with pytest.warns(gk.GlmkitWarning, match="aliased"):
        children = fit.predict({"Class": ["1st", "2nd", "3rd", "Crew"], "Age": ["Child"] * 4})
    assert_allclose(children, [1, 1, 27 / 79, np.nan])


@quietly
@pytest.mark.parametrize(
    ("family", "link", "outcome", "limit"),
    [
        ("bernoulli", "logit", 1, np.inf),
        ("bernoulli", "probit", 1, np.inf),
        ("bernoulli", "cloglog", 1, np.inf),
        ("bernoulli", "cloglog", 0, -np.inf),
        ("bernoulli", "log", 0, -np.inf),
        ("poisson", "log", 0, -np.inf),
        ("quasipoisson", "log", 0, -np.inf),
        ("negative_binomial", "log", 0, -np.inf),
    ],
)
@pytest.mark.parametrize("n", [80, 40_000])
def test_finite_coefficients_are_those_of_the_other_rows(family, link, outcome, limit, n):
    rng = np.random.default_rng(7)
    data = pd.DataFrame({"x": rng.random(n), "rare": np.arange(n) < 4})
    y = rng.random(n) < 0.2 + 0.2 * data.x if family == "bernoulli" else rng.negative_binomial(1, 0.3, n)
    data["y"] = np.where(data.rare, outcome, y)
    fit, rest = gk.glm("y ~ x + rare", data, family, link=link), gk.glm("y ~ x", data[4:], family, link=link)
    assert_allclose([*fit.params, fit.deviance], [*rest.params, limit, rest.deviance], 1e-7)
    assert_allclose(fit.bse[:2] / fit.dispersion**0.5, rest.bse / rest.dispersion**0.5, 1e-7)
    assert list(fit.separation.rows) == [0, 1, 2, 3]
    assert sorted(np.isinf(fit.conf_int().iloc[2])) == [False, True]
    assert_allclose(fit.predict(), [outcome] * 4 + list(rest.predict()), 1e-7)


@quietly
@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1e-9, 0), (1e9, 0), (1, 1e7), (3600, 1.7e9)])
def test_tie_at_the_boundary_in_any_unit(unit, origin):
    x = np.array([1, 2, 3, 4, 4, 4, 5, 6]) * unit + origin
    fit = gk.glm("y ~ x", {"x": x, "y": [0, 0, 0, 0, 1, 1, 1, 1]}, "bernoulli")
    assert fit.separation.kind == "quasi-complete" and list(fit.params) == [-np.inf, np.inf]
    assert_allclose(fit.predict(), [0, 0, 0, 2 / 3, 2 / 3, 2 / 3, 1, 1], 1e-7)


def test_predictions_inside_the_gap_are_undetermined():
    with pytest.warns(gk.SeparationWarning, match="Complete"):
        fit = gk.glm("y ~ x", {"x": [1, 2, 5, 6], "y": [0, 0, 1, 1]}, "bernoulli")
    with pytest.warns(gk.SeparationWarning, match="1 predictions are NaN"):
        assert_allclose(fit.predict({"x": [-9, 2, 3, 5, 99]}), [0, 0, np.nan, 1, 1])
    assert (fit.deviance, fit.llf) == (0, 0)


@quietly
def test_class_that_a_group_never_chooses():
    data = {"g": list("aaaaaabbbb"), "y": list("xxyyzzyzzz")}
    fit = gk.glm("y ~ g", data, "categorical")
    assert fit.separation.levels == ("y is never x where g = b",)
    assert_allclose(fit.predict({"g": ["a", "b"]}), [[1 / 3] * 3, [0, 0.25, 0.75]])


@quietly
def test_complete_separation_of_many_rows():
    X = np.column_stack([np.ones(20_000), np.random.default_rng(8).standard_normal((20_000, 3))])
    y = X @ [0.5, 2, -1, 0] > 0
    fit = gk.glm_arrays(X, y, "bernoulli")
    np.testing.assert_array_equal(fit.params, [np.inf, np.inf, -np.inf, np.nan])
    np.testing.assert_array_equal(fit.predict(), y)


@pytest.mark.parametrize("overlap", [1e-3, 1e-6, 1e-8])
def test_narrow_overlap_is_no_separation(overlap):
    with warnings.catch_warnings(action="error"):
        fit = gk.glm("y ~ x", {"x": [-2, -1, overlap, 0, 1, 2], "y": [0, 0, 0, 1, 1, 1]}, "bernoulli")
    # The two nearest rows pull with 2 exp(−slope), and the overlapping pair with overlap / 2.
    assert_allclose(fit.params["x"], np.log(4 / overlap), 1e-3)


def test_firth_fit_still_knows_of_the_separation():
    fit = gk.glm("y ~ x", {"x": [0, 0, 0, 1, 1], "y": [0, 1, 0, 1, 1]}, "bernoulli", penalty="firth")
    assert fit.separation.coefficients == {"x": np.inf}
    assert np.isfinite(fit.conf_int()).all(axis=None)


def simulate_shifted_samples(family, seed, count):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        n = rng.integers(8, 17)
        data = pd.DataFrame({"x": rng.integers(0, 18, n), "z": rng.integers(0, 4, n)})
        data["g"] = np.resize(list("abc"), n) if family != "categorical" else np.resize(list("ab"), n)
        top = {"bernoulli": 2, "poisson": 2, "categorical": 3}[family]
        data["y"] = np.append(np.arange(top), rng.integers(0, top, n - top))
        yield data


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
@pytest.mark.parametrize("origin", [170, 2000, 1_700_000])
@pytest.mark.parametrize(
    ("family", "formula"),
    [("bernoulli", "x * g"), ("bernoulli", "x + z + g"), ("poisson", "x * g"), ("categorical", "x + z + g")],
)
def test_limit_and_its_tests_do_not_depend_on_an_origin(family, formula, origin):
    for data in simulate_shifted_samples(family, origin, 8):
        baseline, moved = (
            gk.glm(f"y ~ {formula}", d, family) for d in (data, data.assign(x=data.x + origin))
        )
        assert moved.converged and list(moved.separation.rows) == list(baseline.separation.rows)
        assert_allclose(moved.deviance, baseline.deviance, atol=1e-7)
        assert_allclose(moved.predict(), baseline.predict(), atol=1e-6)
        slopes = [name for name in baseline.params.index if name.startswith(("x", "z"))]
        assert_allclose(moved.params.loc[slopes], baseline.params.loc[slopes], 1e-6, 1e-7)
        assert_allclose(moved.pvalues.loc[slopes], baseline.pvalues.loc[slopes], atol=1e-4)
        tests, last = moved.anova()["statistic"], "x:g" if "*" in formula else "x"
        if np.isfinite(tests[last]):
            assert_allclose(
                tests[last], baseline.update(f". ~ . - {last}").deviance - baseline.deviance, atol=1e-6
            )


@quietly
def test_limit_predictions_for_classes_far_from_the_origin():
    data = pd.DataFrame(
        {"x": [6, 8, 8, 6, 9, 4, 11, 10], "z": [0, 1, 2, 0, 2, 3, 3, 2], "g": list("abababab")}
    )
    data["y"] = [0, 1, 2, 2, 1, 2, 2, 1]
    baseline, moved = (
        gk.glm("y ~ x + z + g", d, "categorical") for d in (data, data.assign(x=data.x + 1.7e7))
    )
    assert_allclose(moved.predict(), baseline.predict(), atol=1e-6)


def test_separation_beside_a_boundary():
    data = {"g": list("aaabbbccc"), "y": [0, 0, 0, 0, 1, 1, 1, 1, 1]}
    with pytest.warns(gk.SeparationWarning), pytest.warns(gk.GlmkitWarning, match="boundary"):
        fit = gk.glm("y ~ g", data, "bernoulli", link="log")
    assert list(fit.params) == [-np.inf, np.inf, np.inf]
    assert_allclose(fit.predict({"g": list("abc")}), [0, 2 / 3, 1], 1e-7)


@quietly
def test_rounding_lends_a_finite_coefficient_no_part_in_the_separation():
    a, b = [-1, 2, 0, 0, 1, -1, 2, 1, 2, 2, -1, 1], [2, 2, -1, -1, -1, -1, 1, 2, 2, 2, 1, 0]
    X, y = np.column_stack([np.ones(12), a, b]), np.array([0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 0, 0])
    for units in 10.0 ** np.random.default_rng(0).integers(-8, 9, (200, 3)):
        assert_allclose(
            gk.glm_arrays(X * units, y, "bernoulli").params * units, [-np.inf, 0, -np.inf], 0, 1e-9
        )


@quietly
def test_step_that_strands_light_rows_is_taken_back():
    a = [1, 0, 0, 0, 0, 1, 1, 0, 1, 0, 0, 0, 0]
    b = [0, 0, 0, 0, 1, 0, 0, 1, 0, 0, 0, 0, 1]
    c = [1, 1, 0, 0, 0, 0, 0, 1, 1, 0, 1, 1, 1]
    d = [0, 0, 0, 0, 0, 0, 0, 1, -2, 0, 2, 1, -2]
    X, y = np.column_stack([np.ones(13), a, b, c, d]), np.array([1, 0, 1, 0, 0, 1, 1, 1, 0, 0, 1, 0, 0])
    counts = [427271, 355, 403, 2124463, 149, 150, 26, 19, 11205, 107131, 6930242, 1521447, 1538655]
    fit = gk.glm_arrays(X, y, "bernoulli", freq_weights=counts)
    assert fit.converged
    rest = [2, 3, 4, 7, 9, 11]
    limit = sm.GLM(
        y[rest], X[rest][:, [0, 2, 3]], sm.families.Binomial(), freq_weights=np.array(counts)[rest]
    )
    assert_allclose(fit.params.iloc[[0, 2]], limit.fit(tol=1e-13).params[:2])
    np.testing.assert_array_equal(fit.params.iloc[[1, 3, 4]], [np.inf, -np.inf, np.inf])


@quietly
def test_column_far_from_its_origin_leaves_the_other_signs_alone():
    group, b, y = (
        np.array(list(digits), int)
        for digits in ("22002202102200201110", "01001100011000010011", "01000101000000010000")
    )
    x = np.array([-1, -2, -2, 2, 0, -1, -1, 1, 0, 1, 0, -1, 1, 0, 2, 0, 1, 2, 1, 2])
    levels, rng = np.eye(3)[group][:, 1:], np.random.default_rng(0)
    X = np.column_stack([np.ones(20), levels, b, x, levels * b[:, None], b * x])
    expected = compute_naive_signs(X, y, "bernoulli")
    X[:, -1] += 1e6
    for units in 10 ** rng.uniform(-6, 6, (30, 8)):
        order = rng.permutation(20)
        fit = gk.glm_arrays(X[order] * units, y[order], "bernoulli")
        np.testing.assert_array_equal(fit.model.signs[1:], expected[1:])


@pytest.mark.filterwarnings("ignore::glmkit.SeparationWarning")
def test_step_that_underflows_a_light_rows_weight_is_taken_back():
    patterns = ["100000", "100100", "101000", "101101", "110000", "110110"]
    X = np.array([list(pattern) for pattern in patterns], float)[[0, 0, 1, 2, 2, 3, 4, 5, 5]]
    y = [0, 2, 2, 1, 2, 2, 2, 1, 2]
    counts = np.array([205868, 352058, 378458, 598, 677952, 213712, 240466, 2, 360])
    fit = gk.glm_arrays(X, y, "categorical", freq_weights=counts)
    shares = counts / ((X[:, None] == X).all(axis=2) @ counts)  # the model is saturated
    assert fit.converged
    assert fit.deviance == pytest.approx(-2 * counts @ np.log(shares), rel=1e-10)
