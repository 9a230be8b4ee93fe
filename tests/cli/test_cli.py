"""The `mapfold` command, its bundled jobs and `job.main()`."""

import json
import os
import subprocess
import sys

import pytest

from helpers import TASK_COUNTERS, read_parts
from mapfold import __version__
from mapfold.cli import main
from mapfold.hadoop.java_regex import compile_java_regex


@pytest.fixture
def run_mapfold(inline_backend, tmp_path, monkeypatch, capsys, caplog):
    """Return a function that runs the command in this process, and returns (exit code, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)

    def run_command(*argv):
        exit_code = 0
        try:
            main.main(argv)
        except SystemExit as error:
            exit_code = error.code
        stdout, stderr = capsys.readouterr()
        return exit_code, stdout, stderr + caplog.text

    return run_command


def test_help_and_version(run_mapfold):
    assert run_mapfold("--version") == (0, f"mapfold {__version__}\n", "")
    assert "wordcount" in run_mapfold("--help")[1]
    assert "REGEX" in run_mapfold("grep", "--help")[1]


def test_sort_orders_by_the_first_field_and_preserves_lines(run_mapfold, write_file, tmp_path):
    write_file("b\t2\nb\t1\na b\n\nb\na\t\nb\x01\na\tx\ty")
    assert run_mapfold("sort", "in.txt", "out")[0] == 0
    assert read_parts(tmp_path / "out") == {"part-r-00000": b"\na\t\na\tx\ty\na b\nb\t2\nb\t1\nb\nb\x01\n"}


@pytest.mark.slow
def test_grep_writes_one_part_regardless_of_the_reducer_count(run_mapfold, write_file, tmp_path):
    write_file("-a -b -b\n-c -b -c\n")
    assert run_mapfold("grep", "-D", "mapreduce.job.reduces=3", "--", "in.txt", "out", r"-(\w)", "1")[0] == 0
    assert read_parts(tmp_path / "out") == {"part-r-00000": b"3\tb\n2\tc\n1\ta\n"}


@pytest.mark.parametrize(
    ("regex", "subject", "matches"),
    [
        (r"\w+|\d", "é_a٣1", ["_a", "1"]),
        (r"\p{L}+", "éa1Ж", ["éa", "Ж"]),
        (r"[\P{Alpha}&&[^\s]]+", "ab 1é c", ["1é"]),
        (r"[a-c[x-z]-]+", "ad-z", ["a", "-z"]),
        (r"(?<twice>a)\k<twice>\Q.*\E", "aa.* aab", ["aa.*"]),
        (r"a(?i)b[^c]", "aBx ABx abC", ["aBx"]),
        (r".+", "a\u2028b", ["a", "b"]),
        (r"\x{1F600}\h\e", "😀\xa0\x1b", ["😀\xa0\x1b"]),
    ],
)
def test_grep_patterns_use_java_syntax(regex, subject, matches):
    assert [match[0] for match in compile_java_regex(regex).finditer(subject)] == matches


@pytest.mark.parametrize(
    ("argv", "expected_message"),
    [
        (["wordcount", "absent", "out"], "absent does not exist"),
        (["wordcount", "in.txt", "in.txt"], "already exists"),
        (["wordcount", "in.txt", "in.txt/out"], "cannot write"),
        (["wordcount", "ftp://host/x", "out"], "ftp://"),
        (["wordcount", "in.txt"], "OUT"),
        (["wordcount", "-D", "mapfold.memory=lots", "in.txt", "out"], "mapfold.memory='lots'"),
        (["wordcount", "-Dmapreduce.job.reduces=-1", "in.txt", "out"], "mapreduce.job.reduces"),
        (["wordcount", "-Dmapfold.input.encoding=hex", "in.txt", "out"], "text encoding"),
        (["wordcount", "-D", "mapfold.workers", "in.txt", "out"], "NAME=VALUE"),
        (["wordcount", "-Dmapreduce.job.map.class=org.example.M", "in.txt", "out"], "not supported"),
        (["identity", "-Dmapreduce.job.inputformat.class=org.example.F", "in.txt", "out"], "org.example.F"),
        (["grep", "in.txt", "out", "(a"], "bad regular expression"),
        (["grep", "in.txt", "out", "a", "1"], "no group 1"),
        (["count"], "unknown command"),
    ],
)
def test_user_error_prints_one_line_and_creates_no_files(run_mapfold, write_file, tmp_path, argv, expected_message):
    write_file("a")
    exit_code, stdout, stderr = run_mapfold(*argv)
    assert exit_code
    assert expected_message in stderr
    assert (stdout, stderr.count("\n")) == ("", 1)
    assert os.listdir(tmp_path) == ["in.txt"]


def test_misspelled_setting_suggests_the_closest_name(run_mapfold, write_file):
    write_file("a")
    exit_code, _, stderr = run_mapfold(
        "wordcount", "-Dmapreduce.job.reduce=2", "-Dmapfold.worker=1", "-Dcustom=1", "in.txt", "out"
    )
    assert exit_code == 0
    assert "did you mean mapreduce.job.reduces?" in stderr
    assert "did you mean mapfold.workers?" in stderr
    assert "custom" not in stderr


SCRIPT = """
    from mapfold import Job

    def parse_number(offset, line):
        print("noise")
        yield int(line), None

    Job(mapper=parse_number, reducers=5, conf={"mapreduce.output.basename": "custom"}).main()
