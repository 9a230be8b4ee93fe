"""Part files whose writeback to disk starts while they are still being written."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any

_WRITEBACK_INTERVAL_BYTES = 16 << 20
_scratch_directory: ContextVar[Path | None] = ContextVar("scratch_directory", default=None)


@contextmanager
def disable_write_behind(scratch_directory: Path) -> Iterator[None]:
    """Leave the parts in `scratch_directory` in the page cache, since they are only read once more, to be uploaded."""
    with _scratch_directory.set(scratch_directory):
        yield


def create_part(path: Path) -> IO[bytes]:
    """Create the part file `path`, which must not exist, and open it for buffered writing."""
    scratch_directory = _scratch_directory.get()
    if scratch_directory and path.is_relative_to(scratch_directory):
        return open(path, "xb")
    return io.BufferedWriter(_WriteBehindFile(path, "x"))


class _WriteBehindFile(io.FileIO):
    """A file that periodically starts writeback and evicts its clean pages.

    A part file must be durable before it is committed. Early writeback overlaps that I/O with the task's work, and
    eviction keeps a large output from displacing shuffle data in the page cache.
    """

    _unflushed_bytes = 0

    def write(self, data: Any, /) -> int:
        byte_count = super().write(data)
        self._unflushed_bytes += byte_count
        if self._unflushed_bytes >= _WRITEBACK_INTERVAL_BYTES and hasattr(os, "posix_fadvise"):
            self._unflushed_bytes = 0
            os.posix_fadvise(self.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)  # Writes dirty pages, and drops clean ones.
        return byte_count
