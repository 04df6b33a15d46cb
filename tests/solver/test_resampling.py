import numpy as np
import pytest
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.solver.resampling import refit_with_weights


@pytest.mark.parametrize("family", ["bernoulli", "poisson", "gaussian", "categorical"])
def test_batch_solves_only_problems_with_a_unique_estimate(family):
    rng, row_count = np.random.default_rng(0), 300
    X = np.column_stack([np.ones(row_count), rng.normal(size=row_count), np.arange(row_count) < 40])
    y = rng.integers(3 if family == "categorical" else 2, size=row_count)
    weights = rng.poisson(1.0, (6, row_count)) * 1.0
    weights[4, :40], weights[5] = 0, 0  # an empty column, and no rows

    def read_weights(chunk, indices):
        return weights[indices, chunk.start : chunk.start + len(chunk.y)]

    fit = gk.glm_arrays(X, y, family)
    refits = refit_with_weights(fit.specification, fit.estimate, read_weights, len(weights), 1e-4)
    assert refits.is_solved.tolist() == [True] * 4 + [False] * 2
    for coef, row_weights in zip(refits.coef[:4], weights):
        assert_allclose(coef, gk.glm_arrays(X, y, family, weights=row_weights).estimate.coef, atol=1e-8)
    single_fits = dict(refits.single_fits)
    assert single_fits[4].basis.aliased.tolist() == [2] and single_fits[5] is None


def test_a_penalty_that_scales_with_the_dispersion_keeps_its_weight():
    rng = np.random.default_rng(0)
    X, y = np.column_stack([np.ones(40), rng.normal(size=40)]), rng.negative_binomial(1, 0.1, 40)
    weights = rng.integers(1, 4, (1, 40)) * 1.0
    fit = gk.glm_arrays(X, y, "quasipoisson", penalty=gk.LogF(10))
    refits = refit_with_weights(fit.specification, fit.estimate, lambda _, indices: weights[indices], 1, 1e-4)
    [coef] = [estimate.coef for _, estimate in refits.single_fits] or refits.coef
    expected = gk.glm_arrays(X, y, "quasipoisson", penalty=gk.LogF(10), weights=weights[0])
    assert_allclose(coef, expected.estimate.coef, atol=1e-6)
