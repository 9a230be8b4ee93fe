"""The driver's side of remote attempts."""

import logging
import os
import pickle
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from mapfold.backends.cluster.blob_store import BlobHandle, BlobStore
from mapfold.backends.cluster.file_bundles import extract_tar_bundle
from mapfold.backends.cluster.map_outputs import PendingMerge
from mapfold.backends.cluster.messages import (
    MERGE_SUFFIX,
    AttemptRequest,
    FileStat,
    SplitBlob,
    get_runtime_versions,
    unpickle_runs,
)
from mapfold.backends.cluster.remote_job import RemoteJob, RunList
from mapfold.backends.cluster.retained_files import RetainedFiles, select_retained_names
from mapfold.backends.reports import AttemptReport, LogMessage, ReportCallback
from mapfold.commit.base import DriverForwardingCommitter
from mapfold.errors import Failure, NonRetryableError
from mapfold.formats.input import Split
from mapfold.ids import AttemptId
from mapfold.records.scratch_files import CorruptBlockError
from mapfold.scheduler.events import AttemptFailed, AttemptProgressed
from mapfold.task.error_report import make_failure
from mapfold.task.spec import AttemptSpec, MapInput, TaskOutput

logger = logging.getLogger(__name__)


@dataclass
class _DispatchedAttempt:
    """An attempt that was sent to the cluster.

    The last map of a merge group remains running for the driver until a second request has merged the group's output.
    The merge thus takes the map's slot, and the scheduler times it out and kills it as a part of the map.

    Attributes:
        spec: The driver's description of the attempt.
        job: The attempt's job.
        request: The request that is queued or running.
        run_list: The sorted runs that a reduce attempt fetches.
        merge: The merge that `request` performs, if any.
        deferred_report: The map's success, which the driver receives when `merge` has succeeded or failed.
        lock: Acquired while the attempt's messages are relayed.
    """

    spec: AttemptSpec
    job: RemoteJob
    request: AttemptRequest
    run_list: RunList | None
    merge: PendingMerge | None = None
    deferred_report: AttemptReport | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class AttemptDispatcher:
    """Converts the attempts of any number of jobs to requests, and relays the nodes' messages to the driver.

    Map output stays in the blob store; the driver receives only a `blob:` URI for each map. Any thread may call
    the methods, but only one at a time may launch, kill or release for the same job.

    Args:
        store: The cluster's blob store.
        send_report: Receives each relayed message.
        submit_request: Sends a request to the cluster without waiting. Any thread may call it.
        cancel_request: Terminates the request with the given name, if it is queued or running.
    """

    def __init__(
        self,
        store: BlobStore,
        send_report: ReportCallback,
        submit_request: Callable[[AttemptRequest], None],
        cancel_request: Callable[[str], None],
    ) -> None:
        self._store = store
        self._send_report = send_report
        self._submit_request = submit_request
        self._cancel_request = cancel_request
        self._attempts: dict[str, _DispatchedAttempt] = {}  # By the attempt's qualified name.
        self._jobs: dict[str, RemoteJob] = {}
        self._retained_files = RetainedFiles(store)

    def launch(self, spec: AttemptSpec) -> None:
        """Upload the files that the attempt of `spec` needs, and submit its request."""
        try:
            job = self._get_or_upload_job(spec)
            run_list = job.get_run_list() if spec.attempt.task.task_type == "reduce" else None
            request = self._create_request(spec, job, run_list)
        except CorruptBlockError as error:  # The driver can recompute a lost intermediate file.
            self._send_report(AttemptReport(AttemptFailed(spec.attempt, make_failure(error))))
            return
        if spec.merge_membership is not None:
            job.map_outputs.remove_member(spec.merge_membership)
        self._attempts[request.name] = _DispatchedAttempt(spec, job, request, run_list)
        self._submit_request(request)

    def kill(self, attempt: AttemptId) -> None:
        """Stop relaying the messages of `attempt`, and cancel its request."""
        dispatched_attempt = self._attempts.pop(attempt.qualified_name, None)
        if dispatched_attempt is not None:
            with dispatched_attempt.lock:  # Waits for one message at most, since the relay loop then stops.
                self._cancel_request(dispatched_attempt.request.name)

    def release_job(self, job_id: str) -> None:
        """Delete the bundle, the inputs and the map output of the job `job_id` from the blob store."""
        job = self._jobs.pop(job_id, None)
        for namespace in {job.id, job.shuffle_namespace} if job else ():
            with suppress(OSError):  # The end of the run or of the backend deletes any remaining blobs.
                self._store.delete_namespace(namespace)

    def release_all_jobs(self) -> None:
        """Release the jobs that the driver has not."""
        for job_id in list(self._jobs):
            self.release_job(job_id)

    def release_output(self, job_id: str) -> None:
        """Delete the retained parts of the job `job_id` from the blob store."""
        with suppress(OSError):
            self._retained_files.release_job(job_id)

    def download_files(self, paths: Iterable[str]) -> None:
        """Fill each stub in `paths` with the data of its retained part."""
        for path in paths:
            self._retained_files.download_file(path)

    def relay_messages(
        self, request_name: str, messages: Iterable[LogMessage | AttemptReport], handles: Sequence[BlobHandle] = ()
    ) -> None:
        """Forward the `messages` of the request `request_name`. `handles` refer to a successful attempt's files."""
        attempt_name = request_name.removesuffix(MERGE_SUFFIX)
        dispatched_attempt = self._attempts.get(attempt_name)
        if dispatched_attempt is None:
            return
        with dispatched_attempt.lock:
            for message in messages:
                if attempt_name not in self._attempts or dispatched_attempt.request.name != request_name:
                    break
                if isinstance(message, LogMessage):
                    self._send_report(message)
                elif message.is_terminal:
                    self._finish_request(dispatched_attempt, message, handles)
                elif dispatched_attempt.merge and isinstance(message.event, AttemptProgressed):
                    self._send_report(AttemptReport(replace(message.event, phase="merge")))
                else:
                    self._send_report(message)

    def fail_attempt(self, request_name: str, failure: Failure) -> None:
        """Report `failure` for the request `request_name`, unless that has already terminated."""
        dispatched_attempt = self._attempts.get(request_name.removesuffix(MERGE_SUFFIX))
        if dispatched_attempt is not None:
            self.relay_messages(request_name, [AttemptReport(AttemptFailed(dispatched_attempt.spec.attempt, failure))])

    def report_pending_request(self, request_name: str, status: str) -> None:
        """Report progress with `status` for the queued request `request_name`, to prevent a timeout."""
        dispatched_attempt = self._attempts.get(request_name.removesuffix(MERGE_SUFFIX))
        if dispatched_attempt is not None:
            event = AttemptProgressed(dispatched_attempt.spec.attempt, "start", 0.0, status)
            self.relay_messages(request_name, [AttemptReport(event)])

    def _get_or_upload_job(self, spec: AttemptSpec) -> RemoteJob:
        job_id = spec.job_directory.name
        if job_id not in self._jobs:
            logger.debug("uploading the job bundle of %s", job_id)
            self._jobs[job_id] = RemoteJob(spec.job_directory, self._store)
        return self._jobs[job_id]

    def _create_request(self, spec: AttemptSpec, job: RemoteJob, run_list: RunList | None) -> AttemptRequest:
        request = AttemptRequest(
            runtime_versions=get_runtime_versions(),
            job_id=job.id,
            attempt=spec.attempt,
            task_input=spec.task_input,
            job_bundle=job.bundle,
            staging_directory=spec.staging_directory,
            active_job_ids=tuple(self._jobs),
            retains_output=spec.retains_output,
            merge_membership=spec.merge_membership,
            shuffle_namespace=job.shuffle_namespace,
            skipping_mode=spec.skipping_mode,
        )
        if run_list is not None:
            return request._replace(map_outputs=run_list.handle)
        map_input: MapInput = pickle.loads(spec.task_input)
        if job.is_driver_file(map_input.splits[0].path):  # In-memory records, or another step's output.
            split_blobs = [self._locate_split(split, job) for split in map_input.splits]
            # The node agent reads the splits, and cannot resolve the job's class tokens.
            return request._replace(task_input=pickle.dumps(map_input), split_blobs=split_blobs)
        input_files = {path: FileStat.from_path(path) for path in _list_local_files(map_input.splits)}
        return request._replace(input_files=input_files)

    def _locate_split(self, split: Split, job: RemoteJob) -> SplitBlob:
        """Return the blob of `split`, which is uploaded for `job` unless its file is a stub."""
        handle = self._retained_files.find_handle(split.path)
        if handle is None:
            return SplitBlob(job.upload_split(split), 0, is_retained=False)
        return SplitBlob(handle, split.start, is_retained=True)

    def _finish_request(
        self, dispatched_attempt: _DispatchedAttempt, report: AttemptReport, handles: Sequence[BlobHandle]
    ) -> None:
        """Handle the terminal `report` of a request, with its files in `handles`: start a merge, or end the attempt."""
        if dispatched_attempt.merge and dispatched_attempt.deferred_report:
            self._finish_merge(dispatched_attempt.job, dispatched_attempt.merge, report, handles)
            report = dispatched_attempt.deferred_report
        else:
            report = self._receive_report(dispatched_attempt, report, handles)
            if report.output is not None and self._try_start_merge(dispatched_attempt):
                dispatched_attempt.deferred_report = report
                return
        self._attempts.pop(dispatched_attempt.spec.attempt.qualified_name, None)
        self._send_report(report)

    def _try_start_merge(self, dispatched_attempt: _DispatchedAttempt) -> bool:
        """Submit a merge if the successful `dispatched_attempt` completes its group, and return whether it does."""
        spec = dispatched_attempt.spec
        if spec.merge_membership is None:
            return False
        merge = dispatched_attempt.job.map_outputs.add_member(spec.attempt.without_job_id(), spec.merge_membership)
        if merge is None:
            return False
        dispatched_attempt.merge = merge
        dispatched_attempt.request = dispatched_attempt.request._replace(
            input_files={},
            split_blobs=(),
            active_job_ids=tuple(self._jobs),
            merged_outputs=merge.outputs,
            skipping_mode=None,
        )
        self._send_report(AttemptReport(AttemptProgressed(spec.attempt, "merge", 0.0, "")))
        self._submit_request(dispatched_attempt.request)
        return True

    def _finish_merge(
        self, job: RemoteJob, merge: PendingMerge, report: AttemptReport, handles: Sequence[BlobHandle]
    ) -> None:
        """Replace the inputs of `merge` with its result if `report` is a success. Otherwise reducers fetch them."""
        if report.output is None or not handles:
            logger.debug("%s: the merge of group %d failed: %s", job.id, merge.group_index, report.event)
            return
        job.map_outputs.finish_merge(merge, report.output.runs[0], handles[0])
        with suppress(OSError):  # Releasing the job deletes any remaining blobs.
            self._store.delete(handle for _, handle in unpickle_runs(merge.outputs))

    def _receive_report(
        self, dispatched_attempt: _DispatchedAttempt, report: AttemptReport, handles: Sequence[BlobHandle]
    ) -> AttemptReport:
        """Return the terminal `report` for the driver, once the files in `handles` are registered or downloaded."""
        event, output = report
        if isinstance(event, AttemptFailed) and dispatched_attempt.run_list is not None:
            failure = dispatched_attempt.job.attribute_failure(event.failure, dispatched_attempt.run_list)
            return AttemptReport(replace(event, failure=failure))
        try:
            return AttemptReport(event, output and self._receive_output(dispatched_attempt, output, handles))
        except (OSError, ValueError, NonRetryableError) as error:
            return AttemptReport(AttemptFailed(dispatched_attempt.spec.attempt, Failure(make_failure(error).error)))

    def _receive_output(
        self, dispatched_attempt: _DispatchedAttempt, output: TaskOutput, handles: Sequence[BlobHandle]
    ) -> TaskOutput:
        """Create the attempt's directory from the blobs `handles`, and return `output` with a URI for its runs."""
        spec = dispatched_attempt.spec
        retained_names = select_retained_names(output.files) if spec.retains_output else []
        run_count = len(output.runs)
        bundle_index = run_count + len(retained_names)
        if len(handles) < bundle_index:
            raise OSError("the node did not upload all output files")
        if len(handles) > bundle_index:
            extract_tar_bundle(self._store.open(handles[bundle_index]), spec.scratch_directory)
        with suppress(OSError):  # Only a resumed run needs an empty attempt directory.
            spec.scratch_directory.mkdir()
        for name, handle in zip(retained_names, handles[run_count:bundle_index], strict=True):
            stub_path = spec.scratch_directory / DriverForwardingCommitter.DIRECTORY_NAME / name
            self._retained_files.create_stub(stub_path, handle, dispatched_attempt.job.id)
        map_outputs = dispatched_attempt.job.map_outputs
        return output._replace(
            runs=map_outputs.add_output(spec.attempt.without_job_id(), output.runs, handles[:run_count])
        )


def _list_local_files(splits: Iterable[Split]) -> set[str]:
    """Return the existing local files that `splits` read. The location of a SQLite table is `FILE#TABLE`."""
    locations = {location for split in splits for location in split.files() if os.path.isabs(location)}
    paths = {location if os.path.isfile(location) else location.rpartition("#")[0] for location in locations}
    return set(filter(os.path.isfile, paths))
