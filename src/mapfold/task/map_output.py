"""Combine, partition, sort and spill a mapper's output."""

import logging
from collections.abc import Callable
from dataclasses import replace

from mapfold.conf.settings.check import COMBINE_PASSES
from mapfold.formats.hadoop import declared_classes
from mapfold.records.batch import Batch
from mapfold.records.columns import count_payload_bytes
from mapfold.records.key_types import KeyTypes
from mapfold.shuffle.combine_buffer import CombineBuffer
from mapfold.shuffle.sort_buffer import SortBuffer
from mapfold.task.attempt_state import RunningAttempt
from mapfold.task.combiner import Combiner, ForcedCombinePass
from mapfold.task.hash_aggregation import HashAggregator
from mapfold.task.hot_keys import HotKeySampler
from mapfold.task.key_extractor import KeyExtractor
from mapfold.task.operators import resolve_map_combiner
from mapfold.task.spec import TaskOutput

logger = logging.getLogger(__name__)


class MapOutputCollector:
    """The map side of the shuffle: a chain of zero or more combine buffers that ends in a sort buffer."""

    def __init__(self, attempt: RunningAttempt) -> None:
        job = attempt.job
        self._attempt = attempt
        self._key_types = KeyTypes()
        self._hot_key_sampler = HotKeySampler()
        self._output_bytes_counter = attempt.counters.get_task_counter("MAP_OUTPUT_BYTES")
        hash_keys = declared_classes.get_key_hash_function(job.conf)
        self._key_extractor = KeyExtractor(job.code, job.partition_count, self._key_types, hash_keys, attempt)
        self._sort_buffer = SortBuffer(
            attempt.scratch_directory, job.conf, job.budget, attempt.counters, attempt.is_merged_on_node
        )
        self._combine_buffers: list[HashAggregator | CombineBuffer] = []
        self._sink: Callable[[Batch], None] = self._add_to_sort_buffer  # The head of the chain.

        combiner = resolve_map_combiner(job)
        forced_pass_count = COMBINE_PASSES.get_value(job.conf)
        if combiner is not None and job.code.sort_values and forced_pass_count is None:
            logger.debug("%s: combiner %s is disabled, since it would precede sort_values", attempt.id, combiner.name)
            combiner = None
        self._aggregator = None if combiner is None else combiner.aggregator
        if combiner is not None:
            self._add_combine_buffers(Combiner(combiner, attempt, self._key_types), forced_pass_count)

    def _add_combine_buffers(self, combiner: Combiner, forced_pass_count: int | None) -> None:
        """Add one hash aggregator for `combiner` or, if `forced_pass_count` is set, a buffer for each pass."""
        limit_bytes = self._attempt.job.budget.combine_bytes
        if forced_pass_count is None:
            self._prepend_buffer(HashAggregator(combiner, self._key_extractor, self._sink, limit_bytes))
            return
        for pass_index in reversed(range(forced_pass_count)):
            combine_pass = ForcedCombinePass(
                combiner, self._attempt, self._key_extractor, self._sink, pass_index, forced_pass_count
            )
            self._prepend_buffer(CombineBuffer(combine_pass, self._key_types, limit_bytes // forced_pass_count))

    def _prepend_buffer(self, buffer: HashAggregator | CombineBuffer) -> None:
        self._combine_buffers.insert(0, buffer)
        self._sink = buffer.add

    def _add_to_sort_buffer(self, batch: Batch) -> None:
        self._sort_buffer.add(*self._key_extractor.compute_sort_keys(batch))

    def add_batch(self, batch: Batch) -> None:
        self._output_bytes_counter.increment(count_payload_bytes(batch.keys) + count_payload_bytes(batch.values))
        if self._aggregator is not None:
            batch = replace(batch, values=self._aggregator.prepare(batch.values))
        self._sink(batch)
        self._hot_key_sampler.add_keys(batch.keys)

    def finish(self) -> TaskOutput:
        """Flush all buffers, and return the sorted runs with their key samples and key types."""
        for buffer in self._combine_buffers:
            buffer.flush()
        self._sort_buffer.spill()
        tracker = self._attempt.tracker
        tracker.hot_keys = self._hot_key_sampler.get_hot_keys()
        tracker.are_hot_keys_estimated = self._hot_key_sampler.is_downsampled
        return TaskOutput(self._sort_buffer.runs, self._sort_buffer.samples, self._key_types.types_by_position)
