"""What results assume of every `CovarianceEstimator` and linearization. To cover another, add a line."""

import pickle
from functools import partial

import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose
from simulated import simulate

import glmkit as gk
from glmkit.covariance.scores import assign_groups, linearize_estimate, reduce_scores, sum_group_scores
from glmkit.design.packing import unpack_information

ESTIMATORS = {
    "model": {},
    **{name: {"cov": name} for name in ("HC0", "HC1", "HC2", "HC3")},
    "CR1": {"cov": "CR1", "cluster": "site"},
    "CR3": {"cluster": "site"},
    "two-way": {"cluster": ["site", "period"]},
    "survey": {"survey": gk.Survey(weights="w", psu="site")},
}
# By name: the simulated family and link, any further terms, and the options of the fit.
MODELS = {
    "logit": (("bernoulli", "logit"), "", {"family": "bernoulli"}),
    "gamma": (("gamma", "log"), "", {"family": "gamma", "link": "log"}),
    "categorical": (("categorical", "logit"), "", {"family": "categorical"}),
    "ordinal": (("categorical", "logit"), "", {"family": "ordinal"}),
}
GROUPED_MODELS = {
    "gee": (("bernoulli", "logit"), "", {"family": "bernoulli", "correlation": "exchangeable"}),
    "conditional": (("bernoulli", "logit"), " + strata(set)", {"family": "bernoulli"}),
}


def simulate_design(model):
    rng, data = np.random.default_rng(0), simulate(*(MODELS | GROUPED_MODELS)[model][0])
    index = np.arange(len(data))
    return data.assign(u=rng.normal(size=len(data)), v=rng.normal(size=len(data))).assign(
        site=index // 10, set=index // 5, period=index % 23, row=index
    )


def fit_design(model, data, **options):
    _, terms, model_options = (MODELS | GROUPED_MODELS)[model]
    return gk.glm(f"y ~ u + v{terms}", data, **model_options, **options)


@pytest.fixture(params=ESTIMATORS)
def options(request):
    return ESTIMATORS[request.param]


@pytest.mark.filterwarnings("ignore:The two-way variance was negative")
@pytest.mark.parametrize("model", MODELS)
class TestEstimator:
    def test_covariance_is_positive_definite_with_positive_degrees_of_freedom(self, model, options):
        fit = fit_design(model, simulate_design(model), **options)
        covariance = fit.model.covariance
        assert covariance.shape == (len(fit.model.coef),) * 2
        assert_allclose(covariance, covariance.T, 1e-10)
        assert np.linalg.eigvalsh(covariance).min() > 0 and fit.model.df_test > 0

    def test_row_order_origins_and_units_change_nothing(self, model, options):
        data = simulate_design(model)
        moved = data.sample(frac=1, random_state=0).assign(u=lambda d: 1e3 * d.u + 1e7)
        expected, actual = (fit_design(model, each, **options) for each in (data, moved))
        assert_allclose(actual.bse.loc["u"] * 1e3, expected.bse.loc["u"], 1e-5)
        assert_allclose(actual.pvalues.loc["v"], expected.pvalues.loc["v"], 1e-5)

    def test_partitions_change_nothing(self, model, options):
        data = simulate_design(model).sample(frac=1, random_state=0, ignore_index=True)
        expected, actual = (fit_design(model, each, **options) for each in (data, dd.from_pandas(data, 2)))
        assert_allclose(actual.cov_params(), expected.cov_params(), 1e-5, 1e-10)
        assert actual.model.df_test == expected.model.df_test

    def test_copies_keep_the_inference(self, model, options, tmp_path):
        fit = fit_design(model, simulate_design(model), **options)
        fit.save(tmp_path / "model.json")
        for copy in (gk.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
            assert_allclose(copy.conf_int(), fit.conf_int())
            assert str(copy) == str(fit)


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
@pytest.mark.parametrize("model", MODELS | GROUPED_MODELS)
def test_linearization_adds_up_to_the_score_and_the_information(model):
    estimate = fit_design(model, simulate_design(model), cluster="site").estimate
    dataset, linearization = linearize_estimate(estimate)

    def sum_chunk(chunk):
        rows = linearization.linearize_chunk(chunk)
        score, weight = rows.apply_counts(rows.score), rows.apply_counts(rows.weight)
        return rows.X.multiply_transpose(score).reshape(1, -1), rows.X.compute_gram(weight)

    score, grams = dataset.sum_chunks(sum_chunk)
    information = unpack_information(
        linearization.coding.reduce_matrices(grams), linearization.predictor_count
    )
    gradient = estimate.likelihood.evaluate(estimate.coef[None]).gradient
    assert_allclose(reduce_scores(linearization, score), -gradient, atol=1e-6)
    assert_allclose(information[0], estimate.information, 1e-6, 1e-6)
    sites, sums = sum_group_scores(estimate, lambda chunk: chunk.clusters)
    assert sites.tolist() == list(range(30))
    assert_allclose(sums.sum(axis=0), 0, atol=1e-5)


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
@pytest.mark.parametrize(
    "model, unit",
    [*((model, "row") for model in MODELS), ("conditional", "set")],
)
@pytest.mark.parametrize("cov, clustered_cov, power", [("HC0", "CR1", 1), ("HC3", "CR3", -1)])
def test_clusters_of_one_unit_give_the_sandwich_of_units(model, unit, cov, clustered_cov, power):
    data = simulate_design(model)
    clustered = fit_design(model, data, cov=clustered_cov, cluster=unit)
    [count] = clustered.model.cluster_counts
    expected = fit_design(model, data, cov=cov).cov_params() * (count / (count - 1)) ** power
    assert_allclose(clustered.cov_params(), expected, 1e-6)


@pytest.mark.parametrize("model", MODELS | GROUPED_MODELS)
def test_jackknife_solves_each_clusters_system(model):
    fit = fit_design(model, simulate_design(model), cluster="site")
    dataset, linearization = linearize_estimate(fit.estimate)

    def sum_site(site, chunk):
        rows = linearization.linearize_chunk(chunk)
        in_site = assign_groups(rows, chunk.clusters) == site
        score = rows.X.multiply_transpose(rows.score * in_site)
        return score.reshape(1, -1), rows.X.compute_gram(rows.weight * in_site)

    changes = []
    for site in range(30):
        score, grams = dataset.sum_chunks(partial(sum_site, site))
        grams = linearization.coding.reduce_matrices(grams)
        remainder = fit.estimate.information - unpack_information(grams, linearization.predictor_count)[0]
        changes.append(np.linalg.solve(remainder, reduce_scores(linearization, score)[0]))
    assert_allclose(fit.model.covariance, np.transpose(changes) @ changes * 29 / 30, 1e-6, 1e-12)
