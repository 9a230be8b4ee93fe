"""The access to a run's files on shared storage and on a Ray node."""

import os
import sys

import pytest

from mapfold.backends.ray.file_server import FileServer
from mapfold.conf.configuration import Configuration
from mapfold.driver.run_directory import RunDirectory
from mapfold.ids import new_job_id


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no umask")
@pytest.mark.parametrize(
    ("framework", "umask", "expected_mode"), [("slurm", 0o002, 0o700), ("ray", 0o022, 0o700), ("ray", 0o002, 0o775)]
)
def test_the_shared_directory_is_private_unless_nodes_may_be_other_users(tmp_path, framework, umask, expected_mode):
    conf = Configuration({"mapreduce.framework.name": framework})
    run_directory = RunDirectory(conf, [new_job_id()], "", {})
    previous_umask = os.umask(umask)
    try:
        run_directory.create_shared_directory(str(tmp_path), conf)
        assert os.stat(run_directory.record.shared_directory).st_mode & 0o777 == expected_mode
    finally:
        os.umask(previous_umask)
        run_directory.remove()


def test_the_file_server_rejects_a_name_outside_its_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("mapfold.backends.ray.file_server.WatchdogHandle", lambda *arguments: None)
    server = FileServer(str(tmp_path))
    for directory in tmp_path, server.get_directory():
        (directory / "file").write_bytes(b"data")
    assert server.read_range("file", 1, 2) == b"at"
    with pytest.raises(PermissionError):
        server.read_range(str(tmp_path / "file"), 0, 4)
    with pytest.raises(PermissionError):
        server.delete_files(["../file"])
    with pytest.raises(PermissionError):
        server.delete_directory("..")
    server.delete_directory("")
    assert not server.get_directory().exists()
    assert (tmp_path / "file").exists()
