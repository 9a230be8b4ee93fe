"""The right side of a broadcast join, as a table that a map task probes."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa

from mapfold.conf.resources import MemoryBudget
from mapfold.counters import Counters
from mapfold.formats.intermediate import IntermediateOutputFormat, load_part_footer
from mapfold.kernels.hash_table import KeyDictionary
from mapfold.kernels.join import Matches, match_codes, search_sorted_keys
from mapfold.kernels.sort import sort_by_codes
from mapfold.records.batch import Batch, as_batch
from mapfold.records.column_types import OBJECT_TYPE, make_tuple_column
from mapfold.records.columns import to_object_column
from mapfold.records.key_encoding import encode_keys
from mapfold.records.key_types import KeyTypes
from mapfold.shuffle.chunked_column import create_chunked_column
from mapfold.shuffle.joined_rows import JoinColumn
from mapfold.shuffle.keyed_batch import KeyedBatch
from mapfold.shuffle.mapped_arrays import concatenate_on_disk
from mapfold.shuffle.reader import Shuffle, ShuffleContext
from mapfold.shuffle.run_metadata import KeyRange
from mapfold.shuffle.sort_buffer import SortBuffer

# A row's share of the hash table's slots, and of the index arrays that group the rows.
_HASH_TABLE_ROW_BYTES = 64


class BroadcastTable(ABC):
    """Rows grouped by key. The rows of a key are in input order.

    Attributes:
        values: The value of each row.
        key_types: The types of the keys.
    """

    values: JoinColumn

    def __init__(self) -> None:
        self.key_types = KeyTypes()

    @abstractmethod
    def match_keys(self, encoded_keys: pa.BinaryArray) -> Matches:
        """Return the match of each of `encoded_keys`, as the left side, with the table's rows."""


def load_broadcast_table(paths: Sequence[str], limit_bytes: int, context: ShuffleContext) -> BroadcastTable:
    """Load the intermediate parts at `paths` into memory or, if they exceed `limit_bytes`, into mapped files.

    `context` provides the settings, the budget, the scratch directory and the progress callback.
    """
    footers = [load_part_footer(path, context.conf) for path in paths]
    size_bytes = sum(footer.offsets[-1] + _HASH_TABLE_ROW_BYTES * sum(footer.row_counts) for footer in footers)
    batches = _read_parts(paths, context)
    return _HashTable(batches) if size_bytes <= limit_bytes else _MappedTable(batches, context)


def _read_parts(paths: Sequence[str], context: ShuffleContext) -> Iterator[Batch]:
    for index, path in enumerate(paths):
        with closing(IntermediateOutputFormat().reader(path, context.conf)) as reader:
            for batch in filter(len, reader.batches(context.budget.batch_bytes)):
                context.report("copy", index / len(paths))
                yield as_batch(batch)


class _HashTable(BroadcastTable):
    """The rows of `batches`, in memory, with a hash table of their keys."""

    def __init__(self, batches: Iterable[Batch]) -> None:
        super().__init__()
        self._dictionary = KeyDictionary()
        code_chunks = []
        value_chunks = []
        for batch in batches:
            code_chunks.append(self._dictionary.encode(encode_keys(batch.keys, self.key_types)))
            value_chunks.append(batch.values)
        row_ids, self._offsets = sort_by_codes(code_chunks, np.arange(len(self._dictionary)))
        self.values = JoinColumn(create_chunked_column(value_chunks or [pa.nulls(0)]).gather_rows(row_ids))

    def match_keys(self, encoded_keys: pa.BinaryArray) -> Matches:
        return match_codes(self._dictionary.find(encoded_keys), self._offsets)


class _MappedTable(BroadcastTable):
    """The rows of `batches`, sorted into memory-mapped files. Values are encoded objects, whose type never varies."""

    def __init__(self, batches: Iterable[Batch], context: ShuffleContext) -> None:
        super().__init__()
        # The map task's own buffers may be full.
        budget = context.budget.divide(4)
        with tempfile.TemporaryDirectory(dir=context.folder) as directory_name:
            rows = self._sort_rows(batches, Path(directory_name), budget, context)
            row_type = pa.struct({"0": pa.large_binary(), "1": OBJECT_TYPE})
            table = concatenate_on_disk(rows, row_type, context.folder, large_offsets=False)
        self._keys = table.field(0)[:-1]
        self.values = JoinColumn(table.field(1), ends_with_none=True)

    def match_keys(self, encoded_keys: pa.BinaryArray) -> Matches:
        return search_sorted_keys(encoded_keys, self._keys)

    def _sort_rows(
        self, batches: Iterable[Batch], directory: Path, budget: MemoryBudget, context: ShuffleContext
    ) -> Iterator[pa.StructArray]:
        """Yield the (encoded key, value) rows of `batches` in key order, and then a row whose value is None."""
        counters = Counters()  # Only a worker's first task loads the table, so the job must not count this.
        sort_buffer = SortBuffer(directory, context.conf, budget, counters)
        for batch in batches:
            sort_buffer.add(KeyedBatch(encode_keys(batch.keys, self.key_types), to_object_column(batch.values)), None)
        sort_buffer.spill()
        shuffle = Shuffle(
            ShuffleContext(context.conf, sort_buffer.runs, KeyRange(), directory, budget, counters, context.report)
        )
        for rows in shuffle.rows():
            yield make_tuple_column([rows.group.cast(pa.large_binary()), rows.values])
        yield make_tuple_column([pa.array([b""], pa.large_binary()), to_object_column(pa.nulls(1))])
