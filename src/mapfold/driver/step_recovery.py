"""Recover the output or the finished tasks of one job of a previous run.

Recovered files are moved into the new run's directories. Each run's event log and scratch directory are therefore
self-contained, and a surviving worker of the previous run cannot write anything that the new run reads.
"""

import logging
import os
import pickle
import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from mapfold.commit.base import Committer
from mapfold.commit.file_committer import FileCommitter
from mapfold.conf import settings
from mapfold.counters import get_bad_file_count, get_bad_record_count
from mapfold.dependencies.base import Dependency, LocalPath, RemoteFile
from mapfold.driver.bad_records import is_bad_record_file_complete
from mapfold.driver.checkpoint import StepCheckpoint
from mapfold.driver.dependencies import DependencyResolver, describe_first_change
from mapfold.driver.step import RunStep
from mapfold.driver.step_paths import StepCompletion, StepPaths
from mapfold.driver.stored_output import has_parts
from mapfold.errors import InputError
from mapfold.formats.intermediate import IntermediateInputFormat
from mapfold.fs.paths import get_base_name, get_parent_path, join_path
from mapfold.history.run_records import RunRecord
from mapfold.ids import TASK_TYPES, AttemptId, TaskType
from mapfold.scheduler import events
from mapfold.scheduler.job_state import JobState, JobStateMachine
from mapfold.task.spec import MapInput, TaskOutput, get_attempt_directory

if TYPE_CHECKING:
    from mapfold.driver.shuffle_recovery import ShuffleRecovery

logger = logging.getLogger(__name__)

# Reading a previous run's scratch files raises these after a crash, or after a cleanup of temporary files.
READ_ERRORS = OSError, EOFError, pickle.UnpicklingError


class StepRecovery(NamedTuple):
    """The `started_event` of a step, which lists its recovered attempts, and the `outputs` of those attempts."""

    started_event: events.JobStarted = events.JobStarted()
    outputs: Mapping[AttemptId, TaskOutput] = {}


