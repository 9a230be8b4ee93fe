"""For tests/chaos/chaos.py: one run of a job's driver, with fault injection."""

import json
import os
import select
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from mapfold.history.event_log import replay_events
from mapfold.history.store import HistoryStore
from mapfold.scheduler import events as event_types

HANG_TIMEOUT_S = 60
CORRUPTION_FAULTS = ("file deleted", "file truncated", "byte flipped")
INPUT_FAULTS = ("input replaced", "input rewritten")
PART_DELETED = "part deleted"
DRIVER_SIGNALS = {"driver SIGKILL": signal.SIGKILL, "driver SIGTERM": signal.SIGTERM}
DISK_FAULTS = {"scratch full": "scratch", "output full": "results", "history full": "state"}
DISK_FULL_MESSAGES = ("No space left", "File too large")

termination_requested = threading.Event()


class TerminatedError(Exception):
    """The harness has received a signal, and terminates its jobs."""


class InvariantError(Exception):
    """Mapfold has violated one of its guarantees."""


class FaultSpec(NamedTuple):
    """A fault that is injected `delay_s` after `trigger`.

    `trigger` is "start", "commit", or the nth checkpoint of the maps or reduces, such as "m0" or "r2". With
    `blocks_task`, the task waits at its checkpoint until the injection. Otherwise the task keeps running.
    """

    name: str
    trigger: str
    delay_s: float
    blocks_task: bool


