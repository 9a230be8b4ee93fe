"""The resolved options for reading one CSV file."""

from dataclasses import dataclass

from mapfold.formats.tables.csv_dialect import CsvDialect
from mapfold.formats.tables.schema import DeclaredColumns


@dataclass(frozen=True, kw_only=True)
class CsvReadOptions:
    """The arguments of `CsvInputFormat` merged with the settings. None means that neither sets the option.

    Attributes:
        delimiter: The text between fields.
        quote: The character around quoted fields, or "" to disable quoting.
        escape: The escape character, or "" to disable escapes.
        names: The declared column names.
        types: The declared column types.
        has_header: Whether the first row is a header.
        skip_line_count: The number of lines to omit at the top of the file.
        null_values: The field values that represent None.
        blank_line_policy: "null" or "skip", for a blank line in a file of one column.
        repeated_header_policy: "skip" or "keep", for a row that equals the header.
        max_multiline_bytes: The size limit of a row that has line breaks.
        is_splittable: Whether a reader can start at any offset of the file.
        needs_transcoding: Whether the file must be converted to UTF-8 before row boundaries can be located.
        is_part_file: Whether the file is named like a task's output, and so has one header, standard quoting and
            no title.
        is_mapfold_output: Whether `CsvOutputFormat` is reading its own file. No line is then interpreted as a `sep=`
            line, a title or a repeated header.
        may_have_bom: Whether a leading U+FEFF is a byte order mark rather than data.
    """

    delimiter: str | None
    quote: str | None
    escape: str
    names: list[str]
    types: DeclaredColumns
    has_header: bool | None
    skip_line_count: int
    null_values: frozenset[str]
    blank_line_policy: str | None
    repeated_header_policy: str | None
    max_multiline_bytes: int
    is_splittable: bool
    needs_transcoding: bool
    is_part_file: bool
    is_mapfold_output: bool = False
    may_have_bom: bool = True

    def create_dialect(self, encoding: str) -> CsvDialect:
        """Return the dialect for a file in `encoding`. The defaults are a comma and a double quote."""
        quote = '"' if self.quote is None else self.quote
        return CsvDialect(self.delimiter or ",", quote, self.escape, encoding)
