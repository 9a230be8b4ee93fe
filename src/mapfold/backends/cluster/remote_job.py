"""The blobs of one job, as the driver tracks them."""

import pickle
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from mapfold.backends.cluster.blob_store import BlobHandle, BlobStore, copy_range
from mapfold.backends.cluster.file_bundles import JOB_BUNDLE_FILES, create_tar_bundle
from mapfold.backends.cluster.map_output_journal import MapOutputJournal
from mapfold.backends.cluster.map_outputs import MapOutputIndex
from mapfold.errors import Failure
from mapfold.formats.input import Split
from mapfold.records.scratch_files import annotate_scratch_errors, open_scratch
from mapfold.shuffle.run_metadata import SortedRun
from mapfold.task.spec import RUNS_FILE


class RunList(NamedTuple):
    """The reducers' list of `RemoteRun`.

    Attributes:
        handle: The blob of the pickled list.
        plan_version: The version of the driver's file of sorted runs, from which the list was resolved.
        merge_count: The `MapOutputIndex.merge_count` at that time.
        has_deleted_runs: Whether a listed map was merged with an attempt that the driver has discarded.
    """

    handle: BlobHandle
    plan_version: tuple[int, int]
    merge_count: int
    has_deleted_runs: bool


class RemoteJob:
    """Uploads the files of the job in `directory` to `store`, and tracks its map output there.

    Attributes:
        id: The job id, which is also the namespace of the job's blobs.
        bundle: The handle of the tar bundle of `directory`.
        map_outputs: The blobs of the successful maps, including those that the driver has recovered.
        shuffle_namespace: The namespace of the sorted runs: the directory in the job's journal, or else `id`.
    """

    def __init__(self, directory: Path, store: BlobStore) -> None:
        self.id = directory.name
        journal = MapOutputJournal(directory)
        shuffle_directory = journal.read_shuffle_directory()
        self.shuffle_namespace = shuffle_directory or self.id
        self.map_outputs = MapOutputIndex(journal.append_record) if shuffle_directory else MapOutputIndex()
        for record in journal.iter_records() if shuffle_directory else ():
            self.map_outputs.restore_record(record)
        self._directory = directory
        self._store = store
        self._run_list: RunList | None = None
        bundle_path = create_tar_bundle(directory, JOB_BUNDLE_FILES)
        assert bundle_path is not None
        self.bundle = self._upload_temporary_file(bundle_path)

    def is_driver_file(self, path: str) -> bool:
        """Return whether `path` is in the run's scratch directory, which no node can access."""
        return Path(path).is_relative_to(self._directory.parent)

    def upload_split(self, split: Split) -> BlobHandle:
        """Upload the bytes of `split`, whose file is on the driver."""
        path = self._directory / "split"
        with open_scratch(split.path) as source:
            copy_range(source, split.start, split.start + split.length, path, 0)
        return self._upload_temporary_file(path)

    def get_run_list(self) -> RunList:
        """Return the reducers' list of runs, which is uploaded again only after a new reduce plan or a merge."""
        runs_path = self._directory / RUNS_FILE
        stat_result = runs_path.stat()
        version = stat_result.st_ino, stat_result.st_mtime_ns
        merge_count = self.map_outputs.merge_count
        if self._run_list and self._run_list.plan_version == version and self._run_list.merge_count == merge_count:
            return self._run_list
        runs: list[SortedRun] = pickle.loads(runs_path.read_bytes())
        remote_runs = self.map_outputs.resolve_runs([run.attempt for run in runs if run.attempt])
        list_path = self._directory / "run-list"
        with annotate_scratch_errors(self._directory):
            list_path.write_bytes(pickle.dumps(remote_runs))
        has_deleted_runs = any(handle is None for _, handle in remote_runs)
        self._run_list = RunList(self._upload_temporary_file(list_path), version, merge_count, has_deleted_runs)
        return self._run_list

    def attribute_failure(self, failure: Failure, run_list: RunList) -> Failure:
        """Return the `failure` of a reducer that has read `run_list`, with all maps that must run again.

        A blob that a merge has deleted is no fault of its map, and does not count as a failure.
        """
        if not failure.corrupt_outputs:
            return failure
        if run_list.merge_count != self.map_outputs.merge_count:  # The retry reads the merged run instead.
            return replace(failure, corrupt_outputs=(), is_counted=False)
        lost_names = self.map_outputs.expand_lost_outputs(failure.corrupt_outputs)
        return replace(failure, corrupt_outputs=lost_names, is_counted=not run_list.has_deleted_runs)

    def _upload_temporary_file(self, path: Path) -> BlobHandle:
        try:
            return self._store.put(path, self.id)
        finally:
            path.unlink()
