"""Each test that takes `db` runs on SQLite, and with `-m servers` on PostgreSQL and MariaDB."""

import json
import os
import sqlite3
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from threading import Barrier
from uuid import UUID

import numpy as np
import pytest

import mapfold
from commit_assertions import make_resumable_job
from databases import NO_SNAPSHOT, WITHOUT_MARIADB
from helpers import SINGLE_ATTEMPT, TINY_BUDGET, ListInputFormat, sum_counts, tokenize_line
from mapfold import Configuration, Job, JobFailed
from mapfold.formats.output import Output
from mapfold.formats.sql.input import DBInputFormat
from mapfold.formats.sql.output import DBOutputFormat
from mapfold.records.batch import Batch

MAPS = "mapreduce.job.maps"
APPEND_CONF = {
    "mapreduce.job.outputformat.class": "sql",
    "mapreduce.jdbc.output.table.name": "t",
    "mapfold.sql.append": True,
}
pytestmark = pytest.mark.usefixtures("inline_backend")
pytest_plugins = ["databases"]

KEY_CASES = {
    "sparse": ("BIGINT", [2**63 - 1, -(2**63), *range(20), 2**40]),
    "skewed": ("INTEGER", [7] * 30 + [1, None, 9, None, 8]),
    "text": ("TEXT", ["", "a", "A", "a ", "é", "'; --", "%s", ":x", "10", "9", None, "a", "😀"]),
    "date": ("DATE", [None, *(str(date(2020, 1, 1) + timedelta(days=number * number % 17)) for number in range(20))]),
    "real": ("REAL", [number / 10 for number in range(20)] * 2),
    "all null": ("INTEGER", [None] * 5),
}


@pytest.mark.parametrize("case", KEY_CASES)
@pytest.mark.parametrize("source_options", [{"table": "t"}, {"query": "SELECT * FROM t"}], ids=["table", "query"])
def test_rows_are_read_once_in_the_same_order_for_any_split_count(db, case, source_options):
    key_type, keys = KEY_CASES[case]
    db(f"CREATE TABLE t (k {key_type}, n INTEGER)" + (" CHARSET utf8mb4" if db.is_mariadb else ""))
    db("INSERT INTO t VALUES (:k, :n)", rows=[{"k": key, "n": -number} for number, key in enumerate(keys)])
    expected_records = db.read_records(**source_options, key="k", maps=1)
    assert sorted(-row["n"] for _, row in expected_records) == list(range(len(keys)))
    assert [key for key, _ in expected_records] == [
        key for (key,) in db("SELECT k FROM t ORDER BY k IS NOT NULL, k, n")
    ]
    for map_count in (5,) if db.is_mariadb else (2, 5, 100):
        assert db.read_records(**source_options, key="k", maps=map_count) == expected_records


def test_splits_have_equal_row_counts_and_use_the_primary_key(db):
    db("CREATE TABLE t (name TEXT, id BIGINT PRIMARY KEY)")
    db("INSERT INTO t VALUES ('x', :id)", rows=[{"id": 3**number} for number in reversed(range(30))])
    splits = DBInputFormat("t").splits([db.url], Configuration({MAPS: 3} | NO_SNAPSHOT))
    assert [(split.start, split.row_count) for split in splits] == [(0, 10), (10, 10), (20, 10)]
    assert db.read_records("t", columns=["name"], where="id > 3 OR id = 1") == [
        (3**number, {"name": "x"}) for number in range(30) if number != 1
    ]


def test_a_map_only_copy_keeps_the_order_of_uneven_splits(db):
    db("CREATE TABLE t (k INT)", "INSERT INTO t VALUES (2), (NULL), (2), (1), (2), (3)")
    input_format = DBInputFormat("t", key="k")
    output_format = DBOutputFormat("copy", columns=["a", "k"])
    Job(input_format=input_format, output_format=output_format, reducers=0, conf={MAPS: 5} | NO_SNAPSHOT).run(
        db.url, db.url
    )
    assert [row["a"] for _, row in db.read_records("copy")] == [None, 1, 2, 2, 2, 3]


