"""Fits on Dask equal those in memory, on the local scheduler and on a cluster of worker processes."""

import gc
import os
import pickle
import signal
import threading
import time
import warnings
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal, assert_series_equal
from scipy import sparse

import glmkit as gk
from glmkit.classification.folds import Folds
from glmkit.covariance import clusters
from glmkit.formula.saving import encode_spec

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

from glmkit.dask import spill  # noqa: E402
from glmkit.dask.cluster_partitions import ClusterPartitions  # noqa: E402
from glmkit.dask.clusters import _CODE_HASH_KEY  # noqa: E402
from glmkit.dask.dataset import PartitionShape  # noqa: E402
from glmkit.dask.files import connect, read_partitions, write_predictions  # noqa: E402
from glmkit.dask.merging import group_small_partitions  # noqa: E402
from glmkit.effects.observed_values import ObservedValues  # noqa: E402
from glmkit.effects.variables import Predictors  # noqa: E402


def make_table(n, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=n), rng.lognormal(size=n)
    g = rng.choice(["b", "a", "d", "c"], n, p=[0.4, 0.3, 0.2, 0.1])
    eta = 0.5 * x + 0.4 * (g == "a") - 0.3
    y, trials = rng.random(n) < 1 / (1 + np.exp(-eta)), rng.integers(0, 6, n)
    hits = rng.binomial(trials, 1 / (1 + np.exp(-eta)))
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "g": g,
            "k": rng.integers(1, 5, n),
            "size": pd.Categorical(rng.choice(["small", "large"], n), ["small", "medium", "large"]),
            "x_missing": np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n)),
            "y": y.astype(int),
            "signed": 2 * y - 1,
            "answer": np.where(y, "yes", "no"),
            "choice": rng.choice(["bus", "car", "air"], n),
            "count": rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, n)),
            "cost": rng.gamma(3, np.exp(eta)),
            "hits": hits,
            "misses": trials - hits,
            "proportion": hits / np.maximum(trials, 1),
            "trials": trials,
            "w": rng.uniform(0.5, 2, n) * (rng.random(n) > 0.05),
            "f": rng.integers(0, 4, n),
            "site": rng.integers(0, 60, n),
        },
        index=np.arange(n) * 3 + 7,
    )


TABLE = make_table(900)


@pytest.fixture(autouse=True)
def keep_small_partitions(request, monkeypatch):
    """Without this, a small table would be merged into one partition."""
    if "merged" not in request.node.name:
        monkeypatch.setattr("glmkit.dask.observations.group_small_partitions", lambda shapes: None)


def partition_table(table, boundaries=(0, 0, 1, 130, 130, 500)):
    """Uneven partitions, with empty ones and one of a single row."""
    parts = [table.iloc[a:b] for a, b in pairwise([*boundaries, len(table)])]
    return dd.from_delayed(list(map(dask.delayed, parts)), meta=table.iloc[:0], verify_meta=False)


def assert_same_fit(fit, expected):
    assert fit.params.index.equals(expected.params.index)
    assert fit.model.metadata.levels == expected.model.metadata.levels
    assert (fit.nobs, fit.model.metadata.incomplete_count) == (
        expected.nobs,
        expected.model.metadata.incomplete_count,
    )
    for name in ("params", "bse", "deviance", "null_deviance", "llf", "dispersion"):
        assert_allclose(getattr(fit, name), getattr(expected, name), rtol=1e-8, atol=1e-10, err_msg=name)


CASES = [
    ("y ~ x * g + x_missing + size", "bernoulli", {}),
    ("answer ~ x + g", "bernoulli", {"event": "no", "link": "probit"}),
    ("signed ~ x + factor(k)", "bernoulli", {"penalty": "firth"}),
    ("I(count > 0) ~ x + I(2 * x) + g", "bernoulli", {"weights": "w"}),
    ("cbind(hits, misses) ~ x + g", "binomial", {"cluster": "site"}),
    ("proportion ~ x", "binomial", {"weights": "trials"}),
    ("choice ~ x + g", "categorical", {"reference": "car"}),
    ("k ~ x", "categorical", {"freq_weights": "f"}),
    ("count ~ x + offset(log(z))", "poisson", {"offset": "x_missing", "cov": "HC3"}),
    ("count ~ x + g", "negative_binomial", {}),
    ("count ~ x + g", "quasipoisson", {}),
    ("cost ~ x + g", "gamma", {"link": "log"}),
    ("cost ~ x", "inverse_gaussian", {"link": "log"}),
    ("y ~ x + g", "bernoulli", {"penalty": gk.Ridge(3.0)}),
    ("cost ~ ns(z, 4) + bs(x_missing, df=5) + poly(x, 3)", "gaussian", {}),
    ("cost ~ ns(z, 3) + scale(x_missing) + poly(x, 2) + I(k > median(k))", "gaussian", {"freq_weights": "f"}),
    ("cost ~ relevel(factor(k), '3') + cut(x, 4) + C(g, Sum) + as.numeric(size)", "gaussian", {}),
    ("cost ~ cut(z, quantile(z), include.lowest=TRUE) + ifelse(g == 'c', 'rare', 'common')", "gaussian", {}),
    (
        "cost ~ factor(k, labels=c('z', 'y', 'x', 'w')) + as.numeric(factor(site)) + ordered(g)",
        "gaussian",
        {},
    ),
]


