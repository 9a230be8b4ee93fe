"""One job of a graph, staged in its scratch directory."""

import io
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from mapfold.commit.base import Committer, DriverForwardingCommitter
from mapfold.commit.file_committer import FileCommitter
from mapfold.conf import settings
from mapfold.conf.class_loading import load_class
from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import compute_worker_budget
from mapfold.conf.settings.streaming import MAPS_IN_ORDER
from mapfold.dependencies.base import Dependency
from mapfold.driver.checkpoint import StepCheckpoint
from mapfold.driver.fingerprints import add_input_version, compute_code_fingerprints
from mapfold.driver.step_paths import StepPaths
from mapfold.driver.stored_output import StoredOutput
from mapfold.formats.delegating_output import resolve_file_format
from mapfold.formats.hadoop import declared_classes
from mapfold.formats.multi_writer import validate_output_name
from mapfold.formats.output import FileOutputFormat, OutputFormat
from mapfold.fs.paths import parse_url
from mapfold.history.run_records import COMMITTER_FILE
from mapfold.ids import TaskId
from mapfold.plan.graph import JobGraph
from mapfold.records.pickling import dumps
from mapfold.records.scratch_files import annotate_scratch_errors
from mapfold.scheduler.events import JobFingerprints
from mapfold.shipping.distributed_cache import stage_files
from mapfold.shipping.job_package import pack_job
from mapfold.shipping.job_pickler import JobPickler
from mapfold.shuffle.reader import Shuffle
from mapfold.task.operators import find_reducer_state
from mapfold.task.spec import JOB_FILE, InputSource, JobSpec, MapInput
from mapfold.udf.fingerprint import compute_fingerprint
from mapfold.udf.partitioners import TotalOrderPartitioner


@dataclass(frozen=True)
class RunStep:
    """One job of a run.

    Attributes:
        index: The step's index in its graph.
        name: The job's name.
        spec: The code, formats and settings that the tasks receive.
        paths: The locations of the step's files.
        output: The location at which the committer publishes.
        statefulness_reason: The reason that the reducer may be stateful, or None if it is stateless.
        fingerprints: The fingerprints of the code and settings, without the input version.
        is_remote: Whether the tasks run on machines that share no disk with the driver.
        key: The fingerprint of the code and the inputs of the step's lineage, or None if an input has no version.
        row_limit: The number of leading rows that the output consists of, or None for all.
        is_temporary: Whether the output is only for other steps of the run.
    """

    index: int
    name: str
    spec: JobSpec
    paths: StepPaths
    output: str
    statefulness_reason: str | None
    fingerprints: JobFingerprints
    is_remote: bool
    key: str | None
    row_limit: int | None
    is_temporary: bool

    @property
    def job_id(self) -> str:
        return self.paths.job_id

    @property
    def directory(self) -> Path:
        return self.paths.directory

    @property
    def is_output_forwarded(self) -> bool:
        """Whether the output files of its tasks must be transferred to the driver's machine."""
        return self.is_remote and self.spec.committer.is_driver_local

    @property
    def staging_directory(self) -> str | None:
        """The directory that its tasks write their output to, if that is a local path."""
        committer = self.spec.committer
        if not isinstance(committer, FileCommitter) or self.is_output_forwarded or parse_url(committer.location):
            return None
        return committer.staging

    def get_part_names(self, tasks: Sequence[TaskId]) -> list[str]:
        """Return the part names of those `tasks` that write the main output."""
        task_type = "reduce" if self.spec.partition_count else "map"
        return [self.spec.get_part_name(task) for task in tasks if task.task_type == task_type]

    def make_stored_output(
        self, part_sizes: Mapping[str, int], origin_job_id: str, dependencies: frozenset[Dependency]
    ) -> StoredOutput:
        """Describe the parts that the job `origin_job_id` computed for this step. See `StoredOutput`."""
        is_driver_local = self.spec.committer.is_driver_local
        return StoredOutput(
            self.output, part_sizes, origin_job_id, self.key, dependencies, self.row_limit, is_driver_local
        )

    def set_up_committer(self) -> None:
        """Call `setup_job`, and save the committer before and after, for cleanup after a crash at any point."""
        self._save_committer()
        self.spec.committer.setup_job()
        self._save_committer()

    def save_job(self, classes: dict[str, type], aliases: Sequence[tuple[str, str]]) -> None:
        """Write the job package for the workers, with the value `classes` and the `aliases` of previous runs."""
        committer = DriverForwardingCommitter() if self.is_output_forwarded else self.spec.committer
        spec = replace(self.spec, committer=committer, is_remote=self.is_remote)
        source_objects = chain.from_iterable((source.format, source.mapper) for source in spec.sources)
        user_objects = [*spec.code, *source_objects, spec.output_format, spec.committer, spec.shuffle]
        package = pack_job(spec, [item for item in user_objects if item is not None], classes, aliases, self.is_remote)
        with annotate_scratch_errors(self.directory):
            (self.directory / JOB_FILE).write_bytes(package)

    def save_map_inputs(self, map_inputs: Sequence[MapInput]) -> list[int]:
        """Assign task indices to `map_inputs`, which are in input order, checkpoint them, and return the indices."""
        # Hadoop numbers the longest split first, which the part names of a map-only job expose.
        input_indices = list(range(len(map_inputs)))
        if self.row_limit is None and not MAPS_IN_ORDER.get_value(self.spec.conf):
            input_indices.sort(key=lambda index: -sum(split.length for split in map_inputs[index].splits))
        input_order = sorted(range(len(map_inputs)), key=input_indices.__getitem__)
        pickled_inputs = [dumps(map_inputs[index]) for index in input_indices]
        StepCheckpoint(self.directory).save_map_inputs(pickled_inputs, input_order)
        return input_order

    def _save_committer(self) -> None:
        buffer = io.BytesIO()
        # If the committer is not picklable, `pack_job` raises a more detailed error later.
        with suppress(TypeError), annotate_scratch_errors(self.directory):
            JobPickler(buffer, ["__main__"], {}).dump(self.spec.committer)
            (self.directory / COMMITTER_FILE).write_bytes(buffer.getvalue())


