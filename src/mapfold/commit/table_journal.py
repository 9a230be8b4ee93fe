"""Apply replacements to a table under a journal, from which any process can undo them.

The success marker is absent while partitions change. So a journal beside a marker means that the change has not begun
or is complete, and that there is nothing to undo.
"""

import json
import posixpath
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from mapfold.commit.output_store import OutputStore
from mapfold.commit.table_layout import Replacement
from mapfold.fs.listing import SUCCESS_MARKER
from mapfold.fs.paths import get_parent_path, join_path

_VERSION = 1


class _Versioned(msgspec.Struct):
    """The field that every version of the journal has."""

    version: int


class _Journal(_Versioned):
    """The `replacements` of one commit, and whether the table had a success marker before it (`had_marker`)."""

    replacements: list[Replacement]
    had_marker: bool


class TableTransaction(ABC):
    """The change that the job of `store` makes to its table. The caller holds the table's lock."""

    def __init__(self, store: OutputStore) -> None:
        self._store = store
        self._marker_path = join_path(store.location, SUCCESS_MARKER)

    def commit_changes(self, replacements: list[Replacement], files: Mapping[str, str], mark_success: bool) -> None:
        """Apply `replacements`. `files` maps each name in the job's output to its staged path."""
        file_system = self._store.file_system
        had_marker = file_system.stat(self._marker_path) is not None
        self._write_journal(_Journal(_VERSION, replacements, had_marker))
        file_system.delete_file(self._marker_path)
        self._sync_directories([self._store.location])
        self._apply_replacements(replacements, files)
        self._finish_changes(replacements, had_marker or mark_success)

    def undo_changes(self) -> None:
        """Restore the partitions that an interrupted `commit_changes` has replaced. Idempotent."""
        store = self._store
        if not store.file_system.stat(store.journal_path):
            return
        journal = self._read_journal()
        if store.file_system.stat(self._marker_path):
            self._finish_changes([], writes_marker=False)
            return
        for index, replacement in enumerate(journal.replacements):
            self._undo_replacement(replacement, self._get_backup_path(index))
        self._finish_changes(journal.replacements, journal.had_marker)

    def _finish_changes(self, replacements: Sequence[Replacement], writes_marker: bool) -> None:
        store = self._store
        self._sync_directories([get_parent_path(self._get_target_path(item)) for item in replacements])
        if writes_marker:
            store.file_system.create_empty(self._marker_path)
            self._sync_directories([store.location])
        store.file_system.delete_file(store.journal_path)
        self._sync_directories([store.staging_directory])

    def _upload_journal(self, journal: _Journal, path: str) -> None:
        with tempfile.TemporaryDirectory() as directory:
            local_path = Path(directory, "journal")
            # Unlike msgspec, `json` can store the surrogates of a file name that is not UTF-8.
            local_path.write_text(json.dumps(msgspec.to_builtins(journal)))
            self._store.file_system.upload(local_path, path)

    def _read_journal(self) -> _Journal:
        path = self._store.journal_path
        with self._store.file_system.open(path) as file:
            content = file.read()
        try:
            fields = json.loads(content)
            if msgspec.convert(fields, _Versioned).version == _VERSION:
                return msgspec.convert(fields, _Journal)
        except ValueError as error:
            raise OSError(f"the journal {path} is corrupt: {error}") from None
        raise OSError(f"the journal {path} has version {fields['version']}. Upgrade Mapfold to undo that commit")

    def _get_target_path(self, replacement: Replacement) -> str:
        return join_path(self._store.location, replacement.target)

    def _get_backup_path(self, index: int) -> str:
        return self._store.get_staging_path(f"replaced-{index}")

    @abstractmethod
    def _write_journal(self, journal: _Journal) -> None:
        """Store `journal` atomically, after everything else that its undo needs."""

    @abstractmethod
    def _apply_replacements(self, replacements: Sequence[Replacement], files: Mapping[str, str]) -> None: ...

    @abstractmethod
    def _undo_replacement(self, replacement: Replacement, backup_path: str) -> None: ...

    @abstractmethod
    def _sync_directories(self, paths: Sequence[str]) -> None: ...


class RenameTransaction(TableTransaction):
    """Renames each old partition out of the table, and the new one from the pending directory into it."""

    def _write_journal(self, journal: _Journal) -> None:
        store = self._store
        self._upload_journal(journal, f"{store.journal_path}.new")
        store.file_system.rename(f"{store.journal_path}.new", store.journal_path)
        self._sync_directories([store.staging_directory])

    def _apply_replacements(self, replacements: Sequence[Replacement], files: Mapping[str, str]) -> None:
        file_system = self._store.file_system
        for index, replacement in enumerate(replacements):
            target_path = self._get_target_path(replacement)
            if replacement.has_previous:
                file_system.rename(target_path, self._get_backup_path(index))
            file_system.rename(join_path(self._store.pending_directory, replacement.source), target_path)

    def _undo_replacement(self, replacement: Replacement, backup_path: str) -> None:
        file_system = self._store.file_system
        source_path = join_path(self._store.pending_directory, replacement.source)
        target_path = self._get_target_path(replacement)
        # The new partition is moved back, not deleted, since its absence from `source_path` shows that it is installed.
        if not file_system.stat(source_path) and file_system.stat(target_path):
            file_system.rename(target_path, source_path)
        if file_system.stat(backup_path):
            file_system.rename(backup_path, target_path)

    def _sync_directories(self, paths: Sequence[str]) -> None:
        for path in set(paths):
            self._store.file_system.sync(path)


class CopyTransaction(TableTransaction):
    """For an object store: backs up the old partitions, deletes them all, and only then copies the new files."""

    def _write_journal(self, journal: _Journal) -> None:
        for index, replacement in enumerate(journal.replacements):
            if replacement.has_previous:
                self._copy_directory(self._get_target_path(replacement), self._get_backup_path(index))
        self._upload_journal(journal, self._store.journal_path)

    def _apply_replacements(self, replacements: Sequence[Replacement], files: Mapping[str, str]) -> None:
        store = self._store
        target_paths = {replacement.source: self._get_target_path(replacement) for replacement in replacements}

        def copy_file(name: str) -> None:
            source = name
            while source and source not in target_paths:
                source = posixpath.dirname(source)
            if source:  # Otherwise it is a hidden file that the table already has.
                store.s3_file_system.copy(files[name], target_paths[source] + name.removeprefix(source))

        store.map_requests(self._delete_path, [target_paths[item.source] for item in replacements if item.has_previous])
        store.map_requests(copy_file, files)

    def _undo_replacement(self, replacement: Replacement, backup_path: str) -> None:
        self._delete_path(self._get_target_path(replacement))
        if replacement.has_previous:
            self._copy_directory(backup_path, self._get_target_path(replacement))

    def _sync_directories(self, paths: Sequence[str]) -> None:
        """Do nothing for `paths`: a request is durable once it is answered."""

    def _copy_directory(self, source_directory: str, target_directory: str) -> None:
        self._store.copy_objects(source_directory, target_directory, list(self._store.get_file_sizes(source_directory)))

    def _delete_path(self, path: str) -> None:
        file_system = self._store.file_system
        status = file_system.stat(path)
        if status and status.is_file:
            file_system.delete_file(path)
        elif status:
            file_system.delete_directory(path)
