"""Serve a program's pipes from threads, so that it runs concurrently with its task.

The threads only transfer bytes. They report events to the task's thread through one queue, and that thread blocks on
nothing else, so no program can deadlock it.
"""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from queue import Empty, SimpleQueue
from subprocess import Popen
from typing import IO, NamedTuple

from mapfold.errors import translate_closed_pipe

ByteBlock = bytes | bytearray | memoryview

READ_BYTES = 1 << 20
_WRITE_BYTES = 1 << 17  # Each write reports progress, at the same interval as in Hadoop.
_MAX_QUEUED_CHUNKS = 16
# After a read of fewer bytes than this, the reader sleeps so that the pipe can fill.
_SMALL_READ_BYTES = 1 << 15
_SMALL_READ_DELAY_S = 0.003


class Channel(Enum):
    """A source of events: one of a program's pipes, or its exit."""

    STDIN = auto()
    STDOUT = auto()
    STDERR = auto()
    EXIT = auto()


class PipeEvent(NamedTuple):
    """Activity on `channel`, with any bytes that were read."""

    channel: Channel
    data: bytes = b""


class PipeThreads:
    """One thread for each channel of `process`. They call `on_progress` after each read or write.

    Attributes:
        open_channels: The channels whose end has not been received yet.
        unsent_bytes: The number of bytes passed to `send_block` that are not known to be written.
    """

    def __init__(self, process: Popen[bytes], on_progress: Callable[[], None]) -> None:
        self.open_channels = set(Channel)
        self.unsent_bytes = 0
        # The payload is the bytes read, the number of bytes written, an error, or None at the channel's end.
        self._events: SimpleQueue[tuple[Channel, bytes | int | BaseException | None]] = SimpleQueue()
        self._unsent_blocks: SimpleQueue[ByteBlock | None] = SimpleQueue()
        self._free_chunk_slots = threading.Semaphore(_MAX_QUEUED_CHUNKS)
        self._on_progress = on_progress
        self._is_closed = False
        self._start_thread(Channel.STDIN, self._write_blocks, process.stdin)
        self._start_thread(Channel.STDOUT, self._read_chunks, process.stdout, Channel.STDOUT)
        self._start_thread(Channel.STDERR, self._read_chunks, process.stderr, Channel.STDERR)
        self._start_thread(Channel.EXIT, process.wait)

    def send_block(self, block: ByteBlock | None) -> None:
        """Queue `block` for stdin. None closes stdin after the previous blocks."""
        if isinstance(block, bytearray):
            block = bytes(block)  # The caller may reuse the bytearray.
        self.unsent_bytes += len(block or b"")
        self._unsent_blocks.put(block)

    def receive_event(self, timeout_s: float) -> PipeEvent | None:
        """Return the next event, or None if there is none within `timeout_s`."""
        try:
            channel, payload = self._events.get(timeout=timeout_s)
        except Empty:
            return None
        if isinstance(payload, BaseException):
            raise payload
        if isinstance(payload, bytes):
            self._free_chunk_slots.release()
            return PipeEvent(channel, payload)
        if payload is None:
            self.open_channels.remove(channel)
        else:
            self.unsent_bytes -= payload
        return PipeEvent(channel)

    def close(self) -> None:
        """Stop the threads. Each closes its own pipe and returns once the program has exited."""
        self._is_closed = True
        self._unsent_blocks.put(None)
        self._free_chunk_slots.release(2)

    def _start_thread(self, channel: Channel, target: Callable[..., object], *args: object) -> None:
        def run_target() -> None:
            try:
                target(*args)
            except BaseException as error:  # An error must not be mistaken for the end of the data.
                self._events.put((channel, error))
            self._events.put((channel, None))

        threading.Thread(target=run_target, name=f"mapfold-{channel.name.lower()}", daemon=True).start()

    def _write_blocks(self, file: IO[bytes]) -> None:
        with suppress(BrokenPipeError), translate_closed_pipe(), file:
            while True:
                block = self._unsent_blocks.get()
                if block is None or self._is_closed:
                    return
                remaining_data = memoryview(block)
                while remaining_data:
                    remaining_data = remaining_data[file.write(remaining_data[:_WRITE_BYTES]) :]
                    self._on_progress()
                self._events.put((Channel.STDIN, len(block)))

    def _read_chunks(self, file: IO[bytes], channel: Channel) -> None:
        with file:
            is_enlarged = channel is Channel.STDOUT and _enlarge_pipe(file)
            small_read_bytes = _SMALL_READ_BYTES if is_enlarged else _SMALL_READ_BYTES // 64
            delay_s = _SMALL_READ_DELAY_S if is_enlarged else _SMALL_READ_DELAY_S / 4
            read_count = 0
            while self._free_chunk_slots.acquire() and not self._is_closed:
                data = os.read(file.fileno(), READ_BYTES)
                if not data:
                    return
                self._events.put((channel, data))
                self._on_progress()
                read_count += 1
                # Waking for each line of a program that flushes every line would cost more than the program itself.
                if read_count > _MAX_QUEUED_CHUNKS and len(data) < small_read_bytes:
                    time.sleep(delay_s)


def _enlarge_pipe(pipe: IO[bytes]) -> bool:
    """Try to increase the capacity of `pipe` to READ_BYTES, and return whether the resize succeeded."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):  # The total capacity of a user's pipes is limited.
            return fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, READ_BYTES) > 0
    return False
