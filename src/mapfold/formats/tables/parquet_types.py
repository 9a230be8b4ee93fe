"""Convert the Parquet types that Arrow reads lossily or as raw bytes: INT96, INTERVAL and Spark's Julian dates."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mapfold.conf.configuration import Configuration
from mapfold.conf.settings.datasets import INT96_NANOSECONDS
from mapfold.conf.settings.tables import PARQUET_COLUMNS, PARQUET_TIMES_AS_TEXT
from mapfold.errors import NonRetryableError
from mapfold.formats.tables.parquet_writer import open_parquet
from mapfold.formats.tables.spark_calendar import (
    ZONE_KEY,
    get_time_integers,
    is_julian_file,
    rebase_instants,
    rebase_julian_times,
)

_INTERVAL_FIELDS = "months", "days", "milliseconds"

type Converter = Callable[[pa.Array], pa.Array]


class ParquetRowStream:
    """Reads the Parquet columns `leaf_indices` of `row_group_indices`, any number of rows at a time."""

    def __init__(
        self, parquet_file: pq.ParquetFile, row_group_indices: Sequence[int], leaf_indices: Sequence[int]
    ) -> None:
        self._reader = parquet_file.reader
        self._batches: Iterator[pa.RecordBatch] | None = None
        self._open_batch_iterator = partial(
            self._reader.iter_batches, row_groups=row_group_indices, column_indices=leaf_indices, use_threads=False
        )

    def read_rows(self, row_count: int) -> pa.RecordBatch:
        """Return the next `row_count` rows. Raises `ArrowInvalid` if there are none."""
        if self._batches is None:
            self._batches = self._open_batch_iterator(row_count)
        self._reader.set_batch_size(row_count)
        rows = next(self._batches, None)
        if rows is None or not len(rows):
            raise pa.ArrowInvalid("the file has fewer rows than its footer declares")
        return rows


def get_canonical_type(data_type: pa.DataType, times_as_text: bool = False) -> pa.DataType:
    """Return `data_type` without the writer's in-memory encodings. The engine reserves `large_binary` for objects."""
    types = pa.types
    convert_type = partial(get_canonical_type, times_as_text=times_as_text)
    if times_as_text and types.is_temporal(data_type):
        return pa.string()
    if types.is_map(data_type):
        return pa.map_(
            convert_type(data_type.key_type), data_type.item_field.with_type(convert_type(data_type.item_type))
        )
    if types.is_dictionary(data_type):
        return convert_type(data_type.value_type)
    if types.is_struct(data_type):
        return pa.struct([field.with_type(convert_type(field.type)) for field in data_type])
    if types.is_list(data_type) or types.is_large_list(data_type):
        return pa.list_(data_type.value_field.with_type(convert_type(data_type.value_type)))
    if types.is_fixed_size_list(data_type):
        return pa.list_(data_type.value_field.with_type(convert_type(data_type.value_type)), data_type.list_size)
    if types.is_large_binary(data_type) or types.is_binary_view(data_type):
        return pa.binary()
    return pa.string() if types.is_large_string(data_type) or types.is_string_view(data_type) else data_type


def _get_first_leaf(array: pa.Array) -> pa.Array:
    """Return the values of the first primitive field in `array`."""
    if isinstance(array, pa.ExtensionArray):
        return _get_first_leaf(array.storage)
    if pa.types.is_struct(array.type):
        return _get_first_leaf(array.field(0))
    return _get_first_leaf(array.values) if array.type.num_fields else array


def convert_leaves(array: pa.Array, converters: Iterator[Converter | None]) -> pa.Array:
    """Apply one of `converters` to each primitive field of `array`, in the order of Parquet's columns."""
    if isinstance(array, pa.ExtensionArray):
        storage = array.storage
        converted_storage = convert_leaves(storage, converters)
        return array if converted_storage is storage else converted_storage
    if not array.type.num_fields:
        converter = next(converters)
        return converter(array) if converter else array
    is_struct = pa.types.is_struct(array.type)
    children = [array.field(index) for index in range(array.type.num_fields)] if is_struct else [array.values]
    new_children = [convert_leaves(child, converters) for child in children]
    if all(new_child is child for new_child, child in zip(new_children, children, strict=True)):
        return array
    mask = array.is_null() if array.null_count else None
    if is_struct:
        fields = [field.with_type(child.type) for field, child in zip(array.type, new_children, strict=True)]
        return pa.StructArray.from_arrays(new_children, fields=fields, mask=mask)
    [values] = new_children
    if pa.types.is_map(array.type):
        return pa.MapArray.from_arrays(array.offsets, values.field(0), values.field(1), mask=mask)
    if pa.types.is_fixed_size_list(array.type):
        return pa.FixedSizeListArray.from_arrays(values, array.type.list_size, mask=mask)
    if hasattr(array, "sizes"):
        return type(array).from_arrays(array.offsets, array.sizes, values, mask=mask)
    return type(array).from_arrays(array.offsets, values, mask=mask)


