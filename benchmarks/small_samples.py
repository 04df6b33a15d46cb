"""Bias and interval coverage of maximum-likelihood and Firth fits in small samples.

    python benchmarks/small_samples.py [--samples 10000] [--sizes 20 50 200]

The model has a binary exposure (30%) with a log odds ratio of 1, two normal covariates and about 35% events.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import glmkit as gk

TRUE_COEFFICIENTS = np.array([-1.0, 1.0, 0.5, -0.5])


def fit_sample(rng, n):
    exposed = np.arange(n) < 0.3 * n
    X = np.column_stack([np.ones(n), exposed, rng.standard_normal((n, 2))])
    y = rng.random(n) < expit(X @ TRUE_COEFFICIENTS)
    for method, penalty in (("ML", None), ("Firth", "firth")):
        fit = gk.glm_arrays(X, y, "bernoulli", penalty=penalty)
        bounds, estimate = fit.compute_bounds(method="profile"), fit.params.iloc[1]
        finite = np.isfinite(estimate)
        yield {
            "n": n,
            "method": method,
            "failed": not fit.converged or np.isnan(bounds).any(),
            "not finite": not finite,
            "bias where finite": estimate - TRUE_COEFFICIENTS[1] if finite else np.nan,
            "profile coverage": bounds[1, 0] < TRUE_COEFFICIENTS[1] < bounds[1, 1],
            "Wald coverage": abs(estimate - TRUE_COEFFICIENTS[1]) < 1.959964 * fit.bse.iloc[1]
            if finite
            else np.nan,
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=10_000, help="for each size")
    parser.add_argument("--sizes", type=int, nargs="+", default=[20, 50, 200])
    args = parser.parse_args()
    warnings.simplefilter("ignore", gk.GlmkitWarning)
    rng = np.random.default_rng(0)
    rows = [row for n in args.sizes for _ in range(args.samples) for row in fit_sample(rng, n)]
    groups = pd.DataFrame(rows).set_index(["n", "method"]).astype(float).groupby(["n", "method"], sort=False)
    print(groups.mean().assign(failed=groups["failed"].sum().astype(int)).round(4).to_string())


if __name__ == "__main__":
    main()
