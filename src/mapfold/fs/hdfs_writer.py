"""Write a file on HDFS, and close it without the client library's retry delay.

The NameNode usually rejects the first request to close a file, which arrives just before a DataNode reports the last
block. The library then sleeps for half a second, 100 times as long as writing a small file takes. Only its
asynchronous client allows that sleep to be cancelled.
"""

import asyncio
import threading
from collections.abc import Awaitable, Coroutine, Iterable
from functools import cache
from typing import Any

from hdfs_native import AsyncClient, AsyncFileWriter, WriteOptions
from hdfs_native.error import RPCError

from mapfold.conf.settings.file_systems import HDFS_WRITE_TIMEOUT_MS

_CLOSE_TIMEOUTS_S = [0.002 * 2**exponent for exponent in range(8)]


def write_file(client: AsyncClient, path: str, chunks: Iterable[bytes], options: WriteOptions, timeout_ms: int) -> None:
    """Create the file `path` with `options`, and write `chunks` to it.

    Each write and the close fail after `timeout_ms`, unless that is 0. The library waits for a hung DataNode forever.
    """
    file = _run_coroutine(client.create(path, options))
    length = sum(_run_coroutine(_await_datanodes(file.write(chunk), timeout_ms)) for chunk in chunks)
    _run_coroutine(_await_datanodes(_close_file(client, file, path, length), timeout_ms))


async def _await_datanodes[T](operation: Awaitable[T], timeout_ms: int) -> T:
    """Return the result of `operation`, or cancel it and raise `TimeoutError` after a non-zero `timeout_ms`."""
    timeout = asyncio.timeout(timeout_ms / 1000 or None)
    try:
        async with timeout:
            return await operation
    except TimeoutError:
        if not timeout.expired():
            raise
        raise TimeoutError(f"a DataNode did not respond within {HDFS_WRITE_TIMEOUT_MS.name}={timeout_ms}") from None


async def _close_file(client: AsyncClient, file: AsyncFileWriter, path: str, length: int) -> None:
    """Close `file`, which has `length` bytes, by cancelling and repeating the request with exponential backoff.

    The first request is sent once the replicas have every byte, and reports the length to the NameNode. Cancelling is
    safe only after that.
    """
    close_task = asyncio.ensure_future(file.close())
    is_length_reported = False
    for timeout_s in _CLOSE_TIMEOUTS_S if length else ():
        await asyncio.wait([close_task], timeout=timeout_s)
        if close_task.done():
            break
        if is_length_reported:
            close_task.cancel()
            close_task = asyncio.ensure_future(file.close())
        else:
            is_length_reported = (await client.get_file_info(path)).length == length
    try:
        await close_task
    except RPCError as error:
        if not (is_length_reported and "not open for writing" in str(error)):  # A cancelled call has closed the file.
            raise


def _run_coroutine[T](coroutine: Coroutine[Any, Any, T]) -> T:
    return asyncio.run_coroutine_threadsafe(coroutine, _get_event_loop()).result()


@cache
def _get_event_loop() -> asyncio.AbstractEventLoop:
    """Return an event loop on a dedicated thread, since the caller's thread may run another, as in a notebook."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="mapfold-hdfs", daemon=True).start()
    return loop
