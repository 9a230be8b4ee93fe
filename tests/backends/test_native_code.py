"""Workers run machine code: a crash is a failed attempt, and the code cache is neither required nor a dependency."""

import ctypes
import os
import signal
from pathlib import Path

import numpy as np
import pytest

import mapfold
from helpers import SINGLE_ATTEMPT, read_parts
from mapfold import Job, JobFailed
from mapfold.backends.local.crash_report import CrashReport
from mapfold.conf.history_directory import get_history_directory
from mapfold.native.language import Array, compile_source, int64, kernel
from process_helpers import requires_posix

pytestmark = requires_posix

READ_FIRST_SOURCE = """
@kernel
def read_first(numbers: Array[int64]) -> int:
    return numbers[0]
"""


def read_first_number(numbers):
    namespace = {"kernel": kernel, "Array": Array, "int64": int64}
    return compile_source(READ_FIRST_SOURCE, namespace)["read_first"](numbers)


@pytest.mark.slow
def test_a_crash_in_a_kernel_fails_the_attempt_and_names_the_caller(write_file, tmp_path):
    def read_unmapped_memory(offset, line):
        unmapped_memory = (ctypes.c_int64 * 1).from_address(8)
        yield line, read_first_number(np.frombuffer(unmapped_memory, np.int64))

    with pytest.raises(
        JobFailed, match=r"signal 11 .* in a kernel that read_first_number called \(.*:\d+\)"
    ) as exc_info:
        Job(mapper=read_unmapped_memory, conf=SINGLE_ATTEMPT).run(write_file("a"), tmp_path / "out")
    assert "in read_unmapped_memory\n" in exc_info.value.failure.traceback
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_an_attempt_that_crashes_is_retried_in_a_new_worker(write_file):
    def crash_twice(offset, line):
        attempt = mapfold.context().attempt
        yield line, attempt
        if attempt < 2:
            signal.raise_signal([signal.SIGBUS, signal.SIGILL][attempt])

    result = Job(mapper=crash_twice).run(write_file("a"))
    assert list(result.read()) == [("a", 2)]
    assert result.steps[0].event_log.read_text().count("in native code that crash_twice called") == 2


def test_only_a_crash_reports_a_stack_and_only_that_of_the_crashed_thread():
    report = CrashReport()
    for line in (
        "Current thread 0x1f [python] (most recent call first):\n",
        '  File "job.py", line 3 in parse\n',
        "\n",
        "Thread 0x2f (most recent call first):\n",
        '  File "other.py", line 9 in wait\n',
    ):
        report.add_line(line)
    failure = report.make_failure(-signal.SIGSEGV)
    assert failure.error.endswith("in native code that parse called (job.py:3)")
    assert "other.py" not in failure.traceback
    assert report.make_failure(-signal.SIGTERM).traceback is None


@pytest.mark.slow
def test_maps_that_compiled_kernels_are_reused_after_the_code_cache_is_deleted(run_python, write_file, tmp_path):
    """A new process runs its attempts inline, so that LLVM is first loaded for an attempt."""
    write_file("a")
    script = f"""
        import contextlib, shutil, sys
        sys.path.append({str(Path(__file__).parents[1] / "support")!r})
        import mapfold.driver.handle
        from inline_backend import InlineBackend
        from mapfold import Job, JobFailed
        from mapfold.native.language import kernel

        def mapper(offset, line):
            @kernel
            def add_one(number: int) -> int:
                return number + 1

            yield line, add_one(1)

        mapfold.driver.handle.start_backend = InlineBackend
        with contextlib.suppress(JobFailed):
            Job(mapper=mapper, reducer=lambda key, values: 1 / 0, conf={SINGLE_ATTEMPT!r}).run("in.txt", "out")
        shutil.rmtree("cache")
        print(Job(mapper=mapper, conf={SINGLE_ATTEMPT!r}).run("in.txt", "out", resume=True).steps[0].reused_maps)
    """
    process = run_python(script=script, env=os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")})
    assert process.stdout == "1\n", process.stderr


@pytest.mark.slow
def test_a_job_runs_without_a_usable_home_directory(run_python, write_file, tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
    environment["HOME"] = str(write_file("a b a"))  # Not even root can create a directory in a file.
    process = run_python("-m", "mapfold", "wordcount", "in.txt", "out", env=environment)
    assert process.returncode == 0, process.stderr
    assert read_parts(tmp_path / "out") == {"part-r-00000": b"a\t2\nb\t1\n"}


def test_history_is_not_written_to_the_working_directory_if_there_is_no_home_directory(
    inline_backend, write_file, tmp_path, monkeypatch
):
    monkeypatch.delenv("XDG_STATE_HOME")
    monkeypatch.setattr("os.path.expanduser", lambda path: path)
    monkeypatch.chdir(tmp_path)
    assert not get_history_directory({}).is_relative_to(tmp_path)
    assert list(Job().run(write_file("a")).read()) == [(0, "a")]
