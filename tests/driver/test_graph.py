"""The driver runs a graph: branches, several outputs, row limits, and the recomputation of lost intermediates."""

import os
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

import mapfold
from graph_helpers import list_executed_steps, make_step
from helpers import SPLIT_SIZE, TASK_COUNTERS, sum_counts, tokenize_line
from inline_backend import InlineBackend
from mapfold import Input, Job, JobFailed
from mapfold.api.graph_runner import run_graph
from mapfold.cli.job.command import main as run_job_command
from mapfold.driver.handle import JobHandle
from mapfold.plan.graph import JobGraph, StepInput

COUNTS = [("a", 1), ("b", 2), ("c", 1)]


def raise_error(key, values):
    raise RuntimeError("injected failure")


def collect_values(key, values):
    yield key, list(values)


def make_diamond(input_path, directory, last_reducer=collect_values):
    """Return a graph whose first step feeds an output and two branches, which merge into a second output."""
    return JobGraph(
        [
            make_step(Job(mapper=tokenize_line, reducer=sum_counts, name="count"), Input(input_path)),
            make_step(Job(reducers=0, name="copy"), 0, output=str(directory / "counts")),
            make_step(Job(mapper=lambda word, count: [(word, -count)], reducers=0, name="negate"), 0),
            make_step(
                Job(reducer=last_reducer, name="merge"),
                2,
                StepInput(Input(pairs=[("a", 7)])),
                StepInput(0, mapper=lambda word, count: [(word, 10 * count)]),
                output=str(directory / "merged"),
                hashes_memory_inputs=True,
            ),
        ]
    )


def test_a_failed_graph_commits_no_output_and_resumes_at_the_fixed_step(
    inline_backend, write_file, tmp_path, isolated_scratch_directory
):
    input_path = write_file("a b\nb c\n")
    directory = tmp_path / "results"
    with pytest.raises(JobFailed, match=r"(?s)step 4 \(merge\) failed.*--resume"):
        run_graph(make_diamond(input_path, directory, raise_error))
    assert not list(directory.glob("[!.]*"))
    results = run_graph(make_diamond(input_path, directory), resume=True)
    assert list(results[1].read()) == [(word, str(count)) for word, count in COUNTS]
    assert dict(results[3].read()) == {"a": "[-1, 7, 10]", "b": "[-2, 20]", "c": "[-1, 10]"}
    assert list_executed_steps(results[3]) == ["merge"]
    assert (sorted(os.listdir(directory)), os.listdir(isolated_scratch_directory)) == (["counts", "merged"], [])


@pytest.mark.slow
def test_the_report_of_a_failed_run_draws_its_graph(inline_backend, write_file, tmp_path):
    with pytest.raises(JobFailed):
        run_graph(make_diamond(write_file("a"), tmp_path, raise_error))
    run_job_command(["report", "-o", str(tmp_path / "report.html")])
    image = ElementTree.fromstring(re.search("<svg.*?</svg>", (tmp_path / "report.html").read_text("utf-8"))[0])
    assert [(node.get("class"), node.findtext("text")) for node in image.iter("g")] == [
        ("is-succeeded", "1. count"),
        ("is-killed", "2. copy"),
        ("is-succeeded", "3. negate"),
        ("is-failed current", "4. merge"),
    ]
    assert len(image.findall("path")) == 4


@pytest.mark.slow
def test_a_resume_replaces_an_output_that_was_committed_before_another_commit_failed(
    inline_backend, write_file, tmp_path, monkeypatch
):
    input_path = write_file("a b\nb c\n")
    original_rename = os.rename

    def rename_unless_merged(source, target, **options):
        if Path(target).name == "merged":
            raise PermissionError("injected failure")
        original_rename(source, target, **options)

    with monkeypatch.context() as patch, pytest.raises(JobFailed, match=r"committed before the failure: \S+counts"):
        patch.setattr(os, "rename", rename_unless_merged)
        run_graph(make_diamond(input_path, tmp_path))
    with pytest.raises(FileExistsError, match="counts already exists"):
        run_graph(make_diamond(input_path, tmp_path))
    results = run_graph(make_diamond(input_path, tmp_path), resume=True)
    assert (len(list(results[1].read())), len(list(results[3].read()))) == (3, 3)
    assert "count" not in list_executed_steps(results[3])


@pytest.mark.parametrize(
    ("second_output", "message"),
    [
        ("first/", "two steps write to"),
        ("first/inner", "is inside the output"),
        ("data/out", "which another step reads"),
        ("other.txt", "already exists"),
    ],
)
def test_conflicting_outputs_are_refused_before_any_task(
    inline_backend, write_file, tmp_path, isolated_scratch_directory, second_output, message
):
    write_file("a", "data/in.txt")
    steps = [
        make_step(Job(mapper=raise_error), Input(tmp_path / "data"), output=f"{tmp_path}/first"),
        make_step(None, Input(write_file("b", "other.txt")), output=f"{tmp_path}/{second_output}", overwrite=True),
    ]
    with pytest.raises((ValueError, FileExistsError), match=message):
        run_graph(JobGraph(steps))
    assert not [*tmp_path.glob("first"), *tmp_path.glob(".mapfold*"), *isolated_scratch_directory.glob("*")]


