"""The functions that a kernel can call, and their signatures."""

from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from functools import cached_property
from inspect import CO_GENERATOR
from types import FunctionType
from typing import Any, NamedTuple, cast, get_args, get_origin

from mapfold.native.errors import KernelCompileError
from mapfold.native.types import BORROWED, OWNED, NativeType, TypeBindings, infer_bindings, resolve_type


class Linkage(Enum):
    """How a caller obtains the code of a kernel."""

    INTERNAL = auto()  # The caller's unit contains a copy, which LLVM may inline.
    INLINE = auto()  # The copy is always inlined.
    EXTERNAL = auto()  # The kernel is a unit of its own.


class CallingConvention(Enum):
    """The calling convention of a unit's exported function."""

    KERNEL = auto()  # For other kernels.
    SLOTS = auto()  # `error f(slots)` reads its arguments from `slots`, and writes its result there.
    BUILTIN = auto()  # CPython's METH_FASTCALL | METH_KEYWORDS.


class KernelSignature(NamedTuple):
    """The types of one specialization of a function. For a generator, `result_type` is that of its items."""

    parameter_types: tuple[NativeType, ...]
    result_type: NativeType
    bindings: TypeBindings


class Declaration:
    """An annotated Python `function` that declares native code."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = cast(FunctionType, function)
        self.name = self.function.__name__
        code = self.function.__code__
        self.parameter_names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        self.is_generator = bool(code.co_flags & CO_GENERATOR)

    def __repr__(self) -> str:
        return f"<kernel {self.function.__module__}.{self.function.__qualname__}>"

    @cached_property
    def defaults(self) -> dict[str, Any]:
        positional_names = reversed(self.parameter_names[: self.function.__code__.co_argcount])
        positional_defaults = zip(positional_names, reversed(self.function.__defaults__ or ()), strict=False)
        return dict(positional_defaults) | (self.function.__kwdefaults__ or {})

    @cached_property
    def annotations(self) -> list[Any]:
        """The annotations of the parameters, followed by that of the result."""
        try:
            return [self.function.__annotations__[name] for name in (*self.parameter_names, "return")]
        except KeyError as error:
            raise KernelCompileError(f"{self.name} has no annotation for {error}") from None

    @cached_property
    def is_generic(self) -> bool:
        """Whether the signature depends on the arguments."""
        return bool(self.function.__type_params__) or any(map(is_compile_time_annotation, self.annotations))

    def order_arguments[T](
        self, arguments: Sequence[T], keywords: dict[str, T], convert_default: Callable[[Any], T]
    ) -> list[T]:
        """Return one argument for each parameter, from `arguments`, `keywords` and the converted defaults."""
        remaining_names = self.parameter_names[len(arguments) :]
        is_complete = all(name in keywords or name in self.defaults for name in remaining_names)
        if len(arguments) > len(self.parameter_names) or not is_complete or keywords.keys() - remaining_names:
            raise KernelCompileError(f"{self.name} takes the arguments ({', '.join(self.parameter_names)})")
        return [
            *arguments,
            *(keywords[name] if name in keywords else convert_default(self.defaults[name]) for name in remaining_names),
        ]

    def specialize(self, argument_types: Sequence[NativeType]) -> KernelSignature:
        """Return the signature for a call with `argument_types`."""
        if not self.is_generic:
            return self._fixed_signature
        bindings: TypeBindings = {}
        typed_arguments = list(zip(self.annotations, argument_types, strict=False))
        # A bare T comes last, since an int argument does not determine the width of `Array[T]`.
        for annotation, argument_type in sorted(typed_arguments, key=lambda item: not get_args(item[0])):
            infer_bindings(annotation, argument_type, bindings)
        return self._resolve_signature(argument_types, bindings)

    @cached_property
    def _fixed_signature(self) -> KernelSignature:
        return self._resolve_signature((), {})

    def _resolve_signature(self, argument_types: Sequence[NativeType], bindings: TypeBindings) -> KernelSignature:
        *parameter_annotations, result_annotation = self.annotations
        parameter_types = []
        for index, annotation in enumerate(parameter_annotations):
            if is_compile_time_annotation(annotation):
                parameter_types.append(argument_types[index])
            else:
                parameter_type = self._widen_type(resolve_type(annotation, bindings))
                parameter_types.append(BORROWED if parameter_type == OWNED else parameter_type)
        if get_origin(result_annotation) is Iterator:
            [result_annotation] = get_args(result_annotation)
        result_type = self._widen_type(resolve_type(result_annotation, bindings))
        return KernelSignature(tuple(parameter_types), result_type, bindings)

    def _widen_type(self, declared_type: NativeType) -> NativeType:
        return declared_type.value_type


class Kernel(Declaration):
    """A function in the kernel language."""

    def __init__(self, function: Callable[..., Any], linkage: Linkage) -> None:
        super().__init__(function)
        self.linkage = linkage


class ForeignFunction(Declaration):
    """A C function of this process with the name of `function`. `is_python_api` is true if calls need the GIL."""

    def __init__(self, function: Callable[..., Any], is_python_api: bool) -> None:
        super().__init__(function)
        self.is_python_api = is_python_api

    def _widen_type(self, declared_type: NativeType) -> NativeType:
        return declared_type


class InlineInstructions(Declaration):
    """Straight-line LLVM IR that replaces each call. In `template`, `$name` is an argument and `%result` the result."""

    def __init__(self, function: Callable[..., Any], template: str) -> None:
        super().__init__(function)
        self.template = template


class SpecialForm(Declaration):
    """A function that the compiler lowers by name, because a signature cannot describe it."""


def is_compile_time_annotation(annotation: Any) -> bool:
    """Return whether a parameter with `annotation` takes a type or a kernel."""
    return get_origin(annotation) in (type, Callable)
