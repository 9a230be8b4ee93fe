"""Key encoding, sort order, hashing and type checks, and the round trip of objects through columns."""

import enum
import json
import random
from collections import namedtuple
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import TINY_BUDGET, collect_values, run_and_read
from mapfold import JobFailed
from mapfold.kernels.sort import sort_indices
from mapfold.records.batch import as_column
from mapfold.records.columns import concat_columns, to_list
from mapfold.records.key_encoding import encode_keys
from mapfold.records.key_types import KeyTypes
from mapfold.shuffle.hash_partition import compute_hash_codes, compute_hash_partitions
from repository_paths import GOLDEN_DIRECTORY
from strategies import ANY_VALUE, draw_key_strategy, make_sort_key

VECTOR_DIRECTORY = GOLDEN_DIRECTORY / "vectors"


@settings(max_examples=300)
@given(draw_key_strategy(allows_descending=True).flatmap(lambda strategy: st.lists(strategy, min_size=1, max_size=8)))
def test_encoding_preserves_key_order_in_any_batch(keys):
    encoded_keys = encode_keys(keys, KeyTypes()).to_pylist()
    assert encoded_keys == [encode_keys([key], KeyTypes())[0].as_py() for key in keys]
    assert encoded_keys * 32 == encode_keys(keys * 32, KeyTypes()).to_pylist()  # Many tuples are encoded as columns.
    for left_key, left_bytes in zip(keys, encoded_keys, strict=True):
        for right_key, right_bytes in zip(keys, encoded_keys, strict=True):
            assert (left_bytes < right_bytes, left_bytes == right_bytes) == (
                make_sort_key(left_key) < make_sort_key(right_key),
                make_sort_key(left_key) == make_sort_key(right_key),
            )


@settings(max_examples=200)
@given(st.lists(st.lists(ANY_VALUE, max_size=4), min_size=1, max_size=3))
def test_objects_round_trip_through_columns(object_lists):
    concatenated_column = concat_columns([as_column(objects, len(objects)) for objects in object_lists])
    assert repr(to_list(concatenated_column)) == repr([item for objects in object_lists for item in objects])


@pytest.mark.parametrize("seed", range(40))
def test_sort_indices_matches_python_stable_sort(seed):
    rng = random.Random(seed)
    row_count = rng.choice([1, 2, 50, 5000])
    alphabet = rng.choice([b"\0", b"\0\1", b"0123456789", bytes(range(256))])

    def generate_column():
        prefixes = [rng.randbytes(rng.choice([0, 3, 7, 8, 30, 200])) for _ in range(rng.choice([1, 3]))]
        lengths = rng.choice([[0], range(3), range(10), [9], range(41)])
        infixes = [bytes(rng.choices(alphabet, k=rng.choice(lengths))) for _ in range(rng.choice([300, row_count]))]
        suffixes = rng.choice([[b""], [b"-" * 90, b"-" * 91]])
        return [rng.choice(prefixes) + rng.choice(infixes) + rng.choice(suffixes) for _ in range(row_count)]

    primary_keys = generate_column()
    secondary_keys = generate_column()
    partitions = [rng.randrange(seed % 3 + 1) for _ in range(row_count)]
    sorted_indices = sort_indices([pa.array([b"x", *primary_keys])[1:], pa.array(secondary_keys)], np.array(partitions))
    assert sorted_indices.tolist() == sorted(
        range(row_count), key=lambda row: (partitions[row], primary_keys[row], secondary_keys[row])
    )


@pytest.mark.parametrize(
    ("writable", "to_key"),
    [
        (
            "Text",
            lambda text: bytes.fromhex(text["hex"]).decode(errors="surrogateescape") if type(text) is dict else text,
        ),
        ("LongWritable", int),
        ("DoubleWritable", float),
        ("BooleanWritable", bool),
        ("BytesWritable", bytes.fromhex),
        ("NullWritable", lambda value: None),
    ],
)
def test_hashes_partitions_and_order_match_hadoop(writable, to_key):
    vector = json.loads((VECTOR_DIRECTORY / f"{writable}.json").read_text())
    keys = [to_key(row["value"]) for row in vector["values"]]
    encoded_keys = encode_keys(keys, KeyTypes())
    type_name = type(keys[0]).__name__
    assert compute_hash_codes(encoded_keys, type_name).view(np.int32).tolist() == [
        row["hashCode"] for row in vector["values"]
    ]
    for index, reducer_count in enumerate(vector["reducers"]):
        assert compute_hash_partitions(encoded_keys, type_name, reducer_count).tolist() == [
            row["partitions"][index] for row in vector["values"]
        ]
    assert sort_indices([encoded_keys]).tolist() == [
        index for equal_indices in vector["sorted"] for index in equal_indices
    ]


