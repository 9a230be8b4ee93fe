"""Stage the intermediate inputs that a step reads without map tasks: sorted runs, and the sides of broadcast joins."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from mapfold.fs.paths import parse_url
from mapfold.records.scratch_files import annotate_scratch_errors, open_scratch
from mapfold.shuffle.reader import Shuffle
from mapfold.shuffle.stored_runs import StoredRuns, read_stored_runs
from mapfold.task.operators import get_map_aggregator
from mapfold.task.spec import SIDE_INPUTS_DIRECTORY, JobSpec


def load_stored_runs(
    spec: JobSpec, source_index: int, part_paths: Sequence[str], is_readable_by_tasks: bool
) -> StoredRuns | None:
    """Return the intermediate `part_paths` as the sorted runs of a source of `spec`, or None if it needs map tasks."""
    code = spec.code
    has_default_order = not (code.sort_key or code.group_key or code.sort_values)
    has_key_ranges = spec.partition_count == 1 and spec.shuffle is Shuffle
    if not (is_readable_by_tasks and has_default_order and has_key_ranges) or spec.sources[source_index].mapper:
        return None
    if len(spec.sources) > 1 and get_map_aggregator(code) is not None:  # Maps would emit partial results.
        return None
    return read_stored_runs(part_paths, source_index, spec.conf)


def stage_side_inputs(part_paths: Mapping[str, Sequence[str]], job_directory: Path) -> dict[str, list[str]]:
    """Link the local `part_paths` of each side input into `job_directory`, and return `JobSpec.side_inputs`."""
    return {
        name: [_stage_part(path, job_directory, f"{input_index}-{part_index}") for part_index, path in enumerate(paths)]
        for input_index, (name, paths) in enumerate(part_paths.items())
    }


def _stage_part(path: str, job_directory: Path, file_name: str) -> str:
    """Return `path` if it is a URL, and otherwise the relative path of its link or copy in `job_directory`."""
    if parse_url(path):
        return path
    staged_path = job_directory / SIDE_INPUTS_DIRECTORY / file_name
    with open_scratch(path) as source, annotate_scratch_errors(job_directory):
        staged_path.parent.mkdir(exist_ok=True)
        try:
            os.link(path, staged_path)
        except OSError:
            with open(staged_path, "wb") as staged_file:
                shutil.copyfileobj(source, staged_file)
    return str(staged_path.relative_to(job_directory))
