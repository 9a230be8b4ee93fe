"""Input and output on a real HDFS.

Run with `python tests/infra/clusters.py --only hadoop pytest -m cluster tests/fs/test_hdfs.py`.
"""

import io
import os
import random
import socket
import statistics
import time
import uuid
from pathlib import Path

import psutil
import pytest
from hdfs_native import Client

import mapfold
from commit_assertions import (
    check_only_committed_output_is_overwritten,
    check_overwrite_with_faults,
    check_resume,
    clean_all_runs,
    read_tree,
)
from helpers import SINGLE_ATTEMPT, SPLIT_SIZE, sum_counts, tokenize_line
from mapfold import Configuration, FileCommitter, Job, JobFailed
from mapfold.formats.text.input import TextInputFormat
from mapfold.fs.listing import list_inputs
from mapfold.fs.paths import parse_url
from mapfold.fs.range_reader import copy_bytes
from mapfold.fs.registry import get_file_system, open_file
from partition_commit_assertions import check_partition_commit_with_faults

pytestmark = pytest.mark.cluster
MIB = 1 << 20


@pytest.fixture
def root_url():
    directory = f"{os.environ['MAPFOLD_TEST_HDFS']}/{uuid.uuid4().hex}"
    yield directory
    get_file_system(directory, {}).delete_directory(directory)


@pytest.fixture
def put_file(root_url):
    def write_hdfs_file(content, name="in.txt", block_bytes=None):
        file_system = get_file_system(root_url, {"dfs.blocksize": str(block_bytes)} if block_bytes else {})
        file_system.write_bytes(f"{root_url}/{name}", content if isinstance(content, bytes) else content.encode())
        return f"{root_url}/{name}"

    return write_hdfs_file


def create_client():
    """Return a native client, for the metadata that Mapfold's file system does not expose."""
    return Client(os.environ["MAPFOLD_TEST_HDFS"])


def get_status(url):
    return create_client().get_file_info(parse_url(url).path)


def has_content(block_path, data):
    try:
        return block_path.stat().st_size == len(data) and block_path.read_bytes() == data
    except FileNotFoundError:  # The DataNode is deleting the blocks of earlier tests.
        return False


def get_split_lengths(inputs, worker_count=1, conf=None):
    conf = Configuration({"mapfold.workers": worker_count} | (conf or {}))
    return [split.length for split in TextInputFormat().splits(inputs, conf)]


def test_workers_read_and_write_names_with_special_characters(root_url, put_file, isolated_scratch_directory):
    put_file("a b\nb é\n", "in é/50%20+#? [1].txt")
    job = Job(mapper=tokenize_line, reducer=sum_counts, reducers=2, conf={"dfs.blocksize": "2m", "dfs.replication": 2})
    result = job.run(f"{root_url}/in é", f"{root_url}/out %41/")
    assert sorted(result.read()) == [("a", "1"), ("b", "2"), ("é", "1")]
    names = [f"out %41/{name}" for name in ("_SUCCESS", "part-r-00000", "part-r-00001")]
    assert list(read_tree(root_url)) == ["in é/50%20+#? [1].txt", *names]
    part_status = get_status(f"{root_url}/{names[1]}")
    assert (part_status.blocksize, part_status.replication) == (2 * MIB, 2)
    assert not os.listdir(isolated_scratch_directory)


def test_input_patterns_match_as_on_the_local_file_system(root_url, put_file, write_file, tmp_path):
    for name in "d/a", "d/a.txt", "d/_hidden", "d/b", "d2/sub/c", "d2/x", "odd [1], {x}":
        put_file(name, name)
        write_file(name, f"local/{name}")
    conf = {"mapreduce.input.fileinputformat.input.dir.recursive": "true"}
    local_root = str(tmp_path / "local")
    for pattern in "@/d", "@/d*", "@/*/?", "@/{d2/sub,d}/[a-c]", "@/d/b,@/d/*", "@/odd [1], {x}", "@/*/sub/c", "@/":
        expected = [
            (path.replace(local_root, root_url), size)
            for path, size in list_inputs([pattern.replace("@", local_root)], conf)
        ]
        assert list_inputs([pattern.replace("@", root_url)], conf) == expected
    for pattern in "nothing", "d/z*", "d/a/*", "d/a/b", "d/a,nothing":
        with pytest.raises(FileNotFoundError):
            list_inputs([f"{root_url}/{pattern}"], {})


def test_listing_reads_all_pages(root_url, put_file):
    names = [put_file("", f"{number:04}") for number in range(1100)]
    assert list_inputs([root_url], {}) == [(name, 0) for name in names]


