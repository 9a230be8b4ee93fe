"""Divide a bzip2 file of lines among map tasks, each of which decompresses from a block of its own."""

import os
import sys
from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

from mapfold.codecs.base import DecompressionError
from mapfold.codecs.compressed_files import open_decompressed
from mapfold.codecs.registry import find_codec_for_path
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import get_worker_count
from mapfold.conf.settings.text import SPLIT_BZIP2
from mapfold.errors import InputError
from mapfold.formats.input import Split
from mapfold.formats.text.compressed_splits import DecompressedRangeSplit
from mapfold.formats.text.line_scanner import get_record_start_range


def can_split_bzip2(path: str, conf: Configuration) -> bool:
    """Return whether `path` is bzip2, and its record boundaries can be found from the start of any block."""
    codec = find_codec_for_path(path)
    if codec is None or codec.name != "bzip2" or not SPLIT_BZIP2.get_value(conf):
        return False
    delimiter = _get_delimiter(conf)
    # Whether a delimiter such as `||` matches at an offset depends on the text before that offset.
    return not any(delimiter.endswith(delimiter[:length]) for length in range(1, len(delimiter)))


def align_bzip2_splits(conf: Configuration, file_split: Split, offsets: Sequence[int]) -> Sequence[Split]:
    """Divide `file_split` at the first block at or after each of `offsets`. Raises `InputError` for a corrupt file."""
    from mapfold.codecs.bzip2_index import index_blocks

    path = file_split.path
    open_decompressed(path, conf).close()  # Only the head shows whether the file is text.
    try:
        blocks = index_blocks(path, offsets[-1], min(get_worker_count(conf), os.process_cpu_count() or 1), conf)
    except DecompressionError as error:
        raise InputError(str(error), path) from None
    bit_offsets = [block.bit_offset for block in blocks]
    block_indices = sorted({bisect_left(bit_offsets, 8 * offset) for offset in offsets} - {len(blocks)})
    splits = []
    for block, next_block in pairwise([None, *(blocks[index] for index in block_indices), None]):
        start = block.bit_offset // 8 if block else 0
        stop = next_block.bit_offset // 8 if next_block else file_split.length
        line_range = get_record_start_range(
            block.content_offset if block else 0,
            next_block.content_offset if next_block else sys.maxsize,
            _get_delimiter(conf),
        )
        splits.append(DecompressedRangeSplit(path, start, stop - start, line_range.start, line_range.stop, block))
    return splits


def _get_delimiter(conf: Configuration) -> bytes:
    return (settings.DELIMITER.get_value(conf) or "").encode(errors="surrogateescape")
