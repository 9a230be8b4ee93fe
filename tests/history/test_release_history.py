"""A history that Mapfold 0.1.0 wrote can still be listed, reported and cleaned, and its runs are rolled back.

tests/data/release_history/generate.py wrote the fixture.
"""

import json
import pickle
import pickletools
import shutil
import sys
from pathlib import Path

import pytest

import mapfold
from helpers import read_parts
from mapfold.cli.job import command
from mapfold.history.job_summary import read_job_summary
from mapfold.history.legacy_committers import load_legacy_committer
from mapfold.history.run_records import COMMITTER_FILE, RUN_RECORD_SUFFIX, read_run_records
from mapfold.history.store import HistoryStore

FIXTURE_ROOT = Path(__file__).parents[1] / "data" / "release_history" / "root"
ROOT_PLACEHOLDER = "/ROOT_PLACEHOLDER"
OLD_OUTPUT = {"part-r-00000": b"1\t1\n2\t1\nx\t1\n"}


def relocate_pickle(content, history_root):
    """Replace the placeholder with `history_root` in the strings of the pickle `content`, correcting their lengths."""
    operations = list(pickletools.genops(content))
    end_offsets = [offset for _, _, offset in operations[1:]] + [len(content)]
    chunks = []
    for (opcode, argument, start), end in zip(operations, end_offsets, strict=True):
        if isinstance(argument, str) and ROOT_PLACEHOLDER in argument:
            encoded_argument = argument.replace(ROOT_PLACEHOLDER, str(history_root)).encode()
            chunks.append(pickle.BINUNICODE + len(encoded_argument).to_bytes(4, "little") + encoded_argument)
        elif opcode.name != "FRAME":  # Frames are optional, and their lengths would be wrong.
            chunks.append(content[start:end])
    return b"".join(chunks)


@pytest.fixture
def history_root(tmp_path, monkeypatch):
    """Copy the fixture to `tmp_path`, which becomes the working directory, the history and the scratch parent."""
    shutil.copytree(FIXTURE_ROOT, tmp_path, copy_function=shutil.copyfile, dirs_exist_ok=True)
    for path in tmp_path.glob("state/**/job_*"):
        path.write_text(path.read_text().replace(ROOT_PLACEHOLDER, str(tmp_path)))
    for path in tmp_path.rglob(COMMITTER_FILE):
        path.write_bytes(relocate_pickle(path.read_bytes(), tmp_path))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    # A run's key is a digest of its output's identity, and the fixture's keys are those of the placeholder paths.
    get_identity = mapfold.FileOutputFormat.identity

    def get_placeholder_identity(*args):
        return get_identity(*args).replace(str(tmp_path), ROOT_PLACEHOLDER)

    monkeypatch.setattr(mapfold.FileOutputFormat, "identity", get_placeholder_identity)
    if sys.version_info[:2] != (3, 14):  # The committer of this run is pickled with the bytecode of Python 3.14.
        record = get_run_records()["custom"]
        HistoryStore.from_conf({}).get_path(record.run_id, RUN_RECORD_SUFFIX).unlink()
        shutil.rmtree(record.scratch_directory)
        (tmp_path / "custom.marker").unlink()
    return tmp_path


def get_run_records():
    """Return the records of the unfinished runs, by job name."""
    history = HistoryStore.from_conf({})
    return {read_job_summary(history, record.run_id).title: record for record in read_run_records(history)}


def test_jobs_are_listed_and_reported(history_root, capsys):
    command.main(["list", "--json"])
    jobs = json.loads(capsys.readouterr().out)["jobs"]
    assert [(job["name"], job["state"]) for job in reversed(jobs)] == [
        ("wordcount", "succeeded"),
        ("chain", "succeeded"),
        ("chain", "succeeded"),
        ("failed", "failed"),
        ("table", "failed"),
        ("custom", "failed"),
        ("overwrite", "lost"),
    ]
    for job in jobs:
        for subcommand in "status", "history", "counters", "logs", "report":
            command.main([subcommand, job["job_id"]])
        assert "m_000000_0 succeeded" in (history_root / f"{job['job_id']}.html").read_text("utf-8")
    assert "ValueError: invalid literal for int()" in capsys.readouterr().out


def test_clean_removes_every_run_and_restores_the_overwritten_output(history_root, caplog):
    assert not (history_root / "overwritten").exists()
    command.main(["clean"])
    assert caplog.messages == []
    assert read_parts(history_root / "overwritten") == OLD_OUTPUT
    assert list(history_root.rglob(".mapfold-*")) == []
    assert not (history_root / "custom.marker").exists()
    assert get_run_records() == {}


def test_resume_restarts_the_job_and_removes_the_failed_run(inline_backend, history_root, caplog):
    record = get_run_records()["failed"]
    staging_directory = history_root / f".mapfold-{record.run_id}"
    assert staging_directory.exists()
    conf = {"mapreduce.input.fileinputformat.split.maxsize": 2}
    job = mapfold.Job(mapper=lambda offset, line: [(line, 0)], reducers=0, conf=conf)
    result = job.run("input.txt", "resumed", resume=True)
    assert sorted(b"".join(read_parts(history_root / "resumed").values()).splitlines()) == [b"1\t0", b"2\t0", b"x\t0"]
    assert not read_job_summary(HistoryStore.from_conf({}), result.steps[0].job_id).state_machine.recovered_attempts
    assert not staging_directory.exists()
    assert not Path(record.scratch_directory).exists()
    assert "failed" not in get_run_records()
    assert not [message for message in caplog.messages if "unfinished output" in message]


def test_the_next_run_rolls_back_an_interrupted_overwrite(inline_backend, history_root):
    with pytest.raises(FileExistsError):
        mapfold.Job().run("input.txt", "overwritten")
    assert read_parts(history_root / "overwritten") == OLD_OUTPUT


def test_rerun_fails_with_one_line(history_root, capsys):
    with pytest.raises(SystemExit):
        command.main(["rerun", get_run_records()["failed"].run_id])
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_an_s3_committer_keeps_its_location_and_connection_settings(monkeypatch):
    monkeypatch.setattr("mapfold.history.legacy_committers.FileCommitter", lambda *args, conf: (*args, dict(conf)))
    with open(FIXTURE_ROOT / "s3-committer.pickle", "rb") as file:
        constructor_arguments = load_legacy_committer(file)
    expected_conf = {"fs.s3a.endpoint": "http://127.0.0.1:1", "fs.s3a.endpoint.region": "test-region"}
    assert constructor_arguments == ("s3://bucket/output", "job_1", True, expected_conf)
