"""The CSV input format."""

import re
from collections.abc import Sequence

from mapfold.codecs.compressed_files import is_compressed
from mapfold.conf.configuration import Configuration
from mapfold.conf.settings import tables
from mapfold.errors import ValidationError
from mapfold.formats.input import RecordReader, Split
from mapfold.formats.tables.csv_options import CsvReadOptions
from mapfold.formats.tables.csv_reader import CsvReader
from mapfold.formats.tables.partitions import PartitionedInputFormat, add_partition_columns
from mapfold.formats.tables.schema import (
    Columns,
    DeclaredColumns,
    parse_declared_types,
    validate_column_names,
)
from mapfold.formats.text.decoding import (
    can_scan_as_bytes,
    get_input_encoding,
)

_PART_FILE_NAME = re.compile(r"-[mr]-\d{5,}(\.\d+)?\.csv(\.\w+)?$")


class CsvInputFormat(PartitionedInputFormat):
    """Read CSV. Each record is (byte offset, dict of fields). An argument that is None defaults to its setting.

    Args:
        delimiter: The text between fields.
        names: The columns of files with no header.
        types: Types for some columns. The others are text.
        skip: The number of lines to omit at the top of each file.
        header: Whether the first row is a header. By default true, unless `names` is given.
        quote: The character around quoted fields, or `"none"`.
        escape: The character before a literal quote, delimiter or line break.
        null_values: The field values that represent None.
        blank_lines: `"null"` or `"skip"`, for a blank line in a file of one column.
        repeated_headers: `"skip"` or `"keep"`, for a row that equals the header.

    Raises:
        ValidationError: An argument has an invalid value.

    >>> input_format = CsvInputFormat("tab", names=["city", "population"], types={"population": int})
    """

    yields_table_rows = True

    def __init__(
        self,
        delimiter: str | None = None,
        names: Sequence[str] | None = None,
        types: Columns | None = None,
        skip: int | None = None,
        *,
        header: bool | None = None,
        quote: str | None = None,
        escape: str | None = None,
        null_values: Sequence[str] | None = None,
        blank_lines: str | None = None,
        repeated_headers: str | None = None,
    ) -> None:
        self.delimiter = None if delimiter is None else tables.parse_delimiter(delimiter)
        self.names = names and validate_column_names(names)
        self.types = parse_declared_types(types)
        self.skip = skip
        self.header = header
        self.quote = tables.parse_argument("quote", quote, tables.CSV_QUOTE)
        self.escape = tables.parse_argument("escape", escape, tables.CSV_ESCAPE)
        self.null_values = [null_values] if isinstance(null_values, str) else null_values
        self.blank_lines = tables.parse_argument("blank_lines", blank_lines, tables.CSV_BLANK_LINES)
        self.repeated_headers = tables.parse_argument("repeated_headers", repeated_headers, tables.CSV_REPEATED_HEADERS)

    def splittable(self, path: str, conf: Configuration) -> bool:
        return not is_compressed(path) and self._can_scan_raw_bytes(conf)

    def reader(self, split: Split, conf: Configuration) -> RecordReader:
        return add_partition_columns(CsvReader(split, conf, self.resolve_options(split.path, conf)), split, None)

    def get_declared_types(self, conf: Configuration) -> DeclaredColumns:
        return self.types or parse_declared_types(tables.INPUT_TYPES.get_value(conf))

    def resolve_options(self, path: str, conf: Configuration) -> CsvReadOptions:
        """Return the options for reading the file at `path`, from the constructor's arguments and `conf`."""
        names = list(self.names or tables.CSV_NAMES.get_value(conf) or ())
        has_header = tables.CSV_HEADER.resolve_with_argument(self.header, conf, ())
        if has_header is False and not names:
            raise ValidationError(f"CSV with no header needs `names` or {tables.CSV_NAMES.name}")
        return CsvReadOptions(
            delimiter=self.delimiter or tables.CSV_DELIMITER.get_value(conf),
            quote=tables.CSV_QUOTE.resolve_with_argument(self.quote, conf, ()),
            escape=tables.CSV_ESCAPE.resolve_with_argument(self.escape, conf, ()),
            names=names,
            types=self.get_declared_types(conf),
            has_header=has_header,
            skip_line_count=tables.CSV_SKIP.get_value(conf) if self.skip is None else self.skip,
            null_values=frozenset(tables.CSV_NULL_VALUES.resolve_with_argument(self.null_values, conf, ()) or ()),
            blank_line_policy=self.blank_lines or tables.CSV_BLANK_LINES.get_value(conf),
            repeated_header_policy=self.repeated_headers or tables.CSV_REPEATED_HEADERS.get_value(conf),
            max_multiline_bytes=tables.CSV_MULTILINE_MAX.get_value(conf),
            is_splittable=self.splittable(path, conf),
            needs_transcoding=not self._can_scan_raw_bytes(conf),
            is_part_file=bool(_PART_FILE_NAME.search(path)),
        )

    def _can_scan_raw_bytes(self, conf: Configuration) -> bool:
        """Return whether quotes, escapes, line breaks and delimiters can be located before decoding the input."""
        encoding = get_input_encoding(conf)
        if encoding == "utf-8":
            return True
        if not can_scan_as_bytes(conf):
            return False
        is_single_byte = len(bytes(range(256)).decode(encoding, "replace")) == 256
        special_characters = {
            tables.CSV_DELIMITER.resolve_with_argument(self.delimiter, conf, ()),
            tables.CSV_QUOTE.resolve_with_argument(self.quote, conf, ()),
            tables.CSV_ESCAPE.resolve_with_argument(self.escape, conf, ()),
        }
        are_unambiguous = is_single_byte or special_characters <= {None, "", '"', ",", ";", "\t"}
        return '",'.encode(encoding) == b'",' and are_unambiguous
