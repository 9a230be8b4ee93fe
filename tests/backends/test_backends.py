"""The same jobs on all four backends, and the behaviour that is specific to Ray or YARN."""

import json
import signal
import sqlite3
import sys
import tarfile
import time
from collections import Counter
from contextlib import closing

import psutil
import pytest

from cluster_job_runner import ClusterJobRunner, fetch_application, wait_until
from commit_assertions import read_tree
from helpers import TASK_COUNTERS
from mapfold.fs.registry import get_file_system

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(400)]
CLUSTERS = ["ray", "slurm", "yarn"]
RECORD_COUNTERS = "MAP_INPUT_RECORDS", "MAP_OUTPUT_RECORDS", "REDUCE_INPUT_GROUPS", "REDUCE_OUTPUT_RECORDS"
STREAMING_ARGUMENTS = "-mapper", "upper.sh", "-reducer", "uniq -c", "-numReduceTasks", 2


@pytest.fixture
def runner(request):
    is_slurm = "backend" in request.fixturenames and request.getfixturevalue("backend") == "slurm"
    with closing(ClusterJobRunner(uses_hdfs=not is_slurm)) as job_runner:
        yield job_runner


def parse_counters(stdout):
    """Return the record counters and the user counters in the JSON `stdout`."""
    counters = json.loads(stdout)["counters"]
    return {name: counters[TASK_COUNTERS].get(name) for name in RECORD_COUNTERS}, counters.get("lines")


def assert_no_temporary_files(runner):
    wait_until(lambda: not runner.list_temporary_files(), f"the deletion of {runner.list_temporary_files()}", 20)


@pytest.mark.parametrize("backend", CLUSTERS)
def test_a_cluster_produces_the_files_and_counters_of_a_local_run(runner, backend):
    job_names = ["wordcount", "secondary-sort", "chain", "outputs", "map-only"]
    arguments = ",".join(job_names), "--json", "-files", "stop.txt", runner.input_url
    local_summaries, cluster_summaries = (
        runner.run_job(backend_name, *arguments, f"{runner.storage_url}/{backend_name}")[0].splitlines()
        for backend_name in ("local", backend)
    )
    for job_name, local_summary, cluster_summary in zip(job_names, local_summaries, cluster_summaries, strict=True):
        assert runner.read_output(f"{backend}/{job_name}") == runner.read_output(f"local/{job_name}"), job_name
        assert parse_counters(cluster_summary) == parse_counters(local_summary), job_name
        assert json.loads(cluster_summary)["steps"][0]["maps"] > 2, job_name
    counts = Counter(f"{word}." for line in runner.lines for word in line.split())
    assert runner.read_output(f"{backend}/wordcount")["part-r-00000"].decode() == "".join(
        f"{key}\t{counts[key]}\n" for key in sorted(counts)
    )
    output_entries = runner.file_system.list_directory(f"{runner.storage_url}/{backend}")
    assert sorted(entry.path.rpartition("/")[2] for entry in output_entries) == sorted(job_names)
    assert_no_temporary_files(runner)


@pytest.mark.parametrize("backend", ["local", *CLUSTERS])
def test_a_mapper_failure_reports_its_record_and_source_lines(runner, backend):
    _, stderr = runner.run_job(backend, "failing", runner.input_url, f"{runner.storage_url}/out", exit_code=1)
    offset = sum(len(line) + 1 for line in runner.lines[:7000])
    assert f"about to read {offset}\n" in stderr
    assert f"  file:   {runner.input_url}\n  offset: {offset}\n  record: 'w77 w77 fails'\n" in stderr
    assert "in fail_on_bad_line\n    yield line[:2], vocabulary.parse_amount(" in stderr
    assert f'File "{runner.driver_directory}/vocabulary.py", line 17, in parse_amount\n    return int(text)\n' in stderr
    assert not runner.file_system.stat(f"{runner.storage_url}/out")


@pytest.mark.parametrize("backend", CLUSTERS)
def test_records_from_memory_pass_through_a_chain_with_no_output(runner, backend):
    counts = Counter(f"w{number * number % 7}" for number in range(1000))
    conf = {"mapfold.scratch.dir": runner.shared_directory} if backend == "slurm" else {}
    assert json.loads(runner.run_job(backend, "in-memory", conf=conf)[0]) == sorted(
        [count, word] for word, count in counts.items()
    )
    assert_no_temporary_files(runner)


