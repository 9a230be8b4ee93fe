"""The names that the `mapfold` package exports.

Each is imported on first use: defining a job loads neither NumPy nor Arrow, and a worker never loads the driver.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mapfold.version import __version__

if TYPE_CHECKING:
    import mapfold.reducers as reducers
    from mapfold.api.job import Chain, Job
    from mapfold.api.script_main import argument_parser, overrides_of
    from mapfold.backends.local.pool_cache import warm_workers
    from mapfold.check.report import CheckReport
    from mapfold.commit.base import Committer
    from mapfold.commit.file_committer import FileCommitter
    from mapfold.conf.configuration import Configuration
    from mapfold.driver.handle import JobHandle
    from mapfold.driver.map_planner import Input
    from mapfold.driver.result import Result, StepResult
    from mapfold.errors import InputError, JobFailed, JobKilled
    from mapfold.formats.input import FileInputFormat, InputFormat, RecordReader, Split
    from mapfold.formats.output import FileOutputFormat, Output, OutputFormat, RecordWriter
    from mapfold.formats.partitioned_output import ByKeyOutputFormat
    from mapfold.formats.text.input import TextInputFormat
    from mapfold.formats.text.output import TextOutputFormat
    from mapfold.fs.registry import open_file
    from mapfold.pipeline.actions import write_all
    from mapfold.pipeline.dataset import Dataset
    from mapfold.preview.report import Preview
    from mapfold.records.batch import Batch
    from mapfold.records.keys import Descending
    from mapfold.scheduler.progress import Progress
    from mapfold.shuffle.keyed_batch import KeyedBatch
    from mapfold.shuffle.reader import Shuffle, ShuffleContext
    from mapfold.task.context import Context, context
    from mapfold.task.values import Values
    from mapfold.udf.base import Mapper, Reducer, batch
    from mapfold.udf.loaders import per_worker
    from mapfold.udf.partitioners import HashPartitioner, TotalOrderPartitioner

__all__ = [
    "Batch", "ByKeyOutputFormat", "Chain", "CheckReport", "Committer", "Configuration", "Context", "Dataset",
    "Descending", "FileCommitter", "FileInputFormat", "FileOutputFormat", "HashPartitioner", "Input", "InputError",
    "InputFormat", "Job", "JobFailed", "JobHandle", "JobKilled", "KeyedBatch", "Mapper", "Output", "OutputFormat",
    "Preview", "Progress", "RecordReader", "RecordWriter", "Reducer", "Result", "Shuffle", "ShuffleContext", "Split",
    "StepResult", "TextInputFormat", "TextOutputFormat", "TotalOrderPartitioner", "Values", "__version__",
    "argument_parser", "batch", "context", "open_file", "overrides_of", "per_worker", "reducers", "warm_workers",
    "write_all",
]  # fmt: skip

_NAMES_BY_MODULE = {
    "api.job": ["Chain", "Job"],
    "api.script_main": ["argument_parser", "overrides_of"],
    "backends.local.pool_cache": ["warm_workers"],
    "check.report": ["CheckReport"],
    "commit.base": ["Committer"],
    "commit.file_committer": ["FileCommitter"],
    "conf.configuration": ["Configuration"],
    "driver.handle": ["JobHandle"],
    "driver.map_planner": ["Input"],
    "driver.result": ["Result", "StepResult"],
    "errors": ["InputError", "JobFailed", "JobKilled"],
    "formats.input": ["FileInputFormat", "InputFormat", "RecordReader", "Split"],
    "formats.output": ["FileOutputFormat", "Output", "OutputFormat", "RecordWriter"],
    "formats.partitioned_output": ["ByKeyOutputFormat"],
    "formats.text.input": ["TextInputFormat"],
    "formats.text.output": ["TextOutputFormat"],
    "fs.registry": ["open_file"],
    "pipeline.actions": ["write_all"],
    "pipeline.dataset": ["Dataset"],
    "preview.report": ["Preview"],
    "records.batch": ["Batch"],
    "records.keys": ["Descending"],
    "scheduler.progress": ["Progress"],
    "shuffle.keyed_batch": ["KeyedBatch"],
    "shuffle.reader": ["Shuffle", "ShuffleContext"],
    "task.context": ["Context", "context"],
    "task.values": ["Values"],
    "udf.base": ["Mapper", "Reducer", "batch"],
    "udf.loaders": ["per_worker"],
    "udf.partitioners": ["HashPartitioner", "TotalOrderPartitioner"],
    "formats.hadoop.map_file": ["MapFileReader"],
    "formats.hadoop.writables": ["Writable"],
}


def __getattr__(name: str) -> Any:
    """Import the public object `name`, which may also be one of the built-in format classes."""
    if name.startswith("_"):  # The import system probes for `__path__`.
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in ("reducers", "testing"):
        return import_module(f"mapfold.{name}")
    for module_name, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"mapfold.{module_name}"), name)
    from mapfold.formats.registry import CLASSES, load_built_in_class

    if name not in CLASSES:
        raise AttributeError(f"module 'mapfold' has no attribute {name!r}")
    return load_built_in_class(CLASSES[name])
