"""Read the dates and timestamps that Spark wrote in its legacy calendar.

They are rebased before fastavro converts them, because the Julian 0001-01-01 is earlier than any Python `date`.
"""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

import pyarrow as pa
from fastavro.read import LOGICAL_READERS

from mapfold.formats.tables import spark_calendar

# By Avro's underlying type and logical type. Spark never rebases a local timestamp.
_ARROW_TYPES = {
    "int-date": pa.date32(),
    "long-timestamp-millis": pa.timestamp("ms"),
    "long-timestamp-micros": pa.timestamp("us"),
}
_SUFFIX = "-mapfold-julian"


def mark_julian_types(schema: Any, metadata: Mapping[str, str]) -> None:
    """Give the dates and timestamps in `schema`, in place, a logical type that rebases them as `metadata` requires."""
    if isinstance(schema, list):
        for item in schema:
            mark_julian_types(item, metadata)
    elif isinstance(schema, dict):
        if f"{schema.get('type')}-{schema.get('logicalType')}" in _ARROW_TYPES:
            schema["logicalType"] += _SUFFIX
            schema[spark_calendar.ZONE_KEY] = metadata.get(spark_calendar.ZONE_KEY, "")
        for name in ("type", "fields", "items", "values"):
            mark_julian_types(schema.get(name), metadata)


def _read_time(type_name: str, units_per_day: int, value: int, writer_schema: Any, reader_schema: Any) -> Any:
    if value < spark_calendar.LEGACY_ZONE_START_DAY * units_per_day:
        value = _rebase_time(type_name, value, writer_schema[spark_calendar.ZONE_KEY])
    return LOGICAL_READERS[type_name](value, writer_schema, reader_schema)


@lru_cache(maxsize=4096)  # Most early times are placeholders, such as 0001-01-01.
def _rebase_time(type_name: str, value: int, zone_name: str) -> int:
    times = pa.array([value], _ARROW_TYPES[type_name])
    if times.type == pa.date32():
        return int(spark_calendar.rebase_julian_times(times)[0].value)
    return int(spark_calendar.rebase_instants(zone_name, times)[0].value)


LOGICAL_READERS.update(
    (name + _SUFFIX, partial(_read_time, name, spark_calendar.UNITS_PER_DAY.get(getattr(data_type, "unit", ""), 1)))
    for name, data_type in _ARROW_TYPES.items()
)
