"""The storage through which the driver and the nodes exchange files."""

import pickle
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any, Protocol

from mapfold.fs.range_reader import copy_bytes
from mapfold.records.scratch_files import annotate_scratch_errors

# A picklable reference to a blob. Each store has its own type.
BlobHandle = Any


class BlobStore(Protocol):
    """Storage that every node can read. Its methods raise `OSError` for every failure."""

    def put(self, file: Path, namespace: str) -> BlobHandle:
        """Store the content of `file` in `namespace`, and return its handle. The caller then deletes `file`."""

    def open(self, handle: BlobHandle) -> IO[bytes]:
        """Open the blob `handle` as a seekable file."""

    def try_link(self, handle: BlobHandle, path: Path) -> bool:
        """Create `path` as a link to the blob `handle` if that is a file on this machine, and return whether it is."""

    def delete(self, handles: Iterable[BlobHandle]) -> None:
        """Delete the blobs `handles`."""

    def delete_namespace(self, namespace: str) -> None:
        """Delete all blobs in `namespace`."""


def load_value(store: BlobStore, handle: BlobHandle) -> Any:
    """Return the pickled value that is the blob `handle` of `store`."""
    with store.open(handle) as file:
        return pickle.loads(file.read())


def copy_range(source: IO[bytes], start: int, stop: int, target_path: Path, target_start: int) -> None:
    """Copy the bytes of `source` from `start` up to `stop` to the offset `target_start` of the file `target_path`."""
    source.seek(start)
    with annotate_scratch_errors(target_path.parent):
        target_path.touch()
        with open(target_path, "r+b") as target:
            target.seek(target_start)
            if copy_bytes(source, target, stop - start) < stop - start:
                raise OSError(f"the source of {target_path.name} ends before offset {stop}")


def is_store_error(error: Exception) -> bool:
    """Return whether `error` comes from a blob store or a corrupt blob, rather than from this machine's disk."""
    return not (isinstance(error, OSError) and error.errno)
