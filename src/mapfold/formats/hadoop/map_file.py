"""MapFiles: a directory of two SequenceFiles, the sorted `data` and a sparse `index` of keys and positions."""

import os
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.codecs.registry import get_codec
from mapfold.commit.base import Committer
from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import MIB
from mapfold.conf.settings import sequence_files as settings
from mapfold.errors import InputError, RowError, ValidationError, truncated_repr
from mapfold.formats.hadoop.sequence_input import (
    DATA_FILE,
    INDEX_FILE,
    SequenceFileInputFormat,
    list_record_files,
    read_index_entries,
)
from mapfold.formats.hadoop.sequence_output import SequenceFileOutputFormat
from mapfold.formats.hadoop.sequence_reader import SequenceReader
from mapfold.formats.hadoop.sequence_writer import SequenceWriter
from mapfold.formats.hadoop.writables import LONG, WritableSpec
from mapfold.formats.input import Split
from mapfold.formats.output import Output, RecordWriter
from mapfold.kernels.sequence_records import IndexState, select_index_rows
from mapfold.records.batch import Batch, as_column
from mapfold.records.columns import concat_columns, to_list
from mapfold.records.key_encoding import encode_keys
from mapfold.records.key_types import KeyTypes

_LOOKUP_BYTES = 1 << 15


class MapFileInputFormat(SequenceFileInputFormat):
    """Reads the records of MapFiles, or of directories that contain MapFiles."""

    def split_files(self, files: Sequence[tuple[str, int]], conf: Configuration) -> list[Split]:
        _check_map_files(files)
        return super().split_files(files, conf)


def _check_map_files(files: Sequence[tuple[str, int]]) -> None:
    for path, _ in files:
        if os.path.basename(path) != DATA_FILE:
            raise ValidationError(
                f"the input {path} is not a MapFile, which is a directory with the files {DATA_FILE} and {INDEX_FILE}"
            )


class MapFileOutputFormat(SequenceFileOutputFormat):
    """Writes each part as a MapFile. Keys must be written in sorted order."""

    def get_max_file_size(self, conf: Configuration) -> None:
        if super().get_max_file_size(conf) is not None:
            raise ValidationError(
                "MapFile output does not take max_file_size: a lookup needs one MapFile for each part"
            )

    def committer(self, output: Output, conf: Configuration) -> Committer:
        self.get_max_file_size(conf)
        return super().committer(output, conf)

    def create_file_writer(self, path: Path, conf: Configuration) -> RecordWriter:
        path.mkdir()
        data_writer = self._create_sequence_writer(path / DATA_FILE, conf)
        index_writer = SequenceWriter(path / INDEX_FILE, data_writer.key_class, LONG, get_codec("deflate"), MIB)
        return _MapFileWriter(data_writer, index_writer, settings.INDEX_INTERVAL.get_value(conf))

    def is_part(self, suffix: str, conf: Configuration) -> bool:
        return suffix == f"/{DATA_FILE}"

    def _open_part(self, path: str, conf: Configuration) -> SequenceReader:
        return super()._open_part(f"{path}/{DATA_FILE}", conf)


class _MapFileWriter(RecordWriter):
    """Writes records with `data_writer`, and an index entry at most every `index_interval` records."""

    def __init__(self, data_writer: SequenceWriter, index_writer: SequenceWriter, index_interval: int) -> None:
        self._data_writer = data_writer
        self._index_writer = index_writer
        self._index_state = IndexState(interval=index_interval, unindexed_count=index_interval, last_position=-1)
        self._key_types = KeyTypes()
        self._last_key = pa.nulls(0)

    def write_batch(self, batch: Batch) -> None:
        if not len(batch):
            return
        positions = self._data_writer.append_batch(batch)
        self._check_key_order(batch.keys)
        index_row_indices = select_index_rows(self._index_state, positions)
        if len(index_row_indices):
            self._index_writer.append_batch(
                Batch(batch.keys.take(index_row_indices), pa.array(positions[index_row_indices]))
            )

    def close(self) -> None:
        with closing(self._index_writer):
            self._data_writer.close()

    def _check_key_order(self, keys: pa.Array) -> None:
        """Raise `RowError` unless `keys` are sorted, and follow the last key of the previous batch."""
        previous_count = len(self._last_key)
        keys = concat_columns([self._last_key, keys]) if previous_count else keys
        encoded_keys = encode_keys(keys, self._key_types)
        row_index = pc.index(pc.less(encoded_keys[1:], encoded_keys[:-1]), True).as_py()
        if row_index >= 0:
            previous_key, key = map(truncated_repr, to_list(keys[row_index : row_index + 2]))
            message = f"a MapFile's keys must be in order, but {key} comes after {previous_key}"
            raise RowError(message, row_index + 1 - previous_count)
        self._last_key = keys[-1:]


