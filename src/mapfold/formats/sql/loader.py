"""Load staged rows into a table, in one transaction."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass
from enum import Enum, auto
from itertools import repeat
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from mapfold.conf.settings import sql as settings
from mapfold.errors import ValidationError, truncated_repr
from mapfold.formats.sql import mysql_tables
from mapfold.formats.sql.column_types import ColumnType, read_column_types
from mapfold.formats.sql.conversion import SqlColumnConverter
from mapfold.formats.sql.database import SqlDatabase, split_table_name
from mapfold.formats.sql.sessions import enable_strict_mode, is_mysql
from mapfold.formats.sql.type_mapping import ValueType, find_value_types, infer_sql_type, to_python_values
from mapfold.formats.tables.row_mapping import describe_column_mismatch

ColumnBlock = Mapping[str, pa.Array]
CommitRecorder = Callable[[sa.Connection], AbstractContextManager[None]]

logger = logging.getLogger(__name__)


class SaveMode(Enum):
    """The behaviour of a load into a table that already has rows."""

    ERROR_IF_NOT_EMPTY = auto()
    APPEND = auto()
    OVERWRITE = auto()


@dataclass(frozen=True)
class TargetTable:
    """The output `table` in `database`, and the `save_mode` that applies to its existing rows."""

    database: SqlDatabase
    table: str
    save_mode: SaveMode

    def __str__(self) -> str:
        return f"the table {self.database.get_table_uri(self.table)}"

    def validate_columns(self, connection: sa.Connection, names: Iterable[str]) -> dict[str, ColumnType] | None:
        """Return the table's column types, or None for a missing table.

        Raise unless the columns `names` can be loaded.
        """
        inspector = sa.inspect(connection)
        name, schema = split_table_name(self.table)
        if not inspector.has_table(name, schema):
            return None
        if is_mysql(connection):
            mysql_tables.check_transactional(connection, self.table)
        column_types = read_column_types(connection, self.table)
        if self.save_mode is not SaveMode.APPEND and self.has_rows(connection):
            if self.save_mode is SaveMode.ERROR_IF_NOT_EMPTY:
                raise FileExistsError(
                    f"{self} already has rows. Overwrite the table, or set {settings.APPEND.name}=true"
                )
            if is_mysql(connection):
                referring_table = mysql_tables.find_referring_table(connection, self.table)
            else:
                referring_table = _find_referring_table(inspector, name, schema)
            if referring_table:  # Its rows would be deleted too, or orphaned.
                raise FileExistsError(f"{self} is never overwritten, since {referring_table!r} has a foreign key to it")
        missing_names = [name for name in names if name not in column_types]
        if missing_names:
            raise ValidationError(
                f"{self} has no column {missing_names[0]!r}, only {truncated_repr(list(column_types))}. "
                f"{settings.OUTPUT_COLUMNS.name} names the columns to fill"
            )
        return column_types

    def load_rows(self, read_blocks: Callable[[], Iterable[ColumnBlock]], record_commit: CommitRecorder | None) -> None:
        """Insert the staged rows in one transaction, inside the context manager from `record_commit`, if any.

        `read_blocks` is called to infer the types, and again, with the table locked, to insert the rows.
        """
        value_types = _collect_value_types(read_blocks())
        with self.database.connect() as connection, ExitStack() as rollback_stack:
            # If two jobs find the table empty, only one may commit.
            if self.database.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")  # The driver would begin only after CREATE.
            else:
                connection.execution_options(isolation_level="SERIALIZABLE")
            if is_mysql(connection):
                enable_strict_mode(connection)
                mysql_tables.lock_table_name(connection, self.table)
            column_types = self.validate_columns(connection, value_types)
            is_new_table = column_types is None
            if column_types is None and not value_types:  # With no rows, the types could only be guessed.
                return
            if column_types is None:
                self._create_table(connection, value_types, read_blocks)
                if is_mysql(connection):
                    rollback_stack.callback(self._drop_table_if_empty, connection)
                column_types = read_column_types(connection, self.table)
            if self.save_mode is SaveMode.OVERWRITE and not is_new_table:
                connection.execute(self._define_table().delete())
            with record_commit(connection) if record_commit else nullcontext():
                self._insert_rows(connection, read_blocks(), value_types, column_types)
                connection.commit()
            rollback_stack.pop_all()

    def has_rows(self, connection: sa.Connection) -> bool:
        is_present = sa.inspect(connection).has_table(*split_table_name(self.table))
        return is_present and bool(connection.scalar(sa.select(1).select_from(self._define_table()).limit(1)))

    def _insert_rows(
        self,
        connection: sa.Connection,
        blocks: Iterable[ColumnBlock],
        value_types: Mapping[str, Set[ValueType]],
        column_types: Mapping[str, ColumnType],
    ) -> None:
        dialect = connection.dialect.name
        converters = {
            name: SqlColumnConverter(name, column_types[name], value_types[name], dialect) for name in value_types
        }
        # With no types there are no casts, which could truncate a value.
        keys = [f"c{index}" for index in range(len(converters))]
        insert_statement = self._define_table(
            *(sa.Column(name, key=key) for name, key in zip(converters, keys, strict=True))
        ).insert()
        for block in blocks:
            columns = [converters[name].convert_values(to_python_values(block[name])) for name in converters]
            connection.execute(insert_statement, list(map(dict, map(zip, repeat(keys), zip(*columns, strict=True)))))

    def _create_table(
        self,
        connection: sa.Connection,
        value_types: Mapping[str, Set[ValueType]],
        read_blocks: Callable[[], Iterable[ColumnBlock]],
    ) -> None:
        """Create the table, with a column type that stores each column's `value_types` exactly."""
        sql_types = {name: infer_sql_type(name, column_value_types) for name, column_value_types in value_types.items()}
        logger.debug("creating %s with %d columns", self, len(sql_types))
        max_name_bytes = connection.dialect.max_identifier_length
        for name in [split_table_name(self.table)[0], *sql_types]:
            if len(name.encode()) > max_name_bytes:
                raise ValidationError(
                    f"the name {truncated_repr(name)} is over the database's limit of {max_name_bytes} bytes"
                )
        options = {}
        if is_mysql(connection):
            options = mysql_tables.TABLE_OPTIONS
            for name, portable_type in sql_types.items():
                sql_types[name] = mysql_tables.select_column_type(portable_type, _iter_values(read_blocks, name))
        self._define_table(*map(sa.Column, sql_types, sql_types.values(), strict=True), **options).create(connection)

    def _drop_table_if_empty(self, connection: sa.Connection) -> None:
        """Roll back `connection`, and drop the table if empty, since MySQL does not roll back CREATE TABLE."""
        with suppress(sa.exc.SQLAlchemyError):  # The load's own error is the one to report.
            connection.rollback()
            if not self.has_rows(connection):
                self._define_table().drop(connection)

    def _define_table(self, *columns: sa.Column[object], **options: Any) -> sa.Table:
        name, schema = split_table_name(self.table)
        return sa.Table(name, sa.MetaData(), *columns, schema=schema, **options)


