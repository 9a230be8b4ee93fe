#!/usr/bin/env python3
"""Peak memory of all of a job's processes together, with mapfold.memory=256m and two workers.

    memory.py [CASE ...] [--scale 0.1]

Resident memory is summed every 10 ms, so pages that the processes share count once for each.
Exits with 1 if a case reaches the limit or produces incorrect output.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from harness.inputs import generate_input
from harness.verify_output import compute_line_digest, is_in_key_order

LIMIT_MB = 700
CONF = {"mapfold.memory": "256m", "mapfold.workers": 2, "mapfold.quiet": True}
CASES = ["sort-bundled", "sort-functions", "hot-key", "hot-key-sorted", "wordcount"]


def run_case(case: str, input_path: str, output_path: str) -> None:
    from mapfold import Job
    from mapfold.cli.jobs import sort

    def split_key(offset, line):
        yield tuple(line.split("\t", 1))

    def emit_numbers(offset, line):
        for number in range(*map(int, line.split())):
            yield "hot", number

    def summarize_in_two_passes(key, values):
        yield len(values), (sum(values), max(values), next(iter(values)))

    def tokenize_line(offset, line):
        for word in line.split():
            yield word, 1

    def sum_counts(word, counts):
        yield word, sum(counts)

    if case == "sort-bundled":
        sort.JOB.main([*(f"-D{name}={value}" for name, value in CONF.items()), input_path, output_path])
        return
    job_options_by_case = {
        "sort-functions": {"mapper": split_key},
        "hot-key": {"mapper": emit_numbers, "reducer": summarize_in_two_passes},
        "hot-key-sorted": {"mapper": emit_numbers, "reducer": summarize_in_two_passes, "sort_values": True},
        "wordcount": {"mapper": tokenize_line, "combiner": sum_counts, "reducer": sum_counts},
    }
    Job(**job_options_by_case[case], conf=CONF).run(input_path, output_path)


def measure_peak_megabytes(argv: list) -> float:
    process = psutil.Popen(argv, stdin=subprocess.DEVNULL)
    peak_bytes = 0
    processes = []
    poll_index = -1
    while process.poll() is None:
        poll_index += 1
        with suppress(psutil.Error):
            if poll_index % 10 == 0:  # Finding the children costs enough to slow the job.
                processes = [process, *process.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(job_process.memory_info().rss for job_process in processes))
        time.sleep(0.01)
    if process.returncode:
        sys.exit(f"failed: {argv}")
    return round(peak_bytes / 1e6)


def measure_case(case: str, scale: float) -> float:
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory, "out")
        value_count = int(25e6 * scale) * 2
        if case.startswith("hot-key"):
            input_path = Path(directory, "ranges")
            input_path.mkdir()
            (input_path / "a").write_text(f"{value_count // 2} {value_count}\n")
            (input_path / "b").write_text(f"0 {value_count // 2}\n")
        else:
            input_path = (
                generate_input("text", 500 * scale, 1)
                if case == "wordcount"
                else generate_input("records", 2000 * scale, 1)
            )
        peak_mb = measure_peak_megabytes([sys.executable, __file__, "--run", case, input_path, output_path])
        if case.startswith("hot-key"):
            expected = [
                value_count * (value_count - 1) // 2,
                value_count - 1,
                0 if case == "hot-key-sorted" else value_count // 2,
            ]
            is_correct = (output_path / "part-r-00000").read_text() == f"{value_count}\t{expected}\n"
        else:
            is_correct = is_in_key_order(output_path) and (
                case == "wordcount" or compute_line_digest(output_path) == compute_line_digest(input_path)
            )
        if not is_correct:
            sys.exit(f"{case}: wrong result")
        return peak_mb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--scale", type=float, default=1, help="1 is 2 GB to sort and 50 million values")
    parser.add_argument("--run", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.run:
        run_case(*args.run)
        return
    peak_mb_by_case = {case: measure_case(case, args.scale) for case in args.cases or CASES}
    print(json.dumps(peak_mb_by_case))
    sys.exit(max(peak_mb_by_case.values()) >= LIMIT_MB)


if __name__ == "__main__":
    main()
