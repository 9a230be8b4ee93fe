"""A hash table that maps byte strings to dense codes.

The table uses linear probing. A slot has two words, which contain a key's 12-byte fingerprint and its code:

                         head               tail, from the most significant byte
    up to 11 bytes       bytes 0 to 7       length + 1, bytes 10 to 8, code
    a longer key         a hash of the key  7F, 00 00 00, code

The fingerprint of a short key is the key, so a lookup reads one cache line. A longer key is also compared with its
stored copy. An empty slot has the tail 0.
"""

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from mapfold.kernels.buffers import pack_binary, unpack_binary
from mapfold.native.intrinsics import (
    VECTOR_BYTES,
    append_bytes,
    count_leading_zeros,
    is_likely,
    load_full_word,
    load_word,
    multiply_high,
    prefetch,
    shift_right_unsigned,
    stack_array,
)
from mapfold.native.language import Array, inline_kernel, int32, int64, kernel, uint8

type CodeArray = npt.NDArray[np.int32]

_MAX_INLINE_BYTES = 11
_LONG_KEY_TAIL = 0x7F << 56
_CODE_MASK = 2**32 - 1
# By key length: the bits of the first and the second word that belong to the key.
_HEAD_MASKS = np.array([256 ** min(length, 8) - 1 for length in range(_MAX_INLINE_BYTES + 1)], np.uint64)
_TAIL_MASKS = np.array([256 ** max(length - 8, 0) - 1 for length in range(_MAX_INLINE_BYTES + 1)], np.uint64)
# Arbitrary odd numbers with about half of their bits set.
_LEFT_SEED = 0x2D358DCCAA6C78A5
_RIGHT_SEED = 0x4B33A62ED433D4A3
_MULTIPLIER = 0x61C8864680B583EB

# The slots of this many rows are prefetched before the first is probed, so that their cache misses overlap.
_BLOCK_ROWS = 128
# With more keys, their stored copies are unlikely to be in the CPU cache.
_MAX_CACHED_KEY_COUNT = 1 << 14
_MIN_SLOT_COUNT = 8
# Up to this size, the table is kept sparse, since each collision causes a branch misprediction.
_MAX_SPARSE_SLOT_COUNT = 1 << 18
_SLOT_BYTES = 16
_OFFSET_BYTES = 4


