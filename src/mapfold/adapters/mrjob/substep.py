"""Run one mapper, combiner or reducer of a job over lines, and track the current record for error reports."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from itertools import chain, groupby, pairwise
from operator import itemgetter, length_hint
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from mrjob.job import MRJob
from mrjob.protocol import StandardJSONProtocol
from mrjob.util import shlex_split

from mapfold.adapters.mrjob.line_formats import join_key_and_value, join_lines, split_key_fields, split_lines
from mapfold.adapters.mrjob.private_api import overrides_task_loop, set_job_stdin, set_job_stdout
from mapfold.adapters.mrjob.protocols import (
    LineSink,
    ProtocolEncoder,
    ProtocolReader,
    ProtocolWriter,
    decode_json,
    decode_json_values,
    get_protocol_class,
    make_fast_reader,
)
from mapfold.adapters.mrjob.step_compiler import StepCompiler, decode_distinct_keys
from mapfold.adapters.mrjob.task_environment import ReporterStream
from mapfold.adapters.streaming.program_runner import pipe_through_program
from mapfold.errors import truncated_repr
from mapfold.kernels.chunks import Offsets
from mapfold.records.batch import Batch
from mapfold.records.columns import to_column
from mapfold.task.context import OperatorContext
from mapfold.task.error_report import RecordLocation

# mrjob ignores the exit code of a filter. This ignores only 1, with which grep reports that nothing matched.
_FILTER_TEMPLATE = "({}\n) || {{ code=$?; test $code = 1 || exit $code; }}"

# A key with some consecutive values of its group.
_PartialGroup = tuple[Any, Iterable[Any]]


class SubstepType(StrEnum):
    """The values are mrjob's names, in step descriptions, method names and flags."""

    MAPPER = "mapper"
    COMBINER = "combiner"
    REDUCER = "reducer"


