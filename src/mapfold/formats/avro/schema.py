"""Derive an Avro schema from an Arrow schema."""

import re
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

import pyarrow as pa

from mapfold.errors import NonRetryableError
from mapfold.formats.tables.type_unification import is_list_type

type AvroSchema = str | list[Any] | dict[str, Any]

_NAME_PATTERN = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_PRIMITIVE_TYPES: dict[pa.DataType, AvroSchema] = {
    pa.bool_(): "boolean",
    **dict.fromkeys([pa.int8(), pa.int16(), pa.int32(), pa.uint8(), pa.uint16()], "int"),
    **dict.fromkeys([pa.int64(), pa.uint32(), pa.uint64()], "long"),
    **dict.fromkeys([pa.float16(), pa.float32()], "float"),
    pa.float64(): "double",
    **dict.fromkeys([pa.string(), pa.large_string(), pa.string_view()], "string"),
    **dict.fromkeys([pa.binary(), pa.large_binary(), pa.binary_view()], "bytes"),
    pa.uuid(): {"type": "string", "logicalType": "uuid"},
}


def build_avro_schema(schema: pa.Schema) -> dict[str, Any]:
    """Return the Avro record for rows of `schema`, or raise `NonRetryableError`. Every field is nullable.

    >>> build_avro_schema(pa.schema({"word": pa.string()}))["fields"]
    [{'name': 'word', 'type': ['null', 'string'], 'default': None}]
    """
    return _build_record(schema, "Row", (f"Record{number}" for number in count(1)))


def _build_record(fields: Iterable[pa.Field], name: str, record_names: Iterator[str]) -> dict[str, Any]:
    """Return the record `name` of `fields`. Nested records take their names, which must differ, from `record_names`."""
    avro_fields = []
    for field in fields:
        if not _NAME_PATTERN.fullmatch(field.name):
            raise NonRetryableError(
                f"{field.name!r} cannot name an Avro field, which needs ASCII letters, digits and underscores, and "
                "no leading digit. Rename the field, or declare a map type for its dict in `columns`"
            )
        avro_fields.append({"name": field.name, "type": _build_union(field, record_names), "default": None})
    return {"type": "record", "name": name, "fields": avro_fields}


def _build_union(field: pa.Field, record_names: Iterator[str]) -> AvroSchema:
    # A union of only null encodes as any other does, so rows do not grow when the commit assigns the column's type.
    return ["null"] if field.type == pa.null() else ["null", _convert_type(field, record_names)]


def _convert_type(field: pa.Field, record_names: Iterator[str]) -> AvroSchema:
    types = pa.types
    data_type = field.type
    if data_type in _PRIMITIVE_TYPES:
        return _PRIMITIVE_TYPES[data_type]
    if types.is_dictionary(data_type):
        return _convert_type(field.with_type(data_type.value_type), record_names)
    if types.is_fixed_size_binary(data_type):
        return "bytes"
    if types.is_date(data_type):
        return {"type": "int", "logicalType": "date"}
    if types.is_timestamp(data_type):
        return {"type": "long", "logicalType": "timestamp-micros" if data_type.tz else "local-timestamp-micros"}
    if types.is_time(data_type):
        return {"type": "long", "logicalType": "time-micros"}
    if types.is_decimal(data_type):
        return {"type": "bytes", "logicalType": "decimal", "precision": data_type.precision, "scale": data_type.scale}
    if types.is_struct(data_type):
        return _build_record(data_type, next(record_names), record_names)
    if types.is_map(data_type) and data_type.key_type == pa.string():
        return {"type": "map", "values": _build_union(field.with_type(data_type.item_type), record_names)}
    if is_list_type(data_type):
        return {"type": "array", "items": _build_union(field.with_type(data_type.value_type), record_names)}
    raise NonRetryableError(f"Avro has no type for the {data_type} values of {field.name!r}. Convert the values")
