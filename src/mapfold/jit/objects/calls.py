"""Call library functions and methods through the C API, on boxed arguments."""

import heapq
import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from mapfold.jit.emitter import Emitter
from mapfold.jit.objects import api
from mapfold.jit.objects.allow_list import find_result_type, get_attribute_type, is_allowed_attribute, is_immutable
from mapfold.jit.objects.boxing import box, box_copy, create_object_array, unbox
from mapfold.jit.rules import Call, get_slice, transpose_rows
from mapfold.jit.runtime.memo import memoize_function, memoize_property
from mapfold.jit.types import BOOL, BYTES, FLOAT, INT, NONE, OBJECT, SCALAR_TYPES, STR, TableType, Type
from mapfold.jit.values import IteratorType, Value

_COMPARISONS = {operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge}
# These read their arguments during the call, and return nothing that shares an argument's mutations.
_READING_FUNCTIONS = {
    *_COMPARISONS,
    *(ascii, bytes, format, len, repr, str, str.format, str.translate, get_slice),
    *(operator.add, operator.and_, operator.contains, operator.getitem, operator.mod, operator.mul, operator.or_),
    *(operator.sub, operator.truth, operator.xor),
}
# These also exhaust an iterator, so it can run in advance.
_CONSUMING_FUNCTIONS = {
    *(Counter, dict, frozenset, heapq.nlargest, heapq.nsmallest, list, max, min, set, sorted, sum, tuple),
    *(bytes.join, str.join, transpose_rows),
}
_CONSUMING_MODULES = {"json", "math", "statistics"}
_CONSUMING_METHODS = {"difference", "extend", "join", "symmetric_difference", "union", "update"}
# The index of the iterable for whose items, in order, each of these calls `key` once.
_KEYED_ITERABLE_INDICES = {sorted: 0, min: 0, max: 0, heapq.nlargest: 1, heapq.nsmallest: 1}
_SAMPLES: dict[Type, object] = {BOOL: True, INT: 1, FLOAT: 1.0, STR: "1", BYTES: b"1", NONE: None}


def call_library_function(emitter: Emitter, call: Call) -> Value:
    """Emit `call` through the C API, or deoptimize if its function is not on the allow-list."""
    function = call.function
    result_type = find_result_type(function)
    if result_type is None:
        emitter.deoptimize(f"a call of `{getattr(function, '__qualname__', type(function).__name__)}`")
    if function is int and len(call.arguments) + len(call.keywords) > 1:
        result_type = OBJECT  # The call usually parses a digest, which overflows.
    elif result_type == OBJECT:
        result_type = _predict_result_type(emitter, call)
    if call.types == (STR,) and not call.keywords:
        function = memoize_function(function) or function
    arguments = list(call.arguments)
    keywords = dict(call.keywords)
    if function in _KEYED_ITERABLE_INDICES and "key" in keywords:
        index = _KEYED_ITERABLE_INDICES[function]
        if len(arguments) == index + 1:
            arguments[index] = box_copy(emitter, emitter.collect_list(arguments[index]))
            keywords["key"] = _precompute_keys(emitter, arguments[index], keywords["key"])
    is_consuming = function in _CONSUMING_FUNCTIONS or getattr(function, "__module__", None) in _CONSUMING_MODULES
    if function in (min, max, sum) and len(arguments) > 1:  # The result can be one of the arguments.
        is_consuming = False
    box_argument = partial(_box_argument, emitter, is_consuming, function in _READING_FUNCTIONS)
    boxed_keywords = {name: box(emitter, value) for name, value in keywords.items()}
    return unbox(
        emitter, call_object(emitter, function, list(map(box_argument, arguments)), boxed_keywords), result_type
    )


