"""The inputs and the output of a task attempt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from mapfold.commit.base import Committer
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import MemoryBudget
from mapfold.dependencies.base import AttemptReads, Dependency
from mapfold.errors import Failure
from mapfold.fs.versions import FileVersion
from mapfold.ids import AttemptId, TaskId
from mapfold.records.key_types import ObservedType
from mapfold.shuffle.range_partition import KeySample
from mapfold.shuffle.run_metadata import SortedRun

if TYPE_CHECKING:  # A node agent imports this module, and must not load NumPy and Arrow.
    from mapfold.formats.input import InputFormat, Split
    from mapfold.formats.output import OutputFormat
    from mapfold.shuffle.reader import Shuffle
    from mapfold.shuffle.stored_runs import StoredRuns
    from mapfold.udf.base import MapperCode, UserCode


class InputSource(NamedTuple):
    """The input format and the mapper for a subset of a job's input, and the settings that differ for the format."""

    format: InputFormat
    mapper: MapperCode | None
    conf_overrides: Mapping[str, str] = {}


def override_conf(conf: Configuration, overrides: Mapping[str, str]) -> Configuration:
    """Return a copy of `conf` with `overrides`, or `conf` itself if there are none."""
    if not overrides:
        return conf
    conf = Configuration(conf)
    conf.update(overrides)
    return conf


class BadFile(NamedTuple):
    """The `error` that makes an input file unreadable, and its `offset` in the file, if known."""

    offset: int | None
    error: str


class SkippingMode(NamedTuple):
    """A request to search for the records that have caused `failure`, a crash or a timeout of a previous attempt.

    Up to `max_record_count` are skipped. A record hangs if the mapper makes no progress for `timeout_s`, unless 0.
    """

    failure: Failure
    max_record_count: int
    timeout_s: float


class MapInput(NamedTuple):
    """The splits of one map task, all from one source, and the version of each of their files at submission.

    In a map-only job, the task may stop once it has written `row_limit` rows. It does not read `bad_files`.
    """

    source_index: int
    splits: list[Split]
    versions: Mapping[str, FileVersion] = {}
    row_limit: int | None = None
    bad_files: Mapping[str, BadFile] = {}

    def list_files(self) -> list[str]:
        """Return the distinct paths that the splits read."""
        return list(dict.fromkeys(path for split in self.splits for path in split.files()))


@dataclass(frozen=True)
class JobSpec:
    """The definition that all tasks of a job share. `partition_count` is 0 if map-only, and 1 for key ranges.

    Attributes:
        stored_runs: The sorted parts of each source that has no map tasks, by source index.
        side_inputs: The parts of each broadcast input, as URLs or as paths relative to the job directory.
        row_limit: The number of rows after which a reduce task may stop, or None for all.
    """

    code: UserCode
    conf: Configuration
    sources: Sequence[InputSource]
    output_format: OutputFormat
    named_formats: Mapping[str, OutputFormat]
    committer: Committer
    shuffle: type[Shuffle]
    partition_count: int
    budget: MemoryBudget
    is_final_step: bool
    is_remote: bool = False
    stored_runs: Mapping[int, StoredRuns] = field(default_factory=dict)
    side_inputs: Mapping[str, Sequence[str]] = field(default_factory=dict)
    row_limit: int | None = None

    def get_part_name(self, task: TaskId) -> str:
        """Return the name of `task`'s part file in the main output."""
        return task.get_part_name(
            settings.BASENAME.get_value(self.conf), includes_task_type=not settings.SHORT_NAMES.get_value(self.conf)
        )

    def get_named_format(self, name: str) -> OutputFormat:
        """Return the format declared for the output `name` or for its first path component, or else the job's."""
        declared_format = self.named_formats.get(name) or self.named_formats.get(name.partition("/")[0])
        return declared_format or self.output_format


class MergeInput(NamedTuple):
    """The local sorted `runs` that a cluster node merges into one, in input order."""

    runs: Sequence[SortedRun]


class MergeMembership(NamedTuple):
    """A map is at `member_index` among the `member_count` maps of the merge group at `group_index`."""

    group_index: int
    member_index: int
    member_count: int


class AttemptSpec(NamedTuple):
    """A request to a backend to run one attempt.

    Attributes:
        job_directory: The job's scratch directory.
        task_input: A pickled `MapInput`, `MergeInput` or `KeyRange`.
        staging_directory: The local directory to which the attempt writes its output, if there is one.
        retains_output: Whether a cluster keeps large intermediate parts in its blob store, and sends the driver stubs.
        merge_membership: For a map whose output a cluster merges with that of adjacent maps, its position among them.
        skipping_mode: For a map whose previous attempts crashed or timed out, the request to find the records.
    """

    attempt: AttemptId
    job_directory: Path
    task_input: bytes
    staging_directory: str | None = None
    retains_output: bool = False
    merge_membership: MergeMembership | None = None
    skipping_mode: SkippingMode | None = None

    @property
    def scratch_directory(self) -> Path:
        return get_attempt_directory(self.job_directory, self.attempt)


def get_attempt_directory(job_directory: Path, attempt: AttemptId) -> Path:
    return job_directory / str(attempt)


# The files that the driver stages in a job's scratch directory.
JOB_FILE = "job.pickle"
RUNS_FILE = "runs.pickle"
SIDE_INPUTS_DIRECTORY = "side-inputs"
# The file in an attempt's directory with the records that the attempt skipped.
BAD_RECORDS_FILE = "bad-records.jsonl"


class TaskOutput(NamedTuple):
    """The result of a successful attempt: the size of each output file and, for a map task, its sorted runs.

    The driver resolves the worker's `reads` into `dependencies`. An output without `dependencies` is never reused.
    One with `has_read_task_id` is reused only under the same task index.
    """

    runs: Sequence[SortedRun] = ()
    samples: Sequence[KeySample] = ()
    key_types: Mapping[str, ObservedType] = {}
    files: Mapping[str, int] = {}
    input_versions: Mapping[str, FileVersion] = {}
    reads: AttemptReads | None = None
    dependencies: frozenset[Dependency] | None = None
    has_read_task_id: bool = False