def test_a_key_can_have_several_columns_or_none(db):
    db(
        "CREATE TABLE two (a INT, b VARCHAR(9), PRIMARY KEY (b, a))",
        "INSERT INTO two VALUES (2, 'x'), (1, 'y'), (1, 'x')",
    )
    assert [key for key, _ in db.read_records("two")] == [("x", 1), ("x", 2), ("y", 1)]
    db("CREATE TABLE t (a INT, j JSON)", "CREATE VIEW v AS SELECT * FROM t")
    assert db.read_records("t") == db.read_records("t", key="a") == []
    db("INSERT INTO t VALUES (2, '[]'), (1, '{}'), (2, '[]')")
    expected_order = [1, 2, 2] if db.is_mariadb else [2, 1, 2]  # MariaDB exposes no row position.
    assert [(key, row["a"]) for key, row in db.read_records("t")] == list(enumerate(expected_order))
    assert [row["a"] for _, row in db.read_records("v")] == [1, 2, 2]
    assert [row["a"] for _, row in db.read_records(query="SELECT a FROM t ORDER BY a DESC")] == [2, 2, 1]


@WITHOUT_MARIADB
def test_query_text_is_sent_to_the_database_verbatim(db):
    text = r"a :b ::c \:d 5% %s ?"
    for suffix in ";\n", " -- why?":
        query = f"SELECT 1 AS k, '{text}' AS s UNION SELECT 2, ''{suffix}"
        assert db.read_records(query=query, key="k", where=f"s = '{text}'") == [(1, {"k": 1, "s": text})]


def test_identifiers_and_values_are_escaped(db):
    db("CREATE TABLE other (a INT)")
    table = 'T"; DROP TABLE other; --'
    row = {name: f"'); {name}" for name in ("select", "a b", "a_b", 'q"', "5%", ":c", "c0")}
    assert list(db.write_pairs([(None, row)], table).read()) == [(None, row)]
    assert db.read_records(table, key="5%") == [(row["5%"], row)]
    assert db.list_tables() == [table, "other"]


@WITHOUT_MARIADB
def test_values_round_trip(db):
    row = {"i": -(2**63), "f": 0.1 + 0.2, "inf": float("inf"), "s": "007", "b": b"\0\xff", "yes": True, "none": None}
    typed_values = {
        "big": 10**30 + 1,
        "dec": Decimal("0.10000000000000000001"),
        "day": date(2020, 2, 29),
        "id": UUID(int=5),
    }
    typed_values |= {
        "at": datetime(2020, 1, 2, 3, 4, 5, 6),
        "utc": datetime(2020, 1, 2, tzinfo=UTC),
        "clock": time(1, 2),
    }
    typed_values |= {"span": timedelta(2, 3)}
    nested_values = {"list": [1, "é"], "dict": {"a": None}}
    [(_, actual_row)] = db.write_pairs([(None, row | typed_values | nested_values | {"np": np.int64(3)})]).read()
    if db.is_sqlite:
        typed_values = {name: str(value) for name, value in typed_values.items()}
        nested_values = {name: json.dumps(value, ensure_ascii=False) for name, value in nested_values.items()}
    assert actual_row == row | typed_values | nested_values | {"np": 3}
    db.write_pairs([(None, actual_row)], overwrite=True)
    assert db.read_records("t") == [(0, actual_row)]


def test_new_column_type_is_inferred_from_all_part_files(db):
    pairs = [("a", None), ("b", None), ("c", 1), ("d", 2), ("e", 0.5)]
    assert list(db.write_pairs(pairs).read()) == pairs


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, 2, "x"], "no single SQL type can store int and str, in the column 'value'"),
        ([2**53 + 1, 0.5], "no single SQL type can store float and int past"),
        ([1, {2}], r"no SQL type can store \{2\} \(set\)"),
        ([{"a": 1}, {"a": 1}, {"b": 1}], "one row has the columns"),
        ([[1], [2], [{3}]], "not JSON serializable"),
    ],
)
def test_unsupported_values_fail_without_creating_a_table(db, values, message):
    with pytest.raises(JobFailed, match=message):
        db.write_pairs([("k", value) for value in values])
    assert db.list_tables() == []


