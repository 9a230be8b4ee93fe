"""Jobs whose data is merged and retained on the nodes, with the real dispatcher and node agent."""

import pickle
import random
from collections import defaultdict
from contextlib import closing
from types import SimpleNamespace

import pytest

from mapfold import Input, Job, TotalOrderPartitioner
from mapfold.backends.cluster.map_outputs import MapOutputIndex
from mapfold.backends.cluster.messages import unpickle_runs
from mapfold.driver.merge_planner import MergePlan
from mapfold.ids import AttemptId, TaskId
from mapfold.shuffle.run_metadata import SortedRun
from mapfold.task.spec import MergeMembership
from simulated_cluster import SimulatedClusterBackend, create_node_agent

MAP_COUNT = 16
GROUP_COUNT = 4
REDUCE_COUNT = 9


@pytest.fixture(scope="module")
def node_agent(tmp_path_factory):
    with closing(create_node_agent(tmp_path_factory.mktemp("cluster"))) as agent:
        yield agent


@pytest.fixture
def use_cluster(node_agent, monkeypatch):
    """Return a function that installs a `SimulatedClusterBackend` with `callbacks`, and returns its conf."""

    def install_backend(*callbacks):
        node_agent.store.opened_paths.clear()
        return SimulatedClusterBackend.install(monkeypatch, node_agent, *callbacks)

    return install_backend


@pytest.fixture
def run_on_cluster(use_cluster, write_file):
    """Return a function that groups line numbers by key on the cluster, checks them, and returns the step's result."""
    rng = random.Random(1)
    # Files of different sizes, so that task order differs from input order. One has no records.
    files = [
        [f"{rng.randrange(300):03} {file_index}-{index}" for index in range(rng.randrange(50, 250) * (file_index != 4))]
        for file_index in range(MAP_COUNT)
    ]
    paths = [write_file("\n".join(lines) + "\n", f"{index}.txt") for index, lines in enumerate(files)]

    def parse_line(offset, line):
        if line:
            key, value = line.split()
            yield None if value.startswith("1-") and key < "100" else key, value

    expected_values = defaultdict(list)
    for key, value in (pair for lines in files for line in lines for pair in parse_line(0, line)):
        expected_values[key].append(value)

    def run_job(*callbacks, **options):
        conf = use_cluster(*callbacks) | {"mapfold.memory": "64k"}
        job = Job(mapper=parse_line, reducer=lambda key, values: [(key, list(values))], conf=conf, **options)
        result = job.run(paths)
        pairs = list(result.read())
        assert (len(pairs), dict(pairs)) == (len(expected_values), expected_values)
        return result.steps[0]

    return run_job


def count_fetches(store, prefix):
    return sum(path.name.startswith(prefix) for path in store.opened_paths)


@pytest.mark.slow
@pytest.mark.parametrize("reducers", [REDUCE_COUNT, "sampled"])
def test_reducers_fetch_only_merged_runs_and_get_values_in_input_order(run_on_cluster, node_agent, reducers):
    options = {"partitioner": TotalOrderPartitioner()} if reducers == "sampled" else {}
    merge_requests = []
    step = run_on_cluster(
        lambda request: merge_requests.append(unpickle_runs(request.merged_outputs)), reducers=REDUCE_COUNT, **options
    )
    assert (step.maps, step.failed_attempts) == (MAP_COUNT, 0)
    assert count_fetches(node_agent.store, "run-list") == REDUCE_COUNT
    assert count_fetches(node_agent.store, "merged") == GROUP_COUNT * REDUCE_COUNT
    assert count_fetches(node_agent.store, "run-") - REDUCE_COUNT == sum(map(len, merge_requests)) > MAP_COUNT


@pytest.mark.slow
def test_only_the_maps_of_a_lost_blob_run_again_whether_or_not_it_was_merged(run_on_cluster, node_agent):
    lost_blobs = {}

    def delete_blobs(request):
        if request.merged_outputs and not lost_blobs:
            lost_blobs["map"] = unpickle_runs(request.merged_outputs)[0].handle
            lost_blobs["map"].unlink()
        elif request.attempt.task == TaskId("reduce", 5) and "merged" not in lost_blobs:
            lost_blobs["merged"] = node_agent.store.list_blobs("merged*", request.job_id)[0]
            lost_blobs["merged"].unlink()

    step = run_on_cluster(delete_blobs, reducers=REDUCE_COUNT)
    assert step.failed_attempts == 1 + MAP_COUNT // GROUP_COUNT


@pytest.mark.slow
def test_a_reducer_that_starts_before_a_late_merge_reports_no_further_loss(run_on_cluster, node_agent):
    merge_requests = []

    def delete_first_blob(request):
        if request.merged_outputs:
            merge_requests.append(request)
            if len(merge_requests) == 1:
                unpickle_runs(request.merged_outputs)[-1].handle.unlink()

    def is_slow_reducer(request):  # It fetches once the lost map has run again, and its group is merged.
        return request.attempt.task == TaskId("reduce", 1) and len(merge_requests) <= GROUP_COUNT

    step = run_on_cluster(delete_first_blob, is_slow_reducer, reducers=REDUCE_COUNT)
    assert (step.failed_attempts, len(merge_requests)) == (1, GROUP_COUNT + 1)


