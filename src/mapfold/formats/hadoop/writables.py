"""Convert between columns of Python values and the serialized form of Hadoop's Writables.

Writables sort in the natural order of their values. Except for FloatWritable and MD5Hash, their hash codes equal the
shuffle's default hash.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from types import NoneType
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from mapfold.conf.class_loading import load_class
from mapfold.conf.settings import sequence_files as settings
from mapfold.errors import ArgumentTypeError, RowError, ValidationError, truncated_repr
from mapfold.kernels.buffers import ByteArray, IntArray, pack_binary
from mapfold.kernels.ranges import copy_ranges
from mapfold.kernels.vints import gather_fixed_width, prepend_lengths, read_vints, write_vints
from mapfold.records.batch import as_column
from mapfold.records.columns import to_list
from mapfold.records.keys import to_base_key

_PACKAGE = "org.apache.hadoop.io."


class Writable:
    """The serialization of a Java class. A subclass sets `java_class`, and implements `to_bytes` and `from_bytes`.

    Attributes:
        java_class: The fully qualified name of the Java class.
        width: The serialized length in bytes, if it is the same for all values.

    >>> class Flag(Writable):
    ...     java_class = "com.example.Flag"
    ...     def to_bytes(self, value):
    ...         return bytes([value])
    ...     def from_bytes(self, data):
    ...         return bool(data[0])
    >>> Flag().from_bytes(Flag().to_bytes(True))
    True
    """

    java_class: str
    width: int | None = None

    def to_bytes(self, value: Any) -> bytes:
        """Return `value` as the `write` method of the Java class serializes it."""
        raise NotImplementedError(f"{type(self).__name__} must implement to_bytes")

    def from_bytes(self, data: bytes) -> Any:
        """Return the value whose serialized form is exactly `data`."""
        raise NotImplementedError(f"{type(self).__name__} must implement from_bytes")

    def hash_code(self, value: Any) -> int:
        """Return Java's `hashCode` for `value`. Without an override, keys are hashed as Python values."""
        raise NotImplementedError

    def validate_column(self, column: pa.Array) -> pa.Array:
        """Return `column` as this class represents it. Raise `RowError` for an unrepresentable value."""
        self.encode(column)
        return column

    def encode(self, column: pa.Array) -> pa.BinaryArray:
        """Return the serialized form of each value in `column`."""
        return pa.array(
            self._convert_items(lambda value: memoryview(self.to_bytes(value)), to_list(column)), pa.binary()
        )

    def decode(self, data: ByteArray, starts: IntArray, stops: IntArray) -> pa.Array:
        """Deserialize the ascending ranges `starts` to `stops` of `data`. Raise `RowError` for an invalid one."""
        return as_column(
            self._convert_items(self.from_bytes, copy_ranges(data, starts, stops).to_pylist()), len(starts)
        )

    def compute_hash_codes(self, column: pa.Array) -> npt.NDArray[np.uint32]:
        """Return the unsigned `hash_code` of each value in `column`."""
        return np.array(self._convert_items(lambda key: self.hash_code(key) % 2**32, to_list(column)), np.uint32)

    def _convert_items(self, convert_item: Callable[[Any], Any], items: list[Any]) -> list[Any]:
        """Return `convert_item(item)` for each of `items`. Raise `RowError` with the row of the first that fails."""
        results: list[Any] = []
        try:
            for item in items:
                results.append(convert_item(item))
        except Exception as error:
            raise RowError(f"{truncated_repr(item)} does not fit {self.java_class}: {error}", len(results)) from None
        return results


class _BuiltInWritable(Writable):
    """A Writable of Hadoop's own package, whose values have `python_type` and are stored as `arrow_type`."""

    def __init__(self, name: str, python_type: type[Any], arrow_type: pa.DataType, width: int | None = None) -> None:
        self.java_class = _PACKAGE + name
        self.python_type = python_type
        self.arrow_type = arrow_type
        self.width = width

    def validate_column(self, column: pa.Array) -> pa.Array:
        if column.type == self.arrow_type and (not column.null_count or self.python_type is NoneType):
            return column
        storage_type = pa.binary() if self.python_type is str else self.arrow_type
        return pa.array(self._convert_items(self._validate_value, to_list(column)), storage_type).view(self.arrow_type)

    def _validate_value(self, value: Any) -> Any:
        value = _to_base_value(value)
        if type(value) is not self.python_type:
            raise ArgumentTypeError(f"expected {self.python_type.__name__}, not {type(value).__name__}")
        if self.python_type is int and not -(2**63) <= value < 2**63:
            raise ValidationError("the value is out of range")
        return value.encode(errors="surrogateescape") if self.python_type is str else value

    def _check_sizes(self, is_invalid: npt.NDArray[np.bool_]) -> None:
        if is_invalid.any():
            raise RowError(f"the file is corrupt: a {self.java_class} has the wrong length", int(is_invalid.argmax()))


