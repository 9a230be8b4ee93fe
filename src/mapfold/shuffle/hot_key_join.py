"""Divide the output of one join key among reduce tasks.

A key with L left rows and R right rows has L * R output rows, in left-major order. A task produces a fraction of
them, which is at most three rectangles: the end of one left row, entire left rows, and the start of another. The
indexes of the sorted runs give L and R, so each task reads only the blocks of its rectangles.
"""

from collections.abc import Iterable, Iterator
from fractions import Fraction

from mapfold.shuffle.run_metadata import KeyRange
from mapfold.shuffle.sorted_block import SortedBlock
from mapfold.shuffle.sorted_runs import RunSegment


def split_off_partial_keys(key_range: KeyRange) -> list[KeyRange]:
    r"""Divide `key_range` into ranges that have either entire keys or a fraction of one key.

    >>> [tuple(part)[1:] for part in split_off_partial_keys(KeyRange(0, b"a", b"c", low_fraction=0.5))]
    [(b'a', b'a\x00', 0.5, 1.0), (b'a\x00', b'c', 0.0, 1.0)]
    """
    partition, low, high, low_fraction, high_fraction = key_range
    if high == low + b"\0":
        return [key_range]
    first_ranges = []
    last_ranges = []
    if low_fraction:
        first_ranges.append(KeyRange(partition, low, low + b"\0", low_fraction=low_fraction))
        low += b"\0"
    if high is not None and high_fraction < 1:
        last_ranges.append(KeyRange(partition, high[:-1], high, high_fraction=high_fraction))
        high = high[:-1]
    return [*first_ranges, KeyRange(partition, low, high), *last_ranges]


def compute_rectangles(left_count: int, right_count: int, key_range: KeyRange) -> list[tuple[range, range]]:
    """Return the left and right rows that produce the fraction in `key_range` of a key with these row counts.

    An absent side counts as one row, as in an outer join.

    >>> compute_rectangles(3, 4, KeyRange(low_fraction=0.25, high_fraction=0.75))
    [(range(0, 1), range(3, 4)), (range(1, 2), range(0, 4)), (range(2, 3), range(0, 1))]
    """
    width = max(right_count, 1)
    pair_count = max(left_count, 1) * width
    start = int(Fraction(key_range.low_fraction) * pair_count)
    stop = int(Fraction(key_range.high_fraction) * pair_count)
    rectangles = []
    while start < stop:
        left_row, right_row = divmod(start, width)
        right_rows = range(right_row, min(right_row + stop - start, width))
        left_rows = range(left_row, stop // width if len(right_rows) == width else left_row + 1)
        rectangles.append((left_rows, right_rows))
        start += len(left_rows) * len(right_rows)
    return rectangles


class KeyRows:
    """The rows of one key in input order, with random access. `segments` have only that key in their range."""

    def __init__(self, segments: Iterable[RunSegment]) -> None:
        self._blocks: list[tuple[RunSegment, int]] = []  # A segment of one block, and its row count.
        for segment in segments:
            for index, row_count in enumerate(segment.row_counts):
                block_segment = segment.select_block(index)
                has_other_keys = index in (0, len(segment.offsets) - 1)
                key_row_count = sum(map(len, block_segment.iter_blocks())) if has_other_keys else row_count
                self._blocks.append((block_segment, key_row_count))

    def __len__(self) -> int:
        return sum(row_count for _, row_count in self._blocks)

    def iter_blocks(self, rows: range) -> Iterator[SortedBlock]:
        """Yield those of `rows` that exist."""
        first_row = 0
        for block_segment, row_count in self._blocks:
            start = max(rows.start - first_row, 0)
            stop = min(rows.stop - first_row, row_count)
            if start < stop:
                [block] = block_segment.iter_blocks()
                yield block.slice(start, stop)
            first_row += row_count
