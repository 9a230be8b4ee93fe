"""Run seeded jobs under real faults. Each must write the fault-free output, or fail clearly with no output.

    python tests/chaos/chaos.py --jobs 500 --seed 0
    python tests/chaos/chaos.py --jobs 1 --seed 137 --verbose    # Replay the job whose seed is 137.

A seed fixes the job, its settings, and its faults and their triggers. How the processes interleave still varies.
"""

import argparse
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from chaos_driver import (
    CORRUPTION_FAULTS,
    DISK_FAULTS,
    DISK_FULL_MESSAGES,
    DRIVER_SIGNALS,
    HANG_TIMEOUT_S,
    INPUT_FAULTS,
    PART_DELETED,
    FaultInjector,
    FaultSpec,
    InvariantError,
    TerminatedError,
    build_environment,
    termination_requested,
)
from chaos_jobs import JOBS, SECOND_OUTPUT

SPLIT_SIZE = "mapreduce.input.fileinputformat.split.maxsize"
TASK_COUNTERS = "org.apache.hadoop.mapreduce.TaskCounter"
LINE_COUNT = 600
MAP_COUNT = 5
STOP_FAULTS = ("worker stopped", "worker stopped, continued")
FAULTS = ("worker killed", *STOP_FAULTS, *CORRUPTION_FAULTS, *DRIVER_SIGNALS, *DISK_FAULTS, *INPUT_FAULTS, PART_DELETED)
FAULT_WEIGHTS = (4, 1, 1, 2, 2, 2, 3, 2, 1, 1, 1, 1, 1, 2)
OLD_OUTPUT = {"_SUCCESS": b"", "part-r-00000": b"old\n", "part-r-00009": b"older\n"}
RECORD_COUNTERS = ("MAP_INPUT_RECORDS", "MAP_OUTPUT_RECORDS", "REDUCE_INPUT_GROUPS", "REDUCE_OUTPUT_RECORDS")
OUTCOMES = ("survived", "resumed", "failed clearly", "reused work", "cleaned", "BROKEN")
_reference_lock = threading.Lock()


def prepare_input(directory, job_name, reducer_count):
    """Write the input in `directory`, and return the arguments for the job `job_name` with `reducer_count`."""
    rng = random.Random(reducer_count)
    lines = (
        f"{line_index} " + " ".join(f"w{int(rng.expovariate(0.02))}" for _ in range(4)) + "\n"
        for line_index in range(LINE_COUNT)
    )
    input_bytes = (directory / "in.txt").write_text("".join(lines))
    for disk in DISK_FAULTS.values():
        (directory / disk).mkdir(exist_ok=True)
    return [job_name, str(reducer_count), f"-D{SPLIT_SIZE}={input_bytes // MAP_COUNT + 1}", "in.txt", "results/out"]


def read_output(directory, job_name):
    """Return the output files in `directory`, or None. Part boundaries that may vary for `job_name` are removed."""
    output_directory = directory / "results" / "out"
    if not output_directory.exists():
        return None
    paths = sorted(path for path in output_directory.rglob("*") if path.is_file())
    files = {
        str(path.relative_to(output_directory)): path.read_bytes().replace(bytes(directory), b"") for path in paths
    }
    if files != OLD_OUTPUT and job_name in ("total sort", "random keys"):
        lines = b"".join(files.pop(name) for name in list(files) if name.startswith("part-")).splitlines()
        files["parts"] = sorted(lines) if job_name == "random keys" else lines
    if files != OLD_OUTPUT and job_name == "graph":  # The second output is committed first.
        second_paths = sorted((directory / SECOND_OUTPUT).glob("part-*"))
        files["second"] = sorted(line for path in second_paths for line in path.read_bytes().splitlines())
    return files


def get_exact_counters(result):
    """Return the deterministic counters of `result`. Those of spills, combining and bytes vary with the budget."""
    counters = result["counters"]
    job_counters = counters["user"], counters.get("mapfold", {}).get("BAD_RECORDS")
    return [counters[TASK_COUNTERS].get(name) for name in RECORD_COUNTERS], job_counters


@cache
def run_reference_job(job_name, reducer_count):
    """Return the output and counters of the job `job_name` with `reducer_count`, run without faults."""
    with tempfile.TemporaryDirectory(prefix="mapfold-chaos-") as name:
        directory = Path(name).resolve()
        injector = FaultInjector(
            directory, [*prepare_input(directory, job_name, reducer_count), "-Dmapfold.workers=1"], [], None, False
        )
        exit_code, result = injector.run()
        if exit_code:
            raise InvariantError(f"the job fails without faults:\n{injector.stderr}")
        return read_output(directory, job_name), get_exact_counters(result)


