"""Jobs work without the privilege to create symbolic links, and with Windows' error for a closed pipe.

The system calls are replaced with ones that fail as Windows' do. A symbolic link stands in for a junction.
"""

import errno
import os
import sys
from pathlib import Path

import pytest

from mapfold import Input, Job
from mapfold.adapters.mrjob.overlay import DirectoryOverlay
from mapfold.errors import translate_closed_pipe
from mapfold.fs import links


@pytest.fixture(params=["same volume", "other volume"])
def standard_account(request, monkeypatch):
    def refuse_link(*arguments):
        error = OSError(errno.EINVAL, "A required privilege is not held by the client")
        error.winerror = 1314
        raise error

    create_symlink = os.symlink
    monkeypatch.setattr(links, "_create_junction", lambda link, target: create_symlink(target, link))
    monkeypatch.setattr(os, "symlink", refuse_link)
    if request.param == "other volume":
        monkeypatch.setattr(os, "link", refuse_link)


def test_a_task_reads_its_cached_files(standard_account, inline_backend, write_file):
    conf = {"mapreduce.job.cache.files": write_file("content", "table.txt")}
    job = Job(mapper=lambda key, value: [(key, Path("table.txt").read_text())], conf=conf)
    assert list(job.run(Input(pairs=[(1, 2)])).read()) == [(1, "content")]


def test_an_mrjob_task_reads_but_cannot_modify_the_users_files(standard_account, tmp_path):
    (tmp_path / "user" / "data").mkdir(parents=True)
    for name in "a.txt", "data/b.txt":
        (tmp_path / "user" / name).write_text("original")
    overlay = DirectoryOverlay(tmp_path / "overlay")
    mirror = overlay.mirror_directory(str(tmp_path / "user"))
    for name in "a.txt", "data/b.txt":
        with overlay.activate(), open(mirror / name, "a") as file:
            file.write(" and more")
        assert (mirror / name).read_text() == "original and more"
        assert (tmp_path / "user" / name).read_text() == "original"


@pytest.mark.parametrize(
    ("platform", "filename", "expected_type"),
    [("win32", None, BrokenPipeError), ("win32", "a?.txt", OSError), ("linux", None, OSError)],
)
def test_only_windows_error_for_a_closed_pipe_is_translated(platform, filename, expected_type, monkeypatch):
    with pytest.raises(OSError) as error_info, monkeypatch.context() as patches, translate_closed_pipe():
        patches.setattr(sys, "platform", platform)
        raise OSError(errno.EINVAL, "Invalid argument", filename)
    assert error_info.type is expected_type
