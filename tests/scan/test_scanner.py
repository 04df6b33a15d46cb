"""Every row of a scan equals the single fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.errors import collect_warnings
from glmkit.scan import design
from glmkit.solver.multimodality import may_have_several_optima

FORMULA = "y ~ age + site"
OPTIONS = [
    {},
    {"weights": "trials", "offset": "shift"},
    {"freq_weights": "trials", "subset": "age > 35"},
    {"weights": "sampling"},
    {"cov": "HC3"},
    {"cluster": "clinic"},
]


def draw_exposures(rng, data):
    count, y = len(data), data["y"].to_numpy()

    def draw_indicator(candidates, size):
        return np.isin(np.arange(count), rng.choice(np.flatnonzero(candidates), size, replace=False)) * 1.0

    def drop_values(values, fraction):
        return np.where(rng.random(count) < fraction, np.nan, values)

    is_any, is_lowest = np.ones(count, bool), y <= np.quantile(y, 0.2)
    return pd.DataFrame(
        {
            "common": rng.binomial(2, 0.3, count),
            "rare": rng.binomial(2, 0.02, count),
            "mostly_two": 2 - draw_indicator(is_any, 12),
            "singleton": draw_indicator(is_any, 1),
            "strong": y + rng.normal(0, 0.7, count),
            "shifted": rng.normal(1e6, 1, count),
            "tiny": rng.normal(0, 1e-9, count),
            "skewed": rng.lognormal(0, 2, count),
            "incomplete": drop_values(rng.standard_normal(count), rng.uniform(0.02, 0.7)),
            "rare_incomplete": drop_values(draw_indicator(is_any, 8), 0.01),
            "site_missing": np.where(data["site"] == "a", np.nan, rng.standard_normal(count)),
            "controls_only": draw_indicator(is_lowest, 5),
            "cases_only": drop_values(draw_indicator(~is_lowest, 30), 0.02),
            "response": y + rng.uniform(0, 0.5, count),
            "zero": 0.0,
            "constant": drop_values(3.0, 0.6),
            "aliased": 2 * data["age"] + (data["site"] == "b"),
            "collinear": data["age"] + rng.normal(0, 0.02, count),
            "correlated": data["age"] - 50 + rng.normal(0, 1.5, count),
            "nearly_aliased": data["age"] + rng.normal(0, 1e-3, count),
        }
    )


@pytest.mark.parametrize("seed", range(len(OPTIONS)))
@pytest.mark.parametrize("penalty", [None, "firth"])
@pytest.mark.parametrize("family", ["bernoulli", "poisson", "gaussian"])
def test_rows_equal_single_fits(family, penalty, seed, simulate_cohort, run_scan, assert_equals_fit):
    rng, options = np.random.default_rng(seed), OPTIONS[seed % len(OPTIONS)] | {"penalty": penalty}
    data = simulate_cohort(seed + 100, int(rng.integers(150, 500)), family)
    data.loc[rng.choice(len(data), 5), "age"] = np.nan
    exposures = draw_exposures(rng, data)
    method = ["profile", "wald", None, None, "wald", None][seed % len(OPTIONS)]
    results = run_scan(FORMULA, data, family, exposures=exposures, method=method, **options)
    for name, row in results.iterrows():
        assert_equals_fit(
            row, f"{FORMULA} + g", data.assign(g=exposures[name]), family, "g", method, **options
        )
    assert results.loc[["zero", "constant", "aliased"], "status"].tolist() == [
        "constant",
        "constant",
        "aliased",
    ]


@pytest.mark.parametrize("options", [{}, {"penalty": "firth"}, {"weights": "sampling", "offset": "shift"}])
@pytest.mark.parametrize("family", ["bernoulli", "poisson", "gaussian"])
def test_outcomes_equal_single_fits(family, options, simulate_cohort, run_scan, assert_equals_fit):
    rng = np.random.default_rng(1)
    data = simulate_cohort(family=family).assign(g=rng.binomial(1, 0.1, 300))
    outcomes = pd.DataFrame({f"y{seed}": simulate_cohort(seed, family=family)["y"] for seed in range(4)})
    outcomes.loc[rng.random(300) < 0.2, "y1"] = np.nan
    outcomes.loc[data["g"] == 1, "y2"] = 0
    results = run_scan("~ g + age + site", data, family, outcomes=outcomes, **options)
    for name, row in results.iterrows():
        assert_equals_fit(row, "y ~ g + age + site", data.assign(y=outcomes[name]), family, "g", **options)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ 1", {}),
        ("y ~ 0 + age", {"penalty": "firth"}),
        ("y ~ age + I(2 * age) + bs(shift, df=4)", {}),
        ("y ~ age + factor(clinic)", {}),
        ("y ~ age", {"link": "probit"}),
        ("y ~ age", {"event": 0}),
        ("y ~ age", {"cluster": ["clinic", "site"]}),
        ("cbind(y, trials) ~ age + offset(shift)", {"penalty": "firth"}),
    ],
)
def test_other_models_equal_single_fits(formula, options, simulate_cohort, run_scan, assert_equals_fit):
    data = simulate_cohort()
    exposures = draw_exposures(np.random.default_rng(2), data)[["common", "rare", "incomplete", "constant"]]
    for name, row in run_scan(formula, data, "bernoulli", exposures=exposures, **options).iterrows():
        assert_equals_fit(row, f"{formula} + g", data.assign(g=exposures[name]), "bernoulli", "g", **options)


@pytest.mark.parametrize("method", [None, "wald"])
def test_covariates_that_separate_rows_stay_in_the_batch(
    method, simulate_cohort, run_scan, assert_equals_fit, single_fits
):
    data = simulate_cohort()
    data.loc[data["site"] == "a", "y"] = 0
    exposures = draw_exposures(np.random.default_rng(2), data)[["common", "incomplete"]]
    exposures["only_separated_rows"] = exposures["common"] * (data["site"] == "a")
    for name, row in run_scan(FORMULA, data, "bernoulli", exposures=exposures, method=method).iterrows():
        assert_equals_fit(row, f"{FORMULA} + g", data.assign(g=exposures[name]), "bernoulli", "g", method)
    assert len(single_fits) == 1


@pytest.mark.parametrize("options", [{}, {"penalty": "firth"}, {"cluster": "clinic"}])
def test_ordinary_exposures_of_many_rows_stay_in_the_batch(
    options, simulate_cohort, run_scan, assert_equals_fit, single_fits
):
    rng, data = np.random.default_rng(3), simulate_cohort(row_count=10_000)
    exposures = rng.binomial(2, np.geomspace(0.002, 0.4, 60), (len(data), 60)).astype(float)
    exposures[:, ::2][rng.random((len(data), 30)) < 0.02] = np.nan
    results = run_scan(FORMULA, data, "bernoulli", exposures=exposures, **options)
    assert not single_fits
    for index in (0, 1, 20, 21, 58, 59):
        assert_equals_fit(
            results.loc[index],
            f"{FORMULA} + g",
            data.assign(g=exposures[:, index]),
            "bernoulli",
            "g",
            **options,
        )


def test_only_exposures_that_fail_the_multimodality_screen_are_fitted_singly(
    simulate_cohort, run_scan, single_fits
):
    rng, data = np.random.default_rng(4), simulate_cohort(row_count=400)
    exposures = np.column_stack([rng.binomial(2, 0.006, (400, 25)), rng.lognormal(0, 2.5, (400, 15))])
    run_scan(FORMULA, data, "bernoulli", exposures=exposures, penalty="firth", method="wald")
    with collect_warnings():
        fits = [gk.glm(f"{FORMULA} + g", data.assign(g=g), "bernoulli", penalty="firth") for g in exposures.T]
    expected = [g.tolist() for g, fit in zip(exposures.T, fits) if may_have_several_optima(fit.estimate)]
    assert 0 < len(expected) < 30
    assert sorted(problem.exposure[0].tolist() for problem in single_fits) == sorted(expected)


@pytest.mark.parametrize("options", [{}, {"penalty": "firth"}, {"cluster": "clinic"}])
@pytest.mark.parametrize("family", ["bernoulli", "poisson", "gaussian"])
@pytest.mark.parametrize("option", ["exposures", "outcomes"])
def test_degenerate_columns_leave_the_other_rows_unchanged(
    option, family, options, simulate_cohort, run_scan
):
    data, rng = simulate_cohort(row_count=120, family=family), np.random.default_rng(6)
    ordinary, index = simulate_cohort(1, 120, family)["y"].to_numpy(), np.arange(120)
    columns = [
        ordinary,
        ordinary * 1e300,
        ordinary * 1e-310,
        np.where(index, ordinary, 1e150),
        0 * index,
        np.nan * index,
    ]
    columns += [np.where(index < count, rng.permutation(ordinary), np.nan) for count in (1, 2, 4, 5, 6)]
    results, expected = (
        run_scan(FORMULA, data, family, **{option: np.column_stack(each)}, **options)
        for each in (columns, columns[:1])
    )
    names = ["estimate", "std_error", "conf_low", "conf_high", "p_value"]
    assert_allclose(results.loc[0, names].astype(float), expected.loc[0, names].astype(float), rtol=1e-6)
    assert (results["status"] != "").all()
    assert np.isfinite(results.loc[results["status"] == "ok", "estimate"]).all()


@pytest.mark.parametrize("penalty", [None, "firth"])
def test_recomputed_row_products_equal_the_cached_ones(simulate_cohort, run_scan, monkeypatch, penalty):
    data = simulate_cohort(row_count=5000)
    exposures = np.random.default_rng(1).binomial(2, [0.01, 0.1, 0.4], (len(data), 3))
    expected = run_scan(FORMULA, data, "bernoulli", exposures=exposures, penalty=penalty)
    monkeypatch.setattr(design, "_MAX_CACHED_PRODUCT_CELLS", 0)
    actual = run_scan(FORMULA, data, "bernoulli", exposures=exposures, penalty=penalty)
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-9)
