"""Partitioned output: one subdirectory for each key.

Every worker imports this module, so `formats.tables` is imported only in the functions that need it.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa

from mapfold.commit.output_names import PART_PATH_PATTERN, DirectoryKeyTypes, KeyCollisionError
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.conf.settings.datasets import INPUT_PARTITIONS
from mapfold.errors import RowError, ValidationError, truncated_repr
from mapfold.formats.delegating_output import DelegatingOutputFormat
from mapfold.formats.multi_writer import MultiFileWriter, validate_output_name
from mapfold.formats.output import RecordWriter, SelectedParts
from mapfold.formats.partition_markers import MARKED_TYPES, parse_markers, write_marker
from mapfold.formats.scalars import is_missing, to_builtin
from mapfold.fs.listing import list_directory, list_inputs
from mapfold.fs.partition_filter import NULL_PARTITION
from mapfold.fs.paths import get_base_name
from mapfold.kernels.buffers import IntArray
from mapfold.records.batch import Batch
from mapfold.records.columns import to_list

if TYPE_CHECKING:
    from mapfold.formats.tables.partitions import PartitionValue

_NONE_DIRECTORY = "%None"  # An invalid percent escape, so no other key has this name.


def escape_directory_name(key: Any) -> str:
    """Return a safe directory name for `key`, with one path segment for each field of a tuple.

    >>> escape_directory_name(("../x", 7, ""))
    '%2E.%2Fx/7/%'
    """
    if isinstance(key, tuple) and key:
        return "/".join(map(escape_directory_name, key))
    if key is None:
        return _NONE_DIRECTORY
    return re.sub(r"^[._]", lambda match: f"%{ord(match[0]):02X}", _quote_field(key, "=")) or "%"


def make_hive_directory_name(columns: Sequence[str], key: Any) -> str:
    """Return the directory from which Hive, Spark, DuckDB and pyarrow read the fields of `key` as `columns`.

    >>> make_hive_directory_name(["year", "city"], (2026, "A/B=C")), make_hive_directory_name(["city"], None)
    ('year=2026/city=A%2FB%3DC', 'city=__HIVE_DEFAULT_PARTITION__')
    """
    fields = key if isinstance(key, tuple) else (key,)
    if len(fields) != len(columns):
        raise ValidationError(f"the key {truncated_repr(key)} does not have one field for each of {', '.join(columns)}")
    names = (re.sub("[%/=]", lambda match: quote(match[0], ""), column) for column in columns)
    return "/".join(f"{name}={_format_partition_value(field)}" for name, field in zip(names, fields, strict=True))


def _format_partition_value(field: Any) -> str:
    if is_missing(field):
        return NULL_PARTITION
    text = _quote_field(field, "")
    # DuckDB reads the unescaped text NULL as null too.
    return f"%{ord(text[0]):02X}{text[1:]}" if text == NULL_PARTITION or text.upper() == "NULL" else text


def _describe_type(key: Any) -> str:
    """Return a type name for `key` that distinguishes keys with the same text.

    >>> _describe_type((np.int32(1), "1"))
    '(int, str)'
    """
    if isinstance(key, tuple):
        return f"({', '.join(map(_describe_type, key))})"
    key = to_builtin(key)
    return next((cls for cls in (str, bytes, bool, int, float, datetime) if isinstance(key, cls)), type(key)).__name__


def _quote_field(field: Any, safe_characters: str) -> str:
    return quote(field if isinstance(field, bytes) else str(field).encode(errors="surrogateescape"), safe_characters)


class ByKeyOutputFormat(DelegatingOutputFormat):
    """Writes each record into a subdirectory that depends on its key, using another file format.

    Args:
        format: The format of the files, as a name, class or instance.
        folder: A function from a key to its subdirectory. Alternatively, a column name for each field of the key,
            which selects Hive's `name=value` directories.
        drop_key: Whether to write only the values. The default is True if `folder` is column names.
        compression: A codec name or `"none"`, which replaces that of `format`.
        max_file_size: The maximum size of a file on disk, such as `"256m"`.

    >>> ByKeyOutputFormat("parquet", folder=["year", "city"]).folder((2026, "Oslo"))
    'year=2026/city=Oslo'
    """

    def __init__(
        self,
        format: object = "text",
        folder: Callable[[Any], str] | str | Sequence[str] = escape_directory_name,
        drop_key: bool | None = None,
        *,
        compression: str | None = None,
        max_file_size: int | str | None = None,
    ) -> None:
        super().__init__(format, compression=compression, max_file_size=max_file_size)
        self.drop_key = not callable(folder) if drop_key is None else drop_key
        self.is_hive = not callable(folder)
        self.partition_columns: list[str] = []
        if not callable(folder):
            self.partition_columns = [folder] if isinstance(folder, str) else list(folder)
            folder = partial(make_hive_directory_name, self.partition_columns)
        self.folder = folder

    def writer(self, path: Path, conf: Configuration) -> RecordWriter:
        def create_writer(directory_name: str) -> RecordWriter:
            directory = path.parent / directory_name
            directory.mkdir(parents=True, exist_ok=True)
            return self.get_delegate(conf).writer(directory / path.name, conf)

        return _ByKeyWriter(self, MultiFileWriter(create_writer, conf, path.parent), path)

    def has_subdirectories(self, conf: Configuration) -> bool:
        return True

    def read(self, location: str, parts: Sequence[str], conf: Configuration) -> Iterator[tuple[Any, Any]]:
        """Yield the records of `parts` in each subdirectory of `location`, in order of directory name."""
        from mapfold.formats.tables.output import TableOutputFormat
        from mapfold.formats.tables.row_mapping import pair_to_row

        has_rows = isinstance(self.get_delegate(conf), TableOutputFormat)
        for directory_parts, partition in self._list_partitions(location, parts, conf):
            pairs = super().read(location, directory_parts, conf)
            if not (partition and has_rows):
                yield from pairs
                continue
            for key, value in pairs:
                row = pair_to_row(key, value)
                yield None, row | {column.name: column.value for column in partition if column.name not in row}

    def read_tables(self, location: str, parts: Sequence[str], conf: Configuration) -> Iterator[pa.RecordBatchReader]:
        from mapfold.formats.tables.partitions import append_partition_columns

        for directory_parts, partition in self._list_partitions(location, parts, conf):
            for rows in super().read_tables(location, directory_parts, conf):
                if rows.schema.names:
                    yield append_partition_columns(rows, partition)

    def _list_partitions(
        self, location: str, parts: Sequence[str], conf: Configuration
    ) -> Iterator[tuple[list[str], Sequence[PartitionValue]]]:
        """Yield the relative paths of `parts` in each subdirectory of `location`, and the columns in its name."""
        from mapfold.formats.tables.partitions import find_partitions

        directories = parts.directories if isinstance(parts, SelectedParts) else _list_part_directories(location, conf)
        partitions = {}
        if self.is_hive and self.drop_key:
            marked_types = parse_markers(get_base_name(entry.path) for entry in list_directory(location, conf))
            partitions = find_partitions({f"./{directory}/": "." for directory in directories}, {}, marked_types)
        for directory in directories:
            yield [f"{directory}/{part}" for part in parts], partitions.get(f"./{directory}/", ())


def _list_part_directories(location: str, conf: Configuration) -> list[str]:
    """Return the sorted relative paths of the directories under `location` that contain part files."""
    listing_conf = Configuration(conf)
    listing_conf.update({settings.RECURSIVE.name: "true", "fs.defaultFS": "file:///"})  # `location` is absolute.
    listing_conf[INPUT_PARTITIONS.name] = ""
    names = (path[len(location) + 1 :].replace(os.sep, "/") for path, _ in list_inputs([location], listing_conf))
    return sorted({match[1] for match in map(PART_PATH_PATTERN.fullmatch, names) if match})


def _compute_key_codes(keys: pa.Array) -> IntArray:
    """Return a code for each of `keys`, from 0 in order of appearance. Rows with equal codes have equal keys.

    >>> keys = pa.array([{"0": 7, "1": "b"}, None, {"0": None, "1": None}, {"0": 7, "1": "b"}])
    >>> _compute_key_codes(keys).tolist()
    [0, 1, 2, 0]
    """
    if pa.types.is_struct(keys.type):
        codes = _compute_key_codes(keys.is_null())
        for field in keys.flatten():
            codes = _compute_key_codes(pa.array(codes.astype(np.int64) * len(keys) + _compute_key_codes(field)))
    elif pa.types.is_nested(keys.type) or pa.types.is_floating(keys.type) or keys.type == pa.null():
        codes = np.arange(len(keys))
    else:
        codes = keys.dictionary_encode(null_encoding="encode").indices.to_numpy()
    return codes


class _ByKeyWriter(RecordWriter):
    """Groups each batch by directory, and writes the groups with `multi_writer`."""

    def __init__(self, output_format: ByKeyOutputFormat, multi_writer: MultiFileWriter, part_path: Path) -> None:
        self._format = output_format
        self._multi_writer = multi_writer
        self._part_path = part_path
        self._key_types = DirectoryKeyTypes()
        self._markers: set[tuple[str, str]] = set()
        # A user-defined function may map several keys to one directory intentionally.
        self._checks_key_types = output_format.is_hive or output_format.folder is escape_directory_name

    def write_batch(self, batch: Batch) -> None:
        keys = pa.nulls(len(batch)) if self._format.drop_key else batch.keys
        for directory_name, row_indices in self._group_rows_by_directory(batch.keys).items():
            try:
                self._multi_writer.write(directory_name, Batch(keys.take(row_indices), batch.values.take(row_indices)))
            except RowError as error:
                error.row = None if error.row is None else int(row_indices[error.row])
                raise

    def _group_rows_by_directory(self, keys: pa.Array) -> dict[str, IntArray]:
        """Return the row indices of `keys` for each directory. The `folder` function is called once per key code."""
        codes = _compute_key_codes(keys)
        distinct_keys = keys.take(np.unique(codes, return_index=True)[1])
        directory_indices: dict[str, int] = {}
        index_by_code: list[int] = []
        try:
            for key in to_list(distinct_keys):
                directory_name = self._format.folder(key)
                if directory_name not in directory_indices:
                    directory_indices[validate_output_name(directory_name)] = len(directory_indices)
                    self._add_markers(key)
                if self._checks_key_types:
                    self._key_types.add(directory_name, _describe_type(key))
                index_by_code.append(directory_indices[directory_name])
        except KeyCollisionError as error:
            raise RowError(str(error), int(np.argmax(codes == len(index_by_code)))) from None
        except Exception as error:
            raise RowError("the `folder=` function failed", int(np.argmax(codes == len(index_by_code)))) from error
        index_by_row = np.array(index_by_code)[codes]
        row_groups = np.split(np.argsort(index_by_row, kind="stable"), np.bincount(index_by_row).cumsum()[:-1])
        return dict(zip(directory_indices, row_groups, strict=True))

    def _add_markers(self, key: Any) -> None:
        """Record each partition column whose field in `key` would be inferred as another type."""
        if not self._format.is_hive:
            return
        from mapfold.formats.tables.partitions import infer_type

        fields = key if isinstance(key, tuple) else (key,)
        for column, field in zip(self._format.partition_columns, fields, strict=False):
            type_name = _describe_type(field)
            if type_name not in MARKED_TYPES or (column, type_name) in self._markers or is_missing(field):
                continue
            if type_name != "str" or infer_type([field.encode(errors="replace")]) != pa.string():
                self._markers.add((column, type_name))

    def close(self) -> None:
        self._multi_writer.close()
        for column, type_name in self._markers:
            write_marker(self._part_path, column, type_name)
        self._key_types.write_manifest(self._part_path)
