"""JSON Lines, CSV, Parquet, ORC and Avro."""

import re
from collections.abc import Callable

from mapfold.conf import parsers
from mapfold.conf.settings.base import Setting
from mapfold.errors import ValidationError

# The types that a setting can name, and Arrow's name for each.
TYPE_NAMES = {
    "str": "string",
    "int": "int64",
    "float": "float64",
    "bool": "bool",
    "bytes": "binary",
    "date": "date32",
    "datetime": "timestamp[us]",
    "zoned": "timestamp[us, tz=UTC]",
}
DECIMAL_TYPE = re.compile(r"decimal\( *([0-9]+) *, *([0-9]+) *\)")
ALL_TYPE_NAMES = (*TYPE_NAMES, "uuid", "decimal", "decimal(PRECISION,SCALE)")


def _parse_names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if not all(names) or len(set(names)) < len(names):
        raise ValidationError("expected distinct, comma-separated names")
    return names


def _parse_columns(text: str) -> dict[str, str | None]:
    """Parse `text` as comma-separated `name` or `name:type` items, and return the type name of each column.

    >>> _parse_columns("word, count:int, price:decimal(12,2)")
    {'word': None, 'count': 'int', 'price': 'decimal(12,2)'}
    """
    entries = [entry.rsplit(":", 1) for entry in re.split(r",(?! *[0-9]+ *\))", text)]
    type_names = [entry[1].strip() if entry[1:] else None for entry in entries]
    if not all(
        type_name is None or type_name in ALL_TYPE_NAMES or DECIMAL_TYPE.fullmatch(type_name)
        for type_name in type_names
    ):
        raise ValidationError(f"expected name or name:type, where the types are {', '.join(ALL_TYPE_NAMES)}")
    return dict(zip(_parse_names(",".join(entry[0] for entry in entries)), type_names, strict=True))


def _parse_typed_columns(text: str) -> dict[str, str | None]:
    columns = _parse_columns(text)
    if None in columns.values():
        raise ValidationError("expected name:type for each column")
    return columns


def parse_delimiter(text: str) -> str:
    if not text or set(text) & set('"\r\n'):
        raise ValidationError("expected at least one character, and no quote or line break")
    if text in (r"\001", r"\x01", r"\u0001"):
        return "\x01"
    return "\t" if text in ("tab", r"\t") else text


def parse_character(text: str) -> str:
    """Return a CSV quote or escape character, or the empty string for `none`."""
    if text in ("none", ""):
        return ""
    if not re.fullmatch(r"[!-/:-@\[-`{-~]", text):
        raise ValidationError("expected one ASCII punctuation character, or none")
    return text


def create_choice_parser(*choices: str) -> Callable[[str], str]:
    """Return a parser that accepts only `choices`."""

    def parse_choice(text: str) -> str:
        if text not in choices:
            raise ValidationError(f"expected one of {', '.join(choices)}")
        return text

    return parse_choice


def parse_argument[T](name: str, value: str | None, setting: Setting[T]) -> T | None:
    """Validate the argument `name` of a format as its `setting` is validated. Return None for None."""
    try:
        return None if value is None else setting.parser(value)
    except (ValueError, TypeError) as error:
        raise ValidationError(f"bad {name}={value!r}: {error}") from None


INPUT_TYPES = Setting[dict[str, str | None] | None](
    "mapfold.input.types",
    _parse_typed_columns,
    None,
    "The types, such as `age:int,born:date`, of some columns of CSV input, or of the fields to read from JSON Lines.",
)
OUTPUT_COLUMNS = Setting[dict[str, str | None] | None](
    "mapfold.output.columns",
    _parse_columns,
    None,
    "All the columns of a table output, such as `word,count:int`. Only Parquet and Avro use the types.",
)
DROP_KEY = Setting(
    "mapfold.output.drop.key",
    parsers.parse_boolean,
    False,
    "Omit the key from JSON Lines, CSV, Parquet, Avro or SQL output. It is true for a job that reads a table and has "
    "no mapper or reducer.",
)

