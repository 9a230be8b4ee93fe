"""A local worker process: it runs one attempt at a time until the driver exits."""

import faulthandler
import gc
import os
import sys
import threading
import time
from contextlib import suppress
from queue import SimpleQueue
from typing import IO

from mapfold.backends.base import make_attempt_report
from mapfold.backends.local import ipc
from mapfold.backends.local.pandas_import_hook import defer_pandas_import
from mapfold.backends.local.process_tree import kill_tree
from mapfold.backends.reports import AttemptReport
from mapfold.errors import Failure
from mapfold.formats import registry
from mapfold.ids import AttemptId
from mapfold.native.loader import initialize_llvm
from mapfold.scheduler.events import AttemptProgressed, AttemptStalled
from mapfold.shipping.child_processes import stop_fork_server
from mapfold.task.progress_tracker import ProgressTracker
from mapfold.task.runner import run_attempt
from mapfold.task.spec import AttemptSpec

_REPORT_INTERVAL_S = 0.1


def main() -> None:
    """Run the attempts that arrive on stdin, and write their reports to stdout."""
    request_pipe, reply_pipe = _detach_driver_pipes()
    faulthandler.enable()
    defer_pandas_import()
    # The driver is usually still planning the job, so load what most jobs need.
    initialize_llvm()
    registry.resolve_input_format("text")
    registry.resolve_output_format("text")
    # Batches allocate many short-lived tuples, and each collection would traverse the live objects again.
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()  # The bootstrap code disabled the collector for the imports.
    spec_queue: SimpleQueue[AttemptSpec] = SimpleQueue()
    reporter = _AttemptReporter(reply_pipe)
    threading.Thread(target=_receive_specs, args=(request_pipe, spec_queue), daemon=True).start()
    threading.Thread(target=reporter.report_progress_forever, daemon=True).start()
    worker_pid = os.getpid()
    output_descriptor = os.dup(2)
    while True:
        spec = spec_queue.get()
        sys.stdout = sys.stderr = open(2, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
        outcome = run_attempt(spec, reporter.start_attempt(spec.attempt))
        if os.getpid() != worker_pid:  # User code forked, and the child must not report as the worker.
            os._exit(int(isinstance(outcome.result, Failure)))
        stop_fork_server()
        with suppress(ValueError):  # User code may have closed stdout.
            sys.stdout.flush()
        os.write(output_descriptor, ipc.END_OF_OUTPUT.encode())
        reporter.finish_attempt(make_attempt_report(spec.attempt, outcome))
        gc.collect(1)  # Automatic collections are rare, and the attempt's reference cycles may retain batches.


def _detach_driver_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Move the request and reply pipes off stdin and stdout, so that `print` and subprocesses cannot use them."""
    sys.stdout.flush()
    request_pipe = os.fdopen(os.dup(0), "rb")
    reply_pipe = os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as null_device:
        os.dup2(null_device.fileno(), 0)
    os.dup2(2, 1)
    reply_pipe.write(b"\n" + ipc.READY_MARKER)
    return request_pipe, reply_pipe


def _receive_specs(request_pipe: IO[bytes], spec_queue: SimpleQueue[AttemptSpec]) -> None:
    """Forward specs from `request_pipe` to `spec_queue`, and kill this process tree when the driver exits."""
    try:
        for spec in ipc.receive_messages(request_pipe):
            spec_queue.put(spec)
    finally:
        kill_tree(os.getpid())


class _AttemptReporter:
    """Writes the running attempt's progress reports and terminal report to `reply_pipe`."""

    def __init__(self, reply_pipe: IO[bytes]) -> None:
        self._reply_pipe = reply_pipe
        self._lock = threading.Lock()
        self._running_attempt: tuple[AttemptId, ProgressTracker] | None = None

    def start_attempt(self, attempt: AttemptId) -> ProgressTracker:
        """Start reporting the progress of `attempt`, and return the tracker that the attempt must update."""
        tracker = ProgressTracker()
        self._running_attempt = (attempt, tracker)
        return tracker

    def finish_attempt(self, terminal_report: AttemptReport) -> None:
        """Stop reporting progress, and send `terminal_report`."""
        with self._lock:
            self._running_attempt = None
            ipc.send_message(self._reply_pipe, terminal_report)

    def report_progress_forever(self) -> None:
        """Report progress at every interval, or the stack, with exponential backoff, while the attempt is stalled."""
        previous_token = None
        stalled_interval_count = 0
        while True:
            time.sleep(_REPORT_INTERVAL_S)
            with self._lock:
                if not self._running_attempt:
                    continue
                attempt, tracker = self._running_attempt
                token = (attempt, tracker.get_progress_token())
                stalled_interval_count = stalled_interval_count + 1 if token == previous_token else 0
                previous_token = token
                if stalled_interval_count == 0:
                    fraction = float(tracker.fraction)
                    stats = tracker.get_stats()
                    event = AttemptProgressed(attempt, tracker.phase, fraction, tracker.status, stats)
                    ipc.send_message(self._reply_pipe, AttemptReport(event))
                elif stalled_interval_count > 1 and stalled_interval_count.bit_count() == 1:
                    ipc.send_message(self._reply_pipe, AttemptReport(AttemptStalled(attempt, tracker.capture_stack())))
