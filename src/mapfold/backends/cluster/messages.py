"""The messages between the driver and a node."""

import os
import pickle
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from mapfold.backends.cluster.blob_store import BlobHandle
from mapfold.backends.reports import AttemptReport, LogMessage
from mapfold.ids import AttemptId
from mapfold.shuffle.run_metadata import SortedRun
from mapfold.task.spec import MergeMembership, SkippingMode
from mapfold.version import __version__

MERGE_SUFFIX = "-merge"


class FileStat(NamedTuple):
    """The `size_bytes` and the modification time `modified_ns` of a file on one machine."""

    size_bytes: int
    modified_ns: int

    @classmethod
    def from_path(cls, path: str) -> Self:
        stat_result = os.stat(path)
        return cls(stat_result.st_size, stat_result.st_mtime_ns)

    def is_continuation_of(self, previous_stat: FileStat) -> bool:
        """Return whether this stat can describe the same file as `previous_stat`, possibly with appended data."""
        has_grown = self.size_bytes > previous_stat.size_bytes and self.modified_ns >= previous_stat.modified_ns
        return has_grown or self.size_bytes == previous_stat.size_bytes


class SplitBlob(NamedTuple):
    """The blob `handle`, in which a split begins at `start`. `is_retained` is true for another step's entire part."""

    handle: BlobHandle
    start: int
    is_retained: bool


class RemoteRun(NamedTuple):
    """A sorted `run` whose file is the blob `handle`, or is lost if that is None."""

    run: SortedRun
    handle: BlobHandle


def pickle_runs(runs: Sequence[SortedRun], handles: Sequence[BlobHandle]) -> bytes:
    """Serialize the `runs` of a map and their `handles`. As objects, they would need four times the driver's memory."""
    rows = [(*run._replace(path="", digest=b""), handle) for run, handle in zip(runs, handles, strict=True)]
    return bytes(bytearray(pickle.dumps(rows)))  # Retaining pickle's own shrunken buffer would fragment the heap.


def unpickle_runs(pickled_outputs: Mapping[AttemptId, bytes]) -> list[RemoteRun]:
    """Return the runs in `pickled_outputs`, which has the result of `pickle_runs` for each map attempt."""
    return [
        RemoteRun(SortedRun(*fields)._replace(attempt=attempt), handle)
        for attempt, data in pickled_outputs.items()
        for *fields, handle in pickle.loads(data)
    ]


class AttemptRequest(NamedTuple):
    """The driver's request that a node run an attempt.

    Attributes:
        runtime_versions: The driver's `get_runtime_versions()`.
        job_id: The id of the attempt's job.
        attempt: The attempt id.
        task_input: The pickled `MapInput` or `KeyRange`.
        job_bundle: The tar bundle of the job directory.
        staging_directory: The output's staging directory, if that is a local path. The node needs write access.
        input_files: The driver's view of each input file that has a local path. The node must see the same files.
        split_blobs: The blob of each split, if a map's input is in the driver's scratch directory.
        map_outputs: For a reduce, the blob of a pickled list of every `RemoteRun`.
        active_job_ids: The jobs that the driver has not released. The node deletes the directories of all others.
        retains_output: Whether large parts stay in the blob store, instead of being sent to the driver.
        merge_membership: As in `AttemptSpec`.
        merged_outputs: The pickled runs of each map to merge, if the request follows the last map of a merge group.
        shuffle_namespace: The blob namespace of the attempt's sorted runs. By default `job_id`.
        skipping_mode: As in `AttemptSpec`.
    """

    runtime_versions: str
    job_id: str
    attempt: AttemptId
    task_input: bytes
    job_bundle: BlobHandle
    staging_directory: str | None
    input_files: Mapping[str, FileStat] = {}
    split_blobs: Sequence[SplitBlob] = ()
    map_outputs: BlobHandle = None
    active_job_ids: Sequence[str] = ()
    retains_output: bool = False
    merge_membership: MergeMembership | None = None
    merged_outputs: Mapping[AttemptId, bytes] = {}
    shuffle_namespace: str | None = None
    skipping_mode: SkippingMode | None = None

    @property
    def name(self) -> str:
        """The request's name, which is unique across jobs."""
        return self.attempt.qualified_name + (MERGE_SUFFIX if self.merged_outputs else "")


class OutputFile(NamedTuple):
    """The file at `path` that an attempt produced, and the `namespace` of its blob."""

    path: Path
    namespace: str


class StatusUpdate(NamedTuple):
    """The progress reports and log `messages` of one attempt.

    `files` is None until the attempt succeeds, then lists the sorted runs, the retained parts and any result bundle.
    """

    messages: list[LogMessage | AttemptReport]
    files: list[OutputFile] | None = None


def get_runtime_versions() -> str:
    """Return the Python and Mapfold versions. Code is shipped as bytecode, so nodes must match the driver."""
    return f"Python {sys.version_info.major}.{sys.version_info.minor} with Mapfold {__version__}"
