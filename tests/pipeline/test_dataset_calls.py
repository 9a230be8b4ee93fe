"""The calls of `Dataset` that the random pipelines do not cover: sources, outputs, settings, persistence and errors."""

import json
import os
from collections import namedtuple
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mapfold import CsvOutputFormat, Dataset, Input, InputFormat, Job, JobFailed, Split, context, reducers, write_all
from mapfold.counters import TASK

pytestmark = pytest.mark.usefixtures("inline_backend")
CONF = {"mapfold.quiet": True, "mapfold.workers": 1, "mapreduce.map.maxattempts": 1, "mapreduce.reduce.maxattempts": 1}
Point = namedtuple("Point", ["x", "y"])


def create_dataset(items):
    return Dataset.from_items(items, CONF)


def read_parts(directory):
    return "".join(part.read_text() for part in sorted(Path(directory).glob("part-*")))


def count_call(element):
    context().counter("test", "calls").increment()
    return element


def test_each_source_is_read_with_its_own_settings(write_file):
    semicolons = Dataset.read(write_file("a;b\n1;2\n", "a.csv"), "csv", {"mapfold.csv.input.delimiter": ";", **CONF})
    commas = Dataset.read(write_file("a,b\n3,4\n", "b.csv"), "csv")
    assert semicolons.union(commas).collect() == [{"a": "1", "b": "2"}, {"a": "3", "b": "4"}]
    first, second = (
        Dataset.from_items([0], {"app.name": name, **CONF}).map(lambda _: context().conf["app.name"]) for name in "xy"
    )
    assert first.union(second).collect() == ["x", "y"]


def test_read_accepts_results_and_inputs_beside_paths(write_file):
    result = Job(conf=CONF).run(Input(pairs=[(1, "a")]))
    dataset = Dataset.read([result, write_file("b\n"), Input(pairs=[(2, "c")])], conf=CONF, with_keys=True)
    assert dataset.collect() == [(1, "a"), (0, "b"), (2, "c")]


@pytest.mark.slow
def test_a_dataset_outlives_changes_to_its_list_and_a_failed_run_on_its_iterator():
    items = [1, 0]
    snapshot = create_dataset(items)
    items.append(2)
    numbers = create_dataset(iter(items))
    with pytest.raises(JobFailed, match="ZeroDivisionError"):
        numbers.map(lambda number: 1 / number).collect()
    rows = Dataset.from_arrow(pa.table({"a": [3]}).to_reader(), CONF)
    assert snapshot.union(numbers).union(rows).union(rows).collect() == [1, 0, 1, 0, 2, {"a": 3}, {"a": 3}]


def test_a_reducer_count_in_the_settings_does_not_change_the_order():
    numbers = Dataset.from_items(range(9, -1, -1), {"mapreduce.job.reduces": 3, **CONF})
    assert numbers.sort().collect() == list(range(10))


def test_distinct_compares_dicts_and_lists_by_value():
    rows = [{"a": 2, "b": [1]}, {"b": [1], "a": 2}, {"a": 1, "b": []}]
    assert create_dataset(rows).distinct().collect() == [rows[2], rows[0]]


def test_each_kind_of_element_is_written_as_documented(tmp_path):
    mixed = create_dataset(["a", ("k", 1), (1, 2, 3), {"n": 1}, None, Point(1, 2)])
    words = create_dataset(["a", "b"])
    write_all(
        {
            tmp_path / "text": mixed,
            tmp_path / "jsonl": (mixed, {"format": "jsonl"}),
            tmp_path / "csv": (words, {"format": "csv"}),
            tmp_path / "named": (words.limit(1), {"format": CsvOutputFormat(["word"])}),
            tmp_path / "parquet": (words.map(lambda word: (word, 1)), {"format": "parquet"}),
        }
    )
    assert read_parts(tmp_path / "text") == 'a\nk\t1\n[1, 2, 3]\n{"n": 1}\n\n[1, 2]\n'
    assert list(map(json.loads, read_parts(tmp_path / "jsonl").splitlines())) == [
        {"value": "a"},
        {"key": "k", "value": 1},
        {"value_0": 1, "value_1": 2, "value_2": 3},
        {"n": 1},
        {"value": None},
        {"x": 1, "y": 2},
    ]
    assert set(read_parts(tmp_path / "csv").split()) == {"value", "a", "b"}
    assert read_parts(tmp_path / "named").split() == ["word", "a"]
    assert pq.read_table(tmp_path / "parquet").to_pydict() == {"key": ["a", "b"], "value": [1, 1]}
    assert words.to_arrow().to_pydict() == {"value": ["a", "b"]}


