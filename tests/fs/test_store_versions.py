"""File versions on a real S3 server and a real HDFS."""

import os
import uuid
from pathlib import Path

import pytest

import mapfold
from helpers import SINGLE_ATTEMPT, SPLIT_SIZE
from mapfold import InputError, Job, JobFailed
from mapfold.fs.paths import parse_url
from mapfold.fs.registry import get_file_system

SERIAL_SPLITS = SINGLE_ATTEMPT | {SPLIT_SIZE: 8, "mapfold.workers": 1}


@pytest.fixture(params=[pytest.param("s3", marks=pytest.mark.servers), pytest.param("hdfs", marks=pytest.mark.cluster)])
def root_url(request, inline_backend):
    if request.param == "s3":
        assert os.environ["AWS_ENDPOINT_URL"] == os.environ["MAPFOLD_TEST_S3"]
    parent_url = "s3://mapfold" if request.param == "s3" else os.environ["MAPFOLD_TEST_HDFS"]
    url = f"{parent_url}/{uuid.uuid4().hex}"
    yield url
    get_file_system(url, {}).delete_directory(url)


def upload_text(url, content, directory):
    source = Path(directory, "upload")
    source.write_text(content)
    file_system = get_file_system(url, {})
    file_system.delete_file(url)
    file_system.upload(source, url)


def make_changing_mapper(change_input):
    def map_line(offset, line):
        if offset == 0:
            change_input()
        yield line, None

    return map_line


@pytest.mark.parametrize("content", ["new\n" * 6, "new\n" * 7, "old\n"], ids=["same size", "longer", "shorter"])
def test_a_replaced_input_fails_the_job_with_its_name(root_url, tmp_path, content):
    url = f"{root_url}/in.txt"
    upload_text(url, "old\n" * 6, tmp_path)
    mapper = make_changing_mapper(lambda: upload_text(url, content, tmp_path))
    with pytest.raises(JobFailed, match=f"the input {url} was "):
        Job(mapper=mapper, conf=SERIAL_SPLITS).run(url)


@pytest.mark.cluster
def test_an_append_on_hdfs_keeps_the_input_valid(inline_backend, tmp_path):
    from hdfs_native import Client

    url = f"{os.environ['MAPFOLD_TEST_HDFS']}/{uuid.uuid4().hex}.txt"
    upload_text(url, "old\n" * 6, tmp_path)

    def append_line():
        with Client(os.environ["MAPFOLD_TEST_HDFS"]).append(parse_url(url).path) as file:
            file.write(b"appended\n")

    result = Job(mapper=make_changing_mapper(append_line), conf=SERIAL_SPLITS).run(url)
    assert [line for line, _ in result.read()].count("old") == 6


@pytest.mark.parametrize("changed_name", [None, "in.txt", "rate.txt"])
def test_a_resume_reuses_maps_unless_a_remote_file_has_changed(root_url, tmp_path, changed_name):
    def read_rate(offset, line):
        with mapfold.open_file(f"{root_url}/rate.txt", {}) as file:
            yield line, file.read().decode()

    contents = {"in.txt": "old", "rate.txt": "old"}
    for name, content in contents.items():
        upload_text(f"{root_url}/{name}", content, tmp_path)
    with pytest.raises(JobFailed, match="ZeroDivisionError"):
        Job(mapper=read_rate, reducer=lambda key, values: 1 / 0).run(f"{root_url}/in.txt", tmp_path / "out")
    if changed_name is not None:
        contents[changed_name] = "new"
        upload_text(f"{root_url}/{changed_name}", "new", tmp_path)
    result = Job(mapper=read_rate).run(f"{root_url}/in.txt", tmp_path / "out", resume=True)
    assert list(result.read()) == [tuple(contents.values())]
    assert result.steps[0].reused_maps == (1 if changed_name is None else 0)


def test_an_overwritten_part_is_an_error_in_read(root_url, write_file, tmp_path):
    result = Job().run(write_file("a\n"), f"{root_url}/out")
    upload_text(f"{root_url}/out/part-r-00000", "0\tb\n", tmp_path)
    with pytest.raises(InputError, match="part-r-00000 was "):
        list(result.read())
