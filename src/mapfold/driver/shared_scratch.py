"""Select the scratch directory of a run on Slurm, whose driver and nodes all mount one file system."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol, runtime_checkable

from mapfold.conf import settings
from mapfold.conf.settings.clusters import SHARED_SCRATCH
from mapfold.driver import output_planner
from mapfold.fs.paths import parse_url, resolve_path
from mapfold.plan.graph import JobGraph


@runtime_checkable
class MountedBackend(Protocol):
    """A backend whose agents Slurm may kill together with the driver, so that none deletes the staging directory."""

    def get_staging_directory(self) -> str:
        """Return the local path of the directory that `close` deletes."""


def set_default_shared_scratch(graph: JobGraph) -> None:
    """On Slurm, default `mapfold.scratch.dir` to the parent of a local output of `graph`, or the working directory."""
    conf = graph.confs[0]
    if _is_slurm(conf) and not SHARED_SCRATCH.get_value(conf):
        formats = [output_planner.resolve_output_format(graph, index) for index in range(len(graph.steps))]
        directories = output_planner.resolve_directories(graph, formats).values()
        parent = next((os.path.dirname(path) for path in directories if not parse_url(path)), os.getcwd())
        conf[SHARED_SCRATCH.name] = Path(parent).as_uri()  # A plain path would be resolved against fs.defaultFS.


def find_shared_run_parent(conf: Mapping[str, str]) -> str | None:
    """Return the parent of the run directory if `conf` selects Slurm, where another node may resume the run."""
    location = SHARED_SCRATCH.get_value(conf)
    return resolve_path(location, conf) if location and _is_slurm(conf) else None


def _is_slurm(conf: Mapping[str, str]) -> bool:
    return settings.FRAMEWORK.get_value(conf) == "slurm"
