"""User code is ordinary Python, each attempt loads a new copy, and a stateful reducer runs as one task."""

import decimal
import os
import textwrap

import pytest

import mapfold
from helpers import TINY_BUDGET, run_and_read, run_on_pairs

HELPERS_SOURCE = """
LIMIT = 0
seen = []

def record_line(line):
    seen.append(line)
    return len(seen) + LIMIT
"""


@pytest.mark.slow
def test_script_needs_no_main_guard_and_each_attempt_loads_a_new_copy(write_file, run_python):
    write_file(HELPERS_SOURCE, "helpers.py")
    script = """
        import dataclasses, functools, os, helpers
        from mapfold import Job

        @dataclasses.dataclass
        class CallCounts:
            global_count: int
            module_count: int

        @functools.cache
        def compute_fibonacci(index):
            return index if index < 2 else compute_fibonacci(index - 1) + compute_fibonacci(index - 2)

        call_count = 0
        helpers.LIMIT = 100

        def mapper(offset, line):
            global call_count
            call_count += 1
            print("from print")
            os.system("echo from a child")
            yield compute_fibonacci(50), CallCounts(call_count, helpers.record_line(line))

        job = Job(mapper=mapper, conf={"mapfold.workers": 1})
        for _ in range(2):
            assert list(job.run(["a", "a", "a"]).read()) == [(12586269025, CallCounts(1, 101))] * 3
        print("done")
    """
    write_file("one line", "a")
    process = run_python(script=script)
    assert process.stdout == "done\n", process.stderr
    assert process.stderr.count("from print\n") == process.stderr.count("from a child") == 6


@pytest.mark.slow
def test_a_module_may_run_its_job_at_import_time(write_file, run_python):
    source = """
        from mapfold import Job
        def mapper(offset, line): yield line, 1
        print(list(Job(mapper=mapper, conf={"mapfold.workers": 1}).run("a").read()))
    """
    write_file(textwrap.dedent(source), "myjob.py")
    write_file("x", "a")
    assert run_python("-c", "import myjob").stdout == "[('x', 1)]\n"


@pytest.mark.slow
def test_a_traceback_shows_a_notebook_cells_source(write_file, run_python):
    script = """
        import linecache
        from mapfold import Job
        cell = "def mapper(offset, line):\\n    yield line, 1 / offset\\n"
        linecache.cache["<cell 1>"] = (len(cell), None, cell.splitlines(True), "<cell 1>")
        exec(compile(cell, "<cell 1>", "exec"))
        Job(mapper=mapper, conf={"mapfold.workers": 1, "mapreduce.map.maxattempts": 1}).run("script.py")
    """
    assert '"<cell 1>", line 2, in mapper\n    yield line, 1 / offset' in run_python(script=script).stderr


@pytest.mark.slow
def test_output_does_not_depend_on_the_hash_seed(write_file, run_python):
    script = """
        from mapfold import Job
        KNOWN_WORDS = set(map(str, range(100)))
        mapper = lambda _, line: (((len(word), None), word) for word in [*set(line.split()), *KNOWN_WORDS])
        print(list(Job(mapper=mapper, reducers=3).run("in.txt").read()))
    """
    write_file(" ".join(map(str, range(90, 110))))
    first_stdout, second_stdout = (
        run_python(script=script, env=os.environ | {"PYTHONHASHSEED": seed}).stdout for seed in "12"
    )
    assert "'99'" in first_stdout
    assert first_stdout == second_stdout


@pytest.mark.slow
def test_stateful_reducer_runs_as_one_task_and_the_summary_reports_the_reason(inline_backend, capsys):
    numbers = iter(range(300))

    def number_keys(key, values):
        yield key, next(numbers)

    pairs = [(key, None) for key in range(300)]
    assert run_and_read(pairs, reducer=number_keys, conf=TINY_BUDGET) == [(key, key) for key in range(300)]
    assert "one reduce task, because the reducer can keep state between keys in numbers" in capsys.readouterr().err
    assert run_on_pairs(pairs, reducer=number_keys, reducers="auto", conf=TINY_BUDGET).steps[0].reduces > 1


SETTINGS_SOURCE = """
import argparse, collections, threading, mapfold

TABLE, ARGS, HOOKS = collections.defaultdict(int), argparse.Namespace(n=0), []
LOCK, MISSING = threading.Lock(), object()

class ScalingMapper(mapfold.Mapper):
    scale = 0

    def map(self, key, value, context, default=MISSING):
        with LOCK:
            yield default is MISSING, (TABLE["a"], ARGS.n, [hook() for hook in HOOKS], self.scale)
"""


@pytest.mark.slow
def test_module_variables_assigned_in_the_driver_are_copied_to_workers(write_file, run_python):
    write_file(SETTINGS_SOURCE, "lib.py")
    script = """
        import lib, mapfold
        lib.TABLE["a"], lib.ARGS.n, lib.ScalingMapper.scale = 1, 2, 4
        lib.HOOKS.append(lambda: 3)
        job = mapfold.Job(mapper=lib.ScalingMapper, conf={"mapfold.workers": 1})
        print(list(job.run(mapfold.Input(values="x")).read()))
    """
    assert run_python(script=script).stdout == "[(True, (1, 2, [3], 4))]\n"


@pytest.mark.slow
def test_process_state_does_not_leak_between_attempts():
    class StateLeakingMapper(mapfold.Mapper):
        def map(self, key, value, context):
            context.write(
                key, (hasattr(StateLeakingMapper, "seen"), "SEEN" in os.environ, decimal.getcontext().prec == 3)
            )
            StateLeakingMapper.seen = True
            os.environ["SEEN"] = "yes"
            decimal.getcontext().prec = 3

    result = mapfold.Job(mapper=StateLeakingMapper, conf={"mapfold.workers": 1}).run(mapfold.Input(values="ab"))
    assert result.steps[0].maps == 2
    assert [value for _, value in result.read()] == [(False, False, False)] * 2


@pytest.mark.slow
def test_module_edited_during_a_job_is_imported_from_the_snapshot(write_file, run_python):
    write_file("def rate(): return 1", "rates.py")
    script = """
        import pathlib, typing, mapfold, rates

        class RateRecord(typing.NamedTuple):
            rate: int

        def mapper(key, value):
            yield key, RateRecord(rates.rate())
            pathlib.Path("rates.py").write_text("def rate(): return 100")

        print(dict(mapfold.Job(mapper=mapper, conf={"mapfold.workers": 1}).run(mapfold.Input(values="ab")).read()))
    """
    assert run_python(script=script).stdout == "{0: RateRecord(rate=1), 1: RateRecord(rate=1)}\n"
