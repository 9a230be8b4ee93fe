"""Validate the outputs of a graph against each other, and identify them across runs."""

import os
import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from mapfold.conf import settings
from mapfold.conf.secrets import mask_url_password
from mapfold.driver.step_paths import StepPaths
from mapfold.errors import InputError, ValidationError
from mapfold.formats import registry
from mapfold.formats.intermediate import IntermediateOutputFormat
from mapfold.formats.output import FileOutputFormat, OutputFormat
from mapfold.fs.paths import find_first_inside, resolve_path
from mapfold.history.run_records import RunRecord
from mapfold.plan.graph import JobGraph
from mapfold.shuffle.stored_runs import SortedIntermediateFormat
from mapfold.udf.fingerprint import compute_fingerprint


def resolve_output_format(graph: JobGraph, index: int) -> OutputFormat:
    """Return the output format of the step at `index`, which must store files if its lineage skips bad records."""
    step = graph.steps[index]
    if step.output is None:
        return SortedIntermediateFormat() if step.is_sorted else IntermediateOutputFormat()
    output_format = registry.resolve_output_format(step.job.output_format)
    if not isinstance(output_format, FileOutputFormat) and any(
        settings.BAD_RECORDS_MAX.get_value(graph.steps[ancestor].job.conf) for ancestor in graph.list_lineage(index)
    ):
        raise ValidationError(
            f"{settings.BAD_RECORDS_MAX.name} needs an output directory for the skipped records, "
            f"but {type(output_format).__name__} writes no files"
        )
    return output_format


def compute_output_keys(graph: JobGraph, formats: Sequence[OutputFormat]) -> dict[int, str]:
    """Return the digest that identifies each output of `graph`, by step index. Raise if two are equal."""
    indices_by_key: dict[str, int] = {}
    for index, step in enumerate(graph.steps):
        if step.output is not None:
            key = compute_fingerprint(mask_url_password(formats[index].identity(step.output, step.job.conf)))
            if indices_by_key.setdefault(key, index) != index:
                raise ValidationError(f"two steps write to {step.output}. Give each output its own location")
    return {index: key for key, index in indices_by_key.items()}


def compute_run_key(graph: JobGraph, output_keys: Mapping[int, str]) -> str:
    """Return the least of `output_keys`, or else a digest of the working directory and the job names of `graph`."""
    if output_keys:
        return min(output_keys.values())
    return compute_fingerprint(os.getcwd(), [settings.JOB_NAME.get_value(conf) for conf in graph.confs])


def resolve_directories(graph: JobGraph, formats: Sequence[OutputFormat]) -> dict[int, str]:
    """Return each directory that `graph` creates, by step index. Raise if one is in another, or in another's input."""
    directories = {}
    for index, step in enumerate(graph.steps):
        location = step.persist_path if step.output is None else step.output
        if location is not None and isinstance(formats[index], FileOutputFormat):
            directories[index] = formats[index].identity(location, step.job.conf)
    for index, directory in directories.items():
        inner_directory = find_first_inside(directory, [directories[other] for other in directories if other != index])
        if inner_directory:
            raise ValidationError(f"the output {inner_directory} is inside the output {directory} of the same run")
        for input_path in _list_unrelated_inputs(graph, index):
            if find_first_inside(input_path, [directory]):
                raise ValidationError(f"the output {directory} is inside {input_path}, which another step reads")
    return directories


def _list_unrelated_inputs(graph: JobGraph, index: int) -> set[str]:
    """Return the input paths of `graph` that the step at `index` is not computed from."""
    lineage = set(graph.list_lineage(index))
    other_indices = set(range(len(graph.steps))) - lineage
    if not other_indices:
        return set()
    return set(_iter_input_paths(graph, other_indices)) - set(_iter_input_paths(graph, lineage))


def _iter_input_paths(graph: JobGraph, indices: set[int]) -> Iterator[str]:
    for index in indices:
        step = graph.steps[index]
        for source in step.sources:
            for location in getattr(source, "locations", None) or ():
                with suppress(TypeError, ValueError):  # The location of a database, or of a user's format.
                    yield resolve_path(location, step.job.conf)


def is_committed_by(output_key: str, previous_runs: Sequence[RunRecord]) -> bool:
    """Return whether one of the unfinished `previous_runs` committed the output `output_key`, which is unchanged."""
    for record in previous_runs:
        for job_id, key in record.output_keys.items():
            if key == output_key and record.has_scratch and record.is_current_version:
                manifest_path = StepPaths(Path(record.scratch_directory), job_id).manifest_path
                with suppress(OSError, EOFError, pickle.UnpicklingError, InputError):
                    manifest = pickle.loads(manifest_path.read_bytes())
                    manifest.verify_files(lambda components: True)
                    if not manifest.is_partial:  # Otherwise the directory also has the partitions of other jobs.
                        return True
    return False
