"""Path resolution, listings, ranged reads and commits that need no server."""

import io
import os
import pickle
import sys
from functools import partial
from itertools import batched

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mapfold
from commit_assertions import NEW_FILES, OLD_FILES, check_overwrite_with_faults, check_resume, read_tree, stage_job
from helpers import SINGLE_ATTEMPT, ListInputFormat, read_parts, tokenize_line
from mapfold import ByKeyOutputFormat, FileCommitter, FileOutputFormat, Job, JobFailed, LazyOutputFormat
from mapfold.commit.file_committer import CommitStrategy
from mapfold.errors import InputError
from mapfold.fs import range_reader
from mapfold.fs.listing import list_inputs
from mapfold.fs.paths import find_first_inside, resolve_path
from mapfold.fs.s3 import build_client_options

RECURSIVE = {"mapreduce.input.fileinputformat.input.dir.recursive": "true"}
HDFS = {"fs.defaultFS": "hdfs://nn:8020"}

create_upload_committer = partial(FileCommitter, strategy=CommitStrategy.UPLOAD_AND_RENAME)


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("/logs/", "hdfs://nn:8020/logs"),
        ("a/../b c", "hdfs://nn:8020/user/ann/b c"),
        ("hdfs:///logs", "hdfs://nn:8020/logs"),
        ("hdfs:/logs", "hdfs://nn:8020/logs"),
        ("hdfs://other//logs", "hdfs://other/logs"),
        ("S3://bucket/50%25?#", "s3://bucket/50%25?#"),
        ("file:///a%20b", os.path.abspath("/a b")),
    ],
)
def test_paths_resolve_against_the_default_file_system(monkeypatch, name, path):
    monkeypatch.setenv("HADOOP_USER_NAME", "ann")
    assert resolve_path(name, HDFS) == path


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ftp://me:hush@localhost/a", "ftp:// is not a file system"),
        ("s3a://me:hush@bucket/a", "Keys belong in the settings"),
        ("s3a://me:hush/more@bucket/a", "Keys belong in the settings"),
        ("s3:///a", "bucket"),
        ("hdfs:///a", "set fs.defaultFS"),
    ],
)
def test_invalid_url_is_rejected_without_revealing_its_secret(name, message):
    with pytest.raises(ValueError, match=message) as exc_info:
        list_inputs([name], {})
    assert "hush" not in str(exc_info.value)


def test_missing_hdfs_extra_error_has_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "hdfs_native", None)
    monkeypatch.delitem(sys.modules, "mapfold.fs.hdfs", raising=False)
    with pytest.raises(ValueError, match=r"pip install 'mapfold\[hdfs\]'"):
        list_inputs(["hdfs://127.0.0.1:1/a"], {})


def test_s3_setting_precedence_is_bucket_then_job_then_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1/")
    conf = {"fs.s3a.endpoint": "127.0.0.1:2", "fs.s3a.bucket.own.endpoint": "s3.eu-west-2.amazonaws.com"}

    def get_endpoint_options(bucket, conf):
        return [build_client_options(bucket, conf)[name] for name in ("scheme", "endpoint_override", "region")]

    assert get_endpoint_options("any", {"fs.s3a.endpoint": " "}) == ["http", "127.0.0.1:1", "us-east-1"]
    assert get_endpoint_options("any", conf) == ["https", "127.0.0.1:2", "us-east-1"]
    assert get_endpoint_options("own", conf) == ["https", "s3.eu-west-2.amazonaws.com", "eu-west-2"]
    for invalid_conf in (
        {"fs.s3a.secret.key": "hush"},
        {"fs.s3a.endpoint": "me:hush@h"},
        {"fs.s3a.encryption.algorithm": "SSE-C"},
    ):
        with pytest.raises(ValueError) as exc_info:
            build_client_options("any", invalid_conf)
        assert "hush" not in str(exc_info.value)


def test_directories_are_listed_depth_first_by_name_with_any_thread_count(write_file, tmp_path):
    names = ["a/b/x", "a/b.txt", "a/c/y", "a.txt", *(f"d{number:02}/z" for number in range(40))]
    for name in [*names, "_hidden/x", "a/.hidden"]:
        write_file(name, name)
    for thread_count in "1", "8":
        conf = RECURSIVE | {"mapreduce.input.fileinputformat.list-status.num-threads": thread_count}
        assert list_inputs([tmp_path], conf) == [(str(tmp_path / name), len(name)) for name in names]


