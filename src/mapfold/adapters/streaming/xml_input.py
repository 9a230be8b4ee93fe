"""`-inputreader StreamXmlRecordReader`: records between a begin and an end delimiter."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from mapfold.codecs.compressed_files import open_decompressed
from mapfold.conf.configuration import Configuration
from mapfold.conf.settings.streaming import RECORD_BEGIN, RECORD_END
from mapfold.errors import InputError, ValidationError
from mapfold.formats.input import FileInputFormat, RecordReader, Split
from mapfold.formats.text.split_reader import SplitReader
from mapfold.kernels.buffers import MAX_RECORD_BYTES
from mapfold.records.batch import Batch


class XmlRecordInputFormat(FileInputFormat):
    """Each key is a record with both delimiters, and each value is empty. Text between records is skipped.

    A file is one split: at an arbitrary offset, a begin delimiter could also be inside a record.
    """

    def splits(self, inputs: Sequence[Any], conf: Configuration) -> Sequence[Split]:
        if not (RECORD_BEGIN.get_value(conf) and RECORD_END.get_value(conf)):
            raise ValidationError(
                "StreamXmlRecordReader needs begin and end, as in StreamXmlRecordReader,begin=<a>,end=</a>"
            )
        return super().splits(inputs, conf)

    def reader(self, split: Split, conf: Configuration) -> RecordReader:
        return _XmlRecordReader(split, conf)


class _XmlRecordReader(SplitReader):
    """Scans one file for delimited records."""

    def __init__(self, split: Split, conf: Configuration) -> None:
        super().__init__(split, open_decompressed(split.path, conf))
        self._begin = RECORD_BEGIN.get_value(conf) or b""
        self._end = RECORD_END.get_value(conf) or b""

    def batches(self, size_bytes: int) -> Iterator[Batch]:
        path = self.split.path
        buffer = bytearray()
        offset = 0
        while chunk := self.file.read(size_bytes):
            search_start = max(len(buffer) - len(self._end) + 1, 0)
            buffer += chunk  # In place, so that an oversized record costs no more memory than the limit.
            is_in_record = buffer.startswith(self._begin) and buffer.find(self._end, search_start) < 0
            if is_in_record and len(buffer) <= MAX_RECORD_BYTES:
                continue
            records, consumed_bytes = self._extract_records(buffer)
            del buffer[:consumed_bytes]
            offset += consumed_bytes
            if max([len(buffer), *map(len, records)]) > MAX_RECORD_BYTES:
                raise InputError(f"a record is over the limit of {MAX_RECORD_BYTES >> 20} MiB", path, offset)
            yield Batch(pa.array(records, pa.binary()).view(pa.string()), pa.repeat("", len(records)), path)
        if buffer.startswith(self._begin):
            end_delimiter = self._end.decode(errors="replace")
            raise InputError(f"the file ends inside a record, with no {end_delimiter}", path, offset)
        self.check_length()

    def _extract_records(self, buffer: bytearray) -> tuple[list[bytearray], int]:
        """Return the complete records in `buffer`, and the length of the prefix that no later record can need."""
        records: list[bytearray] = []
        consumed_bytes = 0
        while True:
            start = buffer.find(self._begin, consumed_bytes)
            if start < 0:
                return records, max(consumed_bytes, len(buffer) - len(self._begin) + 1)
            stop = buffer.find(self._end, start + len(self._begin))
            if stop < 0:
                return records, start
            consumed_bytes = stop + len(self._end)
            records.append(buffer[start:consumed_bytes])
