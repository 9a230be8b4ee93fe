"""The built-in reducers `count_distinct` and `approx_count_distinct`."""

import hashlib
import pickle
from collections.abc import Iterable
from contextlib import ExitStack
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from mapfold.errors import RowError, truncated_repr
from mapfold.kernels.buffers import IntArray, wrap_numbers
from mapfold.kernels.hash_table import KeyDictionary
from mapfold.records.batch import Batch
from mapfold.records.batch_file import BatchFile
from mapfold.records.columns import to_list
from mapfold.records.field_encoding import encode_field
from mapfold.records.key_encoding import concat_encoded
from mapfold.records.key_types import KeyTypes
from mapfold.records.keys import to_base_key
from mapfold.shuffle.grouping import SpillableGroup
from mapfold.udf.aggregator_base import Aggregator, HolisticAggregator

if TYPE_CHECKING:
    from hyperloglog import HyperLogLog

# No UTF-8 text starts with one of these bytes, so a string is its own encoding.
_INTEGER_PREFIX = b"\xff"
_OTHER_PREFIX = b"\xfe"
_DIGEST_PREFIX = b"\xfd"
_SUMMARY_PREFIX = b"\xfc"

_SPILL_PARTITION_COUNT = 32
_MAX_TABLE_BYTES = 256 << 20  # A `KeyDictionary` has 32-bit offsets.
_MAX_EXACT_COUNT = 1000
_MAX_ITEM_BYTES = 32
_STANDARD_ERROR = 0.01  # The library rounds this down to 0.81%, with 16,384 registers.


