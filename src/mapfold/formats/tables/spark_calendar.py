"""Rebase the early dates and timestamps that Spark and Hive write in the Julian calendar."""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pyarrow as pa

from mapfold.errors import NonRetryableError
from mapfold.kernels.buffers import IntArray

_GREGORIAN_START_DAY = -141_427  # 1582-10-15
LEGACY_ZONE_START_DAY = -25_567  # 1900-01-01. Java's legacy time zones have no earlier transitions.
_LOCAL_MEAN_TIME_DAY = -62_091  # 1800-01-01, before the first transition of any zone.
_JULIAN_ORIGIN_DAY = -719_470  # 1 March of the year 0, in the Julian calendar.
UNITS_PER_DAY = {"s": 86_400, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}
ZONE_KEY = "org.apache.spark.timeZone"


def is_julian_file(
    metadata: Mapping[str, str], marker: str = "legacyDateTime", first_gregorian_version: tuple[int, int] = (3, 0)
) -> bool:
    """Return whether a file's `metadata` has Spark's `marker`, or a version below `first_gregorian_version`."""
    version = re.match(r"(\d+)\.(\d+)", metadata.get("org.apache.spark.version", ""))
    if not version:
        return False
    return (int(version[1]), int(version[2])) < first_gregorian_version or f"org.apache.spark.{marker}" in metadata


def rebase_instants(zone_name: str, timestamps: pa.Array) -> pa.Array:
    """Rebase legacy `timestamps` in `zone_name`, the time zone of the Spark session that wrote them."""
    units_per_day = UNITS_PER_DAY[getattr(timestamps.type, "unit", "ms")]
    integers = get_time_integers(timestamps)
    is_early = integers // units_per_day < LEGACY_ZONE_START_DAY
    if "/" not in zone_name or not is_early.any():
        return rebase_julian_times(timestamps)
    try:
        zone = ZoneInfo(zone_name)
    except ZoneInfoNotFoundError, ValueError:
        raise NonRetryableError(
            f"timestamps before 1900 need Spark's time zone {zone_name!r}. Install tzdata"
        ) from None
    # The writer applied today's standard offset to these times, where the zone had local mean time.
    units_per_second = units_per_day // 86_400
    standard_offset_s = min(_get_offset_s(zone, datetime(2037, month, 1)) for month in (1, 7))
    local_times = pa.array(integers[is_early] + standard_offset_s * units_per_second).view(timestamps.type)
    local_integers = get_time_integers(rebase_julian_times(local_times))
    local_seconds = np.maximum(local_integers // units_per_second, _LOCAL_MEAN_TIME_DAY * 86_400)
    distinct_seconds, indices = np.unique(local_seconds, return_inverse=True)
    epoch = datetime(1970, 1, 1)
    offsets_s = [_get_offset_s(zone, epoch + timedelta(seconds=second)) for second in distinct_seconds.tolist()]
    rebased_integers = integers.copy()
    rebased_integers[is_early] = local_integers - np.array(offsets_s)[indices] * units_per_second
    return pa.array(rebased_integers, mask=timestamps.is_null().to_numpy(zero_copy_only=False)).view(timestamps.type)


def _get_offset_s(zone: ZoneInfo, local_time: datetime) -> int:
    return int((zone.utcoffset(local_time) or timedelta()).total_seconds())


def get_time_integers(times: pa.Array) -> IntArray:
    """Return the stored integers of the dates or timestamps `times`, with 0 for null."""
    integer_type = pa.int32() if times.type == pa.date32() else pa.int64()
    integers: IntArray = times.view(integer_type).fill_null(pa.scalar(0, integer_type)).to_numpy()
    return integers


def rebase_julian_times(times: pa.Array) -> pa.Array:
    """Return dates or timestamps that have in the Gregorian calendar the labels that `times` have in the Julian."""
    units_per_day = 1 if times.type == pa.date32() else UNITS_PER_DAY[getattr(times.type, "unit", "ms")]
    integers = get_time_integers(times)
    days = integers // units_per_day
    years = (4 * (days.astype(np.int64) - _JULIAN_ORIGIN_DAY) + 3) // 1461
    shift_days = np.where(days < _GREGORIAN_START_DAY, years // 100 - years // 400 - 2, 0)
    rebased_integers = (integers - shift_days * units_per_day).astype(integers.dtype)
    return pa.array(rebased_integers, mask=times.is_null().to_numpy(zero_copy_only=False)).view(times.type)
