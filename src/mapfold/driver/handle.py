"""The handle of a submitted job, which owns the driver thread."""

import atexit
import threading
from concurrent.futures import Future
from contextlib import ExitStack, nullcontext

from mapfold.backends.base import ClusterBackend, start_backend
from mapfold.backends.reports import AttemptReport
from mapfold.commit.base import Committer
from mapfold.conf import settings
from mapfold.driver.console import print_stderr, show_progress, show_summary
from mapfold.driver.event_queue import EventQueue
from mapfold.driver.graph_executor import GraphExecutor
from mapfold.driver.result import Result
from mapfold.driver.session import BackendFactory, acquire_session
from mapfold.driver.shared_scratch import MountedBackend, set_default_shared_scratch
from mapfold.driver.signals import defer_signals, exit_on_signals
from mapfold.driver.submission import RunSubmission
from mapfold.errors import JobFailed
from mapfold.history.redaction import redact_exceptions
from mapfold.plan.graph import JobGraph
from mapfold.scheduler.events import KillRequested
from mapfold.scheduler.progress import Progress

_POLL_INTERVAL_S = 0.1


class JobHandle:
    """A running job or chain, as returned by `Job.submit`. The interpreter waits for running jobs before it exits.

    Attributes:
        job_ids: The job id of each step, for the `mapfold job` commands.
    """

    def __init__(self, graph: JobGraph, resume: bool = False, backend_factory: BackendFactory | None = None) -> None:
        conf = graph.confs[0]
        self._event_queue = EventQueue()
        self._future: Future[dict[int, Result]] = Future()
        self._done_event = threading.Event()
        self._is_quiet = settings.QUIET.get_value(conf)
        self._is_resume_requested = resume
        with redact_exceptions(graph.list_all_confs(), graph.list_locations()), ExitStack() as rollback:
            set_default_shared_scratch(graph)
            # An interrupt between spawning a worker and registering `close` would leave the worker running.
            # Connecting to a cluster spawns no worker, and must stay interruptible.
            with defer_signals() if settings.FRAMEWORK.get_value(conf) == "local" else nullcontext():
                session = acquire_session(graph.confs, self._event_queue.put, backend_factory or start_backend)
                rollback.callback(session.close)
            if isinstance(session.backend, ClusterBackend):
                for step_conf in graph.confs:
                    session.backend.apply_resource_defaults(step_conf)
            submission = RunSubmission(graph, resume, is_remote=isinstance(session.backend, ClusterBackend))
            rollback.callback(submission.discard)
            if isinstance(session.backend, MountedBackend):
                submission.run_directory.record.backend_directory = session.backend.get_staging_directory()
                submission.run_directory.save_record()
            self._event_queue.redactor = submission.redactor
            self.job_ids = [step.job_id for step in submission.steps]
            self._output_committers: list[Committer] = []
            executor = GraphExecutor(submission, session, self._event_queue)
            self._get_progress = executor.get_progress
            atexit.register(self.kill)  # Needed only if Ctrl-C interrupts the thread's join at exit.
            rollback.pop_all()
        self._thread = threading.Thread(
            target=self._run_driver, args=(submission, executor), name="mapfold-driver", daemon=False
        )
        self._thread.start()

    @property
    def progress(self) -> Progress:
        """A snapshot of the progress of the running step."""
        return self._get_progress()

    @property
    def done(self) -> bool:
        """Whether the job has succeeded, failed or been killed."""
        return self._done_event.is_set()

    def wait(self, timeout: float | None = None) -> Result:
        """Wait for the job to finish. Ctrl-C during the wait kills the job.

        Args:
            timeout: The maximum wait in seconds. With None, wait indefinitely and display the progress.

        Returns:
            The job's result.

        Raises:
            JobFailed: The job failed or was killed.
            TimeoutError: The job is still running after `timeout`. The job is not killed.
        """
        return list(self._wait_for_results(timeout).values())[-1]

    def kill(self) -> None:
        """Terminate the job, and wait until its processes have exited and its temporary files are deleted.

        The call has no effect on a job that has committed its output.
        """
        self._kill_and_wait(KillRequested())

    def _wait_for_results(self, timeout: float | None = None) -> dict[int, Result]:
        """Wait as `wait` does, and return the result of each step that has one, by index."""
        try:
            if timeout is not None:
                self._done_event.wait(timeout)
            elif not self.done:
                with exit_on_signals(), show_progress(self._is_quiet) as update_display:
                    while not self._done_event.wait(_POLL_INTERVAL_S):
                        update_display(self.progress)
        except BaseException as interruption:
            self._kill_and_wait(KillRequested(is_resumable=isinstance(interruption, SystemExit)))
            kill_error = self._future.exception()
            if isinstance(kill_error, JobFailed) and kill_error.hints:
                print_stderr("\n".join(kill_error.hints))
            raise
        if not self.done:
            raise TimeoutError(f"the job is still running after {timeout} s")
        self._thread.join()  # Its frames reference the results, whose files must be deleted with the last reference.
        error = self._future.exception()
        if error is not None:
            raise error.with_traceback(None) if isinstance(error, JobFailed) else error
        results = self._future.result()
        if not self._is_quiet:
            self._is_quiet = True  # Print the summary only once.
            *other_results, last_result = results.values()
            show_summary(last_result, self._is_resume_requested)
            for result in other_results:
                if result.output:
                    print_stderr(f"  output: {result.output}")
        for committer in self._output_committers:
            committer.acknowledge_commit()
        return results

    def _kill_and_wait(self, event: KillRequested) -> None:
        self._event_queue.put(AttemptReport(event))
        self._done_event.wait()

    def _run_driver(self, submission: RunSubmission, executor: GraphExecutor) -> None:
        try:
            results = executor.execute_steps()
            submission.run_directory.mark_disposable()  # The directory remains only to store the results.
            self._output_committers = [submission.steps[index].spec.committer for index in results]
            self._future.set_result(results)
        except BaseException as error:
            self._future.set_exception(error)
        finally:
            last_progress = executor.get_progress()
            self._get_progress = lambda: last_progress  # The executor references the inputs of the run.
            atexit.unregister(self.kill)
            self._done_event.set()
