"""The outputs and the statistics of the finished steps of a run, from which its results are built."""

import shutil
import time
from contextlib import closing
from pathlib import Path

from mapfold.conf import settings
from mapfold.conf.resources import get_worker_count
from mapfold.conf.secrets import mask_url_password
from mapfold.counters import get_bad_file_count, merge_counters
from mapfold.driver import bad_records, persistence
from mapfold.driver.fingerprints import add_input_version
from mapfold.driver.job_logger import JobLogger
from mapfold.driver.output_reader import RunOutputReader
from mapfold.driver.result import Result, StepResult
from mapfold.driver.step_executor import StepExecutor
from mapfold.driver.step_paths import StepCompletion
from mapfold.driver.step_recovery import PreviousJob
from mapfold.driver.stored_output import StoredOutput, has_parts
from mapfold.driver.submission import RunSubmission
from mapfold.errors import Failure
from mapfold.formats.bad_record_files import BAD_FILES_DIRECTORY
from mapfold.fs.paths import get_parent_path
from mapfold.history.store import EVENT_LOG_SUFFIX
from mapfold.ids import TaskId
from mapfold.scheduler import events
from mapfold.scheduler.job_state import JobStateMachine
from mapfold.stats import merge_compilation_notes, merge_profiles
from mapfold.task.spec import SIDE_INPUTS_DIRECTORY


