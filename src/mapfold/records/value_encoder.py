"""Encode Python objects for column builders, and pickle those that `kernels.object_encoder` does not support."""

from collections.abc import Callable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property, partial
from operator import attrgetter
from types import NoneType
from typing import Any
from uuid import UUID

import numpy as np

from mapfold.errors import RowError, truncated_repr
from mapfold.kernels.buffers import MAX_RECORD_BYTES
from mapfold.kernels.column_builder import PICKLE_TAG, ColumnBuilder, PairBuilder, create_column_builder, grow_data
from mapfold.kernels.object_encoder import (
    EncodedValue,
    ObjectEncoder,
    append_object_rows,
    append_objects_builtin,
    encode_value_builtin,
)
from mapfold.kernels.object_writer import append_scalar_rows
from mapfold.native.language import create_builtin
from mapfold.records.class_layouts import ClassLayout, find_class_layout
from mapfold.records.pickling import dumps

# An instance of these is immutable, so it can be pickled apart from the container that holds it.
_ATOMIC_TYPES = frozenset([complex, time, timedelta, Decimal, UUID])
_ATOMIC_BASE_CLASSES = np.number, np.bool_
_MAX_OBJECT_COUNT = 128  # The search for a shared reference is quadratic in the mutable objects of a value.
_MAX_CLASS_COUNT = 256  # The caches keep classes alive, and a mapper may define a class for each record.
_MAX_ENUM_MEMBER_COUNT = 4096
_SCRATCH_BYTES = 1 << 10
_MAX_SCRATCH_BYTES = 1 << 17
_GET_TIME_FIELDS = attrgetter("hour", "minute", "second", "microsecond", "fold", "tzinfo")


class _ClassCache:
    """An encoder's cache of the encoding method of each class.

    The dicts are keyed by `id`, since hashing can run user code. Each entry keeps the object of its key alive.
    """

    def __init__(self) -> None:
        self.layouts: dict[int, ClassLayout] = {}
        self.pickled_classes: dict[int, type] = {}
        self._enum_pickles: dict[int, tuple[Enum, EncodedValue]] = {}

    def convert_object(self, value: Any) -> Any:
        """Return `value` if its class now has a layout, its pickle if it is atomic, or else None."""
        cls = type(value)
        if cls is int or cls is str or cls is datetime:  # Other instances of these have a native encoding.
            return pickle_value(value)
        if issubclass(cls, Enum):
            return self._pickle_enum_member(value)
        if issubclass(cls, _ATOMIC_BASE_CLASSES) or (type(cls) is type and cls in _ATOMIC_TYPES):
            if len(self.pickled_classes) < _MAX_CLASS_COUNT:
                self.pickled_classes[id(cls)] = cls
            return pickle_value(value)
        if id(cls) in self.pickled_classes or len(self.layouts) + len(self.pickled_classes) >= _MAX_CLASS_COUNT:
            return None
        layout = find_class_layout(value)
        if layout is None:
            self.pickled_classes[id(cls)] = cls
            return None
        self.layouts[id(cls)] = layout
        return value

    def _pickle_enum_member(self, member: Enum) -> EncodedValue:
        if id(member) not in self._enum_pickles:
            if len(self._enum_pickles) == _MAX_ENUM_MEMBER_COUNT:
                self._enum_pickles.clear()
            self._enum_pickles[id(member)] = member, pickle_value(member)
        _, encoded_member = self._enum_pickles[id(member)]
        return encoded_member


