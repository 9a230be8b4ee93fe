"""Text input with a fixed number of lines per map task."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import pairwise
from typing import Any

from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import MIB
from mapfold.conf.settings.text import LINES_PER_MAP
from mapfold.errors import InputError, ValidationError
from mapfold.formats.input import InputFormat, RecordReader, Split
from mapfold.formats.text.compressed_splits import DecompressedRangeSplit
from mapfold.formats.text.input import LineReader
from mapfold.fs.listing import list_inputs

MAX_SPLITS = 1_000_000


class NLineInputFormat(InputFormat):
    """Gives each map task a fixed number of lines, for lines that are expensive to process.

    The driver reads the entire input to count the lines. This is not a `FileInputFormat`, because the small splits of
    those may be packed into one task.

    Args:
        lines_per_map: The lines per task. The default is `mapreduce.input.lineinputformat.linespermap`.
    """

    def __init__(self, lines_per_map: int | None = None) -> None:
        if lines_per_map is not None and lines_per_map < 1:
            raise ValidationError(f"lines_per_map must be at least 1, not {lines_per_map}")
        self.lines_per_map = lines_per_map

    def splits(self, inputs: Sequence[Any], conf: Configuration) -> Sequence[Split]:
        lines_per_map = self.lines_per_map or LINES_PER_MAP.get_value(conf)
        splits: list[Split] = []
        for path, length in list_inputs(inputs, conf):
            split_offsets: list[int] = []
            for offsets in _iter_split_offsets(Split(path, 0, length), lines_per_map, conf):
                split_offsets += offsets
                if len(splits) + len(split_offsets) > MAX_SPLITS:
                    raise ValidationError(
                        f"the input needs over {MAX_SPLITS:,} maps, the limit. Raise {LINES_PER_MAP.name}"
                    )
            for first_offset, stop_offset in pairwise([*split_offsets, sys.maxsize]):
                # Match Hadoop's boundaries, which are one byte earlier, because split lengths determine task numbers.
                start, end = (max(min(offset, length) - 1, 0) for offset in (first_offset, stop_offset))
                splits.append(DecompressedRangeSplit(path, start, end - start, first_offset, stop_offset))
        return splits

    def reader(self, split: Split, conf: Configuration) -> RecordReader:
        return LineReader(split, conf)


def _iter_split_offsets(file_split: Split, lines_per_map: int, conf: Configuration) -> Iterator[list[int]]:
    """Yield, in lists, the offset of each line of `file_split` whose index is a multiple of `lines_per_map`."""
    line_count = 0
    try:
        with closing(LineReader(file_split, conf)) as reader:
            for offsets in reader.iter_line_offsets(MIB):
                yield offsets[-line_count % lines_per_map :: lines_per_map].tolist()
                line_count += len(offsets)
    except InputError as error:
        raise ValidationError(f"cannot count the lines of {error.file}: at offset {error.offset}, {error}") from error
