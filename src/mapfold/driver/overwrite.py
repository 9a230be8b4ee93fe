"""List what a run reads besides its splits, so that `overwrite=True` never deletes it."""

import io
import os
import sys
from collections.abc import Iterator, Sequence

from mapfold.conf.configuration import Configuration
from mapfold.driver.map_planner import Input
from mapfold.shipping.distributed_cache import list_shipped_paths
from mapfold.udf.user_modules import get_module_file, is_installed


def list_protected_paths(inputs: Sequence[object], confs: Sequence[Configuration]) -> Iterator[str]:
    """Yield the shipped and XML settings files, the script, the user's modules, and the open files among `inputs`."""
    for conf in confs:
        setting_files = {conf.source(name).rpartition(":")[0] for name in conf}  # The source is `file:line`.
        yield from map(os.path.abspath, filter(os.path.isfile, setting_files))
        for path in list_shipped_paths(conf):
            yield path
            yield from _list_directory_tree(path)
    for module in list(sys.modules.values()):
        module_path = get_module_file(module)
        if module_path and not is_installed(module_path) and os.path.isfile(module_path):
            yield module_path
    for item in inputs:
        if isinstance(item, Input):
            for records in item.pairs, item.values:
                name = getattr(records, "name", None) if isinstance(records, io.IOBase) else None
                if isinstance(name, str):
                    yield os.path.abspath(name)


def _list_directory_tree(root: str) -> Iterator[str]:
    """Yield each path under `root`, through symbolic links too. A directory is visited once."""
    visited_paths = set()
    for directory, subdirectory_names, file_names in os.walk(root, followlinks=True):
        yield directory
        real_path = os.path.realpath(directory)
        if real_path in visited_paths:
            subdirectory_names.clear()
            continue
        visited_paths.add(real_path)
        yield from (os.path.join(directory, name) for name in file_names)
