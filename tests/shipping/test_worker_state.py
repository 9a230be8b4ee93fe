"""A task starts with the submitter's process settings and module variables, and keeps no state unnoticed."""

import builtins
import calendar
import csv
import decimal
import itertools
import locale
import math
import os
import sys
import time
import warnings

import numpy as np
import pytest

import mapfold
from helpers import SINGLE_ATTEMPT, TINY_BUDGET, run_and_read
from mapfold import Job, JobFailed, Mapper, Reducer
from mapfold.shipping.process_state import restore_process_state
from mapfold.udf.statefulness import find_function_state


@pytest.mark.slow
def test_each_attempt_starts_with_the_process_settings_of_the_submitter():
    class EscalatedWarning(UserWarning):
        pass

    def read_settings():
        try:
            warnings.warn("message", EscalatedWarning, stacklevel=1)
        except EscalatedWarning:
            is_warning_raised = True
        else:
            is_warning_raised = False
        return [
            str(decimal.Decimal("2.665").quantize(decimal.Decimal("0.01"))),
            locale.setlocale(locale.LC_COLLATE),
            (csv.field_size_limit(), next(csv.reader(["a|b"], "pipes"))),
            (sys.getrecursionlimit(), sys.get_int_max_str_digits(), calendar.firstweekday()),
            (np.geterr()["divide"], str(np.array([1 / 3]))),
            time.localtime(0).tm_hour,
            is_warning_raised,
        ]

    def read_and_change_settings(key, value):
        yield key, read_settings()
        decimal.getcontext().rounding = decimal.ROUND_DOWN
        csv.field_size_limit(5)
        csv.unregister_dialect("pipes")
        np.seterr(divide="ignore")
        os.environ["TZ"] = "UTC-1"
        time.tzset()
        warnings.simplefilter("ignore")

    with restore_process_state():
        decimal.getcontext().rounding = decimal.ROUND_HALF_UP
        locale.setlocale(locale.LC_COLLATE, "C.UTF-8")
        csv.field_size_limit(1_000_000)
        csv.register_dialect("pipes", delimiter="|")
        sys.setrecursionlimit(4321)
        sys.set_int_max_str_digits(9999)
        calendar.setfirstweekday(calendar.SUNDAY)
        np.seterr(divide="raise")
        np.set_printoptions(precision=2)
        os.environ["TZ"] = "UTC-9"
        time.tzset()
        warnings.simplefilter("error", EscalatedWarning)
        pairs = run_and_read([(0, 0), (1, 1)], 1, mapper=read_and_change_settings, conf={"mapfold.workers": 1})
    expected = ["2.67", "C.UTF-8", (1_000_000, ["a", "b"]), (4321, 9999, 6), ("raise", "[0.33]"), 9, True]
    assert pairs == [(0, expected), (1, expected)]


@pytest.mark.parametrize(
    ("base_class", "method_name", "method", "expected_name"),
    [
        (Reducer, "reducer", lambda self, key, values, context: None, "reduce"),
        (Reducer, "combine", lambda self, key, values: None, "reduce"),
        (Reducer, "map", lambda self, key, value, context: None, "reduce"),
        (Mapper, "__call__", lambda self, key, value: None, "map"),
        (Mapper, "tokenize", lambda self, key, value, context: None, "map"),
        (Mapper, "setUp", lambda self, context: None, "setup"),
        (Mapper, "claenup", lambda self, _context: None, "cleanup"),
        (Mapper, "mapper_final", lambda self: None, "cleanup"),
        (Reducer, "close", lambda self, context: None, "cleanup"),
    ],
)
def test_misnamed_method_is_rejected_with_the_expected_name(base_class, method_name, method, expected_name):
    user_class = type("Stage", (base_class,), {method_name: method})
    for user_code in user_class, user_class():
        with pytest.raises(TypeError, match=f"Stage.{method_name} would never be called.* to {expected_name}$"):
            Job(**{base_class.__name__.lower(): user_code})