@pytest.mark.parametrize("backend", CLUSTERS)
def test_streaming_jobs_run_on_a_cluster(runner, backend):
    (runner.driver_directory / "upper.sh").write_text(
        "#!/bin/sh\necho reporter:counter:lines,maps,1 >&2\ncut -d' ' -f1 | tr w W\n"
    )
    stdout_by_backend = {}
    for backend_name in "local", backend:
        locations = ["-input", runner.input_url, "-output", f"{runner.storage_url}/{backend_name}"]
        arguments = ["-files", "upper.sh", *locations, *STREAMING_ARGUMENTS, "--json"]
        stdout_by_backend[backend_name], _ = runner.run_job(
            backend_name, "streaming", *arguments, program=("-m", "mapfold")
        )
    assert b" W1\t" in b"".join(runner.read_output(backend).values())
    assert (runner.read_output(backend), parse_counters(stdout_by_backend[backend])) == (
        runner.read_output("local"),
        parse_counters(stdout_by_backend["local"]),
    )


@pytest.mark.parametrize("backend", CLUSTERS)
def test_bad_records_reach_an_output_in_a_directory_that_all_nodes_mount(runner, backend):
    runner.run_job(
        backend,
        "failing",
        runner.input_url,
        f"file://{runner.shared_directory}/out",
        conf={"mapfold.bad.records.max": 1},
    )
    [bad_record_line] = [
        data
        for name, data in read_tree(str(runner.shared_directory / "out")).items()
        if name.startswith("_bad_records/")
    ]
    assert json.loads(bad_record_line)["record"] == "w77 w77 fails"


@pytest.mark.parametrize("backend", CLUSTERS)
def test_an_input_that_the_nodes_cannot_access_is_reported(runner, backend):
    _, stderr = runner.run_job(
        backend, "wordcount", f"file://{runner.driver_directory}/in.txt", f"{runner.storage_url}/out", exit_code=1
    )
    assert f"cannot access the input {runner.driver_directory}/in.txt. Store the data on hdfs://" in stderr


def test_an_output_that_the_nodes_cannot_access_is_reported(runner):
    _, stderr = runner.run_job(
        "ray", "wordcount", runner.input_url, f"file://{runner.driver_directory}/out", exit_code=1
    )
    assert "cannot access or write the output's" in stderr
    assert f", {runner.driver_directory}. Store the data on hdfs://" in stderr
    assert not (runner.driver_directory / "out").exists()


def test_nodes_access_s3_with_the_drivers_environment_variables(runner):
    directory = f"s3://mapfold/{runner.driver_directory.name}"
    file_system = get_file_system(directory, {})
    file_system.upload(runner.driver_directory / "in.txt", f"{directory}/in.txt")
    for backend_name in "local", "ray":
        runner.run_job(backend_name, "chain", f"{directory}/in.txt", f"{directory}/{backend_name}")
    assert len(read_tree(f"{directory}/ray")) == 3
    assert read_tree(f"{directory}/ray") == read_tree(f"{directory}/local")
    assert not [name for name in read_tree(directory) if ".mapfold" in name]


def test_a_table_on_the_driver_is_loaded_from_the_nodes(runner):
    conf = {"mapreduce.job.outputformat.class": "sql", "mapreduce.jdbc.output.table.name": "counts"}
    (runner.driver_directory / "out.db").touch()
    runner.run_job("ray", "wordcount", runner.input_url, f"sqlite:///{runner.driver_directory}/out.db", conf=conf)
    with closing(sqlite3.connect(runner.driver_directory / "out.db")) as database:
        loaded_counts = dict(database.execute("SELECT * FROM counts"))
    assert loaded_counts == Counter(f"{word}." for line in runner.lines for word in line.split())


def test_a_database_that_the_nodes_cannot_access_is_reported(runner):
    with closing(sqlite3.connect(runner.driver_directory / "in.db")) as database:
        database.executescript("CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES (1)")
    conf = {"mapreduce.job.inputformat.class": "sql", "mapreduce.jdbc.input.table.name": "t"}
    _, stderr = runner.run_job(
        "ray",
        "map-only",
        f"sqlite:///{runner.driver_directory}/in.db",
        f"{runner.storage_url}/out",
        conf=conf,
        exit_code=1,
    )
    assert f"cannot access the input {runner.driver_directory}/in.db. Store the data on" in stderr


def test_a_module_that_only_a_notebook_task_imports_is_shipped(runner):
    cell = """
import mapfold

def mapper(key, value):
    from tools.cleaning import normalize_word
    yield key, normalize_word(value)

job = mapfold.Job(mapper=mapper, reducers=0, conf={"mapreduce.framework.name": "ray"})
print(list(job.run(mapfold.Input(values=["a"])).read()))
"""
    for script in runner.driver_directory.glob("*.py"):
        script.unlink()
    assert runner.run_job("ray", "", program=("-c", cell))[0] == "[(0, 'a')]\n"


