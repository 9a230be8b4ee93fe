"""The driver's handle to a worker process."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import IO

from mapfold.backends.local import ipc
from mapfold.backends.local.crash_report import CrashReport
from mapfold.backends.local.process_tree import kill_group, kill_tree
from mapfold.backends.local.spawn import WorkerProcess
from mapfold.backends.local.watchdog_handle import WatchdogHandle
from mapfold.backends.reports import AttemptReport, LogMessage, ReportCallback
from mapfold.ids import AttemptId
from mapfold.scheduler.events import AttemptFailed, AttemptSucceeded
from mapfold.task.spec import AttemptSpec

logger = logging.getLogger(__name__)

# A process that left the worker's process group may keep its pipes open indefinitely.
_DRAIN_TIMEOUT_S = 2


class WorkerHandle:
    """Communicates with one worker process. Each pipe has a thread, so a stopped worker cannot block the driver.

    Attributes:
        attempt: The running attempt, or None if the worker is idle.
        last_attempt: The attempt to which the worker's output is attributed.
    """

    def __init__(
        self,
        process: WorkerProcess,
        watchdog_handle: WatchdogHandle,
        send_report: ReportCallback,
        initial_spec: AttemptSpec | None = None,
    ) -> None:
        watchdog_handle.toggle_worker(process.pid)
        self.attempt: AttemptId | None = None
        self.last_attempt: AttemptId | None = None
        self._process = process
        self._send_report = send_report
        self._lock = threading.Lock()
        self._is_terminated = False
        self._end_of_output = threading.Semaphore(0)
        self._crash_report = CrashReport()
        self._spec_queue: SimpleQueue[AttemptSpec | None] = SimpleQueue()
        self._reader_threads = [
            _start_thread(self._relay_reports, process.stdout),
            _start_thread(self._relay_output, process.stderr),
        ]
        _start_thread(self._send_specs, process.stdin)
        if initial_spec:  # Assigned before the exit thread starts, so that an immediate exit fails the attempt.
            self.try_assign_attempt(initial_spec, send_report)
        self._exit_thread = _start_thread(self._wait_for_exit, watchdog_handle)

    def try_assign_attempt(self, spec: AttemptSpec, send_report: ReportCallback) -> bool:
        """Send `spec` to the worker, if alive and idle, with `send_report` as the callback.

        Return whether `spec` was sent.
        """
        with self._lock:
            if self._is_terminated or self.attempt:
                return False
            self.attempt = spec.attempt
            self.last_attempt = spec.attempt
            self._send_report = send_report
        self._spec_queue.put(spec)
        return True

    def kill(self) -> None:
        """Kill the worker and its descendants, without reporting a failure of its attempt."""
        with self._lock:
            self._is_terminated = True
            self.attempt = None
        if self._process.poll() is None:
            kill_tree(self._process.pid)

    @property
    def has_exited(self) -> bool:
        return not self._exit_thread.is_alive()

    def join(self) -> None:
        """Wait until the worker has exited and its pipes are drained."""
        self._exit_thread.join()

    def _send_specs(self, request_pipe: IO[bytes]) -> None:
        with suppress(OSError), request_pipe:  # `_wait_for_exit` reports a worker that has died.
            for spec in iter(self._spec_queue.get, None):
                ipc.send_message(request_pipe, spec)

    def _relay_reports(self, reply_pipe: IO[bytes]) -> None:
        with reply_pipe:
            if ipc.READY_MARKER not in reply_pipe:  # The test consumes the lines up to the marker.
                return
            for attempt_report in ipc.receive_messages(reply_pipe):
                send_report = self._send_report  # Once the worker is idle, another run may replace the callback.
                if attempt_report.is_terminal:
                    self._end_of_output.acquire(timeout=_DRAIN_TIMEOUT_S)
                if isinstance(attempt_report.event, AttemptFailed):
                    self.kill()  # The retry must not inherit the process state that the failure left.
                elif isinstance(attempt_report.event, AttemptSucceeded):
                    with self._lock:
                        self.attempt = None
                send_report(attempt_report)

    def _relay_output(self, output_pipe: IO[bytes]) -> None:
        for line in ipc.read_log_lines(output_pipe):
            text = line.removesuffix(ipc.END_OF_OUTPUT)
            if text:
                self._crash_report.add_line(text)
                self._send_report(LogMessage(self.last_attempt, text))
            if text != line:
                self._crash_report = CrashReport()  # Any stack was printed by a child process of the attempt.
                self._end_of_output.release()

    def _wait_for_exit(self, watchdog_handle: WatchdogHandle) -> None:
        """Reap the worker, kill its descendants, and fail its running attempt."""
        exit_code = self._process.wait()
        with self._lock:
            self._is_terminated = True
        kill_group(self._process.pid)
        watchdog_handle.toggle_worker(self._process.pid)
        for thread in self._reader_threads:
            thread.join(_DRAIN_TIMEOUT_S)
        with self._lock:
            attempt = self.attempt
            self.attempt = None
        self._spec_queue.put(None)
        if attempt:
            logger.debug("worker %d exited with code %d during attempt %s", self._process.pid, exit_code, attempt)
            self._send_report(AttemptReport(AttemptFailed(attempt, self._crash_report.make_failure(exit_code))))


def _start_thread(thread_function: Callable[..., None], *args: object) -> threading.Thread:
    thread = threading.Thread(target=thread_function, args=args, name="mapfold-local", daemon=True)
    thread.start()
    return thread
