"""Recover the finished maps of a previous job whose input files have since been replaced, removed or added to."""

import logging
import pickle
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from msgspec.structs import replace

from mapfold.commit.base import Committer
from mapfold.commit.file_committer import FileCommitter
from mapfold.commit.output_store import OutputStore
from mapfold.dependencies.base import UntrackedRead
from mapfold.driver.bad_files import mark_bad_files
from mapfold.driver.checkpoint import StepCheckpoint
from mapfold.driver.map_replanner import replan_maps
from mapfold.driver.step_paths import StepCompletion
from mapfold.driver.step_recovery import READ_ERRORS, PreviousJob, StepRecovery, get_user_code
from mapfold.fs.paths import join_path
from mapfold.fs.versions import is_unchanged
from mapfold.ids import AttemptId, TaskId
from mapfold.scheduler import events
from mapfold.scheduler.job_state import JobState
from mapfold.task.spec import MapInput, TaskOutput, get_attempt_directory

logger = logging.getLogger(__name__)


class ChangedInputJob(PreviousJob):
    """A previous job that differs from the current step in some input files. All of its reduces run again."""

    @cached_property
    def candidate_successes(self) -> list[events.AttemptSucceeded]:
        """The successful maps whose checkpoints are intact, and whose input files and dependencies are unchanged."""
        successes, dependencies = self._load_successes("map")
        if not successes or not self._check_dependencies(dependencies, get_user_code(self._step, "map")):
            return []
        try:
            map_inputs = list(map(pickle.loads, StepCheckpoint(self._paths.directory).load_map_inputs()[0]))
            versions = {path: version for map_input in map_inputs for path, version in map_input.versions.items()}
            conf = self._step.spec.conf
            changed_paths = {path for path, version in versions.items() if not is_unchanged(path, version, conf)}
        except Exception as error:  # The class of a split may have been renamed.
            logger.debug("%s: cannot compare the input files: %s", self._paths.job_id, type(error).__name__)
            return []
        return [item for item in successes if changed_paths.isdisjoint(map_inputs[item.attempt.task.index].versions)]

    def recover_tasks(self, planned_inputs: Sequence[MapInput]) -> StepRecovery:
        """Plan the records of `planned_inputs` around the reusable maps, and move those into the current run."""
        successes = {success.attempt.task.index: success for success in self.candidate_successes}
        if not successes:
            return StepRecovery()
        try:
            pickled_inputs, input_order = StepCheckpoint(self._paths.directory).load_map_inputs()
            previous_inputs = list(map(pickle.loads, self._relocate_map_inputs(pickled_inputs, planned_inputs)))
            previous_committer = self._record.load_committer(self._paths.job_id)
        except Exception as error:  # The committer's class may have been renamed.
            logger.debug("%s: cannot use the checkpoint: %s", self._paths.job_id, type(error).__name__)
            return StepRecovery()
        finished_inputs: dict[int, MapInput] = {index: previous_inputs[index] for index in successes}
        maps = replan_maps(planned_inputs, [previous_inputs[index] for index in input_order], finished_inputs)
        marked_inputs = *planned_inputs, *finished_inputs.values()
        bad_files = {path: bad_file for item in marked_inputs for path, bad_file in item.bad_files.items()}
        map_inputs = [mark_bad_files(item.map_input, bad_files) for item in maps]
        task_indices = self._step.save_map_inputs(map_inputs)
        checkpoint = StepCheckpoint(self._paths.directory)
        new_attempts = {}
        for (_, previous_index), map_input, task_index in zip(maps, map_inputs, task_indices, strict=True):
            if previous_index is None or map_input.bad_files != finished_inputs[previous_index].bad_files:
                continue
            attempt = successes[previous_index].attempt
            with suppress(*READ_ERRORS):
                if task_index == previous_index or not self._may_contain_task_id(checkpoint.load_output(attempt)):
                    new_attempts[attempt] = AttemptId(TaskId("map", task_index), attempt.number)
        outputs = self._recover_maps(new_attempts, task_indices, previous_committer)
        recovered_successes = tuple(
            replace(successes[previous_attempt.task.index], attempt=attempt)
            for previous_attempt, attempt in new_attempts.items()
            if attempt in outputs
        )
        return StepRecovery(events.JobStarted(recovered_successes), outputs)

    def _load_completion(self) -> StepCompletion | None:
        return None

    def _check_inputs(self) -> bool:
        return False

    def _recover_maps(
        self,
        new_attempts: Mapping[AttemptId, AttemptId],
        input_order: Sequence[int],
        previous_committer: Committer | None,
    ) -> dict[AttemptId, TaskOutput]:
        """Recover each key of `new_attempts` as its value, and return the outputs by their new ids.

        `input_order` has the task indices of all maps of the current step.
        """
        shuffle_recovery = self._recover_shuffle() if self._step.is_remote else None
        if shuffle_recovery:
            shuffle_recovery.renumber_attempts(new_attempts, input_order)
        intact_attempts = shuffle_recovery.intact_attempts if shuffle_recovery else set()
        outputs = {}
        for previous_attempt, attempt in new_attempts.items():
            with suppress(*READ_ERRORS):
                output = self._recover_map(previous_attempt, attempt, previous_committer, attempt in intact_attempts)
                if output is not None:
                    outputs[attempt] = output
        if shuffle_recovery:
            shuffle_recovery.save_records(outputs)
        return outputs

    def _recover_map(
        self,
        previous_attempt: AttemptId,
        attempt: AttemptId,
        previous_committer: Committer | None,
        has_shared_runs: bool,
    ) -> TaskOutput | None:
        """Make the files of `previous_attempt` those of `attempt`, and return its output, or None if it must rerun."""
        output = StepCheckpoint(self._paths.directory).load_output(previous_attempt)
        if not (has_shared_runs or self._has_local_runs(output)):
            return None
        if isinstance(previous_committer, FileCommitter) and self._has_committed_parts(previous_committer):
            self._restage_parts(previous_attempt, output)
        committer = self._step.spec.committer
        if output.files and attempt != previous_attempt:
            new_names = {name: _rename_part(name, previous_attempt.task, attempt.task) for name in output.files}
            is_recovered = (
                isinstance(committer, FileCommitter)
                and self._can_adopt_files(previous_attempt, output, previous_committer)
                and committer.adopt_renumbered_task(
                    previous_committer, str(previous_attempt), str(attempt), output.files, new_names
                )
            )
            output = output._replace(files={new_names[name]: size for name, size in output.files.items()})
        else:
            is_recovered = self._try_recover_output(attempt, output, previous_committer)
        if not is_recovered:
            return None
        checkpoint = StepCheckpoint(self._step.directory)
        shutil.move(
            get_attempt_directory(self._paths.directory, previous_attempt),
            get_attempt_directory(checkpoint.directory, attempt),
        )
        checkpoint.save_output(attempt, output._replace(runs=[run._replace(attempt=attempt) for run in output.runs]))
        return checkpoint.load_output(attempt)

    def _has_committed_parts(self, previous_committer: FileCommitter) -> bool:
        """Return whether `previous_committer` has published an intermediate output whose parts can be moved."""
        return (
            self.state_machine.state is JobState.SUCCEEDED
            and previous_committer.location == self._paths.output
            and self._paths.can_move_output(self._step.paths)
        )

    def _restage_parts(self, attempt: AttemptId, output: TaskOutput) -> None:
        """Move the published files of `output` back to the staging directory of `attempt`, where they are adopted."""
        store = OutputStore(self._paths.output, self._paths.job_id, self._step.spec.conf)
        for name in output.files:
            store.transfer_file(join_path(store.location, name), store.get_staging_path(f"{attempt}/{name}"))

    def _may_contain_task_id(self, output: TaskOutput) -> bool:
        """Return whether user code could have made the content of `output` depend on the index of its task."""
        spec = self._step.spec
        output_formats = spec.output_format, *spec.named_formats.values()
        has_user_writer = any(not type(item).__module__.startswith("mapfold.") for item in output_formats)
        return (
            output.has_read_task_id
            or (has_user_writer and bool(output.files))
            # A subprocess, such as a Streaming program, has the id in its environment.
            or any(isinstance(dependency, UntrackedRead) for dependency in output.dependencies or ())
        )


def _rename_part(name: str, previous_task: TaskId, task: TaskId) -> str:
    """Return the output file `name` of `previous_task` with the index of `task` in its last part name."""
    return re.sub(rf"^(.*-){previous_task.index:05d}(?![0-9])", rf"\g<1>{task.index:05d}", name, flags=re.DOTALL)
