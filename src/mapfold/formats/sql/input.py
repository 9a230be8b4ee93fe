"""Read a table or a query, split by key range."""

import logging
import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import pairwise, repeat
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import get_worker_count
from mapfold.conf.settings import MAPS
from mapfold.conf.settings import sql as settings
from mapfold.errors import InputError, ValidationError
from mapfold.formats.input import InputFormat, RecordReader, Split
from mapfold.formats.sql.database import SqlDatabase
from mapfold.formats.sql.query_builder import KeyBounds, SqlQueryBuilder
from mapfold.formats.sql.sessions import is_mysql
from mapfold.formats.sql.snapshots import DatabaseSnapshot, begin_snapshot, retain_snapshot
from mapfold.formats.sql.table_dependencies import find_identifiers
from mapfold.formats.sql.type_mapping import shorten_float32_fields, to_sortable_keys
from mapfold.records.batch import ObjectBatch

_SPLITS_PER_WORKER = 4
_MIN_SPLIT_ROWS = 50_000
_MAX_FETCH_ROWS = 1000
_SAMPLE_STEP = 64
_FIELD_OVERHEAD_BYTES = 64

logger = logging.getLogger(__name__)


class _SqlKeyRange(NamedTuple):
    """The `row_count` rows of one split, from `first_row_index`. `bounds` is None for NULL keys or an unsplit input."""

    first_row_index: int
    row_count: int
    bounds: KeyBounds | None


@dataclass(frozen=True, kw_only=True)
class SqlRangeSplit(Split):
    """The rows within `bounds` (see `SqlQueryBuilder.build_range_query`) if `is_range`, and otherwise all rows.

    `start` is the index of the first row. `length` is always 0, because a length would be counted as bytes, and would
    reorder the part files of a map-only job.
    """

    database: SqlDatabase
    query_builder: SqlQueryBuilder
    is_range: bool
    snapshot: DatabaseSnapshot | None
    bounds: KeyBounds | None = None
    row_count: int = 0

    def release(self) -> None:
        if self.snapshot:
            self.snapshot.release()

    def files(self) -> Sequence[str]:
        """Return the URI of each table that the split may read."""
        if self.query_builder.query:
            return list(map(self.database.get_table_uri, find_identifiers(self.query_builder.query)))
        return [self.path]


class DBInputFormat(InputFormat):
    """Read a table or query from each input database, as (key, {column: value}) records in key order.

    Args:
        table: A table or view, as `name` or `schema.name`.
        query: A `SELECT`, instead of a table. With neither, all five come from the `mapreduce.jdbc.input` settings.
        columns: The columns of each dict. By default all.
        where: A SQL condition that rows must meet.
        key: The column, or columns, by which rows are ordered and split. By default the table's primary key.
            Without a key there is one split, and a record's key is its row index.

    >>> input_format = DBInputFormat("orders", columns=["city", "total"], where="total > 0")
    """

    has_variable_splits = True

    def __init__(
        self,
        table: str | None = None,
        *,
        query: str | None = None,
        columns: str | Sequence[str] = (),
        where: str | None = None,
        key: str | Sequence[str] = (),
    ) -> None:
        columns = [columns] if isinstance(columns, str) else list(columns)
        key = [key] if isinstance(key, str) else list(key)
        self._query_builder = SqlQueryBuilder(table, query, columns, where, key)

    def splits(self, inputs: Sequence[Any], conf: Configuration) -> list[SqlRangeSplit]:
        query_builder = self._resolve_query_builder(conf)
        splits: list[SqlRangeSplit] = []
        with ExitStack() as rollback_stack:
            for location in inputs:
                splits += _plan_splits(SqlDatabase.from_location(location, conf), query_builder, conf)
                rollback_stack.callback(splits[-1].release)
            rollback_stack.pop_all()
        return splits

    def reader(self, split: Split, conf: Configuration) -> RecordReader:
        assert isinstance(split, SqlRangeSplit)
        return _SqlRangeReader(split if settings.INPUT_SNAPSHOT.get_value(conf) else replace(split, snapshot=None))

    def _resolve_query_builder(self, conf: Configuration) -> SqlQueryBuilder:
        """Return the constructor's query, or the query in `conf` if the constructor got neither a table nor a query."""
        builder = self._query_builder
        if not (builder.table or builder.query):
            builder = SqlQueryBuilder(
                settings.INPUT_TABLE.get_value(conf),
                settings.INPUT_QUERY.get_value(conf),
                builder.columns or settings.INPUT_COLUMNS.get_value(conf) or (),
                builder.where or settings.INPUT_CONDITIONS.get_value(conf),
                builder.key or settings.INPUT_KEY.get_value(conf) or (),
            )
        if bool(builder.table) == bool(builder.query):
            raise ValidationError(
                f"a SQL input needs either a table ({settings.INPUT_TABLE.name}) "
                f"or a query ({settings.INPUT_QUERY.name})"
            )
        return builder


