#!/usr/bin/env python3
"""Time each reader and writer against its underlying library, in one process and on one core.

    formats.py [PATTERN ...] [--megabytes 500] [--runs 3]

The cases are in format_cases/. Slow ones have a largest size, which their name then shows.
The last line is the best times and their ratios as JSON.
"""

import argparse
import json
import pkgutil
import shutil
import tempfile
import time
from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path

import pyarrow as pa

import format_cases

MAX_MEGABYTES = {"*-bzip2": 30, "sql-*": 50, "sequencefile-read-record-small": 100, "sequencefile-write-record": 100}


def load_cases() -> dict:
    modules = [import_module(f"format_cases.{module.name}") for module in pkgutil.iter_modules(format_cases.__path__)]
    return {name: case for module in modules for name, case in module.CASES.items()}


def time_engines(case, megabytes: float, run_count: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as directory:
        engines = dict(zip(("mapfold", "baseline"), case(Path(directory), megabytes), strict=True))
        best_s = {}
        results = set()
        for _ in range(run_count):
            for name, run_case in engines.items():
                output_path = Path(directory, "out")
                output_path.mkdir()
                start_time = time.perf_counter()
                result = run_case(output_path)
                seconds = time.perf_counter() - start_time
                result, seconds = result if isinstance(result, tuple) else (result, seconds)
                best_s[name] = min(best_s.get(name, seconds), seconds)
                results.add(result)
                shutil.rmtree(output_path)
        if len(results) > 1:
            raise SystemExit(f"the engines' results differ: {results}")
        return {
            name: round(value, 3)
            for name, value in (best_s | {"ratio": best_s["mapfold"] / best_s["baseline"]}).items()
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", default=["*"])
    parser.add_argument("--megabytes", type=float, default=500)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    pa.set_cpu_count(1)
    # After freeing a large block, glibc reuses memory, as in workers. Otherwise timings depend on the case order.
    bytearray(30 << 20)
    results = {}
    for name, case in load_cases().items():
        if any(fnmatch(name, pattern) for pattern in args.patterns):
            megabytes = min(
                [args.megabytes, *(limit for pattern, limit in MAX_MEGABYTES.items() if fnmatch(name, pattern))]
            )
            name += f"-{megabytes}MB" if megabytes < args.megabytes else ""
            results[name] = time_engines(case, megabytes, args.runs)
            print(name, results[name], flush=True)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
