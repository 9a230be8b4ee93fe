"""The file from which a resumed run restores a job's `MapOutputIndex`."""

import pickle
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mapfold.backends.cluster.map_outputs import IndexRecord
from mapfold.records.scratch_files import annotate_scratch_errors

_FILE_NAME = "map-outputs.journal"
_VERSION = 1


class MapOutputJournal:
    """An append-only file of pickles in `job_directory`: a header with the shuffle directory, and index records.

    A job has a journal only if its backend stores map output in a directory that outlives the backend.
    """

    def __init__(self, job_directory: Path) -> None:
        self._path = job_directory / _FILE_NAME

    def create(self, shuffle_directory: str) -> None:
        """Create the journal of a job whose sorted runs are files in `shuffle_directory`."""
        with annotate_scratch_errors(self._path.parent):
            self._path.write_bytes(pickle.dumps((_VERSION, shuffle_directory)))

    def read_shuffle_directory(self) -> str | None:
        """Return the argument of `create`, or None if there is no journal of this version."""
        with suppress(FileNotFoundError, EOFError, pickle.UnpicklingError), open(self._path, "rb") as file:
            version, shuffle_directory = pickle.load(file)
            return str(shuffle_directory) if version == _VERSION else None
        return None

    def append_record(self, record: IndexRecord) -> None:
        # The only consequence of a failure is that a resumed run re-executes maps.
        with suppress(OSError), open(self._path, "ab") as file:
            file.write(pickle.dumps(record))

    def iter_records(self) -> Iterator[IndexRecord]:
        """Yield the records before the end of the file, or before one that a crash has truncated."""
        with suppress(EOFError, pickle.UnpicklingError), open(self._path, "rb") as file:
            pickle.load(file)
            while True:
                yield pickle.load(file)
