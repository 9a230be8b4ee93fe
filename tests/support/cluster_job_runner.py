"""Run tests/data/cluster_jobs from a directory that no node can access, on the clusters of tests/infra/clusters.py."""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from cluster_ray import list_worker_nodes
from commit_assertions import read_tree
from mapfold.fs.registry import get_file_system
from repository_paths import DATA_DIRECTORY

SPLIT_BYTES = 100_000


def wait_until(condition, description, timeout_s=120):
    """Return the first true result of `condition`, or fail with `description` after `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    while True:
        result = condition()
        if result:
            return result
        assert time.monotonic() < deadline, f"timed out waiting for {description}"
        time.sleep(0.05)


def fetch_application(stderr):
    """Return the ResourceManager's status of the application whose id is in a driver's `stderr`."""
    application_id = stderr.partition("Submitted to YARN as ")[2].split()[0]
    with urllib.request.urlopen(f"http://localhost:8088/ws/v1/cluster/apps/{application_id}") as response:
        return json.load(response)["app"]


class ClusterJobRunner:
    """Runs jobs in per-test directories: `driver_directory`, `shared_directory` (on all nodes) and `storage_url`.

    `storage_url` is on HDFS if `uses_hdfs`, or else in `shared_directory`.
    """

    def __init__(self, uses_hdfs=True):
        self.driver_directory = Path(tempfile.mkdtemp(dir=os.environ["MAPFOLD_TEST_PRIVATE"]))
        self.shared_directory = Path(tempfile.mkdtemp(dir=os.environ["MAPFOLD_TEST_SHARED"]))
        self.storage_url = str(self.shared_directory / "storage")
        self.variables = {"TMPDIR": self.driver_directory / "scratch"}
        if uses_hdfs:
            self.storage_url = f"{os.environ['MAPFOLD_TEST_HDFS']}/tests/{self.driver_directory.name}"
            self.variables["HADOOP_CONF_DIR"] = os.environ["MAPFOLD_TEST_HADOOP_CONF"]
        self.drivers = []
        self.file_system = get_file_system(self.storage_url, {})
        shutil.copytree(DATA_DIRECTORY / "cluster_jobs", self.driver_directory, dirs_exist_ok=True)
        (self.driver_directory / "stop.txt").write_text("w1. w2.")
        (self.driver_directory / "scratch").mkdir()
        rng = random.Random(6)
        lines = [" ".join(f"w{int(rng.paretovariate(0.6))}" for _ in range(rng.randint(1, 20))) for _ in range(10_000)]
        self.lines = [*lines[:7000], "w77 w77 fails", *lines[7000:]]
        (self.driver_directory / "in.txt").write_text("\n".join(self.lines) + "\n")
        self.input_url = f"{self.storage_url}/in.txt"
        self.file_system.upload(self.driver_directory / "in.txt", self.input_url)

    def build_command(self, backend, *arguments, conf=None, program=("jobs.py",)):
        """Return the command of `program` on `backend`. The settings in `conf` follow the first of `arguments`."""
        settings = {
            "mapreduce.framework.name": backend,
            "mapreduce.input.fileinputformat.split.maxsize": SPLIT_BYTES,
            "mapfold.yarn.staging.dir": f"{self.storage_url}/staging",
            "test.signals": self.shared_directory,
            **(conf or {}),
        }
        options = [f"-D{name}={value}" for name, value in settings.items()]
        return [sys.executable, *program, arguments[0], *options, *map(str, arguments[1:])]

    def start_driver(self, *args, **options):
        """Start the command of `build_command`, which receives `args` and `options`."""
        driver = subprocess.Popen(
            self.build_command(*args, **options),
            cwd=self.driver_directory,
            env=os.environ | self.variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.drivers.append(driver)
        return driver

    def close(self):
        """Terminate the drivers, since a driver left running by a failed test would occupy the cluster."""
        for driver in self.drivers:
            driver.terminate()
            driver.wait()

    def run_job(self, *args, exit_code=0, **options):
        return self.wait_for_driver(self.start_driver(*args, **options), exit_code)

    def wait_for_driver(self, driver, exit_code=0):
        """Assert that `driver` exits with `exit_code`, and return its stdout and stderr."""
        stdout, stderr = driver.communicate(timeout=200)
        assert driver.returncode == exit_code, stderr
        return stdout, stderr

    def read_output(self, name):
        return read_tree(f"{self.storage_url}/{name}")

    def list_temporary_files(self):
        """Return Mapfold's temporary paths on HDFS, on the driver and on the live nodes."""
        node_paths = Path(os.environ["MAPFOLD_TEST_NODES"]).glob("*/tmp/.mapfold*")
        paths = [path for path in node_paths if path.parts[-3] in list_worker_nodes()]
        staging_directory = f"{self.storage_url}/staging"
        if self.file_system.stat(staging_directory):
            paths += self.file_system.list_directory(staging_directory)
        paths += [entry for entry in self.file_system.list_directory(self.storage_url) if "/.mapfold" in entry.path]
        return [
            *paths,
            *(self.driver_directory / "scratch").glob("*mapfold*"),
            *self.shared_directory.glob(".mapfold*"),
        ]