def test_a_task_that_prints_to_a_blocked_terminal_is_throttled(runner):
    driver = runner.start_driver(
        "ray", "flooding", runner.input_url, f"{runner.storage_url}/out", conf={"mapfold.workers": 1}
    )
    count_path = runner.shared_directory / "printed"
    wait_until(count_path.exists, "the first line")

    def has_output_stopped():
        previous_size = count_path.stat().st_size
        time.sleep(2)
        return count_path.stat().st_size == previous_size

    wait_until(has_output_stopped, "the task to wait", 40)
    driver.send_signal(signal.SIGINT)
    runner.wait_for_driver(driver, exit_code=130)


def test_a_worker_that_crashes_on_a_node_is_replaced(runner):
    stdout, _ = runner.run_job("ray", "crashing", runner.input_url, f"{runner.storage_url}/out", "--json")
    assert json.loads(stdout)["steps"][0]["failed_attempts"] == 1
    assert parse_counters(stdout)[0]["MAP_INPUT_RECORDS"] == len(runner.lines)


def start_paused_job(runner, backend, pause_point, **options):
    """Start a job on `backend`, and return its driver once a task has paused at `pause_point`."""
    (runner.shared_directory / f"hold-{pause_point}").touch()
    conf = {"mapreduce.map.speculative": False, "mapreduce.reduce.speculative": False, **options.pop("conf", {})}
    driver = runner.start_driver(
        backend, "paused", runner.input_url, f"{runner.storage_url}/{backend}", "--json", conf=conf, **options
    )
    wait_until(
        lambda: (runner.shared_directory / f"at-{pause_point}").exists() or driver.poll() is not None, pause_point
    )
    return driver


@pytest.mark.parametrize("pause_point", ["m-00003", "reduce"])
def test_losing_ray_nodes_in_either_phase_does_not_change_the_output(runner, pause_point):
    from cluster_nodes import kill_node
    from cluster_ray import add_worker_node, list_worker_nodes

    expected_stdout, _ = runner.run_job("local", "paused", runner.input_url, f"{runner.storage_url}/local", "--json")
    driver = start_paused_job(runner, "ray", pause_point)
    for node in list_worker_nodes():  # Both, so that a running attempt and finished maps are certainly lost.
        kill_node(node)
    (runner.shared_directory / f"hold-{pause_point}").unlink()
    for _ in range(2):
        add_worker_node()
    stdout, _ = runner.wait_for_driver(driver)
    assert (runner.read_output("ray"), parse_counters(stdout)) == (
        runner.read_output("local"),
        parse_counters(expected_stdout),
    )
    assert json.loads(stdout)["steps"][0]["failed_attempts"] >= 2


def test_losing_a_container_and_the_shuffle_on_hdfs_does_not_change_the_output(runner):
    expected_stdout, _ = runner.run_job("local", "paused", runner.input_url, f"{runner.storage_url}/local", "--json")
    driver = start_paused_job(runner, "yarn", "reduce")
    shuffle_entry, staging_entry = sorted(runner.file_system.list_directory(f"{runner.storage_url}/staging"))
    [job_entry] = runner.file_system.list_directory(shuffle_entry.path)
    for entry in runner.file_system.list_directory(job_entry.path):
        if entry.length > 200_000:
            runner.file_system.delete_file(entry.path)
    for process in psutil.process_iter(["cmdline"]):  # Only this job's containers name its staging directory.
        if (
            any(staging_entry.path in argument for argument in process.info["cmdline"] or ())
            and "-c" in process.info["cmdline"]
        ):
            process.kill()
    (runner.shared_directory / "hold-reduce").unlink()
    stdout, _ = runner.wait_for_driver(driver)
    assert (runner.read_output("yarn"), parse_counters(stdout)) == (
        runner.read_output("local"),
        parse_counters(expected_stdout),
    )
    assert json.loads(stdout)["steps"][0]["failed_attempts"] >= 2


@pytest.mark.parametrize("backend", CLUSTERS)
def test_ctrl_c_kills_the_job_on_the_cluster(runner, backend):
    driver = start_paused_job(runner, backend, "m-00001")
    driver.send_signal(signal.SIGINT)
    _, stderr = runner.wait_for_driver(driver, exit_code=130)
    assert not runner.file_system.stat(f"{runner.storage_url}/{backend}")
    assert_no_temporary_files(runner)
    if backend == "yarn":
        assert fetch_application(stderr)["state"] == "KILLED"


