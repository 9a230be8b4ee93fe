"""A resumed run reuses exactly the results that are still valid."""

import json
import os
import shutil
from dataclasses import dataclass

import pytest

import mapfold
from helpers import SPLIT_SIZE, TASK_COUNTERS, read_parts, sum_counts, tokenize_line
from mapfold import Input, Job, JobFailed
from mapfold.history import run_records
from mapfold.udf.fingerprint import compute_fingerprint

CONF = {SPLIT_SIZE: 6, "mapfold.workers": 1}
TEXT = "a b c\nb c d\nc d e\n"
COUNTS = [("a", "1"), ("b", "2"), ("c", "3"), ("d", "2"), ("e", "1")]


def raise_error(word, counts):
    raise RuntimeError("injected failure")


def fail_until_exists(marker_path, function, should_fail=lambda key, value: True):
    """Wrap `function` to raise until `marker_path` exists. Creating that file changes no fingerprint."""

    def call_or_raise(key, value):
        if should_fail(key, value) and not marker_path.exists():
            raise RuntimeError(f"{marker_path} does not exist")
        return function(key, value)

    return call_or_raise


def run_expecting_failure(job, *args, **options):
    """Run `job` with `args` and `options`, and return the `JobFailed` that it must raise."""
    with pytest.raises(JobFailed) as exc_info:
        job.run(*args, **options)
    return exc_info.value


def get_reused_counts(result):
    """Return the number of reused maps and reduces for each step of `result`."""
    return [(step.reused_maps, step.reused_reduces) for step in result.steps]


@pytest.mark.slow
def test_a_fixed_reducer_reuses_the_maps_despite_different_workers_and_memory(
    inline_backend, write_file, tmp_path, isolated_scratch_directory, capsys
):
    input_path = write_file(TEXT)
    output_directory = tmp_path / "out"
    assert "--resume" in str(
        run_expecting_failure(Job(mapper=tokenize_line, reducer=raise_error, conf=CONF), input_path, output_directory)
    )
    conf = CONF | {"mapfold.workers": 3, "mapfold.memory": "1m", "mapreduce.output.textoutputformat.separator": ","}
    result = Job(mapper=tokenize_line, reducer=sum_counts, conf=conf).run(input_path, output_directory, resume=True)
    assert (list(result.read()), get_reused_counts(result)) == (COUNTS, [(3, 0)])
    assert result.counters[TASK_COUNTERS]["MAP_INPUT_RECORDS"] == 3
    assert "reused 3 maps and 0 reduces" in capsys.readouterr().err
    assert not os.listdir(isolated_scratch_directory)


@pytest.mark.slow
def test_finished_reduces_are_reused_across_several_failures(inline_backend, write_file, tmp_path):
    input_path = write_file(TEXT)
    output_directory = tmp_path / "out"
    first_marker = tmp_path / "first"
    second_marker = tmp_path / "second"

    def make_partition_predicate(partition):
        return lambda *_: mapfold.context().task_id == f"r-0000{partition}"

    job = Job(
        mapper=tokenize_line,
        reducer=fail_until_exists(
            first_marker,
            fail_until_exists(second_marker, sum_counts, make_partition_predicate(2)),
            make_partition_predicate(1),
        ),
        reducers=3,
        conf=CONF,
    )
    for marker_path in (first_marker, second_marker):
        run_expecting_failure(job, input_path, output_directory, resume=True)
        marker_path.touch()
    result = job.run(input_path, output_directory, resume=True)
    Job(mapper=tokenize_line, reducer=sum_counts, reducers=3).run(input_path, tmp_path / "clean")
    assert (read_parts(output_directory), get_reused_counts(result)) == (read_parts(tmp_path / "clean"), [(3, 2)])
    assert not list(tmp_path.glob(".mapfold*"))


