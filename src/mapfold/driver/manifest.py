"""Record the files of a committed output, so that a `Result` detects a deleted or overwritten part."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from mapfold.errors import InputError
from mapfold.fs.paths import get_base_name, join_path
from mapfold.fs.registry import get_file_system
from mapfold.fs.versions import FileVersion, describe_change, record_versions

# Receives the components of a file's path, relative to the output directory.
type FileFilter = Callable[[tuple[str, ...]], bool]

_PART_NAME = re.compile(r"(.*-[0-9]{5,})(?:\..*)?", re.DOTALL)
_read_directories: ContextVar[list[str] | None] = ContextVar("read_directories", default=None)


class OutputManifest:
    """Records the version of each file under `directory` at construction, to detect later changes.

    With `subdirectories`, only these relative paths are recorded, since the others belong to other jobs.
    """

    def __init__(self, directory: str, conf: Mapping[str, str], subdirectories: Sequence[str] | None = None) -> None:
        self.directory = directory
        self.is_partial = subdirectories is not None
        self._roots: dict[str, tuple[str, ...]] = {directory: ()}
        if subdirectories is not None:
            self._roots = {join_path(directory, name): tuple(name.split("/")) for name in subdirectories}
        self._conf = conf
        self._listing_error: OSError | None = None
        self._components: dict[str, tuple[str, ...]] = {}
        self._versions: dict[str, FileVersion] = {}
        try:
            self._components = dict(self._list_all_files())
            self._versions = record_versions(self._components, conf)
        except OSError as error:  # The job has succeeded, even with credentials that can only write.
            self._listing_error = error

    def verify_files(self, file_filter: FileFilter) -> None:
        """Raise `InputError` if a file that `file_filter` accepts was deleted, changed or added."""
        if self._listing_error is not None:
            raise self._listing_error
        for path, components in self._components.items():
            if file_filter(components):
                version = self._versions.get(path)
                change = "deleted" if version is None else describe_change(path, version, self._conf)
                if change is not None:
                    raise _make_change_error(path, change)
        with suppress(FileNotFoundError):
            for path, components in self._list_all_files():
                if path not in self._components and file_filter(components):
                    raise _make_change_error(path, "added")

    @contextmanager
    def verify_while_reading(self, file_filter: FileFilter) -> Iterator[None]:
        """Verify the files that `file_filter` accepts before and after the block, even if the block raises."""
        read_directories = _read_directories.get()
        if read_directories is not None:
            read_directories.extend(self._roots)
        self.verify_files(file_filter)
        try:
            yield
        except Exception:
            self.verify_files(file_filter)
            raise
        self.verify_files(file_filter)

    def _list_all_files(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        for directory, components in self._roots.items():
            yield from self._list_files(directory, components)

    def _list_files(self, directory: str, parent_components: tuple[str, ...]) -> Iterator[tuple[str, tuple[str, ...]]]:
        for entry in sorted(get_file_system(directory, self._conf).list_directory(directory)):
            components = (*parent_components, get_base_name(entry.path))
            if entry.is_file:
                yield entry.path, components
            elif entry.is_directory and not os.path.islink(entry.path):
                yield from self._list_files(entry.path, components)


def make_part_filter(part_names: Collection[str]) -> FileFilter:
    """Return a filter that accepts the files of `part_names`, with any extension and in any subdirectory."""
    base_names = {name.rpartition("/")[2] for name in part_names}

    def is_part_file(components: tuple[str, ...]) -> bool:
        return any(match and match[1] in base_names for match in map(_PART_NAME.fullmatch, components))

    return is_part_file


@contextmanager
def collect_read_directories(directories: list[str]) -> Iterator[None]:
    """Append to `directories` the output directory of each `Result` that the block reads."""
    token = _read_directories.set(directories)
    try:
        yield
    finally:
        _read_directories.reset(token)


def _make_change_error(path: str, change: str) -> InputError:
    return InputError(f"the result's file {path} was {change} after its job finished. Run that job again", path)
