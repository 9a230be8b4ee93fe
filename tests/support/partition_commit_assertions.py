"""Fault injection for `overwrite="partitions"`, on any file system."""

import itertools
import pickle
import tempfile
from contextlib import suppress
from pathlib import Path

from commit_assertions import inject_fault, read_tree
from mapfold import FileCommitter

FIRST_FILES = {"y=1/d=1/a": b"old", "y=1/d=1/b": b"old", "y=1/d=2/a": b"retained"}
SECOND_FILES = {"y=1/d=1/a": b"new", "y=1/d=1/c": b"new", "y=2/d=1/a": b"new"}
OLD_TABLE = FIRST_FILES | {"_SUCCESS": b""}
NEW_TABLE = SECOND_FILES | {"y=1/d=2/a": b"retained", "_SUCCESS": b""}


def stage_partitions(table, job_id, files, **options):
    """Return a committer for `table` that has accepted one task with `files`."""
    committer = FileCommitter(table, job_id, overwrite="partitions", **options)
    committer.setup_job()
    with tempfile.TemporaryDirectory() as scratch_directory:
        work_directory = committer.setup_task("attempt", Path(scratch_directory))
        for name, content in files.items():
            (work_directory / name).parent.mkdir(parents=True, exist_ok=True)
            (work_directory / name).write_bytes(content)
        committer.seal_task("attempt")
    committer.commit_task("attempt")
    return committer


def check_partition_commit_with_faults(root_directory, monkeypatch, fault):
    """Inject `fault` into each call of a commit in turn, and check the table before and after the cleanup."""
    for fault_index in itertools.count():
        table = f"{root_directory}/{fault_index}/table"
        stage_partitions(table, "first", FIRST_FILES).commit_job()
        committer = stage_partitions(table, "second", SECOND_FILES)
        saved_committer = pickle.dumps(committer)
        has_succeeded = False
        with inject_fault(monkeypatch, table, fault, fault_index) as call_indices, suppress(OSError):
            committer.commit_job()
            has_succeeded = True

        files = {name: content for name, content in read_tree(table).items() if not name.startswith("_committing")}
        partition_files = {name: content for name, content in files.items() if name.startswith("y=1/d=1/")}
        assert len(set(partition_files.values())) <= 1, fault_index
        assert len(partition_files) != 1 or table.startswith("s3:"), fault_index
        assert files["y=1/d=2/a"] == b"retained"
        assert "_SUCCESS" not in files or files in (OLD_TABLE, NEW_TABLE), fault_index
        assert files == NEW_TABLE or not has_succeeded, fault_index

        expected_files = NEW_TABLE if files == NEW_TABLE else OLD_TABLE
        pickle.loads(saved_committer).abort_job()
        parent_files = read_tree(f"{root_directory}/{fault_index}")
        assert parent_files == {f"table/{name}": content for name, content in expected_files.items()}, fault_index
        if len(call_indices) <= fault_index:
            assert has_succeeded and fault_index > 10
            return