@pytest.mark.slow
def test_non_empty_table_is_rejected_without_overwrite_or_append(db):
    db("CREATE TABLE t (word VARCHAR(9) PRIMARY KEY, n INT, note TEXT DEFAULT 'kept')")
    columns = ["word", "n"]
    db.write_pairs([("a", 1)], columns=columns)
    with pytest.raises(FileExistsError, match="already has rows"):
        db.write_pairs([("b", 2)], columns=columns)
    db.write_pairs([("b", 2)], columns=columns, append=True)
    assert db("SELECT * FROM t ORDER BY 1") == [("a", 1, "kept"), ("b", 2, "kept")]
    assert list(db.write_pairs([("c", 3)], columns=columns, overwrite=True).read()) == [(None, {"word": "c", "n": 3})]
    assert list(db.write_pairs([], columns=columns, overwrite=True).read()) == []
    assert list(db.write_pairs([], "new").read()) == []
    assert db.list_tables() == ["t"]


@pytest.mark.parametrize(
    ("last_pair", "message"),
    [
        (("a", 9), "(?i)unique|duplicate"),
        (("z", None), "(?i)null"),
        (("z", 1.5), "'value' .* cannot hold a float"),
        (("z", {"other": 1}), "one row has the columns"),
        (("z", "fail"), "ZeroDivisionError"),
    ],
)
def test_failed_job_leaves_the_table_unchanged(db, last_pair, message):
    db('CREATE TABLE t ("key" TEXT UNIQUE, "value" INT NOT NULL)', "INSERT INTO t VALUES ('old', 0)")
    job_options = {"mapper": lambda key, value: [(key, 1 / 0 if value == "fail" else value)]}
    with pytest.raises(JobFailed, match=message):
        db.write_pairs([("a", 1), ("b", 2), last_pair], overwrite=True, job_options=job_options)
    assert db("SELECT * FROM t") == [("old", 0)]


@pytest.mark.slow
def test_only_successful_attempts_are_loaded_from_a_private_staging_directory(db, tmp_path):
    def fail_once(key, values):
        [staging_directory] = (tmp_path / "scratch").glob("*/.mapfold-job*")
        assert os.name == "nt" or staging_directory.parent.stat().st_mode & 0o077 == 0
        yield key, sum(values)
        if key == 250 and not mapfold.context().attempt:
            raise OSError("once")

    conf = TINY_BUDGET | {"mapreduce.cluster.local.dir": tmp_path / "scratch"}
    pairs = [(number, number) for number in range(300)]
    job = Job(
        input_format=ListInputFormat(pairs[::-1], 100), reducer=fail_once, output_format=DBOutputFormat("t"), conf=conf
    )
    result = job.run("input", db.url)
    assert result.steps[0].failed_attempts == 1
    assert list(result.read()) == pairs
    assert not list((tmp_path / "scratch").iterdir())


@pytest.mark.parametrize("table_exists", [False, True])
def test_one_of_two_concurrent_commits_to_an_empty_table_fails(db, table_exists):
    if table_exists:
        db('CREATE TABLE t ("key" INT, "value" INT)')
    output_format = DBOutputFormat("t")
    conf = Configuration()
    commit_barrier = Barrier(2, timeout=60)

    def commit_rows(job_index):
        committer = output_format.committer(Output(db.url, f"job{job_index}"), conf)
        committer.setup_job()
        with closing(output_format.writer(committer.setup_task("r_0", None) / "part", conf)) as writer:
            writer.write_batch(Batch.from_columns(np.arange(5000), job_index))
        committer.commit_task("r_0")
        commit_barrier.wait()
        try:
            committer.commit_job()
        finally:
            committer.abort_job()

    with ThreadPoolExecutor(2) as pool:
        errors = [future.exception() for future in [pool.submit(commit_rows, job_index) for job_index in (0, 1)]]
    assert db('SELECT "value", count(*) FROM t GROUP BY 1') == [(errors.index(None), 5000)]
    assert errors.count(None) == 1


@pytest.mark.slow
def test_a_resume_loads_the_finished_tasks_rows_once_and_only_into_their_table(db, write_file, tmp_path):
    input_path = write_file("a b c")
    job = make_resumable_job(tmp_path / "broken", output_format=DBOutputFormat("t", append=True))
    with pytest.raises(JobFailed):
        job.run(input_path, db.url)
    Job(output_format=DBOutputFormat("other")).run(input_path, db.url)  # Success deletes only its own table's runs.
    (tmp_path / "broken").unlink()
    result = job.run(input_path, db.url, resume=True)
    assert (result.steps[0].reused_reduces, list(result.read())) == (2, [("a", 1), ("b", 1), ("c", 1)])