class ValueEncoder:
    """Encodes keys and values as immutable snapshots. An instance is not thread-safe."""

    def __init__(self) -> None:
        self._classes = _ClassCache()
        self._is_scratch_in_use = False
        self._state = self._create_state(convert_object=self._classes.convert_object)

    def _create_state(self, **fields: Any) -> ObjectEncoder:
        return ObjectEncoder(
            layouts=self._classes.layouts,
            get_ordinal=date.toordinal,
            get_time_fields=_GET_TIME_FIELDS,
            object_ids=np.empty(_MAX_OBJECT_COUNT, np.int64),
            **fields,
        )

    def create_appender(self, pairs: PairBuilder) -> Callable[[Any, Any], int]:
        """Return a `PairWriter.append_objects` for `pairs`, which supports the classes that this encoder has seen."""
        return create_builtin(append_objects_builtin, self._create_state(pairs=pairs), "append_objects")

    @cached_property
    def _encode_in_scratch(self) -> Callable[[Any], tuple[int, bytes] | None]:
        self._state.scratch = create_column_builder(1, _SCRATCH_BYTES)
        return create_builtin(encode_value_builtin, self._state, "encode_value")

    def encode_value(self, value: Any) -> EncodedValue:
        """Return a snapshot of `value`. Raise `RowError` if it is too large or is not picklable."""
        if type(value) is EncodedValue:
            return value
        # A pickle hook or a finalizer can write while another value is half encoded.
        if self._is_scratch_in_use or id(type(value)) in self._classes.pickled_classes:
            return pickle_value(value)
        self._is_scratch_in_use = True
        try:
            return self._try_encode_value(value) or pickle_value(value)
        finally:
            self._is_scratch_in_use = False

    def _try_encode_value(self, value: Any) -> EncodedValue | None:
        """Return `value` in the format of `column_builder`, or None if it must be pickled."""
        result = self._encode_in_scratch(value)
        while result is None:
            if not self._state.scratch.required_bytes:
                return None
            if not grow_data(self._state.scratch, 0):
                raise _make_size_error(value)
            result = self._encode_in_scratch(value)
        if len(result[1]) > _MAX_SCRATCH_BYTES:
            self._state.scratch = create_column_builder(1, _SCRATCH_BYTES)
        return _create_encoded_value(result)

    def append_rows(self, column: ColumnBuilder, objects: list[Any], row: int) -> None:
        """Append `objects` to `column` from `row` on. An object that must be pickled is replaced in `objects`."""
        append_rows = partial(append_object_rows, self._state, column, objects)
        row = append_rows(row, len(objects))
        while row < len(objects):
            if column.required_bytes:
                _grow_column(column, objects, row)
            else:
                # A kernel call costs more than a pickle, so one failure converts all objects of the same type.
                failed_type = type(objects[row])
                for index in range(row, len(objects)):
                    if type(objects[index]) is failed_type:
                        objects[index] = self.encode_value(objects[index])
            row = append_rows(row, len(objects))


def encode_objects(objects: Sequence[Any]) -> ColumnBuilder:
    """Return a builder that has a row for each of `objects`."""
    object_list = list(objects)
    column = create_column_builder(len(objects), min(16 * len(objects), MAX_RECORD_BYTES - 1))
    row = append_scalar_rows(column, object_list, 0, len(objects))
    while column.required_bytes:
        _grow_column(column, object_list, row)
        row = append_scalar_rows(column, object_list, row, len(objects))
    if row < len(objects):
        ValueEncoder().append_rows(column, object_list, row)
    return column


def is_small_scalar(value: Any) -> bool:
    """Return whether `value` is immutable and certain to fit a builder, so that a deferred write needs no snapshot."""
    if type(value) is str or type(value) is bytes:
        return len(value) < MAX_RECORD_BYTES // 4
    return type(value) in (float, bool, NoneType) or (type(value) is int and value.bit_length() < 64)


def pickle_value(value: object) -> EncodedValue:
    """Return the pickle of `value`. Raise `RowError` if it is too large or is not picklable."""
    try:
        payload = dumps(value)
    except Exception as error:
        raise RowError(f"cannot pickle {truncated_repr(value)}: {error}") from None
    if len(payload) >= MAX_RECORD_BYTES:
        raise _make_size_error(value)
    return _create_encoded_value((PICKLE_TAG, payload))


# The constructor of a named tuple is a Python function, which is four times as slow.
_create_encoded_value = partial(tuple.__new__, EncodedValue)


def _grow_column(column: ColumnBuilder, objects: list[Any], row: int) -> None:
    if not grow_data(column, row):
        raise _make_size_error(objects[row])


def _make_size_error(value: object) -> RowError:
    return RowError(f"{truncated_repr(value)} is over the limit of {MAX_RECORD_BYTES >> 20} MiB for a key or a value")
