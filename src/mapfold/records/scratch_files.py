"""The errors of reading and writing Mapfold's scratch files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO

from mapfold.conf import settings


class CorruptBlockError(OSError):
    """The scratch files at `paths` are missing, truncated or corrupt."""

    def __init__(self, message: str, paths: Sequence[str]) -> None:
        super().__init__(message)
        self.paths = paths


def open_scratch(path: str) -> IO[bytes]:
    """Open the scratch file at `path` for unbuffered reading. Raise `CorruptBlockError` if it is missing."""
    try:
        return open(path, "rb", buffering=0)
    except FileNotFoundError:
        raise CorruptBlockError(f"the scratch file {path} is missing", [path]) from None


@contextmanager
def annotate_scratch_errors(directory: object) -> Iterator[None]:
    """Add `directory`, and the setting that selects it, to the message of an `OSError` such as a full disk."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        hint = f"cannot write scratch files in {directory} ({settings.LOCAL_DIR.name} selects the directory)"
        raise OSError(error.errno, f"{error.strerror}: {hint}") from None
