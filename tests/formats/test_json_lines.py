"""JSON Lines input rejects multi-line values and misspelled fields, and JSON Lines output is valid JSON."""

import gzip
import json
import math
import sys
import tracemalloc
from decimal import Decimal
from uuid import UUID

import numpy as np
import pyarrow as pa
import pytest

from mapfold import Input, Job, JobFailed, JsonLinesInputFormat, JsonLinesOutputFormat
from mapfold.errors import InputError
from table_reading import read_rows

ITEMS = [{"id": 1, "tags": ["x"]}, {"id": 2, "tags": ["y"]}]
LINES = list(map(json.dumps, ITEMS))


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(ITEMS, indent=2),
        "[\n" + ",\n".join(LINES) + "\n]\n",
        "[" + ",\n".join(LINES) + "]\n",
        "[\n" + "\n,".join(LINES) + "\n]\n",
        f"[\n\n{LINES[0]}\n]",
        "[\n" + ",\n".join(LINES),
        "\n".join([*LINES, json.dumps({"items": [1, 2]}, indent=1), *LINES]),
    ],
)
def test_a_value_that_spans_lines_fails_even_when_bad_records_are_allowed(write_file, content):
    for path in write_file(content), write_file(gzip.compress(content.encode()), "in.gz"):
        for split_bytes in 2, 1000:
            with pytest.raises(InputError, match=r"spans several lines.*jq"):
                read_rows(JsonLinesInputFormat(), path, split_bytes, bad_records=[])


@pytest.mark.parametrize("bad_lines", [['{"id":'], ["["], ['{"id":'] * 12, ["]"], ['{"id":1,', '"n":2}']])
def test_truncated_lines_are_still_bad_records(write_file, bad_lines):
    path = write_file("\n".join([*bad_lines, *LINES, *bad_lines, LINES[0]]))
    for split_bytes in 15, 1000:
        bad_records = []
        assert read_rows(JsonLinesInputFormat(), path, split_bytes, bad_records=bad_records) == [*ITEMS, ITEMS[0]]
        assert bad_records == bad_lines * 2


def test_a_declared_field_that_no_record_has_is_rejected_with_the_nearest_name(write_file):
    path = write_file('{"AMOUNT":3,"nested":{"amount":1}}\n' * 2)
    with pytest.raises(ValueError, match=r"declared for 'amount'.*Did you mean 'AMOUNT'.*optional_fields"):
        Job(input_format="jsonl", conf={"mapfold.input.types": "amount:int"}).run(path)
    assert read_rows(JsonLinesInputFormat({"amount": int}, optional_fields=["amount"]), path) == [{"amount": None}] * 2


@pytest.mark.parametrize("key", ["amount", "\\u0061mount"])
def test_a_declared_field_may_occur_only_in_the_last_record_of_the_last_file(write_file, key):
    write_file('{"id":1}\n' * 1500, "in/1")
    path = write_file(f'{{"{key}":null}}\n', "in/2")
    assert len(read_rows(JsonLinesInputFormat({"amount": int}), path.parent)) == 1501


def test_a_float_converts_to_int_only_without_loss(write_file):
    bad_records = []
    path = write_file('{"n":1.0}\n{"n":2}\n{"n":2.5}\n{"n":9007199254740993.0}\n{}\n')
    rows = read_rows(JsonLinesInputFormat({"n": int}), path, bad_records=bad_records)
    assert [repr(row["n"]) for row in rows] == ["1", "2", "None"]
    assert len(bad_records) == 2


@pytest.mark.slow
def test_a_long_array_is_not_copied_to_check_its_depth(write_file):
    read_rows(JsonLinesInputFormat(), write_file("{}"))  # Arrow imports modules on first use.
    item_count = 2_500_000
    path = write_file(b'{"a":[' + b"1," * item_count + b"1]}\n")
    tracemalloc.start()
    try:
        [row] = read_rows(JsonLinesInputFormat(), path)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2 * sys.getsizeof(row["a"])


def test_declared_decimals_keep_all_their_digits(write_file):
    digits = "0.12345678901234567890123"
    identifier = UUID(int=5)
    path = write_file(
        f'{{"d":{digits},"id":"{identifier}","s":{{"price":19.99,"rate":0.5}}}}\n{{"d":"2.50"}}\n{{"d":3}}\n'
    )
    struct_type = pa.struct({"price": pa.decimal128(12, 2), "rate": pa.float64()})
    rows = read_rows(JsonLinesInputFormat({"d": Decimal, "id": UUID, "s": struct_type}), path)
    assert rows[0] == {"d": Decimal(digits), "id": identifier, "s": {"price": Decimal("19.99"), "rate": 0.5}}
    assert [repr(row["d"]) for row in rows[1:]] == ["Decimal('2.50')", "Decimal('3')"]


@pytest.mark.parametrize("conf", [{}, {"mapfold.input.types": "text:str"}])
def test_lone_surrogates_are_written_back_escaped(inline_backend, write_file, tmp_path, conf):
    content = '{"text":"é \\ud83d"}\n{"text":"\\udc80"}\n{"text":"ok"}\n'
    Job(input_format="jsonl", output_format="jsonl", conf=conf).run(write_file(content), tmp_path / "out")
    assert (tmp_path / "out/part-r-00000.jsonl").read_text() == content


def test_bytes_kept_by_surrogateescape_are_written_as_they_were_read(inline_backend, write_file, tmp_path):
    content = b'{"text":"\xff \\ud83d"}\n'
    conf = {"mapfold.input.errors": "surrogateescape"}
    Job(input_format="jsonl", output_format="jsonl", conf=conf).run(write_file(content), tmp_path / "out")
    assert (tmp_path / "out/part-r-00000.jsonl").read_bytes() == content


@pytest.mark.slow
@pytest.mark.parametrize(
    ("value", "expected_null_value", "expected_string_value"),
    [(math.nan, None, "NaN"), ([np.float32("-inf"), "NaN"], [None, "NaN"], ["-Infinity", "NaN"])],
)
def test_non_finite_numbers_are_an_error_or_valid_json(
    inline_backend, tmp_path, value, expected_null_value, expected_string_value
):
    with pytest.raises(JobFailed, match="`non_finite`"):
        Job(output_format="jsonl").run(Input(pairs=[("a", value)]), tmp_path / "error")
    for mode, expected in ("null", expected_null_value), ("string", expected_string_value):
        Job(output_format=JsonLinesOutputFormat(non_finite=mode)).run(Input(pairs=[("a", value)]), tmp_path / mode)
        assert json.loads((tmp_path / mode / "part-r-00000.jsonl").read_text()) == {"key": "a", "value": expected}
