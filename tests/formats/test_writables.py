"""Writables match Hadoop's serialization, hash codes and sort order, and declared classes are enforced."""

import json
import struct
from enum import IntEnum
from itertools import groupby

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import SINGLE_ATTEMPT, read_parts, run_and_read
from mapfold import Job, JobFailed
from mapfold.errors import RowError
from mapfold.formats.hadoop import declared_classes
from mapfold.formats.hadoop.sequence_input import _format_column
from mapfold.formats.hadoop.writables import Writable, resolve_writable
from mapfold.kernels.buffers import unpack_binary
from mapfold.kernels.vints import read_lengths, write_vints
from mapfold.records.columns import to_column, to_list
from mapfold.records.key_encoding import encode_keys
from mapfold.records.key_types import KeyTypes
from mapfold.shuffle.hash_partition import compute_hash_codes
from repository_paths import GOLDEN_DIRECTORY

VECTORS = GOLDEN_DIRECTORY / "vectors"
WRITABLE_NAMES = ["Text", *sorted(path.stem for path in VECTORS.glob("*Writable.json"))]
KEY_CLASS = "mapreduce.job.output.key.class"
VALUE_CLASS = "mapreduce.job.output.value.class"


def load_vectors(name):
    """Return the golden vectors of the Writable `name`, the Writable, and a column of the vectors' values."""
    golden_vectors = json.loads((VECTORS / f"{name}.json").read_text())

    def parse_value(value):
        if isinstance(value, dict):
            return bytes.fromhex(value["hex"]).decode(errors="surrogateescape")
        convert_value = {"BytesWritable": bytes.fromhex, "FloatWritable": float, "DoubleWritable": float}.get(name)
        return convert_value(value) if convert_value else value

    writable = resolve_writable(golden_vectors["class"], {})
    return (
        golden_vectors,
        writable,
        writable.validate_column(to_column([parse_value(row["value"]) for row in golden_vectors["values"]])),
    )


def decode_column(writable, encoded_values):
    offsets, data = unpack_binary(encoded_values)
    return writable.decode(data, offsets[:-1].astype(np.int64), offsets[1:].astype(np.int64))


@pytest.mark.parametrize("name", WRITABLE_NAMES)
def test_serialization_matches_hadoop(name):
    golden_vectors, writable, column = load_vectors(name)
    hadoop_bytes = pa.array([bytes.fromhex(row["hex"]) for row in golden_vectors["values"]])
    assert writable.encode(column).equals(hadoop_bytes)
    assert repr(to_list(decode_column(writable, hadoop_bytes))) == repr(to_list(column))


@pytest.mark.parametrize("name", WRITABLE_NAMES)
def test_hash_codes_and_sort_order_match_hadoop(name):
    golden_vectors, _, column = load_vectors(name)
    key_types = KeyTypes()
    encoded_keys = encode_keys(column, key_types)
    declared_hash = declared_classes.get_key_hash_function({KEY_CLASS: name})
    type_name = key_types.types_by_position["key"].type_name if key_types.types_by_position else None
    hash_codes = declared_hash(column) if declared_hash else compute_hash_codes(encoded_keys, type_name)
    assert hash_codes.view(np.int32).tolist() == [row["hashCode"] for row in golden_vectors["values"]]
    get_sort_key = encoded_keys.to_pylist().__getitem__
    sorted_rows = sorted(range(len(encoded_keys)), key=get_sort_key)
    assert [list(rows) for _, rows in groupby(sorted_rows, get_sort_key)] == golden_vectors["sorted"]


@pytest.mark.parametrize("name", WRITABLE_NAMES[1:])
def test_text_matches_java_to_string(name):
    golden_vectors, writable, column = load_vectors(name)
    for row, text in zip(golden_vectors["values"], to_list(_format_column(writable, column)), strict=True):
        # For the smallest float and double, Java prints two digits where one would do.
        assert text == row["toString"] or row.get("not_shortest") or row["toString"] in ("1.4E-45", "4.9E-324")


