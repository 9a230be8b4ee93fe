"""The interface through which a rule emits the code of an operation."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, NoReturn

from mapfold.jit.bindings import ConstantBindings
from mapfold.jit.control_flow import FlowBuilder, ScopedVariable, Unreachable
from mapfold.jit.inference import TypeInference
from mapfold.jit.types import NEVER, OBJECT, ContainerType, Type, UnionType
from mapfold.jit.values import Consumer, IteratorType, Value, create_value
from mapfold.udf.user_sources import GENERATED_FILE_PREFIX


class SourceLine(NamedTuple):
    """A line of a user's source."""

    file: str
    line: int


class Limitation(NamedTuple):
    """A construct that compiled code leaves to the interpreter."""

    location: SourceLine
    construct: str

    def __str__(self) -> str:
        if self.location.file.startswith(GENERATED_FILE_PREFIX):
            return self.construct
        return f"{self.location.file}:{self.location.line}: {self.construct}"


class ResultUsage(NamedTuple):
    """Whether the result of a call is only iterated, and how many of its items are read.

    Attributes:
        is_iterated: The result goes directly into one loop, so an iterator can replace a list.
        item_limit: Only the items below this index are read from the resulting list, and its length is not.
    """

    is_iterated: bool = False
    item_limit: int | None = None


ANY_USAGE = ResultUsage()


class Emitter(FlowBuilder):
    """The rules' interface to one translation pass. The generated code has the variables `arena` and `pool`.

    Attributes:
        bindings: The objects outside the record on which the generated code depends.
        location: The line of user code that is being translated.
        limitations: The constructs that deoptimize. The generated code stores the index of the one that it reaches.
        json_documents: Results of `json.loads` on the first records, which predict the types of their fields.
    """

    def __init__(self, inference: TypeInference, location: SourceLine) -> None:
        super().__init__(inference)
        self.bindings = ConstantBindings()
        self.location = location
        self.limitations: list[Limitation] = []
        self.json_documents: list[object] = []

    @abstractmethod
    def load_constant(self, constant: object) -> Value:
        """Return the value of the Python object `constant`."""

    @abstractmethod
    def call(
        self,
        function: object,
        arguments: Sequence[Value],
        keywords: Mapping[str, Value] | None = None,
        usage: ResultUsage = ANY_USAGE,
    ) -> Value:
        """Emit a call of `function`, which is a Python callable or a `Value`, and return its result."""

    @abstractmethod
    def load_attribute(self, receiver: Value, name: str) -> Value:
        """Return the attribute `name` of `receiver`."""

    @abstractmethod
    def load_method(self, receiver: Value, name: str) -> Value:
        """Return the attribute `name` of `receiver`, which is about to be called."""

    @abstractmethod
    def iterate(self, iterable: Value, consume: Consumer) -> None:
        """Emit a loop over `iterable`, whose body `consume` emits. `consume` may be called any number of times."""

    @abstractmethod
    def collect_list(self, iterable: Value) -> Value:
        """Return a new native list of the items of `iterable`."""

    @abstractmethod
    def box(self, value: Value) -> Value:
        """Return `value` as an opaque object, which may be kept or mutated."""

    @abstractmethod
    def unbox(self, value: Value, target_type: Type) -> Value:
        """Return the object `value` as `target_type`, under a guard on its exact class."""

    def call_method(self, receiver: Value, name: str, arguments: Sequence[Value]) -> Value:
        """Emit a call of the method `name` of `receiver`, and return its result."""
        return self.call(self.load_method(receiver, name), arguments)

    def load_object(self, constant: object) -> Value:
        """Return a reference to the Python object `constant`. The caller ensures that `constant` is not mutated."""
        return Value(f"objects[{self.bindings.add_object(constant)}]", OBJECT, constant)

    def deoptimize(self, construct: str) -> NoReturn:
        """Deoptimize each record that reaches this point, because of `construct`."""
        self.emit(f"state.limitation_index = {len(self.limitations)}")
        self.emit("raise GuardError")
        self.limitations.append(Limitation(self.location, construct))
        raise Unreachable

    def freeze_table(self, table: Value) -> bool:
        """Return whether the code may depend on the current contents of the constant `table`."""
        return table.is_constant and self.bindings.freeze_table(table.constant)

    def join_types(self, first: Type, second: Type) -> Type:
        """Return the narrowest type that can hold the values of both `first` and `second`."""
        return self.inference.join_types(first, second)

    def create_iterator(self, produce: Callable[[Consumer], object]) -> Value:
        """Return a lazy iterator. `produce(consume)` emits the code that passes each item to `consume`."""
        return create_value("", IteratorType(produce, self.innermost_loop))

    def store_item(self, container: Value, item: Value, index: int = 0) -> Value:
        """Return `item` as the item type `index` of `container`, which is widened for the next pass if necessary."""
        container_type = container.type
        assert isinstance(container_type, ContainerType)
        if not item.type.is_storable:
            self.deoptimize("an iterator or a function is stored in a container")
        parameters = list(container_type.parameters)
        item_type = parameters[index]
        parameters[index] = self.join_types(item_type, item.type)
        if parameters[index] == item_type:
            return self.convert(item, item_type)
        self.inference.widen_container(container_type, tuple(parameters))
        self.inference.has_changed = True
        # This pass is discarded, and continues only to find further types.
        return Value(item.code, parameters[index] if item_type == NEVER else item_type)

    def select(
        self, condition: str, get_true_value: Callable[[], Value], get_false_value: Callable[[], Value]
    ) -> Value:
        """Emit a conditional expression on the kernel expression `condition`."""
        return self.select_first([condition], [get_true_value, get_false_value])

    def split_union(self, value: Value, get_result: Callable[[Value], Value]) -> Value:
        """Return `get_result(value)`, which is emitted once for each member if `value` is a union."""
        if not isinstance(value.type, UnionType):
            return get_result(value)
        conditions = [f"{value.code}[0] == {index}" for index in range(len(value.members) - 1)]
        return self.select_first(conditions, [partial(get_result, member) for member in value.members])

    def select_first(self, conditions: Sequence[str], alternatives: Sequence[Callable[[], Value]]) -> Value:
        """Return the alternative of the first true one of `conditions`, or else the last of `alternatives`."""

        def emit_branch(get_value: Callable[[], Value]) -> None:
            self.write_variable(result, get_value())

        if not conditions:
            return alternatives[0]()
        headers = [f"if {conditions[0]}:", *(f"elif {condition}:" for condition in conditions[1:]), "else:"]
        branches = [partial(emit_branch, get_value) for get_value in alternatives]
        with self.enter_position("select") as position:
            result = ScopedVariable(position, "selected")
            self.emit_branches(list(zip(headers, branches, strict=True)))
        return self.read_variable(result)
