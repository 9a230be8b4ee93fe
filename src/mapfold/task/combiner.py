"""Run a job's combiner over the pairs that a map task has buffered."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from mapfold.counters import MAPFOLD, Counter
from mapfold.errors import RowError, truncated_repr
from mapfold.kernels.scatter import expand_offsets
from mapfold.kernels.sort import sort_by_codes, sort_indices
from mapfold.records.batch import Batch
from mapfold.records.collector import Collector
from mapfold.records.columns import to_list
from mapfold.records.key_types import KeyTypes
from mapfold.records.keys import normalize_key
from mapfold.shuffle.chunked_column import create_chunked_column
from mapfold.shuffle.combine_buffer import DictionaryEncodedBatch
from mapfold.shuffle.key_table import KeyTable
from mapfold.shuffle.value_groups import GroupsBySize, ValueGroups, count_values
from mapfold.task.attempt_state import RunningAttempt
from mapfold.task.input_iterator import GroupIterator
from mapfold.task.key_extractor import KeyExtractor
from mapfold.task.operator_runner import run_operator
from mapfold.udf.aggregator_base import Aggregator
from mapfold.udf.operator import Operator

# For forced passes: the names of the counters of keys that have at least this many values.
GROUP_SIZE_COUNTER_NAMES = {2: "COMBINE_KEYS_WITH_2_VALUES", 3: "COMBINE_KEYS_WITH_3_VALUES"}
_LARGE_BUFFER_PAIR_COUNT = 100_000
_LARGE_BUFFER_MIN_GROUP_SIZE = 6


@contextmanager
def detach_row_errors() -> Iterator[None]:
    """Clear the `row` of a `RowError` from the block, since buffered pairs are not rows of the mapper's batch."""
    try:
        yield
    except RowError as error:
        error.row = None
        raise


class Combiner:
    """Applies a combiner `operator` to groups of values in `attempt`. Its output keys are checked by `key_types`."""

    def __init__(self, operator: Operator, attempt: RunningAttempt, key_types: KeyTypes) -> None:
        self.operator = operator
        self.batch_bytes = attempt.job.budget.batch_bytes
        self._attempt = attempt
        self._key_types = key_types
        self._input_counter = attempt.counters.get_task_counter("COMBINE_INPUT_RECORDS")
        self._output_counter = attempt.counters.get_task_counter("COMBINE_OUTPUT_RECORDS")

    def get_min_group_size(self, pair_count: int) -> int:
        """Return the smallest group to combine among `pair_count` pairs. A call costs as much as shuffling several."""
        if pair_count < _LARGE_BUFFER_PAIR_COUNT or self.operator.aggregator is not None:
            return 2
        return _LARGE_BUFFER_MIN_GROUP_SIZE

    def count_records(self, input_count: int, output_count: int) -> None:
        """Record that `input_count` pairs were combined into `output_count` pairs."""
        self._input_counter.increment(input_count)
        self._output_counter.increment(output_count)

    def emit_groups(self, grouping: GroupsBySize, sink: Callable[[Batch], None]) -> None:
        """Send to `sink` the pairs of the small groups of `grouping`, and the result of combining the large groups."""
        small_groups = grouping.small_groups
        for groups in small_groups.iter_slices(self.batch_bytes):
            sink(Batch(small_groups.keys.gather_rows(groups.expand_codes()), groups.values))
        self.combine_groups(grouping, sink)

    def combine_groups(self, grouping: GroupsBySize, sink: Callable[[Batch], None]) -> None:
        """Combine the values of each large group of `grouping`, and send the result to `sink`."""
        if self.operator.aggregator is None:
            self._run_operator(grouping, sink)
        else:
            self._fold_groups(self.operator.aggregator, grouping.large_groups, sink)

    def _fold_groups(self, aggregator: Aggregator, groups: ValueGroups, sink: Callable[[Batch], None]) -> None:
        for codes, offsets, values, key_selection in groups.iter_slices(self.batch_bytes):
            results = aggregator.fold(values, expand_offsets(offsets), len(codes))
            self.count_records(len(values), len(results))
            sink(Batch(key_selection.gather_rows(), results))

    def _run_operator(self, grouping: GroupsBySize, sink: Callable[[Batch], None]) -> None:
        def emit_validated_batch(batch: Batch) -> None:
            self._validate_keys(batch, groups, grouping.keys)
            sink(batch)

        collector = Collector(emit_validated_batch, self.batch_bytes, normalize_key)
        group_batches = grouping.large_groups.iter_group_batches(self.batch_bytes)
        groups = GroupIterator(group_batches, collector, Counter(), self._input_counter, self._attempt.tracker.progress)
        try:
            run_operator(self.operator, self._attempt, groups)
        except Exception as error:
            error.add_note("  stage:  combiner")
            raise
        collector.close()
        self._output_counter.increment(collector.pair_count)

    def _validate_keys(self, batch: Batch, groups: GroupIterator, all_keys: pa.Array) -> None:
        """Raise unless each key of `batch` is that of its source group or, if that is unknown, of any group."""
        input_batch = groups.current_batch
        source_rows = groups.collector.get_source_rows()
        # A thread of the combiner may write a key of a previous input batch.
        expected_keys = all_keys if input_batch is None or groups.collector.is_shared else input_batch.keys
        has_source_rows = input_batch is not None and len(source_rows) == len(batch)
        if has_source_rows:
            expected_keys = create_chunked_column([expected_keys]).gather_rows(source_rows.astype(np.int64))
        if batch.keys.equals(expected_keys):
            return
        # Equal keys have equal codes, whatever their column types are.
        key_table = KeyTable(self._key_types)
        expected_codes = key_table.encode(expected_keys)
        expected_key_count = len(key_table)
        codes = key_table.encode(batch.keys)
        is_invalid = codes != expected_codes if has_source_rows else codes >= expected_key_count
        if not is_invalid.any():
            return
        row = int(is_invalid.argmax())
        violation = f"wrote the key {truncated_repr(to_list(batch.keys)[row])}"
        if has_source_rows:
            violation = f"received the key {truncated_repr(to_list(expected_keys)[row])} but {violation}"
        raise RowError(
            f"the combiner {violation}. A combiner runs any number of times, so it must keep its key. "
            "Change the key in the mapper or the reducer instead",
            row,
        )


