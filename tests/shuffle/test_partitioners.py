"""Total-order and hash partitioners, key range selection, and shuffle compression."""

import random

import numpy as np
import pyarrow as pa
import pytest

from helpers import TASK_COUNTERS, TINY_BUDGET, ListInputFormat, collect_values, read_parts, run_on_pairs
from mapfold import Descending, HashPartitioner, Job, JobFailed, TotalOrderPartitioner
from mapfold.conf.resources import compute_worker_budget
from mapfold.counters import Counters
from mapfold.shuffle.keyed_batch import KeyedBatch
from mapfold.shuffle.range_partition import compute_key_ranges
from mapfold.shuffle.sort_buffer import SortBuffer

pytestmark = pytest.mark.usefixtures("inline_backend")


def run_and_read_part_lines(keys, output_directory, **job_options):
    Job(input_format=ListInputFormat([(key, None) for key in keys], 300), **job_options).run("input", output_directory)
    return [part.decode().split() for part in read_parts(output_directory).values()]


@pytest.mark.slow
def test_sampled_total_order_writes_balanced_sorted_parts(tmp_path):
    keys = [int(random.Random(seed).paretovariate(0.1)) * 1000 + seed for seed in range(1000)]
    part_lines = run_and_read_part_lines(keys, tmp_path / "out", partitioner="total-order", reducers=7)
    assert [int(line) for part in part_lines for line in part] == sorted(keys)
    assert len(part_lines) == 7
    assert max(map(len, part_lines)) < 200


def test_with_few_keys_the_last_parts_are_empty(tmp_path):
    assert run_and_read_part_lines("aab", tmp_path / "out", partitioner=TotalOrderPartitioner(), reducers=4) == [
        ["a", "a"],
        ["b"],
        [],
        [],
    ]


@pytest.mark.slow
def test_split_points_follow_the_sort_order_and_start_their_partition(tmp_path):
    job_options = {"partitioner": TotalOrderPartitioner([10, 3]), "reducers": 3}
    assert run_and_read_part_lines([3, 9, 10, 11, 0], tmp_path / "descending", sort_key=Descending, **job_options) == [
        ["11"],
        ["10", "9"],
        ["3", "0"],
    ]
    with pytest.raises(JobFailed, match="not in the job's order"):
        run_and_read_part_lines([1], tmp_path / "ascending", **job_options)
    with pytest.raises(JobFailed, match="do not fit the keys"):
        run_and_read_part_lines(["a"], tmp_path / "text", sort_key=Descending, **job_options)
    with pytest.raises(ValueError, match="need 3 reducers"):
        run_and_read_part_lines([1], tmp_path / "count", partitioner=job_options["partitioner"], reducers=2)


@pytest.mark.slow
def test_explicit_hash_partitioner_hashes_the_entire_key(tmp_path):
    job_options = {"sort_key": lambda key: -key // 10, "reducers": 2}
    assert run_and_read_part_lines([11, 12], tmp_path / "by group", **job_options) == [["11", "12"], []]
    assert run_and_read_part_lines([11, 12], tmp_path / "by key", partitioner=HashPartitioner(), **job_options) == [
        ["12"],
        ["11"],
    ]


@pytest.mark.parametrize("role", ["partitioner", "sort_key"])
def test_unknown_java_class_is_rejected(role):
    with pytest.raises(ValueError, match=r"org\.example\.Mine is not built in"):
        run_on_pairs([], **{role: "org.example.Mine"})


@pytest.mark.slow
@pytest.mark.parametrize("codec", ["org.apache.hadoop.io.compress.SnappyCodec", "gzip"])
def test_compressed_shuffle_is_smaller_and_has_the_same_output(codec):
    pairs = [(number % 7, "text " * 500) for number in range(30)]
    conf = TINY_BUDGET | {"mapreduce.map.output.compress.codec": codec}
    uncompressed_result, compressed_result = (
        run_on_pairs(pairs, reducer=collect_values, conf=conf | {"mapreduce.map.output.compress": is_compressed})
        for is_compressed in (False, True)
    )
    assert list(uncompressed_result.read()) == list(compressed_result.read())
    assert (
        compressed_result.counters[TASK_COUNTERS]["MAP_OUTPUT_MATERIALIZED_BYTES"]
        < uncompressed_result.counters[TASK_COUNTERS]["MAP_OUTPUT_MATERIALIZED_BYTES"] / 2
    )


@pytest.mark.slow
def test_similar_runs_yield_more_balanced_ranges_than_samples_per_run(tmp_path):
    rng = np.random.default_rng(1)
    sort_buffer = SortBuffer(tmp_path, {}, compute_worker_budget({}), Counters())
    for _ in range(100):
        keys = pa.array(np.char.zfill(rng.permutation(10_000).astype("U"), 4)).cast(pa.binary())
        sort_buffer.add(KeyedBatch(keys, keys), None)
        sort_buffer.spill()
    split_points = [int(key_range.low or 0) for key_range in compute_key_ranges(sort_buffer.samples, 200)]
    assert max(np.diff([*split_points, 10_000])) <= 75
