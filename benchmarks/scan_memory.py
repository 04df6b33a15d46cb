"""Does a scan of 200,000 rows by 20,000 exposures from disk stay within 2 GB of memory?

    python benchmarks/scan_memory.py [--rows N] [--exposures M] [--order C] [--firth] [--directory PATH]

This writes a temporary int8 file of rows × exposures bytes, scans its memory map, and prints the process's
peak resident memory, mapped pages included. The exit status is 1 if that exceeds 2 GB.
It needs Linux or macOS.
"""

import argparse
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

import glmkit as gk

MAX_BYTES = 2e9


def write_exposures(path, rng, shape, order, frequency):
    """Write the file a line at a time, so that writing does not set the peak."""
    line_count, length = shape if order == "C" else shape[::-1]
    with path.open("wb") as file:
        for _ in range(line_count):
            line = np.zeros(length, np.int8)
            line[rng.integers(0, length, rng.binomial(length, frequency))] = 1
            file.write(line)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--exposures", type=int, default=20_000)
    parser.add_argument("--covariates", type=int, default=4)
    parser.add_argument("--frequency", type=float, default=0.002, help="the fraction of rows that is exposed")
    parser.add_argument(
        "--order", choices=["F", "C"], default="F", help="F stores each exposure contiguously"
    )
    parser.add_argument("--firth", action="store_true")
    parser.add_argument("--directory", help="for the temporary file")
    args = parser.parse_args()
    rng, shape = np.random.default_rng(0), (args.rows, args.exposures)
    data = pd.DataFrame(rng.standard_normal((args.rows, args.covariates))).add_prefix("x")
    data["case"] = rng.random(args.rows) < special.expit(0.5 * data["x0"] - 2.5)
    with tempfile.TemporaryDirectory(dir=args.directory) as directory:
        path = Path(directory, "exposures.int8")
        write_exposures(path, rng, shape, args.order, args.frequency)
        exposures, start = np.memmap(path, np.int8, "r", shape=shape, order=args.order), time.process_time()
        penalty = "firth" if args.firth else None
        results = gk.scan("case ~ .", data, "bernoulli", exposures=exposures, penalty=penalty, method="wald")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{args.rows:,} rows by {args.exposures:,} exposures: {results['status'].value_counts().to_dict()}")
    print(f"peak memory {peak / 1e9:.2f} GB, {time.process_time() - start:.0f} s of CPU")
    return 0 if peak <= MAX_BYTES else 1


if __name__ == "__main__":
    sys.exit(main())
