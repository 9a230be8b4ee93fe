"""Build a job from the options of a Streaming command."""

import logging
import os
import re
from argparse import Namespace

from mapfold.adapters.streaming import line_protocol
from mapfold.adapters.streaming.environment import to_hadoop_uri
from mapfold.adapters.streaming.options import get_option_properties
from mapfold.adapters.streaming.output_format import choose_output_format
from mapfold.adapters.streaming.pipe_operators import (
    PipeOperator,
    ProgramCombiner,
    ProgramMapper,
    ProgramReducer,
    split_command,
)
from mapfold.adapters.streaming.xml_input import XmlRecordInputFormat
from mapfold.api.job import Job
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration, build_job_configuration
from mapfold.conf.resources import MIB
from mapfold.conf.settings import sequence_files, streaming
from mapfold.conf.settings.check import COMBINE_PASSES
from mapfold.errors import ValidationError
from mapfold.formats import registry
from mapfold.formats.input import FileInputFormat, InputFormat
from mapfold.formats.lazy_output import LazyOutputFormat
from mapfold.formats.text.combine_input import CombineTextInputFormat
from mapfold.formats.text.input import TextInputFormat
from mapfold.fs.listing import get_block_sizes, list_input_files
from mapfold.fs.paths import resolve_path
from mapfold.hadoop.key_fields import warn_of_missing_key_fields
from mapfold.udf.base import MapperCode, ReducerCode

logger = logging.getLogger(__name__)

_OUTPUT_CLASS_SETTINGS = (
    sequence_files.KEY_CLASS,
    sequence_files.VALUE_CLASS,
    sequence_files.MAP_KEY_CLASS,
    sequence_files.MAP_VALUE_CLASS,
)
_JAVA_CLASS = re.compile(r"([a-z]\w*\.){2,}[A-Z][\w$]+")
# These would change what a program reads or writes.
_UNSUPPORTED_SETTINGS = [
    "stream.io.identifier.resolver.class",
    *(f"stream.{task}.{side}.class" for task in ("map", "reduce") for side in ("input.writer", "output.reader")),
]
_INPUT_PATHS_PROPERTY = "mapreduce.input.fileinputformat.inputdir"
_AGGREGATOR_CLASS_PREFIX = "org.apache.hadoop.mapred.lib.aggregate.ValueAggregator"


def build_streaming_job(args: Namespace) -> tuple[Job, list[str]]:
    """Return the job that `args` describe, and its input paths."""
    try:
        job_conf = get_option_properties(args)
    except OSError as error:
        raise ValidationError(error) from None  # Hadoop uses the exit code of a bad argument for this.
    conf = build_job_configuration(Configuration(), job_conf)
    for name in _UNSUPPORTED_SETTINGS:
        if name in conf:
            raise ValidationError(f"the setting {name} is not supported")
    input_format = _resolve_input_format(conf)
    inputs = [*filter(None, [job_conf.get(_INPUT_PATHS_PROPERTY)]), *args.input]
    is_map_only = settings.REDUCES.get_value(conf) == 0
    mapper = _build_mapper(args, conf, input_format)
    combiner, reducer = (None, None) if is_map_only else _build_combiner_and_reducer(args, conf)
    if any(isinstance(code, PipeOperator) for code in (mapper, combiner, reducer)):
        for setting in _OUTPUT_CLASS_SETTINGS:  # A program writes text, regardless of the declared classes.
            job_conf.pop(setting.name, None)
    if isinstance(mapper, PipeOperator) and not is_map_only and mapper.decoder.separator is not None:
        warn_of_missing_key_fields(conf, mapper.decoder.key_field_count, mapper.decoder.separator)
    defaults: dict[str, object] = {
        settings.JOB_NAME.name: "streaming",
        settings.REDUCES.name: 1,
        settings.SHORT_NAMES.name: True,
        settings.ERRORS.name: "surrogateescape",
        "mapreduce.output.fileoutputformat.outputdir": _qualify_path(args.output, conf),
    }
    if isinstance(combiner, ProgramCombiner):
        defaults[COMBINE_PASSES.name] = 1  # Hadoop runs the combiner on every record, and jobs depend on that.
    for name, value in defaults.items():
        if name not in conf:
            job_conf[name] = value
    job_conf[_INPUT_PATHS_PROPERTY] = ",".join(_qualify_path(path, conf) for path in inputs)
    job_conf.update(_compute_split_settings(inputs, input_format, conf))
    job = Job(mapper=mapper, combiner=combiner, reducer=reducer, input_format=input_format, conf=job_conf)
    if isinstance(mapper, PipeOperator) and combiner is None and isinstance(reducer, PipeOperator):
        _shuffle_preformatted_lines(mapper, reducer)
    last_code = reducer or (None if combiner else mapper)
    job.output_format = choose_output_format(conf, last_code, is_shuffled=not is_map_only and reducer is None)
    if args.lazyOutput:
        job.conf.pop(settings.LAZY_FORMAT.name, None)
        job.output_format = LazyOutputFormat(job.output_format)
    return job, inputs