@pytest.mark.parametrize("backend", ["slurm", "yarn"])
def test_a_resumed_run_reuses_the_maps_whose_output_is_in_shared_storage(runner, backend):
    conf = {"mapreduce.input.fileinputformat.split.maxsize": 40_000, "mapreduce.job.reduces": 8}  # Maps are merged.
    arguments = "paused", runner.input_url
    expected_stdout, _ = runner.run_job("local", *arguments, f"{runner.storage_url}/local", "--json", conf=conf)
    driver = start_paused_job(runner, backend, "reduce", conf=conf)
    driver.terminate()
    runner.wait_for_driver(driver, exit_code=143)
    (runner.shared_directory / "hold-reduce").unlink()
    stdout, _ = runner.run_job(backend, *arguments, f"{runner.storage_url}/{backend}", "--json", "--resume", conf=conf)
    [step] = json.loads(stdout)["steps"]
    assert (step["reused_maps"], step["failed_attempts"]) == (step["maps"], 0)
    assert (runner.read_output(backend), parse_counters(stdout)) == (
        runner.read_output("local"),
        parse_counters(expected_stdout),
    )
    assert_no_temporary_files(runner)


def test_a_killed_driver_leaves_no_files_on_ray_nodes_and_its_chain_resumes(runner):
    driver = start_paused_job(runner, "ray", "reduce")
    driver.kill()
    driver.communicate()
    wait_until(
        lambda: not [path for path in runner.list_temporary_files() if "ray-worker" in str(path)],
        "the deletion of the nodes' directories",
        30,
    )
    (runner.shared_directory / "hold-reduce").unlink()
    for backend in "local", "ray":
        runner.run_job(backend, "paused", runner.input_url, f"{runner.storage_url}/{backend}", "--resume")
    assert runner.read_output("ray") == runner.read_output("local")
    assert_no_temporary_files(runner)


def test_yarn_receives_the_queue_name_memory_and_shipped_environment(runner):
    (runner.driver_directory / "python").write_text(
        f'#!/bin/sh\ntouch {runner.shared_directory}/shipped\nexec {sys.executable} "$@"\n'
    )
    (runner.driver_directory / "python").chmod(0o755)
    with tarfile.open(runner.driver_directory / "env.tar.gz", "w:gz") as archive:
        archive.add(runner.driver_directory / "python", "bin/python")
    conf = {
        "mapreduce.job.queuename": "batch",
        "mapreduce.job.name": "tides <&> 'of' $HOME",
        "mapreduce.map.memory.mb": 1024,
        "mapfold.workers": 2,
        "mapfold.yarn.environment": "env.tar.gz",
    }
    driver = start_paused_job(runner, "yarn", "reduce", conf=conf)
    submission_line = next(line for line in driver.stderr if "Submitted" in line)
    wait_until(lambda: fetch_application(submission_line)["runningContainers"] == 3, "both containers")
    status = fetch_application(submission_line)
    (runner.shared_directory / "hold-reduce").unlink()
    runner.wait_for_driver(driver)
    assert (status["queue"], status["name"]) == ("root.batch", conf["mapreduce.job.name"])
    assert status["allocatedMB"] == 1536 + 2 * 1024
    assert (runner.shared_directory / "shipped").exists()
    wait_until(lambda: fetch_application(submission_line)["finalStatus"] != "UNDEFINED", "the final status")
    assert fetch_application(submission_line)["finalStatus"] == "SUCCEEDED"


@pytest.mark.parametrize(
    ("conf", "message"),
    [
        (
            {"mapfold.yarn.python": "/no/such/python"},
            "on a YARN node, /no/such/python is missing. Set mapfold.yarn.python",
        ),
        ({"mapreduce.job.queuename": "nightly"}, "unknown queue: nightly"),
        ({"mapreduce.map.memory.mb": 100_000, "mapfold.workers": 1}, "more than the supported max container"),
    ],
)
def test_a_yarn_launch_failure_is_reported(runner, conf, message):
    _, stderr = runner.run_job(
        "yarn", "wordcount", runner.input_url, f"{runner.storage_url}/out", conf=conf, exit_code=1
    )
    assert message in stderr
    assert not runner.file_system.list_directory(f"{runner.storage_url}/staging")


def test_the_containers_are_as_large_as_a_later_step_requires(runner):
    script = """
from mapfold import Input, Job

yarn = {"mapreduce.framework.name": "yarn"}
Job(conf=yarn).then(Job(conf=yarn | {"mapreduce.reduce.memory.mb": 100_000})).run(Input(values=[1]))
"""
    assert "more than the supported max container" in runner.run_job("yarn", "", program=("-c", script), exit_code=1)[1]


def test_an_existing_output_is_rejected_before_submission_to_yarn(runner):
    _, stderr = runner.run_job("yarn", "wordcount", runner.input_url, runner.storage_url, exit_code=1)
    assert "already exists" in stderr
    assert "Submitted" not in stderr
