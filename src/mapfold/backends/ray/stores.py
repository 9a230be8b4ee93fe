"""The blob stores of a Ray cluster.

The driver's blobs are in Ray's object store. A node's blobs stay on its disk, behind a `FileServer`: as objects that
are small enough to fetch selectively, a large shuffle would need more references than the driver has memory for.
"""

import os
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Buffer, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from io import DEFAULT_BUFFER_SIZE, BytesIO
from pathlib import Path
from typing import IO, Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from mapfold.backends.ray.file_server import MAX_INLINE_READ_BYTES, FileServer
from mapfold.fs.range_reader import open_chunked

_CHUNK_BYTES = 16 << 20
# A worker sends this much inside its reports, so that a small job does not wait for a file server to start.
_INLINE_BUDGET_BYTES = 256 << 10
_MAX_INLINE_DRIVER_BYTES = 40 << 10  # Copying this into each request costs less than lending an object reference.
_SERVER_THREAD_COUNT = 8
_SERVER_START_TIMEOUT_S = 120
_SERVER_POLL_INTERVAL_S = 0.02
_REQUEST_TIMEOUT_S = 120
_CLOSE_TIMEOUT_S = 5


class ObjectBlob(NamedTuple):
    """A file of `size_bytes` in the object store, with one of `references` for each `_CHUNK_BYTES`."""

    size_bytes: int
    references: list[Any]


class NodeBlob(NamedTuple):
    """The file `name` of `size_bytes`, which the actor `server_name` serves."""

    server_name: str
    name: str
    size_bytes: int


type RayBlob = bytes | ObjectBlob | NodeBlob


class _RayStore:
    """The operations that the driver and the nodes share. `session_id` identifies the backend in actor names."""

    def __init__(self, session_id: str) -> None:
        self.session_id = session_id
        self._servers: dict[str, Any] = {}  # Actor handles, by name.

    def open(self, handle: RayBlob) -> IO[bytes]:
        if isinstance(handle, bytes):
            file = BytesIO(handle)
            file.name = "in a message"
            return file
        if isinstance(handle, ObjectBlob):
            return open_chunked("in Ray's object store", handle.size_bytes, partial(_fetch_object_chunk, handle))
        return open_chunked(handle.name, handle.size_bytes, partial(self._fetch_node_chunk, handle))

    def delete(self, handles: Iterable[RayBlob]) -> None:
        names_by_server = defaultdict(list)
        for handle in handles:
            if isinstance(handle, NodeBlob):
                names_by_server[handle.server_name].append(handle.name)
        for server_name, names in names_by_server.items():
            with suppress(OSError), self._use_server(server_name) as server:  # A dead server's files are deleted.
                server.delete_files.remote(names)

    def delete_namespace(self, namespace: str) -> None:
        for server in list(self._servers.values()):
            server.delete_directory.remote(namespace)

    def _get_server_name(self, node_id: str) -> str:
        return f"mapfold-{self.session_id}-{node_id}"

    def _fetch_node_chunk(self, handle: NodeBlob, position: int, requested_bytes: int, _: int) -> tuple[int, Buffer]:
        byte_count = MAX_INLINE_READ_BYTES
        if requested_bytes > DEFAULT_BUFFER_SIZE:  # A buffered reader would request the remainder of a read separately.
            byte_count = min(requested_bytes, _CHUNK_BYTES) + DEFAULT_BUFFER_SIZE
        with self._use_server(handle.server_name) as server:
            return position, ray.get(
                server.read_range.remote(handle.name, position, byte_count), timeout=_REQUEST_TIMEOUT_S
            )

    @contextmanager
    def _use_server(self, server_name: str) -> Iterator[Any]:
        """Yield the actor `server_name`, and convert the failure of its lookup or of a call to an `OSError`."""
        try:
            yield self._servers.get(server_name) or self._servers.setdefault(server_name, ray.get_actor(server_name))
        except (ray.exceptions.RayError, ValueError) as error:
            if isinstance(error, ray.exceptions.RayActorError):
                self._servers.pop(server_name, None)  # The driver may start another actor with this name.
            reason = error.cause if isinstance(error, ray.exceptions.RayTaskError) else type(error).__name__
            raise OSError(f"a request to a node's file server failed ({reason})") from None