def _plan_splits(database: SqlDatabase, query_builder: SqlQueryBuilder, conf: Configuration) -> list[SqlRangeSplit]:
    """Return the splits for reading `query_builder`'s rows from `database`.

    The input is split by key range if the ranges can share a snapshot, or `conf` requires none. Otherwise there is
    one split, because a single statement is always consistent.
    """
    path = database.get_table_uri(query_builder.table or "query")
    requires_snapshot = settings.INPUT_SNAPSHOT.get_value(conf)
    with ExitStack() as connection_stack:
        connection = connection_stack.enter_context(database.connect())
        snapshot_id = None
        if requires_snapshot and connection.dialect.name == "postgresql":
            snapshot_id = begin_snapshot(connection)
        query_builder = query_builder.resolve_defaults(connection)
        is_consistent = snapshot_id is not None or not requires_snapshot
        is_range = query_builder.is_splittable and is_consistent and MAPS.get_value(conf) != 1
        if is_range:
            ranges = list(_compute_key_ranges(connection, query_builder, conf))
        else:  # The count only serves to show progress, and is not worth running a query twice.
            row_count = 0
            if query_builder.table and query_builder.key:
                row_count = connection.execute(query_builder.build_count_query()).one()[0]
            ranges = [_SqlKeyRange(0, row_count, None)]
        snapshot = retain_snapshot(snapshot_id, connection_stack) if snapshot_id else None
    logger.debug(
        "%s: %d split(s), splittable=%s, snapshot=%s", path, len(ranges), query_builder.is_splittable, snapshot_id
    )
    template = SqlRangeSplit(path, database=database, query_builder=query_builder, is_range=is_range, snapshot=snapshot)
    return [
        replace(template, start=start, bounds=bounds, row_count=range_row_count)
        for start, range_row_count, bounds in ranges
    ]


def _compute_key_ranges(
    connection: sa.Connection, query_builder: SqlQueryBuilder, conf: Configuration
) -> Iterator[_SqlKeyRange]:
    """Yield key ranges of `query_builder`'s rows with similar counts, NULL keys first. The outer ranges are open."""
    total_row_count, keyed_row_count = connection.execute(query_builder.build_count_query()).one()
    null_row_count = total_row_count - keyed_row_count
    if null_row_count:
        yield _SqlKeyRange(0, null_row_count, None)
    map_count = MAPS.get_value(conf)
    if map_count:
        rows_per_split = math.ceil(keyed_row_count / map_count)
    else:
        split_count = _SPLITS_PER_WORKER * get_worker_count(conf)
        rows_per_split = max(math.ceil(keyed_row_count / split_count), _MIN_SPLIT_ROWS)
    split_keys_by_rank = {0: None}  # Deduplicated by rank, since only the database knows which keys are equal.
    if keyed_row_count > rows_per_split:
        is_postgresql = connection.dialect.name == "postgresql"
        statement = query_builder.build_split_point_query(rows_per_split, as_text=is_postgresql)
        split_keys_by_rank |= {rank: key for key, rank in connection.execute(statement) if rank}
    for (start, lower_key), (stop, upper_key) in pairwise([*split_keys_by_rank.items(), (keyed_row_count, None)]):
        yield _SqlKeyRange(null_row_count + start, stop - start, (lower_key, upper_key))


