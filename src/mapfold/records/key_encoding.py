"""Order-preserving key encoding: the bytes sort as the keys do, and are equal exactly when the keys are.

Combining, partitioning, sorting and grouping use only these bytes, which are never decoded. `KeyTypes` enforces one
type for each position of a key, so the encoding does not include the type.

    a field      None: 01. Otherwise the tag 03, followed by:
      int        8 bytes, big-endian, sign flipped. Beyond 64 bits: the tag 02 or 04, a length, and the digits
      float      its bits, transformed to sort as a signed integer; all NaNs are equal
      date, time days or microseconds since 1970, as an int
      str, bytes the bytes, with 00 and 01 escaped, then 00
      Decimal    a byte for its class (sign, zero, infinity, NaN), its exponent, its significant digits, then 00
      UUID       its 16 bytes
      tuple      its fields, then 00
      Descending the field with every bit flipped

No field is a prefix of another, so fields can be concatenated. An entire key is encoded as a field, with two
exceptions that avoid copying the most common keys: None is empty, and str and bytes keys are unchanged (but prefixed
with 00 if they are empty or start with 00).
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from mapfold.errors import RowError
from mapfold.kernels.buffers import pack_binary, unpack_binary, view_numbers
from mapfold.kernels.key_fields import Segment, concat_segments, escape_leading_zeros, to_ordered_bits
from mapfold.records.column_types import OBJECT_TYPE
from mapfold.records.columns import FIXED_TYPES, SIZED_TYPES, to_column, to_list
from mapfold.records.field_encoding import (
    END,
    INVERTED_BYTES,
    NONE,
    VALUE_TAG,
    encode_field,
    encode_utf8,
    get_datetime_name,
)
from mapfold.records.key_types import KeyTypes
from mapfold.records.keys import OBJECT_KEY_TYPES, Descending, make_precision_error, to_base_key

# The Arrow calls for one position of a tuple cost as much as encoding this many fields one at a time.
_MIN_COLUMN_ROWS = 32
# A longer position, such as "key[0][0]...", is deeply nested, and `encode_field` uses a third of the stack.
_MAX_COLUMN_POSITION_LENGTH = 100


class _KeyPath(NamedTuple):
    """A column's position in the key, such as "key[1]", and the index in the batch of each of its rows."""

    position: str
    rows: range | list[int]
    is_field: bool

    def make_child(self, suffix: str) -> _KeyPath:
        return _KeyPath(self.position + suffix, self.rows, True)


def encode_keys(keys: Any, types: KeyTypes, name: str = "key", *, as_field: bool = False) -> pa.BinaryArray:
    """Encode `keys`: a column, a list, or a tuple or `Descending` of columns.

    The keys' types are checked against `types` and recorded there. Error messages refer to the keys as `name`. With
    `as_field`, the result can be concatenated with other fields.

    >>> encoded = encode_keys([(10, "a"), (9, "b"), (None, "c")], KeyTypes()).to_pylist()
    >>> encoded[2] < encoded[1] < encoded[0]
    True
    """
    path = _KeyPath(name, range(_count_keys(keys)), as_field)
    return concat_segments(_KeyEncoder(types).encode(keys, path), len(path.rows))


def concat_encoded(*parts: pa.BinaryArray | bytes) -> pa.BinaryArray:
    """Concatenate `parts`, which include a column and have no nulls, row by row. `bytes` repeat in every row."""
    return concat_segments(parts, next(len(part) for part in parts if not isinstance(part, bytes)))


def is_identity_encoding(keys: pa.Array, encoded_keys: pa.BinaryArray) -> bool:
    """Return whether `encoded_keys`, viewed as strings, equals `keys`."""
    return bool(
        keys.type == pa.string()
        and not keys.null_count
        and len(unpack_binary(keys)[1]) == len(unpack_binary(encoded_keys)[1])
    )


