"""The Hadoop cluster of tests/infra/clusters.py: two nodes, which hold an ApplicationMaster and two tasks."""

import os
import shlex
import shutil
import subprocess
import zipfile
from pathlib import Path
from xml.sax.saxutils import escape

from cluster_nodes import start_node
from hadoop_jars import find_jar, get_classpath

HDFS = "hdfs://localhost:8020"
_FAST_START_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData"
_ADD_OPENS_OPTION = "--add-opens=java.base/java.lang=ALL-UNNAMED"

_LOG4J_PROPERTIES = """\
hadoop.root.logger=INFO,console
log4j.rootLogger=${hadoop.root.logger}
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.target=System.err
log4j.appender.console.layout=org.apache.log4j.PatternLayout
log4j.appender.console.layout.ConversionPattern=%d{ISO8601} %p %c{2}: %m%n
log4j.logger.org.apache.hadoop.hdfs.server.namenode.FSNamesystem.audit=WARN
"""

# Maven has none of Hadoop's scripts. These run the same classes.
_SCRIPT_TEMPLATE = """\
#!/bin/sh
command=$1
shift
case $command in
{cases}
  *) echo "ERROR: $command is not COMMAND nor fully qualified CLASSNAME." >&2; exit 1 ;;
esac
exec {java} {options} $HADOOP_CLIENT_OPTS -cp "{jars}/*:${{HADOOP_CONF_DIR:-{conf}}}" "$@"
"""


def start_hadoop_cluster(root_directory):
    """Configure and start the daemons in `root_directory`, and return a function that waits until they are ready."""
    os.environ.update(MAPFOLD_TEST_HADOOP_CONF=str(root_directory / "hadoop/conf"), MAPFOLD_TEST_HDFS=HDFS)
    os.environ["PATH"] = f"{root_directory / 'hadoop/bin'}:{os.environ['PATH']}"
    node_overrides = [_build_node_properties(0, "localhost", 4096), _build_node_properties(1, "127.0.0.2", 2048)]
    return start_daemons(root_directory, "hadoop", {}, node_overrides=node_overrides, shares_classes=True)


