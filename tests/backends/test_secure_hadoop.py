"""Jobs on a real HDFS and YARN with Kerberos and two NameNodes."""

import os
import socket
import urllib.error
import urllib.request
import uuid

import pytest

from cluster_secure_hadoop import NAME_SERVICE, get_client_variables

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(400)]

SCRIPT = """
import sys
from mapfold import Input, Job, reducers

input_url, output_url, *settings = sys.argv[1:]
conf = dict(setting.split("=", 1) for setting in settings)
Job(conf=conf | {"mapreduce.framework.name": "local"}).run(Input(pairs=[("a b", "a")]), input_url)
job = Job(mapper=lambda _, line: [(word, 1) for word in line.split()], reducer=reducers.sum, conf=conf)
result = job.run(input_url, output_url)
print(dict(result.read()))
print(result.counters.get("org.apache.hadoop.mapreduce.JobCounter"), file=sys.stderr)
"""
EXPECTED_OUTPUT = "{'a': '2', 'b': '1'}\n"


@pytest.fixture
def run_word_count(run_python):
    def run_script(*arguments, **variables):
        return run_python(*arguments, script=SCRIPT, env=os.environ | get_client_variables() | variables)

    return run_script


@pytest.fixture
def directory():
    return f"/tmp/{uuid.uuid4().hex}"


def test_a_job_runs_on_yarn_in_the_home_directory_of_the_principal_with_tokens_for_its_input(run_word_count, directory):
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open("http://localhost:18021/ws/v1/cluster")
    name = uuid.uuid4().hex  # The principal can write to no other home directory.
    input_url = f"hdfs://localhost:18001{directory}/in"  # The name service's token is not valid for this address.
    process = run_word_count(input_url, f"{name}/out", "mapreduce.framework.name=yarn")
    assert process.stdout == EXPECTED_OUTPUT, process.stderr
    assert "Submitted to YARN" in process.stderr
    assert "{'DATA_LOCAL_MAPS': 1}" in process.stderr


def test_a_user_without_a_ticket_is_told_to_get_one(run_word_count, directory, tmp_path):
    process = run_word_count(f"{directory}/in", f"{directory}/out", KRB5CCNAME=f"FILE:{tmp_path}/missing")
    assert process.returncode == 1
    assert "kinit" in process.stderr.splitlines()[-1], process.stderr


def test_a_hung_namenode_times_out_and_the_name_service_may_have_a_port(run_word_count, directory):
    url = f"hdfs://{NAME_SERVICE}:8020{directory}"
    with socket.create_server(("127.0.0.1", 0)) as hung_server:  # Like a stopped process, it never accepts.
        address = f"dfs.namenode.rpc-address.{NAME_SERVICE}.first=localhost:{hung_server.getsockname()[1]}"
        settings = address, "ipc.client.rpc-timeout.ms=1000", "mapreduce.framework.name=local", "mapfold.workers=1"
        process = run_word_count(f"{url}/in", f"{url}/out", *settings)
    assert process.stdout == EXPECTED_OUTPUT, process.stderr


def test_paths_on_viewfs_resolve_through_its_mount_table(run_word_count, directory):
    mount = f"fs.viewfs.mounttable.main.link./data=hdfs://{NAME_SERVICE}{directory}"
    settings = mount, "fs.defaultFS=viewfs://main", "mapreduce.framework.name=local", "mapfold.workers=1"
    process = run_word_count("/data/in", "viewfs://main/data/out", *settings)
    assert process.stdout == EXPECTED_OUTPUT, process.stderr
