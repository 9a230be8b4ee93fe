"""Convert between Arrow arrays and NumPy views of their buffers."""

from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

IntArray = npt.NDArray[np.integer[Any]]
ByteArray = npt.NDArray[np.uint8]

# Several records must fit the 2 GiB that an Arrow array of text can address.
MAX_RECORD_BYTES = 256 << 20
MAX_COLUMN_BYTES = 2**31 - 1

_LARGE_TYPES = pa.large_binary(), pa.large_string()


def view_numbers(array: pa.Array) -> npt.NDArray[Any]:
    """Return the elements of `array`, which has integers or floats and no nulls, without copying them."""
    item_type = np.dtype(array.type.to_pandas_dtype())
    return np.frombuffer(array.buffers()[1] or b"", item_type, len(array), array.offset * item_type.itemsize)


def wrap_numbers(numbers: npt.NDArray[Any]) -> pa.Array:
    """Return the contiguous `numbers` as an Arrow array, without copying. `pa.array` would import `numpy.ma`."""
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), [None, pa.py_buffer(numbers)])


def view_offsets(array: pa.Array) -> IntArray:
    """Return the offset of each row of the text or binary `array` in its data buffer, and the end of the last row."""
    offset_type = np.dtype(np.int64 if array.type in _LARGE_TYPES else np.int32)
    if not len(array):
        return np.zeros(1, offset_type)
    return np.frombuffer(array.buffers()[1], offset_type, len(array) + 1, array.offset * offset_type.itemsize)


def unpack_binary(array: pa.Array) -> tuple[IntArray, ByteArray]:
    """Return the offsets, starting at 0, and the bytes of the text or binary `array`. The bytes are not copied."""
    offsets = view_offsets(array)
    data = np.frombuffer(array.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
    return (offsets - offsets[0] if offsets[0] else offsets), data


def check_column_size(size_bytes: int) -> None:
    """Raise if 32-bit offsets cannot address `size_bytes`. A kernel that writes such offsets wraps them silently."""
    if size_bytes > MAX_COLUMN_BYTES:
        raise pa.ArrowCapacityError(f"{size_bytes:,} bytes exceed the 2 GiB limit of one column")


def allocate_column_data(size_bytes: int) -> ByteArray:
    """Return an uninitialized data buffer of `size_bytes` for a text or binary array with 32-bit offsets."""
    check_column_size(size_bytes)
    return np.empty(size_bytes, np.uint8)


def pack_binary(offsets: IntArray, data: ByteArray | bytes) -> pa.BinaryArray:
    """Return the array whose row i is `data[offsets[i]:offsets[i + 1]]`, without copying `data`."""
    buffers = [None, pa.py_buffer(offsets.astype(np.int32, copy=False)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)
