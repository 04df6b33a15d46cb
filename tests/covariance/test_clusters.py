"""The cluster jackknife and two-way clustering, against their definitions."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import glmkit as gk
from glmkit.cli import main
from glmkit.covariance import clusters

BIRTHS = gk.datasets.birthwt().assign(ward=lambda d: np.arange(len(d)) % 17)


def simulate_counts(sizes, seed=0):
    rng = np.random.default_rng(seed)
    ids = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    data = pd.DataFrame({"id": ids, "x": rng.normal(size=len(ids)), "g": rng.integers(5, size=len(ids))})
    return data.assign(y=rng.poisson(np.exp(data.x / 3 + rng.normal(0, 0.4, len(sizes))[ids])))


def build_matrix(data):
    return np.column_stack([np.ones(len(data)), data.x, np.eye(5)[data.g, 1:]])


def compute_poisson_jackknife(X, y, ids):
    mean = gk.glm_arrays(X, y, "poisson").predict().to_numpy()
    information, residuals = X.T @ (X * mean[:, None]), np.asarray(y) - mean
    changes = []
    for rows in pd.Series(ids).groupby(ids).indices.values():
        remainder = information - X[rows].T @ (X[rows] * mean[rows, None])
        changes.append(np.linalg.lstsq(remainder, X[rows].T @ residuals[rows], 1e-10)[0])
    changes = np.array(changes)
    return changes.T @ changes * (len(changes) - 1) / len(changes)


@pytest.mark.parametrize(
    "sizes",
    [[1, 2, 3, 5, 9, 40] * 8, [300, 900, 20, 3, 70] * 2, [45_000, 20_000, 600, 400, *[1, 3, 30] * 150]],
)
def test_default_is_the_jackknife_in_every_storage(sizes):
    data = simulate_counts(sizes)
    X = build_matrix(data)
    expected = compute_poisson_jackknife(X, data.y, data.id.to_numpy())
    fits = [gk.glm_arrays(stored, data.y, "poisson", cluster=data.id) for stored in (X, sparse.csr_array(X))]
    for fit in [*fits, gk.glm("y ~ x + factor(g)", data, "poisson", cluster="id")]:
        assert_allclose(fit.cov_params(), expected, 1e-5, 1e-12)


@pytest.mark.parametrize("cov", ["CR1", "CR3"])
@pytest.mark.parametrize("is_sorted", [True, False])
def test_partitions_and_several_passes_change_nothing(cov, is_sorted, monkeypatch):
    data = simulate_counts([1500, 400, *[1, 2, 7, 20] * 40])
    data = data.sort_values("id", ignore_index=True) if is_sorted else data
    data["period"] = np.arange(len(data)) % 31
    for cluster in ("id", ["id", "period"]):
        expected = gk.glm("y ~ x", data, "poisson", cluster=cluster, cov=cov)
        with monkeypatch.context() as patch:
            patch.setattr(clusters, "_MAX_PASS_CELLS", 1000)
            patch.setattr(clusters, "_MAX_BUCKET_CELLS", 300)
            fit = gk.glm("y ~ x", dd.from_pandas(data, npartitions=3), "poisson", cluster=cluster, cov=cov)
        assert_allclose(fit.cov_params(), expected.cov_params(), 1e-6)
        assert fit.model.cluster_counts == expected.model.cluster_counts


def test_jackknife_of_least_squares_equals_refits_without_each_cluster():
    fit = gk.glm("bwt ~ age + lwt", BIRTHS, "gaussian", cluster="ward")
    refits = [gk.glm("bwt ~ age + lwt", BIRTHS[BIRTHS.ward != ward], "gaussian") for ward in range(17)]
    changes = np.array([refit.params - fit.params for refit in refits])
    assert_allclose(fit.cov_params(), changes.T @ changes * 16 / 17, 1e-8)


@pytest.mark.parametrize("cluster_count", [12, 90])
def test_categorical_jackknife_follows_its_definition(cluster_count):
    ids = np.arange(189) % cluster_count
    fit = gk.glm("race ~ age + smoke", BIRTHS, "categorical", cluster=ids)
    scores, information = np.zeros((cluster_count, 6)), np.zeros((cluster_count, 6, 6))
    for row, mean, index in zip(BIRTHS.itertuples(), fit.predict().to_numpy()[:, 1:], ids):
        Z = np.kron(np.eye(2), [1, row.age, row.smoke])
        scores[index] += Z.T @ ((row.race == np.r_[2, 3]) - mean)
        information[index] += Z.T @ (np.diag(mean) - np.outer(mean, mean)) @ Z
    changes = np.linalg.solve(information.sum(axis=0) - information, scores[:, :, None])[:, :, 0]
    assert_allclose(fit.cov_params(), changes.T @ changes * (1 - 1 / cluster_count), 1e-5)


@pytest.mark.parametrize("size", [8, 40, 300])
def test_cluster_fixed_effects_leave_the_slope_its_jackknife(size):
    data = simulate_counts([size] * 12)
    X = np.column_stack([data.x, np.eye(12)[data.id]])
    with pytest.warns(gk.GlmkitWarning, match="single cluster"):
        fit = gk.glm("y ~ x + factor(id)", data, "poisson", cluster="id")
    assert_allclose(fit.bse["x"] ** 2, compute_poisson_jackknife(X, data.y, data.id.to_numpy())[0, 0], 1e-5)


@pytest.mark.parametrize("size", [2, 50])
def test_one_treated_cluster_is_never_significant(size):
    data = simulate_counts([size] * 30).assign(treated=lambda d: 1 * (d.id == 0))
    data["y"] += 50 * data.treated
    with pytest.warns(gk.GlmkitWarning, match="conservative"):
        fit = gk.glm("y ~ x + treated", data, "gaussian", cluster="id")
    assert 0.9 < fit.bse["treated"] / fit.params["treated"] < 1.1


def test_one_treated_cluster_has_the_same_error_in_any_basis_and_row_order():
    data = simulate_counts([700] * 30).assign(treated=lambda d: 1 * (d.id == 0), z=lambda d: d.x + d.g + 5)
    with pytest.warns(gk.GlmkitWarning, match="single cluster"):
        errors = [
            gk.glm(f"y ~ {terms} + treated", rows, "poisson", cluster="id").bse["treated"]
            for terms, rows in (("x + g", data), ("z + g", data.sort_values("y")))
        ]
    assert_allclose(*errors, 1e-6)


@pytest.mark.parametrize("cov", ["CR1", "CR3"])
def test_two_way_covariance_adds_the_dimensions_less_their_intersection(cov):
    data = simulate_counts([30] * 25).assign(period=lambda d: np.arange(len(d)) % 20)

    def fit_clusters(cluster):
        return gk.glm("y ~ x", data, "poisson", cluster=cluster, cov=cov)

    first, second, both = (fit_clusters(c).cov_params() for c in ("id", "period", 20 * data.id + data.period))
    fit = fit_clusters(["id", "period"])
    assert_allclose(fit.cov_params(), first + second - both, 1e-8)
    assert fit.model.df_test == 19
    assert "25 clusters by 20 clusters" in " ".join(str(fit).split())


def test_negative_two_way_variance_is_replaced_or_nan():
    first, second = np.divmod(np.arange(64) // 4, 4)
    data = {"y": (-1.0) ** (first + second) + first / 10, "first": first, "second": second}
    with pytest.warns(gk.GlmkitWarning, match="negative"):
        fit = gk.glm("y ~ 1", data, "gaussian", cluster=["first", "second"])
    assert_allclose(fit.bse, gk.glm("y ~ 1", data, "gaussian", cluster="first").bse)
    with pytest.warns(gk.GlmkitWarning, match="NaN"):
        fit = gk.glm("y ~ 1", data, "gaussian", cluster=["first", "second"], cov="CR1")
    assert fit.cov_params().iloc[0, 0] < 0 and fit.bse.isna().all()
    assert fit.predict(data, interval="confidence").std_error.isna().all()


def test_degrees_of_freedom_reach_every_result():
    fit = gk.glm("low ~ age + factor(race)", BIRTHS, "bernoulli", cluster="ward")
    critical = stats.t.ppf(0.975, 16)
    for table in (fit.tidy(), fit.marginal_effects()):
        assert_allclose(table.conf_high - table.estimate, critical * table.std_error)
        assert_allclose(table.p_value, 2 * stats.t.sf(abs(table.estimate / table.std_error), 16))
    for table in (fit.anova(), fit.hypothesis()):
        assert_allclose(table.p_value, stats.f.sf(table.statistic, table.df, 16))
    assert_allclose(fit.pairwise("race", adjust=None).p_value.iloc[0], fit.pvalues["factor(race)[T.2]"])
    prediction = fit.predict(BIRTHS.head(), scale="link", interval="confidence")
    assert_allclose(prediction.conf_high - prediction.estimate, critical * prediction.std_error)


def test_every_output_states_the_cluster_count(tmp_path, capsys):
    fit = gk.glm("low ~ smoke", BIRTHS, "bernoulli", cluster="ward")
    fit.save(tmp_path / "model.json")
    for text in (str(fit), fit.table().to_text(), str(gk.load(tmp_path / "model.json"))):
        assert "17 clusters" in " ".join(text.split())
    BIRTHS.to_csv(tmp_path / "births.csv", index=False)
    command = [
        "fit",
        str(tmp_path / "births.csv"),
        "low ~ smoke",
        "--family",
        "bernoulli",
        "--format",
        "json",
    ]
    for arguments, counts in (
        (["--cluster", "ward"], [17]),
        (["--cluster", "ward", "--cluster", "age"], [17, 24]),
    ):
        main([*command, *arguments])
        record = json.loads(capsys.readouterr().out)
        assert (record["cov"], record["n_clusters"], record["df_test"]) == ("CR3", counts, 16)
