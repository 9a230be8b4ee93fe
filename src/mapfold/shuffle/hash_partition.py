"""Hadoop's `HashPartitioner`, on encoded keys."""

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from mapfold.kernels.buffers import IntArray, unpack_binary
from mapfold.kernels.partition import extend_hashes, hash_numbers, hash_strings

HashArray = npt.NDArray[np.uint32]


def compute_hash_partitions(encoded_keys: pa.BinaryArray, type_name: str | None, partition_count: int) -> IntArray:
    """Return which of `partition_count` partitions has each of `encoded_keys`, whose type is `type_name`."""
    return hashes_to_partitions(compute_hash_codes(encoded_keys, type_name), partition_count)


def hashes_to_partitions(hashes: HashArray, partition_count: int) -> IntArray:
    """Return the partition that Hadoop assigns to each of `hashes`, out of `partition_count`."""
    magnitudes = (hashes & 0x7FFFFFFF).astype(np.int32)
    return magnitudes - magnitudes // partition_count * partition_count  # NumPy vectorizes `//`, but not `%`.


def compute_hash_codes(encoded_keys: pa.BinaryArray, type_name: str | None) -> HashArray:
    """Return the `hashCode` of each of `encoded_keys` as a Writable. If `type_name` has none, hash the encoding."""
    offsets, data = unpack_binary(encoded_keys)
    hashes = np.empty(len(encoded_keys), np.uint32)
    if type_name in ("int", "float", "bool"):
        hash_numbers(offsets, data, type_name == "float", type_name == "bool", hashes)
    else:
        hash_strings(offsets, data.view(np.int8), hashes)  # Java's bytes are signed.
    return hashes


def hash_ranges(items: IntArray, starts: IntArray, stops: IntArray, seed: int | HashArray) -> HashArray:
    """Apply `hash = 31 * hash + item`, from `seed`, to the `items` in each range from `starts[i]` up to `stops[i]`."""
    hashes = np.full(len(starts), seed, np.uint32)
    extend_hashes(items, np.ascontiguousarray(starts, np.int64), np.ascontiguousarray(stops, np.int64), hashes)
    return hashes
