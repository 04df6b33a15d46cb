"""Are a scan's p-values uniform for rare exposures that have no effect, with one case for 100 controls?

    python benchmarks/scan_null.py [--rows N] [--exposures M] [--seed S]

For each number of carriers, this prints the fraction of p-values below each level, over that level: 1 is
uniform, and less is conservative. With few expected cases among the carriers the statistic is nearly
discrete, so no test can be uniform. The exit status is 1 if Firth's test rejects too often at any level, or
too seldom where at least ten exposed cases are expected.
"""

import argparse
import sys

import numpy as np
import pandas as pd
from scipy import optimize, sparse, special, stats

import glmkit as gk
from glmkit.errors import collect_warnings

CASE_FRACTION = 1 / 101
LEVELS = np.array([0.05, 0.01, 0.001])
METHODS = {"Firth, profile": {"penalty": "firth"}, "maximum likelihood, Wald": {"method": "wald"}}


def simulate_cohort(rng, row_count):
    data = pd.DataFrame({"age": rng.standard_normal(row_count), "sex": rng.integers(0, 2, row_count)})
    eta = 0.5 * data["age"] + 0.3 * data["sex"]
    intercept = optimize.brentq(lambda value: special.expit(eta + value).mean() - CASE_FRACTION, -20, 0)
    return data.assign(case=rng.random(row_count) < special.expit(eta + intercept))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=40_400)
    parser.add_argument("--exposures", type=int, default=5000, help="for each number of carriers")
    parser.add_argument("--carriers", type=int, nargs="+", default=[100, 300, 1010])
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng = np.random.default_rng(args.seed)
    data, is_calibrated = simulate_cohort(rng, args.rows), True
    print(
        f"{'carriers':>8}  {'method':<26}{'tests':>6}"
        + "".join(f"{level:>8}" for level in LEVELS)
        + "  KS distance"
    )
    for carrier_count in args.carriers:
        shape, density = (args.rows, args.exposures), carrier_count / args.rows
        exposures = sparse.random_array(shape, density=density, format="csc", rng=rng).astype(bool)
        for name, options in METHODS.items():
            with collect_warnings():
                results = gk.scan("case ~ age + sex", data, "bernoulli", exposures=exposures, **options)
            p_values = results["p_value"].dropna().to_numpy()
            rejections = (p_values[:, None] < LEVELS).sum(axis=0)
            ratios = "".join(f"{ratio:8.2f}" for ratio in rejections / len(p_values) / LEVELS)
            distance = stats.kstest(p_values, "uniform").statistic
            print(f"{carrier_count:8}  {name:<26}{len(p_values):6}{ratios}{distance:13.3f}", flush=True)
            if "penalty" in options:
                low, high = stats.binom.interval(0.999, len(p_values), LEVELS)
                low *= carrier_count * CASE_FRACTION >= 9.99
                is_calibrated &= bool(((low <= rejections) & (rejections <= high)).all())
    return 0 if is_calibrated else 1


if __name__ == "__main__":
    sys.exit(main())
