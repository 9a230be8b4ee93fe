"""The user's on-disk cache of machine code. Any failure to read or write it only causes a compilation.

The code of a user's function contains its constants and small tables, which may be secret. Each file is therefore
encrypted with the key of its unit. That key is a hash of the unit's source and constants, and is not stored.
"""

import hashlib
import logging
import os
import stat
import tempfile
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

logger = logging.getLogger(__name__)

# The format version. A change of format takes a new directory.
_DIRECTORY_NAME = "code-2"
_CHECKSUM_BYTES = 32
_MAX_AGE_S = 30 * 86_400
# Only file names that start with this prefix, 1 in 16, trigger a scan for expired files.
_PRUNING_NAME_PREFIX = "0"
# A process that has held a lock for this long may have been killed or stopped, so the others compile the unit too.
_LOCK_TIMEOUT_S = 2
_LOCK_POLL_INTERVAL_S = 0.001


class CompiledUnit(msgspec.Struct, frozen=True):
    """An object file that exports one function.

    Attributes:
        machine_code: The object file.
        needs_gil: Whether the function uses Python objects.
        dependency_keys: The keys of the units whose functions it calls.
    """

    machine_code: bytes
    needs_gil: bool
    dependency_keys: list[str]


def get_cache_directory() -> Path:
    """Return the directory of the cache, which may not exist."""
    cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(cache_home, "mapfold", _DIRECTORY_NAME)


def get_unit_path(key: str) -> Path:
    """Return the file of the unit `key`, whose name does not reveal `key`."""
    return get_cache_directory() / hashlib.blake2s(key.encode()).hexdigest()


def read_unit(key: str) -> CompiledUnit | None:
    """Return the unit that is stored under `key`, or None if it is missing, corrupt or writable by another user."""
    try:
        with open(get_unit_path(key), "rb") as file:
            status = os.fstat(file.fileno())
            content = file.read()
    except OSError:
        return None
    checksum = content[:_CHECKSUM_BYTES]
    payload = _apply_keystream(key, checksum, content[_CHECKSUM_BYTES:])
    if not _is_private(status) or checksum != _compute_checksum(key, payload):
        logger.debug("ignoring the corrupt or shared code cache entry %s", file.name)
        return None
    return msgspec.msgpack.decode(payload, type=CompiledUnit)


def write_unit(key: str, unit: CompiledUnit) -> None:
    """Store `unit` under `key` atomically, if the cache is writable."""
    path = get_unit_path(key)
    directory = path.parent
    payload = msgspec.msgpack.encode(unit)
    checksum = _compute_checksum(key, payload)
    try:
        _create_directory(directory)
        with tempfile.NamedTemporaryFile(dir=directory, delete_on_close=False) as file:
            file.write(checksum + _apply_keystream(key, checksum, payload))
            file.close()
            os.replace(file.name, path)
        if path.name.startswith(_PRUNING_NAME_PREFIX):
            _delete_expired_files(directory)
    except OSError as error:
        logger.debug("cannot write to the code cache: %s", error)


def fill_entries(compilers: Mapping[str, Callable[[], CompiledUnit]]) -> dict[str, CompiledUnit]:
    """Return the unit for each key of `compilers`, from the cache or else from that key's function.

    All workers of a job need the same units at the same time. Each takes the next unit that no other has locked.
    """
    units = {}
    pending_keys = deque(compilers)
    while pending_keys:
        key = pending_keys.popleft()
        lock_path = get_unit_path(key).with_suffix(".lock")
        if not _try_lock(lock_path):
            pending_keys.append(key)
            time.sleep(_LOCK_POLL_INTERVAL_S)
            continue
        try:
            unit = read_unit(key)
            if unit is None:
                unit = compilers[key]()
                write_unit(key, unit)
        finally:
            with suppress(OSError):
                lock_path.unlink()
        units[key] = unit
    return units


def _try_lock(path: Path) -> bool:
    """Create the lock file `path`. Return False only if another process has created it recently."""
    with suppress(OSError):  # The lock only saves work, so any failure lets the caller proceed.
        try:
            _create_directory(path.parent)
            path.touch(0o600, exist_ok=False)
        except FileExistsError:
            return abs(time.time() - path.stat().st_mtime) > _LOCK_TIMEOUT_S
    return True


def _create_directory(directory: Path) -> None:
    if not directory.is_absolute():
        raise FileNotFoundError(f"cannot create {directory}, because the user has no home directory")
    directory.mkdir(0o700, parents=True, exist_ok=True)


def _is_private(status: os.stat_result) -> bool:
    """Return whether only this user can have written the file with `status`. The cache's content is executed."""
    if os.name != "posix":
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _compute_checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def _apply_keystream(key: str, nonce: bytes, data: bytes) -> bytes:
    """Encrypt or decrypt `data`."""
    keystream = hashlib.shake_256(key.encode() + nonce).digest(len(data))
    return (int.from_bytes(data) ^ int.from_bytes(keystream)).to_bytes(len(data))


def _delete_expired_files(directory: Path) -> None:
    expiry_time = time.time() - _MAX_AGE_S
    for path in directory.iterdir():
        with suppress(FileNotFoundError):  # Another process may be pruning too.
            if path.stat().st_mtime < expiry_time:
                path.unlink()
