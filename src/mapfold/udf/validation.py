"""Validate user code when a job is constructed."""

from annotationlib import Format
from inspect import signature
from types import FunctionType, NoneType, UnionType

from mapfold.errors import ArgumentTypeError, ValidationError
from mapfold.udf.aggregator_base import Aggregator, HolisticAggregator
from mapfold.udf.base import Mapper, Reducer, UserCode
from mapfold.udf.method_names import check_method_names
from mapfold.udf.operator import Operator
from mapfold.udf.partitioners import HashPartitioner, TotalOrderPartitioner

# The types that these fields of `UserCode` accept in addition to callables.
_NON_CALLABLE_TYPES: dict[str, type | UnionType] = {
    "partitioner": str | HashPartitioner | TotalOrderPartitioner | None,
    "sort_key": str | None,
    "group_key": NoneType,
    "sort_values": bool,
}
_REDUCER_NAMES_BY_BUILTIN = ((sum, "sum"), (min, "min"), (max, "max"), (len, "count"))


def validate_user_code(code: UserCode) -> None:
    """Raise `ArgumentTypeError` or `ValidationError` for the first field of `code` that a task could not run."""
    _validate_operator_code("mapper", code.mapper, Mapper)
    _validate_reducer_code("combiner", code.combiner)
    _validate_reducer_code("reducer", code.reducer)
    is_self_combining = code.combiner is code.reducer and not isinstance(code.combiner, HolisticAggregator)
    if isinstance(code.combiner, Aggregator) and not (code.combiner.is_combiner or is_self_combining):
        raise ValidationError(
            f"{code.combiner!r} cannot be a combiner, which may run on its own results. "
            "As a reducer, it needs no combiner"
        )
    for parameter_name, allowed_types in _NON_CALLABLE_TYPES.items():
        argument = getattr(code, parameter_name)
        if not (callable(argument) or isinstance(argument, allowed_types)):
            raise ArgumentTypeError(f"{parameter_name} must be a function, not {argument!r}")
    for partitioner_class in HashPartitioner, TotalOrderPartitioner:
        if code.partitioner is partitioner_class:
            raise ArgumentTypeError(f"the partitioner must be an instance: {partitioner_class.__name__}()")


def _validate_reducer_code(parameter_name: str, code: object) -> None:
    for builtin, reducer_name in _REDUCER_NAMES_BY_BUILTIN:
        if code is builtin:
            raise ArgumentTypeError(
                f"a {parameter_name} takes a key and its values, and yields pairs. Use mapfold.reducers.{reducer_name}"
            )
    if isinstance(code, FunctionType) and code.__module__ == "mapfold.reducers":
        raise ArgumentTypeError(f"call mapfold.reducers.{code.__name__}(...) with its arguments to get a reducer")
    if not isinstance(code, Aggregator):
        _validate_operator_code(parameter_name, code, Reducer)


def _validate_operator_code(parameter_name: str, code: object, base_class: type) -> None:
    if code is None or isinstance(code, Operator):
        return
    if isinstance(code, FunctionType) and not hasattr(code, "__wrapped__"):
        _validate_signature(parameter_name, code)
    code_class = code if isinstance(code, type) else type(code)
    if issubclass(code_class, base_class):
        check_method_names(code_class, base_class, getattr(code, "__dict__", {}))
    elif isinstance(code, type) or not callable(code):
        raise ArgumentTypeError(
            f"{parameter_name} must be a function, or a subclass or instance of mapfold.{base_class.__name__}, "
            f"not {code!r}"
        )


def _validate_signature(parameter_name: str, function: FunctionType) -> None:
    # Annotations are not evaluated, since they may name modules that are never imported.
    function_signature = signature(function, annotation_format=Format.STRING)
    try:
        function_signature.bind(None, None)
    except TypeError:
        parameter_list = function_signature.format(quote_annotation_strings=False)
        raise ArgumentTypeError(
            f"the {parameter_name} {function.__name__}{parameter_list} must take a key and a value"
        ) from None
