"""Divide one task's output among numbered files of a maximum size.

Compression, buffers and footers hide the size of a file until it is closed. So the writer predicts how many records
fit, keeps a copy of them in a scratch file, and writes them again in the rare case that the file is too large.
"""

import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from mapfold.errors import NonRetryableError, RowError
from mapfold.formats.output import RecordWriter
from mapfold.records.batch import Batch
from mapfold.records.batch_file import BatchFile
from mapfold.records.columns import estimate_row_sizes

type WriterFactory = Callable[[Path], RecordWriter]

_INDEX_DIGITS = 5  # A fixed width makes the names sort in record order.
_TARGET_FILL = 0.97  # Leaves room for the error of a prediction.


class RollingWriter(RecordWriter):
    """Writes `path.00000`, `path.00001` and so on, each with a writer from `create_writer`.

    Only a file of one record exceeds `limit_bytes`. The copy of the open file's records is in `scratch_directory`.
    """

    def __init__(self, create_writer: WriterFactory, path: Path, limit_bytes: int, scratch_directory: Path) -> None:
        self._create_writer = create_writer
        self._path = path
        self._limit_bytes = limit_bytes
        self._scratch_directory = scratch_directory
        self._file_index = 0
        self._capacity_bytes = math.inf  # The Arrow size of the records that are predicted to fill a file.
        self._target_fill = _TARGET_FILL
        self._file: _TentativeFile | None = self._create_file()

    def write_batch(self, batch: Batch) -> None:
        row_ends = np.cumsum(estimate_row_sizes(batch.keys, batch.values) + 1)
        start = 0
        while start < len(batch):
            file = self._file = self._file or self._create_file()
            written_bytes = int(row_ends[start - 1]) if start else 0
            stop = int(row_ends.searchsorted(written_bytes + self._capacity_bytes - file.record_bytes, "right"))
            if stop <= start and file.record_count:
                self._finish_file(file)
                continue
            stop = max(stop, start + 1)
            try:
                has_grown = file.append_batch(batch.slice(start, stop), int(row_ends[stop - 1]) - written_bytes)
            except RowError as error:
                error.row = None if error.row is None else start + error.row
                raise
            # Early in a file, its header and the writer's buffer would distort the prediction.
            if has_grown and 2 * file.stored_bytes >= self._limit_bytes:
                self._capacity_bytes = min(self._capacity_bytes, self._predict_capacity(file))
            start = stop

    def close(self) -> None:
        while self._file is not None:
            self._finish_file(self._file)

    def _create_file(self) -> _TentativeFile:
        if self._file_index == 10**_INDEX_DIGITS:
            raise NonRetryableError(
                f"{self._path.name} needs over {self._file_index:,} files. Raise max_file_size={self._limit_bytes}"
            )
        path = self._path.with_name(f"{self._path.name}.{self._file_index:0{_INDEX_DIGITS}}")
        return _TentativeFile(self._create_writer, path, self._scratch_directory)

    def _predict_capacity(self, file: _TentativeFile) -> float:
        return self._target_fill * self._limit_bytes * file.record_bytes / max(file.stored_bytes, 1)

    def _finish_file(self, file: _TentativeFile) -> None:
        """Keep `file` if it is within the limit, and otherwise write its records again, with fewer in each file."""
        self._file = None
        with closing(file):
            file.close_writer()
            if file.stored_bytes <= self._limit_bytes or file.record_count <= 1:
                file.publish()
                self._file_index += 1
                self._target_fill = _TARGET_FILL
                self._capacity_bytes = self._predict_capacity(file)
                return
            self._capacity_bytes = self._predict_capacity(file)
            self._target_fill = max(self._target_fill**2, 0.5)  # Bounds the rewrites of unevenly compressible data.
            try:
                for batch in file.read_batches():
                    self.write_batch(batch)
            except RowError as error:
                error.row = None  # The row is not in the caller's batch.
                raise


class _TentativeFile:
    """The file `path`, which is written in a hidden directory until `publish`, and a copy of its records.

    Attributes:
        record_count: The number of records.
        record_bytes: Their size as Arrow columns.
        stored_bytes: The size on disk so far.
    """

    def __init__(self, create_writer: WriterFactory, path: Path, scratch_directory: Path) -> None:
        self.record_count = 0
        self.record_bytes = 0
        self.stored_bytes = 0
        self._batch_indices: list[int] = []
        with ExitStack() as exit_stack:
            # A directory of its own identifies the writer's files, whatever extension or temporary names they have.
            self._directory = Path(tempfile.mkdtemp(prefix=".mapfold-rolling-", dir=path.parent))
            exit_stack.callback(self._remove_directory)
            self._records = exit_stack.enter_context(BatchFile.create_temporary(scratch_directory))
            self._writer = create_writer(self._directory / path.name)
            self._exit_stack = exit_stack.pop_all()

    def append_batch(self, batch: Batch, size_bytes: int) -> bool:
        """Write `batch`, whose Arrow size is `size_bytes`, and return whether the size on disk has grown."""
        self._writer.write_batch(batch)
        self._batch_indices.append(self._records.append_batch(batch))
        self.record_count += len(batch)
        self.record_bytes += size_bytes
        previous_bytes = self.stored_bytes
        self._measure_size()
        return self.stored_bytes > previous_bytes

    def read_batches(self) -> Iterator[Batch]:
        return map(self._records.read_batch, self._batch_indices)

    def close_writer(self) -> None:
        self._writer.close()
        self._measure_size()

    def publish(self) -> None:
        for path in self._directory.iterdir():
            path.move_into(self._directory.parent)

    def close(self) -> None:
        self._exit_stack.close()

    def _remove_directory(self) -> None:
        for path in self._directory.iterdir():
            path.unlink()  # A task tracks its part files by path, which `shutil.rmtree` does not report.
        self._directory.rmdir()

    def _measure_size(self) -> None:
        self.stored_bytes = sum(path.stat().st_size for path in self._directory.iterdir())
