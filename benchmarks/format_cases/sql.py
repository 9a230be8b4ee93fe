"""A SQLite table, beside SQLAlchemy Core alone."""

from contextlib import closing

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from format_cases import read_splits
from mapfold import Configuration
from mapfold.formats.output import Output
from mapfold.formats.sql.input import DBInputFormat
from mapfold.formats.sql.output import DBOutputFormat
from mapfold.records.batch import Batch

ROW_BYTES = 100
BATCH_ROWS = 10_000
TABLE = sa.Table(
    "t",
    sa.MetaData(),
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", sa.Text),
    sa.Column("price", sa.Double),
    sa.Column("note", sa.Text),
)


def make_rows(megabytes):
    rng = np.random.default_rng(0)
    prices = rng.random(BATCH_ROWS)
    names = pa.array([f"user-{number:09}" for number in rng.integers(10**9, size=BATCH_ROWS)])
    notes = pa.array([rng.bytes(35).hex() for _ in range(BATCH_ROWS)])
    return [
        pa.StructArray.from_arrays([np.arange(start, start + BATCH_ROWS), names, prices, notes], TABLE.columns.keys())
        for start in range(0, int(megabytes * 1e6 / ROW_BYTES), BATCH_ROWS)
    ]


def create_table(path):
    engine = sa.create_engine(f"sqlite:///{path}", poolclass=sa.NullPool)
    TABLE.create(engine)
    return engine


def insert_rows(path, blocks):
    with create_table(path).begin() as connection:
        return sum(connection.execute(TABLE.insert(), block.to_pylist()).rowcount for block in blocks)


def prepare_read(directory, megabytes):
    path = directory / "in.db"
    insert_rows(path, make_rows(megabytes))

    def run_baseline(output_path):
        with sa.create_engine(f"sqlite:///{path}", poolclass=sa.NullPool).connect() as connection:
            result = connection.execution_options(stream_results=True).execute(TABLE.select().order_by("id"))
            names = list(result.keys())
            return sum(len([dict(zip(names, row)) for row in rows]) for rows in result.partitions(1000))  # noqa: B905

    return lambda output_path: read_splits(DBInputFormat("t"), path), run_baseline


def prepare_write(directory, megabytes):
    blocks = make_rows(megabytes)

    def run_mapfold(output_path):
        create_table(output_path / "out.db")
        output_format = DBOutputFormat("t")
        conf = Configuration()
        committer = output_format.committer(Output(str(output_path / "out.db"), "benchmark"), conf)
        committer.setup_job()
        try:
            with closing(
                output_format.writer(committer.setup_task("r_0", output_path) / "part-r-00000", conf)
            ) as writer:
                for block in blocks:
                    writer.write_batch(Batch(pa.nulls(len(block)), block))
            committer.commit_task("r_0")
            committer.commit_job()
        finally:
            committer.abort_job()
        return sum(map(len, blocks))

    return run_mapfold, lambda output_path: insert_rows(output_path / "out.db", blocks)


CASES = {"sql-read": prepare_read, "sql-write": prepare_write}
