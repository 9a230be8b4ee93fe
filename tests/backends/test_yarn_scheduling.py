"""The YARN backend's decisions on placement, lost containers and further applications, without a cluster."""

import random
from collections import deque
from types import SimpleNamespace

import pytest

from mapfold import Configuration
from mapfold.backends.cluster.messages import AttemptRequest
from mapfold.backends.pool.agent_pool import AgentPool
from mapfold.backends.yarn.allocator import ContainerAllocator
from mapfold.backends.yarn.launcher import list_hdfs_servers
from mapfold.backends.yarn.locality import BlockPlacementPolicy, MapLocations
from mapfold.counters import JOB
from mapfold.errors import Failure
from mapfold.fs.block_locations import list_web_urls
from mapfold.scheduler import events
from mapfold.scheduler.job_state import JobState, JobStateMachine


def start_job(map_count, slot_count, **fields):
    """Return the state machine of a map-only job with one attempt for each task, and its first actions."""
    job = JobStateMachine()
    job.handle_event(events.JobSubmitted("job", map_count, True, slot_count, 1, 1, **fields))
    return job, job.handle_event(events.JobStarted())


@pytest.mark.parametrize("group_size", [1000, 25])
def test_almost_every_map_is_local_when_workers_become_free_one_at_a_time(group_size):
    rng = random.Random(group_size)
    hosts = [f"host-{index}" for index in range(20)]
    policy = BlockPlacementPolicy()
    locations = policy.locations_by_job["job"] = MapLocations()
    for index in range(1000):
        locations.add_map(index, tuple(rng.sample(hosts, 3)))
    pool = AgentPool(get_preferred_hosts=policy.get_preferred_hosts)
    for host in hosts:
        pool.record_heartbeat(host, 0, host)
    groups = tuple(tuple(range(start, start + group_size)) for start in range(0, 1000, group_size))
    job, actions = start_job(1000, len(hosts), merge_groups=groups)
    assignments = deque()
    while job.state is JobState.MAPPING:
        for action in actions:
            attempt = action.attempt.with_job_id("job")
            policy.record_launch(attempt)
            assignments += pool.add_request(AttemptRequest("", "job", attempt, b"", None, None))
        assignments.rotate(rng.randrange(len(assignments)))
        host, request = assignments.pop()
        success = policy.annotate_success(events.AttemptSucceeded(request.attempt, {}), host)
        assert not pool.finish_request(request.name)
        attempt = request.attempt.without_job_id()
        actions = job.handle_event(
            events.AttemptSucceeded(attempt, success.counters, success.stats, success.next_map_index)
        )
    assert {len(task.attempts) for task in job.tasks.values()} == {1}
    assert sum(job.counters[JOB].values()) == 1000
    assert job.counters[JOB]["DATA_LOCAL_MAPS"] > 950  # Without placement it would be 150.


def test_a_map_is_counted_by_the_distance_to_its_nearest_replica():
    locations = MapLocations()
    locations.racks_by_host = {"a": "/first", "b": "/first", "c": "/second"}
    locations.add_map(0, ("a",))
    counter_names = [locations.get_counter_name(0, host) for host in "abc"]
    assert counter_names == ["DATA_LOCAL_MAPS", "RACK_LOCAL_MAPS", "OTHER_LOCAL_MAPS"]


def test_only_counted_failures_exhaust_the_attempts_of_a_task():
    job, actions = start_job(1, 1)
    for _ in range(5):
        actions = job.handle_event(events.AttemptFailed(actions[-1].attempt, Failure("preempted", is_counted=False)))
    assert (job.state, job.failed_attempt_count) == (JobState.MAPPING, 0)
    job.handle_event(events.AttemptFailed(actions[-1].attempt, Failure("out of memory")))
    assert job.state is JobState.FAILED


@pytest.mark.parametrize(("released_count", "expected_counts", "is_drained"), [(1, [4, 1], False), (3, [4, 4], True)])
def test_a_further_application_supplements_a_large_one_and_replaces_a_small_one(
    released_count, expected_counts, is_drained
):
    container_counts = []

    def submit_application(index, container_count, on_exit):
        container_counts.append(container_count)
        return SimpleNamespace(id=f"application_1_{index}")

    allocator = ContainerAllocator(4, 10, submit_application, pytest.fail)
    allocator.request_agents(4)
    containers = [f"attempt_1_0_m_{index}_0" for index in range(4)]
    for container in containers:
        allocator.register_agent(container)
        assert not allocator.try_release_agent(container, 9)
    for container in containers[:released_count]:
        assert allocator.try_release_agent(container, 10)
    for _ in range(2):
        allocator.request_agents(100)
    assert (container_counts, allocator.is_draining(containers[-1])) == (expected_counts, is_drained)


def test_the_latest_attempt_of_a_hadoop_task_replaces_the_others_in_any_order_of_registration():
    allocator = ContainerAllocator(2, 10, lambda *_: SimpleNamespace(id="application_1_0"), pytest.fail)
    allocator.request_agents(2)
    first, late, latest = (f"attempt_1_0_m_0_{number}" for number in (0, 2, 1000))  # A new ApplicationMaster's is 1000.
    assert allocator.register_agent(first) == allocator.register_agent("attempt_1_0_m_1_1") == []
    assert allocator.register_agent(latest) == [first]
    assert allocator.register_agent(late) == [first, late]


def test_each_hdfs_of_a_run_and_its_namenodes_are_found():
    conf = Configuration({"fs.defaultFS": "hdfs://main", "dfs.ha.namenodes.main": "a, b"})
    conf["fs.viewfs.mounttable.view.link./logs"] = "hdfs://logs:9000/logs"
    locations = "/in", "hdfs://main:8020/out", "viewfs://view/logs/a", "s3://bucket/a", "sqlite:///a.db", ""
    assert list_hdfs_servers(locations, conf) == {"hdfs://main", "hdfs://logs:9000"}
    conf.update({"dfs.http.policy": "HTTP_AND_HTTPS", "dfs.namenode.rpc-address.main.a": "first:8020"})
    conf["dfs.namenode.https-address.main.b"] = "second:50470"
    assert list_web_urls("first:8020", conf) == ["http://first:9870"]
    conf["hadoop.security.authentication"] = "kerberos"
    assert list_web_urls("main", conf) == ["https://first:9871", "https://second:50470"]
    conf["dfs.namenode.rpc-address.main.b"] = "second:8020"
    assert list_web_urls("second:8020", conf) == ["https://second:50470"]


def test_a_token_that_rpc_encrypts_is_never_sent_over_plain_http():
    conf = {"hadoop.security.authentication": "kerberos"}
    assert list_web_urls("namenode:8020", conf) == ["http://namenode:9870"]
    conf["hadoop.rpc.protection"] = "privacy"
    assert list_web_urls("namenode:8020", conf) == []
    assert list_web_urls("namenode:8020", conf | {"dfs.http.policy": "HTTPS_ONLY"}) == ["https://namenode:9871"]
