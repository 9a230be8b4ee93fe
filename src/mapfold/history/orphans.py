"""Scratch directories that contain their own run record, so that a later run can remove them without the history."""

import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from mapfold.conf.resources import get_scratch_parent
from mapfold.history import run_records
from mapfold.history.store import HistoryStore
from mapfold.ids import new_job_id

_PREFIX = ".mapfold-"


def get_embedded_history(scratch_directory: Path) -> HistoryStore:
    """Return the history inside `scratch_directory`."""
    return HistoryStore(scratch_directory / "history")


def create_temporary_directory(purpose: str, parent: Path | str | None = None) -> tempfile.TemporaryDirectory[str]:
    """Create a private directory for `purpose` in `parent`.

    If this process dies, the next run removes the directory.
    """
    directory = tempfile.TemporaryDirectory(prefix=f"{_PREFIX}{purpose}-", dir=parent)
    record = run_records.RunRecord(
        new_job_id(),
        "",
        directory.name,
        [],
        run_records.get_process_identity(),
        disposal_host_id=run_records.get_host_id(),
    )
    record.save(get_embedded_history(Path(directory.name)))
    return directory


def remove_orphaned_directories(conf: Mapping[str, str]) -> list[str]:
    """Remove this user's directories whose process has died, with their uncommitted output, and return their paths."""
    removed_paths = []
    for directory in _list_scratch_directories(conf):
        history = get_embedded_history(directory)
        with suppress(OSError):  # Another run may be removing the directory too.
            for record in run_records.read_run_records(history):
                if (
                    record.is_orphaned
                    and record.has_scratch
                    and Path(record.scratch_directory).resolve() == directory.resolve()
                ):
                    record.remove(history)
                    if not directory.exists():
                        removed_paths.append(str(directory))
    return removed_paths


def _list_scratch_directories(conf: Mapping[str, str]) -> list[Path]:
    paths = []
    for parent in {get_scratch_parent(conf), tempfile.gettempdir()}:
        with suppress(OSError):
            paths += [Path(parent, name) for name in os.listdir(parent) if name.startswith(_PREFIX)]
    return paths
