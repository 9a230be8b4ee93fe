"""The types of user code that a job accepts, and the arguments that they receive."""

import gc
from dataclasses import dataclass
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import mapfold
from helpers import (
    SINGLE_ATTEMPT,
    SPLIT_SIZE,
    TASK_COUNTERS,
    TINY_BUDGET,
    ListInputFormat,
    collect_values,
    read_parts,
    run_and_read,
    run_on_pairs,
    sum_counts,
    tokenize_line,
)
from mapfold import Descending, Job, JobFailed, Mapper, Reducer, Values, batch, reducers

pytestmark = pytest.mark.usefixtures("inline_backend")


@pytest.mark.slow
def test_classes_keep_state_from_setup_to_cleanup():
    class LongestValueMapper(Mapper):
        def setup(self, context):
            self.longest_value = ""

        def map(self, key, value, context):
            self.longest_value = max(self.longest_value, value, key=len)

        def cleanup(self, context):
            context.write(self.longest_value, len(self.longest_value))

    class GroupNumberingReducer(Reducer):
        group_count = 0

        def reduce(self, key, values, context):
            self.group_count += 1
            yield self.group_count, key

    assert run_and_read(
        enumerate(["a", "ccc", "bb", "d"]), 2, mapper=LongestValueMapper, reducer=GroupNumberingReducer()
    ) == [
        (1, "bb"),
        (2, "ccc"),
    ]


def test_run_can_iterate_over_records_and_groups():
    class RecordPairingMapper(Mapper):
        def run(self, context):
            records = iter(context)
            for (_, key), (_, value) in zip(records, records, strict=True):
                context.write(key, value)

    class FirstTwoGroupsReducer(Reducer):
        def run(self, context):
            for key, values in [next(iter(context)), next(iter(context))]:
                context.write(key, list(values))

    result = run_on_pairs(enumerate("c1b2a3b4"), mapper=RecordPairingMapper, reducer=FirstTwoGroupsReducer)
    assert list(result.read()) == [("a", ["3"]), ("b", ["2", "4"])]
    counters = result.counters[TASK_COUNTERS]
    assert counters["MAP_INPUT_RECORDS"] == 8
    assert counters["REDUCE_INPUT_GROUPS"] == 2
    assert counters["REDUCE_INPUT_RECORDS"] == 3


@pytest.mark.slow
def test_the_context_exposes_conf_file_and_attempt_and_only_successful_attempts_count(write_file):
    def emit_scaled_length(offset, line):
        context = mapfold.context()
        context.counter("user", "lines").increment()
        if context.attempt == 0:
            raise OSError("once")
        yield context.input_file, context.conf.get_int("factor", 0) * len(line)

    first_path = write_file("xx\nxxx\n", "a")
    second_path = write_file("x\n", "b")
    result = Job(mapper=emit_scaled_length, reducer=sum_counts, conf={"factor": 10}).run([first_path, second_path])
    assert dict(result.read()) == {str(first_path): 50, str(second_path): 10}
    assert result.counters["user"] == {"lines": 3}
    assert result.steps[0].failed_attempts == 2
    with pytest.raises(RuntimeError, match="inside a running task"):
        mapfold.context()


@pytest.mark.slow
def test_standard_hadoop_counters_are_reported(write_file, tmp_path):
    job = Job(mapper=tokenize_line, combiner=sum_counts, reducer=sum_counts, conf={SPLIT_SIZE: 5})
    result = job.run(write_file("a b a\nc a\n\n"), tmp_path / "out")
    counters = {name: value for group in result.counters.values() for name, value in group.items()}
    expected = {"MAP_INPUT_RECORDS": 3, "MAP_OUTPUT_RECORDS": 5, "REDUCE_INPUT_GROUPS": 3, "REDUCE_OUTPUT_RECORDS": 3}
    assert counters.items() >= {**expected, "BYTES_READ": 11, "BYTES_WRITTEN": 12}.items()
    assert (
        counters["REDUCE_INPUT_RECORDS"] == 5 - counters["COMBINE_INPUT_RECORDS"] + counters["COMBINE_OUTPUT_RECORDS"]
    )


@pytest.mark.parametrize("reducer_count", [None, 0])
def test_a_mutable_value_is_copied_on_write(reducer_count):
    def emit_growing_list(key, value):
        state = []
        for number in range(3):
            state.append(number)
            yield "k", (state,)

    assert run_and_read([(0, 0)], mapper=emit_growing_list, reducers=reducer_count) == [
        ("k", ([0],)),
        ("k", ([0, 1],)),
        ("k", ([0, 1, 2],)),
    ]


def test_a_mutable_output_key_is_copied_on_write():
    def emit_growing_key(key, values):
        state = []
        for value in values:
            state.append(value)
            yield state, None

    assert run_and_read([(0, 1), (0, 2)], reducer=emit_growing_key) == [([1], None), ([1, 2], None)]


