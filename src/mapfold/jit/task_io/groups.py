"""Read the values of a group in compiled code, directly from their column."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from mapfold.jit.emitter import Emitter
from mapfold.jit.rules import Call, add_rule, get_slice
from mapfold.jit.runtime.arena import allocate_array
from mapfold.jit.runtime.lists import normalize_index
from mapfold.jit.task_io.columns import CompiledColumn, GroupType, Values, read_cell
from mapfold.jit.types import BOOL, INT, Type
from mapfold.jit.values import Consumer, Value, create_tuple


class ValueIterator:
    """A placeholder for the class of an iterator over a reducer's values."""


@dataclass(frozen=True)
class _CursorType(Type):
    """An iterator over a group's rows of `columns`, represented by an array of its next row and its stop row."""

    columns: tuple[CompiledColumn, ...]

    python_type = ValueIterator
    annotation = "Array[int64]"
    zero = "view_array(EMPTY_BYTES, int64)"
    is_only_iterable = True


@add_rule(len, operator.truth, operator.getitem, get_slice, iter, Values.items)
def _read_group(emitter: Emitter, call: Call) -> Value | None:
    if not call.arguments or not isinstance(call.types[0], GroupType) or call.keywords:
        return None
    group_type = call.types[0]
    group, *operands = call.arguments
    length = f"{group.code}[1] - {group.code}[0]"
    if call.function is get_slice:
        return emitter.call(get_slice, [emitter.collect_list(group), *operands])
    if call.function is operator.getitem and call.types[1:] == (INT,):
        offset = emitter.call_kernel(normalize_index, [operands[0], length], INT)
        return read_cell(emitter, group_type.values, f"{group.code}[0] + {offset.code}")
    if operands:
        return None
    if call.function is len:
        return emitter.assign(length, INT)
    if call.function is operator.truth:
        return emitter.assign(f"{length} > 0", BOOL) if group_type.can_be_empty else emitter.load_constant(True)
    columns = [group_type.values]
    if call.function is Values.items:
        if group_type.full_keys is None:
            emitter.deoptimize("`items()` of a group, outside the reducer's own body")
        columns.insert(0, group_type.full_keys)
    if call.is_iterated:
        return emitter.create_iterator(partial(_iterate_rows, emitter, group, columns))
    cursor = emitter.call_kernel(allocate_array, ["int64", "2"], _CursorType(tuple(columns)))
    for index in range(2):
        emitter.emit(f"{cursor.code}[{index}] = {group.code}[{index}]")
    return cursor


@add_rule(iter, next)
def _read_cursor(emitter: Emitter, call: Call) -> Value | None:
    if not call.arguments or not isinstance(call.types[0], _CursorType) or call.keywords:
        return None
    columns = call.types[0].columns
    cursor, *operands = call.arguments
    has_next_row = f"{cursor.code}[0] < {cursor.code}[1]"

    def read_next_row() -> Value:
        row = emitter.assign(f"{cursor.code}[0]", INT)
        emitter.emit(f"{cursor.code}[0] += 1")
        return _read_row(emitter, columns, row.code)

    def produce_rows(consume: Consumer) -> None:
        with emitter.open_loop(f"while {has_next_row}:"):
            consume(read_next_row())

    if len(operands) > (call.function is next):
        return None
    if call.function is iter:
        return emitter.create_iterator(produce_rows) if call.is_iterated else cursor
    if operands:
        return emitter.select(has_next_row, read_next_row, lambda: operands[0])
    emitter.guard(has_next_row)
    return read_next_row()


def _iterate_rows(emitter: Emitter, group: Value, columns: Sequence[CompiledColumn], consume: Consumer) -> None:
    row = emitter.create_name("row")
    with emitter.open_loop(f"for {row} in range({group.code}[0], {group.code}[1]):"):
        consume(_read_row(emitter, columns, row))


def _read_row(emitter: Emitter, columns: Sequence[CompiledColumn], row: str) -> Value:
    cells = [read_cell(emitter, column, row) for column in columns]
    return cells[0] if len(cells) == 1 else create_tuple(cells)
