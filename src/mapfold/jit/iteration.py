"""Emit loops over iterables."""

from mapfold.jit.emitter import Emitter, ResultUsage
from mapfold.jit.objects.tables import iterate_object, iterate_table
from mapfold.jit.runtime.lists import append_item, create_list
from mapfold.jit.types import NEVER, NONE, OBJECT, DictType, ListType, TableType, TupleType, UnionType
from mapfold.jit.values import NONE_VALUE, Consumer, IteratorType, Value

_MAX_UNROLLED_ITEM_COUNT = 4
_INITIAL_LIST_CAPACITY = 16
_VIEW_CLASSES: tuple[type, ...] = tuple(type(get_view({})) for get_view in (dict.keys, dict.values, dict.items))


def iterate(emitter: Emitter, iterable: Value, consume: Consumer) -> None:
    """Emit a loop over `iterable`, whose body `consume` emits."""
    match iterable.type:
        case IteratorType() as iterator:
            if iterator.is_consumed or iterator.loop is not emitter.innermost_loop:
                emitter.deoptimize("an iterator that is consumed more than once")
            iterator.is_consumed = True
            iterator.produce(consume)
        case UnionType():

            def iterate_member(member: Value) -> Value:
                iterate(emitter, member, consume)
                return NONE_VALUE

            emitter.split_union(iterable, iterate_member)
        case TupleType(item_types) if len(item_types) <= _MAX_UNROLLED_ITEM_COUNT:
            for item in iterable.items:
                consume(item)
        case TupleType():
            iterate(emitter, collect_list(emitter, iterable), consume)
        case ListType(item_type):
            if item_type != NEVER:
                _iterate_list(emitter, iterable, consume)
        case TableType():
            iterate_table(emitter, iterable, consume)
        case iterable_type if iterable_type == OBJECT:
            iterate_object(emitter, iterable, consume)
        case iterable_type if iterable_type == NONE:
            emitter.deoptimize("iteration over None")
        case _:
            iterate(emitter, emitter.call(iter, [iterable], usage=ResultUsage(is_iterated=True)), consume)


def start_iteration(emitter: Emitter, iterable: Value) -> Value:
    """Emit the `iter(iterable)` that creating a lazy iterator implies, and return what its loop must iterate over.

    That call raises for a value that is not iterable, and fixes the size of a dict, even if the loop runs much later.
    """

    def check_member(member: Value) -> Value:
        start_iteration(emitter, member)
        return NONE_VALUE

    iterable_type = iterable.type
    if isinstance(iterable_type, UnionType):
        emitter.split_union(iterable, check_member)
    elif iterable_type == OBJECT or isinstance(iterable_type, DictType) or iterable_type.python_type in _VIEW_CLASSES:
        return iterable if isinstance(iterable_type, TableType) else emitter.call(iter, [iterable])
    elif not (iterable_type.is_only_iterable or hasattr(iterable_type.python_type, "__iter__")):
        emitter.deoptimize(f"iteration over a {iterable_type.python_type.__name__}")
    return iterable


def collect_list(emitter: Emitter, iterable: Value) -> Value:
    """Return a new native list of the items of `iterable`."""
    with emitter.enter_position("list") as position:
        list_type = emitter.inference.add_producer(position, ListType(NEVER))
    if not isinstance(list_type, ListType):
        # The list has escaped to a library call, so its items are already objects.
        list_type = ListType(OBJECT, site=position)
    items = emitter.call_kernel(create_list, [list_type.item, str(_INITIAL_LIST_CAPACITY)], list_type)

    def append_to_list(item: Value) -> None:
        emitter.call_kernel(append_item, [items, emitter.store_item(items, item)], NONE)

    if isinstance(iterable.type, TupleType):
        for item in iterable.items:
            append_to_list(item)
    else:
        iterate(emitter, iterable, append_to_list)
    # The site may have been widened meanwhile, and the rest of the pass finds more types with the wider one.
    widened_type = emitter.join_types(list_type, list_type)
    return Value(items.code, widened_type if isinstance(widened_type, ListType) else list_type)


def _iterate_list(emitter: Emitter, items: Value, consume: Consumer) -> None:
    assert isinstance(items.type, ListType)
    index = emitter.create_name("index")
    emitter.emit(f"{index} = 0")
    # The body may change the list's length.
    with emitter.open_loop(f"while {index} < len({items.code}[0]):"):
        item = emitter.assign(f"{items.code}[0][{index}]", items.type.item)
        emitter.emit(f"{index} += 1")
        consume(item)
