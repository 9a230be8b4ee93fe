"""Find the records that hang or crash a worker, by running the mapper in subprocesses that publish their position.

The search needs nothing of the backend, and finds any number of records within one attempt. Only an attempt that
follows crashes or timeouts searches, so a healthy job tracks no position.
"""

import mmap
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from mapfold.task.progress_tracker import ProgressTracker
from mapfold.task.spec import AttemptSpec, SkippingMode

POLL_INTERVAL_S = 0.1
# The fields of the shared status: the record indices that the mapper is processing, and a hash of its progress.
START_FIELD = 0
STOP_FIELD = 1
PROGRESS_FIELD = 2
_STATUS_BYTES = 3 * 8
_STATUS_FILE = "status"
_STARTUP_TIMEOUT_S = 60
# For this many records, a batch each is faster than one more process.
_INITIAL_SINGLE_RECORD_COUNT = 10_000


class ProbeRequest(NamedTuple):
    """Run the mapper of `spec` in `directory` from the start of `single_records`, each of which is a batch."""

    spec: AttemptSpec
    directory: Path
    single_records: range


@contextmanager
def map_status(directory: Path) -> Iterator[memoryview]:
    """Yield the status of the probe in `directory`, as integers in shared memory, which outlive a crash."""
    with (
        open(directory / _STATUS_FILE, "r+b") as file,
        mmap.mmap(file.fileno(), _STATUS_BYTES) as memory,
        memoryview(memory).cast("q") as status,
    ):
        yield status


def find_fatal_records(spec: AttemptSpec, mode: SkippingMode, tracker: ProgressTracker) -> dict[int, str]:
    """Return the cause of each hang or crash of the map of `spec`, by the index of the record in the map's input.

    A record counts only if it also fails as the first record of a new process. Thus a leak, a kill from outside or a
    mapper that reads ahead cannot cause the loss of a good record.
    """
    causes: dict[int, str] = {}
    single_records = range(_INITIAL_SINGLE_RECORD_COUNT)
    while len(causes) <= mode.max_record_count:
        with tempfile.TemporaryDirectory(prefix="probe-", dir=spec.job_directory) as directory:
            records, cause = _run_probe(ProbeRequest(spec, Path(directory), single_records), mode.timeout_s, tracker)
        if not records:
            break
        start_index = records.start
        if start_index == single_records.start and len(records) == 1:
            causes[start_index] = cause
            start_index += 1
        single_records = range(start_index, max(single_records.stop, records.stop))
    return causes


def _run_probe(request: ProbeRequest, timeout_s: float, tracker: ProgressTracker) -> tuple[range, str]:
    """Run `request` in a subprocess, and return the records at which it died or timed out, if any, and the cause."""
    (request.directory / _STATUS_FILE).write_bytes(bytes(_STATUS_BYTES))
    request_path = request.directory / "request.pickle"
    request_path.write_bytes(pickle.dumps(request))
    command = [sys.executable, "-P", "-m", "mapfold.task.record_probe", str(request_path)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    null = subprocess.DEVNULL
    with (
        map_status(request.directory) as status,
        subprocess.Popen(command, env=environment, stdin=null, stdout=null, stderr=null) as process,
    ):
        try:
            cause = _wait_for_probe(process, status, timeout_s, tracker)
            return range(status[START_FIELD], status[STOP_FIELD]), cause
        finally:
            process.kill()


def _wait_for_probe(
    process: subprocess.Popen[bytes], status: memoryview, timeout_s: float, tracker: ProgressTracker
) -> str:
    """Wait until `process` exits or its `status` is constant for `timeout_s`, and describe that event."""
    previous_status = status.tolist()
    change_time = time.monotonic()
    while process.returncode is None:
        tracker.progress.advance()
        current_status = status.tolist()
        if current_status != previous_status:
            previous_status = current_status
            change_time = time.monotonic()
        limit_s = timeout_s if status[STOP_FIELD] else max(timeout_s, _STARTUP_TIMEOUT_S)
        if timeout_s and time.monotonic() - change_time > limit_s:
            return f"the mapper made no progress for {timeout_s:g} s"
        with suppress(subprocess.TimeoutExpired):
            process.wait(POLL_INTERVAL_S)
    if process.returncode >= 0:
        return f"the worker process exited with code {process.returncode}"
    return f"the worker process was killed by signal {-process.returncode} ({signal.strsignal(-process.returncode)})"
