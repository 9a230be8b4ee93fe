"""The file system interfaces, and the translation of client library errors."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Literal, NamedTuple, Protocol


class FileStatus(NamedTuple):
    """The metadata of the file or directory at `path`. `length` is in bytes, and `modified_ns` is a Unix time."""

    path: str
    file_type: Literal["file", "directory", "broken link", "pipe or device"]
    length: int = 0
    modified_ns: int = 0
    block_bytes: int = 0  # Only HDFS has blocks.

    @property
    def is_file(self) -> bool:
        return self.file_type == "file"

    @property
    def is_directory(self) -> bool:
        return self.file_type == "directory"


class FileSystem(Protocol):
    """The operations of every file system. A path is local or a complete URL. Each failure is a one-line OSError."""

    def stat(self, path: str) -> FileStatus | None:
        """Return the status of `path`, or None if it does not exist. Symbolic links are followed."""

    def list_directory(self, directory: str) -> list[FileStatus]:
        """Return the direct children of `directory`, in any order."""

    def open(self, path: str) -> IO[bytes]:
        """Open `path` for reading, as a buffered and seekable binary file."""

    def upload(self, source: Path, path: str) -> None:
        """Copy the local file `source` durably to the new `path`, and create its parent directories."""

    def create_empty(self, path: str) -> None:
        """Create an empty file at `path`."""

    def create_directory(self, path: str) -> None:
        """Create the directory `path` and its parents, unless it exists."""

    def delete_file(self, path: str) -> None:
        """Delete the file `path`, if it exists."""

    def delete_directory(self, path: str) -> None:
        """Delete the directory `path` recursively, if it exists."""


class RenamingFileSystem(FileSystem, Protocol):
    """A file system with an atomic rename."""

    def rename(self, source: str, target: str) -> None:
        """Move the file or directory `source` to `target` atomically. Fail if `target` is a non-empty directory."""

    def sync(self, path: str) -> None:
        """Make the content of the file `path`, or the entries of the directory `path`, durable."""


class RangeReadingFileSystem(FileSystem, Protocol):
    """A file system that can read byte ranges of a file."""

    def read_ranges(self, path: str, ranges: Iterable[tuple[int, int]]) -> Iterator[bytes]:
        """Yield the bytes of each (offset, length) in `ranges` of the file `path`, without read-ahead."""


class ObjectStore(FileSystem, Protocol):
    """A file system whose files are objects with ETags."""

    def get_etag(self, path: str) -> str:
        """Return the ETag of the object at `path`."""


@contextmanager
def translate_errors(action: str, path: str, library_error: type[Exception]) -> Iterator[None]:
    """Convert an `OSError` or `library_error` to a one-line `OSError` that names `action` and `path`."""
    try:
        yield
    except FileNotFoundError:
        raise FileNotFoundError(f"cannot {action} {path}: the path does not exist") from None
    except (OSError, library_error) as error:
        cause = re.split(r"\n|\\n\\tat ", str(error).strip())[0]  # HDFS adds a quoted Java stack trace.
        raise OSError(f"cannot {action} {path}: {cause}") from None
