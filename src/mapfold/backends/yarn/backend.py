"""The driver's side of the YARN backend."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from importlib.util import find_spec

from mapfold.errors import MissingExtraError, ValidationError

if not find_spec("hdfs_native"):
    raise MissingExtraError(
        "the YARN backend needs an extra: pip install 'mapfold[yarn]'. "
        "To run on this machine, set mapreduce.framework.name=local"
    )

from mapfold.backends.pool.agent_monitor import AgentMonitor
from mapfold.backends.pool.backend import PoolBackend, compute_intervals
from mapfold.backends.reports import ReportCallback
from mapfold.backends.yarn import launcher, resource_manager
from mapfold.backends.yarn.allocator import ContainerAllocator
from mapfold.backends.yarn.application import YarnApplication, find_hadoop_program
from mapfold.backends.yarn.container import ContainerConfig
from mapfold.backends.yarn.locality import BlockPlacementPolicy
from mapfold.backends.yarn.staging import HdfsStagingDirectory
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import compute_worker_budget, get_worker_count
from mapfold.conf.settings.clusters import MAP_MEMORY_MB, YARN_IDLE_TIMEOUT, YARN_SHUFFLE_REPLICATION, YARN_STAGING
from mapfold.fs.hadoop_namespace import uses_kerberos
from mapfold.fs.paths import join_path, parse_url, resolve_path
from mapfold.ids import new_job_id
from mapfold.task.spec import AttemptSpec

_MIN_POLL_INTERVAL_S = 0.04
_HDFS_SERVERS = "mapreduce.job.hdfs-servers"


class YarnBackend(PoolBackend[HdfsStagingDirectory]):
    """Runs attempts in YARN containers, which serve all jobs until they are idle or `close` is called."""

    _allocator: ContainerAllocator

    def __init__(self, conf: Configuration, send_report: ReportCallback) -> None:
        resource_manager.check_connectivity(conf)
        for program_name in "mapred", "yarn":
            find_hadoop_program(program_name)
        staging_parent = resolve_path(YARN_STAGING.get_value(conf), conf)
        staging_url = parse_url(staging_parent)
        if not staging_url or staging_url.canonical_scheme != "hdfs":
            raise ValidationError(
                f"a YARN job is staged on HDFS. Set fs.defaultFS, or an hdfs:// URL in {YARN_STAGING.name}"
            )
        super().__init__(conf, HdfsStagingDirectory(join_path(staging_parent, new_job_id()), conf), send_report)
        self._environment_archive = launcher.find_environment_archive(conf)
        self._container_mb = 0
        self._configured_worker_count = 0
        self._cluster_capacity = 0
        self._is_submitted = False
        self._hdfs_servers: frozenset[str] = frozenset()
        self._placement_policy = BlockPlacementPolicy()

    def apply_resource_defaults(self, conf: Configuration) -> None:
        """Set the worker count and memory in `conf`. The containers get the largest size that any step needs."""
        step_container_mb = resource_manager.get_container_mb(conf)
        if self._is_submitted and step_container_mb > self._container_mb:
            raise ValidationError(
                f"this job needs containers of {step_container_mb} MB, but its session has started containers of "
                f"{self._container_mb} MB. Set {MAP_MEMORY_MB.name} for the session's first job"
            )
        self._container_mb = max(self._container_mb, step_container_mb)
        worker_count = settings.WORKERS.get_value(conf)
        if worker_count:
            self._configured_worker_count = max(self._configured_worker_count, worker_count)
        else:
            self._cluster_capacity = resource_manager.get_container_capacity(self._conf, self._container_mb)
            conf.setdefault(settings.WORKERS.name, self._cluster_capacity)
        worker_memory_bytes = resource_manager.compute_worker_memory_bytes(step_container_mb)
        conf.setdefault(settings.MEMORY.name, worker_memory_bytes * get_worker_count(conf))

    def register_locations(self, locations: Iterable[str]) -> None:
        """Under Kerberos, make the containers get a delegation token for each HDFS in `locations`."""
        conf = self._conf
        if not uses_kerberos(conf):
            return
        servers = launcher.list_hdfs_servers([*locations, *conf.get_strings(_HDFS_SERVERS)], conf)
        if not servers <= self._hdfs_servers:
            self._hdfs_servers |= servers
            if self._is_submitted:  # Only a new application can receive further tokens.
                self._allocator.drain_containers()

    def locate_maps(self, job_id: str, map_inputs: Mapping[int, bytes], conf: Configuration) -> None:
        self._placement_policy.locate_maps(job_id, map_inputs, conf)

    def launch(self, spec: AttemptSpec) -> None:
        self._placement_policy.record_launch(spec.attempt)
        super().launch(spec)

    def release_job(self, job_id: str) -> None:
        self._placement_policy.release_job(job_id)
        super().release_job(job_id)

    def request_workers(self, task_count: int) -> None:
        """Submit an application with containers for `task_count` tasks, unless one has been submitted."""
        if self._is_submitted:
            return
        conf = self._conf
        staging = self._staging
        container_count = max(self._configured_worker_count, min(self._cluster_capacity, max(task_count, 2)))
        self._create_staging(YARN_STAGING.name)
        poll_interval_s, report_interval_s = compute_intervals(container_count, _MIN_POLL_INTERVAL_S)
        container_config = ContainerConfig(
            staging_directory=staging.directory,
            hdfs_conf={name: conf[name] for name in conf if name.startswith(launcher.HDFS_CLIENT_PREFIXES)},
            replication=YARN_SHUFFLE_REPLICATION.get_value(conf),
            worker_memory_bytes=compute_worker_budget(conf).worker_memory_bytes,
            poll_interval_s=poll_interval_s,
            report_interval_s=report_interval_s,
        )
        launch_command = launcher.build_launch_command(conf, container_config, staging.user)
        archive = launcher.ship_environment(self._environment_archive, staging) if self._environment_archive else None
        self._allocator = ContainerAllocator(
            container_count,
            YARN_IDLE_TIMEOUT.get_value(conf) / 1000,
            partial(self._submit_application, launch_command, archive),
            self._fail_job,
        )
        self._monitor = AgentMonitor(
            staging, self._dispatcher, self._fail_job, "container", self._allocator, self._placement_policy
        )
        self._exit_stack.callback(self._stop_applications)
        self._allocator.request_agents(container_count)
        self._is_submitted = True

    def _submit_application(
        self,
        launch_command: str,
        archive: str | None,
        index: int,
        container_count: int,
        on_exit: Callable[[str, bool], None],
    ) -> YarnApplication:
        """Submit the application `index`, whose `container_count` containers run `launch_command` with `archive`."""
        launcher_path = self._staging.launcher_path + (f"-{index}" if index else "")
        self._staging.file_system.write_bytes(launcher_path, launch_command.encode() * container_count)
        properties = {
            settings.JOB_NAME.name: settings.JOB_NAME.get_value(self._conf),
            MAP_MEMORY_MB.name: self._container_mb,
        }
        if self._hdfs_servers:
            properties[_HDFS_SERVERS] = ",".join(sorted(self._hdfs_servers))
        return YarnApplication(
            self._conf,
            properties,
            launcher_path,
            archive,
            self._handle_submission,
            self._handle_container_exit,
            on_exit,
        )

    def _stop_applications(self) -> None:
        live_container_count = self._monitor.stop()
        if self._has_succeeded:
            with suppress(OSError):
                self._staging.file_system.delete_file(self._staging.lease_path)
        self._allocator.stop_applications(live_container_count, self._has_succeeded)

    def _handle_submission(self, application_id: str) -> None:
        self._print_notice(f"Submitted to YARN as {application_id}")

    def _handle_container_exit(self, container: str, diagnostics: str) -> None:
        self._monitor.record_agent_exit(container, diagnostics)
        reason = launcher.diagnose_launch_failure(self._conf, diagnostics)
        if reason:
            self._fail_job(reason)