def draw_fault(rng, job_name, reducer_count):
    """Draw a fault from `rng` that applies to the job `job_name` with `reducer_count`."""
    map_count = MAP_COUNT + {"chain": 3, "graph": 4}.get(job_name, 0)
    reduce_counts = {"map only": 0, "total sort": 1, "chain": 3 + reducer_count, "graph": 6 + reducer_count}
    reduce_count = reduce_counts.get(job_name, reducer_count)
    map_triggers = [f"m{index}" for index in range(map_count)]
    reduce_triggers = [f"r{index}" for index in range(reduce_count)]
    weights = [
        0 if fault_name in CORRUPTION_FAULTS and not reduce_triggers else weight
        for fault_name, weight in zip(FAULTS, FAULT_WEIGHTS, strict=True)
    ]
    [fault_name] = rng.choices(FAULTS, weights)
    if fault_name in STOP_FAULTS:  # Late enough that the attempt has reported, which starts its timeout.
        return FaultSpec(fault_name, rng.choice(map_triggers[1:] + reduce_triggers), 0.15, True)
    if fault_name in CORRUPTION_FAULTS:
        return FaultSpec(fault_name, rng.choice(map_triggers[3:] + reduce_triggers * 2), 0, True)
    if fault_name in INPUT_FAULTS:
        return FaultSpec(fault_name, rng.choice(map_triggers + reduce_triggers[:1]), 0, True)
    if fault_name == PART_DELETED:
        return FaultSpec(fault_name, rng.choice(reduce_triggers or map_triggers), 0, True)
    if fault_name != "worker killed" and rng.random() < 0.3:
        start_fault = FaultSpec(fault_name, "start", rng.uniform(0, 1) if fault_name in DRIVER_SIGNALS else 0, False)
        return rng.choice([start_fault, FaultSpec(fault_name, "commit", rng.uniform(0, 0.003), False)])
    return FaultSpec(
        fault_name, rng.choice(map_triggers + reduce_triggers * 2), rng.expovariate(100), rng.random() < 0.5
    )


def draw_settings(rng, faults):
    """Draw -D options from `rng` under which `faults` can take effect."""
    fault_names = {fault.name for fault in faults}
    is_speculative = "worker stopped, continued" in fault_names or rng.random() < 0.4
    settings = {
        "mapfold.workers": 2 if "worker stopped, continued" in fault_names else rng.choice([1, 1, 2, 2, 3]),
        "mapfold.memory": rng.choice(["48k", "128k", "64m"]),
        "mapreduce.task.io.sort.factor": rng.choice([3, 500]),
        "mapreduce.map.output.compress": rng.random() < 0.3,
        "mapreduce.map.speculative": is_speculative,
        "mapreduce.reduce.speculative": is_speculative,
        "mapreduce.task.timeout": 2000 if fault_names.intersection(STOP_FAULTS) else 600_000,
    }
    return [f"-D{name}={value}" for name, value in settings.items()]


