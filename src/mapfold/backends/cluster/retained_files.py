"""Intermediate parts that stay in the blob store, and the stubs that represent them in the driver's scratch directory.

A stub is a sparse file with the size and the footer of its part, so the driver commits it and plans its splits as for
any part. Its header identifies the blob. Any block that is read from a stub fails its checksum.
"""

import os
import uuid
from collections.abc import Mapping
from pathlib import Path

from mapfold.backends.cluster.blob_store import BlobHandle, BlobStore, copy_range, is_store_error
from mapfold.errors import NonRetryableError
from mapfold.records.batch_footer import read_footer
from mapfold.records.scratch_files import CorruptBlockError, annotate_scratch_errors, open_scratch

_STUB_MAGIC = b"mapfold stub, version 1: "
_HEADER_BYTES = len(_STUB_MAGIC) + 16
# A smaller part costs less in the result bundle than as a blob of its own.
_MIN_RETAINED_BYTES = 128 << 10


def select_retained_names(file_sizes: Mapping[str, int]) -> list[str]:
    """Return the names in `file_sizes` of the parts that stay in the blob store, in the order of their handles."""
    return sorted(name for name, size_bytes in file_sizes.items() if size_bytes >= _MIN_RETAINED_BYTES)


def get_output_namespace(job_id: str) -> str:
    """Return the blob namespace of the retained parts of the job `job_id`."""
    return f"{job_id}-output"


def is_stub(path: str) -> bool:
    """Return whether the local file `path` is a stub, whose data is valid only until its backend closes."""
    return _read_stub_header(path) is not None


class RetainedFiles:
    """The driver's registry of the parts in `store`."""

    def __init__(self, store: BlobStore) -> None:
        self._store = store
        self._handles_by_header: dict[bytes, BlobHandle] = {}
        self._headers_by_job: dict[str, list[bytes]] = {}

    def create_stub(self, path: Path, handle: BlobHandle, job_id: str) -> None:
        """Create a stub at `path` for the blob `handle`, which is a part of the job `job_id`."""
        header = _STUB_MAGIC + uuid.uuid4().bytes
        with annotate_scratch_errors(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(header)
        with self._store.open(handle) as source:
            try:
                footer_offset = read_footer(source)[-1]
            except CorruptBlockError:  # A side file has no footer, and is downloaded entirely.
                footer_offset = 0
            copy_range(source, footer_offset, source.seek(0, os.SEEK_END), path, footer_offset)
        self._handles_by_header[header] = handle
        self._headers_by_job.setdefault(job_id, []).append(header)

    def find_handle(self, path: str) -> BlobHandle | None:
        """Return the blob of the stub at `path`, or None for another file. Raise if the blob has been released."""
        header = _read_stub_header(path)
        if header is not None and header not in self._handles_by_header:
            raise make_lost_file_error(path, "its cluster backend has released it")
        return header and self._handles_by_header[header]

    def download_file(self, path: str) -> None:
        """Fill the stub at `path` with its data, in place. Any other file is unchanged."""
        handle = self.find_handle(path)
        if handle is None:
            return
        try:
            with self._store.open(handle) as source:
                copy_range(source, _HEADER_BYTES, os.path.getsize(path), Path(path), _HEADER_BYTES)
                copy_range(source, 0, _HEADER_BYTES, Path(path), 0)  # Last, so that a failure leaves a stub.
        except (OSError, NonRetryableError) as error:
            if not is_store_error(error):
                raise
            raise make_lost_file_error(path, error) from None

    def release_job(self, job_id: str) -> None:
        """Delete the blobs of the parts of the job `job_id`."""
        for header in self._headers_by_job.pop(job_id, ()):
            del self._handles_by_header[header]
        self._store.delete_namespace(get_output_namespace(job_id))


def make_lost_file_error(path: str, cause: object) -> CorruptBlockError:
    """Return the error that makes the driver recompute its intermediate file `path`, which is lost due to `cause`."""
    return CorruptBlockError(f"the data of the intermediate file {path} is lost: {cause}", [path])


def _read_stub_header(path: str) -> bytes | None:
    with open_scratch(path) as file:
        header = file.read(_HEADER_BYTES)
    return header if header.startswith(_STUB_MAGIC) else None