def test_each_file_is_split_at_its_own_block_size_within_the_bounds(put_file):
    small_url = put_file(b"x\n" * 2500, "small", block_bytes=1024)
    large_url = put_file(b"x\n" * 4200, "large", block_bytes=2048)
    assert get_split_lengths([small_url, large_url]) == [1024] * 4 + [904] + [2048] * 4 + [208]
    assert get_split_lengths([large_url], conf={SPLIT_SIZE: 1500}) == [1500] * 5 + [900]
    assert get_split_lengths([large_url], conf={"mapreduce.input.fileinputformat.split.minsize": 4000}) == [4000, 4400]


def test_blocks_are_subdivided_only_if_workers_would_be_idle(put_file):
    input_url = put_file(b"x\n" * (8 * MIB), block_bytes=2 * MIB)
    assert (
        get_split_lengths([input_url], worker_count=1)
        == get_split_lengths([input_url], worker_count=2)
        == [2 * MIB] * 8
    )
    assert get_split_lengths([input_url], worker_count=4) == [MIB] * 16


def test_records_that_cross_blocks_are_read_once(inline_backend, put_file):
    rng = random.Random(0)
    lines = ["é" * rng.choice([0, 1, 30, 255, 700]) for _ in range(40)]
    result = Job(reducers=0).run([put_file("\r\n".join([*lines, "end"]), block_bytes=512), put_file("", "empty")])
    assert [line for _, line in result.read()] == [*lines, "end"]


@pytest.mark.parametrize("name", ["jsonl", "parquet", "sequencefile"])
def test_other_formats_are_written_and_read_again(inline_backend, root_url, put_file, name):
    job = Job(mapper=tokenize_line, reducer=sum_counts, output_format=name, conf={"dfs.blocksize": 512})
    result = job.run(put_file(" ".join(f"w{number:03}" for number in range(300))), f"{root_url}/out")
    assert list(result.read()) == [(f"w{number:03}", 1) for number in range(300)]
    assert len(list(Job(input_format=name, reducers=0).run(f"{root_url}/out").read())) == 300


def test_paths_without_a_scheme_use_the_file_system_of_the_site_files(
    inline_backend, root_url, put_file, write_file, monkeypatch
):
    put_file("a")
    monkeypatch.setenv("HADOOP_CONF_DIR", os.environ["MAPFOLD_TEST_HADOOP_CONF"])
    job = Job(mapper=tokenize_line, conf={"mapreduce.framework.name": "local"})
    directory = parse_url(root_url).path
    job.run([f"{directory}/in.*", write_file("b").as_uri()], f"hdfs:{directory}/out")
    assert read_tree(f"{root_url}/out") == {"_SUCCESS": b"", "part-r-00000": b"a\t1\nb\t1\n"}


def test_existing_output_is_rejected_and_only_committed_output_is_overwritten(inline_backend, root_url, put_file):
    input_url = put_file("a b c")
    output_url = f"{root_url}/out"
    put_file("a neighbour", "other/a")
    output_alias = output_url.replace("localhost", "127.0.0.1")
    original_tree = check_only_committed_output_is_overwritten(root_url, input_url, "other", output_alias)
    with pytest.raises(JobFailed):
        Job(mapper=lambda offset, line: 1 / 0, conf=SINGLE_ATTEMPT).run(input_url, output_url, overwrite=True)
    clean_all_runs()
    assert read_tree(root_url) == original_tree


@pytest.mark.parametrize("fault", ["refused", "unanswered", "crash"])
def test_fault_at_any_commit_step_leaves_one_complete_output_or_no_marker(root_url, monkeypatch, fault):
    check_overwrite_with_faults(FileCommitter, root_url, monkeypatch, fault)


def test_crash_at_any_step_of_a_partition_commit_is_undone(root_url, monkeypatch):
    check_partition_commit_with_faults(root_url, monkeypatch, "crash")


@pytest.mark.parametrize("output_format", ["parquet", "mapfile"])
def test_resume_reuses_tasks_whose_files_exist(inline_backend, root_url, put_file, tmp_path, output_format):
    check_resume(put_file("a b c"), f"{root_url}/job", tmp_path / "broken", output_format)


def test_written_file_is_complete_and_closed_without_the_retry_delay(put_file):
    rng = random.Random(0)
    durations_s = []
    for length in [1, 511, 512, 513, 1024] * 6:
        data = rng.randbytes(length)
        start_time = time.monotonic()
        path = put_file(data, str(len(durations_s)), block_bytes=512 if len(durations_s) < 5 else None)
        durations_s.append(time.monotonic() - start_time)
        with open_file(path, {}) as file:
            assert file.read() == data
        create_client().append(parse_url(path).path).close()  # This fails while another client has the file open.
    assert statistics.median(durations_s) < 0.4


