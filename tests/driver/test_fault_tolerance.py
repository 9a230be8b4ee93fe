"""A job commits the correct output or none, despite faults in its processes and files."""

import errno
import itertools
import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import mapfold
from chaos_driver import CORRUPTION_FAULTS, corrupt_file
from helpers import (
    SINGLE_ATTEMPT,
    SPLIT_SIZE,
    TASK_COUNTERS,
    collect_values,
    read_parts,
    sum_counts,
    tokenize_line,
    wait_until,
)
from inline_backend import InlineBackend
from mapfold import Job, JobFailed
from mapfold.backends.reports import AttemptReport
from mapfold.errors import Failure
from mapfold.history import run_records
from mapfold.history.store import HistoryStore
from mapfold.scheduler.events import AttemptFailed
from process_helpers import has_exited, make_limit_setter, requires_posix

pytestmark = requires_posix
slow = pytest.mark.slow
ONE_WORKER = {"mapfold.workers": 1}
TWO_WORKERS = {"mapfold.workers": 2}
TIMEOUT = {"mapreduce.task.timeout": 1000}
SPECULATION = {"mapreduce.map.speculative": True, "mapreduce.reduce.speculative": True, **TWO_WORKERS}


def read_tree(directory):
    """Return the text of each file under `directory`, by relative path."""
    paths = filter(Path.is_file, directory.rglob("*"))
    return {path.relative_to(directory).as_posix(): path.read_text() for path in paths}


def loop_forever():
    while True:
        pass


def stop_process():
    time.sleep(0.5)  # The timeout starts with the attempt's first report.
    os.kill(os.getpid(), signal.SIGSTOP)


def wait_until_stopped(pid_file):
    """Return the process named in `pid_file` once it has stopped, since a SIGCONT before the SIGSTOP has no effect."""
    process = psutil.Process(int(wait_until(lambda: pid_file.exists() and pid_file.read_text())))
    wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
    return process


@slow
@pytest.mark.parametrize("block_forever", [loop_forever, stop_process])
def test_an_attempt_that_makes_no_progress_is_killed_and_retried(write_file, tmp_path, block_forever):
    def hang_in_first_attempt(offset, line):
        yield from tokenize_line(offset, line)
        if mapfold.context().attempt == 0:
            (tmp_path / "pid").write_text(str(os.getpid()))
            block_forever()
        assert has_exited(int((tmp_path / "pid").read_text()))

    result = Job(mapper=hang_in_first_attempt, reducer=sum_counts, conf=TIMEOUT).run(write_file("a b a"))
    assert dict(result.read()) == {"a": 2, "b": 1}
    assert result.steps[0].failed_attempts == 1


@slow
def test_a_timeout_names_the_record_the_line_and_the_setting(write_file):
    job = Job(
        mapper=lambda _, line: loop_forever() if line == "two" else None,
        conf={"mapreduce.task.timeout": 2500, **SINGLE_ATTEMPT},
    )
    with pytest.raises(JobFailed, match=r"no progress for 2.5 s.*mapreduce.task.timeout") as exc_info:
        job.run(write_file("one\ntwo\nthree"))
    assert (exc_info.value.failure.offset, exc_info.value.failure.record) == (4, "'two'")
    assert "in loop_forever" in exc_info.value.failure.traceback


def consume_slowly(items):
    for _ in items:
        time.sleep(0.1)


def write_slowly(key, value):
    for number in range(25):
        time.sleep(0.1)
        yield number, 1


