"""`mapfold streaming` in cases that have no Hadoop reference: failures, rejected options and deliberate deviations."""

import gzip
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import SINGLE_ATTEMPT, SPLIT_SIZE, TASK_COUNTERS, TINY_BUDGET, read_parts
from mapfold import Configuration, InputError, Split
from mapfold.adapters.streaming.command import main
from mapfold.adapters.streaming.line_protocol import LineDecoder
from mapfold.adapters.streaming.xml_input import XmlRecordInputFormat
from mapfold.fs.registry import get_file_system
from repository_paths import DATA_DIRECTORY

LIB = "org.apache.hadoop.mapred.lib."
TOTAL_SCRIPT = DATA_DIRECTORY / "streaming_jobs" / "total.awk"
LARGE_INPUT = b"".join(b"%06d\t%s\n" % (number, b"x" * 292) for number in range(10_000))  # Exceeds a pipe's capacity.


@pytest.fixture
def run_streaming(inline_backend, write_file, tmp_path, monkeypatch, capsys):
    """Return a function that runs a job, and returns its --json output with the exit code, stderr and part bytes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HERE", str(tmp_path))
    monkeypatch.setattr("mapfold.adapters.streaming.program_runner._IDLE_S", 0.2)

    def run_command(flags, content=b"a\t1\nb\t2\n", conf=None, name="in.txt"):
        if content is not None:
            write_file(content, name)
        argv = [f"-D{name}={value}" for name, value in (SINGLE_ATTEMPT | (conf or {})).items()]
        exit_code = 0
        try:
            main([*argv, "-input", name, "-output", "out", "--json", "--overwrite", *shlex.split(flags)])
        except SystemExit as error:
            exit_code = error.code
        stdout, stderr = capsys.readouterr()
        assert exit_code == 0 or not (tmp_path / "out").exists()
        return json.loads(stdout or "{}") | {
            "code": exit_code,
            "log": stderr,
            "bytes": b"".join(read_parts(tmp_path / "out").values()),
        }

    return run_command


@pytest.fixture
def write_script(write_file):
    def write_executable(content, name="m.sh"):
        write_file(content, name).chmod(0o755)
        return name

    return write_executable


def has_exited(pid):
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(int(pid))
        for _ in range(100):
            if process.status() == psutil.STATUS_ZOMBIE:
                break
            with suppress(psutil.TimeoutExpired):
                process.wait(0.05)
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@given(
    st.lists(st.sampled_from([b"a", b":", b"\t", b"\n", b"\r", b"\xff"])),
    st.sampled_from([b"\t", b"::", b":a", b"\n", b"\r"]),
    st.integers(1, 3),
)
def test_decoder_matches_a_per_line_split(tokens, separator, key_field_count):
    block = b"".join(tokens) + b"\n"
    fields = [line.split(separator, key_field_count) for line in block.splitlines()]
    expected = [
        [separator.join(line_fields[:key_field_count]) for line_fields in fields],
        [b"".join(line_fields[key_field_count:]) for line_fields in fields],
    ]

    def decode_columns(*decoder_args):
        batch = LineDecoder(separator, key_field_count, *decoder_args).decode_pairs(block)
        return [column.view(pa.binary()).to_pylist() for column in (batch.keys, batch.values)]

    assert decode_columns() == expected
    for next_separator in separator, b"=":
        assert decode_columns(next_separator) == [
            expected[0],
            [key + next_separator + value + b"\n" for key, value in zip(*expected, strict=True)],
        ]


def test_xml_records_are_independent_of_the_read_size(write_file):
    conf = Configuration({"stream.recordreader.begin": "<a>", "stream.recordreader.end": "</a>"})

    def read_records(content, read_bytes):
        reader = XmlRecordInputFormat().reader(Split(str(write_file(content)), 0, len(content)), conf)
        try:
            return [key for batch in reader.batches(read_bytes) for key, _ in batch]
        finally:
            reader.close()

    content = "x<<a>1<</a></a><a></a>-<a><a>\n</a><a"
    for read_bytes in range(1, len(content)):
        assert read_records(content, read_bytes) == re.findall("(?s)<a>.*?</a>", content)
    with pytest.raises(InputError, match="ends inside a record") as exc_info:
        read_records("<a></a> <a>cut", 4)
    assert exc_info.value.offset == 8


def test_a_program_that_fails_after_a_partial_read_fails_the_job_with_its_stderr(run_streaming):
    result = run_streaming("""-mapper "sh -c 'head -1; echo the reason >&2; exit 3'" """, LARGE_INPUT)
    assert result["code"] == 1 and result["file"].endswith("in.txt")
    assert "exited with code 3" in result["error"] and "\n    the reason" in result["error"]
    assert "record" not in result and "traceback" not in result


def test_error_names_the_fatal_signal(run_streaming):
    assert "killed by signal 9" in run_streaming("""-mapper cat -reducer "sh -c 'kill -9 $$'" """)["error"]


@pytest.mark.parametrize(
    ("shebang", "cause"),
    [
        ("#!/no/such/python\n", "interpreter /no/such/python, which is not installed"),
        ("#!/usr/bin/env no-such-python\n", "interpreter no-such-python, which is not installed"),
        ("#!/bin/sh\r\n", "CRLF"),
        ("#!/usr/bin/env sh\r\n", "CRLF"),
        ("\ufeff#!/bin/sh\n", "byte order mark"),
    ],
)
def test_script_start_failure_reports_its_cause(run_streaming, write_script, shebang, cause):
    assert cause in run_streaming("-mapper " + write_script(f"{shebang}cat\n"))["error"]


def test_a_script_runs_without_its_mode_being_changed(run_streaming, write_file):
    path = write_file("#!/bin/sh -e\ncut -f2\n", "m.sh")
    assert run_streaming("-mapper m.sh")["bytes"] == b"1\t\n2\t\n" and not os.access(path, os.X_OK)


def test_all_input_records_are_counted_if_a_program_stops_reading(run_streaming):
    result = run_streaming("-mapper 'head -n 1' -reducer NONE", LARGE_INPUT)
    assert result["bytes"] == LARGE_INPUT[:300] and result["counters"][TASK_COUNTERS]["MAP_INPUT_RECORDS"] == 10_000


@pytest.mark.parametrize("mapper", ["cat", "true"])
def test_truncated_input_fails_regardless_of_the_program(run_streaming, mapper):
    result = run_streaming(f"-mapper {mapper}", gzip.compress(LARGE_INPUT, 1)[:-20], name="in.gz")
    assert result["code"] == 1 and result["file"].endswith("in.gz")


@pytest.mark.parametrize(
    "body",
    ["head -c 3000000 /dev/zero >&2; cat", "tee /dev/stderr", "cat in.txt; cat > /dev/null", "exec <&-; cat in.txt"],
)
def test_no_order_of_reading_and_writing_deadlocks(run_streaming, write_script, body):
    assert run_streaming(f"-mapper {write_script(body)} -reducer NONE", LARGE_INPUT)["bytes"] == LARGE_INPUT


@pytest.mark.parametrize(
    "body",
    [
        "sleep 600 > /dev/null &",
        "exec 3<&0; sleep 600 <&3 >&- 2>&- &",
        "(sleep 600 >&- & echo $! > $HERE/pid); :",
    ],
)
def test_child_processes_terminate_with_their_task(run_streaming, write_script, tmp_path, body):
    result = run_streaming(
        "-mapper " + write_script(f"{body}\n[ -e $HERE/pid ] || echo $! > $HERE/pid; echo done"), LARGE_INPUT
    )
    assert result["bytes"] == b"done\t\n" and has_exited((tmp_path / "pid").read_text())


def test_output_after_the_program_exits_is_retained(run_streaming, write_script):
    body = "exec 3<&0; (while kill -0 $$ 2> /dev/null; do :; done; cat <&3) &"
    assert run_streaming("-mapper " + write_script(body), LARGE_INPUT)["bytes"] == LARGE_INPUT


def test_an_idle_child_receives_all_input_and_its_output_is_retained(run_streaming, write_script):
    result = run_streaming("-mapper " + write_script("exec 3<&0; (sleep 0.5; cat <&3) &"), LARGE_INPUT)
    assert result["bytes"] == LARGE_INPUT
    assert "still holds its stdout, so the task waits" in result["log"]


def test_a_side_file_that_a_child_is_writing_is_complete(run_streaming, write_script, tmp_path):
    body = 'exec 3> "$mapreduce_task_output_dir/side"; (sleep 0.2; echo late >&3) >&- 2>&- &'
    assert run_streaming("-mapper " + write_script(body))["code"] == 0
    assert (tmp_path / "out/side").read_text() == "late\n"


@pytest.mark.parametrize("flag", ["-mapper", "-mapper cat -combiner", "-mapper cat -reducer"])
def test_a_child_that_holds_stdout_past_the_timeout_fails_the_task(run_streaming, write_script, tmp_path, flag):
    program = write_script("cat; sleep 600 & echo $! > $HERE/pid")
    result = run_streaming(f"{flag} {program}", conf={"mapreduce.task.timeout": 200})
    assert "`m.sh` has exited, but a process that it started still holds its stdout after 0.2 s" in result["error"]
    assert has_exited((tmp_path / "pid").read_text())


@pytest.mark.parametrize("key_field_count", [1, 2])
def test_sorting_by_a_field_outside_the_key_logs_a_warning(run_streaming, caplog, key_field_count):
    conf = {
        "mapred.output.key.comparator.class": LIB + "KeyFieldBasedComparator",
        "mapred.text.key.comparator.options": "-k2,2nr",
        "stream.num.map.output.key.fields": key_field_count,
    }
    log = run_streaming("-mapper cat -reducer cat", conf=conf)["log"] + caplog.text
    assert ("Set stream.num.map.output.key.fields=2" in log) == (key_field_count == 1)


@pytest.mark.slow
def test_utf16_is_rejected_until_its_encoding_is_set(run_streaming):
    content = "é\t1\n".encode("utf-16-le")
    assert "Set mapfold.input.encoding=utf-16-le" in run_streaming("-mapper cat", content)["error"]
    assert run_streaming("-mapper cat", content, {"mapfold.input.encoding": "utf-16-le"})["bytes"] == "é\t1\n".encode()


@pytest.mark.slow
@pytest.mark.parametrize("termination", [signal.SIGINT, signal.SIGKILL, "timeout"])
def test_programs_are_killed_with_their_driver_or_attempt(write_script, write_file, tmp_path, termination):
    mapper = write_script("(sleep 600 & echo pids $! $$ >&2); exec sleep 600")
    argv = [
        sys.executable,
        "-m",
        "mapfold",
        "streaming",
        "-input",
        write_file("a\n"),
        "-output",
        "out",
        "-mapper",
        mapper,
    ]
    if termination == "timeout":
        argv += ["-Dmapreduce.task.timeout=2000", "-Dmapreduce.map.maxattempts=1"]
    with subprocess.Popen(argv, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as driver:
        pids = next(line for line in driver.stderr if "pids" in line).split()[-2:]
        if termination != "timeout":
            driver.send_signal(termination)
        driver.stderr.read()
    assert driver.returncode and all(map(has_exited, pids))


def test_only_counters_of_the_successful_attempt_are_reported(run_streaming, write_script):
    body = 'printf "reporter:counter:g,n,5\\r\\nreporter:counter:g,n,x\\nreporter:counter:g,n,2" >&2; cat\n'
    mapper = write_script(body + "case $mapred_task_id in *_0) exit 1; esac")
    result = run_streaming(f"-mapper {mapper}", conf={"mapreduce.map.maxattempts": 2})
    assert result["counters"]["g"] == {"n": 7} and result["bytes"] == b"a\t1\nb\t2\n"
    assert "cannot parse reporter:counter:g,n,x" in result["log"]


def test_variables_preserve_spaces_and_oversized_ones_are_omitted(run_streaming, write_script):
    mapper = write_script('echo "$A|$B|$C|${#my_long}|$my_short"')
    conf = {"my.long": "x" * 200_000, "my.short": "y", "mapreduce.map.env": "B=2", "mapreduce.map.env.C": "3,4"}
    assert run_streaming(f"-mapper {mapper} -cmdenv 'A=a b=c'", conf=conf)["bytes"] == b"a b=c|2|3,4|0|y\t\n"


@pytest.mark.slow
def test_combined_split_has_no_input_file_variable(run_streaming, write_script, monkeypatch):
    monkeypatch.setenv("map_input_file", "inherited from an outer job")
    mapper = write_script('echo "${map_input_file##*/}"')
    assert run_streaming(f"-mapper {mapper}")["bytes"] == b"in.txt\t\n"
    assert run_streaming(f"-mapper {mapper} -inputformat combined")["bytes"] == b"\t\n"


def test_secret_variable_is_redacted_in_messages(run_streaming, write_script):
    result = run_streaming(
        f"-verbose -cmdenv DB_PASSWORD=hunter22 -mapper {write_script('echo is $DB_PASSWORD >&2; exit 1')}"
    )
    assert "is ***" in result["error"] and "DB_PASSWORD=***" in result["log"]


def test_keys_that_sort_as_equal_are_preserved(run_streaming):
    conf = {"mapred.output.key.comparator.class": "keyfield", "mapred.text.key.comparator.options": "-k1,1"}
    conf["stream.num.map.output.key.fields"] = 2
    result = run_streaming("-mapper cat -reducer cat", b"b\t1\tx\na\t2\ty\na\t1\tz\n", conf)
    assert result["bytes"] == b"a\t2\ty\na\t1\tz\nb\t1\tx\n"


def test_a_combiner_receives_input_sorted_by_all_key_fields(run_streaming, write_script):
    flags = f"-mapper cat -combiner {write_script('tee $HERE/combiner_input')}"
    result = run_streaming(flags, b"b\t1\tx\na\t2\ty\na\t1\tz\n", {"stream.num.map.output.key.fields": 2})
    assert result["bytes"] == Path("combiner_input").read_bytes() == b"a\t1\tz\na\t2\ty\nb\t1\tx\n"


def test_a_combiner_must_preserve_its_keys(run_streaming):
    assert "must keep its key" in run_streaming("-mapper cat -combiner 'tr a z'")["error"]


@pytest.mark.slow
def test_output_is_independent_of_memory_and_split_size(run_streaming):
    content = b"".join(
        b"%s\t%d\n" % (b"hot" if number % 3 else b"k\xff%d" % (number % 7), number) for number in range(300)
    )
    for flags in "-mapper cat -reducer cat", f"-mapper cat -combiner {TOTAL_SCRIPT} -reducer {TOTAL_SCRIPT}":
        assert (
            run_streaming(flags, content, TINY_BUDGET | {SPLIT_SIZE: 1500})["bytes"]
            == run_streaming(flags, content)["bytes"]
            != b""
        )


@pytest.mark.slow
def test_aggregates_handle_spilled_groups_and_sums_do_not_overflow(run_streaming):
    rows = [
        ("LongValueSum:s", 2**62),
        ("UniqValueCount:u", None),
        ("ValueHistogram:h", None),
        ("StringValueMax:m", None),
    ]
    content = "".join(f"{key}\t{value or number % 60}\n" for number in range(120) for key, value in rows)
    expected = b"s\t%d\nm\t9\nu\t60\nh\t60\t2\t2\t2\t2.0\t0.0\n" % (120 * 2**62)
    assert run_streaming("-mapper cat -reducer aggregate", content)["bytes"] == expected
    assert (
        run_streaming("-mapper cat -reducer aggregate", content, TINY_BUDGET | {"mapfold.combine.passes": 0})["bytes"]
        == expected
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("LongValueSum:k\t0x10", "'LongValueSum:k' has the value '0x10', which is not an integer"),
        ("LongValueSum:k", "has the value '', which is not an integer"),
        ("DoubleValueSum:k\tinf", "'inf', which is not a number"),
        ("ValueHistogram:k\ta\tb", "'ValueHistogram:k' has the value 'b'"),
        ("LongValueSum\t1", "'LongValueSum' must start with an aggregator"),
    ],
)
def test_aggregation_error_names_the_key_and_value(run_streaming, line, message):
    assert message in run_streaming("-mapper cat -reducer aggregate", f"LongValueSum:a\t1\n{line}\n" * 2)["error"]


def test_unshipped_scripts_are_accessible_alongside_shipped_files(run_streaming, write_script, write_file):
    write_file("c\t3\n", "elsewhere/more")
    write_script("cat - more", "bin/m.sh")
    assert run_streaming("-files elsewhere/more -mapper 'sh bin/m.sh'")["bytes"] == b"a\t1\nb\t2\nc\t3\n"


def test_each_task_has_a_private_working_directory(run_streaming, write_script, tmp_path):
    mapper = write_script("cat >> scratch; cat scratch")
    result = run_streaming(f"-mapper 'sh ../{tmp_path.name}/{mapper}'", conf={SPLIT_SIZE: 3})
    assert result["bytes"] == b"a\t1\nb\t2\n" and not Path("scratch").exists()


@pytest.mark.slow
def test_table_rows_are_sent_to_a_program_as_json(run_streaming):
    assert (
        run_streaming("-inputformat jsonl -mapper cat -io text", '{"a": [1, "é"]}\n')["bytes"]
        == '{"a": [1, "é"]}\t\n'.encode()
    )


@pytest.mark.slow
@pytest.mark.parametrize("is_edited", [False, True])
def test_a_resume_reuses_maps_unless_their_script_has_changed(run_streaming, write_script, write_file, is_edited):
    flags = f"-mapper {write_script('echo >> $HERE/runs; cat')} -reducer {write_script('cat fixed', 'r.sh')} --resume"
    flags += " -D mapfold.resume.reuse.untracked=true"
    assert run_streaming(flags)["code"] == 1
    write_file("ok\n", "fixed")
    if is_edited:
        write_script("echo >> $HERE/runs; sort")
    result = run_streaming(flags, None)
    assert result["bytes"] == b"ok\t\n"
    assert Path("runs").read_text() == "\n" * (1 + is_edited), result["log"]


@pytest.mark.slow
def test_a_program_has_the_users_locale_and_not_pythons(write_file, tmp_path):
    input_path = write_file(b"a\t1\ncaf\xe9\t2\n")
    env = {name: value for name, value in os.environ.items() if not name.startswith(("LANG", "LC_"))}
    flags = ["-input", input_path, "-output", tmp_path / "out", "-mapper", "grep .", "-reducer", "NONE"]
    subprocess.run([sys.executable, "-m", "mapfold", "streaming", *flags], env=env, check=True)
    assert (tmp_path / "out/part-00000").read_bytes() == input_path.read_bytes()


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("block_bytes", "map_count", "part_count"), [(8 << 20, 1, 1), (2 << 20, 1, 2), (8 << 20, 3, 3)]
)
def test_splits_of_a_small_hdfs_file_match_hadoop(run_streaming, block_bytes, map_count, part_count):
    input_url = f"{os.environ['MAPFOLD_TEST_HDFS']}/streaming-{os.urandom(8).hex()}/in.txt"
    get_file_system(input_url, {"dfs.blocksize": str(block_bytes)}).write_bytes(input_url, LARGE_INPUT)
    conf = {"mapreduce.job.maps": map_count, "mapfold.workers": 4}
    line_counts = run_streaming("-mapper 'wc -l' -reducer NONE", None, conf, input_url)["bytes"].split()
    assert (len(line_counts), sum(map(int, line_counts))) == (part_count, 10_000)


def test_cr_terminated_lines_are_not_buffered_as_one_line(run_streaming, monkeypatch):
    monkeypatch.setattr("mapfold.adapters.streaming.program_runner.MAX_RECORD_BYTES", 1000)
    assert run_streaming(r"""-mapper "tr '\\n' '\\r'" -reducer NONE""", LARGE_INPUT)["bytes"] == LARGE_INPUT


def test_map_count_setting_determines_the_splits(run_streaming):
    assert run_streaming("-mapper 'wc -l' -reducer NONE", "a\n" * 90, {"mapred.map.tasks": 3})["bytes"].split() == [
        b"31",
        b"30",
        b"29",
    ]


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ("-libjars a.jar", "-libjars"),
        ("-background", "-background"),
        ("-mapdebug x.sh", "-mapdebug"),
        ("-io typedbytes", "typedbytes"),
        ("-D stream.reduce.output=rawbytes", "rawbytes"),
        ("-D stream.map.input.writer.class=a.B", "stream.map.input.writer.class"),
        ("-D mapred.mapper.class=a.B", "map.class"),
        ("-mapper com.example.Custom", "com.example.Custom"),
        (f"-reducer {LIB}IdentityMapper", "IdentityMapper"),
        (f"-mapper {LIB}RegexMapper", "mapreduce.mapper.regex"),
        (f"-mapper {LIB}FieldSelectionMapReduce", "fields.spec"),
        (f"-partitioner {LIB}BinaryPartitioner", "BinaryPartitioner"),
        (f"-outputformat {LIB}MultipleTextOutputFormat", "MultipleTextOutputFormat"),
        ("-inputformat com.example.Format", "com.example.Format"),
        ("-inputreader com.example.Reader", "com.example.Reader"),
        ("-inputreader StreamXmlRecordReader,begin=a,end=b,slowmatch=true", "slowmatch"),
        ("-numReduceTasks many", "-numReduceTasks"),
        ("-mapper ' '", "-mapper"),
    ],
)
def test_unsupported_option_is_rejected_by_name(run_streaming, flags, name):
    result = run_streaming(flags)
    assert result["code"] == 1 and name in result["log"] and result.get("state", "refused") == "refused"
