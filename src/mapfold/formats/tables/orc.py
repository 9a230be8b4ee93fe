"""The ORC input format."""

import io
import os
from collections.abc import Iterator, Sequence
from itertools import repeat

import numpy as np
import pyarrow as pa
from pyarrow import orc

from mapfold.conf.configuration import Configuration
from mapfold.conf.settings import tables
from mapfold.errors import InputError
from mapfold.formats.input import RecordReader, Split
from mapfold.formats.tables.column_selection import ColumnarInputFormat, select_columns
from mapfold.formats.tables.input_batches import make_input_batch
from mapfold.formats.tables.parquet_types import convert_leaves, get_canonical_type
from mapfold.formats.tables.spark_calendar import rebase_julian_times
from mapfold.formats.varints import read_varint
from mapfold.fs.registry import open_file
from mapfold.records.batch import Batch, ObjectBatch

_PROBE_ROW_COUNT = 32
_MAX_READ_ROW_COUNT = 8192  # Limits a batch whose rows are larger than the previous ones.
_COUNTING_ROW_COUNT = 1 << 18
# From orc_proto.proto.
_FOOTER_FIELD = 2
_CALENDAR_FIELD = 11
_PROLEPTIC_GREGORIAN = 2


class OrcInputFormat(ColumnarInputFormat):
    """Read ORC. Each record is (the row's index in its file, a dict of its columns).

    Args:
        columns: The columns to read. By default all.
        types: The types of partition columns, which are otherwise inferred from the directory names.

    >>> input_format = OrcInputFormat(["city", "year"], types={"year": int})
    """

    columns_setting = tables.ORC_COLUMNS

    def create_file_reader(self, split: Split, conf: Configuration, names: Sequence[str] | None) -> RecordReader:
        return _OrcReader(split, conf, names)


