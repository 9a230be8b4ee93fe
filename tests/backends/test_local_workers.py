"""The local backend with real worker processes, crashes and signals."""

import importlib.util
import io
import os
import signal
import subprocess
import sys
import time
import zipfile
from contextlib import closing, suppress

import psutil
import pytest

import mapfold
from helpers import SINGLE_ATTEMPT, SPLIT_SIZE, sum_counts, tokenize_line, wait_until
from mapfold import Configuration, Job, JobFailed, JobKilled
from mapfold.backends.local import ipc
from mapfold.backends.local.backend import LocalBackend
from mapfold.backends.local.spawn import spawn_worker
from mapfold.ids import AttemptId, TaskId
from mapfold.task.spec import AttemptSpec
from process_helpers import has_exited, make_limit_setter, requires_posix

BLOCKED_MAPPER_SCRIPT = """
import os, subprocess, sys, time
import mapfold

def mapper(offset, line):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    print("pids", os.getpid(), child.pid)
    time.sleep(600)

job = mapfold.Job(mapper=mapper, conf={"mapfold.workers": 2})
job.main() if sys.argv[1:] else job.run(["script.py", "script.py"], "out")
"""


@pytest.mark.slow
def test_workers_are_reused_and_exit_after_the_run(write_file):
    job = Job(mapper=lambda *_: [(os.getpid(), 1)], reducer=sum_counts, conf={"mapfold.workers": 2, SPLIT_SIZE: 2})
    pids = dict(job.run(write_file("a\n" * 20)).read())
    assert len(pids) == 2
    assert sum(pids.values()) == 20
    assert all(map(has_exited, pids))


def run_and_get_worker_pid(input_path):
    [(pid, _)] = Job(mapper=lambda *_: [(os.getpid(), 1)], conf={"mapfold.workers": 1}).run(input_path).read()
    return pid


@pytest.mark.slow
def test_runs_share_warm_workers_until_the_block_ends_or_the_environment_changes(write_file, monkeypatch):
    input_path = write_file("a")
    with mapfold.warm_workers():
        first_pid = run_and_get_worker_pid(input_path)
        with mapfold.warm_workers():
            assert run_and_get_worker_pid(input_path) == first_pid
        with pytest.raises(FileNotFoundError):
            run_and_get_worker_pid(input_path.with_name("missing"))
        assert run_and_get_worker_pid(input_path) == first_pid
        monkeypatch.setenv("COLOUR", "red")
        second_pid = run_and_get_worker_pid(input_path)
        assert has_exited(first_pid)
        assert not has_exited(second_pid)
    assert has_exited(second_pid)


@pytest.mark.slow
def test_a_warm_worker_that_has_crashed_or_failed_is_replaced(write_file):
    input_path = write_file("a")
    with mapfold.warm_workers():
        first_pid = run_and_get_worker_pid(input_path)
        os.kill(first_pid, signal.SIGKILL)
        wait_until(lambda: not psutil.pid_exists(first_pid))
        second_pid = run_and_get_worker_pid(input_path)
        with pytest.raises(JobFailed, match="ZeroDivisionError"):
            Job(mapper=lambda *_: 1 / 0, conf={"mapfold.workers": 1, **SINGLE_ATTEMPT}).run(input_path)
        assert run_and_get_worker_pid(input_path) not in (first_pid, second_pid)


@pytest.mark.slow
def test_a_warm_worker_loads_the_code_of_each_run(run_python):
    script = """
        import importlib, mapfold, pathlib
        with mapfold.warm_workers():
            for word in "one", "three":
                pathlib.Path("helper.py").write_text(f"def mapper(*_): yield {word!r}, 1")
                helper = importlib.reload(importlib.import_module("helper"))
                print(*mapfold.Job(mapper=helper.mapper).run("script.py").read(), sep="")
    """
    first_line, second_line = run_python(script=script).stdout.splitlines()
    assert ("one" in first_line, "one" in second_line, "three" in second_line) == (True, False, True)


