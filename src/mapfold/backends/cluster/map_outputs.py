"""The driver's index of one job's map output in the blob store, and of the merges that replace parts of it."""

import hashlib
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from mapfold.backends.cluster.blob_store import BlobHandle
from mapfold.backends.cluster.messages import RemoteRun, pickle_runs, unpickle_runs
from mapfold.ids import AttemptId
from mapfold.shuffle.run_metadata import BLOB_URI_PREFIX, SortedRun
from mapfold.task.spec import MergeMembership


class PendingMerge(NamedTuple):
    """The complete merge group `group_index`: its map `attempts` and their non-empty `outputs`, in input order."""

    group_index: int
    attempts: list[AttemptId]
    outputs: dict[AttemptId, bytes]


class IndexRecord(NamedTuple):
    """The `runs` of one map in `attempts`, or else the merged run of the `merged_attempts` among `attempts`."""

    attempts: list[AttemptId]
    runs: list[RemoteRun]
    merged_attempts: list[AttemptId] | None = None

    def map_handles(self, convert_handle: Callable[[BlobHandle], BlobHandle]) -> IndexRecord:
        return self._replace(runs=[RemoteRun(run, convert_handle(handle)) for run, handle in self.runs])

    def replace_attempts(self, new_attempts: Mapping[AttemptId, AttemptId]) -> IndexRecord:
        """Return this record with the id that each of its attempts has in `new_attempts`."""
        merged_attempts = self.merged_attempts and [new_attempts[attempt] for attempt in self.merged_attempts]
        runs = [
            RemoteRun(run._replace(attempt=run.attempt and new_attempts[run.attempt]), handle)
            for run, handle in self.runs
        ]
        return IndexRecord([new_attempts[attempt] for attempt in self.attempts], runs, merged_attempts)


class _MergedOutput(NamedTuple):
    """The `run` that replaces the output of `attempts`, of which `nonempty_attempts` had sorted runs."""

    run: RemoteRun
    attempts: list[AttemptId]
    nonempty_attempts: list[AttemptId]


class MapOutputIndex:
    """Maps successful map attempts to blobs. It performs no I/O, and is thread-safe.

    A merge is only an optimization. The driver's list of successful attempts decides what reducers read, and a merged
    run replaces a part of that list only if the run consists of exactly those attempts.

    `save_record` receives each new output, in the form that `restore_record` accepts.

    Attributes:
        merge_count: The number of merges that have finished, each of which makes the blobs of its inputs obsolete.
    """

    def __init__(self, save_record: Callable[[IndexRecord], None] = lambda record: None) -> None:
        self.merge_count = 0
        self._save_record = save_record
        self._lock = threading.Lock()
        self._pickled_runs: dict[AttemptId, bytes] = {}
        self._attempts_by_group: dict[int, dict[int, AttemptId]] = {}  # By group index and member index.
        self._merged_outputs: dict[str, _MergedOutput] = {}  # By the name of the first non-empty attempt.

    def restore_record(self, record: IndexRecord) -> None:
        """Add the output in `record`, which is from a previous run."""
        if record.merged_attempts:
            self._add_merged_output(_MergedOutput(record.runs[0], record.attempts, record.merged_attempts))
        else:
            self._pickled_runs[record.attempts[0]] = pickle_runs(*zip(*record.runs, strict=True))

    def add_output(
        self, attempt: AttemptId, runs: Sequence[SortedRun], handles: Sequence[BlobHandle]
    ) -> list[SortedRun]:
        """Register the `handles` of the sorted `runs` of `attempt`. Return one run that represents them, if any."""
        if not runs:
            return []
        self._pickled_runs[attempt] = pickle_runs(runs, handles)
        self._save_record(IndexRecord([attempt], list(map(RemoteRun, runs, handles, strict=True))))
        digest = hashlib.blake2b(b"".join(run.digest for run in runs), digest_size=16).digest()
        size_bytes = sum(run.size_bytes for run in runs)
        return [SortedRun(f"{BLOB_URI_PREFIX}{attempt}", 0, size_bytes, digest, source_index=runs[0].source_index)]

    def remove_member(self, membership: MergeMembership) -> None:
        """Exclude the previous output of a map, which is being launched with `membership`, from future merges."""
        with self._lock:
            self._attempts_by_group.get(membership.group_index, {}).pop(membership.member_index, None)

    def add_member(self, attempt: AttemptId, membership: MergeMembership) -> PendingMerge | None:
        """Add the successful `attempt` to its group, and return a merge if that completes a non-empty group."""
        with self._lock:
            members = self._attempts_by_group.setdefault(membership.group_index, {})
            if membership.member_index in members and len(members) < membership.member_count:
                return None  # The driver accepts the attempt that it received first.
            members[membership.member_index] = attempt
            if len(members) < membership.member_count:
                return None
            attempts = [members[index] for index in range(membership.member_count)]
            outputs = {member: self._pickled_runs[member] for member in attempts if member in self._pickled_runs}
        return PendingMerge(membership.group_index, attempts, outputs) if outputs else None

    def finish_merge(self, merge: PendingMerge, run: SortedRun, handle: BlobHandle) -> None:
        """Replace the runs of `merge` with `run`, which is the blob `handle`. The caller deletes their blobs."""
        nonempty_attempts = list(merge.outputs)
        merged_run = RemoteRun(run._replace(path="", attempt=nonempty_attempts[0]), handle)
        self._save_record(IndexRecord(merge.attempts, [merged_run], nonempty_attempts))
        with self._lock:
            self._add_merged_output(_MergedOutput(merged_run, merge.attempts, nonempty_attempts))
            self._attempts_by_group.pop(merge.group_index, None)
            self.merge_count += 1

    def resolve_runs(self, attempts: list[AttemptId]) -> list[RemoteRun]:
        """Return the runs that reducers fetch for `attempts`, the successful non-empty maps in input order."""
        remote_runs = []
        index = 0
        with self._lock:
            while index < len(attempts):
                output = self._merged_outputs.get(str(attempts[index]))
                if output and attempts[index : index + len(output.nonempty_attempts)] == output.nonempty_attempts:
                    remote_runs.append(output.run)
                    index += len(output.nonempty_attempts)
                else:
                    remote_runs += self._get_runs(attempts[index])
                    index += 1
        return remote_runs

    def expand_lost_outputs(self, names: Iterable[str]) -> tuple[str, ...]:
        """Return the `names` of lost outputs, with all attempts of a merged run in place of its first."""
        expanded_names: list[str] = []
        for name in names:
            output = self._merged_outputs.get(name)
            expanded_names += map(str, output.attempts) if output else [name]
        return tuple(expanded_names)

    def _add_merged_output(self, output: _MergedOutput) -> None:
        self._merged_outputs[str(output.nonempty_attempts[0])] = output
        for attempt in output.nonempty_attempts:
            self._pickled_runs.pop(attempt, None)

    def _get_runs(self, attempt: AttemptId) -> list[RemoteRun]:
        """Return the runs of `attempt`, or one without a handle if a merge that the driver did not use deleted them."""
        if attempt not in self._pickled_runs:
            return [RemoteRun(SortedRun("", 0, 0, attempt=attempt), None)]
        return unpickle_runs({attempt: self._pickled_runs[attempt]})
