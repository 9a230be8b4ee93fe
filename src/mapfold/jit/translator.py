"""Translate a record function into the source of a kernel."""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple

from mapfold.jit import attributes, constants, conversions, dispatch, iteration
from mapfold.jit.bindings import ConstantBindings
from mapfold.jit.code_writer import StatementBlock
from mapfold.jit.control_flow import ProgramSizeError, Unreachable
from mapfold.jit.emitter import ANY_USAGE, Emitter, Limitation, ResultUsage, SourceLine
from mapfold.jit.inference import TypeInference
from mapfold.jit.objects import boxing
from mapfold.jit.runtime.arena import Arena
from mapfold.jit.runtime.json_scanner import JsonNode
from mapfold.jit.runtime.text import Text
from mapfold.jit.task_io.context import ContextTranslator, CounterKey, EffectType, TaskInterface
from mapfold.jit.task_io.record_loop import LoopState, run_records
from mapfold.jit.types import Type
from mapfold.jit.values import Consumer, Value
from mapfold.native import intrinsics, language

# These only register rules. The library's come last, since they accept any iterable.
for _module_name in ("syntax.callbacks", "task_io.groups", "task_io.log_calls", "library"):
    import_module(f"mapfold.jit.{_module_name}")

ENTRY_POINT_NAME = "run_compiled_records"
_MAX_PASS_COUNT = 40
_MAX_NAME_COUNT = 50_000  # Over all passes, as a measure of their work.
_MAX_LINE_COUNT = 5000  # Compiling takes about 0.5 ms for each line.
_EXCESSIVE_INDENT = "    " * 100  # Python's parser rejects this, and each `elif` adds a level.
_MAX_RECORD_ITERATIONS = 1 << 24  # The number of loop iterations after which a record deoptimizes.
_BASE_NAMESPACE = {
    **{name: getattr(language, name) for name in language.__all__},
    **{name: getattr(intrinsics, name) for name in ("borrow", "stack_array", "view_array")},
    **{definition.__name__: definition for definition in (Arena, JsonNode, LoopState, Text, run_records)},
    "EMPTY_BYTES": b"",
}
_PROLOGUE = ["arena = state.arena", "pool = state.pool", "pairs = state.pairs", "objects = state.objects"]
_ENTRY_POINT_SOURCE = f"""
@inline_kernel
def {ENTRY_POINT_NAME}(state: LoopState, stop_row: int) -> bool:
    return run_records(state, stop_row, process_record)
"""


class NotCompilableError(Exception):
    """No record could run in compiled code, because of `limitation`."""

    def __init__(self, limitation: Limitation) -> None:
        super().__init__(str(limitation))


class FunctionSizeError(NotCompilableError):
    """The function at `location` is too large, which takes long to find out and does not change."""

    def __init__(self, location: SourceLine) -> None:
        super().__init__(Limitation(location, "a function that is too large with its helpers"))


class Translation(NamedTuple):
    """The generated kernel `source` of one function, with its globals, assumptions and counter keys."""

    source: str
    namespace: dict[str, Any]
    bindings: ConstantBindings
    limitations: list[Limitation]
    counter_keys: list[CounterKey]


def translate_record(
    emit_record: Callable[[Emitter], object],
    location: SourceLine,
    task: TaskInterface | None,
    json_documents: list[Any],
) -> Translation:
    """Return the kernel whose body, for the variable `row`, `emit_record` emits. Passes repeat until types are stable.

    Raises:
        NotCompilableError: Every path through the body deoptimizes, or the body is too large.
    """
    inference = TypeInference()
    name_count = 0
    for _ in range(_MAX_PASS_COUNT):
        inference.has_changed = False
        translator = _Translator(inference, location, task)
        translator.json_documents = json_documents
        try:
            emit_record(translator)
        except Unreachable:
            if not inference.has_changed:
                raise NotCompilableError(translator.limitations[0]) from None
        except RecursionError, ProgramSizeError:
            raise FunctionSizeError(location) from None
        except Exception:
            if not inference.has_changed:  # After a change, the values' types may contradict each other.
                raise
        if not inference.has_changed:
            return translator.finish_translation()
        name_count += translator.name_count
        if name_count > _MAX_NAME_COUNT:
            break
    raise NotCompilableError(Limitation(location, "variables whose types keep growing"))


class _Translator(Emitter):
    """One translation pass, which implements the emitter's operations by the modules of this package."""

    def __init__(self, inference: TypeInference, location: SourceLine, task: TaskInterface | None) -> None:
        super().__init__(inference, location)
        self._body = self.block = StatementBlock("def process_record(state: LoopState, row: int) -> None:")
        prologue = self.block.add_block()
        prologue.statements += [*_PROLOGUE, f"iteration_budget = {_MAX_RECORD_ITERATIONS}"]
        self._context = ContextTranslator(self, task, prologue)

    def finish_translation(self) -> Translation:
        """Complete and return the kernel."""
        self._context.commit_counters()
        lines = list(self._body.iter_lines())
        if len(lines) > _MAX_LINE_COUNT or any(line.startswith(_EXCESSIVE_INDENT) for line in lines):
            raise FunctionSizeError(self.location)
        source = "\n".join([*self.helper_sources, "@inline_kernel", *lines, _ENTRY_POINT_SOURCE])
        namespace = _BASE_NAMESPACE | self.namespace
        return Translation(source, namespace, self.bindings, self.limitations, self._context.counter_keys)

    def load_constant(self, constant: object) -> Value:
        return self._context.find_constant(constant) or constants.load_constant(self, constant)

    def load_attribute(self, receiver: Value, name: str) -> Value:
        return self._context.find_attribute(receiver, name) or attributes.load_attribute(self, receiver, name)

    def load_method(self, receiver: Value, name: str) -> Value:
        return self._context.find_attribute(receiver, name) or attributes.load_method(self, receiver, name)

    def call(
        self,
        function: object,
        arguments: Sequence[Value],
        keywords: Mapping[str, Value] | None = None,
        usage: ResultUsage = ANY_USAGE,
    ) -> Value:
        if not (isinstance(function, Value) and isinstance(function.type, EffectType)):
            return dispatch.call_value(self, function, arguments, keywords or {}, usage)
        if keywords or len(arguments) not in function.type.argument_counts:
            self.deoptimize("these arguments for a function of the context")
        return function.type.emit_call(*arguments)

    def iterate(self, iterable: Value, consume: Consumer) -> None:
        iteration.iterate(self, iterable, consume)

    def collect_list(self, iterable: Value) -> Value:
        return iteration.collect_list(self, iterable)

    def convert(self, value: Value, target_type: Type) -> Value:
        return conversions.convert_value(self, value, target_type)

    def box(self, value: Value) -> Value:
        return boxing.box(self, value)

    def unbox(self, value: Value, target_type: Type) -> Value:
        return boxing.unbox(self, value, target_type)