@pytest.mark.slow
@pytest.mark.parametrize("conf", [{}, TINY_BUDGET], ids=["in memory", "on disk"])
def test_values_have_one_type_and_a_length_and_are_reiterable(conf):
    def clear_and_reread_values(key, values):
        for value in values:
            value.clear()
        equal_count = sum(left == right for left, right in zip(values, values, strict=True))
        yield key, (type(values) is Values, len(values), equal_count, [value[0] for value in values], values)

    pairs = [("hot" if number else "cold", [number]) for number in range(400)]
    actual = dict(run_and_read(pairs, 150, reducer=clear_and_reread_values, conf=conf))
    assert actual["cold"] == (True, 1, 1, [0], [[0]])
    assert actual["hot"][:4] == (True, 399, 399, list(range(1, 400)))


@pytest.mark.parametrize(
    "column", [pa.array([{"n": 1}] * 3), pa.array([[1]] * 3), [{1}] * 3], ids=["dict", "list", "set"]
)
def test_mutating_values_from_a_batch_mapper_does_not_affect_the_next_pass(column):
    def clear_and_measure_values(key, values):
        for (value,) in values:
            value.clear()
        yield key, [len(value) for (value,) in values]

    actual = run_and_read(
        [(0, 0)], mapper=batch(lambda *_: (["a", "a", "b"], (column,))), reducer=clear_and_measure_values
    )
    assert actual == [("a", [1, 1]), ("b", [1])]


@pytest.mark.slow
@pytest.mark.parametrize("reducer_count", [None, 3])
def test_partitioning_follows_grouping_and_items_yields_full_keys(reducer_count):
    pairs = [((user, time), f"{user}{time}") for time in (10, 9, 100) for user in "bac"]
    actual = run_and_read(
        pairs,
        4,
        group_key=itemgetter(0),
        sort_key=lambda key: Descending(key[1]),
        reducer=lambda user, values: [(user, list(values.items()))],
        reducers=reducer_count,
    )
    assert sorted(actual) == [(user, [((user, time), f"{user}{time}") for time in (100, 10, 9)]) for user in "abc"]


@pytest.mark.slow
def test_sort_direction_does_not_change_the_partition_of_a_key(tmp_path):
    for name, sort_key in [("ascending", None), ("descending", Descending)]:
        Job(
            input_format=ListInputFormat([(number, None) for number in range(-5, 9)], 5), sort_key=sort_key, reducers=3
        ).run("x", tmp_path / name)
    assert [part.split()[::-1] for part in read_parts(tmp_path / "ascending").values()] == [
        part.split() for part in read_parts(tmp_path / "descending").values()
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "partitioner",
    [
        lambda key, partition_count: key % partition_count,
        batch(lambda keys, partition_count: keys.to_numpy() % partition_count),
    ],
)
def test_a_partitioner_selects_the_part_file(tmp_path, partitioner):
    Job(
        input_format=ListInputFormat([(number, None) for number in (5, 3, 2, 0)], 3),
        partitioner=partitioner,
        reducers=3,
    ).run("x", tmp_path / "o")
    assert list(read_parts(tmp_path / "o").values()) == [b"0\n3\n", b"", b"2\n5\n"]


@pytest.mark.slow
def test_a_chain_preserves_types_between_steps(write_file, tmp_path):
    @dataclass
    class IntermediateWord:
        word: str

    count_job = Job(
        mapper=tokenize_line, reducer=lambda word, counts: [(len(counts), IntermediateWord(word))], conf=TINY_BUDGET
    )
    scale_job = Job(mapper=lambda count, word_records: [(count * 5, word_records)], reducers=0)
    collect_job = Job(
        reducer=lambda count, word_records: [
            (count, [item for item in word_records if isinstance(item, IntermediateWord)])
        ]
    )
    result = count_job.then(scale_job).then(collect_job).run(write_file("b a c a"))
    assert list(result.read()) == [(5, [IntermediateWord("b"), IntermediateWord("c")]), (10, [IntermediateWord("a")])]
    assert [step.counters[TASK_COUNTERS]["MAP_INPUT_RECORDS"] for step in result.steps] == [1, 3, 3]