def test_helper_method_is_not_reported_as_misnamed(inline_backend):
    class FooterWritingMapper(Mapper):
        def write_footer(self, key, value, context):
            context.write(key, value)

        def cleanup(self, context):
            self.write_footer(1, "footer", context)

        def close(self):
            pass

    assert run_and_read([(0, "record")], mapper=FooterWritingMapper) == [(0, "record"), (1, "footer")]


def test_a_method_that_resembles_a_hook_but_takes_no_context_is_accepted(inline_backend):
    class TextCleaningMapper(Mapper):
        def clean(self, text):
            return text.strip()

    assert run_and_read([(0, "record")], mapper=TextCleaningMapper) == [(0, "record")]


def increment_through_alias(key, values):
    module = math
    module.rank = getattr(module, "rank", 0) + 1


def store_in_conf(key, values):
    conf = mapfold.context().conf
    conf["rank"] = conf.get_int("rank", 0) + 1


def store_in_environment(key, values):
    os.environ["RANK"] = str(int(os.environ.get("RANK", "0")) + 1)


def store_in_status(key, values):
    mapfold.context().status += "x"


def read_settings_only(key, values):
    conf = mapfold.context().conf
    totals = {}
    totals[conf["name"]] = conf.get_int("limit", 1) + len(os.environ["HOME"] + os.environ.get("USER", sys.argv[0]))
    mapfold.context().set_status("busy")
    yield key, (totals, np.random.default_rng(key).random(), os.path.basename(key))


@pytest.mark.parametrize(
    "reducer",
    [
        increment_through_alias,
        store_in_conf,
        store_in_environment,
        store_in_status,
        lambda key, values: mapfold.context().conf.set("previous", key),
        lambda key, values: mapfold.context().counter("a", "b")._total,
        lambda key, values: mapfold.context().random.random(),
        lambda key, values: builtins.__dict__.setdefault("seen", []).append(key),
        lambda key, values: store_in_status.__dict__.setdefault("seen", []).append(key),
        lambda key, values: sys.argv.append(key),
    ],
)
def test_state_outside_the_variables_of_a_reducer_is_detected(reducer):
    assert find_function_state(reducer)


def test_reading_settings_is_not_state():
    assert find_function_state(read_settings_only) is None


@pytest.mark.slow
def test_state_detected_only_at_run_time_fails_the_job(inline_backend):
    def increment_rank(owner):
        owner.rank = getattr(owner, "rank", 0) + 1
        return owner.rank

    def set_previous(mapping, key):
        mapping["previous"] = key

    reducers = {
        r"cannot assign context\.rank": lambda key, values: [(key, increment_rank(mapfold.context()))],
        r"has changed increment_rank\.rank": lambda key, values: [(key, increment_rank(increment_rank))],
        r"has changed context\.conf": lambda key, values: set_previous(mapfold.context().conf, key),
    }
    for message, reducer in reducers.items():
        with pytest.raises(JobFailed, match=message):
            run_and_read([(0, 0), (1, 1)], reducer=reducer, conf=SINGLE_ATTEMPT)


@pytest.mark.parametrize(
    ("create_iterator", "skip_count"),
    [
        (itertools.count, 2),
        (lambda: itertools.count(decimal.Decimal("0.5"), 2), 2),
        (lambda: itertools.count(2**70), 1),
        (lambda: itertools.cycle("abc"), 1),
        (lambda: itertools.cycle("abc"), 5),
        (lambda: itertools.repeat("a", 100), 1),
    ],
)
def test_a_global_iterator_continues_from_its_position_in_one_sequence(inline_backend, create_iterator, skip_count):
    iterator = create_iterator()
    list(itertools.islice(iterator, skip_count))
    pairs = run_and_read(
        [(key, 0) for key in range(7)], reducer=lambda key, values: [(key, next(iterator))], conf=TINY_BUDGET
    )
    assert pairs == list(enumerate(itertools.islice(create_iterator(), skip_count, skip_count + 7)))


