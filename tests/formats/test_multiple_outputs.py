"""Named outputs, outputs partitioned by key, lazy outputs and side files."""

import os

import pyarrow as pa
import pytest

import mapfold
from helpers import read_parts
from mapfold import ByKeyOutputFormat, Input, Job, JobFailed, LazyOutputFormat

pytestmark = pytest.mark.usefixtures("inline_backend")


def read_text_tree(directory):
    return {path.relative_to(directory).as_posix(): path.read_text() for path in directory.rglob("*") if path.is_file()}


def route_word(index, word):
    if word.isalpha():
        yield word, 1
    else:
        mapfold.context().output("rejects").write(index, word)


def count_by_letter(word, counts):
    mapfold.context().output(f"letters/{word[0]}").write_batch(pa.array([word]), len(counts))
    yield word, len(counts)


def test_named_outputs_use_their_declared_formats(tmp_path):
    job = Job(mapper=route_word, reducer=count_by_letter, reducers=1, outputs={"rejects": "jsonl"})
    result = job.run(Input(values=["ab", "4\n", "b", "ab"]), tmp_path / "out")
    files = read_text_tree(tmp_path / "out")
    [rejects_file_name] = [name for name in files if name.startswith("rejects-m-0000")]
    assert files.keys() == {"_SUCCESS", "part-r-00000", rejects_file_name, "letters/a-r-00000", "letters/b-r-00000"}
    assert list(result.read("rejects")) == [(1, "4\n")]
    assert list(result.read("letters/a")) == [("ab", "2")]
    assert list(result.read()) == [("ab", "2"), ("b", "1")]


def test_named_outputs_preserve_types_and_order_without_output_path():
    result = Job(mapper=route_word, reducer=count_by_letter).run(Input(values=["1", "a", "22222222", "3"]))
    assert list(result.read("rejects")) == [(0, "1"), (2, "22222222"), (3, "3")]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["../escape", "/tmp/x", "a/../../b", "", "a//b", "_hidden", "a\\b", "part", 7, "x" * 300]
)
def test_hidden_and_escaping_output_names_are_rejected(tmp_path, name):
    with pytest.raises(JobFailed, match="cannot name an output"):
        Job(mapper=lambda *pair: mapfold.context().output(name).write(*pair)).run(Input(values="a"), tmp_path / "out")
    if name != "part":
        with pytest.raises(JobFailed, match="cannot name an output"):
            Job(output_format=ByKeyOutputFormat(folder=lambda key: name)).run(Input(values="a"), tmp_path / "out")
    assert not os.listdir(tmp_path)


def test_intermediate_step_cannot_write_named_outputs(tmp_path):
    with pytest.raises(JobFailed, match="only the last job of a chain"):
        Job(mapper=route_word).then(Job()).run(Input(values="1"), tmp_path / "out")


@pytest.mark.slow
def test_interleaved_keys_get_one_directory_and_file_each(tmp_path):
    def emit_interleaved_keys(*_):
        return ((f"../{number % 50}", number) for number in range(1000))

    job = Job(
        mapper=emit_interleaved_keys,
        reducers=0,
        output_format=ByKeyOutputFormat(drop_key=True),
        conf={"mapfold.memory": "200k"},
    )
    result = job.run(Input(values="x"), tmp_path / "out")
    expected_files = {
        f"%2E.%2F{key}/part-m-00000": "".join(f"{number}\n" for number in range(key, 1000, 50)) for key in range(50)
    }
    assert read_text_tree(tmp_path / "out") == {"_SUCCESS": "", **expected_files}
    assert sorted(int(line) for line, _ in result.read()) == list(range(1000))


@pytest.mark.slow
def test_custom_function_selects_directory_names(tmp_path):
    by_year_format = ByKeyOutputFormat("text", lambda key: f"year={key[0]}")
    result = Job(output_format=by_year_format).run(Input(pairs=[((2021, "b"), 1), ((2020, "a"), 2)]), tmp_path / "out")
    assert read_text_tree(tmp_path / "out")["year=2020/part-r-00000"] == '[2020, "a"]\t2\n'
    assert [value for _, value in result.read()] == ["2", "1"]


@pytest.mark.slow
def test_lazy_format_omits_empty_parts_and_null_format_creates_no_output(tmp_path):
    result = Job(reducers=4, output_format=LazyOutputFormat("text")).run(Input(pairs={2: "a"}), tmp_path / "lazy")
    assert read_parts(tmp_path / "lazy") == {"part-r-00002": b"2\ta\n"}
    assert list(result.read()) == [("2", "a")]
    assert not list(Job(output_format="null").run(Input(values="a"), tmp_path / "null").read())
    assert not (tmp_path / "null").exists()


def test_unclosed_side_file_fails_the_job(tmp_path):
    open_files = []

    def leak_side_file(key, value):
        open_files.append(open(mapfold.context().work_folder / "side", "w"))  # noqa: SIM115

    with pytest.raises(JobFailed, match="side is still open"):
        Job(mapper=leak_side_file).run(Input(values="a"), tmp_path / "out")


def test_named_outputs_are_rejected_with_null_format(tmp_path):
    with pytest.raises(JobFailed, match="has no output directory"):
        Job(mapper=route_word, output_format="null", outputs={"rejects": "text"}).run(
            Input(values="1"), tmp_path / "out"
        )


@pytest.mark.parametrize("format_name", ["mapfile", "sequencefile", "jsonl"])
def test_partitioned_output_round_trips_in_any_format(tmp_path, format_name):
    pairs = [("a-r-00000", "1"), ("b", "2")]
    assert (
        list(Job(output_format=ByKeyOutputFormat(format_name)).run(Input(pairs=pairs), tmp_path / "out").read())
        == pairs
    )
