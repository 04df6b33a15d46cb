"""Ordinal data, and a direct implementation of the cumulative link model to compare with."""

import numpy as np
import pandas as pd
from scipy import stats

DISTRIBUTIONS = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}


def simulate_ordinal(link="logit", row_count=240, level_count=4, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=row_count), "z": rng.uniform(-2, 2, row_count)})
    data["g"] = rng.choice(list("abc"), row_count)
    latent = data.x - data.z / 2 + (data.g == "b") + DISTRIBUTIONS[link].rvs(size=row_count, random_state=rng)
    return data.assign(
        y=pd.qcut(latent, level_count, labels=False),
        count=rng.integers(1, 4, row_count),
        w=rng.uniform(0.5, 2, row_count),
        site=np.arange(row_count) % 12,
    )


def build_design(data):
    """The columns of ``y ~ x + z + g``."""
    return np.column_stack([data.x, data.z, data.g == "b", data.g == "c"])


def get_parameters(fit):
    return np.append(fit.params, fit.thresholds)


def compute_probabilities(parameters, X, link="logit", offset=0.0):
    coefficients, thresholds = np.split(parameters, [X.shape[1]])
    cumulative = DISTRIBUTIONS[link].cdf(thresholds - (X @ coefficients + offset)[:, None])
    return np.diff(cumulative, prepend=0, append=1)


def compute_log_likelihoods(parameters, X, y, link="logit", offset=0.0):
    with np.errstate(invalid="ignore"):  # a numerical optimizer tries thresholds that are out of order
        return np.log(compute_probabilities(parameters, X, link, offset)[np.arange(len(y)), y])


def differentiate(function, point, step=1e-5):
    """Central differences, with the parameters on the last axis."""
    shifts = step * np.eye(len(point))
    return np.stack([(function(point + s) - function(point - s)) / (2 * step) for s in shifts], axis=-1)


def compute_hessian(function, point):
    return differentiate(lambda inner: differentiate(function, inner, 1e-4), point, 1e-4)


def compute_covariance(fit, X, y, link="logit"):
    hessian = compute_hessian(lambda p: compute_log_likelihoods(p, X, y, link).sum(), get_parameters(fit))
    return np.linalg.inv(-hessian)
