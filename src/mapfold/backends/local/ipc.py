"""Message framing on the pipes between the driver and a local worker.

`multiprocessing.connection` does not fit: the handshake reads lines from the same pipe through a buffer, which
may already hold the first message.
"""

import io
import pickle
from collections.abc import Iterator
from typing import IO, Any

# A worker's first message. Any earlier text was printed during interpreter start-up.
READY_MARKER = b"\0mapfold worker ready\n"
# Follows an attempt's stdout and stderr text, on the same pipe.
END_OF_OUTPUT = "\0mapfold attempt ended\n"
MAX_LINE_CHARACTERS = 4 << 20
_HEADER_BYTES = 8


def send_message(pipe: IO[bytes], message: object) -> None:
    """Write `message` to `pipe` as a length-prefixed pickle."""
    payload = pickle.dumps(message)
    pipe.write(len(payload).to_bytes(_HEADER_BYTES) + payload)
    pipe.flush()


def receive_messages(pipe: IO[bytes]) -> Iterator[Any]:
    """Yield the messages from `pipe` until the sender closes the pipe or dies."""
    while True:
        header = pipe.read(_HEADER_BYTES)
        if len(header) < _HEADER_BYTES:
            return
        payload_length = int.from_bytes(header)
        payload = pipe.read(payload_length)
        if len(payload) < payload_length:
            return
        yield pickle.loads(payload)


def read_log_lines(pipe: IO[bytes]) -> Iterator[str]:
    """Yield the complete lines of `pipe`, with a placeholder for each line that is too long.

    Lines are never split, because a secret that spans two fragments would not be masked.
    """
    with io.TextIOWrapper(pipe, "utf-8", "replace", newline="\n") as stream:
        while line := stream.readline(MAX_LINE_CHARACTERS):
            if len(line) == MAX_LINE_CHARACTERS:
                yield _skip_long_line(stream, line)
            else:
                yield line


def _skip_long_line(stream: IO[str], fragment: str) -> str:
    """Consume the rest of the line that starts with `fragment`, and return a placeholder with any end marker."""
    while not fragment.endswith("\n"):
        next_fragment = stream.readline(MAX_LINE_CHARACTERS)
        if not next_fragment:
            break
        fragment = fragment[-len(END_OF_OUTPUT) :] + next_fragment
    end_marker = END_OF_OUTPUT if fragment.endswith(END_OF_OUTPUT) else ""
    return f"[a line of {MAX_LINE_CHARACTERS:,} characters or more is omitted]\n{end_marker}"
