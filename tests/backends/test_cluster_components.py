"""The parts of the cluster backends that can be tested without a cluster."""

import os
import pickle
import random
import socket
from contextlib import closing
from itertools import chain, pairwise
from types import SimpleNamespace

import pytest

from mapfold import Configuration, Job, JobFailed, __version__
from mapfold.backends.cluster.dispatcher import AttemptDispatcher
from mapfold.backends.cluster.messages import AttemptRequest, FileStat, get_runtime_versions
from mapfold.backends.cluster.node_agent import NodeAgent, NodeSettings
from mapfold.backends.cluster.retained_files import RetainedFiles, is_stub
from mapfold.backends.pool.agent_pool import AgentPool
from mapfold.backends.reports import AttemptReport
from mapfold.backends.yarn import resource_manager
from mapfold.driver.reduce_planner import downsample_key_samples
from mapfold.formats.input import Split
from mapfold.ids import AttemptId, TaskId
from mapfold.records.batch import Batch
from mapfold.records.batch_file import BatchFile
from mapfold.records.batch_footer import read_footer
from mapfold.records.block_io import read_block
from mapfold.records.scratch_files import CorruptBlockError
from mapfold.scheduler.events import AttemptSucceeded
from mapfold.shuffle.range_partition import KeySample, compute_key_ranges
from mapfold.shuffle.run_metadata import KeyRange, SortedRun
from mapfold.task.spec import JOB_FILE, RUNS_FILE, AttemptSpec, MapInput, TaskOutput
from simulated_cluster import DirectoryStore, create_node_agent

FRAMEWORK = "mapreduce.framework.name"


@pytest.fixture
def closed_address():
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved_socket.getsockname()[1]}"