class Substep:
    """The mapper, combiner or reducer of one step. `description` is mrjob's description of the substep."""

    def __init__(
        self,
        substep_type: SubstepType,
        description: dict[str, str],
        create_job: Callable[[SubstepType], MRJob],
        context: OperatorContext,
        stderr: ReporterStream,
    ) -> None:
        self._type = substep_type
        self._description = description
        self._create_job = create_job
        self._context = context
        self._stderr = stderr
        self._get_location: Callable[[], RecordLocation] = RecordLocation

    def run(self, batches: Iterable[Batch], sink: LineSink, accepts_unencoded: bool = False) -> None:
        """Process the lines in `batches`, which are sorted unless this is a mapper, and send the output to `sink`.

        `ProtocolEncoder` describes `accepts_unencoded`.
        """
        command = self._description.get("command")
        pre_filter = self._description.get("pre_filter")
        try:
            with ExitStack() as stack:
                if command:
                    for lines in self._pipe_lines(shlex_split(command), batches, stack):
                        sink(lines)
                    return
                if pre_filter:
                    batches = self._pipe_lines(["/bin/sh", "-c", _FILTER_TEMPLATE.format(pre_filter)], batches, stack)
                self._run_job(batches, ProtocolEncoder(sink, self._context.job.budget.batch_bytes, accepts_unencoded))
        except BaseException as error:
            self._context.record_failure_location(error, self._get_location())
            raise

    def _pipe_lines(self, argv: list[str], batches: Iterable[Batch], stack: ExitStack) -> Iterator[Batch]:
        """Return the output of the program `argv` for `batches`. The program is terminated when `stack` exits."""
        blocks = pipe_through_program(
            argv, map(join_lines, batches), self._context, os.environ, lambda data: data.rfind(b"\n") + 1
        )
        return (split_key_fields(split_lines(block)) for block in stack.enter_context(closing(blocks)))

    def _run_job(self, batches: Iterable[Batch], encoder: ProtocolEncoder) -> None:
        job = self._create_job(self._type)
        set_job_stdout(job, encoder)
        if overrides_task_loop(type(job)):
            set_job_stdin(job, (line + b"\n" for line in self._iter_lines(batches)))
            job.execute()
        else:
            self._run_task_loop(job, batches, encoder)
        self._get_location = RecordLocation
        encoder.finish()

    def _run_task_loop(self, job: MRJob, batches: Iterable[Batch], encoder: ProtocolEncoder) -> None:
        """Call the init, main and final methods of `job` directly, which is faster than mrjob's own loop."""
        step = job.steps()[job.options.step_num]
        read_pair, write_pair = job.pick_protocols(job.options.step_num, self._type.value)
        function = step[self._type.value]
        init_function = step[f"{self._type}_init"]
        final_function = step[f"{self._type}_final"]
        compiler = StepCompiler(
            function, self._type.value, (read_pair, write_pair), encoder, self._context, self._stderr
        )
        read_pair = make_fast_reader(read_pair)

        def map_batches(line_batches: Iterable[Batch]) -> None:
            encoder.write_pairs(chain.from_iterable(self._map_lines(function, line_batches, read_pair)), write_pair)

        def reduce_groups(groups: Iterable[_PartialGroup]) -> None:
            encoder.write_pairs(chain.from_iterable(self._reduce_groups(function, groups)), write_pair)

        if init_function:
            encoder.write_pairs(init_function() or (), write_pair)
        if self._type is not SubstepType.MAPPER:
            reduce_groups(self._iter_partial_groups(batches, read_pair, compiler, reduce_groups))
        elif step["mapper_raw"]:
            encoder.write_pairs(step["mapper_raw"](*job.options.args) or (), write_pair)
        elif self._context.bad_records:
            self._map_skipping_bad_records(function, batches, read_pair, write_pair, encoder)
        else:
            self._map_batches(map_batches, batches, compiler)
        compiler.report_result()
        self._get_location = RecordLocation
        if final_function:
            encoder.write_pairs(final_function() or (), write_pair)

    def _iter_lines(self, batches: Iterable[Batch]) -> Iterator[bytes]:
        advance_progress = self._context.advance_progress
        for batch in batches:
            lines = join_key_and_value(batch).to_pylist()
            line_iterator = iter(lines)
            self._get_location = partial(_locate_current_line, batch, lines, line_iterator)
            for line in line_iterator:
                advance_progress()
                yield line
        self._get_location = RecordLocation

    def _map_lines(
        self, mapper: Callable[..., Any], batches: Iterable[Batch], read_pair: ProtocolReader
    ) -> Iterator[Iterable[Any]]:
        """Yield the result of `mapper` for each line of `batches`."""
        for line in self._iter_lines(batches):
            key, value = read_pair(line.rstrip(b"\r\n"))
            yield mapper(key, value) or ()

    def _map_batches(
        self, interpret_batches: Callable[[Iterable[Batch]], None], batches: Iterable[Batch], compiler: StepCompiler
    ) -> None:
        """Map each of `batches`, in compiled code if `compiler` accepts it."""

        def interpret_rows(batch: Batch, start_row: int, stop_row: int) -> None:
            interpret_batches([batch.slice(start_row, stop_row)])

        for batch in batches:
            if compiler.accept_input(batch.keys):
                compiler.compiled_method.map_lines(join_key_and_value(batch), partial(interpret_rows, batch))
            else:
                interpret_batches([batch])

    def _map_skipping_bad_records(
        self,
        mapper: Callable[..., Any],
        batches: Iterable[Batch],
        read_pair: ProtocolReader,
        write_pair: ProtocolWriter,
        encoder: ProtocolEncoder,
    ) -> None:
        """Map each line. If a protocol or `mapper` raises, skip the line and discard its output and counter updates."""
        bad_records = self._context.bad_records
        counters = self._context.counters
        assert bad_records
        for line in self._iter_lines(batches):
            self._stderr.process_buffered_lines()
            counter_snapshot = counters.take_snapshot()
            try:
                pairs = mapper(*read_pair(line.rstrip(b"\r\n"))) or ()
                text = b"".join(write_pair(key, value) + b"\n" for key, value in pairs)
            except MemoryError:
                raise
            except Exception as error:
                self._stderr.process_buffered_lines()
                counters.restore_snapshot(counter_snapshot)
                location = self._get_location()
                bad_records.skip_record(error, line, location.file, location.offset)
            else:
                encoder.write(text)

    def _reduce_groups(
        self, reducer: Callable[..., Any], partial_groups: Iterable[_PartialGroup]
    ) -> Iterator[Iterable[Any]]:
        """Yield the result of `reducer` for each group.

        As in mrjob, adjacent keys form one group if they are equal after decoding, as 1 and 1.0 are.
        """
        advance_progress = self._context.advance_progress
        get_values = itemgetter(1)

        def locate_current_key() -> RecordLocation:
            return RecordLocation(record=f"key {truncated_repr(key)}, in the {self._type}")

        for key, group in groupby(partial_groups, itemgetter(0)):
            if type(key) is _CompiledGroups:
                self._get_location = RecordLocation
                key.reduce()
                continue
            self._get_location = locate_current_key
            advance_progress()
            yield reducer(key, chain.from_iterable(map(get_values, group))) or ()

    def _iter_partial_groups(
        self,
        batches: Iterable[Batch],
        read_pair: ProtocolReader,
        compiler: StepCompiler,
        reduce_groups: Callable[[Iterable[_PartialGroup]], None],
    ) -> Iterator[_PartialGroup]:
        """Decode the sorted lines of `batches`. With the JSON protocol, each distinct key is decoded only once."""
        is_json = get_protocol_class(read_pair) is StandardJSONProtocol
        previous_text = None
        key = None
        for batch in batches:
            text = b""
            try:
                values = decode_json_values(batch.values) if is_json else None
                if values is not None:
                    codes = getattr(batch.keys, "indices", batch.keys)
                    boundary_mask = pc.not_equal(codes[1:], codes[:-1]).to_numpy(zero_copy_only=False)
                    group_offsets = np.flatnonzero(np.concatenate([[True], boundary_mask, [True]]))
                    key_texts = batch.keys.take(group_offsets[:-1]).cast(pa.binary()).to_pylist()
                    keys = decode_distinct_keys(key_texts) if compiler.accept_input(batch.values) else None
                    if keys is not None and len(keys) > 2:
                        previous_text = None
                        yield from _delegate_inner_groups(keys, group_offsets, values, compiler, reduce_groups)
                        continue
                    for text, (start, stop) in zip(key_texts, pairwise(group_offsets.tolist()), strict=True):
                        if text != previous_text:
                            key = decode_json(text)
                            previous_text = text
                        yield key, values[start:stop]
                else:
                    for text in join_key_and_value(batch).to_pylist():
                        line_key, value = read_pair(text.rstrip(b"\r\n"))
                        self._context.advance_progress()
                        yield line_key, (value,)
            except Exception as error:
                location = RecordLocation(record=f"{_format_line(text)}, in the {self._type}'s input")
                self._context.record_failure_location(error, location)
                raise


