"""Lower the Python builtins that kernels may call, and the special forms of `intrinsics`."""

import ast
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, cast

from mapfold.native import intrinsics
from mapfold.native.compiler import memory, operators
from mapfold.native.compiler.calls import call_declaration
from mapfold.native.compiler.ir_writer import PADDING_BYTES
from mapfold.native.compiler.scope import KernelScope, Operand, format_error_code
from mapfold.native.declarations import Declaration
from mapfold.native.errors import PYTHON_ERROR_CODE, KernelCompileError
from mapfold.native.python_api import PyObject_Vectorcall
from mapfold.native.types import BOOL, BORROWED, FLOAT, INT, CompileTimeType, NativeType, resolve_type


def _lower_extremum(comparison: ast.cmpop, scope: KernelScope, first_value: Operand, *other_values: Operand) -> Operand:
    number_type = operators.get_common_number_type(first_value, *other_values)

    def select_extremum(extremum: Operand, value: Operand) -> Operand:
        is_new_extremum = operators.compare_operands(scope, comparison, value, extremum)
        return scope.add_operand(number_type, f"select i1 {is_new_extremum}, {value}, {extremum}")

    return reduce(select_extremum, [scope.convert(value, number_type) for value in (first_value, *other_values)])


def _lower_abs(scope: KernelScope, value: Operand) -> Operand:
    if value.type == FLOAT:
        return scope.add_operand(FLOAT, f"call double @llvm.fabs.f64({value})")
    return scope.add_operand(INT, f"call i64 @llvm.abs.i64({scope.convert(value, INT)}, i1 false)")


def _lower_int(scope: KernelScope, value: Operand) -> Operand:
    if value.type == FLOAT:
        return scope.add_operand(INT, f"call i64 @llvm.fptosi.sat.i64.f64({value})")
    return scope.convert(value, INT)


def _lower_bool(scope: KernelScope, value: Operand) -> Operand:
    return scope.add_operand(BOOL, f"zext i1 {scope.test_truth(value)} to i64")


def _lower_divmod(scope: KernelScope, dividend: Operand, divisor: Operand) -> Operand:
    results = operators.divide_integers(scope, scope.convert(dividend, INT), scope.convert(divisor, INT))
    return scope.create_tuple(results)


def _lower_ord(scope: KernelScope, character: Operand) -> Operand:
    if not isinstance(character.type, CompileTimeType):
        raise KernelCompileError("ord takes a str literal")
    return scope.create_constant(ord(character.type.value))


def _resolve_item_type(value: Operand) -> NativeType:
    """Return the type that `value` denotes, or the element type if `value` is an array."""
    return resolve_type(value.type.value) if isinstance(value.type, CompileTimeType) else memory.get_item_type(value)


def _lower_stack_array(scope: KernelScope, item_type: Operand, length: Operand) -> Operand:
    if length.literal is None:
        raise KernelCompileError("the length of a stack array must be a constant")
    resolved_type = _resolve_item_type(item_type)
    pointer = scope.writer.allocate_memory(f"[{length.literal * resolved_type.item_bytes + PADDING_BYTES} x i8]")
    return memory.create_array(scope, resolved_type, pointer, length.ir)


def _lower_view_array(scope: KernelScope, array: Operand, item_type: Operand) -> Operand:
    resolved_type = _resolve_item_type(item_type)
    length = memory.get_array_length(scope, array)
    size_bytes = scope.writer.add_value(f"mul nuw {length}, {memory.get_item_type(array).item_bytes}")
    new_length = scope.writer.add_value(f"udiv i64 {size_bytes}, {resolved_type.item_bytes}")
    return memory.create_array(scope, resolved_type, memory.get_array_pointer(scope, array), new_length)


def _lower_call_object(scope: KernelScope, function: Operand, *arguments: Operand) -> Operand:
    argument_count = scope.create_constant(len(arguments))
    argument_array = _lower_stack_array(scope, scope.create_constant(BORROWED), argument_count)
    for index, argument in enumerate(arguments):
        location = memory.locate_element(scope, argument_array, scope.create_constant(index))
        memory.store_value(scope, location, scope.convert(argument, BORROWED))
    call_arguments = [function, argument_array, argument_count, Operand(BORROWED, "null")]
    return call_declaration(scope, cast(Declaration, PyObject_Vectorcall), call_arguments, {})


def _lower_raise_pending_error(scope: KernelScope) -> Operand:
    scope.module.needs_gil = True
    scope.raise_error(format_error_code(PYTHON_ERROR_CODE))
    return scope.create_constant(None)


BUILTIN_LOWERINGS: dict[Any, Callable[..., Operand]] = {
    len: memory.get_array_length,
    min: partial(_lower_extremum, ast.Lt()),
    max: partial(_lower_extremum, ast.Gt()),
    abs: _lower_abs,
    int: _lower_int,
    float: lambda scope, value: scope.convert(value, FLOAT),
    bool: _lower_bool,
    divmod: _lower_divmod,
    ord: _lower_ord,
    intrinsics.as_array: lambda scope, data: data,
    intrinsics.stack_array: _lower_stack_array,
    intrinsics.view_array: _lower_view_array,
    intrinsics.get_item_size: lambda scope, value: scope.create_constant(_resolve_item_type(value).item_bytes),
    intrinsics.call_object: _lower_call_object,
    intrinsics.get_null: lambda scope: Operand(BORROWED, "null"),
    intrinsics.raise_pending_error: _lower_raise_pending_error,
}
