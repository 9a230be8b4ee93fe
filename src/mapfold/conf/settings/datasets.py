"""Partitioned directories and Parquet's INT96."""

from typing import TYPE_CHECKING

from mapfold.conf import parsers
from mapfold.conf.settings.base import Setting

if TYPE_CHECKING:
    from mapfold.conf.partition_conditions import PartitionCondition


def _parse_conditions(text: str) -> tuple[PartitionCondition, ...]:
    from mapfold.conf.partition_conditions import parse_conditions  # Imported lazily, for a fast start-up.

    return parse_conditions(text)


PARTITION_COLUMNS = Setting(
    "mapfold.input.partition.columns",
    parsers.parse_boolean,
    True,
    "Add a column to JSON Lines, CSV and Parquet rows for each `name=value` directory in the file's path.",
)
INPUT_PARTITIONS = Setting(
    "mapfold.input.partitions",
    _parse_conditions,
    None,
    "Read only the `name=value` directories that meet these conditions, such as "
    "`day >= 2026-01-01 and country in (NO, SE)`. By default all.",
)
CHECK_TABLE_SCHEMA = Setting(
    "mapfold.output.partitions.schema.check",
    parsers.parse_boolean,
    True,
    'With `overwrite="partitions"`, give new Parquet files the schema of the other partitions, or fail the job.',
)
INT96_NANOSECONDS = Setting(
    "mapfold.parquet.input.int96.nanoseconds",
    parsers.parse_boolean,
    False,
    "Read INT96 timestamps in nanoseconds, which limits them to the years 1678 to 2261. By default microseconds.",
)
