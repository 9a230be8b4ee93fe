"""A column stores a value exactly, or the load is rejected and the table is unchanged."""

from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pytest

from mapfold import JobFailed
from mapfold.formats.sql.column_types import read_column_types
from mapfold.formats.sql.conversion import SqlColumnConverter
from mapfold.formats.sql.database import SqlDatabase
from mapfold.formats.sql.type_mapping import find_value_types
from mapfold.records.columns import to_column

pytestmark = pytest.mark.usefixtures("inline_backend")
pytest_plugins = ["databases"]

NOON = datetime(2024, 1, 2, 12)
HALF_SECOND = timedelta(milliseconds=500)

# For each column type: values with the text that the database must show for them, and values to reject.
POSTGRES_CASES = {
    "cents": ([(2, "2")], [2.5, Decimal("2.5")]),
    "positive_cents": ([("2", "2")], [2.5]),
    "integer[]": ([([[1], [None]], "{{1},{NULL}}")], [[2.5], [[1], [Decimal("2.5")]]]),
    "positive_cents[]": ([("{1}", "{1}")], [[2.5]]),
    "numeric(5, 2)": ([(0.1, "0.10"), (Decimal("1.500"), "1.50")], [2.555, Decimal("0.001"), "2.555", 1e-6]),
    "numeric(10, 2)": ([(0.1 + 0.2, "0.30"), (0.1 + 0.2 - 0.3, "0.00")], [1 / 3, 9_999_999.001]),
    "float4": ([(0.1 + 0.2, "0.3"), (1 / 3, "0.33333334")], [1e39, 1e-60, Decimal("0.123456789")]),
    "price[]": ([("{1.25}", "{1.25}")], ['{1,"2.555"}']),
    "numeric(5, 2)[]": ([([1, 2.5], "{1.00,2.50}")], [[2.555]]),
    "numeric(5, -2)": ([(1200, "1200")], [1250]),
    "numeric": ([(0.1 + 0.2, "0.30000000000000004")], []),
    "money": ([(Decimal("1.25"), "$1.25")], [Decimal("1.255"), "$1.255"]),
    "real": ([(0.1, "0.1"), (float("inf"), "Infinity")], [2**24 + 1, "0.123456789"]),
    "double precision": ([(2**60, "1.152921504606847e+18")], [2**53 + 1, Decimal("0.10000000000000000001")]),
    "timestamp(0)": (
        [(NOON, "2024-01-02 12:00:00"), ("Jan 2 2024 1:00 PM", "2024-01-02 13:00:00")],
        [NOON + HALF_SECOND, "2024-01-02T12:00:00.5", "2024-01-02 12:00:00+09", "2024-01-02T12:00Z"],
    ),
    "timestamptz": ([], [NOON, "2024-01-02 12:00:00.1234567+00"]),
    "date": ([("2024-01-02 00:00:00", "2024-01-02")], [NOON, "2024-01-02 12:00"]),
    "time(0)": ([(time(1, 2), "01:02:00")], [time(1, 2, 3, 4), NOON, timedelta(hours=25), "01:02:03.5"]),
    "interval(0)": ([(timedelta(1, 2), "1 day 00:00:02")], [HALF_SECOND, "0.5 seconds"]),
    "interval day": ([(timedelta(2), "2 days"), ("3 days", "3 days")], [timedelta(hours=36), "1 day 02:00"]),
    "varchar(2)": ([("ab", "ab")], ["ab "]),
    "name": ([("a", "a")], ["a" * 64]),
    "text": ([(0.1 + 0.2, "0.30000000000000004"), (True, "true")], [b"hi"]),
    "line_item": ([('("a,b",1.25)', '("a,b",1.25)')], ['("a,b",1.255)']),
    "daterange": ([("[2024-01-01,)", "[2024-01-01,)")], ['["2024-01-01 12:00",)']),
}
MARIADB_CASES = {
    "INT": ([("7", "7")], [2.5, "2.5"]),
    "BIGINT UNSIGNED": ([(2**64 - 1, str(2**64 - 1))], []),
    "DECIMAL(5, 2)": ([(Decimal("12.75"), "12.75"), (0.1 + 0.2, "0.30")], [Decimal("1.255"), "1.255"]),
    "FLOAT": ([(0.5, "0.5"), (1 / 3, "0.333333")], [1e-60, 2**24 + 1]),
    "DOUBLE": ([(0.1 + 0.2, "0.30000000000000004")], [2**53 + 1, float("nan")]),
    "DOUBLE(5, 2)": ([(1.25, "1.25"), (0.1 + 0.2, "0.30")], [1.255]),
    "DATETIME": ([(NOON, "2024-01-02 12:00:00")], [NOON + HALF_SECOND, NOON.replace(tzinfo=UTC), 20240102.5]),
    "DATE": ([(date(2024, 1, 2), "2024-01-02")], [NOON, "2024-01-02 12:00:00"]),
    "TIME": ([(timedelta(hours=-30, seconds=1), "-29:59:59")], [HALF_SECOND, NOON]),
    "YEAR": ([(2024, "2024")], [24]),
    "CHAR(3)": ([("ab", "ab")], ["ab ", "abcd"]),
    "TEXT CHARACTER SET latin1": ([("é", "é"), (0.1, "0.1")], ["x" * 65_535 + " ", b"hi"]),
    "ENUM('new', 'it''s')": ([("it's", "it's")], ["NEW", 1, "other"]),
    "SET('a', 'b')": ([("a,b", "a,b")], ["A", 1]),
    "BINARY(2)": ([(b"ab", "ab")], [b"a"]),
}
SQLITE_CASES = {
    "INTEGER": ([("7", "7")], [2.5, str(2**63 + 1), 2**64 + 1]),
    "REAL": ([(3, "3.0")], [2**53 + 1, Decimal("0.10000000000000000001")]),
    "DECIMAL(30, 20)": ([(Decimal("12.75"), "12.75")], [Decimal("0.10000000000000000001"), 10**30 + 1]),
    "STRING": ([("seven", "seven")], ["007", "1e3"]),
    "TEXT": ([(0.1 + 0.2, "0.30000000000000004"), ("007", "007")], []),
}