class PreviousJob:
    """The job `job_id` of the run `record`, whose map fingerprint is that of the current `step` and its `fingerprints`.

    Attributes:
        state_machine: The final state of the job.
        previous_fingerprints: The fingerprints of the current step's code with the input of the job.
        has_same_inputs: Whether all input files of the job are unchanged.
        stale_reason: The reason that results with a matching fingerprint cannot be reused, if any.
        completion: The parts and the dependencies of the job, if it has finished and is valid as a whole.
    """

    def __init__(
        self,
        record: RunRecord,
        job_id: str,
        state_machine: JobStateMachine,
        step: RunStep,
        fingerprints: events.JobFingerprints,
        resolver: DependencyResolver,
        previous_fingerprints: events.JobFingerprints | None = None,
    ) -> None:
        self.state_machine = state_machine
        self.fingerprints = fingerprints
        self.previous_fingerprints = previous_fingerprints or fingerprints
        self.stale_reason: str | None = None
        self._record = record
        self._step = step
        self._resolver = resolver
        self._paths = StepPaths(Path(record.scratch_directory), job_id, record.shared_directory)
        self.has_same_inputs = False
        self.completion: StepCompletion | None = None
        with suppress(*READ_ERRORS):
            self.has_same_inputs = self._check_inputs()
            self.completion = self._load_completion()

    @property
    def origin_job_id(self) -> str:
        """The id of the job that computed the output, which may precede the previous run."""
        reuse_event = self.state_machine.reuse_event
        return reuse_event.origin_job_id if reuse_event else self._paths.job_id

    @cached_property
    def has_output(self) -> bool:
        """Whether the output of the finished job is intact, and can be moved into the current run."""
        directory = self._paths.output
        return (
            self.completion is not None
            and self._paths.can_move_output(self._step.paths)
            and has_parts(directory, self.completion.part_sizes, self._step.spec.conf)
            and (self._paths.shared_directory is not None or not _has_stub(directory, self.completion.part_sizes))
        )

    @cached_property
    def candidate_successes(self) -> list[events.AttemptSucceeded]:
        """The successful attempts whose checkpoints are intact and whose dependencies are unchanged."""
        candidates: list[events.AttemptSucceeded] = []
        for task_type in TASK_TYPES if self.has_same_inputs else ():
            successes, dependencies = self._load_successes(task_type)
            # One change invalidates all `successes`, since attempts in one worker can share cached data.
            if successes and not self._check_dependencies(dependencies, get_user_code(self._step, task_type)):
                break
            candidates += successes
        return candidates

    def recover_step(self, is_output_needed: bool) -> None:
        """Move the summary of the finished job into the current run, and its output if `is_output_needed`."""
        paths = self._step.paths
        shutil.rmtree(paths.summary_directory)
        shutil.move(self._paths.summary_directory, paths.summary_directory)
        if is_output_needed:
            self._paths.move_output(paths, self._step.spec.conf)

    def recover_tasks(self, planned_inputs: Sequence[MapInput]) -> StepRecovery:
        """Move the reusable attempts into the current run, whose `planned_inputs` the previous splits then replace."""
        if not self.candidate_successes:
            return StepRecovery()
        previous_checkpoint = StepCheckpoint(self._paths.directory)
        checkpoint = StepCheckpoint(self._step.directory)
        try:
            map_inputs, input_order = previous_checkpoint.load_map_inputs()
            map_inputs = self._relocate_map_inputs(map_inputs, planned_inputs)
            digest, key_ranges = previous_checkpoint.load_plan()
            previous_committer = self._record.load_committer(self._paths.job_id)
        except Exception as error:  # The committer's class may have been renamed.
            logger.debug("%s: cannot use the checkpoint: %s", self._paths.job_id, type(error).__name__)
            return StepRecovery()
        checkpoint.save_map_inputs(map_inputs, input_order)
        plan = self.state_machine.plan
        has_same_reducer = self.state_machine.job.fingerprints.reduce == self.fingerprints.reduce
        is_plan_valid = plan is not None and plan.digest == digest and has_same_reducer
        shuffle_recovery = self._recover_shuffle() if self._step.is_remote else None
        intact_attempts = shuffle_recovery.intact_attempts if shuffle_recovery else set()
        outputs = {}
        for success in self.candidate_successes:
            attempt = success.attempt
            if attempt.task.task_type == "reduce" and not is_plan_valid:
                continue
            with suppress(*READ_ERRORS):
                output = previous_checkpoint.load_output(attempt)
                has_runs = attempt in intact_attempts or self._has_local_runs(output)
                if has_runs and self._try_recover_output(attempt, output, previous_committer):
                    previous_directory = get_attempt_directory(previous_checkpoint.directory, attempt)
                    shutil.move(previous_directory, get_attempt_directory(checkpoint.directory, attempt))
                    outputs[attempt] = checkpoint.load_output(attempt)
        if shuffle_recovery:
            shuffle_recovery.save_records(outputs)
        if is_plan_valid:
            checkpoint.save_plan(digest, key_ranges)
        logger.debug(
            "%s: recovered %d attempts, reduce plan valid: %s", self._paths.job_id, len(outputs), is_plan_valid
        )
        recovered_successes = tuple(success for success in self.candidate_successes if success.attempt in outputs)
        return StepRecovery(events.JobStarted(recovered_successes, plan if is_plan_valid else None), outputs)

    def _check_inputs(self) -> bool:
        return self._check_dependencies(pickle.loads(self._paths.input_versions_path.read_bytes()))

    def _load_completion(self) -> StepCompletion | None:
        step = self._step
        state_machine = self.state_machine
        is_match = (
            self.has_same_inputs
            and step.output == step.paths.output
            and not step.spec.is_final_step
            and state_machine.state is JobState.SUCCEEDED
            and state_machine.job.fingerprints == self.fingerprints
            and get_bad_record_count(state_machine.counters) <= settings.BAD_RECORDS_MAX.get_value(step.spec.conf)
            and get_bad_file_count(state_machine.counters) <= settings.BAD_FILES_MAX.get_value(step.spec.conf)
        )
        if not is_match:
            return None
        completion: StepCompletion = pickle.loads(self._paths.completion_path.read_bytes())
        return completion if self._check_dependencies(completion.dependencies, get_user_code(step, "reduce")) else None

    def _relocate_map_inputs(self, pickled_inputs: list[bytes], planned_inputs: Sequence[MapInput]) -> list[bytes]:
        """Return `pickled_inputs` with each intermediate file in the directory that it has in `planned_inputs`."""
        sources = self._step.spec.sources
        if not any(isinstance(source.format, IntermediateInputFormat) for source in sources):
            return pickled_inputs
        directories = {item.source_index: get_parent_path(item.splits[0].path) for item in planned_inputs}
        map_inputs: list[MapInput] = list(map(pickle.loads, pickled_inputs))
        if {map_input.source_index for map_input in map_inputs} != directories.keys():
            raise ValueError("one run merges a sorted input that the other reads with map tasks")
        return [
            pickle.dumps(_relocate_splits(map_input, directories[map_input.source_index]))
            if isinstance(sources[map_input.source_index].format, IntermediateInputFormat)
            else pickled_input
            for map_input, pickled_input in zip(map_inputs, pickled_inputs, strict=True)
        ]

    def _load_successes(self, task_type: TaskType) -> tuple[list[events.AttemptSucceeded], set[Dependency]]:
        """Return the successes of `task_type` whose checkpoints are intact, and their dependencies."""
        checkpoint = StepCheckpoint(self._paths.directory)
        successes = []
        dependencies: set[Dependency] = set()
        for success in self.state_machine.successful_attempts:
            if success.attempt.task.task_type != task_type:
                continue
            if not get_attempt_directory(checkpoint.directory, success.attempt).exists():
                continue
            if not is_bad_record_file_complete(checkpoint.directory, success):
                continue
            with suppress(*READ_ERRORS):
                attempt_dependencies = checkpoint.load_output(success.attempt).dependencies
                if attempt_dependencies is not None:
                    successes.append(success)
                    dependencies |= attempt_dependencies
        return successes, dependencies

    def _recover_shuffle(self) -> ShuffleRecovery:
        from mapfold.driver.shuffle_recovery import ShuffleRecovery  # A local run does not need the cluster's modules.

        candidates = {success.attempt for success in self.candidate_successes}
        return ShuffleRecovery(self._paths.directory, self._step.directory, candidates, self._step.spec.conf)

    def _has_local_runs(self, output: TaskOutput) -> bool:
        """Return whether any sorted runs of `output` are complete local files. A cluster's nodes cannot read those."""
        return all(
            not self._step.is_remote and run.is_local and os.path.getsize(run.path) == run.size_bytes
            for run in output.runs
        )

    def _try_recover_output(self, attempt: AttemptId, output: TaskOutput, previous_committer: Committer | None) -> bool:
        """Transfer the files of `output` to the current committer. Return False if `attempt` must be re-executed."""
        if not output.files:
            return True
        if previous_committer is None or not self._can_adopt_files(attempt, output, previous_committer):
            return False
        return self._step.spec.committer.adopt_task(previous_committer, str(attempt), output.files)

    def _can_adopt_files(self, attempt: AttemptId, output: TaskOutput, previous_committer: Committer | None) -> bool:
        """Return whether the files of the `output` of `attempt` have the current format, and are not stubs."""
        return self.state_machine.job.fingerprints.files == self.previous_fingerprints.files and not (
            isinstance(previous_committer, FileCommitter)
            and previous_committer.is_driver_local
            and _has_stub(join_path(previous_committer.staging, str(attempt)), output.files)
        )

    def _check_dependencies(self, dependencies: Collection[Dependency], code: object = None) -> bool:
        """Return whether the `dependencies` of `code` are unchanged, and record the first change in `stale_reason`."""
        change = describe_first_change(dependencies, self._step.spec, code)
        if change is None:
            try:
                self._resolver.verify_not_overwritten(_list_opened_paths(dependencies))
            except InputError as error:
                change = str(error)
        self.stale_reason = self.stale_reason or change
        return change is None


def _has_stub(directory: str, names: Iterable[str]) -> bool:
    """Return whether one of the files `names` in the local `directory` has its data in a closed cluster backend."""
    from mapfold.backends.cluster.retained_files import is_stub

    return any(is_stub(join_path(directory, name)) for name in names)


def get_user_code(step: RunStep, task_type: TaskType) -> object:
    """Return the user's callables and formats that tasks of `task_type` depend on."""
    code = step.spec.code._replace(reducer=None) if task_type == "map" else step.spec.code
    return step.spec.sources, code


def _list_opened_paths(dependencies: Collection[Dependency]) -> list[str]:
    return [
        dependency.path
        for dependency in dependencies
        if isinstance(dependency, RemoteFile)
        or (isinstance(dependency, LocalPath) and dependency.is_opened and dependency.path_exists)
    ]


def _relocate_splits(map_input: MapInput, directory: str) -> MapInput:
    splits = [replace(split, path=join_path(directory, get_base_name(split.path))) for split in map_input.splits]
    return map_input._replace(splits=splits)
