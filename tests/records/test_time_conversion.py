"""Arrow time columns convert to the same Python objects with and without pandas."""

from datetime import datetime, time, timedelta

import pyarrow as pa
import pytest

from mapfold.errors import NonRetryableError
from mapfold.records.columns import to_list


@pytest.mark.parametrize("data_type", [pa.date32(), pa.timestamp("s"), pa.timestamp("ms"), pa.timestamp("us")], ids=str)
def test_times_convert_as_in_arrow_and_out_of_range_times_are_errors(data_type):
    times = [datetime(1, 1, 1), None, datetime(1969, 12, 31, 23, 59, 59), datetime(9999, 12, 31)]
    column = pa.array(
        [timestamp and timestamp.date() for timestamp in times] if data_type == pa.date32() else times, data_type
    )
    for array in column, column[1:], pa.StructArray.from_arrays([column, pa.array("abcd")], ["at", "name"])[1:]:
        assert repr(to_list(array)) == repr(array.to_pylist())
    for number in 2**data_type.bit_width // 2 - 1, -(2**data_type.bit_width) // 2:
        out_of_range_column = pa.array([0, number], f"int{data_type.bit_width}").view(data_type)
        with pytest.raises(NonRetryableError, match="the column 'at'"):
            to_list(pa.StructArray.from_arrays([out_of_range_column], ["at"]))


@pytest.mark.parametrize(
    ("data_type", "expected"),
    [
        (pa.timestamp("ns"), datetime(1970, 1, 1, microsecond=1)),
        (pa.duration("ns"), timedelta(microseconds=1)),
        (pa.time64("ns"), time(microsecond=1)),
    ],
    ids=str,
)
def test_importing_pandas_does_not_change_nanosecond_conversion(data_type, expected):
    pa.array([0]).to_pandas()

    def convert_row(number):
        row_type = pa.struct({"at": data_type, "list": pa.list_(data_type), "map": pa.map_(pa.string(), data_type)})
        return to_list(pa.array([{"at": 1000, "list": [1000], "map": [("a", number)]}], row_type))

    assert repr(convert_row(1000)) == repr([{"at": expected, "list": [expected], "map": {"a": expected}}])
    with pytest.raises(NonRetryableError, match="the column 'map'"):
        convert_row(1001)
