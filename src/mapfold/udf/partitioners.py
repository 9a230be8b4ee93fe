"""The built-in partitioners. The engine implements them, since they operate on encoded keys."""

from collections.abc import Iterable
from typing import Any


class HashPartitioner:
    """Partitions by Hadoop's hash of the full key, even if the job has a `sort_key` or a `group_key`."""


class TotalOrderPartitioner:
    """Partitions by key range, so that the concatenated part files are sorted.

    Args:
        cuts: The split points: the first key of each partition but the first, so one fewer than the reducers. By
            default, the map tasks sample their output, and the partitions have approximately equal sizes.

    >>> TotalOrderPartitioner(["g", "p"]).cuts
    ['g', 'p']
    """

    def __init__(self, cuts: Iterable[Any] | None = None) -> None:
        self.cuts = None if cuts is None else list(cuts)
