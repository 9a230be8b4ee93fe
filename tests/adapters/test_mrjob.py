"""Scripts produce the same output under `mapfold mrjob` as under mrjob's own runners, which these tests also run."""

import bz2
import gzip
import io
import json
import logging
import os
import random
import runpy
import shutil
import sys
import tempfile
import textwrap
import zipfile
from contextlib import redirect_stdout
from pathlib import Path

import pytest
from mrjob.inline import InlineMRJobRunner

from helpers import SPLIT_SIZE, TASK_COUNTERS, read_parts
from mapfold.cli.main import main
from repository_paths import DATA_DIRECTORY

SCRIPTS = DATA_DIRECTORY / "mrjob_scripts"
# Two maps, with several batches and combiner flushes in each, and groups on disk.
SMALL_BUDGET_OPTIONS = ["-Dmapfold.memory=24k", "-Dmapfold.workers=2", f"-D{SPLIT_SIZE}=1200"]
CASES = {
    "word_count": "words.txt binary.txt words.gz words.bz2 -",
    "top_words": "words.txt",
    "json_types": "words.txt",
    "mean": "words.txt",
    "mixed_counts": "words.txt",
    "init_and_final": "words.txt",
    "counters": "words.txt",
    "sessions": "visits.csv",
    "sorted_combiner": "visits.csv",
    "join": "users.csv visits.csv",
    "jobconf": "words.txt -D app.override=cli --jobconf app.step=cli --cmdenv COLOUR=red",
    "shipped_files": "words.txt",
    "arguments": "--min-count 2 --json --annotation=-a words.txt --annotation b "
    "--allowed-words-file users.csv#names --driver-option set",
    "raw_files": "users.csv nested/in/deep.txt",
    "pickles": "visits.csv",
    "custom_protocol": "visits.csv",
    "json_values": "rows.jsonl",
    "binary_lines": "binary.txt nested",
    "reducer_only": "pairs.txt",
    "siblings": "words.txt",
    "custom_output": "words.txt",
    "custom_loop": "words.txt",
    "custom_runner": "words.txt",
}
# The other cases are marked slow.
DEFAULT_CASES = ["word_count", "top_words", "sessions", "custom_protocol"]
# These need `-r local`, which starts one process per task. The default runner runs no commands, does not
# decompress files for `mapper_raw`, and sorts a line without a tab unlike `sort` and Hadoop.
LOCAL_CASES = {
    "raw_text": "binary.txt",
    "commands": "words.txt",
    "filters": "words.txt users.csv",
    "raw_files": "words.gz words.bz2",
}


@pytest.fixture(autouse=True)
def create_inputs(tmp_path, write_file, monkeypatch):
    rng = random.Random(5)
    words = [
        *["the", "tide", "boats", "Tide", "café", "港", "ann", "bo", "9", "10", "100"],
        '"',
        "a\\b",
        *(f"w{number}" for number in range(60)),
    ]
    lines = "".join(" ".join(rng.choices(words, k=rng.randrange(9))) + "\n" for _ in range(120))
    write_file(lines, "words.txt")
    write_file(gzip.compress(b"zipped tide\n"), "words.gz")
    write_file(bz2.compress(b"compressed tide"), "words.bz2")
    write_file(b"\xef\xbb\xbfmark\r\ncaf\xe9 latin\n\nlone\rreturn\r\r\na\tb\t\n\x00\x01\xff\nno end", "binary.txt")
    write_file("deep\n", "nested/in/deep.txt")
    write_file("id,name\nann,Ann\nbo, bo\n tide ,x\n", "users.csv")
    visits = (f"{rng.choice(['ann', 'bo', 'cy'])},{rng.randrange(2000)},/{number}\n" for number in range(150))
    write_file("".join(visits), "visits.csv")
    write_file(
        '{"a": NaN, "a": 1e999, "é": "\\ud83d"}\n{"b": [1.10, -0, 123456789012345678901234567890]}\r\n', "rows.jsonl"
    )
    write_file('1\t2\n1.0\t 3 \n"\\u0061"\t-0\n"a"\t[4]\r\nnull\tInfinity\n', "pairs.txt")
    with zipfile.ZipFile(tmp_path / "words.zip", "w") as archive:
        archive.writestr("nested/words.txt", "boats")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MRJOB_CONF", str(write_file("{}", "mrjob.conf")))
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("mrjob", "__main__"):  # Each run adds a handler.
        monkeypatch.setattr(logging.getLogger(name), "handlers", [])
    yield
    sys.modules.pop("siblings_text", None)


