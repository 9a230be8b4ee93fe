"""A scratch file of batches, in the block format of `block_io`."""

import tempfile
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, Self

import pyarrow as pa

from mapfold.records.batch import Batch
from mapfold.records.batch_footer import write_footer
from mapfold.records.block_io import read_block, write_block
from mapfold.records.scratch_files import annotate_scratch_errors


class BatchFile:
    """An append-only file with one block for each batch. Write errors name the file's directory.

    Attributes:
        offsets: The byte offset of each block.
        size_bytes: The offset at which the last block ends.

    >>> with BatchFile.create_temporary(Path(tempfile.gettempdir())) as batch_file:
    ...     index = batch_file.append_batch(Batch.from_columns(["a", "b"], 1))
    ...     list(batch_file.read_batch(index))
    [('a', 1), ('b', 1)]
    """

    def __init__(self, file: IO[bytes], directory: Path) -> None:
        self.offsets: list[int] = []
        self.size_bytes = 0
        self._file = file
        self._directory = directory
        self._position_lock = threading.Lock()  # A reducer's threads share the file position.

    @classmethod
    def create(cls, path: Path) -> Self:
        """Create a file at `path`, which must not exist. The file remains after `close`."""
        with annotate_scratch_errors(path.parent):
            return cls(open(path, "x+b"), path.parent)

    @classmethod
    def create_temporary(cls, directory: Path) -> Self:
        """Create an anonymous file in `directory`, which `close` deletes."""
        with annotate_scratch_errors(directory):
            return cls(tempfile.TemporaryFile(dir=directory), directory)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def append_batch(self, batch: Batch) -> int:
        """Append the keys and values of `batch` as one block, and return the block's index."""
        return self.append_columns({"keys": batch.keys, "values": batch.values})

    def append_columns(self, columns: Mapping[str, pa.Array]) -> int:
        """Append the named `columns` as one block, and return the block's index."""
        with self._position_lock, annotate_scratch_errors(self._directory):
            self._file.seek(self.size_bytes)
            block_info = write_block(self._file, columns)
            self._file.flush()  # Otherwise a full disk would be reported by a later read.
            self.offsets.append(self.size_bytes)
            self.size_bytes += block_info.size_bytes
            return len(self.offsets) - 1

    def read_batch(self, index: int) -> Batch:
        """Read the batch for which `append_batch` returned `index`. This method is thread-safe."""
        with self._position_lock:
            return Batch(**read_block(self._file, self.offsets[index]))

    def write_footer(self, payloads: Iterable[bytes] = ()) -> None:
        """End the file with a footer that has `offsets` and `payloads`. Append nothing afterwards."""
        with annotate_scratch_errors(self._directory):
            self._file.seek(self.size_bytes)
            write_footer(self._file, self.offsets, payloads)

    def close(self) -> None:
        with annotate_scratch_errors(self._directory):
            self._file.close()
