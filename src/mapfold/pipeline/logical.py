"""The logical plan: a directed acyclic graph of operators on ordered sequences of elements.

Nodes are compared by identity.
"""

from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from mapfold.conf.configuration import Configuration
from mapfold.task.fusion.steps import Step, StepKind
from mapfold.udf.aggregator_base import Aggregator
from mapfold.udf.base import KeyFunction

if TYPE_CHECKING:
    from mapfold.api.job import Chain
    from mapfold.commit.base import OverwriteMode
    from mapfold.driver.result import Result
    from mapfold.pipeline.variable_snapshot import VariableSnapshot
    from mapfold.shuffle.joined_rows import JoinType

type BroadcastJoinType = Literal["inner", "left", "semi", "anti"]

SHARED_SORT_NAME = "join or group_by_key"
# The steps after which each pair has the key that it had before.
KEY_PRESERVING_KINDS = frozenset([StepKind.MAP_VALUES, StepKind.FILTER])


@dataclass(eq=False, repr=False)
class Node:
    """An operator of a plan.

    Attributes:
        inputs: The nodes whose elements this one receives.
        has_pairs: Whether every element is known to be a 2-tuple.
        is_sorted: Whether the elements are known to be pairs in ascending key order.
        code_field: The name of the field that has the user's functions, if any.
        variables: The variables of those functions at the time of the user's call.
    """

    code_field: ClassVar[str | None] = None
    inputs: tuple[Node, ...]
    variables: VariableSnapshot | None = field(default=None, kw_only=True)
    has_pairs: bool = field(init=False, default=False)
    is_sorted: bool = field(init=False, default=False)


@dataclass(eq=False, repr=False)
class Source(Node):
    """A leaf, whose records are read with the settings `conf`."""

    conf: Configuration


@dataclass(eq=False, repr=False)
class Read(Source):
    """The records of `locations`, which are paths, `Input` objects and results."""

    locations: Sequence[object]
    format: object
    with_keys: bool
    partitions: Any = None

    def __post_init__(self) -> None:
        self.has_pairs = self.with_keys


@dataclass(eq=False, repr=False)
class Items(Source):
    """The elements of an iterable, or the rows of a table, in the driver.

    Attributes:
        is_consumed: Whether `items` can be read only once, and a run has started to read it.
    """

    items: Any
    is_consumed: bool = field(init=False, default=False)

    @property
    def is_single_use(self) -> bool:
        """Whether `items` may be an iterator or a stream."""
        return not isinstance(self.items, Sized)


@dataclass(eq=False, repr=False)
class Transform(Node):
    """An element-wise `step`."""

    code_field = "step"
    step: Step

    def __post_init__(self) -> None:
        [source] = self.inputs
        self.has_pairs = yields_pairs(self.step, source.has_pairs)
        self.is_sorted = source.is_sorted and self.step.kind in KEY_PRESERVING_KINDS


@dataclass(eq=False, repr=False)
class Union(Node):
    """The elements of each input in turn."""

    def __post_init__(self) -> None:
        self.has_pairs = all(source.has_pairs for source in self.inputs)


@dataclass(eq=False, repr=False)
class Sample(Node):
    """The elements whose priority, a hash of `seed` and their index, is in the lowest `fraction` of its range."""

    fraction: float
    seed: int


@dataclass(eq=False, repr=False)
class KeyByPriority(Node):
    """Each element, keyed by a hash of `seed` and its index."""

    seed: int

    def __post_init__(self) -> None:
        self.has_pairs = True


@dataclass(eq=False, repr=False)
class Apply(Node):
    """The output pairs of the user's `jobs`."""

    code_field = "jobs"
    jobs: Chain

    def __post_init__(self) -> None:
        self.has_pairs = True


@dataclass(eq=False, repr=False)
class Keyed(Node):
    """An operator from pairs to pairs, which depends only on the order of the values within each key.

    Attributes:
        name: The user's call, for messages.
        merges_inputs: Whether the inputs that are sorted are merged, not shuffled again.
    """

    name: str
    merges_inputs: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        self.has_pairs = True
        self.is_sorted = True


@dataclass(eq=False, repr=False)
class SortByKey(Keyed):
    """A stable sort."""

    descending: bool = False

    def __post_init__(self) -> None:
        self.has_pairs = True
        self.is_sorted = not self.descending


