"""Decimals, UUIDs, NumPy's and pandas' times, and unusual tuples, as keys and as values."""

from datetime import datetime
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from helpers import ListInputFormat, collect_values, read_parts, run_and_read
from mapfold import Descending, Job, JobFailed, batch, context, reducers
from mapfold.errors import RowError
from mapfold.records import key_encoding
from mapfold.records.batch import Batch
from mapfold.records.key_types import KeyTypes
from mapfold.shuffle.hash_partition import compute_hash_codes

DECIMALS = [Decimal(text) for text in ("-10.00", "-9.50", "0.00", "9.00", "10.00", "1" + "0" * 40 + ".01")]
UUIDS = [UUID(int=number) for number in (0, 1, 256, 2**127, 2**128 - 1)]


@batch
def count_values(keys, values):
    return keys, pc.list_value_length(values)


@pytest.mark.slow
@pytest.mark.parametrize("keys", [DECIMALS, UUIDS], ids=["Decimal", "UUID"])
def test_decimals_and_uuids_have_their_natural_order_in_every_role(inline_backend, keys):
    pairs = [(key, 1) for key in keys[::-1] * 2]
    expected = [(key, 2) for key in keys]
    assert run_and_read(pairs, 5, reducer=reducers.sum, sort_key=Descending)[::-1] == expected
    assert run_and_read(pairs, reducer=count_values) == expected
    assert run_and_read(pairs, reducer=reducers.sum, sort_key=batch(Descending)) == expected[::-1]
    assert run_and_read([(("a", key), 1) for key in keys[::-1]]) == [(("a", key), 1) for key in keys]
    assert run_and_read([(0, key) for key in keys[::-1]], reducer=collect_values, sort_values=True) == [(0, keys)]


def test_equal_decimals_are_one_key_in_one_partition(inline_backend, tmp_path):
    pairs = [(Decimal(text), 1) for text in ("1.50", "1.5", "15E-1", "1.5000")]
    Job(input_format=ListInputFormat(pairs, 2), reducer=reducers.sum, reducers=3).run("input", tmp_path / "output")
    assert b"".join(read_parts(tmp_path / "output").values()) == b"1.50\t4\n"


@pytest.mark.parametrize(
    ("key", "encoded_hex"), [(Decimal("1.50"), "03 03 8000000000000000 0206 00"), (UUID(int=7), f"03 {7:032x}")]
)
def test_hash_of_decimal_and_uuid_is_stable(key, encoded_hex):
    expected = 1
    for byte in np.frombuffer(bytes.fromhex(encoded_hex), np.int8).tolist():
        expected = (31 * expected + byte) % 2**32
    assert compute_hash_codes(key_encoding.encode_keys([key], KeyTypes()), type(key).__name__).tolist() == [expected]


def test_arrow_decimal_keys_equal_pythons(inline_backend):
    def emit_arrow_and_python_keys(key, value):
        context().write_batch(pa.array(DECIMALS[:2], pa.decimal128(9, 2)), 1)
        yield Decimal(-10), 1

    assert run_and_read([(0, 0)], mapper=emit_arrow_and_python_keys, reducer=reducers.sum) == [
        (-10, 2),
        (Decimal("-9.5"), 1),
    ]


@pytest.mark.parametrize(("depth", "key_count"), [(70, 40), (495, 2)])
def test_deeply_nested_tuples_are_keys_and_values(inline_backend, depth, key_count):
    keys = list(range(key_count))
    for _ in range(depth):
        keys = [(key,) for key in keys]
    assert run_and_read([(key, key) for key in keys[::-1]], reducer=collect_values) == [(key, [key]) for key in keys]


def test_arrow_calls_do_not_grow_with_the_number_of_tuple_lengths(monkeypatch):
    calls = []
    original_to_column = key_encoding.to_column
    monkeypatch.setattr(key_encoding, "to_column", lambda *args: calls.append(args) or original_to_column(*args))
    encoded_keys = key_encoding.encode_keys([(1,) * length for length in range(100)], KeyTypes()).to_pylist()
    assert encoded_keys == sorted(set(encoded_keys))
    assert len(calls) <= 100


def test_nat_is_the_key_none(inline_backend):
    pairs = [(pd.Timestamp("2024-01-01").as_unit("ns"), 1), (pd.NaT, 2), (np.datetime64("NaT", "ns"), 3), (None, 4)]
    actual = run_and_read(pairs, mapper=lambda key, value: [(key, value)], reducer=collect_values)
    assert actual == [(None, [2, 3, 4]), (datetime(2024, 1, 1), [1])]


@pytest.mark.parametrize(
    "key",
    [
        np.datetime64(1, "ns"),
        np.datetime64("10000-01-01"),
        np.datetime64("10000-01-01T00:00:00"),
        np.timedelta64(1, "ns"),
        pd.Timestamp(1),
        pd.Timestamp(np.datetime64("10000-01-01T00:00:00")),
        pd.Timedelta(1),
        Decimal("sNaN"),
    ],
    ids=repr,
)
def test_key_without_an_exact_equivalent_is_rejected(key):
    with pytest.raises(RowError, match=r"cannot be (a key|sorted)"):
        key_encoding.encode_keys([key], KeyTypes())


def test_times_are_shuffled_unchanged(inline_backend):
    values = [np.datetime64(1, "ns"), np.timedelta64(1, "ns"), pd.Timestamp(1), pd.Timedelta(1), pd.NaT]
    values += [(values[0], 1), {"at": values[2]}]
    assert repr(run_and_read([(0, value) for value in values], 1, reducer=collect_values)) == repr([(0, values)])


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (np.array([1, "NaT"], "timedelta64[ns]"), pa.array([1, None], pa.duration("ns"))),
        (np.array([1, "NaT"], "datetime64[ns]"), pa.array([1, None], pa.timestamp("ns"))),
        (pd.to_datetime([1, None]), pa.array([1, None], pa.timestamp("ns"))),
        (pd.array(["a", None]), pa.array(["a", None])),
    ],
)
def test_arrays_pass_unchanged_between_batch_functions(inline_backend, column, expected):
    mapper = batch(lambda keys, values: (keys, column))
    reducer = batch(lambda keys, values: (keys, values.flatten().equals(expected)))
    assert run_and_read([(0, 0), (0, 0)], mapper=mapper, reducer=reducer) == [(0, True)]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pd.Series([pd.Timestamp(1)], dtype=object), pd.Timestamp(1)),
        (np.array([(1, 2)], [("at", "datetime64[ns]"), ("count", int)]), (np.datetime64(1, "ns"), 2)),
        (np.array([1], "timedelta64[M]"), np.timedelta64(1, "M")),
    ],
)
def test_times_that_arrow_would_change_stay_objects(inline_backend, column, expected):
    assert repr(run_and_read([(0, 0)], mapper=batch(lambda keys, values: (keys, column)))) == repr([(0, expected)])


def test_arrow_scalar_keeps_its_nanoseconds():
    assert Batch.from_columns([0, 0], pa.scalar(1, pa.time64("ns"))).values == pa.array([1, 1], pa.time64("ns"))


def test_batch_key_function_never_receives_pickles(inline_backend):
    with pytest.raises(JobFailed, match="Arrow would change them"):
        run_and_read([(0, pd.Timestamp(2)), (0, pd.Timestamp(1))], sort_values=batch(lambda values: values))
