"""The collector's fast paths preserve types, size limits and error reports."""

import enum
import gc
import random
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mapfold
from helpers import SINGLE_ATTEMPT, TASK_COUNTERS, run_and_read, run_on_pairs
from mapfold import JobFailed
from mapfold.counters import Counter
from mapfold.records.batch import ObjectBatch
from mapfold.records.collector import Collector
from mapfold.records.pickling import register_classes
from mapfold.task.input_iterator import RecordIterator
from strategies import ANY_VALUE

LIMIT_BYTES = 1 << 16


class StrSubclass(str):
    def __repr__(self):
        return f"StrSubclass({str(self)!r})"


def write_with_record_function(collector, pairs):
    batch = ObjectBatch([key for key, _ in pairs], [value for _, value in pairs])
    RecordIterator([batch], collector, Counter()).apply_to_all(lambda key, value: [(key, value)])


def write_with_bound_function(collector, pairs):
    write = collector.write
    for pair in pairs:
        write(*pair)


def collect_batches(write_pairs, pairs):
    batches = []
    collector = Collector(batches.append, LIMIT_BYTES)
    write_pairs(collector, pairs)
    collector.flush()
    return batches


parametrize_write_paths = pytest.mark.parametrize(
    "write_pairs", [write_with_record_function, write_with_bound_function]
)

SIMILAR_VALUES = st.sampled_from(
    [
        *(1, True, 1.0, 2**63, np.int64(1), "a", b"a", StrSubclass("a"), "\udc80", None, (), [1], {"a": 1}),
        *(datetime(2020, 1, 1), datetime(2020, 1, 1, tzinfo=UTC), datetime(2020, 1, 1).date()),
    ]
)
ITEMS = SIMILAR_VALUES | st.tuples(SIMILAR_VALUES) | st.tuples(SIMILAR_VALUES, st.tuples(SIMILAR_VALUES)) | ANY_VALUE


@parametrize_write_paths
@settings(max_examples=60)
@given(candidates=st.lists(ITEMS, min_size=2, max_size=5), seed=st.integers(0, 99))
def test_pairs_keep_their_types_in_any_order(write_pairs, candidates, seed):
    rng = random.Random(seed)
    pairs = [(rng.choice(candidates), rng.choice(candidates)) for _ in range(30)]
    assert repr([pair for output_batch in collect_batches(write_pairs, pairs) for pair in output_batch]) == repr(pairs)


@parametrize_write_paths
@pytest.mark.parametrize("is_value", [False, True])
@pytest.mark.parametrize(
    ("small_item", "large_item"),
    [
        ("a", "a" * 30_000),
        (1, 256**30_000),
        ((1, "a"), (256**30_000, "a")),
        ((1, ("a",)), (1, ("a" * 30_000,))),
        ([1], ["a" * 30_000]),
        ({"a": 1}, {"a": 256**30_000}),
        ({"a": 1}, {"a" * 30_000: 1}),
    ],
    ids=["text", "int", "int field", "inner field", "list", "dict", "name"],
)
def test_large_pairs_after_small_pairs_count_against_the_byte_limit(write_pairs, is_value, small_item, large_item):
    pairs = [(0, item) if is_value else (item, 0) for item in [small_item] + [large_item] * 20]
    assert max(map(len, collect_batches(write_pairs, pairs))) <= 4


@parametrize_write_paths
def test_small_pairs_count_against_the_pair_limit(write_pairs):
    assert max(map(len, collect_batches(write_pairs, [("a", 1)] * 5000))) == LIMIT_BYTES // 32


def test_a_large_broadcast_scalar_is_expanded_within_the_byte_limit():
    rows = []
    peak_bytes = []
    initial_bytes = pa.total_allocated_bytes()

    def measure_batch(output_batch):
        rows.extend(key for key, _ in output_batch)
        peak_bytes.append(pa.total_allocated_bytes() - initial_bytes)

    Collector(measure_batch, LIMIT_BYTES).write_batch((np.arange(100), "a"), (1, "a" * 30_000))
    assert rows == [(number, "a") for number in range(100)]
    assert max(peak_bytes) < 2 * LIMIT_BYTES


