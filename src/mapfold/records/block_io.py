"""Blocks of columns in scratch files.

The payload of such a block is an Arrow IPC stream of one batch. Each block has its own schema, because a column's type
can change from one block to the next.
"""

from collections.abc import Mapping
from typing import IO

import pyarrow as pa

from mapfold.records.block_framing import BlockInfo, read_payload, write_payload

_SINGLE_THREADED_READ = pa.ipc.IpcReadOptions(use_threads=False)


class _BufferList(list[bytes | pa.Buffer]):
    """A file-like object that keeps the buffers that Arrow writes to it, instead of copying them."""

    closed = False
    write = list.append


def write_block(file: IO[bytes], columns: Mapping[str, pa.Array], compression: str | None = None) -> BlockInfo:
    """Write `columns` as one block at the position of `file`. `compression` names an Arrow IPC codec."""
    batch = pa.RecordBatch.from_arrays(list(columns.values()), list(columns))
    payload = _BufferList()
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_stream(pa.PythonFile(payload, mode="w"), batch.schema, options=options) as stream:
        stream.write_batch(batch)
    return write_payload(file, payload)


def read_block(file: IO[bytes], offset: int) -> dict[str, pa.Array]:
    """Read and verify the block at `offset`, and return its columns. `file` is left at the end of the block."""
    payload = read_payload(file, offset, pa.allocate_buffer)
    batch = pa.ipc.open_stream(payload, options=_SINGLE_THREADED_READ).read_next_batch()
    return dict(zip(batch.schema.names, batch.columns, strict=True))
