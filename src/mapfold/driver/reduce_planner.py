"""Assign a key range to each reduce task, once all maps have succeeded."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from mapfold.conf import settings
from mapfold.ids import TaskId
from mapfold.records.key_types import KeyTypes
from mapfold.shuffle.range_partition import choose_range_count, compute_join_ranges, compute_key_ranges
from mapfold.shuffle.reader import Shuffle
from mapfold.shuffle.run_metadata import KeyRange
from mapfold.shuffle.stored_runs import StoredRuns
from mapfold.task.joins import ShuffleJoin
from mapfold.task.spec import JobSpec, TaskOutput

_MAX_SAMPLE_COUNT = 200_000
_MIN_SAMPLES_PER_PARTITION = 50
_GOLDEN_RATIO_CONJUGATE = 0.6180339887


def plan_reduces(
    job_spec: JobSpec, map_outputs: Sequence[TaskOutput], slot_count: int, statefulness_reason: str | None
) -> tuple[list[KeyRange], str | None]:
    """Return the key range of each reduce task, and a note if `statefulness_reason` allows only one task.

    `statefulness_reason` is the result of `find_mutable_state` for the reducer.
    """
    outputs: list[TaskOutput | StoredRuns] = [*job_spec.stored_runs.values(), *map_outputs]
    key_types = KeyTypes()
    for output in outputs:
        key_types.merge(output.key_types)  # Raises if two maps emitted incompatible key types.
    requested_count = settings.REDUCES.get_value(job_spec.conf)
    samples = [sample for output in outputs for sample in output.samples]
    if isinstance(requested_count, int) and requested_count == job_spec.partition_count:
        return [KeyRange(partition) for partition in range(requested_count)], None
    if isinstance(requested_count, int):  # A sampled total order. With too few distinct keys, the last parts are empty.
        key_ranges = compute_key_ranges(samples, requested_count)
        return key_ranges + [KeyRange(high=b"")] * (requested_count - len(key_ranges)), None
    if statefulness_reason and requested_count != "auto":
        note = f'one reduce task, because the reducer {statefulness_reason}; reducers="auto" removes this limit'
        return [KeyRange()], note
    range_count = choose_range_count(samples, slot_count, job_spec.budget)
    reducer = job_spec.code.reducer
    if isinstance(reducer, ShuffleJoin) and reducer.how != "cogroup" and job_spec.shuffle is Shuffle:
        return compute_join_ranges(samples, range_count), None
    return compute_key_ranges(samples, range_count), None


def downsample_key_samples(output: TaskOutput, task: TaskId, map_count: int, job_spec: JobSpec) -> TaskOutput:
    """Limit the key samples in the `output` of `task` to 1/`map_count` of the number that the driver retains."""
    requested_count = settings.REDUCES.get_value(job_spec.conf)
    partition_count = requested_count if isinstance(requested_count, int) else 0
    total_limit = max(_MAX_SAMPLE_COUNT, _MIN_SAMPLES_PER_PARTITION * partition_count)
    sample_count = math.ceil(total_limit / max(map_count, 1))
    if len(output.samples) <= sample_count:
        return output
    cumulative_bytes = list(accumulate(sample.memory_bytes for sample in output.samples))
    total_bytes = cumulative_bytes[-1]
    quantile_offset = (
        task.index * _GOLDEN_RATIO_CONJUGATE % 1
    )  # Without an offset, all maps would select the same quantiles.
    samples = []
    for index in range(sample_count):
        sample = output.samples[bisect_right(cumulative_bytes, (index + quantile_offset) * total_bytes / sample_count)]
        samples.append(sample._replace(memory_bytes=total_bytes // sample_count))
    return output._replace(samples=samples)