@pytest.mark.slow
@pytest.mark.parametrize("split_size", [1, 10], ids=["in two maps", "in one map"])
@pytest.mark.parametrize(
    ("first_key", "second_key", "expected_fragments"),
    [
        (1, "a", ["1 (int)", "'a' (str)"]),
        (1, 1.0, ["1 (int)", "1.0 (float)"]),
        (1, Decimal(1), ["1 (int)", "Decimal('1') (Decimal)"]),
        ("a", UUID(int=1), ["'a' (str)", "(UUID)"]),
        (1, True, ["1 (int)", "True (bool)"]),
        ("a", b"a", ["'a' (str)", "b'a' (bytes)"]),
        (("a", 1), ("b", "x"), ["key[1]", "1 (int)", "'x' (str)"]),
        ("a", ("a",), ["'a' (str)", "('a',) (tuple)"]),
        (date(2020, 1, 1), datetime(2020, 1, 1), ["(date)", "(datetime)"]),
        (datetime(2020, 1, 1, tzinfo=UTC), datetime(2020, 1, 1), ["time zone)", "(datetime)"]),
    ],
)
def test_two_types_at_one_position_fail_with_an_example_of_each(
    inline_backend, first_key, second_key, expected_fragments, split_size
):
    with pytest.raises(JobFailed) as exc_info:
        run_and_read([(first_key, 0), (None, 0), (second_key, 0)], split_size)
    assert all(fragment in str(exc_info.value) for fragment in expected_fragments)


def test_zeros_are_two_keys_and_nan_is_one(inline_backend):
    nan = float("nan")
    pairs = [(nan, 1), (0.0, 2), (float("inf"), 3), (-0.0, 4), (-nan, 5), (None, 6)]
    assert (
        repr(run_and_read(pairs, 2, reducer=collect_values))
        == "[(None, [6]), (-0.0, [4]), (0.0, [2]), (inf, [3]), (nan, [1, 5])]"
    )


@pytest.mark.parametrize(
    ("numpy_key", "python_key"),
    [
        (np.int32(9), 9),
        (np.float32(0.5), 0.5),
        (np.str_("a"), "a"),
        (np.True_, True),
        (np.datetime64("2020-01-02"), date(2020, 1, 2)),
        (np.datetime64("2020-01-02T03", "ns"), datetime(2020, 1, 2, 3)),
        ((np.uint8(1), "a"), (1, "a")),
    ],
)
def test_numpy_scalar_keys_equal_python_keys(inline_backend, numpy_key, python_key):
    def emit_equal_keys(key, value):
        return [(numpy_key, 1), (python_key, 2)]

    assert repr(run_and_read([(0, 0)], mapper=emit_equal_keys, reducer=collect_values)) == repr([(python_key, [1, 2])])


def test_named_tuple_and_enum_keys_keep_their_types(inline_backend):
    Point = namedtuple("Point", "x y")
    Color = enum.StrEnum("Color", "RED BLUE")
    pairs = [(Point(10, Color.RED), 1), (Point(9, Color.BLUE), 2), ((10, "red"), 3)]
    actual = run_and_read(pairs, 2, reducer=lambda key, values: [(key.y.name, list(values))], conf=TINY_BUDGET)
    assert actual == [("BLUE", [2]), ("RED", [1, 3])]


@pytest.mark.parametrize("key", [[1], ("a", [1]), {"a": 1}, frozenset(), "\ud800"])
def test_invalid_key_is_rejected_with_its_source_record(inline_backend, key):
    with pytest.raises(JobFailed) as exc_info:
        run_and_read(
            [(0, "fine"), (1, "bad"), (2, "fine")], mapper=lambda _, value: [(key if value == "bad" else None, 0)]
        )
    assert exc_info.value.failure.record == "(1, 'bad')"
