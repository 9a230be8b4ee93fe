"""The YARN application that allocates a run's containers, controlled through Hadoop's command line."""

import os
import re
import shutil
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, cast
from xml.etree import ElementTree

from mapfold.backends.local.process_tree import kill_tree
from mapfold.backends.yarn.launcher import HDFS_CLIENT_PREFIXES
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.history.orphans import create_temporary_directory

# The settings that configure the application and not the data. Hadoop reads the site files itself.
_FORWARDED_PREFIXES = (
    *(*HDFS_CLIENT_PREFIXES, "fs.defaultFS", "fs.viewfs.", "yarn."),
    *("mapreduce.application.", "mapreduce.am.", "mapreduce.map.env"),
    *(f"mapreduce.job.{name}" for name in ("queuename", "priority", "tags", "acl-", "node-label", "hdfs-servers")),
)
_LAUNCHER_JOB_PROPERTIES = {
    "mapreduce.framework.name": "yarn",
    "mapreduce.input.lineinputformat.linespermap": 1,
    "stream.map.input.ignoreKey": "true",
    "mapreduce.job.reduces": 0,
    "mapreduce.job.ubertask.enable": "false",
    "mapreduce.map.speculative": "false",
    "mapreduce.map.failures.maxpercent": 99,  # Mapfold counts failures per task, not per container.
    "mapreduce.map.java.opts": "-Xmx96m -XX:+UseSerialGC -XX:TieredStopAtLevel=1",
    "mapreduce.task.timeout": 600_000,
    # With these two, Hadoop's commit succeeds even if its empty output was deleted with the staging directory.
    "mapreduce.fileoutputcommitter.algorithm.version": 2,
    "mapreduce.fileoutputcommitter.marksuccessfuljobs": "false",
    "mapreduce.client.output.filter": "FAILED",
    "mapreduce.client.progressmonitor.pollinterval": 250,
}
_JAVA_OPTIONS = "-XX:TieredStopAtLevel=1"  # These JVMs do too little work to repay the optimizing compiler.
# These apply unless the cluster or the user sets them.
_DEFAULT_JOB_PROPERTIES = {
    # The client often has to repeat the close of a job file, by default after 400 ms. The total wait is about the same.
    "dfs.client.block.write.locateFollowingBlock.initial.delay.ms": 12,
    "dfs.client.block.write.locateFollowingBlock.retries": 10,
    # The first container waits for two heartbeats, by default of 1 s.
    "yarn.app.mapreduce.am.scheduler.heartbeat.interval-ms": 200,
    "yarn.app.mapreduce.am.command-opts": f"-Xmx1024m {_JAVA_OPTIONS}",
}
_SUBMISSION_PATTERN = re.compile(r"Submitted application (application_[0-9_]+)")
_CONTAINER_EXIT_PATTERN = re.compile(r"Task Id : (attempt_\w+), Status : (\w+)")
_LOG_PREFIX_PATTERN = re.compile(r"[0-9][-0-9/ :,.T]+ (INFO|WARN|ERROR) +\S+ ")
_IGNORED_LINE_PREFIXES = "packageJobJar:", "Streaming Command Failed"
_SUBMIT_TIMEOUT_S = 60
_COMMAND_TIMEOUT_S = 60


def find_hadoop_program(name: str) -> str:
    """Return the path of the Hadoop command `name`, from $HADOOP_HOME/bin or else from PATH."""
    hadoop_home = os.environ.get("HADOOP_HOME")
    program_path = shutil.which(name, path=os.path.join(hadoop_home, "bin")) if hadoop_home else None
    program_path = program_path or shutil.which(name)
    if not program_path:
        raise FileNotFoundError(
            f"a job is submitted to YARN with Hadoop's `{name}` command, which is neither on PATH nor in "
            f"$HADOOP_HOME/bin. Run the job on a machine with Hadoop, or set {settings.FRAMEWORK.name}=local"
        )
    return program_path


