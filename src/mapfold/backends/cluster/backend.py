"""The part of a cluster backend that does not depend on the cluster."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from mapfold.backends.cluster.blob_store import BlobStore
from mapfold.backends.cluster.dispatcher import AttemptDispatcher
from mapfold.backends.cluster.messages import AttemptRequest
from mapfold.backends.reports import ReportCallback
from mapfold.ids import AttemptId
from mapfold.task.spec import AttemptSpec


class DispatchingBackend(ABC):
    """Implements the attempt and file methods of `RetainingBackend` on `store`. A subclass supplies the transport."""

    def __init__(self, store: BlobStore, send_report: ReportCallback) -> None:
        self._dispatcher = AttemptDispatcher(store, send_report, self._submit_request, self._cancel_request)

    def launch(self, spec: AttemptSpec) -> None:
        self._dispatcher.launch(spec)

    def kill(self, attempt: AttemptId) -> None:
        self._dispatcher.kill(attempt)

    def release_job(self, job_id: str) -> None:
        self._dispatcher.release_job(job_id)

    def release_output(self, job_id: str) -> None:
        self._dispatcher.release_output(job_id)

    def download_files(self, paths: Iterable[str]) -> None:
        self._dispatcher.download_files(paths)

    @abstractmethod
    def _submit_request(self, request: AttemptRequest) -> None:
        """Send `request` to a node without waiting, and pass the node's messages to `self._dispatcher`."""

    @abstractmethod
    def _cancel_request(self, request_name: str) -> None:
        """Terminate the request `request_name`, if it is queued or running."""
