"""Read objects that outlive the record, such as global tables and input rows, without ever mutating them.

Each object that is read from a table is converted, under a guard on its class, to the type that the observed values
predict. It is thus either immutable or a table again, and nothing that is shared becomes an opaque object.
"""

import operator
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import Any

from mapfold.jit.emitter import Emitter
from mapfold.jit.objects import api
from mapfold.jit.objects.allow_list import is_immutable, is_immutable_class
from mapfold.jit.objects.boxing import box, compare_class, get_tuple_items, unbox
from mapfold.jit.objects.calls import call_object
from mapfold.jit.rules import Call, get_slice
from mapfold.jit.types import BOOL, INT, OBJECT, SCALAR_TYPES, STR, TableType
from mapfold.jit.values import NONE_VALUE, Consumer, Value, create_tuple

MAX_OBSERVED_COUNT = 1000
MAX_TUPLE_LENGTH = 16  # A longer tuple is read like a list.
MAPPING_CLASSES = (dict, Counter, OrderedDict, defaultdict)
CONTAINER_CLASSES = (*MAPPING_CLASSES, frozenset, list, set, tuple)
_VIEW_METHODS = {
    getattr(mapping_class, name): mapping_class
    for mapping_class in (dict, OrderedDict)
    for name in ("keys", "values", "items")
}
_VIEW_CLASSES = tuple(type(method(mapping_class())) for method, mapping_class in _VIEW_METHODS.items())
_SCALAR_RESULT_TYPES = {
    len: INT,
    operator.truth: BOOL,
    bool: BOOL,
    operator.contains: BOOL,
    list.index: INT,
    tuple.index: INT,
}


def load_shared_object(emitter: Emitter, value: Value, observed_values: Iterable[object]) -> Value:
    """Return the object `value`, guarded to have the class of one of `observed_values`."""
    instances_by_class = defaultdict(list)
    for observed_value in islice(observed_values, MAX_OBSERVED_COUNT):
        instances_by_class[type(observed_value)].append(observed_value)
    if not instances_by_class:
        return _load_unprofiled_object(emitter, value)
    conditions = [compare_class(emitter, value, observed_class) for observed_class in instances_by_class]
    alternatives = [partial(_load_instance, emitter, value, instances) for instances in instances_by_class.values()]
    return emitter.select_first(conditions[:-1], alternatives)


def apply_table_operation(emitter: Emitter, call: Call) -> Value | None:
    """Emit `call` if it reads the container that is its first argument, and otherwise return None."""
    function = call.function
    table, *operands = call.arguments
    table_type = table.type
    if not isinstance(table_type, TableType) or call.keywords:
        return None
    if table_type.python_type not in (*CONTAINER_CLASSES, *_VIEW_CLASSES):
        return None

    def call_function() -> Value:
        return call_object(emitter, function, [table, *(box(emitter, operand) for operand in operands)])

    if function in _SCALAR_RESULT_TYPES:
        # A search calls `__eq__` on the items, which is the user's code unless they are library objects.
        # A hashed lookup compares only on a collision.
        is_hashed = table_type.python_type in (*MAPPING_CLASSES, frozenset, set)
        items = (
            _iter_items(table_type.observed_values) if is_hashed else chain.from_iterable(table_type.observed_values)
        )
        if operands and not all(map(is_immutable, items)):
            return None
        return unbox(emitter, call_function(), _SCALAR_RESULT_TYPES[function])
    if function is operator.getitem and len(operands) == 1:
        if table_type.python_type is defaultdict:  # A missing key would be inserted.
            emitter.guard(emitter.call(operator.contains, call.arguments).code)
        is_list_index = table_type.python_type is list and operands[0].type == INT
        item = emitter.call_kernel(api.get_list_item, call.arguments, OBJECT) if is_list_index else call_function()
        return load_shared_object(emitter, item, _iter_observed_values(table_type, operands[0]))
    if function is dict.get and len(operands) in (1, 2):
        return _get_with_default(emitter, table, *operands)
    if function is get_slice and table_type.python_type is list:
        return emitter.call(get_slice, [emitter.collect_list(table), *operands])
    if function in _VIEW_METHODS and not operands:
        return load_shared_object(emitter, call_function(), map(function, table_type.observed_values))
    return None


