import os

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import glmkit as gk

da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")
FORMULA = "y ~ age + site"
COUNTS = np.random.default_rng(5).binomial(2, 0.3, (300, 12)).astype(np.int8)


def test_dask_collections_give_the_same_rows(simulate_cohort):
    data, frame = simulate_cohort(), pd.DataFrame(COUNTS).add_prefix("g")
    options = {"family": "bernoulli", "cluster": "clinic", "weights": data["sampling"].to_numpy()}
    expected, table = (
        gk.scan("y ~ age", data, exposures=frame, **options),
        dd.from_pandas(data.join(frame), npartitions=3),
    )
    for source, exposures in [
        (data, da.from_array(COUNTS, chunks=(100, 5))),
        (data, dd.from_pandas(frame, npartitions=2)),
        (table, list(frame)),
    ]:
        results = gk.scan("y ~ age", source, exposures=exposures, **options)
        assert_frame_equal(results.set_axis(expected.index), expected, rtol=1e-6)


@pytest.mark.parametrize("option", ["exposures", "weights", "outcomes"])
def test_values_are_not_aligned_with_an_index_that_restarts(simulate_cohort, option):
    data = simulate_cohort().reset_index(drop=True)
    table = dd.from_pandas(data, npartitions=3).reset_index(drop=True)  # as from `read_csv`
    options = {"exposures": COUNTS[:, 0], option: data["sampling"]}
    with pytest.raises(gk.GlmkitError, match=f"{option} cannot be aligned by index"):
        gk.scan("y ~ age", table, "gaussian", **options)
    expected = gk.scan("y ~ age", data, "gaussian", **options)
    results = gk.scan("y ~ age", table, "gaussian", **options | {option: table["sampling"]})
    assert_frame_equal(results, expected, rtol=1e-6)


def test_a_lost_worker_changes_nothing(simulate_cohort, tmp_path):
    distributed, marker = pytest.importorskip("distributed"), tmp_path / "exited"

    def exit_once(block, block_id=None):
        if block_id == (0, 2) and not marker.exists():
            marker.touch()
            os._exit(1)
        return block

    data, array = simulate_cohort(), da.from_array(COUNTS, chunks=(-1, 3))
    expected = gk.scan(FORMULA, data, "bernoulli", exposures=array, penalty="firth")
    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster):
        exposures = array.map_blocks(exit_once, meta=COUNTS[:0, :0])
        results = gk.scan(FORMULA, data, "bernoulli", exposures=exposures, penalty="firth")
    assert marker.exists()
    assert_frame_equal(results, expected, rtol=1e-9)
