"""A backend's private directory: its blob store, and the mailboxes of its driver and agents."""

import pickle
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol

from mapfold.backends.cluster.blob_store import BlobHandle, load_value
from mapfold.backends.reports import AttemptReport, LogMessage
from mapfold.fs.base import RenamingFileSystem
from mapfold.fs.paths import join_path

DRIVER_MAILBOX = "driver"
RELEASE_MESSAGE = "release"  # Tells an idle agent to exit. No request has this name.
# The driver renews its lease, and each agent sends a message, at this interval.
HEARTBEAT_INTERVAL_S = 10
HEARTBEAT_TIMEOUT_S = 120
_READER_THREAD_COUNT = 16


class AgentMessage(NamedTuple):
    """The `messages` and blob `handles` that `agent` sends for `request_name`, or a heartbeat if that is None.

    `host` is the agent's node. `is_terminating` announces that the cluster manager is killing the agent.
    """

    agent: str
    request_name: str | None = None
    messages: Sequence[LogMessage | AttemptReport] = ()
    handles: Sequence[BlobHandle] = ()
    host: str = ""
    is_terminating: bool = False


class StagingFileSystem(RenamingFileSystem, Protocol):
    """A file system that can hold a `StagingDirectory`."""

    def create_directory(self, path: str, is_private: bool = False) -> None:
        """Create the directory `path` and its parents. With `is_private`, only the owner can access `path`."""

    def write_bytes(self, path: str, data: bytes) -> None:
        """Create the file `path` with `data`."""

    def touch(self, path: str) -> None:
        """Change the modification time of the existing file `path`."""


class StagingDirectory(ABC):
    """A `BlobStore` and a message transport in `directory` on `file_system`. Agents run while `lease_path` exists."""

    def __init__(self, directory: str, file_system: StagingFileSystem) -> None:
        self.directory = directory
        self.file_system = file_system
        self.lease_path = join_path(directory, "lease")
        self._sequence_numbers = count()
        self._received_paths: set[str] = set()
        self._executor = ThreadPoolExecutor(_READER_THREAD_COUNT, "mapfold-pool")

    def create(self) -> None:
        self.file_system.create_directory(self.directory, is_private=True)
        for name in "outgoing", "store":
            self.file_system.create_directory(join_path(self.directory, name))
        self.create_mailbox(DRIVER_MAILBOX)
        self.file_system.create_empty(self.lease_path)

    def put(self, file: Path, namespace: str) -> str:
        path = join_path(self._get_namespace_path(namespace), uuid.uuid4().hex)
        self._store_file(file, path)
        return path

    def open(self, handle: str) -> IO[bytes]:
        return self.file_system.open(handle)

    def try_link(self, handle: str, path: Path) -> bool:
        return False

    def delete(self, handles: Iterable[str]) -> None:
        list(self._executor.map(self.file_system.delete_file, handles))

    def delete_namespace(self, namespace: str) -> None:
        self.file_system.delete_directory(self._get_namespace_path(namespace))

    def create_mailbox(self, owner: str) -> None:
        self.file_system.create_directory(self._get_mailbox_path(owner))

    def send_message(self, sender: str, receiver: str, message: object) -> None:
        """Deliver `message` from `sender` to the mailbox of `receiver` atomically, with a rename."""
        self.prepare_message(sender, receiver, message)()

    def prepare_message(self, sender: str, receiver: str, message: object) -> Callable[[], None]:
        """Write `message` from `sender`, and return a function that delivers it to `receiver` in one operation."""
        name = f"{sender}-{next(self._sequence_numbers):012}"
        temporary_path = join_path(self.directory, f"outgoing/{name}")
        self.file_system.write_bytes(temporary_path, pickle.dumps(message))
        return partial(self.file_system.rename, temporary_path, join_path(self._get_mailbox_path(receiver), name))

    def receive_messages(self, owner: str) -> list[Any]:
        """Return the new messages in the mailbox of `owner`, in order for each sender.

        A failed call loses no message.
        """
        paths = sorted(self._list_mailbox(self._get_mailbox_path(owner)))
        new_paths = [path for path in paths if path not in self._received_paths]
        messages = list(self._executor.map(partial(load_value, self), new_paths))
        self._received_paths = set(paths)
        with suppress(OSError):  # The next call deletes the remaining files.
            list(self._executor.map(self.file_system.delete_file, paths))
        return messages

    def remove(self) -> None:
        self.file_system.delete_directory(self.directory)

    @abstractmethod
    def _store_file(self, file: Path, path: str) -> None:
        """Copy or link the local `file` to `path`, and create the parent directory of `path`."""

    def _list_mailbox(self, directory: str) -> list[str]:
        """Return the paths of the messages in `directory`, in any order."""
        return [entry.path for entry in self.file_system.list_directory(directory)]

    def _get_mailbox_path(self, owner: str) -> str:
        return join_path(self.directory, f"mailboxes/{owner}")

    def _get_namespace_path(self, namespace: str) -> str:
        """Return the directory of `namespace`, which is a name or, for a shuffle directory, a full path."""
        return namespace if "/" in namespace else join_path(self.directory, f"store/{namespace}")
