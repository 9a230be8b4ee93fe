"""The operations on keys that dicts and sets share.

Both are tuples that start with the list of their keys and end with the list of their slots.
"""

from mapfold.jit.emitter import Emitter
from mapfold.jit.library.arguments import format_call
from mapfold.jit.library.comparisons import define_equality, format_hash, is_native_key
from mapfold.jit.runtime import hash_tables, lists
from mapfold.jit.types import INT, NEVER, ContainerType, ListType
from mapfold.jit.values import Value


def get_parallel_list(table: Value, index: int) -> Value:
    """Return the list of the keys (`index` 0) or of the values (1) of `table`. The list must not escape."""
    assert isinstance(table.type, ContainerType)
    return Value(f"{table.code}[{index}]", ListType(table.type.parameters[index]))


def format_key_count(table: Value) -> str:
    """Return the source of `len(table)`."""
    return f"len({table.code}[0][{lists.ITEMS}])"


def _format_slot_list(table: Value) -> str:
    assert isinstance(table.type, ContainerType)
    return f"{table.code}[{len(table.type.parameters)}]"


def create_table(emitter: Emitter, table_type: ContainerType) -> Value:
    """Return a new, empty dict or set of `table_type`."""
    parts = [
        format_call(emitter, lists.create_list, "arena", item_type.annotation, hash_tables.INITIAL_KEY_CAPACITY)
        for item_type in table_type.parameters
    ]
    return emitter.assign(
        f"({', '.join(parts)}, {format_call(emitter, hash_tables.create_slot_list, 'arena')})", table_type
    )


def is_compatible_key(table: Value, key: Value) -> bool:
    """Return whether `key` has a native hash and the type of the keys of `table`, so that 1 never meets 1.0."""
    return (
        isinstance(table.type, ContainerType)
        and is_native_key(key.type)
        and table.type.parameters[0] in (key.type, NEVER)
    )


def find_key(emitter: Emitter, table: Value, key: Value) -> Value:
    """Return the index of `key` in `table`, which is negative if `key` is absent."""
    keys = get_parallel_list(table, 0)
    if keys.type == ListType(NEVER):
        return emitter.load_constant(hash_tables.ABSENT)
    arrays = [f"{keys.code}[{lists.ITEMS}]", f"{_format_slot_list(table)}[{lists.ITEMS}]"]
    arguments = [*arrays, key.code, format_hash(emitter, key), define_equality(emitter, key.type)]
    return emitter.call_kernel(hash_tables.find_key, arguments, INT)


def add_key(emitter: Emitter, table: Value, key: Value) -> Value:
    """Return the index of `key` in `table`, after appending `key` if it is absent."""
    key = emitter.store_item(table, key)
    headers = [get_parallel_list(table, 0).code, _format_slot_list(table)]
    arguments = [*headers, key.code, format_hash(emitter, key), define_equality(emitter, key.type)]
    return emitter.call_kernel(hash_tables.add_key, arguments, INT)