@pytest.mark.parametrize("note", ["text", [1]])
def test_partition_by_moves_columns_to_directory_names(tmp_path, note):
    rows = [{"day": day, "count": 1, "note": note} for day in "ab"]
    create_dataset(rows).write(tmp_path / "out", "jsonl", partition_by="day")
    assert json.loads(read_parts(tmp_path / "out/day=b")) == {"count": 1, "note": note}


@pytest.mark.slow
def test_shared_and_persisted_steps_run_once(tmp_path):
    shared = create_dataset(range(5)).map(count_call)
    persisted = shared.map(str).persist()
    results = write_all({tmp_path / "a": shared.filter(bool), tmp_path / "b": persisted})
    assert results[tmp_path / "a"].counters["test"] == {"calls": 5}
    assert "test" not in persisted.write(tmp_path / "c").counters
    assert read_parts(tmp_path / "c").split() == persisted.collect() == list("01234")


def test_a_shared_source_without_files_is_read_once():
    class RandomInputFormat(InputFormat):
        def splits(self, inputs, conf):
            return [Split("random", 0, 1)]

        def reader(self, split, conf):
            return [(None, os.urandom(8))]

    tokens = Dataset.read("random", RandomInputFormat(), CONF)
    assert len(set(tokens.union(tokens))) == 1


@pytest.mark.slow
def test_a_persisted_path_is_reused_until_the_input_changes(tmp_path, write_file):
    def count_calls():
        lines = Dataset.read(tmp_path / "in.txt", conf=CONF).map(count_call).persist(tmp_path / "cache")
        return lines.write(tmp_path / "out", overwrite=True).counters.get("test")

    write_file("a\n")
    assert [count_calls(), count_calls()] == [{"calls": 1}, None]
    write_file("a\nb\n")
    assert count_calls() == {"calls": 2} and read_parts(tmp_path / "out") == "a\nb\n"


def test_take_ignores_the_input_after_its_elements(write_file):
    numbers = Dataset.read([write_file("1\n2\n", "a"), write_file("x\n", "b")], conf=CONF).map(int)
    assert numbers.take(2) == [1, 2]


