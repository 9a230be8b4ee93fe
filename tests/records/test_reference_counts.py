"""The native loops neither leak nor over-release a reference, on success and on every error path."""

import gc
import sys
import threading
import weakref
from collections import deque, namedtuple
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pytest

from mapfold.counters import Counter
from mapfold.errors import RowError
from mapfold.records.batch import Batch, ObjectBatch
from mapfold.records.collector import Collector
from mapfold.records.columns import make_value_column, to_column
from mapfold.records.keys import normalize_key
from mapfold.shuffle.grouping import GroupBatch
from mapfold.task.input_iterator import GroupIterator, RecordIterator
from mapfold.task.progress_counter import ProgressCounter

REPEAT_COUNT = 50
KeyValuePair = namedtuple("KeyValuePair", "key value")


@dataclass
class PlainContainer:
    content: object


@dataclass(slots=True)
class SlottedContainer:
    content: object


def create_values(text):
    """Return a value that contains the new str `text`, or that is newly allocated, for each path of the encoder."""
    cycle = [text]
    cycle.append(cycle)
    return [
        *(text, text.encode(), text + "\udc80", len(text) << 20, len(text) << 70, len(text) / 3, None, True),
        *(date(2020, 1, 1), datetime(2020, 1, 1), datetime(2020, 1, 1, tzinfo=UTC), (text, Decimal(1)), (text, 1000)),
        *(
            [text],
            {"name": text},
            {text: [1]},
            {text},
            frozenset([text]),
            KeyValuePair(text, 1),
            PlainContainer(text),
            SlottedContainer(text),
        ),
        *(cycle, deque([text])),
    ]


def assert_no_leak(run_once, *objects):
    """Assert that calls of `run_once` change neither the reference counts of `objects` nor the allocated blocks."""

    def run_and_measure():
        run_once()
        gc.collect(0)
        sys._clear_internal_caches()
        return sys.getallocatedblocks(), list(map(sys.getrefcount, objects))

    gc.disable()  # Keeps every new cycle in the youngest generation, which is quick to collect.
    try:
        run_and_measure()
        initial_block_count, initial_reference_counts = run_and_measure()
        run_and_measure()
        block_count, reference_counts = run_and_measure()
    finally:
        gc.enable()
    assert reference_counts == initial_reference_counts
    assert block_count - initial_block_count < REPEAT_COUNT


def create_collector(sink=len):
    return Collector(sink, 1 << 12, normalize_key)


def test_writing_and_reading_values_of_every_type_leaks_no_reference():
    text = "é".join("text")
    values = create_values(text)

    def write_and_read_values():
        for value in values:
            collector = create_collector(list)
            for _ in range(REPEAT_COUNT):
                collector.write(KeyValuePair(text, 1), value)
                collector.write(key=text, value=value)
                collector.write_all([(text, value), KeyValuePair(text, value)])
            collector.flush()
            to_column([value] * REPEAT_COUNT)

    assert_no_leak(write_and_read_values, text, *values)


def test_mapper_and_reducer_arguments_leak_no_reference():
    keys = to_column([f"key {index}" for index in range(REPEAT_COUNT)])
    batches = [Batch(keys, make_value_column([value] * REPEAT_COUNT)) for value in create_values("text")]
    context = object()

    def read_group(key, values, context):
        yield key, (len(list(values)), len([values[0], *values.items()]))

    def run_functions():
        RecordIterator(batches, create_collector(), Counter()).apply_to_all(lambda key, value: [(key, value)])
        deque(RecordIterator(batches, create_collector(), Counter()).records, maxlen=0)
        groups = [GroupBatch(keys, np.arange(REPEAT_COUNT + 1), batch) for batch in batches]
        group_iterator = GroupIterator(groups, create_collector(), Counter(), Counter(), ProgressCounter())
        group_iterator.apply_to_all(read_group, context)

    assert_no_leak(run_functions, context, read_group)


def raise_error(key, value):
    raise ValueError(value)


def yield_and_raise(key, value):
    yield key, value
    raise ValueError(value)


@pytest.mark.parametrize(
    "function",
    [
        raise_error,
        yield_and_raise,
        lambda key, value: value,
        lambda key, value: [[key, value]],
        lambda key, value: iter([(key, value, 1)]),
        lambda key, value: [([key], value)],
        lambda key, value: [(key, [value, threading.Lock()])],
    ],
    ids=["raises", "generator raises", "not pairs", "not a tuple", "not a pair", "invalid key", "not picklable"],
)
def test_a_failing_function_leaks_no_reference(function):
    text = "é".join("text")
    batch = ObjectBatch([text] * REPEAT_COUNT, [text] * REPEAT_COUNT)

    def fail_on_each_record():
        records = RecordIterator([batch], create_collector(), Counter())
        reader = next(records.iter_readers())
        for _ in range(REPEAT_COUNT):
            with pytest.raises((ValueError, RowError)):
                records.apply_function(function, reader)

    assert_no_leak(fail_on_each_record, text, function)


def test_a_failing_sink_and_invalid_arguments_leak_no_reference():
    text = "é".join("text")

    def write_invalid_pairs():
        collector = Collector(lambda batch: raise_error(None, None), 1)
        for _ in range(REPEAT_COUNT):
            collector.failure = None
            with suppress(ValueError):
                collector.write_all([(text, [text])] * 2)
            with pytest.raises(TypeError, match=r"write\(\) missing 1 required positional argument: 'value'"):
                collector.write(text)

    assert_no_leak(write_invalid_pairs, text)


def test_a_collector_is_freed_without_the_garbage_collector():
    collector = create_collector()
    collector.write("key", [Decimal(1)])
    reference = weakref.ref(collector)
    del collector
    assert reference() is None
