"""Determine whether a transaction committed, after the process that ran it has died.

PostgreSQL records each transaction's status. Elsewhere the transaction inserts a row into a marker table, which is
dropped once the outcome is recorded.
"""

import time
from contextlib import suppress

import sqlalchemy as sa

from mapfold.formats.sql import mysql_tables
from mapfold.formats.sql.sessions import is_mysql

_STATUS_TIMEOUT_S = 60
_POLL_INTERVAL_S = 0.1


def mark_transaction(connection: sa.Connection, marker_name: str) -> str | None:
    """Mark the transaction of `connection` as `marker_name`, and return a token for `has_committed`, if supported.

    In MySQL this call commits, so the transaction must not have changed any row yet.
    """
    if connection.dialect.name == "postgresql":
        with suppress(sa.exc.DBAPIError), connection.begin_nested():
            return str(connection.exec_driver_sql("SELECT txid_current()").scalar_one())
        return None
    if connection.dialect.name != "sqlite" and not is_mysql(connection):
        return None
    marker_table = _define_marker_table(marker_name)
    try:
        if is_mysql(connection):  # Fails without the DROP privilege, so that no undeletable marker is created.
            connection.execute(sa.schema.DropTable(marker_table, if_exists=True))
        marker_table.create(connection)
        connection.execute(marker_table.insert().values(id=1))
    except sa.exc.DBAPIError:
        if not is_mysql(connection):
            raise
        return None
    return marker_name


def has_committed(connection: sa.Connection, token: str | None) -> bool | None:
    """Return whether the transaction of `token` committed, or None if unknown. Wait for an open transaction."""
    if token is None:
        return None
    if connection.dialect.name == "postgresql":
        return _wait_for_postgresql_status(connection, int(token))
    if not sa.inspect(connection).has_table(token):
        return False
    # The locking read waits for a transaction that is still committing.
    return connection.scalar(sa.select(_define_marker_table(token)).with_for_update()) is not None


def remove_marker(connection: sa.Connection, marker_name: str) -> None:
    """Roll back any open transaction of `connection`, and drop the table `marker_name` if that exists."""
    with suppress(sa.exc.SQLAlchemyError):  # A leftover marker is harmless.
        connection.rollback()
        if connection.dialect.name == "sqlite" or is_mysql(connection):
            _define_marker_table(marker_name).drop(connection, checkfirst=True)
            connection.commit()


def _define_marker_table(name: str) -> sa.Table:
    id_column = sa.Column("id", sa.Integer, primary_key=True, autoincrement=False)
    return sa.Table(name, sa.MetaData(), id_column, **mysql_tables.TABLE_OPTIONS)


def _wait_for_postgresql_status(connection: sa.Connection, transaction_id: int) -> bool | None:
    deadline = time.monotonic() + _STATUS_TIMEOUT_S
    while time.monotonic() < deadline:
        try:
            status = connection.exec_driver_sql(f"SELECT txid_status({transaction_id})").scalar_one()
        except sa.exc.DBAPIError:  # The id is in the future, as after a restore from a backup.
            connection.rollback()
            return None
        if status != "in progress":
            return {"committed": True, "aborted": False}.get(status)
        time.sleep(_POLL_INTERVAL_S)
    return None
