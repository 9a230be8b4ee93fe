"""The clusters of tests/infra/clusters.py provide the isolation that other tests rely on."""

import os
import socket
import subprocess
import uuid
from pathlib import Path

import pytest

from cluster_nodes import get_nodes_directory
from commit_assertions import read_tree
from mapfold.fs.registry import get_file_system

pytestmark = pytest.mark.cluster


@pytest.fixture
def private_file():
    """Provide a file that no node can access."""
    path = Path(os.environ["MAPFOLD_TEST_PRIVATE"], uuid.uuid4().hex)
    path.touch()
    yield path
    path.unlink()


def test_the_network_has_only_loopback():
    assert "MAPFOLD_TEST_NODES" in os.environ
    assert [name for _, name in socket.if_nameindex() if not name.startswith(("tunl", "sit", "ip6tnl"))] == ["lo"]


def test_ray_nodes_share_only_the_shared_directory(private_file, run_python):
    script = """
        import os, sys, tempfile, ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        @ray.remote
        def check_and_create_markers(private_file, shared_directory):
            name = os.path.basename(private_file)
            marker_paths = [os.path.join(tempfile.gettempdir(), name), os.path.join(shared_directory, name)]
            exists_flags = [os.path.exists(path) for path in (private_file, *marker_paths)]
            for path in marker_paths:
                open(path, "w").close()
            return exists_flags

        ray.init()
        for node in ray.nodes():
            if node["Alive"] and node["Resources"].get("CPU"):
                strategy = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
                print(ray.get(check_and_create_markers.options(scheduling_strategy=strategy).remote(*sys.argv[1:])))
    """
    shared_directory = os.environ["MAPFOLD_TEST_SHARED"]
    process = run_python(private_file, shared_directory, script=script)
    assert process.stdout.splitlines() == ["[False, False, False]", "[False, False, True]"], process.stderr
    marker_paths = list(get_nodes_directory().glob(f"*/tmp/{private_file.name}"))
    assert len(marker_paths) == 2
    for path in *marker_paths, Path(shared_directory, private_file.name):
        path.unlink()


@pytest.mark.timeout(300)
def test_hadoop_streaming_runs_in_containers_that_cannot_access_the_private_directory(private_file, write_file):
    root_url = f"{os.environ['MAPFOLD_TEST_HDFS']}/{private_file.name}"
    get_file_system(root_url, {}).write_bytes(f"{root_url}/in", b"b\na\nb\n")
    mapper_path = write_file(f"#!/bin/sh\ntest ! -e {private_file} && cat\n", "mapper.sh")
    argv = f"mapred streaming -D mapreduce.job.queuename=batch -D mapreduce.job.maps=1 -files {mapper_path.as_uri()}"
    argv += f" -input {root_url}/in -output {root_url}/out -mapper mapper.sh -reducer uniq -numReduceTasks 2"
    process = subprocess.run(argv.split(), capture_output=True, text=True)
    assert process.returncode == 0 and "Launched reduce tasks=2" in process.stderr, process.stderr
    assert sorted(read_tree(f"{root_url}/out").values()) == [b"", b"a\t\n", b"b\t\n"]
    get_file_system(root_url, {}).delete_directory(root_url)
