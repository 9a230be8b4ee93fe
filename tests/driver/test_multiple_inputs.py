"""Jobs with several inputs, inputs from memory, and results as inputs."""

import os
from dataclasses import dataclass

import pytest

import mapfold
from helpers import TASK_COUNTERS, collect_values, sum_counts, tokenize_line
from mapfold import Input, Job, JobFailed, Mapper


def test_each_input_has_its_own_format_and_mapper_and_values_keep_argument_order(inline_backend, write_file):
    inputs = [
        Input(write_file("7\tada\n", "users"), format="keyvalue", mapper=lambda user_id, name: [(int(user_id), name)]),
        write_file("7 tea\n7 jam\n", "orders"),
        Input(pairs={7: "from memory"}, mapper=lambda user_id, note: [(user_id, note)]),
    ]
    job = Job(mapper=lambda _, line: [(int(line.split()[0]), line.split()[1])], reducer=collect_values)
    assert list(job.run(inputs).read()) == [(7, ["ada", "tea", "jam", "from memory"])]


@pytest.mark.parametrize("record_count", [0, 1, 9, 5000])
def test_any_iterable_is_an_input_and_is_split_across_maps(inline_backend, record_count):
    result = Job(reducers=0, conf={"mapfold.workers": 2}).run(
        Input(values=([number] for number in range(record_count)))
    )
    assert list(result.read()) == [(number, [number]) for number in range(record_count)]
    assert result.steps[0].maps == min(record_count, 8)


@pytest.mark.slow
def test_objects_from_memory_round_trip_through_worker_processes():
    @dataclass(slots=True)
    class OrderRecord:
        amount: int

    job = Job(mapper=lambda _, order: [(order.amount % 2, order)], reducer=collect_values)
    assert dict(job.run(Input(values=map(OrderRecord, [1, 2, 3]))).read()) == {
        0: [OrderRecord(2)],
        1: [OrderRecord(1), OrderRecord(3)],
    }


def test_a_failure_on_a_record_from_memory_reports_the_record(inline_backend):
    with pytest.raises(JobFailed) as exc_info:
        Job(mapper=lambda key, value: [(key, 1 / value)]).run(Input(pairs=[("a", 1), ("b", 0)]))
    assert (exc_info.value.failure.file, exc_info.value.failure.record) == (None, "('b', 0)")


def test_records_passed_as_paths_raise_an_error_with_a_hint(inline_backend):
    with pytest.raises(TypeError, match=r"Input\(pairs"):
        Job().run([("a", 1)])
    with pytest.raises(ValueError, match=r"expected a \(key, value\) tuple"):
        Job().run(Input(pairs=["ab"]))


@pytest.mark.slow
def test_small_files_are_combined_only_if_that_cannot_change_the_output(inline_backend, write_file, tmp_path):
    class FileNameMapper(Mapper):
        def setup(self, context):
            self.file_name = os.path.basename(context.input_file)

        def map(self, offset, line, context):
            context.write("all", self.file_name)

    def emit_file_name(offset, line):
        yield "all", os.path.basename(mapfold.context().input_file)

    names = [write_file("a\n", f"in/{number:02}").name for number in range(16)]
    for mapper, expected_map_count in [(emit_file_name, 8), (FileNameMapper, 16)]:
        result = Job(mapper=mapper, reducer=collect_values, conf={"mapfold.workers": 1}).run(tmp_path / "in")
        assert (list(result.read()), result.steps[0].maps) == ([("all", names)], expected_map_count)
    assert Job(reducers=0, conf={"mapfold.workers": 1}).run(tmp_path / "in").steps[0].maps == 16
    counters = Job(mapper=tokenize_line, reducer=sum_counts, conf={"mapfold.workers": 1}).run(tmp_path / "in").counters
    assert counters[TASK_COUNTERS]["MAP_INPUT_RECORDS"] == 16
    assert counters["org.apache.hadoop.mapreduce.lib.input.FileInputFormatCounter"] == {"BYTES_READ": 32}


@pytest.mark.slow
def test_a_result_is_the_next_runs_input_with_its_types_and_its_order(run_python):
    script = """
        from dataclasses import dataclass
        from mapfold import Input, Job

        @dataclass
        class NumberWrapper:
            number: int

        first_job = Job(mapper=lambda index, _: [(index % 3, NumberWrapper(index))], reducers=2)
        first_result = first_job.run(Input(values=range(6)))
        handle = Job(mapper=lambda key, value: [(None, value)]).submit(first_result)
        expected = [value for _, value in first_result.read()]
        del first_result
        assert [value for _, value in handle.wait().read()] == expected == [*map(NumberWrapper, (0, 3, 2, 5, 1, 4))]
    """
    process = run_python(script=script)
    assert process.returncode == 0, process.stderr
