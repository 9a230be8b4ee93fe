"""Find state that a function keeps outside the user's own variables: in libraries, or on the task context."""

import os
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, MutableMapping
from types import ModuleType

from mapfold.udf.bytecode import BytecodeAnalysis, ValueOperation, ValueUse
from mapfold.udf.user_modules import is_user_module

_READ_METHODS = {"get", "get_raw", "get_int", "get_float", "get_boolean", "get_size", "get_duration", "get_strings"}
_READ_METHODS |= {"get_ints", "get_ranges", "get_masked", "keys", "values", "items", "copy", "source", "is_final"}
_WRITE_METHODS = {"set", "setdefault", "update", "pop", "popitem", "clear", "add_resource", "__setitem__"}
_READ_FUNCTIONS = {"len", "dict", "list", "set", "tuple", "sorted", "str", "format_map", "join", "substitute"}
_READ_ONLY_USES = {
    ValueUse(ValueOperation.READ_ITEMS),
    *(ValueUse(ValueOperation.LOAD_ATTRIBUTE, name) for name in _READ_METHODS),
    *(ValueUse(ValueOperation.PASS_AS_ARGUMENT, name) for name in _READ_FUNCTIONS),
}


def find_hidden_state(
    analysis: BytecodeAnalysis, variables: Mapping[str, object], user_packages: Collection[str]
) -> Iterator[str]:
    """Yield the name of each location in which the function of `analysis` may keep state.

    `variables` contains the globals, closure variables and imported modules that the function names.
    """
    loaded_attributes = analysis.loaded_attributes
    for name, value in variables.items():
        if value is os.environ and not _is_read_only(analysis.find_variable_uses(name)):
            yield name
        if isinstance(value, ModuleType) and not is_user_module(value.__name__, user_packages):
            yield from _find_modified_containers(name, value, loaded_attributes, analysis)
        is_namespace = isinstance(value, ModuleType) or callable(value)
        if is_namespace and "__dict__" in loaded_attributes and analysis.has_attribute_load(name, "__dict__"):
            yield f"{name}.__dict__"
    if "conf" in loaded_attributes and analysis.has_mapping_write("conf", _WRITE_METHODS):
        yield "context.conf"
    if "status" in loaded_attributes and ("status" in analysis.stored_attributes or "set_status" in loaded_attributes):
        yield "context.status"
    if "_total" in loaded_attributes and "counter" in loaded_attributes:
        yield "a counter"
    if "random" in loaded_attributes and analysis.has_result_attribute_load("context", "random"):
        yield "context.random"


def _find_modified_containers(
    name: str, module: ModuleType, attributes: set[str], analysis: BytecodeAnalysis
) -> Iterator[str]:
    """Yield the containers among `attributes` of the library `module`, bound to `name`, that the code may modify."""
    for attribute in sorted(attributes & vars(module).keys()):
        value = vars(module)[attribute]
        qualified_name = f"{name}.{attribute}"
        if isinstance(value, ModuleType):
            yield from _find_modified_containers(qualified_name, value, attributes - {attribute}, analysis)
        elif value is os.environ or issubclass(type(value), MutableMapping | list | set | deque | bytearray):
            owner_name = name.rpartition(".")[2]
            if attribute == "modules":  # A module that is read from `sys.modules` can itself be modified.
                is_modified = analysis.has_attribute_load(owner_name, attribute)
            else:
                is_modified = not _is_read_only(analysis.find_attribute_uses(owner_name, attribute))
            if is_modified:
                yield qualified_name


def _is_read_only(value_uses: Iterable[ValueUse]) -> bool:
    return _READ_ONLY_USES.issuperset(value_uses)
