"""An output format for jobs that run only for their counters or side effects."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from mapfold.conf.configuration import Configuration
from mapfold.formats.output import OutputFormat, RecordWriter
from mapfold.records.batch import Batch


class NullOutputFormat(OutputFormat):
    """Discards every record, and neither checks nor creates the output."""

    def writer(self, path: Path, conf: Configuration) -> RecordWriter:
        return _NullWriter()

    def read(self, location: str, parts: Sequence[str], conf: Configuration) -> Iterable[tuple[Any, Any]]:
        return ()


class _NullWriter(RecordWriter):
    """Discards every batch."""

    def write_batch(self, batch: Batch) -> None:
        pass
