"""Line-oriented text input."""

import codecs
import io
import sys
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa

from mapfold.codecs.compressed_files import ChunkReader, is_compressed, open_bzip2_at_block, open_decompressed
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.conf.settings.text import MAX_LINE_LENGTH
from mapfold.errors import InputError
from mapfold.formats.indexed_splits import split_at_blocks
from mapfold.formats.input import FileInputFormat, RecordReader, Split
from mapfold.formats.text.bzip2_splits import align_bzip2_splits, can_split_bzip2
from mapfold.formats.text.compressed_splits import DecompressedRangeSplit, split_compressed_files
from mapfold.formats.text.decoding import can_scan_as_bytes, get_input_encoding, transcode_to_utf8
from mapfold.formats.text.line_scanner import get_record_start_range, scan_lines
from mapfold.formats.text.split_reader import SplitReader
from mapfold.kernels.buffers import IntArray, wrap_numbers
from mapfold.kernels.lines import LineBlock
from mapfold.records.batch import Batch
from mapfold.records.columns import to_column


class TextInputFormat(FileInputFormat):
    """Reads (byte offset, line) records. Lines end in LF, CR or CRLF, or in `textinputformat.record.delimiter`."""

    def splittable(self, path: str, conf: Configuration) -> bool:
        return not is_compressed(path) and can_scan_as_bytes(conf)

    def split_files(self, files: Sequence[tuple[str, int]], conf: Configuration) -> list[Split]:
        def is_splittable_bzip2(path: str) -> bool:
            # The format is queried without the codec's extension, so that a format that never splits is respected.
            return can_split_bzip2(path, conf) and self.splittable(path.rpartition(".")[0], conf)

        splits = split_compressed_files(super().split_files(files, conf), self.splittable, conf)
        return split_at_blocks(splits, is_splittable_bzip2, partial(align_bzip2_splits, conf), conf)

    def reader(self, split: Split, conf: Configuration) -> RecordReader:
        return LineReader(split, conf)


class LineReader(SplitReader):
    """Reads the lines of one split.

    Offsets are byte offsets in the decompressed text, or in its UTF-8 form for text that is transcoded first.
    """

    def __init__(self, split: Split, conf: Configuration) -> None:
        self._scans_bytes = can_scan_as_bytes(conf)
        self._encoding = get_input_encoding(conf)
        self._errors = settings.ERRORS.get_value(conf)
        self._delimiter = (settings.DELIMITER.get_value(conf) or "").encode(errors="surrogateescape")
        self._max_line_bytes = MAX_LINE_LENGTH.get_value(conf)
        self._is_seekable = self._scans_bytes and not is_compressed(split.path)
        block = split.first_block if isinstance(split, DecompressedRangeSplit) else None
        file = open_bzip2_at_block(split.path, block, conf) if block else open_decompressed(split.path, conf)
        super().__init__(split, file)

    def batches(self, size_bytes: int) -> Iterator[Batch]:
        return self._read_blocks(size_bytes, self._make_batch)

    def iter_line_offsets(self, size_bytes: int) -> Iterator[IntArray]:
        """Yield the start offsets of the lines, without decoding them, reading `size_bytes` at a time."""
        return self._read_blocks(size_bytes, lambda lines: lines.offsets)

    def _read_blocks[T: Sized](self, size_bytes: int, convert_lines: Callable[[LineBlock], T]) -> Iterator[T]:
        """Yield each non-empty result of `convert_lines`. Add the path to an `InputError`, and detect truncation."""
        try:
            yield from filter(len, map(convert_lines, self._scan_split(size_bytes)))
        except InputError as error:
            if error.file is None:
                self.check_for_corruption()
            error.file = self.split.path
            raise
        if self._is_seekable or not isinstance(self.split, DecompressedRangeSplit):
            self.check_length()

    def _scan_split(self, size_bytes: int) -> Iterator[LineBlock]:
        split = self.split
        file = self.file
        bom = codecs.BOM_UTF8
        if isinstance(split, DecompressedRangeSplit):
            start_range = range(split.first_offset, split.stop_offset)
        elif self._is_seekable:
            start_range = get_record_start_range(split.start, split.start + split.length, self._delimiter)
        else:
            start_range = range(sys.maxsize)
        if not self._scans_bytes:
            file = io.BufferedReader(ChunkReader(transcode_to_utf8(file, self._encoding, self._errors)))
        elif self._encoding != "utf-8":
            bom = "\ufeff".encode(self._encoding, "ignore")
        return scan_lines(file, start_range, self._delimiter, size_bytes, bom, self._max_line_bytes)

    def _make_batch(self, lines: LineBlock) -> Batch:
        offsets, text = self._decode_lines(lines)
        return Batch(wrap_numbers(offsets), text, self.split.path, offsets)

    def _decode_lines(self, lines: LineBlock) -> tuple[IntArray, pa.Array]:
        """Return the offsets and the text of `lines`, omitting those that are skipped as undecodable."""
        if not self._scans_bytes:
            return lines.offsets, lines.records
        if self._encoding == "utf-8" and (self._errors == "surrogateescape" or lines.is_utf8):
            return lines.offsets, lines.records
        records = lines.records.view(pa.binary()).to_pylist()
        with suppress(UnicodeDecodeError):
            return lines.offsets, to_column([record.decode(self._encoding, self._errors) for record in records])
        lines_by_offset = {}
        for offset, record in zip(lines.offsets.tolist(), records, strict=True):
            line = self.decode_record(record, offset, self._encoding, self._errors)
            if line is not None:
                lines_by_offset[offset] = line
        return np.array(list(lines_by_offset), np.int64), to_column(list(lines_by_offset.values()))
