"""Strategies for turning staged files into the output directory, and for rolling back an interrupted commit."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from mapfold.commit.output_store import OutputStore
from mapfold.fs.base import FileStatus
from mapfold.fs.listing import LOCK_FILE_PREFIX, SUCCESS_MARKER
from mapfold.fs.paths import get_base_name, get_parent_path, join_path, parse_url

logger = logging.getLogger(__name__)

LOCK_TIMEOUT_S = 10
_LOCK_POLL_INTERVAL_S = 0.1


class OutputPublisher(Protocol):
    """Creates or replaces the output directory for a `FileCommitter`."""

    def create_staging_directory(self) -> None:
        """Create the staging directory, or raise `OSError` if the job will be unable to publish."""

    def has_output(self) -> bool:
        """Return whether the output path exists."""

    def publish_files(self, files: Mapping[str, str], mark_success: bool, check_output: Callable[[], bool]) -> None:
        """Publish `files`, which maps names in the output to staged paths.

        `check_output` is called just before the output changes, because another job may have committed first. It
        returns whether there is an output to replace, and raises if that output must not be replaced.
        """

    def roll_back(self) -> None:
        """Undo an unfinished `publish_files`, which may have run in another process."""


class RenamePublisher:
    """Assembles the output in the staging directory, and publishes it with one atomic rename."""

    def __init__(self, store: OutputStore) -> None:
        self._store = store

    def create_staging_directory(self) -> None:
        create_pending_directory(self._store)

    def has_output(self) -> bool:
        return self._store.file_system.stat(self._store.location) is not None

    def publish_files(self, files: Mapping[str, str], mark_success: bool, check_output: Callable[[], bool]) -> None:
        store = self._store
        file_system = store.file_system
        assemble_output(store, files, mark_success)
        if check_output():
            file_system.rename(store.location, store.backup_directory)
        file_system.rename(store.pending_directory, store.location)
        with suppress(OSError):  # The output is already published, and an unreadable parent cannot be synced.
            store.sync_path(get_parent_path(store.location))

    def roll_back(self) -> None:
        store = self._store
        if store.file_system.stat(store.backup_directory) and store.file_system.stat(store.pending_directory):
            if self.has_output():
                raise _make_conflict_error(store)
            logger.debug("job %s: restoring the overwritten output", store.job_id)
            store.file_system.rename(store.backup_directory, store.location)


class CopyPublisher:
    """Copies the staged files into the output, for an object store that has no rename.

    The success marker is deleted first and written last, so a crash leaves one job's complete output, or no marker.

    A lock file excludes other jobs. A job writes its lock file into the output, and proceeds only if a listing then
    shows no other. Of two jobs, the second to list sees the other's file, so at most one proceeds. This requires only
    list-after-write consistency, which S3 has.

    An intent file exists while the output is being modified and its backup is complete. If the file remains after the
    driver has died, the cleanup process restores the backup.
    """

    def __init__(self, store: OutputStore) -> None:
        self._store = store
        self._lock_path = join_path(store.location, LOCK_FILE_PREFIX + store.job_id)
        self._intent_path = store.get_staging_path("changing")
        self._is_modifying_output = False

    def create_staging_directory(self) -> None:
        other_lock_paths = self._list_other_lock_paths()
        if other_lock_paths:
            raise _make_lock_error(other_lock_paths[0])
        create_pending_directory(self._store)
        # Fail now, not after the tasks have run, if the credentials are read-only.
        self._store.file_system.create_empty(self._store.get_staging_path("started"))

    def has_output(self) -> bool:
        """Return whether the output has content. An empty directory is only a marker object that a delete has left."""
        return bool(self._list_content())

    def publish_files(self, files: Mapping[str, str], mark_success: bool, check_output: Callable[[], bool]) -> None:
        store = self._store
        file_system = store.s3_file_system
        self._acquire_lock()
        if check_output():
            old_names = [name for name in store.get_file_sizes(store.location) if not name.startswith(LOCK_FILE_PREFIX)]
            store.copy_objects(store.location, store.backup_directory, old_names)
        file_system.create_empty(self._intent_path)
        self._is_modifying_output = True
        self._delete_content()
        store.map_requests(lambda name: file_system.copy(files[name], join_path(store.location, name)), files)
        if mark_success:
            file_system.create_empty(join_path(store.location, SUCCESS_MARKER))
        self._is_modifying_output = False
        try:
            self._release_lock()
        except OSError as error:
            logger.warning("mapfold: warning: the output is complete, but its lock was not released: %s", error)

    def roll_back(self) -> None:
        store = self._store
        file_system = store.file_system
        if file_system.stat(self._intent_path):
            backup_names = list(store.get_file_sizes(store.backup_directory))
            if not file_system.stat(self._lock_path) and self.has_output():
                if backup_names:  # The lock file was deleted, so the current files may belong to another job.
                    raise _make_conflict_error(store)
            # A success marker left by a dead driver means a complete output, old or new, which may be in use.
            elif self._is_modifying_output or not file_system.stat(join_path(store.location, SUCCESS_MARKER)):
                self._restore_backup(backup_names)
        self._release_lock()

    def _restore_backup(self, backup_names: Sequence[str]) -> None:
        store = self._store
        logger.debug("job %s: restoring %d files of the overwritten output", store.job_id, len(backup_names))
        try:
            self._acquire_lock()
            self._delete_content()
            store.copy_objects(store.backup_directory, store.location, backup_names)
        except OSError as error:
            if not backup_names:
                raise
            raise OSError(f"{error}. The old output is in {store.backup_directory}") from None
        self._is_modifying_output = False

    def _list_entries(self) -> list[FileStatus]:
        """Return the entries of the output directory, or the status of the output path if it is a file."""
        status = self._store.file_system.stat(self._store.location)
        if status is None:
            return []
        return self._store.list_directory(self._store.location) if status.is_directory else [status]

    def _list_content(self) -> list[FileStatus]:
        return [entry for entry in self._list_entries() if not _is_lock_file(entry)]

    def _list_other_lock_paths(self) -> list[str]:
        lock_paths = {entry.path for entry in self._list_entries() if _is_lock_file(entry)}
        return sorted(lock_paths - {self._lock_path})

    def _acquire_lock(self) -> None:
        self._store.file_system.create_empty(self._lock_path)
        deadline = time.monotonic() + LOCK_TIMEOUT_S
        while True:
            other_lock_paths = self._list_other_lock_paths()
            if not other_lock_paths:
                return
            # Job ids sort by start time, so of two contending jobs only the newer one fails immediately.
            if other_lock_paths[0] < self._lock_path or time.monotonic() > deadline:
                raise _make_lock_error(other_lock_paths[0])
            time.sleep(_LOCK_POLL_INTERVAL_S)

    def _release_lock(self) -> None:
        file_system = self._store.s3_file_system
        file_system.delete_file(self._intent_path)
        file_system.delete_file(self._lock_path)

    def _delete_content(self) -> None:
        """Delete the success marker, then everything else in the output except lock files."""
        file_system = self._store.s3_file_system

        def delete_entry(entry: FileStatus) -> None:
            if entry.is_file:
                file_system.delete_file(entry.path)
            else:
                file_system.delete_directory(entry.path)

        file_system.delete_file(join_path(self._store.location, SUCCESS_MARKER))
        self._store.map_requests(delete_entry, self._list_content())


def assemble_output(store: OutputStore, files: Mapping[str, str], mark_success: bool) -> None:
    """Move `files`, which maps names in the output to staged paths, durably into the pending directory of `store`."""
    file_system = store.file_system
    directories = {"."} | {parent.as_posix() for name in files for parent in Path(name).parents}
    for directory in directories - {"."}:
        file_system.create_directory(join_path(store.pending_directory, directory))
    for name, staged_path in files.items():
        target_path = join_path(store.pending_directory, name)
        if not parse_url(target_path) and file_system.stat(target_path):
            raise FileExistsError(
                f"the file {name!a} would replace another file of the output: "
                "the file system ignores case or Unicode normalization"
            )
        file_system.rename(staged_path, target_path)
    if mark_success:
        file_system.create_empty(join_path(store.pending_directory, SUCCESS_MARKER))
    for directory in directories:
        store.sync_path(join_path(store.pending_directory, directory))


def create_pending_directory(store: OutputStore) -> None:
    """Create the pending directory of `store`, or raise an `OSError` that names the output."""
    try:
        store.file_system.create_directory(store.pending_directory)
    except OSError as error:
        raise type(error)(f"cannot write beside the output {store.location}: {error.strerror or error}") from None


def _is_lock_file(entry: FileStatus) -> bool:
    return get_base_name(entry.path).startswith(LOCK_FILE_PREFIX)


def _make_lock_error(lock_path: str) -> FileExistsError:
    return FileExistsError(f"another job is committing to this output. If that job has died, delete {lock_path}")


def _make_conflict_error(store: OutputStore) -> FileExistsError:
    return FileExistsError(
        f"{store.location} has changed since the commit started, so its backup remains in {store.backup_directory}"
    )
