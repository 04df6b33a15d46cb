"""Profile-likelihood intervals and tests of margins, against a general-purpose constrained optimizer."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, special, stats

import glmkit as gk

pytestmark = pytest.mark.filterwarnings("ignore::glmkit.SeparationWarning")
BOUNDS, CRITICAL = ["conf_low", "conf_high"], stats.chi2.ppf(0.95, 1)
COUNTS = pd.DataFrame({"x": [0, 1], "events": [123, 7], "others": [109, 0]})


def optimize_bounds(compute_loss, function, start, box=None):
    best = optimize.minimize(compute_loss, start, method="SLSQP", bounds=box, tol=1e-14)
    constraint = {"type": "ineq", "fun": lambda b: CRITICAL / 2 + best.fun - compute_loss(b)}
    options = {"method": "SLSQP", "bounds": box, "constraints": constraint, "tol": 1e-12}
    return [
        function(optimize.minimize(lambda b, s=side: -s * function(b), start, **options).x)
        for side in (-1, 1)
    ]


@pytest.fixture
def data():
    rng = np.random.default_rng(3)
    x, z = 1.0 * (np.arange(40) < 6), rng.normal(size=40)
    return pd.DataFrame({"x": x, "z": z, "y": np.maximum(x, rng.random(40) < special.expit(z - 0.5))})


@pytest.mark.parametrize(("penalty", "added"), [("firth", 0.5), (None, 0.0)])
def test_two_by_two_table(penalty, added):
    """In a saturated model, Firth's penalty adds one half to each cell."""
    fit = gk.glm("cbind(events, others) ~ x", COUNTS, "binomial", penalty=penalty)
    risks = fit.standardized_risks("x")

    def compute_loss(p):
        return -((COUNTS.events + added) @ np.log(p) + (COUNTS.others + added) @ np.log1p(-p))

    functions = [lambda p: p[0], lambda p: p[1], lambda p: p[1] - p[0], lambda p: p[1] / p[0]]
    for bounds, function in zip(risks[BOUNDS].to_numpy(), functions):
        expected = optimize_bounds(compute_loss, function, [0.5, 0.9], [(0.4, 1 - 1e-10)] * 2)
        assert bounds == approx(expected, abs=2e-5)
    assert risks["p_value"].iloc[2:].tolist() == approx([fit.pvalues["x"]] * 2)


@pytest.mark.parametrize("penalty", ["firth", None])
def test_adjusted_effects(data, penalty):
    fit = gk.glm("y ~ x + z", data, "bernoulli", penalty=penalty)
    X = np.column_stack([np.ones(40), data.x, data.z])

    def compute_loss(b):
        p = special.expit(eta := X @ b)
        loss = np.logaddexp(0, eta).sum() - data.y @ eta
        return loss - np.linalg.slogdet(X.T * p * (1 - p) @ X)[1] / 2 if penalty else loss

    def compute_risk(b, x):
        return special.expit(b[0] + b[1] * x + b[2] * X[:, 2]).mean()

    def compute_slope(b):
        return b[2] * stats.logistic.pdf(X @ b).mean()

    effects, box = fit.marginal_effects(), [(-25, 25)] * 3
    assert effects.loc["z", BOUNDS].tolist() == approx(
        optimize_bounds(compute_loss, compute_slope, np.zeros(3), box), abs=2e-5
    )
    expected = optimize_bounds(
        compute_loss, lambda b: compute_risk(b, 1) - compute_risk(b, 0), np.zeros(3), box
    )
    assert effects.loc["x", BOUNDS].tolist() == approx(expected, abs=2e-5)
    assert effects["p_value"].tolist() == approx(fit.pvalues.iloc[1:].tolist())


@pytest.mark.parametrize("penalty", ["firth", None])
def test_nonlinear_test_inverts_the_interval(data, penalty):
    data = data.assign(y=data.y.where(data.index != 0, 0), w=data.index % 2).assign(
        y=lambda d: d.y * (d.index != 7)
    )
    fit = gk.glm("y ~ x * w + z", data, "bernoulli", penalty=penalty)
    p_value = fit.marginal_effects("x")["p_value"].item()
    assert fit.marginal_effects("x", alpha=p_value)["conf_low"].item() == approx(0, abs=2e-5)


def test_single_row_prediction_is_the_contrasts_profile(data):
    fit = gk.glm("y ~ x + z", data, "bernoulli", penalty="firth")
    for each in fit, fit.flic():
        bounds = each.adjusted_predictions({"x": [0], "z": [0]})[BOUNDS].to_numpy()[0]
        assert special.logit(bounds) == approx(each.conf_int().loc["Intercept"].to_numpy(), abs=1e-5)


