"""The physical plan: stages, each of which becomes one MapReduce job."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from mapfold.pipeline.logical import BroadcastJoinType, Keyed, Persist, Sink, Source
from mapfold.task.fusion.steps import Layout, Step, StepChain
from mapfold.udf.operator import Operator

if TYPE_CHECKING:
    from mapfold.api.job import Job


@dataclass(frozen=True)
class BroadcastLookup:
    """A map-side join of the kind `how`, with the pairs of `side`."""

    how: BroadcastJoinType
    side: Stage | Persist


type Operation = StepChain | BroadcastLookup | Operator


@dataclass(frozen=True, eq=False)
class PendingShuffle:
    """The shuffle of `node`, whose reduce side can still be extended. The first `left_count` `inputs` are its left."""

    node: Keyed
    inputs: tuple[Branch, ...]
    left_count: int


@dataclass(frozen=True, eq=False)
class Branch:
    """A stream of records, and what one task does with them.

    Attributes:
        origin: The producer of the records. A `Persist` has its result.
        layout: The layout of the records after `operations`.
        operations: The operations that are complete.
        steps: The steps after `operations`, to which more can be added before they are fused.
        has_groups: Whether the records are a reducer's groups, which only fused steps can read.
        with_indices: Whether the keys of `origin` are replaced with the records' indices.
        is_merged: Whether `origin` is sorted, so that the reducer reads it without map tasks.
    """

    origin: Source | Persist | Stage | PendingShuffle
    layout: Layout
    operations: tuple[Operation, ...] = ()
    steps: tuple[Step, ...] = ()
    has_groups: bool = False
    with_indices: bool = False
    is_merged: bool = False

    def fuse_steps(self, layout: Layout, consumer: str) -> Branch:
        """Return this branch with its `steps` as one operation, which emits records in `layout` to `consumer`."""
        if not (self.steps or self.has_groups) and layout is self.layout:
            return self
        chain = StepChain(self.steps, self.layout, layout, self._find_producer(), consumer)
        return replace(self, layout=layout, operations=(*self.operations, chain), steps=(), has_groups=False)

    def _find_producer(self) -> str:
        """Name the step of an earlier job that has produced the elements, for the error that one is not a pair."""
        if self.layout is Layout.VALUE and isinstance(self.origin, Stage) and len(self.origin.inputs) == 1:
            operations = self.origin.reduce_operations if self.origin.shuffle else self.origin.inputs[0].operations
            if operations and isinstance(operations[-1], StepChain) and not self.operations:
                producer = operations[-1].last_producer
                return producer if isinstance(producer, str) else producer.name
        return "the input"

    def append_operation(self, operation: Operation, layout: Layout) -> Branch:
        """Return this branch, which has no unfused steps, followed by `operation`, whose output has `layout`."""
        return replace(self, layout=layout, operations=(*self.operations, operation))

    def get_stored_origin(self) -> Stage | Persist | None:
        """Return `origin` if it is stored, and this branch is exactly its records."""
        is_unchanged = not (self.operations or self.steps or self.with_indices)
        return self.origin if is_unchanged and isinstance(self.origin, Stage | Persist) else None


@dataclass(eq=False, repr=False)
class Stage:
    """One MapReduce job.

    Attributes:
        inputs: The inputs, with the operations of their map tasks.
        shuffle: The shuffle, or None for a map-only job.
        reduce_operations: The operations behind the reducer of `shuffle`.
        job: The user's job, which replaces `shuffle`.
        sink: The sink whose result is this stage's output, if any.
        persist: The node that retains this stage's output, if any.
        row_limit: The number of records to retain, or None for all.
        is_sorted: Whether the output is stored for a later merge.
    """

    inputs: tuple[Branch, ...]
    shuffle: PendingShuffle | None = None
    reduce_operations: tuple[Operation, ...] = ()
    job: Job | None = None
    sink: Sink | None = None
    persist: Persist | None = None
    row_limit: int | None = None
    is_sorted: bool = False
