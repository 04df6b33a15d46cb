import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import sparse

import glmkit as gk

FORMULA = "y ~ age + site"


@pytest.fixture
def data(simulate_cohort):
    return simulate_cohort()


@pytest.fixture
def counts():
    return np.random.default_rng(5).binomial(2, np.geomspace(0.04, 0.4, 7), (300, 7)).astype(np.int8)


def assert_same_rows(actual, expected):
    assert_frame_equal(actual.reset_index(drop=True), expected.reset_index(drop=True), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda counts: counts.astype(np.float32),
        lambda counts: counts.astype(np.uint64),
        np.ndarray.tolist,
        sparse.csr_array,
        sparse.coo_matrix,
        pd.DataFrame,
        lambda counts: pd.DataFrame(counts, dtype="Int8").sample(frac=1, random_state=0),
        lambda counts: {f"g{index}": column for index, column in enumerate(counts.T)},
        lambda counts: pytest.importorskip("polars").DataFrame(counts),
    ],
)
def test_every_container_gives_the_same_rows(convert, data, counts):
    options = {"family": "bernoulli", "subset": "age > 40"}
    assert_same_rows(
        gk.scan(FORMULA, data, exposures=convert(counts), **options),
        gk.scan(FORMULA, data, exposures=counts, **options),
    )


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("mode", ["r", "r+", "c"])
def test_a_memory_map_is_read_in_blocks_and_keeps_its_changes(
    order, mode, data, counts, tmp_path, monkeypatch
):
    from glmkit.scan import columns

    monkeypatch.setattr(columns, "_MAX_BLOCK_BYTES", 900)
    monkeypatch.setattr(columns, "_MAX_MAPPED_BYTES", 500)
    np.save(tmp_path / "counts.npy", np.asarray(counts, order=order))
    mapped = np.load(tmp_path / "counts.npy", mmap_mode=mode)
    if mode != "r":
        mapped[:50] = counts[:50] = 1
    assert_same_rows(*(gk.scan(FORMULA, data, "bernoulli", exposures=each) for each in (mapped, counts)))
    assert (mapped == counts).all()


def test_masked_values_are_missing(data, counts):
    masked = np.ma.masked_equal(counts, 2)
    expected = gk.scan(FORMULA, data, "gaussian", exposures=np.where(counts == 2, np.nan, counts))
    assert_same_rows(gk.scan(FORMULA, data, "gaussian", exposures=masked), expected)


def test_memory_does_not_grow_with_the_number_of_exposures(simulate_cohort, monkeypatch):
    monkeypatch.setattr("glmkit.design.threads._requested_thread_count", 1)
    data = simulate_cohort(row_count=4000)
    counts = np.random.default_rng(0).integers(0, 3, (4000, 2000), np.int8)
    tracemalloc.start()
    gk.scan(FORMULA, data, "gaussian", exposures=counts)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < counts.size * 8 / 2


def test_names_select_columns_that_the_dot_leaves_out(data, counts):
    table = data[["y", "age"]].assign(a=counts[:, 5], b=counts[:, 6])
    results = gk.scan("y ~ .", table, "bernoulli", exposures=["b", "a"], alpha=0.1)
    assert results.index.tolist() == ["b", "a"]
    expected = gk.glm("y ~ age + a", table, "bernoulli").conf_int(0.1).loc["a"]
    assert_allclose(results.loc["a", ["conf_low", "conf_high"]].astype(float), expected, rtol=1e-6)


def test_bad_columns_get_a_status_and_share_one_warning(data, counts):
    is_exposed = counts[:, 6] > 0
    exposures = pd.DataFrame(
        {
            "number": is_exposed * 1,
            "boolean": is_exposed,
            "label": np.where(is_exposed, "yes", "no"),
            "many_labels": data["site"],
            "date": pd.Timestamp("2020-01-01"),
            "infinite": np.where(is_exposed, np.inf, 0),
            "empty": np.nan,
            "constant": 1,
            "aliased": data["age"],
            "separated": is_exposed * data["y"],
        }
    )
    with pytest.warns(gk.SeparationWarning, match="Of 10 exposures: 4 invalid, 1 constant") as warnings:
        results = gk.scan(FORMULA, data, "bernoulli", exposures=exposures)
    assert len(warnings) == 1
    assert results["status"].tolist() == [*["ok"] * 3, *["invalid"] * 4, "constant", "aliased", "separated"]
    assert_allclose(results["estimate"][:3], results["estimate"].iloc[0], rtol=1e-7)
    assert (results.loc[results["status"] == "invalid", "note"] != "").all()
    separated = results.loc["separated"]
    assert separated["estimate"] == separated["conf_high"] == np.inf
    assert 0 < separated["conf_low"] < np.inf


