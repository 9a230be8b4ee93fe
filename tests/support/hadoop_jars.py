"""Hadoop jars, which Maven downloads into ~/.cache/mapfold on first use."""

import fcntl
import hashlib
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

_DEPENDENCY = (
    "<dependency><groupId>org.apache.hadoop</groupId><artifactId>{}</artifactId><version>{}</version>{}</dependency>"
)
_EXCLUDE_DEPENDENCIES = "<exclusions><exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion></exclusions>"
_POM = (
    "<project><modelVersion>4.0.0</modelVersion>"
    "<groupId>mapfold</groupId><artifactId>hadoop</artifactId><version>1</version><dependencies>"
    + _DEPENDENCY.format("hadoop-minicluster", "3.5.0", "")
    # Version 3.5.0 of these two does not resolve. They run on its libraries.
    + _DEPENDENCY.format("hadoop-streaming", "3.4.2", _EXCLUDE_DEPENDENCIES)
    + _DEPENDENCY.format("hadoop-mapreduce-examples", "3.4.2", _EXCLUDE_DEPENDENCIES)
    + "</dependencies></project>"
)


def get_classpath():
    """Return the path of every jar, for `java -cp`."""
    return str(_get_jar_directory() / "*")


def find_jar(name):
    """Return the path of the jar `name`, such as `hadoop-streaming`."""
    (path,) = _get_jar_directory().glob(f"{name}-[0-9]*[0-9].jar")
    return path


@cache
def _get_jar_directory():
    directory = Path.home() / f".cache/mapfold/hadoop-{hashlib.sha256(_POM.encode()).hexdigest()[:12]}"
    directory.parent.mkdir(parents=True, exist_ok=True)
    with open(directory.parent / "hadoop.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not directory.exists():
            _fetch_jars(directory)
    return directory


def _fetch_jars(directory):
    if not shutil.which("mvn"):
        raise FileNotFoundError("Hadoop's jars need Maven (`mvn`) and JDK 25 or later on PATH")
    with tempfile.TemporaryDirectory(dir=directory.parent) as work_directory:
        Path(work_directory, "pom.xml").write_text(_POM)
        argv = ["mvn", "-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=jars"]
        subprocess.run(argv, cwd=work_directory, check=True)
        Path(work_directory, "jars").rename(directory)
