"""Combine a map task's output in one hash table, so that only the combined pairs are sorted."""

import logging
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from mapfold.kernels.hash_table import CodeArray, reserve_array
from mapfold.kernels.scatter import count_codes
from mapfold.records.batch import Batch
from mapfold.shuffle.combine_buffer import PairList
from mapfold.shuffle.key_table import KeyTable
from mapfold.shuffle.value_groups import GroupsBySize, group_constant, is_constant_column
from mapfold.task.combiner import Combiner, detach_row_errors
from mapfold.task.key_extractor import KeyExtractor
from mapfold.udf.accumulators import Accumulator

logger = logging.getLogger(__name__)

# If this many pairs have nearly all distinct keys, combining costs more than the sorting that it saves.
_TRIAL_PAIR_COUNT = 100_000
_MAX_DISTINCT_RATIO = 0.9


class _FoldedValues:
    """The values of each key, folded in place by `accumulator`. `can_fold`, if given, may reject values."""

    def __init__(self, accumulator: Accumulator, can_fold: Callable[[pa.Array], bool] | None) -> None:
        self._accumulator = accumulator
        self._can_fold = can_fold
        self._pair_count = 0

    @property
    def size_bytes(self) -> int:
        return self._accumulator.size_bytes

    def add(self, values: pa.Array, codes: CodeArray, key_count: int) -> bool:
        """Add `values`, whose keys have `codes` below `key_count`. Return False if they are rejected."""
        if self._can_fold and not self._can_fold(values):
            return False
        if not self._accumulator.add(values, codes, key_count):
            return False
        self._pair_count += len(codes)
        return True

    def emit_results(self, keys: pa.Array, combiner: Combiner, sink: Callable[[Batch], None]) -> None:
        """Send each of `keys` that has a result to `sink`, and count the pairs as `combiner`'s."""
        if self._pair_count:
            results = self._accumulator.get_results()
            combiner.count_records(self._pair_count, len(results))
            for _, batch in Batch(keys[: len(results)], results).split_by_size(combiner.batch_bytes):
                sink(batch)


class _ConstantValues:
    """The number of values of each key, while all values are equal. Such values need no buffer."""

    def __init__(self) -> None:
        self._constant: pa.Scalar | None = None
        self._value_counts = np.zeros(0, np.int64)
        self._key_count = 0

    @property
    def size_bytes(self) -> int:
        return self._key_count * self._value_counts.itemsize

    def add(self, values: pa.Array, codes: CodeArray, key_count: int) -> bool:
        """Add `values`, whose keys have `codes` below `key_count`. Return False if any differs from the constant."""
        if not is_constant_column(values):
            return False
        if self._constant is None:
            self._constant = values[0]
        elif not self._constant.equals(values[0]):
            return False
        self._value_counts = reserve_array(self._value_counts, self._key_count, key_count - self._key_count)
        self._value_counts[self._key_count : key_count] = 0
        self._key_count = key_count
        count_codes(codes, self._value_counts)
        return True

    def emit_results(self, keys: pa.Array, combiner: Combiner, sink: Callable[[Batch], None]) -> None:
        """Run `combiner` on the values of `keys`, and send the result to `sink`."""
        if self._constant is not None:
            group_sizes = self._value_counts[: self._key_count]
            min_group_size = combiner.get_min_group_size(int(group_sizes.sum()))
            combiner.emit_groups(group_constant(keys, group_sizes, self._constant, min_group_size), sink)


