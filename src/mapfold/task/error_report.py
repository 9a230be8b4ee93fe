"""Convert an exception to a `Failure` that shows the user's frames and the input record."""

import os
import re
from collections.abc import Iterator
from traceback import FrameSummary, StackSummary, TracebackException, extract_stack
from types import FrameType
from typing import NamedTuple

import mapfold.errors
from mapfold.errors import Failure, InputError, MapfoldError, NonRetryableError, RowError, redact_ends
from mapfold.records.scratch_files import CorruptBlockError
from mapfold.udf.user_sources import GENERATED_FILE_PREFIX

STEP_NOTE_PREFIX = "  step:   "

_PACKAGE_DIRECTORY = os.path.dirname(mapfold.errors.__file__) + os.sep
_MAX_TEXT_LENGTH = 20_000


class RecordLocation(NamedTuple):
    """The file, the byte offset and the repr of an input record, where they are known."""

    file: str | None = None
    offset: int | None = None
    record: str | None = None


def make_failure(
    error: BaseException, location: RecordLocation | None = None, input_file: str | None = None
) -> Failure:
    """Describe `error` as a failure at `location`. `input_file` is the default for the location's file."""
    file, offset, record = location or RecordLocation()
    if isinstance(error, RowError) and error.__cause__ is not None:
        error = error.__cause__  # The exception of a user function that was applied to the rows of a batch.
    if isinstance(error, CorruptBlockError):
        return Failure(_sanitize_text(str(error)), corrupt_outputs=tuple(error.paths))
    if isinstance(error, InputError):
        file, offset, record = RecordLocation(error.file, error.offset)
    if isinstance(error, NonRetryableError):
        error_summary = "\n".join([str(error), *getattr(error, "__notes__", ())])
        traceback = None
    else:
        summary = TracebackException.from_exception(error)
        error_summary = _substitute_builtin_names("".join(summary.format_exception_only()).strip())
        traceback = _format_traceback(summary, error)
    file = file or input_file
    return Failure(
        _sanitize_text(error_summary),
        file and _sanitize_text(file),
        offset,
        record and _sanitize_text(record),
        traceback and _sanitize_text(traceback),
        retry=not isinstance(error, NonRetryableError),
    )


def make_stack_failure(frame: FrameType | None, location: RecordLocation | None, input_file: str | None) -> Failure:
    """Describe a running task that is executing `frame` for the record at `location`."""
    file, offset, record = location or RecordLocation()
    stack = None
    if frame is not None:
        entries = [entry for entry in _select_user_frames(extract_stack(frame)) if entry.filename != "<string>"]
        if entries:
            lines = StackSummary.from_list(entries).format()
            stack = _sanitize_text("".join(["Stack of the task thread (most recent call last):\n", *lines]))
    return Failure("", file or input_file, offset, record, stack)


def is_framework_frame(filename: str) -> bool:
    """Return whether `filename` is Mapfold's, or a standard module that Mapfold calls on the user's behalf."""
    is_own_file = filename.startswith((_PACKAGE_DIRECTORY, GENERATED_FILE_PREFIX))
    return is_own_file or os.path.basename(filename) in ("contextlib.py", "pathlib.py")


def _select_user_frames(stack: StackSummary) -> list[FrameSummary]:
    return [frame for frame in stack if not is_framework_frame(frame.filename)]


def _format_traceback(summary: TracebackException, error: BaseException) -> str | None:
    """Format the `summary` of `error` with only the user's frames. Keep all frames if none is the user's."""
    chained_summaries = list(_iter_exception_chain(summary))
    if any(_select_user_frames(chained_summary.stack) for chained_summary in chained_summaries):
        for chained_summary in chained_summaries:
            chained_summary.stack = StackSummary.from_list(_select_user_frames(chained_summary.stack))
    elif isinstance(error, OSError | MemoryError):
        return None
    elif _is_step_error(summary, error):
        return None  # The step's function is a builtin or has returned, and the message names it.
    return _substitute_builtin_names("".join(summary.format()))


def _is_step_error(summary: TracebackException, error: BaseException) -> bool:
    """Return whether `error`, which has `summary`, is about a step of a `Dataset`."""
    has_step_note = any(note.startswith(STEP_NOTE_PREFIX) for note in getattr(error, "__notes__", ()))
    return has_step_note or any(frame.filename.startswith(GENERATED_FILE_PREFIX) for frame in summary.stack)


def _iter_exception_chain(summary: TracebackException | None) -> Iterator[TracebackException]:
    while summary is not None:
        yield summary
        summary = summary.__cause__ or summary.__context__


def _substitute_builtin_names(text: str) -> str:
    """Replace each of Mapfold's error classes in the traceback `text` with the built-in class that it extends.

    Users catch `ValueError` or `TypeError`; a name such as `mapfold.errors.ValidationError` would add nothing.
    """
    for error_class in _iter_subclasses(MapfoldError):
        if error_class.__module__.startswith("mapfold.") and not issubclass(error_class, NonRetryableError):
            builtin_class = next(base for base in error_class.__mro__ if base.__module__ == "builtins")
            qualified_name = re.escape(f"{error_class.__module__}.{error_class.__qualname__}")
            text = re.sub(rf"(?m)^([ |]*){qualified_name}\b", rf"\1{builtin_class.__name__}", text)
    return text


def _iter_subclasses(base_class: type[Exception]) -> Iterator[type[Exception]]:
    for subclass in base_class.__subclasses__():
        yield subclass
        yield from _iter_subclasses(subclass)


def _sanitize_text(text: str) -> str:
    """Mask the secrets in `text`, truncate its middle if it is too long, and escape surrogates."""
    end_length = _MAX_TEXT_LENGTH // 2
    text = redact_ends(text, end_length)
    if len(text) > _MAX_TEXT_LENGTH:
        text = f"{text[:end_length]}\n...\n{text[-end_length:]}"
    return text.encode(errors="backslashreplace").decode()