@pytest.fixture
def capture_stdout(monkeypatch):
    """Return a function that calls its argument with fixed text on stdin, and returns the captured stdout."""

    def call_function(function, *args, **options):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"piped tide\nin")))
        with redirect_stdout(io.TextIOWrapper(io.BytesIO(), write_through=True)) as stdout:
            function(*args, **options)
        return stdout.buffer.getvalue()

    return call_function


@pytest.fixture
def run_mapfold(inline_backend, capture_stdout):
    return lambda *argv: capture_stdout(main, ["mrjob", "-Dmapreduce.map.maxattempts=1", *map(str, argv)])


@pytest.fixture
def run_mrjob(capture_stdout, monkeypatch):
    """Return a function that runs a script with mrjob's default runner, and returns its output and counters."""
    from mrjob.fs.local import LocalFilesystem

    counters = []
    list_files = LocalFilesystem.ls
    original_cleanup = InlineMRJobRunner.cleanup
    monkeypatch.setattr(LocalFilesystem, "ls", lambda *args: iter(sorted(list_files(*args))))
    monkeypatch.setattr(
        InlineMRJobRunner, "cleanup", lambda self: (counters.extend(self.counters()), original_cleanup(self))
    )

    def run_script(script, *argv):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", [str(script), "--num-cores=1", *argv])
            patch.syspath_prepend(SCRIPTS)
            return capture_stdout(runpy.run_path, str(script), run_name="__main__"), counters

    return run_script


@pytest.fixture
def write_job_script(write_file):
    """Return a function that writes a script whose job class has `body`, preceded by `module_code`."""

    def write_script(body, module_code=""):
        header = f"from mrjob.job import MRJob\nfrom mrjob.step import *\n{module_code}\nclass Job(MRJob):\n"
        footer = "\nif __name__ == '__main__':\n    Job.run()\n"
        return write_file(header + textwrap.indent(textwrap.dedent(body), "    ") + footer, "job.py")

    return write_script


@pytest.fixture
def run_expecting_error(run_mapfold, capfd):
    def run_command(*argv):
        with pytest.raises(SystemExit) as exc_info:
            run_mapfold(*argv)
        assert exc_info.value.code
        return f"{capfd.readouterr().err}{exc_info.value.code}"

    return run_command


@pytest.mark.parametrize(
    "name", [name if name in DEFAULT_CASES else pytest.param(name, marks=pytest.mark.slow) for name in CASES]
)
def test_output_matches_mrjob_byte_for_byte(name, run_mapfold, run_mrjob):
    script = SCRIPTS / f"{name}.py"
    argv = CASES[name].split()
    expected, _ = run_mrjob(script, *argv)
    assert expected
    assert run_mapfold(*SMALL_BUDGET_OPTIONS, script, *argv) == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", [*LOCAL_CASES, "top_words", "pickles", "shipped_files", "arguments"])
def test_worker_output_matches_the_local_runner(name, run_python, tmp_path):
    argv = [SCRIPTS / f"{name}.py", *(CASES | LOCAL_CASES)[name].split(), "-r", "local", "--no-bootstrap-mrjob"]
    for process in (
        run_python(*argv, "--num-cores=1", "-o", "mrjob_output"),
        run_python("-m", "mapfold", "mrjob", *argv, "-o", "mapfold_output"),
    ):
        assert process.returncode == 0, process.stderr
    assert (
        b"".join(read_parts(tmp_path / "mapfold_output").values())
        == b"".join(read_parts(tmp_path / "mrjob_output").values())
        != b""
    )


@pytest.mark.cluster
def test_a_job_runs_on_nodes_without_access_to_its_script_files_or_stdin(run_python, run_mrjob):
    with tempfile.TemporaryDirectory(dir=os.environ["MAPFOLD_TEST_PRIVATE"]) as private_directory:
        script = shutil.copytree(SCRIPTS, Path(private_directory, "scripts")) / "shipped_files.py"
        argv = "-m", "mapfold", "mrjob", script, "-D", "mapreduce.framework.name=ray"
        process = run_python(*argv, input="piped tide\nin")
        assert process.stdout.encode() == run_mrjob(script)[0] != b"", process.stderr


@pytest.mark.slow
@pytest.mark.parametrize("name", ["counters", "mean"])
def test_counters_match_mrjob(name, run_mapfold, run_mrjob):
    _, [expected] = run_mrjob(SCRIPTS / f"{name}.py", "words.txt")
    counters = json.loads(run_mapfold(SCRIPTS / f"{name}.py", "words.txt", "-o", "out", "--json"))["counters"]
    assert {group: counts for group, counts in counters.items() if not group.startswith("org.")} == expected != {}


