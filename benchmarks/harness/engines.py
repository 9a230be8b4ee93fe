"""Build the command with which each engine runs a workload."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from harness.inputs import BENCHMARK_DIRECTORY, CACHE_DIRECTORY
from harness.release import install_release
from harness.workloads import COOKBOOK_WORKLOADS, PIPELINE_WORKLOADS, TYPICAL_WORKLOADS, WORKLOADS

NO_JIT_SUFFIX = "-nojit"
COLD_CACHE_SUFFIX = "-cold"
MAPFOLD_ENGINES = tuple(
    engine + suffix for engine in ("plain", "bundled") for suffix in ("", NO_JIT_SUFFIX, COLD_CACHE_SUFFIX)
)
RELEASE_ENGINES = "release", "release-bundled"
BASELINES = *RELEASE_ENGINES, "job", "hadoop", "pyspark", "duckdb", "polars"
_SCRIPT_DIRECTORY = BENCHMARK_DIRECTORY / "engines"
_PIPELINE_SCRIPTS = {"pyspark": "spark_pipelines.py", "duckdb": "duckdb_joins.py"}


def build_command(engine: str, workload_name: str, inputs: list) -> list:
    """Return the command with which `engine` runs `workload_name` on `inputs`, without its output directory."""
    baseline_name = WORKLOADS[workload_name].baseline_workload or workload_name
    if engine in MAPFOLD_ENGINES + RELEASE_ENGINES:
        python_path = install_release() if engine in RELEASE_ENGINES else Path(sys.executable)
        options = ["-Dmapfold.jit=off"] if engine.endswith(NO_JIT_SUFFIX) else []
        if "bundled" in engine:
            return [python_path.with_name("mapfold"), baseline_name, *inputs, *options]
        script, *arguments = WORKLOADS[workload_name].script or (_SCRIPT_DIRECTORY / "mapfold_jobs.py", workload_name)
        return [python_path, BENCHMARK_DIRECTORY.parent / script, *arguments, *inputs, *options]
    if engine == "job":
        return [sys.executable, _SCRIPT_DIRECTORY / "mapfold_jobs.py", baseline_name, *inputs]
    if workload_name in PIPELINE_WORKLOADS and engine in _PIPELINE_SCRIPTS:
        return [sys.executable, _SCRIPT_DIRECTORY / _PIPELINE_SCRIPTS[engine], baseline_name, *inputs]
    if engine == "hadoop":
        classpath = _compile_hadoop_jobs()
        return ["java", "-Xmx6g", "-XX:+UseParallelGC", "-cp", classpath, "HadoopJobs", baseline_name, *inputs]
    if engine != "pyspark":
        return [sys.executable, _SCRIPT_DIRECTORY / "duckdb_polars_jobs.py", engine, baseline_name, *inputs]
    if workload_name in TYPICAL_WORKLOADS:
        return [sys.executable, _SCRIPT_DIRECTORY / "typical_jobs.py", engine, baseline_name, *inputs]
    script = "spark_examples.py" if workload_name in COOKBOOK_WORKLOADS else "spark_jobs.py"
    return [sys.executable, _SCRIPT_DIRECTORY / script, baseline_name, *inputs]


def _compile_hadoop_jobs() -> str:
    """Compile HadoopJobs.java against PySpark's jars, and return the class path for running HadoopJobs."""
    jars = Path(find_spec("pyspark").origin).with_name("jars")
    required_jars = [jar for name in ("hadoop-client-*", "slf4j-api*", "jcl-over*") for jar in jars.glob(name)]
    classpath = os.pathsep.join(map(str, [*required_jars, CACHE_DIRECTORY]))
    subprocess.run(
        ["javac", "-cp", classpath, "-d", CACHE_DIRECTORY, _SCRIPT_DIRECTORY / "HadoopJobs.java"], check=True
    )
    return classpath
