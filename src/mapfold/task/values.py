"""The values of one key, as a reducer sees them."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache, partial
from itertools import chain, repeat
from operator import attrgetter, countOf, indexOf
from types import NoneType
from typing import Any, Protocol, SupportsIndex, overload

import numpy as np
import numpy.typing as npt
import pyarrow as pa
from msgspec import Struct

from mapfold.errors import ArgumentTypeError, ValidationError, truncated_repr
from mapfold.records.batch import Batch
from mapfold.records.column_readers import create_row_iterator_factory
from mapfold.shuffle.grouping import GroupBatch, SpillableGroup
from mapfold.task.progress_counter import ProgressCounter

_NUMERIC_TYPES = pa.int64(), pa.float64(), pa.bool_()
_NUMBER_CLASSES = int, float, complex, np.number, np.bool_
# Enough for a loop with several cursors, such as `values[0]`, `values[i]` and `values[-i]`.
_CACHED_BATCH_COUNT = 8
_REPR_VALUE_COUNT = 5


class _ObjectColumn(Protocol):
    """The keys or values of one or more groups, as Python objects."""

    def iter_rows(self, start: int, stop: int, /) -> Iterator[Any]:
        """Return an iterator over the non-empty range from `start` up to `stop`. Mutable objects are new copies."""


class Values(Struct, eq=False, gc=False):  # A Struct is built in C, and there is one for every key.
    """The values of one key, in order: a read-only `Sequence` that is stored in memory or on disk.

    It supports `len`, indexing and repeated iteration. A slice is a list.
    """

    _keys: _ObjectColumn
    _values: _ObjectColumn
    _start: int
    _stop: int

    def __len__(self) -> int:
        return self._stop - self._start

    def __iter__(self) -> Iterator[Any]:
        return self._values.iter_rows(self._start, self._stop)

    @overload
    def __getitem__(self, index: SupportsIndex) -> Any: ...

    @overload
    def __getitem__(self, index: slice) -> list[Any]: ...

    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        try:
            rows = range(self._start, self._stop)[index]
        except IndexError:
            raise IndexError(f"index {index} is out of range for {len(self)} values") from None
        except TypeError:
            raise ArgumentTypeError(f"values indices must be integers or slices, not {truncated_repr(index)}") from None
        if isinstance(rows, int):
            return self._read_value(rows)
        if rows.step != 1 or not rows:
            return list(map(self._read_value, rows))
        return list(self._values.iter_rows(rows.start, rows.stop))

    def _read_value(self, row: int) -> Any:
        return next(self._values.iter_rows(row, row + 1))

    def __reversed__(self) -> Iterator[Any]:
        return map(self._read_value, reversed(range(self._start, self._stop)))

    def __contains__(self, value: object) -> bool:
        return value in iter(self)

    def count(self, value: Any) -> int:
        """Return the number of values that equal `value`."""
        return countOf(self, value)

    def index(self, value: Any, start: int = 0, stop: int | None = None) -> int:
        """Return the index of the first value between `start` and `stop` that equals `value`."""
        rows = range(self._start, self._stop)[start:stop]
        candidates = self._values.iter_rows(rows.start, rows.stop) if rows else ()
        return rows.start - self._start + indexOf(candidates, value)

    @property
    def __array__(self) -> Callable[..., npt.NDArray[Any]]:
        """Implement NumPy's conversion method for numbers. NumPy reads other values as it reads a list.

        pandas prefers `__array__` to iteration, so for those it would get NumPy's coercions: a `Series` of tuples
        would fail, and 1 beside "a" would become "1".
        """
        is_numeric = isinstance(self._values, _SpillableColumn) and self._values.is_numeric
        if is_numeric or all(map(isinstance, self, repeat(_NUMBER_CLASSES), strict=False)):
            return self._to_array
        raise AttributeError("values that are not numbers have no __array__. Use numpy.array(values)")

    def _to_array(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> npt.NDArray[Any]:
        if copy is False:
            raise ValidationError("values cannot be converted to an array with copy=False")
        if dtype is None and isinstance(self._values, _SpillableColumn) and self._values.is_numeric:
            return self._values.to_array()
        return np.array(list(self), dtype)

    # `pandas.DataFrame` requires `shape`, `ndim` and `reshape` of a scalar sequence other than a list, tuple or range.

    @property
    def shape(self) -> tuple[int]:
        first_value = self[0]
        if isinstance(first_value, Iterable) and not isinstance(first_value, str | bytes):
            raise AttributeError("values that are containers have no shape or ndim. Use numpy.array(values)")
        return (len(self),)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def reshape(self, *shape: Any, **options: Any) -> npt.NDArray[Any]:
        """Return the values as an array of `shape`. As in pandas, None among numbers is NaN, and text stays objects."""
        dtype: type | None = None
        if hasattr(self, "shape") and not hasattr(self, "__array__"):
            value_types = set(map(type, self)) - {NoneType}
            dtype = float if value_types and value_types <= {int, float} else object
        return np.array(self, dtype).reshape(*shape, **options)

    def items(self) -> Iterator[tuple[Any, Any]]:
        """Return an iterator of `(full_key, value)`. With `group_key` or `sort_key`, the full keys can differ."""
        return zip(self._keys.iter_rows(self._start, self._stop), self, strict=True)

    def __repr__(self) -> str:
        value_reprs = list(map(truncated_repr, self[:_REPR_VALUE_COUNT]))
        if len(self) > _REPR_VALUE_COUNT:
            value_reprs.append("...")
        return f"<{len(self)} values: {', '.join(value_reprs)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)  # `yield key, values` emits a list.


Sequence.register(Values)  # A Struct's metaclass conflicts with that of an abstract base class.


def create_values_factory(groups: GroupBatch, progress: ProgressCounter) -> Callable[[int, int], Values]:
    """Return a function from the start and stop rows of one of `groups` to its `Values`, which advance `progress`."""
    members = groups.members
    if isinstance(members, SpillableGroup):
        keys = _SpillableColumn(members, attrgetter("keys"), progress)
        return partial(Values, keys, _SpillableColumn(members, attrgetter("values"), progress))
    return partial(Values, _LazyColumn(lambda: members.keys, progress), _MemoryColumn(members.values, progress))


def iter_group_values(groups: GroupBatch, progress: ProgressCounter) -> Iterator[Values]:
    """Return an iterator of the `Values` of each of `groups`. Reading a value advances `progress`."""
    offsets = groups.offsets.tolist()
    return map(create_values_factory(groups, progress), offsets[:-1], offsets[1:], strict=True)


class _MemoryColumn:
    """A column whose rows are converted to Python objects only when a reducer reads them."""

    def __init__(self, column: pa.Array, progress: ProgressCounter) -> None:
        self.row_count = len(column)
        self.iter_rows = create_row_iterator_factory(column, progress.iterator_cell)


class _LazyColumn:
    """A column that most reducers never read, so that `get_column` is called only on first use."""

    def __init__(self, get_column: Callable[[], pa.Array], progress: ProgressCounter) -> None:
        self._get_column = get_column
        self._progress = progress

    @cached_property
    def iter_rows(self) -> Callable[[int, int], Iterator[Any]]:
        return create_row_iterator_factory(self._get_column(), self._progress.iterator_cell)


class _SpillableColumn:
    """The column of `group` that `get_column` selects, read one batch at a time."""

    def __init__(
        self, group: SpillableGroup, get_column: Callable[[Batch], pa.Array], progress: ProgressCounter
    ) -> None:
        self._group = group
        # A bound method in the cache would be a reference cycle, which delays deleting the group's spill file.
        self._read_column = lambda batch_index: _MemoryColumn(get_column(group.read_batch(batch_index)), progress)
        self._get_cached_column = lru_cache(_CACHED_BATCH_COUNT)(self._read_column)

    def iter_rows(self, start: int, stop: int) -> Iterator[Any]:
        batch_start_indices = self._group.batch_start_indices
        first_index = bisect_right(batch_start_indices, start) - 1
        if stop - start == 1:
            row = start - batch_start_indices[first_index]
            return self._get_cached_column(first_index).iter_rows(row, row + 1)
        batch_indices = range(first_index, bisect_right(batch_start_indices, stop - 1))
        return chain.from_iterable(self._iter_batch_rows(index, start, stop) for index in batch_indices)

    def _iter_batch_rows(self, batch_index: int, start: int, stop: int) -> Iterator[Any]:
        """Return an iterator over the group's rows from `start` up to `stop` that are in batch `batch_index`."""
        is_complete_pass = stop - start == self._group.row_count  # Caching would only take memory.
        column = (self._read_column if is_complete_pass else self._get_cached_column)(batch_index)
        first_row = self._group.batch_start_indices[batch_index]
        return column.iter_rows(max(start - first_row, 0), min(stop - first_row, column.row_count))

    @cached_property
    def is_numeric(self) -> bool:
        return all(batch.values.type in _NUMERIC_TYPES and not batch.values.null_count for batch in self._group)

    def to_array(self) -> npt.NDArray[Any]:
        """Return numeric values as an array, without a Python object for each."""
        return np.concatenate([batch.values.to_numpy(zero_copy_only=False) for batch in self._group])
