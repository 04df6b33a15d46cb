"""GEE fits, against statsmodels and against their definition with one dense matrix per cluster."""

import json
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize

import glmkit as gk
from glmkit.cli import main

EXCHANGEABLE = {"cluster": "id", "correlation": "exchangeable"}
AR1 = {"cluster": "id", "correlation": "ar1", "time": "visit"}


def simulate_visits(cluster_count=60, seed=0):
    """Simulate up to six visits with gaps, in random row order."""
    rng = np.random.default_rng(seed)
    ids, visit = np.divmod(rng.permutation(6 * cluster_count)[: 4 * cluster_count], 6)
    x, arm = rng.normal(size=len(ids)), ids % 2
    eta = 0.3 * x + 0.4 * arm + rng.normal(0, 0.7, cluster_count)[ids]
    return pd.DataFrame({
        "id": [f"patient{index}" for index in ids], "visit": visit, "x": x, "arm": arm,
        "binary": 1 * (eta + rng.logistic(size=len(ids)) / 2 > 0), "count": rng.poisson(np.exp(eta)),
        "amount": rng.gamma(4, np.exp(eta) / 4),
    })  # fmt: skip


VISITS = simulate_visits()


@pytest.mark.parametrize(
    "response, family, link, reference",
    [
        ("binary", "bernoulli", None, sm.families.Binomial()),
        ("binary", "bernoulli", "probit", sm.families.Binomial(sm.families.links.Probit())),
        ("count", "poisson", None, sm.families.Poisson()),
        ("amount", "gaussian", None, sm.families.Gaussian()),
        ("amount", "gamma", "log", sm.families.Gamma(sm.families.links.Log())),
    ],
)
def test_exchangeable_fit_agrees_with_statsmodels(response, family, link, reference):
    X, structure = sm.add_constant(VISITS[["x", "arm"]]), sm.cov_struct.Exchangeable()
    model = sm.GEE(VISITS[response], X, VISITS.id, family=reference, cov_struct=structure)
    expected = model.fit(ddof_scale=0, ctol=1e-10)
    fit = gk.glm(f"{response} ~ x + arm", VISITS, family, link=link, cov="CR1", **EXCHANGEABLE)
    assert_allclose(fit.params, expected.params, 1e-6)
    assert_allclose(fit.cov_params(), expected.cov_params() * 60 / 59, 1e-5)
    assert_allclose(fit.working_correlation, structure.dep_params, 1e-6)
    assert_allclose(fit.predict(), expected.fittedvalues, 1e-6)


@pytest.mark.parametrize("options", [EXCHANGEABLE, AR1, {**AR1, "time": "day"}])
def test_equations_jackknife_and_qic_follow_their_definitions(options):
    data = VISITS.assign(day=7 * VISITS.visit + np.arange(240) % 5 * 0.75, w=1 + VISITS.visit % 2)
    fit = gk.glm("count ~ x + arm + offset(x / 5)", data, "poisson", weights="w", **options)
    mean, alpha, y = fit.predict().to_numpy(), fit.working_correlation, data["count"].to_numpy()
    Z = np.column_stack([np.ones(240), data.x, data.arm]) * np.sqrt(data.w.to_numpy() * mean)[:, None]
    residuals = (y - mean) * np.sqrt(data.w.to_numpy() / mean)
    scores, information, lags, products = [], [], [], []
    for rows in data.groupby("id").indices.values():
        distances = 1 - np.eye(len(rows))
        if "time" in options:
            times = data[options["time"]].to_numpy()[rows]
            distances = np.abs(times - times[:, None]) / fit.correlation_lag
        solved = np.linalg.solve(alpha**distances, Z[rows]).T
        scores.append(solved @ residuals[rows])
        information.append(solved @ Z[rows])
        lags.extend(distances[distances > 0])
        products.extend(np.outer(residuals[rows], residuals[rows])[distances > 0] / np.mean(residuals**2))
    scores, total = np.array(scores), np.sum(information, axis=0)
    assert_allclose(scores.sum(axis=0), 0, atol=1e-6)
    [expected] = optimize.least_squares(lambda a: a ** np.array(lags) - products, 0.5, ftol=1e-14).x
    assert_allclose(alpha, expected, 1e-3 if options.get("time") == "day" else 1e-6)  # such lags are rounded
    changes = np.linalg.solve(total - np.array(information), scores[:, :, None])[:, :, 0]
    assert_allclose(fit.cov_params(), changes.T @ changes * 59 / 60, 1e-5)
    influence = np.linalg.solve(total, scores.T)
    assert_allclose(fit.qic, 2 * data.w @ (mean - y * np.log(mean)) + 2 * np.sum((Z @ influence) ** 2), 1e-7)


