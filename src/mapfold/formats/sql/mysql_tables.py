"""Load helpers for MySQL, where DDL commits implicitly and not every storage engine can roll back."""

import hashlib
from collections.abc import Iterable
from datetime import timedelta
from decimal import Decimal
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from mapfold.errors import ValidationError
from mapfold.formats.sql.database import split_table_name
from mapfold.formats.sql.table_dependencies import find_identifiers
from mapfold.formats.sql.type_mapping import SqlType

# A binary collation keeps keys that differ in case or accents apart.
TABLE_OPTIONS: dict[str, Any] = {
    f"{dialect}_{option}": value
    for dialect in ("mysql", "mariadb")
    for option, value in {"engine": "InnoDB", "charset": "utf8mb4", "collate": "utf8mb4_bin"}.items()
}

_MAX_DECIMAL_DIGITS = 65
_MAX_DECIMAL_SCALE = 30
_MAX_TIME = timedelta(hours=838, minutes=59, seconds=59)
_LOCK_TIMEOUT_S = 365 * 86_400
_ENGINES = sa.text(
    "SELECT t.table_name, t.engine, e.transactions FROM information_schema.tables t"
    " LEFT JOIN information_schema.engines e ON e.engine = t.engine"
    " WHERE t.table_schema = coalesce(:schema, database()) AND t.table_name = :name"
)
_REFERRING_TABLES = sa.text(
    "SELECT table_name FROM information_schema.referential_constraints"
    " WHERE unique_constraint_schema = coalesce(:schema, database()) AND referenced_table_name = :name"
    " AND NOT (constraint_schema = unique_constraint_schema AND table_name = referenced_table_name)"
)


def find_referring_table(connection: sa.Connection, table: str) -> str | None:
    """Return another table with a foreign key to `table`. Reflection would read every table on the server."""
    name, schema = split_table_name(table)
    referring_table: str | None = connection.scalar(_REFERRING_TABLES, {"schema": schema, "name": name})
    return referring_table


def lock_table_name(connection: sa.Connection, table: str) -> None:
    """Wait for any other load into `table`. The lock lasts until `connection` closes."""
    name, schema = split_table_name(table)
    qualified_name = f"{schema or connection.dialect.default_schema_name}.{name}"
    lock_name = f"mapfold-{hashlib.sha256(qualified_name.encode()).hexdigest()[:32]}"
    connection.execute(sa.select(sa.func.get_lock(lock_name, _LOCK_TIMEOUT_S)))


def check_transactional(connection: sa.Connection, table: str) -> None:
    """Raise `ValueError` if `table`, or a table behind that view, has an engine that cannot roll back."""
    name, schema = split_table_name(table)
    pending_names = [name]
    visited_names = {name}
    while pending_names:
        rows = connection.execute(_ENGINES, {"schema": schema, "name": pending_names.pop()}).all()
        for table_name, engine, transactions in rows:
            if engine is None:
                referenced_names = set(find_identifiers(sa.inspect(connection).get_view_definition(table_name, schema)))
                pending_names += referenced_names - visited_names
                visited_names |= referenced_names
            elif transactions != "YES":
                raise ValidationError(
                    f"the table {table_name!r} has the {engine} engine, which cannot roll back a failed load. "
                    f"Convert the table with ALTER TABLE {table_name} ENGINE=InnoDB, or write to a new table"
                )


def select_column_type(portable_type: SqlType, values: Iterable[Any]) -> SqlType:
    """Return the MySQL type that stores `values` exactly.

    `values` is consumed only if the type depends on their range.
    """
    match portable_type:
        case sa.Text() | sa.DateTime(timezone=True):
            return mysql.LONGTEXT()
        case sa.LargeBinary():
            return mysql.LONGBLOB()
        case sa.Double():
            return portable_type
        case sa.Numeric():
            return _select_decimal_type(Decimal(value) for value in values)
        case sa.Interval():
            return mysql.TIME(fsp=6) if all(abs(value) <= _MAX_TIME for value in values) else mysql.LONGTEXT()
        case sa.DateTime():
            return mysql.DATETIME(fsp=6)
        case sa.Time():
            return mysql.TIME(fsp=6)
        case sa.Uuid():
            return sa.CHAR(36)
        case sa.JSON():  # MySQL's JSON type rounds numbers and reorders keys.
            return mysql.LONGTEXT()
    return portable_type


def _select_decimal_type(numbers: Iterable[Decimal]) -> SqlType:
    integer_digit_count = 1
    scale = 0
    for number in numbers:
        if not number.is_finite():
            return mysql.LONGTEXT()
        integer_digit_count = max(integer_digit_count, number.adjusted() + 1)
        scale = max(scale, -int(number.as_tuple().exponent))
    if scale > _MAX_DECIMAL_SCALE or integer_digit_count + scale > _MAX_DECIMAL_DIGITS:
        return mysql.LONGTEXT()
    return mysql.DECIMAL(_MAX_DECIMAL_DIGITS, scale)
