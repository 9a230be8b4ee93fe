"""`mapfold job` reports running and finished jobs accurately, and kills and cleans them safely."""

import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest

import mapfold
from helpers import SINGLE_ATTEMPT, SPLIT_SIZE, sum_counts, tokenize_line, wait_until
from mapfold import Job, JobFailed, JobKilled
from mapfold.cli import main
from mapfold.history.run_records import read_run_records
from mapfold.history.store import EVENT_LOG_SUFFIX, KILL_REQUEST_SUFFIX, HistoryStore

SCRIPT = """
import mapfold

def parse_number(offset, line):
    width = len(line) * 111
    yield line, int(line)

mapfold.Job(mapper=parse_number).main()
"""


@pytest.fixture
def run_job_command(capsys, tmp_path, monkeypatch):
    """Run `mapfold job` in this process. The function returns stdout, or stderr if `exit_code` is not 0."""
    monkeypatch.chdir(tmp_path)

    def run_command(*argv, exit_code=0):
        capsys.readouterr()
        try:
            main.main(["job", *argv])
        except SystemExit as system_exit:
            assert system_exit.code == exit_code, capsys.readouterr().err
            return capsys.readouterr().err
        assert exit_code == 0
        stdout = capsys.readouterr().out
        return json.loads(stdout) if "--json" in argv else stdout

    return run_command


def parse_number(offset, line):
    yield line, int(line)


def run_failing_job(input_path, output_path, **conf):
    with pytest.raises(JobFailed) as exc_info:
        Job(mapper=parse_number, conf={SPLIT_SIZE: 2, "mapfold.workers": 1, **SINGLE_ATTEMPT, **conf}).run(
            input_path, output_path
        )
    return exc_info.value


def test_a_finished_job_is_shown_with_each_attempt(inline_backend, run_job_command, write_file):
    def fail_first_attempt(offset, line):
        if line == "c a" and mapfold.context().attempt == 0:
            raise OSError("transient")
        yield from tokenize_line(offset, line)

    result = Job(mapper=fail_first_attempt, reducer=sum_counts, name="flaky", conf={SPLIT_SIZE: 4}).run(
        write_file("a b\nc a\n"), "out"
    )
    job_id = result.steps[0].job_id
    assert run_job_command("list").splitlines()[1].split()[:2] == [job_id, "succeeded"]
    assert run_job_command("counters", job_id[-9:], "--json")["counters"] == result.counters
    assert "4  MAP_OUTPUT_RECORDS" in run_job_command("counters")
    assert run_job_command("-status", job_id) == run_job_command("status")
    assert "3 succeeded, 1 failed" in run_job_command("status")
    failed_attempt, retry_attempt = (
        attempt for attempt in run_job_command("history", "--json")["attempts"] if attempt["task"] == "m-00000"
    )
    assert (failed_attempt["state"], failed_attempt["failure"]["record"], retry_attempt["state"]) == (
        "failed",
        "'c a'",
        "succeeded",
    )
    assert min(retry_attempt[name] for name in ("cpu_s", "peak_bytes", "read_bytes", "written_bytes")) > 0
    assert sum(retry_attempt["phase_s"].values()) == pytest.approx(retry_attempt["seconds"], abs=0.01)
    assert "    OSError: transient" in run_job_command("history")


@pytest.mark.slow
def test_reused_tasks_and_steps_are_marked(inline_backend, run_job_command, write_file, tmp_path):
    flag_path = str(tmp_path / "flag")

    def require_flag_file(key, values):
        os.stat(flag_path)
        yield key, 1

    chain = Job(mapper=tokenize_line, name="first").then(Job(reducer=require_flag_file, name="second"))
    with pytest.raises(JobFailed):
        chain.run(write_file("a\n"), "out")
    write_file("", "flag")
    first_step, second_step = chain.run("in.txt", "out", resume=True).steps
    assert "a previous run finished this step" in run_job_command("status", first_step.job_id)
    assert [entry["state"] for entry in run_job_command("history", "--json")["attempts"]] == ["reused", "succeeded"]
    assert run_job_command("list").splitlines()[1].endswith("second (step 2 of 2)")
    assert run_job_command("status", "--json")["job_id"] == second_step.job_id


