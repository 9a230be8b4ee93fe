"""Infer the likely cause of a finding from the combiner's input and output."""

import math
from numbers import Real
from typing import Any

from mapfold.check.trial_runner import Pairs

TASK_STATE_CAUSE = (
    "the mapper keeps state between records, or uses its task's id, so the output depends on the split boundaries. "
    "Derive the state from the record, its offset and its file, or emit partial results for a reducer to merge"
)
JIT_CAUSE = "compiled code differs from the interpreter, which is a bug in Mapfold. Set mapfold.jit to off"
NO_REDUCER_CAUSE = "the job has a combiner but no reducer, so uncombined pairs reach the output. Add a reducer"
_COMBINER_CONTRACT = "A combiner runs any number of times, on any subset of a key's values and on its own output"


def describe_nondeterminism(function_name: str) -> str:
    """Format the cause of a "nondeterminism" finding in `function_name`, such as "mapper"."""
    return (
        f"the {function_name} is not deterministic: its code may use random numbers, the time, a UUID or other "
        "external state. A retry would change the output. Seed or derive such values from the record, or pass them "
        "in conf"
    )


def diagnose_combiner(map_output: Pairs, combiner_output: Pairs, reduce_output: Pairs) -> str:
    """Return the cause of a "combiner" finding.

    `combiner_output` is the result of one combiner pass over `map_output`. `reduce_output` is the result of none.
    """
    map_groups = _group_by_key(map_output)
    combiner_groups = _group_by_key(combiner_output)
    reduce_groups = _group_by_key(reduce_output)
    counts = {key: len(values) for key, values in map_groups.items() if len(values) > 1}
    means = {
        key: sum(values) / len(values)
        for key, values in map_groups.items()
        if all(isinstance(value, Real) for value in values) and len(set(values)) > 1
    }
    is_combiner_mean = _matches_statistic(combiner_groups, means)
    is_combiner_numeric = all(isinstance(value, Real) for _, value in combiner_output)
    if is_combiner_mean or (is_combiner_numeric and _matches_statistic(reduce_groups, means)):
        function_name = "combiner" if is_combiner_mean else "reducer"
        return (
            f"the {function_name} takes an average, and partial results do not weigh the same. "
            "Emit and combine (sum, count), and divide in the reducer; or use mapfold.reducers.mean with no combiner"
        )
    # If all values are 1, a count equals a sum, so either function may be the one that counts.
    if _matches_statistic(combiner_groups, counts) and _matches_statistic(reduce_groups, counts):
        return (
            "the combiner or the reducer counts its values, as with len(), but a combined value represents many. "
            "Emit 1 and sum in both; or use mapfold.reducers.count with no combiner"
        )
    map_types = {_describe_type(value) for _, value in map_output}
    new_types = {_describe_type(value) for _, value in combiner_output} - map_types
    if map_types and new_types:
        return (
            f"the combiner writes {' and '.join(sorted(new_types))}, but the mapper {' and '.join(sorted(map_types))}. "
            f"{_COMBINER_CONTRACT}, so its output type must equal its input type"
        )
    if _matches_statistic(reduce_groups, counts):
        return "the reducer counts its values, as with len(), but the combiner merges them. Emit the count as a value"
    return f"the combiner is not associative, or the reducer does not accept its output. {_COMBINER_CONTRACT}"


def _group_by_key(pairs: Pairs) -> dict[str, list[Any]]:
    """Group the values of `pairs` by the repr of their keys, which may be unhashable."""
    groups: dict[str, list[Any]] = {}
    for key, value in pairs:
        groups.setdefault(repr(key), []).append(value)
    return groups


def _describe_type(value: Any) -> str:
    return f"a tuple of {len(value)}" if type(value) is tuple else type(value).__name__


def _matches_statistic(groups: dict[str, list[Any]], statistics: dict[str, Any]) -> bool:
    """Return whether each of `groups` that has one value equals its key's entry in `statistics`, up to rounding."""
    comparisons = [
        (groups[key][0], expected_value) for key, expected_value in statistics.items() if len(groups.get(key, ())) == 1
    ]
    return bool(comparisons) and all(
        isinstance(actual_value, Real)
        and (
            math.isclose(actual_value, expected_value)
            or any(actual_value == round(expected_value, digit_count) for digit_count in range(1, 7))
        )
        for actual_value, expected_value in comparisons
    )
