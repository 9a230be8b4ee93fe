"""Reject a `Mapper` or `Reducer` subclass with a method that was meant to be called, and never would be."""

from annotationlib import Format
from collections.abc import Collection
from difflib import get_close_matches
from inspect import signature, unwrap
from types import FunctionType

from mapfold.errors import ArgumentTypeError
from mapfold.udf.base import Mapper
from mapfold.udf.bytecode import iter_code_objects

# The names that mrjob, Hadoop's older API, Beam and unittest use, in lower case and without underscores.
_RECORD_METHOD_NAMES = ("map", "mapper", "reduce", "reducer", "combine", "combiner", "process", "call")
_HOOK_NAMES = {
    "setup": ("setup", "mapperinit", "reducerinit", "combinerinit", "startbundle"),
    "cleanup": ("cleanup", "teardown", "mapperfinal", "reducerfinal", "combinerfinal", "finishbundle"),
}
# These are common as ordinary methods too, so they count only if they take the context.
_AMBIGUOUS_HOOK_NAMES = {
    "setup": ("configure", "init", "initialize", "open", "start"),
    "cleanup": ("close", "final", "finalize", "finish"),
}


def check_method_names(cls: type, base: type, instance_attributes: Collection[str]) -> None:
    """Raise `ArgumentTypeError` if `cls` inherits a method of `base`, and has an unused method that resembles it."""
    members = {
        name: member
        for owner in reversed(cls.__mro__)
        if owner not in base.__mro__
        for name, member in vars(owner).items()
    }
    overridden_names = {*members, *instance_attributes}
    functions = {name: unwrap(member) for name, member in members.items() if callable(member)}
    methods = {name: function for name, function in functions.items() if isinstance(function, FunctionType)}
    used_names = {
        name for method in methods.values() for code in iter_code_objects(method.__code__) for name in code.co_names
    }
    record_method = "map" if base is Mapper else "reduce"
    for name, method in methods.items():
        if hasattr(base, name) and name != "__call__":
            continue
        if name in used_names or "run" in overridden_names:
            continue
        expected_name = _infer_expected_name(name, method, record_method)
        if expected_name and expected_name not in overridden_names:
            parameters = {"map": "key, value, ", "reduce": "key, values, "}.get(expected_name, "")
            raise ArgumentTypeError(
                f"{cls.__name__}.{name} would never be called: a {base.__name__} calls "
                f"{expected_name}(self, {parameters}context). Rename the method to {expected_name}"
            )


def _infer_expected_name(name: str, method: FunctionType, record_method: str) -> str | None:
    normalized_name = name.lower().replace("_", "")
    parameter_names = list(signature(method, annotation_format=Format.STRING).parameters)[1:]
    takes_context = len(parameter_names) == 1 and parameter_names[0].strip("_") in ("context", "ctx", "c", "")
    for hook, spellings in _HOOK_NAMES.items():
        is_misspelt = takes_context and get_close_matches(normalized_name, [hook], cutoff=0.8)
        is_synonym = takes_context and normalized_name in _AMBIGUOUS_HOOK_NAMES[hook]
        if normalized_name in spellings or is_misspelt or is_synonym:
            return hook
    has_record_signature = len(parameter_names) >= 2 and not name.startswith("__")
    return record_method if has_record_signature or normalized_name in _RECORD_METHOD_NAMES else None