def make_step(
    graph: JobGraph, index: int, spec: JobSpec, paths: StepPaths, input_key: str | None, is_remote: bool
) -> RunStep:
    """Create the job directory of `paths`, stage the cache files of `spec` there, and return the step at `index`."""
    with annotate_scratch_errors(paths.scratch_directory):
        paths.directory.mkdir()
        paths.summary_directory.mkdir()
    stage_files(spec.conf, paths.directory)
    definition = graph.steps[index]
    fingerprints = compute_code_fingerprints(spec, paths.directory)
    if definition.row_limit is not None:
        fingerprints = add_input_version(fingerprints, f"{definition.row_limit} rows")
    return RunStep(
        index=index,
        name=settings.JOB_NAME.get_value(spec.conf) or "job",
        spec=spec,
        paths=paths,
        output=spec.committer.location or definition.output or paths.output,
        statefulness_reason=find_reducer_state(spec.code.reducer),
        fingerprints=fingerprints,
        is_remote=is_remote,
        key=input_key and compute_fingerprint(fingerprints.reduce, input_key),
        row_limit=definition.row_limit,
        is_temporary=not graph.has_result(index) and definition.persist_path is None,
    )


def resolve_named_formats(graph: JobGraph, index: int) -> dict[str, FileOutputFormat]:
    """Validate the named outputs of the step at `index`, and return their formats if the step has an output."""
    step = graph.steps[index]
    formats = {validate_output_name(name): resolve_file_format(value) for name, value in step.job.outputs.items()}
    return {} if step.output is None else formats


def make_job_spec(
    graph: JobGraph, index: int, sources: Sequence[InputSource], output_format: OutputFormat, committer: Committer
) -> JobSpec:
    """Build the `JobSpec` of the step at `index`, without the fields that `stage_step` sets."""
    step = graph.steps[index]
    code = step.job.code
    conf = step.job.conf
    declared_classes.check_classes(conf)
    requested_count = settings.REDUCES.get_value(conf)
    partition_count = requested_count if isinstance(requested_count, int) else 1
    if isinstance(code.partitioner, TotalOrderPartitioner) and code.partitioner.cuts is None:
        partition_count = min(partition_count, 1)  # The split points are sampled from the map output.
    return JobSpec(
        code,
        conf,
        sources,
        output_format,
        resolve_named_formats(graph, index),
        committer,
        _load_shuffle_class(conf),
        partition_count,
        compute_worker_budget(conf),
        # A persisted step must have the same fingerprint with and without consumers.
        is_final_step=not (graph.consumers[index] or step.is_retained or step.persist_path),
    )


def _load_shuffle_class(conf: Configuration) -> type[Shuffle]:
    class_name = settings.SHUFFLE.get_value(conf)
    if class_name == settings.SHUFFLE.default:
        return Shuffle
    shuffle_class: type[Shuffle] = load_class(class_name, Shuffle, f"see {settings.SHUFFLE.name}")
    return shuffle_class
