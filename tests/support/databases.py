"""Fixtures that provide an empty database. A test module loads them with `pytest_plugins = ["databases"]`.

Test modules also import it, which is too early for assertion rewriting: PYTEST_DONT_REWRITE
"""

import os
from uuid import uuid4

import pytest
import sqlalchemy as sa

from commit_assertions import clean_all_runs
from helpers import SINGLE_ATTEMPT, ListInputFormat
from mapfold import Configuration, DBInputFormat, DBOutputFormat, Job

NO_SNAPSHOT = {"mapfold.sql.input.snapshot": False}
POSTGRES = pytest.param("postgres", marks=pytest.mark.servers)
MARIADB = pytest.param("mariadb", marks=pytest.mark.servers)
WITHOUT_MARIADB = pytest.mark.parametrize("db", ["sqlite", POSTGRES], indirect=True)


class DatabaseClient:
    """A test database at `url`. A call executes SQL statements and returns the rows of the last statement."""

    def __init__(self, url):
        self.url = url
        self.is_sqlite = url.startswith("sqlite")
        self.is_mariadb = url.startswith("mysql")
        options = {"sql_mode": "ANSI_QUOTES,STRICT_ALL_TABLES"} if self.is_mariadb else {}
        self.engine = sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT", connect_args=options)

    def __call__(self, *statements, rows=None):
        with self.engine.connect() as connection:
            for statement in statements:
                result = connection.execute(sa.text(statement), rows)
            return list(map(tuple, result)) if result.returns_rows else None

    def list_tables(self):
        return sorted(sa.inspect(self.engine).get_table_names())

    def read_records(self, *table, maps=3, **options):
        """Read in up to `maps` splits. Only PostgreSQL has more than one under a snapshot."""
        input_format = DBInputFormat(*table, **options)
        conf = Configuration({"mapreduce.job.maps": maps} | (NO_SNAPSHOT if self.is_sqlite or self.is_mariadb else {}))
        splits = input_format.splits([self.url], conf)
        try:
            return [record for split in splits for record in input_format.reader(split, conf)]
        finally:
            splits[0].release()

    def write_pairs(self, pairs, table="t", *, overwrite=False, job_options=(), **options):
        """Run a map-only job that writes `pairs` to `table`, two per task, and return its result."""
        settings = {"reducers": 0, "conf": SINGLE_ATTEMPT, **dict(job_options)}
        job = Job(input_format=ListInputFormat(pairs, 2), output_format=DBOutputFormat(table, **options), **settings)
        return job.run("input", self.url, overwrite=overwrite)


@pytest.fixture
def sqlite(tmp_path):
    path = tmp_path / "données 1.db"
    path.touch()
    return DatabaseClient(f"sqlite:///{path}")


@pytest.fixture
def postgres():
    server = DatabaseClient(os.environ["MAPFOLD_TEST_POSTGRES"])
    name = f"test_{uuid4().hex}"
    server(f"CREATE DATABASE {name}")
    yield DatabaseClient(server.engine.url.set(database=name).render_as_string(hide_password=False))
    server(f"DROP DATABASE {name}")  # Fails if a connection was left open.


@pytest.fixture
def mariadb():
    server_url = os.environ["MAPFOLD_TEST_MARIADB"]
    options = "ssl_disabled=true"  # Preparing TLS takes longer than the rest of a connection.
    server = DatabaseClient(f"{server_url}/?{options}")
    name = f"test_{uuid4().hex}"
    server(f"CREATE DATABASE {name}")
    yield DatabaseClient(f"{server_url}/{name}?{options}")
    server(f"DROP DATABASE {name}")


@pytest.fixture(params=["sqlite", POSTGRES, MARIADB])
def db(request, isolated_scratch_directory):
    yield request.getfixturevalue(request.param)
    clean_all_runs()
    assert not list(isolated_scratch_directory.rglob("*.staged-rows"))
