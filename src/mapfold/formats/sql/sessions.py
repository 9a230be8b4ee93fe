"""Configure a new connection so that neither the server's defaults nor the driver's change a value."""

import json
from decimal import Decimal
from typing import Any

import sqlalchemy as sa

from mapfold.formats.sql.urls import MYSQL_BACKENDS

_MYSQL_MAX_TIMEOUT_S = 2_147_483


def is_mysql(connection: sa.Connection) -> bool:
    return connection.dialect.name in MYSQL_BACKENDS


def configure_session(connection: sa.Connection) -> None:
    """Apply the session settings for `connection`'s dialect. No transaction is left open."""
    if is_mysql(connection):
        # By default the server drops a streaming client whose mapper needs a minute for one batch.
        connection.exec_driver_sql(f"SET SESSION net_write_timeout = {_MYSQL_MAX_TIMEOUT_S}")
        connection.rollback()
    elif connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SET extra_float_digits = 2")  # At 0, the server rounds the floats that it sends.
        connection.commit()
    if connection.dialect.driver == "psycopg":
        _register_psycopg_loaders(connection.connection.driver_connection)


def enable_strict_mode(connection: sa.Connection) -> None:
    """Make the MySQL `connection` reject a value that is out of range, too long or not in the column's charset."""
    modes = set(connection.exec_driver_sql("SELECT @@SESSION.sql_mode").scalar_one().split(","))
    modes -= {"", "EMPTY_STRING_IS_NULL"}
    modes |= {"STRICT_ALL_TABLES", "NO_AUTO_VALUE_ON_ZERO", "NO_ENGINE_SUBSTITUTION"}
    connection.execute(sa.text("SET SESSION sql_mode = :modes"), {"modes": ",".join(sorted(modes))})


def _parse_json_number(text: str) -> float | Decimal:
    number = float(text)
    return number if repr(number) == text or Decimal(repr(number)) == Decimal(text) else Decimal(text)


def _parse_json(document: str | bytes) -> Any:
    return json.loads(document, parse_float=_parse_json_number)


def _register_psycopg_loaders(driver_connection: Any) -> None:
    from psycopg.types.datetime import IntervalLoader
    from psycopg.types.json import set_json_loads

    class ExactIntervalLoader(IntervalLoader):
        """Loads an interval that has months or years as text. The driver would count them as 30 and 365 days."""

        def load(self, data: Any) -> Any:
            text = bytes(data).decode()
            return text if "mon" in text or "year" in text else super().load(data)

    driver_connection.adapters.register_loader("interval", ExactIntervalLoader)
    set_json_loads(_parse_json, driver_connection)