def check_column_types(db, cases, text_type):
    """Check each type in a column of one table. A load for each rejected value would take many times as long."""
    db(f"CREATE TABLE t ({', '.join(f'c{index} {declaration}' for index, declaration in enumerate(cases))}, id INT)")
    with SqlDatabase.from_location(db.url, {}).connect() as connection:
        column_types = read_column_types(connection, "t")
    exact_columns = {}
    for index, (exact_values, inexact_values) in enumerate(cases.values()):
        name = f"c{index}"
        exact_columns[name] = exact_values + [(None, None)] * (2 - len(exact_values))
        for value in inexact_values:
            value_types = find_value_types(name, to_column([value]))
            converter = SqlColumnConverter(name, column_types[name], value_types, db.engine.dialect.name)
            with pytest.raises(ValueError, match="cannot hold"):
                converter.convert_values([value])
                pytest.fail(f"{column_types[name].declaration} accepted {value!r}")
    rows = [{"id": row_id} | {name: column[row_id][0] for name, column in exact_columns.items()} for row_id in (0, 1)]
    db.write_pairs([(None, row) for row in rows])
    stored_rows = db(f"SELECT {', '.join(f'CAST({name} AS {text_type})' for name in exact_columns)} FROM t ORDER BY id")
    assert stored_rows == [tuple(column[row_id][1] for column in exact_columns.values()) for row_id in (0, 1)]


def test_an_inexact_value_fails_the_job_and_keeps_the_old_rows(db):
    db('CREATE TABLE t ("key" TEXT, value DOUBLE PRECISION)', "INSERT INTO t VALUES ('old', 1)")
    with pytest.raises(JobFailed, match=r"'value' .* cannot hold that many significant digits: 9007199254740993"):
        db.write_pairs([("a", 1), ("b", 2), ("c", 2**53 + 1)], overwrite=True)
    assert db("SELECT * FROM t") == [("old", 1)]


@pytest.mark.servers
def test_mariadb_rejects_what_its_non_strict_sql_mode_would_clamp_or_replace(mariadb):
    mariadb("CREATE TABLE t (n INT, s TEXT CHARACTER SET latin1, d TIME)", "INSERT INTO t (n) VALUES (1)")
    for row in {"n": 2**31}, {"n": "7 dwarfs"}, {"s": "😀"}, {"s": "x" * 70_000}, {"d": timedelta(days=35)}:
        with pytest.raises(JobFailed, match=r"Out of range|truncated|Incorrect|too long"):
            mariadb.write_pairs([(None, row)], overwrite=True)
    assert mariadb("SELECT n FROM t") == [(1,)]


