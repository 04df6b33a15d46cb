"""Time every model, analysis, reader and command of glmkit, through each interface.

    python benchmarks/suite.py [PATTERN ...] [--rows N ...] [--cpu]

A pattern such as "fit/ordinal/*" or "*/margins" selects workloads. The data have unequal groups, rare levels,
missing values and a factor of 200 levels. Memory is the peak of Python's and NumPy's allocations beyond the
input, and for a command the peak resident size. Growth compares the last size with the one before it.
A peer gets complete rows in memory, as a table or a finished matrix, whichever interface glmkit uses.

PEER_PYTHON names an interpreter that has peer-requirements.txt installed; without it no peer is timed. It
runs these files too, which therefore import on first use and keep to the syntax of Python 3.13. The exit
status is 1 if a workload fails, or if its result differs from a peer's.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from fnmatch import fnmatch
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from peers import PEERS
from sample import Sample
from workloads import Workload, generate_workloads, run_command

PEER_TOLERANCE = 5e-3  # limited by the peers' convergence criteria


class Measurement(NamedTuple):
    seconds: float
    value: float | None
    megabytes: float = 0.0


def get_cpu_seconds() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def measure_workload(workload: Workload, sample: Sample, args: argparse.Namespace) -> Measurement:
    """Time the faster of two runs. One long run is enough, unless it imported modules or built its data."""
    clock, durations, was_cold = get_cpu_seconds if args.cpu else time.perf_counter, [], False
    while len(durations) < 2 and (was_cold or sum(durations) < 2):
        prepared = workload.prepare(sample)
        cache_sizes, start_time = (len(sys.modules), len(vars(sample))), clock()
        result = workload.run(prepared)
        durations.append(clock() - start_time)
        was_cold = cache_sizes != (len(sys.modules), len(vars(sample)))
    value, peak_bytes = result if isinstance(result, float) else None, 0
    if workload.run is run_command:
        peak_bytes = result
    elif not args.peers and not args.no_memory:
        prepared = workload.prepare(sample)
        tracemalloc.start()
        try:
            workload.run(prepared)
            peak_bytes = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    return Measurement(min(durations), value, peak_bytes / 1e6)


def measure_sizes(workload: Workload, samples: list[Sample], args: argparse.Namespace) -> list[Measurement]:
    """Measure at each size, until linear growth would exceed ``--max-seconds``."""
    results = [measure_workload(workload, samples[0], args)]
    for previous, sample in pairwise(samples):
        if results[-1].seconds * sample.row_count / previous.row_count > args.max_seconds:
            break
        results.append(measure_workload(workload, sample, args))
    return results


def find_peer_pattern(name: str) -> str | None:
    return next((pattern for pattern in PEERS if fnmatch(name, pattern)), None)


def measure_peers(
    names: list[str], samples: list[Sample], args: argparse.Namespace
) -> dict[str, list[Measurement]]:
    patterns = dict.fromkeys(filter(None, map(find_peer_pattern, names)))
    if args.peers:
        return {pattern: measure_sizes(PEERS[pattern][1], samples, args) for pattern in patterns}
    if not patterns or not (interpreter := os.environ.get("PEER_PYTHON")):
        return {}
    output = samples[0].directory / "peers.json"
    subprocess.run([interpreter, __file__, *sys.argv[1:], "--peers", output], check=True, stdout=sys.stderr)
    return {
        pattern: [Measurement(*each) for each in results]
        for pattern, results in json.loads(output.read_text()).items()
    }


def format_sizes(values: list[float], size_count: int) -> list[str]:
    """Format the value at each size, and the growth. Zero means that it was not measured."""
    cells = [f"{value:,.{int(value < 10)}f}" if value else "" for value in values]
    growth = f"{values[-1] / values[-2]:.1f}x" if len(values) > 1 and values[-2] else ""
    return [*cells, *["skipped"] * (size_count - len(values)), growth]


def format_cells(results: list[Measurement], peer_results: list[Measurement], size_count: int) -> list[str]:
    speedups = [peer.seconds / own.seconds for own, peer in zip(results, peer_results)]
    return [
        *format_sizes([1000 * each.seconds for each in results], size_count),
        *format_sizes([each.megabytes for each in results], size_count),
        ", ".join(f"{speedup:,.1f}x" if speedup >= 1 else f"**{speedup:.2f}x**" for speedup in speedups),
    ]


def print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_table(workloads: dict[str, Workload], samples: list[Sample], args: argparse.Namespace) -> bool:
    """Print one row for each workload, and return whether all succeeded."""
    peers, has_succeeded = measure_peers(list(workloads), samples, args), True
    header = ["Workload"]
    for unit in ("ms", "MB"):
        header += [*(f"{sample.row_count:,} rows, {unit}" for sample in samples), "Growth"]
    print_row(header := [*header, "Speedups", "Peer"])
    print_row(["---"] * len(header))
    for name, workload in workloads.items():
        try:
            results = measure_sizes(workload, samples, args)
        except Exception as error:  # the remaining workloads still run
            print_row([name, f"**fails**: {error!r:.200}"])
            has_succeeded = False
            continue
        peer_results = peers.get(pattern := find_peer_pattern(name), [])
        agrees = all(
            own.value is None or np.isclose(own.value, peer.value, PEER_TOLERANCE)
            for own, peer in zip(results, peer_results)
        )
        has_succeeded &= agrees
        peer_name = PEERS[pattern][0] + ("" if agrees else " **differs**") if peer_results else ""
        print_row([name, *format_cells(results, peer_results, len(samples)), peer_name])
    return has_succeeded


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", default=["*"])
    parser.add_argument("--rows", nargs="+", type=int, metavar="N", default=[20_000, 2_000_000])
    parser.add_argument("--cpu", action="store_true", help="show CPU time, for a busy machine")
    parser.add_argument("--no-memory", action="store_true", help="omit the run that traces allocations")
    parser.add_argument(
        "--max-seconds", type=float, default=120, help="skip a size that is expected to take longer"
    )
    parser.add_argument(
        "--peers", type=Path, help=argparse.SUPPRESS
    )  # time only the peers, into this JSON file
    args = parser.parse_args()
    workloads = {
        name: each for name, each in generate_workloads() if any(fnmatch(name, p) for p in args.patterns)
    }
    if not workloads:
        parser.error(f"no workload matches; the names are {', '.join(dict(generate_workloads()))}")
    warnings.simplefilter("ignore")
    os.environ["MPLBACKEND"] = "agg"
    with tempfile.TemporaryDirectory() as directory:
        samples = [Sample(row_count, directory) for row_count in sorted(args.rows)]
        if args.peers:
            args.peers.write_text(json.dumps(measure_peers(list(workloads), samples, args)))
            return 0
        return int(not print_table(workloads, samples, args))


if __name__ == "__main__":
    sys.exit(main())
