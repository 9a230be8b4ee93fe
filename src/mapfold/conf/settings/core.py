"""The engine."""

from typing import Literal

from mapfold.conf import parsers
from mapfold.conf.settings.base import Setting

JOB_NAME = Setting[str | None]("mapreduce.job.name", str, None, "The job's name. By default, that of its mapper.")
FRAMEWORK = Setting(
    "mapreduce.framework.name", str.strip, "local", "The backend that runs tasks: `local`, `ray`, `slurm` or `yarn`."
)
MAPS = Setting(
    "mapreduce.job.maps",
    parsers.require_minimum(0),
    0,
    "The maximum number of key ranges of a SQL input, and the approximate minimum number of splits of a Streaming "
    "job's input. 0 selects it automatically.",
)
REDUCES = Setting[int | Literal["auto"] | None](
    "mapreduce.job.reduces",
    parsers.parse_reducer_count,
    None,
    "The number of reducers, `0` for a map-only job, or `auto`. If it is unset, the output is totally ordered.",
)
WORKERS = Setting[int | None](
    "mapfold.workers",
    parsers.require_minimum(1),
    None,
    "The number of worker processes. By default one per core of this process or of the cluster, or fewer if memory "
    "is insufficient.",
)
MEMORY = Setting[int | None](
    "mapfold.memory",
    parsers.require_minimum(1024, parsers.parse_size),
    None,
    "The memory budget for all of the job's buffers, such as `512m`. By default a quarter of the memory that is "
    "available to this process.",
)
MAP_ATTEMPTS = Setting(
    "mapreduce.map.maxattempts",
    parsers.require_minimum(1),
    4,
    "The number of failed attempts of one map task that fails the job.",
)
REDUCE_ATTEMPTS = Setting(
    "mapreduce.reduce.maxattempts",
    parsers.require_minimum(1),
    4,
    "The number of failed attempts of one reduce task that fails the job.",
)
TIMEOUT = Setting(
    "mapreduce.task.timeout",
    parsers.require_minimum(0),
    600_000,
    "The time without progress, in milliseconds, after which an attempt is killed. 0 disables the timeout.",
)
MAP_SPECULATIVE = Setting[bool | None](
    "mapreduce.map.speculative",
    parsers.parse_boolean,
    None,
    "Start a speculative attempt for a slow map task. By default only on clusters.",
)
REDUCE_SPECULATIVE = Setting[bool | None](
    "mapreduce.reduce.speculative",
    parsers.parse_boolean,
    None,
    "Start a speculative attempt for a slow reduce task. By default only on clusters.",
)
BAD_RECORDS_MAX = Setting(
    "mapfold.bad.records.max",
    parsers.require_minimum(0),
    0,
    "The maximum number of bad records to skip: those on which the mapper raises, hangs or crashes, or that the reader "
    "cannot parse. They are written to `OUT/_bad_records/`.",
)
BAD_FILES_MAX = Setting(
    "mapfold.bad.files.max",
    parsers.require_minimum(0),
    0,
    "The maximum number of unreadable input files to skip, with all of their records. "
    "They are listed in `OUT/_bad_files/`.",
)
REUSE_UNTRACKED = Setting(
    "mapfold.resume.reuse.untracked",
    parsers.parse_boolean,
    False,
    "Let `--resume` reuse tasks that used a subprocess, a socket or a native library, whose reads are not recorded.",
)
PROFILE = Setting("mapreduce.task.profile", parsers.parse_boolean, False, "Profile user code, and print the result.")
PROFILE_MAPS = Setting(
    "mapreduce.task.profile.maps",
    parsers.parse_ranges,
    [range(3)],
    "The indexes of the map tasks to profile, such as `0-2,7`.",
)
PROFILE_REDUCES = Setting(
    "mapreduce.task.profile.reduces", parsers.parse_ranges, [range(3)], "The indexes of the reduce tasks to profile."
)
LOCAL_DIR = Setting[str | None](
    "mapreduce.cluster.local.dir",
    str,
    None,
    "The directory for spills and other scratch files. By default the system's temporary directory.",
)
HISTORY_DIR = Setting[str | None](
    "mapreduce.jobhistory.done-dir",
    str,
    None,
    "The directory for event logs. By default `mapfold/history` in `$XDG_STATE_HOME` or `~/.local/state`.",
)
QUIET = Setting("mapfold.quiet", parsers.parse_boolean, False, "Suppress the progress display and the final summary.")

