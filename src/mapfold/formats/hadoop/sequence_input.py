"""The input formats for SequenceFiles."""

import os
from collections import ChainMap, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, cast

import pyarrow as pa
import pyarrow.compute as pc

from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import MIB
from mapfold.errors import InputError
from mapfold.formats.hadoop.header import SYNC_INTERVAL_BYTES
from mapfold.formats.hadoop.sequence_reader import SequenceReader
from mapfold.formats.hadoop.writables import FLOAT, LONG, TEXT, Writable, WritableSpec, resolve_writable
from mapfold.formats.input import FileInputFormat, Split
from mapfold.formats.text.value_formatting import format_as_java, render_column
from mapfold.fs.listing import list_inputs
from mapfold.records.batch import Batch

# The files in a MapFile directory.
DATA_FILE = "data"
INDEX_FILE = "index"
_INDEX_FILES = (INDEX_FILE, "bloom")


class SequenceFileInputFormat(FileInputFormat):
    """Reads SequenceFiles with any compression, and MapFiles.

    Args:
        writables: Writable classes that the files use, in addition to the built-in ones.
    """

    def __init__(self, writables: Iterable[WritableSpec] = ()) -> None:
        self.writables = [resolve_writable(spec, {}) for spec in writables]

    def splittable(self, path: str, conf: Configuration) -> bool:
        return True

    def splits(self, inputs: Sequence[Any], conf: Configuration) -> Sequence[Split]:
        min_split_bytes = max(settings.SPLIT_MIN.get_value(conf), SYNC_INTERVAL_BYTES)
        files = list_record_files(inputs, conf)
        for path, _ in files:
            if os.path.basename(path) == DATA_FILE:
                check_against_index(path, conf, self.writables)
        return self.split_files(files, _override_setting(conf, settings.SPLIT_MIN.name, str(min_split_bytes)))

    def reader(self, split: Split, conf: Configuration) -> SequenceReader:
        return SequenceReader(split, conf, self.writables)


class SequenceFileAsTextInputFormat(SequenceFileInputFormat):
    """Reads SequenceFiles, and formats the keys and values as Java's `toString` does."""

    def reader(self, split: Split, conf: Configuration) -> SequenceReader:
        return _SequenceAsTextReader(split, conf, self.writables)


class _SequenceAsTextReader(SequenceReader):
    """Converts the keys and values of each batch to text."""

    def batches(self, size_bytes: int) -> Iterator[Batch]:
        for batch in super().batches(size_bytes):
            keys = _format_column(self.key_class, batch.keys)
            values = _format_column(self.value_class, batch.values)
            yield replace(batch, keys=keys, values=values)


def _format_column(writable: Writable, column: pa.Array) -> pa.Array:
    """Return `column` as the strings that `toString` of the Java class of `writable` returns."""
    if writable is TEXT:
        return column
    if writable is FLOAT:
        column = FLOAT.round_to_shortest(column)
    return render_column(column, format_as_java).fill_null(b"(null)").view(pa.string())


def read_index_entries(path: str, conf: Mapping[str, str], writables: Iterable[WritableSpec]) -> Iterator[Batch]:
    """Yield the (key, position) index of the data file `path`. Raise `InputError` if a position is outside the file."""
    index_path = path.removesuffix(DATA_FILE) + INDEX_FILE
    with (
        closing(SequenceReader.from_path(index_path, conf, writables)) as index_reader,
        closing(SequenceReader.from_path(path, conf, writables)) as data_reader,
    ):
        if index_reader.value_class is not LONG:
            raise InputError("the file is not a MapFile's index: its values are not positions", index_path, 0)
        for batch in index_reader.batches(MIB):
            if not all(position in data_reader.body_range for position in pc.min_max(batch.values).as_py().values()):
                message = "the file is truncated, or its index is corrupt: a position is outside the file"
                raise InputError(message, path, data_reader.body_range.stop)
            yield batch


def check_against_index(path: str, conf: Mapping[str, str], writables: Iterable[WritableSpec] = ()) -> None:
    """Check the data file `path` against its index, if any. Only the index reveals truncation between two records."""
    with suppress(FileNotFoundError):
        deque(read_index_entries(path, conf, writables), 0)


def list_record_files(inputs: Sequence[Any], conf: Mapping[str, str]) -> list[tuple[str, int]]:
    """Return `list_inputs(inputs)`, with each MapFile directory replaced by its data file."""
    try:
        return _exclude_index_files(list_inputs(inputs, conf))
    except IsADirectoryError:
        files = _exclude_index_files(list_inputs(inputs, _override_setting(conf, settings.RECURSIVE.name, "true")))
        nested_files = {file for file in files if os.path.basename(file[0]) != DATA_FILE}
        if nested_files:
            nested_files -= set(list_inputs(inputs, _override_setting(conf, settings.IGNORE_SUBDIRS.name, "true")))
        if nested_files:
            raise
        return files


def _exclude_index_files(files: list[tuple[str, int]]) -> list[tuple[str, int]]:
    directories = [path.removesuffix(DATA_FILE) for path, _ in files if os.path.basename(path) == DATA_FILE]
    index_paths = {directory + name for directory in directories for name in _INDEX_FILES}
    return [file for file in files if file[0] not in index_paths]


def _override_setting(conf: Mapping[str, str], name: str, value: str) -> Configuration:
    """Return a view of `conf` with `name` set to `value`. A copy would reject a change to a final property."""
    return cast(Configuration, ChainMap({name: value}, cast(Any, conf)))
