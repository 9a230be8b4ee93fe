"""Read input columns in compiled code. The fields of a row are read where they are used."""

import operator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

from mapfold.jit.emitter import Emitter
from mapfold.jit.objects.api import keep_object
from mapfold.jit.objects.tables import load_shared_object
from mapfold.jit.rules import Call, add_rule
from mapfold.jit.task_io.encoded_cells import ObservedCell, are_cells_native, collect_observed_cells, read_encoded_row
from mapfold.jit.task_io.record_loop import read_text
from mapfold.jit.types import BOOL, BYTES, FLOAT, INT, NONE, OBJECT, STR, TupleType, Type
from mapfold.jit.values import NONE_VALUE, Consumer, Value, create_tuple
from mapfold.kernels import column_reader as kinds
from mapfold.kernels.column_reader import ColumnReader, is_null
from mapfold.kernels.object_reader import read_object, read_rows

_MAX_UNROLLED_FIELD_COUNT = 16
_SCALAR_READERS = {
    kinds.BOOL_KIND: (kinds.read_bool, BOOL),
    kinds.INT_KIND: (kinds.read_int, INT),
    kinds.FLOAT_KIND: (kinds.read_float, FLOAT),
    kinds.TEXT_KIND: (read_text, STR),
    kinds.BYTES_KIND: (kinds.read_bytes, BYTES),
}


class ColumnShape(NamedTuple):
    """What compiled code assumes about a column. `names` are the keys of a dict, and `fields` its or a tuple's."""

    kind: int
    is_nullable: bool
    names: tuple[str, ...] = ()
    fields: tuple[ColumnShape, ...] = ()


_NULL_SHAPE = ColumnShape(kinds.NULL_KIND, is_nullable=True)


def describe_column(reader: ColumnReader) -> ColumnShape:
    """Return the shape of the column that `reader` reads."""
    fields = tuple(map(describe_column, reader.fields or ()))
    return ColumnShape(reader.kind, reader.validity is not None, tuple(reader.names or ()), fields)


def merge_shapes(first: ColumnShape, second: ColumnShape) -> ColumnShape | None:
    """Return the shape of code that reads columns of both `first` and `second`, or None if their types differ."""
    if _NULL_SHAPE in (first, second):
        return (second if first == _NULL_SHAPE else first)._replace(is_nullable=True)
    if (first.kind, first.names, len(first.fields)) != (second.kind, second.names, len(second.fields)):
        return None
    fields = tuple(filter(None, map(merge_shapes, first.fields, second.fields, strict=True)))
    if len(fields) < len(first.fields):
        return None
    return first._replace(is_nullable=first.is_nullable or second.is_nullable, fields=fields)


@dataclass(frozen=True)
class CompiledColumn:
    """A column in compiled code.

    Attributes:
        code: The kernel expression of its reader.
        profile_reader: A reader of `profile_row_count` rows, from which the types of Python objects are predicted.
    """

    code: str
    shape: ColumnShape
    profile_reader: ColumnReader | None = field(compare=False)
    profile_row_count: int = field(compare=False)

    @cached_property
    def observed_cells(self) -> list[ObservedCell]:
        """The profiled rows, if the column is encoded and they can be read without Python objects."""
        if self.profile_reader is None or self.profile_reader.kind != kinds.FUNCTION_KIND:
            return []
        observed_values = collect_observed_cells(self.profile_reader, self.profile_row_count)
        return observed_values if are_cells_native(observed_values) else []

    def get_field(self, index: int) -> CompiledColumn:
        profile_fields = self.profile_reader.fields if self.profile_reader else None
        profile_reader = profile_fields[index] if profile_fields else None
        row_count = self.profile_row_count
        if self.profile_reader and self.profile_reader.kind == kinds.RANGE_KIND:
            row_count = min(row_count, int(self.profile_reader.integers[row_count]))
        return CompiledColumn(f"{self.code}.fields[{index}]", self.shape.fields[index], profile_reader, row_count)


def read_cell(emitter: Emitter, column: CompiledColumn, row: str) -> Value:
    """Return the value at the kernel expression `row` of `column`."""
    if column.shape.kind == kinds.NULL_KIND:
        return NONE_VALUE
    if not column.shape.is_nullable:
        return _read_valid_cell(emitter, column, row)
    condition = f"{emitter.add_global(is_null)}({column.code}, {row})"
    return emitter.select(condition, lambda: NONE_VALUE, partial(_read_valid_cell, emitter, column, row))


