"""Copy an attempt's input from the blob store to the node's disk."""

import os
import pickle
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from mapfold.backends.cluster.blob_store import BlobStore, copy_range, is_store_error
from mapfold.backends.cluster.messages import RemoteRun, SplitBlob
from mapfold.backends.cluster.retained_files import make_lost_file_error
from mapfold.errors import NonRetryableError
from mapfold.ids import AttemptId
from mapfold.shuffle.run_index import copy_segment
from mapfold.shuffle.run_metadata import FetchFailedError, KeyRange, SortedRun
from mapfold.task.spec import MapInput

_MAX_CONCURRENT_FETCHES = 5


def fetch_splits(store: BlobStore, task_input: bytes, blobs: Sequence[SplitBlob], directory: Path) -> bytes:
    """Copy `blobs`, one for each split of the pickled `MapInput` `task_input`, into `directory`.

    Returns a pickled `MapInput` for the copies. Each is a sparse file, in which the split has its original offsets.
    """
    map_input: MapInput = pickle.loads(task_input)
    local_splits = []
    for index, (split, blob) in enumerate(zip(map_input.splits, blobs, strict=True)):
        local_path = directory / f"split-{index}"
        try:
            if blob.start != split.start or not store.try_link(blob.handle, local_path):
                with store.open(blob.handle) as source:
                    copy_range(source, blob.start, blob.start + split.length, local_path, split.start)
        except (OSError, NonRetryableError) as error:
            if not (blob.is_retained and is_store_error(error)):
                raise
            raise make_lost_file_error(split.path, error) from None
        local_splits.append(replace(split, path=str(local_path)))
    return pickle.dumps(map_input._replace(splits=local_splits))


class SegmentFetcher:
    """Copies the blocks that overlap `key_range` from the sorted runs in `store` to `directory`.

    With None as `key_range`, the runs are copied entirely and unchanged, for a merge.

    Attributes:
        local_runs: The copies, in the order of the remote runs.
    """

    def __init__(self, store: BlobStore, key_range: KeyRange | None, directory: Path) -> None:
        self.local_runs: list[SortedRun] = []
        self._store = store
        self._key_range = key_range
        self._directory = directory
        self._error_messages: dict[AttemptId | None, str] = {}

    def fetch_runs(self, remote_runs: Sequence[RemoteRun]) -> Iterator[float]:
        """Fetch the segment of each of `remote_runs`, and yield the completed fraction after each."""
        executor = ThreadPoolExecutor(_MAX_CONCURRENT_FETCHES)
        try:
            for index, local_run in enumerate(executor.map(self._try_fetch, range(len(remote_runs)), remote_runs)):
                if local_run is not None:
                    self.local_runs.append(local_run)
                yield index / len(remote_runs)
        finally:
            executor.shutdown(cancel_futures=True)
        if self._error_messages:  # Report all lost outputs, so that their maps are re-executed together.
            raise FetchFailedError(next(iter(self._error_messages.values())), self._error_messages.keys())

    def _try_fetch(self, index: int, remote_run: RemoteRun) -> SortedRun | None:
        """Return the local copy of `remote_run`, or None if its segment is empty or lost."""
        run, handle = remote_run
        local_path = self._directory / f"{run.attempt}-{index}"
        try:
            if handle is None:
                raise OSError("its blob has been deleted")
            if run.has_partition_prefixes and self._key_range is not None:
                return self._convert_partition(remote_run, self._key_range.partition, local_path)
            return self._copy_run(remote_run, self._key_range, local_path)
        except (OSError, NonRetryableError) as error:
            if not is_store_error(error):
                raise
            self._error_messages[run.attempt] = f"the output of {run.attempt} is lost: {error}"
            return None

    def _copy_run(self, remote_run: RemoteRun, key_range: KeyRange | None, path: Path) -> SortedRun | None:
        run, handle = remote_run
        if not self._store.try_link(handle, path):
            with self._store.open(handle) as source:
                if key_range is not None:
                    return copy_segment(source, run, key_range, path)
                copy_range(source, 0, run.size_bytes, path, 0)
        return run._replace(path=str(path))

    def _convert_partition(self, remote_run: RemoteRun, partition: int, path: Path) -> SortedRun | None:
        """Write `partition` of `remote_run`, whose merge did not happen, to an ordinary sorted run at `path`."""
        # These load NumPy and Arrow.
        from mapfold.shuffle.partition_prefix import get_prefix_range, remove_partition_prefixes
        from mapfold.shuffle.sorted_runs import find_segment, write_run

        prefix_range = get_prefix_range(partition)
        prefixed_run = self._copy_run(remote_run, prefix_range, path.with_suffix(".prefixed"))
        if prefixed_run is None:
            return None
        run = write_run(path, remove_partition_prefixes(find_segment(prefixed_run, prefix_range).iter_blocks()), {})
        os.remove(prefixed_run.path)
        return run._replace(attempt=prefixed_run.attempt, source_index=prefixed_run.source_index)
