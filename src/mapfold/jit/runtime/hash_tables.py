"""The index of a dict or a set: open addressing over a list of keys, which keeps them in insertion order.

A slot is 0, or holds the upper half of a key's hash and, in the lower half, the key's index plus 1. Keys are never
deleted. `are_equal` is a kernel that compares two keys.
"""

from collections.abc import Callable

from mapfold.jit.runtime.arena import Arena, allocate_array
from mapfold.jit.runtime.lists import ITEMS, append_item, wrap_array
from mapfold.native.intrinsics import WORD_BYTES, fill_array, load_word, multiply_high
from mapfold.native.language import Array, kernel, linked_kernel, uint8

ABSENT = -1
INITIAL_KEY_CAPACITY = 16
SLOTS_PER_KEY = 2  # At least.
GROWTH_FACTOR = 4
# The first tables of a record start larger, which saves collisions. A record with many tables needs the memory.
SPARSE_TABLE_ARENA_BYTES = 1 << 14
INDEX_MASK = 0xFFFF_FFFF
HASH_MULTIPLIER = 0x2545_F491_4F6C_DD1D


@kernel
def mix_hash(key_hash: int, word: int) -> int:
    """Return the hash of a key that consists of the key of `key_hash` and `word`."""
    word ^= key_hash
    return multiply_high(word, HASH_MULTIPLIER) ^ word * HASH_MULTIPLIER


@kernel
def mix_bytes(key_hash: int, data: Array[uint8]) -> int:
    """Return the hash of a key that consists of the key of `key_hash` and `data`."""
    # Two words are mixed regardless of the length, since a branch on the length of a word is unpredictable.
    key_hash = mix_hash(mix_hash(key_hash + (len(data) << 56), load_word(data, 0)), load_word(data, WORD_BYTES))
    for offset in range(2 * WORD_BYTES, len(data), WORD_BYTES):
        key_hash = mix_hash(key_hash, load_word(data, offset))
    return key_hash


@kernel
def allocate_slots(arena: Arena, slot_count: int) -> Array[int]:
    """Return `slot_count` empty slots."""
    slots = allocate_array(arena, int, slot_count)
    fill_array(slots, 0)
    return slots


@linked_kernel
def create_slot_list(arena: Arena) -> Array[Array[int]]:
    """Return the list of the slots of an empty table."""
    slot_count = INITIAL_KEY_CAPACITY * SLOTS_PER_KEY
    if arena.used_bytes < SPARSE_TABLE_ARENA_BYTES:
        slot_count *= GROWTH_FACTOR
    return wrap_array(arena, allocate_slots(arena, slot_count))


@kernel
def insert_slot(slots: Array[int], slot: int) -> None:
    """Add the entry `slot`, whose key is absent, to `slots`."""
    slot_index = (slot >> 32) & (len(slots) - 1)
    while slots[slot_index] != 0:
        slot_index = (slot_index + 1) & (len(slots) - 1)
    slots[slot_index] = slot


@linked_kernel
def grow_slots(arena: Arena, old_slots: Array[int]) -> Array[int]:
    """Return a larger array of slots with the entries of `old_slots`."""
    slots = allocate_slots(arena, len(old_slots) * GROWTH_FACTOR)
    for slot in old_slots:
        if slot != 0:
            insert_slot(slots, slot)
    return slots


@kernel
def find_slot[K](keys: Array[K], slots: Array[int], key: K, key_hash: int, are_equal: Callable[[K, K], bool]) -> int:
    """Return the index of the slot of `key`, or of the empty slot where `key` belongs."""
    slot_index = (key_hash >> 32) & (len(slots) - 1)
    while True:
        slot = slots[slot_index]
        if slot == 0 or ((slot ^ key_hash) >> 32 == 0 and are_equal(keys[(slot & INDEX_MASK) - 1], key)):
            return slot_index
        slot_index = (slot_index + 1) & (len(slots) - 1)


@kernel
def find_key[K](keys: Array[K], slots: Array[int], key: K, key_hash: int, are_equal: Callable[[K, K], bool]) -> int:
    """Return the index of `key` in `keys`, or `ABSENT`."""
    return (slots[find_slot(keys, slots, key, key_hash, are_equal)] & INDEX_MASK) - 1


@kernel
def add_key[K](
    arena: Arena,
    key_list: Array[Array[K]],
    slot_list: Array[Array[int]],
    key: K,
    key_hash: int,
    are_equal: Callable[[K, K], bool],
) -> int:
    """Return the index of `key` in `key_list`, to which `key` is appended if it is absent."""
    slots = slot_list[ITEMS]
    slot_index = find_slot(key_list[ITEMS], slots, key, key_hash, are_equal)
    if slots[slot_index] != 0:
        return (slots[slot_index] & INDEX_MASK) - 1
    append_item(arena, key_list, key)
    key_count = len(key_list[ITEMS])
    slots[slot_index] = key_hash & ~INDEX_MASK | key_count
    if key_count * SLOTS_PER_KEY > len(slots):
        slot_list[ITEMS] = grow_slots(arena, slots)
    return key_count - 1
