"""Streaming."""

import re
from typing import NamedTuple

from mapfold.conf import parsers
from mapfold.conf.settings.base import Setting
from mapfold.errors import ValidationError


def _parse_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _parse_separator(text: str) -> bytes:
    return _parse_bytes(text) or b"\t"  # Hadoop's tasks treat an empty property as unset.


def parse_protocol(text: str) -> str:
    protocol = text.strip().lower()
    if protocol not in ("text", "keyonlytext"):
        raise ValidationError(f"{text} is not supported; only text and keyonlytext are")
    return protocol


def _parse_record_reader(text: str) -> str:
    if text.strip().removeprefix("org.apache.hadoop.streaming.") not in ("StreamXmlRecordReader", "StreamXmlRecord"):
        raise ValidationError("only StreamXmlRecordReader is supported")
    return text


class FieldSelection(NamedTuple):
    """The field indexes of the key and the value. If `rest` is set, the value continues with all fields from it."""

    key: list[int]
    value: list[int]
    rest: int | None


def parse_field_selection(text: str) -> FieldSelection:
    """Parse `text` as `KEY_FIELDS:VALUE_FIELDS`. As in Hadoop, an open range applies only at the end of the value.

    >>> parse_field_selection("3,0-1,2-:5-,4")
    FieldSelection(key=[3, 0, 1], value=[4], rest=5)
    """
    key_text, _, remaining_text = text.strip().partition(":")
    key_indexes, _ = _parse_field_list(key_text)
    value_indexes, open_range_start = _parse_field_list(remaining_text.partition(":")[0])
    return FieldSelection(key_indexes, value_indexes, open_range_start)


def _parse_field_list(text: str) -> tuple[list[int], int | None]:
    """Return the indexes in the comma-separated fields and closed ranges of `text`, and its last open range's start."""
    indexes: list[int] = []
    open_range_start = None
    for item in filter(None, text.split(",")):
        match = re.fullmatch("([0-9]{0,5})(?:(-)([0-9]{0,5}))?", item)
        if match is None:
            raise ValidationError(f"expected a field such as 3, or a range such as 1-3 or 4-, not {item}")
        start_text, dash, end_text = match.groups()
        start = int(start_text or 0)
        if dash and not end_text:
            open_range_start = start
        else:
            indexes += range(start, int(end_text or start_text) + 1)
    return indexes, open_range_start


MAP_INPUT_SEPARATOR = Setting(
    "stream.map.input.field.separator",
    _parse_separator,
    b"\t",
    "The separator between key and value in a mapper's input.",
)
MAP_OUTPUT_SEPARATOR = Setting(
    "stream.map.output.field.separator", _parse_separator, b"\t", "The field separator in a mapper's output."
)
MAP_KEY_FIELDS = Setting(
    "stream.num.map.output.key.fields",
    parsers.require_minimum(1),
    1,
    "The number of fields of a mapper's output line that form the key.",
)
REDUCE_INPUT_SEPARATOR = Setting(
    "stream.reduce.input.field.separator",
    _parse_separator,
    b"\t",
    "The separator between key and value in a reducer's input.",
)
REDUCE_OUTPUT_SEPARATOR = Setting(
    "stream.reduce.output.field.separator", _parse_separator, b"\t", "The field separator in a reducer's output."
)
REDUCE_KEY_FIELDS = Setting(
    "stream.num.reduce.output.key.fields",
    parsers.require_minimum(1),
    1,
    "The number of fields of a reducer's output line that form the key.",
)
IGNORE_KEY = Setting[bool | None](
    "stream.map.input.ignoreKey",
    parsers.parse_boolean,
    None,
    "Omit the keys from a mapper's input. By default only with `TextInputFormat`.",
)
EXIT_IS_FAILURE = Setting(
    "stream.non.zero.exit.is.failure",
    parsers.parse_boolean,
    True,
    "Fail an attempt whose program exits with a nonzero status.",
)
REPORTER_PREFIX = Setting(
    "stream.stderr.reporter.prefix",
    str,
    "reporter:",
    "The prefix of a line on stderr that updates a counter or the status.",
)
TRUNCATE_LIMIT = Setting(
    "stream.jobconf.truncate.limit",
    parsers.parse_integer,
    -1,
    "The maximum length of a property's value in a program's environment, or -1 for no limit.",
)
MAP_INPUT = Setting(
    "stream.map.input", parse_protocol, "text", "The protocol of a mapper's input: `text` or `keyonlytext`."
)
MAP_OUTPUT = Setting(
    "stream.map.output", parse_protocol, "text", "The protocol of a mapper's output. `-io` sets all four protocols."
)
REDUCE_INPUT = Setting("stream.reduce.input", parse_protocol, "text", "The protocol of a reducer's input.")
REDUCE_OUTPUT = Setting("stream.reduce.output", parse_protocol, "text", "The protocol of a reducer's output.")
MAPS_IN_ORDER = Setting(
    "mapfold.maps.in.input.order",
    parsers.parse_boolean,
    False,
    "Number the map tasks, and so a map-only job's part files, in input order, as mrjob does. Otherwise the largest"
    " split is first.",
)
CHILD_ENV = Setting[list[str]](
    "mapred.child.env", parsers.parse_strings, [], "Environment variables for all programs, as `NAME=VALUE`."
)
MAP_ENV = Setting[list[str]](
    "mapreduce.map.env",
    parsers.parse_strings,
    [],
    "Environment variables for the programs of map tasks, instead of `mapred.child.env`.",
)
REDUCE_ENV = Setting[list[str]](
    "mapreduce.reduce.env",
    parsers.parse_strings,
    [],
    "Environment variables for the programs of reduce tasks, instead of `mapred.child.env`.",
)
RECORD_READER = Setting[str | None](
    "stream.recordreader.class",
    _parse_record_reader,
    None,
    "The record reader. Only `StreamXmlRecordReader` is supported. `-inputreader` sets this.",
)
RECORD_BEGIN = Setting[bytes | None](
    "stream.recordreader.begin", _parse_bytes, None, "The start delimiter of a record for `StreamXmlRecordReader`."
)
RECORD_END = Setting[bytes | None](
    "stream.recordreader.end", _parse_bytes, None, "The end delimiter of a record for `StreamXmlRecordReader`."
)
REGEX = Setting[str | None]("mapreduce.mapper.regex", str, None, "The Java regular expression of `RegexMapper`.")
REGEX_GROUP = Setting(
    "mapreduce.mapper.regexmapper..group", parsers.require_minimum(0), 0, "The capture group that `RegexMapper` counts."
)
SELECTION_SEPARATOR = Setting(
    "mapreduce.fieldsel.data.field.separator", str, "\t", "The field separator of `FieldSelectionMapReduce`."
)
MAP_SELECTION = Setting[FieldSelection | None](
    "mapreduce.fieldsel.map.output.key.value.fields.spec",
    parse_field_selection,
    None,
    "The zero-based fields that `FieldSelectionMapReduce` selects as key and value in the map phase, such as "
    "`4,0:1-3,5-`.",
)
REDUCE_SELECTION = Setting[FieldSelection | None](
    "mapreduce.fieldsel.reduce.output.key.value.fields.spec",
    parse_field_selection,
    None,
    "The zero-based fields that `FieldSelectionMapReduce` selects as key and value in the reduce phase.",
)
