"""Subsets, count matrices and multi-column options, in memory and on Dask."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glmkit as gk
from glmkit.observations.ingestion import ingest_arrays, ingest_table
from glmkit.options import Options

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "one": 1.0,
        "x": rng.normal(size=60),
        "y": rng.normal(size=60),
        "group": np.repeat(["u", "v", "w"], 20),
        "period": np.arange(60) % 4,
        "site": np.arange(60) % 15,
        "weight": rng.uniform(1, 2, 60),
        **dict(zip("abc", rng.poisson(1.0, (3, 60)))),
    },
    index=np.arange(60) * 2 + 5,
)
LONG = TABLE.melt(["x", "group", "period", "site", "weight"], list("abc"), "choice", "count")


@pytest.fixture(params=["memory", "dask"])
def convert(request):
    if request.param == "memory":
        return lambda table: table
    return lambda table: pytest.importorskip("dask.dataframe").from_pandas(table, npartitions=3)


def compute(result):
    return result if isinstance(result, pd.Series | pd.DataFrame) else result.compute()


def assert_same_fit(actual, expected):
    for name in ("params", "bse", "nobs", "deviance", "null_deviance", "aic"):
        assert_allclose(getattr(actual, name), getattr(expected, name), rtol=1e-7, err_msg=name)


@pytest.mark.parametrize("form", ["condition", "column", "series", "array", "same backend"])
def test_subset_equals_filtering(convert, form):
    mask = (TABLE.group != "u") & (TABLE.x > TABLE.x.median())
    table = TABLE.assign(mask=mask)
    table.loc[[table.index[0], table.index[mask][0]], "y"] = np.nan
    data = convert(table)
    subset = {
        "condition": "group != 'u' & x > median(x)",
        "column": "mask",
        "series": mask[::-1],
        "array": mask.to_numpy(),
        "same backend": data["mask"],
    }[form]
    fit = gk.glm("y ~ x + group", data, "gaussian", subset=subset)
    expected = gk.glm("y ~ x + group", table[mask], "gaussian")
    assert_same_fit(fit, expected)
    assert fit.model.metadata.incomplete_count == 1
    assert fit.residuals().index.equals(expected.residuals().index)


def test_array_subset_ignores_invalid_values_outside_it(convert):
    mask, table = TABLE.group != "u", TABLE.copy()
    table.iloc[0, 1], table.iloc[1, 1], table.iloc[2, 0] = np.nan, np.inf, 3.0
    data = convert(table)
    fit = gk.glm_arrays(data[["one", "x"]], data.y, "gaussian", subset=mask, missing="raise")
    assert_same_fit(fit, gk.glm("y ~ x", TABLE[mask], "gaussian"))


def test_empty_subset_is_refused(convert):
    data = convert(TABLE)
    with pytest.raises(gk.GlmkitError, match="subset selects none"):
        gk.glm("y ~ x", data, "gaussian", subset="x > 100")
    with pytest.raises(gk.GlmkitError, match="subset selects none"):
        gk.glm_arrays(data[["x"]], data.y, "gaussian", subset=TABLE.x > 100)


@pytest.mark.parametrize(
    "options", [{}, {"reference": "b"}, {"weights": "weight"}, {"cluster": "site"}, {"penalty": "firth"}]
)
def test_count_matrix_equals_the_long_table(convert, options):
    fit = gk.glm("cbind(a, b, c) ~ x", convert(TABLE), "categorical", **options)
    expected = gk.glm("choice ~ x", LONG, "categorical", freq_weights="count", **options)
    assert_same_fit(fit, expected)
    pd.testing.assert_frame_equal(compute(fit.predict()), expected.predict(TABLE), rtol=1e-7)


def test_count_matrix_supports_analyses_of_the_training_rows(convert):
    fit = gk.glm("cbind(a, b, c) ~ x + group", convert(TABLE), "categorical")
    expected = gk.glm("choice ~ x + group", LONG, "categorical", freq_weights="count")
    pd.testing.assert_frame_equal(fit.table().to_frame(), expected.table().to_frame(), rtol=1e-6)
    pd.testing.assert_frame_equal(fit.marginal_effects(), expected.marginal_effects(), rtol=1e-6)
    assert_array_equal(fit.residuals().index, TABLE.index.repeat((TABLE[list("abc")] > 0).sum(axis=1)))


def test_count_matrix_as_y_is_multiplied_by_freq_weights(convert):
    data = convert(TABLE)
    fit = gk.glm_arrays(data[["one", "x"]], data[list("abc")], "categorical", freq_weights=data.period)
    assert_same_fit(fit, gk.glm("choice ~ x", LONG, "categorical", freq_weights=LONG["count"] * LONG.period))
    assert list(fit.params.columns) == ["b", "c"]


def test_separation_in_a_count_matrix_lists_each_input_row_once(convert):
    table = TABLE.assign(c=TABLE.c * (TABLE.group != "u"))
    with pytest.warns(gk.SeparationWarning, match="never c where group = u"):
        fit = gk.glm("cbind(a, b, c) ~ group", convert(table), "categorical")
    assert_array_equal(fit.separation.rows, table.query("group == 'u' and a + b > 0").index)


@pytest.mark.parametrize(
    ("response", "message"),
    [
        ("cbind(a, b, -c)", "not a count"),
        ("cbind(a, b, weight)", "not a count"),
        ("cbind(0 * a, 0 * b)", "is zero"),
    ],
)
def test_invalid_count_matrix_is_refused(convert, response, message):
    with pytest.raises(gk.GlmkitError, match=message):
        gk.glm(f"{response} ~ x", convert(TABLE), "categorical")


@pytest.mark.parametrize("dtype", [str, int])
@pytest.mark.parametrize("rows_per_id", [1, 3])
def test_id_column_as_categorical_response_is_refused(convert, dtype, rows_per_id):
    table = pd.DataFrame({"patient": (np.arange(300) // rows_per_id).astype(dtype), "x": np.arange(300) % 7})
    with pytest.raises(gk.GlmkitError, match=f"'patient' has {300 // rows_per_id} classes"):
        gk.glm("patient ~ x", convert(table), "categorical")


@pytest.mark.parametrize(
    "cluster", [["group", "period"], [TABLE.group[::-1], "period"], TABLE[["group", "period"]]]
)
def test_two_cluster_columns_have_codes_that_agree_across_partitions(convert, cluster):
    data, options = convert(TABLE), Options("gaussian", per_row={"cluster": cluster})
    ingest = ingest_table if data is TABLE else pytest.importorskip("glmkit.dask.tables").ingest_dask_table
    [codes] = ingest("y ~ x", data, options, None, None).dataset.gather_chunks(lambda c: (c.clusters,))
    # Codes on Dask are hashes, so compare the groups that they form.
    for actual, expected in zip(codes, [np.arange(60) // 20, TABLE.period], strict=True):
        assert_array_equal(pd.factorize(actual)[0], pd.factorize(expected)[0])


def test_cluster_columns_share_the_missing_value_mask():
    second = TABLE.period.where(TABLE.index != 5)
    observations = ingest_arrays(
        TABLE[["x"]], TABLE.y, Options("gaussian", per_row={"cluster": [TABLE.group, second]})
    )
    assert observations.dataset.chunks[0].clusters.shape == (2, 59)
    assert observations.metadata.incomplete_count == 1


@pytest.mark.parametrize("cluster", [["group"], TABLE.group.tolist()])
def test_one_cluster_column_in_a_list(cluster):
    fit, expected = (gk.glm("y ~ x", TABLE, "gaussian", cluster=value) for value in (cluster, "group"))
    assert_same_fit(fit, expected)


def test_three_cluster_columns_are_refused():
    with pytest.raises(gk.GlmkitError, match="cluster has 3 columns"):
        gk.glm("y ~ x", TABLE, "gaussian", cluster=[TABLE.a, TABLE.b, TABLE.c])


def test_id_column_as_predictor_is_refused(convert):
    table = pd.DataFrame({"y": np.arange(1000) % 2, "patient": np.arange(1000).astype(str)})
    with pytest.raises(gk.GlmkitError, match="patient has 1,000 levels"):
        gk.glm("y ~ patient", convert(table), "bernoulli")


@pytest.mark.parametrize("subset", [None, "z > 0.1"])
@pytest.mark.parametrize("terms", ["g + x + z", "x * g + z", "x + I(z) + offset(x)"])
def test_fit_is_independent_of_later_changes_to_the_data(terms, subset):
    rng = np.random.default_rng(1)
    data = {name: rng.random(9000) for name in "xyz"} | {"g": rng.integers(0, 60, 9000).astype(str)}
    fit, reference = (
        gk.glm(f"y ~ {terms}", table, "gaussian", subset=subset) for table in (data, pd.DataFrame(data))
    )
    expected = reference.predict(data)
    for name in "xyz":
        data[name][:] = 0
    assert_allclose(fit.predict(), expected)
    assert_allclose(fit.residuals(), reference.residuals())


def test_numeric_main_effects_are_stored_once():
    observations = ingest_table("a ~ x", TABLE, Options("gaussian"), None, None)
    assert np.shares_memory(observations.frame.table["x"], observations.dataset.chunks[0].X.values)


def test_ragged_response_is_refused():
    with pytest.raises(gk.GlmkitError, match="rows of y differ in length"):
        gk.glm_arrays(np.eye(2), [[1], [1, 2]], "binomial")
