"""Hadoop's container and small Writables are read as built-in Python values."""

import hashlib
import subprocess

import pytest

import hadoop_jars
from mapfold import InputError, Job, SequenceFileOutputFormat, Writable
from repository_paths import SUPPORT_DIRECTORY
from sequence_file_helpers import read_sequence_file, write_sequence_file

ARRAY_ELEMENTS = "mapfold.writables.array.elements"
DIGEST = hashlib.md5().hexdigest()


class RawWritable(Writable):
    """Writes hexadecimal strings as the serialized form of the Hadoop class `class_name`."""

    def __init__(self, class_name):
        self.java_class = f"org.apache.hadoop.io.{class_name}"

    def to_bytes(self, value):
        return bytes.fromhex(value)


def write_serialized(path, class_name, *hex_values):
    output_format = SequenceFileOutputFormat(value_class=RawWritable(class_name))
    return write_sequence_file(path, list(enumerate(hex_values)), output_format=output_format)


@pytest.mark.hadoop
def test_hadoop_container_files_are_read_as_builtin_values(tmp_path):
    program = SUPPORT_DIRECTORY / "WriteContainers.java"
    subprocess.run(["java", "-cp", hadoop_jars.get_classpath(), program, tmp_path], check=True)
    sorted_map = {9: None, 10: b"\0\xff"}
    scalars = ["é" * 100, True, 0.5, -1e300, -(2**63), -300, 2**40, -2, -3, DIGEST]
    expected_values = {
        "map": dict(enumerate([*scalars, sorted_map, [1.5], ["a"], [7], {}])),
        "sorted": sorted_map,
        "short": -32768,
        "byte": -2,
        "md5": DIGEST,
        "texts": ["😀", ""],
        "text-array": ["a", ""],
        "subclass": [1.5],
        "boolean-array": [True, False],
        "byte-array": b"\xff",
        "char-array": ["é"],
        "short-array": [-1],
        "int-array": [],
        "long-array": [-1],
        "float-array": [0.5],
        "double-array": [0.1],
    }
    conf = {ARRAY_ELEMENTS: "WriteContainers$Doubles=DoubleWritable"}
    for name, expected in expected_values.items():
        assert read_sequence_file(tmp_path / name, conf=conf) == [("a", expected), ("b", expected)], name
    assert read_sequence_file(tmp_path / "ints", conf={ARRAY_ELEMENTS: "IntWritable"}) == [("a", [1]), ("b", [1])]


def test_shuffle_preserves_map_keys_and_value_types(inline_backend, tmp_path):
    values = "00 00000001 8c0161 8500000001", "00 00000001 8c0162 843f000000", "00 00000000"
    path = write_serialized(tmp_path / "in", "MapWritable", *values)
    assert list(Job(input_format="sequencefile").run(path).read()) == [
        (0, {"a": 1}),
        (1, {"b": 0.5}),
        (2, {}),
    ]


@pytest.mark.parametrize(
    ("class_name", "hex_value", "expected_cause"),
    [
        ("ArrayWritable", "00000001 00000007", f"read as strings. Set the class with {ARRAY_ELEMENTS}"),
        ("ArrayWritable", "00000004 0000000c 00000000 00000000 00000000", ARRAY_ELEMENTS),
        ("MapWritable", "00 00000002 8500000001 89 860000000000000001 89", "two keys are equal to 1"),
        ("MapWritable", "00 7fffffff 05", "no class has the id 5"),
        ("MapWritable", "00 00000001 8c01ff 89", "mapfold.input.errors"),
        ("ArrayPrimitiveWritable", "0003696e74 7fffffff", "has 0 of"),
        ("MD5Hash", "00", "expected 16 bytes"),
    ],
)
def test_malformed_or_lossy_value_is_rejected(tmp_path, class_name, hex_value, expected_cause):
    with pytest.raises(InputError, match=expected_cause):
        read_sequence_file(write_serialized(tmp_path / "in", class_name, hex_value))


@pytest.mark.parametrize(("class_name", "value"), [("ShortWritable", -300), ("ByteWritable", -3), ("MD5Hash", DIGEST)])
def test_small_writables_can_be_written(tmp_path, class_name, value):
    output_format = SequenceFileOutputFormat(class_name, class_name)
    assert read_sequence_file(write_sequence_file(tmp_path / "out", [(value, value)], output_format=output_format)) == [
        (value, value)
    ]