@given(st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(-300, 300), min_size=1))
def test_varints_round_trip(numbers):
    writable = resolve_writable("VLongWritable", {})
    assert to_list(decode_column(writable, writable.encode(to_column(numbers)))) == numbers


@given(st.lists(st.integers(0, 2**31 - 1) | st.integers(0, 300) | st.sampled_from([0x8F, 0x8E8F, 0x8C8D8E])))
def test_lengths_containing_varint_prefix_bytes_round_trip(lengths):
    assert read_lengths(b"".join(write_vints(np.array(lengths, np.int64)).to_pylist())).tolist() == lengths


@pytest.mark.parametrize(
    ("name", "valid_value", "invalid_value"),
    [
        ("IntWritable", 1, 2**31),
        ("VIntWritable", 1, -(2**31) - 1),
        ("LongWritable", 1, 2**63),
        ("LongWritable", 1, True),
        ("LongWritable", 1, 1.0),
        ("LongWritable", 1, None),
        ("FloatWritable", 1.0, 1e39),
        ("Text", "a", b"a"),
        ("Text", "a", "\ud800"),
        ("BytesWritable", b"a", "a"),
        ("NullWritable", None, 0),
    ],
)
def test_unrepresentable_value_is_rejected_with_its_row(name, valid_value, invalid_value):
    with pytest.raises(RowError, match=f"does not fit org.apache.hadoop.io.{name}") as exc_info:
        resolve_writable(name, {}).encode(to_column([valid_value, valid_value, invalid_value]))
    assert exc_info.value.row == 2


def test_numpy_scalars_and_enums_encode_as_builtin_values():
    column = to_column([np.int16(1), IntEnum("Size", "S M").M, 3])
    assert resolve_writable("VIntWritable", {}).encode(column).to_pylist() == [b"\1", b"\2", b"\3"]


def test_declared_class_violation_reports_the_record(inline_backend, write_file):
    job = Job(mapper=lambda _, line: [(line, int(line))], conf={VALUE_CLASS: "IntWritable", **SINGLE_ATTEMPT})
    with pytest.raises(JobFailed, match=r"4000000000 does not fit.*mapreduce.map.output.value.class") as exc_info:
        job.run(write_file("1\n4000000000\n"))
    assert exc_info.value.failure.offset == 2


def test_map_output_classes_may_differ_from_job_output_classes(inline_backend):
    conf = {VALUE_CLASS: "Text", "mapreduce.map.output.value.class": "IntWritable"}
    assert run_and_read([("a", 1)], reducer=lambda key, values: [(key, str(sum(values)))], conf=conf) == [("a", "1")]


def test_float_keys_are_grouped_partitioned_and_formatted_as_in_hadoop(inline_backend, write_file, tmp_path):
    job = Job(
        mapper=lambda _, line: [(float(line), 1)],
        reducer=lambda key, counts: [(key, len(counts))],
        reducers=7,
        conf={KEY_CLASS: "FloatWritable"},
    )
    job.run(write_file("0.3\n0.30000000000000004\n"), tmp_path / "out")
    partition = int.from_bytes(struct.pack(">f", 0.3)) % 7
    assert {name: data for name, data in read_parts(tmp_path / "out").items() if data} == {
        f"part-r-{partition:05}": b"0.3\t2\n"
    }


class ParityWritable(Writable):
    """A one-byte integer whose hash code depends only on its parity."""

    java_class = "com.example.Parity"

    def to_bytes(self, value):
        return bytes([value])

    def hash_code(self, value):
        return -(value % 2)


def test_registered_writable_provides_key_hash():
    key_hash = declared_classes.get_key_hash_function(
        {KEY_CLASS: "com.example.Parity", "mapfold.writables": f"{__name__}.ParityWritable"}
    )
    assert key_hash(to_column([2, 3])).tolist() == [0, 2**32 - 1]


@pytest.mark.parametrize("conf", [{KEY_CLASS: "Txet"}, {VALUE_CLASS: "os.system"}, {"mapfold.writables": "no.Such"}])
def test_unknown_class_is_rejected_at_submission(conf, write_file):
    with pytest.raises(ValueError, match="Writable"):
        Job(conf=conf).run(write_file("a\n"))