@pytest.mark.parametrize("options", [EXCHANGEABLE, AR1])
def test_row_order_origins_and_units_change_nothing(options):
    data = simulate_visits(9000)
    expected = gk.glm("binary ~ x + arm", data, "bernoulli", **options)
    moved = data.sort_values("x").assign(x=lambda d: d.x + 1e6, visit=lambda d: 2000 + d.visit / 12)
    fit = gk.glm("binary ~ x + arm", moved, "bernoulli", **options)
    assert_allclose(fit.tidy().iloc[1:, :2], expected.tidy().iloc[1:, :2], 1e-6)
    assert_allclose(fit.residuals().sort_index(), expected.residuals(), 1e-5)


def test_negative_autocorrelation_is_estimated():
    errors = np.random.default_rng(0).normal(size=(400, 5))
    for visit in range(1, 5):
        errors[:, visit] = -0.6 * errors[:, visit - 1] + 0.8 * errors[:, visit]
    data = dict(zip(("id", "visit"), np.divmod(np.arange(2000), 5)), y=errors.ravel())
    assert gk.glm("y ~ 1", data, "gaussian", **AR1).working_correlation == pytest.approx(-0.6, abs=0.05)


def test_counts_equal_repeated_rows():
    data = VISITS.assign(n=1 + VISITS.visit % 3)
    fit = gk.glm("count ~ x", data, "poisson", freq_weights="n", **EXCHANGEABLE)
    expected = gk.glm("count ~ x", data.loc[data.index.repeat(data.n)], "poisson", **EXCHANGEABLE)
    assert_allclose(fit.tidy().iloc[:, :2], expected.tidy().iloc[:, :2], 1e-6)


@pytest.mark.parametrize("options", [EXCHANGEABLE, AR1])
def test_clusters_of_one_row_give_the_independence_fit(options):
    data = VISITS.assign(id=np.arange(240))
    fit, expected = (
        gk.glm("count ~ x", data, "poisson", **options),
        gk.glm("count ~ x", data, "poisson", cluster="id"),
    )
    assert_allclose([*fit.params, *fit.bse, fit.qic], [*expected.params, *expected.bse, expected.qic], 1e-6)


@pytest.mark.parametrize("options", [EXCHANGEABLE, AR1])
def test_separated_fit_is_the_gee_of_the_other_rows(options):
    data = VISITS.assign(rare=1 * ((VISITS.binary == 1) & (VISITS.x > 1.5)))
    with pytest.warns(gk.SeparationWarning):
        fit = gk.glm("binary ~ x + rare", data, "bernoulli", **options)
    rest = gk.glm("binary ~ x", data[data.rare == 0], "bernoulli", **options)
    assert_allclose([fit.params, fit.bse], [[*rest.params, np.inf], [*rest.bse, np.nan]], 1e-6)


def test_invalid_moment_estimate_is_bounded_and_reported():
    data = VISITS.assign(y=VISITS.x - VISITS.groupby("id").x.transform("mean"))
    with pytest.warns(gk.GlmkitWarning, match="valid range"):
        fit = gk.glm("y ~ visit", data, "gaussian", **EXCHANGEABLE)
    assert -1 / 5 < fit.working_correlation < 0 and np.isfinite(fit.bse).all()


@pytest.mark.parametrize("options", [EXCHANGEABLE, AR1])
def test_analyses_and_saved_files_describe_the_gee(options, tmp_path):
    fit = gk.glm("binary ~ x + arm", VISITS, "bernoulli", **options)
    text = " ".join(fit.table().to_text().split())
    name = "AR(1)" if "time" in options else "exchangeable"
    assert f"GEE with an {name} working correlation" in text and "60 clusters" in text
    assert np.isnan([fit.llf, fit.aic, fit.bic]).all() and "QIC" in str(fit)
    smaller = fit.update(". ~ . - arm")
    assert_allclose(smaller.params, gk.glm("binary ~ x", VISITS, "bernoulli", **options).params)
    assert_allclose(
        [fit.anova().p_value["arm"], gk.compare(smaller, fit).p_value.iloc[1]], fit.pvalues["arm"]
    )
    assert np.isfinite(fit.marginal_effects().std_error).all()
    assert 0.5 < fit.evaluate(cv=3).metrics["auc"] < 1
    fit.save(tmp_path / "model.json")
    assert "patient" not in (tmp_path / "model.json").read_text()
    assert str(gk.load(tmp_path / "model.json")) == str(pickle.loads(pickle.dumps(fit))) == str(fit)
    for analysis in (lambda: fit.anova(test="lr"), fit.influence, fit.dfbetas):
        with pytest.raises(gk.GlmkitError, match="GEE"):
            analysis()


