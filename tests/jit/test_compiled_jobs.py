"""Jobs have the same result with and without the JIT, and report what was compiled."""

import pytest

import mapfold
from helpers import TINY_BUDGET, run_on_pairs, sum_counts, tokenize_line
from mapfold import Descending, Input, Job, Mapper
from mapfold.counters import BAD_RECORDS, JIT_COMPILED_RECORDS, JIT_DEOPTIMIZED_RECORDS, MAPFOLD

pytestmark = pytest.mark.usefixtures("inline_backend")

LINES = list(enumerate(["a b a", "c", "b a"] * 10))


def run_both_ways(pairs, conf=None, **job):
    """Assert that the job's output and own counters do not depend on the JIT, and return the JIT's result."""
    pairs = list(pairs)
    compiled_result, interpreted_result = (
        run_on_pairs(pairs, conf={"mapfold.jit": mode, **(conf or {})}, **job) for mode in ("on", "off")
    )
    assert list(compiled_result.read()) == list(interpreted_result.read())
    assert compiled_result.counters.get("user") == interpreted_result.counters.get("user")
    assert interpreted_result.steps[0].compilation == []
    return compiled_result


def get_record_counts(result):
    return result.counters[MAPFOLD][JIT_COMPILED_RECORDS], result.counters[MAPFOLD][JIT_DEOPTIMIZED_RECORDS]


def test_the_counters_and_the_summary_cover_the_mapper_and_the_reducer(capsys):
    result = run_both_ways(LINES, mapper=tokenize_line, combiner=sum_counts, reducer=sum_counts)
    assert get_record_counts(result) == (len(LINES) + 3, 0)
    assert "mapper tokenize_line was compiled\n  reducer sum_counts was compiled" in capsys.readouterr().err


def test_a_small_job_is_not_compiled_by_default():
    assert run_on_pairs(LINES, mapper=tokenize_line).steps[0].compilation == []


def test_the_default_compiles_once_a_task_has_enough_input(monkeypatch):
    monkeypatch.setattr("mapfold.task.record_functions._AUTO_ROW_COUNT", len(LINES))
    assert get_record_counts(run_on_pairs(LINES, mapper=tokenize_line)) == (len(LINES), 0)


class CountingScaleMapper(Mapper):
    def setup(self, context):
        self.factor = context.conf.get_int("factor", 1)
        self.record_counter = context.counter("user", "records")

    def map(self, index, text, context):
        self.record_counter.increment()
        context.write(index, "begun")
        mapfold.context().counter("user", "characters").increment(len(text))
        context.write(index, int(text) * self.factor)


def test_a_bad_record_leaves_no_pairs_and_no_counts():
    conf = {"factor": 3, "mapfold.bad.records.max": 1}
    result = run_both_ways(enumerate(["1", "x", "30"]), conf, mapper=CountingScaleMapper, reducers=0)
    assert get_record_counts(result) == (2, 1)
    assert result.counters[MAPFOLD][BAD_RECORDS] == 1
    assert result.counters["user"] == {"characters": 3, "records": 2}


@pytest.mark.slow
def test_a_spilled_group_runs_in_the_interpreter():
    pairs = [("hot", 1)] * 400 + [("cold", 2)]
    assert get_record_counts(run_both_ways(pairs, TINY_BUDGET, reducer=sum_counts)) == (1, 1)


@pytest.mark.slow
def test_key_functions_and_partitioners_are_compiled():
    result = run_both_ways(
        [((name, time), time) for time in (2, 1, 3) for name in ("b", "ab", "c")],
        sort_key=lambda key: (key[0], Descending(key[1])),
        partitioner=lambda key, partition_count: len(key[0]) % partition_count,
        reducers=2,
    )
    notes = {(note.role, note.is_compiled) for note in result.steps[0].compilation}
    assert notes == {("key function", True), ("partitioner", True)}


@pytest.mark.slow
def test_a_worker_compiles_the_lambda_of_a_script(run_python, write_file):
    write_file("a b\n")
    script = """
        from mapfold import Job
        Job(mapper=lambda offset, line: [(word, 1) for word in line.split()]).main()
    """
    process = run_python("-D", "mapfold.jit=on", "in.txt", "out", script=script)
    assert "mapper <lambda> was compiled" in process.stderr


def test_auto_declines_a_function_only_if_each_record_assigns_an_attribute(inline_backend, monkeypatch):
    class NumberingMapper(Mapper):
        record_count = 0

        def map(self, index, number, context):
            self.record_count += 1
            context.write(number, self.record_count)

    class ErrorCountingMapper(Mapper):
        error_count = 0

        def map(self, index, number, context):
            if number < 0:
                self.error_count += 1
            context.write(number, 1)

    monkeypatch.setattr("mapfold.task.record_functions._AUTO_ROW_COUNT", 1)
    result = Job(mapper=NumberingMapper).run(Input(values=[5]))
    assert list(result.read()) == [(5, 1)]
    assert "an assignment to `record_count`, which outlives the record" in str(result.steps[0].compilation[0])
    result = Job(mapper=ErrorCountingMapper).run(Input(values=[5, -6, 7]))
    assert result.counters["mapfold"]["JIT_COMPILED_RECORDS"] == 2
