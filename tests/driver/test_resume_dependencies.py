"""A resumed run reuses a task only if everything that the task has read is unchanged."""

import decimal
import importlib
import os
import socket
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pytest

import mapfold
from helpers import SINGLE_ATTEMPT, SPLIT_SIZE, read_parts
from mapfold import Input, Job, JobFailed
from mapfold.dependencies import read_recorder

REUSE_UNTRACKED = {"mapfold.resume.reuse.untracked": True}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.txt").write_text("old\n")
    Path("rates").mkdir()
    Path("rates/old").write_text("old")
    Path("rates/table.csv").write_text("old\n")


def fail_reduce(key, values):
    raise RuntimeError("injected failure")


def make_mapper(read_value):
    return lambda offset, line: [("key", read_value())]


def run_and_resume(mapper, apply_change, conf=SINGLE_ATTEMPT):
    """Fail after the maps, call `apply_change`, and resume. Return the values and the count of reused maps."""
    with pytest.raises(JobFailed, match="injected failure"):
        Job(mapper=mapper, reducer=fail_reduce, conf=conf).run("in.txt", "out", overwrite=True)
    apply_change()
    result = Job(mapper=mapper, conf=conf).run("in.txt", "out", resume=True, overwrite=True)
    return [value for _, value in result.read()], result.steps[0].reused_maps


def rewrite_keeping_times(path, content):
    file_stat = os.stat(path)
    Path(path).write_text(content)
    os.utime(path, ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns))


def read_optional_file():
    try:
        return Path("override").read_text()
    except FileNotFoundError:
        return "old"


def read_after_temporary_file():
    with tempfile.NamedTemporaryFile(dir=".") as file:
        file.write(b"unused")
    return Path("rates/old").read_text()


def execute_sql(statement, database="file:rates.db"):
    with closing(sqlite3.connect(database, uri=True, autocommit=True)) as connection:
        return connection.execute(statement).fetchone()


def read_attached_database():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("ATTACH DATABASE 'rates.db' AS other")
        return connection.execute("SELECT rate FROM other.rates").fetchone()[0]


def enter_other_directory():
    Path("other/rates").mkdir(parents=True)
    Path("other/rates/old").write_text("new")
    os.chdir("other")


def rewrite_rate():
    rewrite_keeping_times("rates/old", "new")


TRACKED_READS = {
    "opened file": (lambda: Path("rates/old").read_text(), rewrite_rate),
    "after a temporary file": (read_after_temporary_file, rewrite_rate),
    "failed open": (read_optional_file, lambda: Path("override").write_text("new")),
    "existence check": (lambda: "new" if Path("flag").exists() else "old", lambda: Path("flag").touch()),
    "directory": (lambda: min(Path("rates").glob("*")).name, lambda: Path("rates/new").touch()),
    "variable": (lambda: os.getenv("rate_eur".upper(), "old"), lambda: os.environ.update(RATE_EUR="new")),
    "all variables": (lambda: {**os.environ}.get("rate_usd".upper(), "old"), lambda: os.environ.update(RATE_USD="new")),
    "database": (lambda: execute_sql("SELECT rate FROM rates")[0], lambda: execute_sql("UPDATE rates SET rate='new'")),
}


# These exercise the same hooks as another case.
SLOW_TRACKED_READS = {"after a temporary file", "failed open", "all variables"}


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] if name in SLOW_TRACKED_READS else []) for name in TRACKED_READS],
)
def test_maps_are_reused_until_a_dependency_changes(inline_backend, monkeypatch, name):
    for variable in "RATE_EUR", "RATE_USD":
        monkeypatch.setenv(variable, "")  # Makes monkeypatch restore the variable after the test.
        monkeypatch.delenv(variable)
    execute_sql("CREATE TABLE rates AS SELECT 'old' AS rate")
    read_value, apply_change = TRACKED_READS[name]
    assert run_and_resume(make_mapper(read_value), lambda: None) == (["old"], 1)
    assert run_and_resume(make_mapper(read_value), apply_change) == (["new"], 0)


@pytest.mark.slow
def test_a_commit_to_a_write_ahead_log_invalidates_the_maps(inline_backend):
    with closing(sqlite3.connect("rates.db", autocommit=True)) as connection:
        connection.executescript("PRAGMA journal_mode=WAL; CREATE TABLE rates AS SELECT 'old' AS rate")
        mapper = make_mapper(TRACKED_READS["database"][0])
        assert run_and_resume(mapper, lambda: connection.execute("UPDATE rates SET rate='new'")) == (["new"], 0)


