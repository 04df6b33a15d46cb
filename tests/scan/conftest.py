import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import glmkit as gk
from glmkit.errors import collect_warnings
from glmkit.scan.single import ScanModel


@pytest.fixture
def simulate_cohort():
    def simulate(seed=0, row_count=300, family="bernoulli"):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame(
            {
                "age": rng.normal(50, 10, row_count),
                "site": rng.choice(list("abc"), row_count),
                "trials": rng.integers(1, 4, row_count).astype(float),
                "sampling": rng.lognormal(0, 0.5, row_count),
                "shift": rng.normal(0, 0.3, row_count),
                "clinic": rng.integers(0, 25, row_count),
            }
        )
        eta = (data["age"].to_numpy() - 50) / 20 - 0.7
        responses = {
            "bernoulli": rng.random(row_count) < expit(eta),
            "poisson": rng.poisson(np.exp(eta)),
            "gaussian": 100 + eta + rng.standard_normal(row_count),
        }
        return data.assign(y=responses[family].astype(float))

    return simulate


@pytest.fixture
def run_scan():
    def run(*arguments, **options):
        with collect_warnings():
            return gk.scan(*arguments, **options)

    return run


@pytest.fixture
def single_fits(monkeypatch):
    """The problems that took the single-fit path."""
    problems, fit_problem = [], ScanModel.fit_problem

    def record_problem(self, problem, record):
        problems.append(problem)
        fit_problem(self, problem, record)

    monkeypatch.setattr(ScanModel, "fit_problem", record_problem)
    return problems


@pytest.fixture
def assert_equals_fit():
    def compare(row, formula, data, family, term, method=None, **options):
        with collect_warnings():
            fit = gk.glm(formula, data, family, **options)
            estimate, label = fit.params[term], f"{row.name}: {row['status']} {row['note']}"
            assert row["n"] == fit.nobs, label
            if np.isnan(estimate):
                assert row["status"] in ("constant", "aliased", "undetermined"), label
                assert row[["estimate", "conf_low", "p_value", "q_value"]].isna().all(), label
                return
            method = method if np.isfinite(estimate) else None
            index = fit.params.index.get_loc(term)
            p_value = fit.model.compute_p_values(fit.compute_test_statistics(method))[index]
            expected = [estimate, fit.bse[term], *fit.conf_int(method=method).loc[term], p_value]
        assert row["status"] == ("ok" if np.isfinite(estimate) else "separated"), label
        assert row["method"] == fit.resolve_interval_method(method), label
        actual = row[["estimate", "std_error", "conf_low", "conf_high", "p_value"]].to_numpy(float)
        unit = np.append(np.full(4, np.nan_to_num(fit.bse[term], nan=1.0)), 1.0)
        assert_allclose(actual / unit, expected / unit, rtol=1e-6, atol=1e-6, err_msg=label)

    return compare