@dataclass(eq=False, repr=False)
class Reduce(Keyed):
    """The fold `step` of each key's values. `restores_join_order` orders them by the key of the preceding join."""

    code_field = "step"
    step: Step
    restores_join_order: bool = False


@dataclass(eq=False, repr=False)
class Aggregate(Keyed):
    """A built-in reducer."""

    code_field = "aggregator"
    aggregator: Aggregator


@dataclass(eq=False, repr=False)
class Group(Keyed):
    """Each key with its `Values`."""

    code_field = "sort_values"
    sort_values: KeyFunction | bool


@dataclass(eq=False, repr=False)
class Join(Keyed):
    """A join or a cogroup of two inputs, in key order."""

    how: JoinType | Literal["cogroup"]


@dataclass(eq=False, repr=False)
class BroadcastJoin(Node):
    """A join in the order of the first input, for which each worker loads the second."""

    how: BroadcastJoinType

    def __post_init__(self) -> None:
        self.has_pairs = True
        self.is_sorted = self.inputs[0].is_sorted


@dataclass(eq=False, repr=False)
class Materialize(Node):
    """The elements of the input, computed once and stored for any number of consumers."""

    def __post_init__(self) -> None:
        self.has_pairs = self.inputs[0].has_pairs
        self.is_sorted = self.inputs[0].is_sorted


@dataclass(eq=False, repr=False)
class Limit(Materialize):
    """The first `count` elements of the input."""

    count: int


@dataclass(eq=False, repr=False)
class Persist(Materialize):
    """A `Materialize` that outlives the run.

    Attributes:
        path: The directory that stores the elements for other processes, if any.
        identity: An object that the optimizer's copies of this node share.
        result: The stored elements, once a run has computed them.
        sorted_copy: The pairs of `result` in key order, once a later run has joined or grouped them.
    """

    path: str | None
    identity: object = field(default_factory=object)
    result: Result | None = field(init=False, default=None)
    sorted_copy: Persist | None = field(init=False, default=None)

    def get_sorted_copy(self) -> Persist:
        """Return `sorted_copy`, creating it if necessary. A loop that joins with this node then shuffles it once."""
        self.sorted_copy = self.sorted_copy or Persist((SortByKey((self,), SHARED_SORT_NAME),), None)
        return self.sorted_copy

    def store_result(self, result: Result) -> None:
        """Make this node a leaf that reads `result`. A loop then retains neither old plans nor their files."""
        self.result = result
        self.inputs = ()


@dataclass(eq=False, repr=False)
class Sink(Node):
    """A root of a plan. This base class retains the elements for the driver to read."""


@dataclass(eq=False, repr=False)
class Count(Sink):
    """A sink that retains partial counts of the elements."""


@dataclass(eq=False, repr=False)
class Tabulate(Sink):
    """A sink that retains the elements as rows."""


@dataclass(eq=False, repr=False)
class Write(Sink):
    """A sink that commits the elements to `path`. The attributes are the arguments of `Dataset.write`."""

    path: str
    format: object
    overwrite: OverwriteMode
    resume: bool
    partition_by: tuple[str, ...]
    max_file_size: int | str | None
    compression: str | None


def yields_pairs(step: Step, receives_pairs: bool) -> bool:
    """Return whether every output element of `step` is known to be a 2-tuple."""
    if step.kind is StepKind.FILTER:
        return receives_pairs
    return step.kind in (StepKind.KEY_BY, StepKind.MAP_VALUES, StepKind.REDUCE_BY_KEY)


def has_lazy_values(node: Node) -> bool:
    """Return whether the elements of `node` contain `Values`, which become lists in memory if they are stored."""
    return isinstance(node, Group) or (isinstance(node, Join) and node.how == "cogroup")


def store_elements(node: Node, store: Callable[[Node], Node]) -> Node:
    """Return the elements of `node` through `store`, which wraps a node in a `Materialize`.

    A group may exceed memory, so its sorted pairs are stored instead, and each consumer groups them again.
    """
    if not (isinstance(node, Keyed) and has_lazy_values(node)):
        return store(node)
    sorted_inputs = [source if source.is_sorted else SortByKey((source,), node.name) for source in node.inputs]
    return replace(node, inputs=tuple(map(store, sorted_inputs)))