class ChaosTrial:
    """One seeded job. Each run has faults and resumes the previous run, until success or abandonment."""

    def __init__(self, seed, can_mount, jit_mode, job_name=None):
        self.seed = seed
        self.jit_mode = jit_mode or ("on" if seed % 2 else "off")
        self.rng = random.Random(seed)
        self.can_mount = can_mount
        self.job_name = self.rng.choice([job_name] if job_name else list(JOBS))
        self.reducer_count = self.rng.choice([2, 4])
        self.old_output = OLD_OUTPUT if self.rng.random() < 0.3 else None
        self.is_abandoned = self.rng.random() < 0.2
        self.fault_plans = [
            [
                draw_fault(self.rng, self.job_name, self.reducer_count)
                for _ in range(self.rng.randint(1, max_fault_count))
            ]
            for max_fault_count in (3, 2, 1)[: self.rng.choice([1, 2, 3])]
        ]
        self.injected_counts = Counter()
        self.effective_counts = Counter()
        self.outcomes = set()
        self.log_lines = [
            f"seed {seed}: {self.job_name}, {self.reducer_count} reducers, overwrite={bool(self.old_output)}"
        ]

    def run(self):
        with tempfile.TemporaryDirectory(prefix="mapfold-chaos-") as name, ExitStack() as mounts:
            self.directory = Path(name).resolve()
            arguments = prepare_input(self.directory, self.job_name, self.reducer_count)
            disk_names = {
                DISK_FAULTS[fault.name] for plan in self.fault_plans for fault in plan if fault.name in DISK_FAULTS
            }
            for disk_name in disk_names if self.can_mount else ():
                subprocess.run(
                    ["mount", "-t", "tmpfs", "-o", "size=8m", "chaos", self.directory / disk_name], check=True
                )
                mounts.callback(subprocess.run, ["umount", "-l", self.directory / disk_name], check=True)
            for part, content in (self.old_output or {}).items():
                (self.directory / "results" / "out").mkdir(exist_ok=True)
                (self.directory / "results" / "out" / part).write_bytes(content)
            try:
                with _reference_lock:
                    self.expected_output, self.expected_counters = run_reference_job(self.job_name, self.reducer_count)
                self._run_fault_plans([*arguments, "--overwrite"] if self.old_output else arguments)
            except InvariantError as error:
                self.outcomes = {"BROKEN"}
                self.log_lines.append(f"BROKEN: {error}")
        return self

    def _run_fault_plans(self, arguments):
        """Run the job with `arguments` under each fault plan, and then check that no temporary file remains."""
        for run_index, faults in enumerate(self.fault_plans if self.is_abandoned else [*self.fault_plans, []]):
            run_arguments = [*arguments, "--resume"] if run_index else arguments
            if self._run_and_verify(run_arguments, faults, random.Random(f"{self.seed} {run_index}")):
                self.outcomes.add("resumed" if run_index else "survived")
                break
            if read_output(self.directory, self.job_name) == self.expected_output:
                self._clean_runs([self.expected_output])  # The driver was killed after the commit.
                break
        else:
            if not self.is_abandoned:
                raise InvariantError("the resumed job fails without faults")
            self._clean_runs([self.old_output])
        remaining_paths = [
            *self.directory.glob("scratch/*"),
            *(path for path in self.directory.glob("results/*") if path.name not in ("out", "second")),
            *(path for path in self.directory.glob("state/*/*/*") if path.suffix not in (".jsonl", ".printed")),
        ]
        # `mapfold job clean` cannot find a run without a record. Only a later run removes its files.
        last_run = "".join(self.log_lines).rpartition("run: -D")[2]
        if "no history is kept" in last_run and "exit -9" in last_run:
            remaining_paths = [path for path in remaining_paths if not path.name.startswith(".mapfold-")]
        if remaining_paths:
            raise InvariantError(
                f"temporary files remain: {[str(path.relative_to(self.directory)) for path in remaining_paths]}"
            )

    def _run_and_verify(self, arguments, faults, rng):
        """Run the job once with `arguments` and `faults`, verify its output, and return whether the run succeeded."""
        settings = [*draw_settings(rng, faults), f"-Dmapfold.jit={self.jit_mode}"]
        self.log_lines.append(f"run: {' '.join(settings)}\n" + "".join(f"  {fault}\n" for fault in faults))
        injector = FaultInjector(self.directory, [*arguments, *settings], faults, rng, self.can_mount)
        try:
            exit_code, result = injector.run()
        finally:
            self.log_lines += [
                f"  | {line}" for line in injector.stderr.splitlines() if not line.startswith("checkpoint")
            ]
        injected_counts = Counter(name for name, _ in injector.injected_faults)
        effective_counts = injector.count_effective_faults()
        if any(name in injected_counts for name in INPUT_FAULTS):
            prepare_input(self.directory, self.job_name, self.reducer_count)  # The next run reads the original content.
        self.injected_counts += injected_counts
        self.effective_counts += effective_counts
        self.log_lines.append(
            f"  exit {exit_code}; injected {dict(injected_counts)}; effective {dict(effective_counts)}"
        )
        actual_output = read_output(self.directory, self.job_name)
        allowed_outputs = [self.old_output]
        if exit_code == 0:
            allowed_outputs = [self.expected_output]
            counters = get_exact_counters(result)
            if counters != self.expected_counters:
                raise InvariantError(f"wrong counters: {counters}, not {self.expected_counters}")
            if any(step["reused_maps"] or step["reused_reduces"] for step in result["steps"]):
                self.outcomes.add("reused work")
        elif any(
            exit_code in (-number, 128 + number) for name, number in DRIVER_SIGNALS.items() if name in injected_counts
        ):
            allowed_outputs.append(self.expected_output)
        elif exit_code == 1 and self._is_expected_error(result.get("error", "").partition("\n")[0], faults):
            self.outcomes.add("failed clearly")
        else:
            raise InvariantError("the job failed without an error that names the injected fault and its path")
        if exit_code and any(self.directory.glob("results/.mapfold-*/replaced")):
            allowed_outputs.append(None)  # The driver was killed between an overwrite's two renames.
        if actual_output not in allowed_outputs:
            raise InvariantError(f"wrong output after exit {exit_code}: {actual_output and list(actual_output)}")
        return exit_code == 0

    def _is_expected_error(self, error, faults):
        """Return whether `error` names a path, and a full disk, changed input or lost part that `faults` caused."""
        if "no progress" in error and any(name.startswith("worker stopped") for name in self.injected_counts):
            # A full disk may exhaust a task's other attempts, and leave the last to a worker that is stopped.
            error = max(self.directory.glob("state/*/*/*.jsonl")).read_text()
        is_full = any(fault.name in DISK_FAULTS for fault in faults) and any(
            message in error for message in DISK_FULL_MESSAGES
        )
        is_input_changed = any(name in self.injected_counts for name in INPUT_FAULTS) and "in.txt was " in error
        is_part_deleted = PART_DELETED in self.injected_counts and "are missing or modified" in error
        return (is_full or is_input_changed or is_part_deleted) and str(self.directory) in error

    def _clean_runs(self, allowed_outputs):
        """Run `mapfold job clean` for each run, and check that the output is one of `allowed_outputs`."""
        for record in self.directory.glob("state/*/*/*.run"):
            argv = [sys.executable, "-m", "mapfold", "job", "clean", record.stem]
            process = subprocess.run(
                argv, env=build_environment(self.directory), capture_output=True, text=True, timeout=HANG_TIMEOUT_S
            )
            if process.returncode:
                raise InvariantError(f"`mapfold job clean` failed: {process.stderr}")
        if read_output(self.directory, self.job_name) not in allowed_outputs:
            raise InvariantError("wrong output after cleaning")
        self.outcomes.add("cleaned")