class HashAggregator:
    """Combines pairs by key within `limit_bytes`, and sends the results to `sink`.

    The keys stay in one table until they fill it or the map ends. Their values are summarized in place if possible: a
    fold keeps a running result, and a constant needs only a count. After the first batch that cannot be summarized,
    values are buffered, and the output of `combiner` replaces them whenever the buffer is full. If nearly all keys
    are distinct, later batches go directly to `sink`.
    """

    def __init__(
        self, combiner: Combiner, key_extractor: KeyExtractor, sink: Callable[[Batch], None], limit_bytes: int
    ) -> None:
        self._combiner = combiner
        self._key_extractor = key_extractor
        self._sink = sink
        self._limit_bytes = limit_bytes
        self._key_table = KeyTable(key_extractor.key_types)
        # A summary loses the order among the pairs of different keys, which matters if those keys can sort as equal.
        self._summary = None if key_extractor.can_have_sort_ties else self._create_summary()
        self._pairs = PairList()
        self._input_count = 0  # The number of pairs since the key table was last empty.
        self._is_bypassed = False

    def add(self, batch: Batch) -> None:
        """Add the pairs of `batch`. The `row` of a `RowError` is an index into `batch`, or None."""
        if self._is_bypassed:
            self._sink(batch)
            return
        codes = self._key_table.encode(batch.keys)
        self._input_count += len(batch)
        with detach_row_errors():
            self._store_values(batch.values, codes)
            self._enforce_limit(len(batch))

    def flush(self) -> None:
        """Combine all values, send the results to the sink, and empty the table."""
        keys = self._key_table.get_keys()
        self._key_table = KeyTable(self._key_extractor.key_types)
        self._input_count = 0
        with detach_row_errors():
            if self._summary is not None:
                self._summary.emit_results(keys, self._combiner, self._sink)
                self._summary = self._create_summary()
            elif self._pairs.pair_count and self._key_extractor.has_sort_ties(keys):
                self._evict_pairs(keys)
            elif self._pairs.pair_count:
                self._combiner.emit_groups(self._drain_groups(keys), self._sink)

    def _create_summary(self) -> _FoldedValues | _ConstantValues | None:
        operator = self._combiner.operator
        aggregator = operator.aggregator or operator.integer_fold
        if aggregator is None:
            return _ConstantValues()
        accumulator = aggregator.create_accumulator()
        if accumulator is None:
            return None
        return _FoldedValues(accumulator, None if operator.aggregator else operator.can_fold)

    def _store_values(self, values: pa.Array, codes: CodeArray) -> None:
        """Add `values`, whose keys have `codes`, to the summary or else to the buffered pairs."""
        if self._summary is not None and not self._summary.add(values, codes, len(self._key_table)):
            self._summary.emit_results(self._key_table.get_keys(), self._combiner, self._sink)
            self._summary = None
        if self._summary is None:
            self._pairs.append(codes, values)

    def _predict_peak_bytes(self, new_key_count: int) -> int:
        """Return the size of the keys and values while the table grows to accept `new_key_count` more keys."""
        value_bytes = self._pairs.size_bytes if self._summary is None else self._summary.size_bytes
        return self._key_table.predict_peak_bytes(new_key_count) + value_bytes

    def _enforce_limit(self, batch_length: int) -> None:
        """Bypass, compact or flush the table, so that another `batch_length` pairs fit."""
        peak_bytes = self._predict_peak_bytes(batch_length)
        key_count = len(self._key_table)
        if (
            peak_bytes >= self._limit_bytes // 4
            and self._input_count >= _TRIAL_PAIR_COUNT
            and key_count >= _MAX_DISTINCT_RATIO * self._input_count
        ):
            logger.debug("bypassing the combiner: %d pairs have %d distinct keys", self._input_count, key_count)
            self._is_bypassed = True
            self.flush()
        elif peak_bytes >= self._limit_bytes:
            # Compaction leaves a pair for each key, so it frees little unless most pairs repeat a key.
            if self._pairs.pair_count > 2 * key_count and 2 * self._pairs.size_bytes > peak_bytes:
                self._compact_pairs()
            else:
                self.flush()

    def _evict_pairs(self, keys: pa.Array) -> None:
        """Send the buffered pairs of `keys` to the sink, uncombined and in order."""
        for batch in self._pairs.drain(keys).iter_batches(self._combiner.batch_bytes):
            self._sink(batch)

    def _drain_groups(self, keys: pa.Array) -> GroupsBySize:
        """Remove the buffered pairs of `keys`, and return their groups."""
        return self._pairs.drain_groups(keys, self._combiner.get_min_group_size(self._pairs.pair_count))

    def _compact_pairs(self) -> None:
        """Replace the buffered pairs with the combiner's output. Evict an output above half of the input size."""
        keys = self._key_table.get_keys()
        if self._key_extractor.has_sort_ties(keys):
            self.flush()
            return
        max_retained_bytes = self._pairs.size_bytes // 2

        def retain_pairs(codes: CodeArray, values: pa.Array) -> None:
            self._pairs.append(codes, values)
            if self._pairs.size_bytes > max_retained_bytes:
                self._evict_pairs(keys)

        grouping = self._drain_groups(keys)
        for groups in grouping.small_groups.iter_slices(self._combiner.batch_bytes):
            retain_pairs(groups.expand_codes().astype(np.int32), groups.values)
        self._combiner.combine_groups(
            grouping, lambda batch: retain_pairs(self._key_table.encode(batch.keys), batch.values)
        )