@pytest.mark.slow
def test_another_decimal_context_invalidates_the_maps(inline_backend):
    with decimal.localcontext(prec=2) as context:
        mapper = make_mapper(lambda: str(decimal.Decimal(1) / 3))
        assert run_and_resume(mapper, lambda: setattr(context, "prec", 4)) == (["0.3333"], 0)


@pytest.mark.cluster
def test_step_that_ran_on_ray_is_reused_until_a_dependency_changes():
    directory = Path(tempfile.mkdtemp(dir=os.environ["MAPFOLD_TEST_SHARED"]))
    (directory / "in.txt").write_text("line\n")
    rate_path = directory / "rate"
    rate_path.write_text("old")
    conf = SINGLE_ATTEMPT | {"mapreduce.framework.name": "ray"}
    first_step = Job(mapper=make_mapper(rate_path.read_text), reducers=0, conf=conf)
    for rate, reused_map_count in ("old", 1), ("new", 0):
        with pytest.raises(JobFailed, match="injected failure"):
            first_step.then(Job(reducer=fail_reduce, conf=conf)).run(directory / "in.txt", directory / rate)
        if rate == "new":
            rewrite_keeping_times(rate_path, rate)
        result = first_step.then(Job(conf=conf)).run(directory / "in.txt", directory / rate, resume=True)
        assert list(result.read()) == [("key", rate)]
        assert result.steps[0].reused_maps == reused_map_count


@pytest.mark.slow
def test_an_input_of_the_same_size_and_time_is_read_again(inline_backend):
    def rewrite_input():
        rewrite_keeping_times("in.txt", "new\n")

    assert run_and_resume(lambda offset, line: [("key", line)], rewrite_input) == (["new"], 0)


@pytest.mark.slow
def test_a_relative_path_is_read_again_from_another_directory(inline_backend, tmp_path):
    mapper = make_mapper(TRACKED_READS["opened file"][0])
    with pytest.raises(JobFailed):
        Job(mapper=mapper, reducer=fail_reduce).run("in.txt", "out")
    enter_other_directory()
    assert list(Job(mapper=mapper).run(tmp_path / "in.txt", tmp_path / "out", resume=True).read()) == [("key", "new")]


def read_through_socket():
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
        return "old"