@pytest.mark.servers
def test_commit_rejected_by_the_database_can_be_resumed(postgres, write_file):
    postgres("CREATE TABLE t (key TEXT UNIQUE INITIALLY DEFERRED, value INT)", "INSERT INTO t VALUES ('a', 0)")
    input_path = write_file("a b")
    job = Job(mapper=tokenize_line, reducer=sum_counts, conf=APPEND_CONF)
    with pytest.raises(JobFailed, match="unique"):
        job.run(input_path, postgres.url)
    postgres("DELETE FROM t")
    result = job.run(input_path, postgres.url, resume=True)
    assert (result.steps[0].reused_reduces, list(result.read())) == (1, [("a", 1), ("b", 1)])


def test_input_table_or_foreign_key_target_is_never_overwritten(db):
    db("CREATE TABLE t (id INT PRIMARY KEY)", "CREATE TABLE child (t INT REFERENCES t (id) ON DELETE CASCADE)")
    db("INSERT INTO t VALUES (1)", "INSERT INTO child VALUES (1)")
    for input_format in (
        DBInputFormat("child"),
        DBInputFormat(query="SELECT * FROM child" if db.is_mariadb else "SELECT * FROM CHILD"),
    ):
        with pytest.raises(FileExistsError, match="is an input"):
            Job(input_format=input_format, output_format=DBOutputFormat("child")).run(db.url, db.url, overwrite=True)
    with pytest.raises(FileExistsError, match="'child' has a foreign key to it"):
        db.write_pairs([(None, {"id": 2})], overwrite=True)
    assert db("SELECT * FROM t, child") == [(1, 1)]


def test_invalid_arguments_are_rejected_before_any_task_runs(db):
    db("CREATE TABLE t (a INT)")
    for options, message in [
        ({}, "either a table"),
        ({"table": "u"}, "no table 'u'"),
        ({"table": "t", "columns": ["B"]}, r"no column 'B' in \['a'\]"),
        ({"table": "t", "key": "b"}, "no column 'b'"),
        ({"query": "DELETE FROM t"}, "syntax"),
    ]:
        with pytest.raises((ValueError, OSError), match=message):
            Job(input_format=DBInputFormat(**options)).run(db.url)
    for options, message in [
        ({"table": None}, "needs a table"),
        ({"columns": ["a", "b"]}, "no column 'b'"),
        ({"append": True, "overwrite": True}, "both append"),
    ]:
        with pytest.raises(ValueError, match=message):
            db.write_pairs([(1, 2)], **options)


def test_a_failure_names_the_table_and_the_row_but_no_password(db):
    db("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (-2), (-1), (0), (1)")
    job = Job(input_format=DBInputFormat("t"), mapper=lambda key, _: [(1 / key, 1)], conf=SINGLE_ATTEMPT | {MAPS: 2})
    with pytest.raises(JobFailed) as exc_info:
        job.run(db.url)
    assert (exc_info.value.failure.file[-2:], exc_info.value.failure.offset) == ("#t", 2)
    assert db.is_sqlite or db.engine.url.password not in str(exc_info.value)


def test_rows_are_streamed(db):
    numbers_query = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 400)"
    input_format = DBInputFormat(query=f"{numbers_query} SELECT i, '{'x' * 50_000}' AS s FROM n")
    conf = Configuration()
    [split] = input_format.splits([db.url], conf)
    tracemalloc.start()
    try:
        assert sum(map(len, input_format.reader(split, conf).batches(200_000))) == 400
        assert tracemalloc.get_traced_memory()[1] < 4_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_command_line_accepts_hadoop_jdbc_settings(db, run_python):
    db(
        "CREATE TABLE t (id INT PRIMARY KEY, s TEXT, x INT)",
        "INSERT INTO t VALUES (2, 'b', 0), (1, 'a', 0), (3, 'c', 1)",
    )
    url = db.engine.url
    settings = {
        "job.inputformat.class": "org.apache.hadoop.mapreduce.lib.db.DBInputFormat",
        "job.outputformat.class": "sql",
        "jdbc.url": f"jdbc:sqlite:{url.database}" if db.is_sqlite else f"jdbc:{url._replace(username=None)}",
        "jdbc.username": url.username or "",
        "jdbc.password": url.password or "",
        "jdbc.input.table.name": "t",
        "jdbc.input.field.names": "s",
        "jdbc.input.conditions": "x = 0",
        "jdbc.output.table.name": "copy",
        "jdbc.output.field.names": "id, s",
    }
    options = [f"-Dmapreduce.{name}={value}" for name, value in settings.items()]
    process = run_python("-m", "mapfold", "identity", *options, "-", db.url, "--json")
    assert process.returncode == 0, process.stderr
    assert db("SELECT id, s FROM copy") == [(1, "a"), (2, "b")]
    assert db.is_sqlite or url.password not in process.stdout + process.stderr


