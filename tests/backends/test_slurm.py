"""The behaviour that is specific to Slurm. test_backends.py has the jobs that all backends run."""

import json
import os
import shlex
from contextlib import closing

import pytest

from cluster_job_runner import ClusterJobRunner, wait_until
from cluster_slurm import kill_slurm_node, run_slurm_command, start_missing_nodes
from mapfold import Input, Job
from mapfold.backends.slurm.allocation import build_srun_options, parse_allocation
from mapfold.backends.slurm.staging import SharedStagingDirectory
from mapfold.history.run_records import read_run_records
from mapfold.history.store import HistoryStore

NO_SPECULATION = {"mapreduce.map.speculative": False, "mapreduce.reduce.speculative": False}


@pytest.fixture
def runner():
    with closing(ClusterJobRunner(uses_hdfs=False)) as job_runner:
        # Like a home directory, the code and the history are on all nodes.
        job_runner.driver_directory = job_runner.driver_directory.copy(job_runner.shared_directory / "code")
        job_runner.variables["XDG_STATE_HOME"] = job_runner.shared_directory
        yield job_runner


def build_paused_arguments(runner, backend):
    return backend, "paused", runner.input_url, f"{runner.storage_url}/{backend}", "--json"


def start_paused_job(runner, pause_point, conf=None):
    """Start a job from outside an allocation, and return its driver once a task has paused at `pause_point`."""
    (runner.shared_directory / f"hold-{pause_point}").touch()
    driver = runner.start_driver(*build_paused_arguments(runner, "slurm"), conf=NO_SPECULATION | (conf or {}))
    wait_until((runner.shared_directory / f"at-{pause_point}").exists, pause_point)
    return driver


def submit_batch_job(runner, command, *options):
    """Submit `command` with sbatch's `options`, and return the job id. Its standard output is the file `stdout`."""
    return run_slurm_command(
        *("sbatch", "--parsable", f"--chdir={runner.driver_directory}", "--output=stdout", "--error=stderr", *options),
        f"--export=ALL,TMPDIR={os.environ['MAPFOLD_TEST_PRIVATE']},XDG_STATE_HOME={runner.shared_directory}",
        f"--wrap={shlex.join(command)}",
    )


def wait_for_empty_queue():
    wait_until(lambda: not run_slurm_command("squeue", "--noheader"), "the end of all Slurm jobs", 30)


def assert_local_output(runner):
    runner.run_job(*build_paused_arguments(runner, "local"))
    assert runner.read_output("slurm") == runner.read_output("local")
    assert not runner.list_temporary_files()


@pytest.mark.cluster
def test_a_batch_job_uses_all_its_nodes_and_resumes_on_another_node(runner):
    command = runner.build_command(*build_paused_arguments(runner, "slurm"), "--resume", conf=NO_SPECULATION)
    (runner.shared_directory / "hold-m-00003").touch()
    job_id = submit_batch_job(runner, command, "--nodes=2", "--no-requeue", "--ntasks-per-node=1")
    wait_until((runner.shared_directory / "at-m-00003").exists, "the paused map")
    assert run_slurm_command("squeue", "--noheader", "--format=%i %B") == f"{job_id} node1"
    assert f"{job_id}.0 node[1-2]" in run_slurm_command("squeue", "--noheader", "--steps", "--format=%i %N")
    [record] = read_run_records(HistoryStore(runner.shared_directory / "mapfold/history"))
    assert record.is_live  # Although its pid is on another node.
    # Slurm checks time limits only every 30 s. In the worst case, one kills the driver before any cleanup.
    kill_slurm_node("node1")
    wait_until(lambda: not record.is_live, "the driver's exit")
    (runner.shared_directory / "hold-m-00003").unlink()
    start_missing_nodes()
    submit_batch_job(runner, ["srun", *command], "--nodelist=node2")  # The driver's step has all CPUs and memory.
    wait_for_empty_queue()
    stdout = (runner.driver_directory / "stdout").read_text()
    assert stdout, (runner.driver_directory / "stderr").read_text()
    [step] = json.loads(stdout)["steps"]
    assert 2 <= step["reused_maps"] < step["maps"]
    assert_local_output(runner)


@pytest.mark.cluster
def test_losing_a_node_and_a_sorted_run_does_not_change_the_output(runner):
    (runner.shared_directory / "hold-m-00002").touch()
    driver = start_paused_job(runner, "m-00003")  # Each node then has a paused map.
    kill_slurm_node("node2")
    try:
        min((runner.shared_directory / "storage").glob(".mapfold-*-shuffle/*/*"), key=os.path.getmtime).unlink()
        for path in runner.shared_directory.glob("hold-*"):
            path.unlink()
        stdout, _ = runner.wait_for_driver(driver)
    finally:
        start_missing_nodes()
    assert json.loads(stdout)["steps"][0]["failed_attempts"] >= 1  # The loss of the node is not a failure.
    assert_local_output(runner)