@pytest.mark.parametrize(("formula", "family", "options"), CASES)
def test_fit_equals_in_memory_fit_for_sorted_rows(formula, family, options):
    # Sorted, so that partitions lack levels, responses and whole ranges of each predictor.
    table = TABLE.sort_values(["y", "g", "k", "trials"])
    with warnings.catch_warnings(record=True, action="always") as expected_warnings:
        expected = gk.glm(formula, TABLE, family, **options)
    with warnings.catch_warnings(record=True, action="always") as actual_warnings:
        fit = gk.glm(formula, partition_table(table), family, **options)
    assert_same_fit(fit, expected)
    assert [str(w.message) for w in actual_warnings] == [str(w.message) for w in expected_warnings]
    assert_allclose(fit.predict().compute().sort_index(), expected.predict(), rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("penalty", [None, "firth"])
def test_large_data_with_coded_factors_spilled_to_disk(penalty, tmp_path):
    table, formula = make_table(40_000, seed=1).sort_values("site"), "y ~ x + g + factor(site)"
    expected = gk.glm(formula, table, "bernoulli", penalty=penalty)
    with dask.config.set({"glmkit.memory": "300 kB", "temporary-directory": str(tmp_path)}):
        fit = gk.glm(formula, dd.from_pandas(table, npartitions=11, sort=False), "bernoulli", penalty=penalty)
    stored = fit.observations.dataset.partitions.stored.values()
    assert sum(part.byte_count for part in stored if isinstance(part, spill.InMemoryPartition)) <= 300_000
    assert any(isinstance(part, spill.SpilledPartition) for part in stored)
    assert_same_fit(fit, expected)
    files = [part.file.stream for part in stored if isinstance(part, spill.SpilledPartition)]
    del fit, stored
    gc.collect()
    assert all(file.closed for file in files)
    assert not list(tmp_path.iterdir())


def test_quantile_knots_are_exact():
    rng = np.random.default_rng(2)
    table = pd.DataFrame({"tied": rng.integers(0, 9, 5000), "heavy_tailed": rng.standard_cauchy(5000) ** 3})
    table["y"] = rng.normal(size=5000)
    formula = (
        "y ~ ns(tied, 4) + cut(heavy_tailed, quantile(heavy_tailed, seq(0, 1, 0.1)), include.lowest=TRUE)"
    )
    actual, expected = (
        gk.glm(formula, data, "gaussian").model.metadata.spec for data in (partition_table(table), table)
    )
    assert encode_spec(actual) == encode_spec(expected)


def test_inference_equals_that_in_memory():
    fit, expected = (
        gk.glm("y ~ x + g", data, "bernoulli", penalty="firth") for data in (partition_table(TABLE), TABLE)
    )
    assert_allclose(fit.conf_int(), expected.conf_int(), rtol=1e-8)
    assert_frame_equal(fit.anova(), expected.anova(), rtol=1e-8)
    assert_series_equal(fit.residuals(), expected.residuals(), rtol=1e-8)
    columns = ["estimate", "conf_low", "conf_high", "p_value"]
    shared = fit.odds_ratios().columns.intersection(columns)
    assert len(shared) >= 3
    assert_frame_equal(fit.odds_ratios()[shared], expected.odds_ratios()[shared], rtol=1e-8)
    assert_allclose(fit.flic().params, expected.flic().params, rtol=1e-8)
    assert str(fit.summary()).splitlines()[-8:] == str(expected.summary()).splitlines()[-8:]


TABLE_CASES = [
    ("y ~ x * g + x_missing", "bernoulli", {}),
    ("y ~ x + I(x^2) + poly(z, 2) + I(k > 2)", "bernoulli", {"penalty": "firth"}),
    ("cbind(hits, misses) ~ ns(x, 3) * size + y", "binomial", {"cluster": "site"}),
    ("count ~ log(z) + x:y + factor(k) + offset(x_missing)", "negative_binomial", {"freq_weights": "f"}),
    ("choice ~ 0 + g + x * z", "categorical", {"weights": "w"}),
]


def assert_same_table(fit, expected):
    actual, expected_values = (each.table().to_frame() for each in (fit, expected))
    assert set(actual["model"]) == {"Crude", "Adjusted"}
    assert_frame_equal(actual, expected_values, rtol=1e-7)


@pytest.mark.parametrize(("formula", "family", "options"), TABLE_CASES)
def test_the_table_equals_that_in_memory(formula, family, options):
    table = TABLE.sort_values("g")
    with dask.config.set({"glmkit.memory": "20 kB"}):
        fit = gk.glm(formula, partition_table(table), family, **options)
    assert_same_table(fit, gk.glm(formula, table, family, **options))


MARGIN_CASES = [
    ("y ~ ns(x, 3) * g + log(z) + x_missing", "bernoulli", {}),
    ("cbind(hits, misses) ~ poly(x, 2) + g + z:x", "binomial", {"cluster": "site"}),
    ("count ~ x * g + z + offset(log(z + cost))", "poisson", {"freq_weights": "f"}),
    ("count ~ I(x^2) + x * g + z", "poisson", {"offset": "z"}),
    ("choice ~ x * g + sqrt(z)", "categorical", {"weights": "w"}),
    ("k ~ bs(x, df=4) + g * z", "ordinal", {}),
]


def assert_same_margins(fit, expected):
    for by in (None, "g", ["size", "f"]):  # the last two are not variables of the model
        assert_frame_equal(fit.marginal_effects(by=by), expected.marginal_effects(by=by), rtol=1e-6)
    assert_frame_equal(
        *(each.adjusted_predictions({"z": [1, 2]}, by="size") for each in (fit, expected)), rtol=1e-6
    )


@pytest.mark.parametrize(("formula", "family", "options"), MARGIN_CASES)
def test_margins_equal_those_in_memory(formula, family, options):
    table = TABLE.sort_values("g")
    with dask.config.set({"glmkit.memory": "20 kB"}):
        fit = gk.glm(formula, partition_table(table), family, **options)
    assert_same_margins(fit, gk.glm(formula, table, family, **options))


@pytest.mark.parametrize("penalty", [None, "firth"])
def test_standardized_risks_and_the_effect_plot_equal_those_in_memory(penalty):
    fits = [
        gk.glm("y ~ log(z) * size + x", data, "bernoulli", penalty=penalty)
        for data in (partition_table(TABLE, (0, 0, 400)), TABLE)
    ]
    assert_frame_equal(*(fit.standardized_risks("size", by="g") for fit in fits), rtol=1e-6)
    assert_allclose(*(fit.plot_effect("z").lines[0].get_xydata() for fit in fits), rtol=1e-6)


@pytest.mark.parametrize(
    ("by", "message"), [("x_missing", "is missing"), ("z", "limit is 100"), ("zz", "zz")]
)
def test_invalid_subgroups_are_refused(by, message):
    with pytest.raises(gk.GlmkitError, match=message):
        gk.glm("y ~ x", partition_table(TABLE), "bernoulli").marginal_effects(by=by)


def test_typical_values_and_counts_come_from_the_partitions():
    fit, expected = (
        gk.glm("y ~ x * z + g * size", data, "bernoulli") for data in (partition_table(TABLE), TABLE)
    )
    for by in ("z", "size"):
        assert_frame_equal(fit.odds_ratios(by=by), expected.odds_ratios(by=by), rtol=1e-8)
    predictors = Predictors(fit.model.metadata)
    actual = ObservedValues(fit, predictors).sum_by_cell(
        predictors.select_variables(["g", "size"]), lambda chunk: [chunk.y, None]
    )
    assert_array_equal(actual, TABLE.groupby(["size", "g"], observed=True)["y"].agg(["sum", "size"]))


def test_the_forest_plot_equals_that_in_memory():
    pytest.importorskip("matplotlib")
    fits = [gk.glm("y ~ x * g + poly(z, 2)", data, "bernoulli") for data in (partition_table(TABLE), TABLE)]
    actual, expected_values = (
        np.concatenate([line.get_xydata() for axes in fit.plot_forest().figure.axes for line in axes.lines])
        for fit in fits
    )
    assert len(actual)
    assert_allclose(actual, expected_values, rtol=1e-8)


def test_persisted_array_is_not_spilled():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60_000, 20)), rng.integers(0, 2, 60_000)
    X[:, :2], X[29_000:29_100, 0] = 1, 2  # only the second is an intercept
    lazy = da.from_array(X, chunks=(30_000, -1)).map_blocks(np.copy)
    with dask.config.set({"glmkit.memory": "3 MB"}):
        for given, kind in ((lazy, spill.SpilledPartition), (lazy.persist(), spill.InMemoryPartition)):
            fit = gk.glm_arrays(given, y, "bernoulli")
            assert all(
                isinstance(stored, kind) for stored in fit.observations.dataset.partitions.stored.values()
            )
            assert fit.model.metadata.intercept == 1
            assert_same_fit(fit, gk.glm_arrays(X, y, "bernoulli"))


