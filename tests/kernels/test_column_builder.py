"""Typed appends, rollback and growth of a pair builder, as compiled functions use them."""

from hypothesis import example, given, settings
from hypothesis import strategies as st

from mapfold.kernels.column_builder import (
    NONE_TAG,
    TUPLE_TAG,
    PairBuilder,
    begin_field,
    begin_pair,
    begin_record,
    end_field,
    end_pair,
    put_float,
    put_int,
    put_text,
    roll_back_record,
)
from mapfold.native.language import Array, GuardError, kernel, uint8
from mapfold.records.collector import Collector

INTEGERS = st.integers(-(2**63), 2**63 - 1) | st.sampled_from([-129, -128, -1, 0, 127, 128, 2**55, -(2**63)])


@kernel
def try_write_record(pairs: PairBuilder, key: Array[uint8], number: int, pair_count: int, should_fail: bool) -> bool:
    """Write `key` with the values `number`, then `(index / 2, None)`, and return whether the record was kept."""
    first_row = begin_record(pairs)
    try:
        for index in range(pair_count):
            begin_pair(pairs)
            key_tag = put_text(pairs.keys, key)
            if index == 0:
                end_pair(pairs, key_tag, put_int(pairs.values, number))
                continue
            start = begin_field(pairs.values)
            end_field(pairs.values, start, put_float(pairs.values, index / 2))
            end_field(pairs.values, begin_field(pairs.values), NONE_TAG)
            end_pair(pairs, key_tag, TUPLE_TAG)
        if should_fail:
            put_text(pairs.keys, key[:0])
            put_int(pairs.values, number)
            raise GuardError
    except GuardError:
        roll_back_record(pairs, first_row)
        return False
    return True


@settings(max_examples=30)
@given(
    st.lists(st.tuples(st.text(max_size=5), st.integers(1, 200), INTEGERS, st.integers(0, 3), st.booleans())),
    st.sampled_from([1 << 14, 1 << 20]),
)
def test_a_rolled_back_record_writes_no_pairs(records, limit_bytes):
    actual = []
    collector = Collector(
        lambda batch: actual.extend(zip(batch, collector.get_source_rows(), strict=True)), limit_bytes
    )
    expected = []
    record_index = 0
    for text, repeat_count, number, pair_count, should_fail in records:
        key = text * repeat_count
        while not try_write_record(collector.builder, key.encode(), number, pair_count, should_fail):
            if not collector.needs_capacity:
                break
            assert collector.reserve_capacity()
        if not should_fail:
            expected += [((key, (index / 2, None) if index else number), record_index) for index in range(pair_count)]
            record_index += 1
    collector.flush()
    assert actual == expected


def test_reserve_capacity_reports_a_record_that_exceeds_an_empty_builder():
    collector = Collector([].append, 1 << 14)
    while collector.reserve_capacity() if collector.needs_capacity else True:
        assert not try_write_record(collector.builder, b"key", 1, 10_000, False)
    assert collector.buffered_count == collector.record_count == 0


@example([None, 300, 1])  # The payloads have as many bytes as there are rows.
@example([-128, 127, 0])
@given(st.lists(st.none() | st.integers(-130, 130), min_size=1, max_size=40))
def test_small_integers_are_exported_unchanged(numbers):
    batches = []
    collector = Collector(batches.append, 1 << 16)
    for number in numbers:
        collector.write(0, number)
    collector.flush()
    assert [number for batch in batches for _, number in batch] == numbers