def _read_valid_cell(emitter: Emitter, column: CompiledColumn, row: str) -> Value:
    shape = column.shape
    if shape.kind in _SCALAR_READERS:
        read_scalar, scalar_type = _SCALAR_READERS[shape.kind]
        return emitter.call_kernel(read_scalar, [column.code, row], scalar_type)
    if shape.kind == kinds.TUPLE_KIND:
        return create_tuple([read_cell(emitter, column.get_field(index), row) for index in range(len(shape.fields))])
    if shape.kind == kinds.DICT_KIND:
        with emitter.enter_position("row") as position:
            # A row that the function mutates or passes to a library is a new dict, which is opaque if it is flat.
            if _is_flat(shape) and emitter.inference.is_opaque(position):
                return _read_object(emitter, column, row)
            return emitter.assign(row, emitter.inference.add_producer(position, RowType(column)))
    if shape.kind == kinds.RANGE_KIND and shape.fields:  # One side of a cogroup.
        rows = f"({column.code}.integers[{row}], {column.code}.integers[{row} + 1])"
        return emitter.assign(rows, GroupType(column.get_field(0), None, can_be_empty=True))
    if column.observed_cells:
        return read_encoded_row(emitter, column.code, row, column.observed_cells)
    observed_values = read_rows(column.profile_reader, 0, column.profile_row_count) if column.profile_reader else []
    return load_shared_object(emitter, _read_object(emitter, column, row), observed_values)


def _is_flat(shape: ColumnShape) -> bool:
    return all(item.kind in (kinds.NULL_KIND, *_SCALAR_READERS) for item in shape.fields)


def _read_object(emitter: Emitter, column: CompiledColumn, row: str) -> Value:
    return emitter.call_kernel(keep_object, [f"{emitter.add_global(read_object)}({column.code}, {row})"], OBJECT)


class Values:
    """A placeholder for the class of a reducer's values, with the only compiled method of that class."""

    def items(self) -> None: ...


@dataclass(frozen=True)
class GroupType(Type):
    """The values of a group, represented by the start and stop of their rows in `values` and `full_keys`."""

    values: CompiledColumn
    full_keys: CompiledColumn | None
    can_be_empty: bool = False

    python_type = Values
    annotation = TupleType((INT, INT)).annotation
    zero = TupleType((INT, INT)).zero
    is_only_iterable = True


@dataclass(frozen=True)
class RowType(Type):
    """A dict that is a row of `column`, represented by its index."""

    column: CompiledColumn

    python_type = dict
    annotation = INT.annotation
    zero = INT.zero

    def read_fields(self, emitter: Emitter, row: Value) -> dict[str, Value]:
        """Return every item of `row`, which is of this type."""
        names = enumerate(self.column.shape.names)
        return {name: read_cell(emitter, self.column.get_field(index), row.code) for index, name in names}


@add_rule(len, operator.truth, bool, dict.items)
def _read_whole_row(emitter: Emitter, call: Call) -> Value | None:
    """Measure a row, or iterate over its items."""
    match call.arguments:
        case [Value(type=RowType(column) as row_type) as row] if not call.keywords:
            if call.function is not dict.items:
                return emitter.load_constant(call.function(column.shape.names))
        case _:
            return None

    def produce_items(consume: Consumer) -> None:
        for name, value in row_type.read_fields(emitter, row).items():
            consume(create_tuple([emitter.load_constant(name), value]))

    is_unrolled = call.is_iterated and len(column.shape.names) <= _MAX_UNROLLED_FIELD_COUNT
    return emitter.create_iterator(produce_items) if is_unrolled and _is_flat(column.shape) else None


def _merge_rows(first: dict[str, object], second: dict[str, object]) -> dict[str, object]:
    return {**first, **second}


@add_rule(operator.or_)
def _translate_row_union(emitter: Emitter, call: Call) -> Value | None:
    if len(call.arguments) != 2 or not any(isinstance(item, RowType) for item in call.types):
        return None
    if NONE in call.types:  # A library call would make the row an object on every path.
        emitter.deoptimize("`|` of a dict and None")
    return emitter.call(_merge_rows, call.arguments) if all(item.python_type is dict for item in call.types) else None


@add_rule(operator.getitem, dict.get, operator.contains)
def _look_up_field(emitter: Emitter, call: Call) -> Value | None:
    """Read a row's field by a constant name."""
    match call.arguments:
        case [Value(type=RowType(column)) as row, Value(constant=str(name)), *default] if len(default) < 2:
            names = column.shape.names
        case _:
            return None
    if call.keywords or type(name) is not str:
        return None
    if call.function is operator.contains:
        return emitter.load_constant(name in names)
    if name in names:
        return read_cell(emitter, column.get_field(names.index(name)), row.code)
    if call.function is operator.getitem:
        emitter.deoptimize(f"the missing field {name!r}")
    return default[0] if default else NONE_VALUE