def test_paths_with_a_leading_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("~$d.csv", index=False)
    write_predictions(gk.glm("y ~ x", TABLE, "bernoulli"), "~$d.csv", "~$out")
    assert len(pd.read_csv(tmp_path / "~$out" / "part-00000.csv")) == len(TABLE)


def test_profile_refits_share_their_passes():
    rng = np.random.default_rng(3)
    X = da.from_array(rng.normal(size=(20_000, 12)), chunks=(10_000, 12))
    fit = gk.glm_arrays(X, rng.integers(0, 2, 20_000), "bernoulli")
    before = fit.observations.dataset.partitions.pass_count
    fit.conf_int(method="profile")
    assert fit.observations.dataset.partitions.pass_count - before < 12  # fewer than one for each coefficient


@pytest.mark.parametrize("response", ["y", "choice"])
def test_separation_names_the_same_levels_and_rows(response):
    table = TABLE.assign(flag=(TABLE.site == 5).astype(int))
    table.loc[(table.g == "c") | (table.flag == 1), ["y", "choice"]] = [1, "car"]
    table = table.sort_values("g")
    formula, family = f"{response} ~ x_missing + g + flag", "bernoulli" if response == "y" else "categorical"
    with pytest.warns(gk.SeparationWarning):
        fit, expected = (gk.glm(formula, data, family) for data in (partition_table(table), table))
    assert_same_fit(fit, expected)
    assert repr(fit.separation) == repr(expected.separation)
    assert any("where flag = 1" in text for text in fit.separation.levels)
    assert_array_equal(fit.separation.rows, expected.separation.rows)
    assert_allclose(fit.conf_int(), expected.conf_int(), rtol=1e-7)


