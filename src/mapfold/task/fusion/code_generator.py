"""Generate the record function of a chain of steps.

It is an ordinary generator that calls the users' functions, so the interpreter and the JIT run it as they run a mapper.
For `flat_map(split).filter(is_long).key_by(len)`, the body of its `try` statement is:

    for element_0 in function_0(value):
        if not function_1(element_0):
            continue
        key_2 = function_2(element_0)
        yield key_2, element_0
"""

import hashlib
import linecache
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

from mapfold.errors import ArgumentTypeError, truncated_repr
from mapfold.task.error_report import STEP_NOTE_PREFIX
from mapfold.task.fusion.steps import Layout, Step, StepChain, StepKind
from mapfold.udf.user_sources import GENERATED_FILE_PREFIX

_HEADER_LINES = ("def run_steps(key, value):", "    try:")
_FOOTER_LINES = ("    except Exception as error:", "        annotate_error(error, locals())", "        raise")

type _Element = tuple[str] | tuple[str, str]  # The variable of an element, or those of its key and its value.


class _StepCall(NamedTuple):
    """A line that calls the function of `step` on the variables `arguments`, or on one tuple of them."""

    step: Step
    arguments: tuple[str, ...]


def generate_function(chain: StepChain) -> Callable[[Any, Any], Any]:
    """Return a record function that applies the steps of `chain`, none of which may be `MAP_BATCHES`."""
    writer = _FunctionWriter(chain)
    for index, step in enumerate(chain.steps):
        writer.add_step(step, index)
    writer.add_output()
    source = "\n".join([*writer.lines, *_FOOTER_LINES, ""])
    # The JIT reads the source from the line cache. Equal sources share an entry, so that the cache stays small.
    file = f"{GENERATED_FILE_PREFIX}{hashlib.sha256(source.encode()).hexdigest()[:16]}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    namespace: dict[str, Any] = {f"function_{index}": step.function for index, step in enumerate(chain.steps)}
    namespace |= {"annotate_error": writer.annotate_error, "reject_element": writer.reject_element}
    exec(compile(source, file, "exec"), namespace)
    function: Callable[[Any, Any], Any] = namespace["run_steps"]
    function.__qualname__ = chain.name
    return function


def create_step_note(step: Step, label: str, argument: object) -> str:
    """Return the note for an exception of the function of `step`, which received `argument`."""
    return f"{STEP_NOTE_PREFIX}{step.describe()}\n  {label}: {truncated_repr(argument)}"


class _FunctionWriter:
    """Accumulates the `lines` of the function for `chain`, and describes the errors that they raise."""

    def __init__(self, chain: StepChain) -> None:
        self.lines = list(_HEADER_LINES)
        self._chain = chain
        self._loop_depth = 0
        self._element: _Element = ("value",) if chain.input_layout is Layout.VALUE else ("key", "value")
        self._producer = chain.producer
        self._calls_by_line: dict[int, _StepCall] = {}
        self._pair_messages: list[str] = []

    def add_step(self, step: Step, index: int) -> None:
        """Add the lines of `step`, which has `index` in the chain."""
        function = f"function_{index}"
        result = f"element_{index}"
        argument = self._element[0] if len(self._element) == 1 else f"({', '.join(self._element)})"
        match step.kind:
            case StepKind.FILTER:
                self._add_call(f"if not {function}({argument}):", step, self._element)
                self._add_line("    continue" if self._loop_depth else "    return")
                return
            case StepKind.MAP:
                self._add_call(f"{result} = {function}({argument})", step, self._element)
                self._element = (result,)
            case StepKind.FLAT_MAP:
                self._add_call(f"for {result} in {function}({argument}):", step, self._element)
                self._loop_depth += 1
                self._element = (result,)
            case StepKind.KEY_BY:
                if len(self._element) == 2:
                    self._add_line(f"{result} = {argument}")
                    argument = result
                self._add_call(f"key_{index} = {function}({argument})", step, (argument,))
                self._element = (f"key_{index}", argument)
            case StepKind.MAP_VALUES:
                key, value = self._unpack_pair(step.name)
                self._add_call(f"{result} = {function}({value})", step, (value,))
                self._element = (key, result)
            case StepKind.KEYS | StepKind.VALUES:
                key, value = self._unpack_pair(step.name)
                self._element = (key if step.kind is StepKind.KEYS else value,)
            case StepKind.REDUCE_BY_KEY:
                key, values = self._unpack_pair(step.name)
                self._add_line(f"operands = iter({values})")
                self._add_line(f"{result} = next(operands)")
                self._add_line("for operand in operands:")
                self._add_call(f"    {result} = {function}({result}, operand)", step, (result, "operand"))
                self._element = (key, result)
        self._producer = step

    def add_output(self) -> None:
        """Add the line that yields the current element."""
        if self._chain.output_layout is Layout.VALUE:
            self._add_line(f"yield None, ({', '.join(self._element)})")
            return
        key, value = self._unpack_pair(self._chain.consumer)
        is_tagged = self._chain.output_layout is Layout.TAGGED_PAIR
        self._add_line(f"yield ({key}, key), {value}" if is_tagged else f"yield {key}, {value}")

    def annotate_error(self, error: Exception, variables: Mapping[str, Any]) -> None:
        """Add to `error` the step that raised it and its element, from the generated function's `variables`."""
        call = self._calls_by_line.get(error.__traceback__.tb_lineno) if error.__traceback__ else None
        if call is not None:
            arguments = tuple(variables[name] for name in call.arguments)
            label = "values" if call.step.kind is StepKind.REDUCE_BY_KEY else "element"
            error.add_note(create_step_note(call.step, label, arguments if len(arguments) > 1 else arguments[0]))

    def reject_element(self, check_index: int, element: object) -> NoReturn:
        """Raise the error for `element`, which the check with `check_index` found not to be a pair."""
        raise ArgumentTypeError(f"{self._pair_messages[check_index]} {truncated_repr(element)}")

    def _unpack_pair(self, consumer: str) -> tuple[str, str]:
        """Return the variables of the current element's key and value, which `consumer` needs."""
        if len(self._element) == 2:
            return self._element
        [element] = self._element
        check_index = len(self._pair_messages)
        producer = self._producer.describe() if isinstance(self._producer, Step) else self._producer
        self._pair_messages.append(f"{consumer} needs (key, value) tuples, but {producer} produced")
        self._add_line(f"if not isinstance({element}, tuple) or len({element}) != 2:")
        self._add_line(f"    reject_element({check_index}, {element})")
        self._add_line(f"pair_key_{check_index}, pair_value_{check_index} = {element}")
        return f"pair_key_{check_index}", f"pair_value_{check_index}"

    def _add_call(self, line: str, step: Step, arguments: tuple[str, ...]) -> None:
        self._add_line(line)
        self._calls_by_line[len(self.lines)] = _StepCall(step, arguments)

    def _add_line(self, line: str) -> None:
        self.lines.append("    " * (2 + self._loop_depth) + line)