def iterate_table(emitter: Emitter, table: Value, consume: Consumer) -> None:
    """Emit a loop over the items of the container `table`."""
    assert isinstance(table.type, TableType)
    if table.type.python_type not in (*CONTAINER_CLASSES, *_VIEW_CLASSES):
        emitter.deoptimize(f"iteration over a {table.type.python_type.__name__}")
    observed_values = list(_iter_items(table.type.observed_values))
    iterate_object(emitter, table, lambda item: consume(load_shared_object(emitter, item, observed_values)))


def iterate_object(emitter: Emitter, iterable: Value, consume: Consumer) -> None:
    """Emit a loop over the Python object `iterable`."""
    iterator = call_object(emitter, iter, [iterable])
    with emitter.open_loop("while True:"):
        item = emitter.call_kernel(api.read_next_item, [iterator], OBJECT)
        emitter.block.add_block(f"if {item.code} is None:").statements.append("break")
        consume(item)


def read_table_attribute(emitter: Emitter, instance: Value, name: str) -> Value:
    """Return the attribute `name` of `instance`, whose class must have no hook for that attribute."""
    assert isinstance(instance.type, TableType)
    attribute = call_object(emitter, object.__getattribute__, [instance, emitter.load_object(name)])
    return load_shared_object(
        emitter, attribute, _collect_results(partial(_read_attribute, name), instance.type.observed_values)
    )


def _read_attribute(name: str, instance: object) -> object:
    return object.__getattribute__(instance, name)


def _load_instance(emitter: Emitter, value: Value, observed_values: Sequence[Any]) -> Value:
    """Return the object `value`, guarded to have the class of all `observed_values`."""
    observed_class = type(observed_values[0])
    if observed_class in SCALAR_TYPES:
        return unbox(emitter, value, SCALAR_TYPES[observed_class])
    if (
        observed_class is tuple
        and len(set(map(len, observed_values))) == 1
        and 0 < len(observed_values[0]) <= MAX_TUPLE_LENGTH
    ):
        items = get_tuple_items(emitter, value, len(observed_values[0]))
        columns = zip(*observed_values, strict=True)
        return create_tuple([load_shared_object(emitter, *column) for column in zip(items, columns, strict=True)])
    emitter.guard(compare_class(emitter, value, observed_class))
    is_opaque = is_immutable_class(observed_class) and all(map(is_immutable, observed_values))
    return Value(value.code, OBJECT if is_opaque else TableType(observed_class, tuple(observed_values)))


def _load_unprofiled_object(emitter: Emitter, value: Value) -> Value:
    emitter.guard(unbox(emitter, call_object(emitter, is_immutable, [value]), BOOL).code)
    return Value(value.code, OBJECT)


def _get_with_default(emitter: Emitter, table: Value, key: Value, default: Value = NONE_VALUE) -> Value:
    assert isinstance(table.type, TableType)
    observed_values = _iter_observed_values(table.type, key)
    missing_marker = emitter.load_object(_get_with_default)
    item = call_object(emitter, dict.get, [table, box(emitter, key), missing_marker])
    return emitter.select(
        f"{item.code} is {missing_marker.code}",
        lambda: default,
        lambda: load_shared_object(emitter, item, observed_values),
    )


def _iter_observed_values(table_type: TableType, key: Value) -> Iterable[object]:
    """Return objects like those that `table[key]` can return."""
    is_mapping = table_type.python_type in MAPPING_CLASSES
    if key.is_constant and key.type in (STR, INT):
        get_item = dict.__getitem__ if is_mapping else operator.getitem
        # `dict.__getitem__` would call a subclass's `__missing__`.
        tables = [table for table in table_type.observed_values if not is_mapping or key.constant in table]
        return _collect_results(lambda table: get_item(table, key.constant), tables)
    return _iter_items(map(dict.values, table_type.observed_values) if is_mapping else table_type.observed_values)


def _collect_results(function: Callable[[Any], object], observed_values: Iterable[Any]) -> list[object]:
    results = []
    for observed_value in observed_values:
        with suppress(AttributeError, LookupError, TypeError):
            results.append(function(observed_value))
    return results


def _iter_items(tables: Iterable[Any]) -> Iterable[object]:
    return islice(chain.from_iterable(tables), MAX_OBSERVED_COUNT)
