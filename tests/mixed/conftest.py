import numpy as np
import pandas as pd
import pytest
from scipy import special


def simulate_groups(family, group_count=30, size=6, sd=1.0, seed=0, is_balanced=False):
    """Simulate groups with a row-level ``x`` and a group-level ``arm``, in shuffled order."""
    rng = np.random.default_rng(seed)
    sizes = np.full(group_count, size) if is_balanced else rng.integers(1, 2 * size, group_count)
    codes = rng.permutation(np.repeat(np.arange(group_count), sizes))
    x, arm = rng.standard_normal(len(codes)), codes % 2
    eta = 0.2 + 0.5 * x - 0.6 * arm + sd * rng.standard_normal(group_count)[codes]
    y = {
        "bernoulli": lambda: rng.binomial(1, special.expit(eta)),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "negative_binomial": lambda: rng.poisson(np.exp(eta + 1) * rng.gamma(2, 0.5, len(eta))),
        "gaussian": lambda: eta + 0.8 * rng.standard_normal(len(eta)),
    }[family]()
    return pd.DataFrame({"y": y, "x": x, "arm": arm, "site": [f"site{code:03}" for code in codes]})


@pytest.fixture(scope="session")
def simulate():
    return simulate_groups