INPUT_FORMAT = Setting("mapreduce.job.inputformat.class", str.strip, "text", "The input format.")
RECURSIVE = Setting(
    "mapreduce.input.fileinputformat.input.dir.recursive",
    parsers.parse_boolean,
    False,
    "Read the subdirectories of input directories recursively.",
)
IGNORE_SUBDIRS = Setting(
    "mapreduce.input.fileinputformat.input.dir.nonrecursive.ignore.subdirs",
    parsers.parse_boolean,
    False,
    "Skip the subdirectories of input directories. If they are neither read nor skipped, a subdirectory is an error.",
)
SPLIT_MIN = Setting("mapreduce.input.fileinputformat.split.minsize", parsers.parse_size, 1, "The minimum split size.")
SPLIT_MAX = Setting[int | None](
    "mapreduce.input.fileinputformat.split.maxsize", parsers.parse_size, None, "The maximum split size."
)
BLOCK_SIZE = Setting[int | None](
    "fs.local.block.size",
    parsers.require_minimum(1, parsers.parse_size),
    None,
    "The split size for files that are not on HDFS, within the minimum and maximum. By default 1 to 256 MiB, so "
    "that each worker gets several splits.",
)
DELIMITER = Setting[str | None](
    "textinputformat.record.delimiter", str, None, "The record delimiter of text input. By default LF, CR or CRLF."
)
ENCODING = Setting(
    "mapfold.input.encoding", parsers.parse_encoding, "utf-8", "The encoding of text input, as in `open()`."
)
ERRORS = Setting(
    "mapfold.input.errors",
    parsers.parse_error_handler,
    "strict",
    "The error handler for undecodable bytes in text input, as in `open()`.",
)

SORT_MB = Setting(
    "mapreduce.task.io.sort.mb",
    parsers.require_minimum(1),
    100,
    "The maximum size of a map task's sort buffer, in MiB, subject to the memory budget. The default increases with"
    " more than 800 reducers.",
)
SORT_FACTOR = Setting(
    "mapreduce.task.io.sort.factor",
    parsers.require_minimum(2),
    500,
    "The maximum number of sorted runs in one merge, subject to the memory budget.",
)
COMPRESS_MAP_OUTPUT = Setting(
    "mapreduce.map.output.compress", parsers.parse_boolean, False, "Compress map output files."
)
MAP_OUTPUT_CODEC = Setting(
    "mapreduce.map.output.compress.codec",
    str.strip,
    "lz4",
    "The codec of compressed map output: LZ4 if this names lz4, snappy or LZO, and Zstandard for any other codec.",
)
PARTITIONER = Setting[str | None](
    "mapreduce.job.partitioner.class",
    str.strip,
    None,
    "The partitioner: `hash`, `keyfield`, `total-order`, or Hadoop's class name for one.",
)
PARTITION_FILE = Setting[str | None](
    "mapreduce.totalorderpartitioner.path",
    str,
    None,
    "A SequenceFile of the split points for total-order partitioning. By default they are sampled.",
)
COMPARATOR = Setting[str | None](
    "mapreduce.job.output.key.comparator.class",
    str.strip,
    None,
    "The sort comparator: `keyfield`, `descending`, or Hadoop's class name for one.",
)
GROUP_COMPARATOR = Setting[str | None](
    "mapreduce.job.output.group.comparator.class",
    str.strip,
    None,
    "The grouping comparator. It is accepted only if it equals the sort comparator.",
)
SHUFFLE = Setting(
    "mapreduce.job.reduce.shuffle.consumer.plugin.class",
    str.strip,
    "org.apache.hadoop.mapreduce.task.reduce.Shuffle",
    "The shuffle implementation that provides a reducer's input: a subclass of `mapfold.Shuffle`, as `module.Class`.",
)

OUTPUT_FORMAT = Setting("mapreduce.job.outputformat.class", str.strip, "text", "The output format.")
LAZY_FORMAT = Setting[str | None](
    "mapreduce.output.lazyoutputformat.outputformat",
    str.strip,
    None,
    "The format that `lazy` writes. By default `text`.",
)
SEPARATOR = Setting(
    "mapreduce.output.textoutputformat.separator", str, "\t", "The separator between key and value in text output."
)
BASENAME = Setting(
    "mapreduce.output.basename", parsers.parse_file_name, "part", "The prefix of the name of each part file."
)
SHORT_NAMES = Setting(
    "mapfold.output.short.names",
    parsers.parse_boolean,
    False,
    "Name part files `part-00000`, as Hadoop's older API does.",
)
MARK_SUCCESS = Setting(
    "mapreduce.fileoutputcommitter.marksuccessfuljobs",
    parsers.parse_boolean,
    True,
    "Write a `_SUCCESS` file to the output directory.",
)
