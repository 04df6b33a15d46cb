"""Per-row values reach the rows that they describe, and no rows reach a pickle."""

import pickle
from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")

BIRTHS = gk.datasets.birthwt().assign(one=1.0)
EXPECTED = gk.glm("bwt ~ smoke", BIRTHS, "gaussian", weights="age")


@pytest.fixture
def csv_table(tmp_path):
    """A table whose index restarts at 0 in each partition."""
    BIRTHS[:100].to_csv(tmp_path / "0.csv", index=False)
    BIRTHS[100:].to_csv(tmp_path / "1.csv", index=False)
    return dd.read_csv(str(tmp_path / "*.csv"))


def test_series_is_not_aligned_on_a_per_partition_index(csv_table):
    with pytest.raises(gk.GlmkitError, match="y cannot be aligned by index"):
        gk.glm_arrays(csv_table[["one", "smoke"]], BIRTHS.bwt, "gaussian")
    with pytest.raises(gk.GlmkitError, match="weights cannot be aligned by index"):
        gk.glm("bwt ~ smoke", csv_table, "gaussian", weights=BIRTHS.age)
    fit = gk.glm("bwt ~ smoke", BIRTHS, "gaussian", offset=BIRTHS.age)
    with pytest.raises(gk.GlmkitError, match="offset cannot be aligned by index"):
        fit.predict(csv_table, offset=BIRTHS.age)


def test_per_partition_index_accepts_arrays_and_identical_indexes(csv_table):
    for weights in (BIRTHS.age.to_numpy(), csv_table.age.compute(), csv_table.age):
        assert_allclose(gk.glm("bwt ~ smoke", csv_table, "gaussian", weights=weights).params, EXPECTED.params)
        fit = gk.glm_arrays(csv_table[["one", "smoke"]], csv_table.bwt, "gaussian", weights=weights)
        assert_allclose(fit.params, EXPECTED.params)


def test_unique_index_with_unknown_divisions_is_aligned():
    table = dd.from_pandas(BIRTHS.sort_values("lwt"), npartitions=3, sort=False).clear_divisions()
    assert_allclose(gk.glm("bwt ~ smoke", table, "gaussian", weights=BIRTHS.age).params, EXPECTED.params)


def test_options_beside_a_dask_array_are_aligned_with_y():
    X = da.from_array(BIRTHS[["one", "smoke"]].to_numpy(float), chunks=(50, -1))
    assert_allclose(
        gk.glm_arrays(X, BIRTHS.bwt, "gaussian", weights=BIRTHS.age[::-1]).params, EXPECTED.params
    )


@pytest.mark.parametrize("partition_count", [2, 3])
def test_dask_series_with_other_partitions_is_refused(csv_table, partition_count):
    y = dd.from_pandas(BIRTHS.bwt, npartitions=partition_count)
    with pytest.raises(gk.GlmkitError, match="one Dask table"):
        gk.glm_arrays(csv_table[["one", "smoke"]], y, "gaussian")


@pytest.mark.parametrize("term", ["smoke", "factor(ptl)"])
def test_pickled_fit_holds_no_columns(term):
    rng = np.random.default_rng(0)
    table = BIRTHS.assign(name=[f"patient-{i}" for i in range(len(BIRTHS))], x=rng.normal(size=len(BIRTHS)))
    data, offset = dd.from_pandas(table, npartitions=2), rng.normal(size=len(table))
    with pytest.warns(gk.SeparationWarning) if "ptl" in term else nullcontext():
        fit = gk.glm(f"low ~ x + {term}", data, "bernoulli", freq_weights=data.age, offset=offset)
    pickled = pickle.dumps(fit)
    assert b"patient-" not in pickled
    assert not any(value.tobytes() in pickled for value in (*offset, *table.x.to_numpy()))
    assert_allclose(pickle.loads(pickled).predict(table, offset=offset), fit.predict(table, offset=offset))