@slow
@pytest.mark.parametrize(
    ("line_count", "job_options"),
    [
        (25, {"mapper": lambda *_: time.sleep(0.1)}),
        (25, {"reducer": lambda *_: time.sleep(0.1)}),
        (25, {"mapper": tokenize_line, "reducer": lambda _, values: consume_slowly(values)}),
        (25, {"mapper": lambda offset, _: [(offset // 4, 1)], "combiner": lambda *_: time.sleep(0.2)}),
        (1, {"mapper": write_slowly}),
        (1, {"reducer": write_slowly}),
        (1, {"mapper": lambda *_: consume_slowly(mapfold.context().progress() for _ in range(25))}),
        (1, {"mapper": lambda *_: consume_slowly(mapfold.context().counter("a", "b").increment() for _ in range(25))}),
    ],
    ids=["records", "groups", "values", "combining", "map output", "reduce output", "progress", "counter"],
)
def test_a_slow_task_that_makes_progress_is_not_timed_out(write_file, line_count, job_options):
    result = Job(**job_options, reducers=1, conf={**TIMEOUT, **SINGLE_ATTEMPT}).run(write_file("a\n" * line_count))
    assert result.seconds > 2


@slow
@pytest.mark.parametrize("successful_attempt_number", [0, 1])
@pytest.mark.parametrize("role", ["mapper", "reducer"])
def test_speculation_commits_only_the_successful_attempts_files_and_counters(
    write_file, tmp_path, role, successful_attempt_number
):
    """The first attempt is stopped. The speculative attempt either succeeds, or resumes the first and then hangs."""

    def process_record(key, value):
        context = mapfold.context()
        (context.work_folder / f"{context.task_id}-try-{context.attempt}").write_text("")
        context.counter("tries", str(context.attempt)).increment()
        if context.task_id.endswith("1"):
            (tmp_path / f"pid-{context.attempt}").write_text(str(os.getpid()))
            if context.attempt == 0:
                stop_process()
            else:
                first_process = wait_until_stopped(tmp_path / "pid-0")
                if successful_attempt_number == 0:
                    first_process.resume()
                    loop_forever()
        yield value if role == "mapper" else key, context.attempt

    job_options = {"mapper": lambda _, line: [(line, 0)], role: process_record}
    job = Job(**job_options, reducers=2, partitioner=lambda key, _: "ab".index(key), conf=SPECULATION)
    result = job.run([write_file("a", "1"), write_file("b", "2")], tmp_path / "out")
    task_prefix = role[0]
    assert read_tree(tmp_path / "out").keys() - read_parts(tmp_path / "out").keys() == {
        "_SUCCESS",
        f"{task_prefix}-00000-try-0",
        f"{task_prefix}-00001-try-{successful_attempt_number}",
    }
    assert list(result.read()) == [("a", "0"), ("b", str(successful_attempt_number))]
    assert result.counters["tries"] == ({"0": 1, "1": 1} if successful_attempt_number else {"0": 2})
    assert result.steps[0].failed_attempts == 0
    assert all(has_exited(int((tmp_path / f"pid-{number}").read_text())) for number in (0, 1))


def corrupt_map_output(scratch_directory, corruption, attempt_pattern="m_000000_0"):
    """Apply `corruption` to the index block, which every reducer reads, of the runs of `attempt_pattern`."""
    for path in scratch_directory.glob(f"*/*/{attempt_pattern}/*"):
        if path.suffix != ".pickle":
            corrupt_file(path, corruption, path.stat().st_size - 20)


@pytest.mark.parametrize("corruption", CORRUPTION_FAULTS)
def test_lost_output_reruns_only_its_map_and_does_not_count_as_a_reducer_failure(
    inline_backend, write_file, isolated_scratch_directory, corruption
):
    def corrupt_first_map_output(offset, line):
        if line == "last":
            corrupt_map_output(isolated_scratch_directory, corruption)
        yield line, mapfold.context().attempt

    job = Job(
        mapper=corrupt_first_map_output, reducer=collect_values, conf={"mapreduce.reduce.maxattempts": 1, **ONE_WORKER}
    )
    result = job.run([write_file("first", "a"), write_file("last", "b")])
    assert dict(result.read()) == {"first": [1], "last": [0]}
    assert result.counters[TASK_COUNTERS]["MAP_INPUT_RECORDS"] == 2


class CopyingShuffle(mapfold.Shuffle):
    """Copies each sorted run to the reducer's directory, and corrupts the copy of a first attempt's."""

    def fetch(self, run):
        content = Path(run.path).read_bytes()
        if run.attempt.number == 0:  # Corrupt a data block, which is read only after the copy phase.
            content = content[:20] + bytes([content[20] ^ 1]) + content[21:]
        copy_path = self.context.folder / "copy"
        copy_path.write_bytes(content)
        return run._replace(path=str(copy_path))


def test_a_fetch_failure_of_a_copied_run_identifies_the_map_attempt(inline_backend, write_file):
    conf = {"mapreduce.job.reduce.shuffle.consumer.plugin.class": CopyingShuffle, "mapreduce.reduce.maxattempts": 1}
    job = Job(mapper=lambda _, line: [(line, mapfold.context().attempt)], conf=conf)
    assert list(job.run(write_file("a")).read()) == [("a", 1)]


def test_a_late_report_of_a_previous_step_is_ignored(inline_backend, write_file, monkeypatch):
    class LateReportingBackend(InlineBackend):
        """Reports a failure of the previous step's attempt when the attempt with the same name is launched."""

        def __init__(self, conf, report):
            super().__init__(conf, report)
            self.previous_attempts = {}

        def launch(self, spec):
            previous_attempt = self.previous_attempts.get(str(spec.attempt))
            if previous_attempt is not None:
                late_attempts.append(str(previous_attempt))
                self.report(AttemptReport(AttemptFailed(previous_attempt, Failure("late", retry=False))))
            self.previous_attempts[str(spec.attempt)] = spec.attempt
            super().launch(spec)

    late_attempts = []
    monkeypatch.setattr("mapfold.driver.handle.start_backend", LateReportingBackend)
    result = Job(mapper=tokenize_line).then(Job(reducer=sum_counts)).run(write_file("a a"))
    assert late_attempts == ["m_000000_0", "r_000000_0"]
    assert list(result.read()) == [("a", 2)]
    assert b"late" not in result.steps[1].event_log.read_bytes()


@pytest.mark.slow
def test_repeatedly_lost_map_output_fails_the_job(inline_backend, write_file, isolated_scratch_directory):
    def delete_map_outputs(key, values):
        corrupt_map_output(isolated_scratch_directory, "file deleted", "m_*")

    def emit_random_values(offset, line):
        return [(partition, os.urandom(8)) for partition in range(2)]

    job = Job(
        mapper=emit_random_values,
        reducer=delete_map_outputs,
        reducers=2,
        partitioner=lambda key, _: key,
        conf=ONE_WORKER,
    )
    with pytest.raises(JobFailed, match=r"map 0, after 4 attempts.*is missing"):
        job.run(write_file("a"))


@pytest.mark.parametrize("worker_count", [1, pytest.param(2, marks=slow)])
def test_completed_reducers_are_rerun_if_a_lost_map_has_random_keys(
    request, write_file, tmp_path, isolated_scratch_directory, worker_count
):
    """With one worker, the map must also be scheduled before the pending reducers."""
    if worker_count == 1:
        request.getfixturevalue("inline_backend")

    def delete_map_output_once(key, offsets):
        if mapfold.context().task_id == "r-00002" and not (tmp_path / "lost").exists():
            (tmp_path / "lost").touch()
            corrupt_map_output(isolated_scratch_directory, "file deleted")
        while mapfold.context().task_id > "r-00002" and not (tmp_path / "lost").exists():
            time.sleep(0.01)
        return [(offset, None) for offset in offsets]

    job = Job(mapper=lambda offset, _: [(os.urandom(1)[0], offset)], reducer=delete_map_output_once, reducers=6)
    job.conf["mapfold.workers"] = worker_count
    result = job.run(write_file("\n" * 1000), tmp_path / "out")
    assert sorted(map(int, b"".join(read_parts(tmp_path / "out").values()).split())) == list(range(1000))
    assert result.steps[0].failed_attempts == 1
    assert result.counters[TASK_COUNTERS]["REDUCE_INPUT_RECORDS"] == 1000


@slow
def test_counters_are_equal_with_and_without_faults(write_file, tmp_path, isolated_scratch_directory):
    def run_job(should_inject_faults):
        def tokenize_and_crash(offset, line):
            mapfold.context().counter("user", "lines").increment()
            yield from tokenize_line(offset, line)
            if should_inject_faults and mapfold.context().attempt == 0 and line == "c d":
                os.kill(os.getpid(), signal.SIGKILL)

        def sum_and_corrupt(word, counts):
            mapfold.context().counter("user", "words").increment()
            yield from sum_counts(word, counts)
            if should_inject_faults and mapfold.context().attempt == 0 and word == "a":
                corrupt_map_output(isolated_scratch_directory, "byte flipped", "m_000000_*")
                raise OSError("once")

        job = Job(
            mapper=tokenize_and_crash,
            combiner=sum_counts,
            reducer=sum_and_corrupt,
            reducers=2,
            conf={SPLIT_SIZE: 8, **ONE_WORKER},
        )
        return job.run(write_file("a b\nc d\n" * 2), tmp_path / str(should_inject_faults))

    baseline_result = run_job(False)
    result_with_faults = run_job(True)
    assert result_with_faults.steps[0].failed_attempts == 4
    assert result_with_faults.counters == baseline_result.counters
    assert read_parts(tmp_path / "True") == read_parts(tmp_path / "False")


@pytest.mark.parametrize(
    "lost_file_pattern", [".mapfold-*/r_000000_0/part-*", "scratch/*/*/m_000000_0/bad-records.jsonl"]
)
def test_a_missing_file_of_a_successful_attempt_is_never_silently_omitted(
    inline_backend, write_file, tmp_path, lost_file_pattern
):
    def move_attempt_file(key, values):
        if mapfold.context().task_id == "r-00001" and not (tmp_path / "lost").exists():
            next(tmp_path.glob(lost_file_pattern)).rename(tmp_path / "lost")
        yield key, len(values)

    conf = {"mapfold.bad.records.max": 1, "mapreduce.cluster.local.dir": tmp_path / "scratch", **ONE_WORKER}
    job = Job(mapper=lambda _, line: [(int(line), 1)], reducer=move_attempt_file, reducers=2, conf=conf)
    with suppress(JobFailed):
        job.run(write_file("0\n1\nbad"), tmp_path / "out")
    assert (tmp_path / "lost").exists()
    complete_names = {"_SUCCESS", "part-r-00000", "part-r-00001", "_bad_records/part-m-00000.jsonl"}
    assert read_tree(tmp_path / "out").keys() in (set(), complete_names)


def run_with_fault(run_job, call_index, fault, is_injection_enabled):
    """Call `run_job` in a forked child, and inject `fault` into the file system mutation at `call_index`.

    Mutations count only while `is_injection_enabled()`. Returns whether the fault was injected, and the outcome.
    """
    no_fault_exit_code = 10
    pid = os.fork()
    if pid:
        exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        results = {0: "succeeded", no_fault_exit_code: "succeeded", 1: "failed", -signal.SIGKILL: "killed"}
        return exit_code != no_fault_exit_code, results[exit_code]
    call_counter = itertools.count()
    exit_code = 2

    def inject_fault(event, arguments):
        is_read = event == "open" and arguments[1] is not None and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        is_mutation = event in ("open", "os.rename", "os.mkdir", "os.remove", "os.rmdir", "os.utime") and not is_read
        if is_mutation and is_injection_enabled() and next(call_counter) == call_index:
            if fault == "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError(errno.EIO, "injected fault")

    try:
        sys.addaudithook(inject_fault)
        run_job()
        exit_code = 0 if next(call_counter) > call_index else no_fault_exit_code
    except JobFailed, OSError:
        exit_code = 1
    finally:
        os._exit(exit_code)


@pytest.fixture
def fast_submission(monkeypatch):
    """Skip the scans of the test session's modules and libraries, and fsync. No fault is injected into either."""
    monkeypatch.setattr("mapfold.driver.overwrite.get_module_file", lambda module: None)
    monkeypatch.setattr("mapfold.shipping.source_snapshot.get_module_file", lambda module: None)
    monkeypatch.setattr("mapfold.shipping.job_package.find_unimportable_modules", list)
    monkeypatch.setattr("mapfold.dependencies.libraries._list_package_files", lambda paths: [])
    monkeypatch.setattr("mapfold.conf.resources._read_cgroup_limits", lambda *names: [])
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


@slow
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("fault", "start_phase", "recovery"),
    [("crash", "submission", "resume"), ("crash", "commit", "clean"), ("error", "commit", "resume")],
)
def test_a_fault_at_each_file_system_call_leaves_a_complete_output(
    inline_backend, fast_submission, write_file, tmp_path, isolated_scratch_directory, fault, start_phase, recovery
):
    marker_path = tmp_path / "last reducer"

    def is_injection_enabled():
        return start_phase == "submission" or marker_path.exists()

    def mark_and_sum_counts(word, counts):
        if mapfold.context().task_id == "r-00001" and not marker_path.exists():
            marker_path.touch()
        mapfold.context().output("side/words").write(word, None)
        yield from sum_counts(word, counts)

    input_path = write_file("a b\nc a")
    output_directory = tmp_path / "results" / "out"
    history = HistoryStore.from_conf({})
    job = Job(mapper=tokenize_line, reducer=sum_counts).then(Job(reducer=mark_and_sum_counts, reducers=2))
    job.run(input_path, output_directory)
    new_tree = read_tree(output_directory)
    old_tree = {"_SUCCESS": "", "part-r-00007": "old"}
    outcomes = []
    for call_index in itertools.count():
        shutil.rmtree(output_directory.parent)
        shutil.rmtree(history.directory, ignore_errors=True)
        marker_path.unlink(missing_ok=True)
        for name, content in old_tree.items():
            write_file(content, output_directory / name)
        was_injected, outcome = run_with_fault(
            lambda: job.run(input_path, output_directory, overwrite=True), call_index, fault, is_injection_enabled
        )
        if not was_injected:
            break
        outcomes.append(outcome)
        # A crash between an overwrite's two renames leaves no output, until it is resumed or cleaned.
        assert (
            read_tree(output_directory)
            in {"succeeded": [new_tree], "failed": [old_tree], "killed": [old_tree, new_tree, {}]}[outcome]
        ), call_index
        expected = read_tree(output_directory) or old_tree
        if recovery == "resume":
            job.run(input_path, output_directory, overwrite=True, resume=True)
        for record in run_records.read_run_records(history) if recovery == "clean" else ():
            record.remove(history)
        assert read_tree(output_directory) == (new_tree if recovery == "resume" else expected), call_index
        if fault == "crash":  # An injected error may hit the call that deletes a file.
            assert (os.listdir(output_directory.parent), os.listdir(isolated_scratch_directory)) == (["out"], []), (
                call_index
            )
    assert len(outcomes) - outcomes.count("succeeded") >= 10


@pytest.mark.slow
def test_runs_with_the_same_timestamp_and_job_are_isolated(inline_backend, write_file, tmp_path, monkeypatch):
    now = mapfold.ids.datetime.now()
    monkeypatch.setattr("mapfold.ids.datetime", type("FrozenDatetime", (), {"now": lambda zone: now}))
    job = Job(mapper=tokenize_line, reducer=sum_counts)
    results = [job.run(write_file(content, f"{name}.txt")) for name, content in enumerate(["a a", "b", "a a"])]
    assert [list(result.read()) for result in results] == [[("a", 2)], [("b", 1)], [("a", 2)]]
    assert len({result.steps[0].event_log for result in results}) == 3


@slow
def test_concurrent_jobs_are_isolated(write_file, tmp_path):
    def wait_for_other_jobs(offset, line):
        (tmp_path / f"running-{line}").touch()
        wait_until(lambda: len(list(tmp_path.glob("running-*"))) == 3)
        yield line, 1

    job = Job(mapper=wait_for_other_jobs, reducer=sum_counts)
    handles = [job.submit(write_file(name, f"{name}.txt"), tmp_path / name) for name in "abc"]
    assert [list(handle.wait().read()) for handle in handles] == [[(name, "1")] for name in "abc"]


@slow
def test_input_paths_may_exceed_the_command_line_limit(write_file):
    paths = [write_file("a", f"{number:0>240}") for number in range(1200)]
    assert list(Job(mapper=tokenize_line, reducer=sum_counts).run(paths).read()) == [("a", 1200)]


@slow
@pytest.mark.timeout(600)
def test_ten_thousand_files_and_a_thousand_reducers_need_few_open_files(write_file, tmp_path, run_python):
    for number in range(10_000):
        write_file(f"w{number} all", f"in/{number}")
    args = ["-m", "mapfold", "wordcount", "-Dmapreduce.job.reduces=1000", "-Dmapfold.workers=2", "in", "out"]
    process = run_python(*args, preexec_fn=make_limit_setter("RLIMIT_NOFILE", 40))
    parts = read_parts(tmp_path / "out")
    assert len(parts) == 1000, process.stderr
    lines = sorted(b"".join(parts.values()).decode().splitlines())
    assert lines == sorted(["all\t10000", *(f"w{number}\t1" for number in range(10_000))])


@slow
def test_a_worker_that_is_killed_while_idle_fails_no_attempt(write_file, tmp_path):
    def kill_idle_worker(offset, line):
        (tmp_path / line).write_text(str(os.getpid()))
        if line == "b":
            [log_path] = history_directory.glob("*.jsonl")
            with open(log_path, "rb") as log:  # Opening two versions of a file would fail the job.
                wait_until(lambda: b'"AttemptSucceeded"' in os.pread(log.fileno(), 1 << 20, 0))
            idle_pid = int((tmp_path / "a").read_text())
            os.kill(idle_pid, signal.SIGKILL)
            wait_until(lambda: not psutil.pid_exists(idle_pid))
        yield line, 1

    history_directory = HistoryStore.from_conf({}).directory
    result = Job(mapper=kill_idle_worker, reducer=sum_counts, reducers=2, conf=TWO_WORKERS).run(
        [write_file("a", "1"), write_file("b", "2")]
    )
    assert dict(result.read()) == {"a": 1, "b": 1}
    assert result.steps[0].failed_attempts == 0
