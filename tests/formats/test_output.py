"""Atomic commit of the output directory, and the formatting of text output."""

import json
import os
from datetime import date
from pathlib import Path

import numpy as np
import pytest

import mapfold
from helpers import SINGLE_ATTEMPT, ListInputFormat, read_parts, sum_counts, tokenize_line
from mapfold import Job, JobFailed
from mapfold.formats.text.value_formatting import format_java_double
from repository_paths import GOLDEN_DIRECTORY


def write_text_output(pairs, output_directory, **job_options):
    """Write `pairs` to `output_directory` with a map-only job, and return the text of its part files."""
    Job(input_format=ListInputFormat(pairs, 100), reducers=0, **job_options).run("memory", output_directory)
    return b"".join(read_parts(output_directory).values()).decode()


def test_none_is_omitted_with_its_separator(inline_backend, tmp_path):
    pairs = [("k", "v"), ("k", None), (None, "v"), (None, None), ("", "")]
    assert write_text_output(pairs, tmp_path / "out") == "k\tv\nk\nv\n\t\n"


def test_values_use_python_or_java_formatting(inline_backend, tmp_path):
    pairs = [(1e7, True), (2**70, b"ab"), (date(2020, 1, 2), np.float64(0.5))]
    assert write_text_output(pairs, tmp_path / "python") == f"10000000.0\tTrue\n{2**70}\tab\n2020-01-02\t0.5\n"
    java_format = "org.apache.hadoop.mapreduce.lib.output.TextOutputFormat"
    java_text = write_text_output(pairs, tmp_path / "java", output_format=java_format)
    assert java_text == f"1.0E7\ttrue\n{2**70}\t61 62\n2020-01-02\t0.5\n"


def test_double_formatting_matches_java():
    rows = json.loads((GOLDEN_DIRECTORY / "vectors/DoubleWritable.json").read_text())["values"]
    rows = [row for row in rows if not row.get("not_shortest") and row["toString"] != "4.9E-324"]
    assert [format_java_double(float(row["value"])) for row in rows] == [row["toString"] for row in rows]


def test_containers_are_written_as_json(inline_backend, tmp_path):
    values = [["a\tb\n", None], ("é", 1.5), {"k": [True]}, {3, 1, 2}, np.arange(2000)]
    lines = write_text_output([(("a", 1), value) for value in values], tmp_path / "out").splitlines()
    expected_values = [["a\tb\n", None], ["é", 1.5], {"k": [True]}, [1, 2, 3], list(range(2000))]
    assert [list(map(json.loads, line.split("\t"))) for line in lines] == [
        [["a", 1], value] for value in expected_values
    ]


@pytest.mark.slow
@pytest.mark.parametrize("pair", [("a\nb", 1), ("a", "b\r")])
def test_line_break_is_rejected_except_by_hadoop_text_format(inline_backend, tmp_path, pair):
    with pytest.raises(JobFailed, match="JSON Lines") as exc_info:
        write_text_output([("fine", 1), pair], tmp_path / "out")
    assert exc_info.value.failure.record == repr(pair)
    text = write_text_output([pair], tmp_path / "out", output_format="TextOutputFormat")
    assert text == "{}\t{}\n".format(*pair)
    result = Job(input_format=ListInputFormat([pair], 1), output_format="jsonl").run("memory", tmp_path / "json")
    assert list(result.read()) == [pair]


def test_object_with_default_repr_is_rejected(inline_backend, tmp_path):
    with pytest.raises(JobFailed, match="no __str__"):
        write_text_output([("k", object())], tmp_path / "out")


def test_text_output_is_read_back_as_strings(inline_backend, write_file, tmp_path):
    result = Job(mapper=tokenize_line, reducer=sum_counts, reducers=2).run(
        write_file("a b a"), tmp_path / "deep" / "out"
    )
    assert sorted(os.listdir(tmp_path / "deep" / "out")) == ["_SUCCESS", "part-r-00000", "part-r-00001"]
    assert list(result.read()) == [("a", "2"), ("b", "1")]


def test_map_only_result_is_in_input_order_although_parts_are_numbered_by_size(inline_backend, write_file, tmp_path):
    job = Job(mapper=lambda _, line: [(line, "")], reducers=0)
    result = job.run([write_file("short", "a"), write_file("much longer", "b")], tmp_path / "out")
    assert read_parts(tmp_path / "out") == {"part-m-00000": b"much longer\t\n", "part-m-00001": b"short\t\n"}
    assert list(result.read()) == [("short", ""), ("much longer", "")]


