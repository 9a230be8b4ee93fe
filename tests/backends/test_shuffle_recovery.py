"""The recovery of a cluster's map output from the journal of a previous run."""

from collections import defaultdict
from contextlib import closing
from itertools import pairwise

import pytest

from mapfold import Job, JobFailed
from mapfold.backends.cluster.map_output_journal import MapOutputJournal
from mapfold.backends.cluster.map_outputs import MapOutputIndex
from mapfold.driver.shuffle_recovery import ShuffleRecovery
from mapfold.ids import AttemptId, TaskId
from mapfold.shuffle.run_metadata import SortedRun
from mapfold.task.spec import MergeMembership
from simulated_cluster import DurableClusterBackend, DurableDirectoryStore, create_node_agent

ATTEMPTS = [AttemptId(TaskId("map", index), 0) for index in range(4)]


@pytest.fixture(autouse=True)
def previous_job(tmp_path):
    """Create the job `old` with the blobs `merged` (of the first two maps), `2` and `3`, and the empty job `new`."""
    for name in "old", "new":
        (tmp_path / name).mkdir()
        MapOutputJournal(tmp_path / name).create(str(tmp_path / f"{name}-shuffle"))
    shuffle_directory = tmp_path / "old-shuffle"
    shuffle_directory.mkdir()
    index = MapOutputIndex(MapOutputJournal(tmp_path / "old").append_record)
    run = SortedRun("", 0, size_bytes=4)
    for attempt in ATTEMPTS:
        index.add_output(attempt, [run], [str(shuffle_directory / str(attempt.task.index))])
        if attempt.task.index == 1:
            index.add_member(ATTEMPTS[0], MergeMembership(0, 0, 2))
            merge = index.add_member(attempt, MergeMembership(0, 1, 2))
            index.finish_merge(merge, run, str(shuffle_directory / "merged"))
    for name in "merged", "2", "3":
        (shuffle_directory / name).write_bytes(b"data")


def start_recovery(tmp_path, candidates=ATTEMPTS):
    return ShuffleRecovery(tmp_path / "old", tmp_path / "new", candidates, {})


def resolve_handles(tmp_path):
    index = MapOutputIndex()
    for record in MapOutputJournal(tmp_path / "new").iter_records():
        index.restore_record(record)
    return [handle for _, handle in index.resolve_runs(ATTEMPTS)]


def test_merged_and_unmerged_runs_move_to_the_new_job(tmp_path):
    recovery = start_recovery(tmp_path)
    assert recovery.intact_attempts == set(ATTEMPTS)
    recovery.save_records(ATTEMPTS)
    assert resolve_handles(tmp_path) == [str(tmp_path / "new-shuffle" / name) for name in ("merged", "2", "3")]


def test_a_truncated_blob_or_journal_record_is_not_recovered(tmp_path):
    (tmp_path / "old-shuffle/2").write_bytes(b"da")
    [journal_path] = (tmp_path / "old").iterdir()
    journal_path.write_bytes(journal_path.read_bytes()[:-10])
    assert start_recovery(tmp_path).intact_attempts == set(ATTEMPTS[:2])


def test_a_merged_run_is_not_used_without_all_its_maps(tmp_path):
    recovery = start_recovery(tmp_path, ATTEMPTS[1:])
    assert recovery.intact_attempts == set(ATTEMPTS[2:])
    recovery.save_records(ATTEMPTS[1:3])
    assert resolve_handles(tmp_path) == [None, None, str(tmp_path / "new-shuffle/2"), None]


@pytest.mark.parametrize(("input_order", "expected_indices"), [([1, 2, 0, 3], {1, 2, 3}), ([1, 0, 2, 3], {3})])
def test_a_renumbered_merged_run_needs_adjacent_maps(tmp_path, input_order, expected_indices):
    recovery = start_recovery(tmp_path)
    recovery.renumber_attempts(dict(pairwise(ATTEMPTS)), input_order)
    assert {attempt.task.index for attempt in recovery.intact_attempts} == expected_indices


@pytest.fixture
def use_cluster(tmp_path, monkeypatch):
    """Return a function that installs a `DurableClusterBackend` with `callbacks`, and returns its conf."""

    def install_backend(*callbacks):
        return DurableClusterBackend.install(monkeypatch, agent, *callbacks) | {"mapfold.memory": "64k"}

    with closing(create_node_agent(tmp_path / "cluster", DurableDirectoryStore)) as agent:
        yield install_backend


@pytest.mark.slow
def test_a_resume_on_a_cluster_reuses_the_maps_of_unchanged_files(tmp_path, use_cluster):
    input_directory = tmp_path / "input"
    input_directory.mkdir()

    def write_shard(name, line_count):
        (input_directory / name).write_text("".join(f"{index % 20} {name}-{index}\n" for index in range(line_count)))

    def run_job(reducer, output_name, reducer_count, **options):
        conf = use_cluster()
        job = Job(mapper=lambda offset, line: [tuple(line.split())], reducer=reducer, reducers=reducer_count, conf=conf)
        return job.run(sorted(input_directory.iterdir()), tmp_path / f"{output_name}-{reducer_count}", **options)

    def join_values(key, values):
        yield key, ",".join(values)

    # Nine reducers make the nodes merge groups of four maps.
    for reducer_count, expected_map_count in (2, 14), (9, 8):
        (input_directory / "a").unlink(missing_ok=True)
        for index in range(16):
            write_shard(f"b{index:02}", 100 + index)
        with pytest.raises(JobFailed, match="ZeroDivisionError"):
            run_job(lambda key, values: 1 / 0, "output", reducer_count)
        write_shard("a", 150)
        write_shard("b05", 50)
        (input_directory / "b15").unlink()
        result = run_job(join_values, "output", reducer_count, resume=True)
        assert (result.steps[0].reused_maps, result.steps[0].failed_attempts) == (expected_map_count, 0)
        expected_values = defaultdict(list)
        for path in sorted(input_directory.iterdir()):
            for key, value in map(str.split, path.read_text().splitlines()):
                expected_values[key].append(value)
        assert sorted(result.read()) == sorted((key, ",".join(values)) for key, values in expected_values.items())


@pytest.mark.slow
def test_a_bad_file_in_a_recovered_merged_run_fails_no_attempt(tmp_path, write_file, use_cluster):
    numbers = [b"%04d\n" % number for number in range(1600)]
    paths = [write_file(b"".join(numbers[:200]), "a"), write_file(b"".join(numbers[200:-1]) + b"\xff234\n", "b")]
    started_requests = []

    def is_early_last_map(request):  # The first run then merges all groups but the last.
        return request.attempt.task.index == 15 and len(started_requests) < 15 + 3

    def run_job(conf, **options):
        conf |= {"mapreduce.map.maxattempts": 1, "mapreduce.input.fileinputformat.split.maxsize": 500}
        job = Job(mapper=lambda offset, line: [(int(line), None)], reducers=8, conf=conf)
        return job.run(paths, tmp_path / "output", **options)

    with pytest.raises(JobFailed, match="not valid utf-8"):
        run_job(use_cluster(started_requests.append, is_early_last_map))
    # With this many workers, the resumed run plans no merge group.
    result = run_job(use_cluster() | {"mapfold.workers": 5, "mapfold.bad.files.max": 1}, resume=True)
    assert sorted(int(key) for key, _ in result.read()) == list(range(200))
    assert result.steps[0].failed_attempts == 0
