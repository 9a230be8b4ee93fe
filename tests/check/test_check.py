"""`--check` reports a job whose output can vary, with the cause, and passes every other job."""

import gzip
import itertools
import json
import random
import sqlite3
import time
import uuid

import pyarrow.compute as pc
import pytest

import mapfold
from helpers import (
    TASK_COUNTERS,
    ListInputFormat,
    collect_values,
    run_and_read,
    run_on_pairs,
    sum_counts,
    tokenize_line,
)
from mapfold import Input, Job, JobFailed, Mapper, batch, reducers
from mapfold.jit import rules

COMBINE_PASSES = "mapfold.combine.passes"
SAMPLE_RECORDS = "mapfold.check.records"
_rng = random.Random(4)
PRICES = "".join(f"{_rng.choice('abc')} {_rng.randrange(1, 9999) / 100}\n" for _ in range(90))


@pytest.fixture(autouse=True)
def use_fast_checks(inline_backend, monkeypatch):
    monkeypatch.setattr("mapfold.check.checker.CLOCK_TICK_S", 0.001)
    monkeypatch.setattr("mapfold.check.sample._SMALL_SPLIT_COUNT", 3)


def parse_price(offset, line):
    name, price = line.split()
    yield name, float(price)


def emit_first_letter(offset, line):
    yield line[0], 1


def compute_mean(key, values):
    yield key, sum(values) / len(values)


def count_values(key, values):
    yield key, len(values)


def sum_and_count(key, values):
    yield key, (sum(values), len(values))


def divide_sum_by_count(key, values):
    yield key, sum(partial_sum for partial_sum, _ in values) / sum(count for _, count in values)


def subtract_values(key, values):
    first_value, *other_values = values
    yield key, first_value - sum(other_values)


class RecordNumberingMapper(Mapper):
    record_count = 0

    def map(self, offset, line, context):
        self.record_count += 1
        context.write(offset, self.record_count)


class SummingMapper(Mapper):
    def setup(self, context):
        self.sums = {}

    def map(self, offset, line, context):
        self.sums[line[0]] = self.sums.get(line[0], 0) + float(line[2:])

    def cleanup(self, context):
        return self.sums.items()


class ValueWrapper:
    def __init__(self, content):
        self.content = content


def parse_tiny_price(offset, line):
    yield line[0], float(line[2:]) * 1e-15


def write_mean_to_named_output(key, values):
    mapfold.context().output("means").write(key, sum(values) / len(values))


def emit_salted_price(offset, line):
    yield (line[0], random.randrange(4)), float(line[2:])


FAILING_JOBS = {
    "average": (
        Job(mapper=parse_price, combiner=compute_mean, reducer=compute_mean),
        "combiner",
        "combiner takes an average",
    ),
    "tiny average": (Job(mapper=parse_tiny_price, combiner=compute_mean, reducer=compute_mean), "combiner", "average"),
    "average of sums": (
        Job(mapper=parse_price, combiner=reducers.sum, reducer=compute_mean),
        "combiner",
        "reducer takes an av",
    ),
    "sorted": (
        Job(mapper=parse_price, combiner=compute_mean, reducer=compute_mean, sort_values=True),
        "combiner",
        "sort_values",
    ),
    "named output": (
        Job(mapper=parse_price, combiner=compute_mean, reducer=write_mean_to_named_output),
        "combiner",
        "average",
    ),
    "type": (
        Job(mapper=parse_price, combiner=sum_and_count, reducer=divide_sum_by_count),
        "combiner",
        "writes a tuple of 2",
    ),
    "len": (Job(mapper=emit_first_letter, combiner=count_values, reducer=count_values), "combiner", "len()"),
    "subtraction": (
        Job(mapper=parse_price, combiner=subtract_values, reducer=subtract_values),
        "combiner",
        "not associative",
    ),
    "no reducer": (Job(mapper=emit_first_letter, combiner=sum_counts), "combiner", "no reducer"),
    "behind random keys": (
        Job(mapper=emit_salted_price, combiner=count_values, reducer=count_values).then(
            Job(mapper=lambda key, value: [(key[0], value)], reducer=sum_counts)
        ),
        "combiner",
        "",
    ),
    "state": (Job(mapper=RecordNumberingMapper, combiner=sum_counts, reducer=sum_counts), "task-state", "keeps state"),
    "random": (
        Job(mapper=lambda key, value: [(value[0], random.random())], combiner=sum_counts, reducer=sum_counts),
        "nondeterminism",
        "the mapper is not",
    ),
    "time": (Job(mapper=lambda key, value: [(key, time.time())], reducers=0), "nondeterminism", "the mapper is not"),
    "uuid": (
        Job(mapper=emit_first_letter, reducer=lambda key, values: [(key, uuid.uuid4())]),
        "nondeterminism",
        "the reducer is not",
    ),
    "random combiner": (
        Job(
            mapper=parse_price, combiner=lambda key, values: [(key, sum(values) + random.random())], reducer=sum_counts
        ),
        "nondeterminism",
        "the combiner is not",
    ),
}