@pytest.mark.parametrize("kind", ["dask series", "dask array", "series", "array"])
def test_options_given_as_values(kind):
    data = dd.from_pandas(TABLE, npartitions=4)
    values = {
        "dask series": data.w * 1,
        "dask array": da.from_array(TABLE.w.to_numpy(), chunks=100),
        "series": TABLE.w[::-1],
        "array": TABLE.w.to_numpy(),
    }[kind]
    fit = gk.glm("count ~ x", data, "poisson", weights=values, offset=values)
    expected = gk.glm("count ~ x", TABLE, "poisson", weights=TABLE.w, offset=TABLE.w)
    assert_same_fit(fit, expected)
    assert_series_equal(fit.predict().compute(), expected.predict(), rtol=1e-8)


def test_dask_arrays_equal_in_memory_arrays():
    X = np.column_stack([TABLE.x, np.full(len(TABLE), 2.0), TABLE.x_missing])
    y, w = TABLE.choice.to_numpy(object), TABLE.w.to_numpy()
    lazy = da.from_array(X, chunks=((0, 400, 1, 499), (2, 1)))
    fit = gk.glm_arrays(lazy, y, "categorical", weights=da.from_array(w, chunks=250), cluster=TABLE.site)
    expected = gk.glm_arrays(X, y, "categorical", weights=w, cluster=TABLE.site)
    assert_same_fit(fit, expected)
    assert fit.model.metadata.intercept == 1
    predicted = fit.predict(lazy, interval="confidence")
    assert isinstance(predicted, da.Array)
    assert_allclose(predicted.compute(), expected.predict(X, interval="confidence"), rtol=1e-8)

    data = dd.from_pandas(TABLE, npartitions=3)
    unknown_sizes = data[["x", "z"]].to_dask_array()
    expected = gk.glm_arrays(TABLE[["x", "z"]], TABLE.y, "bernoulli")
    assert_same_fit(fit := gk.glm_arrays(data[["x", "z"]], data.y, "bernoulli"), expected)
    assert_series_equal(fit.predict().compute(), expected.predict(), rtol=1e-8)
    assert_allclose(gk.glm_arrays(unknown_sizes, data.y, "bernoulli").params, expected.params, rtol=1e-8)


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("y ~ x_missing", "bernoulli", {"missing": "raise"}),
        ("y ~ log(f)", "bernoulli", {}),
        ("y ~ sqrt(g)", "bernoulli", {}),
        ("y ~ exx", "bernoulli", {}),
        ("k ~ x", "bernoulli", {}),
        ("choice ~ x", "bernoulli", {}),
        ("g ~ x", "poisson", {}),
        ("answer ~ x", "bernoulli", {"event": "maybe"}),
        ("y ~ poly(k, 4)", "bernoulli", {}),
        ("y ~ relevel(g, 'e')", "bernoulli", {}),
        ("y ~ I(x_missing + NA)", "bernoulli", {}),
        ("y ~ x", "bernoulli", {"weights": "signed"}),
        ("y ~ x", "bernoulli", {"weights": "nothing"}),
        ("y ~ x", "bernoulli", {"weights": np.ones(5)}),
    ],
)
def test_invalid_input_raises_the_in_memory_error(formula, family, options):
    with pytest.raises(gk.GlmkitError) as expected:
        gk.glm(formula, TABLE, family, **options)
    with pytest.raises(gk.GlmkitError) as actual:
        gk.glm(formula, partition_table(TABLE, (0, 0, 899)), family, **options)
    assert str(actual.value).startswith(str(expected.value))


def test_warnings_are_issued_once_with_total_counts():
    caught = []
    for data in (partition_table(TABLE), TABLE):
        with pytest.warns(gk.GlmkitWarning) as actual:
            gk.glm("cost ~ cut(x, c(-1, 0, 1))", data, "poisson")
        caught.append([str(warning.message) for warning in actual])
    assert len(caught[0]) == 2
    assert caught[0] == caught[1]


def test_user_functions_must_be_rowwise():
    def root(values):
        return np.sqrt(values)

    def middle(values):
        return values.median()

    def ranks(values):
        return values.rank()

    formula = "y ~ scale(root(z))"
    assert_same_fit(gk.glm(formula, partition_table(TABLE), "bernoulli"), gk.glm(formula, TABLE, "bernoulli"))
    with pytest.raises(gk.GlmkitError, match="summarizes all rows"):
        gk.glm("y ~ I(z - middle(z))", partition_table(TABLE), "bernoulli")
    with pytest.raises(gk.GlmkitError, match="depends on the other rows"):
        gk.glm("y ~ ranks(z)", partition_table(TABLE), "bernoulli")


