"""Time, memory, passes and traffic of logistic fits on Dask, with 20 predictors.

python benchmarks/large_data.py parquet --rows 5000000 20000000   # needs 0.4 kB of disk for each row
python benchmarks/large_data.py traffic --rows 2000000            # on two local worker processes
python benchmarks/large_data.py dask-glm --rows 5000000           # needs dask-glm

The first two print the tables of docs/large-data.md.
"""

import argparse
import multiprocessing
import pickle
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from threadpoolctl import threadpool_limits

import glmkit as gk

PARTITION_ROWS = 250_000
NAMES = [f"x{j}" for j in range(20)]
FORMULA = "y ~ " + " + ".join(NAMES)
PENALTIES = {"ML": None, "Firth": "firth"}


def simulate_partition(index, row_count=PARTITION_ROWS):
    rng = np.random.default_rng(index)
    X = rng.standard_normal((len(NAMES), row_count))
    eta = np.linspace(-0.4, 0.4, len(NAMES)) @ X - 0.5
    return X, (rng.random(row_count) < 1 / (1 + np.exp(-eta))).astype(np.int8)


def write_partitions(directory, row_count):
    def write_partition(index):
        X, y = simulate_partition(index)
        path = Path(directory, f"part-{index:05}.parquet")
        pq.write_table(pa.table([*X, y], [*NAMES, "y"]), path, use_dictionary=False, compression="none")
        return path

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(write_partition, range(row_count // PARTITION_ROWS)))


def fit_files(files, penalty):
    start_time = time.perf_counter()
    fit = gk.glm(FORMULA, dd.read_parquet(files), "bernoulli", penalty=penalty)
    seconds = time.perf_counter() - start_time
    assert fit.converged and fit.nobs == len(files) * PARTITION_ROWS
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return seconds, peak, fit.observations.dataset.partitions.pass_count


def benchmark_parquet(sizes, directory):
    """Run each fit in a new process, so that the peak memory is that fit's alone."""
    files = write_partitions(directory, max(sizes))
    print("| Rows | Method | Seconds | Per million rows | Peak memory | Passes |\n|---|---|---|---|---|---|")
    for row_count in sizes:
        for method, penalty in PENALTIES.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                seconds, peak, passes = pool.submit(
                    fit_files, files[: row_count // PARTITION_ROWS], penalty
                ).result()
            print(
                f"| {row_count:,} | {method} | {seconds:.1f} | {seconds / row_count * 1e6:.2f} | "
                f"{peak / 1e9:.2f} GB | {passes} |",
                flush=True,
            )


def measure_traffic(sizes, directory):
    """The pickled size of every task that passes send and of every result, without Dask's own messages."""
    from distributed import Client, LocalCluster

    files = write_partitions(directory, sizes[0])
    settings = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 2, "threads_per_worker": 1}
    with LocalCluster(**settings) as cluster, Client(cluster) as client:
        submit, passes = client.map, []

        def record_map(function, *args, **keywords):
            futures = submit(function, *args, **keywords)
            if "pickled_task" in keywords:
                passes.append(
                    (
                        len(keywords["pickled_task"]) * len(futures),
                        futures * (function.__name__ == "_run_on_worker"),
                    )
                )
            return futures

        client.map = record_map
        print("| Method | Rounds | Tasks sent | Results returned |\n|---|---|---|---|")
        for method, penalty in PENALTIES.items():
            passes.clear()
            fit_files(files, penalty)
            sent = sum(size for size, _ in passes)
            received = sum(len(pickle.dumps(r)) for _, futures in passes for r in client.gather(futures))
            print(
                f"| {method} | {len(passes)} | {sent / len(files) / 1e3:.0f} kB | "
                f"{received / len(files) / 1e3:.0f} kB |"
            )


def benchmark_dask_glm(sizes, directory):
    from dask_glm.algorithms import newton
    from dask_glm.families import Logistic

    parts = [simulate_partition(index) for index in range(sizes[0] // PARTITION_ROWS)]
    X = da.concatenate(
        [da.from_array(np.c_[np.ones(PARTITION_ROWS), x.T], chunks=-1) for x, _ in parts]
    ).persist()
    y = da.concatenate([da.from_array(y.astype(float), chunks=-1) for _, y in parts]).persist()
    solvers = {
        "glmkit": lambda: gk.glm_arrays(X, y, "bernoulli").params.to_numpy(),
        "dask-glm": lambda: newton(X, y, family=Logistic),
    }
    threadpool_limits(1, "blas")  # Dask's threads fill the cores; with BLAS's too, dask-glm is far slower
    best_times, coefficients = dict.fromkeys(solvers, np.inf), {}
    for _ in range(2):
        for name, solve in solvers.items():
            start_time = time.perf_counter()
            coefficients[name] = solve()
            best_times[name] = min(best_times[name], time.perf_counter() - start_time)
    print(
        f"glmkit {best_times['glmkit']:.2f} s, dask-glm {best_times['dask-glm']:.2f} s: "
        f"{best_times['dask-glm'] / best_times['glmkit']:.1f} times as fast; coefficients differ by "
        f"{np.abs(coefficients['glmkit'] - coefficients['dask-glm']).max():.0e}"
    )


if __name__ == "__main__":
    cases = {"parquet": benchmark_parquet, "traffic": measure_traffic, "dask-glm": benchmark_dask_glm}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", choices=cases)
    parser.add_argument(
        "--rows", type=int, nargs="+", default=[5_000_000], help=f"multiples of {PARTITION_ROWS}"
    )
    arguments = parser.parse_args()
    if any(count <= 0 or count % PARTITION_ROWS for count in arguments.rows):
        parser.error(f"--rows must be positive multiples of {PARTITION_ROWS}")
    with tempfile.TemporaryDirectory(prefix="glmkit-benchmark-") as directory:
        cases[arguments.case](arguments.rows, directory)
