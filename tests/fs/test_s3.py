"""Input and atomic commits on a real S3 server.

Run with `python tests/infra/servers.py --only s3 pytest -m servers tests/fs/test_s3.py`.
"""

import os
import pickle
import random
import socket
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

import mapfold
from commit_assertions import (
    NEW_FILES,
    OLD_FILES,
    check_only_committed_output_is_overwritten,
    check_overwrite_with_faults,
    check_resume,
    clean_all_runs,
    crash_driver_at,
    read_tree,
    stage_job,
)
from helpers import SINGLE_ATTEMPT, SPLIT_SIZE, sum_counts, tokenize_line
from mapfold import FileCommitter, Job, JobFailed
from mapfold.errors import InputError
from mapfold.fs import s3
from mapfold.fs.listing import get_modification_times, list_inputs
from mapfold.fs.registry import get_file_system, open_file
from partition_commit_assertions import check_partition_commit_with_faults

pytestmark = pytest.mark.servers


@pytest.fixture(autouse=True)
def root_url():
    """Return the URL of an empty prefix. Without the test server, fail before any test creates a client."""
    assert os.environ["AWS_ENDPOINT_URL"] == os.environ["MAPFOLD_TEST_S3"]
    return f"s3://mapfold/{uuid.uuid4().hex}"


@pytest.fixture
def put_object(root_url, write_file):
    def upload_object(content, name="in.txt"):
        get_file_system(root_url, {}).upload(write_file(content, "upload"), f"{root_url}/{name}")
        return f"{root_url}/{name}"

    return upload_object


def test_workers_read_and_write_with_only_hadoop_settings(
    root_url, put_object, monkeypatch, isolated_scratch_directory
):
    input_url = put_object("a b\nb é\n", "in/é 50%+#?.txt").replace("s3:", "s3a:")
    conf = {
        "fs.s3a.endpoint": os.environ["MAPFOLD_TEST_S3"],
        "fs.s3a.access.key": os.environ["AWS_ACCESS_KEY_ID"],
        "fs.s3a.secret.key": os.environ["AWS_SECRET_ACCESS_KEY"],
    }
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    result = Job(mapper=tokenize_line, reducer=sum_counts, reducers=2, conf=conf).run(
        input_url.rpartition("/")[0], f"{root_url}/out/"
    )
    assert sorted(result.read()) == [("a", "1"), ("b", "2"), ("é", "1")]
    assert list(read_tree(root_url, conf)) == [
        "in/é 50%+#?.txt",
        "out/_SUCCESS",
        "out/part-r-00000",
        "out/part-r-00001",
    ]
    assert not os.listdir(isolated_scratch_directory)


def test_input_patterns_match_as_on_the_local_file_system(root_url, put_object, write_file, tmp_path):
    for name in "d/a", "d/a.txt", "d/_hidden", "d/b", "d2/sub/c", "d2/x", "odd [1], {x}":
        put_object(name, name)
        write_file(name, f"local/{name}")
    conf = {"mapreduce.input.fileinputformat.input.dir.recursive": "true"}
    for pattern in "@/d", "@/d*", "@/*/?", "@/{d2/sub,d}/[a-c]", "@/d/b,@/d/*", "@/odd [1], {x}", "@/*/sub/c", "@/":
        local_files = list_inputs([pattern.replace("@", str(tmp_path / "local"))], conf)
        assert list_inputs([pattern.replace("@", root_url)], conf) == [
            (path.replace(str(tmp_path / "local"), root_url), length) for path, length in local_files
        ]
    for pattern in "nothing", "d/z*", "d/a/*", "d/a,nothing":
        with pytest.raises(FileNotFoundError):
            list_inputs([f"{root_url}/{pattern}"], {})


def test_listing_reads_all_pages(root_url):
    names = [f"{root_url}/{number:04}" for number in range(1100)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(get_file_system(root_url, {}).create_empty, names))
    assert list_inputs([root_url], {}) == [(name, 0) for name in names]