@pytest.mark.slow
def test_only_committed_output_can_be_overwritten(inline_backend, write_file, tmp_path):
    input_path = write_file("a b c")
    output_directory = tmp_path / "out"
    Job(mapper=tokenize_line, reducers=3).run(input_path, output_directory)
    with pytest.raises(FileExistsError):
        Job(mapper=tokenize_line).run(input_path, output_directory)
    Job(mapper=tokenize_line).run(input_path, output_directory, overwrite=True)
    assert sorted(os.listdir(output_directory)) == ["_SUCCESS", "part-r-00000"]
    (tmp_path / "link").symlink_to(output_directory / "part-r-00000")
    for inputs, output in [
        (output_directory, output_directory),
        (tmp_path / "link", output_directory),
        (input_path, write_file("user data", "notes/a").parent),
        (output_directory, input_path),
    ]:
        with pytest.raises(FileExistsError, match="never overwritten"):
            Job().run(inputs, output, overwrite=True)


@pytest.mark.slow
def test_failed_job_preserves_old_output_and_reports_retained_paths(
    inline_backend, write_file, tmp_path, isolated_scratch_directory
):
    input_path = write_file("a b c")
    output_directory = tmp_path / "out"
    Job(mapper=tokenize_line).run(input_path, output_directory)
    original_parts = read_parts(output_directory)
    with pytest.raises(JobFailed) as exc_info:
        job = Job(mapper=tokenize_line, reducer=lambda key, _: [(key, 1 // (key != "c"))], reducers=3)
        job.run(input_path, output_directory, overwrite=True)
    assert read_parts(output_directory) == original_parts
    retained_paths = {*tmp_path.iterdir(), *isolated_scratch_directory.iterdir()} - {input_path, output_directory}
    assert len(retained_paths) == 2
    assert all(str(path) in str(exc_info.value) for path in retained_paths)
    Job(mapper=tokenize_line).run(input_path, output_directory, overwrite=True)
    assert not any(path.exists() for path in retained_paths)


@pytest.mark.slow
def test_old_output_is_restored_if_final_rename_fails(inline_backend, write_file, tmp_path, monkeypatch):
    input_path = write_file("a")
    output_directory = tmp_path / "out"
    original_rename = Path.rename
    Job(mapper=tokenize_line).run(input_path, output_directory)

    def fail_final_rename(path, target):
        if path.name == "output":
            raise OSError("injected rename failure")
        return original_rename(path, target)

    monkeypatch.setattr(Path, "rename", fail_final_rename)
    with pytest.raises(JobFailed, match="injected rename failure"):
        Job().run(input_path, output_directory, overwrite=True)
    assert read_parts(output_directory) == {"part-r-00000": b"a\t1\n"}


@pytest.mark.slow
def test_second_commit_to_the_same_output_fails(write_file, tmp_path):
    marker_path = tmp_path / "marker"
    output_directory = tmp_path / "out"

    def wait_for_marker(offset, line):
        import time

        while not marker_path.exists():
            time.sleep(0.01)
        yield "slow", 1

    blocked_job = Job(mapper=wait_for_marker).submit(write_file("fast"), output_directory)
    Job(mapper=tokenize_line).run(tmp_path / "in.txt", output_directory)
    marker_path.touch()
    with pytest.raises(JobFailed, match="already exists"):
        blocked_job.wait()
    assert read_parts(output_directory) == {"part-r-00000": b"fast\t1\n"}


def test_only_side_files_of_successful_attempt_are_published(inline_backend, write_file, tmp_path):
    def write_side_file(offset, line):
        context = mapfold.context()
        (context.work_folder / "side").mkdir()
        (context.work_folder / "side" / f"{context.task_id}-try-{context.attempt}").write_text(line)
        assert context.attempt == 1

    Job(mapper=write_side_file).run(write_file("x"), tmp_path / "out")
    assert os.listdir(tmp_path / "out" / "side") == ["m-00000-try-1"]


def test_two_tasks_cannot_write_one_side_file(inline_backend, write_file, tmp_path):
    def write_side_file(offset, line):
        (mapfold.context().work_folder / "same").write_text(line)

    with pytest.raises(JobFailed, match="two tasks wrote the file same"):
        Job(mapper=write_side_file, conf=SINGLE_ATTEMPT).run(
            [write_file("x", "a"), write_file("y", "b")], tmp_path / "out"
        )
    assert not (tmp_path / "out").exists()
