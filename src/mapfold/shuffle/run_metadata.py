"""The descriptions of sorted runs and key ranges that the driver, the node agents and the tasks exchange."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from mapfold.ids import AttemptId
from mapfold.records.scratch_files import CorruptBlockError

# Indexes and samples store at most this prefix of a key. A split point between key ranges is never longer, so it
# compares with the prefix as it does with the entire key.
KEY_PREFIX_BYTES = 1024
BLOB_URI_PREFIX = "blob:"


class FetchFailedError(CorruptBlockError):
    """The output of the map `attempts` is missing or corrupt, so those maps must be re-executed.

    The attempts' names, followed by `file_paths`, become `Failure.corrupt_outputs`.
    """

    def __init__(self, message: str, attempts: Iterable[AttemptId | None], file_paths: Sequence[str] = ()) -> None:
        attempt_names = dict.fromkeys(str(attempt) for attempt in attempts if attempt is not None)
        super().__init__(message, [*attempt_names, *file_paths])


class SortedRun(NamedTuple):
    """One sorted file of map output.

    Attributes:
        path: A local path in a reduce task, or a `blob:` URI on the driver of a cluster.
        index_offset: The offset of the index block.
        size_bytes: The size of the file.
        digest: A hash of the block checksums, which shows whether a re-executed map produced the same output.
        attempt: The map attempt that wrote the file, set when the driver accepts it. None for a reducer's merge.
        source_index: The index of the job's input source from which the rows came.
        has_partition_prefixes: Whether the run has the format of `partition_prefix`, which reducers do not read.
    """

    path: str
    index_offset: int
    size_bytes: int
    digest: bytes = b""
    attempt: AttemptId | None = None
    source_index: int = 0
    has_partition_prefixes: bool = False

    @property
    def is_local(self) -> bool:
        """Whether `path` is a file on this machine."""
        return not self.path.startswith(BLOB_URI_PREFIX)

    def with_directory(self, directory: Path) -> Self:
        """Return a copy whose `path` is in `directory`. A blob URI is unchanged."""
        return self._replace(path=str(directory / Path(self.path).name)) if self.is_local else self


class KeyRange(NamedTuple):
    """A reducer's input: the groups of `partition` from `low` (inclusive) to `high` (exclusive; None is unbounded).

    A join may divide the output of a key among reducers. Its reducer then omits the first `low_fraction` of the output
    of the first key, `low`, and stops after `high_fraction` of the output of the last key, `high[:-1]`.
    """

    partition: int = 0
    low: bytes = b""
    high: bytes | None = None
    low_fraction: float = 0.0
    high_fraction: float = 1.0

    @property
    def has_partial_key(self) -> bool:
        return self.low_fraction > 0 or self.high_fraction < 1
