"""The native loop that calls a compiled function for each record, and rolls back a record that deoptimizes."""

from collections.abc import Callable

from mapfold.jit.objects.api import ObjectPool, release_objects
from mapfold.jit.runtime.arena import Arena
from mapfold.jit.runtime.text import Text, is_ascii_data
from mapfold.kernels.column_builder import PairBuilder, begin_record, roll_back_record
from mapfold.kernels.column_reader import ColumnReader, read_bytes
from mapfold.kernels.utf8 import is_valid_utf8
from mapfold.native.intrinsics import stack_array
from mapfold.native.language import (
    Array,
    Borrowed,
    GuardError,
    NativeStruct,
    inline_kernel,
    int32,
    int64,
    kernel,
    linked_kernel,
    python_function,
    uint8,
)

NO_LIMITATION = -1

# The loop holds the GIL, so it returns regularly for the heartbeat thread and for signals.
_CALL_DURATION_NS = 20_000_000
_MAX_CALL_DURATION_NS = 1_000_000_000
_CLOCK_ROW_MASK = 31  # Reading the clock takes about as long as a simple record.


class LoopState(NativeStruct):
    """Everything that a compiled function reads and writes. The next record is `pairs.record_count`.

    Attributes:
        values: The column of a mapper's values, or of the values of all of a reducer's groups.
        full_keys: For a reducer, the key of each row of `values`.
        group_offsets: For a reducer, the first row of each group in `values`, and then the row count.
        objects: The objects of the function's `ConstantBindings`.
        counter_totals: For each constant counter, the sum of its increments and whether it has been looked up.
        increments: A list of `(group, name, amount)` for the counters whose names are computed.
        increment_count: The length of `increments` at the end of the last complete record.
        append_pair: A callable that appends a pair of any objects to `pairs`, or returns False if that is full.
        limitation_index: The construct at which the last record deoptimized, if it was not a failed guard.
        start_time_ns: The time at which the current call of the loop began.
        is_timed_out: Whether that call should return after the current record.
    """

    arena: Arena
    pool: ObjectPool
    pairs: PairBuilder
    keys: ColumnReader
    values: ColumnReader
    full_keys: ColumnReader
    group_offsets: Array[int64]
    objects: Array[Borrowed]
    counter_totals: Array[int64]
    increments: Borrowed
    increment_count: int
    append_pair: Borrowed
    input_file: Borrowed
    limitation_index: int
    start_time_ns: int
    is_timed_out: bool


@python_function
def PyTime_MonotonicRaw(result: Array[int64]) -> int32: ...


@linked_kernel
def _read_clock_ns() -> int:
    result = stack_array(int64, 1)
    PyTime_MonotonicRaw(result)
    return result[0]


@linked_kernel
def check_long_record(state: LoopState, iteration_budget: int) -> None:
    """Deoptimize the current record if `iteration_budget` is 0, or the record has held the GIL for too long."""
    duration_ns = _read_clock_ns() - state.start_time_ns
    if iteration_budget <= 0 or duration_ns > _MAX_CALL_DURATION_NS:
        raise GuardError
    state.is_timed_out = duration_ns > _CALL_DURATION_NS


@inline_kernel
def run_records(state: LoopState, stop_row: int, process_record: Callable[[LoopState, int], None]) -> bool:
    """Process records up to `stop_row`, or until `is_timed_out`. Return False, and stay at the row, if one fails."""
    pairs = state.pairs
    state.limitation_index = NO_LIMITATION
    state.start_time_ns = _read_clock_ns()
    state.is_timed_out = False
    is_complete = True
    while is_complete and not state.is_timed_out and pairs.record_count < stop_row:
        row = pairs.record_count
        first_pair_row = begin_record(pairs)
        state.arena.used_bytes = 0
        try:
            process_record(state, row)
        except Exception:
            roll_back_record(pairs, first_pair_row)
            is_complete = False
        if state.pool.used_bytes:
            release_objects(state.pool)
        if row & _CLOCK_ROW_MASK == 0:
            state.is_timed_out = _read_clock_ns() - state.start_time_ns > _CALL_DURATION_NS
    return is_complete


@linked_kernel
def _require_utf8(data: Array[uint8]) -> None:
    if not is_valid_utf8(data):
        raise GuardError


@kernel
def validate_text(data: Array[uint8]) -> Text:
    """Return `data` as text. Invalid UTF-8 encodes lone surrogates, which only the interpreter handles."""
    is_ascii = is_ascii_data(data)
    if not is_ascii:
        _require_utf8(data)
    return Text(data, is_ascii)


@kernel
def read_text(reader: ColumnReader, row: int) -> Text:
    return validate_text(read_bytes(reader, row))