@pytest.mark.parametrize("split_size", [1, 7, 1000])
def test_the_records_do_not_depend_on_the_split_size(inline_backend, put_object, split_size):
    result = Job(conf={SPLIT_SIZE: split_size}).run([put_object("one\r\ntwo é\n\nend"), put_object("", "empty")])
    assert list(result.read()) == [(0, "one"), (5, "two é"), (12, ""), (13, "end")]


@pytest.mark.parametrize("name", ["jsonl", "parquet", "sequencefile"])
def test_other_formats_are_written_and_read_again(inline_backend, root_url, put_object, name):
    result = Job(mapper=tokenize_line, reducer=sum_counts, output_format=name).run(
        put_object("a b a"), f"{root_url}/out"
    )
    assert list(result.read()) == [("a", 2), ("b", 1)]
    assert len(list(Job(input_format=name, reducers=0).run(f"{root_url}/out").read())) == 2


def test_paths_without_a_scheme_use_the_default_file_system(inline_backend, root_url, put_object, write_file):
    put_object("a")
    job = Job(mapper=tokenize_line, conf={"fs.defaultFS": "s3a://mapfold"})
    prefix = root_url.removeprefix("s3://mapfold")
    inputs = [f"{prefix}/in.*", write_file("b").as_uri()]
    assert list(job.run(inputs).read()) == [("a", 1), ("b", 1)]
    result = job.run(inputs, f"{prefix}/out")
    assert read_tree(f"{root_url}/out") == {"_SUCCESS": b"", "part-r-00000": b"a\t1\nb\t1\n"}
    assert list(result.read()) == [("a", "1"), ("b", "1")]


@pytest.mark.parametrize("length", [5, 4 << 20])
def test_an_object_that_is_replaced_while_it_is_read_is_an_error(put_object, length):
    with open_file(put_object(bytes(3 << 20)), {}) as file:
        file.read(10)
        put_object(bytes(length))
        with pytest.raises(InputError, match="replaced"):
            file.read()


def test_existing_output_is_rejected_and_only_committed_output_is_overwritten(inline_backend, root_url, put_object):
    input_url = put_object("a b c")
    put_object("a neighbour", "out2/a")
    output_alias = f"{root_url}/out".replace("s3:", "s3a:")
    original_tree = check_only_committed_output_is_overwritten(root_url, input_url, "out2", output_alias)
    with pytest.raises(FileExistsError):
        Job().run(input_url, "s3://mapfold", overwrite=True)
    assert read_tree(root_url) == original_tree


