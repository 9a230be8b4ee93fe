"""Features that the examples use: results as inputs, `main(inputs=)`, Hive partitioning and fixed-length output."""

import gc
import gzip
import os
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import pyarrow.dataset
import pytest

from helpers import wait_until
from mapfold import ByKeyOutputFormat, FixedLengthOutputFormat, Input, Job, JobFailed

pytestmark = pytest.mark.usefixtures("inline_backend")


@pytest.mark.slow
def test_a_result_is_an_input_with_its_types_any_number_of_times():
    @dataclass
    class HeightMeasurement:
        height: int

    first_result = Job().run(Input(pairs={(1, date(2026, 1, 2)): HeightMeasurement(2**70)}))
    doubled_input = Input(
        first_result, mapper=lambda key, measurement: [(key, HeightMeasurement(2 * measurement.height))]
    )
    second_result = Job(reducer=lambda key, measurements: [(key, list(measurements))]).run(
        [first_result, doubled_input]
    )
    assert Job().check(first_result)
    del first_result, doubled_input
    gc.collect()
    assert list(second_result.read()) == [((1, date(2026, 1, 2)), [HeightMeasurement(2**70), HeightMeasurement(2**71)])]


@pytest.mark.slow
def test_loop_of_runs_retains_only_the_last_result(isolated_scratch_directory):
    gc.disable()  # A driver allocates few objects, so many iterations may pass between collections.
    try:
        result = Job().run(Input(pairs={"round": 0}))
        for _ in range(2):
            result = Job(mapper=lambda key, count: [(key, count + 1)]).run(result)
        wait_until(lambda: len(os.listdir(isolated_scratch_directory)) == 1)
    finally:
        gc.enable()
    assert not list(isolated_scratch_directory.glob("*/inputs"))
    assert list(result.read()) == [("round", 2)]


@pytest.mark.slow
def test_inputs_function_receives_the_paths_and_the_options(write_file, tmp_path):
    def build_inputs(paths, conf):
        return Input(pairs={conf["app.name"]: len(paths)})

    result = Job().main(["-Dapp.name=ebb", *[str(write_file("a"))] * 2, str(tmp_path / "out")], inputs=build_inputs)
    assert list(result.read()) == [("ebb", "2")]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.txt", "out"]


@pytest.mark.parametrize(
    "args", [["in.txt", "existing_output"], ["existing_output", "existing_output", "--overwrite"], ["missing", "out"]]
)
def test_command_is_rejected_before_its_inputs_function_runs(write_file, tmp_path, monkeypatch, args):
    monkeypatch.chdir(tmp_path)
    previous_result = Job().run(write_file("a"), "existing_output")
    calls = []
    with pytest.raises(SystemExit, match="1"):
        Job().main(args, inputs=lambda paths, conf: calls.append(paths))
    assert not calls and list(previous_result.read()) == [("0", "a")]


@pytest.mark.slow
def test_hive_partition_directories_round_trip_any_text(tmp_path):
    cities = ["a/b=c", "..", "_x", "50% é", None]
    pairs = [((2026, city), {"n": index}) for index, city in enumerate(cities)]
    Job(output_format=ByKeyOutputFormat("parquet", ["year", "city"])).run(Input(pairs=pairs), tmp_path / "out")
    rows = pyarrow.dataset.dataset(tmp_path / "out", partitioning="hive").to_table().sort_by("n").to_pylist()
    assert rows == [{"n": index, "year": 2026, "city": city} for index, city in enumerate(cities)]


@pytest.mark.slow
def test_hive_partitioning_requires_a_name_for_each_field(tmp_path):
    with pytest.raises(JobFailed, match="one field for each of year"):
        Job(output_format=ByKeyOutputFormat("text", "year")).run(Input(pairs={(1, 2): 3}), tmp_path / "out")


@pytest.mark.slow
def test_fixed_length_output_works_by_settings_and_compressed(tmp_path):
    conf = {"fixedlengthinputformat.record.length": 2, "mapreduce.output.fileoutputformat.compress": True}
    conf["mapreduce.output.fileoutputformat.compress.codec"] = "gzip"
    pairs = [(b"a", bytearray(b"\n")), (None, b"\0\xff"), (b"cd", None)]
    result = Job(output_format="fixed", conf=conf).run(Input(pairs=pairs), tmp_path / "out")
    assert gzip.decompress((tmp_path / "out/part-r-00000.gz").read_bytes()) == b"\0\xffa\ncd"
    assert [record for _, record in result.read()] == [b"\0\xff", b"a\n", b"cd"]


@pytest.mark.parametrize(
    ("pair", "message"), [((b"a", b"bc"), "have 3 bytes"), ((None, None), "have 0 bytes"), (("a", b"b"), "not 'a'")]
)
def test_fixed_length_output_rejects_invalid_records(tmp_path, pair, message):
    with pytest.raises(JobFailed, match=message):
        Job(output_format=FixedLengthOutputFormat(2)).run(Input(pairs=[pair]), tmp_path / "out")


def test_fixed_length_output_needs_a_length(write_file, tmp_path):
    with pytest.raises(ValueError, match="needs a record length"):
        Job(output_format="fixed").run(write_file("a"), tmp_path / "out")


@pytest.mark.slow
def test_a_command_with_an_inputs_function_resumes_and_reads_any_format(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Job(output_format="parquet").run(Input(pairs={"a": 1}), "table")

    def read_ready_file(key, rows):
        yield key, Path("ready").read_text()

    def run_command(*options):
        job = Job(reducer=read_ready_file)
        return job.main(["table", "out", *options], inputs=lambda paths, conf: Input(paths, format="parquet"))

    with pytest.raises(SystemExit, match="1"):
        run_command()
    Path("ready").write_text("yes")
    assert run_command("--resume").steps[0].reused_maps == 1