def _build_mapper(args: Namespace, conf: Configuration, input_format: InputFormat) -> MapperCode | None:
    ignores_key = type(input_format) is TextInputFormat or input_format.yields_table_rows
    protocol = line_protocol.make_mapper_protocol(conf, ignores_key)  # This also validates the settings.
    if args.mapper is None:
        return None
    if _is_java_class(args.mapper):
        from mapfold.adapters.streaming.library_classes import resolve_library_mapper

        return resolve_library_mapper(args.mapper, conf, ignores_key)
    return ProgramMapper(_parse_command(args.mapper, "-mapper", args.file), protocol)


def _build_combiner_and_reducer(args: Namespace, conf: Configuration) -> tuple[ReducerCode | None, ReducerCode | None]:
    def build_reducer_code(
        command: str | None, flag: str, operator_class: type[PipeOperator], protocol: line_protocol.LineProtocol
    ) -> ReducerCode | None:
        if command is None:
            return None
        if _is_java_class(command):
            from mapfold.adapters.streaming.library_classes import resolve_library_reducer

            return resolve_library_reducer(command, conf, flag)
        return operator_class(_parse_command(command, flag, args.file), protocol)

    combiner_command = args.combiner
    reducer_command = args.reducer
    if reducer_command and reducer_command.lower() == "aggregate":
        combiner_command = f"{_AGGREGATOR_CLASS_PREFIX}Combiner"
        reducer_command = f"{_AGGREGATOR_CLASS_PREFIX}Reducer"
    return (
        build_reducer_code(combiner_command, "-combiner", ProgramCombiner, line_protocol.make_combiner_protocol(conf)),
        build_reducer_code(reducer_command, "-reducer", ProgramReducer, line_protocol.make_reducer_protocol(conf)),
    )


def _is_java_class(command: str) -> bool:
    return _JAVA_CLASS.fullmatch(command) is not None and not os.path.isfile(command)


def _parse_command(command: str, flag: str, shipped_paths: list[str]) -> list[str]:
    """Split the `command` of `flag`. A program in `shipped_paths` gets its name in the task's working directory."""
    argv = split_command(command)
    if not argv:
        raise ValidationError(f"{flag}: the command is empty")
    if any(os.path.realpath(path) == os.path.realpath(argv[0]) for path in shipped_paths):
        argv[0] = os.path.basename(argv[0])
    return argv


def _shuffle_preformatted_lines(mapper: PipeOperator, reducer: PipeOperator) -> None:
    """Configure `mapper` to emit the input lines of `reducer` as its values, if their protocols are compatible."""
    if mapper.decoder.separator is not None and reducer.encoder.has_value:
        logger.debug("shuffling preformatted lines")
        mapper.decoder = mapper.decoder._replace(next_separator=reducer.encoder.separator)
        reducer.encoder = reducer.encoder._replace(is_preformatted=True)


def _qualify_path(path: str, conf: Configuration) -> str:
    return path if "://" in path else to_hadoop_uri(resolve_path(path, conf))


def _resolve_input_format(conf: Configuration) -> InputFormat:
    name = settings.INPUT_FORMAT.get_value(conf)
    if streaming.RECORD_READER.get_value(conf) is None:
        return registry.resolve_input_format(name)
    if settings.INPUT_FORMAT.name in conf and name.rpartition(".")[2] != "StreamInputFormat":
        raise ValidationError(f"-inputreader cannot be used with the input format {name}")
    if conf.get_boolean("stream.recordreader.slowmatch", False):
        raise ValidationError("-inputreader: slowmatch is not supported")
    return XmlRecordInputFormat()


def _compute_split_settings(inputs: list[str], input_format: InputFormat, conf: Configuration) -> dict[str, str]:
    """Return the settings that reproduce Hadoop's split size for `inputs`, instead of one that suits the workers.

    A program can observe its split's boundaries: it may skip a header, or print a total.
    """
    if not isinstance(input_format, FileInputFormat) or isinstance(input_format, CombineTextInputFormat):
        return {}
    schemes = {_qualify_path(path, conf).partition(":")[0] for path in inputs}
    map_count = settings.MAPS.get_value(conf)
    files = []
    if map_count > 1 or "hdfs" in schemes:
        files = list(list_input_files(inputs, conf, is_partitioned=input_format.yields_table_rows))
    default_bytes = conf.get_size("fs.s3a.block.size", 32 * MIB) if schemes & {"s3", "s3a"} else 32 * MIB
    hdfs_block_sizes = get_block_sizes((file.path for file in files), conf)
    split_bytes = max(hdfs_block_sizes.values(), default=settings.BLOCK_SIZE.get_value(conf) or default_bytes)
    if map_count > 1:
        split_bytes = max(min(split_bytes, sum(file.length for file in files) // map_count), 1)
    logger.debug("Hadoop's split size is %d bytes", split_bytes)
    if not hdfs_block_sizes:
        return {settings.BLOCK_SIZE.name: str(split_bytes)}
    split_bytes = min(split_bytes, settings.SPLIT_MAX.get_value(conf) or split_bytes)
    split_bytes = max(split_bytes, settings.SPLIT_MIN.get_value(conf))
    return dict.fromkeys([settings.SPLIT_MIN.name, settings.SPLIT_MAX.name], str(split_bytes))