class DriverStore(_RayStore):
    """The driver's `BlobStore`, which also owns the file servers, so that they exit with the driver."""

    def __init__(self, scratch_parent: str | None) -> None:
        super().__init__(uuid.uuid4().hex[:12])
        self._scratch_parent = scratch_parent
        self._owned_servers: dict[str, Any] = {}
        self._lock = threading.Lock()

    def put(self, file: Path, namespace: str) -> bytes | ObjectBlob:
        """Store `file`. Its objects are deleted with the last handle, whatever the `namespace`."""
        if file.stat().st_size <= _MAX_INLINE_DRIVER_BYTES:
            return file.read_bytes()
        with open(file, "rb") as source:
            references = [ray.put(chunk) for chunk in iter(partial(source.read, _CHUNK_BYTES), b"")]
            return ObjectBlob(source.tell(), references)

    def try_link(self, handle: RayBlob, path: Path) -> bool:
        return False

    def start_server(self, node_id: str) -> None:
        """Start a file server on the node `node_id`, unless the node has one."""
        name = self._get_server_name(node_id)
        with self._lock, suppress(ValueError):  # Ray refuses the name of a live actor.
            self._owned_servers[name] = self._servers[name] = (
                ray.remote(FileServer)
                .options(
                    name=name,
                    num_cpus=0,
                    max_concurrency=_SERVER_THREAD_COUNT,
                    scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, soft=False),
                )
                .remote(self._scratch_parent)
            )

    def close(self) -> None:
        """Delete the nodes' blobs, and terminate the file servers."""
        servers = list(self._owned_servers.values())
        self._owned_servers = {}
        self._servers = {}
        deletions = [server.delete_directory.remote("") for server in servers]
        ray.wait(deletions, num_returns=len(deletions), timeout=_CLOSE_TIMEOUT_S)
        for server in servers:
            ray.kill(server)


class NodeStore(_RayStore):
    """The `BlobStore` of a Ray worker on the node `node_id`, for the backend `session_id`."""

    def __init__(self, session_id: str, node_id: str) -> None:
        super().__init__(session_id)
        self.node_id = node_id
        self._server_name = self._get_server_name(node_id)
        self._directory: Path | None = None
        self._inline_budget_bytes = _INLINE_BUDGET_BYTES

    def needs_server(self, files: Iterable[Path]) -> bool:
        """Return whether the driver must start this node's file server before `put` is called for `files`."""
        return sum(file.stat().st_size for file in files) > self._inline_budget_bytes and not self._find_directory()

    def put(self, file: Path, namespace: str) -> bytes | NodeBlob:
        size_bytes = file.stat().st_size
        if size_bytes <= self._inline_budget_bytes:
            self._inline_budget_bytes -= size_bytes
            return file.read_bytes()
        directory = self._wait_for_directory()
        name = f"{namespace}/{uuid.uuid4().hex}"
        (directory / namespace).mkdir(exist_ok=True)
        file.move(directory / name)
        return NodeBlob(self._server_name, name, size_bytes)

    def try_link(self, handle: RayBlob, path: Path) -> bool:
        if isinstance(handle, NodeBlob) and handle.server_name == self._server_name:
            directory = self._find_directory()
            if directory:
                with suppress(OSError):  # `open` reports a missing file, and works without hard links.
                    os.link(directory / handle.name, path)
                    return True
        return False

    def _find_directory(self) -> Path | None:
        """Return the directory of this node's file server, or None if the node has no live server."""
        if self._directory is None or not self._directory.is_dir():
            self._directory = None
            with suppress(OSError), self._use_server(self._server_name) as server:
                # `ray.get` would release the task's CPU, and Ray would start another worker process for it.
                self._directory = server.get_directory.remote().future().result(_SERVER_START_TIMEOUT_S)
        return self._directory

    def _wait_for_directory(self) -> Path:
        deadline = time.monotonic() + _SERVER_START_TIMEOUT_S
        while time.monotonic() < deadline:
            directory = self._find_directory()
            if directory:
                return directory
            time.sleep(_SERVER_POLL_INTERVAL_S)
        raise OSError(f"the node's file server did not start within {_SERVER_START_TIMEOUT_S} s")


def _fetch_object_chunk(handle: ObjectBlob, position: int, *_: int) -> tuple[int, bytes]:
    index = position // _CHUNK_BYTES
    try:
        return index * _CHUNK_BYTES, ray.get(handle.references[index])
    except ray.exceptions.RayError as error:
        raise OSError(f"cannot fetch the object from Ray ({type(error).__name__})") from None
