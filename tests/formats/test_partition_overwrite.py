"""`overwrite="partitions"`: daily jobs that build one table."""

import itertools
import os
import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress

import duckdb
import polars as pl
import pytest

from commit_assertions import clean_all_runs, inject_fault, read_tree
from helpers import SINGLE_ATTEMPT
from mapfold import ByKeyOutputFormat, FileCommitter, Input, Job, JobFailed, ParquetOutputFormat, argument_parser
from mapfold.commit import partition_publisher, table_lock
from partition_commit_assertions import (
    FIRST_FILES,
    OLD_TABLE,
    SECOND_FILES,
    check_partition_commit_with_faults,
    stage_partitions,
)

pytestmark = pytest.mark.usefixtures("inline_backend")


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    return str(tmp_path / "table")


def write_partitions(table, pairs, columns="day", format_name="parquet", **options):
    job = Job(output_format=ByKeyOutputFormat(format_name, columns), **options)
    return job.run(Input(pairs=pairs), table, overwrite="partitions")


def read_with_each_engine(table, columns):
    """Return the sorted `columns` of `table`, on which Mapfold, DuckDB and Polars must agree."""
    rows = sorted(Job(input_format="parquet").run(table).to_polars().select(columns).rows())
    assert (
        sorted(duckdb.read_parquet(f"{table}/**/*.parquet", hive_partitioning=True).select(*columns).fetchall()) == rows
    )
    assert sorted(pl.read_parquet(table).select(columns).rows()) == rows
    return rows


def interrupt_commit(table, monkeypatch):
    """Leave `table` with one of two partitions published, and return the committer of the interrupted job."""
    stage_partitions(table, "first", FIRST_FILES).commit_job()
    committer = stage_partitions(table, "second", SECOND_FILES)
    rename = os.rename

    def fail_last_rename(source, target):
        if str(target).endswith("table/y=2"):
            raise OSError("injected fault")
        rename(source, target)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="injected"):
        patch.setattr(os, "rename", fail_last_rename)
        committer.commit_job()
    return committer


def test_jobs_replace_only_their_partitions(table):
    columns = ["year", "day"]
    first_result = write_partitions(table, [((1, 1), {"n": 1}), ((1, 2), {"n": 2})], columns, reducers=2)
    second_result = write_partitions(table, [((2, 1), {"n": 3})], columns)
    third_result = write_partitions(table, [((1, 2), {"n": 4})], columns)
    assert write_partitions(table, [], columns).to_arrow().num_rows == 0
    assert read_with_each_engine(table, ["year", "day", "n"]) == [(1, 1, 1), (1, 2, 4), (2, 1, 3)]
    assert list(second_result.read()) == [(None, {"n": 3, "year": 2, "day": 1})]
    assert third_result.to_arrow().to_pylist() == [{"n": 4, "year": 1, "day": 2}]
    with pytest.raises(Exception, match="after its job finished"):
        list(first_result.read())
    assert os.listdir(os.path.dirname(table)) == ["table"]
    assert sorted(os.listdir(table)) == ["_SUCCESS", "year=1", "year=2"]


def test_table_of_another_tool_keeps_its_spelling_and_types(table):
    rows = duckdb.sql("select * from (values ('a b', 1::int), ('c', 2)) t(city, n)")
    rows.write_parquet(table, partition_by=["city"])
    os.rename(f"{table}/city=a%20b", f"{table}/city=a b")  # As Spark spells it.
    result = write_partitions(table, [("a b", {"n": 3})], "city")
    assert result.to_arrow().schema.field("n").type == "int32"
    assert read_with_each_engine(table, ["city", "n"]) == [("a b", 3), ("c", 2)]


def test_schema_follows_the_table_or_the_job_fails(table):
    write_partitions(table, [(1, {"n": 1, "note": "x"})])
    write_partitions(table, [(0, {"note": None, "n": 2})])
    assert read_with_each_engine(table, ["n", "note"]) == [(1, "x"), (2, None)]
    files = read_tree(table)
    for row, format_name, message in [
        ({"n": 1.5, "note": ""}, "parquet", "'n' is double in the job and int64 in the table"),
        ({"n": 1, "text": ""}, "parquet", "only the table has the column 'note'"),
        ({"n": 1, "note": ""}, "csv", "another format"),
    ]:
        with pytest.raises(JobFailed, match=message):
            write_partitions(table, [(2, row)], format_name=format_name)
    assert read_tree(table) == files
    write_partitions(table, [(2, {"other": 1})], conf={"mapfold.output.partitions.schema.check": False})


def test_the_error_for_an_untyped_column_lists_steps_that_repair_the_table(table):
    write_partitions(table, [(day, {"n": day, "note": None}) for day in (1, 2)])
    with pytest.raises(JobFailed, match=r"'note' is string in the job, but has no type.*schema\.check=false"):
        write_partitions(table, [(3, {"n": 3, "note": "x"})])
    typed_format = ParquetOutputFormat({"n": int, "note": str})
    for day in 1, 2:
        conf = {"mapfold.output.partitions.schema.check": False}
        write_partitions(table, [(day, {"n": day, "note": None})], format_name=typed_format, conf=conf)
    write_partitions(table, [(3, {"n": 3, "note": "x"})], format_name=typed_format)
    assert read_with_each_engine(table, ["n", "note"]) == [(1, None), (2, None), (3, "x")]