class _NullWritable(_BuiltInWritable):
    """NullWritable, whose only value is None, and has no bytes."""

    def encode(self, column: pa.Array) -> pa.BinaryArray:
        return pa.repeat(b"", len(self.validate_column(column)))

    def validate_column(self, column: pa.Array) -> pa.Array:
        if column.type != pa.null():
            self._convert_items(self._validate_value, to_list(column))
        return pa.nulls(len(column))

    def decode(self, data: ByteArray, starts: IntArray, stops: IntArray) -> pa.Array:
        self._check_sizes(starts != stops)
        return pa.nulls(len(starts))


class _NumberWritable(_BuiltInWritable):
    """A fixed-width, big-endian number with the NumPy type `dtype`."""

    def __init__(self, name: str, python_type: type, dtype: str) -> None:
        super().__init__(name, python_type, pa.from_numpy_dtype(np.dtype(python_type)), np.dtype(dtype).itemsize)
        self._dtype = dtype

    def validate_column(self, column: pa.Array) -> pa.Array:
        return pa.array(self._narrow_numbers(column).astype(self.python_type))

    def encode(self, column: pa.Array) -> pa.BinaryArray:
        numbers = self._narrow_numbers(column)
        return pack_binary(np.arange(len(numbers) + 1, dtype=np.int32) * numbers.itemsize, numbers.view(np.uint8))

    def decode(self, data: ByteArray, starts: IntArray, stops: IntArray) -> pa.Array:
        self._check_sizes(stops - starts != self.width)
        with np.errstate(invalid="ignore"):  # A signalling NaN.
            return pa.array(_gather_numbers(data, starts, self._dtype).astype(self.python_type))

    def _narrow_numbers(self, column: pa.Array) -> npt.NDArray[Any]:
        """Return `column` in the serialized NumPy type. Raise `RowError` for a number that is out of its range."""
        numbers = super().validate_column(column).to_numpy(zero_copy_only=False)
        if self.python_type is float:
            numbers = np.where(np.isnan(numbers), np.nan, numbers)  # Java writes the canonical NaN.
        with np.errstate(over="ignore"):
            narrow_numbers: npt.NDArray[Any] = numbers.astype(self._dtype)
        is_out_of_range = (
            np.isinf(narrow_numbers) != np.isinf(numbers) if self.python_type is float else narrow_numbers != numbers
        )
        if is_out_of_range.any():
            row_index = int(is_out_of_range.argmax())
            raise RowError(f"{numbers[row_index]} does not fit {self.java_class}: the value is out of range", row_index)
        return narrow_numbers


class _FloatWritable(_NumberWritable):
    """FloatWritable, whose hash code is the bit pattern of the 32-bit value."""

    def compute_hash_codes(self, column: pa.Array) -> npt.NDArray[np.uint32]:
        return self._narrow_numbers(column).view(">u4").astype(np.uint32)

    def round_to_shortest(self, column: pa.Array) -> pa.Array:
        """Round `column` to the shortest decimals with the same 32-bit values, as Java prints them (such as 0.3)."""
        narrow_numbers = self._narrow_numbers(column).astype(np.float32)
        shortest_decimals = pa.array(narrow_numbers).cast(pa.string()).cast(pa.float64()).to_numpy()
        # Double rounding can change the 32-bit value.
        return pa.array(
            np.where(shortest_decimals.astype(np.float32) == narrow_numbers, shortest_decimals, narrow_numbers)
        )


class _VarintWritable(_NumberWritable):
    """An integer in Hadoop's variable-length encoding, limited to the range of `dtype`."""

    def __init__(self, name: str, dtype: str) -> None:
        super().__init__(name, int, dtype)
        self.width = None

    def encode(self, column: pa.Array) -> pa.BinaryArray:
        return write_vints(self._narrow_numbers(column))

    def decode(self, data: ByteArray, starts: IntArray, stops: IntArray) -> pa.Array:
        numbers, number_stops = read_vints(data, starts)
        self._check_sizes(number_stops != stops)
        return pa.array(numbers)


class _TextWritable(_BuiltInWritable):
    """Text: a variable-length byte count, followed by UTF-8."""

    def encode(self, column: pa.Array) -> pa.BinaryArray:
        return prepend_lengths(self.validate_column(column), as_vint=True)

    def decode(self, data: ByteArray, starts: IntArray, stops: IntArray) -> pa.Array:
        """Return the strings in `data`. The caller must validate their UTF-8."""
        lengths, text_starts = read_vints(data, starts)
        self._check_sizes((stops - text_starts != lengths) | (lengths < 0))
        return copy_ranges(data, text_starts, stops).view(pa.string())