class YarnApplication:
    """A Streaming job in which each map task runs one line of the file `launcher_path` with `sh`.

    The callbacks run on another thread. `on_container_exit` receives a container's name, once for each line of its
    diagnostics. `on_exit` receives the reason that the application ended, and whether it succeeded.
    """

    def __init__(
        self,
        conf: Configuration,
        properties: Mapping[str, object],
        launcher_path: str,
        archive: str | None,
        on_submit: Callable[[str], None],
        on_container_exit: Callable[[str, str], None],
        on_exit: Callable[[str, bool], None],
    ) -> None:
        self.id: str | None = None
        self._on_submit = on_submit
        self._on_container_exit = on_container_exit
        self._on_exit = on_exit
        self._submission_end_event = threading.Event()  # Set when the submission succeeds or fails.
        self._conf_directory = create_temporary_directory("yarn")
        default_properties = {name: value for name, value in _DEFAULT_JOB_PROPERTIES.items() if name not in conf}
        self._conf_options = _save_client_settings(
            self._conf_directory.name, conf, {**default_properties, **_LAUNCHER_JOB_PROPERTIES, **properties}
        )
        archive_options = ["-archives", archive] if archive else []
        self._client = _start_hadoop_command(
            *(find_hadoop_program("mapred"), "streaming", *self._conf_options, *archive_options),
            *("-input", launcher_path, "-inputformat", "org.apache.hadoop.mapred.lib.NLineInputFormat"),
            *("-mapper", "sh"),
            *("-output", f"{launcher_path}-output", "-outputformat", "org.apache.hadoop.mapred.lib.NullOutputFormat"),
        )
        self._reader_thread = threading.Thread(target=self._parse_client_output, name="mapfold-yarn", daemon=True)
        self._reader_thread.start()

    def wait(self, timeout_s: float) -> bool:
        """Wait up to `timeout_s` for the application to end, and return whether the application has ended."""
        self._reader_thread.join(timeout_s)
        return not self._reader_thread.is_alive()

    def kill(self) -> bool:
        """Kill the application, and return whether its termination is confirmed."""
        self._submission_end_event.wait(_SUBMIT_TIMEOUT_S)
        if self.id is None or self.wait(0):
            return self.wait(0)
        with suppress(OSError):
            _run_yarn_command("application", *self._conf_options, "-kill", self.id)
            return True
        return False

    def close(self) -> None:
        """Kill the client process. The application continues to run."""
        if self._client.poll() is None:
            kill_tree(self._client.pid)
        self._reader_thread.join()
        self._conf_directory.cleanup()

    def _parse_client_output(self) -> None:
        """Read the output of Hadoop's client until the client exits, and invoke the callbacks."""
        exited_container_name = None
        error_lines: deque[str] = deque(maxlen=10)
        with self._client:
            for line in map(str.rstrip, cast(IO[str], self._client.stdout)):
                submission_match = _SUBMISSION_PATTERN.search(line)
                exit_match = _CONTAINER_EXIT_PATTERN.search(line)
                if submission_match:
                    self.id = submission_match[1]
                    self._submission_end_event.set()
                    self._on_submit(self.id)
                elif exit_match:
                    exited_container_name = exit_match[1]
                    self._on_container_exit(exited_container_name, exit_match[2].lower())
                elif exited_container_name and not _LOG_PREFIX_PATTERN.match(line):
                    self._on_container_exit(exited_container_name, line)
                else:
                    exited_container_name = None
                    error_line = _parse_error_line(line)
                    if error_line is not None:
                        error_lines.append(error_line)
        self._submission_end_event.set()
        summary = f"{self.id} has ended" if self.id else "YARN did not accept the job"
        self._on_exit("\n  ".join([summary, *error_lines]), self._client.returncode == 0)


def list_nodes(conf: Configuration) -> str:
    """Return the output of `yarn node -list -showDetails` for the cluster in `conf`."""
    with create_temporary_directory("yarn") as directory:
        return _run_yarn_command("node", *_save_client_settings(directory, conf, {}), "-list", "-showDetails")


def _run_yarn_command(*arguments: str) -> str:
    """Return the output of `yarn` with `arguments`. Raise `OSError` if the command fails or times out."""
    with _start_hadoop_command(find_hadoop_program("yarn"), *arguments) as process:
        try:
            output, _ = process.communicate(timeout=_COMMAND_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            kill_tree(process.pid)
            raise TimeoutError(f"`yarn {arguments[0]}` did not finish in {_COMMAND_TIMEOUT_S} s") from None
    if process.returncode:
        error_lines = filter(None, map(_parse_error_line, output.splitlines()))
        raise OSError(f"`yarn {arguments[0]}` failed: {next(error_lines, f'exit code {process.returncode}')}")
    return output


def _save_client_settings(directory: str, conf: Configuration, properties: Mapping[str, object]) -> list[str]:
    """Write `properties` and the cluster settings of `conf` to `directory`, and return the options that load them."""
    forwarded_properties = {
        name: conf[name] for name in conf if name.startswith(_FORWARDED_PREFIXES) and not conf.is_from_site(name)
    }
    path = Path(directory, "application.xml")
    _write_xml_configuration(path, {**forwarded_properties, **properties})
    return ["-conf", str(path)]


def _parse_error_line(line: str) -> str | None:
    """Return the client's output `line` without its log prefix, or None if `line` cannot explain a failure."""
    # An indented line is a Java stack frame or a counter.
    if not line[:1].strip() or line.startswith(_IGNORED_LINE_PREFIXES):
        return None
    log_prefix = _LOG_PREFIX_PATTERN.match(line)
    if log_prefix is None:
        return line
    if log_prefix[1] == "ERROR" or "failed with state" in line:
        return line[log_prefix.end() :]
    return None


def _start_hadoop_command(*argv: str) -> subprocess.Popen[str]:
    java_options = f"{_JAVA_OPTIONS} {os.environ.get('HADOOP_CLIENT_OPTS', '')}"
    return subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | {"HADOOP_ROOT_LOGGER": "INFO,console", "HADOOP_CLIENT_OPTS": java_options},
        errors="replace",
        start_new_session=True,  # The client must survive Ctrl-C to report the id of the application to kill.
    )


def _write_xml_configuration(path: Path, properties: Mapping[str, object]) -> None:
    """Write `properties` to `path` as a Hadoop XML file. Control characters, which XML forbids, become spaces."""
    root = ElementTree.Element("configuration")
    for name, value in properties.items():
        entry = ElementTree.SubElement(root, "property")
        ElementTree.SubElement(entry, "name").text = name
        ElementTree.SubElement(entry, "value").text = re.sub(r"[\x00-\x1f]", " ", str(value))
    ElementTree.ElementTree(root).write(path, "utf-8", xml_declaration=True)
