"""Stage in-memory input records in a scratch file, so that their number is not limited by memory."""

import math
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import MIB, compute_worker_budget, get_worker_count
from mapfold.formats.input import Split
from mapfold.formats.intermediate import IntermediateInputFormat
from mapfold.records.batch import Batch
from mapfold.records.batch_file import BatchFile
from mapfold.records.collector import Collector
from mapfold.records.dataframes import iter_value_chunks

# Blocks grow with the record count, so that an input of any length has enough split points.
_RECORDS_PER_BLOCK_RECORD = 64


class TableInputFormat(IntermediateInputFormat):
    """Reads a staged table, whose keys are only row indices."""

    yields_table_rows = True


def stage_records(pairs: Iterable[Any], path: Path, conf: Configuration) -> list[Split]:
    """Write `pairs` to `path` for `IntermediateInputFormat` to read, and return the splits."""
    with BatchFile.create(path) as batch_file:
        stager = _RecordStager(batch_file, conf)
        stager.write_pairs(pairs)
    return stager.compute_splits(path)


def stage_table(table: object, path: Path, conf: Configuration) -> list[Split]:
    """Stage each row of `table` with its index as the key, as `stage_records` does. `table` is read once."""
    with BatchFile.create(path) as batch_file:
        stager = _RecordStager(batch_file, conf)
        for chunk in iter_value_chunks(table):
            if isinstance(chunk, pa.Array):
                stager.write_rows(chunk)
            else:
                stager.write_pairs(enumerate(chunk, stager.record_count))
    return stager.compute_splits(path)


class _RecordStager:
    """Appends records to `batch_file`, in blocks that fit the batch size of `conf`."""

    def __init__(self, batch_file: BatchFile, conf: Configuration) -> None:
        self.record_count = 0
        self._batch_file = batch_file
        self._conf = conf
        self._batch_bytes = compute_worker_budget(conf).batch_bytes
        self._first_record_indices: list[int] = []  # One for each block.

    def write_pairs(self, pairs: Iterable[Any]) -> None:
        previous_count = self.record_count
        collector = Collector(self._write_batch, self._batch_bytes)
        for pair in pairs:
            collector.write_pair(pair)
            if collector.buffered_count * _RECORDS_PER_BLOCK_RECORD > previous_count + collector.pair_count:
                collector.flush()
        collector.flush()

    def write_rows(self, rows: pa.StructArray) -> None:
        """Write `rows` as values, with their indices as keys."""
        while len(rows):
            block_rows = rows[: self.record_count // _RECORDS_PER_BLOCK_RECORD + 1]
            rows = rows[len(block_rows) :]
            keys = pa.array(np.arange(self.record_count, self.record_count + len(block_rows)))
            for _, batch in Batch(keys, block_rows).split_by_size(self._batch_bytes):
                self._write_batch(batch)

    def compute_splits(self, path: Path) -> list[Split]:
        """Return splits of `path` with similar record counts, because a small record often represents a lot of work."""
        size_bytes = self._batch_file.size_bytes
        split_count = max(4 * get_worker_count(self._conf), math.ceil(size_bytes / (128 * MIB)))
        split_starts: dict[int, int] = {}
        for offset, record_index in zip(self._batch_file.offsets, self._first_record_indices, strict=True):
            split_starts.setdefault(record_index * split_count // self.record_count, offset)
        return [Split(str(path), start, end - start) for start, end in pairwise([*split_starts.values(), size_bytes])]

    def _write_batch(self, batch: Batch) -> None:
        self._first_record_indices.append(self.record_count)
        self.record_count += len(batch)
        self._batch_file.append_batch(batch)
