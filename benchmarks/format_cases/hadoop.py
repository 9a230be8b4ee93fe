"""SequenceFiles and MapFiles, against Hadoop's classes, timed inside the JVM. Needs Java 25 and PySpark's jars."""

import os
import subprocess
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from format_cases import BATCH_BYTES, read_splits, write_part
from mapfold.formats.hadoop.header import FieldReader, read_header
from mapfold.formats.hadoop.map_file import MapFileInputFormat, MapFileOutputFormat
from mapfold.formats.hadoop.sequence_input import SequenceFileInputFormat
from mapfold.formats.hadoop.sequence_output import SequenceFileOutputFormat
from mapfold.records.batch import Batch

COMPRESS = "mapreduce.output.fileoutputformat.compress"
# Bytes of a record in an uncompressed file, without its two lengths.
SHAPES = {"100": 100, "small": 16}
DISTINCT_MEGABYTES = 10


@cache
def generate_batches(shape: str, megabytes: float) -> list[Batch]:
    """Generate records of `shape`: a sorted key and a line ("100"), or a word and a mostly zero count ("small")."""
    rng = np.random.default_rng(1)
    word_texts = [bytes(rng.integers(97, 123, rng.integers(2, 13), np.uint8)).decode() for _ in range(5000)]
    words = pa.array(word_texts)
    row_count = BATCH_BYTES // SHAPES[shape]
    batches = []
    for start in range(0, int(megabytes * 1e6 / SHAPES[shape]), row_count):
        word_columns = [
            words.take(rng.integers(0, len(words), row_count)) for _ in range(1 if shape == "small" else 11)
        ]
        if shape == "small":
            batches.append(Batch(word_columns[0], pa.array(rng.integers(0, 1000, row_count))))
        else:
            keys = pa.array(np.arange(start, start + row_count) + 10**9).cast(pa.string())
            batches.append(Batch(keys, pc.binary_join_element_wise(*word_columns, " ")))
    return batches


def compile_baseline(directory: Path):
    jars = Path(find_spec("pyspark").origin).with_name("jars")
    required_jars = [jar for name in ("hadoop-client-*", "slf4j-api*", "jcl-over*") for jar in jars.glob(name)]
    classpath = os.pathsep.join(map(str, [*required_jars, directory]))
    subprocess.run(
        ["javac", "-cp", classpath, "-d", directory, Path(__file__).with_name("SequenceFileBaseline.java")], check=True
    )

    def run_java(*args) -> tuple[int, float]:
        argv = ["java", "-Xmx4g", "-XX:+UseParallelGC", "-cp", classpath, "SequenceFileBaseline", *args]
        record_count, seconds = subprocess.run(argv, capture_output=True, check=True).stdout.split()
        return int(record_count), float(seconds)

    return run_java


def make_compression_conf(compression_type: str) -> dict:
    return {COMPRESS: True, f"{COMPRESS}.type": compression_type}


def prepare_read(compression_type: str, shape: str, directory: Path, megabytes: float):
    """Write a file of repeated records, since compressing distinct ones would take longer than the timed reads."""
    repeat_count = max(round(megabytes / DISTINCT_MEGABYTES), 1)
    write_part(
        SequenceFileOutputFormat(),
        directory,
        generate_batches(shape, megabytes / repeat_count),
        make_compression_conf(compression_type),
    )
    path = directory / "part-r-00000"
    run_baseline = compile_baseline(directory)
    with open(path, "r+b") as file:
        header = read_header(FieldReader(file))
        body = file.read()
        file.writelines([body if header.has_blocks else header.sync_marker + body] * (repeat_count - 1))
    return lambda output_path: read_splits(SequenceFileInputFormat(), path), lambda output_path: run_baseline(
        "read", path
    )


def prepare_map_file_read(directory: Path, megabytes: float):
    write_part(MapFileOutputFormat(), directory, generate_batches("100", megabytes))
    path = directory / "part-r-00000"
    run_baseline = compile_baseline(directory)
    run_baseline("read", path / "data")  # Writing evicts a part from the page cache, so read the file once first.
    return lambda output_path: read_splits(MapFileInputFormat(), path), lambda output_path: run_baseline(
        "read", path / "data"
    )


def prepare_write(format_name: str, compression_type: str, directory: Path, megabytes: float):
    batches = generate_batches("100", megabytes)
    run_baseline = compile_baseline(directory)
    write_part(SequenceFileOutputFormat(), directory, batches)
    output_format = MapFileOutputFormat() if format_name == "mapfile" else SequenceFileOutputFormat()
    return (
        lambda output_path: write_part(output_format, output_path, batches, make_compression_conf(compression_type)),
        lambda output_path: run_baseline(
            format_name, directory / "part-r-00000", output_path / "part", compression_type
        ),
    )


COMPRESSION_TYPES = "NONE", "RECORD", "BLOCK"
CASES = {
    **{
        f"sequencefile-read-{compression_type.lower()}-{shape}": partial(prepare_read, compression_type, shape)
        for compression_type in COMPRESSION_TYPES
        for shape in SHAPES
    },
    **{
        f"sequencefile-write-{compression_type.lower()}": partial(prepare_write, "sequencefile", compression_type)
        for compression_type in COMPRESSION_TYPES
    },
    "mapfile-read": prepare_map_file_read,
    "mapfile-write": partial(prepare_write, "mapfile", "NONE"),
}
