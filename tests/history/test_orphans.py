"""Processes and scratch files do not outlive their job, however it terminates."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from helpers import SINGLE_ATTEMPT, wait_until
from mapfold import Input, Job, JobFailed
from mapfold.cli.job import command
from mapfold.history import run_records
from mapfold.history.orphans import create_temporary_directory
from process_helpers import has_exited
from repository_paths import SUPPORT_DIRECTORY

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses setsid and POSIX signals")

# The shell exits at once, so `sleep` has no ancestor, session or environment variable in common with the worker.
DAEMON_COMMAND = "env -i setsid sleep 300 >/dev/null 2>&1 & echo $! > {}"
WAIT_FOR_EXEC_COMMAND = "; until grep -qx sleep /proc/$!/comm; do :; done"


@pytest.mark.parametrize("outcome", ["success", pytest.param("crash", marks=pytest.mark.slow)])
def test_a_daemon_is_killed_with_its_worker_and_other_processes_continue(tmp_path, outcome):
    shell_command = DAEMON_COMMAND.format(tmp_path / "pid") + WAIT_FOR_EXEC_COMMAND

    def start_daemon(index, value):
        subprocess.run(shell_command, shell=True, check=True)
        if outcome == "crash":
            os._exit(1)

    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as unrelated_process:
        with suppress(JobFailed):
            Job(mapper=start_daemon, conf=SINGLE_ATTEMPT).run(Input(values=[1]))
        daemon_pid = int((tmp_path / "pid").read_text())
        wait_until(lambda: has_exited(daemon_pid))
        assert unrelated_process.poll() is None


@pytest.mark.slow
def test_a_daemon_is_killed_when_the_driver_is_killed(run_python, tmp_path):
    script = f"""
        import os, signal, subprocess, mapfold

        def start_daemon(index, value):
            subprocess.run({DAEMON_COMMAND.format("pid") + WAIT_FOR_EXEC_COMMAND!r}, shell=True)
            os.kill(os.getppid(), signal.SIGKILL)

        mapfold.Job(mapper=start_daemon).run(mapfold.Input(values=[1]))
    """
    assert run_python(script=script).returncode == -signal.SIGKILL
    daemon_pid = int((tmp_path / "pid").read_text())
    wait_until(lambda: has_exited(daemon_pid))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statements", "has_history", "cleanup_trigger"),
    [
        ("Job(mapper=kill_driver).run(values, 'out')", False, "run"),
        ("Job(mapper=kill_driver).run(values, 'out')", False, "clean"),
        ("Job(mapper=kill_driver).check(values)", True, "run"),
        ("result = Job().run(values); signal.raise_signal(signal.SIGTERM)", True, "run"),
    ],
)
def test_a_killed_drivers_files_are_removed(
    inline_backend,
    run_python,
    tmp_path,
    isolated_scratch_directory,
    monkeypatch,
    statements,
    has_history,
    cleanup_trigger,
):
    if not has_history:
        monkeypatch.setenv("XDG_STATE_HOME", os.devnull)
    script = f"""
        import signal, sys
        sys.path.insert(0, {str(SUPPORT_DIRECTORY)!r})
        import mapfold.driver.handle
        from inline_backend import InlineBackend
        from mapfold import Input, Job

        def kill_driver(index, value):
            signal.raise_signal(signal.SIGKILL)

        mapfold.driver.handle.start_backend = InlineBackend
        values = Input(values=[1])
        {statements}
    """
    assert run_python(script=script).returncode < 0
    assert os.listdir(isolated_scratch_directory)
    if cleanup_trigger == "run":
        Job().run(Input(values=[1]), tmp_path / "unrelated")
    else:
        command.main(["clean"])
    assert os.listdir(isolated_scratch_directory) == []
    assert list(tmp_path.glob(".mapfold-*")) == []


@pytest.mark.slow
def test_a_live_result_is_not_deleted_by_other_runs(inline_backend, monkeypatch):
    recorded_result = Job().run(Input(values=["a"]))
    Job().run(Input(values=["b"]))
    monkeypatch.setenv("XDG_STATE_HOME", os.devnull)
    unrecorded_result = Job().run(Input(values=["c"]))
    Job().run(Input(values=["d"]))
    assert [*recorded_result.read(), *unrecorded_result.read()] == [(0, "a"), (0, "c")]


@pytest.mark.slow
def test_a_directory_from_another_host_is_retained_until_expiry(inline_backend, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(run_records, "get_host_id", lambda: "another host")
        patch.setattr(run_records, "get_process_identity", lambda: (os.getpid(), -100.0))
        directory = create_temporary_directory("check")
    with directory as path:
        Job().run(Input(values=[1]))
        assert os.path.exists(path)
        os.utime(path, (0, 0))
        Job().run(Input(values=[1]))
        assert not os.path.exists(path)
