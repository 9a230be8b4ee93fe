"""The table of native implementations of Python's callables.

Every operation is treated as a call of a real callable, such as `operator.add` or `str.split`. The translator tries
that callable's rules in order. If they all decline, it makes the call through the C API.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import signature
from typing import Any

from mapfold.jit.emitter import Emitter
from mapfold.jit.originals import is_original
from mapfold.jit.types import Type
from mapfold.jit.values import Value


@dataclass(frozen=True)
class Call:
    """A call of `function`. A method's receiver is the first of `arguments`, none of which is a union.

    `is_iterated` and `item_limit` are those of the result's `ResultUsage`.
    """

    function: Any
    arguments: Sequence[Value]
    keywords: Mapping[str, Value] = field(default_factory=dict)
    is_iterated: bool = False
    item_limit: int | None = None

    @property
    def types(self) -> tuple[Type, ...]:
        return tuple(argument.type for argument in self.arguments)


# A rule emits the code of a call and returns its result, or declines by returning None before it emits anything.
type Rule = Callable[[Emitter, Call], Value | None]

_RULES: defaultdict[object, list[Rule]] = defaultdict(list)


def get_rules(function: object) -> Sequence[Rule]:
    """Return the rules of `function`, in order of registration."""
    # If a program replaces `json.loads` before the JIT is imported, its rules are registered for the replacement.
    return _RULES.get(function, ()) if is_original(function) else ()


def add_rule[R: Rule](*functions: object) -> Callable[[R], R]:
    """Return a decorator that registers a rule for each of `functions`."""

    def register_rule(rule: R) -> R:
        for function in functions:
            _RULES[function].append(rule)
        return rule

    return register_rule


def add_kernel(function: object, parameters: tuple[Type, ...], result: Type, kernel: Callable[..., Any]) -> None:
    """Implement `function` by `kernel`, for positional arguments of the types `parameters`."""

    @add_rule(function)
    def call_kernel(emitter: Emitter, call: Call) -> Value | None:
        if call.keywords or call.types != parameters:
            return None
        return emitter.call_kernel(kernel, call.arguments, result)


def add_template(function: object, parameters: tuple[Type, ...], result: Type, template: str) -> None:
    """Implement `function` by the kernel expression `template`, in which `{0}` is the first argument."""

    @add_rule(function)
    def expand_template(emitter: Emitter, call: Call) -> Value | None:
        if call.keywords or call.types != parameters:
            return None
        return emitter.assign(template.format(*(argument.code for argument in call.arguments)), result)


def add_inline[F: Callable[..., Any]](*functions: object) -> Callable[[F], F]:
    """Return a decorator that implements each of `functions` by a Python function, which the translator inlines."""

    def register_implementation(implementation: F) -> F:
        @add_rule(*functions)
        def inline_implementation(emitter: Emitter, call: Call) -> Value | None:
            try:
                signature(implementation).bind(*call.arguments, **call.keywords)
            except TypeError:
                return None
            return emitter.call(implementation, call.arguments, call.keywords)

        return implementation

    return register_implementation


def get_slice(sequence: Any, start: Any, stop: Any, step: Any) -> Any:
    """Return `sequence[start:stop:step]`. This is the callable of the slice syntax."""
    return sequence[start:stop:step]


def concatenate(*parts: str) -> str:
    """Return the concatenation of `parts`. This is the callable that joins the fields of an f-string."""
    return "".join(parts)


def transpose_rows(rows: Any) -> Any:
    """Return `zip(*rows)`. This is the callable of that idiom, since a call's argument count is otherwise constant."""
    return zip(*rows, strict=False)


def box_value(value: object) -> object:
    """Return `value`. A rule of this callable converts a value of a library's type to a new Python object."""
    return value
