"""The local file system."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from mapfold.fs.base import FileStatus
from mapfold.fs.paths import get_base_name

# Readers request large blocks, which bypass a small buffer. The default buffer would copy all of a small file twice.
_READ_BUFFER_BYTES = 8192


class LocalFileSystem:
    """The local file system. Reads are verified against any Hadoop `.crc` file."""

    def stat(self, path: str) -> FileStatus | None:
        return _get_status(path) if os.path.lexists(path or ".") else None

    def list_directory(self, directory: str) -> list[FileStatus]:
        prefix = os.path.join(directory, "")
        return [_get_status(prefix + name) for name in os.listdir(directory or ".")]

    def open(self, path: str) -> IO[bytes]:
        checksum_path = find_checksum_file(path)
        if checksum_path is None:
            return open(path, "rb", _READ_BUFFER_BYTES)
        from mapfold.fs.checksum_files import open_verified

        return open_verified(path, checksum_path)

    def read_ranges(self, path: str, ranges: Iterable[tuple[int, int]]) -> Iterator[bytes]:
        with open(path, "rb") as file:
            for offset, length in ranges:
                file.seek(offset)
                yield file.read(length)

    def upload(self, source: Path, path: str) -> None:
        self.create_directory(os.path.dirname(path))
        shutil.copyfile(source, path)
        self.sync(path)

    def create_empty(self, path: str) -> None:
        Path(path).touch()

    def create_directory(self, path: str) -> None:
        os.makedirs(path, exist_ok=True)

    def delete_file(self, path: str) -> None:
        Path(path).unlink(missing_ok=True)

    def delete_directory(self, path: str) -> None:
        shutil.rmtree(path, ignore_errors=True)

    def rename(self, source: str, target: str) -> None:
        Path(source).rename(target)

    def sync(self, path: str) -> None:
        if os.path.islink(path) or (os.name == "nt" and os.path.isdir(path)):
            return
        descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)  # Windows needs write access.
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def find_checksum_file(path: str) -> str | None:
    """Return the path of Hadoop's readable `.NAME.crc` file beside `path` or, for a symbolic link, its target."""
    target_path = os.path.realpath(path) if os.path.islink(path) else path
    name = get_base_name(target_path)
    checksum_path = f"{target_path.removesuffix(name)}.{name}.crc"
    # `access` comes first because it raises no exception for a missing file, which is the usual case.
    return checksum_path if os.access(checksum_path, os.R_OK) and os.path.isfile(checksum_path) else None


def _get_status(path: str) -> FileStatus:
    try:
        status = os.stat(path or ".")
    except FileNotFoundError:  # Not an error yet: the link may be hidden, or may not match the glob.
        return FileStatus(path, "broken link")
    if stat.S_ISREG(status.st_mode):
        return FileStatus(path, "file", status.st_size, status.st_mtime_ns)
    return FileStatus(path, "directory" if stat.S_ISDIR(status.st_mode) else "pipe or device")