class MapFileReader:
    """Looks up keys in a MapFile, or in all MapFiles of a job's output. The indexes are cached, and no file stays open.

    Args:
        path: A MapFile, or a directory of MapFiles.
        conf: The configuration, for file system settings and registered Writables.
        writables: Additional Writable classes that the files use.

    Raises:
        FileNotFoundError: `path` contains no MapFile.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        conf: Mapping[str, str] | None = None,
        writables: Iterable[WritableSpec] = (),
    ) -> None:
        conf = Configuration() if conf is None else conf
        writables = list(writables)
        files = list_record_files([path], conf)
        _check_map_files(files)
        if not files:
            raise FileNotFoundError(f"{path} contains no MapFile")
        self._indexes = [_MapFileIndex(data_path, conf, writables) for data_path, _ in files]

    def get(self, key: Any, default: Any = None) -> Any:
        """Return the first value of `key`, or `default` if the key is absent."""
        return next(
            (match.record[1] for match in self._iter_matches(key, searches_backward=False) if match.is_exact), default
        )

    def closest(self, key: Any, before: bool = False) -> tuple[Any, Any] | None:
        """Return the first record at or after `key`, or with `before` the last at or before it, or else None."""
        matches = sorted(self._iter_matches(key, before), key=lambda match: match.encoded_key)
        if not matches:
            return None
        return matches[-1 if before else 0].record

    def _iter_matches(self, key: Any, searches_backward: bool) -> Iterator[_KeyMatch]:
        """Yield the record closest to `key` from each MapFile that has one."""
        return filter(None, (index.find_closest(key, searches_backward) for index in self._indexes))


class _KeyMatch(NamedTuple):
    """The closest `record` in one MapFile, with its `encoded_key`. `is_exact` is true if that is the requested key."""

    encoded_key: bytes
    is_exact: bool
    record: tuple[Any, Any]


class _MapFileIndex:
    """The in-memory index of the MapFile whose data file is `data_path`."""

    def __init__(self, data_path: str, conf: Mapping[str, str], writables: Sequence[WritableSpec]) -> None:
        self._data_path = data_path
        self._conf = conf
        self._writables = writables
        self._encoded_keys: list[bytes] = []
        self._positions: list[int] = []
        for batch in read_index_entries(data_path, conf, writables):
            self._encoded_keys += _encode_sort_keys(batch.keys).to_pylist()
            self._positions += batch.values.to_pylist()

    def find_closest(self, key: Any, searches_backward: bool) -> _KeyMatch | None:
        """Return the first record at or after `key`, or the last at or before `key` if `searches_backward`."""
        with closing(SequenceReader.from_path(self._data_path, self._conf, self._writables)) as reader:
            file_size = reader.body_range.stop
            if file_size <= max(self._positions[-1:], default=0):
                raise InputError("the file was truncated after its index was read", self._data_path, file_size)
            if not reader.body_range:
                return None
            target_key = _encode_sort_keys(reader.key_class.validate_column(as_column([key], 1)))[0].as_py()
            # Start one entry earlier, because records with an equal key may precede that key's entry.
            entry_index = bisect_left(self._encoded_keys, target_key) - 1
            position = self._positions[entry_index] if entry_index >= 0 else None
            compare_keys = pc.less_equal if searches_backward else pc.less
            match = None
            for batch in reader.read_batches_from(position, _LOOKUP_BYTES):
                encoded_keys = _encode_sort_keys(batch.keys)
                preceding_count = int(np.count_nonzero(compare_keys(encoded_keys, target_key)))
                row_index = preceding_count - 1 if searches_backward else preceding_count
                if 0 <= row_index < len(batch):
                    encoded_key = encoded_keys[row_index].as_py()
                    [record] = batch.slice(row_index, row_index + 1)
                    match = _KeyMatch(encoded_key, encoded_key == target_key, record)
                if preceding_count < len(batch):
                    break
            return match


def _encode_sort_keys(keys: pa.Array) -> pa.BinaryArray:
    return encode_keys(keys, KeyTypes())
