"""The output format of a Streaming job."""

from pathlib import Path

from mapfold.adapters.streaming.pipe_operators import PipeOperator
from mapfold.codecs.compressed_files import create_compressed
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.formats import registry
from mapfold.formats.null_output import NullOutputFormat
from mapfold.formats.output import FileOutputFormat, OutputFormat, RecordWriter
from mapfold.formats.text.output import TextOutputFormat
from mapfold.kernels.buffers import unpack_binary
from mapfold.records.batch import Batch


def choose_output_format(conf: Configuration, last_code: object, is_shuffled: bool) -> OutputFormat:
    """Return the format for the output of `last_code`. For text, a program is configured to emit preformatted lines."""
    name = settings.OUTPUT_FORMAT.get_value(conf)
    output_format = registry.resolve_output_format("hadoop-text" if name == "text" else name)
    if isinstance(output_format, NullOutputFormat):
        return _EmptyDirectoryOutputFormat()
    if not isinstance(last_code, PipeOperator):
        return output_format
    has_values = last_code.decoder.separator is not None
    if type(output_format) is TextOutputFormat and has_values:
        separator = settings.SEPARATOR.get_value(conf).encode(errors="surrogateescape")
        last_code.decoder = last_code.decoder._replace(next_separator=separator, has_keys=is_shuffled)
        return _PreformattedOutputFormat()
    if hasattr(output_format, "value_class"):  # A SequenceFile with no pairs could not infer its classes.
        vars(output_format).update(key_class="Text", value_class="Text" if has_values else "NullWritable")
    return output_format


class _EmptyDirectoryOutputFormat(FileOutputFormat):
    """In Streaming, `NullOutputFormat` still creates the output directory, for `_SUCCESS` and side files."""

    def writer(self, path: Path, conf: Configuration) -> RecordWriter:
        return NullOutputFormat().writer(path, conf)


class _PreformattedOutputFormat(TextOutputFormat):
    """Text output whose values are complete lines."""

    def writer(self, path: Path, conf: Configuration) -> RecordWriter:
        return _PreformattedLineWriter(path, conf)


class _PreformattedLineWriter(RecordWriter):
    """Writes the data buffer of each value column unchanged."""

    def __init__(self, path: Path, conf: Configuration) -> None:
        self._file = create_compressed(path, conf)

    def write_batch(self, batch: Batch) -> None:
        self._file.write(unpack_binary(batch.values)[1].data)

    def close(self) -> None:
        self._file.close()