@pytest.mark.slow
@pytest.mark.parametrize(
    ("argv", "exit_code", "message"),
    [
        ("", 2, "a command is needed"),
        ("stats", 2, "unknown command 'stats'"),
        ("kill", 2, "kill needs a JOB"),
        ("kill ''", 1, "no job in"),
        ("clean ''", 1, "no job in"),
        ("status --pdb", 2, "status takes no --pdb"),
        ("logs job_ x", 2, "expected a task such as"),
        ("status job_", 1, "matches 2 jobs"),
        ("status ../x", 1, "no job in"),
        ("kill {id}", 1, "is not running: its state is failed"),
        ("rerun m-00099", 1, "has no map 99"),
        ("logs r7", 1, "has no reduce 7"),
        ("report -o no/such.html", 1, "no/such.html"),
        ("status -Dmapreduce.jobhistory.done-dir=missing_directory", 1, "there are no jobs in"),
    ],
)
def test_a_usage_error_is_one_line(inline_backend, run_job_command, write_file, argv, exit_code, message):
    latest_error = [run_failing_job(write_file("x\n"), output) for output in ("a", "b")][-1]
    [line] = run_job_command(*shlex.split(argv.format(id=latest_error.job_id)), exit_code=exit_code).splitlines()
    assert message in line


@pytest.mark.slow
def test_a_corrupt_log_is_reported_and_other_jobs_are_listed(inline_backend, run_job_command, write_file):
    job_ids = [run_failing_job(write_file("x\n"), output).job_id for output in ("a", "b", "c")]
    empty_path, corrupt_path, _ = (HistoryStore.from_conf({}).get_path(job_id, EVENT_LOG_SUFFIX) for job_id in job_ids)
    empty_path.write_bytes(b"")
    corrupt_path.write_bytes(corrupt_path.read_bytes().replace(b'"event"', b"?"))
    assert [entry["state"] for entry in run_job_command("-list", "all", "--json")["jobs"]] == [
        "failed",
        "unreadable",
        "lost",
    ]
    assert str(corrupt_path) in run_job_command("status", job_ids[1], exit_code=1)
    assert all(run_job_command(command, job_ids[0]) for command in ("status", "history", "counters", "logs", "report"))


def test_list_reports_the_number_of_omitted_jobs(inline_backend, run_job_command, write_file, monkeypatch):
    monkeypatch.setattr("mapfold.cli.job.views.MAX_LISTED_JOBS", 1)
    for output in "a", "b":
        run_failing_job(write_file("x\n"), output)
    assert run_job_command("list").endswith("and 1 older job; see --all\n")
    assert len(run_job_command("list", "--all", "--json")["jobs"]) == 2


def test_commands_suggested_by_a_failure_are_runnable(
    inline_backend, run_job_command, write_file, isolated_scratch_directory
):
    conf = {"mapreduce.jobhistory.done-dir": "my logs"}
    other_error = run_failing_job(write_file("1\n2\nx\n"), "a", **conf)
    error = run_failing_job(write_file("1\n2\nx\n"), "b", **conf)
    rerun_argv = shlex.split(error.hints[0].partition(" job ")[2])
    clean_argv = shlex.split(error.hints[-1].split("`")[1].partition(" job ")[2])
    assert "record: 'x'" in run_job_command(*rerun_argv, exit_code=1)
    assert run_job_command("rerun", rerun_argv[-1], exit_code=1) == run_job_command(*rerun_argv, exit_code=1)
    assert "map 0 succeeded" in run_job_command("rerun", "m_000000_0", rerun_argv[-1])
    assert "removed" in run_job_command(*clean_argv)
    assert [path.name for path in isolated_scratch_directory.iterdir()] == [f".mapfold-run-{other_error.job_id}"]
    assert "nothing to remove" in run_job_command(*clean_argv)
    assert "were deleted" in run_job_command(*rerun_argv, exit_code=1)
    assert "failed in m-" in run_job_command("status", rerun_argv[-1])


@pytest.mark.slow
def test_the_debugger_works_in_a_rerun(run_python, write_file):
    write_file("1\nboom\n")
    assert run_python("in.txt", "out", "-Dmapreduce.map.maxattempts=1", script=SCRIPT).returncode == 1
    post_mortem_process = run_python("-m", "mapfold", "job", "rerun", "--pdb", input="p width + 1\nq\n")
    assert "(Pdb) 445" in post_mortem_process.stdout
    write_file(SCRIPT.replace("    yield", "    breakpoint()\n    yield"), "script.py")
    breakpoint_process = run_python("-m", "mapfold", "job", "rerun", input="p width + 1\nc\np width + 2\nq\n")
    assert "(Pdb) 112" in breakpoint_process.stdout
    assert "(Pdb) 446" in breakpoint_process.stdout
    assert (breakpoint_process.returncode, breakpoint_process.stderr) == (1, "")