UNTRACKED_READS = {
    "subprocess": lambda: subprocess.check_output("echo old", shell=True, text=True).strip(),
    "socket": read_through_socket,
    "pyarrow": lambda: pyarrow.csv.read_csv("rates/table.csv").column_names[0],
    "memory_map": lambda: pa.memory_map("rates/old").read().decode(),
    "ATTACH": read_attached_database,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", UNTRACKED_READS)
def test_maps_with_untracked_reads_run_again_unless_their_reuse_is_allowed(inline_backend, caplog, name):
    execute_sql("CREATE TABLE rates AS SELECT 'old' AS rate")
    mapper = make_mapper(UNTRACKED_READS[name])
    assert run_and_resume(mapper, lambda: None) == (["old"], 0)
    assert "mapfold.resume.reuse.untracked" in caplog.text
    assert run_and_resume(mapper, lambda: None, REUSE_UNTRACKED) == (["old"], 1)


@pytest.mark.slow
def test_finished_reduces_and_steps_run_again_after_a_dependency_changes(inline_backend):
    def reduce_with_rate(key, values):
        if mapfold.context().task_id == "r-00001" and not Path("allowed").exists():
            raise RuntimeError("injected failure")
        yield key, Path("rates/old").read_text()

    job = Job(
        reducer=reduce_with_rate, reducers=2, partitioner=lambda key, count: key // 4 % count, conf=SINGLE_ATTEMPT
    )
    Path("in.txt").write_text("one\ntwo\n")
    with pytest.raises(JobFailed, match="injected failure"):
        job.run("in.txt", "out")
    rewrite_rate()
    Path("allowed").touch()
    with pytest.raises(JobFailed, match="step 2"):
        job.then(Job(reducer=fail_reduce)).run("in.txt", "chained")
    result = job.run("in.txt", "out", resume=True)
    assert list(result.read()) == [("0", "new"), ("4", "new")]
    assert (result.steps[0].reused_maps, result.steps[0].reused_reduces) == (1, 0)
    Path("rates/old").write_text("newest")
    result = job.then(Job()).run("in.txt", "chained", resume=True)
    assert list(result.read()) == [("0", "newest"), ("4", "newest")]


@pytest.mark.slow
def test_overwrite_fails_if_a_task_reads_the_old_output(inline_backend):
    Job().run(Input(values="a"), "out")
    expected = read_parts(Path("out"))
    with pytest.raises(JobFailed, match="which a task reads, so it is never overwritten"):
        Job(mapper=make_mapper(lambda: Path("out/part-r-00000").read_bytes().hex())).run(
            "in.txt", "out", overwrite=True
        )
    assert read_parts(Path("out")) == expected


@pytest.mark.slow
def test_a_read_for_each_record_is_classified_once(inline_backend, monkeypatch):
    Path("in.txt").write_text("line\n" * 500)
    classified_frames = []
    find_caller = read_recorder.find_caller
    monkeypatch.setattr(
        read_recorder, "find_caller", lambda frame: classified_frames.append(frame) or find_caller(frame)
    )

    def count_classifications(read_value):
        classified_frames.clear()
        Job(mapper=make_mapper(read_value), reducers=0).run("in.txt")
        return len(classified_frames)

    baseline_count = count_classifications(lambda: "")
    read_count = count_classifications(lambda: (os.getenv("RATE"), os.path.exists("flag"), read_optional_file()))
    assert 0 < read_count - baseline_count < 10


def import_rate(name):
    return importlib.import_module(name).RATE


@pytest.fixture
def importable_directories(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    Path("site-packages/ratelib").mkdir(parents=True)
    monkeypatch.setattr(sys, "path", [str(tmp_path), str(tmp_path / "site-packages"), *sys.path])


@pytest.mark.slow
def test_modules_and_libraries_that_only_workers_import_are_dependencies(importable_directories, caplog):
    Path("plugin.py").write_text("RATE = 'old'")
    Path("site-packages/ratelib/__init__.py").write_text("from ratelib.table import RATE")
    Path("site-packages/ratelib/table.py").write_text("RATE = open('rates/old').read()")
    conf = SINGLE_ATTEMPT | {"mapfold.workers": 1}

    def import_library():
        import ratelib

        return ratelib.RATE

    def upgrade_library():
        Path("site-packages/ratelib/table.py").write_text("RATE = 'upgraded'")

    with mapfold.warm_workers():
        # The attempts that are checked below find the library already loaded.
        Job(mapper=make_mapper(import_library), conf=conf).run("in.txt")
        assert run_and_resume(make_mapper(import_library), rewrite_rate, conf) == (["new"], 0)
        assert "rates/old has changed" in caplog.text
        assert run_and_resume(make_mapper(import_library), upgrade_library, conf) == (["upgraded"], 0)
        mapper = make_mapper(lambda: import_rate("plugin"))
        assert run_and_resume(mapper, lambda: None, conf) == (["old"], 1)
        assert run_and_resume(mapper, lambda: Path("plugin.py").write_text("RATE = 'new'"), conf) == (["new"], 0)


@pytest.mark.slow
def test_a_module_that_changes_during_the_run_fails_the_job(importable_directories):
    Path("plugin.py").write_text("RATE = 'old'")
    Path("in.txt").write_text("one\ntwo\n")

    def import_and_edit():
        rate = import_rate("plugin")
        Path("plugin.py").write_text("RATE = 'new'")
        return rate

    with pytest.raises(JobFailed, match=r"plugin\.py changed during the run"):
        Job(mapper=make_mapper(import_and_edit), conf={SPLIT_SIZE: 2, "mapfold.workers": 1}).run("in.txt")


@pytest.mark.slow
def test_maps_that_imported_a_native_library_run_again(inline_backend, importable_directories, caplog):
    Path("site-packages/ratelib/__init__.py").write_text("RATE = 'old'")
    Path("site-packages/ratelib/_reader" + importlib.machinery.EXTENSION_SUFFIXES[0]).touch()

    def import_library():
        import ratelib

        return ratelib.RATE

    assert run_and_resume(make_mapper(import_library), lambda: None) == (["old"], 0)
    assert "native library ratelib" in caplog.text
    del sys.modules["ratelib"]