@pytest.mark.slow
def test_commands_and_filters_run(run_mapfold):
    assert run_mapfold(SCRIPTS / "commands.py", "-") == b"IN\nPIPED\nTIDE\n"
    assert run_mapfold(SCRIPTS / "filters.py", "users.csv", "words.gz", "binary.txt") == b'",X"\t1\n"ZIPPED"\t1\n'


@pytest.mark.slow
def test_output_directory_has_mrjob_part_names_and_needs_overwrite(run_mapfold, run_expecting_error, tmp_path):
    output_directory = tmp_path / "out"
    output_directory.mkdir(0o700)
    assert run_mapfold(SCRIPTS / "word_count.py", "--output-dir", output_directory) == b""
    assert read_parts(output_directory) == {"part-00000": b'"in"\t1\n"piped"\t1\n"tide"\t1\n'}
    assert output_directory.stat().st_mode & 0o777 == 0o700
    assert "already exists" in run_expecting_error(SCRIPTS / "word_count.py", "words.gz", "-o", output_directory)
    output = run_mapfold(SCRIPTS / "word_count.py", "words.gz", "-o", output_directory, "--overwrite", "--cat-output")
    assert output == read_parts(output_directory)["part-00000"] == b'"tide"\t1\n"zipped"\t1\n'


def test_parts_without_a_reducer_are_in_input_order(run_mapfold, write_job_script, write_file, tmp_path):
    script = write_job_script("def mapper(self, _, line): yield line, 1")
    run_mapfold(script, write_file("a\n", "1.txt"), write_file("longer\n", "2.txt"), "-o", "out")
    assert b"".join(read_parts(tmp_path / "out").values()) == b'"a"\t1\n"longer"\t1\n'


def test_secret_variable_is_redacted_in_messages(run_expecting_error, write_job_script):
    script = write_job_script(
        "def mapper(self, _, line): raise OSError(f\"no {os.environ['DB_PASSWORD']}!\")", "import os"
    )
    message = run_expecting_error(script, "words.txt", "--cmdenv", "DB_PASSWORD=open-sesame")
    assert "no ***!" in message
    assert "sesame" not in message


def test_runner_output_directory_exists_until_cleanup(run_mapfold, write_job_script):
    script = write_job_script("def mapper(self, _, line): yield 1, 1")
    main_code = """with Job().make_runner() as runner:
        runner.run()
        directory = runner.get_output_dir()
        print(len(b"".join(runner.fs.cat(directory))), end=" ")
    print(runner.fs.exists(directory))"""
    script.write_text(script.read_text().replace("Job.run()", main_code))
    assert run_mapfold(script, "words.txt") == b"480 False\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    "statement",
    [
        "open('nested/in/deep.txt', 'w').close()",
        "with open('nested/in/deep.txt', 'a') as file: file.write('more')",
        "Path(__file__).resolve().with_name('users.csv').write_text('')",
        "Path('..', Path.cwd().name, 'users.csv').write_text('')",
        "os.chdir('nested'); Path('in/deep.txt').write_text('')",
        "os.rename('nested/in/deep.txt', 'new.txt')",
        "shutil.rmtree('nested')",
        "next(Path().rglob('deep.txt')).write_text('')",
        "import subprocess; subprocess.run('echo >in/deep.txt', shell=True, cwd='nested')",
        "os.system('echo >users.csv; touch new.txt')",
    ],
)
def test_the_top_level_of_a_script_cannot_modify_user_files_from_a_task(
    run_mapfold, write_job_script, write_file, tmp_path, statement
):
    module_code = "import os, shutil\nfrom pathlib import Path\nWORD = Path('nested/in/deep.txt').read_text()\n"
    module_code += f"if 'mapreduce_task_id' in os.environ: exec({statement!r})"
    script = write_job_script("def mapper(self, _, line): yield line, WORD", module_code)
    expected_users = (tmp_path / "users.csv").read_bytes()
    assert run_mapfold(script, write_file("a\n")) == b'"a"\t"deep\\n"\n'
    assert (tmp_path / "users.csv").read_bytes() == expected_users
    assert (tmp_path / "nested/in/deep.txt").read_text() == "deep\n"
    assert not (tmp_path / "new.txt").exists()


@pytest.mark.slow
def test_utf16_is_rejected_until_its_encoding_is_set(run_mapfold, run_expecting_error, write_job_script, write_file):
    script = write_job_script("def mapper(self, _, line): yield line, 1")
    path = write_file("é\n".encode("utf-16"))
    assert "Set mapfold.input.encoding=utf-16" in run_expecting_error(script, path)
    assert run_mapfold(script, path, "-Dmapfold.input.encoding=utf-16") == b'"\\u00e9"\t1\n'