@pytest.mark.slow
def test_a_running_chain_is_listed_skipped_by_clean_and_killed(run_job_command, write_file):
    escape_sequence = "\x1b]0;owned\x07\x9b2J"

    def loop_forever(key, value):
        print(f"message{escape_sequence}")
        mapfold.context().status = f"busy{escape_sequence}"
        while True:
            mapfold.context().counter("g", "iterations").increment()
            time.sleep(0.02)

    conf = {"mapfold.workers": 1}
    chain = (
        Job(mapper=tokenize_line, conf=conf)
        .then(Job(mapper=loop_forever, name=f"name{escape_sequence}", conf=conf))
        .then(Job(conf=conf))
    )
    handle = chain.submit(write_file("a\n"), "out")
    first_job_id, second_job_id, _ = handle.job_ids
    try:
        wait_until(
            lambda: (
                second_job_id in run_job_command("list")
                and "busy" in run_job_command("status")
                and "message" in run_job_command("logs")
            )
        )
        assert run_job_command("status", "--json")["state"] == "running"
        assert run_job_command("logs", "m0", "--json")["printed"] == {"m_000000_0": f"message{escape_sequence}\n"}
        for command in "list", "status", "logs", "history":
            stdout = run_job_command(command)
            assert r"\x1b]0;owned\x07\x9b2J" in stdout
            assert stdout.replace("\n", "").isprintable()
        assert "busy" in Path(run_job_command("report").strip()).read_text("utf-8")
        assert run_job_command("clean") == "nothing to remove\n"
        assert "is live" in run_job_command("clean", first_job_id, exit_code=1)
        assert f"its chain is now at {second_job_id}" in run_job_command("kill", first_job_id, exit_code=1)
        assert run_job_command("-kill", second_job_id).endswith(f"killed {second_job_id}\n")
        assert not any(run.is_live for run in read_run_records(HistoryStore.from_conf({})))
        with pytest.raises(JobKilled):
            handle.wait()
    finally:
        handle.kill()
    assert [entry["state"] for entry in run_job_command("history", "--json")["attempts"]] == ["killed"]
    assert not HistoryStore.from_conf({}).list_job_ids(KILL_REQUEST_SUFFIX)


def test_an_error_has_its_control_characters_escaped(inline_backend, run_job_command, write_file):
    def raise_escape_sequence(offset, line):
        mapfold.context().counter("g\x1b[2J", "n\x1b[2J").increment()
        if line == "x":
            raise ValueError("\x1b[2J\rgone")

    with pytest.raises(JobFailed):
        Job(mapper=raise_escape_sequence, conf={SPLIT_SIZE: 2, "mapfold.workers": 1}).run(
            write_file("1\n2\nx\n"), "out"
        )
    for stdout in (
        run_job_command("status"),
        run_job_command("history"),
        run_job_command("counters"),
        run_job_command("rerun", exit_code=1),
    ):
        assert r"\x1b[2J" in stdout
        assert stdout.replace("\n", "").isprintable()


@pytest.mark.slow
def test_a_job_whose_driver_was_killed_is_lost_and_can_be_cleaned(
    inline_backend, run_job_command, write_file, isolated_scratch_directory, tmp_path
):
    run_failing_job(write_file("1\n2\nx\n"), "out")
    write_file(SCRIPT.replace("int(line)", "__import__('time').sleep(600)"), "script.py")
    with subprocess.Popen([sys.executable, "script.py", "in.txt", "out"], stderr=subprocess.DEVNULL) as driver:
        try:
            wait_until(lambda: run_job_command("status", "--json")["running"])
            assert "kept, because" in run_job_command("clean")
            assert len(list(isolated_scratch_directory.glob(".mapfold-run-*"))) == 2
        finally:
            driver.kill()
    assert [entry["state"] for entry in run_job_command("list", "--json")["jobs"]] == ["lost", "failed"]
    assert [entry["state"] for entry in run_job_command("history", "--json")["attempts"]] == ["killed"]
    assert run_job_command("clean").count("removed") == 2
    assert not list(isolated_scratch_directory.glob(".mapfold-run-*"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.txt", "script.py"]


@pytest.mark.slow
def test_a_broken_pipe_prints_no_error():
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    with open(write_fd, "wb") as pipe:
        process = subprocess.run([sys.executable, "-m", "mapfold", "job", "list"], stdout=pipe, stderr=subprocess.PIPE)
    assert (process.returncode, process.stderr) == (1, b"")
