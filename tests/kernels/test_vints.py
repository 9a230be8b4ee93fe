"""The kernels for Hadoop's integers agree with plain Python, and stay inside arbitrary input."""

import io

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from mapfold.formats.hadoop.header import read_vint
from mapfold.kernels.vints import gather_fixed_width, prepend_lengths, read_lengths, read_vints, write_vints

NUMBERS = st.integers(-(2**63), 2**63 - 1) | st.integers(-300, 300)
VINT_BYTES = st.lists(st.integers(0x80, 0x90) | st.integers(0, 255), max_size=24).map(bytes)


def encode_vint(number):
    if -112 <= number <= 127:
        return number.to_bytes(signed=True)
    payload = (~number if number < 0 else number).to_bytes(8).lstrip(b"\0")
    return ((-120 if number < 0 else -112) - len(payload)).to_bytes(signed=True) + payload


def decode_vint(data, offset):
    """Return the vint at `offset` in `data`, which is padded with zeros, as a 64-bit integer, and its end offset."""
    stream = io.BytesIO(data + bytes(9))
    stream.seek(offset)
    return (read_vint(stream.read) + 2**63) % 2**64 - 2**63, stream.tell()


@given(st.lists(NUMBERS))
def test_vints_are_written_as_in_hadoop(numbers):
    assert write_vints(np.array(numbers, np.int64)).to_pylist() == list(map(encode_vint, numbers))


@given(VINT_BYTES)
def test_a_vint_is_read_at_any_offset(data):
    numbers, stops = read_vints(np.frombuffer(data, np.uint8), np.arange(len(data) + 1))
    assert list(zip(numbers, stops, strict=True)) == [decode_vint(data, offset) for offset in range(len(data) + 1)]


@given(VINT_BYTES)
def test_invalid_lengths_are_negative(data):
    expected_lengths = []
    offset = 0
    while offset < len(data):
        length, offset = decode_vint(data, offset)
        expected_lengths.append(length if length in range(2**32) and offset <= len(data) else -1)
    assert read_lengths(data).tolist() == expected_lengths


@given(st.binary(max_size=20), st.integers(1, 8))
def test_fixed_width_values_are_gathered_at_any_offset(data, width):
    starts = np.arange(len(data) - width + 1)
    values = gather_fixed_width(np.frombuffer(data, np.uint8), starts, width)
    assert values.tobytes() == b"".join(data[start : start + width] for start in starts)


@given(st.lists(st.binary() | st.integers(120, 300).map(bytes), max_size=6), st.booleans())
def test_each_value_follows_its_length(values, as_vint):
    column = pa.array([b"sliced off", *values])[1:]
    expected_values = [(encode_vint(len(value)) if as_vint else len(value).to_bytes(4)) + value for value in values]
    assert prepend_lengths(column, as_vint).to_pylist() == expected_values