"""


@pytest.mark.slow
def test_main_takes_overrides_and_prints_one_json_object(write_file, tmp_path, run_python):
    write_file("1\n2\n")
    process = run_python("-D", "mapreduce.job.reduces=1", "in.txt", "in.txt", "out", "--json", script=SCRIPT)
    assert json.loads(process.stdout)["counters"][TASK_COUNTERS]["MAP_INPUT_RECORDS"] == 4
    assert sorted(os.listdir(tmp_path / "out")) == ["_SUCCESS", "custom-r-00000"]
    assert "read 4 records" in process.stderr


@pytest.mark.slow
def test_json_output_includes_the_failure(write_file, run_python):
    input_path = write_file("1\nx\n")
    process = run_python("in.txt", "out", "--json", script=SCRIPT)
    assert process.returncode == 1
    assert (
        json.loads(process.stdout).items()
        >= {"state": "failed", "file": str(input_path), "offset": 2, "record": "'x'"}.items()
    )
    assert "yield int(line), None" in process.stderr


@pytest.mark.slow
def test_unknown_backend_is_rejected(write_file, run_python):
    process = run_python("-m", "mapfold", "sort", "-Dmapreduce.framework.name=mesos", write_file("a"), "out")
    assert (process.returncode, process.stderr.count("\n")) == (1, 1)
    assert "are local" in process.stderr


WAITING_SCRIPT = """
import mapfold, os, time

def wait_for_flag(offset, line):
    mapfold.context().status = "[bold]waiting"
    while not os.path.exists("flag"):
        time.sleep(0.01)

mapfold.Job(mapper=wait_for_flag).run("script.py")
"""


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("is_terminal", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_progress_is_redrawn_on_a_terminal_and_plain_text_otherwise(write_file, tmp_path, is_terminal):
    write_file(WAITING_SCRIPT, "script.py")
    read_fd, write_fd = os.openpty() if is_terminal else os.pipe()
    options = {"cwd": tmp_path, "stderr": write_fd, "env": os.environ | {"TERM": "xterm", "COLUMNS": "100"}}
    with subprocess.Popen([sys.executable, "script.py"], **options) as driver:
        os.close(write_fd)
        output = b""
        while b"succeeded" not in output:
            output += os.read(read_fd, 4096)
            if b"[bold]waiting" in output:
                (tmp_path / "flag").touch()
    os.close(read_fd)
    assert driver.returncode == 0
    assert (b"\x1b[" in output) == is_terminal
    assert is_terminal or b"wait_for_flag: map 0%, reduce 0% [map] [[bold]waiting]\n" in output


@pytest.mark.parametrize("command", ["wordcount", "sort"])
def test_text_job_rejects_table_rows(run_mapfold, write_file, command):
    exit_code, _, stderr = run_mapfold(
        command, "-Dmapreduce.job.inputformat.class=csv", str(write_file("a,b\n1,2\n")), "out"
    )
    assert (exit_code, "takes text" in stderr, "Traceback" in stderr) == (1, True, False)