@pytest.mark.servers
def test_postgresql_columns_never_round_or_truncate(postgres):
    postgres(
        "CREATE DOMAIN cents AS integer",
        "CREATE DOMAIN positive_cents AS cents CHECK (VALUE > 0)",
        "CREATE DOMAIN price AS numeric(5, 2)",
        "CREATE TYPE line_item AS (name text, amount price)",
    )
    check_column_types(postgres, POSTGRES_CASES, "text")


@pytest.mark.servers
def test_mariadb_columns_never_round_or_truncate(mariadb):
    check_column_types(mariadb, MARIADB_CASES, "CHAR")


def test_sqlite_affinities_never_change_a_value(sqlite):
    check_column_types(sqlite, SQLITE_CASES, "TEXT")


@pytest.mark.servers
def test_new_mariadb_table_stores_every_value_exactly(mariadb):
    row = {
        "price": Decimal("12.75"),
        "big_integer": 10**30 + 1,
        "ratio": 0.1 + 0.2,
        "created_at": datetime(2024, 12, 31, 23, 59, 59, 600_000),
        "duration": -timedelta(hours=100, microseconds=1),
        "long_text": "😀" * 70_000,
        "image": b"\0\xff" * 70_000,
    }
    text_row = {
        "zoned_time": NOON.replace(tzinfo=timezone(timedelta(hours=9))),
        "id": UUID(int=1),
        "small_decimal": Decimal("1E-40"),
        "long_duration": timedelta(days=400),
    }
    mariadb.url += "&charset=latin1"
    [(_, stored_row)] = mariadb.write_pairs([(None, row | text_row)]).read()
    assert stored_row == row | {name: str(value) for name, value in text_row.items()}


@pytest.mark.servers
@pytest.mark.parametrize("table", ["legacy", "legacy_view"])
def test_a_table_that_cannot_roll_back_is_rejected_before_any_change(mariadb, table):
    mariadb('CREATE TABLE legacy ("key" VARCHAR(3), value INT) ENGINE=MyISAM', "INSERT INTO legacy VALUES ('old', 1)")
    mariadb("CREATE VIEW legacy_view AS SELECT * FROM legacy")
    for options in {"overwrite": True}, {"append": True}:
        with pytest.raises(ValueError, match="'legacy' has the MyISAM engine"):
            mariadb.write_pairs([("new", 2), ("too long", 3)], table, **options)
    assert mariadb("SELECT * FROM legacy") == [("old", 1)]


@pytest.mark.servers
def test_postgresql_values_are_read_exactly(postgres):
    postgres(f"ALTER DATABASE {postgres.engine.url.database} SET extra_float_digits = 0")
    postgres("CREATE TABLE source (j JSONB, f FLOAT8)", "CREATE TABLE t (LIKE source)")
    postgres("""INSERT INTO source VALUES ('{"a": [0.5, 0.10000000000000000001]}', '0.30000000000000004')""")
    [(_, row)] = postgres.read_records("source")
    assert row == {"j": {"a": [0.5, Decimal("0.10000000000000000001")]}, "f": 0.1 + 0.2}
    postgres.write_pairs([(None, row)])
    assert postgres("SELECT j::text FROM t") == postgres("SELECT j::text FROM source")
    assert postgres.read_records(query="SELECT interval '40 days' AS v") == [(0, {"v": timedelta(40)})]
    assert postgres.read_records(query="SELECT interval '1 month' AS v") == [(0, {"v": "1 mon"})]


def test_numpy_and_pandas_times_are_stored_as_times_or_rejected(sqlite):
    row = {"created_at": np.datetime64(NOON, "ns"), "missing": pd.NaT, "nested": [np.float32(0.5), pd.NA]}
    sqlite.write_pairs([(None, row)])
    assert sqlite("SELECT * FROM t") == [("2024-01-02 12:00:00", None, "[0.5, null]")]
    with pytest.raises(JobFailed, match="has nanoseconds"):
        sqlite.write_pairs([("a", pd.Timestamp("2024-01-02 12:00:00.000000001"))], "u")


@pytest.mark.servers
def test_a_mariadb_float_is_read_with_all_its_digits(mariadb):
    mariadb("CREATE TABLE t (v FLOAT)", "INSERT INTO t VALUES (16777218), (0.1), (NULL)")
    assert mariadb.read_records("t", key="v") == [(value, {"v": value}) for value in (None, 0.1, 16777218)]
