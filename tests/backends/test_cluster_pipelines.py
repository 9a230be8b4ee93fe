"""Graphs of jobs on real clusters, with a driver whose scratch directory no node can access."""

from contextlib import closing

import pytest

from cluster_job_runner import ClusterJobRunner, wait_until

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(400)]
PROGRAM = ("pipelines.py",)


@pytest.fixture
def runner():
    with closing(ClusterJobRunner()) as job_runner:
        yield job_runner


@pytest.mark.parametrize("backend", ["ray", "yarn"])
def test_the_pipelines_of_one_session_have_the_results_of_a_local_run(runner, backend):
    options = {"program": PROGRAM, "conf": {"mapreduce.input.fileinputformat.split.maxsize": 1 << 20}}
    expected_stdout, _ = runner.run_job("local", "all", runner.input_url, **options)
    stdout, stderr = runner.run_job(backend, "all", runner.input_url, **options)
    assert stdout == expected_stdout
    assert stderr.count("Submitted to YARN") == (backend == "yarn")
    wait_until(lambda: not runner.list_temporary_files(), "the deletion of the temporary files", 20)


def test_merged_runs_and_retained_parts_are_recomputed_after_their_nodes_are_lost(runner):
    from cluster_nodes import kill_node
    from cluster_ray import add_worker_node, list_worker_nodes

    options = {"program": PROGRAM, "conf": {"mapreduce.reduce.speculative": False}}
    expected_stdout, _ = runner.run_job("local", "paused", runner.input_url, **options)
    (runner.shared_directory / "at-reduce").unlink()
    (runner.shared_directory / "hold-reduce").touch()
    driver = runner.start_driver("ray", "paused", runner.input_url, **options)
    wait_until(lambda: (runner.shared_directory / "at-reduce").exists() or driver.poll() is not None, "a reducer")
    for node in list_worker_nodes():
        kill_node(node)
    (runner.shared_directory / "hold-reduce").unlink()
    for _ in range(2):
        add_worker_node()
    assert expected_stdout in runner.wait_for_driver(driver)[0]  # Ray also prints a notice for each lost node.
