"""Write a part file of JSON Lines."""

import json
import math
import re
from functools import partial
from pathlib import Path
from types import NoneType
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.codecs.compressed_files import create_compressed
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.conf.settings import tables
from mapfold.errors import ValidationError
from mapfold.formats.output import RecordWriter
from mapfold.formats.tables.json_parsing import (
    CONTAINER_TYPES,
    get_children,
)
from mapfold.formats.tables.row_mapping import Row, batch_to_rows, extract_uniform_columns
from mapfold.formats.text.value_formatting import format_as_json, render_values
from mapfold.kernels.buffers import unpack_binary
from mapfold.records.batch import Batch
from mapfold.records.columns import arrow_to_list

_JSON_TYPES = {str, int, float, bool, NoneType, *CONTAINER_TYPES}
_LOSSLESS_TYPES = pa.null(), pa.bool_(), pa.int64(), pa.date32(), pa.timestamp("us"), pa.string()
_ENCODER = msgspec.json.Encoder()
_SURROGATE = re.compile("[\ud800-\udfff]")
_SURROGATE_EXCEPT_ESCAPED_BYTE = re.compile("[\ud800-\udc7f\udd00-\udfff]")


class JsonLinesWriter(RecordWriter):
    """Writes each pair as a JSON object, with msgspec where that is lossless and otherwise with `json`."""

    def __init__(self, path: Path, conf: Configuration, names: list[str] | None, non_finite_policy: str) -> None:
        parse_constant = partial(_convert_non_finite_constant, non_finite_policy)
        self._decode_json = json.JSONDecoder(
            object_pairs_hook=_build_dict_without_duplicates, parse_constant=parse_constant
        ).decode
        # Bytes that an input keeps as surrogates are written as they were read.
        keeps_bytes = settings.ERRORS.get_value(conf) == "surrogateescape"
        self._surrogate_pattern = _SURROGATE_EXCEPT_ESCAPED_BYTE if keeps_bytes else _SURROGATE
        self._names = names
        self._drop_key = tables.DROP_KEY.get_value(conf)
        self._file = create_compressed(path, conf)

    def write_batch(self, batch: Batch) -> None:
        columns = extract_uniform_columns(batch, self._names, self._drop_key)
        if columns and all(map(_is_encoded_losslessly, columns.values())):
            self._file.write(_ENCODER.encode_lines(arrow_to_list(pa.record_batch(columns).to_struct_array())))
        else:
            rows = batch_to_rows(batch, self._names, self._drop_key)
            self._file.write(
                _encode_rows_losslessly(rows) or unpack_binary(render_values(rows, self._format_line))[1].data
            )

    def _format_line(self, row: Row) -> bytes | str:
        """Format `row` as a line, with the same bytes that the fast paths would produce."""
        json_row = self._decode_json(format_as_json(row))
        line = _encode_rows_losslessly([json_row])
        if line:
            return line
        text = json.dumps(json_row, ensure_ascii=False, separators=(",", ":"))
        return self._surrogate_pattern.sub(lambda match: f"\\u{ord(match[0]):04x}", text) + "\n"

    def close(self) -> None:
        self._file.close()


def _is_encoded_losslessly(column: pa.Array) -> bool:
    """Return whether msgspec, which writes NaN as null and bytes as Base64, preserves the values in `column`."""
    if column.type == pa.float64():
        return pc.all(pc.is_finite(column)).as_py() is not False
    try:
        column.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return column.type in _LOSSLESS_TYPES


def _encode_rows_losslessly(rows: list[Row]) -> bytes | None:
    """Encode `rows` with msgspec, or return None if a value would not round-trip. msgspec is faster than `json`."""
    try:
        lines = _ENCODER.encode_lines(rows)
    except TypeError, ValueError, OverflowError:
        return None
    has_null = b"null" in lines  # msgspec writes NaN and infinities as null.
    values = get_children(rows)
    while values:
        value_types = set(map(type, values))
        if not value_types <= _JSON_TYPES:
            return None
        if has_null and float in value_types:
            floats = [value for value in values if type(value) is float]
            if not all(map(math.isfinite, floats)):
                return None
        if dict in value_types:
            keys = set().union(*[value for value in values if type(value) is dict])
            if set(map(type, keys)) - {str}:
                return None
        if value_types.isdisjoint(CONTAINER_TYPES):
            break
        values = get_children(values)
    return lines


def _build_dict_without_duplicates(entries: list[tuple[str, Any]]) -> Row:
    fields = dict(entries)
    if len(fields) < len(entries):
        raise ValidationError("two keys of a dict are the same as text")
    return fields


def _convert_non_finite_constant(non_finite_policy: str, constant: str) -> str | None:
    if non_finite_policy == "error":
        raise ValidationError(
            f"JSON has no {constant}. Set `non_finite` ({tables.JSONL_NON_FINITE.name}) to null or string"
        )
    return constant if non_finite_policy == "string" else None