def test_other_layouts_are_refused(table, write_file):
    write_partitions(table, [((1, 1), {"n": 1})], ["year", "day"])
    files = read_tree(table)
    for key, columns, message in [
        (1, "year", "divides it further"),
        (1, "day", "it has year=1 where"),
        ((1, 1, 1), ["year", "day", "hour"], "partition column 'hour'"),
    ]:
        with pytest.raises(JobFailed, match=message):
            write_partitions(table, [(key, {"n": 2})], columns)
    with pytest.raises(ValueError, match="needs a partitioned output"):
        Job().run(Input(values=[1]), table, overwrite="partitions")
    with pytest.raises(ValueError, match="not 'partition'"):
        Job().run(Input(values=[1]), table, overwrite="partition")
    assert read_tree(table) == files
    for name, message in [
        ("flat/part-r-00000", "is in no partition"),
        ("home/photos/a", "has no _SUCCESS"),
        ("delta/_delta_log/0.json", "_delta_log lists its files"),
    ]:
        write_file("x", name)
        with pytest.raises(FileExistsError, match=message):
            write_partitions(os.path.join(os.path.dirname(table), name.partition("/")[0]), [(1, {"n": 1})])


def test_database_has_no_partitions_to_overwrite(write_file):
    job = Job(output_format="sql", conf={"mapreduce.jdbc.output.table.name": "counts"})
    with pytest.raises(ValueError, match="partitions"):
        job.run(Input(values=[1]), f"sqlite:///{write_file('', 'counts.db')}", overwrite="partitions")


def test_table_can_be_an_input_but_not_the_replaced_partitions(table):
    write_partitions(table, [(1, {"n": 1})])
    job = Job(
        mapper=lambda index, row: [(2, {"n": row["n"] + 1})],
        input_format="parquet",
        output_format=ByKeyOutputFormat("parquet", "day"),
    )
    job.run(table, table, overwrite="partitions")
    job.run(Input(table, partitions={"day": 1}), table, overwrite="partitions")
    with pytest.raises(JobFailed, match="never overwritten"):
        job.run(table, table, overwrite="partitions")
    assert read_with_each_engine(table, ["day", "n"]) == [(1, 1), (2, 2)]


def test_each_job_keeps_its_bad_records(table):
    options = {"mapper": lambda day, text: [(day, {"n": int(text)})], "conf": {"mapfold.bad.records.max": 1}}
    inputs = [(1, "1"), (1, "x")], [(2, "2"), (2, "y")], [(3, "z")], [(4, "4")]
    results = [write_partitions(table, pairs, **options) for pairs in inputs]
    assert [len(list(result.bad_records())) for result in results] == [1, 1, 1, 0]
    assert read_with_each_engine(table, ["day", "n"]) == [(1, 1), (2, 2), (4, 4)]


def test_failed_chain_changes_nothing_and_resumes(table, write_file):
    def count_unless_flagged(day, values):
        assert day == 1 or not flag_path.exists()
        yield day, {"n": len(values)}

    write_partitions(table, [(0, {"n": 0}), (1, {"n": 0})])
    files = read_tree(table)
    flag_path = write_file("", "flag")
    input_path = write_file("1\n2\n2\n")
    job = Job(reducer=count_unless_flagged, output_format=ByKeyOutputFormat("parquet", "day"), conf=SINGLE_ATTEMPT)
    chain = Job(mapper=lambda offset, line: [(int(line), 1)]).then(job)
    with pytest.raises(JobFailed):
        chain.run(input_path, table, overwrite="partitions")
    assert read_tree(table) == files
    flag_path.unlink()
    assert chain.run(input_path, table, overwrite="partitions", resume=True).steps[0].reused_maps == 1
    assert pl.read_parquet(table).sort("day").rows() == [(0, 0), (1, 1), (2, 2)]


def test_concurrent_jobs_both_commit(table):
    def commit_partition(committer):
        barrier.wait()
        committer.commit_job()

    barrier = threading.Barrier(3)
    for content in b"created", b"replaced":
        committers = [stage_partitions(table, f"job{day}", {f"d={day}/a": content}) for day in range(3)]
        with ThreadPoolExecutor(3) as executor:
            list(executor.map(commit_partition, committers))
        assert read_tree(table) == {"_SUCCESS": b""} | {f"d={day}/a": content for day in range(3)}


@pytest.mark.parametrize("fault", [pytest.param("unanswered", marks=pytest.mark.slow), "crash"])
def test_fault_at_any_step_is_undone(table, monkeypatch, fault):
    check_partition_commit_with_faults(table, monkeypatch, fault)


