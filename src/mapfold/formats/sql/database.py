"""Locate a database and connect to it, without exposing its password."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import sqlalchemy as sa

from mapfold.conf.settings import sql as settings
from mapfold.errors import ValidationError
from mapfold.formats.sql.sessions import configure_session
from mapfold.formats.sql.urls import translate_url
from mapfold.fs.paths import to_local_path

_SQLITE_LOCK_TIMEOUT_S = 60
# Also matches malformed URLs, which would otherwise be reported as a missing file, password included.
_URL = re.compile(r"://|^jdbc:(?!sqlite:)|^(?!jdbc:)[\w+]{2,}:.*@")
# JDBC reads `?ssl` as true, and SQLAlchemy would drop the option.
_BARE_SSL_OPTION = re.compile(r"(?<=[?&])ssl=?(?=&[^@]*$|$)")
_DRIVER_PACKAGES = {"postgresql": "'psycopg[binary]'", "mysql": "pymysql", "mariadb": "pymysql"}


@dataclass(frozen=True)
class SqlDatabase:
    """A database at `url`. `str` and `repr` omit the URL's credentials."""

    url: sa.URL = field(repr=False)

    @classmethod
    def from_location(cls, location: str | os.PathLike[str], conf: Mapping[str, str]) -> SqlDatabase:
        """Parse `location`: a SQLAlchemy or JDBC URL, a SQLite file's path, or `-` for the URL in `conf`."""
        text = settings.URL.get_value(conf) if location == "-" else os.fspath(location)
        if text is None:
            raise ValidationError(f"the location '-' refers to the database in {settings.URL.name}, which is not set")
        if not _URL.search(text):
            url = sa.URL.create("sqlite", database=text.removeprefix("jdbc:sqlite:"))
        else:
            url = translate_url(_parse_url(_BARE_SSL_OPTION.sub("ssl=true", text.removeprefix("jdbc:"))))
        if url.get_backend_name() == "sqlite":
            return cls(url.set(database=os.path.realpath(to_local_path(url.database or ":memory:"))))
        user = settings.USER.get_value(conf)
        password = settings.PASSWORD.get_value(conf)
        return cls(url.set(username=url.username or user, password=url.password or password))

    @property
    def is_sqlite(self) -> bool:
        return self.url.get_backend_name() == "sqlite"

    def __str__(self) -> str:
        """Return the URL without user, driver or options, which is safe to log and identifies the database."""
        url = self.url
        if self.is_sqlite:
            return str(url.database)
        server = f"{url.host or ''}:{url.port}" if url.port else url.host or ""
        return f"{url.get_backend_name()}://{server}/{url.database or ''}"

    def get_table_uri(self, table: str) -> str:
        return f"{self}#{table}"

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        """Yield a connection whose transaction is rolled back unless the block commits.

        SQLAlchemy's errors are translated to a one-line `OSError` or `ValidationError`.
        """
        if self.is_sqlite and not os.path.isfile(str(self)):  # SQLite would create an empty file.
            raise FileNotFoundError(f"there is no SQLite file {self}")
        options = {"timeout": _SQLITE_LOCK_TIMEOUT_S} if self.is_sqlite and "timeout" not in self.url.query else {}
        try:
            engine = sa.create_engine(self.url, poolclass=sa.NullPool, connect_args=options)
        except (ImportError, sa.exc.ArgumentError) as error:
            package = _DRIVER_PACKAGES.get(self.url.get_backend_name())
            hint = f"pip install {package}" if package else "install the driver package"
            raise ValidationError(f"no driver for {self.url.drivername}:// ({error}): {hint}") from None
        try:
            with self._open_connection(engine) as connection:
                configure_session(connection)
                yield connection
        except sa.exc.DBAPIError as error:
            # SQLAlchemy's own message adds the statement and its values.
            error_type = OSError if isinstance(error, sa.exc.OperationalError) else ValidationError
            raise error_type(f"{self}: {' '.join(str(error.orig).split())}") from None
        except sa.exc.SQLAlchemyError as error:
            raise ValidationError(f"{self}: {error.args[0]}") from None

    def _open_connection(self, engine: sa.Engine) -> sa.Connection:
        try:
            return engine.connect()
        except TypeError as error:  # MySQL's drivers take the URL's options as keyword arguments.
            raise ValidationError(f"{self}: the driver does not accept an option of the URL: {error}") from None


def _parse_url(text: str) -> sa.URL:
    try:
        url = sa.make_url(text)
    except sa.exc.ArgumentError, ValueError:
        url = None
    # After a stray @, the rest of a password would be shown as the host or the database.
    if url is None or (url.get_backend_name() != "sqlite" and "@" in f"{url.host}{url.database}"):
        raise ValidationError(
            "expected a database URL like postgresql://user:password@host/name, with %40 for other @s"
        )
    return url


def split_table_name(table: str) -> tuple[str, str | None]:
    """Return (name, schema) for a `table` of the form `schema.name`, or (name, None) for an unqualified name."""
    schema, dot, name = table.partition(".")
    return (name, schema) if dot else (table, None)
