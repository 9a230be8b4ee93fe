"""Find Hadoop's site files, and select the settings in them that apply to Mapfold.

Site files are written for Java tasks on a cluster's nodes. A setting that affects a job's result always applies. One
that only tunes its execution applies if it is meaningful for Mapfold on this machine.
"""

import logging
import os
from collections.abc import Callable

from mapfold.conf import parsers, settings

logger = logging.getLogger(__name__)


def find_site_files() -> list[str]:
    """Return the paths of the site files in `$HADOOP_CONF_DIR`, in increasing order of precedence."""
    directory = os.environ.get("HADOOP_CONF_DIR")
    if not directory:
        return []
    if not os.path.isdir(directory):
        logger.warning("mapfold: warning: HADOOP_CONF_DIR is %s, which is not a directory", directory)
    paths = [os.path.join(directory, f"{component}-site.xml") for component in ("core", "hdfs", "mapred", "yarn")]
    return list(filter(os.path.exists, paths))


def _find_writable_directory(directories: str) -> str | None:
    """Return the first of the comma-separated `directories` that this user can write to or create.

    The others are on other nodes, or in HDFS.
    """
    for directory in map(os.path.expanduser, parsers.parse_strings(directories)):
        existing_path = directory if os.path.exists(directory) else os.path.dirname(directory)
        if os.path.isdir(existing_path) and os.access(existing_path, os.W_OK):
            return directory
    return None


def _discard_java_class(class_name: str) -> str | None:
    return None if class_name.strip().startswith(("org.", "com.")) else class_name


def _discard_value(value: str) -> None:
    return None


# For each setting, a function that returns the part of a site file's value to keep, and the reason for a result of
# None.
SITE_FILTERS: dict[str, tuple[Callable[[str], str | None], str]] = {
    settings.LOCAL_DIR.name: (_find_writable_directory, "not a writable directory on this machine"),
    settings.HISTORY_DIR.name: (_find_writable_directory, "not a writable directory on this machine"),
    settings.SHUFFLE.name: (_discard_java_class, "a Java class"),
    settings.SORT_FACTOR.name: (_discard_value, "tuned for Hadoop's merge"),
    settings.COMPRESS_MAP_OUTPUT.name: (_discard_value, "tuned for the cluster's network"),
    settings.MAP_OUTPUT_CODEC.name: (_discard_value, "tuned for the cluster's network"),
}
