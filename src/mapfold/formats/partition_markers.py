"""Record the type of a partition column where its directory names would be read as another type.

A marker is an empty hidden file at the root of the table, with the type in its name. Polars would read any other file
as data.
"""

import posixpath
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import quote, unquote

import pyarrow as pa

# By the name of the key field's Python type. A `Decimal` stays text, since its scale may differ between directories.
MARKED_TYPES = {
    "str": pa.string(),
    "bytes": pa.binary(),
    "bool": pa.bool_(),
    "float": pa.float64(),
    "datetime": pa.timestamp("us"),
    "UUID": pa.uuid(),
    "Decimal": pa.string(),
}
_PREFIX = ".mapfold-partition-1-"
_MARKER = re.compile(rf"{re.escape(_PREFIX)}({'|'.join(MARKED_TYPES)})-([^+]+)")


def write_marker(part_path: Path, column: str, type_name: str) -> None:
    """Create a marker beside `part_path`. Its name ends with the part's, so that no two tasks write one name."""
    part_path.with_name(f"{_PREFIX}{type_name}-{quote(column, '')}+{part_path.name}").touch()


def separate_markers(files: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Split `files`, which maps output names to staged paths, into the other files and one copy of each marker."""
    other_files = {}
    markers = {}
    for name, path in files.items():
        directory, file_name = posixpath.split(name)
        match = _MARKER.match(file_name)
        if match:
            markers[posixpath.join(directory, match[0])] = path
        else:
            other_files[name] = path
    return other_files, markers


def parse_markers(file_names: Iterable[str]) -> dict[str, pa.DataType]:
    """Return the type of each column that a marker in `file_names` describes. A column of several types is text."""
    types: dict[str, pa.DataType] = {}
    for match in filter(None, map(_MARKER.fullmatch, file_names)):
        column = unquote(match[2])
        data_type = MARKED_TYPES[match[1]]
        if types.setdefault(column, data_type) != data_type:
            types[column] = pa.string()
    return types
