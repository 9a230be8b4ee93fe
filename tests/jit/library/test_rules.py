import pytest
from library_cases import CASES

from jit_harness import assert_compiled_equal, run_function
from mapfold.records.batch import ObjectBatch, as_batch


def create_mapper(expression):
    def map_value(index, value):
        for result in expression(value):
            yield index, result

    return map_value


@pytest.mark.slow
@pytest.mark.parametrize(
    ("values", "is_total", "expression"),
    [
        pytest.param(values, is_total, expression, id=f"{name}-{index}")
        for name, (values, is_total, *expressions) in CASES.items()
        for index, expression in enumerate(expressions)
    ],
)
def test_native_rules_give_the_results_of_the_interpreter(values, is_total, expression):
    mapper = create_mapper(expression)
    history = assert_compiled_equal(mapper, values)
    [variant] = history.variants
    assert "call_function" not in variant.translation.source and "call_method" not in variant.translation.source
    assert history.compiled_record_count > 0
    if is_total:
        errors = run_function(mapper, [as_batch(ObjectBatch(list(range(len(values))), values))], None).errors
        assert history.deoptimized_record_count == len(errors)
