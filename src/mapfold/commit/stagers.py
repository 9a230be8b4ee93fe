"""Strategies for getting an attempt's files into its subdirectory of the staging directory."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from mapfold.commit.local_files import get_local_file_sizes, iter_local_files, move_if_complete
from mapfold.commit.output_store import OutputStore, map_in_threads
from mapfold.fs.paths import join_path

_MAX_CONCURRENT_UPLOADS = 3  # Each upload buffers several parts in memory.


class AttemptStager(Protocol):
    """Manages the staged files of task attempts for a `FileCommitter`."""

    def create_work_directory(self, attempt: str, scratch_directory: Path) -> Path:
        """Create and return the local directory that `attempt` writes to."""

    def persist_files(self, attempt: str) -> None:
        """Make the closed files of `attempt` durable in the staging directory."""

    def has_files(self, attempt: str, expected_sizes: Mapping[str, int]) -> bool:
        """Return False if the staged files of `attempt` are known to differ from `expected_sizes`."""

    def recover_files(self, source_directory: str, attempt: str, expected_sizes: Mapping[str, int]) -> bool:
        """Stage `source_directory` for `attempt` if it matches `expected_sizes`, and return whether the sizes match."""

    def list_files(self, attempts: Sequence[str]) -> list[list[str]]:
        """Return the relative paths of the staged files of each of `attempts`."""


class DirectStager:
    """Stages files by giving each attempt a work directory inside the local staging directory."""

    def __init__(self, store: OutputStore) -> None:
        self._store = store

    def create_work_directory(self, attempt: str, scratch_directory: Path) -> Path:
        work_directory = self._get_attempt_directory(attempt)
        work_directory.mkdir()
        return work_directory

    def persist_files(self, attempt: str) -> None:
        work_directory = self._get_attempt_directory(attempt)
        for name in iter_local_files(work_directory):
            self._store.sync_path(str(work_directory / name))

    def has_files(self, attempt: str, expected_sizes: Mapping[str, int]) -> bool:
        return get_local_file_sizes(self._get_attempt_directory(attempt)) == expected_sizes

    def recover_files(self, source_directory: str, attempt: str, expected_sizes: Mapping[str, int]) -> bool:
        return move_if_complete(Path(source_directory), self._get_attempt_directory(attempt), expected_sizes)

    def list_files(self, attempts: Sequence[str]) -> list[list[str]]:
        return [list(iter_local_files(self._get_attempt_directory(attempt))) for attempt in attempts]

    def _get_attempt_directory(self, attempt: str) -> Path:
        return Path(self._store.staging_directory, attempt)


class UploadStager:
    """Stages files by uploading each attempt's local work directory, with a manifest of the file names.

    The commit reads the manifest, because a listing would silently omit a file that the store has lost.
    """

    def __init__(self, store: OutputStore, *, can_rename: bool) -> None:
        self._store = store
        self._can_rename = can_rename
        self._work_directories: dict[str, Path] = {}

    def create_work_directory(self, attempt: str, scratch_directory: Path) -> Path:
        work_directory = scratch_directory / f"upload-{attempt}"
        work_directory.mkdir()
        self._work_directories[attempt] = work_directory
        return work_directory

    def persist_files(self, attempt: str) -> None:
        file_system = self._store.file_system
        work_directory = self._work_directories.pop(attempt)
        target_directory = self._store.get_staging_path(attempt)
        names = list(iter_local_files(work_directory))

        def upload_file(name: str) -> None:
            file_system.upload(work_directory / name, join_path(target_directory, name))

        map_in_threads(upload_file, names, _MAX_CONCURRENT_UPLOADS)
        self._write_manifest(attempt, names)
        shutil.rmtree(work_directory)

    def has_files(self, attempt: str, expected_sizes: Mapping[str, int]) -> bool:
        return True  # Publishing fails if a file in the manifest is missing.

    def recover_files(self, source_directory: str, attempt: str, expected_sizes: Mapping[str, int]) -> bool:
        store = self._store
        if store.get_file_sizes(source_directory) != expected_sizes:
            return False
        target_directory = store.get_staging_path(attempt)
        if self._can_rename:
            store.file_system.rename(source_directory, target_directory)
        else:
            store.copy_objects(source_directory, target_directory, list(expected_sizes))
            store.file_system.delete_directory(source_directory)
        self._write_manifest(attempt, expected_sizes)
        return True

    def list_files(self, attempts: Sequence[str]) -> list[list[str]]:
        return self._store.map_requests(self._read_manifest, attempts)

    def _get_manifest_path(self, attempt: str) -> str:
        return self._store.get_staging_path(f"{attempt}.names")

    def _write_manifest(self, attempt: str, names: Iterable[str]) -> None:
        with tempfile.TemporaryDirectory() as directory:
            local_path = Path(directory, "manifest")
            local_path.write_bytes(b"".join(os.fsencode(name) + b"\0" for name in names))
            self._store.file_system.upload(local_path, self._get_manifest_path(attempt))

    def _read_manifest(self, attempt: str) -> list[str]:
        with self._store.file_system.open(self._get_manifest_path(attempt)) as manifest:
            return os.fsdecode(manifest.read()).split("\0")[:-1]
