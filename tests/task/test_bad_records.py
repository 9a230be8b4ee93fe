"""Records on which a mapper raises are skipped and logged, up to the job's limit."""

import json

import pyarrow as pa
import pytest

import mapfold
from helpers import SPLIT_SIZE, TASK_COUNTERS, TINY_BUDGET, collect_values, sum_counts
from mapfold import Job, JobFailed, Mapper, batch

pytestmark = pytest.mark.usefixtures("inline_backend")

MAX_BAD_RECORDS = "mapfold.bad.records.max"
INPUT_TEXT = "1\nx\n2\n3\n?\n" + "0\n" * 300


def parse_number(offset, line):
    for _ in range(50):
        yield "early", 1
    mapfold.context().output("seen").write(line, None)
    yield "sum", int(line)


class NumberParsingMapper(Mapper):
    def map(self, offset, line, context):
        context.write_all(parse_number(offset, line))


@batch
def parse_number_batch(offsets, lines):
    mapfold.context().counter("user", "lines").increment(len(lines))
    yield pa.repeat("early", 50 * len(lines)), 1
    mapfold.context().output("seen").write_batch(lines, None)
    yield "sum", lines.cast(pa.int64())


@pytest.mark.parametrize(
    "conf", [{}, pytest.param({"mapfold.memory": "400k", SPLIT_SIZE: 200}, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("mapper", [parse_number, NumberParsingMapper, parse_number_batch])
def test_bad_records_are_skipped_and_their_output_is_discarded(write_file, tmp_path, mapper, conf, capsys):
    input_path = write_file(INPUT_TEXT)
    output_directory = tmp_path / "out"
    result = Job(mapper=mapper, combiner=sum_counts, reducer=sum_counts, conf=conf | {MAX_BAD_RECORDS: 2}).run(
        input_path, output_directory
    )
    assert dict(result.read()) == {"early": str(50 * 303), "sum": "6"}
    assert [line for line, _ in result.read("seen")] == ["1", "2", "3"] + ["0"] * 300
    entries = [
        json.loads(line)
        for path in (output_directory / "_bad_records").iterdir()
        for line in path.read_text().splitlines()
    ]
    assert entries == list(result.bad_records())
    assert [(entry["file"], entry["offset"], entry["record"]) for entry in entries] == [
        (str(input_path), 2, "x"),
        (str(input_path), 8, "?"),
    ]
    assert "'x'" in entries[0]["error"]
    assert (result.counters[TASK_COUNTERS]["MAP_INPUT_RECORDS"], result.counters["mapfold"]) == (
        305,
        {"BAD_RECORDS": 2},
    )
    assert result.counters.get("user", {"lines": 303}) == {"lines": 303}
    assert "skipped 2 bad records" in capsys.readouterr().err


@pytest.mark.parametrize("split_size", [4, pytest.param(10_000, marks=pytest.mark.slow)])
def test_the_limit_applies_across_splits_and_a_higher_limit_resumes(write_file, tmp_path, split_size):
    input_path = write_file(INPUT_TEXT[:10])
    conf = {SPLIT_SIZE: split_size, "mapfold.workers": 1}
    with pytest.raises(JobFailed, match=MAX_BAD_RECORDS):
        Job(mapper=parse_number, conf=conf | {MAX_BAD_RECORDS: 1}).run(input_path, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    result = Job(mapper=parse_number, conf=conf | {MAX_BAD_RECORDS: 2}).run(input_path, tmp_path / "out", resume=True)
    assert [entry["record"] for entry in result.bad_records()] == ["x", "?"]


@pytest.mark.slow
def test_a_chain_reports_the_bad_records_of_every_step(write_file):
    parse_job = Job(mapper=lambda _, line: [("n", int(line))], conf={MAX_BAD_RECORDS: 9})
    invert_job = Job(
        mapper=lambda key, number: [(key, 1 / number)], reducer=collect_values, conf=TINY_BUDGET | {MAX_BAD_RECORDS: 9}
    )
    result = parse_job.then(invert_job).run(write_file("2\nx\n0\n"))
    assert list(result.read()) == [("n", [0.5])]
    assert [entry["record"] for entry in result.bad_records()] == ["x", "('n', 0)"]


def test_a_reducer_error_is_not_a_bad_record(write_file):
    with pytest.raises(JobFailed, match="ZeroDivisionError"):
        Job(reducer=lambda offset, _: [(1 / offset, 0)], conf={MAX_BAD_RECORDS: 9}).run(write_file("a"))


def test_skipping_without_an_output_directory_is_rejected(write_file):
    with pytest.raises(ValueError, match=r"needs an output (folder|directory)"):
        Job(output_format="null", conf={MAX_BAD_RECORDS: 1}).run(write_file("a"), "out")