def test_missing_or_corrupt_sqlite_file_is_an_error(sqlite, write_file, tmp_path):
    read_job = Job(input_format=DBInputFormat("t"), conf=SINGLE_ATTEMPT)
    write_job = Job(output_format=DBOutputFormat("t"))
    for missing_database in tmp_path / "no.db", f"sqlite:///{tmp_path}/no.db", "sqlite://":
        with pytest.raises(FileNotFoundError, match="no SQLite file"):
            read_job.run(missing_database)
        with pytest.raises(FileNotFoundError, match="no SQLite file"):
            write_job.run(write_file("a"), missing_database)
    assert not (tmp_path / "no.db").exists()
    with pytest.raises(ValueError, match=r"in\.txt: file is not a database"):
        read_job.run(write_file("a,b\n" * 100))
    sqlite("CREATE TABLE t (s TEXT)")
    sqlite("INSERT INTO t VALUES (:s)", rows=[{"s": "x" * 3000}] * 10)
    with open(sqlite.engine.url.database, "r+b") as file:
        file.seek(-4096, os.SEEK_END)
        file.write(b"\xff" * 100)
    with pytest.raises(JobFailed, match=r"malformed\n.*1\.db#t\n  offset: [1-9]"):
        read_job.run(sqlite.url)


def test_sqlite_values_are_not_coerced_to_their_declared_type(sqlite):
    sqlite("CREATE TABLE t (n NUMERIC(5, 2), b BOOLEAN, d DATE)", "INSERT INTO t VALUES (1e-12, 2, 'soon')")
    assert sqlite.read_records("t") == [(0, {"n": 1e-12, "b": 2, "d": "soon"})]
    with pytest.raises(JobFailed, match="cannot hold a NaN"):
        sqlite.write_pairs([("a", float("nan"))], "u")
    assert sqlite.list_tables() == ["t"]


