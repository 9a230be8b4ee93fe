"""Validate UTF-8, a vector of bytes at a time."""

import pyarrow as pa

from mapfold.kernels.buffers import unpack_binary
from mapfold.native.intrinsics import VECTOR_BYTES, match_byte, match_range
from mapfold.native.language import Array, int32, kernel, linked_kernel, uint8

_VECTOR_MASK = (1 << VECTOR_BYTES) - 1


@kernel
def _match_invalid_leads(data: Array[uint8], offset: int) -> int:
    """Return a bit for each byte from `offset` that starts an overlong form, a surrogate or a value over U+10FFFF."""
    return (
        match_range(data, offset, 0xC0, 0xC1)
        | match_range(data, offset, 0xF5, 0xFF)
        | match_byte(data, offset, 0xE0) & match_range(data, offset + 1, 0x80, 0x9F)
        | match_byte(data, offset, 0xED) & match_range(data, offset + 1, 0xA0, 0xBF)
        | match_byte(data, offset, 0xF0) & match_range(data, offset + 1, 0x80, 0x8F)
        | match_byte(data, offset, 0xF4) & match_range(data, offset + 1, 0x90, 0xBF)
    )


@linked_kernel
def is_valid_utf8(data: Array[uint8]) -> bool:
    """Return whether `data` is valid UTF-8."""
    expected_mask = 0  # A bit for each byte that must be a continuation byte.
    for offset in range(0, len(data), VECTOR_BYTES):
        if match_range(data, offset, 0x80, 0xFF) | expected_mask:
            expected_mask |= match_range(data, offset, 0xC0, 0xFF) << 1
            expected_mask |= match_range(data, offset, 0xE0, 0xFF) << 2
            expected_mask |= match_range(data, offset, 0xF0, 0xFF) << 3
            continuation_mask = match_range(data, offset, 0x80, 0xBF)
            if continuation_mask != expected_mask & _VECTOR_MASK or _match_invalid_leads(data, offset):
                return False
            expected_mask >>= VECTOR_BYTES
    return expected_mask == 0


@kernel
def _are_rows_utf8(offsets: Array[int32], data: Array[uint8]) -> bool:
    for offset in offsets:
        if offset < len(data) and data[offset] & 0xC0 == 0x80:  # A character straddles two rows.
            return False
    return is_valid_utf8(data)


def is_utf8(column: pa.Array) -> bool:
    """Return whether every value of the string or binary `column` is valid UTF-8."""
    return _are_rows_utf8(*unpack_binary(column))