def test_broken_or_cyclic_symlink_is_an_error_unless_hidden(write_file, tmp_path):
    file = write_file("a")
    (tmp_path / ".#lock").symlink_to("missing")
    assert list_inputs([tmp_path, tmp_path / "*"], {}) == [(str(file), 1)] * 2
    for name in "loop", "other loop":
        (tmp_path / name).symlink_to(".")
    with pytest.raises(OSError, match="loop"):
        list_inputs([tmp_path], RECURSIVE)
    (tmp_path / "broken").symlink_to("missing")
    with pytest.raises(FileNotFoundError, match="broken link"):
        list_inputs([tmp_path / "b*"], {})


@pytest.mark.parametrize("name", ["", "*/*"])
def test_unreadable_directory_raises_permission_error(write_file, tmp_path, monkeypatch, name):
    write_file("a", "readable/a")
    write_file("b", "forbidden/b")
    original_listdir = os.listdir

    def list_unless_forbidden(path):  # Permissions would not stop root.
        if path.endswith("forbidden"):
            raise PermissionError(path)
        return original_listdir(path)

    monkeypatch.setattr(os, "listdir", list_unless_forbidden)
    with pytest.raises(PermissionError):
        list_inputs([tmp_path / name], RECURSIVE)


@given(st.binary(max_size=200), st.lists(st.tuples(st.integers(0, 220), st.integers(-1, 60))))
def test_ranged_file_matches_an_in_memory_file(data, reads):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(range_reader, "FIRST_REQUEST_BYTES", 3)
        file = range_reader.open_ranged("f", len(data), lambda offset, byte_count: data[offset : offset + byte_count])
        reference_file = io.BytesIO(data)
        assert file.seek(0, os.SEEK_END) == len(data)
        for offset, byte_count in reads:
            assert file.seek(offset) == reference_file.seek(offset)
            assert (file.read(byte_count), file.readline(), file.tell()) == (
                reference_file.read(byte_count),
                reference_file.readline(),
                reference_file.tell(),
            )


@given(st.binary(max_size=200), st.integers(0, 220), st.integers(0, 220), st.booleans())
def test_copying_from_a_ranged_file_matches_reading_it(data, start, byte_count, is_streamed):
    def fetch_range(offset, length):
        return data[offset : offset + length]

    def stream_range(offset, length):
        return map(bytes, batched(fetch_range(offset, length), 7, strict=False))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(range_reader, "FIRST_REQUEST_BYTES", 3)
        patch.setattr(range_reader, "_COPY_CHUNK_BYTES", 16)
        ranged_file = range_reader.open_ranged("f", len(data), fetch_range, stream_range if is_streamed else None)
        for source in ranged_file, io.BytesIO(data):
            target = io.BytesIO()
            prefix = source.read(start)
            assert range_reader.copy_bytes(source, target, byte_count) == len(fetch_range(start, byte_count))
            assert (prefix, target.getvalue(), source.read()) == (
                data[:start],
                fetch_range(start, byte_count),
                data[start + byte_count :],
            )


def test_small_reads_share_large_requests_and_a_short_response_is_an_error():
    requests = []

    def fetch_range(offset, byte_count):
        requests.append(byte_count >> 20)
        return bytes(min(byte_count, (25 << 20) - offset))

    with range_reader.open_ranged("f", 30 << 20, fetch_range) as file, pytest.raises(InputError, match="was truncated"):
        while file.read1(4096):
            pass
    assert requests == [1, 4, 8, 8, 8]


@pytest.mark.parametrize("fault", ["refused", "unanswered", "crash"])
@pytest.mark.parametrize("create_committer", [FileCommitter, create_upload_committer])
def test_fault_at_any_commit_step_leaves_one_complete_output(tmp_path, monkeypatch, create_committer, fault):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    check_overwrite_with_faults(create_committer, str(tmp_path), monkeypatch, fault)


def test_upload_publishes_only_the_files_of_successful_attempts(tmp_path, isolated_scratch_directory):
    stage_job(create_upload_committer(tmp_path / "out", "job"), NEW_FILES).commit_job()
    assert (read_tree(str(tmp_path / "out")), os.listdir(tmp_path), os.listdir(isolated_scratch_directory)) == (
        NEW_FILES,
        ["out"],
        [],
    )


@pytest.mark.slow
def test_resume_reuses_uploaded_tasks_whose_files_exist(inline_backend, write_file, tmp_path, monkeypatch):
    monkeypatch.setattr("mapfold.formats.output.FileCommitter", create_upload_committer)
    check_resume(write_file("a b c"), str(tmp_path / "job"), tmp_path / "broken", "mapfile")