def test_counts_are_of_observations(data, counts):
    exposure = np.where(np.arange(300) < 20, np.nan, counts[:, 6])
    [row] = gk.scan(FORMULA, data, "bernoulli", exposures=exposure, freq_weights="trials").itertuples()
    cases, controls = (data["trials"][(exposure > 0) & (data["y"] == y)].sum() for y in (1, 0))
    assert (row.n, row.exposed_cases, row.exposed_controls) == (data["trials"][20:].sum(), cases, controls)
    assert row.n_exposed == cases + controls


def test_the_exposure_of_an_outcome_scan_can_be_named_or_passed(data, counts, run_scan):
    data = data.assign(drug=counts[:, 6] > 0, label=np.where(data["y"], "ill", "well"), never=0.0)
    options = {"family": "bernoulli", "outcomes": ["y", "label", "site", "never"]}
    results = run_scan("~ drug + age", data, **options)
    assert results["status"].tolist()[:3] == ["ok", "ok", "invalid"]
    assert np.isnan(results.loc["never", "estimate"])
    assert_allclose(
        results["estimate"][:2],
        gk.glm("y ~ drug + age", data, "bernoulli").params.iloc[1] * np.array([1, -1]),
    )
    for exposures in ("drug", data["drug"], data["drug"].to_numpy()):
        assert_same_rows(run_scan("~ age", data, exposures=exposures, **options), results)
    named_event = run_scan("drug + age", data, "bernoulli", outcomes="label", event="ill")
    assert_allclose(named_event["estimate"], results.loc["y", "estimate"], rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "gamma"}, "does not support the gamma family"),
        ({"family": "quasipoisson"}, "does not support the quasipoisson family"),
        ({"family": "categorical"}, "does not support the categorical family"),
        ({"penalty": gk.Ridge(1)}, "does not support the ridge"),
        ({"penalty": "median"}, "does not support the median"),
        ({"formula": "y ~ age + strata(site)"}, "strata"),
        ({"formula": "y ~ age + (1 | clinic)"}, "clinic"),
        ({"cluster": "clinic", "correlation": "exchangeable"}, "does not support correlation"),
        ({"survey": gk.Survey(weights="sampling")}, "does not support survey"),
        ({"method": "score"}, "'wald' or 'profile'"),
        ({"method": "profile", "cluster": "clinic"}, "needs cov='model'"),
        ({"alpha": 95}, "alpha"),
        ({"exposures": None}, "exposures= or as outcomes="),
        ({"exposures": []}, "no columns"),
        ({"exposures": ["shfit"]}, "Did you mean 'shift'"),
        ({"exposures": np.zeros((7, 300))}, "has 7 rows, but the data has 300"),
        ({"exposures": np.zeros((300, 2), complex)}, "dtype complex"),
        ({"exposures": np.zeros((300, 2, 2))}, "shape"),
        ({"exposures": pd.Series(0.0, range(1, 301))}, "no value for the row with index 0"),
        ({"outcomes": "y", "exposures": ["shift", "trials"]}, "must be one column"),
        ({"outcomes": "y", "exposures": "site"}, "has 2 columns"),
        ({"outcomes": "y", "exposures": None, "formula": "~ 1"}, "needs an exposure"),
        ({"outcomes": "y", "formula": "log(y) ~ age"}, "cannot have the response"),
    ],
)
def test_unsupported_input_is_refused_by_name(options, message, data):
    with pytest.raises(gk.GlmkitError, match=message):
        gk.scan(**{"formula": FORMULA, "data": data, "family": "bernoulli", "exposures": "shift"} | options)


def test_the_function_survives_imports_of_its_package():
    from glmkit.scan.files import match_rows  # noqa: F401

    assert pickle.loads(pickle.dumps(gk.scan)) is gk.scan
    assert callable(gk.scan)
