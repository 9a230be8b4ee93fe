"""Match the partitions that a job has written with the directories of an existing table."""

import posixpath
from collections.abc import Collection, Iterable, Iterator
from pathlib import PurePosixPath

import msgspec

from mapfold.commit.output_names import PART_PATH_PATTERN
from mapfold.commit.output_store import OutputStore
from mapfold.fs.base import FileStatus
from mapfold.fs.directory_markers import drop_directory_markers
from mapfold.fs.globs import is_hidden_directory, is_partition_name
from mapfold.fs.listing import LOCK_FILE_PREFIX, SUCCESS_MARKER, is_hidden_entry
from mapfold.fs.partition_filter import decode_partition_name
from mapfold.fs.paths import get_base_name, join_path

# These list a table's files, and would not show the change: Delta Lake, Hudi, Spark streaming and Parquet's summary.
_CATALOG_NAMES = frozenset(["_delta_log", ".hoodie", "_spark_metadata", "_metadata"])


class Replacement(msgspec.Struct, frozen=True):
    """A directory or hidden file that a commit puts into the table as a whole.

    Attributes:
        source: Its relative path in the job's output.
        target: Its relative path in the table, where another tool may have escaped a value differently.
        has_previous: Whether `target` exists.
    """

    source: str
    target: str
    has_previous: bool


def get_partition_directory(name: str) -> str:
    """Return the directory that is replaced together with the output file `name`. It is empty for the table's root.

    >>> get_partition_directory("day=1/part-r-00000/index"), get_partition_directory("day=1/notes.txt")
    ('day=1', 'day=1')
    """
    match = PART_PATH_PATTERN.fullmatch(name)
    return match[1] if match else posixpath.dirname(name)


class TableLayout:
    """The directories of the table in `store`. Each is listed once, and only if it is needed."""

    def __init__(self, store: OutputStore) -> None:
        self._store = store
        self._listings: dict[str, list[FileStatus]] = {}
        self._indices: dict[str, dict[object, list[FileStatus]]] = {}

    def check_root(self, is_locked: bool) -> None:
        """Raise `FileExistsError` unless the output is absent or a partitioned table.

        Unless the caller holds the lock (`is_locked`), another job's commit may have removed the success marker.
        """
        status = self._store.file_system.stat(self._store.location)
        if status and not status.is_directory:
            raise self._make_error("it is a file")
        names = {get_base_name(entry.path) for entry in self._list_entries("")}
        catalog_names = sorted(names & _CATALOG_NAMES)
        if catalog_names:
            raise self._make_error(f"its {catalog_names[0]} lists its files, and Mapfold does not update that list")
        is_committing = not is_locked and any(name.startswith(LOCK_FILE_PREFIX) for name in names)
        for entry in self._list_visible_entries(""):
            name = get_base_name(entry.path)
            if not entry.is_directory:
                raise self._make_error(f"its file {name} is in no partition")
            if not (is_partition_name(name) or SUCCESS_MARKER in names or is_committing):
                raise self._make_error(f"it has no {SUCCESS_MARKER}, and {name} is not a `name=value` directory")

    def plan_replacements(self, names: Iterable[str]) -> tuple[list[Replacement], list[str]]:
        """Return the replacements that publish the output files `names`, and the table's path of each partition."""
        directories = set()
        replacements = set()
        root_names = {get_base_name(entry.path) for entry in self._list_entries("")}
        for name in names:
            directory = get_partition_directory(name)
            if directory:
                directories.add(directory)
            elif not name.startswith(("_", ".")):
                raise self._make_error(f"the job's file {name} is in no partition")
            elif name not in root_names:
                replacements.add(Replacement(name, name, has_previous=False))
        targets = []
        for directory in sorted(directories):
            if any(parent.as_posix() in directories for parent in PurePosixPath(directory).parents):
                raise self._make_error(f"the job's partition {directory} is inside another of its partitions")
            replacement = self._plan_replacement(directory)
            replacements.add(replacement)
            targets.append(replacement.target + directory.removeprefix(replacement.source))
        return sorted(replacements, key=lambda replacement: replacement.source), targets

    def iter_retained_files(self, replaced_directories: Collection[str], directory: str = "") -> Iterator[str]:
        """Yield the paths of the non-empty data files under `directory` that are not in `replaced_directories`."""
        for entry in self._list_visible_entries(directory):
            relative_path = posixpath.join(directory, get_base_name(entry.path))
            if entry.is_directory and relative_path not in replaced_directories:
                yield from self.iter_retained_files(replaced_directories, relative_path)
            elif entry.length:
                yield entry.path

    def _plan_replacement(self, directory: str) -> Replacement:
        """Return the replacement of `directory`, or of its first ancestor that the table does not have."""
        segments = directory.split("/")
        target = ""
        for depth, segment in enumerate(segments, 1):
            existing_name = self._find_directory(target, segment)
            target = posixpath.join(target, existing_name or segment)
            if existing_name is None:
                return Replacement("/".join(segments[:depth]), target, has_previous=False)
        for entry in self._list_visible_entries(target):
            name = get_base_name(entry.path)
            if entry.is_directory and (is_partition_name(name) or not PART_PATH_PATTERN.fullmatch(f"/{name}")):
                raise self._make_error(f"the job writes {directory}, but the table divides it further, into {name}")
        return Replacement(directory, target, has_previous=True)

    def _find_directory(self, parent: str, name: str) -> str | None:
        """Return the table's spelling of the directory `name` in `parent`, or None if there is no such directory."""
        if parent not in self._indices:
            if is_partition_name(name):
                self._check_level(parent, decode_partition_name(name)[0])
            self._indices[parent] = {}
            for entry in self._list_entries(parent):
                self._indices[parent].setdefault(_decode_name(get_base_name(entry.path)), []).append(entry)
        names = [get_base_name(entry.path) for entry in self._indices[parent].get(_decode_name(name), ())]
        if len(names) > 1:
            raise self._make_error(f"its directories {' and '.join(names)} are the same partition")
        return names[0] if names else None

    def _check_level(self, directory: str, column: str) -> None:
        """Raise unless the table divides `directory` by `column`, as the job does."""
        if is_hidden_directory(directory.partition("/")[0]):
            return
        for entry in self._list_visible_entries(directory):
            name = get_base_name(entry.path)
            if not entry.is_directory or (is_partition_name(name) and decode_partition_name(name)[0] != column):
                path = posixpath.join(directory, name)
                raise self._make_error(f"it has {path} where the job has the partition column {column!r}")

    def _list_entries(self, directory: str) -> list[FileStatus]:
        if directory not in self._listings:
            path = join_path(self._store.location, directory) if directory else self._store.location
            self._listings[directory] = drop_directory_markers(sorted(self._store.list_directory(path)))
        return self._listings[directory]

    def _list_visible_entries(self, directory: str) -> list[FileStatus]:
        # A concurrent commit can rename an entry between its listing and its `stat`.
        entries = self._list_entries(directory)
        return [entry for entry in entries if not is_hidden_entry(entry) and entry.file_type != "broken link"]

    def _make_error(self, reason: str) -> FileExistsError:
        return FileExistsError(f"cannot overwrite partitions of {self._store.location}: {reason}")


def _decode_name(name: str) -> object:
    return decode_partition_name(name) if is_partition_name(name) else name