class FaultInjector:
    """Runs a driver with `arguments` in `directory`, and injects `faults`. Only descendants receive signals."""

    def __init__(self, directory, arguments, faults, rng, can_mount):
        check_termination()
        self.directory = directory
        self.faults = faults
        self.rng = rng
        self.can_mount = can_mount
        self.history = HistoryStore(directory / "state" / "mapfold" / "history")
        self.injected_faults = []  # The name of each injected fault, and the path that it affected.
        self.stderr = ""
        self._previous_job_ids = set(self.history.list_job_ids())
        # The path is the same in each run, since a resume compares the variables that a job reads.
        self._gate_directory = directory / "gates"
        shutil.rmtree(self._gate_directory, ignore_errors=True)
        self._gate_directory.mkdir()
        self._timers = []
        self._trigger_counts = Counter()
        self._descendants = {}
        self._stopped_attempts = []
        self._stopped_workers = {}
        variables = build_environment(directory) | {"CHAOS_GATES": str(self._gate_directory)}
        if not can_mount and any(fault.name in DISK_FAULTS for fault in faults):
            variables["PYTHONDONTWRITEBYTECODE"] = "1"  # The file size limit would truncate the bytecode files.
        argv = [sys.executable, Path(__file__).with_name("chaos_jobs.py"), *arguments, "--json"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self._process = subprocess.Popen(argv, cwd=directory, env=variables, start_new_session=True, **pipes)

    def run(self):
        """Return the driver's exit code and JSON result, if any, once all its processes have exited."""
        with self._process as process:
            try:
                self._monitor_driver()
                process.wait(HANG_TIMEOUT_S)
                # Only the workers of a killed driver may outlive it, until the watchdog kills them.
                self._wait_for_processes(10 if process.returncode < 0 else 0)
            finally:
                self._record_descendants()
                process.kill()
                for descendant in self._descendants.values():
                    _send_signal(descendant, signal.SIGKILL)
                for disk in DISK_FAULTS.values():
                    (self.directory / disk / "filler").unlink(missing_ok=True)
            return process.returncode, json.loads(process.stdout.read() or "{}")

    def count_effective_faults(self):
        """Count the injected faults that affected work in progress, according to the job's event logs."""
        logs = [
            self.history.read_entries(job) for job in self.history.list_job_ids() if job not in self._previous_job_ids
        ]
        events = [entry.event for log in logs for entry in log]
        errors = self.stderr + "".join(event.failure.error for event in events if hasattr(event, "failure"))
        superseded_attempts = {
            (event.attempt.task.short_name, event.attempt.number)
            for event in events
            if isinstance(event, event_types.AttemptTimedOut | event_types.StragglerDetected)
        }
        final_state = None
        if logs:
            final_state = replay_events(
                entry for entry in logs[-1] if not isinstance(entry.event, event_types.KillRequested)
            )
        counts = Counter()
        counts["worker killed"] = sum(
            isinstance(event, event_types.AttemptFailed) and "signal 9" in event.failure.error for event in events
        )
        counts.update(name for name, attempt in self._stopped_attempts if attempt in superseded_attempts)
        corrupt_paths = {
            path for event in events if hasattr(event, "failure") for path in event.failure.corrupt_outputs
        }
        for name, path in self.injected_faults:
            if name in CORRUPTION_FAULTS:
                counts[name] += path in corrupt_paths
            elif name in INPUT_FAULTS:
                counts[name] += f"the input {path} was" in errors
            elif name == PART_DELETED:
                counts[name] += "are missing or modified" in errors or path in errors
            elif name in DRIVER_SIGNALS and final_state and self._process.returncode:
                counts[name] += bool(final_state.running_attempts) or final_state.state == "committing"
        if any(message in errors for message in DISK_FULL_MESSAGES):
            counts.update({name for name, _ in self.injected_faults if name in DISK_FAULTS})
        return +counts

    def _monitor_driver(self):
        """Read the driver's stderr and run the due timers, until the pipe closes."""
        deadline = time.monotonic() + HANG_TIMEOUT_S
        pipe = self._process.stderr
        parsed_line_count = 0
        poll_s = 0.001 if any(fault.trigger == "commit" for fault in self.faults) else 0.05
        self._schedule_faults("start")
        while time.monotonic() < deadline:
            now = time.monotonic()
            check_termination()
            self._timers.sort(key=lambda timer: timer[0])
            if self._timers and self._timers[0][0] <= now:
                self._timers.pop(0)[1]()
            elif select.select([pipe], [], [], min([poll_s, *(due_time - now for due_time, _ in self._timers)]))[0]:
                data = os.read(pipe.fileno(), 1 << 16)
                if not data:
                    return
                self.stderr += data.decode(errors="replace")
                lines = self.stderr.split("\n")[:-1]
                for line in lines[parsed_line_count:]:
                    if line.startswith("checkpoint "):
                        self._handle_checkpoint(line.removeprefix("checkpoint "))
                parsed_line_count = len(lines)
            elif not self._trigger_counts["commit"] and any(self.directory.glob("results/.mapfold-*/output/*")):
                self._trigger_counts["commit"] = 1
                self._schedule_faults("commit")
        raise InvariantError(f"hung: still running after {HANG_TIMEOUT_S} s")

    def _handle_checkpoint(self, name):
        """Schedule the faults for the checkpoint `name`, and the opening of its gate."""
        pid, task, attempt = name.split()
        if int(pid) not in self._descendants:
            self._record_descendants()
        stopped_worker = self._stopped_workers.pop(task, None)
        if stopped_worker:  # Another attempt of its task is now running.
            _send_signal(stopped_worker, signal.SIGCONT)
        block_s = self._schedule_faults(
            f"{task[0]}{self._trigger_counts[task[0]]}", self._descendants.get(int(pid)), task, int(attempt)
        )
        self._trigger_counts[task[0]] += 1
        self._add_timer(block_s, (self._gate_directory / name).touch)

    def _schedule_faults(self, trigger, *target):
        """Schedule the faults of `trigger` for `target` (worker, task, attempt), and return the task's delay."""
        triggered_faults = [fault for fault in self.faults if fault.trigger == trigger]
        for fault in triggered_faults:
            self._add_timer(fault.delay_s, partial(self._inject_fault, fault.name, *target))
        return max((fault.delay_s for fault in triggered_faults if fault.blocks_task), default=0)

    def _add_timer(self, delay_s, action):
        self._timers.append((time.monotonic() + delay_s, action))

    def _inject_fault(self, name, worker=None, task="", attempt=0):
        """Inject the fault `name`. A worker fault signals `worker`, which runs `attempt` of `task`."""
        path = None
        if name in DRIVER_SIGNALS:
            self._record_descendants()
            self._process.send_signal(DRIVER_SIGNALS[name])
        elif name in DISK_FAULTS and self.can_mount:
            self._fill_disk(self.directory / DISK_FAULTS[name] / "filler")
        elif name in DISK_FAULTS:
            if not hasattr(psutil, "RLIMIT_FSIZE"):
                return
            self._limit_file_size(int(2 ** self.rng.uniform(7, 14)))
        elif name in CORRUPTION_FAULTS:
            path = self._corrupt_scratch_file(name)
            if path is None:
                return
        elif name in INPUT_FAULTS:
            path = self._change_input(name)
        elif name == PART_DELETED:
            path = self._delete_part()
            if path is None:
                return
        elif not _send_signal(worker, signal.SIGKILL if name == "worker killed" else signal.SIGSTOP):
            return
        elif name != "worker killed":
            self._stopped_attempts.append((name, (task.partition(".")[0], attempt)))
            if name == "worker stopped, continued":
                self._stopped_workers[task] = worker
        self.injected_faults.append((name, path))

    def _change_input(self, name):
        """Change every word, and keep the file's size and modification time."""
        path = self.directory / "in.txt"
        file_stat = path.stat()
        content = path.read_bytes().replace(b"w", b"x")
        target = self.directory / "replacement.txt" if name == "input replaced" else path
        target.write_bytes(content)
        os.utime(target, ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns))
        target.replace(path)
        return str(path)

    def _delete_part(self):
        """Delete a staged part of a running or finished attempt, and return its path."""
        with suppress(OSError):  # The driver may move the file first.
            paths = sorted(self.directory.glob("results/.mapfold-*/[mr]_*/part-*"))
            if paths:
                path = self.rng.choice(paths)
                path.unlink()
                return str(path)
        return None

    def _fill_disk(self, filler_path):
        """Extend the file `filler_path` until its disk has at most 16 KiB free."""
        with open(filler_path, "ab", buffering=0) as file:
            with suppress(OSError):
                while True:
                    file.write(bytes(1 << 16))
            file.truncate(max(file.tell() - self.rng.choice([0, 0, 4096, 16384]), 0))

    def _limit_file_size(self, limit_bytes):
        self._record_descendants()
        with suppress(psutil.Error):
            for process in [psutil.Process(self._process.pid), *self._descendants.values()]:
                with suppress(psutil.Error, ValueError):
                    process.rlimit(psutil.RLIMIT_FSIZE, (limit_bytes, limit_bytes))

    def _corrupt_scratch_file(self, name):
        """Apply the fault `name` to a finished map's sorted run or to a step's intermediate output; return its path."""
        with suppress(OSError):  # The driver may remove the file first.
            attempt_directories = [path.parent for path in self.directory.glob("scratch/*/*/m_*/output.pickle")]
            files = [
                path
                for directory in attempt_directories
                for path in directory.iterdir()
                if path.suffix not in (".pickle", ".jsonl")
            ]
            files += self.directory.glob("scratch/*/*-output/part-*")
            files = sorted(path for path in files if path.is_file() and path.stat().st_size)
            if files:
                path = self.rng.choice(files)
                corrupt_file(path, name, self.rng.randrange(path.stat().st_size))
                return str(path)
        return None

    def _record_descendants(self):
        if self._process.poll() is None:
            with suppress(psutil.Error):
                self._descendants |= {child.pid: child for child in psutil.Process(self._process.pid).children(True)}

    def _wait_for_processes(self, timeout_s):
        """Wait up to `timeout_s` for all job processes to exit. Matching by directory also finds untracked ones."""
        deadline = time.monotonic() + timeout_s
        while True:
            remaining_pids = [pid for pid in psutil.pids() if _has_working_directory_in(pid, self.directory)]
            if not remaining_pids:
                return
            if time.monotonic() > deadline:
                raise InvariantError(f"processes still running: {remaining_pids}")
            time.sleep(0.02)


def check_termination():
    if termination_requested.is_set():
        raise TerminatedError


def corrupt_file(path, fault_name, offset):
    """Apply the fault `fault_name` to the file at `path`, at `offset`."""
    if fault_name == "file deleted":
        path.unlink()
    elif fault_name == "file truncated":
        os.truncate(path, offset)
    else:
        with open(path, "r+b") as file:
            os.pwrite(file.fileno(), bytes(byte ^ 0xFF for byte in os.pread(file.fileno(), 1, offset)), offset)


def build_environment(directory):
    return {**os.environ, "TMPDIR": str(directory / "scratch"), "XDG_STATE_HOME": str(directory / "state")}


def _send_signal(process, signal_number):
    """Send the signal `signal_number` to `process`, and return whether the signal was sent."""
    with suppress(psutil.Error):
        if process:
            process.send_signal(signal_number)  # psutil raises if the pid has been reused.
            return True
    return False


def _has_working_directory_in(pid, directory):
    with suppress(psutil.Error):
        return Path(psutil.Process(pid).cwd()).is_relative_to(directory)
    return False