def enter_private_mount_namespace():
    """Restart this script in a private mount namespace, for mounting small disks, if `unshare` is permitted."""
    unshare_command = ["unshare", "--map-root-user", "--mount"]
    with tempfile.TemporaryDirectory() as directory:
        probe_command = [*unshare_command, "mount", "-t", "tmpfs", "chaos", directory]
        can_mount = shutil.which("unshare") and subprocess.run(probe_command, capture_output=True).returncode == 0
    if can_mount:
        os.execvp("unshare", [*unshare_command, sys.executable, *sys.argv, "--disk=tmpfs"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=25)
    parser.add_argument("--seed", type=int, default=0, help="the first job's seed; the others count up from it")
    parser.add_argument("--job", choices=JOBS, help="the job to run; by default each seed selects one")
    parser.add_argument("--parallel", type=int, default=3, help="the number of concurrent jobs")
    parser.add_argument("--disk", choices=["tmpfs", "rlimit"], help="how a disk fills; by default tmpfs if allowed")
    parser.add_argument("--jit", choices=["on", "off"], help="mapfold.jit; by default on for odd seeds")
    parser.add_argument("--verbose", action="store_true", help="print the log of every job, not only of broken ones")
    args = parser.parse_args()
    if not args.disk:
        enter_private_mount_namespace()
    # Each job has its own session, so it does not receive these signals.
    for signal_number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
        signal.signal(signal_number, lambda number, frame: termination_requested.set())
    start_time = time.monotonic()
    injected_counts = Counter()
    effective_counts = Counter()
    outcomes = Counter()
    affected_job_count = 0
    trials = [
        ChaosTrial(seed, args.disk == "tmpfs", args.jit, args.job) for seed in range(args.seed, args.seed + args.jobs)
    ]
    with ThreadPoolExecutor(args.parallel) as pool:
        for trial in pool.map(ChaosTrial.run, trials):
            injected_counts += trial.injected_counts
            effective_counts += trial.effective_counts
            if trial.effective_counts:
                affected_job_count += 1
            outcomes.update(trial.outcomes)
            if args.verbose or "BROKEN" in trial.outcomes:
                print(*trial.log_lines, "", sep="\n", flush=True)
    print(f"{'fault':<28}{'injected':>10}{'effective':>11}")
    for name in FAULTS:
        print(f"{name:<28}{injected_counts[name]:>10}{effective_counts[name]:>11}")
    print(f"\n{args.jobs} jobs in {time.monotonic() - start_time:.0f} s; disks filled by {args.disk or 'rlimit'}")
    print(
        f"faults were effective in {affected_job_count}; " + ", ".join(f"{name} {outcomes[name]}" for name in OUTCOMES)
    )
    broken_seeds = [trial.seed for trial in trials if "BROKEN" in trial.outcomes]
    if broken_seeds:
        sys.exit(f"broken seeds: {broken_seeds}. Replay one with --jobs 1 --seed SEED")
    if args.jobs >= 20 and (affected_job_count < args.jobs / 2 or not outcomes["reused work"]):
        sys.exit("too few faults were effective, or no work was reused, for this run to show anything")


if __name__ == "__main__":
    try:
        main()
    except TerminatedError:
        sys.exit("terminated; all jobs were killed")
