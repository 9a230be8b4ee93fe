"""Compare compiled with interpreted runs of random programs, and print a minimized program for each failure.

python tests/jit/fuzzing/fuzz.py --programs 20000 --seed 1 --unoptimized /tmp/unoptimized-cache
"""

import argparse
import sys
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "support"))

from program_checker import CheckResult, IsolatedChecker
from program_generator import generate_program
from program_minimizer import minimize_program
from random_program import RandomProgram

_PROGRESS_INTERVAL = 500


@dataclass
class FuzzSummary:
    """The totals of a run. A program counts as compiled if compiled code has completed any of its records."""

    program_count: int = 0
    compiled_program_count: int = 0
    record_count: int = 0
    compiled_record_count: int = 0
    failure_counts: Counter[str] = field(default_factory=Counter)
    limitation_counts: Counter[str] = field(default_factory=Counter)

    def add_result(self, program: RandomProgram, check_result: CheckResult) -> None:
        self.program_count += 1
        self.compiled_program_count += check_result.compiled_record_count > 0
        self.record_count += sum(map(len, program.batches))
        self.compiled_record_count += check_result.compiled_record_count
        if check_result.failure:
            self.failure_counts[check_result.failure] += 1
        if check_result.limitation:
            self.limitation_counts[check_result.limitation.partition(": ")[2]] += 1

    def __str__(self) -> str:
        return (
            f"{self.program_count} programs, {self.failure_counts.total()} failures; "
            f"{self.compiled_program_count / self.program_count:.1%} of the programs and "
            f"{self.compiled_record_count / self.record_count:.1%} of the records ran compiled"
        )


def check_programs(checker: IsolatedChecker, seed: int, indices: range) -> FuzzSummary:
    """Check the programs `indices` of the sequence for `seed`, and print each failure."""
    summary = FuzzSummary()
    for index in indices:
        program = generate_program(seed, index)
        check_result = checker.check_program(program)
        summary.add_result(program, check_result)
        if check_result.failure:
            print(f"\n=== --seed {seed} --start {index} --programs 1: {check_result.failure}", flush=True)
            if check_result.failure.startswith("different") or summary.failure_counts[check_result.failure] == 1:
                _print_minimized_program(
                    checker, program, check_result
                )  # A repeated exception usually has the same cause.
        if summary.program_count % _PROGRESS_INTERVAL == 0:
            print(summary, flush=True)
    return summary


def _print_minimized_program(checker: IsolatedChecker, program: RandomProgram, check_result: CheckResult) -> None:
    if check_result.failure != "timeout":  # Each variant that preserves a timeout would take that long.
        program = minimize_program(
            program, lambda variant: checker.check_program(variant).failure == check_result.failure
        )
        check_result = checker.check_program(program)
    print(program.source, f"batches = {program.batches!r}", check_result.detail, sep="\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--programs", type=int, default=1000, help="the number of programs")
    parser.add_argument("--seed", type=int, default=0, help="selects the sequence of programs")
    parser.add_argument("--start", type=int, default=0, help="the index of the first program in that sequence")
    parser.add_argument(
        "--unoptimized", metavar="CACHE_DIRECTORY", help="skip LLVM's optimizer, which takes 90%% of the time"
    )
    arguments = parser.parse_args()
    indices = range(arguments.start, arguments.start + arguments.programs)
    with closing(IsolatedChecker(arguments.unoptimized)) as checker:
        summary = check_programs(checker, arguments.seed, indices)
    print("\nThe most frequent reasons that a program did not compile:")
    for limitation, program_count in summary.limitation_counts.most_common(10):
        print(f"{program_count:6} {limitation}")
    print(summary)
    sys.exit(bool(summary.failure_counts))


if __name__ == "__main__":
    main()