@pytest.mark.slow
def test_a_warm_worker_finds_a_new_directory_and_exits_before_a_run_that_would_not_mask_its_secret(
    write_file, tmp_path, monkeypatch
):
    def find_new_module(*_):
        yield os.getpid(), importlib.util.find_spec("new_module") is not None

    input_path = write_file("a")
    module_directory = tmp_path / "modules"
    monkeypatch.syspath_prepend(module_directory)
    job = Job(mapper=find_new_module, conf={"mapfold.workers": 1, "db.password": "hunter22"})
    with mapfold.warm_workers():
        [(pid, _)] = job.run(input_path).read()
        module_directory.mkdir()
        (module_directory / "new_module.py").touch()
        assert list(job.run(input_path).read()) == [(pid, True)]
        assert run_and_get_worker_pid(input_path) != pid


@requires_posix
@pytest.mark.slow
def test_parts_have_the_drivers_umask_regardless_of_previous_runs(write_file, tmp_path):
    def run_and_get_part_mode(name, mapper=tokenize_line):
        Job(mapper=mapper, conf={"mapfold.workers": 1}).run(write_file("a"), tmp_path / name)
        return (tmp_path / name / "part-r-00000").stat().st_mode & 0o777

    original_umask = os.umask(0o022)
    try:
        with mapfold.warm_workers():
            run_and_get_part_mode("first", lambda *_: [(os.umask(0), 1)])
            assert run_and_get_part_mode("second") == 0o644
            os.umask(0o077)
            assert run_and_get_part_mode("third") == 0o600
    finally:
        os.umask(original_umask)


@pytest.mark.slow
@pytest.mark.parametrize("is_shipped", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_import_path_changes_of_a_task_do_not_affect_the_next_run(write_file, tmp_path, is_shipped):
    def import_zipped_module(offset, line):
        sys.path.append("lib.zip" if is_shipped else line)
        yield importlib.import_module("zipped").NUMBER, 1

    with mapfold.warm_workers():
        for number in 12, 1234:
            archive = tmp_path / f"{number}.zip"
            with zipfile.ZipFile(archive, "w") as zip_file:
                zip_file.writestr("zipped.py", f"NUMBER = {number}")
            conf = {"mapfold.workers": 1}
            if is_shipped:
                conf["mapreduce.job.cache.files"] = f"{archive}#lib.zip"
            assert list(Job(mapper=import_zipped_module, conf=conf).run(write_file(str(archive))).read()) == [
                (number, 1)
            ]


@pytest.mark.slow
@requires_posix
def test_sigterm_between_the_jobs_of_a_command_leaves_no_scratch(run_python, tmp_path, monkeypatch):
    script = """
        import os, signal, time, mapfold

        def run_job_and_terminate(paths, conf):
            result = mapfold.Job(conf=conf).run(paths)
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(60)

        mapfold.Job().main(["script.py", "out"], inputs=run_job_and_terminate)
    """
    scratch_directory = tmp_path / "scratch"
    scratch_directory.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch_directory))
    assert run_python(script=script).returncode == 128 + signal.SIGTERM
    assert not list(scratch_directory.iterdir())


def test_a_dead_worker_is_replaced_and_its_task_retried(write_file):
    def exit_in_first_attempt(function):
        def call_and_exit(key, value):
            yield from function(key, value)
            if mapfold.context().attempt == 0:
                os._exit(0)

        return call_and_exit

    result = Job(mapper=exit_in_first_attempt(tokenize_line), reducer=exit_in_first_attempt(sum_counts)).run(
        write_file("a b a")
    )
    assert dict(result.read()) == {"a": 2, "b": 1}
    assert result.steps[0].failed_attempts == 2


@pytest.mark.slow
@requires_posix
def test_a_task_that_always_kills_its_worker_fails_the_job_even_if_a_fork_holds_the_pipes(write_file, tmp_path):
    def fork_and_crash(offset, line):
        if os.fork() == 0:
            time.sleep(600)
        os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(JobFailed, match=r"after 2 attempts.*signal 9.*memory"):
        Job(mapper=fork_and_crash, conf={"mapreduce.map.maxattempts": 2}).run(write_file("a"), tmp_path / "out")
    assert os.listdir(tmp_path) == ["in.txt"]