def test_an_error_names_the_function_the_element_and_the_record(write_file):
    def invert_number(number):
        return 1 / (number - 77)

    path = write_file("1\n77\n")
    with pytest.raises(JobFailed) as error:
        Dataset.read(path, conf=CONF).map(int).map(invert_number).count()
    assert all(text in str(error.value) for text in ("invert_number", "77", str(path), "offset: 2"))
    with pytest.raises(JobFailed, match=r"group_by_key needs .* but map\(str\) produced 'ab'"):
        create_dataset(["ab"]).map(str).persist().group_by_key().collect()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda dataset: dataset.map(lambda key, value: key), "must take one argument"),
        (lambda dataset: dataset.filter("a"), "takes a function"),
        (lambda dataset: dataset.reduce_by_key(reducers.sum), "use aggregate_by_key"),
        (lambda dataset: dataset.reduce_by_key(len), "must take two values"),
        (lambda dataset: dataset.aggregate_by_key(sum), "one of mapfold.reducers"),
        (lambda dataset: dataset.join(dataset, "outer"), "how must be one of"),
        (lambda dataset: dataset.join(dataset, "full", broadcast=True), "cannot be broadcast"),
        (lambda dataset: dataset.union([1]), "takes a Dataset"),
        (lambda dataset: dataset.sample(2, 0), "from 0 to 1"),
        (lambda dataset: dataset.shuffle(None), "seed must be an integer"),
        (lambda dataset: dataset.limit(-1), "at least 0"),
        (lambda dataset: dataset.apply(Job(output_format="csv")), "cannot have formats"),
        (lambda dataset: dataset.map(lambda _: dataset.count()).collect(), "cannot use a Dataset"),
        (lambda dataset: write_all({"out": (dataset, {"fmt": "csv"})}), "not fmt"),
        (lambda dataset: Dataset.from_arrow([1]), "__arrow_c_stream__"),
        (Dataset.from_items, "already a Dataset"),
        (lambda dataset: dataset.join(Dataset.read("in", "csv").filter(bool)), "join needs .* gives dicts"),
        (lambda dataset: Dataset.read("in").values(), "values needs .* gives lines"),
    ],
)
def test_a_mistake_is_rejected_before_any_task(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(create_dataset([(1, 2)]))


def test_a_function_keeps_the_variables_that_it_had_at_the_call():
    script = """
def add_offset(number):
    return number + offset

for offset in 10, 200:
    numbers = numbers.map(lambda number: add_offset(number) + defined_later)
defined_later = 0
"""
    namespace = {"__name__": "__main__", "numbers": create_dataset([0, 1])}
    exec(script, namespace)
    pairs = namespace["numbers"].key_by(bool)
    for sign in -1, 1:
        pairs = pairs.aggregate_by_key(reducers.top(2, key=lambda number: sign * number))
        pairs = pairs.apply(Job(mapper=lambda key, numbers: [(key, numbers[0] * sign)], reducers=0))  # noqa: B023
    assert pairs.collect() == [(True, -210)]


@pytest.mark.slow
def test_limit_stops_within_one_element_and_within_one_key(tmp_path):
    numbers = create_dataset([0]).flat_map(lambda _: range(2_000_000))
    pairs = create_dataset([(0, number) for number in range(1500)])
    for index, dataset in enumerate([numbers, pairs.join(pairs).values().values()]):
        result = dataset.limit(2).write(tmp_path / str(index))
        assert read_parts(result.output) == "0\n1\n"
        assert result.counters[TASK][["MAP_OUTPUT_RECORDS", "REDUCE_OUTPUT_RECORDS"][index]] < 1_000_000


def test_a_failed_collect_does_not_suggest_resume():
    with pytest.raises(JobFailed) as raised:
        create_dataset([0]).sort().map(lambda number: 1 // number).collect()
    assert "resume=True" not in str(raised.value)


def test_a_text_result_is_not_read_as_empty_values(tmp_path):
    result = create_dataset(["a"]).write(tmp_path / "out")
    with pytest.raises(ValueError, match="with_keys=True"):
        Dataset.read(result).collect()


def test_a_later_change_to_a_dataframe_does_not_change_the_dataset():
    frame = pytest.importorskip("pandas").DataFrame({"a": [1]})
    dataset = Dataset.from_arrow(frame, CONF)
    frame.loc[0, "a"] = 2
    assert dataset.collect() == [{"a": 1}]


def test_distinct_takes_rows_whose_fields_and_types_differ():
    values = [None, 0, 1.5, 2**53, 2**53 + 1, "1", [1], ["1", {"b": 1}], {"b": "x"}, (1,)]
    rows = [{"a": value} for value in values] + [{"b": "x"}, {}]
    distinct_rows = create_dataset([*rows, {"a": -0.0}, *rows]).distinct().collect()
    assert sorted(map(repr, distinct_rows)) == sorted(map(repr, rows))


@pytest.mark.slow
def test_a_resumed_run_recomputes_only_the_step_that_changed(tmp_path):
    totals = create_dataset([(1, 0), (2, 5)]).map(count_call).aggregate_by_key(reducers.sum).values().sort()
    with pytest.raises(JobFailed):
        totals.map(lambda total: 10 // total).write(tmp_path / "out")
    result = totals.map(lambda total: 10 // (total + 5)).write(tmp_path / "out", resume=True)
    assert read_parts(tmp_path / "out") == "2\n1\n"
    assert result.steps[0].reused_reduces == result.steps[0].reduces > 0


@pytest.mark.slow
def test_main_applies_its_settings_to_every_run_and_rejects_an_existing_output_first(tmp_path, write_file):
    names = []

    def build_dataset(paths):
        dataset = Dataset.read(paths, conf={"app.name": "code"}).map(lambda line: context().conf["app.name"])
        names.extend(dataset)
        return dataset

    args = ["-Dapp.name=command", "-Dmapfold.quiet=true", str(write_file("a\n")), str(tmp_path / "out")]
    Dataset.main(build_dataset, args)
    with pytest.raises(SystemExit):
        Dataset.main(build_dataset, args)
    assert names == read_parts(tmp_path / "out").split() == ["command"]
