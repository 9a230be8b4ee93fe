"""The footer of a `BatchFile`: a block with the offsets of the batches, further blocks, and the footer's own offset."""

import os
from collections.abc import Iterable, Sequence
from typing import IO

from msgspec import msgpack

from mapfold.records.block_framing import read_payload, write_payload

TRAILER_BYTES = 8


def write_footer(file: IO[bytes], batch_offsets: Sequence[int], payloads: Iterable[bytes]) -> None:
    """Write a footer with `batch_offsets` and a block for each of `payloads` at the position of `file`."""
    footer_offset = file.tell()
    for payload in msgpack.encode(batch_offsets), *payloads:
        write_payload(file, [payload])
    file.write(footer_offset.to_bytes(TRAILER_BYTES))


def read_footer(file: IO[bytes]) -> list[int]:
    """Return the offset of each batch in `file`, followed by the offset at which the last batch ends.

    `CorruptBlockError` is raised if the file does not end with a footer. `file` is left at the first further block.
    """
    file_size = file.seek(0, os.SEEK_END)
    file.seek(max(file_size - TRAILER_BYTES, 0))
    footer_offset = min(int.from_bytes(file.read(TRAILER_BYTES)), file_size)
    return [*msgpack.decode(read_payload(file, footer_offset), type=list[int]), footer_offset]
