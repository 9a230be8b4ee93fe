"""Rules for `tuple(iterable)` of scalars, whose length is not known during translation."""

import operator

from mapfold.jit.emitter import Emitter
from mapfold.jit.library.arguments import has_signature
from mapfold.jit.library.sets import is_plain_sequence
from mapfold.jit.objects.boxing import box_copy
from mapfold.jit.objects.calls import call_library_function, call_object
from mapfold.jit.rules import Call, add_rule, box_value
from mapfold.jit.types import INT, SCALAR_TYPES, ListType, TupleType, Type, VariableTupleType
from mapfold.jit.values import Value


def view_as_list(items: Value) -> Value:
    """Return the list that represents the tuple `items`, for an operation that neither keeps nor mutates it."""
    assert isinstance(items.type, VariableTupleType)
    return Value(items.code, ListType(items.type.item))


@add_rule(tuple)
def translate_constructor(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, Type):
        return None
    [iterable] = call.arguments
    if iterable.type.python_type is tuple and isinstance(iterable.type, TupleType | VariableTupleType):
        return iterable
    if not is_plain_sequence(iterable.type) or isinstance(iterable.type, TupleType):
        return None
    items = emitter.collect_list(iterable)
    assert isinstance(items.type, ListType)
    if items.type.item not in SCALAR_TYPES.values():
        return call_library_function(emitter, Call(tuple, [items]))
    return Value(items.code, VariableTupleType(items.type.item))


@add_rule(len, operator.truth, iter, operator.getitem)
def translate_read(emitter: Emitter, call: Call) -> Value | None:
    operand_types = [INT] if call.function is operator.getitem else []
    if not has_signature(call, VariableTupleType, *operand_types):
        return None
    return emitter.call(call.function, [view_as_list(call.arguments[0]), *call.arguments[1:]])


@add_rule(box_value)
def translate_boxing(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, VariableTupleType):
        return None
    return call_object(emitter, tuple, [box_copy(emitter, view_as_list(call.arguments[0]))])