@pytest.mark.cluster
def test_a_submitted_job_has_its_settings_and_ends_when_its_driver_is_killed(runner):
    conf = {
        "mapfold.slurm.partition": "batch",
        "mapfold.slurm.account": "tides",
        "mapfold.slurm.time": "1:30:00",
        "mapfold.slurm.memory": "1.5g",
        "mapfold.slurm.options": "--comment='a b'",
        "mapfold.workers": 3,  # The partition has two CPUs.
        "mapreduce.job.name": "a'; $(b) ${fs.s3a.secret.key}",
        "fs.s3a.secret.key": "hunter2",
    }
    driver = start_paused_job(runner, "reduce", conf)
    *fields, name = run_slurm_command("squeue", "--noheader", "--format=%P|%a|%l|%m|%k|%j").split("|")
    assert fields == ["batch", "tides", "1:30:00", "1.50G", "a b"]
    assert name.startswith("a'; $(b) ") and "hunter2" not in name
    driver.kill()
    driver.communicate()
    wait_for_empty_queue()
    assert not list((runner.shared_directory / "storage").glob(".mapfold-slurm-*"))
    (runner.shared_directory / "hold-reduce").unlink()
    [step] = json.loads(runner.run_job(*build_paused_arguments(runner, "slurm"), "--resume")[0])["steps"]
    assert step["reused_maps"] == step["maps"]
    assert not runner.list_temporary_files()


@pytest.mark.cluster
def test_a_pending_job_is_cancelled_with_its_driver(runner):
    driver = runner.start_driver(*build_paused_arguments(runner, "slurm"), conf={"mapfold.slurm.options": "--hold"})
    job_id = next(line for line in driver.stderr if "Waiting for resources" in line).split()[-1]
    driver.terminate()
    runner.wait_for_driver(driver, exit_code=143)
    assert run_slurm_command("squeue", "--noheader", "--states=all", f"--jobs={job_id}", "--format=%T") == "CANCELLED"


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("conf", "message"),
    [
        ({"mapfold.slurm.partition": "x"}, "no partition 'x'. Set mapfold.slurm.partition to one of main, batch"),
        ({"mapfold.slurm.options": "--hold -p y"}, "no partition 'y'"),
        ({"mapreduce.cluster.local.dir": "/dev/null/a"}, "on the node node1: Not a directory: cannot write scratch"),
        ({"mapfold.slurm.memory": "1t"}, "Memory specification can not be satisfied"),
        ({"mapfold.scratch.dir": os.environ.get("MAPFOLD_TEST_PRIVATE")}, "does not share /"),
    ],
    ids=["partition", "partition-option", "local-directory", "memory", "directory"],
)
def test_a_launch_failure_is_reported(runner, conf, message):
    assert message in runner.run_job(*build_paused_arguments(runner, "slurm"), conf=conf, exit_code=1)[1]
    assert not runner.list_temporary_files()
    wait_for_empty_queue()


def test_a_missing_slurm_command_is_reported(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="`srun` command, which is not on PATH"):
        Job(conf={"mapreduce.framework.name": "slurm"}).run(Input(values=[1]), tmp_path / "out")


def test_an_allocation_overrides_the_submission_settings():
    allocation = parse_allocation({"SLURM_JOB_CPUS_PER_NODE": "4(x2),2", "SLURM_MEM_PER_CPU": "2304"})
    assert (allocation.cpu_count, allocation.worker_memory_bytes) == (10, 1 << 30)
    options = build_srun_options(allocation, 2, {"mapfold.slurm.partition": "batch"})
    assert options == ["--ntasks=2", "--cpus-per-task=1", "--nodes=2", "--overlap"]


def test_messages_stay_in_order_when_a_listing_misses_one(monkeypatch, tmp_path):
    staging = SharedStagingDirectory(str(tmp_path / "staging"))
    staging.create()
    for message in "abc":
        staging.send_message("7", "driver", message)
    list_names = os.listdir

    def list_without_first_and_last(directory):
        monkeypatch.setattr(os, "listdir", list_names)
        return sorted(list_names(directory))[1:-1]

    monkeypatch.setattr(os, "listdir", list_without_first_and_last)
    assert [staging.receive_messages("driver") for _ in range(3)] == [["a", "b"], ["c"], []]
