"""Share one PostgreSQL snapshot among all the attempts that read an input."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import sqlalchemy as sa

from mapfold.formats.sql.database import SqlDatabase

# The exporting transaction locks the input's tables until the tasks end. If DDL waits for those locks and a task
# queues behind the DDL, the cycle passes through the driver, so the server does not detect the deadlock.
_LOCK_TIMEOUT_MS = 10_000
_LOCK_NOT_AVAILABLE = "55P03"
_DISABLE_TIMEOUTS = sa.text(
    "SELECT set_config(name, '0', true) FROM pg_settings"
    " WHERE name IN ('idle_in_transaction_session_timeout', 'transaction_timeout')"
)


class DatabaseSnapshot:
    """The exported snapshot `snapshot_id`, which is valid until the driver's `release`. A copy has only the id."""

    def __init__(self, snapshot_id: str, close_connection: Callable[[], None] | None = None) -> None:
        self.snapshot_id = snapshot_id
        self._finalizer = close_connection and weakref.finalize(self, close_connection)

    def __reduce__(self) -> tuple[Any, ...]:
        return DatabaseSnapshot, (self.snapshot_id,)

    def release(self) -> None:
        """End the exporting transaction, which releases the locks on the input's tables."""
        if self._finalizer:
            with suppress(OSError, ValueError):  # The server has already closed the connection.
                self._finalizer()

    @contextmanager
    def import_into(self, connection: sa.Connection, database: SqlDatabase) -> Iterator[None]:
        """Begin a transaction on `connection` that sees this snapshot. The block reads the input."""
        connection.execution_options(isolation_level="REPEATABLE READ")
        try:
            connection.exec_driver_sql(f"SET TRANSACTION SNAPSHOT '{self.snapshot_id}'")
        except sa.exc.DBAPIError as error:
            raise OSError(
                f"{database}: cannot import the job's snapshot ({' '.join(str(error.orig).split())}). "
                "The driver has lost its connection, or the URL leads to more than one server"
            ) from None
        connection.exec_driver_sql(f"SET LOCAL lock_timeout = {_LOCK_TIMEOUT_MS}")
        try:
            yield
        except sa.exc.DBAPIError as error:
            sqlstate = getattr(error.orig, "sqlstate", None) or getattr(error.orig, "pgcode", None)
            if sqlstate != _LOCK_NOT_AVAILABLE:
                raise
            raise OSError(
                f"{database}: lock timeout on the input. Another session, such as one that runs ALTER TABLE or "
                "TRUNCATE, is waiting for this job's snapshot. Run the job again when that statement has finished"
            ) from None


def begin_snapshot(connection: sa.Connection) -> str | None:
    """Begin a PostgreSQL transaction on `connection`, and return its exported snapshot's id, or else None."""
    connection.execution_options(isolation_level="REPEATABLE READ")
    try:
        connection.execute(_DISABLE_TIMEOUTS)
        return str(connection.exec_driver_sql("SELECT pg_export_snapshot()").scalar_one())
    except sa.exc.DBAPIError:  # The function is revoked, or the server only speaks PostgreSQL's protocol.
        connection.rollback()
        return None


def retain_snapshot(snapshot_id: str, connection_stack: ExitStack) -> DatabaseSnapshot:
    """Transfer the connection in `connection_stack` to a new `DatabaseSnapshot`."""
    return DatabaseSnapshot(snapshot_id, connection_stack.pop_all().close)
