"""The index of a read-only table, in arrays without pointers, so that cached machine code can contain it."""

from typing import NamedTuple

from mapfold.jit.runtime.hash_tables import ABSENT, INDEX_MASK, insert_slot, mix_bytes
from mapfold.jit.runtime.text import Text
from mapfold.native.intrinsics import are_bytes_equal, stack_array, view_array
from mapfold.native.language import Array, int64, kernel, linked_kernel, uint8


class PackedStrings(NamedTuple):
    """Byte strings. String i is `data[offsets[i] : offsets[i + 1]]`."""

    data: Array[uint8]
    offsets: Array[int64]


@kernel
def get_packed_bytes(strings: PackedStrings, index: int) -> Array[uint8]:
    """Return the string `index` of `strings`."""
    start: int = strings.offsets[index]
    return strings.data[start : strings.offsets[index + 1]]


@kernel
def get_packed_text(strings: PackedStrings, index: int) -> Text:
    """Return the string `index` of `strings`, which are UTF-8."""
    return Text(get_packed_bytes(strings, index), False)


@kernel
def index_keys(keys: PackedStrings, slots: Array[int64]) -> None:
    """Enter the distinct `keys` in the empty `slots`."""
    for index in range(len(keys.offsets) - 1):
        insert_slot(slots, mix_bytes(0, get_packed_bytes(keys, index)) & ~INDEX_MASK | index + 1)


@linked_kernel
def find_frozen_key(keys: PackedStrings, slots: Array[int64], key: Array[uint8]) -> int:
    """Return the index of `key` in `keys`, or `ABSENT`."""
    key_hash = mix_bytes(0, key)
    slot_index = key_hash >> 32
    while True:
        slot = slots[slot_index & (len(slots) - 1)]
        index: int = (slot & INDEX_MASK) - 1
        if index == ABSENT or ((slot ^ key_hash) >> 32 == 0 and are_bytes_equal(get_packed_bytes(keys, index), key)):
            return index
        slot_index += 1


@kernel
def find_frozen_integer(keys: PackedStrings, slots: Array[int64], key: int) -> int:
    """Return the index of the 8 bytes of `key` in `keys`, or `ABSENT`."""
    words = stack_array(int64, 1)
    words[0] = key
    return find_frozen_key(keys, slots, view_array(words, uint8))
