"""Concatenate arrays into memory-mapped temporary files, so that the result can be larger than memory."""

import mmap
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from mapfold.records.scratch_files import annotate_scratch_errors

# A smaller buffer stays in memory, and needs no file descriptor.
_MIN_MAPPED_BYTES = 256 << 10
_LARGE_TYPES = {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}


def concatenate_on_disk(
    arrays: Iterable[pa.Array], data_type: pa.DataType, directory: Path, *, large_offsets: bool
) -> pa.Array:
    """Concatenate `arrays` of `data_type` into memory-mapped files in `directory`.

    With `large_offsets`, strings and lists get their 64-bit types.
    """
    with annotate_scratch_errors(directory), ExitStack() as files:
        writer = _ArrayWriter(data_type, directory, files, large_offsets)
        for array in filter(len, arrays):
            writer.append(array)
        return writer.finish()


class _BufferWriter:
    """Accumulates the bytes or bits of one Arrow buffer, in memory while it is small and then in a temporary file."""

    def __init__(self, directory: Path, files: ExitStack) -> None:
        file = tempfile.SpooledTemporaryFile(_MIN_MAPPED_BYTES, dir=str(directory))  # noqa: SIM115
        self._file = files.enter_context(file)
        self._pending_bits = np.zeros(0, bool)

    def write(self, data: pa.Buffer | npt.NDArray[np.generic]) -> None:
        self._file.write(memoryview(data))

    def write_bits(self, booleans: pa.BooleanArray) -> None:
        bits = np.concatenate([self._pending_bits, booleans.to_numpy(zero_copy_only=False)])
        aligned_count = len(bits) // 8 * 8
        self.write(np.packbits(bits[:aligned_count], bitorder="little"))
        self._pending_bits = bits[aligned_count:]

    def finish(self) -> pa.Buffer:
        """Return the accumulated data as a buffer, which is memory-mapped if it is large."""
        self.write(np.packbits(self._pending_bits, bitorder="little"))
        if self._file.tell() <= _MIN_MAPPED_BYTES:
            self._file.seek(0)
            return pa.py_buffer(self._file.read())
        self._file.flush()
        return pa.py_buffer(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ))


class _ArrayWriter:
    """Accumulates the buffers of Arrow's columnar layout for one type, and recursively for its children."""

    def __init__(self, data_type: pa.DataType, directory: Path, files: ExitStack, large_offsets: bool) -> None:
        self._extension_type = data_type if isinstance(data_type, pa.BaseExtensionType) else None
        self._type = data_type if self._extension_type is None else data_type.storage_type
        self._large_offsets = large_offsets and (self._type in _LARGE_TYPES or pa.types.is_list(self._type))
        self._row_count = 0
        self._null_count = 0
        self._end_offset = 0
        self._validity = _BufferWriter(directory, files)
        self._offsets = _BufferWriter(directory, files)
        self._data = _BufferWriter(directory, files)
        self._children = [
            _ArrayWriter(self._type.field(index).type, directory, files, large_offsets and data_type == self._type)
            for index in range(self._type.num_fields)
        ]
        self._in_memory_arrays: list[pa.Array] = []
        self._offset_type = _get_offset_type(self._type)
        if self._offset_type is not None:
            self._write_offsets(np.zeros(1, np.int64))

    def append(self, array: pa.Array) -> None:
        if not len(array):
            return
        if self._extension_type is not None:
            array = array.storage
        self._row_count += len(array)
        self._null_count += array.null_count
        self._validity.write_bits(array.is_valid())
        if self._offset_type is not None:
            self._append_variable_size(array, self._offset_type)
        elif pa.types.is_struct(self._type):
            for index, child in enumerate(self._children):
                child.append(array.field(index))
        elif pa.types.is_fixed_size_list(self._type):
            size = self._type.list_size
            self._children[0].append(array.values.slice(array.offset * size, len(array) * size))
        elif pa.types.is_boolean(self._type):
            self._data.write_bits(array.fill_null(False))
        elif _has_fixed_width(self._type):
            width = self._type.byte_width
            self._data.write(array.buffers()[1].slice(array.offset * width, len(array) * width))
        else:  # Nulls, which have no buffers, and the layouts that only occur nested: dictionaries, views and unions.
            self._in_memory_arrays.append(array)

    def _append_variable_size(self, array: pa.Array, offset_type: np.dtype[np.integer]) -> None:
        buffers = array.buffers()
        offsets = np.frombuffer(buffers[1], offset_type, len(array) + 1, array.offset * offset_type.itemsize)
        start = int(offsets[0])
        length = int(offsets[-1]) - start
        self._write_offsets(offsets[1:].astype(np.int64) + (self._end_offset - start))
        self._end_offset += length
        if self._children:
            self._children[0].append(array.values.slice(start, length))
        elif length:
            self._data.write(buffers[2].slice(start, length))

    def _write_offsets(self, offsets: npt.NDArray[np.int64]) -> None:
        offset_type = np.int64 if self._large_offsets else self._offset_type
        self._offsets.write(offsets.astype(offset_type, casting="same_value"))

    def finish(self) -> pa.Array:
        """Return the concatenation of the appended arrays."""
        array = pa.concat_arrays(self._in_memory_arrays) if self._in_memory_arrays else self._map_buffers()
        return array if self._extension_type is None else pa.ExtensionArray.from_storage(self._extension_type, array)

    def _map_buffers(self) -> pa.Array:
        if not self._row_count:
            return pa.array([], self._type)
        children = [child.finish() for child in self._children]
        buffers = [self._validity.finish() if self._null_count else None]
        if self._offset_type is not None:
            buffers.append(self._offsets.finish())
        if not pa.types.is_nested(self._type):
            buffers.append(self._data.finish())
        data_type = self._get_result_type(children)
        return pa.Array.from_buffers(data_type, self._row_count, buffers, self._null_count, children=children)

    def _get_result_type(self, children: list[pa.Array]) -> pa.DataType:
        if not children:
            return _LARGE_TYPES[self._type] if self._large_offsets else self._type
        fields = [self._type.field(index).with_type(child.type) for index, child in enumerate(children)]
        if pa.types.is_struct(self._type):
            return pa.struct(fields)
        if pa.types.is_map(self._type):
            return pa.map_(*fields[0].type, keys_sorted=self._type.keys_sorted)
        if pa.types.is_fixed_size_list(self._type):
            return pa.list_(fields[0], self._type.list_size)
        is_large = self._large_offsets or pa.types.is_large_list(self._type)
        return pa.large_list(fields[0]) if is_large else pa.list_(fields[0])


def _get_offset_type(data_type: pa.DataType) -> np.dtype[np.integer] | None:
    if data_type in _LARGE_TYPES or pa.types.is_list(data_type) or pa.types.is_map(data_type):
        return np.dtype(np.int32)
    if data_type in _LARGE_TYPES.values() or pa.types.is_large_list(data_type):
        return np.dtype(np.int64)
    return None


def _has_fixed_width(data_type: pa.DataType) -> bool:
    is_primitive = pa.types.is_primitive(data_type) and not pa.types.is_null(data_type)
    return bool(is_primitive or pa.types.is_decimal(data_type) or pa.types.is_fixed_size_binary(data_type))
