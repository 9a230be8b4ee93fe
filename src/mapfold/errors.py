"""Mapfold's exceptions, and the serializable description of a task failure."""

import errno
import os
import reprlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec import Struct, field

from mapfold.secret_patterns import mask_secrets

_CONTEXT_LENGTH = 8192  # Includes both ends of a token that spans the truncation point.


def redact_ends(text: str, retained_length: int) -> str:
    """Mask the secrets in the first and last `retained_length` characters of `text`. The middle may be dropped."""
    end_length = retained_length + _CONTEXT_LENGTH
    if len(text) <= 2 * end_length:
        return mask_secrets(text)
    return f"{mask_secrets(text[:end_length])}...{mask_secrets(text[-end_length:])}"


class _RedactingRepr(reprlib.Repr):
    """Masks secrets before truncation, since the password of a URL without its `@` is undetectable."""

    def repr_str(self, value: str, level: int) -> str:
        return super().repr_str(redact_ends(value, self.maxstring), level)

    def repr_instance(self, value: object, level: int) -> str:
        try:
            text = redact_ends(repr(value), self.maxother)
        except Exception:
            return f"<{type(value).__name__} instance>"
        if len(text) <= self.maxother:
            return text
        end_length = (self.maxother - len(self.fillvalue)) // 2
        return text[:end_length] + self.fillvalue + text[-end_length:]


_TRUNCATING_REPR = _RedactingRepr(maxstring=300, maxother=300, maxtuple=10, maxlist=10, maxdict=10)


def truncated_repr(value: object) -> str:
    """Return a repr of `value` for an error message: truncated, and with secrets masked."""
    return _TRUNCATING_REPR.repr(value)


class MapfoldError(Exception):
    """An error that Mapfold raises deliberately, with a complete message. Any other exception needs its traceback."""


class ValidationError(MapfoldError, ValueError):
    """An argument, a setting or a value is invalid."""


class ArgumentTypeError(MapfoldError, TypeError):
    """An argument has the wrong type."""


class MissingExtraError(ValidationError, ImportError):
    """A feature needs an optional dependency that is not installed."""


class NonRetryableError(MapfoldError, ValueError):
    """The job's data is invalid, so a retry would fail too. The message is complete, and needs no traceback."""


class InputError(NonRetryableError):
    """An input file cannot be read.

    Args:
        message: The complete error message.
        file: The path or URL of the input, if known.
        offset: The position in `file` at which reading failed, if known.
    """

    def __init__(self, message: str, file: str | None = None, offset: int | None = None) -> None:
        super().__init__(message)
        self.file = file
        self.offset = offset


class RowError(NonRetryableError):
    """One pair of a batch is invalid. `row` is its index in the batch, which identifies the source record."""

    def __init__(self, message: str, row: int | None = None) -> None:
        super().__init__(message)
        self.row = row


class Failure(Struct, frozen=True, omit_defaults=True):
    """The cause and location of a failure, as text, since the user's exception may not be picklable.

    Attributes:
        error: The error message.
        file: The input file of the failing record.
        offset: The position of that record in `file`.
        record: A truncated repr of that record.
        traceback: The formatted traceback.
        retry: Whether another attempt might succeed.
        corrupt_outputs: The map attempts whose output could not be fetched, then any missing or corrupt scratch files.
        bad_file_index: The index of `file` among the files of its map, if it is unreadable and may be skipped.
        is_counted: Whether the failure counts against the task's attempts. A preemption does not.
    """

    error: str
    file: str | None = None
    offset: int | None = None
    record: str | None = None
    traceback: str | None = None
    retry: bool = True
    # The event log and --json fix the serialized name.
    corrupt_outputs: tuple[str, ...] = field(default=(), name="damaged")
    bad_file_index: int | None = None
    is_counted: bool = field(default=True, name="counted")

    def __str__(self) -> str:
        lines = [self.error]
        if self.file is not None:
            lines.append(f"  file:   {self.file}")
        if self.offset is not None:
            lines.append(f"  offset: {self.offset}")
        if self.record is not None:
            lines.append(f"  record: {self.record}")
        if self.traceback:
            lines.append(self.traceback.rstrip())
        return "\n".join(lines)


class JobFailed(Exception):
    """The job failed, and committed no output.

    Attributes:
        failure: The error message, input file, offset, record and traceback.
        job_id: The id of the job that failed.
        hints: Suggested next steps, which are printed after the failure.
    """

    def __init__(self, headline: str, failure: Failure, job_id: str = "", hints: Sequence[str] = ()) -> None:
        super().__init__(headline, failure, job_id, hints)
        self.failure = failure
        self.job_id = job_id
        self.hints = hints

    def __str__(self) -> str:
        return "\n".join([f"{self.args[0]}: {self.failure}", *self.hints])


class JobKilled(JobFailed):
    """The job was killed on request."""


@contextmanager
def translate_closed_pipe() -> Iterator[None]:
    """Raise `BrokenPipeError` if the block writes to a pipe that has no reader. Windows reports that as `EINVAL`."""
    try:
        yield
    except OSError as error:
        if sys.platform == "win32" and error.errno == errno.EINVAL and error.filename is None:
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from error
        raise


@contextmanager
def exit_on_closed_stdout() -> Iterator[None]:
    """Exit without a message if the reader of stdout exits during the block, as `head` does."""
    try:
        with translate_closed_pipe():
            yield
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes stdout again at exit.
        sys.exit(1)
