"""A class may consume some of its input as records and some as batches, and receives each record once."""

from itertools import islice

import pytest

from helpers import run_on_pairs
from mapfold import Mapper, Reducer
from mapfold.counters import TASK


def alternate_records_and_batches(self, context):
    for record_count in 1, 2100, 3:
        for key, _ in islice(context, record_count):
            context.write(key, None)
        for keys, _ in islice(context.batches(), 1):
            context.write_batch(keys, None)
    for key, _ in context:
        context.write(key, None)


@pytest.mark.parametrize("memory", ["1m", pytest.param("64m", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("parameter_name", "base_class"), [("mapper", Mapper), ("reducer", Reducer)])
def test_batches_begin_at_the_first_unconsumed_record(inline_backend, parameter_name, base_class, memory):
    user_class = type("Alternating", (base_class,), {"run": alternate_records_and_batches})
    pairs = [(number, None) for number in range(3000)]
    result = run_on_pairs(pairs, 3000, conf={"mapfold.memory": memory}, **{parameter_name: user_class})
    assert list(result.read()) == pairs
    assert result.counters[TASK]["MAP_INPUT_RECORDS"] == result.counters[TASK]["REDUCE_INPUT_RECORDS"] == 3000