def test_a_replica_that_disappears_after_the_open_fails_reads_and_copies_and_names_its_datanode(put_file):
    data = uuid.uuid4().bytes * 100
    with open_file(put_file(bytes(2048) + data, block_bytes=2048), {}) as file:
        block_paths = Path(os.environ["MAPFOLD_TEST_NODES"]).glob("hadoop/tmp/node-*/data/**/finalized/**/blk_*")
        [last_block_path] = [path for path in block_paths if has_content(path, data)]
        last_block_path.unlink()
        message = r"in.txt: no DataNode returned an intact replica of a block \(tried: (localhost|127.0.0.2)\)"
        with pytest.raises(OSError, match=message):
            copy_bytes(file, io.BytesIO(), 2048 + len(data))
        with pytest.raises(OSError, match=message):
            file.read()


@pytest.mark.parametrize("remaining_chunk_count", [0, 100], ids=["close", "write"])
def test_a_write_to_a_hung_datanode_times_out(root_url, remaining_chunk_count):
    class_path_prefix = f"{os.environ['MAPFOLD_TEST_HADOOP_CONF']}:"
    [daemons] = [
        process
        for process in psutil.process_iter(["name", "cmdline"])
        if process.info["name"] == "java"
        and any(argument.startswith(class_path_prefix) for argument in process.info["cmdline"] or ())
    ]

    def generate_chunks():
        yield b"less than a packet"
        daemons.suspend()
        yield from [bytes(MIB)] * remaining_chunk_count

    file_system = get_file_system(root_url, {"dfs.datanode.socket.write.timeout": "500"})
    try:
        with pytest.raises(OSError, match=r"/out: a DataNode did not respond within dfs.datanode.socket.write.timeout"):
            file_system._write_chunks(f"{root_url}/out", generate_chunks())
    finally:
        daemons.resume()


def test_small_files_are_created_touched_and_deleted(root_url, put_file, write_file):
    file_system = get_file_system(root_url, {})
    path = put_file("old")
    for overwrite_file in lambda: put_file("new"), lambda: file_system.rename(put_file("new", "other"), path):
        with pytest.raises(OSError, match=r"cannot write .*: the path exists"):
            overwrite_file()
    create_client().set_times(parse_url(path).path, 1000, 1000)
    file_system.touch(path)
    assert abs(file_system.stat(path).modified_ns / 1e9 - time.time()) < 60
    create_client().set_owner(parse_url(path).path, "somebody")
    assert file_system.get_owner(path) == "somebody"
    file_system.delete_file(path)
    file_system.delete_file(path)  # Deleting a missing file is not an error.
    file_system.upload(write_file("copied"), path, replication=3)
    assert (read_tree(root_url), get_status(path).replication) == ({"in.txt": b"copied", "other": b"new"}, 3)


@pytest.mark.parametrize(
    ("umask", "directory_mode", "file_mode"),
    [("077", 0o700, 0o600), ("u=rwx,g=rx,o=", 0o750, 0o640), ("000", 0o777, 0o666)],
)
def test_output_permissions_follow_the_umask(inline_backend, root_url, put_file, umask, directory_mode, file_mode):
    def write_nested_output(offset, line):
        mapfold.context().output("nested/extra").write(line, 1)

    job = Job(mapper=write_nested_output, reducers=0, conf={"fs.permissions.umask-mode": umask})
    job.run(put_file("a"), f"{root_url}/parent/out")
    statuses = list(create_client().list_status(parse_url(f"{root_url}/parent").path, recursive=True))
    statuses.append(get_status(f"{root_url}/parent"))
    assert [entry.permission for entry in statuses if entry.isdir] == [directory_mode] * 3
    assert [entry.permission for entry in statuses if not entry.isdir] == [file_mode] * 3


def test_private_directory_does_not_restrict_its_parents(root_url):
    get_file_system(root_url, {}).create_directory(f"{root_url}/a/b", is_private=True)
    assert [get_status(f"{root_url}/{name}").permission for name in ("a", "a/b")] == [0o755, 0o700]


@pytest.mark.parametrize("direction", ["input", "output"])
def test_unreachable_namenode_fails_quickly_with_a_one_line_error(write_file, tmp_path, direction):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))  # Bound but not listening, so connections are refused.
        remote_url = f"hdfs://127.0.0.1:{closed_socket.getsockname()[1]}/a"
        start_time = time.monotonic()
        with pytest.raises(OSError, match=r"refused. Check the host and port") as exc_info:
            Job().run(*((remote_url, tmp_path / "out") if direction == "input" else (write_file("a"), remote_url)))
    assert time.monotonic() - start_time < 10
    assert remote_url in str(exc_info.value) and "\n" not in str(exc_info.value)