class RunOutputs:
    """Records the finished steps of `submission`.

    Attributes:
        stored_outputs: The typed output of each finished step that has one, by index, also after its deletion.
    """

    def __init__(self, submission: RunSubmission) -> None:
        self.stored_outputs: dict[int, StoredOutput] = {}
        self._submission = submission
        self._graph = submission.graph
        self._step_results: dict[int, StepResult] = {}
        self._readers: dict[int, RunOutputReader] = {}

    def list_finished_steps(self) -> list[int]:
        return sorted(self._step_results)

    def compute_input_version(self, index: int) -> str:
        """Return the fingerprint of the data that the step at `index` reads."""
        origin_job_ids = {item: self.stored_outputs[item].origin_job_id for item in self._graph.steps[index].producers}
        return self._submission.inputs[index].compute_input_version(origin_job_ids)

    def prepare_commit(self, executor: StepExecutor) -> None:
        """Verify the inputs of the step of `executor`, and add the files that the driver writes to its output."""
        submission = self._submission
        step = executor.step
        definition = self._graph.steps[step.index]
        for output in self._list_input_outputs(step.index):
            with output.verify_files():
                pass
        bad_records.collect_bad_records(step, executor.state_machine.successful_attempts, submission.redactor)
        if get_bad_file_count(executor.state_machine.counters):
            list_path = step.paths.summary_directory / BAD_FILES_DIRECTORY / "files.jsonl"
            executor.bad_file_tracker.save_list(list_path, submission.redactor)
        if not step.is_temporary:
            bad_records.publish_bad_records(submission.list_lineage(step.index))
        if definition.output is None:
            completion = executor.describe_completion()
            step.paths.save_pickle(step.paths.completion_path, completion)
            self._add_stored_output(step.index, completion, step.job_id)
        if definition.persist_path is not None:
            persistence.stage_manifest(step, self.stored_outputs[step.index], submission.classes)

    def add_executed_step(self, executor: StepExecutor) -> None:
        """Record the step that `executor` has committed."""
        duration_s = time.monotonic() - executor.start_time
        self._add_step(executor.step.index, executor.state_machine, executor.list_tasks(), duration_s)

    def add_reused_step(self, index: int, job: PreviousJob) -> None:
        """Record the step at `index`, whose files were recovered from the finished `job`."""
        assert job.completion is not None
        self._add_stored_output(index, job.completion, job.origin_job_id)
        state_machine = job.state_machine
        reused_event = events.JobReused(job.origin_job_id, state_machine.counters, state_machine.reduce_count)
        fingerprints = add_input_version(self._submission.steps[index].fingerprints, self.compute_input_version(index))
        self._log_reuse(index, state_machine.job.map_count, fingerprints, reused_event)

    def add_persisted_step(self, index: int) -> None:
        """Record the step at `index`, whose directory is valid. Each of its parts counts as a reused task."""
        output = self.stored_outputs[index] = self._submission.persisted_outputs[index]
        part_count = len(output.part_sizes)
        reduce_count = part_count if self._submission.steps[index].spec.partition_count else 0
        reused_event = events.JobReused(output.origin_job_id, {}, reduce_count)
        self._log_reuse(index, part_count - reduce_count, events.JobFingerprints(), reused_event)

    def remove_step(self, index: int) -> None:
        """Forget the step at `index`, which will run again."""
        for records in self.stored_outputs, self._step_results, self._readers:
            records.pop(index, None)

    def save_manifest(self, index: int) -> None:
        """Record the committed files of the step at `index`, which a resumed run may then replace."""
        paths = self._submission.steps[index].paths
        manifest = self._readers[index].manifest
        if manifest is not None:
            paths.save_pickle(paths.manifest_path, manifest)

    def find_lost_inputs(self, index: int, failure: Failure, checks_files: bool) -> list[int]:
        """Return the producers of the step at `index` with a file in `failure` or, if `checks_files`, a missing one."""
        corrupt_directories = set(map(get_parent_path, failure.corrupt_outputs))
        has_corrupt_side = any(Path(directory).name == SIDE_INPUTS_DIRECTORY for directory in corrupt_directories)
        step = self._graph.steps[index]
        lost_indices = []
        for producer in step.producers:
            output = self.stored_outputs[producer]
            if (
                output.directory in corrupt_directories
                or (has_corrupt_side and producer in step.side_inputs.values())
                or (checks_files and not has_parts(output.directory, output.part_sizes, step.job.conf))
            ):
                lost_indices.append(producer)
        return lost_indices

    def build_results(self) -> dict[int, Result]:
        """Return the result of each step that has one, by index."""
        step_results = [self._step_results[index] for index in self.list_finished_steps()]
        counters = merge_counters(step_result.counters for step_result in step_results)
        duration_s = time.monotonic() - self._submission.start_time
        results = {}
        for index in filter(self._graph.has_result, sorted(self._readers)):
            reader = self._readers[index]
            step = self._graph.steps[index]
            results[index] = Result(
                output=step.output and mask_url_password(step.output),
                counters=counters,
                steps=step_results,
                seconds=duration_s,
                _output_format=self._submission.steps[index].spec.output_format,
                _read_pairs=reader.read_pairs,
                _read_bad_records=reader.read_bad_records,
                _stored_output=self.stored_outputs.get(index),
                _read_tables=reader.read_tables if step.row_limit is None else None,
            )
        return results

    def _list_input_outputs(self, index: int) -> list[StoredOutput]:
        producers = self._submission.inputs[index].all_producers
        return [self.stored_outputs[item] if isinstance(item, int) else item for item in producers]

    def _add_stored_output(self, index: int, completion: StepCompletion, origin_job_id: str) -> None:
        dependencies = completion.dependencies.union(
            self._submission.inputs[index].collect_file_dependencies(),
            *(output.dependencies for output in self._list_input_outputs(index)),
        )
        step = self._submission.steps[index]
        self.stored_outputs[index] = step.make_stored_output(completion.part_sizes, origin_job_id, dependencies)

    def _log_reuse(
        self, index: int, map_count: int, fingerprints: events.JobFingerprints, reused_event: events.JobReused
    ) -> None:
        submission = self._submission
        step = submission.steps[index]
        state_machine = JobStateMachine()
        with closing(JobLogger(submission.run_directory.history, step.job_id, submission.redactor)) as job_logger:
            for event in make_submitted_event(submission, index, map_count, fingerprints), reused_event:
                state_machine.handle_event(job_logger.record_event(event))
        shutil.rmtree(step.directory, ignore_errors=True)
        self._add_step(index, state_machine, [], 0.0)

    def _add_step(self, index: int, state_machine: JobStateMachine, tasks: list[TaskId], duration_s: float) -> None:
        submission = self._submission
        step = submission.steps[index]
        run_directory = submission.run_directory
        if not step.is_temporary:
            output = self.stored_outputs.get(index)
            part_names = step.get_part_names(tasks) if output is None else list(output.part_sizes)
            reader = self._readers[index] = RunOutputReader(step, run_directory, submission.classes, tasks, part_names)
            if output is not None:
                self.stored_outputs[index] = reader.adopt_output(output)
        recovered_types = [attempt.task.task_type for attempt in state_machine.recovered_attempts]
        self._step_results[index] = StepResult(
            job_id=step.job_id,
            name=state_machine.job.name,
            counters=state_machine.counters,
            maps=state_machine.job.map_count,
            reduces=state_machine.reduce_count,
            reused_maps=state_machine.job.map_count if state_machine.reuse_event else recovered_types.count("map"),
            reused_reduces=state_machine.reduce_count if state_machine.reuse_event else recovered_types.count("reduce"),
            failed_attempts=state_machine.failed_attempt_count,
            seconds=duration_s,
            note=state_machine.plan.note if state_machine.plan else None,
            profile=merge_profiles(success.stats for success in state_machine.successful_attempts),
            compilation=merge_compilation_notes(success.stats for success in state_machine.successful_attempts),
            event_log=run_directory.history.get_path(step.job_id, EVENT_LOG_SUFFIX)
            if run_directory.is_recorded
            else None,
        )


def make_submitted_event(
    submission: RunSubmission, index: int, map_count: int, fingerprints: events.JobFingerprints
) -> events.JobSubmitted:
    """Return the first event of the step at `index` of `submission`, which has `map_count` and `fingerprints`."""
    graph = submission.graph
    step = submission.steps[index]
    conf = step.spec.conf
    output_indices = graph.output_indices
    output_index = output_indices[0] if len(output_indices) == 1 else index
    return events.JobSubmitted(
        name=step.name,
        map_count=map_count,
        is_map_only=not step.spec.partition_count,
        slot_count=get_worker_count(conf),
        map_failure_limit=settings.MAP_ATTEMPTS.get_value(conf),
        reduce_failure_limit=settings.REDUCE_ATTEMPTS.get_value(conf),
        bad_record_limit=settings.BAD_RECORDS_MAX.get_value(conf),
        output=graph.steps[output_index].output and mask_url_password(submission.steps[output_index].output),
        run_id=submission.run_directory.record.run_id,
        step=index + 1,
        step_count=len(graph.steps),
        fingerprints=fingerprints,
        input_steps=tuple(producer + 1 for producer in graph.steps[index].producers),
    )