def test_the_source_is_read_once_with_only_the_needed_columns_and_predictions_are_lazy():
    reads = []

    def read(start, columns=None):
        reads.append(sorted(columns))
        return TABLE.iloc[start : start + 300][columns]

    data = dd.from_map(read, [0, 300, 600], meta=TABLE.iloc[:0])
    fit = gk.glm("y ~ ns(x, 3) + g", data, "bernoulli", weights="w")
    predicted = fit.predict(data, interval="confidence")
    assert reads == [["g", "w", "x", "y"]] * 3
    assert_frame_equal(predicted.compute(), fit.predict(TABLE, interval="confidence"))
    assert reads[3:] == [["g", "x"]] * 3


def test_pickled_fit_excludes_rows():
    fit = gk.glm("y ~ x", partition_table(TABLE), "bernoulli")
    pickled = pickle.dumps(fit)
    assert len(pickled) < 8 * len(TABLE)
    assert_series_equal(pickle.loads(pickled).predict(TABLE), fit.predict(TABLE))
    with pytest.raises(gk.GlmkitError, match="training rows"):
        pickle.loads(pickled).anova()


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("I(y * (g != 'c')) ~ x + g", "bernoulli", {"penalty": "firth"}),
        ("count ~ x", "negative_binomial", {}),
        ("k ~ x", "ordinal", {"survey": gk.Survey(weights="z", psu="site")}),
    ],
)
def test_unpickled_fit_prints(formula, family, options):
    table = TABLE.rename("patient {}".format)
    fit = gk.glm(formula, partition_table(table), family, **options)
    pickled = pickle.dumps(fit)
    assert b"patient" not in pickled
    assert str(pickle.loads(pickle.dumps(pickle.loads(pickled)))) == str(fit)


def test_pickle_of_a_separated_fit_omits_its_faces():
    table = TABLE.assign(y=TABLE.x + TABLE.z > 1).iloc[:200]
    with pytest.warns(gk.SeparationWarning):
        fit = gk.glm("y ~ x + z", partition_table(table, (0, 90)), "bernoulli")
    pickled = pickle.dumps(fit)
    faces = fit.model.recession.cone.faces
    assert faces.size
    assert not any(value.tobytes() in pickled for value in faces.flat)
    assert str(pickle.loads(pickled)) == str(fit)


def test_methods_report_the_excluded_rows():
    data, is_included = dd.from_pandas(TABLE, npartitions=3), TABLE.k > 1
    expected = (
        f"It excluded {(~is_included).sum()} rows outside the analysed subset and "
        f"{(is_included & (TABLE.w == 0)).sum()} rows with zero weight."
    )
    for rows in (TABLE, data):
        assert expected in str(gk.glm("cost ~ x", rows, "gaussian", subset="k > 1", weights="w").methods())
        fit = gk.glm_arrays(rows[["x"]], rows.cost, "gaussian", subset=rows.k > 1, weights=rows.w)
        assert expected in str(fit.methods())


def write_files(directory, suffix, table=TABLE):
    directory.mkdir()
    for i, (a, b) in enumerate(pairwise([0, 0, 300, 310, len(table)])):
        part, path = table.iloc[a:b], directory / f"part{i}{suffix}"
        part.to_csv(path, index=False) if suffix == ".csv" else part.to_parquet(path, index=False)
    (directory / "_SUCCESS").touch()
    return directory


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_directories_are_fitted_and_predicted(suffix, tmp_path):
    table = TABLE.sort_values("g").assign(id=[f"{i:05}" for i in range(len(TABLE))])
    directory, output = write_files(tmp_path / "in", suffix, table), tmp_path / "out"
    expected = gk.glm("answer ~ x_missing + g", table, "bernoulli")
    for pattern in (directory, directory / f"*{suffix}"):
        assert_same_fit(
            fit := gk.glm("answer ~ x_missing + g", read_partitions(pattern), "bernoulli"), expected
        )

    write_predictions(fit, directory, output, interval="confidence")
    read = pd.read_parquet if suffix == ".parquet" else lambda path: pd.read_csv(path, dtype={"id": str})
    written = pd.concat([part for path in sorted(output.iterdir()) if len(part := read(path))])
    assert list(written.columns[: table.shape[1] + 1]) == [*table.columns, "predicted"]
    assert list(written.id) == list(table.id)
    assert_allclose(written.predicted, expected.predict(), rtol=1e-8)

    for invalid_output in (directory, directory / "out", tmp_path, output):
        with pytest.raises(gk.GlmkitError, match=r"also an input|not an empty directory"):
            write_predictions(fit, directory, invalid_output)
    with pytest.raises(gk.GlmkitError, match="never saw"):
        write_predictions(
            fit, write_files(tmp_path / "new", suffix, table.replace("d", "e")), tmp_path / "no"
        )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "new", "out"]


