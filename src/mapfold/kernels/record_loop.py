"""Call a Python function on each record of a batch, and write the pairs that it returns or yields."""

from types import NoneType

from mapfold.kernels.column_builder import begin_record
from mapfold.kernels.column_reader import ColumnReader
from mapfold.kernels.object_api import create_pair
from mapfold.kernels.object_reader import read_object
from mapfold.kernels.object_writer import PairWriter, write_result
from mapfold.native.intrinsics import call_object, get_type
from mapfold.native.language import Array, Borrowed, NativeStruct, Object, kernel


class BatchReader(NativeStruct):
    """The records of one input batch. The first unconsumed one is row `writer.pairs.record_count`."""

    keys: ColumnReader
    values: ColumnReader
    row_count: int
    writer: PairWriter


@kernel
def call_for_records(function: Borrowed, context: Borrowed, records: BatchReader, stop_row: int) -> None:
    """Write `function(key, value)`, or `function(key, value, context)`, for the unconsumed rows below `stop_row`."""
    pairs = records.writer.pairs
    # The function can consume records, even those of later batches, by iterating over its context.
    while pairs.record_count < min(stop_row, records.row_count):
        row = pairs.record_count
        begin_record(pairs)
        key = read_object(records.keys, row)
        value = read_object(records.values, row)
        if get_type(context) is NoneType:
            write_result(records.writer, call_object(function, key, value))
        else:
            write_result(records.writer, call_object(function, key, value, context))


@kernel
def read_record_builtin(records: BatchReader, arguments: Array[Borrowed], keyword_names: Borrowed) -> Object:
    """Implement `read_record()`, which consumes and returns the next `(key, value)`, or None after the last."""
    pairs = records.writer.pairs
    row = pairs.record_count
    if row >= records.row_count:
        return None
    begin_record(pairs)
    return create_pair(read_object(records.keys, row), read_object(records.values, row))
