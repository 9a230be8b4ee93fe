"""The operators that run an external program as a mapper, a combiner or a reducer."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.adapters.streaming.line_protocol import LineProtocol, as_bytes
from mapfold.adapters.streaming.program_runner import pipe_through_program
from mapfold.adapters.streaming.working_directory import CommandFiles
from mapfold.formats.input import RecordReader
from mapfold.records.batch import Batch, as_batch
from mapfold.records.columns import concat_columns
from mapfold.shuffle.grouping import GroupBatch
from mapfold.task.context import OperatorContext
from mapfold.task.input_iterator import InputIterator, RecordBatch
from mapfold.udf.operator import Operator, OutputSink

_COMBINER_BATCH_BYTES = 1 << 20


def split_command(command: str) -> list[str]:
    """Split `command` into arguments as Hadoop does: at spaces and quotes, with no escapes and no empty arguments.

    >>> split_command('''awk -F'\\\\t' '{print "a b"}' ""''')
    ['awk', '-F', '\\\\t', '{print "a b"}']
    """
    arguments = ("".join(groups) for groups in re.findall(r"""'([^']*)'?|"([^"]*)"?|([^ '"]+)""", command))
    return [argument for argument in arguments if argument]


class PipeOperator(Operator):
    """Writes pairs as lines to the program `argv`, and emits the program's output lines as pairs.

    Attributes:
        encoder: Converts input pairs to the program's stdin.
        decoder: Converts the program's stdout to output pairs.
    """

    def __init__(self, argv: list[str], protocol: LineProtocol) -> None:
        self._command_files = CommandFiles(argv)
        self.encoder = protocol.encoder
        self.decoder = protocol.decoder

    def _pipe_batches(self, batches: Iterable[Batch], emit: OutputSink | None, context: OperatorContext) -> None:
        """Run the program on `batches`. If `emit` is None, discard its output."""
        blocks = pipe_through_program(self._command_files.argv, map(self.encoder.encode_lines, batches), context)
        with self._command_files.enter_working_directory(context.scratch_directory), closing(blocks):
            for block in blocks:
                if emit is not None:
                    emit(self.decoder.decode_pairs(block))


class ProgramMapper(PipeOperator):
    """Runs a program on the records of a map task."""

    def run(self, batches: InputIterator[RecordBatch], emit: OutputSink, context: OperatorContext) -> None:
        self._pipe_batches((_format_writables(as_batch(batch), context.reader) for batch in batches), emit, context)


def _format_writables(batch: Batch, reader: RecordReader) -> Batch:
    """Format `batch` like the Writable classes of `reader`: a FloatWritable has fewer digits than a double."""
    for column_name, class_attribute in ("keys", "key_class"), ("values", "value_class"):
        format_column = getattr(getattr(reader, class_attribute, None), "round_to_shortest", None)
        if format_column:
            batch = replace(batch, **{column_name: format_column(getattr(batch, column_name))})
    return batch


class ProgramReducer(PipeOperator):
    """Streams a reduce task's records to a program. Each keeps its own key, even among keys that sort as equal."""

    def run(self, batches: InputIterator[GroupBatch], emit: OutputSink, context: OperatorContext) -> None:
        record_batches = (batch for groups in batches for batch in iter_group_batches(groups))
        first_batch = next(record_batches, None)
        if first_batch is not None:
            self._pipe_batches(chain([first_batch], record_batches), emit, context)
            return
        # As in Hadoop, the program runs on empty input, and only its exit code has an effect.
        counter_snapshot = context.counters.take_snapshot()
        self._pipe_batches([], None, context)
        context.counters.restore_snapshot(counter_snapshot)


def iter_group_batches(groups: GroupBatch) -> Iterator[Batch]:
    """Iterate over the records of `groups`. Only a spilled group has more than one batch."""
    return groups.iter_member_batches()


class ProgramCombiner(PipeOperator):
    """Runs a program on a combine buffer. Keys are sorted first, since the engine groups them by hashing."""

    def run(self, batches: InputIterator[GroupBatch], emit: OutputSink, context: OperatorContext) -> None:
        arrays = list(context.batches())
        if not arrays:
            return
        keys = concat_columns([keys for keys, _ in arrays])
        value_lists = pa.concat_arrays([value_lists for _, value_lists in arrays])
        del arrays
        sorted_indices = pc.sort_indices(keys)
        keys = as_bytes(keys.take(sorted_indices))
        value_lists = value_lists.take(sorted_indices)
        key_indices = np.repeat(np.arange(len(keys), dtype=np.int32), np.diff(value_lists.offsets))
        values = value_lists.flatten()
        # Estimate from the longest key, so that a key that is repeated for many values cannot exhaust the memory.
        row_bytes = pc.max(pc.binary_length(keys)).as_py() + values.nbytes // len(values) + 1
        rows_per_batch = max(_COMBINER_BATCH_BYTES // row_bytes, 1)
        row_slices = (slice(start, start + rows_per_batch) for start in range(0, len(key_indices), rows_per_batch))
        self._pipe_batches((Batch(keys.take(key_indices[rows]), values[rows]) for rows in row_slices), emit, context)
