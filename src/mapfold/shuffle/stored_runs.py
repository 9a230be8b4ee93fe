"""Intermediate parts that are in key order, which a later step merges as sorted runs, without map tasks.

Such a part is an ordinary intermediate part. Its footer continues with the index of a sorted run, and the key types.
"""

import math
from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import msgspec

from mapfold.conf.configuration import Configuration
from mapfold.errors import RowError
from mapfold.formats.intermediate import IntermediateOutputFormat, IntermediateWriter, load_part_footer, open_part
from mapfold.formats.output import RecordWriter
from mapfold.kernels.join import find_group_offsets
from mapfold.records.batch import Batch
from mapfold.records.block_framing import read_payload
from mapfold.records.key_encoding import encode_keys
from mapfold.records.key_types import KeyTypes, ObservedType
from mapfold.shuffle.keyed_batch import KeyedBatch
from mapfold.shuffle.range_partition import KeySample
from mapfold.shuffle.run_index import IndexEntry, encode_index, read_index
from mapfold.shuffle.run_metadata import KeyRange, SortedRun
from mapfold.shuffle.sorted_runs import get_outer_keys

_MAX_SAMPLES_PER_PART = 256


class StoredRuns(NamedTuple):
    """The sorted parts of one input, with the key samples and key types that its maps would have reported."""

    runs: list[SortedRun]
    samples: list[KeySample]
    key_types: dict[str, ObservedType]


class SortedIntermediateFormat(IntermediateOutputFormat):
    """The intermediate format of a step whose keys are expected to be in order. An unsorted part gets no index."""

    def writer(self, path: Path, conf: Configuration) -> RecordWriter:
        return _IndexingWriter(path)


class _IndexingWriter(IntermediateWriter):
    """Writes the intermediate part at `path`, and indexes it for as long as its keys ascend."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._key_types = KeyTypes()
        self._index: list[IndexEntry] | None = []
        self._last_key = b""

    def write_batch(self, batch: Batch) -> None:
        offset = self._batch_file.size_bytes
        super().write_batch(batch)
        if self._index is None or not len(batch):
            return
        try:
            keys = encode_keys(batch.keys, self._key_types)
        except RowError:  # A consumer's map reports the key, with its record.
            keys = None
        if keys is None or keys[0].as_py() < self._last_key or find_group_offsets(keys) is None:
            self._index = None
            return
        self._last_key = keys[-1].as_py()
        memory_bytes = KeyedBatch.from_batch(batch, keys).memory_bytes
        size_bytes = self._batch_file.size_bytes - offset
        self._index.append(IndexEntry(0, offset, size_bytes, memory_bytes, len(batch), *get_outer_keys(keys)))

    def build_footer_payloads(self) -> list[bytes]:
        if self._index is None:
            return super().build_footer_payloads()
        key_types = msgspec.json.encode(self._key_types.types_by_position)
        return [*super().build_footer_payloads(), encode_index(self._index), key_types]


def read_stored_runs(paths: Sequence[str], source_index: int, conf: Configuration) -> StoredRuns | None:
    """Return the intermediate parts at `paths` as the runs of `source_index`, or None if a part has no index."""
    runs = []
    samples = []
    key_types = KeyTypes()
    for path in paths:
        index_offset = load_part_footer(path, conf).index_offset
        if index_offset is None:
            return None
        with open_part(path, conf) as file:
            entries = read_index(file, index_offset, KeyRange())
            encoded_types = read_payload(file, file.tell())
            runs.append(SortedRun(path, index_offset, file.tell(), source_index=source_index))
        key_types.merge(msgspec.json.decode(encoded_types, type=dict[str, ObservedType]))
        block_samples = [KeySample(entry.first_key, entry.memory_bytes) for entry in entries]
        blocks_per_sample = math.ceil(len(block_samples) / _MAX_SAMPLES_PER_PART) or 1
        for group in batched(block_samples, blocks_per_sample, strict=False):
            samples.append(group[0]._replace(memory_bytes=sum(sample.memory_bytes for sample in group)))
    return StoredRuns(runs, samples, key_types.types_by_position)
