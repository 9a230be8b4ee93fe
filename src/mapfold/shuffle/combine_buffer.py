"""Buffer pairs for a combiner, with each distinct key stored once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mapfold.kernels.buffers import IntArray
from mapfold.kernels.hash_table import CodeArray
from mapfold.records.batch import Batch
from mapfold.records.columns import concat_columns, estimate_row_sizes, split_by_size
from mapfold.records.key_types import KeyTypes
from mapfold.shuffle.grouping import GroupBatch
from mapfold.shuffle.key_table import KeyTable
from mapfold.shuffle.keyed_batch import estimate_row_overhead
from mapfold.shuffle.value_groups import GroupsBySize, count_values, group_constant, group_values, is_constant_column


@dataclass(frozen=True, slots=True)
class DictionaryEncodedBatch:
    """Pairs with dictionary-encoded keys: pair i is `keys[codes[i]]`, `values[i]`."""

    keys: pa.Array
    codes: CodeArray
    values: pa.Array

    @property
    def batch(self) -> Batch:
        return Batch(self.keys.take(self.codes), self.values)

    def take(self, rows: IntArray) -> DictionaryEncodedBatch:
        """Return the pairs at the indices `rows`, with the same key dictionary."""
        return DictionaryEncodedBatch(self.keys, self.codes[rows], self.values.take(rows))

    def iter_batches(self, batch_bytes: int) -> Iterator[Batch]:
        """Yield the pairs in order, in batches of about `batch_bytes`."""
        row_sizes = estimate_row_sizes(self.keys).take(self.codes) + estimate_row_sizes(self.values)
        for start, stop in split_by_size(row_sizes + estimate_row_overhead(self.values.type), batch_bytes):
            yield Batch(self.keys.take(self.codes[start:stop]), self.values[start:stop])

    def group_values(self) -> GroupsBySize:
        """Return the values of each key. No group counts as small."""
        if len(self.values) and is_constant_column(self.values):
            return group_constant(self.keys, count_values([self.codes], len(self.keys)), self.values[0], 1)
        return group_values(self.keys, [self.codes], [self.values], 1)

    def iter_groups(self, batch_bytes: int) -> Iterator[GroupBatch]:
        """Yield each key with its values, in order of code, in batches of about `batch_bytes`."""
        return self.group_values().large_groups.iter_group_batches(batch_bytes)


class PairList:
    """Values in order of arrival, each with the code of its key.

    Attributes:
        pair_count: The number of buffered pairs.
        size_bytes: The estimated memory use of the pairs, including that of grouping them.
    """

    def __init__(self) -> None:
        self.pair_count = 0
        self.size_bytes = 0
        self._code_arrays: list[CodeArray] = []
        self._value_columns: list[pa.Array] = []

    def append(self, codes: CodeArray, values: pa.Array) -> None:
        """Buffer `values`, whose keys have `codes`."""
        self._code_arrays.append(codes)
        self._value_columns.append(values)
        self.pair_count += len(codes)
        self.size_bytes += values.nbytes + len(codes) * estimate_row_overhead(values.type)

    def drain(self, keys: pa.Array) -> DictionaryEncodedBatch:
        """Remove and return the pairs, of which there is at least one. Their codes are indices into `keys`."""
        pairs = DictionaryEncodedBatch(keys, np.concatenate(self._code_arrays), concat_columns(self._value_columns))
        self._clear_pairs()
        return pairs

    def drain_groups(self, keys: pa.Array, min_group_size: int) -> GroupsBySize:
        """Remove the pairs as `drain` does, and group them. Groups below `min_group_size` are small."""
        grouping = group_values(keys, self._code_arrays, self._value_columns, min_group_size)
        self._clear_pairs()
        return grouping

    def _clear_pairs(self) -> None:
        self._code_arrays = []
        self._value_columns = []
        self.pair_count = 0
        self.size_bytes = 0


class CombineBuffer:
    """Passes every pair to `combine` exactly once, in flushes of about `limit_bytes`. Keys are checked by `types`."""

    def __init__(self, combine: Callable[[DictionaryEncodedBatch], None], types: KeyTypes, limit_bytes: int) -> None:
        self._combine = combine
        self._types = types
        self._limit_bytes = limit_bytes
        self._key_table = KeyTable(types)
        self._pairs = PairList()

    def add(self, batch: Batch) -> None:
        """Buffer `batch`, and flush if another batch of its length might exceed the limit."""
        self._pairs.append(self._key_table.encode(batch.keys), batch.values)
        if self._key_table.predict_peak_bytes(len(batch)) + self._pairs.size_bytes >= self._limit_bytes:
            self.flush()

    def flush(self) -> None:
        """Call `combine` with the buffered pairs, if there are any."""
        if self._pairs.pair_count:
            keys = self._key_table.get_keys()
            self._key_table = KeyTable(self._types)
            self._combine(self._pairs.drain(keys))
