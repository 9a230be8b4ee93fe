"""Recover the map output that a previous run on a cluster has left in shared storage."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import cast

from mapfold.backends.cluster.map_output_journal import MapOutputJournal
from mapfold.backends.cluster.map_outputs import IndexRecord
from mapfold.fs.base import RenamingFileSystem
from mapfold.fs.paths import get_base_name, join_path, parse_url
from mapfold.fs.registry import get_file_system
from mapfold.ids import AttemptId


class ShuffleRecovery:
    """Moves the shuffle directory of the job in `previous_directory` to that of the job in `directory`.

    Args:
        candidates: The successful attempts of the previous job that are otherwise reusable.
        conf: The settings of the file system.
    """

    def __init__(
        self, previous_directory: Path, directory: Path, candidates: Collection[AttemptId], conf: Mapping[str, str]
    ) -> None:
        self._journal = MapOutputJournal(directory)
        self._records: list[IndexRecord] = []
        with suppress(OSError):  # The files have been deleted, or are on another file system.
            self._records = self._move_files(MapOutputJournal(previous_directory), conf)
        self._records = self._select_records(candidates)

    @property
    def intact_attempts(self) -> set[AttemptId]:
        """The maps of `candidates` whose sorted runs are complete in the new shuffle directory."""
        return {attempt for record in self._records for attempt in record.attempts}

    def renumber_attempts(self, new_attempts: Mapping[AttemptId, AttemptId], input_order: Sequence[int]) -> None:
        """Give the maps their ids in `new_attempts`, and discard the runs of all others.

        A merged run remains only if its maps are still adjacent in `input_order`, the new job's task indices.
        """
        adjacent_indices = set(pairwise(input_order))
        records = (record.replace_attempts(new_attempts) for record in self._select_records(new_attempts))
        self._records = [
            record
            for record in records
            if adjacent_indices.issuperset(pairwise(attempt.task.index for attempt in record.attempts))
        ]

    def save_records(self, recovered_attempts: Collection[AttemptId]) -> None:
        """Pass the runs of only `recovered_attempts` to the new job, which reuses the ids of all other attempts."""
        for record in self._select_records(recovered_attempts):
            self._journal.append_record(record)

    def _select_records(self, attempts: Collection[AttemptId]) -> list[IndexRecord]:
        return [record for record in self._records if all(attempt in attempts for attempt in record.attempts)]

    def _move_files(self, previous_journal: MapOutputJournal, conf: Mapping[str, str]) -> list[IndexRecord]:
        """Rename the directory of `previous_journal`, and return its records whose files have their original sizes."""
        source = previous_journal.read_shuffle_directory()
        target = self._journal.read_shuffle_directory()
        if source is None or target is None or _get_authority(source) != _get_authority(target):
            return []
        file_system = cast(RenamingFileSystem, get_file_system(target, conf))
        file_system.rename(source, target)
        file_sizes = {entry.path: entry.length for entry in file_system.list_directory(target)}
        records = (
            record.map_handles(lambda path: join_path(target, get_base_name(path)))
            for record in previous_journal.iter_records()
        )
        return [
            record for record in records if all(file_sizes.get(path) == run.size_bytes for run, path in record.runs)
        ]


def _get_authority(path: str) -> str | None:
    url = parse_url(path)
    return None if url is None else url.authority
