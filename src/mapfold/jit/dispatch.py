"""Select how to emit a call: by inlining, constant folding, a native rule, or the C API, in that order."""

import operator
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, MethodType, ModuleType
from typing import Any

from mapfold.jit.attributes import BoundMethodType, bind_class_attribute, find_class_attribute
from mapfold.jit.bindings import MISSING
from mapfold.jit.conversions import convert_new_container
from mapfold.jit.emitter import Emitter, ResultUsage
from mapfold.jit.folding import fold_call
from mapfold.jit.objects.allow_list import find_result_type
from mapfold.jit.objects.calls import call_library_function, call_library_method, read_library_attribute
from mapfold.jit.objects.tables import apply_table_operation
from mapfold.jit.originals import is_standard_library
from mapfold.jit.records import construct_record
from mapfold.jit.rules import Call, get_rules
from mapfold.jit.syntax.frames import ClosureType
from mapfold.jit.syntax.functions import inline_function
from mapfold.jit.types import NEVER, OBJECT, SCALAR_TYPES, STR, ContainerType, TupleType, UnionType
from mapfold.jit.values import Value, create_tuple

_PLAIN_OPERATORS = {
    getattr(operator, f"i{name.rstrip('_')}"): getattr(operator, name)
    for name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and_", "or_", "xor"]
}
# An opaque object with one of these methods is nearly always a str, and the rest of the expression is then native.
_TEXT_METHODS = frozenset(dir(str)) - {"count", "format", "index", "replace"}


def call_value(
    emitter: Emitter, function: object, arguments: Sequence[Value], keywords: Mapping[str, Value], usage: ResultUsage
) -> Value:
    """Emit a call of `function`, which is a Python callable or a `Value`."""
    if not isinstance(function, Value):
        return _call_function(emitter, Call(function, arguments, keywords, *usage))
    match function.type:
        case ClosureType() as closure:
            return inline_function(emitter, closure, arguments, keywords)
        case BoundMethodType(receiver, name):
            return emitter.split_union(
                receiver, lambda member: _call_method(emitter, name, Call(None, [member, *arguments], keywords, *usage))
            )
        case UnionType():
            return emitter.split_union(function, lambda member: emitter.call(member, arguments, keywords))
    if not function.is_constant:
        emitter.deoptimize("a call of a function that is computed at run time")
    return _call_function(emitter, Call(function.constant, arguments, keywords, *usage))


def _call_function(emitter: Emitter, call: Call) -> Value:
    function = call.function
    if not get_rules(function) and find_result_type(function) is None:
        result = _call_program_function(emitter, call)
        if result is not None:
            return result
    for index, argument in enumerate(call.arguments):
        if argument.type == NEVER:
            emitter.deoptimize("an item of an empty container")
        if isinstance(argument.type, UnionType) and not _is_stored_argument(call, index):
            return emitter.split_union(argument, partial(_call_with_argument, emitter, call, index))
    if function in _PLAIN_OPERATORS and (
        call.types[0] in SCALAR_TYPES.values() or isinstance(call.types[0], TupleType)
    ):
        return emitter.call(_PLAIN_OPERATORS[function], call.arguments)
    result = fold_call(emitter, call) or _apply_rules(emitter, call)
    if result is None and call.arguments:
        result = apply_table_operation(emitter, call)
    if result is not None:
        return result
    if call.arguments and hasattr(type(function), "__get__") and find_result_type(function) is None:
        return _apply_library_descriptor(emitter, call)
    return call_library_function(emitter, call)


def _is_stored_argument(call: Call, index: int) -> bool:
    """Return whether the argument at `index` is only put into a container, which can hold a union as it is."""
    return index == len(call.arguments) - 1 > 0 and call.function in (list.append, operator.setitem)


def _call_with_argument(emitter: Emitter, call: Call, index: int, argument: Value) -> Value:
    arguments = [*call.arguments[:index], argument, *call.arguments[index + 1 :]]
    return emitter.call(call.function, arguments, call.keywords)


