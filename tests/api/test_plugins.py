"""Formats, committers, shuffles and backends that users write."""

import os
from dataclasses import replace
from pathlib import Path

import pytest

import mapfold
from helpers import SINGLE_ATTEMPT, TINY_BUDGET, collect_values, run_and_read, run_on_pairs, sum_counts, tokenize_line
from mapfold import Job, JobFailed
from repository_paths import SUPPORT_DIRECTORY

SHUFFLE = "mapreduce.job.reduce.shuffle.consumer.plugin.class"


def log_event(event_log, line):
    with open(event_log, "a") as file:
        print(line, file=file)


@pytest.mark.slow
def test_plugin_lifecycle_with_one_failed_attempt(inline_backend, write_file, tmp_path):
    event_log = tmp_path / "events"

    class LoggingReader(mapfold.RecordReader):
        def __iter__(self):
            yield "key", "value"

        def close(self):
            log_event(event_log, "reader closed")

    class LoggingInputFormat(mapfold.FileInputFormat):
        def reader(self, split, conf):
            return LoggingReader()

    class FailOnceMapper(mapfold.Mapper):
        def map(self, key, value, context):
            context.write(key, value * (1 // context.attempt))

        def cleanup(self, context):
            log_event(event_log, "cleanup")

    class LoggingWriter(mapfold.RecordWriter):
        def write(self, key, value):
            log_event(event_log, f"write {key} {value}")

        def close(self):
            log_event(event_log, "writer closed")

    def make_logging_hook(name):
        return lambda self, *args: log_event(event_log, " ".join([name, *args[:1]]))

    hook_names = [name for name in vars(mapfold.Committer) if name.endswith(("_job", "_task"))]
    committer = type("LoggingCommitter", (mapfold.Committer,), {name: make_logging_hook(name) for name in hook_names})()

    class LoggingOutputFormat(mapfold.OutputFormat):
        def writer(self, path, conf):
            return LoggingWriter()

        def committer(self, output, conf):
            return committer

    Job(mapper=FailOnceMapper, reducers=0, input_format=LoggingInputFormat, output_format=LoggingOutputFormat()).run(
        write_file(""), "unused_output"
    )
    assert event_log.read_text().splitlines() == [
        *["setup_job", "setup_task m_000000_0", "cleanup", "reader closed", "writer closed", "abort_task m_000000_0"],
        *["setup_task m_000000_1", "write key value", "reader closed", "cleanup", "writer closed"],
        *["seal_task m_000000_1", "commit_task m_000000_1", "commit_job"],
    ]
    with pytest.raises(JobFailed):
        Job(
            mapper=FailOnceMapper,
            reducers=0,
            input_format=LoggingInputFormat,
            output_format=LoggingOutputFormat(),
            conf=SINGLE_ATTEMPT,
        ).run(write_file(""), "x")
    assert event_log.read_text().splitlines()[-2:] == ["abort_task m_000000_0", "abort_job"]


class CopyingShuffle(mapfold.Shuffle):
    def fetch(self, run):
        copy_path = self.context.folder / f"copy-{self.context.runs.index(run)}"
        copy_path.write_bytes(Path(run.path).read_bytes())
        self.context.counters.get_counter("custom", "copied").increment()
        return run._replace(path=str(copy_path))


def test_a_setting_replaces_the_shuffle(inline_backend, write_file):
    result = Job(mapper=tokenize_line, reducer=sum_counts, conf={SHUFFLE: CopyingShuffle}).run(
        [write_file("a b", "1"), write_file("a", "2")]
    )
    assert dict(result.read()) == {"a": 2, "b": 1}
    assert result.counters["custom"] == {"copied": 2}


class CorruptingShuffle(mapfold.Shuffle):
    def fetch(self, run):
        data = Path(run.path).read_bytes()
        flipped_data = data[:300] + bytes([data[300] ^ 1]) + data[301:]
        corrupt_data = {"flip": flipped_data, "truncate": data[:-1], "empty": b""}.get(self.context.conf["corruption"])
        os.remove(run.path)
        if corrupt_data is not None:
            Path(run.path).write_bytes(corrupt_data)
        return run


@pytest.mark.parametrize("corruption", ["flip", "truncate", "empty", "delete"])
def test_corrupt_shuffle_data_fails_the_job(inline_backend, corruption):
    with pytest.raises(JobFailed, match="run-0"):
        run_and_read(
            [("a", 1)],
            reducer=collect_values,
            conf={SHUFFLE: CorruptingShuffle, "corruption": corruption, **SINGLE_ATTEMPT},
        )


class PhaseCountingShuffle(mapfold.Shuffle):
    def __init__(self, context):
        super().__init__(replace(context, report=lambda phase, _: context.counters.get_counter("phases", phase)))


@pytest.mark.slow
def test_reducers_report_the_copy_sort_and_reduce_phases(inline_backend):
    result = run_on_pairs(
        [(number, number) for number in range(200)], 20, reducers=1, conf={SHUFFLE: PhaseCountingShuffle, **TINY_BUDGET}
    )
    assert result.counters["phases"].keys() == {"copy", "sort", "reduce"}


@pytest.mark.slow
def test_backend_is_loaded_from_its_entry_point(write_file, run_python):
    write_file("Name: other\nVersion: 1\n", "other-1.dist-info/METADATA")
    write_file("[mapfold.backends]\ninline = inline_backend:InlineBackend\n", "other-1.dist-info/entry_points.txt")
    script = """
        import os
        from mapfold import Job
        job = Job(mapper=lambda *_: [("pid", os.getpid())], conf={"mapreduce.framework.name": "inline"})
        assert dict(job.run("script.py").read()) == {"pid": os.getpid()}
    """
    process = run_python(
        script=script,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(SUPPORT_DIRECTORY), os.environ.get("PYTHONPATH", "")])},
    )
    assert process.returncode == 0, process.stderr
