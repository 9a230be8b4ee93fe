"""Submit a graph as Hadoop submits a job: compute the splits, validate the outputs, and stage the files."""

import logging
import shutil
import time
from contextlib import ExitStack

from mapfold.commit.base import Committer, RestoreError
from mapfold.commit.file_committer import FileCommitter
from mapfold.conf import settings
from mapfold.conf.settings.clusters import SHARED_SCRATCH
from mapfold.conf.settings.file_systems import DEFAULT_FS
from mapfold.conf.settings.tables import DROP_KEY
from mapfold.driver import output_planner, persistence
from mapfold.driver.dependencies import DependencyResolver
from mapfold.driver.input_planner import InputPlanner
from mapfold.driver.manifest import collect_read_directories
from mapfold.driver.overwrite import list_protected_paths
from mapfold.driver.run_directory import RunDirectory
from mapfold.driver.step import RunStep, make_job_spec, make_step, resolve_named_formats
from mapfold.driver.step_paths import StepPaths
from mapfold.driver.stored_output import StoredOutput
from mapfold.errors import ValidationError
from mapfold.formats.output import FileOutputFormat, Output
from mapfold.fs.paths import get_parent_path, parse_url, resolve_path
from mapfold.history.redaction import SecretRedactor
from mapfold.ids import new_job_id
from mapfold.plan.graph import JobGraph
from mapfold.records.pickling import collect_classes, dumps, get_class_name

logger = logging.getLogger(__name__)


