"""Fail a map whose input files are no longer the versions that existed at submission."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from mapfold.errors import InputError
from mapfold.fs.versions import FileVersion, describe_change


def verify_input_versions(
    versions: Mapping[str, FileVersion], conf: Mapping[str, str], is_remote: bool = False
) -> None:
    """Raise `InputError` for the first file that has changed other than by an append.

    With `is_remote`, a local file may be a node's own copy, so the driver verifies its inode and times.
    """
    for path, version in versions.items():
        change = describe_change(path, version, conf, is_input=True, allows_copy=is_remote and os.path.isabs(path))
        if change is not None:
            raise InputError(f"the input {path} was {change} after the job was submitted. Run the job again", path)


def select_local_versions(versions: Mapping[str, FileVersion]) -> dict[str, FileVersion]:
    return {path: version for path, version in versions.items() if os.path.isabs(path)}


@contextmanager
def monitor_input_versions(
    versions: Mapping[str, FileVersion], conf: Mapping[str, str], is_remote: bool
) -> Iterator[None]:
    """Verify `versions` around the block. A change replaces any error of the block, as its likely cause."""
    verify_input_versions(select_local_versions(versions), conf, is_remote)  # Remote files would each cost a request.
    try:
        yield
    finally:
        verify_input_versions(versions, conf, is_remote)
