"""A node's side of an attempt: copy its inputs to the local disk, and run it in a local worker."""

import os
import pickle
import shutil
import socket
import tempfile
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from queue import Empty, Queue
from typing import NamedTuple

from mapfold.backends.cluster.blob_store import BlobStore, load_value
from mapfold.backends.cluster.file_bundles import RESULT_BUNDLE_FILES, create_tar_bundle, extract_tar_bundle
from mapfold.backends.cluster.input_fetcher import SegmentFetcher, fetch_splits
from mapfold.backends.cluster.messages import (
    AttemptRequest,
    FileStat,
    OutputFile,
    RemoteRun,
    StatusUpdate,
    get_runtime_versions,
    unpickle_runs,
)
from mapfold.backends.cluster.retained_files import get_output_namespace, select_retained_names
from mapfold.backends.local.backend import WorkerPool
from mapfold.backends.local.spawn import build_environment
from mapfold.backends.reports import AttemptReport, LogMessage
from mapfold.commit.base import DriverForwardingCommitter
from mapfold.errors import NonRetryableError
from mapfold.ids import AttemptId
from mapfold.records.scratch_files import annotate_scratch_errors
from mapfold.scheduler.events import AttemptEvent, AttemptFailed, AttemptProgressed
from mapfold.shipping.distributed_cache import make_files_read_only
from mapfold.task.error_report import make_failure
from mapfold.task.spec import RUNS_FILE, AttemptSpec, MergeInput

_MAX_QUEUED_MESSAGES = 10_000  # Applies backpressure to a task that prints faster than the node can send.
_POLL_INTERVAL_S = 0.1
_SHARED_STORAGE_HINT = "Store the data on hdfs://, s3:// or a directory that every node mounts at the same path"


class NodeSettings(NamedTuple):
    """A `NodeAgent`'s `scratch_parent` and `worker_memory_bytes`. Messages are buffered for `report_interval_s`."""

    scratch_parent: str | None
    worker_memory_bytes: int
    report_interval_s: float


class NodeAgent:
    """Runs attempts on a node, one at a time, and reuses the worker process and the copies of job directories."""

    def __init__(self, store: BlobStore, settings: NodeSettings) -> None:
        self.settings = settings
        self.store = store
        scratch_parent = os.path.expanduser(settings.scratch_parent or tempfile.gettempdir())
        with annotate_scratch_errors(scratch_parent):
            os.makedirs(scratch_parent, exist_ok=True)
            self._directory = Path(tempfile.mkdtemp(prefix=".mapfold-node-", dir=scratch_parent)).absolute()
        self._messages: Queue[AttemptReport | LogMessage] = Queue(_MAX_QUEUED_MESSAGES)
        # One thread, because other agents' workers may occupy all other cores of the machine.
        environment = build_environment(settings.worker_memory_bytes, thread_count=1)
        self._pool = WorkerPool(environment, self._messages.put, self._directory)

    def run(self, request: AttemptRequest) -> Generator[StatusUpdate]:
        """Run `request`, and yield a status update, which may be empty, several times per second.

        Closing the generator kills the attempt and deletes its files.
        """
        spec = AttemptSpec(
            request.attempt,
            self._directory / request.job_id,
            request.task_input,
            retains_output=request.retains_output,
            merge_membership=request.merge_membership,
            skipping_mode=request.skipping_mode,
        )
        fetch_directory = self._directory / "fetched"
        try:
            _validate_node(request)
            self._fetch_job(request, spec.job_directory)
            fetch_directory.mkdir(exist_ok=True)  # NFS cannot delete a directory while a file in it is open.
            if request.split_blobs:
                task_input = fetch_splits(self.store, request.task_input, request.split_blobs, fetch_directory)
                spec = spec._replace(task_input=task_input)
            if request.map_outputs is not None:
                fetcher = SegmentFetcher(self.store, pickle.loads(request.task_input), fetch_directory)
                yield from self._run_fetcher(fetcher, load_value(self.store, request.map_outputs), request.attempt)
                with annotate_scratch_errors(self._directory):
                    (spec.job_directory / RUNS_FILE).write_bytes(pickle.dumps(fetcher.local_runs))
            if request.merged_outputs:
                fetcher = SegmentFetcher(self.store, None, fetch_directory)
                yield from self._run_fetcher(fetcher, unpickle_runs(request.merged_outputs), request.attempt)
                spec = spec._replace(task_input=pickle.dumps(MergeInput(fetcher.local_runs)))
            self._pool.launch(spec, self._messages.put)
            yield from self._iter_status_updates(spec, request.shuffle_namespace or request.job_id)
        except Exception as error:
            yield StatusUpdate([AttemptReport(AttemptFailed(request.attempt, make_failure(error)))])
        finally:
            self._pool.kill(request.attempt)
            while not self._messages.empty():
                self._messages.get()
            for directory in spec.scratch_directory, fetch_directory:
                shutil.rmtree(directory, ignore_errors=True)

    def close(self) -> None:
        """Terminate the worker, and delete the node's scratch directory."""
        self._pool.close()
        shutil.rmtree(self._directory, ignore_errors=True)

    def _fetch_job(self, request: AttemptRequest, job_directory: Path) -> None:
        """Delete the directories of released jobs, and extract the bundle of `request` to a missing `job_directory`."""
        for directory in list(self._directory.iterdir()):
            if directory != job_directory and directory.name not in request.active_job_ids:
                shutil.rmtree(directory, ignore_errors=True)
        if job_directory.exists():
            return
        partial_directory = job_directory.with_suffix(".partial")
        extract_tar_bundle(self.store.open(request.job_bundle), partial_directory)
        make_files_read_only(partial_directory)
        partial_directory.rename(job_directory)

    def _run_fetcher(
        self, fetcher: SegmentFetcher, remote_runs: Sequence[RemoteRun], attempt: AttemptId
    ) -> Iterator[StatusUpdate]:
        """Fetch `remote_runs` with `fetcher`, and report the progress of `attempt`."""
        last_report_time = time.monotonic()
        for fraction in fetcher.fetch_runs(remote_runs):
            if time.monotonic() > last_report_time + self.settings.report_interval_s:
                yield StatusUpdate([AttemptReport(AttemptProgressed(attempt, "copy", fraction, ""))])
                last_report_time = time.monotonic()

    def _iter_status_updates(self, spec: AttemptSpec, shuffle_namespace: str) -> Iterator[StatusUpdate]:
        """Yield the worker's messages in batches, until the attempt of `spec` terminates."""
        buffer: list[AttemptReport | LogMessage] = []
        next_flush_time = next_poll_time = time.monotonic() + _POLL_INTERVAL_S
        while True:
            with suppress(Empty):
                message = self._receive_message(spec.attempt)
                if isinstance(message, AttemptReport) and message.is_terminal:
                    yield StatusUpdate([*buffer, message], _collect_output_files(spec, message, shuffle_namespace))
                    return
                if buffer and _is_superseded(buffer[-1], message):
                    buffer.pop()
                buffer.append(message)
            if buffer and (time.monotonic() >= next_flush_time or len(buffer) >= _MAX_QUEUED_MESSAGES):
                yield StatusUpdate(buffer)
                buffer = []
                next_flush_time = time.monotonic() + self.settings.report_interval_s
            elif time.monotonic() >= next_poll_time:
                yield StatusUpdate([])
                next_poll_time = time.monotonic() + _POLL_INTERVAL_S

    def _receive_message(self, attempt: AttemptId) -> AttemptReport | LogMessage:
        """Return the next log message or report of `attempt`. Raise `Empty` after the poll interval.

        A previous attempt that finished just as it was killed may still report. Its reports are discarded.
        """
        while True:
            message = self._messages.get(timeout=_POLL_INTERVAL_S)
            if isinstance(message, LogMessage):
                return message
            if isinstance(message.event, AttemptEvent) and message.event.attempt == attempt:
                return message