def test_files_with_inconsistent_labels_or_types(tmp_path):
    (tmp_path / "1.csv").write_text("y,g,k\n1,Yes,1\n2,No,2\n3,Yes,3\n")
    (tmp_path / "2.csv").write_text("y,g,k\n4,yes,a\n5,No,b\n")
    with pytest.raises(gk.GlmkitError, match="'yes' in one file but 'Yes'"):
        gk.glm("y ~ g", read_partitions(tmp_path), "gaussian")
    merged = gk.glm("y ~ g", read_partitions(tmp_path, letter_case="merge"), "gaussian")
    assert merged.params.to_dict() == pytest.approx({"Intercept": 3.5, "g[T.Yes]": 8 / 3 - 3.5})
    with pytest.raises(gk.GlmkitError, match="numbers in partition 0, but labels such as 'a' in partition 1"):
        gk.glm("y ~ k", read_partitions(tmp_path), "gaussian")
    with pytest.raises(gk.GlmkitError, match="no Parquet or CSV files"):
        read_partitions(tmp_path / "*.parquet")


def check_an_unreadable_partition_is_named(tmp_path):
    directory = write_files(tmp_path / "in", ".parquet")
    tables = dd.read_parquet(directory), read_partitions(directory)
    (directory / "part2.parquet").write_bytes(b"PAR1 and no more")
    with pytest.raises(gk.GlmkitError, match=r"partition 2 \(part2.parquet\)"):
        gk.glm("y ~ x", tables[0], "bernoulli")
    with pytest.raises(gk.GlmkitError, match=r"Cannot read .*part2.parquet"):
        gk.glm("y ~ x", tables[1], "bernoulli")


def test_an_unreadable_partition_is_named(tmp_path):
    check_an_unreadable_partition_is_named(tmp_path)


@pytest.fixture(scope="module")
def cluster():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **settings) as local:
        yield local


@pytest.fixture
def client(cluster):
    with connect(cluster.scheduler_address) as connected:
        yield connected


def test_on_a_cluster_no_rows_are_transferred(client, tmp_path, monkeypatch):
    table, formula = make_table(60_000, seed=4), "y ~ x + ns(z, 3) + g + x_missing"
    dd.from_pandas(table, npartitions=4).to_parquet(tmp_path)
    sizes, gather, submit = [], client.gather, client.map

    def record_gather(futures, *args, **keywords):
        sizes.append(len(pickle.dumps(results := gather(futures, *args, **keywords))))
        return results

    def record_map(*args, **keywords):
        sizes.append(len(keywords.get("pickled_task", b"")))
        return submit(*args, **keywords)

    monkeypatch.setattr(client, "gather", record_gather)
    monkeypatch.setattr(client, "map", record_map)
    data, options = dd.read_parquet(tmp_path), {"penalty": "firth", "cov": "HC3"}
    fit, expected = (gk.glm(formula, rows, "bernoulli", **options) for rows in (data, table))
    assert_same_fit(fit, expected)
    assert len(sizes) > 20
    assert max(sizes) < 8 * 4000 * len(fit.params) / 2  # well below even the pilot fit's sample
    assert_series_equal(fit.predict().compute(), expected.predict(), rtol=1e-8, check_index_type=False)


def test_on_a_cluster_margins_equal_those_in_memory(client):
    formula = "y ~ ns(x, 3) * g + log(z)"
    assert_same_margins(
        *(gk.glm(formula, data, "bernoulli") for data in (partition_table(TABLE, (0, 0, 400)), TABLE))
    )


@pytest.mark.parametrize(
    "options",
    [
        {"cluster": "id"},
        {"cluster": ["id", "site"], "cov": "CR1"},
        {"survey": gk.Survey(weights="z", psu="id")},
    ],
)
def test_on_a_cluster_no_cluster_sums_reach_the_client(client, monkeypatch, options):
    table = make_table(12_000, seed=5).assign(id=np.arange(12_000) % 3001)
    expected, sizes, get_result = (
        gk.glm("y ~ x + g", table, "bernoulli", **options),
        [],
        distributed.Future.result,
    )

    def record_result(future):
        sizes.append(len(pickle.dumps(result := get_result(future))))
        return result

    monkeypatch.setattr(distributed.Future, "result", record_result)
    monkeypatch.setattr(clusters, "_MAX_BUCKET_CELLS", 20_000)
    fit = gk.glm("y ~ x + g", partition_table(table, (0, 0, 4000, 9000)), "bernoulli", **options)
    assert_allclose(fit.cov_params(), expected.cov_params(), rtol=1e-7)
    assert fit.model.cluster_counts == expected.model.cluster_counts
    assert 0 < max(sizes) < 3001  # less than one byte for each cluster


@pytest.mark.parametrize("options", [{"cluster": "id"}, {"survey": gk.Survey(strata="g", psu="id")}])
def test_on_a_cluster_no_cluster_labels_reach_the_client(client, monkeypatch, options):
    table, sizes, gather = make_table(9000, seed=5), [], client.gather
    table["id"] = [f"person {index % 3001}" for index in range(len(table))]

    def record_gather(futures, *args, **keywords):
        sizes.append(len(pickle.dumps(results := gather(futures, *args, **keywords))))
        return results

    monkeypatch.setattr(client, "gather", record_gather)
    fit = gk.glm("y ~ x", partition_table(table, (0, 4000)), "bernoulli", **options)
    assert max(sizes) < 2 * 3001
    assert str(fit) == str(gk.glm("y ~ x", table, "bernoulli", **options))


