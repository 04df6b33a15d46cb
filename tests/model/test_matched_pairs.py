"""Analyses of 1:1 matched pairs, whose conditional likelihood is that of the differences within pairs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import glmkit as gk

EXPOSED_CASE_COUNT, EXPOSED_CONTROL_COUNT = 11, 4  # of the discordant pairs
EXPOSURES = [[1, 0]] * EXPOSED_CASE_COUNT + [[0, 1]] * EXPOSED_CONTROL_COUNT + [[1, 1], [0, 0]] * 3
PAIRS = pd.DataFrame({"x": np.ravel(EXPOSURES), "y": [1, 0] * len(EXPOSURES)}).assign(
    pair=lambda data: data.index // 2, z=lambda data: np.random.default_rng(0).normal(0, 0.1, len(data))
)
FORMULA = "y ~ x + strata(pair)"


def test_lasso_satisfies_the_optimality_conditions():
    alpha, columns = 2.0, PAIRS[["x", "z"]].to_numpy()
    fit = gk.glm(f"{FORMULA} + z", PAIRS, "bernoulli", penalty=gk.ElasticNet(alpha, standardize=False))
    differences = columns[::2] - columns[1::2]
    score = special.expit(-differences @ fit.params.to_numpy()) @ differences
    assert fit.params["x"] > 0 and fit.params["z"] == 0
    assert score[0] == pytest.approx(alpha) and abs(score[1]) < alpha


def test_exact_inference_is_the_binomial_test_of_discordant_pairs():
    result = gk.glm(FORMULA, PAIRS, "bernoulli").odds_ratios(variables="x", method="exact")
    test = stats.binomtest(EXPOSED_CASE_COUNT, EXPOSED_CASE_COUNT + EXPOSED_CONTROL_COUNT)
    odds = np.exp(special.logit([test.statistic, *test.proportion_ci()]))
    assert_allclose(result[["odds_ratio", "conf_low", "conf_high", "p_value"]], [[*odds, test.pvalue]], 1e-6)


def test_sensitivity_table_has_the_conditional_estimates():
    frame = gk.glm(FORMULA, PAIRS, "bernoulli").sensitivity_table().to_frame()
    estimates = frame[frame.status != "reference"].set_index("model").estimate
    # Firth's penalty and the log-F(1, 1) prior both add one half to each count.
    for model, added in {"Maximum likelihood": 0, "Exact": 0, "Firth": 0.5, "Log-F(1, 1)": 0.5}.items():
        assert estimates[model] == pytest.approx(
            (EXPOSED_CASE_COUNT + added) / (EXPOSED_CONTROL_COUNT + added)
        )
