"""Divide a large compressed file among several map tasks, by offset in its decompressed text.

A compressed stream can only be read from its start. But decompression is many times faster than mapping, so each
task can afford to decompress and discard everything before its own range.
"""

import logging
import sys
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from mapfold.codecs.bzip2_blocks import BlockPosition
from mapfold.codecs.compressed_files import get_stored_position, open_decompressed
from mapfold.codecs.registry import find_codec_for_path
from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import MIB, get_worker_count
from mapfold.errors import InputError
from mapfold.formats.indexed_splits import has_explicit_split_size
from mapfold.formats.input import Split

logger = logging.getLogger(__name__)

MIN_COMPRESSED_SPLIT_BYTES = 4 * MIB
# With more splits, the repeated decompression outweighs the mapping.
_MAX_SPLITS_PER_FILE = 8
_SAMPLE_BYTES = 8 * MIB


@dataclass(frozen=True)
class DecompressedRangeSplit(Split):
    """The lines with offsets in `range(first_offset, stop_offset)`. `start` and `length` only estimate the work.

    In a bzip2 file, decompression starts at `first_block`.
    """

    first_offset: int = 0
    stop_offset: int = sys.maxsize
    first_block: BlockPosition | None = None


def split_compressed_files(
    splits: list[Split], is_splittable: Callable[[str, Configuration], bool], conf: Configuration
) -> list[Split]:
    """Return `splits`, dividing each compressed file that would leave workers idle, unless a split size is set."""
    if has_explicit_split_size(conf):
        return splits
    bytes_per_worker = max(sum(split.length for split in splits) / get_worker_count(conf), 1)
    divided_splits: list[Split] = []
    for split in splits:
        split_count = min(
            round(split.length / bytes_per_worker), split.length // MIN_COMPRESSED_SPLIT_BYTES, _MAX_SPLITS_PER_FILE
        )
        # The format is queried without the codec's extension, so that a format that never splits is respected.
        if split_count > 1 and _is_cheap_to_skip(split.path) and is_splittable(split.path.rpartition(".")[0], conf):
            logger.debug("dividing a compressed file of %d bytes into %d splits", split.length, split_count)
            divided_splits += _divide_file(split, split_count, conf)
        else:
            divided_splits.append(split)
    return divided_splits


def _is_cheap_to_skip(path: str) -> bool:
    """Return whether `path` is a local file with a codec that decompresses quickly."""
    codec = find_codec_for_path(path)
    return codec is not None and codec.name not in ("bzip2", "xz") and "://" not in path


def _divide_file(file_split: Split, split_count: int, conf: Configuration) -> list[Split]:
    """Divide `file_split` into `split_count` ranges, estimating its decompressed length from a sample.

    A wrong estimate only affects the balance: the last split reads to the end of the file, and verifies the checksum.
    """
    try:
        with open_decompressed(file_split.path, conf) as file:
            compression_ratio = len(file.read(_SAMPLE_BYTES)) / get_stored_position(file)
    except InputError:
        return [file_split]  # The map task reports the error.
    stored_offsets = [file_split.length * index // split_count for index in range(split_count + 1)]
    text_offsets = [*(int(offset * compression_ratio) for offset in stored_offsets[:-1]), sys.maxsize]
    return [
        DecompressedRangeSplit(file_split.path, start, end - start, *text_range)
        for (start, end), text_range in zip(pairwise(stored_offsets), pairwise(text_offsets), strict=True)
    ]