LIBRARY = """
import sqlite3, threading

class LibrarySettings:
    def __init__(self):
        self.lock = threading.Lock()
        self.scale = 0

SETTINGS = LibrarySettings()
OFFSET = 0
OPERATIONS = {"shift": lambda: OFFSET}
cached_connection = None
database = sqlite3.connect(":memory:")
log_file = None

def get_connection():
    global cached_connection
    cached_connection = cached_connection or sqlite3.connect(":memory:")
    return cached_connection
"""


@pytest.mark.slow
def test_a_module_variable_has_the_value_of_the_driver_or_the_job_fails(write_file, run_python):
    write_file(LIBRARY, "lib.py")
    script = """
        import sqlite3, lib, mapfold
        lib.SETTINGS.scale, lib.OFFSET = 1, 2
        lib.get_connection()
        lib.database = sqlite3.connect("other.db")
        setattr(lib, "log_file", open("log", "w"))
        readers = [
            lambda: (lib.SETTINGS.scale, lib.OPERATIONS["shift"](), *lib.get_connection().execute("select 4")),
            lambda: lib.database.total_changes,
            lambda: lib.log_file is None,
        ]
        with mapfold.warm_workers():
            for read in readers:
                try:
                    job = mapfold.Job(mapper=lambda key, value: [(key, read())], conf={"mapfold.workers": 1})
                    print(*job.run(mapfold.Input(values="x")).read())
                except mapfold.JobFailed as error:
                    print(error.failure.error.partition(" since")[0])
    """
    process = run_python(script=script)
    expected = ["(0, (1, 2, (4,)))", "the driver has changed lib.database", "the driver has changed lib.log_file"]
    assert process.stdout.splitlines() == expected, process.stderr


@pytest.mark.slow
def test_a_process_pool_in_a_mapper_runs_the_functions_and_classes_of_a_script(run_python, isolated_scratch_directory):
    script = """
        import concurrent.futures, dataclasses, multiprocessing, mapfold

        @dataclasses.dataclass
        class NumberRecord:
            value: int

        factor = None

        def set_factor(value):
            global factor
            factor = value

        def scale_number(number):
            return NumberRecord(number.value * factor)

        def mapper(key, value):
            with multiprocessing.Pool(1, set_factor, [2]) as pool:
                yield "default", pool.map(scale_number, [NumberRecord(3)]) == [NumberRecord(6)]
            for method in set(multiprocessing.get_all_start_methods()) - {multiprocessing.get_start_method()}:
                context = multiprocessing.get_context(method)
                with concurrent.futures.ProcessPoolExecutor(1, context, set_factor, [5]) as executor:
                    yield method, executor.submit(scale_number, NumberRecord(3)).result() == NumberRecord(15)

        results = dict(mapfold.Job(mapper=mapper, conf={"mapfold.workers": 1}).run(mapfold.Input(values="x")).read())
        print(all(results.values()), len(results) == len(multiprocessing.get_all_start_methods()))
    """
    process = run_python(script=script)
    assert process.stdout == "True True\n", process.stderr
    assert not list(isolated_scratch_directory.glob("pymp-*"))


@pytest.mark.slow
def test_a_resume_does_not_reuse_maps_that_ran_under_other_process_settings(inline_backend, write_file, tmp_path):
    def fail_reduce(key, values):
        raise ValueError("reducer failure")

    def emit_quotient(offset, line):
        yield line, str(decimal.Decimal(1) / 3)

    input_path = write_file("third")
    with decimal.localcontext(prec=2), pytest.raises(JobFailed):
        Job(mapper=emit_quotient, reducer=fail_reduce, conf=SINGLE_ATTEMPT).run(input_path, tmp_path / "out")
    with decimal.localcontext(prec=4):
        result = Job(mapper=emit_quotient, conf=SINGLE_ATTEMPT).run(input_path, tmp_path / "out", resume=True)
    assert list(result.read()) == [("third", "0.3333")]
