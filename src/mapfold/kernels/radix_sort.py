"""A stable sort of rows by signed 64-bit words: a most-significant-digit radix sort, finished by an insertion sort."""

from typing import NamedTuple

from mapfold.native.intrinsics import copy_array, count_leading_zeros, fill_array, shift_right_unsigned, stack_array
from mapfold.native.language import Array, int32, kernel, linked_kernel

# The write positions of this many buckets stay in the CPU cache.
_MAX_DIGIT_BITS = 11
_MAX_BUCKET_COUNT = 1 << _MAX_DIGIT_BITS
_MAX_INSERTION_SORT_LENGTH = 12


class SortEntry(NamedTuple):
    """The sort key `word` of the row `row_id`."""

    word: int
    row_id: int


@linked_kernel
def sort_entries(entries: Array[SortEntry], scratch: Array[SortEntry]) -> None:
    """Sort `entries` by their words, and keep equal ones in order. `scratch` is at least as long as `entries`."""
    if len(entries) > _MAX_INSERTION_SORT_LENGTH:
        _distribute_entries(entries, scratch)
    for index in range(1, len(entries)):
        entry = entries[index]
        target_index = index
        while target_index and entries[target_index - 1].word > entry.word:
            entries[target_index] = entries[target_index - 1]
            target_index -= 1
        entries[target_index] = entry


@kernel
def _distribute_entries(entries: Array[SortEntry], scratch: Array[SortEntry]) -> None:
    """Reorder `entries` into ascending buckets, each of which is short or has only equal words.

    The buckets divide the range from the lowest word to the highest, so bits that all words share cost no pass.
    """
    min_word = entries[0].word
    max_word = min_word
    for entry in entries:
        min_word = min(min_word, entry.word)
        max_word = max(max_word, entry.word)
    if min_word == max_word:
        return
    digit_bits = min(65 - count_leading_zeros(len(entries)), _MAX_DIGIT_BITS)
    shift = max(64 - count_leading_zeros(max_word - min_word) - digit_bits, 0)
    cursors = stack_array(int32, _MAX_BUCKET_COUNT)[: shift_right_unsigned(max_word - min_word, shift) + 1]
    fill_array(cursors, 0)
    for entry in entries:
        cursors[shift_right_unsigned(entry.word - min_word, shift)] += 1
    start = 0
    max_bucket_length = 0
    for digit, bucket_length in enumerate(cursors):
        cursors[digit] = start
        start += bucket_length
        max_bucket_length = max(max_bucket_length, bucket_length)
    for entry in entries:
        digit = shift_right_unsigned(entry.word - min_word, shift)
        scratch[cursors[digit]] = entry
        cursors[digit] += 1
    copy_array(entries, 0, scratch[: len(entries)])
    if shift and max_bucket_length > _MAX_INSERTION_SORT_LENGTH:
        start = 0
        for stop in cursors:
            if stop - start > _MAX_INSERTION_SORT_LENGTH:
                _distribute_entries(entries[start:stop], scratch)
            start = stop