def test_empty_input_still_runs_init_and_final(run_mapfold, write_job_script, write_file):
    script = write_job_script("def mapper_final(self): yield 'm', 1\ndef reducer_final(self): yield 'r', 2")
    assert run_mapfold(script, write_file("")) == b'"m"\t1\n"r"\t2\n'


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reducer_source", "is_parallel"),
    [
        ("def reducer(self, k, vs): self.increment_counter('a', 'b'); yield k, self.options.step_num", True),
        ("n = 0\ndef reducer(self, k, vs): self.n += 1; yield k, self.n", False),
        ("def reducer(self, k, vs): VISITED_KEYS.append(k); yield k, len(VISITED_KEYS)", False),
        ("def reducer(self, k, vs): yield k, (lambda: id(self))()", False),
        ("def reducer_final(self): yield 'end', 0", False),
    ],
)
def test_only_a_reducer_without_state_runs_as_several_tasks(reducer_source, is_parallel, run_mapfold, write_job_script):
    script = write_job_script(f"def mapper(self, _, line): yield line, 1\n{reducer_source}", "VISITED_KEYS = []")
    [step] = json.loads(
        run_mapfold("-Dmapfold.memory=6k", "-Dmapfold.workers=2", script, "words.txt", "-o=o", "--json")
    )["steps"]
    assert (step["reduces"] > 1) == is_parallel
    assert step["counters"][TASK_COUNTERS]["REDUCE_INPUT_RECORDS"] == 120


@pytest.mark.slow
def test_comparator_sorts_values_as_on_hadoop(run_mapfold, write_job_script, write_file):
    script = write_job_script("""
        SORT_VALUES = True
        JOBCONF = {
            "mapreduce.job.output.key.comparator.class": "org.apache.hadoop.mapred.lib.KeyFieldBasedComparator",
            "mapreduce.partition.keycomparator.options": "-k1,1 -k2,2nr",
        }
        def mapper(self, _, line): yield line[0], int(line[1:])
        def reducer(self, key, values): yield key, list(values)
    """)
    assert run_mapfold(script, write_file("b1\na9\na100\na10\n")) == b'"a"\t[100, 10, 9]\n"b"\t[1]\n'


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("def mapper(self, _, n): yield n, 1 / int(n)", ["in.txt\n", "offset: 2", "record: '0'", "1 / int(n)"]),
        ("def mapper(self, _, n): yield n, {n} if n == '0' else n", ["offset: 2", "JSON protocol received {'0'}"]),
        ("def mapper(self, _, n): return next(iter([]))", ["StopIteration", "offset: 0"]),
        ("def reducer(self, _, ns): yield 1, [1 / int(n) for n in ns]", ["record: key None, in the reducer", "job.py"]),
        ("def mapper(self, _, n): yield n, 1\ndef combiner(self, n, _): yield n, 1 / int(n)", ["'0', in the combiner"]),
        ("def mapper_init(self): 1 / 0", ["in.txt\nTraceback", "in mapper_init"]),
        ("def mapper_cmd(self): return 'sh -c \"echo broken >&2; exit 3\"'", ["code 3", "broken"]),
        ("def mapper_pre_filter(self): return 'no-such-filter'", ["code 127", "no-such-filter"]),
        (
            """
            def pick_protocols(self, step, role): return (lambda line: (1, 1 / int(line))), (lambda key, value: b"0")
            def mapper(self, _, n): yield 1, 1
            def reducer(self, _, ns): yield 1, 1
            """,
            ["ZeroDivisionError", "offset: 2"],
        ),
        (
            """
            def mapper(self, _, n): self.stdout.write(b"1\\t007\\n" if n == "0" else b"1\\t7\\n")
            def reducer(self, key, ns):
                try: yield key, sum(ns)
                except ValueError: pass
            """,
            ["JSONDecodeError", "007', in the reducer's input"],
        ),
    ],
)
def test_failure_message_includes_the_record(body, expected, run_expecting_error, write_job_script, write_file):
    message = run_expecting_error(
        "-Dmapreduce.reduce.maxattempts=1", write_job_script(body), write_file("5\n0\n7\n"), "-o", "out"
    )
    assert all(fragment in message for fragment in expected), message
    assert not os.path.exists("out")


def test_skipped_record_has_no_output_or_counter_updates(run_mapfold, write_job_script, write_file, tmp_path):
    script = write_job_script(
        "def mapper(self, _, n): self.increment_counter('a', 'b'); yield n, 0; yield n, 5 // int(n)"
    )
    result = json.loads(
        run_mapfold("--json", script, write_file("5\n0\n"), "-o", "out", "-D", "mapfold.bad.records.max=1")
    )
    assert read_parts(tmp_path / "out") == {"part-00000": b'"5"\t0\n"5"\t1\n'}
    assert result["counters"]["a"] == {"b": 1}
    [file] = (tmp_path / "out/_bad_records").iterdir()
    assert json.loads(file.read_text())["offset"] == 2


