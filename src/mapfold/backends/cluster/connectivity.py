"""Test whether a cluster is reachable, with a shorter timeout than its client library has."""

import socket

_CONNECT_TIMEOUT_S = 5
_MAX_PORT = 65535


def get_connection_error(address: str) -> str | None:
    """Return the reason that a TCP connection to `address` (`HOST:PORT`) fails, or None on success."""
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) <= _MAX_PORT):
        return "expected HOST:PORT"
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_TIMEOUT_S).close()
    except OSError as error:
        return error.strerror or str(error)
    return None
