"""Assign keys to partitions: Java's hash codes, and a binary search among split points."""

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from mapfold.kernels.buffers import unpack_binary
from mapfold.native.intrinsics import compare_bytes, is_below_unsigned, load_word, swap_bytes
from mapfold.native.language import Array, int8, int32, int64, kernel, uint8, uint32

_HASH_MULTIPLIER = 31


def compute_range_partitions(keys: pa.BinaryArray, split_points: pa.BinaryArray) -> npt.NDArray[np.int32]:
    """Return, for each of `keys`, the number of ascending `split_points` that are at or below that key.

    >>> compute_range_partitions(pa.array([b"z", b"a", b"m"]), pa.array([b"m", b"t"])).tolist()
    [2, 0, 1]
    """
    partitions = np.empty(len(keys), np.int32)
    split_prefixes = np.empty(len(split_points), np.int64)
    _search_split_points(*unpack_binary(keys), *unpack_binary(split_points), split_prefixes, partitions)
    return partitions


@kernel
def _extend_hash[T: int](hash_code: int, items: Array[T]) -> int:
    """Return `hash_code` after `hash_code = 31 * hash_code + item` for each of `items`."""
    for item in items:
        hash_code = _HASH_MULTIPLIER * hash_code + item
    return hash_code


@kernel
def extend_hashes[T: int](items: Array[T], starts: Array[int64], stops: Array[int64], hashes: Array[uint32]) -> None:
    """Extend each of `hashes` with the `items` from `starts[i]` up to `stops[i]`, as Java's `hashCode` does."""
    for row, hash_code in enumerate(hashes):
        hashes[row] = _extend_hash(hash_code, items[starts[row] : stops[row]])


@kernel
def hash_strings(offsets: Array[int32], data: Array[int8], hashes: Array[uint32]) -> None:
    """Write `Text.hashCode` of each encoded key in `offsets` and `data` to `hashes`. None, which is empty, has 0."""
    for row in range(len(hashes)):
        key = data[offsets[row] : offsets[row + 1]]
        # A leading 00 is an escape.
        hashes[row] = _extend_hash(1, key[int(key[0] == 0) :]) if len(key) > 0 else 0


@kernel
def hash_numbers(
    offsets: Array[int32], data: Array[uint8], is_float: bool, is_bool: bool, hashes: Array[uint32]
) -> None:
    """Write the Writable's `hashCode` of each encoded number in `offsets` and `data` to `hashes`. None has 0.

    The keys are integers unless `is_float` or `is_bool` is set.
    """
    for row in range(len(hashes)):
        key = data[offsets[row] : offsets[row + 1]]
        hash_code = 0
        if len(key) > 0:
            hash_code = swap_bytes(load_word(key, len(key) - 8))  # Hadoop keeps the low 32 bits.
            if is_float and hash_code >= 0:
                hash_code = ~hash_code  # The encoding inverts a negative float.
            elif is_bool:
                hash_code = 1 - hash_code
        hashes[row] = hash_code


@kernel
def _search_split_points(
    offsets: Array[int32],
    data: Array[uint8],
    split_offsets: Array[int32],
    split_data: Array[uint8],
    split_prefixes: Array[int64],
    partitions: Array[int32],
) -> None:
    """Write to `partitions` how many split points are at or below each key in `offsets` and `data`.

    `split_offsets` and `split_data` contain the split points. `split_prefixes` is scratch space for their first 8
    bytes, which decide most comparisons without a branch.
    """
    for index in range(len(split_prefixes)):
        split_prefixes[index] = swap_bytes(load_word(split_data[split_offsets[index] : split_offsets[index + 1]], 0))
    for row in range(len(partitions)):
        key = data[offsets[row] : offsets[row + 1]]
        prefix = swap_bytes(load_word(key, 0))
        partition = 0
        candidate_count = len(split_prefixes) + 1
        while candidate_count > 1:
            step = candidate_count >> 1
            index = partition + step - 1
            is_below = is_below_unsigned(prefix, split_prefixes[index])
            if prefix == split_prefixes[index]:
                is_below = compare_bytes(key, split_data[split_offsets[index] : split_offsets[index + 1]]) < 0
            partition += step & (int(is_below) - 1)
            candidate_count -= step
        partitions[row] = partition
