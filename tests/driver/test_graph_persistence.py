"""A persisted step is reused exactly while its code and its inputs are unchanged."""

import os
from dataclasses import dataclass

import pytest

from graph_helpers import list_executed_steps, make_step
from helpers import sum_counts, tokenize_line
from mapfold import Input, Job
from mapfold.api.graph_runner import run_graph
from mapfold.plan.graph import JobGraph


def run_persisting_graph(source, directory, factor_path):
    """Count the words of `source`, persist them in `directory` as objects, and return the result of a third step."""

    @dataclass
    class Total:
        number: int

    def scale_count(word, count):
        yield word, Total(count * int(factor_path.read_text()))

    def unwrap_total(word, total):
        yield word, total.number if isinstance(total, Total) else None

    steps = [
        make_step(Job(mapper=tokenize_line, reducer=sum_counts, name="count"), source, hashes_memory_inputs=True),
        make_step(Job(mapper=scale_count, reducers=0, name="scale"), 0, persist_path=str(directory)),
        make_step(Job(mapper=unwrap_total, reducers=0, name="unwrap"), 1),
    ]
    result = run_graph(JobGraph(steps))[2]
    return dict(result.read()), list_executed_steps(result)


@pytest.mark.slow
def test_a_persisted_directory_is_reused_until_something_changes(inline_backend, write_file, tmp_path):
    directory = tmp_path / "cache"
    directory.mkdir()
    factor_path = write_file("1", "factor")
    all_steps = ["count", "scale", "unwrap"]

    def run_on_lines(*lines):
        return run_persisting_graph(Input(values=lines), directory, factor_path)

    assert run_on_lines("a a") == ({"a": 2}, all_steps)
    assert run_on_lines("a a") == ({"a": 2}, ["unwrap"])
    assert run_on_lines("a b") == ({"a": 1, "b": 1}, all_steps)
    write_file("10", "factor")
    assert run_on_lines("a b") == ({"a": 10, "b": 10}, all_steps)
    [part_path] = directory.glob("part-*")
    part_path.write_bytes(bytes(part_path.stat().st_size))
    assert run_on_lines("a b") == ({"a": 10, "b": 10}, all_steps)
    assert run_on_lines("a b") == ({"a": 10, "b": 10}, ["unwrap"])
    write_file("mine", "cache/notes.txt")
    with pytest.raises(FileExistsError, match="never replaced"):
        run_on_lines("c")
    assert {"notes.txt", part_path.name} <= set(os.listdir(directory))
    assert not list(tmp_path.glob(".mapfold*"))


def test_the_output_of_a_job_is_never_replaced_by_a_persisted_step(inline_backend, write_file, tmp_path):
    write_file("", "out/_SUCCESS")
    with pytest.raises(FileExistsError, match="never replaced"):
        run_persisting_graph(Input(write_file("a")), tmp_path / "out", None)
    assert os.listdir(tmp_path / "out") == ["_SUCCESS"]


def test_a_retained_step_has_the_key_that_it_has_inside_a_graph(inline_backend, write_file, tmp_path):
    def make_count_step():
        return make_step(Job(mapper=tokenize_line, reducer=sum_counts), Input(input_path), is_retained=True)

    def make_persisted_step(source):
        return make_step(Job(reducers=0, name="copy"), source, persist_path=str(tmp_path / "cache"))

    input_path = write_file("a a")
    counts = run_graph(JobGraph([make_count_step(), make_persisted_step(0)]))[0]
    [result] = run_graph(JobGraph([make_persisted_step(Input(counts))])).values()
    assert (list(result.read()), list_executed_steps(result)) == ([("a", 2)], [])
