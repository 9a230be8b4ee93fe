"""The state that the components of a running attempt share."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING

from mapfold.counters import Counters
from mapfold.errors import NonRetryableError
from mapfold.ids import AttemptId
from mapfold.records.transactions import TransactionManager
from mapfold.shipping.job_package import get_loaded_job
from mapfold.task.bad_records import BadRecordHandler
from mapfold.task.named_outputs import NamedOutputs
from mapfold.task.progress_tracker import ProgressTracker
from mapfold.task.spec import JobSpec

if TYPE_CHECKING:
    from mapfold.jit.runner import FunctionHistory
    from mapfold.task.record_functions import CompilationTrigger


@dataclass
class RunningAttempt:
    """One attempt of a task, in the process that runs it.

    Attributes:
        scratch_directory: The directory for spills and sorted runs.
        work_directory: The directory for output files, which the committer publishes if `has_output_directory`.
        is_merged_on_node: Whether a cluster node merges the map's output with that of adjacent maps.
        has_side_files: Whether user code has requested `work_directory` or a named output.
        has_read_task_id: Whether user code has requested the task id, or a path that contains it.
        combined_pair_count: The number of pairs that a mapper has eliminated by combining before it emitted them.
        compilation_triggers: The input size of each record function, over all of its runs.
        function_histories: The compiled code and the statistics of each record function that the JIT has seen.
    """

    id: AttemptId
    job: JobSpec
    scratch_directory: Path
    work_directory: Path
    tracker: ProgressTracker
    bad_records: BadRecordHandler | None = None
    has_output_directory: bool = True
    is_merged_on_node: bool = False
    has_side_files: bool = False
    has_read_task_id: bool = False
    combined_pair_count: int = 0
    compilation_triggers: dict[Hashable, CompilationTrigger] = field(default_factory=dict)
    function_histories: dict[Hashable, FunctionHistory] = field(default_factory=dict)
    _generators: dict[bool, Random] = field(default_factory=dict)

    @property
    def counters(self) -> Counters:
        return self.tracker.counters

    @property
    def transactions(self) -> TransactionManager | None:
        return self.bad_records.transactions if self.bad_records else None

    def get_generator(self, is_combiner: bool) -> Random:
        """Return the task's random generator. A combiner has a separate one, since it runs any number of times."""
        if is_combiner not in self._generators:
            seed = get_loaded_job().random_seed + f"{self.id.task} {is_combiner}".encode()
            self._generators.setdefault(is_combiner, Random(seed))
        return self._generators[is_combiner]

    def get_output_directory(self) -> Path:
        """Return the directory for side files and named outputs, or raise if the job has none."""
        if not self.job.is_final_step:
            raise NonRetryableError(
                "only the last job of a chain has an output directory for side files and named outputs"
            )
        if not self.has_output_directory:
            raise NonRetryableError(
                "this output format has no output directory. To write only named outputs or side files, use `lazy`"
            )
        self.has_side_files = True
        return self.work_directory

    @cached_property
    def outputs(self) -> NamedOutputs:
        return NamedOutputs(self)
