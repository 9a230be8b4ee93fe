"""The JSON fast paths are equivalent to mrjob's protocol."""

import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from mrjob.protocol import StandardJSONProtocol

from mapfold.adapters.mrjob.line_formats import join_lines, split_key_fields, split_lines
from mapfold.adapters.mrjob.protocols import ProtocolEncoder, decode_json, decode_json_values

TEXT = st.text(st.sampled_from('a"\\\n\t\0\x7fé\ud800\U0001f600'), max_size=4)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | TEXT | st.just("long" * 70)
ITEMS = SCALARS | st.tuples(SCALARS, st.lists(SCALARS, max_size=2)) | st.dictionaries(SCALARS, SCALARS, max_size=2)
JSON_TOKENS = [
    "0",
    "1",
    "9" * 19,
    "-",
    "+",
    ".",
    "e",
    "x",
    " ",
    "\r",
    "[",
    "]",
    ",",
    '"',
    "\\ud800",
    "NaN",
    "true",
    "é",
]
JSON_TEXTS = st.lists(st.sampled_from(JSON_TOKENS), max_size=5).map("".join) | st.floats().map(repr)


@pytest.mark.slow
@settings(max_examples=40)
@given(st.lists(st.tuples(ITEMS, ITEMS) | st.sampled_from([b"raw\n", b"partial"]), max_size=8), st.integers(32, 400))
@example([("a", 2**63), ("b", 1)], 400)
@example([(1, True), (2, 1)], 400)
def test_pairs_and_direct_writes_are_encoded_as_by_the_protocol(items, limit_bytes):
    batches = []
    write_pair = StandardJSONProtocol().write
    encoder = ProtocolEncoder(batches.append, limit_bytes)
    encoder.write_pairs((item for item in items if type(item) is tuple or not encoder.write(item)), write_pair)
    encoder.finish()
    expected = b"".join(write_pair(*item) + b"\n" if type(item) is tuple else item for item in items)
    if expected.endswith(b"partial"):
        expected += b"\n"
    assert b"".join(map(join_lines, batches)) == expected


def get_repr_or_none(function, text):
    try:
        return repr(function(text))
    except ValueError:
        return None


@settings(max_examples=120)
@given(JSON_TEXTS)
@example("007")
@example("0x1")
@example("-0")
@example("9" * 30)
@example("1e999")
@example("0." + "3" * 40)
def test_decoded_values_match_the_protocol(json_text):
    text = json_text.encode()
    expected = get_repr_or_none(StandardJSONProtocol()._loads, text)
    assert get_repr_or_none(decode_json, text) == expected
    values = decode_json_values(pa.array([b"\t1", b"\t" + text]))
    assert values is None or repr(values) == f"[1, {expected}]"


@settings(max_examples=40)
@given(st.lists(st.text("a\t\r", max_size=5).map(str.encode), max_size=5), st.integers(1, 3))
def test_a_key_is_the_first_fields_of_its_line(lines, key_field_count):
    keys = [b"\t".join(line.split(b"\t")[:key_field_count]) for line in lines]
    actual = split_key_fields(split_lines(b"".join(line + b"\n" for line in lines)), key_field_count)
    assert list(actual) == [(key, line[len(key) :]) for key, line in zip(keys, lines, strict=True)]
