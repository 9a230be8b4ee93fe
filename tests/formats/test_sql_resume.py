"""However an append is interrupted, a resumed run leaves its rows in the table once."""

import os
import shutil
import signal
from uuid import uuid4

import pytest
import sqlalchemy as sa

import helpers
from helpers import sum_counts, tokenize_line
from mapfold import Input, Job

pytestmark = pytest.mark.usefixtures("inline_backend")
pytest_plugins = ["databases"]

APPEND_CONF = {
    "mapreduce.job.outputformat.class": "sql",
    "mapreduce.jdbc.output.table.name": "t",
    "mapfold.sql.append": True,
}
EXPECTED_ROWS = [("a", 1), ("b", 1), ("old", 0)]
# Sends itself a signal around the commit that adds the rows.
INTERRUPTED_JOB = f"""
    import os, sys, threading
    sys.path.insert(0, {os.path.dirname(helpers.__file__)!r})
    import sqlalchemy as sa
    import mapfold.driver.handle
    from inline_backend import InlineBackend
    from helpers import sum_counts, tokenize_line
    from mapfold.driver.event_queue import EventQueue
    from mapfold.scheduler.events import KillRequested

    source, url, signal_timing, signal_number = sys.argv[1:]
    commit = sa.Connection.commit
    put_report = EventQueue.put
    kill_requested = threading.Event()

    def put_and_notify(event_queue, report):
        put_report(event_queue, report)
        if isinstance(report.event, KillRequested):
            kill_requested.set()

    def commit_with_signal(connection):
        if not connection.info.pop("has_inserted", False):
            return commit(connection)
        if signal_timing == "after":
            commit(connection)
        os.kill(os.getpid(), int(signal_number))
        kill_requested.wait()
        commit(connection)

    @sa.event.listens_for(sa.Engine, "before_cursor_execute")
    def record_insert(connection, cursor, statement, *args):
        if statement.startswith("INSERT INTO t "):
            connection.info["has_inserted"] = True

    sa.Connection.commit = commit_with_signal
    EventQueue.put = put_and_notify
    mapfold.driver.handle.start_backend = InlineBackend
    mapfold.Job(mapper=tokenize_line, reducer=sum_counts, conf={APPEND_CONF!r}).run(source, url)
"""


class SimulatedInterrupt(BaseException):
    """Aborts a load, and bypasses the handlers for `Exception`."""


def create_table(db):
    db('CREATE TABLE t ("key" TEXT, value INT)', "INSERT INTO t VALUES ('old', 0)")


def read_rows(db):
    return db("SELECT * FROM t ORDER BY 1")


def append_words(job_input, url, **options):
    return Job(mapper=tokenize_line, reducer=sum_counts, conf=APPEND_CONF).run(job_input, url, **options)


def interrupt_append(monkeypatch, job_input, url, is_committed):
    """Stop an append at its commit, as a lost connection does: the outcome is unknown to the driver."""
    commit = sa.Connection.commit

    def commit_and_disconnect(connection):
        is_load = connection.dialect.name != "postgresql" or connection.scalar(
            sa.text("SELECT txid_current_if_assigned()")
        )
        if is_committed or not is_load:
            commit(connection)
        if is_load:
            connection.invalidate()
            raise SimulatedInterrupt

    with monkeypatch.context() as patch, pytest.raises(SimulatedInterrupt):
        patch.setattr(sa.Connection, "commit", commit_and_disconnect)
        append_words(job_input, url)


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize(
    ("signal_timing", "signal_name"), [("before", "SIGTERM"), ("before", "SIGKILL"), ("after", "SIGKILL")]
)
def test_a_signal_during_the_commit_appends_once(
    sqlite, write_file, run_python, isolated_scratch_directory, signal_timing, signal_name
):
    create_table(sqlite)
    input_path = write_file("a b")
    signal_number = signal.Signals[signal_name].value
    process = run_python(input_path, sqlite.url, signal_timing, signal_number, script=INTERRUPTED_JOB)
    assert process.returncode in (-signal_number, 128 + signal_number), process.stderr
    for scratch_directory in isolated_scratch_directory.iterdir():
        shutil.rmtree(scratch_directory)
    append_words(input_path, sqlite.url, resume=True)
    assert (read_rows(sqlite), sqlite.list_tables()) == (EXPECTED_ROWS, ["t"])


@pytest.mark.slow
@pytest.mark.parametrize("is_committed", [False, True])
def test_resume_queries_the_database_for_the_commit_outcome(db, write_file, monkeypatch, is_committed):
    create_table(db)
    input_path = write_file("a b")
    interrupt_append(monkeypatch, input_path, db.url, is_committed)
    assert read_rows(db) == (EXPECTED_ROWS if is_committed else [("old", 0)])
    append_words(input_path, db.url, resume=True)
    assert (read_rows(db), db.list_tables()) == (EXPECTED_ROWS, ["t"])


@pytest.mark.slow
def test_a_finished_append_is_repeated_only_without_resume(sqlite, write_file):
    create_table(sqlite)
    input_path = write_file("a b")
    append_words(input_path, sqlite.url, resume=True)
    with pytest.raises(FileExistsError, match="has already appended its rows"):
        append_words(input_path, sqlite.url, resume=True)
    append_words(input_path, sqlite.url)
    append_words(write_file("c", "other.txt"), sqlite.url, resume=True)
    assert [word for word, _ in read_rows(sqlite)] == ["a", "a", "b", "b", "c", "old"]
    sqlite("DELETE FROM t")
    append_words(input_path, sqlite.url, resume=True)
    assert read_rows(sqlite) == [("a", 1), ("b", 1)]


@pytest.mark.slow
def test_an_ambiguous_resume_neither_repeats_nor_omits_rows(sqlite, monkeypatch):
    create_table(sqlite)
    interrupt_append(monkeypatch, Input(values=["a b"]), sqlite.url, is_committed=True)
    with pytest.raises(FileExistsError, match="has already appended its rows"):
        append_words(Input(values=["a b"]), sqlite.url, resume=True)
    assert (read_rows(sqlite), sqlite.list_tables()) == (EXPECTED_ROWS, ["t"])
    Job(conf=APPEND_CONF).run(Input(pairs=[("another job", 1)]), sqlite.url)
    with pytest.raises(FileExistsError, match="has already appended its rows"):
        append_words(Input(values=["a b"]), sqlite.url, resume=True)
    append_words(Input(values=["c"]), sqlite.url)
    append_words(Input(values=["d"]), sqlite.url, resume=True)
    assert [word for word, _ in read_rows(sqlite)] == ["a", "another job", "b", "c", "d", "old"]


@pytest.mark.servers
def test_without_the_create_privilege_an_unknown_outcome_is_not_resumed(mariadb, write_file, monkeypatch):
    create_table(mariadb)
    user_name = uuid4().hex
    mariadb(f"GRANT SELECT, INSERT ON t TO '{user_name}'@'127.0.0.1' IDENTIFIED BY 'dummy'")
    url = mariadb.engine.url.set(username=user_name, password="dummy").render_as_string(hide_password=False)
    input_path = write_file("a b")
    interrupt_append(monkeypatch, input_path, url, is_committed=True)
    with pytest.raises(FileExistsError, match="probably contains its rows"):
        append_words(input_path, url, resume=True)
    assert read_rows(mariadb) == EXPECTED_ROWS