def test_crash_at_any_step_of_the_rollback_is_undone(table, monkeypatch):
    for fault_index in itertools.count():
        saved_committer = pickle.dumps(interrupt_commit(table, monkeypatch))
        with inject_fault(monkeypatch, table, "crash", fault_index) as call_indices, suppress(OSError):
            pickle.loads(saved_committer).suspend_job()
        FileCommitter(table, "second").abort_job()  # As rebuilt when the scratch directory is lost.
        assert {name: data for name, data in read_tree(table).items() if "committing" not in name} == OLD_TABLE
        shutil.rmtree(table)
        if len(call_indices) <= fault_index:
            break


def test_live_commit_blocks_readers_and_writers_and_dead_one_is_undone(table, monkeypatch):
    interrupt_commit(table, monkeypatch)
    for location in table, f"{table}/y=1/d=2":
        with pytest.raises(OSError, match="mapfold job clean second"):
            Job(input_format="csv").run(location)
    monkeypatch.setattr(table_lock, "LOCK_TIMEOUT_S", 0)
    with pytest.raises(TimeoutError, match="second is committing"):
        stage_partitions(table, "third", {"y=3/d=1/a": b"third"}).commit_job()

    [lock_name] = [name for name in os.listdir(table) if name.startswith("_committing")]
    os.rename(f"{table}/{lock_name}", f"{table}/{lock_name}000")  # Another start time: the pid has been reused.
    stage_partitions(table, "fourth", {"y=3/d=1/a": b"fourth"}).commit_job()
    assert read_tree(table) == OLD_TABLE | {"y=3/d=1/a": b"fourth"}


def test_unknown_journal_version_keeps_the_backup(table, monkeypatch):
    committer = interrupt_commit(table, monkeypatch)
    with open(f"{committer.staging}/partitions.json", "w") as file:
        file.write('{"version": 2}')
    with pytest.raises(OSError, match="has version 2"):
        committer.abort_job()
    assert b"old" in read_tree(committer.staging).values()


@pytest.mark.slow
def test_cleanup_undoes_the_commit_of_a_dead_driver(table, run_python):
    write_partitions(table, [(1, {"n": 1})])
    files = read_tree(table)
    script = f"""
        import os
        from mapfold import ByKeyOutputFormat, Input, Job
        from mapfold.commit.table_journal import TableTransaction

        TableTransaction._finish_changes = lambda *args: os._exit(9)
        job = Job(output_format=ByKeyOutputFormat("parquet", "day"), conf={{"mapfold.workers": 1}})
        job.run(Input(pairs=[(1, {{"n": 2}}), (2, {{"n": 2}})]), {table!r}, overwrite="partitions")
    """
    assert run_python(script=script).returncode == 9
    assert sorted(os.listdir(table))[1:] == ["day=1", "day=2"]
    clean_all_runs()
    assert read_tree(table) == files


@pytest.mark.parametrize(
    ("arguments", "expected_mode"),
    [
        ("in out", False),
        ("--overwrite in out", True),
        ("--overwrite=partitions in out", "partitions"),
        ("in out --overwrite partitions", "partitions"),
    ],
)
def test_command_line_selects_the_mode(arguments, expected_mode):
    parser = argument_parser()
    for options in parser.parse_args(arguments.split()), parser.parse_intermixed_args(arguments.split()):
        assert (options.inputs, options.output, options.overwrite) == (["in"], "out", expected_mode)


@pytest.mark.parametrize("format_name", ["csv", "avro"])
def test_columns_follow_the_table_in_other_formats(table, format_name):
    write_partitions(table, [(1, {"a": "1", "b": "2"})], format_name=format_name)
    result = write_partitions(table, [(2, {"b": "4", "a": "3"})], format_name=format_name)
    assert [list(row.items()) for _, row in result.read()] == [[("a", "3"), ("b", "4"), ("day", 2)]]
    with pytest.raises(JobFailed, match="only the table has the column 'b'"):
        write_partitions(table, [(3, {"a": "5"})], format_name=format_name)
    with pytest.raises(JobFailed, match="the job writes another format"):
        write_partitions(table, [(3, {"a": "5", "b": "6"})], format_name="jsonl")
    assert sorted(os.listdir(table)) == ["_SUCCESS", "day=1", "day=2"]


@pytest.mark.parametrize("is_compatible", [True, False])
def test_schema_follows_a_table_that_appears_during_the_commit(table, tmp_path, monkeypatch, is_compatible):
    write_partitions(str(tmp_path / "other"), [(1, {"a": 1, "b": "x"})])
    assemble_output = partition_publisher.assemble_output

    def create_table_first(*arguments):
        os.rename(tmp_path / "other", table)
        assemble_output(*arguments)

    monkeypatch.setattr(partition_publisher, "assemble_output", create_table_first)
    with nullcontext() if is_compatible else pytest.raises(JobFailed, match="'b' is int64 in the job"):
        write_partitions(table, [(2, {"b": None if is_compatible else 7, "a": 2})])
    assert read_with_each_engine(table, ["a", "b"]) == [(1, "x"), (2, None)][: 1 + is_compatible]
    assert not [name for name in os.listdir(table) if name.startswith("_committing")]
