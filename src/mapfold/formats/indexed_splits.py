"""Split the files whose blocks the driver must find first, because a record's key depends on all earlier blocks."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import MIB, get_worker_count
from mapfold.errors import InputError
from mapfold.formats.input import FileInputFormat, Split

# Divides the split of an entire file at the blocks that follow some byte offsets, or raises `InputError`.
type SplitAligner = Callable[[Split, Sequence[int]], Sequence[Split]]

_MIN_SPLIT_BYTES = MIB
_SIZE_SETTINGS = settings.SPLIT_MIN, settings.SPLIT_MAX, settings.BLOCK_SIZE


def has_explicit_split_size(conf: Configuration) -> bool:
    return any(setting.get_value(conf) != setting.default for setting in _SIZE_SETTINGS)


def split_at_blocks(
    splits: Sequence[Split], is_indexed: Callable[[str], bool], align_splits: SplitAligner, conf: Configuration
) -> list[Split]:
    """Return `splits`, dividing with `align_splits` each entire file whose path `is_indexed` accepts.

    Unless a split size is set, a file is divided only if it would leave workers idle, and only once for each worker.
    """
    bytes_per_worker = max(sum(split.length for split in splits) / get_worker_count(conf), 1)
    is_size_explicit = has_explicit_split_size(conf)
    aligned_splits: list[Split] = []
    for split in splits:
        offsets = []
        split_count = min(round(split.length / bytes_per_worker), split.length // _MIN_SPLIT_BYTES)
        if is_size_explicit and is_indexed(split.path):
            offsets = [part.start for part in _ByteRanges().split_files([(split.path, split.length)], conf)[1:]]
        elif split_count > 1 and is_indexed(split.path):
            offsets = [split.length * index // split_count for index in range(1, split_count)]
        file_splits: Sequence[Split] = [split]
        if offsets:
            with suppress(InputError):  # The map task reports the error.
                file_splits = align_splits(split, offsets)
        aligned_splits += file_splits
    return aligned_splits


class _ByteRanges(FileInputFormat):
    """Provides the boundaries of a file that can be split at any byte."""

    def splittable(self, path: str, conf: Configuration) -> bool:
        return True

    def reader(self, split: Split, conf: Configuration) -> Iterable[tuple[Any, Any]]:
        return ()