class ForcedCombinePass:
    """Pass `pass_index` of `pass_count` passes that skip no key, with which `--check` tests a combiner.

    The last pass combines all values of a key. The previous ones alternate between the last two thirds and the first
    half. The next pass therefore receives groups of unequal weight, with combined values before and after raw ones.
    The order of the values is preserved.
    """

    def __init__(
        self,
        combiner: Combiner,
        attempt: RunningAttempt,
        key_extractor: KeyExtractor,
        sink: Callable[[Batch], None],
        pass_index: int,
        pass_count: int,
    ) -> None:
        self._combiner = combiner
        self._attempt = attempt
        self._key_extractor = key_extractor
        self._sink = sink
        self._pass_index = pass_index
        self._is_last_pass = pass_index == pass_count - 1

    def __call__(self, pairs: DictionaryEncodedBatch) -> None:
        with detach_row_errors():
            # Grouping by key would reorder the values of distinct keys that sort as equal.
            if self._key_extractor.has_sort_ties(pairs.keys):
                self._forward_pairs(pairs)
            else:
                self._run_pass(pairs)

    def _forward_pairs(self, pairs: DictionaryEncodedBatch) -> None:
        for batch in pairs.iter_batches(self._combiner.batch_bytes):
            self._sink(batch)

    def _combine_pairs(self, pairs: DictionaryEncodedBatch) -> None:
        self._combiner.emit_groups(pairs.group_values(), self._sink)

    def _run_pass(self, pairs: DictionaryEncodedBatch) -> None:
        if self._attempt.job.code.sort_values:
            pairs = pairs.take(sort_indices([self._key_extractor.encode_secondary_keys(pairs.batch)]))
        group_sizes = count_values([pairs.codes], len(pairs.keys))
        if self._pass_index == 0:
            for min_size, counter_name in GROUP_SIZE_COUNTER_NAMES.items():
                key_count = int((group_sizes >= min_size).sum())
                self._attempt.counters.get_counter(MAPFOLD, counter_name).increment(key_count)
        if self._is_last_pass:
            self._combine_pairs(pairs)
            return
        rows, offsets = sort_by_codes([pairs.codes], np.arange(len(pairs.keys)))
        pairs = pairs.take(rows)
        indices_in_group = np.arange(len(rows)) - np.repeat(offsets[:-1], group_sizes)
        should_combine_head = self._pass_index % 2 == 1
        head_sizes = (group_sizes + 1) // 2 if should_combine_head else group_sizes // 3
        head_mask = indices_in_group < np.repeat(head_sizes, group_sizes)
        head = pairs.take(np.flatnonzero(head_mask))
        tail = pairs.take(np.flatnonzero(~head_mask))
        if should_combine_head:
            self._combine_pairs(head)
            self._forward_pairs(tail)
        else:
            self._forward_pairs(head)
            self._combine_pairs(tail)
