import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from glmkit.scan.table import compute_p_values, compute_q_values


def test_q_values_adjust_only_the_tests_that_exist():
    p_values = np.random.default_rng(0).random(50) ** 3
    p_values[::7], p_values[1] = np.nan, p_values[2]
    q_values, exists = compute_q_values(p_values), ~np.isnan(p_values)
    assert_allclose(q_values[exists], stats.false_discovery_control(p_values[exists]))
    assert np.isnan(q_values[~exists]).all()


@pytest.mark.parametrize(("statistic", "df"), [(2, 5), (60, np.inf), (38, 1e6), (-300, 2000), (1e9, 50)])
def test_the_logarithm_of_p_does_not_underflow(statistic, df):
    log_density, size = (stats.norm if np.isinf(df) else stats.t(df)).logpdf, abs(statistic)
    width = 1 / size + size / df
    area, _ = integrate.quad(lambda u: np.exp(log_density(size + u * width) - log_density(size)), 0, np.inf)
    expected = -(log_density(size) + np.log(2 * area * width)) / np.log(10)
    assert_allclose(
        compute_p_values(np.array([statistic], float), np.array([df], float))[1], expected, rtol=1e-9
    )
