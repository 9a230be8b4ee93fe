"""Divide a job's keys into ranges of equal size, using the samples that maps take when they spill."""

import math
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from mapfold.conf.resources import MIB, MemoryBudget
from mapfold.shuffle.run_metadata import KEY_PREFIX_BYTES, KeyRange

_MIN_RANGE_BYTES = 8 * MIB  # A smaller range does not justify another part file.
_MAX_RANGE_BYTES = 1024 * MIB  # A larger range would make a retry slow.
_MAX_RANGE_COUNT = 8192  # Every range fetches from every merged run, so beyond this count the ranges grow instead.
_MIN_HOT_KEY_SHARE = 0.1  # A key with a smaller share of a range is not worth reading in two tasks.


class KeySample(NamedTuple):
    """A prefix of an encoded grouping key, and the size of the rows that the sample represents."""

    group: bytes
    memory_bytes: int


def choose_range_count(samples: Iterable[KeySample], slot_count: int, budget: MemoryBudget) -> int:
    """Return enough ranges to occupy `slot_count` slots, unless `samples` represent too little data for that."""
    total_bytes = sum(sample.memory_bytes for sample in samples)
    # One wave suffices: the ranges are of equal size, and each task ends by waiting for its part's fsync.
    wave_count = max(min(math.ceil(total_bytes / (slot_count * _MAX_RANGE_BYTES)), _MAX_RANGE_COUNT // slot_count), 1)
    max_range_count = total_bytes // min(_MIN_RANGE_BYTES, max(budget.worker_memory_bytes, 1024))
    return max(1, min(slot_count * wave_count, max_range_count))


def compute_key_ranges(samples: Iterable[KeySample], range_count: int) -> list[KeyRange]:
    """Return at most `range_count` ascending ranges that cover all keys and balance `samples`. No group is divided.

    >>> samples = [KeySample(b"a", 5), KeySample(b"m", 5), KeySample(b"z", 10)]
    >>> [(key_range.low, key_range.high) for key_range in compute_key_ranges(samples, 2)]
    [(b'', b'z'), (b'z', None)]
    """
    sorted_samples = sorted(samples)
    remaining_bytes = sum(sample.memory_bytes for sample in sorted_samples)
    range_bytes = 0
    split_points: list[bytes] = []
    for previous_sample, sample in pairwise(sorted_samples):
        range_bytes += previous_sample.memory_bytes
        # The target size is recomputed after each split point, so that a hot key does not starve the other ranges.
        if (
            sample.group != previous_sample.group
            and range_bytes * (range_count - len(split_points)) >= remaining_bytes
            and len(split_points) < range_count - 1
        ):
            split_points.append(sample.group)
            remaining_bytes -= range_bytes
            range_bytes = 0
    return [KeyRange(0, low, high) for low, high in zip([b"", *split_points], [*split_points, None], strict=True)]


def compute_join_ranges(samples: Iterable[KeySample], range_count: int) -> list[KeyRange]:
    r"""Return ranges as `compute_key_ranges` does, except that a hot key may be divided among several.

    >>> [tuple(key_range)[1:] for key_range in compute_join_ranges([KeySample(b"a", 8), KeySample(b"z", 2)], 2)]
    [(b'', b'a\x00', 0.0, 0.625), (b'a', None, 0.625, 1.0)]
    """
    bytes_by_key: Counter[bytes] = Counter()
    for sample in samples:
        bytes_by_key[sample.group] += sample.memory_bytes
    range_bytes = bytes_by_key.total() / range_count
    split_points = {(b"", 0.0): None}  # An ordered set of (key, fraction of its rows before the split point).
    range_index = 1
    preceding_bytes = 0
    for key, key_bytes in sorted(bytes_by_key.items()):
        is_hot = key_bytes >= _MIN_HOT_KEY_SHARE * range_bytes and len(key) < KEY_PREFIX_BYTES
        while range_index < range_count and range_index * range_bytes < preceding_bytes + key_bytes:
            split_points[key, (range_index * range_bytes - preceding_bytes) / key_bytes if is_hot else 0.0] = None
            range_index += 1
        preceding_bytes += key_bytes
    key_ranges = [
        KeyRange(0, low, high + b"\0", low_fraction, high_fraction)
        if high_fraction
        else KeyRange(0, low, high, low_fraction)
        for (low, low_fraction), (high, high_fraction) in pairwise(split_points)
    ]
    low, low_fraction = list(split_points)[-1]
    return [*key_ranges, KeyRange(0, low, None, low_fraction)]