class _BytesWritable(_BuiltInWritable):
    """BytesWritable: a 4-byte length, followed by the bytes."""

    def encode(self, column: pa.Array) -> pa.BinaryArray:
        return prepend_lengths(self.validate_column(column), as_vint=False)

    def decode(self, data: ByteArray, starts: IntArray, stops: IntArray) -> pa.Array:
        lengths = stops - starts - 4
        self._check_sizes(lengths < 0)
        self._check_sizes(_gather_numbers(data, starts, ">i4") != lengths)
        return copy_ranges(data, starts + 4, stops)


class _Md5HashWritable(Writable):
    """MD5Hash, as the 32 hexadecimal digits that Java prints, which sort in the same order as its bytes."""

    java_class = _PACKAGE + "MD5Hash"
    width = 16

    def to_bytes(self, value: Any) -> bytes:
        digest = bytes.fromhex(value)
        if self.from_bytes(digest) != value:
            raise ValidationError("expected lower-case hexadecimal digits")
        return digest

    def from_bytes(self, data: bytes) -> str:
        if len(data) != self.width:
            raise ValidationError(f"expected {self.width} bytes, not {len(data)}")
        return data.hex()

    def hash_code(self, value: Any) -> int:
        return int(value[:8], 16)


TEXT = _TextWritable("Text", str, pa.string())
BYTES = _BytesWritable("BytesWritable", bytes, pa.binary())
LONG = _NumberWritable("LongWritable", int, ">i8")
FLOAT = _FloatWritable("FloatWritable", float, ">f4")
NULL = _NullWritable("NullWritable", NoneType, pa.null(), 0)
_INFERRED_WRITABLES = [
    TEXT,
    LONG,
    _NumberWritable("DoubleWritable", float, ">f8"),
    _NumberWritable("BooleanWritable", bool, "u1"),
    BYTES,
    NULL,
]
_BUILT_IN_WRITABLES = [
    *_INFERRED_WRITABLES,
    FLOAT,
    _NumberWritable("IntWritable", int, ">i4"),
    _NumberWritable("ShortWritable", int, ">i2"),
    _NumberWritable("ByteWritable", int, "i1"),
    _Md5HashWritable(),
    _VarintWritable("VIntWritable", ">i4"),
    _VarintWritable("VLongWritable", ">i8"),
]

WritableSpec = str | Writable | type[Writable]


def resolve_writable(
    spec: WritableSpec, conf: Mapping[str, str], extra_writables: Iterable[WritableSpec] = ()
) -> Writable:
    """Return the Writable for `spec`, which is a Java class name, a Writable class or an instance.

    A name is looked up in `extra_writables`, the classes registered in `conf` and the built-in ones. A name is never
    imported, because it may come from a file.
    """
    if not isinstance(spec, str):
        writable = spec() if isinstance(spec, type) else spec
        if not (isinstance(writable, Writable) and hasattr(writable, "java_class")):
            raise ArgumentTypeError(f"expected a name or a mapfold.Writable with a java_class, not {spec!r}")
        return writable
    for writable in [
        *(resolve_writable(extra_spec, conf) for extra_spec in extra_writables),
        *load_registered_writables(conf),
        *_BUILT_IN_WRITABLES,
    ]:
        if writable.java_class in (spec, _PACKAGE + spec):
            return writable
    names = ", ".join(writable.java_class.removeprefix(_PACKAGE) for writable in _BUILT_IN_WRITABLES)
    raise ValidationError(
        f"unknown Writable {truncated_repr(spec)}. Built in are {names}, and for input only MapWritable, "
        "SortedMapWritable, ArrayPrimitiveWritable and ArrayWritable "
        f"(name a subclass in {settings.ARRAY_ELEMENTS.name}). "
        f"For another, subclass mapfold.Writable and name the subclass in {settings.WRITABLES.name}"
    )


def load_registered_writables(conf: Mapping[str, str]) -> list[Writable]:
    """Import and instantiate the Writables that `mapfold.writables` names in `conf`."""
    names = settings.WRITABLES.get_value(conf).replace(",", " ").split()
    return [resolve_writable(load_class(name, Writable, f"see {settings.WRITABLES.name}"), conf) for name in names]


def infer_writable(column: pa.Array) -> Writable:
    """Return the built-in Writable for the first value of `column`. Raise `RowError` if there is none."""
    first_value = _to_base_value(to_list(column[:1])[0])
    for writable in _INFERRED_WRITABLES:
        if type(first_value) is writable.python_type:
            return writable
    raise RowError(
        f"{truncated_repr(first_value)} ({type(first_value).__name__}) has no Writable. "
        "Write str, bytes, int, float, bool or None, or declare a mapfold.Writable for that type",
        0,
    )


def _gather_numbers(data: ByteArray, starts: IntArray, dtype: str) -> npt.NDArray[Any]:
    return gather_fixed_width(data, starts, np.dtype(dtype).itemsize).view(dtype)


def _to_base_value(value: Any) -> Any:
    """Convert a NumPy scalar, enum member or bytearray `value` to its built-in base type."""
    with suppress(RowError):
        return bytes(value) if isinstance(value, bytearray) else to_base_key(value)
    return value