@pytest.mark.parametrize("wrap_state", [lambda state: state, lambda state: ("tag", state)])
def test_a_mutable_value_is_copied_in_every_batch(inline_backend, wrap_state):
    state = []

    def emit_mutated_state(key, value):
        state[:] = [key]
        yield 0, wrap_state(state)

    actual = run_and_read(
        [(number, 0) for number in range(200)], mapper=emit_mutated_state, conf={"mapfold.memory": "64k"}
    )
    assert actual == [(0, wrap_state([number])) for number in range(200)]


@pytest.mark.parametrize("invalid_pair", [["a", 1], "ab", ("a", 1, 2), ("a",)])
def test_the_fast_path_rejects_an_invalid_pair(inline_backend, invalid_pair):
    def emit_one_invalid_pair(key, value):
        yield invalid_pair if key == 150 else ("a", 1)

    with pytest.raises(JobFailed, match=r"\(key, value\)") as exc_info:
        run_and_read(
            [(number, 0) for number in range(200)],
            mapper=emit_one_invalid_pair,
            conf={"mapfold.memory": "64k", **SINGLE_ATTEMPT},
        )
    assert exc_info.value.failure.record == "(150, 0)"


@pytest.mark.parametrize(
    "bad_record_index",
    [
        0,
        pytest.param(1, marks=pytest.mark.slow),
        2047,
        2048,
        pytest.param(4099, marks=pytest.mark.slow),
        pytest.param(8999, marks=pytest.mark.slow),
    ],
)
def test_a_key_rejected_by_the_sink_is_attributed_to_its_record(inline_backend, bad_record_index):
    def emit_one_text_key(key, value):
        yield from [(1, 1)] * (key % 3 + (key == 0))
        if key == bad_record_index:
            yield "one", 1

    with pytest.raises(JobFailed, match="two types") as exc_info:
        run_and_read([(number, 0) for number in range(9000)], 9000, mapper=emit_one_text_key, conf=SINGLE_ATTEMPT)
    assert exc_info.value.failure.record == f"({bad_record_index}, 0)"


def test_one_changed_key_in_a_large_combiner_batch_is_detected(inline_backend):
    def change_one_key(key, values):
        yield key + (key == 5000), sum(values)

    with pytest.raises(JobFailed, match="received the key 5000 but wrote the key 5001"):
        run_and_read(
            [(number // 2, 1) for number in range(12_000)], 12_000, combiner=change_one_key, conf=SINGLE_ATTEMPT
        )


def test_a_function_may_read_records_from_its_context(inline_backend):
    def read_two_more_records(key, value):
        yield key, [next(iter(mapfold.context()))[0] for _ in range(2)]

    result = run_on_pairs(
        [(number, 0) for number in range(300)], mapper=read_two_more_records, conf={"mapfold.memory": "64k"}
    )
    assert list(result.read()) == [(number, [number + 1, number + 2]) for number in range(0, 300, 3)]
    assert result.counters[TASK_COUNTERS]["MAP_INPUT_RECORDS"] == 300


def test_writes_of_finalizers_are_kept_and_do_not_reenter_the_sink():
    class WritingFinalizer:
        def __init__(self):
            self.cycle = self

        def __del__(self):
            collector.write("finalizer", [1])

    def append_batch(batch):
        batch_count = len(batches)
        WritingFinalizer()
        collector.write_batch(["sink"] * (batch_count == 0), 1)
        gc.collect(0)
        assert len(batches) == batch_count
        batches.append(batch)

    batches = []
    collector = Collector(append_batch, 256)
    for _ in range(300):
        WritingFinalizer()
        collector.write("mapper", 1)
    gc.collect()
    collector.flush()
    keys = [key for batch in batches for key, _ in batch]
    assert keys.count("mapper") == 300
    assert keys.count("sink") == 1
    assert keys.count("finalizer") + collector.buffered_count == 300 + len(batches)


def test_a_pickle_hook_can_write_while_its_container_is_encoded():
    class WritingEnum(enum.Enum):
        MEMBER = 1

        def __reduce_ex__(self, protocol):
            collector.write("hook", [2**70])
            return int, (1,)

    batches = []
    collector = Collector(batches.append, LIMIT_BYTES)
    with register_classes({}):
        collector.write("mapper", ["first", WritingEnum.MEMBER, "last"])
    collector.flush()
    assert list(batches[0]) == [("hook", [2**70]), ("mapper", ["first", 1, "last"])]