@pytest.mark.parametrize("output", ["out", "fresh"])
def test_a_failed_job_leaves_the_old_output_and_nothing_else(
    inline_backend, root_url, put_object, isolated_scratch_directory, output
):
    input_url = put_object("a b c")
    Job(mapper=tokenize_line).run(input_url, f"{root_url}/out")
    original_tree = read_tree(root_url)
    job = Job(mapper=tokenize_line, reducer=lambda key, _: [(key, 1 // (key != "c"))], reducers=3, conf=SINGLE_ATTEMPT)
    with pytest.raises(JobFailed):
        job.run(input_url, f"{root_url}/{output}", overwrite=True)
    assert {
        name: data for name, data in read_tree(root_url).items() if not name.startswith(".mapfold-")
    } == original_tree
    clean_all_runs()
    assert read_tree(root_url) == original_tree
    assert not os.listdir(isolated_scratch_directory)


@pytest.mark.parametrize("output_format", ["parquet", "mapfile"])
def test_resume_reuses_tasks_whose_files_exist(inline_backend, root_url, put_object, tmp_path, output_format):
    check_resume(put_object("a b c"), f"{root_url}/job", tmp_path / "broken", output_format)


def test_driver_crash_during_commit_is_rolled_back_and_resumable(inline_backend, root_url, put_object, run_python):
    output_url = f"{root_url}/out"
    stage_job(FileCommitter(output_url, "old"), OLD_FILES).commit_job()
    input_url = put_object("a b")
    crash_driver_at(run_python, "mapfold.fs.s3.S3FileSystem.delete_directory", input_url, output_url, overwrite=True)
    assert "_SUCCESS" not in read_tree(output_url)
    with pytest.raises(FileExistsError):
        Job().run(input_url, output_url)
    assert read_tree(output_url) == OLD_FILES
    result = Job(mapper=tokenize_line, reducer=sum_counts).run(input_url, output_url, overwrite=True, resume=True)
    assert (result.steps[0].reused_reduces, list(result.read())) == (1, [("a", "1"), ("b", "1")])
    assert list(read_tree(root_url)) == ["in.txt", "out/_SUCCESS", "out/part-r-00000"]


def test_clean_keeps_the_backup_and_files_written_after_the_lock_was_deleted(root_url, put_object, run_python):
    output_url = f"{root_url}/out"
    stage_job(FileCommitter(output_url, "old"), OLD_FILES).commit_job()
    crash_driver_at(
        run_python, "mapfold.fs.s3.S3FileSystem.delete_directory", put_object("a b"), output_url, overwrite=True
    )
    get_file_system(root_url, {}).delete_directory(output_url)
    stage_job(FileCommitter(output_url, "new"), NEW_FILES).commit_job()
    clean_all_runs()
    assert read_tree(output_url) == NEW_FILES
    assert {
        name.partition("/replaced/")[2]: data for name, data in read_tree(root_url).items() if "/replaced/" in name
    } == OLD_FILES


def test_clean_uses_the_endpoint_of_the_job(root_url, monkeypatch):
    pickled_committer = pickle.dumps(stage_job(FileCommitter(f"{root_url}/out", "job"), NEW_FILES))
    with monkeypatch.context() as patch, socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed_socket.getsockname()[1]}")
        pickle.loads(pickled_committer).abort_job()
    assert not read_tree(root_url)


@pytest.mark.parametrize("file_count", [2, 20])
def test_input_versions_detect_changes_and_share_one_listing(put_object, monkeypatch, file_count):
    paths = [put_object("a", f"in/{number}") for number in range(file_count)]
    original_stat = s3.S3FileSystem.stat
    stat_paths = []
    monkeypatch.setattr(
        s3.S3FileSystem, "stat", lambda file_system, path: stat_paths.append(path) or original_stat(file_system, path)
    )
    original_times = get_modification_times(paths, {})
    assert get_modification_times(paths, {}) == original_times and len(stat_paths) < 5
    time.sleep(1.1)  # S3 timestamps have a resolution of one second.
    put_object("b", "in/0")
    updated_times = get_modification_times(paths, {})
    assert updated_times[0] != original_times[0] and updated_times[1:] == original_times[1:]


def test_only_side_files_of_successful_attempts_are_published_with_unique_names(inline_backend, root_url, put_object):
    def write_side_file(offset, line):
        context = mapfold.context()
        (context.work_folder / f"try-{context.attempt}").write_text(line)
        assert context.attempt == 1

    Job(mapper=write_side_file).run(put_object("x"), f"{root_url}/out")
    assert read_tree(f"{root_url}/out") == {"_SUCCESS": b"", "part-r-00000": b"", "try-1": b"x"}
    with pytest.raises(JobFailed, match="two tasks wrote the file try-1"):
        Job(mapper=write_side_file).run([put_object("x")] * 2, f"{root_url}/twice")
    assert not read_tree(f"{root_url}/twice")


@pytest.mark.parametrize("deleted_name", ["won0", ""])
def test_missing_staged_files_fail_the_commit(root_url, deleted_name):
    committer = stage_job(FileCommitter(f"{root_url}/out", "job"), NEW_FILES)
    get_file_system(root_url, {}).delete_directory(f"{root_url}/.mapfold-job/{deleted_name}")
    with pytest.raises(FileNotFoundError):
        committer.commit_job()
    committer.abort_job()
    assert not read_tree(root_url)


@pytest.mark.parametrize("fault", ["refused", "unanswered", "crash"])
def test_fault_at_any_commit_step_leaves_one_complete_output_or_no_marker(root_url, monkeypatch, fault):
    check_overwrite_with_faults(FileCommitter, root_url, monkeypatch, fault)


def test_crash_at_any_step_of_a_partition_commit_is_undone(root_url, monkeypatch):
    check_partition_commit_with_faults(root_url, monkeypatch, "crash")


@pytest.mark.parametrize("overwrite", [False, True])
def test_concurrent_commits_never_mix_their_files(root_url, overwrite):
    def try_commit(committer):
        start_barrier.wait()
        try:
            committer.commit_job()
        except FileExistsError:
            return committer.abort_job()
        return True

    outputs = [{"_SUCCESS": b"", "part-0": b"%d" % job_index, f"own-{job_index}": b""} for job_index in range(4)]
    for directory in (f"{root_url}/{iteration}" for iteration in range(5)):
        start_barrier = threading.Barrier(len(outputs))
        committers = [
            stage_job(FileCommitter(f"{directory}/out", str(index), overwrite), files)
            for index, files in enumerate(outputs)
        ]
        with ThreadPoolExecutor(len(committers)) as pool:
            committed_outputs = [
                files
                for files, is_committed in zip(outputs, pool.map(try_commit, committers), strict=True)
                if is_committed
            ]
        assert read_tree(f"{directory}/out") in committed_outputs and (overwrite or len(committed_outputs) == 1)
        assert len(read_tree(directory)) == 3


def test_stale_commit_lock_is_reported_and_not_deleted(root_url, put_object, monkeypatch):
    monkeypatch.setattr("mapfold.commit.publishers.LOCK_TIMEOUT_S", 0)
    stage_job(FileCommitter(f"{root_url}/out", "old"), OLD_FILES).commit_job()
    committer = stage_job(FileCommitter(f"{root_url}/out", "new", overwrite=True), NEW_FILES)
    lock_url = put_object("", "out/_committing-some-job")
    for operation in lambda: Job().run(put_object("a"), f"{root_url}/out", overwrite=True), committer.commit_job:
        with pytest.raises(FileExistsError, match=f"delete {lock_url}"):
            operation()
    committer.abort_job()
    assert read_tree(f"{root_url}/out") == OLD_FILES | {"_committing-some-job": b""}


def test_large_object_uses_multipart_upload_and_oversized_object_is_rejected(root_url, put_object, monkeypatch):
    monkeypatch.setattr(s3, "MAX_COPY_BYTES", 1 << 20)
    files = {"_SUCCESS": b"", "part.gz": random.Random(0).randbytes(32 << 20)}
    stage_job(FileCommitter(f"{root_url}/out", "job"), files).commit_job()
    assert read_tree(f"{root_url}/out") == files
    monkeypatch.setattr(s3, "MAX_OBJECT_BYTES", 1)
    with pytest.raises(OSError, match="the limit is"):
        put_object("ab")


@pytest.mark.parametrize("direction", ["input", "output"])
@pytest.mark.parametrize(
    ("fault", "message"), [("keys", "ACCESS_DENIED"), ("bucket", "not exist"), ("port", "NETWORK")]
)
def test_unreachable_store_fails_quickly_with_a_one_line_error(
    put_object, write_file, tmp_path, direction, fault, message
):
    remote_url = put_object("a")
    conf = {}
    if fault == "bucket":
        remote_url = "s3://no-such-bucket/a"
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))  # Bound but not listening, so connections are refused.
        if fault != "bucket":
            conf = {"fs.s3a.access.key": os.environ["AWS_ACCESS_KEY_ID"], "fs.s3a.secret.key": "hush"}
        if fault == "port":
            conf["fs.s3a.endpoint"] = f"http://127.0.0.1:{closed_socket.getsockname()[1]}"
        start_time = time.monotonic()
        with pytest.raises(OSError, match=message) as exc_info:
            Job(conf=conf).run(
                *((remote_url, tmp_path / "out") if direction == "input" else (write_file("a"), f"{remote_url}.out"))
            )
    assert time.monotonic() - start_time < 20
    assert remote_url in str(exc_info.value)
    assert not any(part in str(exc_info.value) for part in ("\n", "hush", "dummy"))
