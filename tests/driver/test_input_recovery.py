"""Resume by file, unreadable files, and records that hang or crash their worker."""

import ctypes
import gzip
import itertools
import os
import random
from pathlib import Path

import pytest

import mapfold
from mapfold import Dataset, Input, Job, JobFailed
from mapfold.driver.map_replanner import replan_maps
from mapfold.formats.input import Split
from mapfold.task.spec import MapInput

CONF = {"mapfold.workers": 1, "mapfold.quiet": True}


@pytest.fixture(autouse=True)
def enter_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("input").mkdir()


def write_shard(name, line_count, is_truncated=False):
    content = gzip.compress("".join(f"{name} {index}\n" for index in range(line_count)).encode())
    Path(f"input/{name}.gz").write_bytes(content[:-6] if is_truncated else content)


def read_files(directory):
    paths = Path(directory).rglob("*")
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths if path.is_file()}


def copy_line(offset, line):
    mapfold.context().counter("lines", line[0]).increment()
    yield "all", line


def join_lines(key, lines):
    yield key, ",".join(lines)


def plan_random_maps(generator, lengths):
    maps = []
    for path, length in sorted(lengths.items()):
        offsets = sorted({0, length, generator.choice([0, generator.randrange(length)])})
        for start, stop in itertools.pairwise(offsets):
            if start or not maps or generator.random() < 0.5:
                maps.append(MapInput(0, []))
            maps[-1].splits.append(Split(path, start, stop - start))
    return maps


def list_positions(map_inputs):
    splits = [split for map_input in map_inputs for split in map_input.splits]
    return [(split.path, split.start + offset) for split in splits for offset in range(split.length)]


def test_a_new_plan_reads_each_byte_once_in_order_and_retains_the_finished_maps():
    generator = random.Random(1)
    for _ in range(200):
        lengths = {path: generator.randint(1, 9) for path in "bcdefg"}
        previous_inputs = plan_random_maps(generator, lengths)
        removed_path = generator.choice(list(lengths))
        del lengths[removed_path]
        planned_inputs = plan_random_maps(generator, lengths | {generator.choice(["a", "h", removed_path]): 5})
        finished_inputs = {
            index: map_input
            for index, map_input in enumerate(previous_inputs)
            if removed_path not in map_input.list_files() and generator.random() < 0.7
        }
        maps = replan_maps(planned_inputs, previous_inputs, finished_inputs)
        assert list_positions(item.map_input for item in maps) == list_positions(planned_inputs)
        assert {index: map_input for map_input, index in maps if index is not None} == finished_inputs


@pytest.mark.slow
@pytest.mark.parametrize("reducer_count", [0, 1])
def test_a_resume_reuses_the_maps_of_unchanged_files(reducer_count):
    for name, line_count in ("b", 300), ("c", 200), ("d", 100), ("e", 50):
        write_shard(name, line_count)
    write_shard("f", 5, is_truncated=True)
    job = Job(mapper=copy_line, reducer=join_lines if reducer_count else None, reducers=reducer_count, conf=CONF)
    with pytest.raises(JobFailed, match="truncated"):
        job.run("input", "output")
    write_shard("a", 400)
    write_shard("f", 250)
    write_shard("d", 101)
    Path("input/c.gz").unlink()
    result = job.run("input", "output", resume=True)
    expected = job.run("input", "expected")
    assert result.steps[0].reused_maps == 2
    assert read_files("output") == read_files("expected")
    assert result.counters["lines"] == expected.counters["lines"]


def test_a_resume_reuses_the_maps_of_a_finished_map_only_step(inline_backend):
    for name, line_count in ("b", 300), ("c", 200), ("d", 100), ("e", 50):
        write_shard(name, line_count)
    first_job = Job(mapper=copy_line, reducers=0, conf=CONF)
    with pytest.raises(JobFailed):
        first_job.then(Job(reducer=lambda key, lines: 1 / 0, conf=CONF)).run("input", "output")
    write_shard("a", 150)
    write_shard("d", 101)
    chain = first_job.then(Job(reducer=join_lines, conf=CONF))
    result = chain.run("input", "output", resume=True)
    expected = chain.run("input", "expected")
    assert result.steps[0].reused_maps == 3
    assert read_files("output") == read_files("expected")
    assert result.counters["lines"] == expected.counters["lines"]


@pytest.mark.slow
def test_a_map_that_has_read_its_task_id_is_not_reused_under_another():
    write_shard("b", 100)
    write_shard("c", 5, is_truncated=True)
    job = Job(mapper=lambda offset, line: [(mapfold.context().task_id, line)], reducers=0, conf=CONF)
    with pytest.raises(JobFailed):
        job.run("input", "output")
    write_shard("c", 200)
    assert job.run("input", "output", resume=True).steps[0].reused_maps == 0
    assert Path("output/part-m-00001").read_text().startswith("m-00001\tb 0")


@pytest.mark.slow
def test_a_dataset_resumes_by_file():
    write_shard("b", 3)
    write_shard("c", 3, is_truncated=True)
    dataset = Dataset.read("input", conf=CONF).map(str.upper)
    with pytest.raises(JobFailed):
        dataset.write("output")
    write_shard("a", 2)
    write_shard("c", 1)
    assert dataset.write("output", resume=True).steps[0].reused_maps == 1
    dataset.write("expected")
    assert read_files("output") == read_files("expected")