def _invert_segment(segment: Segment) -> Segment:
    """Return `segment` with every bit flipped."""
    if isinstance(segment, bytes):
        return segment.translate(INVERTED_BYTES)
    if isinstance(segment, np.ndarray):
        return ~segment
    offsets, data = unpack_binary(segment)
    return pack_binary(offsets, ~data)


def _count_keys(keys: Any) -> int:
    if type(keys) is Descending:
        return _count_keys(keys.key)
    return _count_keys(keys[0]) if type(keys) is tuple else len(keys)


def _get_first_key(keys: Any) -> Any:
    """Return the first of `keys`, skipping the nulls of a column, as an example for error messages."""
    if type(keys) is Descending:
        return Descending(_get_first_key(keys.key))
    if type(keys) is tuple:
        return tuple(map(_get_first_key, keys))
    if type(keys) is list:
        return keys[0]
    valid_keys = keys.drop_null() if keys.null_count else keys  # `drop_null` imports `pyarrow.compute`.
    return next(iter(to_list(valid_keys[:1])), None)


class _KeyEncoder:
    """Encodes keys column by column, and records the type of each position in `types`.

    The methods return segments, which are concatenated once for the entire key.
    """

    def __init__(self, types: KeyTypes) -> None:
        self._types = types

    def encode(self, keys: Any, path: _KeyPath) -> list[Segment]:
        """Encode the `keys` at `path`, which have any of the forms that `encode_keys` accepts."""
        if not path.rows:
            return [pa.array([], pa.binary())]
        if type(keys) is tuple:
            self._record_type(keys, "tuple", path)
            fields = [self.encode(field, path.make_child(f"[{index}]")) for index, field in enumerate(keys)]
            return [VALUE_TAG, *chain.from_iterable(fields), END]
        if type(keys) is Descending:
            self._record_type(keys, "Descending", path)
            return [VALUE_TAG, *map(_invert_segment, self.encode(keys.key, path.make_child(".key")))]
        return self._encode_objects(keys, path) if type(keys) is list else self._encode_column(keys, path)

    def _record_type(self, keys: Any, type_name: str, path: _KeyPath) -> None:
        first_valid_index = keys.is_valid().index(True).as_py() if getattr(keys, "null_count", 0) else 0
        self._types.record_type(path.position, type_name, lambda: _get_first_key(keys), path.rows[first_valid_index])

    def _encode_column(self, column: pa.Array, path: _KeyPath) -> list[Segment]:
        data_type = column.type
        encoded_none = NONE if path.is_field else b""
        if column.null_count == len(column):
            return [encoded_none]
        if pa.types.is_struct(data_type):
            segments = self.encode(tuple(column.flatten()), path)
        elif data_type in (pa.string(), pa.binary()):
            self._record_type(column, "str" if data_type == pa.string() else "bytes", path)
            segments = _encode_strings(column.view(pa.binary()), path)
        else:
            scalars = _to_ordered_integers(column)
            if scalars is None:
                return self._encode_objects(to_list(column), path)
            type_name, integers = scalars
            self._record_type(column, type_name, path)
            segments = [VALUE_TAG, integers]
        if column.null_count:
            import pyarrow.compute as pc  # The import takes 40 ms, and few jobs need the module.

            return [pc.if_else(column.is_valid(), concat_segments(segments, len(column)), encoded_none)]
        return segments

    def _encode_objects(self, keys: list[Any], path: _KeyPath) -> list[Segment]:
        """Encode a list of `keys`, by dividing it into subsets of one type that can be encoded as columns."""
        if len(set(map(type, keys))) > 1:
            return self._encode_subsets(keys, type, path)
        key_type = type(keys[0])
        if key_type is tuple:
            if len(keys) < _MIN_COLUMN_ROWS or len(path.position) > _MAX_COLUMN_POSITION_LENGTH:
                return self._encode_fields(keys, path)
            if len(set(map(len, keys))) > 1:
                return self._encode_subsets(keys, len, path)
            return self.encode(tuple(map(list, zip(*keys, strict=True))), path)
        if key_type is Descending:
            return self.encode(Descending([wrapper.key for wrapper in keys]), path)
        if key_type in OBJECT_KEY_TYPES:
            return self._encode_fields(keys, path)
        if key_type not in FIXED_TYPES and key_type not in SIZED_TYPES:
            return self._encode_objects(_convert_keys(to_base_key, keys, path), path)
        column = to_column(keys, key_type)
        if column.type != OBJECT_TYPE:
            return self._encode_column(column, path)
        return self._encode_non_arrow_scalars(keys, path)

    def _encode_non_arrow_scalars(self, keys: list[Any], path: _KeyPath) -> list[Segment]:
        """Encode strings with surrogates, integers beyond 64 bits, or datetimes with a time zone."""
        if type(keys[0]) is str:
            return self._encode_column(
                pa.array(_convert_keys(encode_utf8, keys, path), pa.binary()).view(pa.string()), path
            )
        return self._encode_fields(keys, path)

    def _encode_fields(self, keys: list[Any], path: _KeyPath) -> list[Segment]:
        rows = zip(keys, path.rows, strict=True)
        return [pa.array([encode_field(key, path.position, row, self._types) for key, row in rows], pa.binary())]

    def _encode_subsets(
        self, keys: list[Any], classify_key: Callable[[Any], Hashable], path: _KeyPath
    ) -> list[Segment]:
        """Group `keys` by the result of `classify_key`, encode each subset, and restore the original order."""
        subsets: dict[Hashable, list[int]] = defaultdict(list)
        for index, key in enumerate(keys):
            subsets[classify_key(key)].append(index)
        encoded_subsets = []
        for indices in subsets.values():
            subset_path = path._replace(rows=[path.rows[index] for index in indices])
            segments = self._encode_objects([keys[index] for index in indices], subset_path)
            encoded_subsets.append(concat_segments(segments, len(indices)))
        return [pa.concat_arrays(encoded_subsets).take(np.argsort(list(chain.from_iterable(subsets.values()))))]


