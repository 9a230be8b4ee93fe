"""Identify the errors that make an input file unreadable, and omit such files from a map's splits."""

import os
from collections.abc import Collection, Iterator, Sequence

from mapfold.errors import InputError
from mapfold.formats.input import Split
from mapfold.formats.text.combine_input import CombinedSplit, combine_splits
from mapfold.task.spec import BadFile


def describe_unreadable_file(error: BaseException, default_path: str | None = None) -> tuple[str, BadFile] | None:
    """Return the path and the defect that a reader's `error` reports, or None if the error may be transient.

    `default_path` applies if an `InputError` names no file.
    """
    if isinstance(error, InputError):
        path = error.file or default_path
        return None if path is None else (path, BadFile(error.offset, str(error)))
    # A remote store also denies access for expired credentials.
    if isinstance(error, PermissionError) and isinstance(error.filename, str) and os.path.isfile(error.filename):
        return error.filename, BadFile(None, f"PermissionError: {error}")
    return None


def iter_readable_splits(splits: Sequence[Split], bad_paths: Collection[str]) -> Iterator[Split]:
    """Yield `splits` without the files `bad_paths`."""
    for split in splits:
        if not any(path in bad_paths for path in split.files()):
            yield split
        elif isinstance(split, CombinedSplit):
            file_splits = list(iter_readable_splits(split.splits, bad_paths))
            if file_splits:
                yield combine_splits(file_splits)
