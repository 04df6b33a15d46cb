"""Seeded data for every family and link."""

import numpy as np
import pandas as pd
from scipy import special

# Each with an intercept and a spread of η that keep the mean well inside its range.
MODELS = {
    ("bernoulli", "logit"): (-0.4, 0.6),
    ("bernoulli", "probit"): (-0.2, 0.4),
    ("bernoulli", "cloglog"): (-0.6, 0.4),
    ("bernoulli", "log"): (-1.3, 0.15),
    ("bernoulli", "identity"): (0.5, 0.05),
    ("gaussian", "identity"): (1.0, 1.0),
    ("gaussian", "log"): (2.0, 0.2),
    ("poisson", "log"): (0.8, 0.4),
    ("poisson", "identity"): (9.0, 0.8),
    ("poisson", "sqrt"): (3.0, 0.2),
    ("categorical", "logit"): (0.0, 0.5),
    ("gamma", "inverse"): (1.0, 0.08),
    ("gamma", "log"): (0.5, 0.3),
    ("inverse_gaussian", "inverse_square"): (1.0, 0.08),
    ("inverse_gaussian", "log"): (0.0, 0.2),
    ("negative_binomial", "log"): (1.2, 0.4),
    ("quasipoisson", "log"): (1.2, 0.4),
    ("quasibinomial", "logit"): (0.3, 0.6),
}
MEANS = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: 1 - np.exp(-np.exp(eta)),
    "log": np.exp,
    "identity": lambda eta: eta,
    "sqrt": np.square,
    "inverse": lambda eta: 1 / eta,
    "inverse_square": lambda eta: eta**-0.5,
}
FORMULA = "y ~ x + z + g"


def simulate(family, link, n=300, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {"x": rng.uniform(-2, 2, n), "z": rng.uniform(-2, 2, n), "g": rng.choice(list("abcd"), n)}
    )
    centre, spread = MODELS[family, link]
    eta = centre + spread * (data.x - data.z / 2 + (data.g == "b")).to_numpy()
    mean = MEANS[link](eta)
    draw = {
        "bernoulli": lambda: 1.0 * (rng.random(n) < mean),
        "quasibinomial": lambda: rng.beta(3 * mean, 3 * (1 - mean)),
        "gaussian": lambda: mean + rng.standard_normal(n),
        "poisson": lambda: rng.poisson(mean),
        "categorical": lambda: (np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(n, 3))).argmax(axis=1),
        "gamma": lambda: rng.gamma(4, mean / 4),
        "inverse_gaussian": lambda: rng.wald(mean, 6),
    }.get(family, lambda: rng.poisson(rng.gamma(2, mean / 2)))
    return data.assign(y=draw(), count=rng.integers(0, 4, n), w=rng.uniform(0.5, 2, n))


def design(data):
    dummies = [data.g == level for level in "bcd"]
    return np.column_stack([np.ones(len(data)), data.x, data.z, *dummies])


def flat(result):
    """A per-coefficient result in class order."""
    return np.asarray(result).ravel(order="F")


def ten_rows():
    columns = {
        "x": np.arange(1.0, 11),
        "y": [1, 0, 0, 1, 0, 0, 1, 1, 0, 1],
        "k": [0, 2, 1, 1, 4, 3, 6, 5, 9, 8],
    }
    return pd.DataFrame(columns).assign(g=list("uvwuvwuvwu"))
