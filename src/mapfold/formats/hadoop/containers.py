"""Read Hadoop's container Writables: maps as dicts, and arrays as lists."""

import io
import struct
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.conf.settings.sequence_files import ARRAY_ELEMENTS
from mapfold.errors import RowError, ValidationError, truncated_repr
from mapfold.formats.hadoop.header import read_vint
from mapfold.formats.hadoop.writables import Writable, WritableSpec, resolve_writable
from mapfold.kernels.buffers import ByteArray, IntArray
from mapfold.kernels.ranges import copy_ranges
from mapfold.records.batch import as_column

_PACKAGE = "org.apache.hadoop.io."
_STRINGS = "strings"  # The default element class: Text, or the deprecated UTF8.
_CONTAINER_CLASSES = "MapWritable", "SortedMapWritable", "ArrayPrimitiveWritable"
# AbstractMapWritable assigns these classes the ids from -127 upwards.
_PREDEFINED_CLASSES = (
    *("ArrayWritable", "BooleanWritable", "BytesWritable", "FloatWritable", "IntWritable", "LongWritable"),
    *("MapWritable", "MD5Hash", "NullWritable", "ObjectWritable", "SortedMapWritable", "Text", "TwoDArrayWritable"),
    *("VIntWritable", "VLongWritable"),
)
_CLASSES_BY_ID = dict(enumerate(_PREDEFINED_CLASSES, -127))
# The `struct` format of each Java primitive type.
_PRIMITIVE_FORMATS = {
    "boolean": "?",
    "byte": "b",
    "char": "H",
    "short": "h",
    "int": "i",
    "long": "q",
    "float": "f",
    "double": "d",
}
_NUMBER_FORMATS = {
    f"{name.title()}Writable": format_code for name, format_code in _PRIMITIVE_FORMATS.items() if name != "char"
}


def resolve_readable_class(
    java_class: str, conf: Mapping[str, str], extra_writables: Iterable[WritableSpec], errors: str
) -> Writable:
    """Return the Writable that decodes `java_class`. A user's Writable of that name takes precedence."""
    try:
        return resolve_writable(java_class, conf, extra_writables)
    except ValueError:
        name = java_class.removeprefix(_PACKAGE)
        if name not in _CONTAINER_CLASSES and name not in _get_element_classes(conf):
            raise
    return _ContainerWritable(java_class, conf, extra_writables, errors)


def _get_element_classes(conf: Mapping[str, str]) -> dict[str, str]:
    """Return the element class of ArrayWritable and of each declared subclass, which a file does not record."""
    element_classes = {"ArrayWritable": _STRINGS}
    for entry in ARRAY_ELEMENTS.get_value(conf).replace(",", " ").split():
        array_class, _, element_class = entry.rpartition("=")
        element_classes[array_class.removeprefix(_PACKAGE) or "ArrayWritable"] = element_class.removeprefix(_PACKAGE)
    return element_classes


