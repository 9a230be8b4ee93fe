"""Rules for `range`, the builtins that return iterators, and `itertools`. Most are generators that are inlined."""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from mapfold.jit.emitter import Emitter
from mapfold.jit.iteration import start_iteration
from mapfold.jit.library.arguments import has_signature
from mapfold.jit.rules import Call, add_inline, add_rule, box_value
from mapfold.jit.runtime.arithmetic import count_range
from mapfold.jit.types import INT, NONE, STR, ListType, SimpleType, TableType, TupleType, Type, VariableTupleType
from mapfold.jit.values import Consumer, IteratorType, Value

RANGE = SimpleType(range, "tuple[int, int, int]", "(0, 0, 1)")  # Start, stop and step.


@add_rule(enumerate, filter, map, zip, itertools.islice, itertools.pairwise)
def translate_eager_iteration(emitter: Emitter, call: Call) -> Value | None:
    """Start to iterate over the source at the call, as CPython does. The rules below then create the lazy iterator."""
    index = int(call.function in (filter, map))
    if len(call.arguments) <= index or isinstance(call.types[index], IteratorType):
        return None
    arguments = list(call.arguments)
    arguments[index] = start_iteration(emitter, arguments[index])
    if not isinstance(arguments[index].type, IteratorType):
        return None
    return emitter.call(call.function, arguments, call.keywords)


@add_rule(range)
def translate_range(emitter: Emitter, call: Call) -> Value | None:
    codes = [argument.code for argument in call.arguments]
    if call.keywords or not 1 <= len(codes) <= 3 or any(bound_type != INT for bound_type in call.types):
        return None
    if len(codes) == 3:
        emitter.guard(f"{codes[2]} != 0")
    start, stop, step, *_ = ["0", *codes, "1"] if len(codes) == 1 else [*codes, "1"]
    return emitter.assign(f"({start}, {stop}, {step})", RANGE)


def _get_range_fields(emitter: Emitter, call: Call) -> list[Value] | None:
    """Return the start, stop and step of the only argument of `call`, or None if that is not a native range."""
    if has_signature(call, RANGE):
        return [Value(f"{call.arguments[0].code}[{index}]", INT) for index in range(3)]
    if not has_signature(call, Type) or type(call.arguments[0].constant) is not range:
        return None
    constant = call.arguments[0].constant
    fields = [emitter.load_constant(field) for field in (constant.start, constant.stop, constant.step)]
    return fields if all(field.type == INT for field in fields) else None


@add_rule(iter, reversed, len)
def translate_range_traversal(emitter: Emitter, call: Call) -> Value | None:
    fields = _get_range_fields(emitter, call)
    if fields is None:
        return None
    start, _, step = fields
    length = emitter.call_kernel(count_range, fields, INT)

    def produce_items(consume: Consumer) -> None:
        index = emitter.create_name("index")
        with emitter.open_loop(f"for {index} in range({length.code}):"):
            step_count = f"({length.code} - 1 - {index})" if call.function is reversed else index
            consume(emitter.assign(f"{start.code} + {step_count} * {step.code}", INT))

    return length if call.function is len else emitter.create_iterator(produce_items)


@add_rule(box_value)
def translate_range_boxing(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, RANGE):
        return None
    return emitter.call(range, [emitter.box(field) for field in _get_range_fields(emitter, call) or ()])


@add_rule(iter)
def translate_iter(emitter: Emitter, call: Call) -> Value | None:
    if has_signature(call, IteratorType):
        return call.arguments[0]
    if not has_signature(call, ListType) and not has_signature(call, TupleType):
        return None
    return emitter.create_iterator(lambda consume: emitter.iterate(call.arguments[0], consume))


def _take_first(iterator: Iterator[Any]) -> Any:
    for item in iterator:
        return item
    raise StopIteration


def _take_first_or_default(iterator: Iterator[Any], default: Any) -> Any:
    for item in iterator:
        return item
    return default


@add_rule(next)
def translate_next(emitter: Emitter, call: Call) -> Value | None:
    if has_signature(call, IteratorType):
        return emitter.call(_take_first, call.arguments)
    return emitter.call(_take_first_or_default, call.arguments) if has_signature(call, IteratorType, Type) else None


def _iterate_backward(items: Sequence[Any], stop: int) -> Iterator[Any]:
    while 0 < stop <= len(items):
        stop -= 1
        yield items[stop]


@add_rule(reversed)
def translate_reversed(emitter: Emitter, call: Call) -> Value | None:
    if has_signature(call, STR):
        return emitter.call(reversed, [emitter.collect_list(call.arguments[0])])
    if not has_signature(call, ListType):
        return None
    return emitter.call(_iterate_backward, [call.arguments[0], emitter.call(len, call.arguments)])


@add_inline(enumerate)
def _enumerate_items(iterable: Iterable[Any], start: int = 0) -> Iterator[tuple[int, Any]]:
    index = operator.index(start)
    for item in iterable:
        yield index, item
        index += 1