@pytest.mark.slow
def test_a_map_only_job_reuses_its_parts_unless_they_are_corrupt(inline_backend, write_file, tmp_path):
    input_path = write_file("x y z\n" + TEXT)
    output_directory = tmp_path / "out"
    marker_path = tmp_path / "marker"
    job = Job(mapper=fail_until_exists(marker_path, tokenize_line, lambda _, line: "e" in line), reducers=0, conf=CONF)
    run_expecting_failure(job, input_path, output_directory)
    next(tmp_path.glob(".mapfold*/*/part-m-00000")).write_text("cut")
    marker_path.touch()
    result = job.run(input_path, output_directory, resume=True)
    assert ([word for word, _ in result.read()], get_reused_counts(result)) == (list("xyzabcbcdcde"), [(1, 0)])


@pytest.mark.slow
@pytest.mark.parametrize(
    "change", ["none", "no resume", "mapper", "input", "time", "setting", "reducers", "file", "scratch"]
)
def test_maps_are_rerun_after_a_relevant_change(
    inline_backend, write_file, tmp_path, isolated_scratch_directory, change
):
    input_path = write_file(TEXT)
    shipped_file = write_file("1", "shipped")
    output_directory = tmp_path / "out"
    conf = CONF | {"join.key": "a", "mapreduce.job.cache.files": shipped_file}
    job_options = {"mapper": tokenize_line}
    run_expecting_failure(Job(**job_options, reducer=raise_error, conf=conf), input_path, output_directory)
    if change == "input":
        write_file(TEXT.replace("e", "f"))
    elif change == "time":
        os.utime(input_path, (1, 1))
    elif change == "file":
        write_file("2", "shipped")
    elif change == "scratch":
        shutil.rmtree(next(isolated_scratch_directory.iterdir()))
    elif change == "setting":
        conf["join.key"] = "b"
    elif change == "mapper":
        job_options["mapper"] = lambda *pair: tokenize_line(*pair)
    elif change == "reducers":
        job_options["reducers"] = 2
    result = Job(**job_options, reducer=sum_counts, conf=conf).run(
        input_path, output_directory, resume=change != "no resume"
    )
    assert get_reused_counts(result) == [(3 if change == "none" else 0, 0)]
    assert len(list(result.read())) == 5


def test_records_from_memory_are_read_again_and_the_error_has_no_resume_hint(inline_backend, tmp_path):
    assert "--resume" not in str(
        run_expecting_failure(Job(mapper=tokenize_line, reducer=raise_error), Input(values=["a"]), tmp_path / "out")
    )
    assert list(
        Job(mapper=tokenize_line, reducer=sum_counts).run(Input(values=["b"]), tmp_path / "out", resume=True).read()
    ) == [("b", "1")]


@pytest.mark.slow
def test_a_chain_resumes_after_its_finished_steps_and_their_values_keep_their_class(
    inline_backend, write_file, tmp_path
):
    def make_chain(final_reducer):
        @dataclass
        class WordCount:
            number: int

        count_job = Job(
            name="count", mapper=tokenize_line, reducer=lambda word, counts: [(word, WordCount(len(counts)))], conf=CONF
        )
        check_job = Job(
            name="last",
            reducer=lambda word, counts: final_reducer(
                word, [count.number for count in counts if isinstance(count, WordCount)]
            ),
        )
        return count_job.then(Job(name="same", reducers=0)).then(check_job)

    input_path = write_file(TEXT)
    for _ in range(2):
        assert "step 3" in str(run_expecting_failure(make_chain(raise_error), input_path, resume=True))
    result = make_chain(sum_counts).run(input_path, resume=True)
    assert list(result.read()) == [(word, int(count)) for word, count in COUNTS]
    assert get_reused_counts(result) == [(3, 1), (1, 0), (1, 0)]
    assert result.steps[0].counters[TASK_COUNTERS]["MAP_INPUT_RECORDS"] == 3


