"""Translate URL schemes and JDBC options into those of the Python drivers.

An option that is not listed here is forwarded, so the driver rejects an unknown one by name.
"""

import math
import re
import ssl
from importlib.util import find_spec
from typing import Any

import sqlalchemy as sa

from mapfold.errors import ValidationError

MYSQL_BACKENDS = frozenset({"mysql", "mariadb"})

_POSTGRESQL_RENAMED_OPTIONS = {
    "ApplicationName": "application_name",
    "channelBinding": "channel_binding",
    "connectTimeout": "connect_timeout",
    "gssEncMode": "gssencmode",
    "kerberosServerName": "krbsrvname",
    "loginTimeout": "connect_timeout",
    "sslNegotiation": "sslnegotiation",
}
_POSTGRESQL_SERVER_TYPES = {
    "master": "primary",
    "secondary": "standby",
    "slave": "standby",
    "preferSecondary": "prefer-standby",
    "preferSlave": "prefer-standby",
    "preferPrimary": "any",
}
# These options tune the Java driver's caching, batching, logging and conversion to Java types.
_IGNORED_JDBC_OPTIONS = frozenset(
    """
    assumeMinServerVersion autosave binaryTransfer defaultRowFetchSize loggerFile loggerLevel preferQueryMode
    prepareThreshold preparedStatementCacheQueries preparedStatementCacheSizeMiB reWriteBatchedInserts stringtype
    allowMultiQueries allowPublicKeyRetrieval autoReconnect cachePrepStmts characterEncoding characterSetResults
    connectionTimeZone defaultFetchSize failOverReadOnly maxReconnects prepStmtCacheSize prepStmtCacheSqlLimit
    rewriteBatchedStatements serverTimezone tinyInt1isBit useCompression useCursorFetch useJDBCCompliantTimezoneShift
    useLegacyDatetimeCode useServerPrepStmts useUnicode yearIsDateType zeroDateTimeBehavior tcpKeepAlive
    """.split()  # noqa: SIM905
)
# MariaDB's connector has its own names for MySQL's modes.
_MARIADB_SSL_MODES = {"DISABLE": "DISABLED", "TRUST": "REQUIRED", "VERIFY_FULL": "VERIFY_IDENTITY"}
_MYSQL_SSL_MODES = ("DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY")

Options = dict[str, Any]


def translate_url(url: sa.URL) -> sa.URL:
    """Return `url` with the scheme and the options that its Python driver accepts.

    >>> translate_url(sa.make_url("postgres://host/shop?ssl=true&user=ann"))
    postgresql://ann@host/shop?sslmode=verify-full
    """
    url = url.set(drivername=re.sub(r"^postgres\b", "postgresql", url.drivername))
    if url.drivername in MYSQL_BACKENDS and not find_spec("MySQLdb"):
        url = url.set(drivername=f"{url.drivername}+pymysql")
    options = {name: value for name, value in url.query.items() if name not in _IGNORED_JDBC_OPTIONS}
    if url.get_backend_name() == "postgresql":
        _translate_postgresql_options(options)
    elif url.get_backend_name() in MYSQL_BACKENDS:
        _translate_mysql_options(options, url.drivername.endswith("+pymysql"))
    else:
        return url
    credentials: Options = {"username": options.pop("user", None), "password": options.pop("password", None)}
    return url.set(query=options, **credentials)


def _pop_boolean(options: Options, name: str) -> bool | None:
    if name not in options:
        return None
    text = str(options.pop(name)).lower()
    if text not in ("true", "false", "yes", "no", "1", "0"):
        raise ValidationError(f"the URL option {name} must be true or false")
    return text in ("true", "yes", "1")


