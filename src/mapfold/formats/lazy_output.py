"""An output format that creates no part file for a task without output records."""

from collections.abc import Callable
from pathlib import Path

from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.errors import ValidationError
from mapfold.formats.delegating_output import DelegatingOutputFormat, resolve_file_format
from mapfold.formats.output import FileOutputFormat, RecordWriter
from mapfold.records.batch import Batch


class LazyOutputFormat(DelegatingOutputFormat):
    """Wraps another file format, and creates each part file only when its first record is written.

    Args:
        format: The wrapped format, as a name, class or instance.
        compression: A codec name or `"none"`, which replaces that of `format`.
        max_file_size: The maximum size of a file on disk, such as `"256m"`.
    """

    def get_delegate(self, conf: Configuration) -> FileOutputFormat:
        delegate = resolve_file_format(settings.LAZY_FORMAT.get_value(conf) or super().get_delegate(conf))
        if isinstance(delegate, LazyOutputFormat):
            raise ValidationError(f"{settings.LAZY_FORMAT.name} must name the format that writes the files")
        return delegate

    def writer(self, path: Path, conf: Configuration) -> RecordWriter:
        return _LazyWriter(lambda: self.get_delegate(conf).writer(path, conf))


class _LazyWriter(RecordWriter):
    """Calls `create_writer` on the first batch, and forwards all batches to the result."""

    def __init__(self, create_writer: Callable[[], RecordWriter]) -> None:
        self._create_writer = create_writer
        self._writer: RecordWriter | None = None

    def write_batch(self, batch: Batch) -> None:
        if self._writer is None:
            self._writer = self._create_writer()
        self._writer.write_batch(batch)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
