#!/usr/bin/env python3
"""Time and peak memory of workloads on an input and on ten times that input, with one budget.

scaling.py wordcount sort sessions --megabytes 500
scaling.py sort --engine bundled --megabytes 300
scaling.py streaming-cat mrjob-wordcount
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import mrjob_wordcount
import streaming
from harness.engines import build_command
from harness.inputs import prepare_inputs
from harness.timing import warm_code_caches
from harness.workloads import WORKLOADS
from memory import measure_peak_megabytes

ADAPTERS = "streaming-cat", "streaming-wordcount", "mrjob-wordcount"


def build_command_prefix(workload_name: str, megabytes: float, engine: str) -> list:
    if workload_name in WORKLOADS:
        return build_command(engine, workload_name, prepare_inputs(workload_name, megabytes, 1))
    if workload_name == "mrjob-wordcount":
        return mrjob_wordcount.build_commands(megabytes, 1)["mapfold"]
    return streaming.build_commands(workload_name.removeprefix("streaming-"), megabytes)["mapfold, 2 reducers"]


def measure_workload(workload_name: str, megabytes: float, args: argparse.Namespace) -> tuple[float, float]:
    argv = build_command_prefix(workload_name, megabytes, args.engine)
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        peak_mb = measure_peak_megabytes(
            [*argv, Path(directory, "out"), f"-Dmapfold.memory={args.memory}", "-Dmapfold.quiet=true"]
        )
        return time.perf_counter() - start_time, peak_mb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="+", choices=[*WORKLOADS, *ADAPTERS])
    parser.add_argument(
        "--engine", choices=["plain", "plain-nojit", "bundled"], default="plain", help="as in compare.py"
    )
    parser.add_argument("--max-growth", type=float, default=12, help="fail if the time grows by a larger factor")
    parser.add_argument("--megabytes", type=float, default=500)
    parser.add_argument("--memory", default="512m")
    args = parser.parse_args()
    growth_factors = []
    for workload_name in args.workloads:
        if workload_name in WORKLOADS:
            warm_code_caches(args.engine, workload_name)
        small_s, small_mb = measure_workload(workload_name, args.megabytes, args)
        large_s, large_mb = measure_workload(workload_name, args.megabytes * 10, args)
        growth_factor = large_s / small_s
        growth_factors.append(growth_factor)
        print(
            f"{workload_name}: {small_s:.1f} s to {large_s:.1f} s ({growth_factor:.1f}x), "
            f"{small_mb} MB to {large_mb} MB",
            flush=True,
        )
    if max(growth_factors) > args.max_growth:
        sys.exit(f"the time grew by a factor of {max(growth_factors):.1f}, more than --max-growth {args.max_growth:g}")


if __name__ == "__main__":
    main()
