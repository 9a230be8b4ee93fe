"""Look up formats by short name or Hadoop class name."""

import pkgutil
import re
from collections.abc import Mapping
from typing import Any

from mapfold.conf.class_loading import load_class
from mapfold.errors import ArgumentTypeError
from mapfold.formats.input import InputFormat
from mapfold.formats.output import OutputFormat

# Import paths by short name, imported on first use. A format that exists in Hadoop has Hadoop's class name.
INPUT_FORMATS = {
    "text": "text.input:TextInputFormat",
    "keyvalue": "text.key_value_input:KeyValueTextInputFormat",
    "nline": "text.nline_input:NLineInputFormat",
    "fixed": "text.fixed_length_input:FixedLengthInputFormat",
    "combined": "text.combine_input:CombineTextInputFormat",
    "wholefile": "text.whole_file_input:WholeFileInputFormat",
    "sequencefile": "hadoop.sequence_input:SequenceFileInputFormat",
    "sequencefile-text": "hadoop.sequence_input:SequenceFileAsTextInputFormat",
    "mapfile": "hadoop.map_file:MapFileInputFormat",
    "jsonl": "tables.jsonl:JsonLinesInputFormat",
    "csv": "tables.csv_input:CsvInputFormat",
    "parquet": "tables.parquet:ParquetInputFormat",
    "orc": "tables.orc:OrcInputFormat",
    "avro": "avro.input:AvroInputFormat",
    "warc": "warc:WarcInputFormat",
    "sql": "sql.input:DBInputFormat",
}
OUTPUT_FORMATS = {
    "text": "text.output:PlainTextOutputFormat",
    "hadoop-text": "text.output:TextOutputFormat",
    "fixed": "text.fixed_length_output:FixedLengthOutputFormat",
    "sequencefile": "hadoop.sequence_output:SequenceFileOutputFormat",
    "mapfile": "hadoop.map_file:MapFileOutputFormat",
    "jsonl": "tables.jsonl:JsonLinesOutputFormat",
    "csv": "tables.csv_output:CsvOutputFormat",
    "parquet": "tables.parquet:ParquetOutputFormat",
    "avro": "avro.output:AvroOutputFormat",
    "sql": "sql.output:DBOutputFormat",
    "null": "null_output:NullOutputFormat",
    "lazy": "lazy_output:LazyOutputFormat",
}
CLASSES = {path.partition(":")[2]: path for path in [*INPUT_FORMATS.values(), *OUTPUT_FORMATS.values()]}
_HADOOP_PACKAGE = re.compile(
    r"^org\.apache\.((hadoop|avro|orc)\.(mapred|mapreduce)(\.lib(\.(input|output|db))?)?|hadoop\.hive\.ql\.io\.orc)\."
)
_CLASS_ALIASES = {"AvroKeyInputFormat": "AvroInputFormat", "AvroKeyOutputFormat": "AvroOutputFormat"}


def load_built_in_class(import_path: str) -> Any:
    """Import the format class at `import_path`, which is relative to `mapfold.formats`."""
    return pkgutil.resolve_name(f"mapfold.formats.{import_path}")


def resolve_input_format(format_spec: object) -> InputFormat:
    """Return the input format for `format_spec`, which is a name, a class or an instance."""
    input_format: InputFormat = _resolve_format(format_spec, InputFormat, INPUT_FORMATS)
    return input_format


def resolve_output_format(format_spec: object) -> OutputFormat:
    """Return the output format for `format_spec`, which is a name, a class or an instance."""
    output_format: OutputFormat = _resolve_format(format_spec, OutputFormat, OUTPUT_FORMATS)
    return output_format


def _resolve_format(format_spec: object, base_class: type, built_in_formats: Mapping[str, str]) -> Any:
    if isinstance(format_spec, str):
        class_name = _HADOOP_PACKAGE.sub("", format_spec)
        import_path = built_in_formats.get(format_spec) or CLASSES.get(_CLASS_ALIASES.get(class_name, class_name))
        if import_path:
            format_spec = load_built_in_class(import_path)
        else:
            format_spec = load_class(format_spec, base_class, f"built in are {', '.join(built_in_formats)}")
    if isinstance(format_spec, type) and issubclass(format_spec, base_class):
        return _instantiate_format(format_spec)
    if not isinstance(format_spec, base_class):
        raise ArgumentTypeError(f"expected a name or a mapfold.{base_class.__name__}, not {format_spec!r}")
    return format_spec


def _instantiate_format(format_class: type) -> Any:
    """Call `format_class` without arguments. Raise `ArgumentTypeError` if that call is invalid."""
    try:
        return format_class()
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:  # An error from the constructor's body is a bug.
            raise
        raise ArgumentTypeError(f"cannot instantiate the format {format_class.__name__}: {error}") from None