def test_steps_share_the_slots_and_an_intermediate_lives_until_its_last_consumer(
    inline_backend, write_file, isolated_scratch_directory
):
    class CountingBackend(InlineBackend):
        """Records the job of each launch, and the number of intermediates that exist then."""

        def launch(self, spec):
            stored_counts.append(len(list(isolated_scratch_directory.glob("*/*-output"))))
            launched_jobs.append(spec.job_directory.name)
            super().launch(spec)

    stored_counts = []
    launched_jobs = []
    conf = {"mapfold.workers": 2}
    sources = [[Input(write_file("a"))], [Input(write_file("b", "b.txt"))], [0], [2, 1], [3]]
    graph = JobGraph([make_step(Job(reducers=0, conf=conf), *step_sources) for step_sources in sources])
    handle = JobHandle(graph, backend_factory=CountingBackend)
    assert list(handle.wait().read()) == [(0, "a"), (0, "b")]
    assert list(dict.fromkeys(launched_jobs)) == handle.job_ids
    assert stored_counts == [0, 0, 1, 2, 2, 1, 1]  # The second step starts before the first has finished.


@pytest.mark.parametrize("fault", ["deleted", "corrupt"])
def test_a_lost_intermediate_is_recomputed_with_everything_that_was_derived_from_it(
    inline_backend, write_file, tmp_path, isolated_scratch_directory, fault
):
    def damage_first_output(key, value):
        if not (tmp_path / "damaged").exists():
            (tmp_path / "damaged").touch()
            path = min(isolated_scratch_directory.glob("*/*-output/part-*"))
            content = path.read_bytes()
            path.unlink()
            if fault == "corrupt":
                path.write_bytes(content[:100] + bytes([content[100] ^ 1]) + content[101:])
        yield key, value

    conf = {"mapfold.workers": 1}
    steps = [
        make_step(Job(mapper=lambda *_: [("id", os.urandom(8).hex())], conf=conf), Input(write_file("a"))),
        make_step(Job(reducer=lambda key, values: damage_first_output(key, values[0]), conf=conf), 0),
        make_step(Job(reducer=lambda key, values: [(len(values), len(set(values)))], conf=conf), 0, 1),
    ]
    [result] = run_graph(JobGraph(steps)).values()
    assert list(result.read()) == [(2, 1)]
    assert result.counters[TASK_COUNTERS]["MAP_INPUT_RECORDS"] == 4


def test_a_row_limit_reads_only_leading_splits_and_ignores_later_errors(inline_backend, write_file):
    def keep_odd_numbers(offset, line):
        if int(line) > 15:
            raise RuntimeError("injected failure")
        if int(line) % 2:
            yield None, int(line)

    def run_with_limit(row_limit):
        job = Job(mapper=keep_odd_numbers, reducers=0, conf={SPLIT_SIZE: 12, "mapfold.workers": 4})
        steps = [make_step(job, Input(input_path), row_limit=row_limit, is_retained=True), make_step(None, 0)]
        return run_graph(JobGraph(steps))

    input_path = write_file("".join(f"{number}\n" for number in range(10, 99)).replace("10\n", "9\n", 1))
    for row_limit in 0, 1, 4:
        results = run_with_limit(row_limit)
        for result in results.values():
            assert [number for _, number in result.read()] == [9, 11, 13, 15][:row_limit]
    with pytest.raises(JobFailed, match="injected failure"):
        run_with_limit(20)


@pytest.mark.parametrize("mapper", [None, lambda offset, line: [(offset, line)] if offset < 15 else 1 / 0])
def test_a_row_limit_stops_inside_a_large_split(inline_backend, write_file, mapper):
    graph = JobGraph([make_step(Job(mapper=mapper, reducers=0), Input(write_file("line\n" * 150_000)), row_limit=3)])
    [result] = run_graph(graph).values()
    assert list(result.read()) == [(0, "line"), (5, "line"), (10, "line")]
    assert result.counters[TASK_COUNTERS]["MAP_INPUT_RECORDS"] < 10_000


def test_each_input_has_its_own_settings(inline_backend, write_file):
    path = write_file("a;b,c")
    inputs = [StepInput(Input(path), conf={"textinputformat.record.delimiter": delimiter}) for delimiter in ";,"]
    [result] = run_graph(JobGraph([make_step(None, *inputs)])).values()
    assert [value for _, value in result.read()] == ["a", "b,c", "a;b", "c"]


@pytest.mark.slow
def test_the_runs_in_a_warm_workers_block_share_a_cluster_backend(inline_backend, monkeypatch, write_file, tmp_path):
    class RecordingCluster(InlineBackend):
        """Implements `RetainingBackend` for a cluster that shares the driver's file system."""

        def __init__(self, conf, report):
            super().__init__(conf, report)
            calls.append("start")

        def close(self):
            calls.append("close")

        def mark_succeeded(self):
            calls.append("succeed")

        def ignore_call(self, argument):
            pass

        apply_resource_defaults = request_workers = release_job = release_output = download_files = ignore_call

    calls = []
    monkeypatch.setattr("mapfold.driver.handle.start_backend", RecordingCluster)
    shared_directory = tmp_path / "shared"
    conf = {"mapreduce.framework.name": "ray", "mapfold.scratch.dir": shared_directory}
    with mapfold.warm_workers():
        result = Job(mapper=tokenize_line, conf=conf).run(write_file("a b\nb c\n"))
        assert len(list(shared_directory.glob("*/*-output/part-*"))) == 1
        result = Job(conf=conf).then(Job(reducer=sum_counts, conf=conf)).run(result)
        assert (list(result.read()), calls) == (COUNTS, ["start"])
    assert calls == ["start", "succeed", "close"]
