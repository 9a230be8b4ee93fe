"""Hadoop's generic options."""

from mapfold.conf import parsers
from mapfold.conf.settings.base import Setting

CACHE_FILES = Setting[list[str]](
    "mapreduce.job.cache.files",
    parsers.parse_strings,
    [],
    "The files and directories to link into each task's working directory, each as `PATH` or `PATH#NAME`.",
)
CACHE_ARCHIVES = Setting[list[str]](
    "mapreduce.job.cache.archives",
    parsers.parse_strings,
    [],
    "The zip and tar files to extract and link into each task's working directory, each as `PATH` or `PATH#NAME`.",
)
OPTION_FILES = Setting[list[str]](
    "tmpfiles", parsers.parse_strings, [], "Additional files for `mapreduce.job.cache.files`. `-files` sets this."
)
OPTION_ARCHIVES = Setting[list[str]](
    "tmparchives",
    parsers.parse_strings,
    [],
    "Additional archives for `mapreduce.job.cache.archives`. `-archives` sets this.",
)
UNPACKED_MAX = Setting(
    "mapfold.archives.unpacked.max",
    parsers.parse_size,
    32 << 30,
    "The maximum extracted size of one archive, such as `100g`.",
)
RESOURCE_MANAGER = Setting[str | None](
    "yarn.resourcemanager.address", str.strip, None, "YARN's ResourceManager, as `HOST:PORT`. `-jt` sets this."
)
