"""Sorting and partitioning by fields of a text key."""

import re
from typing import NamedTuple

from mapfold.conf import parsers
from mapfold.conf.settings.base import Setting
from mapfold.errors import ValidationError

_KEY_OPTION_PATTERN = re.compile(r"-k([0-9]{1,9})(?:\.([0-9]{1,9}))?[nr]*(?:,([0-9]{1,9})(?:\.([0-9]{1,9}))?[nr]*)?")


class KeySpec(NamedTuple):
    """One `-k` option. Fields and bytes count from 1.

    A `last_field` of 0 means the end of the key, and a `last_byte` of 0 means the end of the field.
    """

    first_field: int = 1
    first_byte: int = 1
    last_field: int = 0
    last_byte: int = 0
    flags: str = ""


def parse_key_specs(text: str) -> tuple[KeySpec, ...]:
    """Parse `text` as options of Unix `sort`. A `-k` option without flags inherits the global `-n` and `-r`.

    >>> [tuple(spec) for spec in parse_key_specs("-r -k2,2n -k 1.3")]
    [(2, 1, 2, 0, 'n'), (1, 3, 0, 0, 'r')]
    """
    specs = []
    global_flags = ""
    for option in re.sub(r"-k\s+", "-k", text).split():
        flags = re.sub("[^nr]", "", option)
        if re.fullmatch("-[nr]+", option):
            global_flags += flags
            continue
        match = _KEY_OPTION_PATTERN.fullmatch(option)
        if match is None:
            raise ValidationError(f"expected -n, -r or -kFIELD[.CHAR][,FIELD[.CHAR]][n][r], not {option}")
        spec = KeySpec(int(match[1]), int(match[2] or 1), int(match[3] or 0), int(match[4] or 0), flags)
        if not spec.first_field or not spec.first_byte:
            raise ValidationError(f"{option} starts at 0, but fields and characters count from 1")
        specs.append(spec)
    if global_flags and not specs:
        specs.append(KeySpec())
    return tuple(spec._replace(flags=spec.flags or global_flags) for spec in specs)


def _parse_separator(text: str) -> bytes:
    if not text:
        raise ValidationError("expected at least one character")
    return text.encode(errors="surrogateescape")


FIELD_SEPARATOR = Setting(
    "mapreduce.map.output.key.field.separator", _parse_separator, b"\t", "The separator between the fields of a key."
)
COMPARATOR_OPTIONS = Setting[tuple[KeySpec, ...] | None](
    "mapreduce.partition.keycomparator.options",
    parse_key_specs,
    None,
    "The fields that `KeyFieldBasedComparator` sorts by, such as `-k1,1 -k2,2nr`. By default the entire key.",
)
PARTITIONER_OPTIONS = Setting[tuple[KeySpec, ...] | None](
    "mapreduce.partition.keypartitioner.options",
    parse_key_specs,
    None,
    "The fields that `KeyFieldBasedPartitioner` hashes, such as `-k1,2`. By default the entire key.",
)
PARTITION_FIELDS = Setting[int | None](
    "num.key.fields.for.partition",
    parsers.require_minimum(0),
    None,
    "The number of leading key fields to partition by. This is Hadoop's older setting, and it overrides the "
    "partitioner's options.",
)
