"""Call kernels from Python: through ctypes, or as built-in functions."""

import ctypes
import sys
from array import array
from collections.abc import Callable
from functools import update_wrapper
from typing import Any, NamedTuple, cast

from mapfold.native.declarations import CallingConvention, Kernel, Linkage, is_compile_time_annotation
from mapfold.native.errors import GUARD_ERROR_CODE, GuardError, KernelError
from mapfold.native.loader import load_kernel
from mapfold.native.marshalling import (
    NativeStruct,
    Packer,
    Unpacker,
    get_packer,
    get_struct_address,
    get_unpacker,
    infer_type,
)
from mapfold.native.types import CompileTimeType, NativeType

# The first prototype releases the GIL. The second holds the GIL, and raises the exception that the function has set.
_PROTOTYPES = {
    False: ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p),
    True: ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p),
}
_METH_FASTCALL_WITH_KEYWORDS = 0x80 | 0x02
_create_c_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class _EntryPoint(NamedTuple):
    """The loaded `function` of one specialization, with the converters of its arguments and its result."""

    packers: list[Packer]
    function: Callable[[int], int | None]
    unpack_result: Unpacker
    result_slots: array[int]


class CallableKernel(Kernel):
    """A kernel that Python can call. Each specialization is loaded on its first call."""

    def __init__(self, function: Callable[..., Any], linkage: Linkage) -> None:
        super().__init__(function, linkage)
        update_wrapper(self, function, ("__module__", "__name__", "__qualname__", "__doc__"), ())
        self._entry_points: dict[tuple[NativeType, ...], _EntryPoint] = {}

    def __reduce__(self) -> str:
        return self.function.__qualname__

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if keywords or len(arguments) != len(self.parameter_names):
            arguments = tuple(self.order_arguments(arguments, keywords, lambda default: default))
        argument_types = self._infer_argument_types(arguments) if self.is_generic else ()
        entry_point = self._entry_points.get(argument_types) or self._load_entry_point(argument_types)
        packers, function, unpack_result, result_slots = entry_point
        slots = array("q")
        buffers: list[object] = []
        for index, pack_argument in enumerate(packers):
            try:
                pack_argument(arguments[index], slots, buffers)
            except (TypeError, OverflowError) as error:
                error.add_note(f"in the argument {self.parameter_names[index]} of the kernel {self.name}")
                raise
        slots += result_slots
        error_address = function(slots.buffer_info()[0])
        if error_address == GUARD_ERROR_CODE:
            raise GuardError(f"a guard failed in {self.name}")
        if error_address is not None:
            is_message = error_address > GUARD_ERROR_CODE
            raise KernelError(
                ctypes.string_at(error_address).decode() if is_message else f"{self.name} received a null object"
            )
        return unpack_result(iter(slots))

    def _infer_argument_types(self, arguments: tuple[Any, ...]) -> tuple[NativeType, ...]:
        return tuple(
            CompileTimeType(argument) if is_compile_time_annotation(annotation) else infer_type(argument)
            for annotation, argument in zip(self.annotations, arguments, strict=False)
        )

    def _load_entry_point(self, argument_types: tuple[NativeType, ...]) -> _EntryPoint:
        signature = self.specialize(argument_types)
        unit = load_kernel(self, signature, CallingConvention.SLOTS)
        result_slots = array("q", [0]) * signature.result_type.slot_count
        entry_point = _EntryPoint(
            list(map(get_packer, signature.parameter_types)),
            _PROTOTYPES[unit.needs_gil](unit.address),
            get_unpacker(signature.result_type),
            result_slots,
        )
        self._entry_points[argument_types] = entry_point
        return entry_point


class _MethodDefinition(ctypes.Structure):
    """CPython's `PyMethodDef`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("docstring", ctypes.c_char_p),
    )


# A definition must outlive its functions, so none is ever replaced or removed.
_method_definitions: dict[tuple[Kernel, str], _MethodDefinition] = {}


class _StateAddress(bytes):
    """The `self` of a built-in function. Its content is the address of `state`, which compiled code reads directly."""

    state: NativeStruct


def create_builtin(kernel: Callable[..., Any], state: NativeStruct, name: str) -> Callable[..., Any]:
    """Return a built-in function called `name` that runs `kernel`, at the cost of a call to any C function.

    Args:
        kernel: A kernel `(state, arguments: Array[Borrowed], keyword_names: Borrowed) -> Object`. `keyword_names` is
            null, or the tuple of the names of the last `arguments`.
        state: The first argument of each call. The function keeps it alive.
        name: The function's `__name__`.
    """
    state_address = _StateAddress(get_struct_address(state).to_bytes(8, sys.byteorder))
    state_address.state = state
    function: Callable[..., Any] = _create_c_function(
        ctypes.addressof(_get_method_definition(cast(Kernel, kernel), name)), state_address, None
    )
    return function


def _get_method_definition(kernel: Kernel, name: str) -> _MethodDefinition:
    if (kernel, name) not in _method_definitions:
        unit = load_kernel(kernel, kernel.specialize(()), CallingConvention.BUILTIN)
        definition = _MethodDefinition(name.encode(), unit.address, _METH_FASTCALL_WITH_KEYWORDS, None)
        # Another thread may have stored one meanwhile, and already have a function that refers to it.
        _method_definitions.setdefault((kernel, name), definition)
    return _method_definitions[kernel, name]
