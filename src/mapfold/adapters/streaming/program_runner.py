"""Run an external program inside a task."""

import logging
import os
import shlex
import signal
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import chain, islice
from typing import NoReturn

from mapfold.adapters.streaming.child_process import ChildProcess
from mapfold.adapters.streaming.environment import build_task_environment, get_inherited_environment
from mapfold.adapters.streaming.pipe_threads import READ_BYTES, ByteBlock, Channel, PipeEvent, PipeThreads
from mapfold.adapters.streaming.stderr_parser import StderrParser, count_complete_line_bytes
from mapfold.conf.settings import TIMEOUT
from mapfold.conf.settings.streaming import EXIT_IS_FAILURE
from mapfold.errors import NonRetryableError
from mapfold.kernels.buffers import MAX_RECORD_BYTES
from mapfold.task.context import OperatorContext
from mapfold.task.error_report import RecordLocation

logger = logging.getLogger(__name__)

# The idle time after which a warning explains a wait, and after which stderr is no longer drained.
_IDLE_S = 2.0
_POLL_INTERVAL_S = 0.1


def pipe_through_program(
    argv: Sequence[str],
    blocks: Iterable[ByteBlock],
    context: OperatorContext,
    env: Mapping[str, str] | None = None,
    count_line_bytes: Callable[[bytes], int] = count_complete_line_bytes,
) -> Generator[bytes]:
    """Write `blocks` to the program `argv`, and yield its stdout in blocks of complete lines.

    The program's environment is the task's, updated with `env`. `count_line_bytes` returns the length of the complete
    lines in a chunk. A failure is raised with the tail of stderr. If the program succeeds without reading all of
    `blocks`, the remainder is consumed and discarded. `blocks` is consumed on the caller's thread. The program's
    processes are killed when this generator finishes, so call `close` if iteration may stop early.
    """
    chunks: list[ByteBlock] = []
    buffered_bytes = 0
    with closing(_run_program(argv, iter(blocks), context, env or {})) as output:
        for data in output:
            buffered_bytes += len(data)
            # Buffer small chunks, since each block has a fixed cost and a program may flush every line.
            line_bytes = count_line_bytes(data) if buffered_bytes >= READ_BYTES // 2 else 0
            if line_bytes:
                yield b"".join([*chunks, memoryview(data)[:line_bytes]])
                chunks = [data[line_bytes:]]
                buffered_bytes = len(data) - line_bytes
            elif buffered_bytes > MAX_RECORD_BYTES + READ_BYTES:
                message = f"{argv[0]} wrote a line over the limit of {MAX_RECORD_BYTES >> 20} MiB"
                _raise_task_error(NonRetryableError(message), context)
            else:
                chunks.append(data)
    last_block = b"".join(chunks)
    if last_block:
        yield last_block if last_block.endswith(b"\n") else last_block + b"\n"


def _run_program(
    argv: Sequence[str], blocks: Iterator[ByteBlock], context: OperatorContext, env: Mapping[str, str]
) -> Generator[bytes]:
    """Run `argv` with `blocks` as its stdin, and yield the chunks of its stdout."""
    blocks = chain(list(islice(blocks, 1)), blocks)  # The first read opens the split, which the environment describes.
    try:
        environment = {**get_inherited_environment(), **build_task_environment(context), **env}
        program = ChildProcess(argv, environment)
    except (NonRetryableError, OSError) as error:
        _raise_task_error(error, context)
    stderr_parser = StderrParser(context)
    with closing(program), closing(PipeThreads(program.process, context.progress)) as pipes:
        monitor = _OutputMonitor(argv, program, pipes, context, environment.get("mapreduce_task_output_dir"))
        for event in chain(_send_input(monitor, pipes, blocks, context), _drain_output(program, monitor, pipes)):
            if event.channel is Channel.STDOUT:
                yield event.data
            elif event.data:
                stderr_parser.parse_chunk(event.data)
    stderr_parser.finish()
    logger.debug("process %d exited with code %d", program.process.pid, program.process.returncode)
    if _has_failed(program, context):
        _raise_task_error(ChildProcessError(_describe_failure(argv, program, stderr_parser)), context)
    for _ in blocks:  # Counters and the detection of a corrupt input must not depend on the capacity of a pipe.
        context.progress()