@pytest.mark.parametrize("convert", [int, "psu {}".format])
def test_psus_are_counted_within_strata_and_outside_the_domain(convert, monkeypatch):
    monkeypatch.setattr("glmkit.dask.clusters._MAX_PASS_ENTRIES", 200)
    monkeypatch.setattr("glmkit.dask.clusters._MAX_BUCKET_ENTRIES", 70)
    table = TABLE.assign(
        psu=TABLE.site.map(convert).where(TABLE.index % 100 != 10),
        stratum=TABLE.g.where(TABLE.index % 100 != 13),
        population=TABLE.g.map({"a": 70, "b": 80, "c": 90, "d": 100}),
    )
    options = {"survey": gk.Survey(weights="z", strata="stratum", psu="psu", fpc="population")}
    fit, expected = (
        gk.glm("y ~ x_missing", data, "bernoulli", subset="k > 2", **options)
        for data in (partition_table(table), table)
    )
    assert_allclose(fit.cov_params(), expected.cov_params(), rtol=1e-8)
    assert str(fit) == str(expected)


@pytest.mark.parametrize("options", [{"cluster": "id"}, {"survey": gk.Survey(psu="id")}])
@pytest.mark.parametrize("boundary", [450, 900], ids=["across partitions", "within one"])
def test_hash_collision_is_detected(options, boundary, monkeypatch):
    hash_array = pd.util.hash_array

    def hash_with_collision(values, **keywords):
        if keywords.get("hash_key") == _CODE_HASH_KEY:
            values = np.where(values == repr("second"), repr("first"), values)
        return hash_array(values, **keywords)

    monkeypatch.setattr(pd.util, "hash_array", hash_with_collision)
    table = TABLE.assign(id=["first", *TABLE.g[1:-1], "second"])
    with pytest.raises(gk.GlmkitError, match="have the same hash"):
        gk.glm("y ~ x", partition_table(table, (0, boundary)), "bernoulli", **options)


def test_collision_of_cluster_intersections_is_detected(monkeypatch):
    monkeypatch.setattr("glmkit.dask.clusters.combine_cluster_codes", lambda first, second: second)
    with pytest.raises(gk.GlmkitError, match="have the same hash"):
        gk.glm("y ~ x", partition_table(TABLE), "bernoulli", cluster=["g", "site"])


@pytest.mark.parametrize("options", [{"cluster": "id"}, {"survey": gk.Survey(strata="id")}])
def test_labels_that_are_numbers_in_one_file_and_text_in_another_are_refused(options, tmp_path):
    (tmp_path / "1.csv").write_text("y,id\n1,1\n2,2\n3,1\n")
    (tmp_path / "2.csv").write_text("y,id\n4,1\n5,a\n6,b\n")
    with pytest.raises(gk.GlmkitError, match="numbers in partition 0, but labels such as '1' in partition 1"):
        gk.glm("y ~ 1", read_partitions(tmp_path), "gaussian", **options)


def test_merged_partitions_keep_their_rows_and_variables():
    table = TABLE.sort_values("g").assign(y=lambda rows: rows.y * (rows.g != "c"))
    options = {"offset": "w", "subset": "g != 'a'"}  # which empties two partitions
    with pytest.warns(gk.SeparationWarning):
        fit, expected = (
            gk.glm("y ~ log(z) + g + x_missing", data, "bernoulli", **options)
            for data in (partition_table(table), table)
        )
    assert fit.observations.dataset.partitions.partition_count == 1
    assert_same_fit(fit, expected)
    assert_array_equal(fit.separation.rows, expected.separation.rows)
    assert_series_equal(fit.residuals(), expected.residuals(), rtol=1e-7, atol=1e-9)
    assert_frame_equal(*(each.marginal_effects("z", by="size") for each in (fit, expected)), rtol=1e-6)


def test_dense_and_sparse_blocks_are_not_merged():
    def convert_block(block, block_id=None):
        return sparse.csr_array(block) if block_id[0] % 2 else block

    X = TABLE[["x", "k"]].to_numpy()
    lazy = da.from_array(X, (200, -1)).map_blocks(convert_block, dtype=float)
    assert_same_fit(*(gk.glm_arrays(matrix, TABLE.y, "bernoulli") for matrix in (lazy, X)))


@pytest.mark.parametrize("cluster", ["id", ["id", "visit"]])
def test_folds_keep_hashed_clusters_whole(cluster):
    table = TABLE.assign(id=TABLE.site.map("person {}".format))
    table["visit"] = table.id + table.g
    dataset = gk.glm("y ~ x", partition_table(table), "bernoulli", cluster=cluster).observations.dataset
    folds = Folds.from_dataset(dataset, 4, 0, len(table))
    [fractions] = dataset.gather_chunks(lambda chunk: (folds.compute_fold_fractions(chunk, 0),))
    assert sorted(pd.Series(fractions).groupby(table.id.to_numpy()).mean()) == [0] * 45 + [1] * 15