def test_command_line_fits_a_gee(tmp_path, capsys):
    VISITS.to_csv(tmp_path / "visits.csv", index=False)
    options = [text for name, value in AR1.items() for text in (f"--{name}", value)]
    main(
        [
            "fit",
            str(tmp_path / "visits.csv"),
            "count ~ x",
            "--family",
            "poisson",
            "--format",
            "json",
            *options,
        ]
    )
    record, fit = json.loads(capsys.readouterr().out), gk.glm("count ~ x", VISITS, "poisson", **AR1)
    assert_allclose([record["working_correlation"], record["qic"]], [fit.working_correlation, fit.qic])


@pytest.mark.parametrize(
    "options, message",
    [
        ({"correlation": "exchangeable"}, "cluster="),
        ({**EXCHANGEABLE, "cluster": ["id", "visit"]}, "exactly one"),
        ({**EXCHANGEABLE, "correlation": "unstructured"}, "'exchangeable' or 'ar1'"),
        ({**EXCHANGEABLE, "correlation": "ar1"}, "time="),
        ({**EXCHANGEABLE, "time": "visit"}, "only to correlation='ar1'"),
        ({**EXCHANGEABLE, "penalty": "firth"}, "penalty="),
        ({**EXCHANGEABLE, "family": "categorical"}, "categorical"),
        ({**AR1, "time": "arm"}, "several observations at time"),
        ({**AR1, "time": "id"}, "numeric"),
        ({**AR1, "freq_weights": np.full(240, 2)}, "freq_weights"),
        ({**EXCHANGEABLE, "data": dd.from_pandas(VISITS, npartitions=2)}, "in memory"),
    ],
)
def test_invalid_combinations_are_refused(options, message):
    with pytest.raises(gk.GlmkitError, match=message):
        gk.glm("binary ~ x", **{"data": VISITS, "family": "bernoulli", **options})


def test_equations_without_a_root_are_solved_at_a_smaller_correlation():
    rng, (ids, visit) = np.random.default_rng(2), np.divmod(np.arange(800), 40)
    X = np.column_stack([np.ones(800), rng.normal(size=800), ids % 2])
    y = rng.poisson(np.exp(X @ [0, 0.5, 0.4] + rng.normal(0, 1, 20)[ids]))
    with pytest.warns(gk.GlmkitWarning, match="0.943 at the independence fit.*fixed at 0.707"):
        fit = gk.glm_arrays(X, y, "poisson", cluster=ids, correlation="ar1", time=visit)
    inverse = np.linalg.inv(fit.working_correlation ** np.abs(visit[:40, None] - visit[:40]))
    mean = np.exp(X @ fit.params)
    whitened = ((y - mean) / np.sqrt(mean)).reshape(20, 40) @ inverse
    assert_allclose((np.sqrt(mean) * whitened.ravel()) @ X, 0, atol=1e-5)
    assert np.isfinite(fit.bse).all()


def test_changing_the_penalty_keeps_the_working_correlation():
    fit = gk.glm("low ~ lwt", gk.datasets.birthwt(), "bernoulli", cluster="age", correlation="exchangeable")
    assert_allclose(
        fit.from_observations(fit.specification.with_penalty(None), fit.observations).params, fit.params
    )
    with pytest.raises(gk.GlmkitError, match="A GEE has no likelihood"):
        fit.specification.with_penalty(gk.Ridge(1))


@pytest.mark.parametrize("options", [EXCHANGEABLE, AR1])
def test_a_factor_stored_as_codes_equals_its_indicator_columns(options):
    data = simulate_visits(3500).assign(level=lambda data: data.index % 45)
    indicators = pd.get_dummies(data["level"], prefix="level", drop_first=True, dtype=float)
    fit = gk.glm("count ~ x + factor(level)", data, "poisson", **options)
    expected = gk.glm(f"count ~ x + {' + '.join(indicators)}", data.join(indicators), "poisson", **options)
    assert_allclose([fit.params, fit.bse], [expected.params, expected.bse], 1e-6)


@pytest.mark.parametrize("options", [EXCHANGEABLE, AR1])
def test_the_origin_of_a_gaussian_response_changes_nothing(options):
    expected = gk.glm("amount ~ x", VISITS, "gaussian", **options)
    fit = gk.glm("I(amount + 1e8) ~ x", VISITS, "gaussian", **options)
    assert_allclose([fit.params["x"], fit.bse["x"]], [expected.params["x"], expected.bse["x"]], 1e-6)