@pytest.mark.slow
def test_a_submitted_job_shows_progress_and_can_be_killed(write_file, tmp_path, isolated_scratch_directory):
    def report_pid_and_block(key, values):
        mapfold.context().status = f"pid {os.getpid()}"
        time.sleep(600)

    handle = Job(mapper=tokenize_line, reducer=report_pid_and_block).submit(write_file("a"), tmp_path / "out")
    wait_until(lambda: handle.progress.status)
    progress = handle.progress
    assert (progress.state, progress.map, progress.phase) == ("reducing", 1, "reduce")
    with pytest.raises(TimeoutError):
        handle.wait(0)
    handle.kill()
    assert handle.done
    assert has_exited(int(progress.status.split()[1]))
    assert os.listdir(tmp_path) == ["in.txt"]
    assert not os.listdir(isolated_scratch_directory)
    with pytest.raises(JobKilled):
        handle.wait()


@requires_posix
@pytest.mark.parametrize(
    ("signal_name", "args", "exit_code"),
    [
        ("SIGINT", ["script.py", "script.py", "out"], 130),
        ("SIGINT", [], -2),
        ("SIGTERM", [], 143),
        ("SIGHUP", [], 129),
        ("SIGKILL", [], -9),
    ],
)
@pytest.mark.slow
def test_a_signal_to_the_driver_leaves_no_process(
    write_file, tmp_path, isolated_scratch_directory, signal_name, args, exit_code
):
    write_file(BLOCKED_MAPPER_SCRIPT, "script.py")
    argv = [sys.executable, "script.py", *args]
    with subprocess.Popen(argv, cwd=tmp_path, stderr=subprocess.PIPE, text=True, start_new_session=True) as driver:
        printed_pids = (line.split()[1:] for line in driver.stderr if line.startswith("pids"))
        pids = list(map(int, next(printed_pids) + next(printed_pids)))
        os.killpg(driver.pid, getattr(signal, signal_name))
        driver.stderr.read()
    assert driver.returncode == exit_code
    wait_until(lambda: all(map(has_exited, pids)))
    assert not (tmp_path / "out").exists()
    if signal_name != "SIGKILL":
        assert os.listdir(tmp_path) == ["script.py"]
        assert not os.listdir(isolated_scratch_directory)


@requires_posix
@pytest.mark.slow
def test_many_files_and_reducers_need_few_open_files(write_file, tmp_path, run_python):
    for number in range(150):
        write_file(f"w{number} all", f"in/{number}")
    args = ["-m", "mapfold", "wordcount", "-Dmapreduce.job.reduces=12", "-Dmapfold.workers=2", "in", "out"]
    process = run_python(*args, preexec_fn=make_limit_setter("RLIMIT_NOFILE", 40))
    lines = sorted(line for part in (tmp_path / "out").iterdir() for line in part.read_text().splitlines())
    assert lines == sorted(["all\t150", *(f"w{number}\t1" for number in range(150))]), process.stderr


@pytest.mark.slow
@requires_posix
def test_a_spill_that_cannot_be_written_names_the_directory_and_its_setting(
    write_file, run_python, isolated_scratch_directory
):
    write_file("".join(f"line {number}\n" for number in range(100_000)))
    process = run_python(
        "-m", "mapfold", "sort", "in.txt", "out", preexec_fn=make_limit_setter("RLIMIT_FSIZE", 200_000)
    )
    assert process.returncode == 1
    assert str(isolated_scratch_directory) in process.stderr
    assert "mapreduce.cluster.local.dir" in process.stderr


@pytest.mark.slow
def test_a_workers_memory_is_independent_of_the_size_of_a_group_or_of_a_mappers_output(write_file):
    def measure_peak_rss(key, values):
        return [(len(values), max(psutil.Process().memory_info().rss for _ in values))]

    def emit_large_values(offset, line):
        process = psutil.Process()
        rss_samples = [process.memory_info().rss]
        for number in range(int(line)):
            yield "hot", str(number % 10) * (200_000 if number > 10 else 1)
            rss_samples.append(process.memory_info().rss)
        mapfold.context().counter("bytes", "initial").increment(rss_samples[0])
        mapfold.context().counter("bytes", "max").increment(max(rss_samples))

    job = Job(mapper=emit_large_values, reducer=measure_peak_rss, conf={"mapfold.memory": "32m", "mapfold.workers": 1})
    result = job.run(write_file("2000"))
    [(value_count, reducer_bytes)] = result.read()
    mapper_bytes = result.counters["bytes"]
    assert value_count == 2000
    assert max(mapper_bytes["max"], reducer_bytes) - mapper_bytes["initial"] < 50e6  # The values are 400 MB.


