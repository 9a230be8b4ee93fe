"""The delimiter, quote and escape characters of a CSV file."""

import sys
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from mapfold.conf.settings import tables
from mapfold.errors import ValidationError
from mapfold.kernels.csv_fields import FieldSyntax, make_field_syntax, split_rows

QUOTE_HINT = f"If quotes are ordinary characters in this file, set `quote` ({tables.CSV_QUOTE.name}) to none"
ESCAPE_HINT = f"If a backslash escapes characters, set `escape` ({tables.CSV_ESCAPE.name}) to a backslash"
# The text formats of PostgreSQL, MySQL and Hive have no quotes, and write control characters this way.
_CONTROL_ESCAPES = {"0": "\0", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}


class CsvDialect:
    """The `delimiter`, `quote` and `escape` characters of a file. An empty `quote` or `escape` is disabled."""

    def __init__(self, delimiter: str, quote: str = '"', escape: str = "", encoding: str = "utf-8") -> None:
        self.delimiter = delimiter
        self.quote = quote
        self.escape = "" if escape in (quote, '"') else escape  # A doubled quote needs no option.
        if set(delimiter) & {self.quote, self.escape}:
            raise ValidationError(f"the delimiter {delimiter!r} contains quote={quote!r} or escape={escape!r}")
        self.delimiter_bytes = delimiter.encode(encoding)
        self.escape_bytes = self.escape.encode()
        reserved_bytes = self.delimiter_bytes + self.escape_bytes + quote.encode()
        self._placeholder_byte = bytes([min(set(range(ord("A"), 256)) - set(reserved_bytes))])

    def create_field_syntax(self, null_values: Collection[str] = ()) -> FieldSyntax:
        """Return the syntax of this dialect's rows in UTF-8, in which an unquoted field in `null_values` is null."""
        characters_by_escape = {character: character for character in f"\r\n{self.quote}{self.escape}"}
        if not self.quote:
            characters_by_escape |= _CONTROL_ESCAPES
        return make_field_syntax(self.delimiter, self.quote, self.escape, characters_by_escape, null_values)

    def normalize_quoting(self, data: bytes) -> bytes:
        r"""Return RFC 4180 bytes that have the row and field boundaries of `data`, at the same offsets.

        `data` must not start inside an escape sequence.

        >>> CsvDialect(",", "'", "\\").normalize_quoting(rb"'a\'b',5" + b'"')
        b'"aAAb",5A'
        """
        if self.escape_bytes and self.escape_bytes in data:
            for byte in self.escape_bytes + self.quote.encode() + self.delimiter_bytes[:1] + b"\r\n":
                data = data.replace(self.escape_bytes + bytes([byte]), self._placeholder_byte * 2)
        if self.quote != '"':
            data = data.replace(b'"', self._placeholder_byte)
            if self.quote:
                data = data.replace(self.quote.encode(), b'"')
        return data

    def split_fields(self, row: str, max_field_count: int = sys.maxsize) -> list[str]:
        """Return the fields of `row`, but at most `max_field_count`.

        >>> CsvDialect("||").split_fields('a||"b||""c"||')
        ['a', 'b||"c', '']
        """
        data = np.frombuffer(row.encode(errors="surrogatepass"), np.uint8)
        column_count = min(row.count(self.delimiter[0]) + 1, max_field_count)
        cells, field_counts = split_rows(
            self.create_field_syntax(), data, np.array([0]), np.array([len(data)]), column_count
        )
        return [field or "" for field in decode_fields(cells[: field_counts[0]])]


def decode_fields(fields: pa.StringArray) -> list[str | None]:
    """Return `fields`, which may contain surrogates that were encoded with `surrogatepass`, as Python strings."""
    raw_fields = fields.view(pa.binary()).to_pylist()
    return [None if field is None else field.decode(errors="surrogatepass") for field in raw_fields]
