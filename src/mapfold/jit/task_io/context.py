"""The parts of a task's context that compiled code can use, because their effects can be rolled back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from mapfold.conf.configuration import Configuration
from mapfold.counters import Counter
from mapfold.jit.code_writer import StatementBlock
from mapfold.jit.constants import load_task_constant
from mapfold.jit.emitter import Emitter
from mapfold.jit.objects import api
from mapfold.jit.objects.allow_list import is_immutable
from mapfold.jit.objects.tables import load_shared_object
from mapfold.jit.task_io.output import write_pair, write_result
from mapfold.jit.types import BOOL, INT, NONE, OBJECT, STR, StaticType
from mapfold.jit.values import NONE_VALUE, Value, create_tuple, create_value
from mapfold.records.transactions import TransactionalCounter

type CounterKey = Counter | tuple[str, str]

_MAX_RECORD_INCREMENT = 1 << 40  # The totals of one call of the record loop then cannot overflow.
_TASK_CONSTANT_NAMES = ("attempt", "conf", "task_id")


class TaskInterface(NamedTuple):
    """The user's `context`, and the function `mapfold.context` that returns it."""

    context: Any
    get_context: Callable[[], object]


@dataclass(eq=False)
class EffectType(StaticType):
    """A function of the context. `emit_call(*arguments)` emits a call that has one of `argument_counts`."""

    emit_call: Callable[..., Value]
    argument_counts: tuple[int, ...]

    python_type = partial


@dataclass(eq=False)
class _TaskCounterType(StaticType):
    """A counter, for which `increment(amount)` emits an increment."""

    increment: Callable[[Value], Value]
    is_storable: bool = True

    python_type = Counter


class ContextTranslator:
    """Translates the uses of one task's context.

    Attributes:
        counter_keys: The counters with constant names, in the order of their totals in the loop's state.
    """

    def __init__(self, emitter: Emitter, task: TaskInterface | None, prologue: StatementBlock) -> None:
        self.counter_keys: list[CounterKey] = []
        self._emitter = emitter
        self._task = task
        self._prologue = prologue
        self._has_computed_counter = False
        self._functions = {
            "write": _create_effect(partial(write_pair, emitter), 2),
            "write_all": _create_effect(partial(write_result, emitter), 1),
            "counter": _create_effect(self._look_up_counter, 2),
            "progress": _create_effect(lambda: NONE_VALUE, 0),  # The record loop reports progress.
        }

    def find_constant(self, constant: object) -> Value | None:
        """Return the value of `constant` if it is a part of the task's interface, and otherwise None."""
        if self._task is None:
            return None
        context, get_context = self._task
        if constant is get_context:
            return _create_effect(lambda: self._emitter.load_constant(context), 0)
        for name in ("write", "counter"):
            if constant is getattr(context, name):
                return self._functions[name]
        if type(constant) is Counter or type(constant) is TransactionalCounter:
            return self._create_counter(constant)
        return None

    def find_attribute(self, receiver: Value, name: str) -> Value | None:
        """Return the attribute `name` of `receiver` if that is a part of the task's interface, and otherwise None."""
        emitter = self._emitter
        if isinstance(receiver.type, _TaskCounterType) and name == "increment":
            return _create_effect(partial(self._increment_counter, receiver.type), 0, 1)
        if self._task is None or not receiver.is_constant:
            return None
        context = self._task.context
        if receiver.constant is context.conf and name.startswith("get"):
            return _create_effect(partial(self._read_setting, context.conf, name), 1, 2)
        if receiver.constant is not context:
            return None
        if name == "input_file":
            return load_shared_object(emitter, Value("state.input_file", OBJECT), [context.input_file])
        if name in _TASK_CONSTANT_NAMES:
            attribute = emitter.bindings.bind_name(context, name, partial(getattr, context, name))
            return load_task_constant(emitter, attribute)
        if name not in self._functions:
            emitter.deoptimize(f"`context.{name}`")
        return self._functions[name]

    def commit_counters(self) -> None:
        """Emit the end of a record, which cannot deoptimize any more."""
        for index in range(len(self.counter_keys)):
            self._emitter.emit(f"state.counter_totals[{2 * index}] += counter_{index}_amount")
            self._emitter.emit(f"state.counter_totals[{2 * index + 1}] |= counter_{index}_used")
        if self._has_computed_counter:
            self._emitter.emit(
                f"state.increment_count = {self._emitter.add_global(api.PyObject_Size)}(state.increments)"
            )

    def _read_setting(self, conf: Configuration, method_name: str, *arguments: Value) -> Value:
        emitter = self._emitter
        if not all(argument.is_constant and is_immutable(argument.constant) for argument in arguments):
            emitter.deoptimize("a setting whose name or default is computed")

        def read_setting() -> object:
            try:
                return getattr(conf, method_name)(*(argument.constant for argument in arguments))
            except Exception as error:
                return error

        setting = emitter.bindings.bind_name(conf, f"{method_name}{create_tuple(arguments).constant}", read_setting)
        if not is_immutable(setting):
            emitter.deoptimize(f"`context.conf.{method_name}`")
        return load_task_constant(emitter, setting)

    def _look_up_counter(self, group: Value, name: Value) -> Value:
        emitter = self._emitter
        if group.is_constant and name.is_constant and group.type == name.type == STR:
            counter = self._create_counter((group.constant, name.constant))
            emitter.emit(f"counter_{self.counter_keys.index((group.constant, name.constant))}_used = 1")
            return counter
        names = [emitter.unbox(group, STR), emitter.unbox(name, STR)]

        def log_increment(amount: Value) -> Value:
            entry = emitter.box(create_tuple([*names, amount]))
            return emitter.call_kernel(api.append_object, ["state.increments", entry], NONE)

        self._has_computed_counter = True
        log_increment(emitter.load_constant(0))  # Looking up a counter creates it.
        return create_value("", _TaskCounterType(log_increment, is_storable=False))

    def _create_counter(self, key: CounterKey) -> Value:
        if key not in self.counter_keys:
            index = len(self.counter_keys)
            self._prologue.statements += [f"counter_{index}_amount = 0", f"counter_{index}_used = 0"]
            self.counter_keys.append(key)
        return create_value("", _TaskCounterType(partial(self._add_to_total, self.counter_keys.index(key))))

    def _increment_counter(self, counter: _TaskCounterType, amount: Value | None = None) -> Value:
        emitter = self._emitter
        if amount is not None and amount.type == BOOL:
            amount = emitter.assign(f"int({amount.code})", INT)
        return counter.increment(emitter.load_constant(1) if amount is None else emitter.unbox(amount, INT))

    def _add_to_total(self, index: int, amount: Value) -> Value:
        total = f"counter_{index}_amount"
        self._emitter.guard(f"-{_MAX_RECORD_INCREMENT} - {total} < {amount.code} < {_MAX_RECORD_INCREMENT} - {total}")
        self._emitter.emit(f"{total} += {amount.code}")
        return NONE_VALUE


def _create_effect(emit_call: Callable[..., Value], *argument_counts: int) -> Value:
    return create_value("", EffectType(emit_call, argument_counts))