@dataclass(eq=False)
class _CompiledGroups:
    """Takes the place of a key in a stream of groups. `reduce` processes complete groups and writes their output."""

    reduce: Callable[[], None]


def _delegate_inner_groups(
    keys: list[Any],
    offsets: Offsets,
    values: list[Any],
    compiler: StepCompiler,
    reduce_groups: Callable[[Iterable[_PartialGroup]], None],
) -> Iterator[_PartialGroup]:
    """Yield the first and last group of a batch, which may continue in other batches, and the rest as compiled."""

    def get_group(index: int) -> _PartialGroup:
        return keys[index], values[offsets[index] : offsets[index + 1]]

    def interpret_rows(start_row: int, stop_row: int) -> None:
        reduce_groups(map(get_group, range(start_row + 1, stop_row + 1)))

    def reduce_inner_groups() -> None:
        value_column = to_column(values[offsets[1] : offsets[-2]])
        compiler.compiled_method.reduce_groups(
            to_column(keys[1:-1]), offsets[1:-1] - offsets[1], value_column, interpret_rows
        )

    yield get_group(0)
    yield _CompiledGroups(reduce_inner_groups), ()
    yield get_group(len(keys) - 1)


def _locate_current_line(batch: Batch, lines: list[bytes], line_iterator: Iterator[bytes]) -> RecordLocation:
    """Return the location of the line that `line_iterator`, an iterator over `lines`, yielded last."""
    row_index = len(lines) - length_hint(line_iterator) - 1
    offset = None if batch.offsets is None else int(batch.offsets[row_index])
    return RecordLocation(batch.file, offset, _format_line(lines[row_index]))


def _format_line(line: bytes) -> str:
    return truncated_repr(line.decode(errors="backslashreplace"))