class KeyDictionary:
    """Assigns the codes 0, 1, 2 and so on to distinct byte strings, in order of first appearance.

    Args:
        expected_key_count: The number of keys that the table accepts before it first grows.

    >>> dictionary = KeyDictionary()
    >>> dictionary.encode(pa.array([b"to", b"be", b"to"])).tolist(), dictionary.get_keys().to_pylist()
    ([0, 1, 0], [b'to', b'be'])
    """

    def __init__(self, expected_key_count: int = 0) -> None:
        self._slots = np.zeros(2 * _compute_slot_count(expected_key_count), np.int64)
        self._key_offsets = np.zeros(1, np.int32)
        self._key_data = np.zeros(0, np.uint8)
        self._key_count = 0

    def __len__(self) -> int:
        return self._key_count

    @property
    def size_bytes(self) -> int:
        """The size of the slots and the stored keys."""
        return self._slots.nbytes + self._key_count * _OFFSET_BYTES + self._data_bytes

    def predict_growth_bytes(self, new_key_count: int) -> int:
        """Return the size of the larger slot array that `new_key_count` more keys would need, or 0 if they fit."""
        slot_bytes = _compute_slot_count(self._key_count + new_key_count) * _SLOT_BYTES
        return slot_bytes if slot_bytes > self._slots.nbytes else 0

    @property
    def _data_bytes(self) -> int:
        return int(self._key_offsets[self._key_count])

    def encode(self, keys: pa.Array) -> CodeArray:
        """Return the code of each of `keys`, a text or binary array without nulls. New keys are inserted."""
        offsets, data = unpack_binary(keys)
        offsets = offsets.astype(np.int32, copy=False)
        self._key_data = reserve_array(self._key_data, self._data_bytes, len(data) + VECTOR_BYTES)
        self._key_offsets = reserve_array(self._key_offsets, self._key_count + 1, len(keys))
        codes = np.empty(len(keys), np.int32)
        row = 0
        while True:
            row_count, self._key_count = _encode_rows(
                offsets[row:],
                data,
                codes[row:],
                self._slots,
                self._key_offsets[: _get_capacity(len(self._slots) // 2) + 1],
                self._key_data,
                self._key_count,
                True,
            )
            row += row_count
            if row == len(keys):
                return codes
            new_slots = np.zeros(2 * len(self._slots), np.int64)
            _rehash_slots(self._slots, new_slots)
            self._slots = new_slots

    def find(self, keys: pa.BinaryArray) -> CodeArray:
        """Return the code of each of `keys`, or -1 for a key that is not in the table."""
        offsets, data = unpack_binary(keys)
        codes = np.empty(len(keys), np.int32)
        _encode_rows(offsets, data, codes, self._slots, self._key_offsets, self._key_data, self._key_count, False)
        return codes

    def get_keys(self, start: int = 0) -> pa.BinaryArray:
        """Return the keys whose codes are at least `start`, in order of code. The result shares the table's memory."""
        return pack_binary(self._key_offsets[: self._key_count + 1], self._key_data[: self._data_bytes])[start:]


def reserve_array[T: np.generic](array: npt.NDArray[T], used_count: int, extra_count: int) -> npt.NDArray[T]:
    """Return `array`, or a larger copy of its first `used_count` items, with capacity for `extra_count` more."""
    if used_count + extra_count <= len(array):
        return array
    larger_array = np.empty(2 * (used_count + extra_count), array.dtype)  # Unwritten pages use no memory.
    larger_array[:used_count] = array[:used_count]
    return larger_array


def find_first_rows(codes: CodeArray, first_code: int, code_count: int) -> npt.NDArray[np.int64]:
    """Return the first row of `codes`, a result of `encode`, for each code from `first_code` up to `code_count`."""
    rows = np.empty(code_count - first_code, np.int64)
    _write_first_rows(codes, first_code, rows)
    return rows


def _get_capacity(slot_count: int) -> int:
    """Return the maximum number of keys in a table of `slot_count` slots."""
    return slot_count // 4 if slot_count <= _MAX_SPARSE_SLOT_COUNT else slot_count * 5 // 8


def _compute_slot_count(key_count: int) -> int:
    """Return the smallest power of two whose capacity is at least `key_count`."""
    slot_count = _MIN_SLOT_COUNT
    while _get_capacity(slot_count) < key_count:
        slot_count *= 2
    return slot_count


@kernel
def _write_first_rows(codes: Array[int32], first_code: int, rows: Array[int64]) -> None:
    """Fill `rows` with the rows of `codes` at which `first_code` and its successors first appear."""
    found_count = 0
    row = 0
    while found_count < len(rows):
        rows[found_count] = row
        found_count += int(codes[row] == first_code + found_count)
        row += 1


@kernel
def mix_words(left: int, right: int) -> int:
    """Return a hash of the words `left` and `right`: the XOR of the halves of a 128-bit product."""
    left ^= _LEFT_SEED
    right ^= _RIGHT_SEED
    return multiply_high(left, right) ^ (left * right)


@kernel
def _load_last_words(data: Array[uint8], start: int) -> tuple[int, int]:
    """Return the two words of `data` at `start`, of which only a part exists."""
    return load_word(data, start), load_word(data, start + 8)


@inline_kernel
def _compute_fingerprint(data: Array[uint8], start: int, stop: int) -> tuple[int, int]:
    """Return the head and the tail, with the code 0, of the key `data[start:stop]`."""
    length = stop - start
    if length > _MAX_INLINE_BYTES:
        state = length * _MULTIPLIER
        for offset in range(start, stop - 16, 16):
            state = mix_words(load_full_word(data, offset), load_full_word(data, offset + 8) ^ state)
        last_word = load_full_word(data, stop - 8)
        return mix_words(load_full_word(data, max(stop - 16, start)), last_word ^ state), _LONG_KEY_TAIL
    if is_likely(start + 16 <= len(data)):
        first_word = load_full_word(data, start)
        second_word = load_full_word(data, start + 8)
    else:
        first_word, second_word = _load_last_words(data, start)
    return first_word & _HEAD_MASKS[length], (length + 1) << 56 | (second_word & _TAIL_MASKS[length]) << 32


@inline_kernel
def _are_long_keys_equal(key: Array[uint8], stored_key: Array[uint8]) -> bool:
    """Return whether `key`, which has at least 8 bytes, equals `stored_key`. Up to 16 bytes need no loop."""
    if len(key) != len(stored_key):
        return False
    last_offset = len(key) - 8
    difference = load_full_word(key, 0) ^ load_full_word(stored_key, 0)
    difference |= load_full_word(key, last_offset) ^ load_full_word(stored_key, last_offset)
    offset = 8
    while offset < last_offset and difference == 0:
        difference = load_full_word(key, offset) ^ load_full_word(stored_key, offset)
        offset += 8
    return difference == 0


@kernel
def _find_home_index(slots: Array[int64], head: int, tail: int) -> int:
    """Return the index in `slots` of the first slot to probe for the fingerprint `head`, `tail`.

    The index consists of the hash's high bits, so `_rehash_slots` writes sequentially.
    """
    hash_value = mix_words(head, tail >> 32) * _MULTIPLIER
    return shift_right_unsigned(hash_value, count_leading_zeros(len(slots) - 1)) & -2


@kernel
def _prefetch_stored_keys(
    indices: Array[int64], slots: Array[int64], key_offsets: Array[int32], key_data: Array[uint8]
) -> None:
    """Prefetch the stored keys of the `slots` at `indices`. Each loop overlaps the cache misses of one indirection."""
    for index in indices:
        prefetch(key_offsets, slots[index + 1] & _CODE_MASK)
    for index in indices:
        prefetch(key_data, key_offsets[slots[index + 1] & _CODE_MASK])


@kernel
def _encode_rows(
    offsets: Array[int32],
    data: Array[uint8],
    codes: Array[int32],
    slots: Array[int64],
    key_offsets: Array[int32],
    key_data: Array[uint8],
    key_count: int,
    inserts_keys: bool,
) -> tuple[int, int]:
    """Write the code of each key in `offsets` and `data` to `codes`, until a new key does not fit `key_offsets`.

    With `inserts_keys`, new keys are appended to the `key_count` keys in `key_offsets` and `key_data`; otherwise
    their code is -1. Return the number of encoded rows and the new key count.
    """
    head_words = stack_array(int64, _BLOCK_ROWS)
    tail_words = stack_array(int64, _BLOCK_ROWS)
    home_indices = stack_array(int64, _BLOCK_ROWS)
    for block_start in range(0, len(codes), _BLOCK_ROWS):
        block_stop = min(block_start + _BLOCK_ROWS, len(codes))
        long_key_count = 0
        for row in range(block_start, block_stop):
            head, tail = _compute_fingerprint(data, offsets[row], offsets[row + 1])
            index = _find_home_index(slots, head, tail)
            prefetch(slots, index)
            long_key_count += int(tail == _LONG_KEY_TAIL)
            head_words[row - block_start] = head
            tail_words[row - block_start] = tail
            home_indices[row - block_start] = index
        if long_key_count > _BLOCK_ROWS // 4 and key_count > _MAX_CACHED_KEY_COUNT:
            _prefetch_stored_keys(home_indices[: block_stop - block_start], slots, key_offsets, key_data)
        for row in range(block_start, block_stop):
            head = head_words[row - block_start]
            tail = tail_words[row - block_start]
            index = home_indices[row - block_start]
            while True:
                slot_tail = slots[index + 1]
                code = slot_tail & _CODE_MASK
                if (slots[index] ^ head) | (slot_tail ^ tail) >> 32 == 0 and (
                    tail != _LONG_KEY_TAIL
                    or _are_long_keys_equal(
                        data[offsets[row] : offsets[row + 1]], key_data[key_offsets[code] : key_offsets[code + 1]]
                    )
                ):
                    break
                if slot_tail == 0:
                    if not inserts_keys:
                        code = -1
                        break
                    if key_count + 1 == len(key_offsets):
                        return row, key_count
                    code = key_count
                    key_count += 1
                    slots[index] = head
                    slots[index + 1] = tail | code
                    key = data[offsets[row] : offsets[row + 1]]
                    key_offsets[key_count] = append_bytes(key_data, key_offsets[code], key)
                    break
                index = (index + 2) & (len(slots) - 1)
            codes[row] = code
    return len(codes), key_count


@kernel
def _rehash_slots(old_slots: Array[int64], slots: Array[int64]) -> None:
    """Insert the entries of `old_slots` into the larger, empty table `slots`."""
    for old_index in range(0, len(old_slots), 2):
        head = old_slots[old_index]
        tail = old_slots[old_index + 1]
        if tail != 0:
            index = _find_home_index(slots, head, tail)
            while slots[index + 1] != 0:
                index = (index + 2) & (len(slots) - 1)
            slots[index] = head
            slots[index + 1] = tail
