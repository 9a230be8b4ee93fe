"""`JobGraph`: the steps of a run and the data flow between them. The driver runs nothing else."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from mapfold.commit.base import OverwriteMode
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.errors import ValidationError
from mapfold.udf.base import MapperCode, UserCode

if TYPE_CHECKING:
    from mapfold.driver.map_planner import Input


class JobRequest(NamedTuple):
    """A job's `code`, formats and named `outputs` as the user defined them, and its `conf` with all overrides."""

    code: UserCode
    conf: Configuration
    input_format: object
    output_format: object
    outputs: Mapping[str, object]


class StepInput(NamedTuple):
    """One input of a step.

    Attributes:
        source: The index of the step that produces the records, or an `Input` of paths, memory or a `Result`.
        mapper: The mapper of these records. The default is that of the `Input`, and then the job's.
        conf: Settings that override the job's in the input format.
        with_indices: Whether each key is replaced with the record's index. Only for the output of a step.
    """

    source: int | Input
    mapper: MapperCode | None = None
    conf: Mapping[str, object] = {}
    with_indices: bool = False


@dataclass(frozen=True)
class StepSpec:
    """One MapReduce job of a graph. Without an `output`, its pairs are stored with their types.

    Attributes:
        job: The code, settings and formats.
        inputs: The inputs, in input order.
        side_inputs: The pairs that each task can load, by name: a step's index, or an `Input` of a `Result`.
        output: The location to commit in the job's output format. No other step can read this step.
        overwrite: Whether to replace a finished job's output.
        is_sorted: Whether the stored pairs are in key order, so that a later step can merge them without map tasks.
        is_retained: Whether the step has a `Result`, although other steps read it.
        persist_path: The directory that stores the pairs for later processes.
        row_limit: The number of leading pairs that the stored output consists of, or None for all.
        hashes_memory_inputs: Whether inputs from memory are versioned by their content, so that the step is reusable.
    """

    job: JobRequest
    inputs: Sequence[StepInput]
    side_inputs: Mapping[str, int | Input] = field(default_factory=dict)
    output: str | None = None
    overwrite: OverwriteMode = False
    is_sorted: bool = False
    is_retained: bool = False
    persist_path: str | None = None
    row_limit: int | None = None
    hashes_memory_inputs: bool = False

    @property
    def sources(self) -> list[int | Input]:
        """The source of each input, followed by that of each side input."""
        return [*(step_input.source for step_input in self.inputs), *self.side_inputs.values()]

    @property
    def producers(self) -> list[int]:
        """The distinct indices of the steps that this step reads."""
        return sorted({source for source in self.sources if isinstance(source, int)})


@dataclass(frozen=True)
class JobGraph:
    """The `steps` of a run. Each reads only steps with lower indices, so the graph is acyclic.

    `supports_resume` is false for a call that has no `resume` parameter, such as `Dataset.collect`.
    """

    steps: Sequence[StepSpec]
    supports_resume: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "steps", tuple(self.steps))
        for index, step in enumerate(self.steps):
            if not all(0 <= producer < index and self.steps[producer].output is None for producer in step.producers):
                raise ValueError(f"step {index} must read only previous steps without an output, not {step.producers}")
            if any(
                isinstance(side, int) and self.steps[side].row_limit is not None for side in step.side_inputs.values()
            ):
                raise ValueError(f"a side input of step {index} has a row_limit")
            is_stored = step.is_sorted or step.persist_path or step.row_limit is not None
            if step.output is not None and is_stored:
                raise ValueError(f"step {index} has an output, and so cannot have the options of stored pairs")
        frameworks = {settings.FRAMEWORK.get_value(conf) for conf in self.confs}
        if len(frameworks) != 1:
            raise ValidationError(
                f"the jobs of a chain must have the same {settings.FRAMEWORK.name}, not {sorted(frameworks)}"
            )

    @classmethod
    def from_chain(
        cls,
        jobs: Sequence[JobRequest],
        inputs: Sequence[Input],
        output: str | None = None,
        overwrite: OverwriteMode = False,
    ) -> JobGraph:
        """Build the graph in which the first of `jobs` reads `inputs`, and each other job reads the previous one."""
        step_inputs = [list(map(StepInput, inputs)), *([StepInput(index)] for index in range(len(jobs) - 1))]
        steps = list(map(StepSpec, jobs[:-1], step_inputs[:-1], strict=True))
        return cls([*steps, StepSpec(jobs[-1], step_inputs[-1], output=output, overwrite=overwrite)])

    @cached_property
    def confs(self) -> list[Configuration]:
        """The configuration of each step. The first also configures the backend, the history and the scratch files."""
        return [step.job.conf for step in self.steps]

    @cached_property
    def consumers(self) -> Sequence[Sequence[int]]:
        """For each step, the indices of the steps that read it."""
        consumers: list[list[int]] = [[] for _ in self.steps]
        for index, step in enumerate(self.steps):
            for producer in step.producers:
                consumers[producer].append(index)
        return consumers

    @cached_property
    def output_indices(self) -> Sequence[int]:
        """The indices of the steps that have an `output`."""
        return [index for index, step in enumerate(self.steps) if step.output is not None]

    def has_result(self, index: int) -> bool:
        """Return whether the run produces a `Result` for the step at `index`."""
        return self.steps[index].is_retained or not self.consumers[index]

    def list_lineage(self, index: int) -> list[int]:
        """Return the indices of the steps that the step at `index` is computed from, followed by `index`."""
        lineage = {index}
        for candidate in range(index, -1, -1):
            if candidate in lineage:
                lineage.update(self.steps[candidate].producers)
        return sorted(lineage)

    def iter_external_inputs(self) -> Iterator[Input]:
        """Yield the inputs that no step of the graph produces."""
        return (source for step in self.steps for source in step.sources if not isinstance(source, int))

    def list_all_confs(self) -> list[Configuration]:
        """Return the configurations of the steps and of their inputs, which may contain secrets."""
        input_confs = (step_input.conf for step in self.steps for step_input in step.inputs)
        return self.confs + [Configuration(conf) for conf in input_confs if conf]

    def list_locations(self) -> list[object]:
        """Return the locations that the steps read and write, whose URLs may contain secrets."""
        locations = [location for source in self.iter_external_inputs() for location in source.locations or ()]
        return locations + [step.output or step.persist_path for step in self.steps]