@pytest.mark.slow
def test_a_change_to_a_previous_step_reruns_subsequent_steps(inline_backend, write_file, tmp_path):
    input_path = write_file(TEXT)
    output_directory = tmp_path / "out"
    run_expecting_failure(
        Job(mapper=tokenize_line, reducer=sum_counts).then(Job(reducer=raise_error)), input_path, output_directory
    )
    result = (
        Job(mapper=tokenize_line, reducer=lambda word, _: [(word, 7)])
        .then(Job(reducer=sum_counts))
        .run(input_path, output_directory, resume=True)
    )
    assert ({count for _, count in result.read()}, get_reused_counts(result)) == ({"7"}, [(0, 0), (0, 0)])


@pytest.mark.slow
def test_failed_runs_are_pruned(inline_backend, write_file, tmp_path, isolated_scratch_directory):
    input_path = write_file(TEXT)
    for _ in range(run_records.MAX_RUNS_PER_OUTPUT + 3):
        run_expecting_failure(Job(mapper=tokenize_line, reducer=raise_error), input_path, tmp_path / "out")
    assert len(os.listdir(isolated_scratch_directory)) == run_records.MAX_RUNS_PER_OUTPUT + 1


LIBRARY = """
{comment}
FACTOR = {factor}

def scale_number(number):
    return number * FACTOR

def reducer(key, values):
    yield key, {reduction}
"""
SCRIPT = """
    import lib, mapfold
    parser = mapfold.argument_parser()
    parser.add_argument("--add", type=int, default=0)
    args = parser.parse_args()

    class LengthMapper(mapfold.Mapper):
        def map(self, offset, line, context):
            context.write("all", lib.scale_number(len(line)) + args.add)

    mapfold.Job(mapper=LengthMapper, reducer=lib.reducer).main(args)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("factor", "reused_map_count", "expected_sum"), [(2, 1, "30"), (30, 0, "450")])
def test_a_new_process_reruns_maps_only_if_code_that_the_mapper_references_has_changed(
    write_file, tmp_path, run_python, factor, reused_map_count, expected_sum
):
    write_file(TEXT)
    write_file(LIBRARY.format(comment="", factor=2, reduction="1 / 0"), "lib.py")
    assert run_python("in.txt", "out", script=SCRIPT).returncode == 1
    write_file(LIBRARY.format(comment="# Fixed.\n\n", factor=factor, reduction="sum(values)"), "lib.py")
    process = run_python("in.txt", "out", "--resume", "--json", "-Dmapfold.workers=1", script="\n\n" + SCRIPT)
    assert json.loads(process.stdout)["steps"][0]["reused_maps"] == reused_map_count
    assert read_parts(tmp_path / "out") == {"part-r-00000": f"all\t{expected_sum}\n".encode()}


@pytest.mark.parametrize(
    ("source", "old_value", "new_value"),
    [
        ("def f(k, v): return {}", "1", "1.0"),
        ("def f(k, v, n={}): return n", "1", "2"),
        ("T = {{'a': [lambda: {}]}}\ndef f(k, v): return T", "1", "2"),
        ("T = [*range(500), {}]\ndef f(k, v): return T", "1", "2"),
        ("import re\nP = re.compile({!r})\ndef f(k, v): return P", "a", "b"),
        ("import numpy\nA = numpy.arange({})\ndef f(k, v): return A", "3", "4"),
        ("import functools\n@functools.cache\ndef g(): return {}\nf = functools.partial(g)", "1", "2"),
        ("class B:\n  @property\n  def p(self): return {}\nclass C(B): pass\nf = C()", "1", "2"),
        ("import dataclasses\n@dataclasses.dataclass\nclass C:\n  n: int\nf = C({})", "1", "2"),
        ("import enum\nclass E(enum.Enum):\n  A = {}\ndef f(k, v): return E.A", "1", "2"),
        ("import os\nos.environ['N'] = {!r}\ndef f(k, v): return os.environ['N']", "1", "2"),
        ("import os\nos.environ['N'] = {!r}\ndef g(n): return os.getenv(n)\ndef f(k, v): return g('N')", "1", "2"),
        ("import types\nT = types.MappingProxyType({{1: {}}})\ndef f(k, v): return T", "1", "2"),
        ("import dataclasses\n@dataclasses.dataclass\nclass f:\n  n: {}", "str", "float"),
        ("import argparse\nA = argparse.Namespace(json={})\ndef f(k, v): return A.json", "True", "False"),
        ("from math import {} as g\ndef f(k, v): return g(k)", "sin", "cos"),
    ],
)
def test_a_fingerprint_covers_referenced_objects(source, old_value, new_value, monkeypatch):
    def fingerprint_source(value, padding=""):
        namespace = {"__name__": "__main__"}
        exec(padding + source.format(value), namespace)
        return compute_fingerprint(namespace["f"])

    monkeypatch.setenv("N", "")
    assert (
        fingerprint_source(old_value)
        == fingerprint_source(old_value, "\n# Moved down.\n")
        != fingerprint_source(new_value)
    )


@pytest.mark.parametrize(
    ("mapper_source", "rates_source"),
    [
        ("import rates\ndef f(k, v): return getattr(rates, 'RATE')", "RATE = {}"),
        pytest.param("def f(k, v):\n  import helper", "RATE = {}", marks=pytest.mark.slow),
        pytest.param(
            "import rates\ndef f(k, v): return rates.S",
            "import struct\nS = struct.Struct('{}h')",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_fingerprint_covers_entire_modules_for_dynamic_references(
    write_file, run_python, mapper_source, rates_source
):
    write_file("import rates", "helper.py")
    script = f"{mapper_source}\nfrom mapfold.udf.fingerprint import compute_fingerprint\nprint(compute_fingerprint(f))"
    digests = []
    for value in (1, 1, 22):
        write_file(rates_source.format(value), "rates.py")
        digests.append(run_python(script=script, check=True).stdout)
    assert digests[0] == digests[1] != digests[2]


def test_the_staging_directory_is_deleted_even_if_the_scratch_directory_is_missing(
    inline_backend, write_file, tmp_path, isolated_scratch_directory
):
    input_path = write_file(TEXT)
    output_directory = tmp_path / "out"
    run_expecting_failure(
        Job(
            mapper=fail_until_exists(tmp_path / "marker", tokenize_line, lambda _, line: "e" in line),
            reducers=0,
            conf=CONF,
        ),
        input_path,
        output_directory,
    )
    assert list(tmp_path.glob(".mapfold*"))
    shutil.rmtree(next(isolated_scratch_directory.iterdir()))
    Job(mapper=tokenize_line).run(input_path, output_directory)
    assert not list(tmp_path.glob(".mapfold*"))


@pytest.mark.slow
def test_a_later_step_resumes_in_the_middle_of_its_maps(inline_backend, write_file, tmp_path):
    input_path = write_file(TEXT)
    output_directory = tmp_path / "out"
    marker_path = tmp_path / "marker"
    last_mapper = fail_until_exists(
        marker_path, lambda *pair: [pair], lambda *_: mapfold.context().task_id == "m-00001"
    )
    chain = Job(mapper=tokenize_line, reducer=sum_counts, reducers=2).then(
        Job(mapper=last_mapper, conf={"mapfold.workers": 1})
    )
    run_expecting_failure(chain, input_path, output_directory)
    marker_path.touch()
    result = chain.run(input_path, output_directory, resume=True)
    assert (list(result.read()), get_reused_counts(result)) == (COUNTS, [(1, 2), (1, 0)])


@pytest.mark.slow
def test_a_fingerprint_does_not_depend_on_which_public_names_have_been_used(run_python):
    script = """
        import mapfold
        from mapfold.udf.fingerprint import compute_fingerprint

        initial_fingerprint = compute_fingerprint(mapfold)
        from mapfold import *
        assert compute_fingerprint(mapfold) == initial_fingerprint
    """
    process = run_python(script=script)
    assert process.returncode == 0, process.stderr
