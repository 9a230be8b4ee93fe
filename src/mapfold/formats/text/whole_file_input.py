"""Input in which each file is one record."""

from collections.abc import Iterator, Sequence

import numpy as np

from mapfold.codecs.compressed_files import is_compressed, open_content
from mapfold.conf.configuration import Configuration
from mapfold.errors import InputError, ValidationError
from mapfold.formats.input import FileInputFormat, RecordReader, Split
from mapfold.formats.text.split_reader import SplitReader
from mapfold.kernels.buffers import MAX_RECORD_BYTES
from mapfold.records.batch import ObjectBatch

_SIZE_LIMIT_MESSAGE = f"is over the limit of {MAX_RECORD_BYTES >> 20} MiB for one record"


class WholeFileInputFormat(FileInputFormat):
    """Reads one (path, bytes) record per file, including empty files. A codec's extension selects decompression."""

    def split_files(self, files: Sequence[tuple[str, int]], conf: Configuration) -> list[Split]:
        for path, length in files:
            if length > MAX_RECORD_BYTES:
                raise ValidationError(f"the input {path} {_SIZE_LIMIT_MESSAGE}")
        return super().split_files(files, conf)

    def reader(self, split: Split, conf: Configuration) -> RecordReader:
        return _WholeFileReader(split, open_content(split.path, conf))


class _WholeFileReader(SplitReader):
    """Reads the file of a split as a single record."""

    def batches(self, size_bytes: int) -> Iterator[ObjectBatch]:
        path = self.split.path
        content = self.file.read(MAX_RECORD_BYTES + 1 if is_compressed(path) else self.split.length)
        if len(content) > MAX_RECORD_BYTES:
            raise InputError(f"once decompressed, the file {_SIZE_LIMIT_MESSAGE}", path, 0)
        self.check_length()
        yield ObjectBatch([path], [content], path, np.zeros(1, np.int64))
