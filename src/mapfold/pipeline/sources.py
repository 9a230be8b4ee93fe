"""Convert the sources of a plan to the driver's inputs."""

from copy import copy
from itertools import groupby

from mapfold.driver.map_planner import Input, as_list
from mapfold.driver.result import Result
from mapfold.errors import ValidationError
from mapfold.formats.input import FileInputFormat
from mapfold.formats.registry import resolve_input_format
from mapfold.formats.text.output import TextOutputFormat
from mapfold.pipeline.logical import Items, Read, Source


def create_inputs(source: Source) -> list[Input]:
    """Return the inputs whose records `source` consists of. Each one that has locations also has a format."""
    if isinstance(source, Items):
        return [Input(values=source.items)]
    assert isinstance(source, Read)
    inputs = []
    for is_location, items in groupby(as_list(source.locations), lambda item: not isinstance(item, Input | Result)):
        if is_location:
            inputs.append(Input(list(items), format=source.format, partitions=source.partitions))
        else:
            inputs += [Input(item) if isinstance(item, Result) else copy(item) for item in items]
    for source_input in inputs:
        if source_input.mapper is not None:
            raise ValidationError("an Input of Dataset.read cannot have a mapper. Use map or apply instead")
        is_text_result = isinstance(source_input.pairs, Result) and isinstance(
            source_input.pairs._output_format, TextOutputFormat
        )
        if is_text_result and not source.with_keys:  # A line without a tab is a key with an empty value.
            raise ValidationError(
                "a Result in text has keys and values. Read its lines with Dataset.read(result.output), "
                "or its pairs with with_keys=True"
            )
        if source_input.locations is not None:
            source_input.format = source_input.format or source.format
    return inputs


def has_file_format(source_input: Input) -> bool:
    """Return whether the locations of `source_input` are files."""
    return isinstance(resolve_input_format(source_input.format), FileInputFormat)