def start_daemons(root_directory, name, site_overrides, java_options=(), node_overrides=({},), shares_classes=False):
    """Install Hadoop in the directory `name` of `root_directory`, start it, and return a function that waits for it.

    `site_overrides` has properties by site file. Every JVM of the cluster receives `java_options`. There is a
    DataNode and a NodeManager for each set of properties in `node_overrides`. With `shares_classes`, clients and
    containers load their classes from an archive, which saves a fifth of a short JVM's CPU time.
    """
    home_directory = root_directory / name
    conf_directory = home_directory / "conf"
    jar_directory = home_directory / "jars"
    for directory in conf_directory, jar_directory, home_directory / "bin":
        directory.mkdir(parents=True)
    for path in Path(get_classpath()).parent.iterdir():
        # The jars of Hadoop's tests contain their own site files. A cluster has no tools on its class path.
        if not path.name.endswith("-tests.jar") and not path.name.endswith("-3.4.2.jar"):
            (jar_directory / path.name).symlink_to(path)
    log_settings_path = conf_directory / "log4j.properties"
    log_settings_path.write_text(_LOG4J_PROPERTIES)
    class_path = f"{conf_directory},{jar_directory}/*"
    archive_path = home_directory / "classes.jsa"
    archive_options = [f"-XX:SharedArchiveFile={archive_path}"] if shares_classes else []
    # A class path must begin with the jars of the archive.
    container_options = [*java_options, *archive_options, f"-cp {jar_directory}/*:$CLASSPATH"]
    site_properties = _build_site_properties(root_directory / "tmp", class_path, container_options)
    for site in site_properties | site_overrides:
        _write_site_file(conf_directory / f"{site}.xml", site_properties.get(site, {}) | site_overrides.get(site, {}))
    node_file_names = [f"node-{index}.xml" for index in range(len(node_overrides))]
    for file_name, properties in zip(node_file_names, node_overrides, strict=True):
        _write_site_file(conf_directory / file_name, properties)

    java_path = Path(shutil.which("java")).resolve()
    options = [*_FAST_START_OPTIONS.split(), _ADD_OPENS_OPTION, *java_options]
    client_options = " ".join([*options, *archive_options, f"-Dlog4j.configuration=file:{log_settings_path}"])
    for script_name, commands in _get_main_classes().items():
        cases = "\n".join(f'  {command}) set -- {main_class} "$@" ;;' for command, main_class in commands.items())
        script_path = home_directory / "bin" / script_name
        script_path.write_text(
            _SCRIPT_TEMPLATE.format(
                cases=cases, java=java_path, options=client_options, conf=conf_directory, jars=jar_directory
            )
        )
        script_path.chmod(0o755)

    for variable in [variable for variable in os.environ if variable.startswith(("HADOOP_", "YARN_"))]:
        del os.environ[variable]  # Tests must not reach the user's own cluster.
    for daemon in "hdfs", "datanode":  # The daemons require these web directories, which their jars lack.
        (home_directory / "pages/webapps" / daemon).mkdir(parents=True)
    argv = [java_path, *options, "-Xms512m", "-Xmx2g", f"-Djava.io.tmpdir={root_directory / 'tmp'}"]
    argv += ["-cp", f"{conf_directory}:{jar_directory}/*:{home_directory / 'pages'}"]
    class_list_path = home_directory / "classes.txt"
    argv.append(f"-XX:DumpLoadedClassList={class_list_path}")
    argv += [Path(__file__).resolve().with_name("Daemons.java"), *node_file_names]
    wait_for_daemons = start_node(name, argv, {"JAVA_HOME": str(java_path.parents[1])}, "Hadoop is ready")

    def wait_for_cluster():
        wait_for_daemons()
        if shares_classes:
            _create_class_archive([java_path, *options], jar_directory, class_list_path, archive_path)

    return wait_for_cluster


def _create_class_archive(java_argv, jar_directory, class_list_path, archive_path):
    """Archive the classes in the daemons' `class_list_path`, and those of MapReduce, which the daemons do not load."""
    class_lines = class_list_path.read_text().splitlines()[:-1]  # The daemons may be writing the last line.
    class_names = [line.split()[0] for line in class_lines if line[0] not in "#@" and " source: " not in line]
    for jar_path in jar_directory.glob("hadoop-mapreduce-client-*"):
        with zipfile.ZipFile(jar_path) as jar:
            class_names += [name.removesuffix(".class") for name in jar.namelist() if name.endswith(".class")]
    names_path = archive_path.with_suffix(".list")
    names_path.write_text("".join(f"{name}\n" for name in dict.fromkeys(class_names)))
    dump_options = ["-Xshare:dump", f"-XX:SharedClassListFile={names_path}", f"-XX:SharedArchiveFile={archive_path}"]
    subprocess.run([*java_argv, *dump_options, "-cp", f"{jar_directory}/*"], stdout=subprocess.DEVNULL, check=True)


def _build_node_properties(index, host, memory_mb):
    """Return the properties of the node `index`, which has the name `host` and `memory_mb` for containers."""
    directory = f"${{hadoop.tmp.dir}}/node-{index}"
    return {
        "dfs.datanode.hostname": host,
        "dfs.datanode.data.dir": f"file://{directory}/data",
        **{f"dfs.datanode.{kind}address": "localhost:0" for kind in ("", "http.", "ipc.")},
        "yarn.nodemanager.hostname": host,
        "yarn.nodemanager.local-dirs": f"{directory}/local",
        "yarn.nodemanager.log-dirs": f"{directory}/logs",
        "yarn.nodemanager.resource.memory-mb": memory_mb,
        "yarn.nodemanager.resource.cpu-vcores": 2,
        "mapreduce.shuffle.port": 13562 + index,
    }