def _call_program_function(emitter: Emitter, call: Call) -> Value | None:
    """Emit a call of the user's own code, or of a wrapper of another callable. Return None for any other call."""
    function = call.function
    arguments = call.arguments
    usage = ResultUsage(call.is_iterated, call.item_limit)
    load_constant = emitter.load_constant
    if type(function) is FunctionType and not is_standard_library(function):
        return inline_function(emitter, function, arguments, call.keywords)
    if type(function) is MethodType:
        return emitter.call(function.__func__, [load_constant(function.__self__), *arguments], call.keywords, usage)
    if type(function) is BuiltinFunctionType and not isinstance(function.__self__, ModuleType | type | None):
        method = emitter.load_method(load_constant(function.__self__), function.__name__)
        return emitter.call(method, arguments, call.keywords, usage)
    if type(function) is partial and emitter.bindings.freeze_table(function.keywords):
        keywords = {name: load_constant(value) for name, value in function.keywords.items()} | dict(call.keywords)
        return emitter.call(function.func, [*map(load_constant, function.args), *arguments], keywords, usage)
    if type(function) is operator.itemgetter and len(arguments) == 1 and not call.keywords:
        indices: Any = function.__reduce__()[1]
        items = [emitter.call(operator.getitem, [arguments[0], load_constant(index)]) for index in indices]
        return items[0] if len(items) == 1 else create_tuple(items)
    if type(function) in (operator.attrgetter, operator.methodcaller) and len(arguments) == 1 and not call.keywords:
        return _apply_accessor(emitter, function, arguments[0])
    if isinstance(function, type):
        return construct_record(emitter, call)
    if type(getattr(type(function), "__call__", None)) is FunctionType:  # noqa: B004
        return emitter.call(emitter.load_attribute(load_constant(function), "__call__"), arguments, call.keywords)
    if type(function).__hash__ is None:
        emitter.deoptimize(f"a call of a {type(function).__name__}")
    return None


def _apply_accessor(emitter: Emitter, accessor: Any, receiver: Value) -> Value | None:
    """Emit a call of an `attrgetter`, or of a `methodcaller` without keywords. Return None for one with keywords."""
    constructor, arguments = accessor.__reduce__()
    if constructor is operator.methodcaller:
        return emitter.call_method(receiver, arguments[0], list(map(emitter.load_constant, arguments[1:])))
    if constructor is not operator.attrgetter:
        return None
    items = [reduce(emitter.load_attribute, path.split("."), receiver) for path in arguments]
    return items[0] if len(items) == 1 else create_tuple(items)


def _call_method(emitter: Emitter, name: str, call: Call) -> Value:
    """Emit a call of the method `name` of the first argument of `call`."""
    receiver, *arguments = call.arguments
    if receiver.type == OBJECT and not receiver.is_constant and name in _TEXT_METHODS:
        receiver = emitter.unbox(receiver, STR)
    method = bind_class_attribute(emitter, receiver, name)
    if isinstance(method, FunctionType | MethodDescriptorType):
        return emitter.call(
            method, [receiver, *arguments], call.keywords, ResultUsage(call.is_iterated, call.item_limit)
        )
    if method is MISSING and receiver.type != OBJECT:
        emitter.deoptimize(f"the method `{name}` of {receiver.type.python_type.__name__}")
    return call_library_method(emitter, receiver, name, arguments, call.keywords)


def _apply_library_descriptor(emitter: Emitter, call: Call) -> Value:
    """Apply a method or an attribute of a library class that has no native rule, by its name."""
    receiver, *arguments = call.arguments
    descriptor = call.function
    name = getattr(descriptor, "__name__", "")
    if find_class_attribute(receiver, name) is not descriptor:
        return call_library_function(emitter, call)
    if callable(descriptor):
        return call_library_method(emitter, receiver, name, arguments, call.keywords)
    return read_library_attribute(emitter, receiver, name)


def _apply_rules(emitter: Emitter, call: Call) -> Value | None:
    """Return the result of the first rule that accepts `call`, or None if there is none."""
    rules = get_rules(call.function)
    if not rules:
        return None
    inference = emitter.inference
    with emitter.enter_position(call.function) as position:
        if inference.is_opaque(position):
            return None
        result = next(filter(None, (rule(emitter, call) for rule in rules)), None)
        if result is None:
            return None
        result_type = inference.add_producer(position, result.type)
        if isinstance(result.type, ContainerType) and result.type.site is None:
            return convert_new_container(emitter, result, result_type)
        return result
