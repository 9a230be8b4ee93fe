"""Copy byte ranges of a buffer to a binary column."""

import numpy as np
import pyarrow as pa

from mapfold.kernels.buffers import ByteArray, IntArray, allocate_column_data, pack_binary
from mapfold.native.intrinsics import append_bytes, as_array
from mapfold.native.language import Array, int32, kernel, uint8


@kernel
def _copy_ranges[T: int](
    data: Array[uint8], starts: Array[T], stops: Array[T], offsets: Array[int32], text: Array[uint8]
) -> None:
    end = 0
    offsets[0] = 0
    for row in range(len(starts)):
        start = starts[row]
        stop = stops[row]
        # A later reversed range would have reduced the size of `text`.
        assert 0 <= start <= stop <= len(data) and end + stop - start <= len(text)
        end = append_bytes(text, end, data[start:stop])
        offsets[row + 1] = end


def copy_ranges(data: ByteArray | bytes, starts: IntArray, stops: IntArray) -> pa.BinaryArray:
    """Return `data[start:stop]` for each of `starts` and `stops`, which have one type.

    >>> copy_ranges(b"ab,c,", np.array([0, 3]), np.array([2, 4])).to_pylist()
    [b'ab', b'c']
    """
    offsets = np.empty(len(starts) + 1, np.int32)
    text = allocate_column_data(int((stops - starts).sum()))
    _copy_ranges(as_array(data), starts, stops, offsets, text)
    return pack_binary(offsets, text)