@pytest.mark.slow
def test_a_bad_file_yields_no_records_even_from_its_readable_splits():
    Path("input/a.txt").write_text("a 0\n")
    Path("input/b.txt").write_bytes(b"b 0\n" * 75 + b"b \xff\n")
    write_shard("c", 2000, is_truncated=True)
    conf = CONF | {"mapreduce.input.fileinputformat.split.maxsize": 100, "mapfold.bad.files.max": 1}
    with pytest.raises(JobFailed, match=r"exceeds mapfold.bad.files.max \(1\)"):
        Job(mapper=copy_line, reducer=join_lines, conf=conf).run("input", "output")
    job = Job(mapper=copy_line, reducer=join_lines, conf=conf | {"mapfold.bad.files.max": 2})
    result = job.run("input", "output", resume=True)
    assert list(result.read()) == [("all", "a 0")]
    assert result.counters["lines"] == {"a": 1}
    assert result.counters["mapfold"]["BAD_FILES"] == 2
    assert [Path(entry["file"]).name for entry in result.bad_files()] == ["b.txt", "c.gz"]
    assert list(result.bad_records()) == []


def test_a_bad_file_leaves_nothing_in_a_named_output(inline_backend):
    def copy_to_named_output(offset, line):
        mapfold.context().output("side").write(None, line)

    Path("input/a.txt").write_bytes(b"a\n" * 75 + b"\xff\n")
    Path("input/b.txt").write_text("b\n")
    conf = CONF | {"mapreduce.input.fileinputformat.split.maxsize": 100, "mapfold.bad.files.max": 1}
    Job(mapper=copy_to_named_output, reducers=0, conf=conf).run("input", "output")
    assert [path.read_text() for path in Path("output").glob("side*")] == ["b\n"]


@pytest.mark.slow
@pytest.mark.parametrize("input_format", ["text", "nline", "combined"])
def test_a_bad_file_is_skipped_among_packed_files_and_while_planning(input_format):
    for index in range(12):
        write_shard(f"a{index:02}", 1, is_truncated=index == 4)
    conf = CONF | {"mapfold.bad.files.max": 1}
    result = Job(mapper=copy_line, reducer=join_lines, input_format=input_format, conf=conf).run("input")
    assert list(result.read()) == [("all", ",".join(f"a{index:02} 0" for index in range(12) if index != 4))]
    assert [Path(entry["file"]).name for entry in result.bad_files()] == ["a04.gz"]


@pytest.mark.slow
def test_an_input_error_of_the_mapper_is_not_a_bad_file():
    def reject_line(offset, line):
        raise mapfold.errors.InputError("rejected", mapfold.context().input_file)

    write_shard("a", 1)
    with pytest.raises(JobFailed, match="rejected"):
        Job(mapper=reject_line, conf=CONF | {"mapfold.bad.files.max": 1}).run("input")


def crash_on_some_lines(offset, line):
    yield line, 1
    if line == "exit":
        os._exit(3)
    if line == "segfault":
        ctypes.string_at(0)
    if line == "loop":
        sum(itertools.repeat(1))  # Never releases the GIL.


@pytest.mark.slow
def test_records_that_crash_or_hang_are_skipped():
    Path("input/a.txt").write_text("a\nexit\nb\nsegfault\nloop\nc\n")
    conf = CONF | {"mapfold.bad.records.max": 3, "mapreduce.map.maxattempts": 2, "mapreduce.task.timeout": 2000}
    result = Job(mapper=crash_on_some_lines, conf=conf).run("input")
    assert list(result.read()) == [("a", 1), ("b", 1), ("c", 1)]
    entries = list(result.bad_records())
    assert [(entry["offset"], entry["record"]) for entry in entries] == [(2, "exit"), (9, "segfault"), (18, "loop")]
    for entry, expected_cause in zip(entries, ["code 3", "signal 11", "no progress"], strict=True):
        assert expected_cause in entry["error"]


@pytest.mark.slow
def test_a_crash_in_a_batch_function_loses_only_its_record():
    @mapfold.batch
    def crash_on_one_value(keys, values):
        if 10_500 in values.to_pylist():
            os._exit(3)
        return "sum", values

    conf = CONF | {"mapfold.bad.records.max": 1, "mapreduce.map.maxattempts": 2}
    result = Job(mapper=crash_on_one_value, reducer=mapfold.reducers.sum, conf=conf).run(Input(values=range(11_000)))
    assert list(result.read()) == [("sum", sum(range(11_000)) - 10_500)]


@pytest.mark.slow
def test_a_crash_names_its_record():
    Path("input/a.txt").write_text("a\nexit\nb\n")
    with pytest.raises(JobFailed, match="exited with code 3") as error_info:
        Job(mapper=crash_on_some_lines, conf=CONF | {"mapreduce.map.maxattempts": 2}).run("input")
    failure = error_info.value.failure
    assert (Path(failure.file).name, failure.offset, failure.record) == ("a.txt", 2, "'exit'")
