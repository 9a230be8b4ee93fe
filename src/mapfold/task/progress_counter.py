"""The counter through which operators show that an attempt is not stalled."""

from collections.abc import Iterator
from operator import length_hint
from typing import Any


class ProgressCounter:
    """A count that increases while an attempt makes progress. Any thread may advance it; one thread samples it.

    Attributes:
        iterator_cell: A list whose only item is the list iterator over the values that a reducer most recently began
            to read. `sample_count` counts its movement, which costs nothing for each value.
    """

    __slots__ = "_count", "_sampled_iterator", "_sampled_remaining_count", "iterator_cell"

    def __init__(self) -> None:
        self.iterator_cell: list[Iterator[Any]] = [iter(())]
        self._count = 0
        self._sampled_iterator = self.iterator_cell[0]
        self._sampled_remaining_count = 0

    def advance(self) -> None:
        self._count += 1

    def sample_count(self) -> int:
        """Return the count, which exceeds the previous sample if there has been progress since then."""
        iterator = self.iterator_cell[0]
        remaining_count = length_hint(iterator)
        if iterator is not self._sampled_iterator or remaining_count != self._sampled_remaining_count:
            self._sampled_iterator = iterator
            self._sampled_remaining_count = remaining_count
            self.advance()
        return self._count
