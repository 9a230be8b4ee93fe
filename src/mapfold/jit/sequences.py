"""Tuples, and the unpacking of sequences."""

import operator
from collections.abc import Sequence

from mapfold.jit.emitter import Emitter
from mapfold.jit.rules import Call, add_rule, get_slice
from mapfold.jit.types import BOOL, FLOAT, INT, NEVER, SCALAR_TYPES, ListType, TupleType, UnionType, VariableTupleType
from mapfold.jit.values import NONE_VALUE, Value, create_tuple


def pack_tuple(emitter: Emitter, items: Sequence[Value]) -> Value:
    """Return the tuple of `items`."""
    if not all(item.type.is_storable for item in items):
        emitter.deoptimize("an iterator or a function in a tuple")
    return create_tuple(items)


def unpack_sequence(emitter: Emitter, sequence: Value, target_count: int, star_index: int | None) -> Sequence[Value]:
    """Return the values of `target_count` targets, of which the one at `star_index` takes the surplus as a list."""
    if isinstance(sequence.type, UnionType):
        return emitter.split_union(
            sequence, lambda member: create_tuple(unpack_sequence(emitter, member, target_count, star_index))
        ).items
    if isinstance(sequence.type, TupleType):
        return _unpack_tuple(emitter, sequence.items, target_count, star_index)
    if isinstance(sequence.type, VariableTupleType) and star_index is None:
        sequence = Value(sequence.code, ListType(sequence.type.item))
    elif not isinstance(sequence.type, ListType):
        sequence = emitter.collect_list(sequence)
    assert isinstance(sequence.type, ListType)
    item_type = sequence.type.item
    if item_type == NEVER:
        emitter.deoptimize("unpacking an empty list")
    items = f"{sequence.code}[0]"
    if star_index is None:
        emitter.guard(f"len({items}) == {target_count}")
        return [emitter.assign(f"{items}[{index}]", item_type) for index in range(target_count)]
    emitter.guard(f"len({items}) >= {target_count - 1}")
    trailing_count = target_count - star_index - 1
    bounds = [emitter.load_constant(star_index), emitter.load_constant(-trailing_count or None), NONE_VALUE]
    return [
        *(emitter.assign(f"{items}[{index}]", item_type) for index in range(star_index)),
        emitter.call(get_slice, [sequence, *bounds]),
        *(emitter.assign(f"{items}[len({items}) - {index}]", item_type) for index in range(trailing_count, 0, -1)),
    ]


def _unpack_tuple(
    emitter: Emitter, items: Sequence[Value], target_count: int, star_index: int | None
) -> Sequence[Value]:
    if star_index is None and len(items) == target_count:
        return items
    if star_index is None or len(items) < target_count - 1:
        emitter.deoptimize(f"unpacking {len(items)} items into {target_count} targets")
    stop_index = len(items) - (target_count - star_index - 1)
    return [*items[:star_index], emitter.call(list, [create_tuple(items[star_index:stop_index])]), *items[stop_index:]]


@add_rule(operator.getitem, get_slice)
def _index_tuple(emitter: Emitter, call: Call) -> Value | None:
    """Select items of a tuple by a constant index or a constant slice."""
    if not call.arguments or not isinstance(call.types[0], TupleType):
        return None
    sequence, *indices = call.arguments
    if not all(index.is_constant and (index.type == INT or index.constant is None) for index in indices):
        return None
    try:
        selection = call.function(sequence.items, *(index.constant for index in indices))
    except (IndexError, TypeError, ValueError) as error:
        emitter.deoptimize(f"an invalid subscript ({error})")
    return selection if isinstance(selection, Value) else create_tuple(selection)


@add_rule(len, operator.truth)
def _measure_tuple(emitter: Emitter, call: Call) -> Value | None:
    match call.types:
        case [TupleType(item_types)]:
            return emitter.load_constant(call.function(item_types))
    return None


@add_rule(operator.contains)
def _search_tuple(emitter: Emitter, call: Call) -> Value | None:
    """Compare a scalar with each item of a tuple of scalars."""
    match call.types:
        case [TupleType(item_types), item_type] if {*item_types, item_type} <= set(SCALAR_TYPES.values()):
            sequence, item = call.arguments
        case _:
            return None
    if item.type == FLOAT:  # A NaN is found by its identity.
        emitter.guard(f"{item.code} == {item.code}")
    comparisons = [emitter.call(operator.eq, [candidate, item]).code for candidate in sequence.items]
    return emitter.assign(" or ".join(comparisons) or "False", BOOL)
