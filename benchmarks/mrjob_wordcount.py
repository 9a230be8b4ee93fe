#!/usr/bin/env python3
"""Time one word count script under `mapfold mrjob` and mrjob's `-r local`, and check that their results agree.

The last line is the medians as JSON.
"""

import argparse
import json
import sys

from harness.inputs import BENCHMARK_DIRECTORY, generate_input, warm_page_cache
from harness.timing import time_engines

SCRIPT = BENCHMARK_DIRECTORY.parent / "tests/data/mrjob_scripts" / "word_count.py"


def build_commands(megabytes: float, seed: int) -> dict[str, list]:
    """Return each engine's command, without the output path."""
    arguments = [SCRIPT, warm_page_cache(generate_input("text", megabytes, seed)), "--no-conf"]
    return {
        "mapfold": [sys.executable, "-m", "mapfold", "mrjob", *arguments, "--output-dir"],
        "mrjob": [sys.executable, *arguments, "-r", "local", "--no-bootstrap-mrjob", "--output-dir"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs", type=int, default=1)
    args = parser.parse_args()
    seconds = time_engines(build_commands(args.megabytes, args.seed), args.runs)
    print(f"mapfold: {seconds['mrjob'] / seconds['mapfold']:.2f}x mrjob")
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
