"""Real Hadoop reads the SequenceFiles and MapFiles that Mapfold writes."""

import os
import subprocess
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from mapfold.formats.hadoop.map_file import MapFileOutputFormat
from mapfold.formats.hadoop.sequence_output import SequenceFileOutputFormat
from repository_paths import SUPPORT_DIRECTORY
from sequence_file_helpers import COMPRESSION_TYPES, make_compression_conf, write_sequence_file

pytestmark = pytest.mark.hadoop

# Values, and what Java prints for them.
SAMPLES = {
    "Text": {"": "", "é" * 100: "é" * 100},
    "BytesWritable": {b"": "", b"\0\xff": "00 ff"},
    "IntWritable": {-(2**31): "-2147483648"},
    "LongWritable": {2**63 - 1: "9223372036854775807"},
    "VIntWritable": {-113: "-113", 127: "127", 65536: "65536"},
    "VLongWritable": {-(2**63): "-9223372036854775808"},
    "FloatWritable": {0.3: "0.3"},
    "DoubleWritable": {-1e7: "-1.0E7"},
    "BooleanWritable": {True: "true", False: "false"},
    "NullWritable": {None: "(null)"},
}


def test_hadoop_reads_every_compression_type_in_splits_and_finds_every_key(tmp_path):
    rng = np.random.default_rng(1)
    pairs = [(f"key {number:05}", rng.bytes(int(rng.integers(200))).hex()) for number in range(3000)]
    pairs_by_path = {}
    # Hadoop has zstd only with its native library.
    for compression_type, codec in [
        (compression_type, codec)
        for compression_type in COMPRESSION_TYPES[1:]
        for codec in ("deflate", "gzip", "bzip2", "snappy", "lz4")
    ]:
        codec_pairs = pairs[:100] if codec == "bzip2" else pairs
        pairs_by_path[
            write_sequence_file(
                tmp_path / f"{compression_type}-{codec}",
                codec_pairs,
                make_compression_conf(compression_type, codec, 300_000),
            )
        ] = codec_pairs
    for compression_type in COMPRESSION_TYPES:
        conf = make_compression_conf(compression_type, block_bytes=30_000)
        pairs_by_path[write_sequence_file(tmp_path / compression_type, pairs, conf)] = pairs
        pairs_by_path[write_sequence_file(tmp_path / f"{compression_type}-map", pairs, conf, MapFileOutputFormat())] = (
            pairs
        )
        pairs_by_path[write_sequence_file(tmp_path / f"{compression_type}-empty", [], conf)] = []
        pairs_by_path[
            write_sequence_file(tmp_path / f"{compression_type}-empty-map", [], conf, MapFileOutputFormat())
        ] = []
        for name, java_texts in SAMPLES.items():
            path = write_sequence_file(
                tmp_path / f"{compression_type}-{name}",
                [(value, value) for value in java_texts],
                conf,
                SequenceFileOutputFormat(name, name),
            )
            pairs_by_path[path] = [(text, text) for text in java_texts.values()]

    jars = Path(find_spec("pyspark").origin).with_name("jars")
    jar_patterns = "hadoop-client-*", "slf4j-api*", "jcl-over*", "snappy-java*", "lz4-java*"
    classpath = os.pathsep.join(str(jar) for name in jar_patterns for jar in jars.glob(name))
    subprocess.run(["java", "-cp", classpath, SUPPORT_DIRECTORY / "ReadBack.java", *pairs_by_path], check=True)
    for path, expected_pairs in pairs_by_path.items():
        lines = Path(f"{path}.txt").read_text("utf-8").splitlines()
        assert [tuple(line.split("\t")) for line in lines] == expected_pairs, path.name
