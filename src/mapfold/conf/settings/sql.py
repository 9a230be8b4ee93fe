"""Databases."""

from mapfold.conf import parsers
from mapfold.conf.settings.base import Setting

_StringSetting = Setting[str | None]
_ListSetting = Setting[list[str] | None]

URL = _StringSetting(
    "mapreduce.jdbc.url", str.strip, None, "The URL of the database to use for an input or output of `-`."
)
USER = _StringSetting("mapreduce.jdbc.username", str, None, "The user, for a database URL that names none.")
PASSWORD = _StringSetting("mapreduce.jdbc.password", str, None, "The password, for a database URL that has none.")

INPUT_TABLE = _StringSetting("mapreduce.jdbc.input.table.name", str.strip, None, "The table or view to read.")
INPUT_QUERY = _StringSetting("mapreduce.jdbc.input.query", str, None, "The `SELECT` to read, instead of a table.")
INPUT_COLUMNS = _ListSetting(
    "mapreduce.jdbc.input.field.names", parsers.parse_strings, None, "The columns to read. By default all."
)
INPUT_CONDITIONS = _StringSetting(
    "mapreduce.jdbc.input.conditions", str, None, "The SQL condition that rows must meet."
)
INPUT_KEY = _ListSetting(
    "mapreduce.jdbc.input.orderby",
    parsers.parse_strings,
    None,
    "The key's columns, by which rows are ordered and split. By default the table's primary key.",
)
INPUT_SNAPSHOT = Setting(
    "mapfold.sql.input.snapshot",
    parsers.parse_boolean,
    True,
    "Read a SQL input from one consistent snapshot. `false` allows parallel reads of SQLite and MySQL, if nothing "
    "writes to them.",
)

OUTPUT_TABLE = _StringSetting("mapreduce.jdbc.output.table.name", str.strip, None, "The table to write to.")
OUTPUT_COLUMNS = _ListSetting(
    "mapreduce.jdbc.output.field.names",
    parsers.parse_strings,
    None,
    "The columns to write. By default they are derived from the output records.",
)
APPEND = Setting("mapfold.sql.append", parsers.parse_boolean, False, "Append to an output table that already has rows.")
