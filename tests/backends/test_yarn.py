"""Locality, preemption and the release of containers, on a real YARN with two nodes."""

import json
import subprocess
import urllib.request
from collections import Counter
from contextlib import closing

import pytest

from cluster_job_runner import ClusterJobRunner, wait_until
from mapfold.fs.block_locations import BlockLocator
from mapfold.fs.registry import get_file_system

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]
JOB_COUNTERS = "org.apache.hadoop.mapreduce.JobCounter"
BLOCK_BYTES = 8192


@pytest.fixture
def runner():
    with closing(ClusterJobRunner()) as job_runner:
        yield job_runner


def start_session(runner, input_url, conf):
    """Start a session whose three containers fill both nodes."""
    conf = {"mapfold.workers": 3, "mapreduce.map.memory.mb": 1024, "yarn.app.mapreduce.am.resource.mb": 1024, **conf}
    conf |= {"mapreduce.job.name": runner.driver_directory.name, "mapreduce.map.speculative": False}
    return runner.start_driver("yarn", input_url, conf=conf, program=("yarn_session.py",))


def submit_job(driver, job_name):
    print(job_name, file=driver.stdin, flush=True)


def read_summary(driver):
    line = driver.stdout.readline()
    assert line, driver.stderr.read()
    return json.loads(line)


def list_applications(runner):
    """Return the ResourceManager's status of each application of the session of `runner`, oldest first."""
    with urllib.request.urlopen("http://localhost:8088/ws/v1/cluster/apps") as response:
        applications = json.load(response)["apps"].get("app", [])
    applications = [item for item in applications if item["name"] == runner.driver_directory.name]
    return sorted(applications, key=lambda item: item["id"])


def wait_for_containers(runner, container_count):
    """Wait until the session's last application has an ApplicationMaster and `container_count` other containers."""

    def has_containers():
        return [item["runningContainers"] for item in list_applications(runner)][-1:] == [container_count + 1]

    wait_until(has_containers, f"{container_count} containers", 300)


def wait_for_attempt(runner, attempt_number):
    """Return the Hadoop attempt id of the container in which the attempt `attempt_number` has paused."""
    path = runner.shared_directory / f"container-{attempt_number}"
    wait_until(path.exists, f"attempt {attempt_number}", 300)
    return path.read_text()


def test_maps_run_near_their_blocks_and_only_a_container_that_its_task_kills_counts_as_a_failure(runner):
    input_url = f"{runner.storage_url}/blocks.txt"
    data = (b"x" * (BLOCK_BYTES - 1) + b"\n") * 60
    get_file_system(input_url, {"dfs.blocksize": str(BLOCK_BYTES)}).write_bytes(input_url, data)
    with closing(BlockLocator({})) as locator:
        blocks = locator.list_blocks(input_url, 0, len(data))
    host_by_offset = {block.start_offset: host for block in blocks for host in block.racks_by_host}
    assert set(host_by_offset.values()) == {"localhost", "127.0.0.2"}
    conf = {f"mapreduce.input.fileinputformat.split.{bound}size": BLOCK_BYTES for bound in ("min", "max")}
    conf |= {"mapreduce.map.maxattempts": 1, "mapfold.yarn.idle.timeout": 900_000}
    driver = start_session(runner, input_url, conf)

    submit_job(driver, "paused")
    for attempt_number in range(2):
        subprocess.run(["mapred", "job", "-kill-task", wait_for_attempt(runner, attempt_number)], check=True)
    wait_for_attempt(runner, 2)
    (runner.shared_directory / "release").touch()
    summary = read_summary(driver)
    assert (summary["pairs"], summary["failures"]) == ([["a", 2]], 0)

    def has_all_agents():
        [staging_entry] = runner.file_system.list_directory(f"{runner.storage_url}/staging")
        return len(runner.file_system.list_directory(f"{staging_entry.path}/mailboxes")) == 1 + 3 + 2

    wait_until(has_all_agents, "the replacements of both containers", 300)
    submit_job(driver, "hosts")
    summary = read_summary(driver)
    locality_counts = summary["counters"][JOB_COUNTERS]
    assert sum(locality_counts.values()) == len(blocks) == 60
    # A map reads the line that begins at the end of its split. The first reads two lines, and the last none.
    placements = [(host, host_by_offset[offset - BLOCK_BYTES]) for offset, host in summary["pairs"] if offset]
    assert locality_counts["DATA_LOCAL_MAPS"] - sum(host == block_host for host, block_host in placements) in (0, 1)
    # Only a host that has no local maps left runs remote ones, apart from the launches that precede the look-up.
    remote_counts = Counter(host for host, block_host in placements if host != block_host)
    assert len(remote_counts) < 2 or min(remote_counts.values()) <= 3

    submit_job(driver, "memory")
    assert "beyond the 'PHYSICAL' memory limit" in runner.wait_for_driver(driver, exit_code=1)[1]


def test_idle_containers_are_released_and_requested_again(runner):
    driver = start_session(runner, runner.input_url, {"mapfold.yarn.idle.timeout": 2000})
    submit_job(driver, "paused")
    wait_for_attempt(runner, 0)
    wait_for_containers(runner, 1)
    (runner.shared_directory / "release").touch()
    assert read_summary(driver)["pairs"] == [["a", 0]]
    wait_until(lambda: list_applications(runner)[0]["finalStatus"] == "SUCCEEDED", "the first application's end")
    submit_job(driver, "hosts")
    wait_for_containers(runner, 3)
    assert len(read_summary(driver)["pairs"]) == len(runner.lines)
    runner.wait_for_driver(driver)
    assert len(list_applications(runner)) == 2
    assert not runner.list_temporary_files()
