"""Run a job with the real driver and task code, but with its attempts in the calling thread."""

import weakref
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Self

from mapfold.api.job import Chain
from mapfold.backends.base import AttemptId, AttemptResult, AttemptSpec, make_attempt_report
from mapfold.backends.reports import ReportCallback
from mapfold.check.sampler import sample_pairs
from mapfold.check.trial_runner import copy_conf_with, make_trial_settings
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.driver.handle import JobHandle
from mapfold.driver.map_planner import Input
from mapfold.driver.result import Result
from mapfold.errors import ArgumentTypeError, Failure, JobFailed, RowError, truncated_repr
from mapfold.history.orphans import create_temporary_directory
from mapfold.plan.graph import JobGraph
from mapfold.shipping.job_package import load_job, share_jobs
from mapfold.task.error_report import make_failure
from mapfold.task.progress_tracker import ProgressTracker
from mapfold.task.runner import run_task
from mapfold.task.spec import JOB_FILE, TaskOutput
from mapfold.testing.isolation import isolate_task_state


def run_job(job: Chain, pairs: Iterable[Any] | Input, *, conf: Mapping[str, object] | None = None) -> Result:
    """Run `job` in the calling thread, on the original functions, so that mocks, coverage and breakpoints work.

    Nothing is compiled, retried or timed out, and the run has no output directory and no history.

    Args:
        job: A job or a chain.
        pairs: The (key, value) tuples for one map task. Or an `Input`, or a list of them.
        conf: Properties that override the job's, as `-D` does.

    Returns:
        The result, with the counters and access to the output pairs and the named outputs.

    Raises:
        JobFailed: A task failed. The exception's `__cause__` is the original exception, with its traceback.

    Example:
        >>> from mapfold import Job, reducers
        >>> job = Job(mapper=lambda offset, line: [(word, 1) for word in line.split()], reducer=reducers.sum)
        >>> list(run_job(job, [(0, "b a b")]).read())
        [('a', 1), ('b', 2)]
    """
    if not isinstance(job, Chain):
        raise ArgumentTypeError(f"run_job takes a Job or a chain, not {truncated_repr(job)}")
    value_classes: dict[str, type] = {}
    with ExitStack() as cleanup, isolate_task_state(value_classes), share_jobs():
        cleanup.callback(value_classes.clear)
        directory = Path(cleanup.enter_context(create_temporary_directory("test")))
        test_settings = {**make_trial_settings(directory), settings.WORKERS.name: 1, settings.TIMEOUT.name: 0}
        overrides = copy_conf_with(Configuration(conf), test_settings)
        graph = job._build_graph(_build_inputs(pairs), overrides=overrides)
        result = _CallingThreadBackend().run_graph(graph)
        weakref.finalize(result, cleanup.pop_all().close)  # The output pairs are in `directory`.
        return result


def _build_inputs(pairs: Iterable[Any] | Input) -> list[Input]:
    """Convert the argument of `run_job` to inputs, with one split for each that is in memory."""
    if isinstance(pairs, Input):
        inputs = [pairs]
    elif isinstance(pairs, list | tuple) and pairs and all(isinstance(item, Input) for item in pairs):
        inputs = list(pairs)
    else:
        inputs = [Input(pairs=pairs)]
    return [
        item if item.locations else sample_pairs([item.iter_records()], item.mapper).to_large_splits()
        for item in inputs
    ]


class _CallingThreadBackend:
    """A backend that passes attempts from the driver's thread to the thread that calls `run_graph`."""

    _send_report: ReportCallback

    def __init__(self) -> None:
        self._pending_specs: SimpleQueue[AttemptSpec | None] = SimpleQueue()
        self._task_error: BaseException | None = None

    def run_graph(self, graph: JobGraph) -> Result:
        """Submit `graph`, run its attempts until the driver closes this backend, and return its result."""
        handle = JobHandle(graph, backend_factory=self._connect_driver)
        try:
            for spec in iter(self._pending_specs.get, None):
                self._send_report(make_attempt_report(spec.attempt, self._run_attempt(spec)))
        except BaseException:  # Ctrl-C, or an outcome of the test runner such as `pytest.fail`.
            handle.kill()
            raise
        try:
            return handle.wait()
        except JobFailed as error:  # Omit the job id and the hints, which refer to deleted files.
            raise type(error)(error.args[0], error.failure) from self._task_error

    def launch(self, spec: AttemptSpec) -> None:
        self._pending_specs.put(spec)

    def kill(self, attempt: AttemptId) -> None:
        """Do nothing. With one worker and no timeout, only an attempt that `run_graph` has abandoned is killed."""

    def close(self) -> None:
        self._pending_specs.put(None)

    def _connect_driver(self, conf: Configuration, send_report: ReportCallback) -> Self:
        self._send_report = send_report
        return self

    def _run_attempt(self, spec: AttemptSpec) -> AttemptResult:
        tracker = ProgressTracker()
        outcome: TaskOutput | Failure
        try:
            with load_job((spec.job_directory / JOB_FILE).read_bytes()) as job:
                job = replace(job, conf=Configuration(job.conf))  # A task's changes must not reach the next task.
                outcome = run_task(job, spec, spec.scratch_directory, tracker)
        except (Exception, SystemExit) as error:
            self._task_error = (error.__cause__ or error) if isinstance(error, RowError) else error
            outcome = make_failure(error, tracker.failure_location, tracker.input_file)
        return AttemptResult(outcome, tracker.counters.get_values(), tracker.get_stats())