class _OutputMonitor:
    """Decides when a program's output is complete. A child, as in `tee >(sort)`, may write after the program exits."""

    def __init__(
        self,
        argv: Sequence[str],
        program: ChildProcess,
        pipes: PipeThreads,
        context: OperatorContext,
        side_directory: str | None,
    ) -> None:
        self._command = shlex.join(argv)
        self._program = program
        self._pipes = pipes
        self._context = context
        self._side_directory = side_directory
        self._last_event_time = time.monotonic()
        self._has_warned = False

    def is_running(self) -> bool:
        """Return whether the program or a descendant can still produce output."""
        if Channel.EXIT in self._pipes.open_channels:
            return True
        if _has_failed(self._program, self._context):
            return False
        if Channel.STDOUT in self._pipes.open_channels:
            return True
        if not (self._side_directory and os.path.isdir(self._side_directory) and os.listdir(self._side_directory)):
            return False
        return self._program.has_open_file_in(self._side_directory)

    def receive_event(self, timeout_s: float) -> PipeEvent | None:
        """Return the next event within `timeout_s`. Raise if the program's children are idle past the task timeout."""
        event = self._pipes.receive_event(timeout_s)
        if event:
            self._last_event_time = time.monotonic()
        elif timeout_s and Channel.EXIT not in self._pipes.open_channels:
            self._check_idle_time(time.monotonic() - self._last_event_time)
        return event

    def _check_idle_time(self, idle_s: float) -> None:
        self._context.progress()  # The engine's own timeout could not name the cause.
        resource = "its stdout" if Channel.STDOUT in self._pipes.open_channels else "a side file"
        cause = f"the program `{self._command}` has exited, but a process that it started still holds {resource}"
        hint = "Redirect the output of a background process (>/dev/null), or terminate it before the program exits"
        timeout_s = TIMEOUT.get_value(self._context.conf) / 1000
        if 0 < timeout_s <= idle_s:
            message = f"{cause} after {timeout_s:g} s without output ({TIMEOUT.name}). {hint}"
            _raise_task_error(TimeoutError(message), self._context)
        if idle_s >= _IDLE_S and not self._has_warned:
            self._has_warned = True
            print(f"mapfold: warning: {cause}, so the task waits. {hint}", file=sys.stderr)


def _send_input(
    monitor: _OutputMonitor, pipes: PipeThreads, blocks: Iterator[ByteBlock], context: OperatorContext
) -> Iterator[PipeEvent]:
    """Send `blocks` to stdin, and yield the events meanwhile. Events have priority unless no block is queued."""
    # A merge yields its rows in bursts. With one burst queued, the program need not wait for the next.
    max_unsent_bytes = context.job.budget.sort_bytes if context.task.task_type == "reduce" else READ_BYTES
    while Channel.STDIN in pipes.open_channels:
        has_capacity = pipes.unsent_bytes <= max_unsent_bytes
        timeout_s = 0 if has_capacity else _POLL_INTERVAL_S
        event = monitor.receive_event(timeout_s) if pipes.unsent_bytes else None
        if event:
            yield event
        elif has_capacity:
            block = next(blocks, None)
            if block is None:
                break
            pipes.send_block(block)
        elif not monitor.is_running():
            break  # A remaining descendant may keep stdin open without reading.
    pipes.send_block(None)


def _drain_output(program: ChildProcess, monitor: _OutputMonitor, pipes: PipeThreads) -> Iterator[PipeEvent]:
    """Yield the remaining events, up to the end of stdout, and terminate the processes that remain."""
    while monitor.is_running():
        event = monitor.receive_event(_POLL_INTERVAL_S)
        if event:
            yield event
    program.close()
    while Channel.STDERR in pipes.open_channels:
        event = pipes.receive_event(_IDLE_S)
        if event is None:
            return
        yield event


def _has_failed(program: ChildProcess, context: OperatorContext) -> bool:
    return bool(program.process.returncode) and EXIT_IS_FAILURE.get_value(context.conf)


def _raise_task_error(error: Exception, context: OperatorContext) -> NoReturn:
    """Raise `error` with no record location, since the program may lag behind the records that were sent last."""
    context.record_failure_location(error, RecordLocation())
    raise error


def _describe_failure(argv: Sequence[str], program: ChildProcess, stderr_parser: StderrParser) -> str:
    exit_code = program.process.returncode
    message = f"the program `{shlex.join(argv)}` "
    if exit_code > 0:
        message += f"exited with code {exit_code}"
    else:
        message += f"was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    shebang_error = program.diagnose_shebang() if exit_code in (126, 127) else None
    if shebang_error:
        message += f": {shebang_error}"
    stderr_lines = stderr_parser.get_tail()
    if stderr_lines:
        message += ". Its stderr ends:"
    return "\n".join([message, *(f"    {line}" for line in stderr_lines)])
