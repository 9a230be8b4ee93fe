"""A context and a sequence of values, for calling one mapper or reducer directly."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from random import Random
from typing import Any, Self

from mapfold.commit.base import Committer
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration, build_job_configuration
from mapfold.conf.resources import MIB, compute_worker_budget
from mapfold.counters import Counter, CounterValues
from mapfold.errors import ValidationError
from mapfold.formats.multi_writer import validate_output_name
from mapfold.formats.null_output import NullOutputFormat
from mapfold.ids import AttemptId, TaskId
from mapfold.records.batch import Batch, ObjectBatch
from mapfold.records.collector import Collector
from mapfold.shuffle.reader import Shuffle
from mapfold.task.attempt_state import RunningAttempt
from mapfold.task.context import Context
from mapfold.task.input_iterator import RecordIterator
from mapfold.task.progress_tracker import ProgressTracker
from mapfold.task.spec import JobSpec
from mapfold.task.threads import OperatorScope, enter_scope
from mapfold.task.values import Values
from mapfold.testing.isolation import isolate_task_state
from mapfold.udf.base import UserCode

_BATCH_BYTES = MIB

type _Pairs = list[tuple[Any, Any]]


class _PairRecorder:
    """A real `collector`, which validates and captures pairs as a task does, and the batches that it has sent."""

    def __init__(self) -> None:
        self._batches: list[Batch] = []
        self.collector = Collector(self._batches.append, _BATCH_BYTES)

    def read_pairs(self) -> _Pairs:
        self.collector.flush()
        return [pair for batch in self._batches for pair in batch]


class RecordingContext(Context):
    """A context that records what it receives. Inside a `with` block, `mapfold.context()` returns it too."""

    def __init__(self, attempt: RunningAttempt, records: Iterable[tuple[Any, Any]]) -> None:
        self._main_recorder = _PairRecorder()
        self._named_recorders: dict[str, _PairRecorder] = {}
        self._value_classes: dict[str, type] = {}
        self._generator = Random(0)
        self._exit_stack = ExitStack()
        record_list = list(records)
        batches = (
            [ObjectBatch([key for key, _ in record_list], [value for _, value in record_list])] if record_list else []
        )
        # The separate counter keeps Hadoop's record counts out of `counters`.
        super().__init__(attempt, RecordIterator(batches, self._main_recorder.collector, Counter()))

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            object.__setattr__(self, name, value)
        else:
            super().__setattr__(name, value)

    def __enter__(self) -> Self:
        self._exit_stack.enter_context(isolate_task_state(self._value_classes))
        self._exit_stack.enter_context(enter_scope(OperatorScope(self, ())))
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._exit_stack.close()

    @property
    def pairs(self) -> list[tuple[Any, Any]]:
        """The pairs that have been written, in order."""
        return self._main_recorder.read_pairs()

    @property
    def outputs(self) -> dict[str, list[tuple[Any, Any]]]:
        """The pairs that have been written to each named output."""
        return {name: recorder.read_pairs() for name, recorder in self._named_recorders.items()}

    @property
    def counters(self) -> CounterValues:
        """The totals of the counters, as `{group: {name: value}}`."""
        return self._attempt.counters.get_values()

    @property
    def random(self) -> Random:
        """A random generator with a fixed seed."""
        return self._generator

    @property
    def work_folder(self) -> Path:
        """The `work_directory` that was passed to `create_context`."""
        if not self._attempt.has_output_directory:
            raise ValidationError("context.work_folder needs create_context(work_directory=...)")
        return self._attempt.work_directory

    def output(self, name: str) -> Any:
        """Return a named output, whose pairs appear in `outputs`.

        Args:
            name: The name of the output.
        """
        if name not in self._named_recorders:
            self._named_recorders.setdefault(validate_output_name(name), _PairRecorder())
        return self._named_recorders[name].collector


def create_context(
    records: Iterable[tuple[Any, Any]] = (),
    *,
    conf: Mapping[str, object] | None = None,
    input_file: str | None = None,
    work_directory: str | os.PathLike[str] | None = None,
) -> RecordingContext:
    """Create a context for calling a mapper or a reducer directly.

    Args:
        records: The (key, value) records or (key, values) groups that the context iterates over, as `run` does.
        conf: The properties of `context.conf`.
        input_file: The value of `context.input_file`.
        work_directory: The value of `context.work_folder`.

    Returns:
        A context with the additional attributes `pairs`, `outputs` and `counters`.

    Example:
        >>> from mapfold import Mapper
        >>> with create_context() as context:
        ...     Mapper().map(0, "line", context)
        >>> context.pairs
        [(0, 'line')]
    """
    job_conf = build_job_configuration(Configuration(conf), Configuration({settings.jit.MODE.name: "off"}))
    job = JobSpec(
        code=UserCode(),
        conf=job_conf,
        sources=(),
        output_format=NullOutputFormat(),
        named_formats={},
        committer=Committer(),
        shuffle=Shuffle,
        partition_count=0,
        budget=compute_worker_budget(job_conf),
        is_final_step=True,
    )
    tracker = ProgressTracker()
    tracker.input_file = input_file
    directory = Path(work_directory or os.devnull)
    attempt_id = AttemptId(TaskId("map", 0), 0)
    has_directory = work_directory is not None
    attempt = RunningAttempt(attempt_id, job, directory, directory, tracker, has_output_directory=has_directory)
    return RecordingContext(attempt, records)


class _ListColumn(list[Any]):
    """The keys or the values of one group."""

    def iter_rows(self, start: int, stop: int, /) -> Iterator[Any]:
        return iter(self[start:stop])


def create_values(pairs: Iterable[tuple[Any, Any]]) -> Values:
    """Create the `values` argument of a reducer that calls `values.items()`. Other reducers also accept a list.

    Args:
        pairs: The full key and the value of each record in the group.

    Example:
        >>> values = create_values([(("ann", 1), "login"), (("ann", 2), "logout")])
        >>> list(values), next(values.items())
        (['login', 'logout'], (('ann', 1), 'login'))
    """
    pair_list = list(pairs)
    keys = _ListColumn(key for key, _ in pair_list)
    return Values(keys, _ListColumn(value for _, value in pair_list), 0, len(pair_list))
