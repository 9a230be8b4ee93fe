"""Match the steps of a run with the jobs of a previous run, by their code and the jobs that computed their inputs."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mapfold.conf.secrets import mask_url_password
from mapfold.driver.checkpoint import StepCheckpoint
from mapfold.driver.fingerprints import add_input_version
from mapfold.driver.step import RunStep
from mapfold.driver.step_paths import StepPaths
from mapfold.driver.step_recovery import READ_ERRORS, PreviousJob
from mapfold.driver.submission import RunSubmission
from mapfold.history.event_log import replay_events
from mapfold.history.run_records import RunRecord
from mapfold.scheduler.events import JobFingerprints
from mapfold.scheduler.job_state import JobStateMachine

logger = logging.getLogger(__name__)


def find_previous_jobs(submission: RunSubmission) -> dict[int, PreviousJob]:
    """Return the reusable jobs, by step index, of the previous run that has the most reusable steps and then tasks."""
    # The checkpoints of another record version are pickles that refer to modules of another release.
    records = [record for record in submission.previous_runs if record.has_scratch and record.is_current_version]
    no_jobs: dict[int, PreviousJob] = {}
    jobs = max((_match_jobs(submission, record) for record in records), key=_count_reusable, default=no_jobs)
    stale_reason = next((job.stale_reason for job in jobs.values() if job.stale_reason), None)
    if stale_reason:
        logger.warning("mapfold: warning: finished tasks run again: %s", mask_url_password(stale_reason))
    return jobs if any(_count_reusable(jobs)) else {}


def _count_reusable(jobs: dict[int, PreviousJob]) -> tuple[int, int]:
    """Return the number of steps that need not run, and the number of candidate tasks in the others."""
    has_output = any(job.has_output for job in jobs.values())
    finished_count = sum(job.completion is not None for job in jobs.values()) if has_output else 0
    return finished_count, sum(len(job.candidate_successes) for job in jobs.values())


def _match_jobs(submission: RunSubmission, record: RunRecord) -> dict[int, PreviousJob]:
    """Return the job of `record` that has the same map fingerprint as each step, by step index."""
    candidates: dict[str, dict[str, JobStateMachine]] = defaultdict(dict)
    for job_id in reversed(record.job_ids):
        with suppress(OSError, ValueError):
            state_machine = replay_events(submission.run_directory.shared_history.read_entries(job_id))
            candidates[state_machine.job.fingerprints.map][job_id] = state_machine
    origin_job_ids = {index: output.origin_job_id for index, output in submission.persisted_outputs.items()}
    output_keys = submission.run_directory.record.output_keys
    jobs = {}
    for index, step in enumerate(submission.steps):
        if index in origin_job_ids or not all(
            map(origin_job_ids.__contains__, submission.graph.steps[index].producers)
        ):
            continue
        input_version = submission.inputs[index].compute_input_version(origin_job_ids)
        fingerprints = add_input_version(step.fingerprints, input_version)
        matches = candidates[fingerprints.map]
        job_ids = [job_id for job_id in matches if record.output_keys.get(job_id) == output_keys.get(step.job_id)]
        if job_ids:
            _, job_id = max((_rank_match(matches[job_id], step, fingerprints), job_id) for job_id in job_ids)
            job = jobs[index] = PreviousJob(record, job_id, matches[job_id], step, fingerprints, submission.resolver)
            if job.has_same_inputs:
                del matches[job_id]
                if job.completion is not None:
                    origin_job_ids[index] = job.origin_job_id
                continue
        changed_job = _match_changed_job(submission, record, step, candidates, origin_job_ids)
        if changed_job is not None and (changed_job.candidate_successes or index not in jobs):
            jobs[index] = changed_job
    return jobs


def _match_changed_job(
    submission: RunSubmission,
    record: RunRecord,
    step: RunStep,
    candidates: Mapping[str, dict[str, JobStateMachine]],
    origin_job_ids: Mapping[int, str],
) -> PreviousJob | None:
    """Remove and return the job of `record` in `candidates` whose maps differ from `step`'s only in input files."""
    from mapfold.driver.file_recovery import ChangedInputJob  # Only a resumed run needs it.

    if step.row_limit is not None:  # Its maps may have stopped early, depending on the maps before them.
        return None
    inputs = submission.inputs[step.index]
    output_key = submission.run_directory.record.output_keys.get(step.job_id)
    for job_id in reversed(record.job_ids):
        with suppress(*READ_ERRORS):
            paths = StepPaths(Path(record.scratch_directory), job_id, record.shared_directory)
            version, non_file_version = StepCheckpoint(paths.directory).load_input_versions()
            if non_file_version != inputs.non_file_version or record.output_keys.get(job_id) != output_key:
                continue
            previous_fingerprints, fingerprints = (
                add_input_version(step.fingerprints, item.compute_input_version(origin_job_ids))
                for item in (replace(inputs, version=version), inputs)
            )
            state_machine = candidates.get(previous_fingerprints.map, {}).get(job_id)
            if state_machine is not None and state_machine.job.step == step.index + 1:
                del candidates[previous_fingerprints.map][job_id]
                return ChangedInputJob(
                    record, job_id, state_machine, step, fingerprints, submission.resolver, previous_fingerprints
                )
    return None


def _rank_match(state_machine: JobStateMachine, step: RunStep, fingerprints: JobFingerprints) -> tuple[bool, bool]:
    """Rank a job among those with the map fingerprint of `step`, since steps can differ in only their reducers."""
    return state_machine.job.fingerprints == fingerprints, state_machine.job.step == step.index + 1
