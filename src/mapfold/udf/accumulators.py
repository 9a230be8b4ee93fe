"""The running results of the built-in reducers, for columns of 64-bit numbers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, override

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from mapfold.kernels.buffers import view_numbers, wrap_numbers
from mapfold.kernels.fold import add_floats, add_integers, update_extrema
from mapfold.kernels.hash_table import CodeArray, reserve_array
from mapfold.kernels.key_fields import from_ordered_bits, to_ordered_bits
from mapfold.records.column_types import is_tuple_type, make_tuple_column


class Accumulator(ABC):
    """One running result for each group. The groups have the codes 0, 1, 2 and so on."""

    @property
    @abstractmethod
    def size_bytes(self) -> int:
        """The size of the running results."""

    @abstractmethod
    def add(self, values: pa.Array, codes: CodeArray, group_count: int) -> bool:
        """Fold `values[i]` into the group `codes[i]`. There are now `group_count` groups, and none is empty.

        Return False, and change no result, if the type of `values` is unsupported or differs from that of earlier
        values, or if a result would overflow.
        """

    @abstractmethod
    def get_results(self) -> pa.Array:
        """Return the result of each group. The accumulator must not be used afterwards."""


class _NumberAccumulator(Accumulator):
    """Accumulates either integers or floats, in one 64-bit word for each group, which starts as `initial_word`."""

    def __init__(self, initial_word: int) -> None:
        self._initial_word = initial_word
        self._words = np.zeros(0, np.int64)
        self.group_count = 0
        self._is_float = False

    @property
    @override
    def size_bytes(self) -> int:
        return self.group_count * self._words.itemsize

    @override
    def add(self, values: pa.Array, codes: CodeArray, group_count: int) -> bool:
        is_float = values.type == pa.float64()
        if values.null_count or not (is_float or values.type == pa.int64()):
            return False
        if self.group_count and is_float != self._is_float:
            return False
        self._is_float = is_float
        self._words = reserve_array(self._words, self.group_count, group_count - self.group_count)
        self._words[self.group_count : group_count] = self._initial_word
        if not self._fold_numbers(view_numbers(values), codes, self._words[:group_count]):
            return False
        self.group_count = group_count
        return True

    @override
    def get_results(self) -> pa.Array:
        words = self._words[: self.group_count]
        return wrap_numbers(self._to_floats(words) if self._is_float else words)

    @abstractmethod
    def _fold_numbers(self, numbers: npt.NDArray[Any], codes: CodeArray, words: npt.NDArray[np.int64]) -> bool:
        """Fold `numbers` into `words` at the indices `codes`. Return False on overflow."""

    @abstractmethod
    def _to_floats(self, words: npt.NDArray[np.int64]) -> npt.NDArray[np.float64]:
        """Return the floats that `words` represent."""


class _NumberSumAccumulator(_NumberAccumulator):
    """The sum of each group's numbers."""

    def __init__(self) -> None:
        super().__init__(0)

    def undo_addition(self, integers: pa.Array, codes: CodeArray, previous_group_count: int) -> None:
        """Undo the last call of `add`, which received `integers` and `codes`."""
        np.subtract.at(self._words, codes, view_numbers(integers))
        self.group_count = previous_group_count

    @override
    def _fold_numbers(self, numbers: npt.NDArray[Any], codes: CodeArray, words: npt.NDArray[np.int64]) -> bool:
        if not self._is_float:
            return add_integers(codes, numbers, words)
        add_floats(codes, numbers, self._to_floats(words))
        return True

    @override
    def _to_floats(self, words: npt.NDArray[np.int64]) -> npt.NDArray[np.float64]:
        return words.view(np.float64)


class ExtremumAccumulator(_NumberAccumulator):
    """The minimum of each group if `is_minimum`, and otherwise the maximum. Floats are compared as keys are."""

    def __init__(self, is_minimum: bool) -> None:
        super().__init__(2**63 - 1 if is_minimum else -(2**63))
        self._is_minimum = is_minimum

    @override
    def _fold_numbers(self, numbers: npt.NDArray[Any], codes: CodeArray, words: npt.NDArray[np.int64]) -> bool:
        update_extrema(codes, to_ordered_bits(numbers) if self._is_float else numbers, words, self._is_minimum)
        return True

    @override
    def _to_floats(self, words: npt.NDArray[np.int64]) -> npt.NDArray[np.float64]:
        return from_ordered_bits(words)


class SumAccumulator(Accumulator):
    """The sum of each group's numbers, or the sum of each field of its tuples of numbers."""

    def __init__(self) -> None:
        self._value_type: pa.DataType | None = None
        self._fields: list[_NumberSumAccumulator] = []

    @property
    @override
    def size_bytes(self) -> int:
        return sum(field.size_bytes for field in self._fields)

    @override
    def add(self, values: pa.Array, codes: CodeArray, group_count: int) -> bool:
        columns = _flatten_numbers(values)
        if not columns:
            return False
        value_type = _assemble_fields(values.type, iter(columns)).type
        if self._value_type is None:
            self._value_type = value_type
            self._fields = [_NumberSumAccumulator() for _ in columns]
        if value_type != self._value_type:
            return False
        # Integers are first, since only they can overflow and only their addition can be undone.
        additions = sorted(zip(self._fields, columns, strict=True), key=lambda pair: pair[1].type == pa.float64())
        previous_group_count = self._fields[0].group_count
        for index, (field, column) in enumerate(additions):
            if not field.add(column, codes, group_count):
                for added_field, added_column in additions[:index]:
                    added_field.undo_addition(added_column, codes, previous_group_count)
                return False
        return True

    @override
    def get_results(self) -> pa.Array:
        return _assemble_fields(self._value_type, (field.get_results() for field in self._fields))


def _flatten_numbers(values: pa.Array) -> list[pa.Array]:
    """Return the columns of numbers in `values`, with booleans as integers, or none if it contains anything else."""
    if values.null_count:
        return []
    if is_tuple_type(values.type):
        fields = [_flatten_numbers(field) for field in values.flatten()]
        return [column for field in fields for column in field] if all(fields) else []
    if values.type == pa.bool_():
        return [values.cast(pa.int64())]
    return [values] if values.type in (pa.int64(), pa.float64()) else []


def _assemble_fields(value_type: pa.DataType, columns: Iterator[pa.Array]) -> pa.Array:
    """Take the next of `columns` for each number in `value_type`, and nest them as it does."""
    if not is_tuple_type(value_type):
        return next(columns)
    return make_tuple_column([_assemble_fields(field.type, columns) for field in value_type])
