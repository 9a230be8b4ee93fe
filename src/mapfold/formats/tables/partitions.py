"""Read Hive's `name=value` directories as columns, for every format whose records are rows."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from datetime import date
from typing import Any, NamedTuple
from urllib.parse import unquote, unquote_to_bytes

import numpy as np
import pyarrow as pa

from mapfold.conf.configuration import Configuration
from mapfold.conf.settings import tables
from mapfold.conf.settings.datasets import PARTITION_COLUMNS
from mapfold.errors import InputError, ValidationError
from mapfold.formats.input import FileInputFormat, RecordReader, Split
from mapfold.formats.partition_markers import parse_markers
from mapfold.formats.tables.input_batches import make_input_batch
from mapfold.formats.tables.schema import DeclaredColumns, parse_declared_columns
from mapfold.formats.text.compressed_splits import DecompressedRangeSplit
from mapfold.fs.globs import is_partition_name
from mapfold.fs.listing import InputFile, list_directory, list_input_files, reject_unfinished_commit
from mapfold.fs.partition_filter import NULL_PARTITION
from mapfold.fs.paths import get_base_name, get_parent_path, path_to_str, resolve_path
from mapfold.records.batch import Batch, ObjectBatch
from mapfold.records.column_types import is_dict_type

_INTEGER = re.compile(rb"0|-?[1-9][0-9]{0,18}")
_DATE = re.compile(rb"[0-9]{4}-[0-9]{2}-[0-9]{2}")

type RawValues = dict[str, bytes | None]


class PartitionValue(NamedTuple):
    """The `name`, `data_type` and `value` of one partition column for one file."""

    name: str
    data_type: pa.DataType
    value: Any

    def repeat_value(self, row_count: int) -> pa.Array:
        """Return an array of `row_count` copies of the value."""
        return pa.array([self.value], self.data_type).take(np.zeros(row_count, np.int32))


@dataclass(frozen=True)
class PartitionedSplit(Split):
    """A split of a file in a partition directory, with the value of each column in `partition`."""

    partition: tuple[PartitionValue, ...] = ()


@dataclass(frozen=True)
class _PartitionedRangeSplit(PartitionedSplit, DecompressedRangeSplit):
    """One of several splits of a compressed file in a partition directory."""


_PARTITIONED_SPLIT_CLASSES: dict[type[Split], type[PartitionedSplit]] = {
    Split: PartitionedSplit,
    DecompressedRangeSplit: _PartitionedRangeSplit,
}


class PartitionedInputFormat(FileInputFormat):
    """A format that lists partition directories. Its `reader` calls `add_partition_columns`."""

    def get_declared_types(self, conf: Configuration) -> DeclaredColumns:
        """Return the types that the user has declared. Other partition columns have inferred types."""
        return parse_declared_columns(tables.INPUT_TYPES.get_value(conf))

    def splits(self, inputs: Sequence[Any], conf: Configuration) -> Sequence[Split]:
        files = list_input_files(inputs, conf, is_partitioned=True)
        splits = self.split_files([(file.path, file.length) for file in files], conf)
        if not PARTITION_COLUMNS.get_value(conf):
            return splits
        root_file_names = _list_table_roots(files, conf)
        if "_SUCCESS" not in root_file_names and _are_sibling_files(inputs, files, conf):
            return splits  # Nothing shows that a `name=value` directory above the input belongs to a table.
        roots = {file.path: file.root for file in files}
        partitions = find_partitions(roots, self.get_declared_types(conf), parse_markers(root_file_names))
        return [_attach_partition(split, partitions.get(split.path, ())) for split in splits]


def _list_table_roots(files: Sequence[InputFile], conf: Configuration) -> set[str]:
    """Return the names of the entries in each directory that is directly above the partitions of `files`."""
    table_roots = set()
    for directory in {get_parent_path(file.path) for file in files}:
        table_root = directory
        while is_partition_name(get_base_name(table_root)):
            table_root = get_parent_path(table_root)
        if table_root != directory:
            table_roots.add(table_root)
    names: set[str] = set()
    for table_root in table_roots:
        with suppress(PermissionError):  # Access may be limited to one partition.
            entries = list_directory(table_root, conf)
            reject_unfinished_commit(table_root, entries)
            names.update(get_base_name(entry.path) for entry in entries)
    return names


def _are_sibling_files(inputs: Sequence[Any], files: Sequence[InputFile], conf: Configuration) -> bool:
    """Return whether `inputs` name each of `files` by its own path, and all of them are in one directory."""
    if len(inputs) != len(files) or len({file.root for file in files}) != 1:
        return False
    return all(resolve_path(path_to_str(item), conf) == file.path for item, file in zip(inputs, files, strict=True))


def _attach_partition(split: Split, partition: tuple[PartitionValue, ...]) -> Split:
    if partition and isinstance(split, PartitionedSplit):
        return replace(split, partition=partition)
    split_class = _PARTITIONED_SPLIT_CLASSES.get(type(split))
    if not partition or split_class is None:
        return split
    return split_class(**{field.name: getattr(split, field.name) for field in fields(split)}, partition=partition)


def get_partition(split: Split) -> tuple[PartitionValue, ...]:
    """Return the value of each partition column of `split`."""
    return split.partition if isinstance(split, PartitionedSplit) else ()


def get_partition_names(split: Split) -> list[str]:
    """Return the names of the partition columns of `split`."""
    return [column.name for column in get_partition(split)]


def find_partitions(
    roots: dict[str, str], declared_types: DeclaredColumns, marked_types: DeclaredColumns
) -> dict[str, tuple[PartitionValue, ...]]:
    """Return the partition of each file. `roots` maps a file's path to the directory that the input named.

    A column has one type in all files. Files under one root have the same columns, with None for an absent level.
    `marked_types`, which the writer recorded, apply to a column with no declared type if all its values fit.
    """
    raw_partitions = {path: _parse_path(path, root) for path, root in roots.items()}
    names_by_root: dict[str, dict[str, None]] = defaultdict(dict)
    raw_columns: dict[str, set[bytes | None]] = defaultdict(set)
    for path, raw_values in raw_partitions.items():
        names_by_root[roots[path]].update(dict.fromkeys(raw_values))
        for name, raw_value in raw_values.items():
            raw_columns[name].add(raw_value)
    columns = {}
    for name, values in raw_columns.items():
        if name in marked_types and name not in declared_types:
            with suppress(ValueError):
                columns[name] = _convert_column(name, values, marked_types[name])
        if name not in columns:
            columns[name] = _convert_column(name, values, declared_types.get(name))
    return {
        path: tuple(columns[name][raw_values.get(name)] for name in names_by_root[roots[path]])
        for path, raw_values in raw_partitions.items()
    }


def _parse_path(path: str, root: str) -> RawValues:
    """Parse the partition directories below `root`, and the consecutive ones that end at `root`."""
    directories = path.replace(os.sep, "/").split("/")[:-1]
    start = min(root.replace(os.sep, "/").rstrip("/").count("/") + 1, len(directories))
    while start and is_partition_name(directories[start - 1]):
        start -= 1
    raw_values: RawValues = {}
    for directory in filter(is_partition_name, directories[start:]):
        escaped_name, _, text = directory.partition("=")
        name = unquote(escaped_name)
        raw_value = None if text == NULL_PARTITION else unquote_to_bytes(text.encode(errors="surrogateescape"))
        if raw_values.setdefault(name, raw_value) != raw_value:
            raise ValidationError(
                f"the path {path} has two values for the partition column {name!r}. "
                f"Rename a directory, or set {PARTITION_COLUMNS.name}=false"
            )
    return raw_values


def _convert_column(
    name: str, raw_values: set[bytes | None], declared_type: pa.DataType | None
) -> dict[bytes | None, PartitionValue]:
    present_values = sorted(value for value in raw_values if value is not None)
    data_type = infer_type(present_values) if declared_type is None else declared_type
    column: dict[bytes | None, PartitionValue] = {None: PartitionValue(name, data_type, None)}
    for raw_value in present_values:
        try:
            column[raw_value] = PartitionValue(name, data_type, _convert_value(raw_value, data_type))
        except (ValueError, pa.ArrowNotImplementedError) as error:
            text = raw_value.decode(errors="replace")
            raise ValidationError(
                f"the partition {name}={text} is not of the declared type {data_type}: {error}"
            ) from None
    return column


def _convert_value(raw_value: bytes, data_type: pa.DataType) -> Any:
    if pa.types.is_binary(data_type):
        return raw_value
    text = raw_value.decode()
    if pa.types.is_string(data_type):
        return text
    if pa.types.is_integer(data_type) and "x" in text.lower():
        raise ValidationError("expected a decimal integer")  # Arrow would parse hexadecimal.
    if data_type == pa.uuid():
        return pa.scalar(bytes.fromhex(text.replace("-", "")), data_type).as_py()
    return pa.scalar(text or None, pa.string()).cast(data_type).as_py()


def infer_type(raw_values: Collection[bytes]) -> pa.DataType:
    """Return a type from which each of `raw_values` formats back to the same text, so that `007` stays text."""
    candidates: dict[pa.DataType, Callable[[bytes], object]] = {
        pa.int64(): lambda raw_value: _INTEGER.fullmatch(raw_value) and -(2**63) <= int(raw_value) < 2**63,
        pa.date32(): lambda raw_value: _DATE.fullmatch(raw_value) and date.fromisoformat(raw_value.decode()),
        pa.string(): lambda raw_value: raw_value.decode() is not None,
    }
    for data_type, is_valid in candidates.items():
        try:
            if raw_values and all(map(is_valid, raw_values)):
                return data_type
        except ValueError:
            continue
    return pa.binary() if raw_values else pa.string()


def add_partition_columns(reader: RecordReader, split: Split, selected_names: Sequence[str] | None) -> RecordReader:
    """Return a reader that adds the partition columns of `split` to each row. A column of the file takes precedence.

    With `selected_names`, rows have exactly these columns. `reader` yields null values if its file has none of those
    columns.
    """
    if not isinstance(split, PartitionedSplit) or not split.partition:
        return reader
    return _PartitionReader(reader, split, selected_names)


def append_partition_columns(rows: pa.RecordBatchReader, partition: Sequence[PartitionValue]) -> pa.RecordBatchReader:
    """Return `rows` with a constant column for each value in `partition` that they do not have."""
    added_columns = [column for column in partition if column.name not in rows.schema.names]
    schema = pa.schema([*rows.schema, *((column.name, column.data_type) for column in added_columns)])

    def extend_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
        return pa.record_batch(
            batch.columns + [column.repeat_value(len(batch)) for column in added_columns], schema=schema
        )

    return pa.RecordBatchReader.from_batches(schema, map(extend_batch, rows))


class _PartitionReader(RecordReader):
    """Wraps `reader`, and adds the partition columns of `split` to each row."""

    def __init__(self, reader: RecordReader, split: PartitionedSplit, selected_names: Sequence[str] | None) -> None:
        self._reader = reader
        self._split = split
        self._selected_names = selected_names

    def batches(self, size_bytes: int) -> Iterator[Batch | ObjectBatch]:
        self._reader.on_bad_record = self.on_bad_record
        for batch in self._reader.batches(size_bytes):
            self.records_read += len(batch)
            yield self._extend_objects(batch) if isinstance(batch, ObjectBatch) else self._extend_columns(batch)

    def _extend_objects(self, batch: ObjectBatch) -> ObjectBatch:
        for name, _, value in self._split.partition:
            for row in batch.values:
                if type(row) is dict:
                    row.setdefault(name, value)
        if not self._selected_names:
            return batch
        rows = []
        for offset, row in batch:
            if type(row) is not dict:
                raise InputError("columns are selected, but the record is not an object", self._split.path, offset)
            rows.append({name: row.get(name) for name in self._selected_names})
        return replace(batch, values=rows)

    def _extend_columns(self, batch: Batch) -> Batch | ObjectBatch:
        columns = {}
        if is_dict_type(batch.values.type):
            columns = dict(zip(batch.values.type.names, batch.values.flatten(), strict=True))
        for column in self._split.partition:
            if column.name not in columns:
                columns[column.name] = column.repeat_value(len(batch))
        names = list(self._selected_names or columns)
        offsets = batch.keys.to_numpy()
        return make_input_batch(names, [columns[name] for name in names], self._split.path, offsets)

    def progress(self) -> float:
        return self._reader.progress()

    def close(self) -> None:
        self._reader.close()