class RunSubmission:
    """A run of `graph` whose jobs are packed. If the graph is invalid, the constructor raises and leaves no files.

    Attributes:
        start_time: The monotonic time of the submission.
        run_directory: The run's scratch directory and record.
        redactor: Masks the secrets of the run's settings and locations.
        resolver: Converts the attempts' reads to dependencies.
        inputs: The inputs of each step.
        steps: The current job of each step.
        uncommitted_steps: The steps whose committer is set up, but has neither committed nor aborted, by index.
        persisted_outputs: The valid outputs that previous runs have persisted, by step index.
        classes: The classes of pickled values, by token, that are shipped with the jobs.
        previous_runs: The records of the runs that this one may resume.
    """

    def __init__(self, graph: JobGraph, resume: bool, is_remote: bool) -> None:
        self.graph = graph
        self.start_time = time.monotonic()
        self.steps: list[RunStep] = []
        self.uncommitted_steps: dict[int, RunStep] = {}
        self.persisted_outputs: dict[int, StoredOutput] = {}
        self.classes: dict[str, type] = {}
        self._resume = resume
        self._is_remote = is_remote
        self._protected_paths: list[str] = []
        self._formats = [output_planner.resolve_output_format(graph, index) for index in range(len(graph.steps))]
        self._output_keys = output_planner.compute_output_keys(graph, self._formats)
        self._directories = output_planner.resolve_directories(graph, self._formats)
        job_ids = [new_job_id() for _ in graph.steps]
        run_key = output_planner.compute_run_key(graph, self._output_keys)
        keys_by_job_id = {job_ids[index]: key for index, key in self._output_keys.items()}
        self.run_directory = RunDirectory(graph.confs[0], job_ids, run_key, keys_by_job_id)
        self.redactor = SecretRedactor(graph.list_all_confs(), graph.list_locations())
        previous_runs = self.run_directory.find_previous_runs()
        for record in previous_runs:
            record.roll_back()
        self.previous_runs = previous_runs if resume else []
        # Values that a previous run pickled refer to their classes by that run's tokens.
        self._class_aliases = [alias for record in self.previous_runs for alias in record.classes]
        planner = InputPlanner(graph, self.run_directory.input_directory)
        self.inputs = planner.inputs
        with ExitStack() as rollback:
            rollback.callback(self.discard)
            self._plan_inputs(planner)
            self._create_steps(job_ids)
            self.resolver = DependencyResolver(is_remote, self._list_overwritten_outputs())
            self._save_jobs(self.steps)
            rollback.pop_all()
        logger.debug("%s: staged %d steps; %d previous runs", job_ids[0], len(self.steps), len(previous_runs))

    def set_up_committer(self, index: int) -> None:
        """Set up the committer of the step at `index`, unless that is done."""
        if index not in self.uncommitted_steps:
            self.uncommitted_steps[index] = self.steps[index]
            self.steps[index].set_up_committer()

    def replace_job(self, index: int) -> None:
        """Replace the job of the step at `index`, which has started, with a new one."""
        old_step = self.steps[index]
        if self.uncommitted_steps.pop(index, None):
            self._abort_step(old_step)
        for directory in old_step.directory, old_step.paths.summary_directory:
            shutil.rmtree(directory, ignore_errors=True)
        record = self.run_directory.record
        job_id = new_job_id()
        record.job_ids.append(job_id)
        if index in self._output_keys:
            record.output_keys[job_id] = self._output_keys[index]
        self.steps[index] = self._create_step(index, job_id, self._create_committer(index, job_id))
        if self.steps[index].fingerprints != old_step.fingerprints:
            raise OSError(f"step {index + 1} must run again, but its code or its shipped files have changed")
        self._set_up_outputs([self.steps[index]])
        self._save_jobs([self.steps[index]])

    def is_resumable(self, index: int) -> bool:
        """Return whether another process could reuse the results of the step at `index`."""
        producers = (
            item for ancestor in self.graph.list_lineage(index) for item in self.inputs[ancestor].all_producers
        )
        return self.steps[index].key is not None and all(isinstance(producer, int) for producer in producers)

    def list_lineage(self, index: int) -> list[RunStep]:
        return [self.steps[ancestor] for ancestor in self.graph.list_lineage(index)]

    def list_resolved_locations(self) -> list[str]:
        """Return the input files, the outputs, the shared scratch directory and the default file systems."""
        confs = self.graph.confs
        locations = [*self._directories.values(), *self._protected_paths, SHARED_SCRATCH.get_value(confs[0]) or ""]
        return locations + [step.output or "" for step in self.graph.steps] + list(map(DEFAULT_FS.get_value, confs))

    def release_splits(self) -> None:
        """Release the input splits of all steps."""
        for inputs in self.inputs:
            inputs.release_splits()

    def discard(self) -> None:
        """Abort the uncommitted steps, release the splits, and delete the run directory."""
        with ExitStack() as stack:
            stack.callback(self.run_directory.remove)
            stack.callback(self.release_splits)
            while self.uncommitted_steps:
                stack.callback(self._abort_step, self.uncommitted_steps.popitem()[1])

    def _plan_inputs(self, planner: InputPlanner) -> None:
        graph = self.graph
        with collect_classes(self.classes), collect_read_directories(self._protected_paths):
            for index in range(len(graph.steps)):
                inputs = planner.plan_step(index)
                dumps(inputs.map_inputs)  # Registers any user-defined `Split` subclass for shipping.
                for producer in inputs.all_producers:
                    self.classes |= {} if isinstance(producer, int) else producer.classes
        if self._resume or any(step.overwrite for step in graph.steps):
            self._protected_paths += list_protected_paths(list(graph.iter_external_inputs()), graph.confs)
        input_paths = {path for inputs in self.inputs for split in inputs.splits for path in split.files()}
        self._protected_paths[:0] = sorted(input_paths)
        if self._is_remote:
            self._forward_s3_settings()

    def _forward_s3_settings(self) -> None:
        """Copy S3 environment variables into each job's settings if the run uses S3, since one may be a secret."""
        confs = self.graph.confs
        if any(location.lower().startswith(("s3://", "s3a://")) for location in self.list_resolved_locations()):
            from mapfold.fs.s3 import get_settings_from_environment

            for conf in confs:
                conf.update(get_settings_from_environment(conf))

    def _create_steps(self, job_ids: list[str]) -> None:
        """Validate all outputs, create the steps with `job_ids`, and set up the committers of the outputs."""
        graph = self.graph
        manifests = {
            index: persistence.read_manifest(directory, graph.confs[index])
            for index, directory in self._directories.items()
            if graph.steps[index].persist_path is not None
        }
        committers = {
            index: self._create_committer(index, job_ids[index]) for index in sorted({*self._output_keys, *manifests})
        }
        if self._is_remote and len(committers) < len(graph.steps):
            self._create_shared_directory(committers)
        for index, job_id in enumerate(job_ids):
            committer = committers.get(index) or self._create_committer(index, job_id)
            self.steps.append(self._create_step(index, job_id, committer))
            manifest = manifests.get(index)
            output = manifest and persistence.load_persisted_output(manifest, self.list_lineage(index))
            if manifest and output:
                self.persisted_outputs[index] = output
                self._class_aliases += manifest.classes
        self._set_up_outputs([self.steps[index] for index in committers if index not in self.persisted_outputs])

    def _create_shared_directory(self, committers: dict[int, Committer]) -> None:
        """Create scratch space for a cluster in the configured directory, or else beside one of the `committers`."""
        conf = self.graph.confs[0]
        location = SHARED_SCRATCH.get_value(conf)
        if location:
            self.run_directory.create_shared_directory(resolve_path(location, conf), conf)
            return
        for index, committer in committers.items():
            if isinstance(committer, FileCommitter) and not committer.is_driver_local:
                self.run_directory.create_shared_directory(get_parent_path(committer.staging), self.graph.confs[index])
                return

    def _get_paths(self, job_id: str) -> StepPaths:
        return StepPaths(self.run_directory.path, job_id, self.run_directory.record.shared_directory)

    def _create_committer(self, index: int, job_id: str) -> Committer:
        step = self.graph.steps[index]
        conf = step.job.conf
        output_format = self._formats[index]
        paths = self._get_paths(job_id)
        is_table_conversion = step.job.code.reducer is None and all(
            source.mapper is None and source.format.yields_table_rows for source in self.inputs[index].sources
        )
        if is_table_conversion:
            conf.setdefault(DROP_KEY.name, True)  # The keys are row offsets, which must not become a column.
        if step.persist_path is not None:
            assert isinstance(output_format, FileOutputFormat)
            conf[settings.MARK_SUCCESS.name] = True  # Without the marker, the directory could never be replaced.
            output = Output(step.persist_path, job_id, True, self._protected_paths)
            return FileOutputFormat.committer(output_format, output, conf)  # Unlike a scratch file's, it is durable.
        if step.output is None:
            return output_format.committer(Output(paths.output, job_id, scratch=paths.scratch_directory), conf)
        output = Output(
            step.output,
            job_id,
            step.overwrite or output_planner.is_committed_by(self._output_keys[index], self.previous_runs),
            self._protected_paths,
            resolve_named_formats(self.graph, index),
            paths.scratch_directory,
            [record.scratch_directory for record in self.previous_runs],
        )
        committer = output_format.committer(output, conf)
        # Any other committer would treat the mode as true, and replace the entire output.
        if output.overwrite == "partitions" and getattr(committer, "overwrite", None) != "partitions":
            raise ValidationError(f'{type(output_format).__name__} does not support overwrite="partitions"')
        return committer

    def _create_step(self, index: int, job_id: str, committer: Committer) -> RunStep:
        inputs = self.inputs[index]
        input_key = inputs.compute_input_key({item: self.steps[item].key for item in self.graph.steps[index].producers})
        spec = make_job_spec(self.graph, index, inputs.sources, self._formats[index], committer)
        step = make_step(self.graph, index, spec, self._get_paths(job_id), input_key, self._is_remote)
        step.paths.save_pickle(step.paths.input_versions_path, inputs.collect_file_dependencies())
        return step

    def _set_up_outputs(self, steps: list[RunStep]) -> None:
        """Record the outputs of `steps` for a cleanup after a crash, and then set up their committers."""
        for step in steps:
            committer = step.spec.committer
            committer.identify_run(step.key, self._resume)
            if type(committer) is FileCommitter and not parse_url(committer.location):
                self.run_directory.record.local_outputs[step.job_id] = step.output
        self.run_directory.save_record()
        for step in steps:
            self.set_up_committer(step.index)

    def _list_overwritten_outputs(self) -> list[str]:
        committers = (self.steps[index].spec.committer for index in self._output_keys)
        return [item.location for item in committers if isinstance(item, FileCommitter) and item.overwrite]

    def _save_jobs(self, steps: list[RunStep]) -> None:
        for step in steps:
            step.save_job(self.classes, self._class_aliases)
        if self.classes:
            self.run_directory.record.classes = [(token, get_class_name(cls)) for token, cls in self.classes.items()]
            self.run_directory.save_record()

    def _abort_step(self, step: RunStep) -> None:
        try:
            step.spec.committer.abort_job()
        except RestoreError:
            self.run_directory.retain()  # The next run restores the old output from the record and saved committer.
            raise