def _is_superseded(previous_message: AttemptReport | LogMessage, current_message: AttemptReport | LogMessage) -> bool:
    """Return whether `current_message` replaces `previous_message`, by reporting the same type of event."""
    if isinstance(previous_message, AttemptReport) and isinstance(current_message, AttemptReport):
        return type(previous_message.event) is type(current_message.event)
    return False


def _collect_output_files(spec: AttemptSpec, report: AttemptReport, shuffle_namespace: str) -> list[OutputFile] | None:
    """Return the files to upload for the attempt of `spec`, or None if `report` is a failure."""
    if report.output is None:
        return None
    job_id = spec.job_directory.name
    output_files = [OutputFile(Path(run.path), shuffle_namespace) for run in report.output.runs]
    for index, name in enumerate(select_retained_names(report.output.files) if spec.retains_output else ()):
        part_path = spec.scratch_directory / DriverForwardingCommitter.DIRECTORY_NAME / name
        moved_path = part_path.rename(spec.scratch_directory / f"retained-{index}")  # Excludes it from the bundle.
        output_files.append(OutputFile(moved_path, get_output_namespace(job_id)))
    bundle_path = create_tar_bundle(spec.scratch_directory, RESULT_BUNDLE_FILES)
    if bundle_path is not None:
        output_files.append(OutputFile(bundle_path, job_id))
    return output_files


def _validate_node(request: AttemptRequest) -> None:
    """Verify that this node has the versions and the file access that `request` needs.

    Raises `NonRetryableError`, because a retry on another node would only hide the misconfiguration.
    """
    node = f"the node {socket.gethostname()}"
    if request.runtime_versions != get_runtime_versions():
        raise NonRetryableError(
            f"{node} has {get_runtime_versions()}, but the driver has {request.runtime_versions}. "
            "Install the same versions on both"
        )
    for path, driver_stat in request.input_files.items():
        if not os.path.isfile(path):
            raise NonRetryableError(f"{node} cannot access the input {path}. {_SHARED_STORAGE_HINT}")
        node_stat = FileStat.from_path(path)
        if not node_stat.is_continuation_of(driver_stat):
            raise NonRetryableError(
                f"the input {path} has {node_stat.size_bytes} bytes on {node}, "
                f"but {driver_stat.size_bytes} on the driver. {_SHARED_STORAGE_HINT}"
            )
    if request.staging_directory and not os.access(request.staging_directory, os.W_OK):
        parent_directory = os.path.dirname(request.staging_directory)
        raise NonRetryableError(
            f"{node} cannot access or write the output's directory, {parent_directory}. {_SHARED_STORAGE_HINT}"
        )
