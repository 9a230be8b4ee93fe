"""Listing, and S3 when run under `python tests/infra/servers.py --only s3`."""

import os
import random
import time
import uuid

from pyarrow import fs as arrow

from mapfold import Configuration
from mapfold.formats import registry
from mapfold.formats.output import Output
from mapfold.fs.listing import list_inputs
from mapfold.fs.registry import open_file


def prepare_listing(directory, megabytes):
    input_directory = directory / "in"
    input_directory.mkdir()
    for number in range(10_000):
        (input_directory / f"{number:05}.txt").write_bytes(b"line\n")

    def run_baseline(output_path):
        return len(sorted((entry.path, entry.stat().st_size) for entry in os.scandir(input_directory)))

    return lambda output_path: len(list_inputs([input_directory], {})), run_baseline


def _create_file_and_client(directory, megabytes):
    path = directory / "data"
    with open(path, "wb") as file:
        for seed in range(int(megabytes)):
            file.write(random.Random(seed).randbytes(10**6))
    return path, arrow.S3FileSystem(endpoint_override=os.environ["MAPFOLD_TEST_S3"], region="us-east-1")


def _read_to_end(file, read_bytes):
    with file:
        return sum(map(len, iter(lambda: file.read(read_bytes), b"")))


def prepare_s3_read(directory, megabytes):
    """Read one object: Mapfold in a record reader's chunk size, and the baseline in its fastest."""
    path, store = _create_file_and_client(directory, megabytes)
    key = f"mapfold/{uuid.uuid4().hex}"
    arrow.copy_files(str(path), key, destination_filesystem=store)
    return (
        lambda output_path: _read_to_end(open_file(f"s3://{key}", {}), 1 << 20),
        lambda output_path: _read_to_end(store.open_input_file(key), 8 << 20),
    )


def prepare_s3_commit(directory, megabytes):
    """Commit one part. The baseline uploads and moves the part, without a lock."""
    path, store = _create_file_and_client(directory, megabytes)

    def wrap_with_timer(publish):
        def time_publish(output_path):
            key = f"mapfold/{uuid.uuid4().hex}"
            start_time = time.perf_counter()
            publish(key)
            seconds = time.perf_counter() - start_time
            size_bytes = store.get_file_info(f"{key}/out/part").size
            store.delete_dir(key)
            return size_bytes, seconds

        return time_publish

    def run_mapfold(key):
        committer = registry.resolve_output_format("text").committer(Output(f"s3://{key}/out", "job"), Configuration())
        committer.setup_job()
        os.link(path, committer.setup_task("attempt", path.parent) / "part")
        committer.seal_task("attempt")
        committer.commit_task("attempt")
        committer.commit_job()

    def run_baseline(key):
        arrow.copy_files(str(path), f"{key}/staged", destination_filesystem=store)
        store.move(f"{key}/staged", f"{key}/out/part")

    return wrap_with_timer(run_mapfold), wrap_with_timer(run_baseline)


CASES = {"list-10000-files": prepare_listing}
if "MAPFOLD_TEST_S3" in os.environ:
    CASES |= {"s3-read": prepare_s3_read, "s3-commit": prepare_s3_commit}