@pytest.mark.parametrize(
    ("body", "argv", "name"),
    [
        ("def spark(self, a, b): pass", "", "step 1 is a SparkStep"),
        ("def steps(self): return [MRStep()]", "", "mapfold: Step has no mappers and no reducers"),
        ("def steps(self): return [MRStep(mapper=print), JarStep('a.jar')]", "", "step 2 is a JarStep"),
        ("HADOOP_INPUT_FORMAT = 'a.Format'", "", "HADOOP_INPUT_FORMAT"),
        ("LIBJARS = ['a.jar']", "", "LIBJARS"),
        ("PARTITIONER = 'a.Partitioner'", "", "a.Partitioner"),
        ("FILES = ['missing.txt']", "", "missing.txt"),
        ("", "-r emr", "-r emr"),
        ("", "--setup true", "--setup"),
        ("", "--instance-type big", "--instance-type"),
        ("", "-c setup.conf", "setup in mrjob.conf"),
        ("", "-D stream.map.output.field.separator=.", "stream.map.output.field.separator"),
        ("", "-D mapred.reduce.tasks=0", "omit the reducer"),
        ("", "--json", "--output-dir"),
    ],
)
def test_unsupported_feature_is_rejected_by_name(body, argv, name, run_expecting_error, write_job_script, write_file):
    write_file('{"runners": {"inline": {"setup": ["true"]}}}', "setup.conf")
    script = write_job_script(body if body.startswith("def") else f"{body}\ndef reducer(self, key, values): pass")
    assert name in run_expecting_error(script, "words.txt", *argv.split())


def test_missing_mrjob_error_has_the_install_command(run_expecting_error, monkeypatch):
    monkeypatch.setitem(sys.modules, "mrjob.job", None)
    assert "pip install 'mapfold[mrjob]'" in run_expecting_error("job.py")


def test_script_without_a_run_call_must_define_exactly_one_job(run_mapfold, run_expecting_error, write_file):
    source = "from mrjob.job import MRJob\nclass A(MRJob):\n    def mapper(self, _, line): yield 1, len(line)\n"
    assert run_mapfold(write_file(source, "one.py"), "words.gz") == b"1\t11\n"
    assert "several (A, B)" in run_expecting_error(write_file(source + "class B(MRJob): pass", "two.py"))


def test_script_and_its_files_are_shipped_with_the_job(run_mapfold, write_file, tmp_path, monkeypatch):
    from inline_backend import InlineBackend

    source = "class A(MRJob):\n    FILES = ['n.txt']\n    def mapper(self, _, line): yield open('n.txt').read(), 1\n"
    write_file("file content", "project/n.txt")
    original_launch = InlineBackend.launch
    monkeypatch.setattr(
        InlineBackend, "launch", lambda *args: (shutil.rmtree(tmp_path / "project"), original_launch(*args))
    )
    assert (
        run_mapfold(write_file(f"from mrjob.job import MRJob\n{source}A.run()", "project/a.py"), "words.gz")
        == b'"file content"\t1\n'
    )


@pytest.mark.slow
def test_a_resumed_run_reuses_maps_unless_a_module_has_changed(
    run_mapfold, run_expecting_error, write_job_script, write_file, tmp_path, monkeypatch
):
    script = write_job_script(
        "def mapper(self, _, line): import scale; yield 1, scale.N\n"
        "def reducer(self, key, ns): yield key, sum(ns) // int(os.environ['DIVISOR'])",
        "import os",
    )
    for scale_factor, reused_map_count in ((2, 1), (30, 0)):
        argv = ["-Dmapreduce.reduce.maxattempts=1", script, "words.gz", "-o", f"out{scale_factor}"]
        write_file("N = 2", "scale.py")
        monkeypatch.setenv("DIVISOR", "0")
        assert "--resume" in run_expecting_error(*argv)
        del sys.modules["scale"]
        write_file(f"N = {scale_factor}", "scale.py")
        monkeypatch.setenv("DIVISOR", "1")
        assert json.loads(run_mapfold(*argv, "--resume", "--json"))["steps"][0]["reused_maps"] == reused_map_count
        assert read_parts(tmp_path / f"out{scale_factor}") == {"part-00000": b"1\t%d\n" % scale_factor}
        sys.modules.pop("scale", None)