class DistinctCountAggregator(HolisticAggregator):
    """The exact number of distinct values."""

    def prepare(self, values: pa.Array) -> pa.Array:
        return _encode_values(values)

    def fold(self, values: pa.Array, group_indices: IntArray, group_count: int) -> pa.Array:
        value_codes = KeyDictionary().encode(values)
        distinct_pairs = np.unique(group_indices.astype(np.int64) << 32 | value_codes)
        return wrap_numbers(np.bincount(distinct_pairs >> 32, minlength=group_count))

    def fold_large_group(self, group: SpillableGroup, directory: Path, limit_bytes: int) -> pa.Array:
        columns = (self.prepare(batch.values) for batch in group)
        table_bytes = min(limit_bytes // 2, _MAX_TABLE_BYTES)
        return pa.array([_count_distinct_items(columns, directory, table_bytes, 0)], pa.int64())


def _count_distinct_items(columns: Iterable[pa.Array], directory: Path, limit_bytes: int, depth: int) -> int:
    """Count the distinct items of `columns`. Beyond `limit_bytes`, partition them by hash, and count each partition."""
    dictionary = KeyDictionary()
    empty_size_bytes = dictionary.size_bytes
    with ExitStack() as stack:
        files: list[BatchFile] = []
        for column in columns:
            if len(dictionary) > _SPILL_PARTITION_COUNT and dictionary.size_bytes > empty_size_bytes + limit_bytes:
                while len(files) < _SPILL_PARTITION_COUNT:
                    files.append(stack.enter_context(BatchFile.create_temporary(directory)))
                _spill_items(dictionary.get_keys(), files, depth)
                dictionary = KeyDictionary()
            dictionary.encode(column)
        if not files:
            return len(dictionary)
        _spill_items(dictionary.get_keys(), files, depth)
        del dictionary
        partitions = ((file.read_batch(index).keys for index in range(len(file.offsets))) for file in files)
        return sum(_count_distinct_items(partition, directory, limit_bytes, depth + 1) for partition in partitions)


def _spill_items(items: pa.Array, files: list[BatchFile], depth: int) -> None:
    """Append each of `items` to one of `files`, by a hash that is different at each `depth`."""
    hashes = np.fromiter((hash((depth, item.as_py())) for item in items), np.int64, len(items))
    for index, file in enumerate(files):
        partition = items.filter(hashes % len(files) == index)
        if len(partition):
            file.append_batch(Batch(partition, pa.nulls(len(partition))))


class ApproximateCountAggregator(Aggregator):
    """The number of distinct values: exact up to `_MAX_EXACT_COUNT`, and then a HyperLogLog estimate.

    A partial result is an encoded value, or the pickled summary of several: a list of them or a sketch. A summary
    depends only on the set of values, so the estimate does not depend on how they were divided.
    """

    is_combiner = False

    def prepare(self, values: pa.Array) -> pa.Array:
        return _encode_values(values)

    def fold(self, values: pa.Array, group_indices: IntArray, group_count: int) -> pa.Array:
        groups: list[set[bytes]] = [set() for _ in range(group_count)]
        for group_index, item in zip(group_indices.tolist(), values.to_pylist(), strict=True):
            groups[group_index].add(item)
        return pa.array([_SUMMARY_PREFIX + pickle.dumps(_summarize_items(group)) for group in groups], pa.binary())

    def finish(self, values: pa.Array) -> pa.Array:
        return pa.array([len(_load_summary(item)) for item in values.to_pylist()], pa.int64())


def _load_summary(partial_result: bytes) -> list[bytes] | HyperLogLog:
    return pickle.loads(partial_result.removeprefix(_SUMMARY_PREFIX))


def _summarize_items(partial_results: Iterable[bytes]) -> list[bytes] | HyperLogLog:
    """Return the distinct items of `partial_results` or, if there are too many, a sketch of them."""
    from hyperloglog import HyperLogLog

    items: set[bytes] = set()
    sketches = []
    for item in partial_results:
        if not item.startswith(_SUMMARY_PREFIX):
            is_long = len(item) > _MAX_ITEM_BYTES
            items.add(_DIGEST_PREFIX + hashlib.blake2b(item, digest_size=16).digest() if is_long else item)
            continue
        summary = _load_summary(item)
        if isinstance(summary, list):
            items.update(summary)
        else:
            sketches.append(summary)
    if not sketches and len(items) <= _MAX_EXACT_COUNT:
        return sorted(items)
    sketch = HyperLogLog(_STANDARD_ERROR)
    if items:
        sketch.add_bulk(items)
    sketch.update(*sketches)
    return sketch


def _encode_values(values: pa.Array) -> pa.Array:
    """Return bytes for each of `values` that are equal if the values are, whatever the type of their column."""
    if not values.null_count and values.type == pa.string():
        return values.view(pa.binary())
    if not values.null_count and values.type == pa.int64():
        return concat_encoded(_INTEGER_PREFIX, values.cast(pa.string()).view(pa.binary()))
    items = []
    for row, value in enumerate(to_list(values)):
        try:
            items.append(_encode_value(value))
        except RowError:
            raise RowError(
                f"cannot count {truncated_repr(value)} as a distinct value. "
                "Use a value that could be a key, such as a string, a number or a tuple",
                row,
            ) from None
    return pa.array(items, pa.binary())


def _encode_value(value: Any) -> bytes:
    """Encode `value` by Python's equality, in which 1 is 1.0, except that all NaNs are equal."""
    if isinstance(value, frozenset):
        return _join_items(b"frozenset", sorted(map(_encode_value, value)))
    if type(value) is timedelta:
        return _OTHER_PREFIX + repr(value).encode()
    value = to_base_key(value)
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    if isinstance(value, tuple):
        return _join_items(b"tuple", map(_encode_value, value))
    if isinstance(value, int | float | Decimal):
        value = Decimal.from_float(value) if isinstance(value, float) else Decimal(value)
        if value.is_finite() and -(2**63) <= value < 2**63 and value == int(value):
            return b"%b%d" % (_INTEGER_PREFIX, int(value))
    key_types = KeyTypes()
    encoded_value = encode_field(value, "value", 0, key_types)
    return b"%b%b:%b" % (_OTHER_PREFIX, str(key_types.get_type_name("value")).encode(), encoded_value)


def _join_items(type_name: bytes, items: Iterable[bytes]) -> bytes:
    return _OTHER_PREFIX + type_name + b"".join(b":%d:%b" % (len(item), item) for item in items)