def _translate_postgresql_options(options: Options) -> None:
    for jdbc_name, libpq_name in _POSTGRESQL_RENAMED_OPTIONS.items():
        if jdbc_name in options:
            options[libpq_name] = options.pop(jdbc_name)
    ssl_factory = options.pop("sslfactory", "LibPQFactory").rpartition(".")[2]
    if ssl_factory not in ("LibPQFactory", "NonValidatingFactory", "DefaultJavaSSLFactory"):
        raise ValidationError(
            f"the URL option sslfactory names the Java class {ssl_factory}. Use sslmode and sslrootcert"
        )
    if _pop_boolean(options, "ssl"):
        options.setdefault("sslmode", "require" if ssl_factory == "NonValidatingFactory" else "verify-full")
    if ssl_factory == "DefaultJavaSSLFactory" and options.get("sslmode") == "verify-full":
        options.setdefault("sslrootcert", "system")
    if "targetServerType" in options:
        server_type = options.pop("targetServerType")
        options["target_session_attrs"] = _POSTGRESQL_SERVER_TYPES.get(server_type, server_type)
    if "socketTimeout" in options:
        options["tcp_user_timeout"] = str(1000 * int(options.pop("socketTimeout")))
    if _pop_boolean(options, "loadBalanceHosts"):
        options["load_balance_hosts"] = "random"
    server_options = [options["options"]] if "options" in options else []
    if "currentSchema" in options:
        server_options.append("-c search_path=" + re.sub(r"[\\\s]", r"\\\g<0>", options.pop("currentSchema")))
    if _pop_boolean(options, "readOnly"):
        server_options.append("-c default_transaction_read_only=on")
    if server_options:
        options["options"] = " ".join(server_options)


def _translate_mysql_options(options: Options, is_pymysql: bool) -> None:
    # With any other connection charset, the server replaces the characters that it lacks with question marks.
    options["charset"] = "utf8mb4"
    for jdbc_name, driver_name in ("connectTimeout", "connect_timeout"), ("socketTimeout", "read_timeout"):
        timeout_ms = int(options.pop(jdbc_name, 0))
        if timeout_ms:
            options[driver_name] = str(math.ceil(timeout_ms / 1000))
    if "sessionVariables" in options:
        options["init_command"] = f"SET {options.pop('sessionVariables')}"
    if "serverSslCert" in options:
        options["ssl_ca"] = options.pop("serverSslCert")
    ssl_mode = _pop_mysql_ssl_mode(options)
    if ssl_mode == "PREFERRED":
        return
    if not is_pymysql:
        options["ssl_mode"] = ssl_mode
    elif ssl_mode == "DISABLED":
        options["ssl_disabled"] = "true"
    else:
        options["ssl_check_hostname"] = str(ssl_mode == "VERIFY_IDENTITY")
        if ssl_mode != "REQUIRED" and "ssl_ca" not in options:  # Without a CA, PyMySQL verifies nothing.
            system_paths = ssl.get_default_verify_paths()
            if system_paths.cafile:
                options["ssl_ca"] = system_paths.cafile
            else:
                options["ssl_capath"] = system_paths.capath or system_paths.openssl_capath


def _pop_mysql_ssl_mode(options: Options) -> str:
    """Remove the JDBC options for TLS from `options`, and return the equivalent MySQL mode."""
    uses_ssl = _pop_boolean(options, "useSSL")
    requires_ssl = _pop_boolean(options, "requireSSL")
    verifies_certificate = _pop_boolean(options, "verifyServerCertificate")
    trusts_certificate = _pop_boolean(options, "trustServerCertificate")
    ssl_mode = options.pop("sslMode", None) or options.pop("ssl-mode", None)
    if ssl_mode:
        ssl_mode = ssl_mode.upper().replace("-", "_")
        ssl_mode = _MARIADB_SSL_MODES.get(ssl_mode, ssl_mode)
        if ssl_mode not in _MYSQL_SSL_MODES:
            raise ValidationError(f"the URL option sslMode must be one of {', '.join(_MYSQL_SSL_MODES)}")
        return str(ssl_mode)
    if uses_ssl is False:
        return "DISABLED"
    if verifies_certificate and not trusts_certificate:
        return "VERIFY_CA"
    return "REQUIRED" if uses_ssl or requires_ssl else "PREFERRED"