def test_partitions_are_merged_up_to_one_chunk():
    shapes = [PartitionShape(count, preferred_row_count=100) for count in (60, 0, 40, 1, 300, 5, 5, 0)]
    assert group_small_partitions(shapes) == [[0, 2], [3], [4], [5, 6]]


@pytest.mark.parametrize(
    "convert",
    [
        str,
        float,
        lambda k: k - 30,
        lambda k: k / 4,
        lambda k: (k << 40) + 1,
        lambda k: pd.Timestamp(2020 + k, 1, 1),
    ],
)
def test_cluster_labels_of_any_type_match_across_partitions(convert):
    table = TABLE.assign(
        id=TABLE.site.map(convert).where(TABLE.index % 400 != 10), period=TABLE.g + TABLE.choice
    )
    fit, expected = (
        gk.glm("y ~ x", data, "bernoulli", cluster=["period", "id"])
        for data in (partition_table(table), table)
    )
    assert fit.model.cluster_counts == expected.model.cluster_counts == (12, 60)
    assert_same_fit(fit, expected)


def test_integer_and_float_cluster_labels_match_across_partitions():
    parts = [TABLE.iloc[:400], TABLE.iloc[400:].astype({"site": float})]
    data = dd.from_delayed(list(map(dask.delayed, parts)), meta=TABLE.iloc[:0], verify_meta=False)
    assert gk.glm("y ~ x", data, "bernoulli", cluster="site").model.cluster_counts == (60,)


def test_on_a_cluster_separation_and_profiles(client):
    table = TABLE.assign(y=np.where(TABLE.g == "c", 0, TABLE.y))
    with pytest.warns(gk.SeparationWarning, match="y is always 0 where g = c"):
        fit, expected = (
            gk.glm("y ~ x + g", data, "bernoulli") for data in (partition_table(table, (0, 0, 400)), table)
        )
    assert_same_fit(fit, expected)
    assert_array_equal(fit.separation.rows, expected.separation.rows)
    assert_allclose(fit.conf_int(), expected.conf_int(), rtol=1e-7)


def test_on_a_cluster_the_table_equals_that_in_memory(client):
    formula = "y ~ poly(x, 2) + g"
    assert_same_table(
        gk.glm(formula, partition_table(TABLE, (0, 400)), "bernoulli"), gk.glm(formula, TABLE, "bernoulli")
    )


def test_on_a_cluster_an_unreadable_partition_is_named(client, tmp_path):
    check_an_unreadable_partition_is_named(tmp_path)


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_on_a_cluster_interrupt_cancels_pending_tasks(client):
    def delay_partition(frame):
        time.sleep(0.2)
        return frame

    data = dd.from_pandas(TABLE, npartitions=100).map_partitions(delay_partition, meta=TABLE.iloc[:0])
    threading.Timer(1.0, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        gk.glm("y ~ x", data, "bernoulli")
    assert_same_fit(
        gk.glm("y ~ x", partition_table(TABLE, (0,)), "bernoulli"), gk.glm("y ~ x", TABLE, "bernoulli")
    )
    assert not any(client.processing().values())


def test_on_a_cluster_fit_recovers_from_worker_loss(client, monkeypatch):
    original_sum, lost_workers = ClusterPartitions.sum, []

    def sum_and_lose_a_worker(self, task):
        if self.pass_count >= 3 and not lost_workers:
            [worker, *_] = client.who_has(self.futures)[self.futures[0].key]
            lost_workers.append(worker)
            os.kill(client.run(os.getpid, workers=[worker])[worker], signal.SIGTERM)
        return original_sum(self, task)

    monkeypatch.setattr(ClusterPartitions, "sum", sum_and_lose_a_worker)
    formula = "y ~ scale(x) + g"
    fit = gk.glm(formula, dd.from_pandas(TABLE, npartitions=6), "bernoulli")
    assert lost_workers[0] not in client.nthreads()
    assert_same_fit(fit, gk.glm(formula, TABLE, "bernoulli"))


def test_a_pandas_frame_of_one_column_is_aligned_by_index():
    table = pd.DataFrame(np.random.default_rng(0).uniform(size=(30, 3)), columns=["y", "x", "w"])
    expected = gk.glm("y ~ 0 + x", table, "gaussian", weights="w").params
    lazy, reversed_table = dd.from_pandas(table, npartitions=3), table[::-1]
    assert_allclose(gk.glm("y ~ 0 + x", lazy, "gaussian", weights=reversed_table[["w"]]).params, expected)
    fit = gk.glm_arrays(lazy[["x"]], reversed_table[["y"]], "gaussian", weights=reversed_table[["w"]])
    assert_allclose(fit.params, expected)


def test_an_expression_in_by_is_refused_by_name():
    with pytest.raises(gk.GlmkitError, match="by= takes no expression on a Dask table"):
        gk.glm("y ~ x", partition_table(TABLE), "bernoulli").marginal_effects(by="x > 0")
