"""Timestamps that Spark wrote in `LEGACY` rebase mode are read as the original instants."""

from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mapfold import ParquetInputFormat
from table_reading import read_rows


def test_legacy_timestamps_are_rebased_in_the_zone_of_the_writer(tmp_path):
    expected = [datetime(1582, 10, 4, 12), datetime(1850, 1, 1), datetime(2020, 7, 1), None]
    local_times = np.array(expected, "datetime64[us]")
    # Spark stores these 10 Julian days later, and 7:02 minutes later: Los Angeles' local mean time less its offset now.
    instants = local_times + np.array([10 * 86_400 + 422, 422, 0, 0], "timedelta64[s]")
    metadata = {
        "org.apache.spark.version": "4.3.0",
        "org.apache.spark.legacyDateTime": "",
        "org.apache.spark.timeZone": "America/Los_Angeles",
    }
    columns = {"instant": pa.array(instants).cast(pa.timestamp("us", "UTC")), "local": local_times}
    pq.write_table(pa.table(columns, metadata=metadata), tmp_path / "input.parquet")
    rows = read_rows(ParquetInputFormat(), tmp_path / "input.parquet")
    assert rows == [{"instant": time and time.replace(tzinfo=UTC), "local": time} for time in expected]
