"""Named outputs: files that a task writes in addition to its main part file."""

import threading
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING, Any

from mapfold.conf import settings
from mapfold.counters import reject_forked_write
from mapfold.errors import NonRetryableError
from mapfold.formats.multi_writer import MultiFileWriter, validate_output_name
from mapfold.formats.output import FileOutputFormat, RecordWriter
from mapfold.formats.partitioned_output import ByKeyOutputFormat
from mapfold.records.collector import Collector

if TYPE_CHECKING:
    from mapfold.task.attempt_state import RunningAttempt

# The limit for all named outputs of an attempt together.
_MAX_BUFFERED_PAIRS = 1 << 15


class NamedOutput:
    """The writer that `context.output(name)` returns."""

    def __init__(self, collector: Collector, owner: NamedOutputs) -> None:
        self.collector = collector
        self._owner = owner

    def write(self, key: Any, value: Any) -> None:
        """Write one pair to this output."""
        self.collector.write(key, value)
        self._owner.count_write(self)

    def write_batch(self, keys: Any, values: Any) -> None:
        """Write one pair for each row of `keys` and `values` to this output."""
        self.collector.write_batch(keys, values)


class NamedOutputs:
    """The named outputs of one attempt. Each output's file is created with its first pair."""

    def __init__(self, attempt: RunningAttempt) -> None:
        self._attempt = attempt
        self._writer = MultiFileWriter(self._create_record_writer, attempt.job.conf, attempt.work_directory)
        self._writer.reserve_name(settings.BASENAME.get_value(attempt.job.conf))
        self._outputs: dict[str, NamedOutput] = {}
        self._unflushed_outputs: dict[NamedOutput, None] = {}  # An ordered set.
        self._buffered_pair_count = 0
        self._lock = threading.RLock()  # Shared with the collectors, since they share the writer.
        self._task_thread_id = threading.get_ident()
        self._task_variables = copy_context()
        self._is_forked = False
        self._is_flushed = False

    def get_output(self, name: str) -> NamedOutput:
        """Return the output called `name`, creating it on first use."""
        if name not in self._outputs:
            with self._lock:
                if name not in self._outputs:
                    self._outputs[name] = self._create_output(name)
        return self._outputs[name]

    def _create_output(self, name: str) -> NamedOutput:
        if self._is_forked:
            reject_forked_write()
        if self._is_flushed:
            raise RuntimeError(f"a thread opened the output {name!r} after its task had ended")
        job = self._attempt.job
        validate_output_name(name)
        base_name = name.rpartition("/")[2] if isinstance(job.output_format, ByKeyOutputFormat) else name
        if base_name == settings.BASENAME.get_value(job.conf):
            raise NonRetryableError(f"{name!r} cannot name an output: it is the name of the main output")
        self._attempt.get_output_directory()  # Raises now, in the user's frame, if there is no output directory.
        sink = partial(self._writer.write, name)
        collector = self._task_variables.copy().run(Collector, sink, job.budget.batch_bytes // 4, lock=self._lock)
        collector.set_owner(self._task_thread_id)
        collector.transactions = self._attempt.transactions
        return NamedOutput(collector, self)

    def count_write(self, output: NamedOutput) -> None:
        """Count a pair that `output` has buffered, and flush all outputs if their total reaches the limit."""
        # There is no lock for each pair: an update that is lost in a race only delays a flush.
        self._unflushed_outputs[output] = None
        self._buffered_pair_count += 1
        if self._buffered_pair_count >= _MAX_BUFFERED_PAIRS:
            unflushed_outputs = self._unflushed_outputs
            self._unflushed_outputs = {}
            self._buffered_pair_count = 0
            for unflushed_output in unflushed_outputs.copy():
                unflushed_output.collector.flush()

    def disable_after_fork(self) -> None:
        """Make every write raise. Call this method in a forked child."""
        self._is_forked = True
        self._lock = threading.RLock()
        for output in self._outputs.values():
            output.collector.disable_after_fork()

    def flush(self) -> None:
        """Write all buffered pairs at the end of the task, and reject later writes from other threads."""
        with self._lock:
            self._is_flushed = True
            for output in self._outputs.values():
                output.collector.reject_threads()
                output.collector.end_records()

    def close(self) -> None:
        with self._lock:
            self._writer.close()

    def _create_record_writer(self, name: str) -> RecordWriter:
        attempt = self._attempt
        attempt.tracker.progress.advance()
        output_format = attempt.job.get_named_format(name)
        if not isinstance(output_format, FileOutputFormat):
            raise NonRetryableError(
                f"the output {name!r} needs a format that writes files, not {type(output_format).__name__}"
            )
        path = attempt.get_output_directory() / attempt.id.task.get_part_name(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        return output_format.writer(path, attempt.job.conf)
