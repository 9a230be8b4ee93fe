"""A failure shows the user's traceback, the file, the offset and the record."""

import contextlib
import sys
import threading

import pyarrow as pa
import pytest

import mapfold
from helpers import SINGLE_ATTEMPT, SPLIT_SIZE, TINY_BUDGET, run_and_read, sum_counts, tokenize_line
from mapfold import Job, JobFailed, Mapper, batch, reducers
from mapfold.errors import ArgumentTypeError, MissingExtraError, ValidationError

pytestmark = pytest.mark.usefixtures("inline_backend")

LINES = [str(number) for number in range(3000)]
LINES[2345] = "oops"
OFFSET = len("\n".join(LINES[:2345])) + 1


def parse_number(offset, line):
    yield "n", int(line)


class FailingParseMapper(Mapper):
    def map(self, offset, line, context):
        context.write("n", int(line))

    def cleanup(self, context):
        context.write("n", 0)


def emit_number_or_text(offset, line):
    for _ in range(3):
        yield int(line) if line.isdigit() else line, 1


@pytest.mark.parametrize(
    "conf", [{}, pytest.param({"mapfold.memory": "200k", SPLIT_SIZE: 5000}, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(
    ("job_options", "expected_text"),
    [
        ({"mapper": parse_number}, 'yield "n", int(line)'),
        ({"mapper": FailingParseMapper}, 'context.write("n", int(line))'),
        ({"mapper": batch(lambda _, lines: ("n", lines.cast(pa.int64())))}, "lines.cast"),
        ({"mapper": emit_number_or_text}, "'oops' (str)"),
        ({"mapper": emit_number_or_text, "combiner": sum_counts}, "'oops' (str)"),
        ({"mapper": tokenize_line, "sort_key": int}, "invalid literal"),
        (
            {"mapper": tokenize_line, "partitioner": lambda key, count: count if key == "oops" else 0, "reducers": 2},
            "gave 2 for 'oops'",
        ),
        ({"mapper": lambda _, line: [("n", None if line == "oops" else 1)], "reducer": reducers.sum}, "sum of None"),
        ({"mapper": lambda _, line: [("n", line.isdigit() or threading.Lock())]}, "cannot pickle"),
    ],
)
def test_a_map_failure_names_the_record(write_file, job_options, expected_text, conf):
    input_path = write_file("\n".join(LINES))
    with pytest.raises(JobFailed) as exc_info:
        Job(**job_options, conf=conf | SINGLE_ATTEMPT).run(input_path)
    failure = exc_info.value.failure
    assert (failure.file, failure.offset, failure.record) == (str(input_path), OFFSET, "'oops'")
    assert all(fragment in str(exc_info.value) for fragment in (expected_text, str(input_path), str(OFFSET)))


def test_a_task_is_retried_until_its_failure_recurs_and_the_traceback_has_only_user_frames(write_file):
    with pytest.raises(JobFailed, match="map 0, after 2 attempts") as exc_info:
        Job(mapper=parse_number).run(write_file("x"))
    assert exc_info.value.failure.traceback.count('File "') == 1
    assert __file__ in exc_info.value.failure.traceback


@pytest.mark.parametrize("parameter_name", ["reducer", "combiner"])
def test_a_reduce_failure_names_the_key(parameter_name):
    def sum_reciprocals(key, values):
        yield key, sum(1 // value for value in values)

    with pytest.raises(JobFailed, match="ZeroDivisionError") as exc_info:
        run_and_read([("a", 1), ("b", 1), ("b", 0), ("c", 1)], **{parameter_name: sum_reciprocals})
    assert exc_info.value.failure.record == "key 'b', <2 values: 1, 0>"


@pytest.mark.parametrize(
    "result",
    [
        ("US", "CA"),
        pytest.param("ab", marks=pytest.mark.slow),
        ["ab"],
        pytest.param([["a", 1]], marks=pytest.mark.slow),
        [("a", 1, 2)],
        pytest.param({("a", "b"): 1}, marks=pytest.mark.slow),
        7,
    ],
)
def test_a_result_that_is_not_an_iterable_of_pairs_is_an_error(result):
    with pytest.raises(JobFailed, match=r"pairs|\(key, value\)"):
        run_and_read([(0, 0)], mapper=lambda key, value: result)


def raise_stop_iteration(*args):
    next(iter([]))


def raise_stop_iteration_in_generator(*args):
    yield next(iter([]))


@pytest.mark.parametrize("parameter_name", ["mapper", "combiner", "reducer", "sort_key"])
@pytest.mark.parametrize(
    "function",
    [
        pytest.param(raise_stop_iteration, marks=pytest.mark.slow),
        raise_stop_iteration_in_generator,
        pytest.param(batch(raise_stop_iteration), marks=pytest.mark.slow),
        lambda *args: sys.exit(0),
    ],
)
def test_stop_iteration_and_system_exit_fail_the_task(parameter_name, function):
    with pytest.raises(JobFailed):
        run_and_read([(0, 0), (0, 1)], **{parameter_name: function}, conf=SINGLE_ATTEMPT)


@pytest.mark.parametrize(
    "combiner",
    [lambda key, values: [(key.lower(), sum(values))], batch(lambda keys, values: (["x"] * len(keys), 1))],
)
def test_a_combiner_that_changes_its_key_is_an_error(combiner):
    with pytest.raises(JobFailed, match=r"the combiner .*wrote the key '[ax]'"):
        run_and_read([("a", 1), ("a", 1), ("A", 1), ("A", 1)], combiner=combiner)


def test_user_code_cannot_suppress_a_sink_error():
    def write_mixed_keys(key, value):
        try:
            for number in range(500):
                mapfold.context().write("text" if number == 100 else number, 1)
        except Exception:
            pass

    with pytest.raises(JobFailed, match="two types"):
        run_and_read([(0, 0)], mapper=write_mixed_keys, conf=TINY_BUDGET)


def test_an_unpicklable_job_is_rejected_without_creating_files(write_file, tmp_path, isolated_scratch_directory):
    lock = threading.Lock()
    with pytest.raises(TypeError, match="cannot be sent to the workers"):
        Job(mapper=lambda *_: lock.locked()).run(write_file("a"), tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["in.txt"]
    assert not list(isolated_scratch_directory.iterdir())


def test_user_code_cannot_suppress_a_reader_error(write_file):
    class ErrorSuppressingMapper(Mapper):
        def run(self, context):
            with contextlib.suppress(ValueError):
                super().run(context)

    with pytest.raises(JobFailed, match="not valid utf-8"):
        Job(mapper=ErrorSuppressingMapper).run(write_file(b"fine\n\xff\n"))


def test_a_key_function_that_fails_after_combining_shows_the_key():
    with pytest.raises(JobFailed, match="received 'b'"):
        run_and_read([("1", 1), ("b", 1)], reducer=reducers.sum, sort_key=int, conf=SINGLE_ATTEMPT)


@pytest.mark.parametrize(
    ("error_class", "expected"),
    [(ValidationError, "ValueError: x"), (MissingExtraError, "ValueError: x"), (ArgumentTypeError, "TypeError: x")],
)
def test_a_typed_error_is_reported_under_its_built_in_class(error_class, expected):
    def raise_error(key, value):
        raise error_class("x")

    with pytest.raises(JobFailed) as exc_info:
        run_and_read([(0, 0)], mapper=raise_error, conf=SINGLE_ATTEMPT)
    assert exc_info.value.failure.error == expected
    assert exc_info.value.failure.traceback.splitlines()[-1] == expected


def test_a_combiner_cannot_change_its_key_in_cleanup():
    class CleanupWritingReducer(mapfold.Reducer):
        def cleanup(self, context):
            context.write("other", 1)

    with pytest.raises(JobFailed, match="wrote the key 'other'"):
        run_and_read([("a", 1), ("a", 1)], combiner=CleanupWritingReducer)