class _SqlRangeReader(RecordReader):
    """Streams the rows of `split` from a server-side cursor."""

    def __init__(self, split: SqlRangeSplit) -> None:
        self._split = split
        self._row_index = split.start
        self._row_batches: Generator[Sequence[Any]] | None = None

    def batches(self, size_bytes: int) -> Iterator[ObjectBatch]:
        split = self._split
        query_builder = self._split.query_builder
        key_indices = [query_builder.fetched_columns.index(name) for name in query_builder.key]
        fractional_flags = [name in query_builder.fractional_key_columns for name in query_builder.key]
        self._row_batches = self._fetch_rows(size_bytes)
        float32_indices = [query_builder.fetched_columns.index(name) for name in query_builder.float32_columns]
        for rows in self._row_batches:
            if float32_indices:
                rows = [shorten_float32_fields(row, float32_indices) for row in rows]
            row_indices = np.arange(self._row_index, self._row_index + len(rows))
            key_columns = [list(map(itemgetter(index), rows)) for index in key_indices] or [row_indices.tolist()]
            if key_indices and not split.database.is_sqlite:
                key_columns = list(map(to_sortable_keys, key_columns, fractional_flags, strict=True))
            keys = key_columns[0] if len(key_columns) == 1 else list(zip(*key_columns, strict=True))
            self._row_index += len(rows)
            values = list(map(dict, map(zip, repeat(query_builder.columns), rows)))
            yield ObjectBatch(keys, values, split.path, row_indices)

    def _fetch_rows(self, size_bytes: int) -> Generator[Sequence[Any]]:
        """Yield lists of rows of about `size_bytes`, estimating the row size from the previous fetch."""
        split = self._split
        fetch_row_count = 1
        try:
            with split.database.connect() as connection, ExitStack() as stack:
                if split.snapshot:
                    stack.enter_context(split.snapshot.import_into(connection, split.database))
                elif is_mysql(connection):  # Under READ UNCOMMITTED, not even one statement is consistent.
                    connection.execution_options(isolation_level="REPEATABLE READ")
                if split.is_range:
                    statement = split.query_builder.build_range_query(split.bounds)
                else:
                    statement = split.query_builder.select_all_rows(connection.dialect.name)
                with connection.execution_options(stream_results=True).execute(statement) as result:
                    while rows := result.fetchmany(fetch_row_count):
                        sample = rows[::_SAMPLE_STEP]
                        row_bytes = len(repr(list(map(tuple, sample)))) // len(sample)
                        target_row_count = size_bytes // (row_bytes + _FIELD_OVERHEAD_BYTES * len(rows[0]))
                        fetch_row_count = max(1, min(target_row_count, 4 * fetch_row_count, _MAX_FETCH_ROWS))
                        yield rows
            row_count = self._row_index - split.start
            if split.snapshot and split.is_range and row_count != split.row_count:
                raise ValidationError(
                    f"a split has {row_count} rows, but had {split.row_count} in the same snapshot, so the input "
                    f"depends on a volatile function or a foreign table. "
                    f"Set {MAPS.name}=1 to read the input in one statement"
                )
        except ValueError as error:
            raise InputError(str(error), split.path, self._row_index) from None

    def progress(self) -> float:
        return min((self._row_index - self._split.start) / self._split.row_count, 1) if self._split.row_count > 0 else 0

    def close(self) -> None:
        if self._row_batches is not None:
            self._row_batches.close()
