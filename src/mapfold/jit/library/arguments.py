"""What the rules share: binding a call's arguments, and naming kernels in expressions."""

from collections.abc import Callable
from typing import Any

from mapfold.jit.emitter import Emitter
from mapfold.jit.rules import Call, add_rule
from mapfold.jit.types import ContainerType, Type
from mapfold.jit.values import Value


def bind_arguments(
    call: Call, *names: str, required_count: int, keywords: tuple[str, ...] = ()
) -> dict[str, Value] | None:
    """Return the arguments of `call` by name, or None if they do not fit the signature.

    `names` are the positional parameters, of which `required_count` have no default. `keywords` are the parameters
    that may be passed by keyword.
    """
    arguments = dict(zip(names, call.arguments, strict=False))
    if len(call.arguments) > len(names) or any(name in arguments or name not in keywords for name in call.keywords):
        return None
    arguments.update(call.keywords)
    return arguments if all(name in arguments for name in names[:required_count]) else None


def has_signature(call: Call, *parameters: Type | type[Type]) -> bool:
    """Return whether `call` has only positional arguments, each of the type, or the class of types, in `parameters`."""
    if call.keywords or len(call.arguments) != len(parameters):
        return False
    return all(
        isinstance(argument_type, parameter) if isinstance(parameter, type) else argument_type == parameter
        for argument_type, parameter in zip(call.types, parameters, strict=True)
    )


def format_call(emitter: Emitter, kernel: Callable[..., Any], *argument_codes: object) -> str:
    """Return the source of a call of `kernel` with `argument_codes`."""
    return f"{emitter.add_global(kernel)}({', '.join(map(str, argument_codes))})"


def add_partial_kernel(
    function: object, parameters: tuple[Type, ...], result: Type, kernel: Callable[..., Any], *constants: int
) -> None:
    """Implement `function` for the types `parameters` by `kernel`, which takes `constants` after the arguments."""

    @add_rule(function)
    def call_kernel(emitter: Emitter, call: Call) -> Value | None:
        if not has_signature(call, *parameters):
            return None
        return emitter.call_kernel(kernel, [*call.arguments, *map(str, constants)], result)


def infer_container_type[C: ContainerType](emitter: Emitter, empty_type: C) -> C:
    """Return the type that earlier passes found for the container of `empty_type` that the current call creates."""
    site_type = emitter.inference.add_producer(emitter.position, empty_type)
    return site_type if isinstance(site_type, type(empty_type)) else empty_type
