"""JSON Lines: one JSON value on each line."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from mapfold.conf.configuration import Configuration
from mapfold.conf.settings import tables
from mapfold.formats.input import RecordReader, Split
from mapfold.formats.output import RecordWriter
from mapfold.formats.tables.json_fields import check_declared_fields
from mapfold.formats.tables.json_parsing import decode_json_lines, parse_json_line
from mapfold.formats.tables.jsonl_reader import JsonLinesReader
from mapfold.formats.tables.jsonl_writer import JsonLinesWriter
from mapfold.formats.tables.output import TableOutputFormat
from mapfold.formats.tables.partitions import PartitionedInputFormat, add_partition_columns, get_partition_names
from mapfold.formats.tables.record_batches import convert_values
from mapfold.formats.tables.row_mapping import row_to_pair
from mapfold.formats.tables.schema import (
    Columns,
    DeclaredColumns,
    parse_declared_types,
    validate_column_names,
)
from mapfold.formats.text.input import TextInputFormat
from mapfold.formats.text.output import read_part_line_arrays, read_part_lines
from mapfold.records.batch import Batch
from mapfold.records.columns import make_value_column, to_list


class JsonLinesInputFormat(PartitionedInputFormat, TextInputFormat):
    """Read JSON Lines. Each non-blank line is a record of (byte offset, parsed value).

    Args:
        types: A dict from field name to type, or an Arrow schema. Rows then have exactly these fields, and batch
            mappers can receive them. Each field must occur in at least one record.
        optional_fields: The fields in `types` that may be absent from every record.

    Raises:
        ValidationError: A type or a field name is invalid.

    >>> input_format = JsonLinesInputFormat({"user": str, "clicks": int}, optional_fields=["clicks"])
    """

    yields_table_rows = True

    def __init__(self, types: Columns | None = None, *, optional_fields: Sequence[str] | None = None) -> None:
        self._types = parse_declared_types(types)
        self._optional_fields = None if optional_fields is None else validate_column_names(optional_fields)

    def splits(self, inputs: Sequence[Any], conf: Configuration) -> Sequence[Split]:
        splits = super().splits(inputs, conf)
        optional_fields = tables.JSONL_OPTIONAL_FIELDS.resolve_with_argument(self._optional_fields, conf, ()) or ()
        partition_names = {name for split in splits for name in get_partition_names(split)}
        required_fields = self.get_declared_types(conf).keys() - optional_fields - partition_names
        if required_fields:
            check_declared_fields(required_fields, splits, conf)
        return splits

    def reader(self, split: Split, conf: Configuration) -> RecordReader:
        types = self.get_declared_types(conf)
        file_types = {name: data_type for name, data_type in types.items() if name not in get_partition_names(split)}
        return add_partition_columns(JsonLinesReader(split, conf, file_types), split, list(types))

    def get_declared_types(self, conf: Configuration) -> DeclaredColumns:
        return self._types or parse_declared_types(tables.INPUT_TYPES.get_value(conf))


class JsonLinesOutputFormat(TableOutputFormat):
    """Write a JSON object on one line for each pair.

    Args:
        columns: All of the output's columns. By default each pair determines its own.
        non_finite: How to write NaN and infinities: `"error"`, `"null"` or `"string"`.
        compression: The name of a codec. By default the settings select it.
        max_file_size: The maximum size of a file on disk, such as `"256m"`.

    >>> output_format = JsonLinesOutputFormat(["word", "count"], compression="gzip")
    """

    extension = ".jsonl"

    def __init__(
        self,
        columns: Columns | None = None,
        *,
        non_finite: str | None = None,
        compression: str | None = None,
        max_file_size: int | str | None = None,
    ) -> None:
        super().__init__(columns, compression=compression, max_file_size=max_file_size)
        self._non_finite_policy = tables.parse_argument("non_finite", non_finite, tables.JSONL_NON_FINITE)

    def create_file_writer(self, path: Path, conf: Configuration) -> RecordWriter:
        non_finite_policy = self._non_finite_policy or tables.JSONL_NON_FINITE.get_value(conf)
        return JsonLinesWriter(
            self.add_extension(path), self.apply_compression(conf), self.get_column_names(conf), non_finite_policy
        )

    def reader(self, path: str, conf: Configuration) -> Iterator[tuple[Any, Any]]:
        return (row_to_pair(parse_json_line(line, path)) for line in read_part_lines(path, conf))

    def read_part_tables(self, path: str, conf: Configuration) -> Iterator[pa.RecordBatchReader]:
        def parse_lines(lines: pa.StringArray) -> Batch:
            rows = decode_json_lines(lines) or [parse_json_line(line, path) for line in to_list(lines)]
            return Batch(pa.nulls(len(rows)), make_value_column(rows))

        columns = {
            name: data_type if data_type is not None and _is_json_type(data_type) else None
            for name, data_type in self.get_columns(conf).items()
        }
        return convert_values(map(parse_lines, read_part_line_arrays(path, conf)), columns)


def _is_json_type(data_type: pa.DataType) -> bool:
    """Return whether values of `data_type` are read back from JSON unchanged, unlike a date, which becomes text."""
    types = pa.types
    if types.is_map(data_type):
        return data_type.key_type == pa.string() and _is_json_type(data_type.item_type)
    if types.is_nested(data_type):
        return all(_is_json_type(data_type.field(index).type) for index in range(data_type.num_fields))
    return types.is_integer(data_type) or types.is_floating(data_type) or data_type in (pa.bool_(), pa.string())
