"""Flat dicts are stored as struct columns and other dicts as pickles, with no observable difference."""

import enum
import math
from collections import OrderedDict
from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import SINGLE_ATTEMPT, collect_values, run_and_read
from mapfold import Input, Job, JobFailed, batch, reducers
from mapfold.records.collector import Collector
from mapfold.records.column_types import OBJECT_TYPE
from mapfold.records.columns import concat_columns, make_value_column, to_list
from mapfold.shuffle.keyed_batch import KeyedBatch

FieldName = enum.StrEnum("FieldName", "a")
NAMES = st.sampled_from(["a", "b", "0", "1", "", "\0", "\udc80", FieldName.a, 1])
CELLS = st.sampled_from(
    [
        None,
        1,
        True,
        1.0,
        -0.0,
        2**63,
        "a",
        b"a",
        "\udc80",
        FieldName.a,
        (1,),
        [1],
        {"a": 1},
        datetime(2020, 1, 1, tzinfo=UTC),
    ]
)


@st.composite
def draw_similar_dicts(draw):
    first_dict = draw(st.dictionaries(NAMES, CELLS, max_size=3))
    variants = [
        first_dict,
        dict.fromkeys(first_dict),
        dict(reversed(first_dict.items())),
        OrderedDict(first_dict),
        None,
    ]
    modified_dicts = st.builds(lambda name, cell: first_dict | {name: cell}, NAMES, CELLS)
    return [
        first_dict,
        *draw(st.lists(st.sampled_from(variants[:2]) | st.sampled_from(variants) | modified_dicts, max_size=4)),
    ]


@pytest.mark.slow
@settings(max_examples=300)
@given(draw_similar_dicts(), st.integers(1, 4))
def test_dicts_keep_their_keys_order_and_types_for_any_batch_size(dicts, batch_size):
    columns = [make_value_column(dicts[start : start + batch_size]) for start in range(0, len(dicts), batch_size)]
    assert repr(to_list(concat_columns(columns))) == repr(dicts)
    batches = []
    collector = Collector(batches.append, 32 * batch_size)
    for value in dicts:
        collector.write(0, value)
    collector.flush()
    assert repr([value for output_batch in batches for _, value in output_batch]) == repr(dicts)


def test_field_that_is_null_in_one_batch_does_not_cause_pickling():
    columns = make_value_column([{"a": 1, "b": None}]), pa.nulls(1), make_value_column([{"a": None, "b": "x"}])
    assert concat_columns(columns).type == pa.struct({"a": pa.int64(), "b": pa.string()})
    assert to_list(concat_columns(columns)) == [{"a": 1, "b": None}, None, {"a": None, "b": "x"}]


@pytest.mark.parametrize("first_nested_index", [0, 3000, 6000])
def test_dict_is_copied_on_write(inline_backend, first_nested_index):
    def emit_reused_dict(key, value):
        row = {}
        inner_list = []
        for number in range(6000):
            inner_list[:] = [number]
            row["n"] = number if number < first_nested_index else inner_list
            yield 0, row

    actual = [row["n"] for _, row in run_and_read([(0, 0)], mapper=emit_reused_dict)]
    assert actual == [number if number < first_nested_index else [number] for number in range(6000)]


def test_reducer_that_mutates_its_dicts_receives_new_copies_on_each_pass(inline_backend):
    def pop_fields_twice(key, rows):
        yield key, [[row.pop("n") for row in rows] for _ in range(2)]

    actual = run_and_read([(number % 3000, {"n": number}) for number in range(6000)], 6000, reducer=pop_fields_twice)
    assert actual == [(key, [[key, key + 3000]] * 2) for key in range(3000)]


ROWS = [
    {"n": 1, "x": 1e16, "s": 'é"\n,', "day": date(1, 2, 3), "at": datetime(2020, 1, 1, 0, 0, 0, 5), "on": True},
    {"n": None, "x": 1e-7, "s": "", "day": None, "at": datetime(2020, 1, 1), "on": None},
    {"n": -(2**63), "x": math.nan, "s": None, "day": date(9999, 1, 1), "at": None, "on": False},
]


@pytest.mark.slow
@pytest.mark.parametrize("rows", [ROWS, ROWS[:2]])
@pytest.mark.parametrize("key", [None, "k", ("k", 1)])
@pytest.mark.parametrize("output_format", ["text", "jsonl", "csv", "parquet"])
def test_struct_and_pickled_dicts_produce_the_same_output(
    inline_backend, tmp_path, monkeypatch, output_format, key, rows
):
    def write_and_read_output(name):
        Job(
            mapper=lambda *_: [(key, row) for row in rows],
            reducers=0,
            output_format=output_format,
            conf={"mapfold.jsonl.output.non.finite": "string"},
        ).run(Input(values=[0]), tmp_path / name)
        [part] = (tmp_path / name).glob("part-*")
        return repr(pq.read_table(part)) if output_format == "parquet" else part.read_bytes()

    assert make_value_column(rows).type != OBJECT_TYPE
    column_output = write_and_read_output("columns")
    monkeypatch.setattr("mapfold.records.column_export._export_scalars", lambda column, row_count: None)
    assert write_and_read_output("pickles") == column_output


@pytest.mark.parametrize(
    ("job_options", "message"),
    [
        ({"sort_values": True, "reducer": collect_values}, r"\{'n': 2\} \(dict\) cannot be sorted"),
        ({"reducer": reducers.sum}, r"cannot take the sum of \{'n': 2\}"),
        ({"reducer": reducers.max}, "cannot take the max"),
    ],
)
def test_dicts_have_no_order_or_sum(inline_backend, job_options, message):
    with pytest.raises(JobFailed, match=message):
        run_and_read([(0, {"n": 2}), (0, {"n": 1})], conf=SINGLE_ATTEMPT, **job_options)


def test_a_batch_reducer_receives_flat_dicts_as_a_struct(inline_backend):
    reducer = batch(lambda keys, rows: (keys, pc.list_element(rows, 1).field("n")))
    assert run_and_read([("a", {"n": 2}), ("a", {"n": 1})], reducer=reducer) == [("a", 1)]


def test_memory_estimate_covers_dicts_that_concatenation_pickles():
    flags = make_value_column([dict.fromkeys((f"has_feature_{number}" for number in range(40)), True)] * 50)
    batches = [
        KeyedBatch(pa.array([b"k"] * len(values)), values) for values in (flags, make_value_column([{"total": 1}]))
    ]
    assert KeyedBatch.concat(batches).memory_bytes < 1.5 * sum(rows.memory_bytes for rows in batches)
    assert KeyedBatch.concat(batches).estimate_row_bytes().sum() < 1.5 * sum(
        rows.estimate_row_bytes().sum() for rows in batches
    )