def test_a_chain_is_rejected_before_its_first_step_if_its_output_exists(write_file, tmp_path):
    with pytest.raises(FileExistsError):
        Job(mapper=lambda *_: (tmp_path / "ran").touch()).then(Job()).run(write_file("a"), tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_a_temporary_output_is_deleted_when_its_result_is_garbage_collected(write_file, isolated_scratch_directory):
    pairs = Job(mapper=tokenize_line).run(write_file("a")).read()
    assert list(isolated_scratch_directory.iterdir())
    assert list(pairs) == [("a", 1)]
    del pairs
    gc.collect()
    assert not list(isolated_scratch_directory.iterdir())


@pytest.mark.parametrize("conf", [{}, pytest.param(TINY_BUDGET, marks=pytest.mark.slow)])
def test_batch_functions_mix_with_record_functions(write_file, conf):
    @batch
    def split_fields(offsets, lines):
        fields = pc.split_pattern(lines, ",")
        return pc.list_element(fields, 0), pc.list_element(fields, 1).cast(pa.int16())

    @batch
    def compute_maxima(keys, values):
        yield keys, np.maximum.reduceat(values.flatten().to_numpy(), values.offsets.to_numpy()[:-1])

    def parse_record(offset, line):
        yield line.split(",")[0], int(line.split(",")[1])

    input_path = write_file("".join(f"k{number % 3},{number}\n" for number in range(300)))
    for job in [
        Job(mapper=split_fields, reducer=compute_maxima, conf=conf),
        Job(mapper=parse_record, combiner=compute_maxima, reducer=reducers.max, conf=conf),
        Job(mapper=split_fields, combiner=reducers.max, reducer=lambda key, values: [(key, max(values))], conf=conf),
    ]:
        assert list(job.run(input_path).read()) == [("k0", 297), ("k1", 298), ("k2", 299)]


def test_a_batch_may_contain_tuples_lists_scalars_and_a_reused_array():
    @batch
    def emit_mixed_batches(keys, values):
        reused_array = np.zeros(2, np.int64)
        for number in (1, 2):
            reused_array[:] = number
            yield (pa.array(["b", "a"]).dictionary_encode(), "x"), pa.array(reused_array)
        yield [("a", "x")], [{"any": "object"}]

    assert run_and_read([(0, 0)], mapper=emit_mixed_batches, reducer=collect_values) == [
        (("a", "x"), [1, 2, {"any": "object"}]),
        (("b", "x"), [1, 2]),
    ]


def test_a_mapper_class_can_process_batches():
    class DoublingMapper(Mapper):
        def run(self, context):
            for keys, values in context.batches():
                context.write_batch(keys, pc.multiply(values, 2))

    assert run_and_read([("a", 1), ("b", 2)], mapper=DoublingMapper) == [("a", 2), ("b", 4)]


def test_a_batch_function_rejects_values_that_arrow_would_change():
    with pytest.raises(JobFailed, match=r"\[1, 1.5\]: Arrow would change them"):
        run_and_read([("a", 1), ("a", 1.5)], reducer=batch(lambda keys, values: (keys, 0)))


@pytest.mark.slow
def test_min_and_max_use_the_key_order_of_floats():
    pairs = [("a", float("nan")), ("a", 1.0), ("b", 0.0), ("b", -0.0)]
    for extra_pairs in ([], [("c", 1)]):  # An int among the floats selects the path for Python objects.
        assert repr(run_and_read(pairs + extra_pairs, reducer=reducers.min)[:2]) == "[('a', 1.0), ('b', -0.0)]"
        assert repr(run_and_read(pairs + extra_pairs, reducer=reducers.max)[:2]) == "[('a', nan), ('b', 0.0)]"


@pytest.mark.slow
def test_an_ineffective_combiner_is_bypassed_with_the_same_result():
    job_options = {"mapper": batch(lambda *_: (np.arange(400_000) % 399_999, 1)), "reducer": reducers.count}
    result = run_on_pairs(
        [(0, 0)], **job_options, conf={"mapfold.memory": "72m", "mapfold.workers": 1, **SINGLE_ATTEMPT}
    )
    assert result.counters[TASK_COUNTERS]["COMBINE_INPUT_RECORDS"] < 800_000
    assert list(result.read()) == [(key, 1 + (key == 0)) for key in range(399_999)]


@pytest.mark.parametrize(
    ("job_options", "error_class"),
    [
        ({"mapper": "words"}, TypeError),
        ({"mapper": Reducer}, TypeError),
        ({"mapper": lambda line: None}, TypeError),
        ({"sort_key": True}, TypeError),
        ({"reducers": -1}, ValueError),
        ({"reducers": True}, ValueError),
        ({"combiner": reducers.count, "reducer": sum_counts}, ValueError),
        ({"conf": {"user": [1]}}, TypeError),
    ],
)
def test_invalid_job_arguments_are_rejected_at_construction(job_options, error_class):
    with pytest.raises(error_class):
        Job(**job_options)


def test_sums_of_numpy_integers_do_not_overflow():
    assert repr(run_and_read([("a", np.uint8(100))] * 3, reducer=reducers.sum)) == "[('a', 300)]"


@pytest.mark.parametrize(
    "split_size", [pytest.param(2, marks=pytest.mark.slow), 3, pytest.param(100, marks=pytest.mark.slow)]
)
def test_a_combiner_does_not_change_the_order_of_a_groups_values(split_size):
    def concatenate_values(key, values):
        yield key, "".join(values)

    def select_first_value(key, values):
        yield key, next(iter(values))

    pairs = list(zip("aAaAaA", "542310", strict=True))
    assert run_and_read(
        pairs, split_size, combiner=concatenate_values, reducer=concatenate_values, sort_key=str.lower
    ) == [("a", "542310")]
    assert run_and_read(
        pairs, split_size, combiner=select_first_value, reducer=select_first_value, sort_values=True
    ) == [("A", "0"), ("a", "1")]
