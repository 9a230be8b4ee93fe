"""The element-wise steps of a `Dataset`, and the layouts in which its elements are the engine's pairs."""

from collections.abc import Callable, Hashable
from enum import StrEnum, auto
from typing import Any, NamedTuple

from mapfold.stats import get_function_name


class Layout(StrEnum):
    """How an element is stored as a record.

    Attributes:
        VALUE: The element is the record's value. The key is ignored in input, and None in output.
        PAIR: The element is `(key, value)`. For the input of a reducer, it is `(key, values)`.
        TAGGED_PAIR: For output only: the element `(key, value)` is stored as `((key, input_key), value)`.
    """

    VALUE = auto()
    PAIR = auto()
    TAGGED_PAIR = auto()


class StepKind(StrEnum):
    """The method of `Dataset` that a step implements. `REDUCE_BY_KEY` folds the groups of a reducer's input."""

    MAP = auto()
    FLAT_MAP = auto()
    FILTER = auto()
    KEY_BY = auto()
    MAP_VALUES = auto()
    KEYS = auto()
    VALUES = auto()
    MAP_BATCHES = auto()
    REDUCE_BY_KEY = auto()


class Step(NamedTuple):
    """One step, with the user's `function` if its `kind` takes one.

    Attributes:
        label: The name of the call in messages, if it is not that of `kind`. `distinct` runs as `KEY_BY`, for example.
            An empty label omits the step from the name of its chain.
        batch_size: The maximum number of elements that a `MAP_BATCHES` function receives, or None for no limit.
    """

    kind: StepKind
    function: Callable[..., Any] | None = None
    label: str | None = None
    batch_size: int | None = None

    @property
    def name(self) -> str:
        """The call that the user wrote, such as `map(parse)`."""
        return f"{self.label or self.kind}({'' if self.function is None else get_function_name(self.function)})"

    def describe(self) -> str:
        """Return `name`, with the file and the first line of the function if they are known."""
        code = getattr(getattr(self.function, "__wrapped__", self.function), "__code__", None)
        return self.name if code is None else f"{self.name} at {code.co_filename}:{code.co_firstlineno}"


class StepChain(NamedTuple):
    """Consecutive `steps`, with the layouts of their input and their output.

    Attributes:
        producer: What produced the input elements, for the error that one of them is not a pair.
        consumer: The call that needs the output elements to be pairs, for the same error.
    """

    steps: tuple[Step, ...]
    input_layout: Layout
    output_layout: Layout
    producer: Step | str = "the input"
    consumer: str = "a keyed operation"

    @property
    def last_producer(self) -> Step | str:
        """What produces the output elements: the last step other than a filter, or else `producer`."""
        return next((step for step in reversed(self.steps) if step.kind is not StepKind.FILTER), self.producer)

    @property
    def code_key(self) -> Hashable:
        """A value that is equal for the chains of each round of a loop, whose functions differ only in their data."""
        return tuple(getattr(step.function, "__code__", step.name) for step in self.steps)

    @property
    def name(self) -> str:
        """The names of the steps, such as `flat_map(split).map(parse)`."""
        return ".".join(step.name for step in self.steps if step.label != "") or self.consumer