def _zip_items(iterable: Iterable[Any], items: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    for index, item in enumerate(iterable):
        if index >= len(items):
            return
        yield item, items[index]


def _zip_items_strictly(iterable: Iterable[Any], items: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    item_count = 0
    for item in iterable:
        yield item, items[item_count]
        item_count += 1
    if item_count != len(items):
        raise ValueError(item_count)


def _flatten_pairs(pairs: Iterable[tuple[tuple[Any, ...], Any]]) -> Iterator[tuple[Any, ...]]:
    for head, last_item in pairs:
        yield *head, last_item


def _is_sized_sequence(value_type: Type) -> bool:
    if isinstance(value_type, TableType):
        return value_type.python_type in (list, tuple)
    return isinstance(value_type, ListType | TupleType | VariableTupleType) or value_type in (STR, RANGE)


@add_rule(zip)
def translate_zip(emitter: Emitter, call: Call) -> Value | None:
    """Fuse the loop over the first iterable with indexing of the others, since only one iterator can drive a loop."""
    is_strict = call.keywords.get("strict", emitter.load_constant(False)).constant
    if call.keywords.keys() - {"strict"} or type(is_strict) is not bool or len(call.arguments) < 2:
        return None
    if not all(map(_is_sized_sequence, call.types[1:])):
        return None
    result, *other_iterables = call.arguments
    for index, other in enumerate(other_iterables):
        items = other if isinstance(other.type, ListType) else emitter.collect_list(other)
        result = emitter.call(_zip_items_strictly if is_strict else _zip_items, [result, items])
        if index > 0:
            result = emitter.call(_flatten_pairs, [result])
    return result


@add_inline(map)
def _map_items(function: Callable[[Any], Any], iterable: Iterable[Any], /) -> Iterator[Any]:
    for item in iterable:
        yield function(item)


def _map_pairs(function: Callable[[Any, Any], Any], pairs: Iterable[tuple[Any, Any]]) -> Iterator[Any]:
    for first_item, second_item in pairs:
        yield function(first_item, second_item)


@add_rule(map)
def translate_binary_map(emitter: Emitter, call: Call) -> Value | None:
    if len(call.arguments) != 3 or not _is_sized_sequence(call.types[2]):
        return None
    return emitter.call(_map_pairs, [call.arguments[0], emitter.call(zip, call.arguments[1:], call.keywords)])


def _filter_items(predicate: Callable[[Any], object], iterable: Iterable[Any]) -> Iterator[Any]:
    for item in iterable:
        if predicate(item):
            yield item


@add_rule(filter)
def translate_filter(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, Type, Type):
        return None
    predicate, iterable = call.arguments
    return emitter.call(_filter_items, [emitter.load_constant(bool) if predicate.type == NONE else predicate, iterable])


@add_inline(itertools.pairwise)
def _iterate_adjacent_pairs(iterable: Iterable[Any], /) -> Iterator[tuple[Any, Any]]:
    previous_item: Any
    has_previous_item = False
    for item in iterable:
        if has_previous_item:
            yield previous_item, item  # noqa: F821
        previous_item = item
        has_previous_item = True


@add_rule(itertools.chain)
def translate_chain(emitter: Emitter, call: Call) -> Value | None:
    def produce_items(consume: Consumer) -> None:
        for iterable in call.arguments:
            emitter.iterate(iterable, consume)

    return None if call.keywords else emitter.create_iterator(produce_items)


def _take_items(iterable: Iterable[Any], item_count: int) -> Iterator[Any]:
    if item_count > 0:
        for taken_count, item in enumerate(iterable, 1):
            yield item
            if taken_count == item_count:
                return


@add_rule(itertools.islice)
def translate_islice(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, Type, INT):
        return None
    emitter.guard(f"{call.arguments[1].code} >= 0")
    return emitter.call(_take_items, call.arguments)


def _combine_two(items: list[Any]) -> Iterator[tuple[Any, Any]]:
    for first_index, first_item in enumerate(items):
        for second_index in range(first_index + 1, len(items)):
            yield first_item, items[second_index]


def _combine_three(items: list[Any]) -> Iterator[tuple[Any, Any, Any]]:
    for first_index, first_item in enumerate(items):
        for second_index in range(first_index + 1, len(items)):
            for third_index in range(second_index + 1, len(items)):
                yield first_item, items[second_index], items[third_index]


def _permute_two(items: list[Any]) -> Iterator[tuple[Any, Any]]:
    for first_index, first_item in enumerate(items):
        for second_index, second_item in enumerate(items):
            if first_index != second_index:
                yield first_item, second_item


_SELECTION_GENERATORS: dict[tuple[object, int], Callable[[list[Any]], Iterator[Any]]] = {
    (itertools.combinations, 2): _combine_two,
    (itertools.combinations, 3): _combine_three,
    (itertools.permutations, 2): _permute_two,
}


@add_rule(itertools.combinations, itertools.permutations)
def translate_selections(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, Type, INT):
        return None
    iterable, size = call.arguments
    generator = _SELECTION_GENERATORS.get((call.function, size.constant))
    return emitter.call(generator, [emitter.call(list, [iterable])]) if generator else None


def _pair_items(left_items: list[Any], right_items: list[Any]) -> Iterator[tuple[Any, Any]]:
    for left_item in left_items:
        for right_item in right_items:
            yield left_item, right_item


@add_rule(itertools.product)
def translate_product(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, Type, Type):
        return None
    return emitter.call(_pair_items, [emitter.call(list, [iterable]) for iterable in call.arguments])