def mark_slow_except(names, default_names):
    """Mark each of `names` as slow unless it is in `default_names`, since one check runs about ten jobs."""
    return [name if name in default_names else pytest.param(name, marks=pytest.mark.slow) for name in names]


@pytest.mark.parametrize("name", mark_slow_except(FAILING_JOBS, ["state"]))
def test_nondeterministic_job_is_reported_with_its_cause(name, write_file):
    job, kind, cause = FAILING_JOBS[name]
    report = job.check(write_file(PRICES))
    [finding] = report.findings
    assert not report
    assert (finding.kind, cause in finding.cause) == (kind, True), report
    assert finding.error or all(example.expected != example.got for example in finding.examples)


PASSING_JOBS = {
    "floats as text": Job(
        mapper=parse_price, combiner=sum_counts, reducer=lambda key, values: [(key, f"sum: {sum(values)}")]
    ),
    "a sum of zero": Job(
        mapper=lambda key, value: [(0, float(value[2:])), (0, 0.1), (0, -float(value[2:])), (0, -0.1)],
        combiner=sum_counts,
        reducer=sum_counts,
    ),
    "in-mapper combining": Job(mapper=SummingMapper, reducer=sum_counts, reducers=2),
    "merged by the next step": Job(mapper=SummingMapper, reducers=0).then(Job(reducer=sum_counts)),
    "floats as keys": Job(mapper=parse_price, combiner=sum_counts, reducer=sum_counts).then(
        Job(mapper=lambda key, value: [(value, key)])
    ),
    "salt removed by the next step": Job(mapper=emit_salted_price, reducer=sum_counts).then(
        Job(mapper=lambda key, value: [(key[0], value)], reducer=sum_counts)
    ),
    "order": Job(
        mapper=lambda key, value: [(value[0], value)],
        combiner=lambda key, values: [(key, "".join(values))],
        reducer=lambda key, values: [(key, ValueWrapper({"text": "".join(values), "odd": float("nan")}))],
    ),
    "first of sorted": Job(
        mapper=parse_price,
        combiner=lambda key, values: [(key, next(iter(values)))],
        reducer=lambda key, values: [(key, next(iter(values)))],
        sort_values=True,
    ),
    "built in": Job(mapper=parse_price, combiner=reducers.mean, reducer=reducers.mean, sort_values=True),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PASSING_JOBS)
def test_permitted_differences_are_not_reported(name, write_file):
    report = PASSING_JOBS[name].check(write_file(PRICES))
    assert report.ok, report
    assert (report.records, report.whole_input) == (90, True)


@pytest.mark.slow
def test_tie_rounded_in_the_other_direction_yields_a_note():
    job = Job(combiner=sum_counts, reducer=lambda key, values: [(key, f"{sum(values):.2f}")])
    terms = next(
        terms
        for terms in itertools.product([0.1, 0.2, 0.305, 0.7], repeat=3)
        if f"{terms[0] + terms[1] + terms[2]:.2f}" != f"{terms[0] + (terms[1] + terms[2]):.2f}"
    )
    report = job.check(Input(pairs=[("a", term) for term in terms]))
    assert report.ok
    assert "float rounding" in str(report)


@pytest.mark.slow
def test_the_report_names_the_step_the_variation_and_both_results():
    chain = Job(reducers=0).then(Job(combiner=compute_mean, reducer=compute_mean, name="means"))
    [finding] = chain.check(Input(pairs=iter([("a", 1), ("a", 2), ("a", 6)]))).findings
    assert (finding.job, finding.variation) == ("step 2 (means)", "running with 3 combiner passes on large splits")
    assert [(example.key, example.expected, example.got) for example in finding.examples] == [("'a'", "3.0", "2.5")]


@pytest.mark.slow
def test_combiner_without_multi_value_keys_is_reported_as_untested():
    report = Job(combiner=compute_mean, reducer=compute_mean).check(Input(pairs={"a": 1.0, "b": 2.0}))
    assert report.ok
    assert "the combiner was not tested" in str(report)


class FileCheckingMapper(Mapper):
    def setup(self, context):
        self.input_file = context.input_file

    def map(self, key, value, context):
        assert self.input_file == context.input_file == value.get("file")


@batch
def assert_lines_name_input_file(offsets, lines):
    assert pc.all(pc.equal(lines, mapfold.context().input_file)).as_py()


@pytest.mark.slow
def test_each_input_retains_its_format_mapper_and_file(write_file, tmp_path):
    csv_paths = [write_file(f"file\n{tmp_path / name}\n{tmp_path / name}\n", name) for name in ("a.csv", "b.csv")]
    text_paths = [write_file(f"{tmp_path / name}\n" * 2, name) for name in ("c", "d")]
    inputs = [
        Input(csv_paths, format="csv"),
        Input(text_paths, mapper=assert_lines_name_input_file),
        Input(values=({} for _ in range(2))),
    ]
    report = Job(mapper=FileCheckingMapper).check(inputs)
    assert (report.ok, report.records) == (True, 10)