def test_result_reads_the_same_file_after_the_working_directory_changes(write_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sqlite3.connect("out.db").close()
    result = Job(mapper=tokenize_line, reducer=sum_counts, output_format=DBOutputFormat("t")).run(
        write_file("b a b"), "sqlite:///out.db"
    )
    monkeypatch.chdir(tmp_path.parent)
    assert list(result.read()) == [("a", 1), ("b", 2)]


@pytest.mark.parametrize(
    "url",
    [
        "nodriver://u:hunter2@/d",
        "nodriver://u:x@hunter2@/d",
        "a b://u:hunter2@h",
        "jdbc:x:hunter2",
        "nodriver:/u:hunter2@/d",
    ],
)
def test_invalid_url_is_rejected_without_showing_its_password(url):
    with pytest.raises(ValueError, match=r"no driver|expected a database URL") as exc_info:
        Job(input_format=DBInputFormat("t")).run(url)
    assert "hunter2" not in str(exc_info.value)


@pytest.mark.slow
def test_a_missing_extra_prints_its_install_line(run_python):
    script = "import sys, mapfold; sys.modules['sqlalchemy'] = None; mapfold.Job(input_format='sql').main(['a', 'b'])"
    assert run_python("-c", script).stderr == "mapfold: databases need an extra: pip install 'mapfold[sql]'\n"


@pytest.mark.servers
def test_postgresql_specific_types_and_schemas_are_supported(postgres):
    postgres(
        "CREATE SCHEMA s",
        "CREATE TYPE mood AS ENUM ('sad', 'ok', 'glad')",
        "CREATE TABLE s.t (m mood PRIMARY KEY, tags INT[], code VARCHAR(2), doc JSONB)",
    )
    rows = [{"m": enum_label, "tags": [1, 2], "code": "ab", "doc": [1]} for enum_label in ("sad", "ok", "glad")]
    postgres.write_pairs([(None, row) for row in rows[::-1]], "s.t")
    assert postgres.read_records("s.t") == [(row["m"], row) for row in rows]
    assert postgres.read_records(query="SELECT '1'::int AS a") == [(0, {"a": 1})]
    with pytest.raises(JobFailed, match="too long"):
        postgres.write_pairs([(None, rows[0] | {"code": "abc"})], "s.t", overwrite=True)
    with pytest.raises(JobFailed, match="limit of 63 bytes"):
        postgres.write_pairs([(None, {"é" * 32: 1})])
    with pytest.raises(ValueError, match="more than one column 'a'"):
        postgres.read_records(query="SELECT 1 AS a, 2 AS a")
    postgres("CREATE TABLE child (m mood REFERENCES s.t)")
    with pytest.raises(FileExistsError, match="foreign key"):
        postgres.write_pairs([], "s.t", overwrite=True)


@pytest.mark.servers
def test_authentication_error_does_not_show_the_password(postgres):
    url = postgres.engine.url.set(password="hunter2").render_as_string(hide_password=False)
    with pytest.raises(OSError, match="authentication failed") as exc_info:
        Job(input_format=DBInputFormat("t")).run(url)
    assert "hunter2" not in str(exc_info.value)


def test_the_base_table_of_an_input_view_is_never_overwritten(db):
    db('CREATE TABLE "my t" ("key" INT, value INT)', 'INSERT INTO "my t" VALUES (1, 2)')
    db('CREATE VIEW v AS SELECT * FROM "my t"', "CREATE VIEW w AS SELECT * FROM v")
    for input_format, table in (
        (DBInputFormat("w"), "my t"),
        (DBInputFormat(query="SELECT * FROM w" if db.is_mariadb else "SELECT * FROM W"), "my t"),
        (DBInputFormat("my t"), "v"),
    ):
        with pytest.raises(FileExistsError, match="is an input"):
            Job(input_format=input_format, output_format=DBOutputFormat(table)).run(db.url, db.url, overwrite=True)
    copy_job = Job(
        input_format=DBInputFormat("w"), mapper=lambda _, row: [(None, row)], output_format=DBOutputFormat("u")
    )
    copy_job.run(db.url, db.url, overwrite=True)
    assert db("SELECT * FROM u") == [(1, 2)]


@pytest.mark.parametrize("suffix", ["; -- it's done", ";\n/* a; */ ;\n", " -- a;"])
def test_a_query_may_end_in_a_semicolon_and_comments(db, suffix):
    assert db.read_records(query=f"SELECT 'a; -- b' AS v{suffix}") == [(0, {"v": "a; -- b"})]


@pytest.mark.servers
def test_a_partition_of_the_input_is_never_overwritten(postgres):
    postgres("CREATE TABLE t (k INT) PARTITION BY LIST (k)", "CREATE TABLE p PARTITION OF t DEFAULT")
    for input_table, output_table in "tp", "pt":
        job = Job(input_format=DBInputFormat(input_table), output_format=DBOutputFormat(output_table))
        with pytest.raises(FileExistsError, match="is an input"):
            job.run(postgres.url, postgres.url, overwrite=True)


@pytest.mark.servers
def test_json_is_copied_unchanged(postgres):
    postgres("CREATE TABLE s (k SERIAL PRIMARY KEY, j JSONB)", "CREATE TABLE t (LIKE s)")
    postgres("""INSERT INTO s (j) VALUES ('"123"'), ('123'), ('"a"'), ('true'), ('["é"]'), (NULL)""")
    postgres.write_pairs([(None, row) for _, row in postgres.read_records("s")])
    assert postgres("SELECT k, j::text FROM t ORDER BY k") == postgres("SELECT k, j::text FROM s ORDER BY k")


@pytest.mark.servers
@pytest.mark.parametrize(
    ("key_type", "keys"),
    [
        ("UUID", [str(UUID(int=9)), str(UUID(int=10))]),
        ("NUMERIC(10)", [9, 10]),
        ("NUMERIC(5, 2)", [9.1, 10.0]),
        ("NUMERIC", [9.5, 10]),
        ("TIME", ["09:00:00"]),
    ],
)
def test_any_primary_key_can_be_sorted(postgres, key_type, keys):
    postgres(f"CREATE TABLE t (k {key_type} PRIMARY KEY)", *(f"INSERT INTO t VALUES ('{key}')" for key in keys))
    assert [key for key, _ in Job(input_format=DBInputFormat("t")).run(postgres.url).read()] == keys