def _iter_values(read_blocks: Callable[[], Iterable[ColumnBlock]], column_name: str) -> Iterator[Any]:
    for block in read_blocks():
        yield from (value for value in to_python_values(block[column_name]) if value is not None)


def _collect_value_types(blocks: Iterable[ColumnBlock]) -> dict[str, set[ValueType]]:
    """Return the value types of each column in `blocks`. Raise if the blocks have different columns."""
    value_types: dict[str, set[ValueType]] = {}
    for block in blocks:
        if value_types and block.keys() != value_types.keys():
            raise ValidationError(describe_column_mismatch(block, value_types))
        for name, column in block.items():
            value_types.setdefault(name, set()).update(find_value_types(name, column))
    return value_types


def _find_referring_table(inspector: sa.Inspector, name: str, schema: str | None) -> str | None:
    """Return another table that has a foreign key to the table `name` in `schema`, or None."""
    default_schema = inspector.default_schema_name
    target = schema or default_schema, name.lower()
    for other_schema in inspector.get_schema_names():
        for (_, other_table), foreign_keys in inspector.get_multi_foreign_keys(other_schema).items():
            referred_tables = [
                (key["referred_schema"] or default_schema, key["referred_table"].lower()) for key in foreign_keys
            ]
            if target in referred_tables and (other_schema, other_table.lower()) != target:
                return other_table
    return None
