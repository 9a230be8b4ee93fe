"""The output format for SequenceFiles."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow as pa

from mapfold.codecs.registry import get_output_codec
from mapfold.commit.base import Committer
from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import MIB
from mapfold.conf.settings import sequence_files as settings
from mapfold.formats.compression import CompressibleOutputFormat
from mapfold.formats.hadoop.class_consistency import check_class_consistency
from mapfold.formats.hadoop.sequence_reader import SequenceReader
from mapfold.formats.hadoop.sequence_writer import SequenceWriter
from mapfold.formats.hadoop.writables import Writable, WritableSpec, resolve_writable
from mapfold.formats.output import TABLE_BATCH_BYTES, Output, RecordWriter

_MAX_COMPRESSION_BLOCK_BYTES = 32 * MIB


class SequenceFileOutputFormat(CompressibleOutputFormat):
    """Writes each part as a SequenceFile.

    Args:
        key_class: A Writable or its Java class name. The default is the job's setting, or else is inferred.
        value_class: The same, for values.
        compression: A codec name, `"none"`, or None to use the job's settings.
        max_file_size: The maximum size of a file on disk, such as `"256m"`.
    """

    def __init__(
        self,
        key_class: WritableSpec | None = None,
        value_class: WritableSpec | None = None,
        *,
        compression: str | None = None,
        max_file_size: int | str | None = None,
    ) -> None:
        super().__init__(compression=compression, max_file_size=max_file_size)
        self.key_class = key_class
        self.value_class = value_class

    def create_file_writer(self, path: Path, conf: Configuration) -> RecordWriter:
        return self._create_sequence_writer(path, conf)

    def committer(self, output: Output, conf: Configuration) -> Committer:
        self._resolve_classes(conf)  # Reject an unknown class before any task starts.
        return super().committer(output, conf)

    def settle(self, paths: Sequence[str], conf: Configuration) -> None:
        if None in self._resolve_classes(conf):
            check_class_consistency(paths, conf)

    def is_part(self, suffix: str, conf: Configuration) -> bool:
        return re.fullmatch(r"(\.\d+)?", suffix) is not None

    def reader(self, path: str, conf: Configuration) -> Iterator[tuple[Any, Any]]:
        with closing(self._open_part(path, conf)) as reader:
            yield from reader

    def read_part_tables(self, path: str, conf: Configuration) -> Iterator[pa.RecordBatchReader]:
        from mapfold.formats.tables.record_batches import convert_pairs  # Workers do not need the table modules.

        with closing(self._open_part(path, conf)) as reader:
            yield from convert_pairs(reader.batches(TABLE_BATCH_BYTES), conf)

    def _open_part(self, path: str, conf: Configuration) -> SequenceReader:
        return SequenceReader.from_path(path, conf, [writable for writable in self._resolve_classes(conf) if writable])

    def _resolve_classes(self, conf: Configuration) -> list[Writable | None]:
        """Return the declared key and value classes. None means that the class is inferred."""
        specs = (
            self.key_class or settings.KEY_CLASS.get_value(conf),
            self.value_class or settings.VALUE_CLASS.get_value(conf),
        )
        return [resolve_writable(spec, conf) if spec else None for spec in specs]

    def _create_sequence_writer(self, path: Path, conf: Configuration) -> SequenceWriter:
        compression_type = settings.COMPRESSION_TYPE.get_value(conf)
        key_class, value_class = self._resolve_classes(conf)
        codec = None
        if compression_type != "NONE" or self.compression is not None:
            codec = get_output_codec(self.apply_compression(conf))
        block_bytes = min(settings.COMPRESSION_BLOCK.get_value(conf), _MAX_COMPRESSION_BLOCK_BYTES)
        has_blocks = codec is not None and compression_type == "BLOCK"
        return SequenceWriter(path, key_class, value_class, codec, block_bytes if has_blocks else None)