def test_cleaning_never_deletes_the_only_copy_of_an_old_output(tmp_path):
    output_directory = tmp_path / "out"
    stage_job(FileCommitter(output_directory, "old"), OLD_FILES).commit_job()
    pickled_committer = pickle.dumps(stage_job(FileCommitter(output_directory, "new", overwrite=True), NEW_FILES))
    backup_directory = tmp_path / ".mapfold-new" / "replaced"
    output_directory.rename(backup_directory)
    output_directory.mkdir()
    with pytest.raises(FileExistsError, match="replaced"):
        pickle.loads(pickled_committer).abort_job()
    assert read_tree(str(backup_directory)) == OLD_FILES
    output_directory.rmdir()
    pickle.loads(pickled_committer).abort_job()
    assert (read_tree(str(output_directory)), os.listdir(tmp_path)) == (OLD_FILES, ["out"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "declared_name", "output_format"),
    [
        (None, None, LazyOutputFormat(ByKeyOutputFormat("sequencefile"))),
        (None, None, ByKeyOutputFormat("mapfile")),
        ("side", None, "sequencefile"),
        ("side", "side", LazyOutputFormat("sequencefile")),
        ("side/deep", "side", "parquet"),
        ("a/side", "a/side", ByKeyOutputFormat("parquet")),
    ],
)
def test_part_files_of_each_output_must_have_the_same_types(
    inline_backend, tmp_path, name, declared_name, output_format
):
    def write_pair(key, value):
        return mapfold.context().output(name).write(key, value) if name else [(key, value)]

    def run_job(output_name, *values):
        formats = {"outputs": {declared_name: output_format}} if declared_name else {"output_format": output_format}
        input_format = ListInputFormat([("k", value) for value in values], 1)
        Job(mapper=write_pair, reducers=0, input_format=input_format, conf=SINGLE_ATTEMPT, **formats).run(
            "input", tmp_path / output_name
        )

    run_job("same", 1, 2)
    with pytest.raises(JobFailed, match=r"Convert|one type"):
        run_job("mixed", 1, "two")
    assert not (tmp_path / "mixed").exists()


@pytest.mark.slow
def test_output_through_a_symlink_is_written_to_its_target(inline_backend, write_file, tmp_path):
    input_path = write_file("a")
    link_path = tmp_path / "link"
    target_directory = tmp_path / "disk" / "real"
    link_path.symlink_to(target_directory)
    Job(mapper=tokenize_line).run(input_path, link_path)
    Job(mapper=tokenize_line).run(write_file("b"), link_path, overwrite=True)
    assert link_path.is_symlink() and read_parts(target_directory) == {"part-r-00000": b"b\t1\n"}
    Job(mapper=tokenize_line).run(input_path, link_path / ".." / "beside")
    assert sorted(os.listdir(target_directory.parent)) == ["beside", "real"]
    (target_directory / "outward link").symlink_to(input_path)
    with pytest.raises(FileExistsError, match="contains the input"):
        Job().run(link_path / "outward link", target_directory, overwrite=True)


def test_input_inside_the_output_is_detected_under_an_alias():
    assert find_first_inside("s3://b/out", ["s3://b/out2/x", "s3://c/out/x", "/out/x", "postgresql://db/out"]) is None
    assert find_first_inside("s3://b/out", ["s3a://b/out/y/x"])
    assert find_first_inside("hdfs://nn/out", ["hdfs://nn.local:8020/out/x"])


def test_a_part_is_read_from_all_its_files_in_order(write_file, tmp_path):
    class FileNameOutputFormat(FileOutputFormat):
        writer = None

        def reader(self, path, conf):
            yield os.path.relpath(path, tmp_path).replace(os.sep, "/"), None

    names = ["y=1.5/p-0.csv.gz", "y=1.5/p-0.gz", "a.b-0", "map-0"]
    for name in [*names[:-1], "map-0/data", "p-0", "a.b-00", "_SUCCESS"]:
        write_file("", name)
    part_names = ["y=1.5/p-0", "y=2/p-0", "a.b-0", "lazy-0", "map-0"]
    assert [name for name, _ in FileNameOutputFormat().read(str(tmp_path), part_names, {})] == names
    with pytest.raises(FileNotFoundError):
        list(FileNameOutputFormat().read(str(tmp_path / "missing"), part_names, {}))