@pytest.mark.slow
def test_reducers_read_the_output_of_a_group_whose_merge_has_failed(run_on_cluster, node_agent, monkeypatch):
    put_blob = node_agent.store.put

    def reject_merged_run(file, namespace):
        if file.name == "merged":
            raise OSError("the store is full")
        return put_blob(file, namespace)

    monkeypatch.setattr(node_agent.store, "put", reject_merged_run)
    assert run_on_cluster(reducers=REDUCE_COUNT).failed_attempts == 0


@pytest.mark.slow
def test_a_part_between_steps_stays_on_the_cluster_and_is_recomputed_if_it_is_lost(use_cluster, node_agent):
    retained_blobs = []

    def delete_first_part(request):
        retained_blobs.extend(blob.handle for blob in request.split_blobs if blob.is_retained)
        if retained_blobs:
            retained_blobs[0].unlink(missing_ok=True)

    conf = use_cluster(delete_first_part)
    first_job = Job(mapper=lambda index, value: [(index, value * 300_000)], reducers=0, conf=conf)
    chain = first_job.then(Job(mapper=lambda index, text: [(index, len(text))], conf=conf))
    assert list(chain.run(Input(values=["a"])).read()) == [(0, 300_000)]
    assert len(set(retained_blobs)) == 2
    assert not node_agent.store.list_blobs()


@pytest.mark.slow
def test_a_key_that_a_partitioner_divides_stays_divided_in_a_merge(use_cluster, write_file, node_agent):
    paths = [write_file("".join(f"{index * 18 + row}\n" for row in range(18)), f"{index:02}") for index in range(16)]
    job = Job(
        mapper=lambda offset, line: [(("key", int(line)), int(line))],
        group_key=lambda key: key[0],
        partitioner=lambda key, partition_count: key[1] % partition_count,
        reducer=lambda key, values: [(key, list(values))],
        reducers=REDUCE_COUNT,
        conf=use_cluster() | {"mapfold.memory": "64k"},
    )
    values = [values for _, values in job.run(paths).read()]
    assert values == [list(range(partition, 16 * 18, REDUCE_COUNT)) for partition in range(REDUCE_COUNT)]
    assert count_fetches(node_agent.store, "merged")


@pytest.mark.slow
def test_a_bad_file_leaves_no_record_in_the_merged_runs(use_cluster, write_file, node_agent):
    def write_numbers(name, numbers, suffix=b""):
        return write_file(b"".join(b"%04d\n" % number for number in numbers) + suffix, name)

    paths = [
        write_numbers("a", range(400)),
        write_numbers("b", range(400, 1399), b"\xff234\n"),
        write_numbers("c", range(1400, 2400)),
    ]
    conf = use_cluster() | {
        "mapfold.bad.files.max": 1,
        "mapreduce.map.maxattempts": 1,
        "mapreduce.input.fileinputformat.split.maxsize": 500,
    }
    job = Job(
        mapper=lambda offset, line: [(int(line) % 20, int(line))],
        reducer=lambda key, values: [(key, list(values))],
        reducers=REDUCE_COUNT,
        conf=conf,
    )
    expected_numbers = [*range(400), *range(1400, 2400)]
    assert dict(job.run(paths).read()) == {key: expected_numbers[key::20] for key in range(20)}
    assert count_fetches(node_agent.store, "merged") == (GROUP_COUNT - 1) * REDUCE_COUNT  # One group is within "b".


def test_a_resumed_job_merges_the_maps_between_the_recovered_ones():
    job_spec = SimpleNamespace(partition_count=10, conf={"mapfold.workers": "1", "mapreduce.job.reduces": "10"})
    map_input = SimpleNamespace(source_index=0, splits=[])
    plan = MergePlan(job_spec, [pickle.dumps(map_input)] * 8, range(8), recovered_indices={0, 6})
    assert plan.groups == ((0, 1, 2, 3), (4, 5, 6, 7))
    memberships = [plan.get_membership(TaskId("map", index)) for index in range(8)]
    assert memberships == [None, (0, 0, 3), (0, 1, 3), (0, 2, 3), (1, 0, 2), (1, 1, 2), None, (2, 0, 1)]


def test_a_merge_reads_the_first_of_two_successful_attempts_of_a_map():
    index = MapOutputIndex()
    attempts = [AttemptId(TaskId("map", task_index), number) for task_index, number in [(0, 1), (0, 0), (1, 0)]]
    for attempt in attempts:
        index.add_output(attempt, [SortedRun("run", 1, 2)], [str(attempt)])
        merge = index.add_member(attempt, MergeMembership(0, attempt.task.index, 2))
    assert merge.attempts == [attempts[0], attempts[2]]


def test_a_merged_run_is_not_used_if_the_driver_has_accepted_another_attempt():
    index = MapOutputIndex()
    first_attempt, second_attempt, speculative_attempt = (
        AttemptId(TaskId("map", task_index), number) for task_index, number in [(0, 0), (1, 0), (1, 1)]
    )
    for attempt in first_attempt, second_attempt:
        index.add_output(attempt, [SortedRun("run", 1, 2)], [str(attempt)])
        merge = index.add_member(attempt, MergeMembership(0, attempt.task.index, 2))
    index.add_output(speculative_attempt, [SortedRun("run", 1, 2)], ["speculative"])
    index.finish_merge(merge, SortedRun("merged", 3, 4), "merged")
    assert [handle for _, handle in index.resolve_runs([first_attempt, second_attempt])] == ["merged"]
    assert [handle for _, handle in index.resolve_runs([first_attempt, speculative_attempt])] == [None, "speculative"]
    assert index.expand_lost_outputs([str(first_attempt)]) == (str(first_attempt), str(second_attempt))