def _write_site_file(path, properties):
    lines = [
        f"<property><name>{name}</name><value>{escape(str(value))}</value></property>\n"
        for name, value in properties.items()
    ]
    path.write_text(f"<configuration>\n{''.join(lines)}</configuration>\n")


def _get_main_classes():
    """Return the main class and arguments of each subcommand of `mapred` and `yarn`."""
    return {
        "mapred": {
            "streaming": f"org.apache.hadoop.util.RunJar {shlex.quote(str(find_jar('hadoop-streaming')))}",
            "job": "org.apache.hadoop.mapred.JobClient",
        },
        "yarn": {
            "application": "org.apache.hadoop.yarn.client.cli.ApplicationCLI application",
            "node": "org.apache.hadoop.yarn.client.cli.NodeCLI",
            "logs": "org.apache.hadoop.yarn.client.cli.LogsCLI",
        },
    }


def _build_site_properties(temporary_directory, class_path, java_options):
    """Return the properties of each site file. The default ports are free, since the network is private."""
    prefix = "yarn.scheduler.capacity"
    return {
        "core-site": {"fs.defaultFS": HDFS, "hadoop.tmp.dir": temporary_directory},
        "hdfs-site": {"dfs.replication": 1, "dfs.heartbeat.interval": 1, "dfs.namenode.fs-limits.min-block-size": 512},
        "yarn-site": {
            "yarn.resourcemanager.hostname": "localhost",
            "yarn.resourcemanager.address": "localhost:8032",
            "yarn.resourcemanager.webapp.address": "localhost:8088",
            "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": 100,
            "yarn.application.classpath": class_path,
            "yarn.log-aggregation-enable": "true",
            "yarn.scheduler.minimum-allocation-mb": 512,
            "yarn.scheduler.maximum-allocation-mb": 4096,
            "yarn.scheduler.maximum-allocation-vcores": 2,
            "yarn.nodemanager.hostname": "localhost",
            "yarn.nodemanager.aux-services": "mapreduce_shuffle",
            "yarn.nodemanager.resource.memory-mb": 3 * 2048,
            "yarn.nodemanager.resource.cpu-vcores": 3,
            "yarn.nodemanager.log-dirs": temporary_directory / "logs",
            "yarn.nodemanager.resource.memory.enforced": "false",  # The default leaves the limit to absent cgroups.
            "yarn.nodemanager.vmem-check-enabled": "false",  # A JVM alone reserves more than the default allows.
            "yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage": 100,
        },
        "capacity-scheduler": {
            f"{prefix}.resource-calculator": "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator",
            f"{prefix}.node-locality-delay": -1,
            f"{prefix}.root.queues": "default,batch",
            **{f"{prefix}.root.{queue}.capacity": 50 for queue in ("default", "batch")},
            **{f"{prefix}.root.{queue}.user-limit-factor": 2 for queue in ("default", "batch")},
        },
        # Tuned as an administrator would, since Streaming on this cluster is a benchmark baseline.
        "mapred-site": {
            "mapreduce.framework.name": "yarn",
            "mapreduce.application.classpath": class_path,
            "mapreduce.jobhistory.address": "localhost:10020",
            "mapreduce.client.completion.pollinterval": 100,
            "mapreduce.client.progressmonitor.pollinterval": 100,
            "mapreduce.client.submit.file.replication": 1,
            "mapreduce.admin.map.child.java.opts": " ".join(["-Djava.net.preferIPv4Stack=true", *java_options]),
            "mapreduce.map.memory.mb": 2048,
            "mapreduce.reduce.memory.mb": 2048,
            "mapreduce.task.io.sort.mb": 400,  # A block's output is sorted in one spill.
            "mapreduce.task.io.sort.factor": 100,
            "mapreduce.job.reduce.slowstart.completedmaps": 1.0,  # A waiting reducer would occupy half of the slots.
            "yarn.app.mapreduce.am.command-opts": " ".join(["-Xmx1024m", _FAST_START_OPTIONS, *java_options]),
            "yarn.app.mapreduce.am.scheduler.heartbeat.interval-ms": 100,
        },
    }