class _ContainerWritable(Writable):
    """Decodes the map or array Writable `java_class`, and its nested Writables."""

    def __init__(
        self, java_class: str, conf: Mapping[str, str], extra_writables: Iterable[WritableSpec], errors: str
    ) -> None:
        self.java_class = java_class
        self._conf = conf
        self._extra_writables = extra_writables
        self._errors = errors
        self._element_classes = _get_element_classes(conf)
        self._fixed_width_classes: dict[str, Writable] = {}
        self._string_class = "Text"
        self._last_array_class: str | None = None

    def decode(self, data: ByteArray, starts: IntArray, stops: IntArray) -> pa.Array:
        values: list[Any] = []
        for serialized_value in copy_ranges(data, starts, stops).to_pylist():
            try:
                values.append(self.from_bytes(serialized_value))
            except (ValueError, RecursionError) as error:
                raise RowError(self._format_error(error), len(values)) from None
        return as_column(values, len(values))

    def from_bytes(self, data: bytes) -> Any:
        try:
            return self._parse_value(data, "Text")
        except ValueError:
            if self._last_array_class is None:
                raise
        return self._parse_value(data, "UTF8")  # The constructor ArrayWritable(String[]) writes this class.

    def _parse_value(self, data: bytes, string_class: str) -> Any:
        self._string_class = string_class
        self._last_array_class = None
        stream = io.BytesIO(data)
        value = self._read_value(stream, self.java_class.removeprefix(_PACKAGE))
        if stream.tell() < len(data):
            raise ValidationError(f"{len(data) - stream.tell()} bytes remain after the value")
        return value

    def _format_error(self, error: Exception) -> str:
        message = f"cannot read a {self.java_class}: {error}"
        if self._last_array_class:
            message += (
                f". The file does not record the element class of {self._last_array_class}, which was read as "
                f"{self._element_classes[self._last_array_class]}. Set the class with {ARRAY_ELEMENTS.name}"
            )
        elif isinstance(error, UnicodeDecodeError):
            message += ". Set mapfold.input.errors to replace or surrogateescape"
        return message

    def _read_value(self, stream: io.BytesIO, class_name: str) -> Any:
        if class_name in _NUMBER_FORMATS:
            return _read_number(stream, _NUMBER_FORMATS[class_name])
        match class_name:
            case "Text":
                return _read_bytes(stream, _read_vint(stream)).decode(errors=self._errors)
            case "UTF8":
                return _read_modified_utf8(stream)
            case "BytesWritable":
                return _read_bytes(stream, _read_number(stream, "i"))
            case "VIntWritable" | "VLongWritable":
                return _read_vint(stream)
            case "NullWritable":
                return None
            case "MapWritable" | "SortedMapWritable":
                return self._read_map(stream)
            case "ArrayPrimitiveWritable":
                return _read_primitive_array(stream)
        if class_name == _STRINGS:
            text = self._read_value(stream, self._string_class)
            if "\0" in text:  # An array of small numbers can have the layout of strings.
                raise ValidationError("a string contains NUL")
            return text
        if class_name in self._element_classes:
            self._last_array_class = class_name
            element_class = self._element_classes[class_name]
            return [self._read_value(stream, element_class) for _ in range(_read_count(stream))]
        return self._read_fixed_width_value(stream, class_name)

    def _read_map(self, stream: io.BytesIO) -> dict[Any, Any]:
        classes_by_id = dict(_CLASSES_BY_ID)
        for _ in range(_read_number(stream, "b")):
            class_id = _read_number(stream, "b")
            classes_by_id[class_id] = _read_modified_utf8(stream).removeprefix(_PACKAGE)

        def read_tagged_value() -> Any:
            class_id = _read_number(stream, "b")
            if class_id not in classes_by_id:
                raise ValidationError(f"the file is corrupt: no class has the id {class_id}")
            return self._read_value(stream, classes_by_id[class_id])

        entries: dict[Any, Any] = {}
        for _ in range(_read_count(stream)):
            key = read_tagged_value()
            if isinstance(key, dict | list):
                raise ValidationError(f"the key {truncated_repr(key)} is not hashable")
            if key in entries:
                raise ValidationError(
                    f"two keys are equal to {truncated_repr(key)} in Python, so a dict would lose one"
                )
            entries[key] = read_tagged_value()
        return entries

    def _read_fixed_width_value(self, stream: io.BytesIO, class_name: str) -> Any:
        if class_name not in self._fixed_width_classes:
            self._fixed_width_classes[class_name] = resolve_writable(class_name, self._conf, self._extra_writables)
        writable = self._fixed_width_classes[class_name]
        if writable.width is None:
            raise ValidationError(f"the Writable for {class_name} needs a `width` to be read inside a container")
        return writable.from_bytes(_read_bytes(stream, writable.width))


def _read_bytes(stream: io.BytesIO, size_bytes: int) -> bytes:
    data = stream.read(size_bytes)
    if len(data) != size_bytes:
        raise ValidationError(f"a field has {len(data)} of {size_bytes} bytes")
    return data


def _read_number(stream: io.BytesIO, format_code: str) -> Any:
    number_format = f">{format_code}"
    return struct.unpack(number_format, _read_bytes(stream, struct.calcsize(number_format)))[0]


def _read_count(stream: io.BytesIO) -> int:
    count: int = _read_number(stream, "i")
    if count < 0:
        raise ValidationError(f"the file is corrupt: an element count is {count}")
    return count


def _read_vint(stream: io.BytesIO) -> int:
    return read_vint(partial(_read_bytes, stream))


def _read_modified_utf8(stream: io.BytesIO) -> str:
    """Read a string of Java's `writeUTF` from `stream`. NUL takes two bytes, and each surrogate takes three."""
    data = _read_bytes(stream, _read_number(stream, "H")).replace(b"\xc0\x80", b"\0")
    return data.decode(errors="surrogatepass").encode("utf-16", "surrogatepass").decode("utf-16")


def _read_primitive_array(stream: io.BytesIO) -> list[Any] | bytes:
    type_name = _read_modified_utf8(stream)
    if type_name not in _PRIMITIVE_FORMATS:
        raise ValidationError(f"the file is corrupt: {truncated_repr(type_name)} is not a primitive type")
    dtype = np.dtype(f">{_PRIMITIVE_FORMATS[type_name]}")
    data = _read_bytes(stream, _read_count(stream) * dtype.itemsize)
    if type_name == "byte":
        return data
    elements: list[Any] = np.frombuffer(data, dtype).tolist()
    return list(map(chr, elements)) if type_name == "char" else elements