class _OrcReader(RecordReader):
    """Reads the columns `names`, or all columns, from the stripes that belong to `split`."""

    def __init__(self, split: Split, conf: Configuration, names: Sequence[str] | None) -> None:
        self._split = split
        self._names = names
        self._reads_times_as_text = tables.ORC_TIMES_AS_TEXT.get_value(conf)
        self._file = open_file(split.path, conf)
        self._row_index = 0
        self._row_range = range(0)

    def batches(self, size_bytes: int) -> Iterator[Batch | ObjectBatch]:
        try:
            file_bytes = self._check_file_end()
            orc_file = orc.ORCFile(self._file)
            names = select_columns(self._names, orc_file.schema.names, self._split)
            stripe_indices = self._select_stripes(orc_file, file_bytes)
            yield from self._read_stripes(orc_file, stripe_indices, names, size_bytes)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
                raise  # A file system error, which may be transient.
            raise self._make_error(str(error)) from None
        if self._row_index != self._row_range.stop:
            raise self._make_error("its row count differs from the footer's")

    def _make_error(self, reason: str) -> InputError:
        if "out of range for nanosecond" in reason:
            message = f"{reason}, which covers 1678 to 2261. Omit the column with {tables.ORC_COLUMNS.name}"
        else:
            message = f"the file is not ORC, or is truncated or corrupt: {reason}"
        return InputError(message, self._split.path, self._row_index)

    def _check_file_end(self) -> int:
        """Return the file's length. Raise unless it ends as ORC does: Arrow accepts a magic number at the start."""
        file_bytes = self._file.seek(0, os.SEEK_END)
        if file_bytes < self._split.start + self._split.length:
            raise InputError("the file was truncated after the job started", self._split.path, 0)
        self._file.seek(max(file_bytes - 4, 0))
        if self._file.read(4)[:-1] != b"ORC" or file_bytes <= 4:
            raise self._make_error("it has no footer")
        return file_bytes

    def _select_stripes(self, orc_file: orc.ORCFile, file_bytes: int) -> list[int]:
        """Return the indices of the split's stripes, taking all as equal in size, and set the range of rows."""
        split = self._split
        stripe_count = orc_file.nstripes
        stripe_indices = [
            index
            for index in range(stripe_count)
            if 0 <= (2 * index + 1) * file_bytes // (2 * stripe_count) - split.start < split.length
        ]
        if not stripe_count:
            self._row_range = range(orc_file.nrows)
        elif stripe_indices:
            self._row_index = _count_rows(orc_file, range(stripe_indices[0]))
            is_last = stripe_indices[-1] == stripe_count - 1
            stop = orc_file.nrows if is_last else self._row_index + _count_rows(orc_file, stripe_indices)
            self._row_range = range(self._row_index, stop)
        return stripe_indices

    def _read_stripes(
        self, orc_file: orc.ORCFile, stripe_indices: list[int], names: list[str], size_bytes: int
    ) -> Iterator[Batch | ObjectBatch]:
        path = self._split.path
        is_julian = _has_julian_calendar(orc_file)
        columns = None if len(names) == len(orc_file.schema) else names
        rows = next(iter(orc_file.iter_batches(_PROBE_ROW_COUNT, stripes=stripe_indices, columns=columns)), None)
        row_bytes = rows.nbytes // len(rows) if rows else 0
        for stripe_index in stripe_indices:
            read_row_count = min(size_bytes // (row_bytes + 1) + 1, _MAX_READ_ROW_COUNT)
            for rows in orc_file.iter_batches(read_row_count, stripes=[stripe_index], columns=columns):
                rows.validate(full=True)
                row_bytes = rows.get_total_buffer_size() // len(rows)
                row_indices = np.arange(self._row_index, self._row_index + len(rows))
                if names:
                    arrays = [self._convert_column(rows[name], is_julian) for name in names]
                    yield make_input_batch(names, arrays, path, row_indices)
                else:  # Only partition columns are selected.
                    yield Batch(pa.array(row_indices), pa.nulls(len(rows)), path, row_indices)
                self._row_index += len(rows)

    def _convert_column(self, column: pa.Array, is_julian: bool) -> pa.Array:
        if is_julian and _has_dates(column.type):
            column = convert_leaves(column, repeat(_rebase_dates))
        data_type = get_canonical_type(column.type, self._reads_times_as_text)
        return column if data_type == column.type else column.cast(data_type)

    def progress(self) -> float:
        return (self._row_index - self._row_range.start) / max(len(self._row_range), 1)

    def close(self) -> None:
        self._file.close()


def _count_rows(orc_file: orc.ORCFile, stripe_indices: Sequence[int]) -> int:
    """Return the number of rows in `stripe_indices`, without reading any column."""
    return sum(map(len, orc_file.iter_batches(_COUNTING_ROW_COUNT, stripes=stripe_indices, columns=[])))


def _has_dates(data_type: pa.DataType) -> bool:
    if pa.types.is_union(data_type):
        return False
    field_types = (data_type.field(index).type for index in range(data_type.num_fields))
    return data_type == pa.date32() or any(map(_has_dates, field_types))


def _rebase_dates(leaf: pa.Array) -> pa.Array:
    return rebase_julian_times(leaf) if leaf.type == pa.date32() else leaf


def _has_julian_calendar(orc_file: orc.ORCFile) -> bool:
    """Return whether dates before 1582 are Julian, as Spark and Hive write them by default. Arrow ignores that."""
    if orc_file.writer != "ORC_JAVA":
        return False
    footer = _find_protobuf_field(orc_file.reader.serialized_file_tail(), _FOOTER_FIELD)
    return isinstance(footer, bytes) and _find_protobuf_field(footer, _CALENDAR_FIELD) != _PROLEPTIC_GREGORIAN


def _find_protobuf_field(message: bytes, field_number: int) -> int | bytes | None:
    """Return the field `field_number` of `message`, whose fields are integers or have a length, or None."""
    file = io.BytesIO(message)
    while file.tell() < len(message):
        number, wire_type = divmod(read_varint(file), 8)
        value = file.read(read_varint(file)) if wire_type else read_varint(file)
        if number == field_number:
            return value
    return None
