"""Resolve the inputs of a step at submission: compute the splits and versions of files, and stage in-memory records."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mapfold.conf.configuration import Configuration
from mapfold.dependencies.base import Dependency
from mapfold.driver.dependencies import InputFileDependency
from mapfold.driver.map_planner import Input, plan_maps
from mapfold.driver.result import Result
from mapfold.driver.stored_output import StoredOutput
from mapfold.formats.input import FileInputFormat, Split
from mapfold.formats.intermediate import IntermediateInputFormat
from mapfold.plan.graph import JobGraph, StepInput, StepSpec
from mapfold.records.pickling import dumps
from mapfold.task.spec import BadFile, InputSource, MapInput, override_conf
from mapfold.udf.fingerprint import compute_fingerprint, make_unique_fingerprint

# The index of a step of the same run, or the output of a previous run.
type Producer = int | StoredOutput


@dataclass
class PlannedInputs:
    """The inputs of one step.

    Attributes:
        sources: The format and the mapper of each input.
        map_inputs: The map tasks of the inputs from files and from memory.
        producers: The producer of each other input, by source index.
        side_producers: The producer of each side input, by name.
        transformed_sources: The indices of the sources whose format truncates the stored rows or replaces their keys.
        version: The fingerprint of the data in `map_inputs`. It is random unless `is_versioned`.
        non_file_version: The same for only the sources whose maps cannot be compared file by file.
        is_versioned: Whether a change of that data is detectable.
    """

    sources: list[InputSource] = field(default_factory=list)
    map_inputs: list[MapInput] = field(default_factory=list)
    producers: dict[int, Producer] = field(default_factory=dict)
    side_producers: dict[str, Producer] = field(default_factory=dict)
    transformed_sources: set[int] = field(default_factory=set)
    version: str = ""
    non_file_version: str = ""
    is_versioned: bool = True

    @property
    def splits(self) -> list[Split]:
        return [split for map_input in self.map_inputs for split in map_input.splits]

    @property
    def all_producers(self) -> list[Producer]:
        return [*self.producers.values(), *self.side_producers.values()]

    def collect_file_dependencies(self) -> frozenset[Dependency]:
        """Return the version of each input file."""
        versions = (version for map_input in self.map_inputs for version in map_input.versions.items())
        return frozenset(InputFileDependency(path, version) for path, version in versions)

    def compute_input_version(self, origin_job_ids: Mapping[int, str]) -> str:
        """Return the fingerprint of all input data, given the jobs that computed the steps, by index."""
        origins = [origin_job_ids[item] if isinstance(item, int) else item.origin_job_id for item in self.all_producers]
        return self._add_producer_versions(origins)

    def compute_input_key(self, step_keys: Mapping[int, str | None]) -> str | None:
        """Return the fingerprint of the inputs' definitions, which is equal in any run, or None if there is none."""
        keys = [step_keys[item] if isinstance(item, int) else item.key for item in self.all_producers]
        return self._add_producer_versions(keys) if self.is_versioned and all(keys) else None

    def release_splits(self) -> None:
        """Call `Split.release` on each split, once no map task can run again."""
        for split in self.splits:
            split.release()

    def _add_producer_versions(self, versions: Sequence[str | None]) -> str:
        return compute_fingerprint(self.version, (*self.producers, *self.side_producers), tuple(versions))


class InputPlanner:
    """Plans the inputs of the steps of `graph`, and stages those from memory and from results in `directory`.

    Attributes:
        inputs: The inputs of each step that `plan_step` has reached, even if it raised.
    """

    def __init__(self, graph: JobGraph, directory: Path) -> None:
        self.inputs: list[PlannedInputs] = []
        self._graph = graph
        self._directory = directory

    def plan_step(self, index: int) -> PlannedInputs:
        """Plan and return the inputs of the step at `index`."""
        step = self._graph.steps[index]
        planned = PlannedInputs()
        self.inputs.append(planned)
        dumps(BadFile)  # Registers the class for shipping, since a map input can gain a bad file after submission.
        versions = []
        non_file_versions = []
        for source_index, step_input in enumerate(step.inputs):
            directory = self._directory / f"{index}-{source_index}"
            producer = _find_producer(step_input.source, directory)
            if producer is None:
                versions.append(_plan_external_input(step, step_input, directory, planned))
                if not _is_versioned_by_file(planned, source_index):
                    non_file_versions.append((source_index, versions[-1]))
                continue
            row_limit = self._graph.steps[producer].row_limit if isinstance(producer, int) else producer.row_limit
            input_format = IntermediateInputFormat(step_input.with_indices, row_limit)
            mapper = step_input.mapper or getattr(step_input.source, "mapper", None) or step.job.code.mapper
            planned.sources.append(InputSource(input_format, mapper))
            planned.producers[source_index] = producer
            if step_input.with_indices or row_limit is not None:
                planned.transformed_sources.add(source_index)
        for side_index, (name, source) in enumerate(step.side_inputs.items()):
            producer = _find_producer(source, self._directory / f"{index}-side-{side_index}")
            if producer is None or (not isinstance(producer, int) and producer.row_limit is not None):
                raise ValueError(f"the side input {name!r} must be the stored pairs of a step without a row_limit")
            planned.side_producers[name] = producer
        planned.is_versioned = all(version is not None for version in versions)
        planned.version = compute_fingerprint(versions) if planned.is_versioned else make_unique_fingerprint()
        planned.non_file_version = compute_fingerprint(non_file_versions) if planned.is_versioned else planned.version
        return planned


def _is_versioned_by_file(planned: PlannedInputs, source_index: int) -> bool:
    """Return whether the records of each map of the source at `source_index` depend only on its splits and files."""
    map_inputs = (map_input for map_input in planned.map_inputs if map_input.source_index == source_index)
    return type(planned.sources[source_index].format).version is FileInputFormat.version and all(
        len(map_input.versions) == len(map_input.list_files()) for map_input in map_inputs
    )


def _find_producer(source: int | Input, directory: Path) -> Producer | None:
    """Return the step or the stored output that `source` refers to, if any. A local output is linked in `directory`."""
    if isinstance(source, int):
        return source
    output = source.pairs._stored_output if isinstance(source.pairs, Result) else None
    if output is None:
        return None
    if output.is_driver_local:
        return output.link_files(directory)
    with output.verify_files():
        return output


def _plan_external_input(step: StepSpec, step_input: StepInput, directory: Path, planned: PlannedInputs) -> object:
    """Add the source and the maps of `step_input` to `planned`, and return the version of its data or None."""
    job_input = step_input.source
    assert isinstance(job_input, Input)
    if step_input.with_indices:
        raise ValueError("with_indices needs the stored pairs of a step")
    if job_input.locations is None:
        directory.mkdir()
    conf_overrides = Configuration(step_input.conf).get_all_values() if step_input.conf else {}
    conf = override_conf(step.job.conf, conf_overrides)
    [source], map_inputs = plan_maps([job_input], step.job.input_format, step.job.code.mapper, conf, directory)
    planned.map_inputs += [map_input._replace(source_index=len(planned.sources)) for map_input in map_inputs]
    planned.sources.append(InputSource(source.format, step_input.mapper or source.mapper, conf_overrides))
    if job_input.locations is None:
        return [_hash_file(path) for path in sorted(directory.iterdir())] if step.hashes_memory_inputs else None
    version = source.format.version([split for map_input in map_inputs for split in map_input.splits], conf)
    checksums = {path: version.checksum for map_input in map_inputs for path, version in map_input.versions.items()}
    return None if version is None else (version, list(checksums.values()))


def _hash_file(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