BACKTRACKING_SCRIPT = """
import os, re, time
import mapfold

def mapper(offset, line):
    print("pid", os.getpid())
    re.match("(a+)+$", "a" * 99 + "!")

handle = mapfold.Job(mapper=mapper).submit("script.py", "out")
if os.fork() == 0:  # The child inherits the driver's pipes, so that they stay open.
    os.read(0, 1)
    os._exit(0)
handle.wait()
"""


@pytest.mark.slow
@requires_posix
@pytest.mark.parametrize("is_stopped", [False, pytest.param(True, marks=pytest.mark.servers)])
def test_a_worker_that_cannot_run_python_does_not_outlive_a_killed_driver(write_file, tmp_path, is_stopped):
    write_file(BACKTRACKING_SCRIPT, "script.py")
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "script.py"], cwd=tmp_path, text=True, **pipes) as driver:
        worker = psutil.Process(next(int(line.split()[1]) for line in driver.stderr if line.startswith("pid")))
        child_processes = psutil.Process(driver.pid).children()
        if is_stopped:
            worker.suspend()
        driver.kill()
        try:
            wait_until(lambda: has_exited(worker.pid))
        finally:
            with suppress(psutil.Error):
                worker.kill()
    wait_until(lambda: all(has_exited(process.pid) for process in child_processes))


@requires_posix
def test_a_stopped_worker_cannot_block_the_driver(tmp_path):
    existing_children = psutil.Process().children()
    with closing(LocalBackend(Configuration(), print)) as backend:
        backend_processes = [child for child in psutil.Process().children() if child not in existing_children]
        for process in backend_processes:
            process.suspend()
        backend.launch(AttemptSpec(AttemptId(TaskId("map", 0), 0), tmp_path, bytes(10_000_000)))
    assert backend_processes
    assert all(has_exited(process.pid) for process in backend_processes)


@pytest.mark.parametrize("terminator", ["\n", ipc.END_OF_OUTPUT])
def test_a_printed_line_is_never_split(monkeypatch, terminator):
    monkeypatch.setattr(ipc, "MAX_LINE_CHARACTERS", 40)
    for length in range(130):
        line = "é" * length + "hunter2" + terminator
        first_line, second_line = ipc.read_log_lines(io.BytesIO(f"{line}next".encode()))
        if len(line) < 40:
            assert first_line == line
        else:
            assert first_line.startswith("[a line of 40 characters")
        assert first_line.endswith(terminator)
        assert second_line == "next"


@pytest.mark.slow
def test_a_secret_is_masked_anywhere_in_a_long_line(write_file, capsys):
    def print_secret(offset, line):
        print("x" * (65_536 - 3), "hunter2", sep="")

    Job(mapper=print_secret, reducers=0, conf={"db.password": "hunter2"}).run(write_file("a"))
    assert "x***\n" in capsys.readouterr().err


@pytest.mark.slow
def test_a_worker_imports_pandas_only_for_user_code_and_arrow_then_detects_it():
    def convert_series(_, line):
        import pyarrow as pa

        was_imported = "pandas" in sys.modules
        import pandas as pd

        yield was_imported, pa.array(pd.Series([1.5, float("nan")])).to_pylist()

    assert list(Job(mapper=convert_series).run(mapfold.Input(values=["one"])).read()) == [(False, [1.5, None])]


def test_sigterm_while_the_first_worker_is_spawned_kills_that_worker(write_file, monkeypatch):
    processes = []

    def spawn_and_signal(environment):
        processes.append(spawn_worker(environment))
        signal.raise_signal(signal.SIGTERM)
        return processes[-1]

    monkeypatch.setattr("mapfold.backends.local.backend.spawn_worker", spawn_and_signal)
    with pytest.raises(SystemExit, match="143"):
        Job(mapper=tokenize_line).run(write_file("a"))
    assert [process.returncode for process in processes] == [-signal.SIGKILL]