CSV_DELIMITER = Setting[str | None](
    "mapfold.csv.input.delimiter",
    parse_delimiter,
    None,
    "The field delimiter of CSV input; `tab` is a tab and `\\001` is Ctrl-A. By default a comma.",
)
CSV_NAMES = Setting[list[str] | None](
    "mapfold.csv.input.names", _parse_names, None, "The column names of CSV input that has no header."
)
CSV_HEADER = Setting[bool | None](
    "mapfold.csv.input.header",
    parsers.parse_boolean,
    None,
    "Whether CSV input starts with a header. By default it does unless names are set, and must not look like data.",
)
CSV_QUOTE = Setting[str | None](
    "mapfold.csv.input.quote",
    parse_character,
    None,
    "The quote character of CSV input, or `none`. By default a double quote.",
)
CSV_ESCAPE = Setting(
    "mapfold.csv.input.escape", parse_character, "", "The escape character of CSV input, such as a backslash."
)
CSV_NULL_VALUES = Setting[list[str] | None](
    "mapfold.csv.input.null.values",
    lambda text: [value.strip() for value in text.split(",")],
    None,
    "The field values of CSV input that are read as `None`, such as `NA,NULL`.",
)
CSV_BLANK_LINES = Setting[str | None](
    "mapfold.csv.input.blank.lines",
    create_choice_parser("null", "skip"),
    None,
    "The handling of a blank line in single-column CSV input: `null` or `skip`. By default it is an error.",
)
CSV_REPEATED_HEADERS = Setting[str | None](
    "mapfold.csv.input.repeated.headers",
    create_choice_parser("skip", "keep"),
    None,
    "The handling of a row of CSV input that equals the header: `skip` or `keep`. By default it is an error.",
)
CSV_SKIP = Setting(
    "mapfold.csv.input.skip",
    parsers.require_minimum(0),
    0,
    "The number of lines to skip at the start of each CSV file, such as a title.",
)
CSV_MULTILINE_MAX = Setting(
    "mapfold.csv.input.multiline.maxlength",
    parsers.require_minimum(1, parsers.parse_size),
    8 << 20,
    "The maximum size of a CSV row that contains a line break. A map task may read this far before the start of its"
    " split.",
)
CSV_OUTPUT_DELIMITER = Setting(
    "mapfold.csv.output.delimiter", parse_delimiter, ",", "The field delimiter of CSV output; `tab` is a tab."
)
CSV_OUTPUT_HEADER = Setting(
    "mapfold.csv.output.header", parsers.parse_boolean, True, "Start each CSV part file with a header."
)
CSV_OUTPUT_DIALECT = Setting(
    "mapfold.csv.output.dialect",
    create_choice_parser("standard", "spreadsheet"),
    "standard",
    "`spreadsheet` writes CSV with a BOM, and an apostrophe before text that would be evaluated as a formula.",
)

JSONL_OPTIONAL_FIELDS = Setting[list[str] | None](
    "mapfold.jsonl.input.optional.fields",
    _parse_names,
    None,
    "The declared fields that may be absent from every record of JSON Lines input.",
)
JSONL_NON_FINITE = Setting(
    "mapfold.jsonl.output.non.finite",
    create_choice_parser("error", "null", "string"),
    "error",
    "The handling of NaN and infinities, which JSON cannot represent, in JSON Lines output: `error`, `null` or "
    "`string`.",
)

PARQUET_COLUMNS = Setting[list[str] | None](
    "mapfold.parquet.input.columns", _parse_names, None, "The columns to read from Parquet. By default all."
)
PARQUET_TIMES_AS_TEXT = Setting(
    "mapfold.parquet.input.times.as.text",
    parsers.parse_boolean,
    False,
    "Read Parquet's dates, times and durations as text, which keeps nanoseconds and years past 9999.",
)
PARQUET_BLOCK_SIZE = Setting(
    "parquet.block.size",
    parsers.require_minimum(1, parsers.parse_size),
    16 << 20,
    "The total size of a task's buffers for its open Parquet files, which determines the size of a row group.",
)

ORC_COLUMNS = Setting[list[str] | None](
    "mapfold.orc.input.columns", _parse_names, None, "The columns to read from ORC. By default all."
)
ORC_TIMES_AS_TEXT = Setting(
    "mapfold.orc.input.times.as.text",
    parsers.parse_boolean,
    False,
    "Read ORC's dates and timestamps as text, which keeps nanoseconds.",
)
AVRO_COLUMNS = Setting[list[str] | None](
    "mapfold.avro.input.columns", _parse_names, None, "The fields to read from Avro. By default all."
)
