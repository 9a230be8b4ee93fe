"""The actor that serves a node's blobs to the other nodes, as Hadoop's shuffle handler does.

This module imports little, since a node's first upload waits for the actor to start.
"""

import mmap
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from pickle import PickleBuffer

from mapfold.backends.local.watchdog_handle import WatchdogHandle

# Ray sends a result of this size inside its reply, which is much faster than through the object store.
MAX_INLINE_READ_BYTES = 96 << 10


class FileServer:
    """Owns a private directory under `scratch_parent`, which is deleted when this process exits."""

    def __init__(self, scratch_parent: str | None) -> None:
        parent_directory = os.path.expanduser(scratch_parent or tempfile.gettempdir())
        os.makedirs(parent_directory, exist_ok=True)
        self._directory = Path(tempfile.mkdtemp(prefix=".mapfold-blobs-", dir=parent_directory)).resolve()
        self._watchdog = WatchdogHandle(sys.path, self._directory)

    def get_directory(self) -> Path:
        return self._directory

    def read_range(self, name: str, offset: int, byte_count: int) -> bytes | PickleBuffer:
        """Return at most `byte_count` bytes at `offset` of the file `name`."""
        with open(self._resolve_name(name), "rb") as file:
            if byte_count <= MAX_INLINE_READ_BYTES:
                file.seek(offset)
                return file.read(byte_count)
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return PickleBuffer(memoryview(mapping)[offset : offset + byte_count])  # Ray then copies the data only once.

    def delete_files(self, names: Iterable[str]) -> None:
        for name in names:
            with suppress(FileNotFoundError):
                os.remove(self._resolve_name(name))

    def delete_directory(self, name: str) -> None:
        """Delete the subdirectory `name`, or the entire directory if `name` is empty."""
        shutil.rmtree(self._resolve_name(name), ignore_errors=True)

    def _resolve_name(self, name: str) -> Path:
        """Return the path of the blob or namespace `name`. Raise if that is outside this server's directory."""
        path = Path(os.path.normpath(self._directory / name))
        if not path.is_relative_to(self._directory):
            raise PermissionError(f"{name!r} is outside the file server's directory")
        return path