def _convert_keys(convert_key: Callable[[Any], Any], keys: list[Any], path: _KeyPath) -> list[Any]:
    """Apply `convert_key` to each of `keys`. A `RowError` receives the position and the row of the failing key."""
    converted_keys: list[Any] = []
    try:
        converted_keys.extend(map(convert_key, keys))
    except RowError as error:
        raise RowError(f"{path.position}: {error}", path.rows[len(converted_keys)]) from None
    return converted_keys


def _to_ordered_integers(column: pa.Array) -> tuple[str, npt.NDArray[np.int64]] | None:
    """Return the Python type name of `column` and integers that sort as its rows do, or None for other types.

    The integer of a null row is arbitrary.
    """
    data_type = column.type
    if pa.types.is_floating(data_type):
        return "float", to_ordered_bits(view_numbers(column).astype(np.float64, copy=False))
    if pa.types.is_signed_integer(data_type) or pa.types.is_boolean(data_type):
        type_name = "bool" if pa.types.is_boolean(data_type) else "int"
    elif pa.types.is_date(data_type):
        type_name = "date"
        column = column.cast(pa.date32()).view(pa.int32())
    elif pa.types.is_timestamp(data_type):
        type_name = get_datetime_name(data_type.tz is None)
        try:
            column = column.cast(pa.timestamp("us", data_type.tz))
        except pa.ArrowInvalid:
            raise make_precision_error(data_type) from None
    else:
        return None
    if column.type != pa.int64():
        column = column.cast(pa.int64())
    return type_name, view_numbers(column)


def _encode_strings(column: pa.BinaryArray, path: _KeyPath) -> list[Segment]:
    """Encode the strings of `column` as fields or as entire keys, depending on `path`. Null rows are arbitrary."""
    if not path.is_field:
        return [escape_leading_zeros(column)]
    if unpack_binary(column)[1].min(initial=255) <= 1:
        import pyarrow.compute as pc  # The import takes 40 ms, and few jobs need the module.

        column = pc.replace_substring(pc.replace_substring(column, b"\1", b"\1\2"), b"\0", b"\1\1")
    return [VALUE_TAG, column, END]
