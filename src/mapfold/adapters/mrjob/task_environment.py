"""The runtime of a job object in a task: environment variables, stderr, and a local file for `mapper_raw`."""

import io
import os
import shutil
import sys
from collections.abc import Buffer, Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path

from mapfold.adapters.streaming.environment import VARIABLE_PREFIX, build_task_environment
from mapfold.adapters.streaming.stderr_parser import StderrParser
from mapfold.codecs.compressed_files import is_compressed, open_content
from mapfold.fs.paths import get_base_name, parse_url
from mapfold.fs.registry import open_file
from mapfold.task.context import Context, OperatorContext

_MAX_BUFFERED_WRITES = 5000


def build_mrjob_environment(context: OperatorContext) -> dict[str, str]:
    """Build Hadoop's variables, and mrjob's variants of them, which replace only dots and do not expand `${...}`."""
    conf = context.conf
    variables = build_task_environment(context)
    for name in conf:
        if name.replace(".", "_").replace("-", "_") in variables and not conf.is_from_site(name):
            variables[name.replace(".", "_")] = conf.get_raw(name) or ""
    if context.input_file and not parse_url(context.input_file):
        variables |= dict.fromkeys(["mapreduce_map_input_file", "map_input_file"], f"file://{context.input_file}")
    cmdenv_names = (name for name in conf if name.startswith(VARIABLE_PREFIX))
    return variables | {name.removeprefix(VARIABLE_PREFIX): conf.get_raw(name) or "" for name in cmdenv_names}


class ReporterStream(io.BufferedIOBase):
    """A job's stderr, which carries counter and status reports. Counter lines are buffered and parsed in bulk."""

    def __init__(self, context: Context) -> None:
        self._parser = StderrParser(context)
        self._original_stderr = sys.stderr
        self._report_progress = context.progress
        self._buffered_writes: list[bytes] = []

    def write(self, data: Buffer) -> int:
        data = bytes(data)
        self._buffered_writes.append(data)
        if len(self._buffered_writes) > _MAX_BUFFERED_WRITES or not data.startswith(b"reporter:counter:"):
            self.process_buffered_lines()
        self._report_progress()
        return len(data)

    def process_buffered_lines(self, is_final: bool = False) -> None:
        """Parse the buffered writes. With `is_final`, also parse a last line that has no terminator."""
        writes = self._buffered_writes
        self._buffered_writes = []
        data = b"".join(writes)
        with redirect_stderr(self._original_stderr):
            if data:
                self._parser.parse_chunk(data)
            if is_final:
                self._parser.finish()

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._original_stderr.fileno()

    @contextmanager
    def redirect_stderr(self) -> Iterator[None]:
        try:
            with redirect_stderr(io.TextIOWrapper(self, "utf-8", "backslashreplace", write_through=True)):  # type: ignore[type-var]
                yield
        finally:
            self.process_buffered_lines(is_final=True)

    def close(self) -> None:
        """Do nothing: a logging handler may use this stream after its text wrapper has been finalized."""


def get_local_copy(path: str, context: OperatorContext) -> str:
    """Return `path`, or a local copy of a remote or compressed file. As in mrjob, `.xz` is not decompressed."""
    is_decompressed = is_compressed(path) and not path.lower().endswith(".xz")
    if not (parse_url(path) or is_decompressed):
        return path
    input_directory = context.scratch_directory / "input"
    input_directory.mkdir()
    copy_path = Path(
        input_directory, os.path.splitext(get_base_name(path))[0] if is_decompressed else get_base_name(path)
    )
    open_source = open_content if is_decompressed else open_file
    with open_source(path, context.conf) as source, open(copy_path, "xb") as target:
        shutil.copyfileobj(source, target)
    return str(copy_path)
