"""A SQL input is read from one consistent snapshot, and each row is read once."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import mapfold
from databases import NO_SNAPSHOT, DatabaseClient
from helpers import SINGLE_ATTEMPT, sum_counts
from mapfold import Configuration, DBInputFormat, DBOutputFormat, Job, JobFailed
from mapfold.driver.rerun import rerun_task
from mapfold.history.store import HistoryStore
from mapfold.ids import TaskId

pytestmark = pytest.mark.usefixtures("inline_backend")
pytest_plugins = ["databases"]

THREE_MAPS = {"mapreduce.job.maps": 3, "mapfold.workers": 1}
IDLE_TRANSACTIONS_QUERY = (
    "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND state = 'idle in transaction'"
)


def create_accounts(db):
    db("CREATE TABLE accounts (id INT PRIMARY KEY, cents INT)")
    db("INSERT INTO accounts VALUES " + ", ".join(f"({account_id}, 100)" for account_id in range(30)))


def test_a_transfer_during_the_job_does_not_change_the_total(db):
    create_accounts(db)
    if db.is_sqlite:
        db("PRAGMA journal_mode=WAL")
    url = db.url

    def transfer_and_read(account_id, row):
        if account_id == 1:
            DatabaseClient(url)("UPDATE accounts SET cents = CASE id WHEN 0 THEN 50 ELSE 150 END WHERE id IN (0, 29)")
        yield "total", row["cents"]

    job = Job(input_format=DBInputFormat("accounts"), mapper=transfer_and_read, reducer=sum_counts, conf=THREE_MAPS)
    result = job.run(url)
    assert db("SELECT cents FROM accounts WHERE id = 29") == [(150,)]
    assert list(result.read()) == [("total", 3000)]
    assert result.steps[0].maps == (1 if db.is_sqlite or db.is_mariadb else 3)


@pytest.mark.servers
def test_a_retry_reads_the_same_snapshot_which_ends_with_the_job(postgres):
    create_accounts(postgres)
    url = postgres.url

    def delete_and_fail_once(account_id, row):
        if account_id == 15 and not mapfold.context().attempt:
            DatabaseClient(url)("DELETE FROM accounts")
            raise OSError("once")
        yield "total", row["cents"]

    job = Job(input_format=DBInputFormat("accounts"), mapper=delete_and_fail_once, reducer=sum_counts, conf=THREE_MAPS)
    result = job.run(url)
    assert (result.steps[0].failed_attempts, list(result.read())) == (1, [("total", 3000)])
    assert postgres(IDLE_TRANSACTIONS_QUERY) == []


def wait_until_session_blocks(url):
    while not DatabaseClient(url)(
        "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    ):
        pass


@pytest.mark.servers
def test_a_read_that_is_blocked_by_ddl_fails_instead_of_deadlocking(postgres, monkeypatch):
    monkeypatch.setattr("mapfold.formats.sql.snapshots._LOCK_TIMEOUT_MS", 10)
    create_accounts(postgres)
    input_format = DBInputFormat("accounts")
    conf = Configuration(THREE_MAPS)
    with ThreadPoolExecutor() as pool:
        splits = input_format.splits([postgres.url], conf)
        try:
            pool.submit(postgres, "ALTER TABLE accounts ADD note TEXT")
            wait_until_session_blocks(postgres.url)
            with pytest.raises(OSError, match="is waiting for this job's snapshot"):
                list(input_format.reader(splits[0], conf))
        finally:
            splits[0].release()


@pytest.mark.servers
def test_the_snapshot_ends_before_rows_are_loaded_into_the_same_database(postgres):
    create_accounts(postgres)
    postgres(
        "CREATE FUNCTION count_snapshots() RETURNS bigint LANGUAGE sql"
        f" AS $$ SELECT count(*) FROM ({IDLE_TRANSACTIONS_QUERY}) AS sessions $$",
        'CREATE TABLE totals ("key" TEXT, value INT, snapshot_count INT DEFAULT count_snapshots())',
    )
    job = Job(
        input_format=DBInputFormat("accounts"),
        mapper=lambda account_id, row: [("total", row["cents"])],
        reducer=sum_counts,
        output_format=DBOutputFormat("totals"),
        conf=THREE_MAPS,
    )
    job.run(postgres.url, postgres.url)
    assert postgres("SELECT * FROM totals") == [("total", 3000, 0)]


@pytest.mark.servers
def test_a_lost_snapshot_fails_the_job_and_a_rerun_requires_no_snapshot(postgres):
    create_accounts(postgres)
    url = postgres.url
    input_format = DBInputFormat("accounts")
    conf = Configuration(THREE_MAPS)
    splits = input_format.splits([url], conf)
    postgres(f"SELECT pg_terminate_backend(pid, 10000) FROM ({IDLE_TRANSACTIONS_QUERY}) AS sessions")
    with pytest.raises(OSError, match="cannot import the job's snapshot"):
        list(input_format.reader(splits[0], conf))
    splits[0].release()

    with pytest.raises(JobFailed) as exc_info:
        Job(input_format=input_format, mapper=lambda key, row: [(1 / key, 1)], conf=THREE_MAPS | SINGLE_ATTEMPT).run(
            url
        )
    assert postgres(IDLE_TRANSACTIONS_QUERY) == []
    assert (
        "ZeroDivisionError" in rerun_task(HistoryStore.from_conf(conf), exc_info.value.job_id, TaskId("map", 0)).error
    )


@pytest.mark.servers
def test_a_query_that_selects_other_rows_each_time_runs_once(postgres):
    create_accounts(postgres)
    postgres("CREATE VIEW sample AS SELECT * FROM accounts WHERE random() < 0.9")
    for input_format in (
        DBInputFormat("accounts", where="random() < 0.9"),
        DBInputFormat(query="SELECT * FROM accounts LIMIT 20", key="id"),
        DBInputFormat(query="SELECT * FROM Sample", key="id"),
    ):
        [split] = input_format.splits([postgres.url], Configuration(THREE_MAPS))
        split.release()


@pytest.mark.servers
def test_rows_outside_the_snapshot_fail_the_split(postgres):
    create_accounts(postgres)
    postgres("CREATE SEQUENCE threshold")  # A sequence is not transactional.
    input_format = DBInputFormat("accounts", where="id >= (SELECT last_value FROM threshold)")
    conf = Configuration(THREE_MAPS)
    splits = input_format.splits([postgres.url], conf)
    postgres("SELECT setval('threshold', 5)")
    with pytest.raises(mapfold.InputError, match="has 6 rows, but had 10"):
        list(input_format.reader(splits[0], conf))
    splits[0].release()


@pytest.mark.servers
@pytest.mark.parametrize(
    ("key_type", "keys"),
    [
        ("ENUM('new', 'open', 'done', 'archived')", ["new", "open", "done", "archived"]),
        ("SET('z', 'a')", ["z", "a", "z,a"]),
        ("FLOAT", [0.1, 16777216, 16777218]),
        ("TEXT COLLATE utf8mb4_general_ci", ["x" * 2000 + suffix for suffix in "cbBa"]),
    ],
)
def test_a_mariadb_key_whose_order_and_comparison_disagree_reads_each_row_once(mariadb, key_type, keys):
    mariadb(f"CREATE TABLE t (k {key_type}, id INT)")
    mariadb("INSERT INTO t VALUES (:k, :id)", rows=[{"k": key, "id": index} for index, key in enumerate(keys * 3)])
    assert sorted(row["id"] for _, row in mariadb.read_records("t", key="k", maps=4)) == list(range(3 * len(keys)))


def test_a_sqlite_view_of_mixed_affinities_reads_each_row_once(sqlite):
    sqlite("CREATE TABLE numbers (id INTEGER)", "CREATE TABLE texts (id TEXT)")
    sqlite("CREATE VIEW everything AS SELECT id FROM numbers UNION ALL SELECT id FROM texts")
    sqlite("INSERT INTO numbers VALUES (:id)", rows=[{"id": index} for index in range(20)])
    sqlite("INSERT INTO texts VALUES (:id)", rows=[{"id": index} for index in range(100, 120)])
    keys = [int(key) for key, _ in sqlite.read_records("everything", key="id", maps=8)]
    assert keys == [*range(20), *range(100, 120)]


@pytest.mark.slow
def test_without_a_snapshot_a_table_is_read_in_parallel(db):
    create_accounts(db)
    result = Job(input_format=DBInputFormat("accounts"), conf=THREE_MAPS | NO_SNAPSHOT).run(db.url)
    assert (result.steps[0].maps, [key for key, _ in result.read()]) == (3, list(range(30)))


@pytest.mark.servers
def test_a_check_reads_its_sample_from_a_snapshot_and_releases_the_snapshot(postgres):
    create_accounts(postgres)
    report = Job(input_format=DBInputFormat("accounts"), conf=THREE_MAPS).check(postgres.url)
    assert (report.ok, report.records, postgres(IDLE_TRANSACTIONS_QUERY)) == (True, 30, [])
