"""Pass each of a mapper's lines to the combiner exactly once, in order, as mrjob does.

Jobs depend on that, and their combiner may change the key. The engine's own combining allows neither.
"""

import numpy as np
import pyarrow as pa

from mapfold.adapters.mrjob.line_formats import encode_values
from mapfold.adapters.mrjob.protocols import LineSink, encode_json_lines
from mapfold.adapters.mrjob.substep import Substep
from mapfold.adapters.streaming.pipe_operators import iter_group_batches
from mapfold.kernels.sort import sort_indices
from mapfold.records.batch import Batch
from mapfold.records.key_types import KeyTypes
from mapfold.shuffle.combine_buffer import CombineBuffer, DictionaryEncodedBatch
from mapfold.task.context import OperatorContext


class MrjobCombiner:
    """Buffers map output, and runs `combiner` into `sink`. As on Hadoop, each flush has a new job instance."""

    def __init__(self, combiner: Substep, sink: LineSink, context: OperatorContext, sort_values: bool) -> None:
        self._combiner = combiner
        self._sink = sink
        self._context = context
        self._sort_values = sort_values
        self._buffer = CombineBuffer(self._combine_pairs, KeyTypes(), context.job.budget.combine_bytes)
        self._is_buffer_unencoded = False

    def add_batch(self, batch: Batch) -> None:
        """Buffer `batch`, which contains lines or the unencoded pairs of a `ProtocolEncoder`."""
        is_unencoded = batch.values.type == pa.int64()
        if is_unencoded != self._is_buffer_unencoded:
            self._buffer.flush()
            self._is_buffer_unencoded = is_unencoded
        self._buffer.add(Batch(batch.keys.view(pa.string()), batch.values))

    def close(self) -> None:
        """Combine the remaining pairs."""
        self._buffer.flush()
        del self._buffer  # Break the reference cycle, since garbage collections are rare.

    def _combine_pairs(self, pairs: DictionaryEncodedBatch) -> None:
        output_count = 0

        def emit_lines(lines: Batch) -> None:
            nonlocal output_count
            output_count += len(lines)
            self._sink(lines)

        groups = self._sort_pairs(pairs).iter_groups(self._context.job.budget.batch_bytes)
        self._combiner.run((batch for group_batch in groups for batch in iter_group_batches(group_batch)), emit_lines)
        self._context.record_combine_pass(len(pairs.codes), output_count)

    def _sort_pairs(self, pairs: DictionaryEncodedBatch) -> DictionaryEncodedBatch:
        """Encode the keys of `pairs`, and order the dictionary by the encoded keys, as sorted lines would be."""
        keys = encode_json_lines(pairs.keys.to_pylist()) if self._is_buffer_unencoded else pairs.keys.view(pa.binary())
        sorted_indices = sort_indices([keys])
        ranks = np.empty(len(keys), np.int32)
        ranks[sorted_indices] = np.arange(len(keys))
        pairs = DictionaryEncodedBatch(keys.take(sorted_indices), ranks.take(pairs.codes), pairs.values)
        return pairs.take(sort_indices([encode_values(pairs.values)])) if self._sort_values else pairs
