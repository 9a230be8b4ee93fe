"""Stage a step once its inputs exist: plan its map tasks, and size its buffers for the real input."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mapfold.backends.base import Backend, RetainingBackend
from mapfold.conf.resources import compute_worker_budget
from mapfold.driver.checkpoint import StepCheckpoint
from mapfold.driver.input_planner import PlannedInputs, Producer
from mapfold.driver.map_planner import combine_small_splits
from mapfold.driver.step import RunStep
from mapfold.driver.stored_inputs import load_stored_runs, stage_side_inputs
from mapfold.driver.stored_output import StoredOutput
from mapfold.records.scratch_files import annotate_scratch_errors
from mapfold.shipping.job_package import append_job_fields
from mapfold.task.spec import JOB_FILE, MapInput


def stage_step(
    step: RunStep, inputs: PlannedInputs, step_outputs: Mapping[int, StoredOutput], backend: Backend
) -> tuple[RunStep, list[MapInput]]:
    """Complete the job package of `step`, and return the staged step with the input of each map task, in input order.

    `step_outputs` has the output of each step that `inputs` refers to, by index.
    """

    def get_output(producer: Producer) -> StoredOutput:
        return step_outputs[producer] if isinstance(producer, int) else producer

    StepCheckpoint(step.directory).save_input_versions(inputs.version, inputs.non_file_version)
    spec = step.spec
    map_inputs = list(inputs.map_inputs)
    input_bytes = sum(split.length for split in inputs.splits)
    stored_runs = {}
    for source_index, producer in inputs.producers.items():
        output = get_output(producer)
        input_bytes += sum(output.part_sizes.values())
        source = spec.sources[source_index]
        if source_index not in inputs.transformed_sources:
            runs = load_stored_runs(spec, source_index, output.paths, not (step.is_remote and output.is_driver_local))
            if runs is not None:
                stored_runs[source_index] = runs
                continue
        splits = source.format.splits(output.paths, spec.conf)
        map_inputs += [MapInput(source_index, group) for group in combine_small_splits(splits, source, spec.conf)]
    map_inputs.sort(key=lambda map_input: map_input.source_index)
    side_outputs = {name: get_output(producer) for name, producer in inputs.side_producers.items()}
    if isinstance(backend, RetainingBackend):  # Local side inputs are sent with the job, so they cannot be stubs.
        backend.download_files(path for side in side_outputs.values() if side.is_driver_local for path in side.paths)
    fields: dict[str, Any] = {
        "budget": compute_worker_budget(spec.conf, input_bytes),
        "row_limit": step.row_limit,
        "stored_runs": stored_runs,
        "side_inputs": stage_side_inputs({name: side.paths for name, side in side_outputs.items()}, step.directory),
    }
    with annotate_scratch_errors(step.directory):
        append_job_fields(step.directory / JOB_FILE, fields)
    return replace(step, spec=replace(spec, **fields)), map_inputs