@pytest.mark.parametrize(
    ("backend", "module"), [("ray", "ray"), pytest.param("yarn", "hdfs_native", marks=pytest.mark.slow)]
)
def test_a_missing_extra_reports_its_install_command(run_python, backend, module):
    script = f"""
        import sys
        sys.modules[{module!r}] = None
        from mapfold import Job
        Job(conf={{{FRAMEWORK!r}: {backend!r}}}).main(["script.py", "out"])
    """
    process = run_python(script=script)
    assert (process.returncode, f"pip install 'mapfold[{backend}]'" in process.stderr) == (1, True), process.stderr
    assert "Traceback" not in process.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "setting_name"), [("ray", "mapfold.ray.address"), ("yarn", "yarn.resourcemanager.address")]
)
def test_an_unreachable_cluster_is_reported_and_nothing_runs_locally(
    write_file, tmp_path, closed_address, backend, setting_name
):
    with pytest.raises(
        ConnectionError, match=rf"cannot reach .* at {closed_address}: Connection refused.*{setting_name}"
    ):
        Job(conf={FRAMEWORK: backend, setting_name: closed_address}).run(write_file("a"), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_yarn_without_a_resource_manager_is_rejected():
    with pytest.raises(ValueError, match="no YARN cluster is named"):
        resource_manager.check_connectivity(Configuration())


def test_one_reachable_resource_manager_of_two_is_sufficient(closed_address):
    with socket.create_server(("127.0.0.1", 0)) as server:
        conf = {"yarn.resourcemanager.ha.enabled": True, "yarn.resourcemanager.ha.rm-ids": "a, b"}
        conf["yarn.resourcemanager.address.a"] = closed_address
        with pytest.raises(ConnectionError):
            resource_manager.check_connectivity(Configuration(conf))
        conf["yarn.resourcemanager.address.b"] = f"127.0.0.1:{server.getsockname()[1]}"
        resource_manager.check_connectivity(Configuration(conf))


def test_a_container_has_the_larger_task_memory_and_must_fit_python():
    memory_settings = {"mapreduce.map.memory.mb": 1024, "mapreduce.reduce.memory.mb": 3072}
    assert resource_manager.get_container_mb(Configuration(memory_settings)) == 3072
    with pytest.raises(ValueError, match=r"mapreduce\.map\.memory\.mb to 768"):
        resource_manager.get_container_mb(Configuration({"mapreduce.map.memory.mb": 512}))


@pytest.mark.parametrize("seed", range(20))
def test_each_request_runs_in_one_container_and_none_is_queued_while_a_container_is_idle(seed):
    rng = random.Random(seed)
    pool = AgentPool()
    assignments = {}
    live_containers = set()
    open_requests = set()
    for index in range(300):
        container = f"c{rng.randrange(4)}"
        request_name = rng.choice([*sorted(open_requests), "late"])
        match rng.choice(["add", "add", "heartbeat", "heartbeat", "finish", "kill", "remove"]):
            case "add":
                request = AttemptRequest("", "job", AttemptId(TaskId("map", index), 0), b"", None, None)
                messages = pool.add_request(request)
                open_requests.add(request.name)
            case "heartbeat":
                messages = pool.record_heartbeat(container, 0)
                live_containers.add(container)
            case "finish":
                request_name = assignments.pop(container, "late")
                messages = pool.finish_request(request_name)
                open_requests.discard(request_name)
            case "kill":
                messages = pool.kill_request(request_name)
                open_requests.discard(request_name)
            case "remove":
                messages = []
                lost_request = pool.remove_agent(container)
                assert lost_request == (assignments.get(container) if container in live_containers else None)
                live_containers.discard(container)
                open_requests.discard(lost_request)
        for recipient, message in messages:
            if isinstance(message, AttemptRequest):
                assert recipient in live_containers
                assert recipient not in assignments
                assignments[recipient] = message.name
            elif assignments.get(recipient) == message:
                del assignments[recipient]
        running_requests = [assignments[container] for container in live_containers if container in assignments]
        assert sorted([*running_requests, *(request.name for request in pool.pending_requests)]) == sorted(
            open_requests
        )
        assert not pool.pending_requests or len(running_requests) == len(live_containers)


def create_job_directory(tmp_path, job_id):
    job_directory = tmp_path / "driver" / job_id
    job_directory.mkdir(parents=True)
    (job_directory / JOB_FILE).touch()
    return job_directory


def test_concurrent_jobs_keep_their_map_output_until_each_is_released(tmp_path):
    reports = []
    requests = []
    with closing(create_node_agent(tmp_path)) as node:
        dispatcher = AttemptDispatcher(node.store, reports.append, requests.append, None)
        for job_id in "job_1", "job_2":
            job_directory = create_job_directory(tmp_path, job_id)
            map_attempt = AttemptId(TaskId("map", 3), 1).with_job_id(job_id)
            dispatcher.launch(AttemptSpec(map_attempt, job_directory, pickle.dumps(MapInput(0, [Split("in", 0, 1)]))))
            report = AttemptReport(AttemptSucceeded(map_attempt, {}), TaskOutput([SortedRun("/node/run-0", 1, 2)]))
            dispatcher.relay_messages(requests[-1].name, [report], [tmp_path / "lost"])
            [run] = reports[-1].output.runs
            assert run.path == "blob:m_000003_1"
            (job_directory / RUNS_FILE).write_bytes(pickle.dumps([run._replace(attempt=map_attempt.without_job_id())]))

        def run_reduce(job_id):
            attempt = AttemptId(TaskId("reduce", 0), 0).with_job_id(job_id)
            dispatcher.launch(AttemptSpec(attempt, tmp_path / "driver" / job_id, pickle.dumps(KeyRange())))
            [update] = node.run(requests[-1])
            assert update.messages[0].event.failure.corrupt_outputs == ("m_000003_1",)
            return sorted(path.name for path in tmp_path.glob("node/*/*"))

        assert run_reduce("job_1") == ["job_1"]
        assert run_reduce("job_2") == ["job_1", "job_2"]
        dispatcher.release_job("job_1")
        assert {path.parent.name for path in node.store.list_blobs()} == {"job_2"}
        assert run_reduce("job_2") == ["job_2"]


def test_a_stub_has_the_footer_of_its_part_and_fails_any_other_read_until_it_is_downloaded(tmp_path):
    part_path = tmp_path / "part"
    with BatchFile.create(part_path) as part_file:
        for _ in range(3):
            part_file.append_batch(Batch.from_columns(list(range(10_000)), 1))
        part_file.write_footer()
    store = DirectoryStore(tmp_path / "store")
    retained_files = RetainedFiles(store)
    stub_path, released_path = (tmp_path / name for name in ("stub", "released"))
    retained_files.create_stub(stub_path, store.put(part_path, "job_1-output"), "job_1")
    retained_files.create_stub(released_path, store.put(part_path, "job_2-output"), "job_2")
    with open(stub_path, "rb") as stub_file:
        assert read_footer(stub_file) == [*part_file.offsets, part_file.size_bytes]
        for offset in part_file.offsets:
            with pytest.raises(CorruptBlockError):
                read_block(stub_file, offset)
    retained_files.release_job("job_2")
    with pytest.raises(CorruptBlockError, match="released is lost"):
        retained_files.download_file(str(released_path))
    retained_files.download_file(str(stub_path))
    assert stub_path.read_bytes() == part_path.read_bytes()
    assert (is_stub(str(stub_path)), is_stub(str(released_path)), len(store.list_blobs())) == (False, True, 1)


def test_a_node_with_another_mapfold_version_refuses_the_attempt(tmp_path):
    driver_versions = get_runtime_versions().replace(__version__, "0.0.1")
    request = AttemptRequest(driver_versions, "job_1", AttemptId(TaskId("map", 0), 0), b"", None, None)
    with closing(NodeAgent(None, NodeSettings(str(tmp_path), 1 << 20, 1))) as node:
        [update] = node.run(request)
    failure = update.messages[0].event.failure
    assert f"Mapfold {__version__}, but the driver has {driver_versions}" in failure.error
    assert not failure.retry


def test_a_late_report_of_a_killed_attempt_does_not_terminate_the_next_on_its_node(tmp_path):
    killed_attempt, next_attempt = (AttemptId(TaskId("map", index), 0) for index in range(2))
    with closing(NodeAgent(None, NodeSettings(str(tmp_path), 1 << 20, 1))) as node:
        for attempt in killed_attempt, next_attempt:
            node._messages.put(AttemptReport(AttemptSucceeded(attempt, {})))
        [update] = node._iter_status_updates(AttemptSpec(next_attempt, tmp_path, b""), "job")
    assert [report.event.attempt for report in update.messages] == [next_attempt]


def test_an_input_may_have_grown_on_a_node_but_may_not_be_another_file(tmp_path):
    log_path = tmp_path / "log"
    log_path.write_text("ab")
    stale_path = tmp_path / "stale"
    stale_path.write_text("abcd")
    os.utime(stale_path, (1, 1))
    driver_stat = FileStat.from_path(log_path)
    log_path.write_text("abc")
    assert FileStat.from_path(log_path).is_continuation_of(driver_stat)
    assert not FileStat.from_path(stale_path).is_continuation_of(driver_stat)
    assert not driver_stat.is_continuation_of(FileStat.from_path(log_path))


@pytest.mark.slow
def test_a_ray_task_whose_stream_ends_without_a_report_has_failed():
    from ray.exceptions import ObjectRefStreamEndOfStreamError

    from mapfold.backends.ray.compat import make_task_failure

    for error in StopIteration(), ObjectRefStreamEndOfStreamError():
        assert make_task_failure(error).error == "its Ray task was lost: the task ended before sending its output"


@pytest.mark.slow
def test_an_installed_job_finds_its_data_in_the_nodes_own_copy(tmp_path, run_python):
    package_directory = tmp_path / "driver/site-packages/tides"
    package_directory.mkdir(parents=True)
    (package_directory / "__init__.py").write_text("VERSION = 'sent'")
    (package_directory / "ports.txt").write_text("Oslo")
    (package_directory / ".#__init__.py").symlink_to("an editor's lock")
    script = """
        import importlib.resources, os, pathlib, sys
        from mapfold.shipping.source_snapshot import SourceSnapshot

        sys.path.append("driver/site-packages")
        import tides
        snapshot = SourceSnapshot([], {"tides"}, is_remote=True)
        os.rename("driver", "node")
        pathlib.Path("node/site-packages/tides/__init__.py").write_text("VERSION = 'its own'")
        sys.path[-1] = "node/site-packages"
        del sys.modules["tides"]
        with snapshot.install_finder():
            import tides
        print(tides.VERSION, importlib.resources.files(tides).joinpath("ports.txt").read_text())
    """
    process = run_python(script=script)
    assert process.stdout == "sent Oslo\n", process.stderr


@pytest.mark.slow
def test_a_run_resumes_in_larger_containers_and_another_queue(inline_backend, write_file, tmp_path):
    input_path = write_file("a")
    output_directory = tmp_path / "out"
    with pytest.raises(JobFailed):
        Job(reducer=lambda key, values: 1 / 0).run(input_path, output_directory)
    conf = {"mapreduce.reduce.memory.mb": 8192, "mapreduce.job.queuename": "batch", "mapfold.ray.address": "head:1"}
    assert (
        Job(reducer=lambda key, values: (), conf=conf)
        .run(input_path, output_directory, resume=True)
        .steps[0]
        .reused_maps
        == 1
    )


def test_few_samples_of_each_of_many_maps_yield_balanced_key_ranges():
    job = SimpleNamespace(conf={"mapreduce.job.reduces": "100"})
    output = TaskOutput(samples=[KeySample(b"%04d" % number, 10) for number in range(1000)])
    samples_by_map = [
        downsample_key_samples(output, TaskId("map", index), 100_000, job).samples for index in range(500)
    ]
    assert set(map(len, samples_by_map)) == {2}
    split_points = [
        int(key_range.low or 0) for key_range in compute_key_ranges(list(chain.from_iterable(samples_by_map)), 100)
    ]
    assert all(7 <= upper_bound - lower_bound <= 13 for lower_bound, upper_bound in pairwise([*split_points, 1000]))
