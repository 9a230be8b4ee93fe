"""The publisher of `overwrite="partitions"`, which replaces only the directories that a job has written."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from mapfold.commit.output_store import OutputStore
from mapfold.commit.publishers import assemble_output, create_pending_directory
from mapfold.commit.table_journal import CopyTransaction, RenameTransaction, TableTransaction
from mapfold.commit.table_layout import Replacement, TableLayout
from mapfold.commit.table_lock import TableLock, acquire_lock, list_locks
from mapfold.fs.globs import is_hidden_directory
from mapfold.fs.paths import find_first_inside, get_parent_path, join_path

logger = logging.getLogger(__name__)


class PartitionPublisher:
    """Changes the table of `store` in one transaction, under the table's lock. `can_rename` is false on S3.

    `conform_files` is as in `FileCommitter`.

    Attributes:
        published_directories: The relative paths of the directories that `publish_files` has written.
    """

    def __init__(
        self, store: OutputStore, can_rename: bool, conform_files: Callable[[Mapping[str, str]], None] | None
    ) -> None:
        self.published_directories: list[str] = []
        self._store = store
        self._can_rename = can_rename
        self._conform_files = conform_files
        self._driver_lock = TableLock.from_current_process(store.job_id)
        self._sources: Sequence[str] = ()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_sources": (), "_conform_files": None}  # Only the driver needs these.

    def check_table(self, sources: Sequence[str]) -> None:
        """Raise unless the output is absent or a table. `publish_files` will not replace any of the files `sources`."""
        TableLayout(self._store).check_root(is_locked=False)
        self._sources = sources

    def create_staging_directory(self) -> None:
        store = self._store
        create_pending_directory(store)
        if not self._can_rename:  # Fail now, not after the tasks have run, if the credentials are read-only.
            store.file_system.create_empty(store.get_staging_path("started"))
        if any(lock.has_dead_owner for lock in list_locks(store)):
            self._lock_table(self._driver_lock, _has_dead_owner)
            self._release_lock(self._driver_lock)

    def has_output(self) -> bool:
        return self._store.file_system.stat(self._store.location) is not None

    def publish_files(self, files: Mapping[str, str], mark_success: bool, check_output: Callable[[], bool]) -> None:
        store = self._store
        files = {self._qualify_name(name): path for name, path in files.items()}
        if self._can_rename:
            assemble_output(store, files, mark_success)
            if not self.has_output() and self._create_table(files):
                return
            files = {name: join_path(store.pending_directory, name) for name in files}
        self._lock_table(self._driver_lock, _has_dead_owner)
        layout = TableLayout(store)
        layout.check_root(is_locked=True)
        replacements, self.published_directories = layout.plan_replacements(files)
        self._check_sources(replacements)
        if self._conform_files:
            self._conform_files(files)
        self._create_transaction(store.job_id).commit_changes(replacements, files, mark_success)
        self._release_lock(self._driver_lock)

    def roll_back(self) -> None:
        store = self._store
        locks = [lock for lock in list_locks(store) if lock.job_id == store.job_id]
        if store.file_system.stat(store.journal_path):
            if not locks:
                raise FileExistsError(
                    f"the lock of {store.job_id} was deleted from {store.location}, which may have changed since. "
                    f"The old partitions remain in {store.staging_directory}, as listed in {store.journal_path}"
                )
            own_lock = TableLock.from_current_process(store.job_id)
            if own_lock == self._driver_lock and own_lock in locks:
                self._create_transaction(store.job_id).undo_changes()
            else:
                try:
                    self._lock_table(own_lock, self._is_abandoned_by_driver)
                finally:
                    self._release_lock(own_lock)
        for lock in filter(self._is_abandoned_by_driver, locks):
            self._release_lock(lock)

    def _is_abandoned_by_driver(self, lock: TableLock) -> bool:
        """Return whether a rollback may break `lock`. Its caller knows that this job's driver has stopped."""
        is_unverifiable = lock.job_id == self._store.job_id and not lock.is_local
        return lock == self._driver_lock or is_unverifiable or lock.has_dead_owner

    def _qualify_name(self, name: str) -> str:
        """Return the output file `name`, with the job id after a hidden directory such as `_bad_records`."""
        directory, slash, rest = name.partition("/")
        return f"{directory}/{self._store.job_id}/{rest}" if slash and is_hidden_directory(directory) else name

    def _create_table(self, files: Mapping[str, str]) -> bool:
        """Publish the assembled `files` as a new table in one rename. Return False if another job has created it."""
        store = self._store
        self.published_directories = TableLayout(store).plan_replacements(files)[1]
        try:
            store.file_system.rename(store.pending_directory, store.location)
        except OSError:
            if self.has_output() and store.file_system.stat(store.pending_directory):
                return False
            raise
        with suppress(OSError):  # The table is already published, and an unreadable parent cannot be synced.
            store.file_system.sync(get_parent_path(store.location))
        return True

    def _check_sources(self, replacements: Sequence[Replacement]) -> None:
        """Raise `FileExistsError` if one of `replacements` would delete a file that the job reads."""
        location = self._store.location
        if not find_first_inside(location, self._sources):
            return
        for replacement in replacements:
            if replacement.has_previous:
                path = join_path(location, replacement.target)
                input_path = location if location in self._sources else find_first_inside(path, self._sources)
                if input_path:
                    raise FileExistsError(
                        f"the partition {path} overlaps the input {input_path}, so it is never overwritten. "
                        "Select other partitions as the input, or write to another table"
                    )

    def _lock_table(self, lock: TableLock, is_abandoned: Callable[[TableLock], bool]) -> None:
        """Acquire `lock`, and undo the commit of each other lock that satisfies `is_abandoned`."""
        for abandoned_lock in acquire_lock(self._store, lock, is_abandoned):
            logger.debug("undoing any unfinished commit of %s", abandoned_lock.job_id)
            self._create_transaction(abandoned_lock.job_id).undo_changes()
            self._release_lock(abandoned_lock)

    def _release_lock(self, lock: TableLock) -> None:
        self._store.file_system.delete_file(lock.get_path(self._store))

    def _create_transaction(self, job_id: str) -> TableTransaction:
        store = OutputStore(self._store.location, job_id, self._store.conf)
        return RenameTransaction(store) if self._can_rename else CopyTransaction(store)


def _has_dead_owner(lock: TableLock) -> bool:
    return lock.has_dead_owner