def call_library_method(
    emitter: Emitter, receiver: Value, name: str, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> Value:
    """Emit a call of the method `name` of `receiver`, which becomes an opaque object."""
    if not is_allowed_attribute(name):
        emitter.deoptimize(f"a call of the method `{name}`")
    boxed_receiver = box(emitter, receiver)
    if name == "sort" and "key" in keywords:
        keywords = {**keywords, "key": _precompute_keys(emitter, boxed_receiver, keywords["key"])}
    boxed_keywords = {keyword: box(emitter, value) for keyword, value in keywords.items()}
    boxed_arguments = [_box_argument(emitter, name in _CONSUMING_METHODS, False, argument) for argument in arguments]
    result = _emit_call(emitter, api.call_method, name, [boxed_receiver, *boxed_arguments], boxed_keywords)
    return unbox(emitter, result, get_attribute_type(name))


def read_library_attribute(emitter: Emitter, receiver: Value, name: str) -> Value:
    """Return the attribute `name` of `receiver`, which becomes an opaque object."""
    if not is_allowed_attribute(name):
        emitter.deoptimize(f"the attribute `{name}`")
    getter = memoize_property(name) or operator.attrgetter(name)
    result = call_object(emitter, getter, [box(emitter, receiver)])
    return unbox(emitter, result, get_attribute_type(name))


def call_object(
    emitter: Emitter, function: object, arguments: Sequence[Value], keywords: Mapping[str, Value] | None = None
) -> Value:
    """Emit a call of `function` on Python objects. The call and its result must have no side effects."""
    return _emit_call(emitter, api.call_function, function, arguments, keywords or {})


def _emit_call(
    emitter: Emitter,
    kernel: Callable[..., Any],
    callee: object,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
) -> Value:
    array = create_object_array(emitter, [*arguments, *keywords.values()])
    return emitter.call_kernel(
        kernel, [emitter.load_object(callee), array, emitter.load_object(tuple(keywords))], OBJECT
    )


def _box_argument(emitter: Emitter, is_consumed: bool, is_read: bool, argument: Value) -> Value:
    if isinstance(argument.type, TableType) and (is_consumed or is_read):
        # The result may share the table's items, so these must be immutable for as long as the code is in use.
        if emitter.freeze_table(argument) and _has_immutable_items(argument.constant):
            return emitter.load_object(argument.constant)
        if argument.type.python_type is list:
            return box_copy(emitter, emitter.collect_list(argument))
    if is_consumed and argument.type.is_only_iterable:
        return box_copy(emitter, emitter.create_iterator(partial(emitter.iterate, argument)))
    if is_consumed or (is_read and not isinstance(argument.type, IteratorType)):
        return box_copy(emitter, argument)
    return box(emitter, argument)


def _has_immutable_items(table: Any) -> bool:
    if type(table) not in (dict, frozenset, list, set, tuple):
        return False
    return all(map(is_immutable, table.items() if type(table) is dict else table))


def _precompute_keys(emitter: Emitter, items: Value, key_function: Value) -> Value:
    """Apply the compiled `key_function` to the list object `items`, and return a callable that replays the keys."""
    if key_function.type == NONE:
        return box(emitter, key_function)
    keys = emitter.create_iterator(
        lambda consume: emitter.iterate(items, lambda item: consume(emitter.call(key_function, [item])))
    )
    # `next(keys, item)` ignores the item.
    return call_object(emitter, partial, [emitter.load_object(next), box_copy(emitter, keys)])


def _predict_result_type(emitter: Emitter, call: Call) -> Type:
    """Return the type of the result of an operator or a method of scalars, by evaluating example operands."""
    function = call.function
    is_operator = getattr(function, "__module__", None) == "_operator" or function in (abs, pow, round, get_slice)
    is_scalar_method = getattr(function, "__objclass__", None) in SCALAR_TYPES
    if function is operator.mod and call.types[0] in (STR, BYTES):
        return call.types[0]
    if is_scalar_method and function.__name__ in ("format", "join", "translate"):
        return SCALAR_TYPES[function.__objclass__]
    if not (is_operator or is_scalar_method) or call.keywords or not all(map(_SAMPLES.__contains__, call.types)):
        return OBJECT
    try:
        result = function(*map(_SAMPLES.get, call.types))
    except TypeError:
        # This is typically the None in a variable's type, which would otherwise make every result opaque.
        class_names = " and ".join(argument_type.python_type.__name__ for argument_type in call.types)
        emitter.deoptimize(f"`{function.__name__}` of {class_names}")
    except Exception:
        return OBJECT
    return SCALAR_TYPES.get(type(result), OBJECT)
