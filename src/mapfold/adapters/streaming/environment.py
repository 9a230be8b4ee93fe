"""The environment variables through which Hadoop describes a task to its program."""

import os
import re

import psutil

from mapfold.conf import settings
from mapfold.conf.deprecated_keys import DEPRECATED_KEYS
from mapfold.conf.settings.streaming import CHILD_ENV, MAP_ENV, REDUCE_ENV, TRUNCATE_LIMIT
from mapfold.conf.variable_expansion import get_external_value
from mapfold.formats.text.combine_input import CombineTextInputFormat
from mapfold.secret_patterns import is_secret
from mapfold.task.context import OperatorContext

# `-cmdenv NAME=VALUE` is stored as a property with this prefix, so that a secret is masked like any other.
VARIABLE_PREFIX = "stream.addenvironment."
# On Linux, exec fails if a variable has 128 KiB or more.
_MAX_VALUE_BYTES = 100_000
_HADOOP_VARIABLE_PREFIXES = ("mapreduce_", "mapred_", "map_input_", "stream_")


def build_task_properties(context: OperatorContext) -> dict[str, str]:
    """Build the properties that Hadoop sets for each attempt, for the attempt of `context`."""
    job = context.job
    task = context.task
    # Programs parse these ids, so they have Hadoop's decimal format.
    match = re.search(r".*job_([0-9]+)_([0-9a-f]+)", str(context.scratch_directory))
    job_id = f"{match[1]}_{int(match[2], 16):04d}" if match else "local_0001"
    task_id = f"{job_id}_{task.task_type[0]}_{task.index:06d}"
    properties = {
        "mapreduce.job.id": f"job_{job_id}",
        "mapreduce.task.id": f"task_{task_id}",
        "mapreduce.task.attempt.id": f"attempt_{task_id}_{context.attempt}",
        "mapreduce.task.partition": str(task.index),
        "mapreduce.task.ismap": str(task.task_type == "map").lower(),
        "mapreduce.job.user.name": job.conf.get("user.name") or get_external_value("user.name") or "",
        "mapreduce.job.local.dir": str(context.scratch_directory),
        settings.REDUCES.name: job.conf.get(settings.REDUCES.name) or "1",
    }
    if context.side_file_directory:
        properties["mapreduce.task.output.dir"] = str(context.side_file_directory)
    # As in Hadoop, a split of several files has no file name: the first one's would be wrong for the others.
    is_combined = any(isinstance(source.format, CombineTextInputFormat) for source in job.sources)
    if context.input_file and not is_combined:
        properties["mapreduce.map.input.file"] = to_hadoop_uri(context.input_file)
    split = getattr(context.reader, "split", None)
    if split:
        properties["mapreduce.map.input.start"] = str(split.start)
        properties["mapreduce.map.input.length"] = str(split.length)
    return properties


def to_hadoop_uri(path: str) -> str:
    """Format `path` in Hadoop's syntax: with a scheme, and without escapes."""
    return f"file:{path}" if os.path.isabs(path) else path


def get_inherited_environment() -> dict[str, str]:
    """Return the worker's environment without Hadoop's variables. On YARN, those describe the worker's own job."""
    return {name: value for name, value in os.environ.items() if not name.startswith(_HADOOP_VARIABLE_PREFIXES)}


def get_user_locale() -> dict[str, str]:
    """Return the original LC_CTYPE, if Python has overridden that variable.

    In the C locale Python sets LC_CTYPE to UTF-8, under which `grep` would drop lines in other encodings.
    """
    original_value = psutil.Process().environ().get("LC_CTYPE", "")
    return {} if os.environ.get("LC_CTYPE", "") == original_value else {"LC_CTYPE": original_value}


def build_task_environment(context: OperatorContext) -> dict[str, str]:
    """Build a variable for each property, under its current and deprecated names, and add the job's own variables."""
    conf = context.conf
    # The site's storage credentials must not be exposed to the job's programs.
    properties = {
        name: value
        for name, value in conf.get_all_values().items()
        if not (is_secret(name) and conf.is_from_site(name))
    }
    properties |= build_task_properties(context)
    properties |= {
        old_name: properties[new_name] for old_name, new_name in DEPRECATED_KEYS.items() if new_name in properties
    }
    variables = _convert_properties(properties, TRUNCATE_LIMIT.get_value(conf))
    task_setting = MAP_ENV if context.task.task_type == "map" else REDUCE_ENV
    list_setting = task_setting if task_setting.name in conf else CHILD_ENV
    if not conf.is_from_site(list_setting.name):  # The site's variables configure the JVM.
        for assignment in list_setting.get_value(conf):
            name, _, value = assignment.partition("=")
            variables[name] = os.path.expandvars(value)
    for prefix in f"{task_setting.name}.", VARIABLE_PREFIX:
        variables |= {name.removeprefix(prefix): value for name, value in properties.items() if name.startswith(prefix)}
    return variables


def _convert_properties(properties: dict[str, str], max_length: int) -> dict[str, str]:
    """Convert `properties` to variables, truncated to a non-negative `max_length`. Omit invalid values."""
    variables = {}
    for name, value in properties.items():
        truncated_value = value if max_length < 0 else value[:max_length]
        if "\0" not in truncated_value and len(os.fsencode(truncated_value)) <= _MAX_VALUE_BYTES:
            variables[re.sub("[^0-9A-Za-z]", "_", name)] = truncated_value
    return variables
