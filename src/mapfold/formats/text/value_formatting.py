"""Format keys and values as text."""

import dataclasses
import json
import os
from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from mapfold.errors import ArgumentTypeError, RowError, truncated_repr
from mapfold.formats.scalars import is_library_type, is_missing, to_json_value
from mapfold.kernels.buffers import unpack_binary, view_numbers
from mapfold.kernels.number_format import MAX_NUMBER_BYTES, format_floats, format_integers, write_float
from mapfold.kernels.text_join import join_fields, needs_json_escapes
from mapfold.records.column_types import is_tuple_type
from mapfold.records.columns import to_list

ValueFormatter = Callable[[Any], str | bytes]


def format_as_python(value: Any) -> str | bytes:
    """Return a container as JSON, bytes unchanged, and any other `value` as `str(value)`."""
    if isinstance(value, str | bytes):
        return value
    if isinstance(value, bytearray):
        return bytes(value)
    if isinstance(value, Iterable) and not isinstance(value, Enum):
        return format_as_json(value)
    text = str(value)
    if text.startswith("<") and text == object.__repr__(value):
        raise ArgumentTypeError(f"{type(value).__name__} has no __str__")
    return text


def format_as_java(value: Any) -> str | bytes:
    """Format `value` like the `toString` method of its Writable."""
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float):
        return format_java_double(float(value))
    return value.hex(" ") if isinstance(value, bytes) else format_as_python(value)


def format_java_double(number: float) -> str:
    """Format `number` like Java's `Double.toString`.

    >>> [format_java_double(number) for number in (0.5, 1e7, -1.25e-4, float("inf"))]
    ['0.5', '1.0E7', '-1.25E-4', 'Infinity']
    """
    text = bytearray(MAX_NUMBER_BYTES)
    return text[: write_float(text, 0, number, True)].decode()


def _to_json_compatible(value: Any) -> Any:
    """Return a JSON-serializable equivalent of `value`, as the encoder's `default` function."""
    if is_library_type(type(value)):
        return to_json_value(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal | UUID | PurePath):
        return str(value)
    if isinstance(value, Enum):
        return value.value
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        try:
            return sorted(value)
        except TypeError:
            return sorted(value, key=format_as_json)
    if type(value).__module__ in ("builtins", "collections", "array") and not isinstance(value, bytes | bytearray):
        return list(value)
    raise ArgumentTypeError(f"JSON has no representation for {type(value).__name__}")


format_as_json: Callable[[Any], str] = json.JSONEncoder(ensure_ascii=False, default=_to_json_compatible).encode


def render_column(column: pa.Array, format_value: ValueFormatter) -> pa.BinaryArray:
    """Return `column` as UTF-8, keeping nulls. `format_value` is `format_as_python` or `format_as_java`."""
    if column.type == pa.string() or (column.type == pa.binary() and format_value is format_as_python):
        return column.view(pa.binary())
    if column.type == pa.null():
        return pa.nulls(len(column), pa.binary())
    if column.type == pa.int64():
        return format_integers(column)
    if column.type == pa.float64():
        return format_floats(column, is_java=format_value is format_as_java)
    if column.type == pa.bool_():
        return pa.array([format_value(False), format_value(True)], pa.binary()).take(column.cast(pa.int8()))
    if is_tuple_type(column.type) and _is_verbatim_json(column):
        return _render_tuples(column.flatten())
    return _render_objects(to_list(column), format_value)


def _is_verbatim_json(column: pa.Array) -> bool:
    """Return whether `_render_tuples` formats `column`, or an enclosing tuple, as JSON does."""
    if column.null_count:
        return False
    if is_tuple_type(column.type):
        return column.type.num_fields > 0 and all(map(_is_verbatim_json, column.flatten()))
    if column.type == pa.string():
        return not needs_json_escapes(unpack_binary(column)[1])
    if column.type == pa.float64():
        return bool(np.isfinite(view_numbers(column)).all())
    return column.type in (pa.int64(), pa.bool_())


def _render_tuples(fields: list[pa.Array]) -> pa.BinaryArray:
    """Return the rows of `fields` as JSON arrays."""
    template = ", ".join('"_"' if field.type == pa.string() else "_" for field in fields)
    # JSON has Java's booleans and Python's floats.
    texts = [render_column(field, format_as_java if field.type == pa.bool_() else format_as_python) for field in fields]
    return join_fields(texts, f"[{template}]".encode().split(b"_"))


def _render_objects(values: list[Any], format_value: ValueFormatter) -> pa.BinaryArray:
    value_types = set(map(type, values))
    if any(map(is_library_type, value_types)):
        values = [None if is_missing(value) else value for value in values]
    if values and value_types <= {list, tuple, dict}:
        # An encoder call costs more than a small value does, so encode one list with a sentinel after each value.
        sentinel = os.urandom(16).hex()
        delimited_values = [sentinel] * (2 * len(values))
        delimited_values[::2] = values
        with suppress(TypeError, ValueError):  # The fallback below identifies the failing row.
            text = format_as_json(delimited_values).encode(errors="surrogateescape")
            return pa.array(text[1 : -len(f', "{sentinel}"]')].split(f', "{sentinel}", '.encode()), pa.binary())
    return render_values(values, lambda value: None if value is None else format_value(value))


def render_values(values: Iterable[Any], format_value: Callable[[Any], str | bytes | None]) -> pa.BinaryArray:
    """Return `format_value(value)` as UTF-8 for each of `values`. Raise `RowError` for one that cannot be formatted."""
    rendered_values: list[bytes | None] = []
    for value in values:
        try:
            text = format_value(value)
            rendered_values.append(text.encode(errors="surrogateescape") if isinstance(text, str) else text)
        except (TypeError, ValueError) as error:
            raise RowError(f"cannot write {truncated_repr(value)} as text: {error}", len(rendered_values)) from None
    return pa.array(rendered_values, pa.binary())
