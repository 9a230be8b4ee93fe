"""Different keys and names never share a directory or a file."""

import os
import unicodedata
from datetime import date

import pytest

from mapfold import ByKeyOutputFormat, Input, Job, JobFailed, context
from mapfold.commit import output_names

pytestmark = pytest.mark.usefixtures("inline_backend")


def write_keys(keys, output_directory, task_count=1, **options):
    job = Job(
        mapper=lambda index, task_keys: [(key, "v") for key in task_keys],
        output_format=ByKeyOutputFormat(**options),
        reducers=0,
    )
    result = job.run([Input(values=[keys[index::task_count]]) for index in range(task_count)], output_directory)
    assert result.steps[0].maps == task_count
    return sorted(name for name in os.listdir(output_directory) if name != "_SUCCESS")


def test_none_and_its_text_have_separate_directories(tmp_path):
    assert write_keys([None, "None", "%None"], tmp_path / "out") == ["%25None", "%None", "None"]


@pytest.mark.parametrize(
    ("keys", "task_count", "options"),
    [
        ([1, "1"], 1, {}),
        ([1, "1"], 2, {}),
        ([b"a", "a"], 2, {}),
        ([("a",), "a"], 1, {}),
        ([("a", True), ("a", "True")], 1, {}),
        ([date(2024, 1, 2), "2024-01-02"], 2, {"folder": "day"}),
    ],
)
def test_keys_of_different_types_with_equal_text_fail_the_job(tmp_path, keys, task_count, options):
    with pytest.raises(JobFailed, match=r"keys of the types .* would share the directory"):
        write_keys(keys, tmp_path / "out", task_count, **options)
    assert not (tmp_path / "out").exists()


def test_custom_directory_function_may_merge_keys(tmp_path):
    assert write_keys([1, "1"], tmp_path / "out", 2, folder=str) == ["1"]


@pytest.fixture
def case_insensitive_file_system(monkeypatch):
    """Simulate a file system that ignores case and Unicode normalization, as on macOS."""

    def is_same_name(directory, *names):
        return len({unicodedata.normalize("NFD", name).lower() for name in names}) == 1

    monkeypatch.setattr(output_names, "is_same_name", is_same_name)


@pytest.mark.parametrize("task_count", [1, 2])
@pytest.mark.parametrize("keys", [["Paris", "paris"], ["\xe9", "e\u0301"], ["A/x", "a/y"]], ids=ascii)
def test_names_that_the_file_system_equates_fail_the_job(case_insensitive_file_system, tmp_path, keys, task_count):
    with pytest.raises(JobFailed, match="are the same to the file system"):
        write_keys(keys, tmp_path / "out", task_count, folder=str)


@pytest.mark.parametrize("names", [["Paris", "paris"], ["PART"]])
def test_named_outputs_that_the_file_system_equates_fail_the_job(case_insensitive_file_system, tmp_path, names):
    def write_outputs(index, value):
        for name in names:
            context().output(name).write(index, value)

    job = Job(mapper=write_outputs, reducers=0)
    with pytest.raises(JobFailed, match="are the same to the file system"):
        job.run(Input(values=["v"]), tmp_path / "out")


def test_case_sensitive_file_system_accepts_names_that_differ_in_case(tmp_path):
    assert output_names.is_same_name(tmp_path, "Paris", "Paris")
    if (tmp_path.parent / tmp_path.name.upper()).exists():
        pytest.skip("the file system ignores case")
    assert write_keys(["Paris", "paris"], tmp_path / "out", 2) == ["Paris", "paris"]
