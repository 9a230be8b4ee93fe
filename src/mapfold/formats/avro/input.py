"""The Avro input format."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.conf.settings import tables
from mapfold.errors import InputError
from mapfold.formats.avro.container import AvroContainer
from mapfold.formats.indexed_splits import split_at_blocks
from mapfold.formats.input import RecordReader, Split
from mapfold.formats.tables.column_selection import ColumnarInputFormat, select_columns
from mapfold.formats.tables.partitions import PartitionedSplit
from mapfold.fs.registry import open_file
from mapfold.records.batch import ObjectBatch

_OBJECT_EXPANSION_RATIO = 16  # The size of a row as Python objects, relative to its encoding.


@dataclass(frozen=True)
class AvroSplit(PartitionedSplit):
    """Whole blocks of an Avro file, whose first record has the index `first_row_index`."""

    first_row_index: int = 0


class AvroInputFormat(ColumnarInputFormat):
    """Read Avro container files. Each record is (its index in its file, its value), and an Avro record is a dict.

    Args:
        columns: The fields to read. By default all.
        types: The types of partition columns, which are otherwise inferred from the directory names.

    >>> input_format = AvroInputFormat(["city", "year"], types={"year": int})
    """

    columns_setting = tables.AVRO_COLUMNS

    def split_files(self, files: Sequence[tuple[str, int]], conf: Configuration) -> list[Split]:
        file_splits = [Split(path, 0, length) for path, length in files]
        return split_at_blocks(
            file_splits, lambda path: self.splittable(path, conf), partial(_align_splits, conf), conf
        )

    def create_file_reader(self, split: Split, conf: Configuration, names: Sequence[str] | None) -> RecordReader:
        return _AvroReader(split, conf, names)


def _align_splits(conf: Configuration, file_split: Split, offsets: Sequence[int]) -> Sequence[Split]:
    """Divide `file_split` at the first block at or after each of `offsets`, counting the rows in the block headers."""
    splits = [AvroSplit(file_split.path, 0, file_split.length)]
    pending_offsets = list(reversed(offsets))
    row_index = 0
    with open_file(file_split.path, conf) as file:
        for extent in AvroContainer(file, file_split.path).iter_extents(0, offsets[-1]):
            row_index += extent.row_count
            if pending_offsets[-1] <= extent.stop < file_split.length:
                splits[-1] = replace(splits[-1], length=extent.stop - splits[-1].start)
                length = file_split.length - extent.stop
                splits.append(AvroSplit(file_split.path, extent.stop, length, first_row_index=row_index))
                while pending_offsets and pending_offsets[-1] <= extent.stop:
                    pending_offsets.pop()
    return splits


class _AvroReader(RecordReader):
    """Reads the fields `names`, or entire records, from the blocks of `split`."""

    def __init__(self, split: Split, conf: Configuration, names: Sequence[str] | None) -> None:
        self._split = split
        self._names = names
        self._errors = settings.ERRORS.get_value(conf)
        self._file = open_file(split.path, conf)
        self._row_index = split.first_row_index if isinstance(split, AvroSplit) else 0
        self._position = split.start

    def batches(self, size_bytes: int) -> Iterator[ObjectBatch]:
        split = self._split
        container = AvroContainer(self._file, split.path, self._errors)
        names = self._select_fields(container.reader.writer_schema)
        limit_bytes = size_bytes // _OBJECT_EXPANSION_RATIO
        rows: list[Any] = []
        encoded_bytes = 0
        for extent in container.iter_extents(split.start, split.start + split.length):
            self._position = extent.start
            for records, records_bytes in container.read_records(extent, limit_bytes):
                rows += records if names is None else [{name: record[name] for name in names} for record in records]
                encoded_bytes += records_bytes
                if encoded_bytes >= limit_bytes:
                    yield self._make_batch(rows)
                    rows = []
                    encoded_bytes = 0
        if rows:
            yield self._make_batch(rows)

    def _select_fields(self, schema: Any) -> list[str] | None:
        """Return the fields of `schema` to keep, or None for entire records."""
        if not self._names:
            return None
        if not isinstance(schema, dict) or "fields" not in schema:
            raise InputError("columns are selected, but the file's schema is not a record", self._split.path, 0)
        return select_columns(self._names, [field["name"] for field in schema["fields"]], self._split)

    def _make_batch(self, rows: list[Any]) -> ObjectBatch:
        row_indices = np.arange(self._row_index, self._row_index + len(rows))
        self._row_index += len(rows)
        return ObjectBatch(row_indices.tolist(), rows, self._split.path, row_indices)

    def progress(self) -> float:
        return (self._position - self._split.start) / max(self._split.length, 1)

    def close(self) -> None:
        self._file.close()