class ParquetColumnConverter:
    """Converts consecutive batches of one top-level column, whose Parquet columns are at `leaf_indices`.

    `parquet_file` reads INT96 in microseconds, which cover every year. A second reader gets the same values in
    nanoseconds, which wrap around outside 1678 to 2261. The two readings determine the exact value.
    """

    def __init__(
        self,
        file: IO[bytes],
        parquet_file: pq.ParquetFile,
        row_group_indices: Sequence[int],
        leaf_indices: Sequence[int],
        conf: Configuration,
    ) -> None:
        self._reads_times_as_text = PARQUET_TIMES_AS_TEXT.get_value(conf)
        self._keeps_int96_nanoseconds = INT96_NANOSECONDS.get_value(conf)
        self._file_metadata = {
            key.decode(errors="replace"): value.decode(errors="replace")
            for key, value in (parquet_file.metadata.metadata or {}).items()
            if key.startswith(b"org.apache.spark.")
        }
        self._rebase_instants = partial(rebase_instants, self._file_metadata.get(ZONE_KEY, ""))
        self._row_count = 0
        self._converters: list[Converter | None] = []
        for leaf_index in leaf_indices:
            column = parquet_file.schema.column(leaf_index)
            converter: Converter | None = None
            if column.physical_type == "INT96":
                stream = ParquetRowStream(
                    open_parquet(file, int96_unit="ns", metadata=parquet_file.metadata), row_group_indices, [leaf_index]
                )
                converter = partial(self._convert_int96, column.path, stream)
            elif column.converted_type == "INTERVAL":
                converter = self._convert_interval
            elif is_julian_file(self._file_metadata):
                if column.logical_type.type == "DATE":
                    converter = rebase_julian_times
                elif "isAdjustedToUTC=true" in str(column.logical_type):  # Spark never rebases TIMESTAMP_NTZ.
                    converter = self._rebase_instants
            self._converters.append(converter)

    def convert_batch(self, column: pa.Array) -> pa.Array:
        """Convert `column`, the next batch. Raise `NonRetryableError` for an unrepresentable value."""
        self._row_count = len(column)
        if any(self._converters):
            column = convert_leaves(column, iter(self._converters))
        return column.cast(get_canonical_type(column.type, times_as_text=True)) if self._reads_times_as_text else column

    def _convert_int96(self, name: str, stream: ParquetRowStream, timestamps: pa.Array) -> pa.Array:
        wrapped_nanoseconds = get_time_integers(_get_first_leaf(stream.read_rows(self._row_count).column(0)))
        extra_nanoseconds = wrapped_nanoseconds - get_time_integers(timestamps) * 1000  # Both overflow equally.
        if is_julian_file(self._file_metadata, "legacyINT96", (3, 1)):
            timestamps = self._rebase_instants(timestamps)
        if self._reads_times_as_text:
            digits = pc.utf8_lpad(pa.array(extra_nanoseconds).cast(pa.string()), 3, "0")
            return pc.binary_join_element_wise(timestamps.cast(pa.timestamp("us")).cast(pa.string()), digits, "")
        hint = f"{PARQUET_TIMES_AS_TEXT.name}=true, or omit the column with {PARQUET_COLUMNS.name}"
        if self._keeps_int96_nanoseconds:
            try:
                nanoseconds = timestamps.cast(pa.timestamp("ns", timestamps.type.tz))
                return pc.add_checked(nanoseconds, pa.array(extra_nanoseconds, pa.duration("ns")))
            except pa.ArrowInvalid:
                raise NonRetryableError(
                    f"the INT96 column {name!r} has a year outside 1678 to 2261, which nanoseconds cannot represent. "
                    f"Unset {INT96_NANOSECONDS.name}, set {hint}"
                ) from None
        if extra_nanoseconds.any():
            raise NonRetryableError(
                f"the INT96 column {name!r} has nanoseconds, and is read in microseconds. "
                f"Set {INT96_NANOSECONDS.name}=true for batch code and Parquet output, set {hint}"
            )
        return timestamps

    def _convert_interval(self, intervals: pa.Array) -> pa.Array:
        """Decode `intervals` of three unsigned 32-bit integers. A duration cannot represent months."""
        numbers = np.frombuffer(intervals.buffers()[1] or b"", "<u4", 3 * len(intervals), 12 * intervals.offset)
        fields = [pa.array(field.astype(np.int64)) for field in numbers.reshape(-1, 3).T]
        structs = pa.StructArray.from_arrays(fields, _INTERVAL_FIELDS, mask=intervals.is_null())
        if not self._reads_times_as_text:
            return structs
        return pa.array([item and _format_interval(**item) for item in structs.to_pylist()], pa.string())


def _format_interval(months: int, days: int, milliseconds: int) -> str:
    return f"P{months}M{days}DT{milliseconds // 1000}.{milliseconds % 1000:03}S"
