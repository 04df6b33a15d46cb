"""The `Dataset` protocol, checked against NumPy for every implementation."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glmkit as gk
from glmkit.design.dataset import InMemoryDataset
from glmkit.observations.ingestion import ingest_arrays
from glmkit.options import Options

ROW_COUNT = 600
BOUNDARIES = (0, 0, 1, 130, 130, 450, ROW_COUNT)  # includes empty and single-row partitions
rng = np.random.default_rng(0)
X = np.column_stack([np.ones(ROW_COUNT), rng.normal(size=(ROW_COUNT, 2))])
Y = np.arange(ROW_COUNT, dtype=float)  # identifies each row
WEIGHTS, OFFSET = rng.uniform(0.5, 2, ROW_COUNT), rng.normal(size=ROW_COUNT)
COUNTS = rng.integers(1, 4, ROW_COUNT)
CLUSTERS = np.array([np.arange(ROW_COUNT) // 50, np.arange(ROW_COUNT) % 7])
OPTIONS = Options(
    "gaussian",
    per_row={"weights": WEIGHTS, "freq_weights": COUNTS, "offset": OFFSET, "cluster": list(CLUSTERS)},
)


@pytest.fixture(
    scope="module",
    params=["one chunk", "several chunks", "dask", "dask merged", "dask spilled", "dask cluster"],
)
def dataset(request):
    if "chunk" in request.param:
        dataset = ingest_arrays(X, Y, OPTIONS).dataset
        if request.param == "several chunks":
            ranges = [slice(*bounds) for bounds in pairwise(sorted(set(BOUNDARIES)))]
            dataset = InMemoryDataset([dataset.chunks[0].take(rows) for rows in ranges], dataset.coding)
        yield dataset
        return
    dask, da = pytest.importorskip("dask"), pytest.importorskip("dask.array")
    ingest = pytest.importorskip("glmkit.dask.arrays").ingest_dask_arrays
    lazy_X = da.from_array(X, chunks=(tuple(np.diff(BOUNDARIES).tolist()), -1))
    if request.param == "dask cluster":
        settings = {"n_workers": 2, "threads_per_worker": 1, "processes": False, "dashboard_address": None}
        with pytest.importorskip("distributed").Client(**settings):
            dataset = ingest(lazy_X, Y, OPTIONS).dataset
            assert not dataset.partitions.is_local
            yield dataset
        return
    with (
        dask.config.set({"glmkit.memory": "1 B" if request.param == "dask spilled" else "1 GB"}),
        pytest.MonkeyPatch.context() as patch,
    ):
        if request.param != "dask merged":
            patch.setattr("glmkit.dask.observations.group_small_partitions", lambda shapes: None)
        dataset = ingest(lazy_X, Y, OPTIONS).dataset
    yield dataset


def test_attributes_describe_the_rows(dataset):
    assert (dataset.row_count, dataset.column_count) == X.shape
    assert 0 < dataset.chunk_row_count <= ROW_COUNT
    assert dataset.gram_cost > 0


def test_map_chunks_visits_each_row_once_in_order(dataset):
    starts, responses = zip(*dataset.map_chunks(lambda chunk: (chunk.start, chunk.y)))
    assert_array_equal(np.concatenate(responses), Y)
    assert [y[0] for y in responses] == list(starts)


def test_gather_chunks_concatenates_the_last_axis(dataset):
    weights, offset, counts, clusters, trials = dataset.gather_chunks(
        lambda chunk: (chunk.weights, chunk.offset, chunk.counts, chunk.clusters, chunk.trials)
    )
    assert_allclose(weights, WEIGHTS * COUNTS)
    assert_array_equal(offset, OFFSET)
    assert_array_equal(counts, COUNTS)
    assert_array_equal(clusters, CLUSTERS)
    assert trials is None


def test_sum_chunks_is_elementwise_and_deterministic(dataset):
    def sum_chunk(chunk):
        return chunk.total_weight, chunk.X.multiply_transpose(chunk.y[None])[0]

    total_weight, products = dataset.sum_chunks(sum_chunk)
    assert total_weight == pytest.approx(WEIGHTS @ COUNTS)
    assert_allclose(products, Y @ X)
    assert_array_equal(dataset.sum_chunks(sum_chunk)[1], products)


def test_compute_gram_uses_only_the_requested_weights(dataset):
    assert_allclose(dataset.compute_gram(), X.T @ X)
    assert_allclose(dataset.compute_gram(lambda chunk: chunk.counts), (X.T * COUNTS) @ X)


def test_transforms_compose_and_do_not_modify_the_source(dataset):
    shifted = dataset.transform_chunks(lambda chunk: chunk._replace(y=chunk.y + 1))
    scaled = shifted.transform_chunks(lambda chunk: chunk._replace(y=chunk.y * 2))
    for source, expected in [(scaled, 2 * (Y + 1)), (shifted, Y + 1), (dataset, Y)]:
        assert_array_equal(source.gather_chunks(lambda chunk: (chunk.y,))[0], expected)


def test_select_columns_changes_the_coding(dataset):
    selected = dataset.select_columns(np.array([2, 0]))
    assert (selected.column_count, dataset.column_count) == (2, 3)
    assert_allclose(selected.compute_gram(), X[:, [2, 0]].T @ X[:, [2, 0]])


def test_probe_chunk_retains_constant_columns_and_reports_clusters(dataset):
    probe = dataset.get_probe_chunk()
    assert_allclose(probe.X.multiply_coefficients(np.eye(1, 3)), 1)
    assert probe.clusters.shape == (2, len(probe.y))


def test_sample_rows_is_reproducible_and_stratified(dataset):
    def read_rows(chunk):
        return chunk.y, chunk.offset, chunk.X.multiply_coefficients(np.eye(3))

    y, offset, columns = dataset.sample_rows(100).gather_chunks(read_rows)
    rows = y.astype(int)
    assert len(rows) == pytest.approx(100, abs=3)
    assert np.diff(rows, prepend=0, append=ROW_COUNT).max() <= 13
    assert_array_equal(offset, OFFSET[rows])
    assert_allclose(columns.T, X[rows])
    assert_array_equal(dataset.sample_rows(100).gather_chunks(read_rows)[0], y)


def test_sample_rows_includes_transforms(dataset):
    negated = dataset.transform_chunks(lambda chunk: chunk._replace(y=-1 - chunk.y))
    assert (negated.sample_rows(50).gather_chunks(lambda chunk: (chunk.y,))[0] < 0).all()


def test_an_error_in_a_task_propagates(dataset):
    def raise_error(chunk):
        raise gk.GlmkitError("invalid chunk")

    for run_pass in (dataset.map_chunks, dataset.sum_chunks):
        with pytest.raises(gk.GlmkitError, match="invalid chunk"):
            run_pass(raise_error)