@pytest.mark.slow
def test_stateful_mapper_passes_only_on_unsplittable_input(write_file, tmp_path):
    job = Job(mapper=RecordNumberingMapper)
    for unsplittable_input in (
        write_file(gzip.compress(b"a\nb\nc\n"), "in.gz"),
        Input("x", format=ListInputFormat([(1, 1), (2, 2)], 2)),
    ):
        assert "split size was not tested" in job.check(unsplittable_input).notes[0]
    database = sqlite3.connect(tmp_path / "db")
    database.executescript("create table t (id integer primary key); insert into t values (1), (2), (3)")
    database.close()
    assert not job.check(Input(f"sqlite:///{tmp_path}/db", format=mapfold.DBInputFormat(table="t")))


@pytest.mark.slow
def test_sample_is_bounded_and_covers_the_entire_input(write_file):
    def emit_random_at_end(key, value):
        yield 0, random.random() if int(value) > 90_000 else 0.0

    job = Job(mapper=emit_random_at_end, reducer=sum_counts, conf={SAMPLE_RECORDS: 64})
    for job_input in write_file("".join(f"{number}\n" for number in range(100_000))), Input(values=range(100_000)):
        report = job.check(job_input)
        assert (report.ok, report.records, report.whole_input) == (False, 64, False)
    assert Job(conf={SAMPLE_RECORDS: 64}).check(Input(values=itertools.count())).records == 64
    assert Job(conf={"mapfold.check.bytes": "1m"}).check(Input(values=itertools.repeat("x" * 200_000))).records < 8


@pytest.mark.slow
def test_failed_baseline_leaves_no_scratch_files(write_file, isolated_scratch_directory):
    path = write_file("a 1\nb x\n")
    with pytest.raises(JobFailed, match="on the sample") as exc_info:
        Job(mapper=parse_price).check(path)
    assert (exc_info.value.failure.file, exc_info.value.failure.offset, exc_info.value.hints) == (str(path), 4, ())
    assert list(isolated_scratch_directory.parent.rglob("*")) == [isolated_scratch_directory]
    assert Job(mapper=parse_price, conf={"mapfold.bad.records.max": 1}).check(path)


@pytest.mark.slow
def test_secret_in_the_output_is_redacted_in_the_report():
    job = Job(mapper=lambda key, value: [("hunter22", random.random())], conf={"my.password": "hunter22"})
    report = job.check(Input(values=[1]))
    assert not report.ok
    assert "hunter22" not in repr(report)


@pytest.mark.slow
def test_command_exits_with_0_or_1_and_writes_no_files(write_file, tmp_path, isolated_scratch_directory, capsys):
    existing_file = write_file("existing content", "out/file")
    argv = [str(write_file(PRICES)), str(existing_file.parent), "--check", "--json", "--overwrite"]
    for job, exit_code, state in (
        (Job(mapper=tokenize_line, reducer=sum_counts), 0, "passed"),
        (FAILING_JOBS["type"][0], 1, "changed"),
    ):
        with pytest.raises(SystemExit) as exc_info:
            job.main(argv)
        json_output = json.loads(capsys.readouterr().out)
        assert (exc_info.value.code, json_output["state"], len(json_output["findings"])) == (
            exit_code,
            state,
            exit_code,
        )
    assert "TypeError" in json_output["findings"][0]["error"]
    assert list(existing_file.parent.iterdir()) == [existing_file]
    assert list(isolated_scratch_directory.parent.rglob("*")) == [isolated_scratch_directory]


@pytest.mark.parametrize(("pass_count", "expected"), [(0, "abcdef"), (1, "(abcdef)"), (3, "((ab)(cdef))")])
def test_forced_passes_are_exact_uneven_and_in_order(pass_count, expected):
    pairs = [("a", "x"), ("b", "y"), *(("k", letter) for letter in "abcdef")]
    job_options = {"combiner": lambda key, values: [(key, f"({''.join(values)})")], "reducer": collect_values}
    actual = {
        key: "".join(values) for key, values in run_and_read(pairs, conf={COMBINE_PASSES: pass_count}, **job_options)
    }
    assert (actual["k"], actual["b"]) == (expected, f"{'(' * pass_count}y{')' * pass_count}")


@pytest.mark.slow
def test_forced_passes_disable_the_combiner_bypass(monkeypatch):
    monkeypatch.setattr("mapfold.task.hash_aggregation._TRIAL_PAIR_COUNT", 1)
    conf = {COMBINE_PASSES: 2, "mapfold.memory": "64k", "mapfold.workers": 1}
    result = run_on_pairs([(number, 1) for number in range(900)], reducer=reducers.mean, conf=conf)
    assert result.counters[TASK_COUNTERS]["COMBINE_INPUT_RECORDS"] == 1800
    assert list(result.read()) == [(number, 1.0) for number in range(900)]


@pytest.mark.slow
def test_compiled_code_is_compared_with_the_interpreter(monkeypatch):
    job = Job(mapper=lambda index, number: [(index, abs(number))])
    assert not job.check(Input(values=[-1])).findings
    monkeypatch.setitem(rules._RULES, abs, [lambda emitter, call: call.arguments[0]])
    monkeypatch.setattr("mapfold.jit.self_check._compare_pairs", lambda *batches: None)
    assert [finding.kind for finding in job.check(Input(values=[-1])).findings] == ["jit"]