def test_subgroups_classes_and_counts(data):
    data = data.assign(w=data.index % 2, k=data.index % 3, n=(data.index % 4) * (1 - data.x))
    for formula, family in ("k ~ x + z", "categorical"), ("k ~ x + z", "ordinal"), ("n ~ x + z", "poisson"):
        risks = gk.glm(formula, data, family, penalty="firth").standardized_risks("x", by="w")
        assert ((risks["conf_low"] < risks["estimate"]) & (risks["estimate"] < risks["conf_high"])).all()


@pytest.mark.parametrize("family", ["ordinal", "categorical"])
def test_class_probabilities(data, family):
    data = data.assign(k=np.digitize(data.z + 3 * np.sin(data.index), [-1.5, 0, 1.5]))
    effects = gk.glm("k ~ z", data, family).marginal_effects(method="profile")

    def compute_probabilities(b, z):
        if family == "categorical":
            return special.softmax(np.vstack([0 * z, b[:3, None] + b[3:, None] * z]), axis=0)
        thresholds = np.cumsum([b[0], *np.exp(b[1:3])])
        return np.diff(special.expit(thresholds[:, None] - b[3] * z), axis=0, prepend=0, append=1)

    def compute_loss(b):
        return -np.log(compute_probabilities(b, z)[data.k, data.index] + 1e-300).sum()

    def compute_slopes(b):
        return (compute_probabilities(b, z + 1e-4) - compute_probabilities(b, z - 1e-4)).mean(axis=1) / 2e-4

    z, start = data.z.to_numpy(), np.zeros(4 if family == "ordinal" else 6)
    for k, bounds in enumerate(effects[BOUNDS].to_numpy()):
        expected = optimize_bounds(
            compute_loss, lambda b, k=k: compute_slopes(b)[k], start, [(-4, 4)] * len(start)
        )
        assert bounds == approx(expected, abs=2e-5)


def test_ordinal_effect_is_no_more_significant_than_its_coefficient(data):
    fit = gk.glm(
        "k ~ z",
        data.assign(k=np.digitize(data.z + np.sin(data.index), [-1, 0, 1])),
        "ordinal",
        penalty="firth",
    )
    ratios = fit.marginal_effects()["p_value"].to_numpy() / fit.pvalues["z"]
    assert ratios[[0, -1]] == approx(1, rel=1e-5) and (ratios > 1 - 1e-5).all()


def test_middle_class_test_inverts_the_interval():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": np.arange(300) % 2, "z": rng.normal(size=300)})
    data["k"] = np.digitize(data.x + data.z + rng.logistic(size=300), [-1, 0.3, 1.2])
    fit = gk.glm("k ~ x + z", data, "ordinal", penalty="firth")
    for name in "xz":
        p_value = fit.marginal_effects(name).loc[2, "p_value"].item()
        bounds = fit.marginal_effects(name, alpha=p_value).loc[2, BOUNDS].to_numpy()
        assert p_value > 10 * fit.pvalues[name] and np.abs(bounds).min() == approx(0, abs=1e-6)


def test_separated_rows_that_stay_separated_leave_the_other_rows_profile():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"z": rng.normal(size=2000), "x": np.arange(2000) < 100})
    data["y"] = (rng.logistic(size=2000) < data.z) & ~data.x
    actual = gk.glm("y ~ x + z", data, "bernoulli").marginal_effects("z")
    expected = gk.glm("y ~ z", data[~data.x], "bernoulli").marginal_effects(method="profile")
    assert actual[BOUNDS].to_numpy() == approx(0.95 * expected[BOUNDS].to_numpy(), rel=1e-6)


def test_ratio_of_a_zero_rate_has_an_upper_bound(data):
    fit = gk.glm("n ~ x", data.assign(n=(data.index % 4) * (1 - data.x)), "poisson")
    [bounds] = fit.standardized_risks("x").loc["ratio", BOUNDS].to_numpy()
    assert bounds == approx(np.exp(fit.conf_int().loc["x"]), rel=1e-5)


def test_method_selects_the_interval():
    fit = gk.glm("cbind(events, others) ~ x", COUNTS, "binomial", penalty="firth")
    [(estimate, error, high)] = fit.marginal_effects(method="wald")[
        ["estimate", "std_error", "conf_high"]
    ].to_numpy()
    assert high == approx(estimate + CRITICAL**0.5 * error)
    robust = gk.glm("low ~ smoke", gk.datasets.birthwt(), "bernoulli", cov="HC1")
    with pytest.raises(gk.GlmkitError, match="Profile likelihood needs"):
        robust.marginal_effects(method="profile")


def test_effect_that_the_formula_excludes_is_exactly_zero(data):
    fit = gk.glm("y ~ x:w + z", data.assign(w=data.index % 2), "bernoulli", penalty="firth")
    assert (fit.marginal_effects("x", at={"w": 0})[BOUNDS] == 0).all(axis=None)
